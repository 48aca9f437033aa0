"""Limits, conditions, bans and guidance are drawn as they are."""

import re
from itertools import product
from random import Random
from xml.etree import ElementTree

import pytest

from steploop.agents import optimize, steer, tell
from steploop.agents.app.report.page import write_report
from support.campaigns import act, hill, line_spec, scripted

YIELDS = {"DMF": 90, "THF": 60, "water": 20}
SOLVENTS = line_spec() | {"parameters": {"solvent": [*YIELDS], "x": {"low": 0, "high": 100}}}


def page_of(folder):
    return write_report(folder).read_text(encoding="utf-8")


def plots_of(folder):
    plots = map(ElementTree.fromstring, re.findall(r"<svg.*?</svg>", page_of(folder)))
    return {svg.get("aria-label"): svg for svg in plots}


def heights(svg, style):
    return [float(dot.get("cy")) for dot in svg.findall(f"g[@class='{style}']/circle")]


def painted_rows(svg):
    """The levels whose labels have shading beside them."""
    outlines = "".join(path.get("d") for path in svg.findall("path[@class='heat']"))
    spans = [tuple(map(int, found)) for found in re.findall(r" (\d+)H\d+V(\d+)", outlines)]
    labels = [text for text in svg.findall("text") if text.text in YIELDS]
    return {t.text for t in labels if any(a < float(t.get("y")) < b for a, b in spans)}


def solvent_rows(*solvents):
    places = product(solvents, range(0, 101, 20))
    return [{"solvent": name, "x": x, "y": YIELDS[name] + x / 4} for name, x in places]


def test_the_map_leaves_a_banned_level_blank(tmp_path):
    tell(SOLVENTS | {"constraints": ["solvent != 'DMF'"]}, solvent_rows(*YIELDS), tmp_path)
    svg = plots_of(tmp_path)["The surrogate's map"]
    assert painted_rows(svg) == {"THF", "water"}
    assert [text.text for text in svg.findall("text[@class='struck']")] == ["DMF"]
    assert "Best y that the spec allows · trial 12" in page_of(tmp_path)


def test_the_map_leaves_an_untried_level_blank(tmp_path):
    tell(SOLVENTS, solvent_rows("DMF", "water"), tmp_path)
    assert painted_rows(plots_of(tmp_path)["The surrogate's map"]) == {"DMF", "water"}


def test_nothing_is_estimated_from_four_results(tmp_path):
    tell(SOLVENTS, solvent_rows(*YIELDS)[::5], tmp_path)
    assert [*plots_of(tmp_path)][:-1] == ["Best so far", "y against solvent", "y against x"]
    assert ">estimate<" not in page_of(tmp_path)


def test_noise_alone_gets_no_map_and_no_importance(tmp_path):
    rng = Random(0)
    tell(SOLVENTS, [row | {"y": rng.gauss(50, 5)} for row in solvent_rows(*YIELDS)], tmp_path)
    assert [*plots_of(tmp_path)][:-1] == ["Best so far", "y against solvent", "y against x"]


def test_the_best_so_far_stays_within_the_limit(tmp_path):
    spec = line_spec() | {"metrics": {"y": "maximize", "cost": {"max": 5}}}
    tell(spec, [{"x": x, "y": x, "cost": x / 10} for x in (10, 90, 40, 70)], tmp_path)
    plots = plots_of(tmp_path)
    svg = plots["Best so far"]
    line = svg.find("g[@class='line ink']/polyline").get("points").split()
    top = min(float(point.split(",")[1]) for point in line)
    assert heights(svg, "ring orange") == [top] == [min(heights(svg, "dot green"))]
    assert [height < top for height in heights(svg, "hollow red")] == [True, True]
    assert plots["The limit on cost"].find("g[@class='rule red']/polyline") is not None
    assert page_of(tmp_path).count('badge red">beyond a limit') == 2


def test_the_plot_of_a_limit_shows_the_main_metrics_target_too(tmp_path):
    spec = line_spec() | {"metrics": {"y": {"target": 50}, "cost": {"max": 5}}}
    tell(spec, [{"x": x, "y": x, "cost": x / 10} for x in (10, 50, 90)], tmp_path)
    svg = plots_of(tmp_path)["The limit on cost"]
    target = svg.find("g[@class='rule green']/polyline").get("points").split()
    assert {float(end.split(",")[1]) for end in target} == {*heights(svg, "ring orange")}


def test_a_campaign_says_when_nothing_is_within_the_limits(tmp_path):
    tell(line_spec(goal={"goal": "maximize", "min": 50}), {"x": 1, "y": 2}, tmp_path)
    assert "None within the limits" in page_of(tmp_path)


def test_a_conditional_parameter_is_plotted_only_where_it_was_active(tmp_path):
    when = {name: {"low": 0, "high": 9, "when": f"kind == '{name}'"} for name in "abc"}
    spec = line_spec() | {"parameters": {"kind": [*"abc"], **when}}
    rows = [{"kind": "a", "a": n, "y": n} for n in range(8)]
    tell(spec, rows + [{"kind": "b", "b": n, "y": 20 - n} for n in range(5)], tmp_path)
    plots = plots_of(tmp_path)
    assert [len(heights(plots[f"y against {name}"], "dot green")) for name in "ab"] == [8, 5]
    assert "y against c" not in plots and "The surrogate's map" not in plots


def test_stopped_trials_are_neither_results_nor_failures(tmp_path):
    def train(params):
        for epoch in range(1, 11):
            yield hill(params) * epoch / 10

    spec = line_spec(10) | {"experiment": {"early_stop": True}}
    result = optimize(spec, train, dir=tmp_path)
    stopped = sum(trial["status"] == "stopped" for trial in result.trials)
    assert stopped and f"10 trials ({stopped} stopped early)" in result.conclusion
    assert not any(record["failed"] for record in result.sources.values())
    plots = plots_of(tmp_path)
    assert len(heights(plots["Best so far"], "hollow grey")) == stopped
    assert len(plots["As the trials ran"].findall("g[@class='line blue']")) == 10 - stopped


def test_batches_tools_notes_and_steering_are_shown_as_text(tmp_path):
    def stock(item: str) -> str:
        """How much is left."""
        return f"<b>3 g</b> of {item}"

    runs = [{"params": {"x": 10}}, {"params": {"x": 20}}]
    model = scripted(
        act("USE_TOOL", tool="stock", args={"item": "indium"}, note="indium is <short>"),
        act("DESIGN_RUN", runs=runs),
    )
    optimize(line_spec(2), hill, model, tmp_path, parallel=2, tools=[stock])
    steer(tmp_path, "the door is <broken>", params={"x": 33})
    optimize(line_spec(3), hill, dir=tmp_path)
    page = page_of(tmp_path)
    assert page.count("Chosen by the model, in a batch of 2") == 2
    guidance = page[page.index('id="guidance"') : page.index('id="graph"')]
    assert re.findall("<h3>(.*?)</h3>", guidance) == [
        "At the start, the model noted",
        "At the start, the model used a tool",
        "After trial 2, a person steered",
    ]
    for text in ("is &lt;short&gt;", "&lt;b&gt;3 g", "is &lt;broken&gt;", ": trial 3"):
        assert text in guidance


def test_the_maps_scale_ends_at_the_worst_result(tmp_path):
    rows = [row | {"y": row["x"] * (row["solvent"] == "DMF")} for row in solvent_rows(*YIELDS)]
    tell(SOLVENTS, rows, tmp_path)
    assert "0 or worse" in plots_of(tmp_path)["The surrogate's map"].itertext()


def test_the_map_of_a_target_is_shaded_by_the_distance_from_it(tmp_path):
    tell(SOLVENTS | {"metrics": {"y": {"target": 70}}}, solvent_rows(*YIELDS), tmp_path)
    assert any(
        text.startswith("50 off") for text in plots_of(tmp_path)["The surrogate's map"].itertext()
    )


def test_several_objectives_get_the_fronts_ends_a_balance_and_their_own_effects(tmp_path):
    spec = SOLVENTS | {"metrics": {"y": "maximize", "ee": "maximize"}, "budget": {"trials": 1}}
    rows = [row | {"ee": 100 - row["x"] ** 2 / 100} for row in solvent_rows(*YIELDS)]
    tell(spec, rows, tmp_path)
    conclusion = optimize(spec, lambda params: 1 / 0, dir=tmp_path).conclusion
    assert "Best y: y=115, ee=0 at" in conclusion and "Best ee: y=90, ee=100 at" in conclusion
    assert "Balanced: y=105, ee=64 at" in conclusion and "Best:" not in conclusion
    assert "Balanced · trial 4" in page_of(tmp_path)
    assert {"Importance: y", "Importance: ee", "ee against x"} <= plots_of(tmp_path).keys()


def test_an_estimates_line_is_broken_where_a_constraint_forbids_the_settings(tmp_path):
    spec = SOLVENTS | {"constraints": ["solvent != 'DMF' or x <= 30 or x >= 70"]}
    tell(spec, solvent_rows(*YIELDS), tmp_path)
    svg = plots_of(tmp_path)["y against x"]
    lines = svg.findall("g[@class='line ink']")
    assert len(lines) == len(svg.findall("g[@class='band grey']")) == 2


def test_a_parameter_that_was_never_varied_gets_no_line(tmp_path):
    spec = SOLVENTS | {"parameters": SOLVENTS["parameters"] | {"heat": [40, 60, 80]}}
    tell(spec, [row | {"heat": 80} for row in solvent_rows(*YIELDS)], tmp_path)
    plots = plots_of(tmp_path)
    assert plots["y against x"].findall("g[@class='line ink']")
    assert not plots["y against heat"].findall("g[@class='line ink']")


def percents(svg, style):
    """The values that a line or a band passes through, by the grid lines at 0 and at 100."""
    ticks = {t.text: float(t.get("y")) - 4 for t in svg.findall("text[@text-anchor='end']")}
    places = svg.find(f"g[@class='{style}']/*").get("points").split()
    ys = (float(place.split(",")[1]) for place in places)
    return [round(100 * (y - ticks["0"]) / (ticks["100"] - ticks["0"])) for y in ys]


@pytest.mark.parametrize(("unit", "sign"), [("%", ""), ("", "%"), ("g", "")])
def test_the_estimate_of_a_percentage_stays_from_0_to_100(tmp_path, unit, sign):
    results = dict(zip(range(5, 100, 10), [0, 1, 0, 3, 50, 99, 100, 40, 1, 0], strict=True))
    spec = line_spec(goal={"goal": "maximize", "unit": unit})
    tell(spec, [{"x": x, "y": f"{y}{sign}"} for x, y in results.items()], tmp_path)
    svg = plots_of(tmp_path)["y against x"]
    drawn = percents(svg, "band grey") + percents(svg, "line ink")
    assert ((min(drawn), max(drawn)) == (0, 100)) == (unit != "g")

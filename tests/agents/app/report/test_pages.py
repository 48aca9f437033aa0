"""What needs no browser: plots, the reading of steps, and pages of awkward journals."""

import math
import operator
import re
import shutil
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from random import Random
from typing import Annotated, TypedDict
from xml.etree import ElementTree

import pytest

from steploop.agents import optimize
from steploop.agents.api import ask, tell
from steploop.agents.app.report.diagram import diagram
from steploop.agents.app.report.page import render
from steploop.agents.app.report.threads import gist_of, open_thread, remarks_on, standing
from steploop.agents.plots.plot import PlotAxis, Point, Scale, Series, fitted, plot, text_width
from steploop.engine import START, Command, InMemorySaver, JournalReader, StateGraph, kernel
from steploop.engine.context import record_event
from steploop.engine.extras.reader import plain
from steploop.engine.llm import ModelError, ScriptedModel
from support.campaigns import DEMO_SPEC, hill, line_spec, synthesize
from support.reports import CONFIG, Job, chat_thread, forked_thread, rich_campaign


def replay(saver):
    return JournalReader(saver, "t")


def test_a_standalone_plot_is_valid_xml_with_its_points_in_place():
    name = 'a <b> & "c"\x00'
    series = [Series(name, [Point(1, 0), Point(10, 5), Point(100, 10)], "dot")]
    svg = ElementTree.fromstring(
        plot(name, PlotAxis("x", log=True), PlotAxis("y"), series, standalone=True)
    )
    assert svg.find("{*}title").text == 'a <b> & "c"\ufffd' and svg.find("{*}style").text
    dots = svg.find("{*}g[@class='dot blue']")
    (x1, y1), (x2, y2), (x3, y3) = [(float(d.get("cx")), float(d.get("cy"))) for d in dots]
    assert x1 < x3 and y1 > y3
    assert (x2, y2) == pytest.approx(((x1 + x3) / 2, (y1 + y3) / 2), abs=0.11)


def test_any_finite_values_fit_an_axis_with_distinct_ticks():
    rng = Random(0)
    cases = [[0], [5e-324, 0], [-1.7e308, 1.7e308], [1.79e308], [1e-320, 1e308], [0.1, 0.3]]
    for _ in range(1500):
        centre = rng.choice([-1, 1, 1]) * 10 ** rng.uniform(-30, 30)
        cases.append([centre, centre * (1 + 10 ** rng.uniform(-17, 9))])
    for values in cases:
        for log in (False, True):
            scale = Scale(PlotAxis("x", log=log), values)
            ticks = scale.ticks()
            assert 1 <= len({text for _, text in ticks}) == len(ticks) <= 8, (values, log)
            for value in [*values, *(value for value, _ in ticks)]:
                assert -0.05 <= scale.share(value) <= 1.05, (values, log)


@pytest.mark.parametrize(
    "results",
    [[None], [3.0], [7.0] * 5, [1e300, -1e300, 0.0, 1.0], [1e-9, 1e6, None, 0.5, 2.0]],
    ids=["all failed", "one result", "flat", "huge", "wide"],
)
def test_awkward_results_are_plotted_at_finite_places(tmp_path, results):
    spec, queue = line_spec(len(results), "minimize"), list(results)
    spec["parameters"] |= {"fixed": {"low": 2, "high": 2}, "on": [True, False]}
    optimize(spec, lambda _: queue.pop(0), dir=tmp_path)
    plots = re.findall(r"<svg.*?</svg>", render(open_thread(tmp_path, None)))
    dots = [dot for svg in plots for dot in ElementTree.fromstring(svg).iter("circle")]
    assert len(plots) >= 5 and bool(dots) == any(results)
    assert all(0 <= float(dot.get(axis)) <= 400 for dot in dots for axis in ("cx", "cy"))


def test_a_campaign_cut_short_at_any_record_has_a_report(tmp_path):
    rich_campaign(tmp_path)
    journal = tmp_path / "campaign.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    for count in range(1, 30):
        journal.write_bytes(b"".join(lines[:count]))
        assert "Not ended" in render(open_thread(tmp_path, None))


def test_replay_agrees_with_the_runtime_in_any_order():
    saver = InMemorySaver()
    forked_thread(saver)
    thread, reference = replay(saver), saver.load("t")
    for checkpoint in Random(0).choices(list(reference.checkpoints), k=200):
        assert thread.state(checkpoint) == plain(reference.state_at(checkpoint))


def test_each_turn_of_a_chat_adds_as_much_to_its_report():
    sizes = []
    for turns in (20, 40, 60):
        chat_thread(saver := InMemorySaver(), turns)
        sizes.append(len(render(replay(saver))))
    assert sizes[2] - sizes[1] == pytest.approx(sizes[1] - sizes[0], rel=0.1)


@dataclass(frozen=True)
class Spot:
    x: int


class Odd(TypedDict, total=False):
    by_spot: dict[Spot, float]
    when: date
    nested: Annotated[dict, operator.or_]


def test_values_and_events_read_without_the_users_classes():
    def fill(state):
        record_event("model", note="not the client's")
        return {"by_spot": {Spot(1): math.inf}, "when": date(2030, 1, 2), "nested": {"b": {2}}}

    graph = StateGraph(Odd).add_node(fill).add_edge(START, "fill").compile(saver := InMemorySaver())
    graph.invoke({"nested": {"a": 1}}, CONFIG)
    assert sorted(replay(saver).steps()[-1].changes) == [
        ("by_spot", "set", {'{"x": 1}': "inf"}),
        ("nested.b", "set", [2]),
        ("when", "set", "2030-01-02"),
    ]
    assert "not the client" in render(replay(saver))


def test_a_failed_call_keeps_its_prompt_and_its_sibling_its_result():
    model, saver = ScriptedModel([]), InMemorySaver()
    graph = StateGraph(Job).add_node("a", lambda _: {"log": ["fine"]})
    graph.add_node("b", lambda _: model.invoke("the lost prompt"))
    with pytest.raises(ModelError):
        compiled = graph.add_edge(START, "a").add_edge(START, "b").compile(saver)
        compiled.invoke({}, CONFIG | {"max_concurrency": 1})
    steps = (thread := replay(saver)).steps()
    assert [(s.node, s.status, s.checkpoint) for s in steps[2:]] == [
        ("a", "done", None),
        ("b", "failed", None),
    ]
    assert standing(thread, steps)[0] == "Failed" and "the lost prompt" in render(thread)


def test_the_path_follows_joins_jumps_and_undeclared_routes_and_leaves_out_updates():
    graph = StateGraph(Job)
    for name in ("a", "b", "b2", "last"):
        graph.add_node(name, lambda _: {})
    graph.add_node("join", lambda _: Command(goto="last"))
    graph.add_node("late", lambda _: {}, defer=True).add_edge("a", "late")
    graph.add_edge(START, "a").add_edge(START, "b").add_conditional_edges("b", lambda _: "b2")
    compiled = graph.add_edge(["a", "b2"], "join").compile(saver := InMemorySaver())
    compiled.invoke({}, CONFIG)
    compiled.update_state(CONFIG, {"approved": "by hand"}, as_node="last")
    steps = (thread := replay(saver)).steps()
    taken = re.findall(r"(\w+) → (\w+): 1×", diagram(thread.graph, steps))
    assert set(map(" ".join, taken)) == {
        *("__start__ a", "__start__ b", "a join", "b b2", "b2 join", "join last", "last __end__"),
        *("a late", "late __end__"),
    }
    assert (remarks_on(steps[-1]), gist_of(steps[-1])) == (["update"], "approved = by hand")


def test_a_thread_of_the_bare_kernel_has_the_table_of_nodes_and_no_drawing(tmp_path):
    graph = kernel.StateGraph(Job).add_node("review", lambda _: kernel.interrupt("Ship it?"))
    graph.add_edge(START, "review").compile(kernel.JsonFileSaver(tmp_path)).invoke({}, CONFIG)
    page = page_of(tmp_path)
    assert 'aria-label="Nodes"' in page and "<svg" not in page
    assert "<strong>Paused</strong>review asks: Ship it?" in page


def page_of(folder):
    return render(open_thread(folder, None))


def plots_of(folder):
    plots = map(ElementTree.fromstring, re.findall(r"<svg.*?</svg>", page_of(folder)))
    return {svg.get("aria-label"): svg for svg in plots}


def test_long_names_keep_their_ends_so_that_they_can_be_told_apart():
    for name in ("a_rather_long_name_{}", "三环己基膦四氟硼酸盐配体{}", "x" * 10_000 + " ({})"):
        for room in (40, 100):
            shown = {ElementTree.fromstring(fitted(name.format(n), room)).text for n in range(3)}
            assert len(shown) == 3 and all(text_width(text) <= room for text in shown)


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
def test_a_failure_lies_at_the_bad_end_of_the_axis(tmp_path, goal):
    queue = [1.0, None, 2.0]
    optimize(line_spec(3, goal), lambda _: queue.pop(0), dir=tmp_path)
    svg = plots_of(tmp_path)["Best so far"]
    cross = float(svg.find("g[@class='cross red']/path").get("d").split()[1].partition("l")[0])
    best = float(svg.find("g[@class='ring orange']/circle").get("cy"))
    heights = [float(dot.get("cy")) for dot in svg.findall("g[@class='dot grey']/circle")]
    assert abs(cross - best) > max(heights) - min(heights) > 100


def test_only_plots_with_something_to_show_are_drawn(tmp_path):
    optimize(line_spec(4), hill, dir=tmp_path)
    assert [*plots_of(tmp_path)][:-1] == ["Best so far", "y against x"]
    assert "other settings" not in page_of(tmp_path)


def test_the_status_tells_a_waiting_campaign_from_a_failed_one(tmp_path):
    spec = line_spec() | {"experiment": {"manual": True}}
    ask(spec, tmp_path / "bench", 2)
    assert "<strong>Waiting</strong>For 2 results." in page_of(tmp_path / "bench")
    assert 'class="node orange"' in page_of(tmp_path / "bench")
    tell(spec, [{"trial": 1, "y": 1}, {"trial": 2, "y": 2}], tmp_path / "bench")
    assert "<strong>Waiting</strong>For the next ask." in page_of(tmp_path / "bench")
    with pytest.raises(ZeroDivisionError):
        optimize(
            line_spec(), hill, ScriptedModel([]), tmp_path / "broken", prompter=lambda _: 1 / 0
        )
    assert "<strong>Failed</strong>decide: " in page_of(tmp_path / "broken")
    assert 'class="node red"' in page_of(tmp_path / "broken")


def test_a_report_does_not_say_where_the_spec_was_kept(tmp_path):
    for owner in ("first-owner", "second-owner"):  # a campaign may move
        shutil.copytree(Path(DEMO_SPEC).parent, tmp_path / owner / "study")
        spec = tmp_path / owner / "study" / "spec.toml"
        optimize(spec, synthesize, dir=tmp_path / "campaign", trials=len(owner) - 9)
    page = page_of(tmp_path / "campaign")
    assert "…/spec.toml" in page and "-owner" not in page

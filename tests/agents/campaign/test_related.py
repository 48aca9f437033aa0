"""Earlier work: related problems that only inform, and a result's trials as earlier data."""

import shutil

import pytest

from steploop.agents import ask, optimize, tell
from steploop.agents.app.report.page import write_report
from steploop.agents.experiment import load_campaign
from steploop.tools import InputError
from support.campaigns import hill, line_spec, outline, scripted

LIGANDS = list("ABCDEFGHIJKL")
SPEC = {
    "parameters": {"ligand": LIGANDS, "heat": {"low": 20, "high": 120, "step": 10, "unit": "°C"}},
    "metrics": {"yield": "maximize"},
}


def react(params):
    return 5 * (LIGANDS.index(params["ligand"]) * 5 % 12) - abs(params["heat"] - 80) / 4


def write_table(path, lift=500, sign=1):
    places = [{"ligand": name, "heat": heat} for name in LIGANDS for heat in (40, 80, 110)]
    lines = [f"{p['ligand']},{p['heat']},{lift + sign * react(p)}" for p in places]
    path.write_text("\n".join(["Ligand,Heat (°C),Yield", *lines]), encoding="utf-8")
    return path


def test_a_related_table_guides_the_search_and_is_never_a_result(tmp_path):
    model = scripted()
    spec = SPEC | {"related": [write_table(tmp_path / "old.csv")]}
    result = optimize(spec, react, model, trials=6)
    assert result.trials[0]["params"]["ligand"] == "H"
    assert len(result.trials) == 6 and result.best["metrics"]["yield"] <= 55
    assert "old.csv (36 results) agrees on yield" in result.conclusion
    assert "too early to say what moves" in result.conclusion
    assert "H|80→555" in model.requests[0]["messages"][-1]["content"]


def test_a_reversed_source_is_called_that(tmp_path):
    spec = SPEC | {"related": [write_table(tmp_path / "old.csv", sign=-1)]}
    assert "has the opposite trend in yield" in optimize(spec, react, trials=10).conclusion


def test_a_related_campaign_and_table_may_lack_a_parameter_and_a_metric(tmp_path):
    optimize(line_spec(8), hill, dir=tmp_path / "old")
    (tmp_path / "old.csv").write_text("x,y,page\n10,37,1\n60,100,2\n90,77,3\n")
    spec = line_spec(2) | {"related": [tmp_path / "old", tmp_path / "old.csv"]}
    spec["parameters"]["z"] = [1, 2]
    spec["metrics"]["w"] = {"max": 5}
    first, _ = ask(spec, tmp_path / "new", n=2)
    assert abs(first["params"]["x"] - 60) < 15
    assert list(map(len, load_campaign(tmp_path / "new").related)) == [8, 3]


@pytest.mark.parametrize("fate", ["deleted", "changed"])
def test_a_moved_campaign_goes_on_alike_whatever_became_of_its_source(
    tmp_path, monkeypatch, caplog, fate
):
    monkeypatch.chdir(tmp_path)
    table, spec = write_table(tmp_path / "old.csv"), SPEC | {"related": ["old.csv"]}
    whole = optimize(spec, react, trials=7)
    optimize(spec, react, dir="here", trials=3)
    shutil.move("here", "there")
    table.unlink() if fate == "deleted" else write_table(table, sign=-1)
    assert outline(optimize(spec, react, dir="there", trials=7).trials) == outline(whole.trials)
    assert ("old.csv has changed" in caplog.text) == (fate == "changed")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "old.csv"),
        ("ligand,conversion\nA,5\n", "no column is named 'yield'"),
        ("solvent,yield\nTHF,5\n", "no result for yield beside a parameter"),
        ("heat (K),yield\n300,5\n", "it is in K"),
    ],
)
def test_a_source_that_cannot_inform_is_refused_before_anything_runs(tmp_path, text, problem):
    if text:
        (tmp_path / "old.csv").write_text(text)
    with pytest.raises(InputError, match=f"related: .*{problem}"):
        ask(SPEC | {"related": [tmp_path / "old.csv"]}, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_spec_stands_for_its_campaign_and_a_report_names_no_folder(tmp_path):
    optimize(line_spec(3), hill, dir=tmp_path / "steploop-old")
    spec = line_spec(1) | {"related": [tmp_path / "old.toml"]}
    assert "old.toml (3 results)" in optimize(spec, hill, dir=tmp_path / "new").conclusion
    assert str(tmp_path) not in write_report(tmp_path / "new").read_text(encoding="utf-8")


def test_a_campaign_in_another_unit_is_refused(tmp_path):
    kelvin = SPEC | {"parameters": {"heat": {"levels": [300], "unit": "K"}}}
    tell(kelvin, {"heat": 300, "yield": 5}, tmp_path / "old")
    with pytest.raises(InputError, match="has heat in K, and this spec in °C"):
        ask(SPEC | {"related": [tmp_path / "old"]}, tmp_path / "new")


def test_a_campaign_with_words_where_this_one_has_numbers_is_refused(tmp_path):
    other = SPEC | {"parameters": {"ligand": LIGANDS, "heat": ["low", "high"]}}
    tell(other, {"ligand": "A", "heat": "low", "yield": 1}, tmp_path / "old")
    with pytest.raises(InputError, match="another kind of heat"):
        ask(SPEC | {"related": [tmp_path / "old"]}, tmp_path / "new")


def test_another_results_trials_are_earlier_data_and_leave_ours_alone(tmp_path):
    def fragile(params):
        if params["x"] > 70:
            raise RuntimeError("it cracked")
        return {"y": hill(params), "colour": "red"}

    earlier = optimize(line_spec(5), fragile).trials
    waiting = ask(line_spec(), tmp_path, n=5)
    assert tell(line_spec(), earlier, tmp_path).imported == [6, 7, 8, 9, 10]
    assert tell(line_spec(), earlier, tmp_path).known == 5
    trials = load_campaign(tmp_path).trials
    assert trials[:5] == waiting and "failed" in {trial["status"] for trial in earlier}
    for old, new in zip(earlier, trials[5:], strict=True):
        assert all(old[key] == new[key] for key in ("status", "params", "metrics", "observations"))
        assert old.get("error", "") in new.get("error", "")


def test_what_an_earlier_result_observed_is_told_as_todays_metric(tmp_path):
    earlier = optimize(line_spec(2), lambda params: {"y": params["x"], "purity": 90})
    tell(
        line_spec() | {"metrics": {"y": "maximize", "purity": {"min": 80}}},
        earlier.trials,
        tmp_path,
    )
    assert load_campaign(tmp_path).values("purity") == [90, 90]


def test_a_campaigns_own_trials_keep_their_numbers(tmp_path):
    batch = ask(line_spec(), tmp_path, n=3)
    batch[0]["metrics"], batch[1]["y"] = {"y": 1}, 2
    batch[2] |= {"status": "ok", "metrics": {"y": 3}}
    assert tell(line_spec(), batch, tmp_path).answered == [1, 2, 3]
    assert tell(line_spec(), load_campaign(tmp_path).trials, tmp_path).known == 3


def test_a_results_trials_in_another_unit_are_refused(tmp_path):
    earlier = optimize(line_spec(2), lambda params: {"y": "850 ms", "trial": 7}).trials
    seconds, same = (line_spec(goal={"goal": "minimize", "unit": unit}) for unit in ("s", "ms"))
    with pytest.raises(InputError, match="850"):
        tell(seconds, earlier, tmp_path)
    assert tell(same, earlier, tmp_path).imported == [1, 2]

"""A training script as it was written, and the slips that its owner makes on the way."""

import csv
import json
import shutil
import sys
from pathlib import Path

import pytest

from steploop.agents import ask, optimize, steer, tell
from steploop.agents.api import under_saved_spec
from steploop.agents.app.cli.main import main
from steploop.agents.campaign.labs.run_files import RunRecord, liveness_of
from steploop.engine.llm import ScriptedModel
from steploop.tools import InputError
from steploop.tools.experiments import load_spec, make_runner
from steploop.tools.tables import format_csv
from support.campaigns import hill, line_spec
from support.code_projects import Project, set_score
from support.runners import run_trial

ARGPARSE = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--rate", type=float)
parser.add_argument("--amp", action="store_true")
parser.parse_args()
print("y: 1")
"""
AMP = {"levels": [True, False], "flag": "--amp"}
LEVELS = {"hidden": [[64], [64, 64]], "depth": [None, 3]}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spec_for(parameters, script="", *arguments):
    spec = {"parameters": parameters, "metrics": {"y": "maximize"}}
    if script:
        Path("train.py").write_text(script)
        spec["experiment"] = {"command": [sys.executable, "-S", "train.py", *arguments]}
    return spec


@pytest.mark.parametrize(
    ("params", "arguments"),
    [
        ({"amp": True, "hidden": [64, 64], "depth": 3}, ["-v", "--amp", "[64,64]", "3", "a --amp"]),
        ({"amp": False, "hidden": [64], "depth": None}, ["-v", "[64]", "null", "a "]),
        ({"hidden": [64], "depth": 3}, ["-v", "[64]", "3", "a "]),
    ],
)
def test_flags_lists_and_none_on_a_command_line(params, arguments):
    script = "import json, sys; json.dump(sys.argv[1:], open('got', 'w')); print(1)"
    spec = spec_for({"amp": AMP, **LEVELS}, script, "-v", "{amp}", "{hidden}", "{depth}", "a {amp}")
    assert run_trial(make_runner(load_spec(spec)), params).ok
    assert json.loads(Path("got").read_text()) == arguments


def test_a_flag_that_would_always_be_passed_is_refused():
    with pytest.raises(InputError, match="even where amp is false"):
        load_spec(spec_for({"amp": AMP}, ARGPARSE, "--amp", "{amp}"))


def test_a_function_cannot_change_a_level():
    result = optimize(spec_for(LEVELS), lambda hidden, depth: hidden.append(1) or len(hidden))
    tried = [list(trial["params"].values()) for trial in result.trials]
    assert sorted(tried, key=str) == [[[64, 64], 3], [[64, 64], None], [[64], 3], [[64], None]]


def test_lists_and_none_go_through_tables():
    spec = spec_for(LEVELS) | {"experiment": {"manual": True}}
    settings = [trial["params"] for trial in ask(spec, "asked", n=4)]
    rows = [params | {"y": number} for number, params in enumerate(settings)]
    Path("ours.csv").write_text(format_csv([*LEVELS, "y"], rows))
    with open("theirs.csv", "w", newline="") as file:  # where None is an empty cell
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    for folder, results in {"a": "ours.csv", "b": "theirs.csv", "c": rows}.items():
        assert tell(spec, results, folder).notes == []
        assert [trial["params"] for trial in under_saved_spec(folder).ok] == settings
    replayed = optimize(spec | {"experiment": {"table": "ours.csv"}})
    assert len(replayed.trials) == 4 and replayed.best["params"] == settings[3]


def test_a_workbook_takes_a_list():
    pytest.importorskip("openpyxl")
    Path("spec.toml").write_text('[parameters]\nh = [[1], [1, 2]]\n[metrics]\ny = "maximize"\n')
    assert main(["ask", "spec.toml", "-n", "2", "-o", "batch.xlsx"]) == 0
    assert tell("spec.toml", "batch.xlsx", "steploop-spec").skipped == 2


@pytest.mark.parametrize("written", [(0.1, 0.9), (1, 100, "log-uniform")])
def test_a_tuple_that_other_tools_take_for_a_range_is_refused(written):
    with pytest.raises(InputError, match=r"'low'.* for a range, or \[.* for levels"):
        load_spec(spec_for({"x": written}))
    assert load_spec(spec_for({"x": (1, 2, 4), "z": ("a", "b")})).space.size == 6


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--epochs", "{epochs}"], "If epochs must be a whole number, add step = 1"),
        (["--amp", "{amp}"], 'If amp is a switch, give it flag = "--amp"'),
        (["--epochs", "{rate}"], None),
        (["--typo"], None),
    ],
)
def test_a_value_that_a_script_rejects_gets_advice(arguments, advice):
    ranges = {"epochs": {"low": 5, "high": 50}, "rate": {"low": 0, "high": 1}, "amp": [True]}
    [trial] = optimize(spec_for(ranges, ARGPARSE, *arguments), trials=1).trials
    assert advice in trial["error"] if advice else "If " not in trial["error"]


def test_so_does_one_that_python_rejects_until_it_has_worked():
    [trial] = optimize(line_spec(1), lambda *, x: len(range(x))).trials
    assert trial["error"].endswith("add step = 1 to its range")
    result = optimize(line_spec(2), lambda params, trial: 1 if trial == 1 else range(params["x"]))
    assert "step" not in result.trials[1]["error"]


@pytest.mark.parametrize("budget", [3, 8])
def test_trials_that_two_slips_lost_go_back_to_the_budget(budget):
    for _ in range(2):
        optimize(line_spec(budget), lambda params: params["typo"], dir="d")
    statuses = [trial["status"] for trial in optimize(line_spec(budget), hill, dir="d").trials]
    assert statuses == ["failed"] * 2 * min(budget, 5) + ["ok"] * budget


def test_forgotten_failures_reach_no_briefing_plot_or_conclusion():
    optimize(line_spec(6), lambda params: params["typo"], dir="d")
    optimize(line_spec(6), hill, dir="d", trials=5)
    model = ScriptedModel([{"action": "DESIGN_RUN", "candidate": 1}])
    result = optimize(line_spec(6), hill, model, dir="d", trials=6)
    assert len(result.trials) == 11 and "typo" not in model.prompts[0][-1].text
    assert "failed" not in result.conclusion and "typo" not in result._repr_html_()


def test_a_run_that_is_interrupted_to_add_a_step_gets_its_failures_back():
    def needs_whole(params, trial):
        if trial == 3 and isinstance(params["n"], float) and not interrupted:
            interrupted.append(trial)
            raise KeyboardInterrupt
        return len(range(round(params["n"]) if trial == 3 else params["n"]))

    interrupted = []
    with pytest.raises(KeyboardInterrupt):
        optimize(spec_for({"n": {"low": 1, "high": 50}}), needs_whole, dir="d", trials=4)
    result = optimize(spec_for({"n": {"low": 1, "high": 50, "step": 1}}), needs_whole, dir="d")
    assert [trial["status"] for trial in result.trials].count("ok") == 4


def test_failures_that_the_search_still_heeds_stay_spent():
    def unlucky(params, trial):
        return 1 / (trial > 6)

    assert optimize(line_spec(8), unlucky, dir="d").stop_reason == "failures"
    assert len(optimize(line_spec(8), unlucky, dir="d").trials) == 8


@pytest.mark.parametrize("folder", ["specs/steploop-s", "runs/first"])
def test_a_copied_project_goes_by_its_own_spec(folder, caplog):
    def write_spec(project, high):
        Path(project, "specs/s.toml").write_text(
            f"[parameters]\nx = {{ low = 0, high = {high} }}\n[metrics]\ny = 'maximize'\n"
            "[experiment]\nfunction = 'lab.py:run'\n"
        )

    Path("a/specs").mkdir(parents=True)
    Path("a/specs/lab.py").write_text("def run(params): return 1")
    write_spec("a", 1)
    optimize("a/specs/s.toml", dir=f"a/{folder}", trials=1)
    RunRecord(Path("a", folder), resume="run a/specs/s.toml").close()  # as a crash leaves it
    shutil.copytree("a", "b")
    shutil.copytree(f"a/{folder}", "alone")
    write_spec("a", 5)
    write_spec("b", 9)
    for where, high in {f"a/{folder}": 5, f"b/{folder}": 9, "alone": 5}.items():
        assert under_saved_spec(where).spec.parameters["x"]["high"] == high
    assert liveness_of(Path("b", folder)).resume.endswith(str(Path("b", folder).resolve()))
    shutil.rmtree("a")
    steer(f"b/{folder}", params={"x": 8})
    assert optimize("b/specs/s.toml", dir=f"b/{folder}", trials=2).trials[1]["params"] == {"x": 8}
    assert "has changed" not in caplog.text


def test_a_copied_code_project_applies_its_best_to_the_copy(tmp_path):
    project = Project(tmp_path)
    project.dir = project.folder / "runs" / "first"
    project.run([set_score(12)])
    shutil.copytree("project", "copy")
    assert main(["apply", "copy/runs/first"]) == 0
    assert "SCORE = 12" in Path("copy/program.py").read_text()
    assert "SCORE = 10" in Path("project/program.py").read_text()

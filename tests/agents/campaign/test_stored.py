"""Campaigns that a release left in the middle of something open, and go on from there."""

import shutil
import sys
from pathlib import Path

import pytest

from steploop.agents import ask, optimize, tell
from steploop.agents.app.cli.main import main
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import ScriptedModel
from support.campaigns import line_spec, scripted

FIXTURES = Path(__file__).parents[2] / "fixtures"


def copy_of(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name)


def points(trials):
    return [(trial["params"]["x"], trial["metrics"].get("y")) for trial in trials]


def test_a_killed_run_keeps_its_saved_result_and_its_inbox(tmp_path, capsys):
    folder = copy_of("campaign-v2-killed", tmp_path)
    assert points(load_campaign(folder).trials) == [(10, 11.5), (20, None), (55, 70)]
    assert main(["status", str(folder)]) == 0
    assert "call optimize again with the same dir" in capsys.readouterr().out
    result = optimize(line_spec(3), lambda params: 0, dir=folder)
    assert points(result.trials) == [(10, 11.5), (20, 20.5), (55, 70), (7, 0)]
    assert load_campaign(folder).state["steering"][0]["text"] == "stay low"


def test_a_proposal_that_waited_for_approval_is_shown_again_at_no_cost(tmp_path):
    folder, model = copy_of("campaign-v2-approval", tmp_path), scripted()
    result = optimize(line_spec(2), lambda params: 0, model, folder, approve=lambda trial: True)
    assert points(result.trials) == [(10, 10.5), (30, 0)] and not model.prompts
    assert load_campaign(folder).rejected == [{"x": 20}]


def test_a_bench_campaign_knows_its_earlier_data_and_its_accident(tmp_path):
    folder, spec = copy_of("campaign-v2-bench", tmp_path), line_spec(4)
    for name, day in (("copy.csv", "Monday"), ("earlier.csv", "Monday morning")):
        (tmp_path / name).write_text(f"x,y,day\n55,70,{day}\n", encoding="utf-8")
        assert tell(spec, tmp_path / name, folder).known == 1
    assert [trial["trial"] for trial in ask(spec, folder, n=2)] == [3, 5]
    assert tell(spec, {"trial": 4, "y": 9}, folder).answered == [4]


@pytest.mark.parametrize(("name", "trials"), [("approval", 3), ("confirming", 1)])
def test_a_code_experiment_goes_on_with_the_edit_that_it_had(tmp_path, name, trials):
    project = copy_of(f"code-project-v2-{name}", tmp_path)
    spec, folder = project / "spec.toml", project / "steploop-spec"
    spec.write_text(spec.read_text().replace('"python3"', f"{sys.executable!r}, '-S'"))
    model = ScriptedModel([])
    result = optimize(spec, model=model, dir=folder, trials=trials, approve=lambda trial: True)
    assert [trial["verdict"] for trial in result.trials[:2]] == ["baseline", "kept"]
    assert result.trials[1]["metrics"]["score"] == pytest.approx(30, abs=2)
    assert len(result.trials) == trials + 1 and not model.prompts
    assert main(["report", str(folder)]) == 0


def test_a_message_that_format_2_had_read_is_not_applied_again(tmp_path):
    folder = copy_of("campaign-v2", tmp_path)
    (read,) = load_campaign(folder).state["messages_read"]
    body = '{"source": "a.csv", "trials": [{"trial": {"trial": 1}, "import": null}]}'
    (folder / "inbox").mkdir()
    (folder / "inbox" / f"{read}.json").write_text(
        f'{{"version": 2, "kind": "tell", "body": {body}}}'
    )
    assert load_campaign(folder).trials[0]["status"] == "ok"


def test_format_3_opens_with_the_told_trials_in_its_inbox(tmp_path):
    folder = copy_of("campaign-v3", tmp_path)
    before = points(load_campaign(folder).trials)
    assert before[0][1] == 11.5 and before[1:] == [(7, None), (55, 70)]
    after = points(optimize(line_spec(2), lambda params: 0, dir=folder).trials)
    assert after == [before[0], (7, 0), (55, 70)]


def test_a_correction_from_format_2_stands_when_a_metric_joins(tmp_path):
    folder, spec = copy_of("campaign-v2-bench", tmp_path), line_spec(4)
    spec["metrics"] = {"y": "maximize", "purity": {"min": 50}}
    (tmp_path / "earlier.csv").write_text("x,y,purity,day\n55,70,90,Monday\n", encoding="utf-8")
    assert tell(spec, tmp_path / "earlier.csv", folder).answered == [1]
    assert tell(spec, tmp_path / "earlier.csv", folder).known == 1
    assert load_campaign(folder).trial(1)["metrics"] == {"y": 71, "purity": 90}

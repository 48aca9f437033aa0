"""What reaches a campaign from outside: steering, told results and a saved spec."""

import json
import shutil
import time

import pytest

from steploop.agents import ask, optimize, steer, tell
from steploop.agents.app.cli.main import main
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import ScriptedModel
from steploop.tools.errors import InputError
from support.campaigns import act, hill, line_spec, propose, scripted, start

SPEC = """
{top}
parameters = {{ x = {{ low = 0, high = {high} }}, solvent = {solvents} }}
metrics = {{ y = "maximize" }}
budget = {{ trials = {trials} }}
"""


def write_spec(folder, solvents=("DMF", "THF"), trials=10, high=100, top=""):
    text = SPEC.format(top=top, solvents=json.dumps(solvents), trials=trials, high=high)
    (folder / "spec.toml").write_text(text, encoding="utf-8")
    return folder / "spec.toml"


def during(number, action):
    """An experiment that favours DMF, and during one trial does something else as well."""

    def experiment(params, trial):
        if trial == number:
            action()
        return hill(params) + 100 * (params.get("solvent") == "DMF")

    return experiment


def test_a_sentence_reaches_a_running_campaign_at_its_next_decision_and_stays(tmp_path):
    model = scripted()
    experiment = during(9, lambda: steer(tmp_path, "the furnace\ndoor is broken"))
    result = optimize(line_spec(12), experiment, model, tmp_path)
    assert [trial["chosen_by"] for trial in result.trials[9:]] == ["model"] * 3
    heard = ["after trial 9: the furnace door is broken" in each[-1].text for each in model.prompts]
    assert heard[-4:] == [False, True, True, True]
    assert not list((tmp_path / "inbox").iterdir())


def test_the_model_can_tell_which_trial_a_person_speaks_of(tmp_path):
    model = scripted(propose(x=20), propose(x=60))
    experiment = during(2, lambda: steer(tmp_path, "trial 2 was contaminated"))
    optimize(line_spec(3), experiment, model, tmp_path)
    assert "\n#1 20→60*\n#2 60→100*\n" in model.prompts[-1][-1].text


def test_steering_gives_a_poor_model_a_turn_and_a_say_in_the_surrogates(tmp_path):
    model = scripted(*(propose(x=x) for x in (0, 1, 2, 3)))
    experiment = during(5, lambda: steer(tmp_path, "stay low"))
    trials = optimize(line_spec(7), experiment, model, tmp_path).trials
    assert [trial["chosen_by"] for trial in trials[3:]] == ["builtin"] * 2 + ["model"] * 2
    assert [trial["source"] == "model" for trial in trials[5:]] == [True, False]


def test_settings_are_tried_next_and_once_even_without_a_model(tmp_path):
    spec, folder = write_spec(tmp_path, trials=6), tmp_path / "c"
    experiment = during(3, lambda: steer(folder, params={"x": "7", "solvent": "thf"}))
    trials = optimize(spec, experiment, dir=folder).trials
    assert trials[3]["params"] == {"x": 7, "solvent": "THF"}
    assert [trial["source"] == "person" for trial in trials] == [0, 0, 0, 1, 0, 0]


def test_a_stopped_campaign_takes_steering_at_its_next_run(tmp_path, capsys):
    spec, folder = write_spec(tmp_path, trials=3), tmp_path / "steploop-spec"
    best = optimize(spec, during(0, None), dir=folder).best
    write_spec(tmp_path, trials=3, high=200)
    assert main(["steer", str(spec), "go hotter", "--try", "x=150"]) == 0
    assert "larger --trials" in capsys.readouterr().err
    model = scripted()
    tried, _ = ask(spec, folder, n=2, model=model, trials=5)
    assert tried["params"] == {**best["params"], "x": 150}
    assert "go hotter" in model.prompts[0][-1].text


def test_steering_reopens_a_campaign_that_the_model_had_finished(tmp_path):
    spec = {**line_spec(4), "metrics": {"y": {"goal": "maximize", "best_possible": 100}}}
    optimize(spec, hill, scripted(propose(x=60), act("FINISH")), tmp_path)
    steer(tmp_path, params={"x": 1})
    result = optimize(spec, hill, scripted(act("FINISH")), tmp_path)
    assert [trial["params"]["x"] for trial in result.trials] == [60, 1]


def test_a_message_that_a_crash_left_behind_is_not_applied_twice(tmp_path):
    optimize(line_spec(1), hill, dir=tmp_path / "c")
    steer(tmp_path / "c", params={"x": 1})
    shutil.copytree(tmp_path / "c" / "inbox", tmp_path / "copy")
    optimize(line_spec(2), hill, dir=tmp_path / "c")
    shutil.copytree(tmp_path / "copy", tmp_path / "c" / "inbox", dirs_exist_ok=True)
    result = optimize(line_spec(3), hill, dir=tmp_path / "c")
    assert [trial["source"] for trial in result.trials].count("person") == 1


@pytest.mark.parametrize(
    "content",
    ["", "[1]", '{"version": 3, "kind": "steer", "body": {}}', '{"version": 1, "kind": "steer"}'],
)
def test_an_unreadable_message_is_set_aside(tmp_path, caplog, content):
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox" / "1.json").write_text(content, encoding="utf-8")
    assert optimize(line_spec(2), hill, dir=tmp_path).stop_reason == "trials"
    assert caplog.text.count("not a readable message") == 1


def test_messages_of_version_1_are_read(tmp_path):
    row = {"number": 2, "trial": None, "status": "result", "params": {"x": 5}}
    row |= {"metrics": {"y": 1}, "observations": {}, "error": ""}
    bodies = {"steer": {"text": "", "params": {"x": 9}}, "tell": {"source": "a.csv", "rows": [row]}}
    (tmp_path / "inbox").mkdir()
    for kind, body in bodies.items():
        letter = json.dumps({"version": 1, "kind": kind, "body": body})
        (tmp_path / "inbox" / f"{kind}.json").write_text(letter, encoding="utf-8")
    assert [t["params"]["x"] for t in optimize(line_spec(1), hill, dir=tmp_path).trials] == [5, 9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to steer with"),
        (["--try", "x=500"], "outside"),
        (["--try", "z=1"], "not a parameter"),
        (["--try", "hotter"], "not a parameter"),
        (["long " * 999], "at most 2,000 characters"),
    ],
)
def test_bad_steering_is_refused_at_once(tmp_path, capsys, arguments, message):
    optimize(line_spec(1), hill, dir=tmp_path)
    assert main(["steer", str(tmp_path), *arguments]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "inbox").exists()
    with pytest.raises(InputError, match="no campaign here"):
        steer(tmp_path / "typo", "hello")


def test_a_running_campaign_takes_tell(tmp_path):
    told = []

    def tell_twice():
        rows = [{"x": 60, "y": 500}, {"trial": 1, "y": -5}]
        told.extend(tell(line_spec(), rows, tmp_path) for _ in range(2))
        with pytest.raises(InputError, match="trial 2 is running"):
            tell(line_spec(), {"trial": 2, "y": 1}, tmp_path)
        with pytest.raises(InputError, match="no trial 9"):
            tell(line_spec(), {"trial": 9, "y": 1}, tmp_path)

    model = scripted()
    result = optimize(line_spec(3), during(2, tell_twice), model, tmp_path)
    assert (told[0].imported, told[0].corrected) == ([3], [1]) and "running" in told[0].notes[-1]
    assert [trial["source"] == "imported" for trial in result.trials] == [0, 0, 1, 0]
    assert result.trials[0]["metrics"] == {"y": -5} and "60→500" in model.prompts[-1][-1].text


@pytest.mark.parametrize(
    "ban", [{"solvents": ["THF"]}, {"top": "constraints = [\"solvent != 'DMF'\"]"}]
)
def test_a_saved_ban_holds_from_the_next_trial(tmp_path, ban):
    spec = write_spec(tmp_path)
    result = optimize(spec, during(5, lambda: write_spec(tmp_path, trials=8, **ban)), dir=tmp_path)
    assert [trial["params"]["solvent"] for trial in result.trials[5:]] == ["THF"] * 3
    assert result.trials[4]["status"] == "ok" and load_campaign(tmp_path).spec.budget.trials == 8


def test_a_ban_that_is_saved_while_the_model_thinks_voids_its_answer(tmp_path):
    spec, answers = write_spec(tmp_path, trials=1), iter(["DMF", "THF"])

    def think(messages):
        write_spec(tmp_path, ["THF"], trials=1)
        return propose(x=1, solvent=next(answers))

    (trial,) = optimize(spec, hill, ScriptedModel(think)).trials
    assert (trial["params"]["solvent"], trial["source"]) == ("THF", "model")


def test_a_flag_outlasts_an_edit_of_something_else(tmp_path):
    spec = write_spec(tmp_path)
    experiment = during(1, lambda: write_spec(tmp_path, high=50))
    assert len(optimize(spec, experiment, trials=3).trials) == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [("metrics", "metr ics"), ("maximize", "minimize"), ("solvent", "liquid"), ("100", "-1")],
)
def test_a_broken_edit_is_reported_once_and_ignored(tmp_path, caplog, old, new):
    spec = write_spec(tmp_path, trials=4)

    def edit():
        spec.write_text(spec.read_text("utf-8").replace(old, new), encoding="utf-8")

    result = optimize(spec, during(2, edit))
    assert [trial["status"] for trial in result.trials] == ["ok"] * 4
    assert caplog.text.count("The change to the spec is ignored") == 1


def test_steer_reaches_another_process(tmp_path):
    (tmp_path / "lab.py").write_text(
        "import os, time\ndef run(params):\n    open('began', 'w').close()\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n    return 1\n",
        encoding="utf-8",
    )
    write_spec(tmp_path, trials=2, top='experiment = { function = "lab.py:run" }')
    with start("run", "spec.toml", "--json", cwd=tmp_path) as run:
        try:
            while not (tmp_path / "began").exists() and run.poll() is None:
                time.sleep(0.01)
            status = main(["steer", str(tmp_path / "spec.toml"), "--try", "x=7; solvent=THF"])
        finally:
            (tmp_path / "go").touch()
        out, err = run.communicate(timeout=60)
    assert status == 0 and "Steering: try x=7" in err
    assert json.loads(out)["trials"][1]["params"] == {"x": 7, "solvent": "THF"}

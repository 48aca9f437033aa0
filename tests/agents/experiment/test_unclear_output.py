"""A campaign asks once which printed number is meant, and keeps secrets out of what it stores."""

import io
import re
import sys
import tomllib
from pathlib import Path

import pytest

from steploop.agents import optimize
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import ChatModel, ScriptedModel
from steploop.tools import InputError
from steploop.tools.experiments import Outcome, redaction

START = """
import os, sys, time
x, trial = float(sys.argv[1]), int(sys.argv[2])
print(trial, file=open("runs", "a"), flush=True)
"""
TWO_SHAPES = 'print(f"unseen y: {x}"); print(f"fitted y: {x + 5}")'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(redaction, "_labels", {})


class Terminal(io.StringIO):
    def isatty(self):
        return True


def spec(script, pattern=None, trials=3, **experiment):
    Path("job.py").write_text(START + script, encoding="utf-8")
    return {
        "parameters": {"x": {"low": 0, "high": 1}},
        "metrics": {"y": {"goal": "maximize", "pattern": pattern}},
        "experiment": {"command": [sys.executable, "-S", "job.py", "{x}", "{trial}"], **experiment},
        "budget": {"trials": trials},
    }


def assert_each_ran_once_and_gave_x(result, count=3):
    assert sorted(map(int, Path("runs").read_text().split())) == list(range(1, count + 1))
    assert [t["metrics"] for t in result.trials] == [{"y": t["params"]["x"]} for t in result.trials]


def first_pattern(question):
    return tomllib.loads(re.search("pattern = .*", str(question.value))[0])["pattern"]


@pytest.mark.parametrize("parallel", [1, 3])
def test_a_question_stops_the_run_and_a_pattern_answers_it(parallel):
    script = f"time.sleep(0.1 * trial); {TWO_SHAPES}"
    for _ in range(2):
        with pytest.raises(InputError, match="unclear") as question:
            optimize(spec(script), dir="out", parallel=parallel)
    assert {trial["status"] for trial in load_campaign("out").trials} == {"pending"}
    assert_each_ran_once_and_gave_x(optimize(spec(script, first_pattern(question)), dir="out"))


def test_the_saved_output_has_a_result_that_megabytes_followed():
    script = f"{TWO_SHAPES}; print('a line of filler\\n' * 150_000)"
    with pytest.raises(InputError) as question:
        optimize(spec(script, trials=1), dir="out")
    result = optimize(spec(script, first_pattern(question), trials=1), dir="out")
    assert_each_ran_once_and_gave_x(result, 1)


@pytest.mark.parametrize(
    ("script", "typed"), [(TWO_SHAPES, "7\n1\n"), ('print(f"y: {x + 5} ({x})")', "2\n")]
)
def test_an_answer_at_a_terminal_holds_for_later_trials_and_runs(script, typed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", Terminal(typed))
        patch.setattr(sys, "stderr", Terminal())
        optimize(spec(script, trials=2), dir="out", parallel=2)
        assert sys.stderr.getvalue().count("unclear") == 1
    assert_each_ran_once_and_gave_x(optimize(spec(script), dir="out"))


def test_a_campaign_of_an_earlier_release_takes_its_shape_from_its_lines():
    class Earlier:
        def run_job(self, job):
            x = job.params["x"]
            print(job.trial, file=open("runs", "a"), flush=True)  # noqa: SIM115
            return Outcome({"y": x}, lines={"y": f"unseen y: {x}"})

        def stop(self): ...

    optimize(spec(TWO_SHAPES, trials=1), Earlier(), dir="out")
    assert_each_ran_once_and_gave_x(optimize(spec(TWO_SHAPES), dir="out"))


def test_a_result_file_is_read_in_place_of_the_output():
    script = """
print("y: 99")
with open(os.environ["STEPLOOP_TRIAL_DIR"] + "/m.json", "w") as file:
    file.write('{\\n  "y": %r\\n}' % x)
"""
    assert_each_ran_once_and_gave_x(optimize(spec(script, result="{dir}/m.json"), parallel=2))


def test_a_result_file_that_another_trial_wrote_is_not_read():
    shared = spec("if trial == 1: open('m', 'w').write(str(x))", result="m")
    first, second, _ = optimize(shared).trials
    assert first["status"] == "ok" and "did not write" in second["error"]
    with pytest.raises(InputError, match="side by side"):
        optimize(shared, parallel=2)


def test_a_result_file_that_is_half_written_fails_the_trial():
    script = """open("m", "w").write('{"y": 0.9}\\n{"y": 0.')"""
    trial = optimize(spec(script, result="m"), trials=1).trials[0]
    assert trial["status"] == "failed" and "middle of a JSON object" in trial["error"]


def test_no_secret_is_stored_or_sent_and_ordinary_values_stay(monkeypatch):
    key, token, password = "made-up-model-key-7", "made/up+token=42", "madeupword"
    monkeypatch.setenv("ELSEWHERE", key)
    env = {"HUB": token, "DB": f"pg://me:{password}@db/x", "GPU": "0", "MODE": "disabled"}
    script = f"""
from urllib.parse import quote
seen = [os.environ[name] for name in ("ELSEWHERE", "HUB", "GPU", "MODE")]
text = " ".join([*seen, quote(seen[1], safe=""), "{password}"])
print("note:", text)
sys.exit(text) if trial == 1 else print("y: 0.5", text)
"""
    pick = {"reason": "r", "action": "DESIGN_RUN", "candidate": 1}
    model = ScriptedModel(lambda messages: pick)
    model._endpoint = ChatModel("m", "http://scripted.invalid", key)._endpoint
    result = optimize(spec(script, env=env) | {"consult": "always"}, model=model, dir="out")
    files = [path.read_text() for path in Path("out").rglob("*") if path.is_file()]
    for secret in (key, token, password, "made%2Fup"):
        assert secret not in str([files, model.prompts, result.trials])
    assert result.trials[0]["error"].endswith("[key] [HUB] 0 disabled [HUB] [DB]")
    assert result.trials[1]["metrics"] == {"y": 0.5}

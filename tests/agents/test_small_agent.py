"""The agent that docs/build-the-agent.md builds, and its account of the real one."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from steploop.agents import optimize
from steploop.agents.experiment.demo.material_x import synthesize
from steploop.engine.llm import ChatModel, ModelError
from steploop.tools.experiments import load_spec
from support.endpoint import Endpoint, Error, Reply

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "agents" / "experiment" / "demo" / "spec.toml"
CHAPTER = (ROOT / "docs" / "build-the-agent.md").read_text(encoding="utf-8")
SETTINGS = {"temperature": 200, "pressure": 5}


def code_in(text):
    return "".join(re.findall(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))


AGENT = code_in(CHAPTER.partition("## Try it")[0])


@pytest.fixture
def small():
    exec(AGENT, names := {})
    return SimpleNamespace(**names)


@pytest.fixture
def play(small, tmp_path):
    """Run the agent against a script. Gives its last state, and the text of each request."""

    def run(script, budget):
        with Endpoint(script) as endpoint:
            state = small.optimize(ChatModel("any", base_url=endpoint.url), tmp_path, budget)
        return state, ["\n".join(m["content"] for m in r["messages"]) for r in endpoint.requests]

    return run


def run_at(temperature, pressure=5):
    return {"action": "DESIGN_RUN", "temperature": temperature, "pressure": pressure}


def test_it_is_as_short_as_the_chapter_says():
    assert len([line for line in AGENT.splitlines() if line]) <= 125


def test_its_problem_is_the_demos(small):
    parameters = load_spec(DEMO).space.parameters
    assert {name: (each.low, each.high) for name, each in parameters.items()} == small.BOUNDS
    for seed in range(100):
        rng = Random(seed)
        settings = {name: rng.uniform(*ends) for name, ends in small.BOUNDS.items()}
        assert small.synthesize(**settings, seed=seed) == synthesize(settings, seed)["yield"]


def test_each_action_is_carried_out_and_reaches_the_next_briefing(play):
    script = [
        {"action": "SEARCH", "text": "usual pressure"},
        {"action": "FORMULATE_HYPOTHESIS", "text": "Warm is best"},
        *map(run_at, (180, 220, 240)),
        {"action": "ANALYZE"},
        {"action": "FINISH"},
    ]
    state, prompts = play(script, budget=4)
    assert [trial["temperature"] for trial in state["trials"]] == [180, 220, 240]
    assert len(prompts) == 7 and not any("refusal" in prompt for prompt in prompts)
    assert "1-10 atm" in prompts[1] and "Warm is best" in prompts[2]
    assert re.search(r"done.\nbest: \{'temperature': 220", prompts[5])
    assert "temperature 180-240" in prompts[6]


def test_the_prompt_stays_flat_over_a_long_run_with_a_wordy_model(play):
    turns = itertools.count()

    def wordy(body):
        turn = next(turns)
        if turn % 4 == 0:
            action = ("SEARCH", "FORMULATE_HYPOTHESIS", "ANALYZE")[turn % 3]
            return {"action": action, "text": "pressure\n" * (30 + turn)}
        return run_at(150 + turn / 2)

    state, prompts = play(wordy, budget=100)
    sizes = list(map(len, prompts))
    assert len(state["trials"]) == 100
    assert max(sizes) <= 1.05 * max(sizes[:15]) and max(sizes) < 1500


BAD_REPLIES = {
    "not a decision": ["Let me think.", {"action": "DANCE"}, Reply('{"a', finish_reason="length")],
    "experiment was due": [{"action": "ANALYZE"}, {"action": "SEARCH", "text": ""}],
    "must be from": [run_at(9000), run_at(200, -1), run_at("nan"), {"action": "DESIGN_RUN"}],
    "tried before": [run_at(200)],
}


@pytest.mark.parametrize(
    ("refusal", "reply"), [(why, reply) for why in BAD_REPLIES for reply in BAD_REPLIES[why]]
)
def test_a_bad_model_is_overruled_and_told_why(small, play, refusal, reply):
    state, prompts = play(reply, budget=5)
    trials = state["trials"]
    assert len(trials) == len({(t["temperature"], t["pressure"]) for t in trials}) == 5
    assert all(low <= t[name] <= high for t in trials for name, (low, high) in small.BOUNDS.items())
    assert len(prompts) <= 4 * 5 and any(refusal in prompt for prompt in prompts)


def test_it_may_finish_only_when_most_of_the_budget_is_spent(play):
    state, prompts = play({"action": "FINISH"}, budget=8)
    assert len(state["trials"]) == 6 and "too early" in prompts[-1]


def test_an_endpoint_that_refuses_stops_the_run_and_spends_no_trial(play):
    with pytest.raises(ModelError):
        play([run_at(200), Error(401)], budget=2)
    state, _ = play(run_at(210), budget=2)
    assert [trial["temperature"] for trial in state["trials"]] == [200, 210]


def test_the_whole_page_runs_on_an_endpoint_and_resumes_after_a_kill(tmp_path):
    (tmp_path / "agent.py").write_text(code_in(CHAPTER), encoding="utf-8")
    asked = []

    def script(body):
        asked.append(done := int(body["messages"][-1]["content"].split()[0]))
        if len(asked) == 8:
            first.kill()
            first.wait()
        return run_at(200 + done)

    with Endpoint(script) as endpoint:
        env = os.environ | {"OPENAI_BASE_URL": endpoint.url, "STEPLOOP_MODEL": "any"}
        command = [sys.executable, "agent.py"]
        first = subprocess.Popen(command, cwd=tmp_path, env=env)
        assert first.wait(timeout=120) != 0
        shown = subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=120)
    assert asked == [*range(8), *range(7, 20)]
    assert shown.startswith("20 of 20 trials") and "'temperature': 219.0" in shown


def test_a_real_turn_enters_the_tables_files_and_functions_in_its_order():
    rows = re.findall(r"^\| \d+ \| \[.*?\]\(\.\./(.*?)\) \| (.*)", CHAPTER, re.MULTILINE)
    entered = []

    def note(frame, event, _):
        if event == "call":
            entered.append((frame.f_code.co_filename, frame.f_code.co_qualname.split(".")))

    with Endpoint({"reason": "", "action": "DESIGN_RUN", "params": SETTINGS}) as endpoint:
        model = ChatModel("any", base_url=endpoint.url)
        sys.setprofile(note)
        try:
            optimize(DEMO, model=model, trials=1)
        finally:
            sys.setprofile(None)
    calls = iter(entered)
    assert len(rows) == 12
    for path, text in rows:
        name = re.findall(r"`([a-z_]+)`", text)[0]
        assert any(Path(file).match(path) and name in names for file, names in calls), name

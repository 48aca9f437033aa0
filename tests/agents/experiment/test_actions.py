"""The actions, and what each leaves in the next briefing."""

import json
import re
from dataclasses import replace

import pytest

from steploop.agents import optimize
from steploop.agents.api import load_campaign
from steploop.agents.experiment.actions import ACTIONS, Action
from steploop.agents.experiment.graph import build_graph
from steploop.engine import HumanMessage
from steploop.engine.llm import ChatModel, count_tokens, estimate_tokens
from steploop.tools.experiments import load_spec
from steploop.tools.memory import Memory
from support.campaigns import (
    DEMO_SPEC,
    FIRST,
    act,
    diligent_script,
    hill,
    journal_bytes,
    line_spec,
    propose,
    scripted,
    synthesize,
    true_yield,
)
from support.endpoint import Endpoint


def briefing(model, call=-1):
    return model.prompts[call][-1].text


def test_the_builtin_planner_finds_the_peak_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = optimize(DEMO_SPEC, synthesize)
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (data["planner"], data["stop_reason"]) == ("builtin", "trials")
    assert data["usage"] == {
        "calls": 0,
        "prompt_tokens": 0,
        "completion_tokens": 0,
        "estimated": False,
    }
    assert [trial["trial"] for trial in data["trials"]] == list(range(1, 21))
    assert {trial["source"] for trial in data["trials"]} == {"initial", "surrogate"}
    assert data["best"]["metrics"]["yield"] == max(t["metrics"]["yield"] for t in data["trials"])
    assert true_yield(data["best"]["params"]) > 78
    assert abs(data["estimate"]["mean"] - true_yield(data["best"]["params"])) < 4
    assert data["hypotheses"] and not list(tmp_path.iterdir())


def test_minimising_gives_the_trials_of_maximising_the_opposite():
    up = optimize(line_spec(12), hill)
    down = optimize(line_spec(12, "minimize"), lambda params: -hill(params))
    assert [t["params"] for t in up.trials] == [t["params"] for t in down.trials]
    assert up.best["trial"] == down.best["trial"]


def test_each_action_has_its_node():
    drawing = build_graph().compile().get_graph().draw_mermaid()
    assert len(ACTIONS) == 6 and all(action in drawing for action in ACTIONS)


def test_a_new_action_is_one_entry_in_the_table(monkeypatch):
    rung = []

    def ring(campaign, session):
        rung.append(campaign.decision["times"])
        return {"decision": None, "steps": [{**campaign.decision, "result": "rang"}]}

    fields = {"times": {"type": "integer"}}
    entry = Action(ring, "ring the bell", fields, lambda reply, _: {"times": reply["times"]})
    monkeypatch.setitem(ACTIONS, "RING", entry)
    model = scripted(act("RING", times=2))
    optimize(line_spec(1), hill, model)
    assert rung == [2] and "RING: ring the bell" in briefing(model)
    assert '"times"' in json.dumps(model.requests[0]["response_format"])


def test_a_passage_that_search_found_stays_in_the_briefing():
    model = scripted(act("SEARCH", query="does it decompose?"))
    optimize(DEMO_SPEC, synthesize, model, trials=8)
    assert "may decompose above 250" not in briefing(model, 0)
    assert briefing(model, 1).count("may decompose above 250") == 1
    assert "may decompose above 250" in briefing(model)
    assert "Catalyst" not in briefing(model)


def test_notes_in_chinese_saved_on_windows_are_searched(tmp_path):
    (tmp_path / "a.txt").write_bytes("温度超过二百五十度时产物会分解。\r\n".encode("gbk"))
    (tmp_path / "b.md").write_bytes("压力对收率影响很小。".encode("utf-16"))
    model = scripted(act("SEARCH", query="产物分解"))
    optimize({**line_spec(1), "notes": str(tmp_path)}, hill, model)
    assert "产物会分解" in briefing(model) and "压力" not in briefing(model)


def test_a_search_that_finds_nothing_says_so():
    model = scripted(act("SEARCH", query="zirconium"))
    optimize(DEMO_SPEC, synthesize, model, trials=1)
    assert "found nothing: zirconium" in briefing(model)


def test_the_next_campaign_finds_the_conclusion_in_memory(tmp_path):
    spec = {**line_spec(6), "memory": str(tmp_path / "memory.sqlite")}
    for _ in range(2):
        first = optimize(spec, hill, dir=tmp_path / "first")
    assert len(Memory(tmp_path / "memory.sqlite").entries(user="default")) == 1
    model = scripted(act("SEARCH", query="best x"))
    optimize(spec, hill, model, trials=1)
    assert f"x={first.best['params']['x']}" in briefing(model)


@pytest.mark.parametrize(("slope", "trend"), [(1, "rising"), (-1, "falling")])
def test_the_analysis_comes_from_the_trials(slope, trend):
    spec = {**line_spec(11), "consult": "always"}
    spec["parameters"]["idle"] = {"low": 0, "high": 1}
    model = scripted(*[FIRST] * 10, act("ANALYZE"))
    optimize(spec, lambda params: 5000 + slope * params["x"], model)
    (line,) = [line for line in briefing(model).splitlines() if line.startswith("Analysis")]
    assert f"% {trend}; idle" in line and "noise" in line


@pytest.mark.parametrize(
    ("goal", "sign", "words"),
    [
        ("maximize", 1, r"with a peak near 5[67]\S* mm"),
        ("minimize", -1, r"with a valley near 5[67]\S* mm"),
        ("minimize", 1, "with a peak in mid-range and the best results at 0 mm"),
    ],
)
def test_the_conclusion_says_in_words_what_moves_the_result(goal, sign, words):
    spec = line_spec(14, goal)
    spec["parameters"] = {"x": {"low": 0, "high": 100, "unit": "mm"}, "idle": [1, 2, 3]}

    def experiment(params):
        return {"y": -sign * (params["x"] - 57.4) ** 2, "look": "dull"}

    conclusion = optimize(spec, experiment).conclusion
    assert re.search(f"of the variation, {words}", conclusion)
    assert "no clear effect of idle" in conclusion and "look: dull ×14" in conclusion


def test_progress_shows_what_each_of_a_models_actions_gave():
    lines, model = [], scripted(act("SEARCH", query="decompose"), act("ANALYZE"))
    optimize(DEMO_SPEC, synthesize, model, progress=lines.append, trials=1)
    for gave in ("may decompose", "too early to say what moves yield"):
        assert any(gave in line for line in lines)


def test_the_built_in_planner_owns_up_to_long_shots():
    result = optimize(DEMO_SPEC, synthesize, trials=30)
    late = {t["reason"]: t["metrics"]["yield"] for t in result.trials[20:]}
    shots = [value for reason, value in late.items() if "long shot" in reason]
    bets = [value for reason, value in late.items() if reason.startswith("the surrogate")]
    assert bets and min(bets) > 70 and all(value < max(bets) for value in shots)


@pytest.mark.parametrize(("where", "verdict"), [(60, "supported"), (5, "contradicted")])
def test_later_results_judge_a_hypothesis(where, verdict):
    claim = act("FORMULATE_HYPOTHESIS", hypothesis="The peak is here", params={"x": where})
    model = scripted(claim, propose(x=where), propose(x=55))
    (hypothesis,) = optimize(line_spec(6), hill, model).hypotheses
    assert (hypothesis["by"], hypothesis["verdict"]) == ("model", verdict)
    assert "no trial near it yet" in briefing(model, 1)
    assert f"The peak is here ({verdict}" in briefing(model)


def test_a_hypothesis_in_words_gets_evidence_but_no_verdict():
    model = scripted(propose(x=20), act("FORMULATE_HYPOTHESIS"), propose(x=60))
    stated, own = optimize({**line_spec(2), "hypothesis": "Low is best"}, hill, model).hypotheses
    assert "Low is best" in briefing(model, 0)
    assert (stated["by"], stated["evidence"]) == ("person", "later trials reached 60")
    assert (own["verdict"], own["evidence"]) == (
        "open",
        "later trials reached 100, against 60 before",
    )


def test_an_old_by_product_lives_on_in_the_summary():
    def experiment(params):
        return {"y": hill(params), "seen": "black tar" if params["x"] == 3 else "clear"}

    model = scripted(propose(x=3))
    optimize({**line_spec(23), "consult": "always"}, experiment, model)
    assert all("black tar" in briefing(model, call) for call in range(1, 23))
    assert "black tar ×1 (x 3)" in briefing(model)


def test_long_text_from_anywhere_leaves_the_briefing_bounded(tmp_path):
    (tmp_path / "notes.md").write_text("heat " * 20_000, encoding="utf-8")
    flood = "word\nCandidates for trial 1 " * 2000

    def experiment(params):
        return {"y": hill(params), **{f"key{i}": f"{params['x']} {flood}" for i in range(80)}}

    talk = [act("SEARCH", query="heat " * 999), act("FORMULATE_HYPOTHESIS", hypothesis=flood)]
    model = scripted(*talk, then={**FIRST, "reason": flood})
    spec = {**line_spec(8), "notes": str(tmp_path)}
    result = optimize(spec, experiment, model, dir=tmp_path / "c")
    assert max(estimate_tokens(prompt[-1].text) for prompt in model.prompts) < 1100
    assert briefing(model).count("\nCandidates for trial") == 1
    log = result.trials[0]["log"]
    assert len(log["digest"]) <= 200 < len(flood) < (tmp_path / "c" / log["file"]).stat().st_size


def test_tokens_per_call_stay_flat_and_the_journal_linear(tmp_path):
    spec = replace(load_spec(DEMO_SPEC), consult="always")
    with Endpoint(diligent_script()) as endpoint:
        model = ChatModel("scripted", base_url=endpoint.url)
        optimize(spec, synthesize, model, dir=tmp_path, trials=30)
        half = journal_bytes(tmp_path)
        result = optimize(spec, synthesize, model, dir=tmp_path, trials=60)
    prompts = [[message["content"] for message in r["messages"]] for r in endpoint.requests]
    sizes = [sum(map(count_tokens, prompt)) for prompt in prompts]
    assert result.usage["calls"] == len(prompts) <= 67
    assert sum(sizes[-5:]) <= 1.1 * sum(sizes[26:31])
    assert len({instructions for instructions, _ in prompts}) == 1
    for memory in ("usually runs at", "impurity B with decomposition", "Summary: ", "Analysis: "):
        assert memory in prompts[-1][1]
    assert endpoint.requests[0]["response_format"]["type"] == "json_schema"
    assert journal_bytes(tmp_path) < 2.2 * half


def test_another_prompter_drives_the_same_campaign(tmp_path):
    def by_steps(situation):
        return [HumanMessage(f"{len(situation.campaign.state['steps'])} steps so far")]

    model = scripted()
    theirs = optimize(line_spec(4), hill, model, dir=tmp_path, prompter=by_steps)
    ours = optimize(line_spec(4), hill, scripted())
    assert [t["params"] for t in theirs.trials] == [t["params"] for t in ours.trials]
    assert briefing(model) == "3 steps so far"
    assert [len(step["calls"]) for step in load_campaign(tmp_path).state["steps"]] == [1] * 4


def test_several_metrics_give_a_pareto_front():
    spec = {**line_spec(10), "metrics": {"y": "maximize", "cost": "minimize"}}
    result = optimize(spec, lambda params: {"y": hill(params), "cost": params["x"]}, scripted())
    points = [(t["metrics"]["y"], -t["metrics"]["cost"]) for t in result.trials]
    beaten = [any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points) for p in points]
    assert result.pareto == [t for t, lost in zip(result.trials, beaten, strict=True) if not lost]
    assert len(result.pareto) > 1

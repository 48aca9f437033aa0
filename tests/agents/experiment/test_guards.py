"""What code enforces, whatever the model says or the experiment does."""

import json
import math
import time
from dataclasses import replace
from random import Random
from statistics import fmean

import pytest

from steploop.agents import optimize
from steploop.agents.experiment import load_campaign
from steploop.agents.experiment.actions import ACTIONS
from steploop.engine.llm import AuthenticationError, ChatModel, ScriptedModel, ServerError
from steploop.tools.errors import InputError
from support.campaigns import (
    DEMO_SPEC,
    FIRST,
    act,
    bad_models,
    hill,
    line_spec,
    propose,
    scripted,
    synthesize,
    true_yield,
)
from support.endpoint import Endpoint, Error, Reply

COSTLY = Reply(
    '{"action": "DESIGN_RUN", "reason": "r", "candidate": 1}',
    usage={"prompt_tokens": 900, "completion_tokens": 100},
)


def steps(folder):
    return [(step["action"], step["by"]) for step in load_campaign(folder).state["steps"]]


@pytest.mark.parametrize(("goal", "target"), [("maximize", 99), ("minimize", 20)])
def test_a_target_stops_at_the_first_trial_to_reach_it(goal, target):
    model = scripted(propose(x=30), propose(x=61 if goal == "maximize" else 1))
    result = optimize(line_spec(20, goal, target=target), hill, model)
    assert (result.stop_reason, len(result.trials)) == ("target", 2)


def test_patience_counts_trials_since_the_best():
    values = iter([5, 4, 6, 6, 5.9, 5.8, 99])
    result = optimize(line_spec(20, patience=3), lambda params: next(values))
    assert (result.stop_reason, len(result.trials), result.best["trial"]) == ("patience", 6, 3)


def test_iterations_count_every_action():
    result = optimize(line_spec(20, iterations=4), hill, scripted(act("ANALYZE"), act("ANALYZE")))
    assert (result.stop_reason, len(result.trials)) == ("iterations", 2)


def test_time_runs_out():
    result = optimize(line_spec(500, seconds=0.05), lambda params: time.sleep(0.03) or 1)
    assert result.stop_reason == "seconds" and len(result.trials) <= 2


@pytest.mark.parametrize(
    ("reason", "budget"),
    [
        ("tokens", {"tokens": 3500}),
        ("cost", {"cost": 0.01, "input_price": 2, "output_price": 10}),
    ],
)
def test_spending_stops_short_of_its_cap(reason, budget):
    with Endpoint(COSTLY) as endpoint:
        result = optimize(line_spec(20, **budget), hill, ChatModel("m", base_url=endpoint.url))
    assert (result.stop_reason, len(endpoint.requests), len(result.trials)) == (reason, 3, 3)
    assert result.usage["prompt_tokens"] == 2700 and not result.usage["estimated"]
    assert result.cost == (pytest.approx(0.0084) if reason == "cost" else None)


@pytest.mark.parametrize("parallel", [1, 4])
def test_a_small_grid_ends_when_it_is_used_up(parallel):
    spec = {**line_spec(50), "parameters": {"x": [1, 2, 3], "kind": ["a", "b"]}}
    result = optimize(spec, hill, parallel=parallel)
    assert result.stop_reason == "exhausted"
    assert len({tuple(t["params"].values()) for t in result.trials}) == len(result.trials) == 6


@pytest.mark.parametrize(("values", "forced"), [([80, 70, 60], True), ([80, 70, 65], False)])
def test_two_drops_force_an_analysis(tmp_path, values, forced):
    results = iter([*values, 90])
    optimize(line_spec(4), lambda params: next(results), scripted(), dir=tmp_path)
    assert (steps(tmp_path)[3] == ("ANALYZE", "guard")) == forced


def test_a_run_of_talk_forces_an_experiment(tmp_path):
    model = scripted(then=act("ANALYZE"))
    result = optimize(line_spec(2), hill, model, dir=tmp_path)
    talk, run = ("ANALYZE", "model"), ("DESIGN_RUN", "guard")
    assert steps(tmp_path) == [talk, talk, talk, run, talk, run]
    assert "must DESIGN_RUN" in model.prompts[3][-1].text
    assert "an experiment was due" in result.trials[0]["note"]


def test_finish_is_refused_until_little_is_left_to_gain():
    model = scripted(then=act("FINISH"))
    result = optimize(line_spec(100), hill, model)
    assert result.stop_reason == "finished" and 10 <= len(result.trials) < 60
    assert result.best["metrics"]["y"] > 99.9
    assert "FINISH was refused" in model.prompts[1][-1].text
    assert "scripted FINISH" in result.conclusion


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ("Let me think about it.", "not JSON"),
        (act("DANCE"), "action"),
        (act("DESIGN_RUN"), "needs params"),
        (act("DESIGN_RUN", candidate=9), "from 1 to 3"),
        (act("SEARCH"), "needs a query"),
        (propose(x=101), "outside"),
        (propose(x="NaN"), "not a number"),
        (propose(x=[1]), "not a number"),
        (propose(z=1), "not a parameter"),
        (propose(x=80), "constraint"),
        (propose(x=10), "repeat trial 1"),
    ],
)
def test_an_unusable_reply_is_reasked_once_and_then_replaced(reply, problem):
    model = scripted(propose(x=10), reply, propose(x=20), reply, reply)
    result = optimize({**line_spec(3), "constraints": ["x <= 70"]}, hill, model)
    _, mended, replaced = result.trials
    assert problem in model.prompts[2][-1].text
    assert (mended["params"], mended["source"]) == ({"x": 20}, "model")
    assert mended["note"].startswith("re-asked") and problem in mended["note"]
    assert (replaced["source"], replaced["chosen_by"]) == ("initial", "guard")
    assert replaced["note"].startswith("replaced") and result.usage["calls"] == 5


def test_a_hopeless_model_is_asked_only_once_a_trial_until_it_recovers():
    model = scripted(*["prose"] * 8, FIRST, "prose", FIRST)
    result = optimize(line_spec(7), hill, model)
    assert [trial["chosen_by"] for trial in result.trials] == ["guard"] * 5 + ["model"] * 2
    assert result.usage["calls"] == 11 and result.trials[-1]["note"].startswith("re-asked")
    assert "not JSON" in model.prompts[7][-1].text


def test_params_beat_a_candidate_and_are_rounded_to_the_grid():
    spec = {**line_spec(1), "parameters": {"x": {"low": 0, "high": 1, "step": 0.1}}}
    (trial,) = optimize(spec, hill, scripted({**FIRST, "params": {"x": 0.31}})).trials
    assert (trial["params"], trial["source"]) == ({"x": 0.3}, "model")


def test_a_model_that_knows_the_optimum_gets_there_at_once():
    result = optimize(
        DEMO_SPEC, synthesize, scripted(propose(temperature=220, pressure=5)), trials=3
    )
    assert (result.best["trial"], result.best["source"]) == (1, "model")
    assert result.sources["model"]["best"] >= 83


def test_good_proposals_keep_their_turns_and_bad_ones_lose_them():
    def share(centre):
        model = scripted(*(propose(x=centre + step / 100) for step in range(99)))
        return optimize(line_spec(20), hill, model).sources["model"]["trials"]

    assert share(60) >= 14 and share(1) <= 5


def test_a_useless_model_cannot_wreck_the_search():
    def score(model, seed):
        return true_yield(optimize(DEMO_SPEC, synthesize, model, seed=seed).best["params"])

    builtin = fmean(score(None, seed) for seed in range(2))
    for name in ("always one corner", "always FINISH", "always ANALYZE", "answers in prose"):
        assert fmean(score(bad_models(seed)[name], seed) for seed in range(2)) > builtin - 3, name


@pytest.mark.parametrize(
    ("broken", "cause"),
    [(lambda: 1 / 0, "exception"), (lambda: math.nan, "nan"), (lambda: {"z": 1}, "no_metric")],
)
def test_a_failure_is_a_trial_with_its_cause(broken, cause):
    model = scripted(propose(x=50), propose(x=1))
    result = optimize(line_spec(4), lambda p: broken() if p["x"] == 1 else hill(p), model)
    failed = result.trials[1]
    assert (failed["status"], failed["cause"], failed["metrics"]) == ("failed", cause, {})
    assert f"failed ({cause})" in model.prompts[2][-1].text
    assert (result.stop_reason, len(result.trials)) == ("trials", 4)


def test_an_experiment_that_never_works_stops_early_and_resumes_once_fixed(tmp_path):
    result = optimize(line_spec(12), lambda params: params["typo"], dir=tmp_path)
    assert (result.stop_reason, len(result.trials), result.best) == ("failures", 5, None)
    assert "KeyError" in result.conclusion
    result = optimize(line_spec(12), hill, dir=tmp_path)
    assert [trial["status"] for trial in result.trials] == ["failed"] * 5 + ["ok"] * 12


@pytest.mark.parametrize("first_budget", [2, 20])
def test_settings_that_failed_before_a_fix_can_still_win(tmp_path, first_budget):
    spec = {"parameters": {"x": list("abcdefgh")}, "metrics": {"y": "maximize"}}
    broken = optimize(spec, lambda params: params["typo"], dir=tmp_path, trials=first_budget)
    best = broken.trials[0]["params"]
    result = optimize(spec, lambda params: float(params == best), dir=tmp_path, trials=20)
    assert (result.best["params"], result.stop_reason) == (best, "exhausted")


def test_failures_still_count_if_the_next_run_fails_too(tmp_path):
    spec = {"parameters": {"x": list("abcdefgh")}, "metrics": {"y": "maximize"}}
    optimize(spec, lambda params: params["typo"], dir=tmp_path)
    result = optimize(spec, lambda params: params["typo"], dir=tmp_path)
    assert sorted(trial["params"]["x"] for trial in result.trials) == list("abcdefgh")


@pytest.mark.parametrize(("status", "kind"), [(401, AuthenticationError), (503, ServerError)])
def test_a_broken_endpoint_stops_the_campaign_resumably(tmp_path, status, kind):
    key = "sk-a-secret-key-123456"
    with Endpoint([FIRST, FIRST, Error(status, f"no: {key}"), FIRST]) as endpoint:
        model = ChatModel("m", base_url=endpoint.url, api_key=key, max_retries=0)
        with pytest.raises(kind):
            optimize(line_spec(4, outage=0), hill, model, dir=tmp_path)
        stopped = load_campaign(tmp_path)
        assert (stopped.state["stop_reason"], len(stopped.trials)) == ("model_error", 2)
        result = optimize(line_spec(4), hill, model, dir=tmp_path)
    assert [trial["chosen_by"] for trial in result.trials] == ["model"] * 4
    assert not any(key.encode() in path.read_bytes() for path in tmp_path.glob("*.jsonl"))


def test_going_on_without_the_model_is_never_silent(tmp_path, caplog):
    optimize(line_spec(1), hill, scripted(), dir=tmp_path)
    assert optimize(line_spec(2), hill, dir=tmp_path).planner == "builtin"
    assert "built-in planner takes over" in caplog.text


@pytest.mark.parametrize("first", ["model", "builtin"])
def test_a_planner_that_decides_nothing_takes_no_credit(tmp_path, first):
    planners = [scripted(), None][:: 1 if first == "model" else -1]
    labels = [optimize(line_spec(2), hill, model, tmp_path).planner for model in planners]
    assert labels == [first, first]
    assert optimize(line_spec(3), hill, planners[1], tmp_path).planner != first


@pytest.mark.parametrize(
    "options",
    [
        *({"trials": 0}, {"parallel": 0}, {"confirm": -1}, {"seed": "1"}, {"seed": True}),
        *({"model": "gpt"}, {"executor": 4}, {"approve": True}, {"progress": True}),
    ],
)
def test_a_bad_argument_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        optimize(line_spec(), hill, **options)


def test_numpy_integers_serve_as_arguments(tmp_path):
    three = pytest.importorskip("numpy").int64(3)
    result = optimize(line_spec(), hill, dir=tmp_path, seed=three, trials=three, parallel=three)
    assert len(result.trials) == load_campaign(tmp_path).state["seed"] == 3


def test_equal_results_get_no_made_up_uncertainty():
    assert "±" not in optimize(line_spec(), lambda params: 1).conclusion


def test_a_person_accepts_edits_and_rejects():
    answers, seen = iter([True, False, {"x": 500}, {"x": 42}, True]), []
    result = optimize(line_spec(3), hill, approve=lambda t: seen.append(t) or next(answers))
    accepted, edited, last = result.trials
    assert accepted["params"] == seen[0]["params"] and "outside" in seen[3]["note"]
    assert (edited["params"], edited["source"]) == ({"x": 42}, "person")
    assert seen[1]["params"] not in (seen[2]["params"], last["params"])


def test_an_approver_that_never_agrees_cannot_loop_for_ever():
    result = optimize(line_spec(), hill, approve=lambda trial: False)
    assert (result.stop_reason, result.trials) == ("rejected", [])
    with pytest.raises(InputError, match="outside"):
        optimize(line_spec(), hill, approve=lambda trial: {"x": -1})


@pytest.mark.parametrize("seed", [0, 1, 10, 12])
def test_random_replies_and_extreme_results_never_break_a_campaign(tmp_path, seed):
    rng = Random(seed)
    odd = [None, "", "a", "\ud800", "\x1b[2J\n", -1, 0, 2, 0.35, 1e308, 10**400, True, [], {"x": 1}]
    actions = [*ACTIONS, "design_run"]

    def echo(x=None):
        """Give something odd."""
        return rng.choice(odd)

    def reply(messages):
        fields = {
            key: rng.choice(odd) for key in ("reason", "candidate", "query", "hypothesis", "note")
        }
        fields["params"] = {name: rng.choice(odd) for name in rng.sample(["x", "kind"], 2)}
        fields["runs"] = rng.choice([*odd, [dict(fields), {"candidate": rng.choice(odd)}]])
        fields["args"] = rng.choice([*odd, {"x": rng.choice(odd)}])
        chosen = dict(rng.sample([*fields.items()], 3))
        return json.dumps({"action": rng.choice(actions), "tool": "echo", **chosen})

    def experiment(params):
        value = rng.choice([0, 0, 1e-300, 1.7e308, -1.7e308, 10**200, math.inf])
        return {"y": value, "seen": rng.choice(odd)}

    parameters = {"x": {"low": 0.01, "high": 10, "log": True}, "kind": ["a", True]}
    spec = {**line_spec(12, confirm=2), "parameters": parameters, "constraints": ["x <= 5"]}
    options = {"progress": str.encode, "tools": [echo], "parallel": 1 + seed % 2}
    result = optimize(spec, experiment, ScriptedModel(reply), tmp_path, **options)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["stop_reason"] == "trials"
    assert all(0.01 <= trial["params"]["x"] <= 5 for trial in result.trials)


@pytest.mark.parametrize(("price", "cost"), [({}, 0.0056), ({"cached_input_price": 0.5}, 0.0032)])
def test_cached_tokens_have_their_own_price(price, cost):
    usage = {**COSTLY.usage, "prompt_tokens_details": {"cached_tokens": 800}}
    spec = line_spec(2, input_price=2, output_price=10, **price)
    with Endpoint(replace(COSTLY, usage=usage)) as endpoint:
        result = optimize(spec, hill, ChatModel("m", base_url=endpoint.url))
    assert (result.cost, result.usage["cached_tokens"]) == (pytest.approx(cost), 1600)

"""How far the model is trusted, when it is asked, and how it plans a batch."""

import time
from itertools import count

import pytest

from steploop.agents import ask, optimize, tell
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import ScriptedModel
from support.campaigns import FIRST, act, hill, line_spec, propose, scripted


def near(centre):
    """A model that always proposes new settings close to this x."""
    turn = count()
    return ScriptedModel(lambda messages: propose(x=centre + next(turn) / 100))


def pattern(trials):
    """A letter for each trial: m for the model's own settings, and s for the surrogate's."""
    return "".join("m" if trial["source"] == "model" else "s" for trial in trials)


def asked(result):
    return [trial["trial"] for trial in result.trials if trial["chosen_by"] == "model"]


def batch(*entries):
    return act("DESIGN_RUN", runs=list(entries))


def test_a_good_model_gives_way_only_to_a_yardstick_and_is_not_called_for_it():
    model = near(60)
    assert pattern(optimize(line_spec(14), hill, model).trials) == "mmmsmmmmsmmmms"
    assert len(model.prompts) == 11


def test_a_poor_model_gets_one_trial_to_every_eight():
    assert pattern(optimize(line_spec(21), hill, near(0)).trials) == "mmm" + "ssssssssm" * 2


def test_a_model_is_held_to_the_surrogates_usual_results_and_not_to_its_luckiest():
    def experiment(params, trial):
        is_own = 60 <= params["x"] < 61
        return 83 - trial / 100 if is_own else next(of_the_surrogate)

    of_the_surrogate = iter([60, 65, 99, 70, 66, 98, *[67] * 30])
    assert pattern(optimize(line_spec(29), experiment, near(60)).trials) == "mmms" + "mmmms" * 5


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (lambda: near(60), "the surrogate gets a trial to compare it with"),
        (lambda: near(0), "its last 3 results did not match the surrogate's"),
        (scripted, "it took the surrogate's first choice 3 times in a row"),
    ],
)
def test_progress_says_when_the_model_is_left_out_and_why(model, why):
    lines = []
    result = optimize(
        line_spec(5), steady({}) if model is scripted else hill, model(), progress=lines.append
    )
    left_out = [line for line in lines if "the model is left out" in line]
    assert len(left_out) == 5 - len(asked(result)) and any(why in line for line in left_out)


def test_a_model_that_is_always_asked_is_told_when_it_is_the_surrogates_turn():
    model = near(0)
    result = optimize({**line_spec(5), "consult": "always"}, hill, model)
    assert pattern(result.trials) == "mmmss" and "surrogate's turn" in result.trials[3]["note"]
    assert ["only candidates" in each[-1].text for each in model.prompts[2:4]] == [False, True]


def test_a_model_may_answer_the_crash_that_it_has_just_read_but_not_crash_for_ever():
    def experiment(params):
        return hill(params) if not 10 <= params["x"] <= 11 else 1 / 0

    mended = scripted(*(propose(x=x) for x in (60, 61, 10, 59)))
    assert pattern(optimize(line_spec(4), experiment, mended).trials) == "mmmm"
    assert "ZeroDivisionError" in mended.prompts[3][-1].text
    assert pattern(optimize(line_spec(10), experiment, near(10)).trials) == "mmmsssssss"


def test_after_a_failure_the_model_picks_among_the_candidates_on_the_surrogates_turn():
    model = scripted(*(propose(x=x) for x in (10, 0, 1)), then=act("DESIGN_RUN", candidate=2))
    result = optimize(line_spec(11), lambda p: 1 / 0 if p["x"] == 10 else hill(p), model)
    assert asked(result) == list(range(1, 10))
    assert all(words in model.prompts[3][-1].text for words in ("ZeroDivision", "only candidates"))


def test_results_beyond_a_limit_earn_no_trust():
    spec = {**line_spec(10), "metrics": {"y": "maximize", "cost": {"max": 1}}}
    result = optimize(spec, lambda p: {"y": hill(p), "cost": 2 * (60 <= p["x"] < 61)}, near(60))
    assert pattern(result.trials) == "mmmsssssss"


def test_finish_is_granted_at_the_best_possible_result():
    spec = {**line_spec(50), "metrics": {"y": {"goal": "maximize", "best_possible": 100}}}
    model = scripted(propose(x=10), propose(x=20), propose(x=60), act("FINISH"))
    result = optimize(spec, hill, model)
    assert (result.stop_reason, len(result.trials)) == ("finished", 3)


def test_a_hypothesis_tilts_the_candidates_toward_its_settings():
    def nearby(*replies):
        spec = {**line_spec(3), "parameters": {name: {"low": 0, "high": 100} for name in "xz"}}
        runs = [optimize(spec, hill, scripted(*replies), seed=seed) for seed in range(6)]
        return sum(abs(trial["params"]["x"] - 70) < 10 for run in runs for trial in run.trials)

    assert nearby(act("FORMULATE_HYPOTHESIS", params={"x": 70})) > 1.5 * nearby()


def steady(events):
    """An experiment that gains a little each time, except where `events` says otherwise."""
    number = count(1)

    def experiment(params):
        n = next(number)
        return events[n]() if n in events else {"y": 1000 * (n > 1) + n, "look": "clear"}

    return experiment


def test_a_model_that_only_agrees_is_asked_less_and_less():
    result = optimize(line_spec(24), steady({}), scripted())
    assert asked(result) == [1, 2, 3, 5, 8, 13, 22] and result.usage["calls"] == 7
    assert {trial["chosen_by"] for trial in result.trials} == {"model", "builtin"}
    always = optimize({**line_spec(6), "consult": "always"}, steady({}), scripted())
    assert asked(always) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "event",
    [
        lambda: {"y": 2000},
        lambda: 1 / 0,
        lambda: {"y": 1009, "look": "black"},
        lambda: {"y": 1009, "smell": "sharp"},
    ],
    ids=["new best", "failure", "new remark", "new name"],
)
def test_it_is_asked_at_once_when_something_happens(event):
    assert asked(optimize(line_spec(10), steady({9: event}), scripted())) == [1, 2, 3, 5, 8, 10]


def test_it_is_asked_at_a_plateau():
    flat = dict.fromkeys(range(9, 18), lambda: {"y": 1001})
    assert asked(optimize(line_spec(17), steady(flat), scripted())) == [1, 2, 3, 5, 8, 13, 17]


def test_a_model_that_makes_choices_of_its_own_is_always_asked():
    model = scripted(then=act("DESIGN_RUN", candidate=2))
    assert asked(optimize(line_spec(7), steady({}), model)) == list(range(1, 8))


def test_one_call_plans_a_whole_batch(tmp_path):
    model = scripted(batch(*({"params": {"x": x}} for x in range(5)), {"candidate": 8}))
    trials = ask(line_spec(20), tmp_path, n=6, model=model)
    assert pattern(trials) == "mmmmms" and len(model.prompts) == 1
    assert "trials 1-6 of 20" in model.prompts[0][-1].text
    assert ["calls" in step for step in load_campaign(tmp_path).state["steps"]] == [1] + [0] * 5


def test_one_call_fills_the_parallel_slots():
    model = scripted(batch(*({"params": {"x": x}} for x in range(9))))
    result = optimize(line_spec(4), hill, model, parallel=4)
    assert (pattern(result.trials), result.usage["calls"]) == ("mmmm", 1)


def test_the_rest_of_a_batch_is_asked_for_again(tmp_path):
    entries = [{"params": {"x": x}} for x in (1, 1, 500, 2)]
    model = scripted(batch(*entries), batch({"params": {"x": 3}}), propose(x=4))
    trials = ask(line_spec(20), tmp_path, n=4, model=model)
    assert [trial["params"]["x"] for trial in trials] == [1, 2, 3, 4]
    assert "2 of the runs left out" in model.prompts[1][-1].text
    assert "trials 3-4 of 20" in model.prompts[1][-1].text


def test_a_model_that_agrees_one_trial_at_a_time_is_not_asked_for_a_whole_plate(tmp_path):
    model = scripted()
    assert len(ask(line_spec(30), tmp_path, n=30, model=model)) == 30 and len(model.prompts) == 7


@pytest.mark.parametrize(("centre", "third"), [(60, "smmmmm"), (0, "ssssss")])
def test_later_batches_follow_the_models_record(tmp_path, centre, third):
    model, patterns = near(centre), []
    for _ in range(3):
        trials = ask(line_spec(20), tmp_path, n=6, model=model)
        tell(
            line_spec(20), [{"trial": t["trial"], "y": hill(t["params"])} for t in trials], tmp_path
        )
        patterns.append(pattern(trials))
    assert patterns == ["mmmmmm", "ssmmmm", third]


def test_a_slow_model_is_seen_to_be_waited_for(monkeypatch):
    monkeypatch.setattr("steploop.agents.campaign.session.FIRST_NOTICE", 0.01)
    lines = []

    def slow(messages):
        deadline = time.monotonic() + 20
        while len(lines) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return FIRST

    optimize(line_spec(1), hill, ScriptedModel(slow), progress=lines.append)
    assert lines[1].startswith("Waiting for the model")

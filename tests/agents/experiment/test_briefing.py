"""What the model sees, what it may answer, and what a call costs."""

import json
from dataclasses import replace

import pytest

from steploop.agents import ask, optimize
from steploop.engine.llm import ScriptedModel, counts_are_estimates
from support.campaigns import (
    DEMO_SPEC,
    FIRST,
    act,
    arylation_spec,
    counting,
    hill,
    line_spec,
    picks_by_belief,
    propose,
    proposing,
    scripted,
    synthesize,
)

ALWAYS = {"consult": "always"}
exact_counts = pytest.mark.skipif(counts_are_estimates(), reason="needs the o200k vocabulary")


def prompt(model, call=-1):
    return "\n".join(message.text for message in model.prompts[call])


def schema(model, call=-1):
    return model.requests[call]["response_format"]["json_schema"]["schema"]


def test_every_trial_is_shown_at_first_and_then_each_level_with_its_count_and_best():
    parameters = {"x": {"low": 0, "high": 100, "step": 1}, "salt": ["K", "Na", "Cs", "Rb"]}
    spec = {**line_spec(23), **ALWAYS, "parameters": parameters}
    spec["start"] = [{"x": x, "salt": "K" if x % 3 else "Na"} for x in range(20)]
    model = scripted(propose(x=50, salt="K"), propose(x=30, salt="Na"))
    optimize(spec, lambda params: 2 * params["x"], model)
    assert all(f"\n{x}|{'K' if x % 3 else 'Na'}→{2 * x}\n" in prompt(model, 0) for x in range(20))
    assert "Untried:\nsalt: Cs, Rb\n" in prompt(model, 0)
    digest = prompt(model, 2)
    assert "salt: K ×14 100, Na ×8 60\n" in digest and "Untried:\nsalt: Cs, Rb\n" in digest
    assert ":\n50|K→100*\n30|Na→60*\n19|K→38\n" in digest and "\n1|K→2\n" not in digest
    assert "Summary: 22 results, y 0..100" in digest


def test_figures_are_current_and_importances_wait_for_enough_results():
    model = scripted(FIRST, FIRST, FIRST, act("ANALYZE"))
    optimize({**line_spec(12), **ALWAYS}, hill, model)
    assert "Analysis: too early, with 3 results" in prompt(model, 4) and "%" not in prompt(model, 4)
    assert "Analysis: 11 results" in prompt(model) and "x 100%" in prompt(model)


def test_each_distinct_error_stays_with_its_settings_and_no_cause_is_guessed():
    def experiment(params):
        if params["x"] < 3:
            raise MemoryError("the net is too large")
        return 1 / (params["x"] - 3)

    spec = {**line_spec(24), "start": [{"x": x} for x in (50, 1, 2, 3)], **ALWAYS}
    model = scripted()
    optimize(spec, lambda p: experiment(p) if p["x"] in (1, 2, 3) else hill(p), model)
    assert "1→failed (error 1)\n2→failed (error 1)\n3→failed (error 2)\n" in prompt(model, 0)
    assert "1) failed (exception) ×2: MemoryError: the net is too large\n" in prompt(model, 0)
    assert "×2: MemoryError: the net is too large\n  at 2; 1\n" in prompt(model)
    assert "×1: ZeroDivisionError: float division by zero\n  at 3\n" in prompt(model)
    assert "(x 1..3)" not in prompt(model)


def test_errors_that_differ_only_in_their_numbers_do_not_crowd_out_another():
    def experiment(params):
        if params["x"] == 50:
            return 1
        raise OSError("no licence" if params["x"] == 0 else f"needs {params['x']} GB")

    model = scripted()
    optimize({**line_spec(22), "start": [{"x": x} for x in (50, *range(20))]}, experiment, model)
    assert "×19: OSError: needs 19" in prompt(model) and "no licence" in prompt(model)


def test_all_pending_trials_are_shown(tmp_path):
    spec = {**line_spec(20), "start": [{"x": x} for x in range(9)]}
    model = scripted()
    ask(spec, tmp_path, n=10, model=model)
    assert "Pending:\n" + "".join(f"{x}\n" for x in range(9)) in prompt(model)


def test_a_note_is_carried_until_it_is_replaced_and_is_no_correction(tmp_path):
    model = scripted({**FIRST, "note": "plan A"}, FIRST, act("ANALYZE", note="plan B"))
    result = optimize({**line_spec(3), **ALWAYS}, hill, model, tmp_path)
    assert ["plan A" in prompt(model, call) for call in range(4)] == [False, True, True, False]
    assert not any("note" in trial for trial in result.trials)
    resumed = scripted()
    optimize({**line_spec(4), **ALWAYS}, hill, resumed, tmp_path)
    assert "Your note: plan B" in prompt(resumed)


def test_the_users_hypothesis_stays_beside_the_models():
    model = scripted(act("FORMULATE_HYPOTHESIS", hypothesis="High is best"))
    optimize({**line_spec(2), "hypothesis": "Low is best"}, hill, model)
    assert "Low is best" in prompt(model) and "High is best" in prompt(model)


def test_descriptions_units_limits_targets_and_conditions_are_explained():
    spec = {
        "parameters": {
            "family": ["svm", "knn"],
            "C": {"low": 1, "high": 9, "when": "family == 'svm'", "description": "the penalty"},
        },
        "metrics": {
            "accuracy": {"goal": "maximize", "unit": "%", "best_possible": 100},
            "latency": {"max": 20, "unit": "ms"},
            "pH": {"target": 7.4},
        },
        "budget": {"trials": 3},
    }
    model = scripted(propose(family="knn", C=None), propose(family="svm", C=5))
    results = {"accuracy": 90, "pH": 7}
    run = optimize(spec, lambda p: {**results, "latency": 30 if "C" in p else 10}, model)
    assert [trial["params"] for trial in run.trials[:2]] == [
        {"family": "knn"},
        {"family": "svm", "C": 5},
    ]
    for words in (
        "C (the penalty): 1 to 9; only when family == 'svm'",
        "maximize accuracy (%, best possible 100)",
        "latency at most 20 ms",
        "pH close to 7.4",
        "knn|-→90|10|7*\n",
        "svm|5→90|30|7* (latency beyond limit)",
    ):
        assert words in prompt(model)


def test_a_metric_that_has_never_varied_is_not_predicted():
    spec = {**line_spec(7), **ALWAYS, "metrics": {"y": "maximize", "cost": {"max": 20}}}
    model = scripted()
    optimize(spec, lambda params: {"y": hill(params), "cost": 17.36}, model)
    assert prompt(model).count("|?\n") == 3 and "17.36±" not in prompt(model)


def test_the_opening_says_that_the_models_own_settings_are_judged():
    model = scripted()
    optimize({**line_spec(7), **ALWAYS}, hill, model)
    assert ["keep their turns" in prompt(model, call) for call in (0, -1)] == [True, False]


def test_a_stopped_trial_is_shown_as_stopped():
    def training(params):
        for epoch in range(1, 11):
            yield hill(params) * epoch / 10

    spec = {**line_spec(4), **ALWAYS, "experiment": {"early_stop": True}}
    model = scripted(*(propose(x=x) for x in (60, 59, 0)))
    assert optimize(spec, training, model).trials[2]["status"] == "stopped"
    assert "(stopped early" in prompt(model) and "Errors" not in prompt(model)


def test_short_notes_go_in_whole_and_need_no_search():
    model = scripted()
    optimize(DEMO_SPEC, synthesize, model, trials=1)
    assert all(words in prompt(model) for words in ("Catalyst Y", "decompose", "usually runs"))
    assert "SEARCH" not in json.dumps(model.requests[0])


def test_findings_in_long_notes_accumulate_under_their_headings(tmp_path):
    text = (
        "Solvents\n===\n## DMF\nIt foams.\n\nTHF\n---\nIt boils.\n# Other\n" + "Stir well. " * 900
    )
    (tmp_path / "notes.md").write_text(text, encoding="utf-8")
    model = scripted(act("SEARCH", query="DMF"), act("SEARCH", query="boils"))
    optimize({**line_spec(3), "notes": str(tmp_path)}, hill, model)
    assert "foams" not in prompt(model, 0) and "SEARCH" in prompt(model, 0)
    assert "[Solvents > DMF] It foams." in prompt(model)
    assert "[Solvents > THF] It boils." in prompt(model)


def test_only_actions_that_are_allowed_now_are_offered():
    model = scripted(*[act("FORMULATE_HYPOTHESIS")] * 3)
    optimize({**line_spec(12), **ALWAYS}, hill, model)
    offers = [schema(model, call)["properties"]["action"]["enum"] for call in (0, 3, -1)]
    assert offers[:2] == [["DESIGN_RUN", "FORMULATE_HYPOTHESIS"], ["DESIGN_RUN"]]
    assert "FINISH" in offers[2] and "FINISH" in prompt(model) and "FINISH" not in prompt(model, 0)
    assert "mean±sd" in prompt(model)


@pytest.mark.parametrize(
    ("mistake", "steps_up"),
    [
        (propose(x=5, salt="Li"), True),
        (propose(x=500, salt="K"), True),
        ("Let me think.", True),
        (propose(x=1, salt="K"), False),  # a repeat
        (propose(x=90, salt="K"), False),  # against the constraint
    ],
)
def test_the_full_schema_goes_only_to_a_model_that_it_would_help(mistake, steps_up):
    parameters = {"x": {"low": 0, "high": 100}, "salt": ["K", "Na"]}
    spec = {**line_spec(3), "parameters": parameters, "constraints": ["x < 80"]}
    model = scripted(propose(x=1, salt="K"), mistake)
    optimize(spec, hill, model)
    has_levels = ['"Na"' in json.dumps(schema(model, call)) for call in range(4)]
    assert has_levels == [False, False, steps_up, steps_up]
    assert model.requests[-1]["response_format"]["json_schema"]["strict"] == steps_up


@pytest.mark.parametrize(
    "reply",
    [
        {"action": " design_run ", "candidate": "2"},
        {"action": "DESIGN_RUN", "candidate": 2.0, "reason": None, "extra": 1},
        {"action": "DESIGN_RUN", "candidate": 2, "params": {"x": None}, "query": None},
        {"action": "DESIGN_RUN", "runs": [{"candidate": 2, "params": None}]},
    ],
)
def test_loose_replies_are_taken_whatever_the_schema(reply):
    expected = optimize(line_spec(1), hill, scripted(act("DESIGN_RUN", candidate=2))).trials[0]
    result = optimize(line_spec(1), hill, ScriptedModel([reply]))
    assert (result.trials[0]["params"], result.usage["calls"]) == (expected["params"], 1)


@exact_counts
def test_a_model_that_always_agrees_costs_under_300_tokens_a_trial():
    model = counting(scripted())
    optimize(DEMO_SPEC, synthesize, model, trials=30)
    assert sum(model.sizes) <= 300 * 30 and max(model.sizes) <= 800


@exact_counts
@pytest.mark.skipif(arylation_spec(1) is None, reason="needs STEPLOOP_TEST_DATA")
def test_twenty_trials_of_direct_arylation_fit_in_1000_tokens():
    spec = replace(arylation_spec(22), consult="always")
    model = counting(proposing(picks_by_belief(spec, 20, seed=0)))
    result = optimize(spec, model=model)
    rows = ["|".join(map(str, trial["params"].values())) + "→" for trial in result.trials[:20]]
    assert all(row in prompt(model, 20) for row in rows) and max(model.sizes) <= 1000

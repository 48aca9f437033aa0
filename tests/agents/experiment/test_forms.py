"""Limits, targets, conditional parameters, a baseline and `was`, in a run and at the bench."""

import json

import pytest

from steploop.agents import ask, optimize, predict, tell
from steploop.agents.app.cli.main import main
from steploop.agents.experiment import load_campaign, result_of
from steploop.agents.experiment.wording.effects import effects_sentence
from steploop.tools.errors import InputError

SIZE = {"low": 0, "high": 100}
LIMITED = {
    "parameters": {"size": SIZE},
    "metrics": {"latency": {"max": 20, "unit": "ms"}, "accuracy": "maximize"},
}
FAMILIES = {
    "parameters": {
        "family": ["svm", "knn"],
        "C": {"low": 0, "high": 10, "when": "family == 'svm'"},
        "k": {"low": 1, "high": 9, "step": 1, "when": "family == 'knn'"},
    },
    "metrics": {"accuracy": "maximize"},
}
MANUAL = {"experiment": {"manual": True}}


def bigger_is_slower(params):
    return {"accuracy": 50 + params["size"] / 2, "latency": params["size"] / 2}


def classify(params):
    return 95 - (params["C"] - 4) ** 2 if params["family"] == "svm" else 70 + params["k"]


def told(folder, spec, experiment, settings):
    """The campaign after these settings have been told as earlier data."""
    tell(spec, [params | experiment(params) for params in settings], folder)
    return load_campaign(folder)


def sizes(*values):
    return [{"size": value} for value in values]


def test_the_best_meets_the_limit_which_may_be_written_first():
    result = optimize(LIMITED, bigger_is_slower, trials=12)
    assert 18 < result.best["metrics"]["latency"] <= 20
    assert result.estimate["metric"] == "accuracy"
    assert result.estimate["most_promising"]["params"]["size"] <= 40
    assert result.pareto == []
    assert "Within the limits (latency at most 20 ms)" in result.conclusion


def test_when_nothing_meets_the_limit_there_is_no_best_and_the_nearest_is_named():
    result = optimize(LIMITED | {"parameters": {"size": [90, 50, 70]}}, bigger_is_slower)
    assert (result.best, result.estimate) == (None, None)
    first, second = result.conclusion.splitlines()[:2]
    assert first == "No trial meets the limits: latency at most 20 ms."
    assert second.startswith("Nearest:") and "size=50" in second


def test_a_changed_limit_changes_the_best(tmp_path):
    spec = LIMITED | {"parameters": {"size": [10, 30, 50, 70]}}
    assert optimize(spec, bigger_is_slower, dir=tmp_path).best["params"] == {"size": 30}
    spec["metrics"] = {"latency": {"max": 25}, "accuracy": "maximize"}
    result = optimize(spec, bigger_is_slower, dir=tmp_path)
    assert result.best["params"] == {"size": 50}
    assert result.estimate["mean"] == pytest.approx(75, abs=3)


def test_a_budgets_target_counts_only_within_the_limits():
    spec = LIMITED | {"parameters": {"size": [10, 30, 50, 70]}, "budget": {"target": 70}}
    assert optimize(spec, bigger_is_slower).stop_reason == "exhausted"


def test_the_front_holds_only_trials_within_the_limits(tmp_path):
    metrics = {"accuracy": "maximize", "latency": {"goal": "minimize", "max": 20}}
    spec = {"parameters": {"size": SIZE}, "metrics": metrics}
    campaign = told(tmp_path, spec, bigger_is_slower, sizes(10, 30, 50))
    assert [trial["params"]["size"] for trial in campaign.front] == [10, 30]


def test_a_target_is_approached_from_either_side():
    spec = {"parameters": {"size": SIZE}, "metrics": {"pH": {"target": 7.4}}}
    result = optimize(spec, lambda params: 3 + params["size"] / 10, trials=12)
    assert result.best["metrics"]["pH"] == pytest.approx(7.4, abs=0.1)
    assert result.estimate["mean"] == pytest.approx(7.4, abs=0.2)
    assert "from the target of 7.4" in result.conclusion


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("maximize", "Trial 2 measured 20 (50.0%) better than the baseline (trial 1, y=40)"),
        ({"goal": "maximize", "unit": "%"}, "measured 20 points better"),
        ({"goal": "minimize", "unit": "ms"}, "Trial 3 measured 10 ms (25.0%) better"),
        ({"target": 57}, "Trial 2 measured 14 nearer the target than the baseline"),
        ({"target": 41}, "No trial beat the baseline (trial 1, y=40)"),
        (
            {"goal": "maximize", "max": 35},
            "worse than the baseline (trial 1, y=40), which is beyond",
        ),
    ],
)
def test_the_conclusion_gives_the_gain_over_the_baseline(metric, words):
    spec = {"start": sizes(40, 60, 30), "parameters": {"size": SIZE}, "metrics": {"y": metric}}
    result = optimize(spec, lambda params: params["size"], trials=3)
    assert [trial["params"] for trial in result.trials] == spec["start"]
    assert words in result.conclusion
    assert (result.baseline["trial"], result.baseline["value"]) == (1, 40)


def test_a_failed_baseline_gives_no_gain():
    spec = {"start": sizes(0), "parameters": {"size": SIZE}, "metrics": {"y": "maximize"}}
    result = optimize(spec, lambda params: 1 / params["size"], trials=3)
    assert result.baseline is None
    assert "no gain to give" in result.conclusion


def test_start_runs_once_at_the_bench_unless_it_is_listed_twice(tmp_path):
    spec = LIMITED | MANUAL | {"start": sizes(5, 7, 7)}
    tell(spec, {"size": 5} | bigger_is_slower({"size": 5}), tmp_path)
    assert [trial["params"] for trial in ask(spec, tmp_path, n=1)] == sizes(7)
    later = [trial["params"]["size"] for trial in ask(spec, tmp_path, n=3)]
    assert later[0] == 7 and not {5, 7} & set(later[1:])
    assert load_campaign(tmp_path).baseline["source"] == "imported"


def stirred(was):
    stirring = {"low": 100, "high": 900, "was": was}
    return LIMITED | MANUAL | {"parameters": {"size": SIZE, "stirring": stirring}}


def test_a_parameter_joins_with_the_value_that_it_had(tmp_path):
    first, second = ask(LIMITED | MANUAL, tmp_path, n=2)
    tell(LIMITED | MANUAL, {"trial": 1} | bigger_is_slower(first["params"]), tmp_path)
    tell(stirred(300), {"trial": 2} | bigger_is_slower(second["params"]), tmp_path)
    (third,) = ask(stirred(300), tmp_path)
    trials = load_campaign(tmp_path).trials
    assert [trial["status"] for trial in trials] == ["ok", "ok", "pending"]
    assert [trial["params"]["stirring"] for trial in trials[:2]] == [300, 300]

    ask(stirred(350), tmp_path)  # it was mistyped
    stirrings = [trial["params"]["stirring"] for trial in load_campaign(tmp_path).trials[:3]]
    assert stirrings == [350, 350, third["params"]["stirring"]]


def test_a_start_written_before_a_parameter_joined_is_still_the_baseline(tmp_path):
    start = {"start": sizes(5)}
    told(tmp_path, LIMITED | MANUAL | start, bigger_is_slower, sizes(5, 20))
    (trial,) = ask(stirred(300) | start, tmp_path)
    assert trial["params"] != {"size": 5, "stirring": 300}
    assert result_of(load_campaign(tmp_path)).baseline["gain"] == 7.5


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    return folder, optimize(FAMILIES, classify, dir=folder, trials=16)


def test_inactive_parameters_are_absent_and_effects_say_where_they_apply(families):
    _, result = families
    assert {tuple(trial["params"]) for trial in result.trials} == {("family", "C"), ("family", "k")}
    assert "C (where family == 'svm') explains" in result.conclusion


def test_predict_answers_for_settings_that_were_not_tried(families):
    folder, _ = families
    for params in ({"family": "svm", "C": 3.3}, {"family": "knn", "k": 4, "C": 1}):
        (answer,) = predict(folder, params).values()
        assert abs(answer["mean"] - classify(params)) < 3 * answer["sd"]
    near_the_best = predict(folder, {"family": "svm", "C": 3.3})["accuracy"]
    assert near_the_best["mean"] == pytest.approx(94.5, abs=1) and near_the_best["sd"] < 2


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"family": "smv", "C": 3}, "'smv' is not one of its levels"),
        ({"family": "svn", "C": 3}, "Did you mean 'svm'"),
        ({"famly": "svm", "C": 3}, "Did you mean 'family'"),
        ({"family": "svm"}, "C: it is missing"),
        ({"family": "svm", "C": 300}, "C: 300.* is outside 0 to 10"),
        ({"family": "svm", "C": "3 or so"}, "C: "),
        ({"family": ["svm"], "C": 3}, "family"),
        (["svm", 3], "a dict"),
    ],
)
def test_predict_refuses_what_it_would_have_to_guess(families, params, words):
    with pytest.raises(InputError, match=words):
        predict(families[0], params)


def test_predict_waits_for_results(tmp_path):
    told(tmp_path, LIMITED, bigger_is_slower, sizes(5))
    with pytest.raises(InputError, match="too early"):
        predict(tmp_path, {"size": 6})


@pytest.mark.parametrize(
    "ban", [{"constraints": ["size > 10"]}, {"parameters": {"size": [20, 30]}}]
)
def test_a_baseline_that_is_ruled_out_later_stays_the_baseline(tmp_path, ban):
    spec = LIMITED | {"start": sizes(5, 6)}
    with pytest.raises(InputError, match=r"start\[1\]"):
        optimize(spec | ban, bigger_is_slower, dir=tmp_path / "new")
    assert not (tmp_path / "new").exists()
    optimize(spec, bigger_is_slower, dir=tmp_path, trials=1)
    result = optimize(spec | ban, bigger_is_slower, dir=tmp_path, trials=3)
    assert all(trial["params"]["size"] > 10 for trial in result.trials[1:])
    assert "the baseline (trial 1" in result.conclusion


def test_no_estimate_beats_the_best_possible(tmp_path):
    spec = {
        "parameters": {"size": SIZE},
        "metrics": {"y": {"goal": "maximize", "best_possible": 50}},
    }
    told(tmp_path, spec, lambda params: {"y": params["size"]}, sizes(0, 10, 20, 30, 40, 45, 49))
    assert predict(tmp_path, {"size": 60})["y"]["mean"] == 50


def test_equal_replicates_are_given_in_full():
    spec = {"parameters": {"size": [1, 2]}, "metrics": {"y": "minimize"}}
    result = optimize(spec, lambda params: params["size"] + 0.0068, confirm=2)
    assert "gave y 1.0068±0 " in result.conclusion


def test_a_hypothesis_leaves_out_the_parameters_of_another_family():
    def slopes(params):
        return 80 + params["C"] if params["family"] == "svm" else 55 + 3 * params["k"]

    start = [{"family": "svm", "C": C} for C in (0, 2, 5, 8, 10)]
    start += [{"family": "knn", "k": k} for k in (1, 3, 5, 7, 9)]
    result = optimize(FAMILIES | {"start": start}, slopes, trials=11)
    assert "k explains" in result.conclusion.replace(" (where family == 'knn')", "")
    assert result.hypotheses[-1]["params"]["family"] == "svm"
    assert "k" not in result.hypotheses[-1]["params"]


def test_a_slope_is_not_taken_for_advice_where_the_best_trial_is_far_from_its_end(tmp_path):
    campaign = told(tmp_path, LIMITED, bigger_is_slower, sizes(*range(0, 101, 10)))
    sentence = effects_sentence(campaign.spec, campaign.analysis[0])
    assert sentence.endswith("raise accuracy on average, though the best trial has 40.")


def test_a_parameter_that_was_seldom_active_is_named_as_not_judged(tmp_path):
    settings = [{"family": "svm", "C": C} for C in range(9)] + [{"family": "knn", "k": 1}]
    campaign = told(tmp_path, FAMILIES, lambda params: {"accuracy": classify(params)}, settings)
    sentence = effects_sentence(campaign.spec, campaign.analysis[0])
    assert sentence.endswith("; too few results to judge k.")


def test_the_early_value_of_an_imported_stopped_trial_is_in_no_estimate(tmp_path):
    spec = {"parameters": {"size": SIZE}, "metrics": {"y": "maximize"}}
    rows = [{"size": size, "y": 80 + size / 10} for size in range(0, 101, 10)]
    tell(spec, [*rows, {"size": 95, "y": 40, "status": "stopped"}], tmp_path)
    found = predict(tmp_path, {"size": 95})["y"]
    assert found["mean"] == pytest.approx(89.5, abs=0.2) and found["sd"] < 0.3
    assert load_campaign(tmp_path).observations[-1].stopped


def trade_off(params):
    return {"gain": params["size"], "cost": params["size"]}


def test_a_setting_is_on_the_pareto_front_once_however_often_it_ran(tmp_path):
    metrics = {"gain": "maximize", "cost": "minimize"}
    spec = {"parameters": {"size": [1, 2, 3]}, "metrics": metrics, "budget": {"confirm": 2}}
    told(tmp_path, spec | MANUAL, trade_off, sizes(1, 1))
    result = optimize(spec, trade_off, dir=tmp_path)
    assert len(result.trials) == 6
    assert sorted(trial["params"]["size"] for trial in result.pareto) == [1, 2, 3]


def test_status_and_predict_take_a_saved_edit_and_ignore_a_broken_one(tmp_path, capsys, caplog):
    spec, folder = tmp_path / "spec.toml", tmp_path / "study"
    text = """
        parameters.size = { low = 0, high = 100, step = 25 }
        metrics = { accuracy = "maximize", latency = { max = 50 } }
    """
    spec.write_text(text)
    optimize(spec, bigger_is_slower, dir=folder)

    def status():
        assert main(["status", str(folder), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert status()["best"]["params"] == {"size": 100} and not caplog.text
    spec.write_text(text.replace("max = 50", "max = 30").replace("high = 100", "high = 125"))
    assert predict(folder, {"size": 110})["accuracy"]["mean"] > 90
    assert "has been edited" in caplog.text
    edited = status()
    assert edited["best"]["params"] == {"size": 50} and "at most 30" in edited["conclusion"]
    spec.write_text(text + "[[[")
    assert status()["best"]["params"] == {"size": 100}

"""The conclusion says only what is known."""

import math
import re
from random import Random

import pytest

from steploop.agents import optimize, tell
from steploop.agents.app.report.page import write_report
from steploop.agents.experiment import load_campaign
from steploop.agents.experiment.wording.conclusion import verdict, write_conclusion
from support.campaigns import hill, line_spec


def concluded(folder, spec, rows):
    """The conclusion that these results alone would get."""
    tell(spec, rows, folder)
    campaign = load_campaign(folder)
    campaign.state["stop_reason"] = "trials"
    return write_conclusion(campaign)


def test_a_few_noisy_results_get_no_true_value_and_no_importances(tmp_path):
    spec = line_spec() | {"parameters": {"x": {"low": 0, "high": 100}, "z": [1, 2, 3]}}
    results = [(10, 1, 71), (40, 3, 79), (60, 2, 68), (90, 1, 74)]
    text = concluded(tmp_path, spec, [{"x": x, "z": z, "y": y} for x, z, y in results])
    assert "do not yet tell luck from merit" in text and "--confirm 3" in text
    assert "too early to say what moves y" in text
    assert "±" not in text and "%" not in text


def test_many_results_get_a_true_value_that_holds_the_truth(tmp_path):
    rng = Random(1)
    rows = [{"x": x, "y": hill({"x": x}) + rng.gauss(0, 2)} for x in range(0, 101, 2)]
    text = concluded(tmp_path, line_spec(), rows)
    mean, sd = map(float, re.search(r"true y at ([\d.]+)±([\d.]+)", text).groups())
    assert abs(mean - hill(max(rows, key=lambda row: row["y"]))) < 2 * sd < 4
    assert 1.3 < float(re.search(r"noise of one measurement is about ([\d.]+)\.", text)[1]) < 3


def test_an_interval_ends_at_what_is_possible(tmp_path):
    spec = line_spec(goal={"goal": "maximize", "best_possible": 100, "unit": "%"})
    tell(spec, [{"x": x, "y": y} for x, y in [(10, 99), (40, 60), (60, 98), (90, 70)]], tmp_path)
    assert " to 100 %." in verdict(load_campaign(tmp_path))[1]


@pytest.mark.parametrize(
    ("goal", "results"),
    [
        ("maximize", [99, 60, 98, 70]),
        ("minimize", [0.2, 40, 1, 30]),
        ({"goal": "maximize", "best_possible": 100}, [90, 0, 80, 1]),
        ({"goal": "maximize", "best_possible": 255}, [254, 20, 250, 60]),  # two digits make it 260
        ({"target": 1}, [0.5, 14, 2, 9]),
    ],
)
def test_an_interval_holds_only_values_that_are_known_to_be_possible(tmp_path, goal, results):
    rows = [{"x": x, "y": y} for x, y in zip([10, 40, 60, 90], results, strict=True)]
    text = concluded(tmp_path, line_spec(goal=goal), rows)
    low, high, remark = re.search(r"anything from (\S+) to ([\d.]+)(.*)\. To", text).groups()
    bound = goal.get("best_possible", 0) if isinstance(goal, dict) else 0
    assert min(results) <= float(low) < float(high) <= max(*results, bound)
    assert bool(remark) == bool({float(low), float(high)} & {min(results), max(results)})


def test_no_true_value_overshoots_every_result(tmp_path):
    rows = [{"x": x, "y": max(100 - 2 * x, 0)} for x in [55, *range(0, 101, 10)]]
    text = concluded(tmp_path, line_spec(goal="minimize"), rows)
    assert load_campaign(tmp_path).estimates["best"]["mean"] < 0
    assert "true y at 0±" in text


def test_no_candidate_is_expected_to_beat_the_best_possible():
    spec = line_spec(12, goal={"goal": "minimize", "best_possible": 0})
    trials = optimize(spec, lambda params: max(70 - params["x"], 0)).trials
    reasons = " ".join(trial["reason"] for trial in trials)
    assert "expects y 0±" in reasons and "expects y -" not in reasons


def test_a_level_that_wins_only_on_average_is_not_said_to_do_best(tmp_path):
    def accuracy(family, x):
        return 90 if family == "knn" else 10 + 88 * math.exp(-(((x - 30) / 15) ** 2))

    spec = line_spec() | {"parameters": {"family": ["svm", "knn"], "x": {"low": 0, "high": 100}}}
    places = [(family, x) for family in ("svm", "knn") for x in range(0, 101, 10)]
    rows = [{"family": family, "x": x, "y": accuracy(family, x)} for family, x in places]
    text = concluded(tmp_path, spec, rows)
    assert "the best trial has svm, though knn does better on average" in text


def test_a_banned_level_is_not_favoured(tmp_path):
    def react(params):
        return {"DMF": 90, "THF": 60, "water": 20}[params["solvent"]] - abs(params["x"] - 80) / 5

    parameters = {"solvent": ["DMF", "THF", "water"], "x": {"low": 20, "high": 120}}
    spec = line_spec(14) | {"parameters": parameters}
    assert "DMF does best" in optimize(spec, react, dir=tmp_path).conclusion
    banned = spec | {"constraints": ["solvent != 'DMF'"]}
    text = optimize(banned, react, dir=tmp_path, trials=16).conclusion
    assert re.match(r"Best that the spec now allows: y=\S+ at solvent=THF", text)
    assert "at settings that the spec does not allow" in text
    assert "of the levels now allowed THF looks best" in text and "DMF" not in text


def test_a_gain_within_the_noise_is_not_passed_off_as_real(tmp_path):
    rng = Random(3)
    spec = line_spec() | {"start": [{"x": 0}]}
    flat = [{"x": x, "y": 50 + rng.gauss(0, 5)} for x in range(0, 101, 5)]
    steep = [{"x": row["x"], "y": row["y"] + 2 * row["x"]} for row in flat]
    assert "Noise has not been ruled out" in concluded(tmp_path / "flat", spec, flat)
    assert "Noise has not been ruled out" not in concluded(tmp_path / "steep", spec, steep)


def test_a_limit_that_was_met_by_luck_is_doubted_and_a_safer_trial_is_named(tmp_path):
    rng = Random(0)
    spec = line_spec() | {"metrics": {"y": "maximize", "cost": {"max": 50}}}
    rows = [{"x": x, "y": x, "cost": x + rng.gauss(0, 3)} for x in range(0, 101, 4)]
    text = concluded(tmp_path, spec, [*rows, {"x": 58, "y": 58, "cost": 49.5}])
    assert "x=58" in text.splitlines()[0] and "is probably beyond the limit" in text
    assert int(re.search(r"is safely within, with y=(\d+)", text)[1]) in (40, 44, 48)


def test_a_tiny_space_gets_no_effects_and_echoed_settings_are_no_finding():
    spec = {"parameters": {"a": [1, 2], "b": ["x", "y"]}, "metrics": {"y": "maximize"}}
    result = optimize(spec, lambda a, b: {"y": a + (b == "x") / 3, "b": b})
    assert (result.stop_reason, len(result.trials)) == ("exhausted", 4)
    assert "too early to say what moves y" in result.conclusion
    assert "Also seen" not in result.conclusion


def test_under_noise_the_settings_with_the_best_estimate_are_recommended(tmp_path):
    results = {20: [40, 50, 45, 35], 40: [92, 60, 68, 64], 60: [88, 84, 90, 80], 80: [55, 45, 62]}
    rows = [{"x": x, "y": y} for x, values in results.items() for y in values]
    conclusion = concluded(tmp_path, line_spec(), rows)
    assert "Best: y=92 at x=40" in conclusion and "Recommended: x=60" in conclusion
    assert "Recommended" not in optimize(line_spec(12), hill).conclusion


def test_the_best_in_one_objective_is_named_although_it_lacks_the_other(tmp_path):
    spec = line_spec() | {"metrics": {"y": "maximize", "ee": "maximize"}}
    results = [(10, 10, 90), (20, 50, 70), (30, 60, 20), (40, 95, None)]
    text = concluded(tmp_path, spec, [{"x": x, "y": y, "ee": ee} for x, y, ee in results])
    assert "Best y: y=95 at x=40" in text and "Balanced: y=50, ee=70" in text
    assert "y 95 · no ee" in write_report(tmp_path).read_text(encoding="utf-8")


def test_only_repeats_tell_noise_from_the_detail_of_an_exact_function(tmp_path):
    rng = Random(0)
    rows = [{"x": x, "y": 80 - abs(x - 60) + rng.gauss(0, 5)} for x in range(0, 101, 4)]
    rows[11]["y"] = max(row["y"] for row in rows) + 1
    unknown = concluded(tmp_path / "once", line_spec(), rows)
    assert "If results are exact, keep trial 12. Recommended if noisy: x=" in unknown
    assert "Recommended" not in concluded(tmp_path / "same", line_spec(), [*rows, rows[0]])
    other = {"x": 0, "y": rows[0]["y"] + 6}
    assert "Recommended: x=" in concluded(tmp_path / "other", line_spec(), [*rows, other])

import json
import math
from dataclasses import replace
from random import Random

import pytest

from steploop.tools.search import Observation, Space, Surrogate, analyze, pareto_front
from steploop.tools.search.fitting import NOISE, _Fit, fit_kernel
from steploop.tools.search.numerics import cholesky, dot, gram, inverse, solve
from support.problems import box


def observe(space, function, count, noise=0.0):
    rng = Random(0)
    return [
        Observation(p, {"y": function(p) + rng.gauss(0, noise)}) for p in space.sample(rng, count)
    ]


def test_solve_and_inverse_undo_the_matrix():
    rng = Random(0)
    vectors = [[rng.gauss(0, 1) for _ in range(12)] for _ in range(7)]
    full, factor = [[dot(a, b) for b in vectors] for a in vectors], cholesky(gram(vectors))
    for index, row in enumerate(inverse(factor)):
        unit = [float(i == index) for i in range(7)]
        column = solve(factor, unit)
        assert [dot(line, column) for line in full] == pytest.approx(unit, abs=1e-9)
        assert row == pytest.approx(column[: index + 1])


def test_the_derivatives_of_the_likelihood_match_finite_differences():
    space = Space({**box(2, 0, 1), "s": ["a", "b", "c"]})
    seen = observe(space, lambda p: math.sin(5 * p["x0"]) + (p["s"] == "a"), 15, 0.1)
    data = Surrogate(space, seen + seen[:3], "y", "maximize").model.process.data
    data = replace(data, known_noise=(0.02,) * 15)
    logs, priors = [-1.0, 0.2, 0.4, 0.3, -3.0], [NOISE] * 5
    fit = _Fit(data, priors, logs)
    for index, (pull, trace) in enumerate(fit._derivatives()):
        nudged = _Fit(data, priors, [log + 1e-6 * (i == index) for i, log in enumerate(logs)])
        slope = (
            nudged.process._log_likelihood_of_means() - fit.process._log_likelihood_of_means()
        ) / 1e-6
        assert (dot(pull, fit.process.weights) - trace) / 2 == pytest.approx(slope, abs=1e-3)
    assert fit_kernel(data).lengths[1] > 2 * fit_kernel(data).lengths[0]


def test_predictions_are_accurate_and_their_uncertainty_is_honest():
    def truth(p):
        return 50 + 10 * math.sin(4 * p["x0"]) + 5 * p["x1"]

    space = Space(box(2, 0, 1))
    surrogate = Surrogate(space, observe(space, truth, 60, noise=1), "y", "maximize")
    checks = [(surrogate.predict(p), truth(p)) for p in space.sample(Random(1), 100)]
    assert sum(abs(mean - true) < 2 * sd for (mean, sd), true in checks) >= 85
    assert sum(sd < 1 for (_, sd), _ in checks) >= 70
    assert 0.6 < surrogate.noise < 1.4


def test_a_lucky_result_is_the_best_observed_but_not_the_best_estimate():
    space, rng = Space({"x": [1, 2, 3]}), Random(0)
    seen = [Observation({"x": x}, {"y": x + rng.gauss(0, 0.5)}) for x in [1, 2, 3] * 12]
    analysis = analyze(space, [*seen, Observation({"x": 2}, {"y": 4.5})], "y", "maximize")
    assert (analysis["best"]["index"], analysis["best"]["value"]) == (36, 4.5)
    assert analysis["best"]["mean"] == pytest.approx(2.2, abs=0.4)
    assert analysis["estimated_best"]["params"] == {"x": 3}
    assert analysis["replicates"] == 34
    assert analysis["noise"] == pytest.approx(0.6, abs=0.2)


@pytest.mark.parametrize(("goal", "level", "end"), [("maximize", "b", 1), ("minimize", "c", 0)])
def test_trends_and_importance(goal, level, end):
    def truth(p):
        return (
            6 * p["x0"]
            - 3 * p["x1"]
            - 12 * (p["x2"] - 0.5) ** 2
            + {"a": 0, "b": 1, "c": -1}[p["s"]]
        )

    space = Space({**box(4, 0, 1), "s": ["a", "b", "c"]})
    analysis = analyze(space, observe(space, truth, 60, noise=0.05), "y", goal)
    effects = {effect["name"]: effect for effect in analysis["parameters"]}
    trends = {name: effect["trend"] for name, effect in effects.items()}
    assert trends == {"x0": "rising", "x1": "falling", "x2": "peak", "x3": "flat", "s": "levels"}
    assert (effects["s"]["best"], effects["x0"]["best"]) == (level, end)
    assert next(iter(effects)) == "x0"
    assert sum(effect["importance"] for effect in effects.values()) == pytest.approx(1)


@pytest.mark.parametrize("values", [[], [None], [3], [0] * 9, [7] * 9, [1e308, -1e308, 0, None, 5]])
def test_any_results_give_plain_json(values):
    space = Space({**box(1, 0, 1), "fixed": [4], "s": ["a", "b"]})
    drawn = space.sample(Random(0), len(values))
    seen = [
        Observation(p, None if y is None else {"y": y}) for p, y in zip(drawn, values, strict=True)
    ]
    analysis = analyze(space, seen, "y", "maximize")
    assert json.loads(json.dumps(analysis, allow_nan=False)) == analysis
    assert analysis["failures"] == values.count(None)
    if len(values) == 9:
        assert {effect["trend"] for effect in analysis["parameters"]} == {"flat"}
        assert analysis["best"]["mean"] == pytest.approx(values[0], abs=1e-6)


def test_the_pareto_front_matches_its_definition():
    rng = Random(0)
    pairs = [(rng.randint(0, 9), rng.randint(0, 9)) for _ in range(60)]
    pairs = [(a, a + b) for a, b in pairs]
    seen = [Observation({}, {"a": a, "b": b}) for a, b in pairs]
    seen += [Observation({}, None), Observation({}, {"b": 99})]
    unbeaten = [
        index
        for index, (a, b) in enumerate(pairs)
        if not any(c <= a and d >= b and (c, d) != (a, b) for c, d in pairs)
    ]
    assert pareto_front(seen, {"a": "minimize", "b": "maximize"}) == unbeaten


@pytest.mark.parametrize("count", [8, 16])
def test_the_stated_uncertainty_of_a_lucky_winner_takes_in_the_truth(count):
    def truth(p):
        return 80 - 60 * math.dist(p.values(), (0.4, 0.6)) ** 2

    space, rng, hits = Space(box(2, 0, 1)), Random(count), 0
    for _ in range(20):
        seen = [Observation(p, {"y": truth(p) + rng.gauss(0, 5)}) for p in space.sample(rng, count)]
        winner = max(seen, key=lambda each: each.metrics["y"]).params
        mean, sd = Surrogate(space, seen, "y", "maximize").predict(winner)
        hits += abs(mean - truth(winner)) <= 2 * sd
        assert sd < 10
    assert hits >= 18


def test_results_without_noise_come_to_be_trusted():
    space = Space(box(2, 0, 1))
    few, many = (
        analyze(
            space, observe(space, lambda p: math.sin(3 * p["x0"]) + p["x1"], n), "y", "maximize"
        )
        for n in (4, 32)
    )
    assert few["best"]["sd"] > 0.05 > 0.005 > many["best"]["sd"]
    assert few["noise_range"][1] > 10 * many["noise_range"][1]


def test_effects_wait_for_enough_results_and_for_more_than_noise():
    space = Space(box(4, 0, 1))
    early = analyze(space, observe(space, lambda p: p["x0"], 4), "y", "maximize")
    assert (early["parameters"], early["results_needed"]) == ([], 6)
    line = Space(box(1, 0, 1))
    [effect] = analyze(line, observe(line, lambda p: 50, 21, noise=5), "y", "maximize")[
        "parameters"
    ]
    assert (effect["trend"], effect["importance"]) == ("flat", 0)


def test_noise_is_seldom_taken_for_the_effect_of_another_parameter():
    space = Space({**box(2, 0, 1), "base": ["strong", "weak", "none"], "solvent": list("abcd")})
    truth, claimed = {"strong": 8.3, "weak": 7.8, "none": 6.5}, []
    for rng in map(Random, range(8)):
        settings = space.sample(rng, 14)
        seen = [Observation(p, {"y": rng.gauss(truth[p["base"]], 0.1)}) for p in settings]
        effects = analyze(space, seen, "y", "maximize")["parameters"]
        claimed += [each["name"] for each in effects if each["trend"] != "flat"]
    assert claimed.count("base") == 8
    assert len(claimed) <= 8 + 2


def test_the_best_level_is_that_of_the_best_trials_and_is_never_a_banned_one():
    def truth(p):
        return 0.9 if p["s"] == "steady" else math.exp(-(((p["x0"] - 0.3) / 0.15) ** 2))

    parameters = {"s": ["peaked", "steady"], **box(1, 0, 1)}
    settings = [{"s": s, "x0": i / 10} for s in parameters["s"] for i in range(11)]
    seen = [Observation(p, {"y": truth(p)}) for p in settings]

    def levels(analysis):
        return next(each for each in analysis["parameters"] if each["name"] == "s")

    effect = levels(analyze(Space(parameters), seen, "y", "maximize"))
    assert (effect["best"], effect["best_on_average"]) == ("peaked", "steady")
    banned = analyze(Space(parameters, ["s != 'peaked'"]), seen, "y", "maximize")
    assert banned["estimated_best"]["params"]["s"] == "steady"
    assert "peaked" not in str(levels(banned))


def test_nothing_is_claimed_of_values_that_were_never_tried():
    space = Space({**box(2, 0, 1), "rpm": {"low": 100, "high": 900, "was": 300}})
    settings = Space({"x0": {"low": 0, "high": 1}, "x1": {"low": 0, "high": 0.4}})
    seen = observe(settings, lambda p: p["x0"] + p["x1"], 14)
    effects = analyze(space, seen, "y", "maximize")["parameters"]
    assert {each["name"]: each["trend"] for each in effects} == {"x0": "rising", "x1": "rising"}
    assert max(x for x, _ in effects[1]["effect"]) <= 0.4


def test_equal_results_make_nothing_certain_elsewhere():
    seen = [Observation({"x0": x}, {"y": 40}) for x in (0, 0.1, 0.2)]
    mean, sd = Surrogate(Space(box(1, 0, 1)), seen, "y", "maximize").predict({"x0": 1})
    assert mean == 40
    assert sd > 4

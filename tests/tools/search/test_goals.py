import json
import math
from random import Random

import pytest

from steploop.tools.errors import InputError
from steploop.tools.search import (
    Goal,
    Observation,
    Space,
    Surrogate,
    analyze,
    balanced_trial,
    best_trial,
    pareto_front,
    suggest,
)
from steploop.tools.search.acquisition import BEYOND, Acquisition
from support import problems
from support.problems import Problem, box, campaign, hypervolume

LINE = Space(box(1, 0, 1))
FAST = {"y": "maximize", "ms": Goal(max=20)}


def on_line(measure, count=12):
    return [Observation({"x0": i / count}, measure(i / count)) for i in range(count + 1)]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "give a goal"),
        ({"direction": "up"}, "not 'up'"),
        ({"direction": "maximize", "target": 1}, "keep one"),
        ({"min": 2, "max": 1}, "swap them"),
        ({"max": "20"}, "write a number"),
        ({"target": math.nan}, "write a number"),
        ({"max": 1, "best_possible": 0}, "needs a goal"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(fields, words):
    with pytest.raises(InputError, match=words):
        Goal(**fields)


def test_what_a_goal_makes_of_a_value():
    assert Goal(target=7.4).merit(7.3) > Goal(target=7.4).merit(7.6)
    assert [Goal(min=1, max=2).shortfall(x) for x in (0.5, 1, 2, 4)] == [0.5, 0, 0, 2]
    assert Goal("minimize", best_possible=0).is_unbeatable(0)
    assert not Goal("maximize", best_possible=100).is_unbeatable(99.9)


def test_the_best_trial_meets_the_limits_and_ran_to_its_end():
    seen = [
        Observation({"x0": 0.1}, {"y": 1, "ms": 5}),
        Observation({"x0": 0.2}, {"y": 2, "ms": 20}),
        Observation({"x0": 0.3}, {"y": 3, "ms": 21}),
        Observation({"x0": 0.4}, {"y": 4}),
        Observation({"x0": 0.5}, {"y": 5, "ms": 1}, stopped=True),
    ]
    assert (best_trial(seen, FAST), pareto_front(seen, FAST)) == (1, [1])
    analysis = analyze(LINE, seen, "y", "maximize", limits=FAST)
    assert analysis["best"]["params"] == analysis["estimated_best"]["params"] == {"x0": 0.2}
    assert best_trial(seen[2:], FAST) is None
    assert analyze(LINE, seen[2:], "y", "maximize", limits=FAST)["best"] is None


def test_the_front_has_a_balanced_trial():
    goals = {"y": "maximize", "ms": "minimize"}
    pairs = [(92, 900), (90, 800), (80, 300), (50, 100), (92, 950), (10, 100)]
    seen = [Observation({}, {"y": y, "ms": ms}) for y, ms in pairs] + [Observation({}, {"y": 99})]
    assert balanced_trial(seen, goals) == 2
    assert balanced_trial([], goals) is None


def test_the_gain_of_a_known_result_is_the_hypervolume_that_it_adds():
    space, rng = Space(box(3, 0, 1)), Random(0)
    goals = {name: Goal("minimize", formula=name) for name in space.parameters}
    seen = [Observation(params, params) for params in space.sample(rng, 25)]
    search = Acquisition(space, space.place(seen, goals), goals, ())

    def losses(params):
        return tuple(-each.mean for each in search.forecast(params, ()).values())

    front = [losses(seen[index].params) for index in pareto_front(seen, goals)]
    worst = [max(column) + BEYOND for column in zip(*front, strict=True)]
    for params in space.sample(rng, 20):
        added = hypervolume([*front, losses(params)], worst) - hypervolume(front, worst)
        gain = math.exp(search.log_gain(search.forecast(params, ())))
        assert gain == pytest.approx(added, abs=1e-6)


def test_a_trade_off_is_mapped_in_thirty_trials():
    problem = problems.branin_currin(0)
    assert problem.score(campaign(problem, 30)) > 87


def test_the_search_goes_up_to_a_limit_and_not_past_it():
    seen = on_line(lambda x: {"y": x, "ms": 3 * math.exp(3 * x)}, 8)
    [candidate] = suggest(LINE, seen, goals=FAST)
    assert candidate.params["x0"] == pytest.approx(math.log(20 / 3) / 3, abs=0.01)
    assert candidate.predicted["ms"].mean == pytest.approx(20, abs=1)


def test_the_search_follows_a_curved_limit_to_its_best_point():
    problem = problems.ball(0)
    regrets = [problem.score(campaign(problem, 30, seed)) for seed in range(3)]
    assert sorted(regrets)[1] < 0.001


def test_a_limit_that_no_trial_meets_yet_is_sought_first():
    corner = {"gap": (lambda p: math.dist(p.values(), (0.85, 0.2, 0.7)) ** 2, 0.01)}
    problem = Problem(box(3, 0, 1), lambda p: p["x0"], limits=corner)
    seen = campaign(problem, 22)
    assert best_trial(seen[:7], problem.goals) is None
    assert problem.score(seen) < 0.8


def test_a_target_is_approached_from_both_sides():
    problem = problems.acidity(0)
    seen = campaign(problem, 18)
    assert problem.score(seen) < 0.02
    best = analyze(problem.space, seen, "y", problem.goals["y"])["best"]
    assert best["value"] == pytest.approx(7.4, abs=0.02)


def test_a_stopped_trial_informs_the_search_but_cannot_lead_it():
    whole = on_line(lambda x: {"y": -abs(x - 0.5)}, 2)
    poor = [Observation({"x0": x}, {"y": -2}, stopped=True) for x in (0.15, 0.3, 0.4)]
    assert suggest(LINE, whole + poor, goals={"y": "maximize"}, n=3)[1].params["x0"] > 0.45
    lucky = Observation({"x0": 0.2}, {"y": 9}, stopped=True)
    assert Surrogate(LINE, [*whole, lucky], "y", "maximize").predict(lucky.params).mean < 0


def test_a_value_with_a_large_reported_error_counts_for_little():
    seen = on_line(lambda x: {"y": x})
    odd = {"params": {"x0": 0.55}, "metrics": {"y": 1.5}}
    doubted, trusted = (
        Surrogate(LINE, [*seen, Observation(**odd, errors={"y": error})], "y", "maximize")
        for error in (1.0, 0.0)
    )
    assert doubted.predict({"x0": 0.55}).mean == pytest.approx(0.55, abs=0.02)
    assert trusted.predict({"x0": 0.55}).mean > 0.6


def test_any_goals_and_any_results_give_allowed_trials():
    rng, space = Random(0), Space({**box(1, 0, 1), "s": ["a", "b"]})
    numbers = [0, 1, -3, 0.5, 1e-300, 1e99, -1e99]
    for _ in range(40):
        low, high = sorted(rng.choices(numbers, k=2))
        kinds = [
            Goal(target=low),
            Goal(min=low, max=high),
            Goal(max=high),
            Goal("minimize", min=low),
        ]
        goals = dict(zip("yz", rng.choices(kinds, k=rng.randint(1, 2)), strict=False))
        values = rng.sample([*numbers, 1e308, -1e308, math.nan], 4)
        seen = [
            Observation(
                params,
                rng.choice([None, *[{metric: rng.choice(values) for metric in goals}] * 6]),
                stopped=rng.random() < 0.2,
                errors={"y": rng.choice(values)},
            )
            for params in space.sample(rng, 9)
        ]
        for candidate in suggest(space, seen, n=3, goals=goals):
            assert space.contains(candidate.params)
            assert all(math.isfinite(x) for pair in candidate.predicted.values() for x in pair)
        json.dumps(analyze(space, seen, "y", goals["y"], limits=goals), allow_nan=False)

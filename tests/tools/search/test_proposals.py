import json
import math
import os
import subprocess
import sys
from collections import Counter
from itertools import combinations
from pathlib import Path
from random import Random
from statistics import fmean, median

import pytest

from steploop.tools.search import (
    Observation,
    Space,
    analyze,
    expected_gain,
    more_to_gain,
    pareto_front,
    suggest,
)
from support import problems
from support.problems import Problem, box, campaign

UP, DOWN = {"y": "maximize"}, {"y": "minimize"}


def bowl(p):
    return (p["x0"] - 0.2) ** 2 + (p["x1"] - 0.3) ** 2


def settings(observations):
    return [observation.params for observation in observations]


@pytest.mark.parametrize(
    ("build", "trials", "seeds", "low", "high"),
    [
        (problems.material_x, 20, 8, 83, 85),
        (problems.material_x_moved, 20, 8, 83, 85),
        (problems.branin, 30, 4, 0, 0.05),
        (problems.hartmann6, 50, 1, 0, 0.3),
        (problems.training, 30, 2, 0, 0.1),
        (problems.mixture, 20, 1, 0, 0.01),
    ],
)
def test_the_optimum_is_found(build, trials, seeds, low, high):
    scores = []
    for seed in range(seeds):
        problem = build(seed)
        observations = campaign(problem, trials, seed)
        assert all(map(problem.space.contains, settings(observations)))
        assert len(set(map(problem.space.key, settings(observations)))) == trials
        scores.append(problem.score(observations))
    assert low <= fmean(scores) <= high


@pytest.mark.skipif("STEPLOOP_TEST_DATA" not in os.environ, reason="needs STEPLOOP_TEST_DATA")
def test_measured_reaction_yields():
    problem = problems.table(Path(os.environ["STEPLOOP_TEST_DATA"], "direct_arylation.csv"))
    assert fmean(problem.score(campaign(problem, 40, seed)) for seed in range(6)) > 94


def test_a_fresh_process_continues_with_the_same_trials():
    whole = campaign(problems.training(0), 32, seed=5)
    script = (
        "import json, sys; from steploop.tools.search import *;"
        "spec, trials = json.load(sys.stdin);"
        "seen = [Observation(*trial) for trial in trials];"
        "goals = {'y': 'minimize'};"
        "print(json.dumps([suggest(Space(spec), seen[:n], seed=5, goals=goals)[0].params"
        " for n in (31, 17, 3)]))"
    )
    given = json.dumps([problems.training(0).parameters, [[o.params, o.metrics] for o in whole]])
    printed = subprocess.check_output([sys.executable, "-c", script], input=given, encoding="utf-8")
    assert json.loads(printed) == [whole[n].params for n in (31, 17, 3)]


def test_seeds_differ():
    problem = problems.branin(0)
    assert settings(campaign(problem, 3, 1)) != settings(campaign(problem, 3, 2))


def test_minimising_is_maximising_the_negative():
    down = Problem(box(2, 0, 1), bowl)
    up = Problem(box(2, 0, 1), lambda p: -bowl(p), "maximize")
    assert settings(campaign(down, 20)) == settings(campaign(up, 20))


def test_the_opening_balances_levels_and_then_the_surrogate_predicts():
    problem = Problem({"a": list("pqr"), "b": list("stuvwx"), **box(2, 0, 1)}, bowl)
    opening = suggest(problem.space, [], n=6, goals=DOWN)
    assert all(c.source == "initial" and not c.predicted for c in opening)
    assert len(Counter(c.params["a"] for c in opening)) == 3
    assert len(Counter(c.params["b"] for c in opening)) >= 5
    [later] = suggest(problem.space, campaign(problem, 25), goals=DOWN)
    mean, sd = later.predicted["y"]
    assert later.source == "surrogate"
    assert abs(mean - bowl(later.params)) < 4 * sd


@pytest.mark.parametrize("done", [0, 8, 25])
def test_a_batch_is_diverse_and_starts_with_the_single_suggestion(done):
    problem = Problem(box(2, 0, 1), bowl)
    seen = campaign(problem, done)
    batch = suggest(problem.space, seen, n=8, goals=DOWN)
    assert batch[:1] == suggest(problem.space, seen, goals=DOWN)
    points = [problem.space.encode(candidate.params) for candidate in batch]
    assert min(math.dist(a, b) for a, b in combinations(points, 2)) >= 0.05


def test_pending_trials_are_kept_away_from():
    problem = Problem(box(2, 0, 1), bowl)
    seen = campaign(problem, 12)
    [first] = suggest(problem.space, seen, goals=DOWN)
    [second] = suggest(problem.space, seen, [first.params], goals=DOWN)
    assert math.dist(first.params.values(), second.params.values()) >= 0.05


def test_a_small_space_ends_when_it_is_used_up():
    grid = {"low": 0, "high": 1, "step": 0.25}
    problem = Problem(dict.fromkeys(["x0", "x1", "x2"], grid), bowl, constraints=["x0+x1+x2 == 1"])
    seen = campaign(problem, 99)
    assert len(seen) == len(set(map(problem.space.key, settings(seen)))) == 15
    assert len(suggest(problem.space, seen[:12], [seen[12].params], n=5, goals=DOWN)) == 2
    assert expected_gain(problem.space, seen, goals=DOWN) == 0
    assert not more_to_gain(problem.space, seen, goals=DOWN)


def test_a_sparse_table_is_searched_by_its_rows():
    rng = Random(0)
    rows = [{f"x{i}": round(rng.random(), 3) for i in range(3)} for _ in range(3000)]
    seen = campaign(Problem(box(3, 0, 1), bowl, rows=rows), 25)
    assert all(params in rows for params in settings(seen))
    assert min(map(bowl, settings(seen))) <= sorted(map(bowl, rows))[2]


@pytest.mark.parametrize(
    ("fails", "most"),
    [(lambda p: p["x0"] > 0.5, 4), (lambda p: p["s"] != "good", 5), (lambda p: p["x0"] < 0.25, 11)],
)
def test_failures_steer_the_search_away(fails, most):
    parameters = {**box(2, 0, 1), "s": ["good", "bad", "worse"]}
    seen = campaign(Problem(parameters, lambda p: None if fails(p) else bowl(p)), 32)
    assert sum(observation.metrics is None for observation in seen[12:]) <= most
    assert min(o.metrics["y"] for o in seen if o.metrics) < 0.02


@pytest.mark.parametrize("value", [None, 0, 7.5, math.nan, math.inf, -1.7e308])
def test_results_that_say_nothing_still_give_new_trials(value):
    problem = Problem(box(2, 0, 1), lambda p: value)
    assert len(set(map(problem.space.key, settings(campaign(problem, 15))))) == 15


@pytest.mark.parametrize(
    "distort",
    [
        lambda y: y * 1e300,
        lambda y: y * 1e-300,
        lambda y: y + 1e9,
        lambda y: 1e30 if y > 0.5 else y,
        lambda y: math.exp(30 * y),
    ],
)
def test_the_scale_of_results_does_not_matter(distort):
    seen = campaign(Problem(box(2, 0, 1), lambda p: distort(bowl(p))), 25)
    assert min(map(bowl, settings(seen))) < 0.005


def test_results_from_both_ends_of_the_floats_give_finite_predictions():
    problem = Problem(box(2, 0, 1), lambda p: (p["x0"] * 2 - 1) * 1.7e308)
    [candidate] = suggest(problem.space, campaign(problem, 12), goals=DOWN)
    assert all(map(math.isfinite, candidate.predicted["y"]))


def test_corner_proposals_from_elsewhere_do_not_wreck_it():
    corners = [{"temperature": t, "pressure": p} for t in (100, 350) for p in (0.5, 15)]
    scores = []
    for seed in range(6):
        problem = problems.material_x(seed)
        scores.append(problem.score(campaign(problem, 20, seed, start=map(problem.run, corners))))
    assert fmean(scores) > 82


def test_old_trials_outside_new_bounds_inform_the_next():
    wide = Problem({**box(2, -1, 2), "s": ["gone", "kept"]}, bowl)
    narrow = Problem({**box(2, 0.25, 1), "s": ["kept", "new"]}, bowl)
    old = [wide.run(params) for params in wide.space.sample(Random(0), 150)]
    new = settings(campaign(narrow, 156, start=old)[150:])
    assert all(map(narrow.space.contains, new))
    assert min(map(bowl, new)) < 0.005


def test_a_thousand_trials_still_lead_somewhere_better():
    problem = Problem(box(4, 0, 1), lambda p: sum((x - 0.4) ** 2 for x in p.values()))
    old = [problem.run(params) for params in problem.space.sample(Random(0), 1000)]
    assert problem.score(campaign(problem, 1003, start=old)) < problem.score(old) / 3


def test_several_metrics_spread_along_the_front():
    space, goals, seen = Space(box(3, 0, 1)), {"cost": "minimize", "gain": "maximize"}, []
    for _ in range(30):
        [candidate] = suggest(space, seen, goals=goals)
        x, *others = candidate.params.values()
        waste = sum((other - 0.5) ** 2 for other in others)
        seen.append(Observation(candidate.params, {"cost": x, "gain": math.sqrt(x) - 3 * waste}))
    assert candidate.predicted.keys() == goals.keys()
    front = [seen[index].metrics for index in pareto_front(seen, goals)]
    close = [m["cost"] for m in front if math.sqrt(m["cost"]) - m["gain"] < 0.05]
    assert len(close) >= 8
    assert min(close) < 0.2 < 0.7 < max(close)


def test_there_is_more_to_gain_until_the_optimum_is_pinned_down():
    problem = Problem(box(2, 0, 1), bowl)
    seen = campaign(problem, 30)
    assert expected_gain(problem.space, seen[:3], goals=DOWN) == math.inf
    assert more_to_gain(problem.space, [], goals=DOWN)
    assert more_to_gain(problem.space, seen[:9], goals=DOWN)
    assert not more_to_gain(problem.space, seen, goals=DOWN)


def test_noise_alone_is_no_reason_to_stop():
    rng, space = Random(0), Space(box(2, 0, 1))
    seen = [Observation(params, {"y": rng.random()}) for params in space.sample(rng, 15)]
    assert expected_gain(space, seen, goals=UP) == math.inf


def test_any_space_and_any_results_give_new_allowed_trials():
    rng = Random(0)
    kinds = [
        {"low": -1, "high": 1},
        {"low": 0, "high": 1, "step": 0.1},
        {"low": 1, "high": 1000, "step": 1, "log": True},
        {"low": 1e-9, "high": 1e9, "log": True},
        {"low": 2, "high": 2},
        [0.5],
        [0, 1, 30],
        ["a", "b", 3],
        [True, False],
    ]
    results = [0, 1, 1e-300, -1e308, 1e308, math.nan, 0.5, 0.5000000001, -3]
    for seed in range(12):
        parameters = {f"p{i}": rng.choice(kinds) for i in range(rng.randint(1, 4))}
        space = Space({"x": rng.choice(kinds[:4]), **parameters}, rng.choice([[], ["x <= 5"]]))
        goals = {metric: rng.choice(["minimize", "maximize"]) for metric in "yz"[: seed % 2 + 1]}
        seen, values = [], rng.sample(results, 4)
        while len(seen) < 18 and (batch := suggest(space, seen, (), 3, seed, goals=goals)):
            for candidate in batch:
                assert space.contains(candidate.params)
                assert all(math.isfinite(x) for pair in candidate.predicted.values() for x in pair)
                metrics = {metric: rng.choice(values) for metric in goals}
                seen.append(Observation(candidate.params, rng.choice([None, *[metrics] * 5])))
        assert len(set(map(space.key, settings(seen)))) == len(seen) > 0
        json.dumps(analyze(space, seen, "y", goals["y"]), allow_nan=False)


@pytest.mark.parametrize("count", [5, 12])
def test_the_second_batch_follows_the_results_of_the_first(count):
    problem = Problem(box(count, 0, 1), lambda p: p["x0"])
    first = campaign(problem, 6, batch=6)
    down, up = (suggest(problem.space, first, n=6, goals=goals) for goals in (DOWN, UP))
    assert {candidate.source for candidate in down + up} == {"surrogate"}
    assert fmean(c.params["x0"] for c in down) < fmean(c.params["x0"] for c in up)


def test_a_plate_is_as_diverse_as_a_small_batch_and_mostly_promising():
    problem = Problem(box(4, 0, 1), bowl)
    seen = [problem.run(params) for params in problem.space.sample(Random(0), 40)]
    plate = settings(suggest(problem.space, seen, n=96, goals=DOWN))
    assert min(math.dist(a.values(), b.values()) for a, b in combinations(plate, 2)) >= 0.05
    assert fmean(map(bowl, plate)) < fmean(map(bowl, settings(seen))) / 2


def test_the_edge_of_a_failing_region_is_found_with_few_failures():
    problem = problems.cliff(0)
    seen = campaign(problem, 40)
    assert sum(each.metrics is None for each in seen[-25:]) <= 7
    assert problem.score(seen) > 98


def test_a_hypothesis_draws_trials_until_their_results_disagree():
    parameters = {**box(2, 0, 1), "s": list("abcdef")}

    def chosen(handicap):
        problem = Problem(parameters, lambda p: bowl(p) + handicap * (p["s"] == "c"))
        return [each.params["s"] for each in campaign(problem, 20, favoured=[{"s": "c"}])]

    right, wrong = chosen(-1), chosen(1)
    assert right[:6].count("c") >= 3
    assert wrong[:6].count("c") >= 2
    assert wrong[10:].count("c") <= 1


def test_a_hypothesis_tilts_the_climb_but_cannot_break_a_rule():
    problem = Problem(
        {**box(2, 0, 1), "idle": {"low": 0, "high": 1}}, bowl, constraints=["x0 < 0.9"]
    )
    seen = campaign(problem, 10)
    for idle in (0.15, 0.85):
        batch = suggest(problem.space, seen, n=3, goals=DOWN, favoured=[{"idle": idle}])
        assert median(c.params["idle"] for c in batch) == pytest.approx(idle, abs=0.2)
    batch = suggest(problem.space, [], n=4, goals=DOWN, favoured=[{"x0": 5, "gone": 1}, {}])
    assert all(map(problem.space.contains, settings(batch)))

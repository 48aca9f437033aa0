import math
from dataclasses import replace
from random import Random
from statistics import fmean

import pytest

from steploop.tools.search import Goal, Observation, Space, agreement, suggest
from support.problems import Problem, box, campaign

DOWN = {"y": "minimize"}
CENTRE = (0.2, 0.75, 0.3, 0.8)


def bowl(p, centre=CENTRE):
    return sum((p[f"x{i}"] - middle) ** 2 for i, middle in enumerate(centre))


BOWL = Problem(box(4, 0, 1), bowl)


def rows(function, space=BOWL.space, count=30, seed=0):
    return [Observation(p, {"y": function(p)}) for p in space.sample(Random(seed), count)]


def regret(related, trials=6, seeds=2):
    problem = replace(BOWL, related=related)
    return fmean(problem.score(campaign(problem, trials, seed)) for seed in range(seeds))


def test_a_similar_problem_in_other_units_saves_trials():
    similar = rows(lambda p: 500 + 80 * bowl(p, (0.25, 0.7, 0.3, 0.85)))
    assert regret([similar]) < regret([]) / 3


def test_the_opening_is_skipped_only_while_results_are_as_good_as_the_source_promised():
    def gaps_filled(source):
        seen = campaign(replace(BOWL, related=[source]), 5)
        asked = (suggest(BOWL.space, seen[:n], goals=DOWN, related=[source]) for n in range(5))
        return [candidate.exploring for [candidate] in asked]

    assert gaps_filled(rows(bowl)) == [False] * 5
    assert gaps_filled(rows(lambda p: bowl(p, (0.9, 0.1, 0.9, 0.2))))[:4] == [False, *[True] * 3]


def test_each_source_weighs_as_much_as_it_proves_to_agree():
    noise, own = Random(0), rows(bowl, count=15, seed=1)
    sources = [rows(lambda p: noise.random()), rows(bowl), [], rows(lambda p: 7)]
    useless, true, empty, flat = agreement(BOWL.space, own, sources, goals=DOWN)
    assert abs(useless["y"]) < 0.2 < 0.6 < true["y"]
    assert empty == flat == {}
    [backward] = agreement(BOWL.space, own, [rows(lambda p: -bowl(p))], goals=DOWN)
    assert backward["y"] < -0.5
    assert agreement(BOWL.space, own[:1], sources[:1], goals=DOWN) == [{}]


def test_a_misleading_source_is_left_behind():
    elsewhere = rows(lambda p: bowl(p, (0.9, 0.1, 0.9, 0.5)))
    assert regret([elsewhere], trials=22, seeds=1) < 0.01


def test_rows_may_lack_a_parameter_or_lie_outside_the_ranges():
    space = Space({**box(2, 0, 1), "heat": {"low": 100, "high": 120}, "s": ["new"], "idle": [1, 2]})
    old = Space({**box(2, -1, 2), "heat": {"low": 10, "high": 20}, "s": ["old"], "gone": [1, 2]})
    source = rows(lambda p: bowl(p, CENTRE[:2]), old, 50)
    source += [Observation({"x0": "n/a"}, {"y": 3}), Observation({}, None)]
    [first] = suggest(space, [], goals=DOWN, related=[source])
    assert space.contains(first.params)
    assert bowl(first.params, CENTRE[:2]) < 0.03


def test_a_source_is_no_result_to_beat_and_its_settings_may_be_tried_again():
    space = Space({"x": [1, 2, 3, 4, 5, 6]})
    source = [Observation({"x": x}, {"y": -1000 - x}) for x in range(1, 7)]
    batch = suggest(space, [], n=9, goals=DOWN, related=[source])
    assert batch[0].params == {"x": 6}
    assert len(batch) == 6


def test_a_source_tells_of_limits_and_of_only_the_metrics_that_it_has():
    space, goals = Space(box(1, 0, 1)), {"y": "maximize", "ms": Goal(max=50), "z": Goal(min=0)}
    source = [Observation({"x0": i / 20}, {"y": i, "ms": 5 * i}) for i in range(21)]
    [first] = suggest(space, [], goals=goals, related=[source])
    assert first.params["x0"] == pytest.approx(0.5, abs=0.05)


def test_any_rows_give_new_allowed_trials():
    rng = Random(0)
    parameters = {
        **box(2, 0, 1),
        "s": ["a", [1], None],
        "k": {"levels": [1, 9], "when": "x0 > 0.5"},
    }
    problem = Problem(parameters, lambda p: p["x0"], constraints=["x0 + x1 == 1"])
    junk = [0, 0.5, -7, 1e99, "a", None, [1], math.nan]
    results = [0, 1, -1e308, 1e308, math.nan, 0.5]

    def row():
        params = {name: rng.choice(junk) for name in rng.sample(list(parameters), 3)}
        return Observation(params, {"y": rng.choice(results)})

    for seed in range(3):
        sources = [[row() for _ in range(count)] for count in (2, 8)]
        seen = campaign(replace(problem, related=sources), 8, seed, batch=4)
        assert all(problem.space.contains(each.params) for each in seen)
        assert len({problem.space.key(each.params) for each in seen}) == 8

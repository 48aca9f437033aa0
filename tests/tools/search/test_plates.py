"""What a bench campaign needs: blends, factors held for a plate, known costs and partial rows."""

import json
import math
from collections import Counter
from random import Random
from statistics import fmean

import pytest

from steploop.tools.errors import InputError
from steploop.tools.search import Goal, Observation, Space, Surrogate, analyze, suggest
from support.problems import Problem, box, campaign

UP = {"y": "maximize"}
SHARE = {"low": 0, "high": 100, "step": 10}
HEAT = {"levels": [40, 60, 80, 100], "per_batch": True}


def draws(space, count):
    rng = Random(0)
    return [params for _ in range(count) for params in space.sample(rng, 1)]


def observe(space, measure, count):
    return [Observation(params, measure(params)) for params in space.sample(Random(0), count)]


def test_a_capped_blend_on_a_grid_is_drawn_evenly():
    space = Space(dict.fromkeys("abw", SHARE), ["a + b + w == 100", "w <= 30"])
    counts = Counter(params["w"] for params in draws(space, 760))
    for water, blends in {0: 11, 10: 10, 20: 9, 30: 8}.items():
        assert counts[water] == pytest.approx(20 * blends, rel=0.2)


@pytest.mark.parametrize(
    ("texts", "mean"),
    [
        (["x0 + x1 + x2 + x3 + x4 + x5 == 1"], 1 / 6),
        (["x0 + x1 + x2 + x3 + x4 + x5 <= 1"], 1 / 7),
        (["0.99 <= x0 + x1 + x2 + x3 + x4 + x5 <= 1.01"], 1 / 6),
        (["x0 + x1 + x2 == 1", "x0 <= 0.02"], 0.01),
        (["x0 + 3 * x1 + x2 == 1"], 1 / 3),
    ],
)
def test_continuous_blends_do_not_pile_up_on_their_limits(texts, mean):
    values = [params["x0"] for params in draws(Space(box(6, 0, 1), texts), 200)]
    assert fmean(values) == pytest.approx(mean, rel=0.2)
    assert max(Counter(values).values()) <= 8


def test_comparisons_count_the_components_of_a_blend():
    texts = ["x0 + x1 + x2 + x3 == 1", "(x0 > 0) + (x1 > 0) + (x2 > 0) + (x3 > 0) <= 2"]
    problem = Problem(
        box(4, 0, 1), lambda p: math.dist(p.values(), (0, 0.3, 0, 0.7)), constraints=texts
    )
    used = Counter(tuple(x > 0 for x in p.values()) for p in draws(problem.space, 100))
    assert max(map(sum, used)) == 2
    assert sum(sum(pattern) == 2 for pattern in used) == 6
    assert problem.score(campaign(problem, 16)) < 0.05
    assert Space(box(3, 0, 1), ["(x0 > 0) + (x1 > 0) + (x2 > 0) >= 2"]).allows("x0", 0)


@pytest.mark.parametrize("main", [60, 85, 95])
def test_varying_a_blend_never_drops_a_component_to_make_room(main):
    limit = "(a > 0) + (b > 0) + (c > 0) + (d > 0) <= 2"
    space = Space(dict.fromkeys("abcd", SHARE), ["a + b + c + d == 100", limit])
    params = {"a": main, "b": 100 - main, "c": 0, "d": 0}
    assert [space.vary(params, {"c": share}) for share in (5, 50, 90)] == [None] * 3
    assert space.vary(params, {"b": 30}) == params | {"a": 70, "b": 30}


def test_varying_one_parameter_keeps_a_blend_whole_and_stops_at_a_limit():
    space = Space(dict.fromkeys("abwtp", SHARE), ["a + b + w == 100", "w <= 30", "t + p <= 100"])
    params = {"a": 40, "b": 40, "w": 20, "t": 50, "p": 30}
    assert space.vary(params, {"w": 0}) == params | {"a": 50, "b": 50, "w": 0}
    assert space.vary(params, {"a": 0}) == params | {"a": 0, "b": 70, "w": 30}
    assert space.vary(params, {"t": 70}) == params | {"t": 70}
    assert space.vary(params, {"t": 80}) is space.vary(params, {"w": 40}) is None


def test_effects_keep_to_allowed_settings():
    blend = Space(box(3, 0, 1), ["x0 + x1 + x2 == 1", "x1 >= 0.2"])
    seen = observe(blend, lambda p: {"y": p["x0"]}, 20)
    curves = {e["name"]: e["effect"] for e in analyze(blend, seen, "y", "maximize")["parameters"]}
    assert max(x for x, _ in curves["x0"]) <= 0.8
    assert all(y == pytest.approx(x, abs=0.06) for x, y in curves["x0"])
    corner = Space(box(2, 0, 1), ["x0 + x1 <= 1"])
    seen = observe(corner, lambda p: {"y": p["x0"] + 3 * p["x1"]}, 25)
    effects = analyze(corner, seen, "y", "maximize")["parameters"]
    assert [(e["name"], e["trend"]) for e in effects] == [("x1", "rising"), ("x0", "rising")]


def test_a_plate_shares_one_value_and_the_search_finds_the_best():
    problem = Problem(
        {"heat": HEAT, "s": list("abc"), **box(1, 0, 1)},
        lambda p: abs(p["heat"] - 80) / 40 + (p["x0"] - 0.3) ** 2 + (p["s"] != "b"),
    )
    heats = [each.params["heat"] for each in campaign(problem, 30, batch=6)]
    assert all(len(set(heats[start : start + 6])) == 1 for start in range(0, 30, 6))
    assert 80 in heats[-12:]


@pytest.mark.parametrize("heat", [HEAT, {"low": 40, "high": 100, "per_batch": True}])
def test_the_second_plate_tries_another_value(heat):
    problem = Problem({"heat": heat, **box(2, 0, 1)}, lambda p: p["x0"] + p["x1"])
    for seed in range(3):
        seen = campaign(problem, 12, seed, batch=6)
        assert abs(seen[0].params["heat"] - seen[-1].params["heat"]) >= 15


def test_a_held_value_is_kept_and_a_plate_prefers_a_value_that_can_fill_it():
    space = Space({"heat": HEAT, "s": list("abcd")}, ["heat != 100 or s == 'a'"])
    held = suggest(space, [], n=9, goals=UP, held={"heat": 60, "s": "a"})
    assert [each.params["heat"] for each in held] == [60] * 4
    assert all(len(suggest(space, [], n=4, seed=seed, goals=UP)) == 4 for seed in range(12))


def test_a_plate_of_table_rows_or_blends_shares_its_value():
    parameters = {"a": SHARE | {"per_batch": True}, "b": SHARE, "c": SHARE}
    rows = [{"a": a, "b": b, "c": 0} for a in (0, 50) for b in (10, 20, 30)]
    for space in (Space(parameters, ["a + b + c == 100"]), Space(parameters, rows=rows)):
        for seen in ([], observe(space, lambda p: {"y": p["b"]}, 1 if space.size == 6 else 9)):
            batch = [each.params for each in suggest(space, seen, n=3, goals=UP)]
            assert (len(batch), len({params["a"] for params in batch})) == (3, 1)
            assert all(map(space.contains, batch))


def test_a_formula_counts_comparisons_as_0_or_1_and_inactive_parameters_as_0():
    space = Space({"s": ["X", "Y"], "Pd": {"low": 0, "high": 5, "when": "s == 'X'"}})
    cost = space.formula("0.1 * Pd + 12 * (s == 'X') + 100 * (Pd > 4 or s in ['Y'])")
    assert (cost({"s": "X", "Pd": 3}), cost({"s": "Y"})) == (12.3, 100)
    assert math.isnan(space.formula("1 / Pd")({"s": "Y"}))
    with pytest.raises(InputError, match="Pt is not a parameter"):
        space.formula("2 * Pt")


def test_a_limit_on_a_formula_is_never_broken_and_is_used_to_the_full():
    space, seen = Space(box(2, 0, 1)), []
    goals = {"y": "maximize", "cost": Goal(max=1, formula="x0 + 2 * x1")}
    for _ in range(14):
        [candidate] = suggest(space, seen, goals=goals)
        x0, x1 = candidate.params.values()
        assert x0 + 2 * x1 <= 1 + 1e-9
        seen.append(Observation(candidate.params, {"y": x0 * x1}))
    assert max(each.metrics["y"] for each in seen) > 0.124
    assert candidate.predicted["cost"] == (pytest.approx(x0 + 2 * x1), 0)
    assert suggest(space, seen, goals=goals | {"cost": Goal(max=-1, formula="x0")}) == []


def test_a_formula_is_used_exactly_where_no_model_could_guess_it():
    space = Space({"s": list("abcdefghijklmnop"), **box(1, 0, 1)})
    goals = {"cost": Goal("minimize", formula="x0 + 5 * (s != 'k')"), "y": Goal(min=0.5)}
    seen = [Observation({"s": "a", "x0": i / 8}, {"y": i / 8}) for i in range(9)]
    assert suggest(space, seen, goals=goals)[0].params["s"] == "k"
    surrogate = Surrogate(space, seen, "cost", goals["cost"])
    assert (surrogate.predict({"s": "k", "x0": 0.25}), surrogate.noise) == ((0.25, 0), 0)


def test_rows_that_lack_a_metric_inform_the_others_and_are_not_sought_out():
    space, goals, seen = Space(box(2, 0, 1)), {"y": "maximize", "ee": "maximize"}, []
    for _ in range(22):
        [candidate] = suggest(space, seen, goals=goals)
        x0, x1 = candidate.params.values()
        metrics = {"y": (x0 - 0.5) * (1.5 - x1), "ee": 2 - x0 + x1} if x0 > 0.5 else {"y": 0}
        seen.append(Observation(candidate.params, metrics))
    assert sum("ee" not in each.metrics for each in seen[10:]) <= 3


def test_a_metric_that_has_just_joined_does_not_send_the_search_back_to_its_opening():
    space = Space(box(2, 0, 1))
    seen = observe(space, lambda p: {"y": p["x0"]}, 15)
    [candidate] = suggest(space, seen, goals={"y": "maximize", "purity": Goal(min=90)})
    assert (candidate.source, list(candidate.predicted)) == ("surrogate", ["y"])
    assert candidate.params["x0"] > 0.9


def test_levels_may_be_lists_or_none():
    parameters = {
        "hidden": [[64], (64, 64), []],
        "depth": [None, 5, 10],
        "skip": {"levels": [None, "add"], "when": "hidden == [64, 64]"},
        "norm": {"levels": [None, "batch"], "was": None},
    }
    problem = Problem(
        parameters,
        lambda p: len(p["hidden"]) + (p["depth"] is None) + (p.get("skip", 0) is None),
        "maximize",
        constraints=["depth != None or hidden in [[64], [64, 64]]"],
    )
    space, seen = problem.space, campaign(problem, 99, batch=8)
    stored = json.loads(json.dumps([each.params for each in seen]))
    assert stored == [each.params for each in seen]
    assert len(set(map(space.key, stored))) == len(stored) == 22
    assert analyze(space, seen, "y", "maximize")["best"]["value"] == 4
    typed = {"hidden": "(64,64)", "depth": "None", "skip": None, "norm": "none"}
    assert space.clean(typed) == {"hidden": [64, 64], "depth": None, "skip": None, "norm": None}
    assert space.backfill({"hidden": [], "depth": 5}) == {"hidden": [], "depth": 5, "norm": None}
    seen[0].params["hidden"].append(1)
    assert space.parameters["hidden"].levels == ([64], [64, 64], [])

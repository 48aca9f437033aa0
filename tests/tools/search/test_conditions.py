from random import Random

import pytest

from steploop.tools.errors import InputError
from steploop.tools.search import Observation, Space, analyze
from support import problems
from support.problems import campaign

UNIT = {"low": 0, "high": 1}
MODELS = {
    "degree": {"levels": [2, 3], "when": "kernel != 'rbf'"},
    "kernel": {"levels": ["rbf", "poly"], "when": "family == 'svm'"},
    "family": ["svm", "knn"],
    "k": {"levels": [1, 5], "when": "family == 'knn'", "description": "neighbours"},
}


def test_only_active_parameters_are_given_and_make_settings_differ():
    space = Space(MODELS)
    every = space.sample(Random(0), 99)
    assert sorted(map(str, every)) == [
        "{'degree': 2, 'kernel': 'poly', 'family': 'svm'}",
        "{'degree': 3, 'kernel': 'poly', 'family': 'svm'}",
        "{'family': 'knn', 'k': 1}",
        "{'family': 'knn', 'k': 5}",
        "{'kernel': 'rbf', 'family': 'svm'}",
    ]
    assert space.exhausted(every)
    knn = {"family": "knn", "k": 5}
    assert space.clean({**knn, "kernel": "poly", "degree": None}) == knn
    assert space.key({**knn, "kernel": "poly"}) == space.key(knn)
    assert space.encode({**knn, "degree": 3}) == space.encode(knn)
    with pytest.raises(InputError, match="k: it is missing, and applies when family == 'knn'"):
        space.clean({"family": "knn"})


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"a": {**UNIT, "when": "a > 0"}}, "depends on itself"),
        ({"a": {**UNIT, "when": "b > 0"}, "b": {**UNIT, "when": "a > 0"}}, "depends on itself"),
        ({"a": {**UNIT, "when": "s == 'z'"}, "s": ["x", "y"]}, "'z' is not one of x, y"),
        ({"a": {**UNIT, "when": "c > 0"}}, "c is not a parameter"),
        ({"a": {**UNIT, "when": True}}, "when must be text"),
        ({"a": {**UNIT, "when": "1 > 2"}}, "names no parameter"),
        ({"a": {**UNIT, "was": "warm"}}, "was: 'warm' is not a number"),
    ],
)
def test_a_wrong_condition_is_refused_by_name(parameters, words):
    with pytest.raises(InputError, match=rf"^parameters\.[ab]: .*{words}"):
        Space(parameters)


def test_a_comparison_with_an_inactive_parameter_restricts_nothing():
    parameters = {"a": UNIT, "b": {**UNIT, "when": "a > 0.5"}, "c": UNIT}
    space = Space(parameters, ["a + b == 1.2 and c < 0.1"])
    drawn = space.sample(Random(0), 60)
    assert all(map(space.contains, drawn))
    assert all(p["c"] < 0.1 and ("b" in p) == (p["a"] > 0.5) for p in drawn)
    assert {round(p["a"] + p["b"], 9) for p in drawn if "b" in p} == {1.2}
    assert any("b" not in p for p in drawn)


def test_a_parameter_may_join_if_earlier_trials_need_no_value_or_it_says_which():
    old = Space(MODELS)
    stirred = Space({**MODELS, "rpm": {"low": 100, "high": 900, "was": 0}})
    stirred.check_continues(old)
    assert stirred.backfill({"family": "knn", "k": 1}) == {"family": "knn", "k": 1, "rpm": 0}
    forest = {"family": ["svm", "knn", "tree"], "depth": {**UNIT, "when": "family == 'tree'"}}
    Space(MODELS | forest).check_continues(old)
    with pytest.raises(InputError, match=r"parameters\.C: it is new.*`was`"):
        Space({**MODELS, "C": {**UNIT, "when": "family == 'svm'"}}).check_continues(old)
    with pytest.raises(InputError, match=r"parameters\.k: it applies more widely"):
        Space({**MODELS, "k": [1, 5]}).check_continues(old)


def test_the_best_family_is_found_and_tuned():
    problem = problems.families(0)
    seen = campaign(problem, 32)
    assert all(problem.space.clean(each.params) == each.params for each in seen)
    assert problem.score(seen) < 0.005


def test_a_parameter_has_an_effect_only_where_it_was_active_often_enough():
    parameters = {name: {**UNIT, "when": f"s == '{name}'"} for name in "ab"}
    space = Space({"s": ["a", "b", "none"], **parameters})
    seen = [Observation({"s": "a", "a": i / 9}, {"y": i}) for i in range(10)]
    seen += [Observation({"s": "b", "b": i}, {"y": 3 * i}) for i in (0, 1)]
    effects = {each["name"]: each for each in analyze(space, seen, "y", "maximize")["parameters"]}
    assert effects.keys() == {"s", "a"}
    assert [y for _, y in effects["a"]["effect"]][::4] == pytest.approx([0, 4.5, 9], abs=0.2)
    assert [level for level, _ in effects["s"]["effect"]] == ["a", "b"]

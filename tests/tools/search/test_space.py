import math
from contextlib import suppress
from random import Random

import pytest

from steploop.tools.errors import InputError
from steploop.tools.search import Space

UNIT = {"low": 0, "high": 1}
LAB = {
    "temperature": {"low": 100, "high": 350, "unit": "°C"},
    "pressure": {"low": 0.1, "high": 1.5, "step": 0.1},
    "layers": {"low": 2, "high": 9, "step": 2},
    "rate": {"low": 1e-5, "high": 0.1, "log": True},
    "solvent": ["DMAc", "None"],
    "molar": [0.153, 0.057, 0.1],
}
GOOD = {
    "temperature": 200,
    "pressure": 0.3,
    "layers": 4,
    "rate": 0.01,
    "solvent": "DMAc",
    "molar": 0.1,
}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"low": 5, "high": 1}, "low is above high"),
        ({"low": 0}, "high is missing"),
        ({"low": "0", "high": 1}, "without quotes"),
        ({"low": True, "high": 2}, "write a number"),
        ({"low": 0, "high": math.inf}, "write a number"),
        ({"low": math.nan, "high": 1}, "write a number"),
        ({**UNIT, "stp": 1}, "unknown key 'stp'"),
        ({**UNIT, "step": 0}, "step must be above 0"),
        ({**UNIT, "step": 2}, "wider than the range"),
        ({**UNIT, "log": True}, "low above 0"),
        ({**UNIT, "unit": 3}, "unit must be text"),
        ([], "at least one level"),
        (["a", "a"], "listed twice"),
        ([1, 1.0], "listed twice"),
        ([{"a": 1}, "b"], "cannot be a level"),
        ([[1, 2], (1, 2)], "listed twice"),
        ({**UNIT, "per_batch": "yes"}, "per_batch must be true or false"),
        ({"levels": ["a", "b"], "flag": "--amp"}, "a flag is on or off"),
        (7, "write a range"),
        (7, "one value in a list"),
        ({**UNIT, "type": "int"}, "write step = 1"),
    ],
)
def test_a_wrong_parameter_is_named_with_its_fix(spec, words):
    with pytest.raises(InputError, match=rf"^parameters\.x: .*{words}"):
        Space({"x": spec})


def test_random_specs_give_a_working_space_or_an_input_error():
    rng = Random(0)
    junk = [
        0,
        1,
        -1,
        0.1,
        2.5,
        7,
        1e-320,
        1e-9,
        1e99,
        -1e99,
        10**400,
        math.nan,
        True,
        "x",
        None,
        [],
    ]
    built = 0
    for _ in range(3000):
        spec = {key: rng.choice(junk) for key in ["low", "high", "step"][: rng.randint(2, 3)]}
        spec["log"] = rng.random() < 0.3
        try:
            space = Space({"x": spec if rng.random() < 0.8 else rng.sample(junk, 2)})
        except InputError:
            continue
        built += 1
        for params in space.sample(rng, 3):
            assert space.contains(params), (spec, params)
            assert math.isfinite(space.encode(params)[0])
    assert built > 300


def test_values_print_cleanly_and_whole_grids_give_ints():
    for params in Space(LAB).sample(Random(0), 300):
        assert len(str(params["pressure"])) == 3
        assert len(str(params["temperature"])) <= 6
        assert float(f"{params['rate']:.5g}") == params["rate"]
        assert type(params["layers"]) is int
        assert params["layers"] in (2, 4, 6, 8)


def test_a_computed_step_reaches_the_upper_bound_and_prints_cleanly():
    assert Space({"x": {**UNIT, "step": 1 / 11}}).clean({"x": 1}) == {"x": 1}
    assert Space({"x": {**UNIT, "step": 0.1 + 0.2}}).clean({"x": 0.9}) == {"x": 0.9}


def test_a_log_range_is_sampled_evenly_across_decades():
    rates = [params["rate"] for params in Space(LAB).sample(Random(0), 400)]
    assert 160 < sum(rate < 1e-3 for rate in rates) < 240


def test_a_proposal_is_rounded_and_respelled():
    sloppy = {**GOOD, "pressure": 0.1 + 0.2, "layers": "4.4", "solvent": " dmac", "molar": "0.10"}
    assert repr(Space(LAB).clean(sloppy)) == repr({**GOOD, "temperature": 200.0})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"temperature": 351}, "temperature: 351 is outside 100 to 350 °C"),
        ({"temperature": "hot"}, "'hot' is not a number"),
        ({"temperature": math.nan}, "nan is not a number"),
        ({"layers": True}, "True is not a number"),
        ({"solvent": None}, "None is not one of DMAc, None"),
        ({"solvent": "water"}, "'water' is not one of"),
        ({"molar": 0.12}, "0.12 is not one of 0.057, 0.1, 0.153"),
        ({"colour": 1}, "'colour' is not a parameter"),
    ],
)
def test_a_refused_proposal_says_why(change, words):
    with pytest.raises(InputError, match=words):
        Space(LAB).clean({**GOOD, **change})


def test_a_missing_value_gets_no_default():
    with pytest.raises(InputError, match="y: it is missing"):
        Space({"x": UNIT, "y": UNIT}).clean({"x": 0})


def test_keys_see_through_spelling_and_rounding_dust():
    space = Space(LAB)
    same = {**GOOD, "pressure": 0.1 + 0.2, "layers": 4.0, "solvent": "dmac"}
    assert space.key(same) == space.key(GOOD) != space.key({**GOOD, "temperature": 200.01})


def test_old_data_outside_the_space_is_read_and_placed():
    space = Space(LAB)
    old = space.read({**GOOD, "temperature": "600", "rate": 0, "solvent": "water", "molar": 0.206})
    assert not space.contains(old)
    temperature, _, _, rate, solvent, molar = space.encode(old)
    assert (temperature, molar) == pytest.approx((2.0, 1.5))
    assert -math.inf < rate < 0
    assert solvent != space.encode({**old, "solvent": "oil"})[4]
    assert space.contains(space.clip(old))


def test_a_huge_grid_is_counted_but_never_listed():
    space = Space({f"x{i}": {"low": 1, "high": 10**9, "step": 1} for i in range(10)}, ["x0 < x1"])
    assert space.size == 10**90
    assert not space.exhausted(space.sample(Random(0), 50))


def test_a_grid_is_exhausted_only_by_its_last_cell():
    space = Space(
        {"a": {"low": 0, "high": 99, "step": 1}, "b": {"low": 0, "high": 5.9, "step": 0.1}}
    )
    cells = [{"a": a, "b": b / 10} for a in range(100) for b in range(60)]
    assert not space.exhausted(cells[1:])
    assert space.exhausted(cells)


def test_a_table_allows_only_its_rows_within_the_spec():
    rows = [{"x": x, "s": s, "y": 0} for x, s in [(1, "a"), (1, "a"), (2, "b"), (9, "a"), (3, "c")]]
    space = Space({"x": {"low": 0, "high": 5}, "s": ["a", "b"]}, rows=rows)
    assert space.size == 2
    with pytest.raises(InputError, match="not in the table"):
        space.clean({"x": 1, "s": "b"})
    with pytest.raises(InputError, match="no row of the table"):
        Space({"x": {"low": 20, "high": 30}}, rows=rows)


def test_bounds_and_levels_may_change_between_runs():
    changed = {**LAB, "temperature": [1, 2], "solvent": ["water"], "molar": [0.1, "none"]}
    assert Space(changed).check_continues(Space(LAB)) is None


@pytest.mark.parametrize(
    ("now", "words"),
    [
        ({**LAB, "time": UNIT}, "time: it is new"),
        ({name: LAB[name] for name in LAB if name != "rate"}, "rate: it is gone"),
        (
            {**LAB, "temperature": {**UNIT, "unit": "K"}},
            "temperature: its unit changed from °C to K",
        ),
        ({**LAB, "solvent": UNIT}, "solvent: it changed from categorical to continuous"),
    ],
)
def test_a_change_that_voids_old_trials_is_refused_by_name(now, words):
    with pytest.raises(InputError, match=rf"^parameters\.{words}"):
        Space(now).check_continues(Space(LAB))


def test_any_proposal_is_cleaned_or_refused():
    rng, space = Random(0), Space(LAB)
    junk = [None, [], {}, "", "1e999", "nan", 10**400, -0.0, 0.31, 5, "none", b"1", 1j]
    accepted = []
    for _ in range(1000):
        with suppress(InputError):
            accepted.append(space.clean({**GOOD, rng.choice(list(LAB)): rng.choice(junk)}))
    assert accepted
    assert all(map(space.contains, accepted))

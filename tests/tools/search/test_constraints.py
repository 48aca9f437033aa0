from fractions import Fraction
from random import Random

import pytest

from steploop.tools.errors import InputError
from steploop.tools.search import Space

UNIT = {"low": 0, "high": 1}
ABC = dict.fromkeys("abc", UNIT)
MIXED = {
    **ABC,
    "flow rate": UNIT,
    "lambda": UNIT,
    "温度": UNIT,
    "s": ["x", "a"],
    "on": [True, False],
}
POINT = {
    "a": 0.1,
    "b": 0.2,
    "c": 0.3,
    "flow rate": 1,
    "lambda": 0,
    "温度": 0.5,
    "s": "a",
    "on": True,
}


def grid(names, step):
    return {name: {**UNIT, "step": step} for name in names}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("a + b == c", True),
        ("a + b - c == 0", True),
        ("a + b <= c", True),
        ("a + b > c", False),
        ("a < b < c", True),
        ("a < c < b", False),
        ("a^2 + b**2 ≤ 0.05", True),
        ("-a * 2 >= -b / 1", True),
        ("max(a, b, c) - min(a, b) > sqrt(abs(-0.09))", False),
        ("flow rate + `flow rate` + lambda + 温度 == 2.5", True),
        ("1 / lambda > 0", False),
        ("log(a - b) < 1", False),
        ("s == 'a'", True),
        ("s != 'a' or a > 0.5", False),
        ("not (s in ['x'] and a < 0.5)", True),
        ("on == true", True),
        ("c // a == 3 and c % a == 0", True),
        ("c % b == 0", False),
        ("a + b in [0.3, 0.5]", True),
        ("a not in (0.1, 0.5)", False),
        ("s not in {'x'}", True),
        ("not a < b < c", False),
        ("not 1 / lambda > 0 or a > 0.5", False),
    ],
)
def test_what_a_constraint_means(text, holds):
    assert Space(MIXED, [text]).contains(POINT) == holds


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a + d <= 1", "d is not a parameter"),
        ("a + b", "compares nothing"),
        ("a + b = 1", "cannot be read"),
        ("", "cannot be read"),
        ("s + 1 < 2", "s is a category"),
        ("not s is 'x'", "s is a category"),
        ("a in b", "compare numbers with"),
        ("s == 'z'", "'z' is not one of x, a"),
        ("a.real < 1", "use only numbers"),
        ("print('hello') == 1", "use only numbers"),
        ("min(a) < 1", "several numbers"),
        ("-" * 500 + "a < 1", "nested"),
        ("a + " * 1000 + "a < 1", "longer than"),
        ("a + b + c == 4", "no settings"),
        ("a > 0.6 and a < 0.4", "no settings"),
        ("a < 9 ** 9 ** 9 ** 9", "no settings"),
    ],
)
def test_a_wrong_constraint_is_an_input_error(text, words):
    with pytest.raises(InputError, match=f"^constraints: .*{words}"):
        Space(MIXED, [text])


def test_a_constraint_that_the_steps_rule_out_is_impossible():
    with pytest.raises(InputError, match="no settings"):
        Space(grid("abc", 0.3), ["a + b + c == 1"])


def test_constraints_are_checked_after_rounding():
    space = Space(grid("ab", 0.1), ["a + b <= 0.95"])
    with pytest.raises(InputError, match=r"a=0\.5, b=0\.5 breaks the constraint"):
        space.clean({"a": 0.46, "b": 0.46})


@pytest.mark.parametrize(
    ("parameters", "texts"),
    [
        (ABC, ["a + b + c == 1"]),
        (ABC, ["a + b + c == 1", "a == 2 * b"]),
        (ABC, ["3 * a + 7 * b - c - 1 == 0", "c >= 0.2"]),
        (ABC, ["a * a + b * b + c * c == 1"]),
        (ABC, ["a + b + c < 0.02"]),
        (ABC, ["0.99 <= a + b + c <= 1.01"]),
        (grid("abcdefgh", 0.01), ["a+b+c+d+e+f+g+h == 1"]),
        (dict.fromkeys("abcdefghij", UNIT), ["a+b+c+d+e+f+g+h+i+j <= 1"]),
        ({**ABC, "a": {**UNIT, "step": 0.05}, "b": [0.1, 0.15, 0.7]}, ["a + b + c == 1"]),
        (
            {"a": {"low": 1e-6, "high": 1, "log": True}, "b": {"low": 1, "high": 1e4}},
            ["a * b == 2"],
        ),
        ({**ABC, "s": ["x", "y"]}, ["a + b + c == 1", "s == 'x' or a <= 0.2"]),
        ({**ABC, "s": ["x", "y"]}, ["s == 'x' or a == 0"]),
        (ABC, ["a + b + c == 1 or a + b + c == 2"]),
        (ABC, ["a + b + c == 1", "a == 0 or b == 0"]),
        (ABC, ["not a + b + c > 0.02"]),
        (ABC, ["a + b in [0.5, 1.5]"]),
        (dict.fromkeys("abcdef", UNIT), ["a + b + c == 1", "d + e + f == 1"]),
    ],
)
def test_thin_regions_are_sampled(parameters, texts):
    space = Space(parameters, texts)
    drawn = space.sample(Random(0), 10)
    assert len(drawn) == 10
    for params in drawn:
        assert space.contains(params)
        exact = {k: v if isinstance(v, str) else Fraction(str(v)) for k, v in params.items()}
        assert all(eval(text, {}, exact) for text in texts if "*" not in text)


def test_a_level_that_allows_few_numbers_is_still_drawn_often():
    space = Space({**ABC, "s": ["x", "y"]}, ["s == 'x' or a + b + c <= 0.1"])
    assert sum(params["s"] == "y" for params in space.sample(Random(0), 200)) > 50


def test_random_logic_agrees_with_python():
    rng, cells = Random(0), [{"a": a, "b": b} for a in range(3) for b in range(3)]

    def claim(depth):
        if depth == 0:
            sign = rng.choice(["<", "<=", "==", "!=", ">", ">="])
            return rng.choice([f"a {sign} b", f"0 < a {sign} b", "a in [0, b]", "b not in [1, 2]"])
        left, right = claim(depth - 1), claim(rng.randrange(depth))
        return rng.choice([f"not ({left})", f"({left}) or {right}", f"({left}) and {right}"])

    for _ in range(200):
        text = f"a + b == 4 or {claim(3)}"
        space = Space({"a": [0, 1, 2], "b": [0, 1, 2]}, [text])
        assert list(map(space.contains, cells)) == [eval(text, {}, dict(c)) for c in cells], text


def test_a_mixture_sums_to_one_in_few_digits():
    for params in Space(ABC, ["a + b + c == 1"]).sample(Random(0), 200):
        assert sum(params.values()) == pytest.approx(1, abs=1e-12)
        assert all(round(value, 4) == value for value in params.values())


def test_random_arithmetic_agrees_with_python():
    rng = Random(0)

    def term(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice(["a", "b", "c", "2", "0.5", "-a"])
        text = f"{term(depth - 1)} {rng.choice('+-*')} {term(depth - 1)}"
        return rng.choice([text, f"({text})", f"abs({text})"])

    for _ in range(200):
        text, params = term(3), {name: round(rng.random(), 4) for name in "abc"}
        value = eval(text, {}, dict(params))
        space = Space({**ABC, "v": {"low": -999, "high": 999}}, [f"v <= {text}"])
        assert space.contains({**params, "v": value - 1e-6})
        assert not space.contains({**params, "v": value + 1e-6})


def test_random_text_is_a_constraint_or_an_input_error(recwarn):
    rng = Random(0)
    words = [
        *"ab()[],.'\"`\\\0\n<>=+-*/%1 ",
        "s",
        "<=",
        "==",
        " in ",
        " or ",
        "not ",
        "1e999",
        "log(",
    ]
    parsed = 0
    for _ in range(3000):
        sides = ["".join(rng.choices(words, k=rng.randint(1, 3))) for _ in range(2)]
        try:
            Space({"a": [0, 1], "b": [2], "s": ["x"]}, [rng.choice(["<", "==", " "]).join(sides)])
            parsed += 1
        except InputError as error:
            assert str(error).startswith("constraints: ")
    assert parsed
    assert not recwarn


def test_a_hundred_constraints_are_met_together_or_refused_in_one_line():
    rng, parameters = Random(0), {f"x{i}": UNIT for i in range(20)}
    sums = [" + ".join(rng.sample(list(parameters), 5)) for _ in range(50)]
    space = Space(parameters, [f"2.3 <= {total} <= 2.7" for total in sums])
    assert sum(map(space.contains, space.sample(rng, 3))) == 3
    with pytest.raises(InputError, match="to meet all 100 of them at once; loosen"):
        Space(parameters, [f"{total} {limit}" for total in sums for limit in ("<= 2", ">= 3")])

"""Constraints such as `a + b + c == 1`, and formulas: read by Python's parser, never by `eval`.

The syntax tree is turned into nested functions, and only the forms listed here have a translation.
"""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random
from typing import Any

from ..errors import InputError
from .parameters import Categorical, Parameter, Value

Function = Callable[[Mapping[Any, Value]], Any]  # of settings
Ways = Sequence[Sequence["Condition"]]  # alternatives, each of conditions that must all hold

MAX_LENGTH = 2000
MAX_DEPTH = 120
TOLERANCE = 1e-10  # relative: 0.1 + 0.2 == 0.3 must hold

# A sum that cancels to within rounding is zero, so that a + b - 1 == 0 can hold.
ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: lambda a, b: 0.0 if _equal(a, -b) else a + b,
    ast.Sub: lambda a, b: 0.0 if _equal(a, b) else a - b,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: lambda a, b: _quotient(a, b),
    ast.Mod: lambda a, b: ARITHMETIC[ast.Sub](a, b * _quotient(a, b)),
    ast.Pow: math.pow,
}
COMPARISONS: dict[type, Callable[[float, float], bool]] = {
    ast.Eq: lambda a, b: _equal(a, b),
    ast.NotEq: lambda a, b: not _equal(a, b),
    ast.LtE: lambda a, b: a < b or _equal(a, b),
    ast.GtE: lambda a, b: a > b or _equal(a, b),
    ast.Lt: lambda a, b: a < b and not _equal(a, b),
    ast.Gt: lambda a, b: a > b and not _equal(a, b),
}
# With < and > the limit itself is not allowed, so a repair aims this far inside it.
CLEARANCES: dict[type, float] = {ast.Lt: 1e-8, ast.Gt: -1e-8}
PAIRS = [(ast.Eq, ast.NotEq), (ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.In, ast.NotIn)]
OPPOSITES: dict[type, type] = {a: b for pair in PAIRS for a, b in (pair, pair[::-1])}
FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "log10": math.log10,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Condition:
    """One part of a constraint. A numeric comparison also knows how far it is from its limit."""

    test: Function
    gap: Function | None = None
    equality: bool = False
    options: Ways = ()  # the ways to meet an `or`
    # For each comparison inside it that is used as a number: the way to make it 0, and to make it
    # 1. Settings may hold the value to assume for one, under its key.
    indicators: Sequence[tuple[int, Ways]] = ()
    names: frozenset[str] = frozenset()  # the parameters that a comparison reads
    if_inactive: bool = True  # whether it holds when one of them is inactive

    def holds(self, params: Mapping[Any, Value]) -> bool:
        try:
            return bool(self.test(params))
        except KeyError:
            return self.if_inactive
        except (ArithmeticError, ValueError):  # as in 1 / 0 or sqrt(-1)
            return False


def choose_options(
    conditions: Iterable[Condition], params: Mapping[str, Value], rng: Random
) -> Iterator[Condition]:
    """Replace each `or` by an option that holds here, or else by one that a repair could reach."""
    for condition in conditions:
        ways = [list(choose_options(option, params, rng)) for option in condition.options]
        met = [way for way in ways if _all_hold(way, params)]
        reachable = [way for way in ways if all(part.gap or part.holds(params) for part in way)]
        if condition.indicators and condition.gap:
            yield from _choose_indicators(condition, condition.gap, params, rng)
        else:
            yield from rng.choice(met or reachable) if reachable else [condition]


def _choose_indicators(
    condition: Condition, gap: Function, params: Mapping[Any, Value], rng: Random
) -> Iterator[Condition]:
    """Decide which comparisons in `(a > 0) + (b > 0) <= 1` are to hold, and ask for just that.

    They jump from 0 to 1, which leaves a repair no slope to follow.
    """

    def miss(values: dict[int, bool]) -> float:
        try:
            return 0.0 if condition.holds({**params, **values}) else abs(gap({**params, **values}))
        except (ArithmeticError, ValueError):
            return math.inf

    indicators = rng.sample(condition.indicators, len(condition.indicators))
    assumed = {key: _all_hold(ways[1], params) for key, ways in indicators}
    for key, ways in indicators:
        if all(part.gap or part.options for part in ways[not assumed[key]]):
            assumed = min(assumed, assumed | {key: not assumed[key]}, key=miss)
    for key, ways in indicators:
        if miss(assumed | {key: not assumed[key]}) > miss(assumed):
            yield from choose_options(ways[assumed[key]], params, rng)
    yield replace(
        condition,
        test=lambda moved: condition.test({**moved, **assumed}),
        gap=lambda moved: gap({**moved, **assumed}),
    )


class Expression:
    """A text over the parameters: a constraint, a parameter's `when`, or a metric's formula.

    A comparison that reads an inactive parameter counts as `if_inactive`: it restricts nothing in
    a constraint, and activates nothing in a `when`. With None, that parameter counts as 0.
    """

    def __init__(
        self, text: str, parameters: Mapping[str, Parameter], if_inactive: bool | None
    ) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"it is longer than {MAX_LENGTH} characters; split it up")
        self.text = text
        self._aliases = {f"_{i}_": parameter for i, parameter in enumerate(parameters.values())}
        self._if_inactive = if_inactive
        self._indicators: list[tuple[int, Ways]] = []
        self._tree = self._parse()
        self.names = self._names_in(self._tree)

    def _parse(self) -> ast.expr:
        """Names become aliases first, so `lambda` and `flow rate` are as good as any other."""
        alias = {parameter.name: key for key, parameter in self._aliases.items()}
        names = "|".join(map(re.escape, sorted(alias, key=len, reverse=True)))
        pieces = rf"""\"[^"]*"|'[^']*'|`(?:{names})`|(?<![\w.])(?:{names})(?![\w(])|[≤≥^\n]"""
        spelling = {"≤": "<=", "≥": ">=", "^": "**", "\n": " ", **alias}
        source = re.sub(pieces, lambda m: spelling.get(m[0].strip("`"), m[0]), self.text)
        try:
            with warnings.catch_warnings(action="ignore"):  # advice on Python style is no use here
                tree = ast.parse(source.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError("it cannot be read; write it like a + 2 * b <= 10 or a == b") from None
        layer: list[ast.AST] = [tree]
        for _ in range(MAX_DEPTH):
            layer = [child for node in layer for child in ast.iter_child_nodes(node)]
        if layer:
            raise InputError(f"it is nested more than {MAX_DEPTH} deep; simplify it")
        return tree

    def _names_in(self, *nodes: ast.expr) -> frozenset[str]:
        words = (part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name))
        return frozenset(self._aliases[word].name for word in words if word in self._aliases)

    def _conditions(self, node: ast.expr, negated: bool = False) -> list[Condition]:
        """What must all hold. A `not` is pushed down to the comparisons, which keep their gaps."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return self._conditions(operand, not negated)
            case ast.BoolOp(joint, operands):
                parts = [self._conditions(operand, negated) for operand in operands]
                return _join(parts, either=isinstance(joint, ast.Or) != negated)
            case ast.Compare(first, signs, others):
                kinds = [OPPOSITES.get(k, k) if negated else k for k in map(type, signs)]
                links = zip(kinds, pairwise([first, *others]), strict=True)
                return _join([self._compare(kind, *pair) for kind, pair in links], either=negated)
        raise InputError("it compares nothing; use <=, >=, <, >, == or !=")

    def _compare(self, sign: type, left: ast.expr, right: ast.expr) -> list[Condition]:
        if sign in (ast.In, ast.NotIn) and isinstance(right, ast.List | ast.Tuple | ast.Set):
            each = ast.Eq if sign is ast.In else ast.NotEq
            parts = [self._compare(each, left, item) for item in right.elts]
            return _join(parts, either=sign is ast.In)
        condition, names = self._compare_pair(sign, left, right), self._names_in(left, right)
        return [replace(condition, names=names, if_inactive=bool(self._if_inactive))]

    def _compare_pair(self, sign: type, left: ast.expr, right: ast.expr) -> Condition:
        for name, other in ((left, right), (right, left)):
            parameter = self._aliases.get(name.id) if isinstance(name, ast.Name) else None
            if isinstance(parameter, Categorical):
                return self._compare_levels(sign, parameter, other)
        return self._compare_numbers(sign, left, right)

    def _compare_numbers(self, sign: type, left: ast.expr, right: ast.expr) -> Condition:
        if sign not in COMPARISONS:
            raise InputError("compare numbers with <=, >=, <, >, ==, != or in [...]")
        earlier = len(self._indicators)
        compare, a, b = COMPARISONS[sign], self._number(left), self._number(right)
        clearance = CLEARANCES.get(sign, 0.0)

        def gap(params: Mapping[str, Value]) -> Any:
            limit = b(params)
            return a(params) - limit + clearance * (abs(limit) or 1.0)

        return Condition(
            test=lambda params: compare(a(params), b(params)),
            gap=None if sign is ast.NotEq else gap,
            equality=sign is ast.Eq,
            indicators=self._indicators[earlier:],
        )

    def _compare_levels(self, sign: type, category: Categorical, to: ast.expr) -> Condition:
        name, wanted = category.name, sign is ast.Eq
        if sign not in (ast.Eq, ast.NotEq):
            raise InputError(f"{name} is a category; compare it with ==, != or in [...]")
        match to:
            case ast.Name(alias) if alias in self._aliases:
                other = self._aliases[alias].name
                return Condition(lambda params: (params[name] == params[other]) == wanted)
            case ast.Constant(word) | ast.Name(word):  # true, false, or a level without its quotes
                level = category.clean(str(word))
                return Condition(lambda params: (params[name] == level) == wanted)
            case ast.List(items) | ast.Tuple(items) if all(type(x) is ast.Constant for x in items):
                return self._compare_levels(sign, category, ast.Constant(ast.unparse(to)))
        raise InputError(f"compare {name} with {category.describe()}, in quotes")

    def _number(self, node: ast.expr) -> Function:
        match node:
            case ast.Constant(int() | float() as constant) if abs(constant) < 1e300:
                return lambda params: float(constant)
            case ast.Name(alias):
                name = self._numeric_name(alias)
                if self._if_inactive is None:
                    return lambda params: float(params.get(name, 0))
                return lambda params: float(params[name])
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self._indicator(node)
            case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
                factor, inner = -1 if isinstance(sign, ast.USub) else 1, self._number(operand)
                return lambda params: factor * inner(params)
            case ast.BinOp(left, sign, right) if type(sign) in ARITHMETIC:
                apply, a, b = ARITHMETIC[type(sign)], self._number(left), self._number(right)
                return lambda params: apply(a(params), b(params))
            case ast.Call(ast.Name(called), arguments, []) if called in FUNCTIONS:
                if not arguments or (len(arguments) > 1) != (called in ("min", "max")):
                    raise InputError("min and max take several numbers, and other functions one")
                function, parts = FUNCTIONS[called], [self._number(a) for a in arguments]
                return lambda params: function(*(part(params) for part in parts))
        functions = ", ".join(FUNCTIONS)
        raise InputError(f"use only numbers, parameters, + - * / // % ** and {functions}")

    def _indicator(self, node: ast.expr) -> Function:
        """A comparison as a number: 1 where it holds, and 0 where it fails or cannot be made."""
        inner, key = copy(self), id(node)
        inner._if_inactive, inner._indicators = False, []
        ways = [inner._conditions(node, negated) for negated in (True, False)]
        self._indicators.append((key, ways))
        return lambda params: float(params[key] if key in params else _all_hold(ways[1], params))

    def _numeric_name(self, alias: str) -> str:
        parameter = self._aliases.get(alias)
        if parameter is None:
            names = ", ".join(known.name for known in self._aliases.values())
            raise InputError(f"{alias} is not a parameter; the parameters are {names}")
        if isinstance(parameter, Categorical):
            raise InputError(f"{parameter.name} is a category; compare it with ==, != or in [...]")
        return parameter.name


class Constraint(Expression):
    """An expression that must hold."""

    def __init__(
        self, text: str, parameters: Mapping[str, Parameter], if_inactive: bool | None = True
    ) -> None:
        super().__init__(text, parameters, if_inactive)
        self.conditions = self._conditions(self._tree)

    def holds(self, params: Mapping[str, Value]) -> bool:
        return _all_hold(self.conditions, params)


class Formula(Expression):
    """An expression that gives a metric's value without a measurement."""

    def __init__(self, text: str, parameters: Mapping[str, Parameter]) -> None:
        super().__init__(text, parameters, if_inactive=None)
        self._function = self._number(self._tree)

    def __call__(self, params: Mapping[str, Value]) -> float:
        """The value without rounding error, or NaN where it is undefined."""
        try:
            return float(f"{self._function(params):.12g}")
        except (ArithmeticError, ValueError):
            return math.nan


def _all_hold(conditions: Iterable[Condition], params: Mapping[str, Value]) -> bool:
    return all(condition.holds(params) for condition in conditions)


def _join(parts: Sequence[list[Condition]], either: bool) -> list[Condition]:
    """The conditions for all of the parts to hold, or for `either` of them."""
    if not either or len(parts) == 1:
        return [condition for part in parts for condition in part]
    names = frozenset(name for part in parts for condition in part for name in condition.names)
    return [
        Condition(lambda p: any(_all_hold(way, p) for way in parts), options=parts, names=names)
    ]


def _quotient(a: float, b: float) -> float:
    """Floor division in which 0.1 goes into 0.3 three times."""
    return round(a / b) if _equal(a / b, round(a / b)) else a // b


def _equal(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=TOLERANCE)

"""Constraints such as `a + b + c == 1`, read by Python's parser and never run by `eval`.

The syntax tree is turned into nested functions, and only the forms listed here have a translation.
"""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ..errors import InputError
from .parameters import Categorical, Parameter, Value

Formula = Callable[[Mapping[str, Value]], Any]

MAX_LENGTH = 2000
MAX_DEPTH = 120
TOLERANCE = 1e-10  # relative: 0.1 + 0.2 == 0.3 must hold

# A sum that cancels to within rounding is zero, so that a + b - 1 == 0 can hold.
ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: lambda a, b: 0.0 if _equal(a, -b) else a + b,
    ast.Sub: lambda a, b: 0.0 if _equal(a, b) else a - b,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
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

    test: Formula
    gap: Formula | None = None
    equality: bool = False

    def holds(self, params: Mapping[str, Value]) -> bool:
        try:
            return bool(self.test(params))
        except (ArithmeticError, ValueError):  # as in 1 / 0 or sqrt(-1)
            return False


class Constraint:
    def __init__(self, text: str, parameters: Mapping[str, Parameter]) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"it is longer than {MAX_LENGTH} characters; split it up")
        self.text = text
        self._aliases = {f"_{i}_": parameter for i, parameter in enumerate(parameters.values())}
        self.conditions = list(self._conditions(self._parse()))

    def holds(self, params: Mapping[str, Value]) -> bool:
        return all(condition.holds(params) for condition in self.conditions)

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

    def _conditions(self, node: ast.expr) -> Iterator[Condition]:
        match node:
            case ast.BoolOp(ast.And(), parts):
                for part in parts:
                    yield from self._conditions(part)
            case ast.BoolOp(ast.Or(), parts):
                options = [self._test(part) for part in parts]
                yield Condition(lambda params: any(option(params) for option in options))
            case ast.UnaryOp(ast.Not(), operand):
                opposite = self._test(operand)
                yield Condition(lambda params: not opposite(params))
            case ast.Compare(first, signs, others):
                for sign, (left, right) in zip(signs, pairwise([first, *others]), strict=True):
                    yield self._comparison(left, sign, right)
            case _:
                raise InputError("it compares nothing; use <=, >=, <, >, == or !=")

    def _test(self, node: ast.expr) -> Formula:
        conditions = list(self._conditions(node))
        return lambda params: all(condition.holds(params) for condition in conditions)

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Condition:
        for name, other in ((left, right), (right, left)):
            parameter = self._aliases.get(name.id) if isinstance(name, ast.Name) else None
            if isinstance(parameter, Categorical):
                return self._level_comparison(parameter, sign, other)
        if type(sign) not in COMPARISONS:
            raise InputError("compare numbers with <=, >=, <, >, == or !=")
        compare, a, b = COMPARISONS[type(sign)], self._number(left), self._number(right)
        clearance = {ast.Lt: 1e-8, ast.Gt: -1e-8}.get(type(sign), 0.0)  # the limit itself is out

        def gap(params: Mapping[str, Value]) -> Any:
            limit = b(params)
            return a(params) - limit + clearance * (abs(limit) or 1.0)

        return Condition(
            test=lambda params: compare(a(params), b(params)),
            gap=None if isinstance(sign, ast.NotEq) else gap,
            equality=isinstance(sign, ast.Eq),
        )

    def _level_comparison(self, category: Categorical, sign: ast.cmpop, to: ast.expr) -> Condition:
        name, wanted = category.name, isinstance(sign, ast.Eq | ast.In)
        match sign, to:
            case ast.Eq() | ast.NotEq(), ast.Name(alias) if alias in self._aliases:
                other = self._aliases[alias].name
                return Condition(lambda params: (params[name] == params[other]) == wanted)
            case ast.Eq() | ast.NotEq(), _:
                levels = [_level(category, to)]
            case ast.In() | ast.NotIn(), ast.List(items) | ast.Tuple(items):
                levels = [_level(category, item) for item in items]
            case _:
                raise InputError(f"{name} is a category; compare it with ==, != or in [...]")
        return Condition(lambda params: (params[name] in levels) == wanted)

    def _number(self, node: ast.expr) -> Formula:
        match node:
            case ast.Constant(int() | float() as constant) if abs(constant) < 1e300:
                return lambda params: float(constant)
            case ast.Name(alias):
                name = self._numeric_name(alias)
                return lambda params: float(params[name])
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
        raise InputError(f"use only numbers, parameters, + - * / % ** and {', '.join(FUNCTIONS)}")

    def _numeric_name(self, alias: str) -> str:
        parameter = self._aliases.get(alias)
        if parameter is None:
            names = ", ".join(known.name for known in self._aliases.values())
            raise InputError(f"{alias} is not a parameter; the parameters are {names}")
        if isinstance(parameter, Categorical):
            raise InputError(f"{parameter.name} is a category; compare it with ==, != or in [...]")
        return parameter.name


def _level(category: Categorical, node: ast.expr) -> Value:
    match node:
        case ast.Constant(value):
            return category.clean(str(value))
        case ast.Name(word):  # true, false, or a level without its quotes
            return category.clean(word)
    raise InputError(f"compare {category.name} with {category.describe()}, in quotes")


def _equal(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=TOLERANCE)

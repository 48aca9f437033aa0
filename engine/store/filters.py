"""Which documents a search's `filter` lets through, and which namespaces a pattern does."""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

from .items import Namespace

Test = Callable[[Any], bool]


def _ordered(compare: Callable[[Any, Any], bool], value: Any, bound: Any) -> bool:
    """Compare as numbers if both are, and else as they stand. A missing value never passes."""
    with suppress(ArithmeticError, ValueError):  # a float would round a 64-bit id
        return compare(Decimal(str(value)), Decimal(str(bound)))
    with suppress(ArithmeticError, TypeError):
        return compare(value, bound)
    return False


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": partial(_ordered, operator.gt),
    "$gte": partial(_ordered, operator.ge),
    "$lt": partial(_ordered, operator.lt),
    "$lte": partial(_ordered, operator.le),
}


def compile_filter(wanted: Any) -> Test:
    """The test that a filter stands for. A dict may name only some of a document's fields."""
    if isinstance(wanted, Mapping):
        tests = [_condition(name, inner) for name, inner in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, list | tuple):
        tests = [compile_filter(inner) for inner in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(map(operator.call, tests, value))
        )
    return lambda value: bool(value == wanted)


def _condition(name: Any, wanted: Any) -> Test:
    if name in _OPERATORS:
        return lambda value: _OPERATORS[name](value, wanted)
    if str(name).startswith("$"):
        raise ValueError(f"A filter has no operator {name!r}. Choose from {list(_OPERATORS)}.")
    test = compile_filter(wanted)
    return lambda value: isinstance(value, Mapping) and test(_field(value, name))


def _field(document: Mapping[Any, Any], name: Any) -> Any:
    """A field's value, or None. Unless a field has that very name, "a.b" is `b` within `a`."""
    if name in document or "." not in str(name):
        return document.get(name)
    outer, _, inner = str(name).partition(".")
    return _field(document[outer], inner) if isinstance(document.get(outer), Mapping) else None


def begins_with(namespace: Namespace, pattern: Namespace) -> bool:
    """Whether the namespace's first labels are the pattern's, in which "*" stands for any one."""
    pairs = zip(namespace, pattern, strict=False)
    return len(namespace) >= len(pattern) and all(want in (label, "*") for label, want in pairs)

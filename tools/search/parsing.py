"""Reading a spec's [parameters]. Whatever is wrong with them gets an error that gives the fix."""

import reprlib
from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from .parameters import (
    LARGEST,
    Categorical,
    Ordered,
    Parameter,
    Range,
    is_level,
    is_number,
    nested,
    to_number,
)

MAX_PARAMETERS = 100
RANGE_KEYS = ("low", "high", "step", "log")
OTHER_KEYS = ("was", "per_batch", "flag")
TYPE_KEYS = ("type", "dtype", "kind", "int", "integer")  # how other tools ask for whole numbers
TEXT_KEYS = {"unit": "°C", "description": "oven temperature", "when": "family == 'svm'"}  # examples


def parse_parameters(specs: Mapping[str, object]) -> dict[str, Parameter]:
    if not isinstance(specs, Mapping):
        raise InputError("parameters: give a table of them, such as x = { low = 0, high = 1 }")
    if len(specs) > MAX_PARAMETERS:
        raise InputError(f"parameters: there are {len(specs)}; keep at most {MAX_PARAMETERS}")
    parameters = {}
    for name, spec in specs.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"parameters: {name!r} cannot be a name; use some text")
        try:
            parameters[name] = _parse_parameter(name, spec)
        except InputError as error:
            raise InputError(f"parameters.{name}: {error}") from None
    return parameters


def _parse_parameter(name: str, spec: object) -> Parameter:
    """Build a parameter from its entry in the table."""
    if isinstance(spec, list | tuple):
        return _parse_levels(name, spec)
    if isinstance(spec, str | int | float):
        raise InputError(
            "write a range such as { low = 0, high = 1 }, or a list of levels. "
            "To keep it fixed, put its one value in a list, as in [32]"
        )
    if not isinstance(spec, Mapping):
        raise InputError('write a range such as { low = 0, high = 1 } or a list such as ["a", "b"]')
    _check_keys(spec)
    is_listed = "levels" in spec
    parameter = _parse_levels(name, spec["levels"]) if is_listed else _parse_range(name, spec)
    parameter.unit, parameter.description = spec.get("unit", ""), spec.get("description", "")
    parameter.when, parameter.per_batch = spec.get("when"), bool(spec.get("per_batch"))
    if "flag" in spec:
        parameter.flag = spec["flag"]
        is_on_or_off = is_listed and all(isinstance(level, bool) for level in spec["levels"])
        if not (is_on_or_off and parameter.flag and isinstance(parameter.flag, str)):
            example = '{ levels = [true, false], flag = "--amp" }'
            raise InputError(f"a flag is on or off; write {example}")
    if "was" in spec:
        try:
            parameter.was, parameter.has_was = parameter.read(spec["was"]), True
        except InputError as error:
            raise InputError(f"was: {error}") from None
    return parameter


def _check_keys(spec: Mapping[str, Any]) -> None:
    allowed = [*(["levels"] if "levels" in spec else RANGE_KEYS), *TEXT_KEYS, *OTHER_KEYS]
    for key in spec:
        if key not in allowed:
            hint = ". For whole numbers, write step = 1" if key in TYPE_KEYS else ""
            raise InputError(f"unknown key {key!r}; the keys are {', '.join(allowed)}{hint}")
    for key, example in TEXT_KEYS.items():
        if not isinstance(spec.get(key, ""), str):
            raise InputError(f'{key} must be text, such as {key} = "{example}"')
    for key in ("log", "per_batch"):
        if not isinstance(spec.get(key), bool | None):
            raise InputError(f"{key} must be true or false, without quotes")


def _parse_range(name: str, spec: Mapping[str, Any]) -> Range:
    stepped = spec.get("step") is not None
    for key in ("low", "high", "step") if stepped else ("low", "high"):
        if key not in spec:
            raise InputError(f"{key} is missing; write a range such as {{ low = 0, high = 1 }}")
        if not is_number(spec[key]):
            raise InputError(
                f"{key} is {reprlib.repr(spec[key])}; write a number within ±1e100, without quotes"
            )
    low, high, log = to_number(spec["low"]), to_number(spec["high"]), spec.get("log")
    step = to_number(spec["step"]) if stepped else None
    if low > high:
        raise InputError(f"low is above high ({low} > {high}); swap them")
    if log and low < 1 / LARGEST:
        raise InputError(f"a log scale needs low above 0, not {low}; raise low or remove log")
    if step is not None and step < 1 / LARGEST:
        raise InputError(f"step must be above 0, not {step}; remove it for a continuous range")
    if step is not None and 0 < high - low < step * (1 - 1e-9):
        raise InputError(f"step {step} is wider than the range {low} to {high}; make it smaller")
    return Range(name, low, high, step, bool(log))


def _parse_levels(name: str, levels: object) -> Parameter:
    if not isinstance(levels, list | tuple) or not levels:
        raise InputError('list at least one level, such as ["a", "b"] or [1, 2, 5]')
    seen: set[object] = set()
    for level in levels:
        if not is_level(level):
            raise InputError(f"{reprlib.repr(level)} cannot be a level; use text, numbers or lists")
        spellings = {nested(level, tuple), str(nested(level, list))}
        if spellings & seen:
            raise InputError(f"the level {level!r} is listed twice; remove one")
        seen |= spellings
    if all(map(is_number, levels)):
        return Ordered(name, levels)
    return Categorical(name, nested(levels, list))

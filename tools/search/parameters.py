"""One parameter of a search space: its values, and where each lies for the surrogate.

A numeric value has a *position*: 0 at the low end and 1 at the high end. Old trials may lie beyond
both. A category's position only tells it from the others.
"""

import math
import reprlib
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from decimal import Decimal
from random import Random
from typing import Any

from ..errors import InputError

Value = float | int | str | bool
Params = dict[str, Value]

LARGEST = 1e100  # far enough from overflow that arithmetic on bounds needs no care
RANGE_KEYS = ("low", "high", "step", "log", "unit")


class Parameter(ABC):
    """Errors say only what is wrong with the value; the caller knows where it came from."""

    kind: str
    size: int | None  # how many values there are; None for a continuum

    def __init__(self, name: str, unit: str = "") -> None:
        self.name = name
        self.unit = unit

    @abstractmethod
    def describe(self) -> str:
        """The allowed values, in a few words."""

    @abstractmethod
    def read(self, value: object) -> Value:
        """Give a value this parameter's type. It may lie outside today's bounds or levels."""

    @abstractmethod
    def clean(self, value: object) -> Value:
        """The allowed value that a proposal stands for, or an InputError."""

    @abstractmethod
    def position(self, value: Value) -> float:
        """Where the surrogate puts a value."""

    @abstractmethod
    def at(self, position: float) -> Value:
        """The allowed value nearest to a position."""

    def sample(self, rng: Random) -> Value:
        if self.size is None or self.size > 1000:
            return self.at(rng.random())
        return self.at(rng.randrange(self.size) / max(self.size - 1, 1))

    def move(self, value: Value, radius: float, rng: Random) -> Value:
        """A random value about `radius` away, or a step or two on a grid coarser than that."""
        radius = max(radius, 1.5 / (self.size or math.inf))
        return self.at(self.position(value) + rng.gauss(0, radius))

    def spread(self, count: int) -> list[Value]:
        """Up to `count` values, evenly spaced from one end to the other."""
        return list(dict.fromkeys(self.at(i / max(count - 1, 1)) for i in range(count)))

    def values(self) -> Sequence[Value]:
        """Every value of a parameter that has a `size`."""
        return self.spread(self.size or 0)


class Range(Parameter):
    """A number between two bounds: continuous or stepped, on a linear or a log scale."""

    def __init__(
        self,
        name: str,
        low: float,
        high: float,
        step: float | None = None,
        log: bool = False,
        unit: str = "",
    ) -> None:
        super().__init__(name, unit)
        self.low, self.high, self.step, self.log = low, high, step, log
        self.kind = "stepped" if step else "continuous"
        self._whole = step is not None and low % 1 == 0 and step % 1 == 0
        self._origin = math.log(low) if log else low
        self._width = (math.log(high) - self._origin if log else high - low) or abs(low) or 1.0
        if step:
            steps = (Decimal(str(high)) - Decimal(str(low))) / Decimal(str(step))
            self._steps = int(steps + Decimal("1e-9"))  # a step of 1 / 11 still reaches 1
            self._decimals = max(_decimals(low), _decimals(step))
            self.size = self._steps + 1
        else:
            self.size = 1 if low == high else None

    def describe(self) -> str:
        text = f"{self.low:.12g} to {self.high:.12g} {self.unit}".rstrip()
        if self.step:
            text += f" in steps of {self.step:.12g}"
        return text + (" (log scale)" if self.log else "")

    def read(self, value: object) -> Value:
        number = _number(value)
        return int(number) if self._whole and number % 1 == 0 else float(number)

    def clean(self, value: object) -> Value:
        number = _number(value)
        if not self.low <= number <= self.high:
            raise InputError(f"{number} is outside {self.describe()}")
        return self.nearest(number) if self.step else float(number)

    def position(self, value: Value) -> float:
        number = float(value)
        if self.log:
            number = math.log(number) if number > 0 else -math.inf
        return _within_reach((number - self._origin) / self._width)

    def at(self, position: float) -> Value:
        if position <= 0 or position >= 1 or self.size == 1:
            return self.nearest(self.low if position <= 0 else self.high)
        scaled = self._origin + position * self._width
        return self.nearest(math.exp(scaled) if self.log else scaled)

    def nearest(self, number: float) -> float:
        """Round to the grid, or a continuous value to the digits that its range makes useful."""
        if self.step:
            index = round((number - self.low) / self.step)
            return self._on_grid(min(max(index, 0), self._steps))
        number = min(max(number, self.low), self.high)
        if self.low < number < self.high:
            scale = min(self._width, 1.0) * number if self.log else self._width
            number = round(number, 4 - math.floor(math.log10(scale)))
        return float(min(max(number, self.low), self.high)) + 0.0  # adding 0.0 clears -0.0

    def sample(self, rng: Random) -> Value:
        return self.at(rng.random()) if self.log else super().sample(rng)

    def values(self) -> Sequence[Value]:
        return [self._on_grid(i) for i in range(self.size or 0)] if self.step else [self.at(0)]

    def _on_grid(self, index: int) -> float:
        step = self.step or 0
        if self._whole:
            return int(self.low) + index * int(step)
        return float(min(_number(round(self.low + index * step, self._decimals)), self.high)) + 0.0


class Ordered(Parameter):
    """A list of numbers. Positions go by rank, so 1, 10, 100 are as even as 1, 2, 3."""

    kind = "ordered"

    def __init__(self, name: str, levels: Sequence[float], unit: str = "") -> None:
        super().__init__(name, unit)
        self.levels = tuple(sorted(levels))
        self.low, self.high = self.levels[0], self.levels[-1]
        self.size = len(levels)

    def describe(self) -> str:
        return f"{_one_of(self.levels)} {self.unit}".rstrip()

    def read(self, value: object) -> Value:
        number = _number(value)
        level = self.nearest(number)
        return level if math.isclose(level, number, rel_tol=1e-11) else number

    def clean(self, value: object) -> Value:
        number = self.read(value)
        if number != self.nearest(float(number)):
            raise InputError(f"{number} is not {self.describe()}")
        return number

    def position(self, value: Value) -> float:
        number, last = float(value), len(self.levels) - 1
        if last == 0:
            return _within_reach((number - self.low) / (abs(self.low) or 1.0))
        upper = min(max(bisect_left(self.levels, number), 1), last)
        below, above = self.levels[upper - 1], self.levels[upper]
        return _within_reach((upper - 1 + (number - below) / (above - below)) / last)

    def at(self, position: float) -> Value:
        return self.levels[round(min(max(position, 0.0), 1.0) * (len(self.levels) - 1))]

    def nearest(self, number: float) -> float:
        index = bisect_left(self.levels, number)
        return min(self.levels[max(index - 1, 0) : index + 1], key=lambda x: abs(x - number))


class Categorical(Parameter):
    """A list of names in no order."""

    kind = "categorical"

    def __init__(self, name: str, levels: Sequence[Value], unit: str = "") -> None:
        super().__init__(name, unit)
        self.levels = tuple(levels)
        self.size = len(levels)
        self._index = {str(level): index for index, level in enumerate(levels)}
        self._spellings: dict[object, list[Value]] = {}
        for level in levels:
            self._spellings.setdefault(_loosely(level), []).append(level)

    def describe(self) -> str:
        return _one_of(self.levels)

    def read(self, value: object) -> Value:
        if not isinstance(value, Value) or value != value:
            raise InputError(f"{reprlib.repr(value)} is not {self.describe()}")
        if str(value) in self._index:
            return self.levels[self._index[str(value)]]
        matches = self._spellings.get(_loosely(value), [])
        return matches[0] if len(matches) == 1 else value

    def clean(self, value: object) -> Value:
        level = self.read(value)
        if str(level) not in self._index:
            raise InputError(f"{reprlib.repr(value)} is not {self.describe()}")
        return level

    def position(self, value: Value) -> float:
        index = self._index.get(str(self.read(value)))
        # A level that has left the spec still needs an identity, the same in every process.
        return -1.0 - zlib.crc32(ascii(value).encode()) if index is None else float(index)

    def move(self, value: Value, radius: float, rng: Random) -> Value:
        return self.sample(rng)

    def at(self, position: float) -> Value:
        return self.levels[round(min(max(position, 0.0), 1.0) * (len(self.levels) - 1))]


def parse_parameter(name: str, spec: object) -> Parameter:
    """Build a parameter from its entry in a spec's [parameters] table."""
    if isinstance(spec, list | tuple):
        return _parse_levels(name, spec)
    if not isinstance(spec, Mapping):
        raise InputError('write a range such as { low = 0, high = 1 } or a list such as ["a", "b"]')
    if "levels" in spec:
        _check_keys(spec, ("levels", "unit"))
        return _parse_levels(name, spec["levels"], spec.get("unit", ""))
    _check_keys(spec, RANGE_KEYS)
    return _parse_range(name, spec)


def _check_keys(spec: Mapping[str, Any], allowed: Sequence[str]) -> None:
    for key in spec:
        if key not in allowed:
            raise InputError(f"unknown key {key!r}; the keys are {', '.join(allowed)}")
    if not isinstance(spec.get("unit", ""), str):
        raise InputError('unit must be text, such as unit = "°C"')


def _parse_range(name: str, spec: Mapping[str, Any]) -> Range:
    stepped = spec.get("step") is not None
    for key in ("low", "high", "step") if stepped else ("low", "high"):
        if key not in spec:
            raise InputError(f"{key} is missing; write a range such as {{ low = 0, high = 1 }}")
        if not _is_number(spec[key]):
            raise InputError(
                f"{key} is {reprlib.repr(spec[key])}; write a number within ±1e100, without quotes"
            )
    low, high, log = _number(spec["low"]), _number(spec["high"]), spec.get("log")
    step = _number(spec["step"]) if stepped else None
    if low > high:
        raise InputError(f"low is above high ({low} > {high}); swap them")
    if not isinstance(log, bool | None):
        raise InputError("log must be true or false, without quotes")
    if log and low < 1 / LARGEST:
        raise InputError(f"a log scale needs low above 0, not {low}; raise low or remove log")
    if step is not None and step < 1 / LARGEST:
        raise InputError(f"step must be above 0, not {step}; remove it for a continuous range")
    if step is not None and 0 < high - low < step * (1 - 1e-9):
        raise InputError(f"step {step} is wider than the range {low} to {high}; make it smaller")
    return Range(name, low, high, step, bool(log), spec.get("unit", ""))


def _parse_levels(name: str, levels: object, unit: str = "") -> Ordered | Categorical:
    if not isinstance(levels, list | tuple) or not levels:
        raise InputError('list at least one level, such as ["a", "b"] or [1, 2, 5]')
    seen: set[object] = set()
    for level in levels:
        if not isinstance(level, str | bool) and not _is_number(level):
            raise InputError(f"{reprlib.repr(level)} cannot be a level; use text or a number")
        if level in seen or str(level) in seen:
            raise InputError(f"the level {level!r} is listed twice; remove one")
        seen.update((level, str(level)))
    if all(map(_is_number, levels)):
        return Ordered(name, levels, unit)
    return Categorical(name, levels, unit)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= LARGEST


def _number(value: Any) -> float:
    """A number, or the text of one, without the dust that arithmetic leaves in the last digits."""
    try:
        number = value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not _is_number(number):
        raise InputError(f"{reprlib.repr(value)} is not a number")
    short = float(f"{number:.12g}")
    return short + 0.0 if number % 1 and math.isclose(short, number, rel_tol=1e-15) else number


def _decimals(number: float) -> int:
    return -int(Decimal(str(number)).as_tuple().exponent)


def _within_reach(position: float) -> float:
    """Far-off data says nothing about this range, however far off it is."""
    return min(max(position, -10.0), 11.0)


def _loosely(level: Value) -> object:
    """What is left of a level after a spreadsheet or a model has respelled it."""
    text = str(level).strip().casefold()
    try:
        return repr(float(text))
    except ValueError:
        return text


def _one_of(levels: Sequence[Value], most: int = 30) -> str:
    rest = f" and {len(levels) - most} more" if len(levels) > most else ""
    return "one of " + ", ".join(map(str, levels[:most])) + rest

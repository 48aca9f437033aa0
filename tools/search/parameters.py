"""One parameter of a search space: its values, and where each lies.

A numeric value has a *position*: 0 at the low end and 1 at the high end. Old trials may lie beyond
both. A category's position only tells it from the others.
"""

import math
import reprlib
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Sequence
from decimal import Decimal
from itertools import groupby
from random import Random
from typing import Any

from ..errors import InputError

Value = Any  # a number, a text or a bool. A category's level may also be a list, or None
Params = dict[str, Value]

LARGEST = 1e100  # far enough from overflow that arithmetic on bounds needs no care
FARTHEST = 10.0  # how many ranges away an old value can lie: any farther says as little
FINE_GRID = 1000  # a grid with more values than this is drawn like a continuum
DIGITS = 5  # of a continuous range, that a proposal keeps
DEEPEST_LIST = 4  # lists within lists, in one level
MOST_SHOWN = 30  # levels in a description


class Parameter(ABC):
    """One setting of an experiment, with its allowed values.

    Its errors say only what is wrong with a value; the caller knows where that came from.
    """

    kind: str
    size: int | None  # how many values there are; None for a continuum
    unit = ""
    description = ""
    when: str | None = None  # the condition under which it is active, in the constraint language
    was: Value = None  # its value in the trials made before it joined the campaign
    has_was = False  # None can be a level, so `was` alone cannot tell
    per_batch = False  # all the trials of a batch share one value of it
    flag = ""  # the option that stands for true on a command line

    def __init__(self, name: str) -> None:
        self.name = name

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

    @abstractmethod
    def between(self, low: Value, high: Value) -> "Parameter":
        """A parameter with only the values from one allowed value to another."""

    def sample(self, rng: Random) -> Value:
        if self.size is None or self.size > FINE_GRID:
            return self.at(rng.random())
        return self.at(rng.randrange(self.size) / max(self.size - 1, 1))

    def move(self, value: Value, radius: float, rng: Random) -> Value:
        """A random value about `radius` away, or a step or two on a grid coarser than that."""
        radius = max(radius, 1.5 / (self.size or math.inf))
        return self.at(self.position(value) + rng.gauss(0, radius))

    def spread(self, count: int) -> list[Value]:
        """Up to `count` values, evenly spaced from one end to the other."""
        values = (self.at(i / max(count - 1, 1)) for i in range(count))
        return [value for value, _ in groupby(values)]

    def values(self) -> Sequence[Value]:
        """Every value of a parameter that has a `size`."""
        return self.spread(self.size or 0)


class Range(Parameter):
    """A number between two bounds: continuous or stepped, on a linear or a log scale."""

    def __init__(
        self, name: str, low: float, high: float, step: float | None = None, log: bool = False
    ) -> None:
        super().__init__(name)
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
        number = to_number(value)
        return int(number) if self._whole and number % 1 == 0 else float(number)

    def clean(self, value: object) -> Value:
        number = to_number(value)
        if not self.low <= number <= self.high:
            raise InputError(f"{number} is outside {self.describe()}")
        return self.nearest(number) if self.step else float(number)

    def position(self, value: Value) -> float:
        number = float(value)
        if self.log:
            number = math.log(number) if number > 0 else -math.inf
        return _limit_distance((number - self._origin) / self._width)

    def at(self, position: float) -> Value:
        if position <= 0 or position >= 1 or self.size == 1:
            return self.nearest(self.low if position <= 0 else self.high)
        scaled = self._origin + position * self._width
        return self.nearest(math.exp(scaled) if self.log else scaled)

    def between(self, low: Value, high: Value) -> Parameter:
        return Range(self.name, low, high, self.step, self.log)

    def nearest(self, number: float) -> float:
        """Round to the grid, or a continuous value to the digits that its range makes useful."""
        if self.step:
            index = round((number - self.low) / self.step)
            return self._on_grid(min(max(index, 0), self._steps))
        number = min(max(number, self.low), self.high)
        if self.low < number < self.high:
            scale = min(self._width, 1.0) * number if self.log else self._width
            number = round(number, DIGITS - 1 - math.floor(math.log10(scale)))
        return float(min(max(number, self.low), self.high)) + 0.0  # adding 0.0 clears -0.0

    def sample(self, rng: Random) -> Value:
        return self.at(rng.random()) if self.log else super().sample(rng)

    def values(self) -> Sequence[Value]:
        return [self._on_grid(i) for i in range(self.size or 0)] if self.step else [self.at(0)]

    def _on_grid(self, index: int) -> float:
        step = self.step or 0
        if self._whole:
            return int(self.low) + index * int(step)
        number = to_number(round(self.low + index * step, self._decimals))
        return float(min(number, self.high)) + 0.0


class Levels(Parameter):
    """A parameter whose values are listed."""

    def __init__(self, name: str, levels: Sequence[Value]) -> None:
        super().__init__(name)
        self.levels, self.size = tuple(levels), len(levels)

    def describe(self) -> str:
        more = len(self.levels) - MOST_SHOWN
        shown = ", ".join(map(str, self.levels[:MOST_SHOWN]))
        return f"one of {shown} and {more} more" if more > 0 else f"one of {shown}"

    def at(self, position: float) -> Value:
        return self.levels[round(min(max(position, 0.0), 1.0) * (len(self.levels) - 1))]

    def between(self, low: Value, high: Value) -> Parameter:
        first, last = self.levels.index(low), self.levels.index(high)
        return type(self)(self.name, self.levels[first : last + 1])


class Ordered(Levels):
    """A list of numbers. Positions go by rank, so 1, 10, 100 are as even as 1, 2, 3."""

    kind = "ordered"
    levels: tuple[float, ...]

    def __init__(self, name: str, levels: Sequence[float]) -> None:
        super().__init__(name, sorted(levels))
        self.low, self.high = self.levels[0], self.levels[-1]

    def describe(self) -> str:
        return f"{super().describe()} {self.unit}".rstrip()

    def read(self, value: object) -> Value:
        number = to_number(value)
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
            return _limit_distance((number - self.low) / (abs(self.low) or 1.0))
        upper = min(max(bisect_left(self.levels, number), 1), last)
        below, above = self.levels[upper - 1], self.levels[upper]
        return _limit_distance((upper - 1 + (number - below) / (above - below)) / last)

    def nearest(self, number: float) -> float:
        index = bisect_left(self.levels, number)
        return min(self.levels[max(index - 1, 0) : index + 1], key=lambda x: abs(x - number))


class Categorical(Levels):
    """A list of levels in no order: names, or anything else that is not all numbers."""

    kind = "categorical"

    def __init__(self, name: str, levels: Sequence[Value]) -> None:
        super().__init__(name, levels)
        self._index = {str(level): index for index, level in enumerate(levels)}
        self._spellings: dict[object, list[Value]] = {}
        for level in levels:
            self._spellings.setdefault(_plain_spelling(level), []).append(level)

    def read(self, value: object) -> Value:
        if not is_level(value) or (value is None and None not in self.levels):
            raise InputError(f"{reprlib.repr(value)} is not {self.describe()}")
        value = nested(value, list)
        if str(value) in self._index:
            return self.levels[self._index[str(value)]]
        matches = self._spellings.get(_plain_spelling(value), [])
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


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= LARGEST


def is_level(value: object, depth: int = 0) -> bool:
    """Whether a value is a text, a number, a bool, None, or a list of such."""
    if isinstance(value, list | tuple):
        return depth < DEEPEST_LIST and all(is_level(item, depth + 1) for item in value)
    return value is None or isinstance(value, str | bool) or is_number(value)


def nested(value: Value, kind: type[list[Value] | tuple[Value, ...]]) -> Value:
    """A copy in which every list or tuple is of this kind: lists to hand out, tuples to hash."""
    return kind(nested(item, kind) for item in value) if isinstance(value, list | tuple) else value


def to_number(value: Any) -> float:
    """A number from a number or its text, with rounding error such as 0.1 + 0.2's removed."""
    try:
        number = value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not is_number(number):
        raise InputError(f"{reprlib.repr(value)} is not a number")
    short = float(f"{number:.12g}")
    return short + 0.0 if number % 1 and math.isclose(short, number, rel_tol=1e-15) else number


def _decimals(number: float) -> int:
    return -int(Decimal(str(number)).as_tuple().exponent)


def _limit_distance(position: float) -> float:
    return min(max(position, -FARTHEST), 1 + FARTHEST)


def _plain_spelling(level: Value) -> object:
    """A level without case, spaces or trailing zeros, which spreadsheets and models change."""
    text = str(level).strip().casefold()
    if text.startswith(("[", "(")) and text.endswith(("]", ")")):  # a list, however it is written
        return tuple(_plain_spelling(item.strip(" '\"")) for item in text[1:-1].split(",") if item)
    try:
        return repr(float(text))
    except ValueError:
        return text

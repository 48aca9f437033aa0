"""Distances between settings, in spaces that mix numbers and categories."""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import mul
from typing import NamedTuple

Point = tuple[float, ...]  # one position for each parameter
Vector = tuple[float, ...]  # an embedded point

# Where an inactive parameter lies: mid-range for a number, and a level of its own in a category.
INACTIVE = 0.5
OUTSIDE_GAP = 0.05  # the most room that a point outside the bounds can claim to fill


class Axis(NamedTuple):
    """All that the mathematics needs to know about a parameter."""

    categorical: bool
    size: int | None  # the number of values; None for a continuum
    switch: bool = False  # its value decides whether other parameters are active
    share: float = 1.0  # of the settings in which it is active
    width: float = 1.0  # the share of its range that the search is looking at
    length: float | None = None  # the length scale that a related problem leads one to expect


def dimensions(axes: Sequence[Axis]) -> float:
    """How many parameters are active in a typical trial."""
    return sum(axis.share for axis in axes)


class Embedding:
    """Turns points into vectors, so that `math.dist` gives their distance.

    The two ends of a range, like any two levels of a category, are 1 / length apart. Each level
    among the `known` points gets a coordinate of its own, and all other levels share one.
    """

    def __init__(
        self, axes: Sequence[Axis], known: Sequence[Point], lengths: Sequence[float] = ()
    ) -> None:
        self._scales: list[float] = []
        self._categories: list[tuple[int, dict[float, int], list[float], float]] = []
        for index, axis in enumerate(axes):
            scale = 1 / lengths[index] if lengths else 1.0
            self._scales.append(0.0 if axis.categorical else scale)
            if axis.categorical:
                levels = dict.fromkeys(point[index] for point in known)
                slots = {level: slot for slot, level in enumerate(levels, start=1)}
                zeros = [0.0] * (len(slots) + 1)
                self._categories.append((index, slots, zeros, scale / math.sqrt(2)))

    def __call__(self, point: Point) -> Vector:
        vector = list(map(mul, point, self._scales))
        for index, slots, zeros, height in self._categories:
            slot = len(vector) + slots.get(point[index], 0)
            vector += zeros
            vector[slot] = height
        return tuple(vector)


def distances(vector: Vector, others: Iterable[Vector]) -> list[float]:
    return list(map(math.dist, repeat(vector), others))


def in_bounds(axes: Sequence[Axis], point: Point) -> bool:
    return all(x >= 0 and (x <= 1 or axis.categorical) for axis, x in zip(axes, point, strict=True))


def least_covered(axes: Sequence[Axis], pool: Sequence[Point], tried: Sequence[Point]) -> int:
    """The index of the point in a random pool that brings the whole pool closest to a trial.

    This balances the levels of categories, and unlike "farthest from every trial" it is not drawn
    to the corners.
    """
    if not tried:
        return 0
    embed = Embedding(axes, pool)
    vectors, occupied = list(map(embed, pool)), list(map(embed, tried))
    gaps = [min(distances(vector, occupied)) for vector in vectors]

    def gaps_closed(index: int) -> float:
        pairs = zip(gaps, distances(vectors[index], vectors), strict=True)
        return sum([old * old - new * new for old, new in pairs if new < old])

    return max(range(len(pool)), key=gaps_closed)


def spread_out(
    axes: Sequence[Axis], points: Sequence[Point], first: int, count: int
) -> list[Point]:
    """Choose `count` points: the `first` few, then always the one farthest from those chosen."""
    vectors = list(map(Embedding(axes, points[:count]), points))
    # Points outside the bounds are far from everything, and must not crowd out those inside.
    gaps = [math.inf if in_bounds(axes, point) else OUTSIDE_GAP for point in points]
    chosen: list[Point] = []
    while len(chosen) < count:
        index = len(chosen) if len(chosen) < first else gaps.index(max(gaps))
        chosen.append(points[index])
        gaps = list(map(min, gaps, distances(vectors[index], vectors)))
        gaps[index] = -1.0
    return chosen

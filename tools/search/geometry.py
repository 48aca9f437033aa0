"""Distances between settings, in spaces that mix numbers and categories."""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import mul
from typing import NamedTuple

Point = tuple[float, ...]  # one position for each parameter
Vector = tuple[float, ...]  # an embedded point


class Axis(NamedTuple):
    """All that the mathematics needs to know about a parameter."""

    categorical: bool
    size: int | None  # the number of values; None for a continuum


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
    """The index of the point in a random pool where trials are scarcest, relative to the pool.

    This is kernel herding. It balances the levels of categories, and unlike "farthest from every
    trial" it is not drawn to the corners.
    """
    if not tried:
        return 0
    embed = Embedding(axes, pool)
    vectors, occupied = list(map(embed, pool)), list(map(embed, tried))
    to_trials = [distances(vector, occupied) for vector in vectors]
    wide_gap = sorted(map(min, to_trials))[len(pool) * 3 // 4] or 1.0
    sharpness = 2 / wide_gap**2

    def crowding(gaps: Iterable[float]) -> float:
        return sum([math.exp(-sharpness * gap * gap) for gap in gaps])

    def shortfall(index: int) -> float:
        due = crowding(distances(vectors[index], vectors)) / len(pool)
        return due - crowding(to_trials[index]) / (len(tried) + 1)

    return max(range(len(pool)), key=shortfall)


def spread_out(
    axes: Sequence[Axis], points: Sequence[Point], first: int, count: int
) -> list[Point]:
    """Choose `count` points: the `first` few, then always the one farthest from those chosen."""
    vectors = list(map(Embedding(axes, points[:count]), points))
    # Points outside the bounds are far from everything, and must not crowd out those inside.
    gaps = [math.inf if in_bounds(axes, point) else 0.05 for point in points]
    chosen: list[Point] = []
    while len(chosen) < count:
        index = len(chosen) if len(chosen) < first else gaps.index(max(gaps))
        chosen.append(points[index])
        gaps = list(map(min, gaps, distances(vectors[index], vectors)))
        gaps[index] = -1.0
    return chosen

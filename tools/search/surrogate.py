"""From trials to a fitted model of one metric, at a cost that stays bounded however many."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from statistics import fmean
from typing import NamedTuple

from .gp import T, Data, Embedding, GaussianProcess, fit_kernel
from .parameters import Params, Value
from .space import Point, Space

T.update(knee=1.0, q=0.25, cap=64)
Result = tuple[Point, float]


@dataclass(frozen=True)
class Observation:
    """A finished trial. `metrics` is None if it failed."""

    params: Mapping[str, Value]
    metrics: Mapping[str, float] | None

    def value(self, metric: str) -> float | None:
        value = self.metrics.get(metric) if self.metrics else None
        return float(value) if value is not None and math.isfinite(value) else None


class Estimate(NamedTuple):
    mean: float
    sd: float


def sign_of(goal: str) -> int:
    """Inside the search, higher is always better."""
    if goal not in ("maximize", "minimize"):
        raise ValueError(f'a goal is "maximize" or "minimize", not {goal!r}')
    return 1 if goal == "maximize" else -1


class Warp:
    """Maps results to scores of zero mean and unit spread, and back.

    Results far below the rest are drawn in on a log scale, so one disaster cannot flatten the
    differences between the good ones.
    """

    def __init__(self, values: Sequence[float]) -> None:
        self._unit = max(map(abs, values)) or 1.0  # dividing by it first rules out overflow
        ranked = sorted(value / self._unit for value in values)
        top = ranked[-1]
        usual = ranked[int(len(ranked) * T["q"])]
        if usual == top:
            usual = max((value for value in ranked if value < top), default=top - 1)
        self._width = max((top - usual) * T["knee"], 1e-300)
        self._knee = top - self._width
        bent = [self._bend(value) for value in ranked]
        self._centre = fmean(bent)
        self._spread = math.sqrt(fmean((x - self._centre) ** 2 for x in bent)) or 1.0

    def score(self, value: float) -> float:
        return (self._bend(value / self._unit) - self._centre) / self._spread

    def value(self, score: float) -> float:
        bent = score * self._spread + self._centre
        height = bent if bent > 0 else -math.expm1(min(-bent, 700))
        return min(max((self._knee + height * self._width) * self._unit, -8e307), 8e307)

    def _bend(self, value: float) -> float:
        height = (value - self._knee) / self._width
        return height if height > 0 else -math.log1p(-height)


class Model:
    """A Gaussian process on the scores of some results, of which higher is better."""

    def __init__(
        self, categorical: tuple[bool, ...], results: Sequence[Result], limit: int
    ) -> None:
        self.warp, self.data = _prepare(categorical, results, limit)
        # Fitting the kernel is the slow part. It sees the results up to the last milestone, so
        # the cache answers in between, and a resumed campaign still gets the very same kernel.
        _, settled = _prepare(categorical, results[: _milestone(len(results))], limit)
        self.process = GaussianProcess(self.data, fit_kernel(settled))


class Surrogate:
    """Estimates of one metric, in its own units, from every trial that measured it."""

    def __init__(
        self,
        space: Space,
        observations: Sequence[Observation],
        metric: str,
        goal: str,
        limit: int = 120,
    ) -> None:
        self._space, self._sign = space, sign_of(goal)
        measured = [(o.params, v) for o in observations if (v := o.value(metric)) is not None]
        if not measured:
            raise ValueError(f"no trial has a result for {metric} yet")
        results = [(space.encode(params), self._sign * value) for params, value in measured]
        self._tried = {point: o[0] for (point, _), o in zip(results, measured, strict=True)}
        self.model = Model(space.categorical, results, limit)

    @property
    def noise(self) -> float:
        """The standard deviation of one measurement, near the best results."""
        model = self.model
        return self._estimate(max(model.data.values), math.sqrt(model.process.kernel.noise)).sd

    def predict(self, params: Mapping[str, Value]) -> Estimate:
        """The metric's true value at these settings, and how uncertain that is."""
        return self._estimate(*self.model.process.predict(self._space.encode(params)))

    def best(self) -> tuple[Params, Estimate]:
        """The tried settings with the best estimate: under noise, not always the best result."""
        params = self._tried[max(self.model.data.points, key=self.model.process.mean)]
        return dict(params), self.predict(params)

    def _estimate(self, mean: float, sd: float) -> Estimate:
        low, middle, high = map(self.model.warp.value, (mean - sd, mean, mean + sd))
        return Estimate(self._sign * middle, (high - low) / 2)


def _milestone(count: int) -> int:
    """The last count at which the kernel was due a new fit: every result at first, then rarer."""
    milestone = 0
    while (following := milestone + 1 + milestone // 12) <= count:
        milestone = following
    return milestone


def _prepare(
    categorical: tuple[bool, ...], results: Sequence[Result], limit: int
) -> tuple[Warp, Data]:
    replicates: dict[Point, list[float]] = {}
    for point, value in results:
        replicates.setdefault(point, []).append(value)
    if len(replicates) > limit:
        ranked = sorted(
            replicates, key=lambda p: -sum(v / len(replicates[p]) for v in replicates[p])
        )
        replicates = {point: replicates[point] for point in _thin(categorical, ranked, limit)}
    warp = Warp([value for values in replicates.values() for value in values])
    groups = [list(map(warp.score, values)) for values in replicates.values()]
    means = tuple(map(fmean, groups))
    scatter = sum((x - mean) ** 2 for xs, mean in zip(groups, means, strict=True) for x in xs)
    return warp, Data(categorical, tuple(replicates), means, tuple(map(len, groups)), scatter)


def _thin(categorical: tuple[bool, ...], ranked: Sequence[Point], limit: int) -> list[Point]:
    """Keep the best points for detail, then those farthest from any kept, for the wide view."""
    vectors = list(map(Embedding(categorical, [1.0] * len(categorical), ranked[:limit]), ranked))
    gaps = [math.inf] * len(ranked)
    kept: list[int] = []
    while len(kept) < limit:
        index = len(kept) if len(kept) < limit // 3 else gaps.index(max(gaps))
        kept.append(index)
        gaps = list(map(min, gaps, map(math.dist, repeat(vectors[index]), vectors)))
        gaps[index] = -1.0
    return [ranked[index] for index in kept]

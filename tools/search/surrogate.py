"""From trials to a fitted model of one metric, at a cost that stays bounded however many.

Results pass through three forms: a metric's *value*; a *result*, which is the value signed so that
higher is better; and a *score*, which is the result warped to suit a Gaussian process.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from .fitting import fit_kernel
from .geometry import Axis, Point, in_bounds, spread_out
from .gp import MIN_NOISE, Data, GaussianProcess
from .parameters import Params, Value
from .space import Space

Results = Sequence[tuple[Point, float]]

MAX_POINTS = 120  # the most distinct settings that estimates are drawn from
DISASTER = 100  # times as far from the best result as an ordinary one
HUGE = 8e307  # two of these still add up to a finite number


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
    if goal not in ("maximize", "minimize"):
        raise ValueError(f'a goal is "maximize" or "minimize", not {goal!r}')
    return 1 if goal == "maximize" else -1


class Warp:
    """Maps results to scores of zero mean and unit spread, and back.

    Below a knee the scale flattens out, so that disasters cannot hide the differences between good
    results. The knee is at the lower quartile, unless even that is a disaster when set against the
    `earliest` results, which are spread over the space and so show what is ordinary.
    """

    def __init__(self, results: Sequence[float], earliest: Sequence[float]) -> None:
        self._unit = max(map(abs, results)) or 1.0  # dividing by it first rules out overflow
        top = max(results) / self._unit
        gaps = sorted(filter(None, (top - result / self._unit for result in results))) or [1.0]
        early = sorted(gap for result in earliest if (gap := top - result / self._unit) > 0)
        quartile = gaps[max(len(gaps) - 1 - len(results) // 4, 0)]
        ordinary = early[len(early) // 3] if len(early) > 3 else quartile
        self._width = max(ordinary if quartile > DISASTER * ordinary else quartile, 1e-300)
        self._knee = top - self._width
        bent = list(map(self._bend, results))
        self._centre = fmean(bent)
        self._spread = math.sqrt(fmean((x - self._centre) ** 2 for x in bent)) or 1e-12

    def score(self, result: float) -> float:
        return (self._bend(result) - self._centre) / self._spread

    def result(self, score: float) -> float:
        height = score * self._spread + self._centre
        if height < 0:
            height = -math.expm1(2 * math.expm1(min(-height / 2, 5.85)))  # as far as floats go
        return min(max((self._knee + height * self._width) * self._unit, -HUGE), HUGE)

    def _bend(self, result: float) -> float:
        height = max((result / self._unit - self._knee) / self._width, -HUGE)
        return height if height > 0 else -2 * math.log1p(math.log1p(-height) / 2)


class Model:
    """A Gaussian process on the scores of at most `limit` distinct points."""

    def __init__(self, axes: tuple[Axis, ...], results: Results, limit: int) -> None:
        self.results = results
        self.warp, data = _prepare(axes, results, limit)
        # Fitting the kernel is the slow part. It sees only the results up to the last milestone,
        # so its cache answers in between, and a resumed campaign gets the very same kernel.
        _, earlier = _prepare(axes, results[: _milestone(len(results))], limit)
        self.process = GaussianProcess(data, fit_kernel(earlier))
        self.noise = math.sqrt(self.process.kernel.noise + MIN_NOISE)

    def estimate(self, mean: float, sd: float, sign: int) -> Estimate:
        """Turn a score and its uncertainty into the metric's own units."""
        low, middle, high = map(self.warp.result, (mean - sd, mean, mean + sd))
        return Estimate(sign * middle + 0.0, (high - low) / 2)


class Surrogate:
    """Estimates of one metric, in its own units, from the trials that measured it."""

    def __init__(
        self, space: Space, observations: Sequence[Observation], metric: str, goal: str
    ) -> None:
        self._space, self._sign = space, sign_of(goal)
        self._tried: dict[Point, Mapping[str, Value]] = {}
        results = []
        for observation in observations:
            if (value := observation.value(metric)) is not None:
                point = space.encode(observation.params)
                self._tried[point] = observation.params
                results.append((point, self._sign * value))
        if not results:
            raise ValueError(f"no trial has a result for {metric} yet")
        self.model = Model(space.axes, results, MAX_POINTS)

    @property
    def noise(self) -> float:
        """The standard deviation of one measurement, near the best results."""
        top = max(self.model.process.data.values)
        return self.model.estimate(top, self.model.noise, self._sign).sd

    def predict(self, params: Mapping[str, Value]) -> Estimate:
        """The metric's true value at these settings, and how uncertain that is."""
        mean, sd = self.model.process.predict(self._space.encode(params))
        return self.model.estimate(mean, sd, self._sign)

    def best(self) -> tuple[Params, Estimate]:
        """The tried settings with the best estimate: under noise, not always the best result."""
        process = self.model.process
        params = self._tried[max(process.data.points, key=process.mean)]
        return dict(params), self.predict(params)


def _milestone(count: int) -> int:
    """The last count at which the kernel was due a new fit: every result at first, then rarer."""
    milestone = 0
    while (following := milestone + 1 + milestone // 12) <= count:
        milestone = following
    return milestone


def _prepare(axes: tuple[Axis, ...], results: Results, limit: int) -> tuple[Warp, Data]:
    replicates: dict[Point, list[float]] = {}
    for point, result in results:
        replicates.setdefault(point, []).append(result)
    if len(replicates) > limit:
        replicates = {point: replicates[point] for point in _subset(axes, replicates, limit)}
    earliest = [result for _, result in results[:12]]
    warp = Warp([result for group in replicates.values() for result in group], earliest)
    groups = [list(map(warp.score, group)) for group in replicates.values()]
    means = tuple(map(fmean, groups))
    scatter = sum((x - mean) ** 2 for xs, mean in zip(groups, means, strict=True) for x in xs)
    return warp, Data(axes, tuple(replicates), means, tuple(map(len, groups)), scatter)


def _subset(axes: Sequence[Axis], replicates: dict[Point, list[float]], limit: int) -> list[Point]:
    """The best points for detail, the latest so that no mistake is made twice, and a wide view."""
    means = {point: sum(x / len(xs) for x in xs) for point, xs in replicates.items()}
    ranked = sorted(means, key=means.__getitem__, reverse=True)
    inside = [point for point in ranked if in_bounds(axes, point)]
    certain = dict.fromkeys([ranked[0], *inside[: limit // 4], *list(means)[-limit // 4 :]])
    return spread_out(axes, list(dict.fromkeys([*certain, *ranked])), len(certain), limit)

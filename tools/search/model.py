"""From trials to a fitted model of one metric, at a cost that stays bounded however many.

A measurement passes through three forms: the metric's *value*; a *result*, which is the value
signed so that higher is better; and a *score*, which is the result warped to suit the model.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, median_low
from typing import NamedTuple

from .fitting import fit_kernel
from .geometry import Axis, Point, in_bounds, spread_out
from .goals import Goal
from .gp import MIN_NOISE, Data, GaussianProcess, Trend
from .space import Placed

MAX_POINTS = 80  # the most distinct settings that one model of the search is fitted to
EARLIEST = 12  # results that count as spread over the space
REFIT_GROWTH = 12  # the kernel is fitted anew when the results have grown by one part in this many
STOPPED_SD = 0.2  # how far a stopped trial's score may be from the one that it would have reached
MAX_ERROR = 10.0  # in scores: a value this uncertain says nothing
DISASTER = 100  # times as far from the best result as an ordinary one
LOCAL_SLACK = 4.0  # in a small box, a knee would spoil the smoothness that the model lives on
HUGE = 8e307  # two of these still add up to a finite number
DEEPEST = 5.85  # `_unflatten` overflows beyond twice this


class Reading(NamedTuple):
    point: Point
    result: float
    error: float = 0.0  # the standard error that came with it
    stopped: bool = False


def results_of(trials: Sequence[Placed], metric: str, goal: Goal) -> list[Reading]:
    """The trials that measured a metric."""
    results = []
    for trial in trials:
        if (value := trial.value(metric)) is not None:
            error = (trial.errors or {}).get(metric, 0.0)
            usable = error if 0 < error < math.inf else 0.0
            results.append(Reading(trial.point, goal.sign * value, usable, trial.stopped))
    return results


class Model:
    """A Gaussian process on one metric's scores, at no more than `limit` distinct points."""

    def __init__(
        self, axes: tuple[Axis, ...], results: Sequence[Reading], goal: Goal, limit: int
    ) -> None:
        self.results, self.goal = results, goal
        self.warp, data = _prepare(axes, results, goal, limit)
        # Fitting the kernel is the slow part. It sees only the results up to the last milestone,
        # so its cache answers in between, and a resumed campaign gets the very same kernel.
        _, self.at_milestone = _prepare(axes, results[: _milestone(len(results))], goal, limit)
        self.process = GaussianProcess(data, fit_kernel(self.at_milestone))

    @property
    def noise(self) -> float:
        return math.sqrt(self.process.kernel.noise + MIN_NOISE)

    def start_from(self, trend: Trend, axes: tuple[Axis, ...]) -> None:
        """Fit the process anew, to what a trend leaves unexplained."""
        kernel = fit_kernel(replace(self.at_milestone.less(trend), axes=axes))
        self.process = GaussianProcess(self.process.data, kernel, trend)

    def score(self, value: float) -> float:
        result = self.goal.sign * value
        return self.warp.score(result) if math.isfinite(result) else result

    def value(self, score: float) -> float:
        return self.goal.sign * self.warp.result(score) + 0.0  # adding 0.0 clears -0.0


class Warp:
    """Maps results, of which higher is better, to scores of zero mean and unit spread.

    Past a knee the scale flattens out, so that disasters cannot hide the differences between good
    results. The knee leaves the worst quarter beyond it, unless even that is a disaster when set
    against the `earliest` results, which are spread over the space and so show what is ordinary.
    With a `target`, the worst are those farthest from it, and there is a knee on either side.
    The `slack` moves the knee that many times as far out.
    """

    def __init__(
        self,
        results: Sequence[float],
        earliest: Sequence[float],
        target: float | None,
        slack: float,
    ) -> None:
        top = max(results) if target is None else target
        self._unit = max(*map(abs, results), abs(top)) or 1.0  # dividing by it rules out overflow
        self._top, self._two_sided = top / self._unit, target is not None
        gaps = self._gaps(results) or [1.0]
        early = self._gaps(earliest)
        quartile = gaps[max(len(gaps) - 1 - len(results) // 4, 0)]
        ordinary = early[len(early) // 3] if len(early) > 3 else quartile
        self._knee = slack * max(ordinary if quartile > DISASTER * ordinary else quartile, 1e-300)
        bent = list(map(self._bend, results))
        self._centre = fmean(bent)
        # Equal results show no scale. Their own size stands in, so that nothing seems certain.
        spread = math.sqrt(fmean((x - self._centre) ** 2 for x in bent))
        self._spread = spread if spread and len(set(bent)) > 1 else 1.0
        self._lowest, self._highest = min(*bent, -1.0), max(*bent, 1.0)

    @property
    def slope(self) -> float:
        """The change of result for one unit of score, short of the knee."""
        return min(self._spread * self._knee * self._unit, HUGE)

    def score(self, result: float) -> float:
        return (self._bend(result) - self._centre) / self._spread

    def result(self, score: float) -> float:
        """The result for a score. Beyond the worst one seen, it no longer grows explosively."""
        bent = score * self._spread + self._centre
        seen = min(max(bent, self._lowest), self._highest)
        height = self._past_knees(seen, _unflatten) * (bent / seen if seen else 1.0)
        return min(max((self._top + height * self._knee) * self._unit, -HUGE), HUGE)

    def _gaps(self, results: Sequence[float]) -> list[float]:
        """How far the results are from the top, smallest first, without those right at it."""
        return sorted(filter(None, (abs(self._top - result / self._unit) for result in results)))

    def _bend(self, result: float) -> float:
        """A result's height above the top, in knees, and flattened past the first knee."""
        height = min(max((result / self._unit - self._top) / self._knee, -HUGE), HUGE)
        return self._past_knees(height, _flatten)

    def _past_knees(self, height: float, reshape: Callable[[float], float]) -> float:
        if height < -1 or (height > 1 and self._two_sided):
            return math.copysign(1 + reshape(abs(height) - 1), height)
        return height


def _flatten(excess: float) -> float:
    """Starts with a slope of 1, and grows like the log of a log: 1e30 becomes 7."""
    return 2 * math.log1p(math.log1p(excess) / 2)


def _unflatten(flattened: float) -> float:
    return math.expm1(2 * math.expm1(min(flattened / 2, DEEPEST)))


def _milestone(count: int) -> int:
    """The last count at which the kernel was due a new fit: every result at first, then rarer."""
    milestone = 0
    while (following := milestone + 1 + milestone // REFIT_GROWTH) <= count:
        milestone = following
    return milestone


def _prepare(
    axes: tuple[Axis, ...], results: Sequence[Reading], goal: Goal, limit: int
) -> tuple[Warp, Data]:
    """Group the replicates, keep at most `limit` points, and turn their results into scores."""
    groups: dict[Point, list[Reading]] = {}
    for each in _discount_stopped(results) if goal.direction else results:
        groups.setdefault(each.point, []).append(each)
    if len(groups) > limit:
        groups = {point: groups[point] for point in _subset(axes, groups, goal, limit)}
    kept = [each.result for group in groups.values() for each in group]
    slack = LOCAL_SLACK if any(axis.width < 1 for axis in axes) else 1.0
    warp = Warp(kept, [each.result for each in results[:EARLIEST]], goal.ideal, slack)
    scores = [[warp.score(each.result) for each in group] for group in groups.values()]
    means = tuple(map(fmean, scores))
    known_noise = [fmean(_known_variance(r, warp) for r in g) / len(g) for g in groups.values()]
    scatter = sum((x - mean) ** 2 for xs, mean in zip(scores, means, strict=True) for x in xs)
    counts = tuple(map(len, scores))
    return warp, Data(axes, tuple(groups), means, counts, tuple(known_noise), scatter)


def _discount_stopped(results: Sequence[Reading]) -> Sequence[Reading]:
    """A trial is stopped for being behind, so it counts as no better than a middling whole one.

    That is only a guess, and what it takes off a result is added to the result's error.
    """
    whole = [each.result for each in results if not each.stopped]
    if len(whole) in (0, len(results)):
        return results
    ceiling = median_low(whole)
    return [
        each._replace(result=ceiling, error=each.error + each.result - ceiling)
        if each.stopped and each.result > ceiling
        else each
        for each in results
    ]


def _known_variance(each: Reading, warp: Warp) -> float:
    of_stopping = STOPPED_SD**2 if each.stopped else 0.0
    if not each.error:
        return of_stopping
    width = warp.score(each.result + each.error) - warp.score(each.result - each.error)
    return of_stopping + min(width / 2, MAX_ERROR) ** 2


def _subset(
    axes: Sequence[Axis], groups: dict[Point, list[Reading]], goal: Goal, limit: int
) -> list[Point]:
    """The best points for detail, the latest so that no mistake is made twice, and a wide view."""
    merits = {
        point: goal.merit(goal.sign * sum(each.result / len(group) for each in group))
        for point, group in groups.items()
    }
    ranked = sorted(merits, key=merits.__getitem__, reverse=True)
    inside = [point for point in ranked if in_bounds(axes, point)]
    certain = dict.fromkeys([ranked[0], *inside[: limit // 4], *list(merits)[-limit // 4 :]])
    return spread_out(axes, list(dict.fromkeys([*certain, *ranked])), len(certain), limit)

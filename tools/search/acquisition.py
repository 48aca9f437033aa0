"""How much a trial at some settings is worth: its expected improvement, if it succeeds."""

import math
from collections.abc import Mapping, Sequence, Set
from copy import copy
from random import Random

from .geometry import Point, in_bounds
from .space import Space
from .surrogate import Estimate, Model, Observation, sign_of

MAX_POINTS = 80  # the most distinct settings that one model of the search is fitted to
MAX_FAILURES = 20  # how many of the latest failures get a stand-in result
BEYOND = 1.0  # how far past the ends of the Pareto front rays can point, in scores
LEADERS = 6  # the best results, among which the best estimate is sought
BOLD, CAREFUL = 0.3, 0.9  # the least chance worth a trial, after a success and after a failure
CONVINCING = 3.0  # log odds that the results are more than noise
STANDS_OUT = 4.0  # how many times as far from the worst result as the middle one is
GRID_MARGIN = 0.3  # in standard deviations of the results
NOISE_MARGIN = 0.5  # in standard deviations of the noise


class Risk:
    """The chance that a trial succeeds, learned from where trials have failed."""

    def __init__(self, space: Space, points: Sequence[Point], succeeded: Sequence[bool]) -> None:
        outcomes = list(zip(points, map(float, succeeded), strict=True))
        mixed = len(set(succeeded)) > 1
        self._model = Model(space.axes, outcomes, MAX_POINTS // 2) if mixed else None
        # The best results often lie at the edge of failure. Backing off after each failure
        # keeps the search from spending its whole budget just over that edge.
        self.log_tolerated = math.log(BOLD if all(succeeded[-1:]) else CAREFUL)

    def log_success(self, point: Point) -> float:
        if self._model is None:
            return 0.0
        mean, sd = self._model.process.predict(point)
        return _log_chance((mean - self._model.warp.score(0.5)) / math.hypot(sd, self._model.noise))


class Acquisition:
    """One model for each metric, and a bar that the next trial should clear in all of them."""

    def __init__(
        self,
        space: Space,
        observations: Sequence[Observation],
        points: Sequence[Point],
        goals: Mapping[str, str],
    ) -> None:
        self._space = space
        self._signs = {metric: sign_of(goal) for metric, goal in goals.items()}
        self._models: list[Model] = []
        for metric, sign in self._signs.items():
            values = zip(points, (each.value(metric) for each in observations), strict=True)
            results = [(point, sign * value) for point, value in values if value is not None]
            self._models.append(Model(space.axes, results, MAX_POINTS))
        # Stand-in results go into copies, so that predictions rest on real results alone.
        self._processes = [copy(model.process) for model in self._models]
        allowed = {
            point
            for point, each in zip(points, observations, strict=True)
            if in_bounds(space.axes, point) and space.meets_constraints(each.params)
        }
        self._scores = self._observed_scores(allowed)
        self._pending: list[Point] = []
        self._bars: list[float] = []
        self._weights: list[float] = []
        measured = {point for model in self._models for point, _ in model.results}
        for point in [point for point in points if point not in measured][-MAX_FAILURES:]:
            self._add_failure(point)

    def convinced(self) -> bool:
        """Whether the results clearly show more than noise."""
        return any(model.process.evidence() > CONVINCING for model in self._models)

    def has_hint(self) -> bool:
        """Whether the best result is new, or stands far above the rest."""
        return any(map(_has_hint, self._models))

    def predict(self, point: Point) -> dict[str, Estimate]:
        return {
            metric: model.estimate(*model.process.predict(point), sign)
            for (metric, sign), model in zip(self._signs.items(), self._models, strict=True)
        }

    def add_pending(self, point: Point) -> None:
        """Suppose that a running trial turns out as predicted, so that a second adds nothing."""
        for process in self._processes:
            process.suppose(point, process.mean(point))
        self._pending.append(point)

    def _add_failure(self, point: Point) -> None:
        """Without a stand-in, a region of failures would stay unknown, and so look promising."""
        for process in self._processes:
            mean, sd = process.predict(point)
            process.suppose(point, mean - sd)

    def aim(self, rng: Random) -> list[Point]:
        """Set the bar for the next trial, and return the tried points that come closest to it.

        With several metrics, the bar is where a random ray from the worst corner of the Pareto
        front crosses the front. With one, that is simply the best result so far.
        """
        champions = [
            max(self._scores.values(), key=lambda s: s[i]) for i in range(len(self._signs))
        ]
        columns = list(zip(*champions, strict=True))
        origin: list[float] = [min(column) - BEYOND for column in columns]
        self._weights = [(max(c) - min(c) + BEYOND) * (0.01 + rng.expovariate(1)) for c in columns]

        def reach(scores: Sequence[float]) -> float:
            return min((s - o) / w for s, o, w in zip(scores, origin, self._weights, strict=True))

        leaders = sorted(self._scores, key=lambda point: -reach(self._scores[point]))[:LEADERS]
        # The bar rests on estimates, since the best of several noisy results is mostly luck.
        reaches = {
            point: reach([process.mean(point) for process in self._processes])
            for point in leaders + self._pending
        }
        self._bars = [
            start + weight * max(reaches.values()) + self._margin(model)
            for start, weight, model in zip(origin, self._weights, self._models, strict=True)
        ]
        return sorted(leaders, key=lambda point: -reaches[point])

    def log_gain(self, point: Point) -> float:
        """The log of the expected improvement along the ray, in scores.

        That is the chance of clearing every bar, times the likely excess over the tightest one.
        """
        log_chance, excess = 0.0, math.inf
        for process, bar, weight in zip(self._processes, self._bars, self._weights, strict=True):
            mean, sd = process.predict(point)
            z = (mean - bar) / sd
            log_chance += _log_chance(z)
            excess = min(excess, sd * _mean_excess(z) * max(self._weights) / weight)
        return log_chance + math.log(excess)

    def score_range(self) -> float:
        values = [model.process.data.values for model in self._models]
        return max(max(scores) - min(scores) for scores in values) or 1.0

    def _margin(self, model: Model) -> float:
        """An improvement must beat the noise. A coarse grid has no fine tuning, so it asks more."""
        return NOISE_MARGIN * model.noise + (GRID_MARGIN if self._space.coarse else 0.0)

    def _observed_scores(self, allowed: Set[Point]) -> dict[Point, list[float]]:
        """The scores of points with every metric. Only an allowed one can be the one to beat."""
        tables = [dict(model.results) for model in self._models]
        complete = [point for point in tables[0] if all(point in table for table in tables)]
        inside = [point for point in complete if point in allowed]
        return {
            point: [m.warp.score(t[point]) for m, t in zip(self._models, tables, strict=True)]
            for point in inside or complete
        }


def _has_hint(model: Model) -> bool:
    ranked = sorted({result for _, result in model.results})
    worst, middle, best = ranked[0], ranked[(len(ranked) - 1) // 2], ranked[-1]
    just_improved = model.results[-1][1] == best > worst
    stands_out = best - worst > STANDS_OUT * (middle - worst)
    return just_improved or stands_out


def _log_chance(z: float) -> float:
    """The log of the standard normal distribution function, safe far into the tail."""
    if z < -20:
        return -z * z / 2 - math.log(-z * math.sqrt(math.tau))
    return math.log(math.erfc(-z / math.sqrt(2)) / 2)


def _mean_excess(z: float) -> float:
    """The mean of a normal variable with mean z and unit variance, given that it is above zero."""
    if z < -20:
        return -1 / z
    return z + math.exp(-z * z / 2 - _log_chance(z)) / math.sqrt(math.tau)

"""How much a trial is worth: its expected improvement, times its chance of meeting the limits."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from heapq import nlargest
from operator import itemgetter
from random import Random

from .geometry import Point, in_bounds
from .goals import Goal, Observation, meets_limits, objectives
from .gp import Forecast
from .model import Model, results_of
from .normal import log_chance_below, log_chance_between, mean_excess
from .space import Space
from .uncertainty import Ensemble, Estimate

MAX_POINTS = 80  # the most distinct settings that one model of the search is fitted to
MAX_FAILURES = 20  # how many of the latest failures get a stand-in result
BEYOND = 1.0  # how far past the ends of the Pareto front rays can point, in scores
LEAST_WEIGHT = 0.01  # of an objective in a ray, where 1 is typical
LEADERS = 6  # the best results, among which the best estimate is sought
CONVINCING = 3.0  # log odds that the results are more than noise
STANDS_OUT = 4.0  # how many times as far from the worst result as the middle one is
GRID_MARGIN = 0.3  # in standard deviations of the results
NOISE_MARGIN = 0.5  # in standard deviations of the noise
FAILURE_BELOW = 1.0  # how many sd below its prediction a failed trial is supposed to be

Forecasts = dict[str, Forecast]  # at one point, by metric


class Objective:
    """A metric to improve. Its *merit* is its score, or minus the distance from a target."""

    def __init__(self, metric: str, model: Model, coarse: bool, limited: bool) -> None:
        self.metric, self.model = metric, model
        ideal = model.goal.ideal
        self._target = None if ideal is None else model.score(ideal)
        # An improvement must beat the noise, except under a limit, which is neared in small steps.
        # A coarse grid has no fine tuning, so it asks more.
        self._margin = 0.0 if limited else NOISE_MARGIN * model.noise
        self._margin += GRID_MARGIN if coarse else 0.0

    def merit(self, score: float) -> float:
        return score if self._target is None else -abs(score - self._target)

    def suppose_failure(self, point: Point) -> None:
        """Without a stand-in result, a region of failures would stay unknown, so look promising."""
        self.model.process.suppose(point, FAILURE_BELOW if self._target is None else 0.0)

    def improvement(self, forecast: Forecast, bar: float) -> tuple[float, float]:
        """The log of the chance that the merit beats the bar, and its likely excess if it does."""
        mean, sd = forecast.mean, forecast.sd
        if self._target is None:
            z = (mean - bar - self._margin) / sd
            return log_chance_below(z), sd * mean_excess(z)
        # To beat the bar, the score must land in a window around the target.
        radius, miss = max(-bar, NOISE_MARGIN * self.model.noise), abs(mean - self._target)
        z = (radius - miss) / sd
        excess = min(sd * mean_excess(z), max(radius - miss - sd, radius / 2))
        return log_chance_between((-radius - miss) / sd, z), excess


class Acquisition:
    """One model for each metric, and a bar that the next trial should clear in each objective."""

    def __init__(
        self,
        space: Space,
        observations: Sequence[Observation],
        points: Sequence[Point],
        goals: Mapping[str, Goal],
    ) -> None:
        self._models = {
            metric: Model(
                space.axes, results_of(observations, points, metric, goal), goal, MAX_POINTS
            )
            for metric, goal in goals.items()
        }
        self.has_limits = any(goal.has_limit for goal in goals.values())
        self._objectives = [
            Objective(metric, self._models[metric], space.coarse, self.has_limits)
            for metric in objectives(goals)
        ]
        self._limits = {  # as scores
            metric: sorted(map(self._models[metric].score, goal.limits))
            for metric, goal in goals.items()
            if goal.has_limit
        }
        contenders = _contenders(space, zip(points, observations, strict=True), goals)
        self._scores = {point: self._scores_of(each) for point, each in contenders}
        self._merits = {
            point: self._merits_of(self._scores[point])
            for point, each in contenders
            if meets_limits(each, goals)
        }
        self._pending_merits: list[list[float]] = []
        self._estimated: dict[Point, list[float]] = {}
        self._bars: list[float] = []
        self._weights: list[float] = []
        measured = {each.point for model in self._models.values() for each in model.results}
        for point in [point for point in points if point not in measured][-MAX_FAILURES:]:
            for objective in self._objectives:
                objective.suppose_failure(point)
        self._rows_before_pending = {
            metric: len(m.process.vectors) for metric, m in self._models.items()
        }

    @cached_property
    def convinced(self) -> bool:
        """Whether the results clearly show more than noise."""
        return any(model.process.evidence() > CONVINCING for model in self._models.values())

    def has_hint(self) -> bool:
        """Whether the best result is new, or stands far above the rest."""
        return any(_has_hint(objective.model) for objective in self._objectives)

    def predict(self, point: Point) -> dict[str, Estimate]:
        return {metric: ensemble.estimate(point) for metric, ensemble in self._ensembles.items()}

    @cached_property
    def _ensembles(self) -> dict[str, Ensemble]:
        return {metric: Ensemble.quick(model) for metric, model in self._models.items()}

    def add_pending(self, point: Point) -> None:
        """Suppose that a running trial turns out as predicted, so that a second adds nothing."""
        scores = {metric: model.process.suppose(point) for metric, model in self._models.items()}
        if all(low <= scores[metric] <= high for metric, (low, high) in self._limits.items()):
            self._pending_merits.append(self._merits_of(scores))

    def forecast(self, point: Point) -> Forecasts:
        """What the finished trials say of a point. Each forecast can catch up with pending ones."""
        return {
            metric: Forecast(model.process, point, self._rows_before_pending[metric])
            for metric, model in self._models.items()
        }

    def aim(self, rng: Random) -> list[Point]:
        """Set the bar for the next trial, and return the tried points that come closest to it.

        With several objectives, the bar is where a random ray from the worst corner of the Pareto
        front crosses the front. With one, that is simply the best result so far. While no trial
        has met the limits there is no bar: meeting them is all that counts.
        """
        if not self._merits:
            return sorted(self._scores, key=self._shortfall)[:LEADERS]
        champions = [
            max(self._merits.values(), key=itemgetter(i)) for i in range(len(self._objectives))
        ]
        columns = list(zip(*champions, strict=True))
        origin: list[float] = [min(column) - BEYOND for column in columns]
        self._weights = [
            (max(c) - min(c) + BEYOND) * (LEAST_WEIGHT + rng.expovariate(1)) for c in columns
        ]

        def reach(merits: Sequence[float]) -> float:
            return min((m - o) / w for m, o, w in zip(merits, origin, self._weights, strict=True))

        leaders = nlargest(LEADERS, self._merits, key=lambda point: reach(self._merits[point]))
        # The bar rests on estimates, since the best of several noisy results is mostly luck.
        leaders.sort(key=lambda point: -reach(self._estimated_merits(point)))
        farthest = max(map(reach, [self._estimated_merits(leaders[0]), *self._pending_merits]))
        self._bars = [o + w * farthest for o, w in zip(origin, self._weights, strict=True)]
        return leaders

    def log_gain(self, forecasts: Forecasts) -> float:
        """The log of the expected improvement along the ray, in scores.

        That is the chance of meeting every limit and clearing every bar, times the likely excess
        over the tightest bar.
        """
        log_chance, excess = 0.0, math.inf if self._bars else 1.0
        for metric, (low, high) in self._limits.items():
            mean, sd = forecasts[metric].mean, forecasts[metric].sd
            log_chance += log_chance_between((low - mean) / sd, (high - mean) / sd)
        for objective, bar, weight in zip(
            self._objectives, self._bars, self._weights, strict=False
        ):
            log_clears, over = objective.improvement(forecasts[objective.metric], bar)
            log_chance += log_clears
            excess = min(excess, over * max(self._weights) / weight)
        return log_chance + math.log(excess)

    def score_range(self) -> float:
        values = [objective.model.process.data.values for objective in self._objectives]
        return max(max(scores) - min(scores) for scores in values) or 1.0

    def _scores_of(self, observation: Observation) -> dict[str, float]:
        return {m: model.score(observation.value(m) or 0.0) for m, model in self._models.items()}

    def _merits_of(self, scores: Mapping[str, float]) -> list[float]:
        return [objective.merit(scores[objective.metric]) for objective in self._objectives]

    def _estimated_merits(self, point: Point) -> list[float]:
        if point not in self._estimated:
            self._estimated[point] = [
                o.merit(o.model.process.mean(point)) for o in self._objectives
            ]
        return self._estimated[point]

    def _shortfall(self, point: Point) -> float:
        """How far a tried point is beyond the limits, in scores."""
        scores = self._scores[point]
        return sum(
            max(low - scores[m], scores[m] - high, 0) for m, (low, high) in self._limits.items()
        )


def _contenders(
    space: Space, trials: Iterable[tuple[Point, Observation]], metrics: Collection[str]
) -> list[tuple[Point, Observation]]:
    """The trials that may be the one to beat: whole and allowed today, if there are any such."""
    complete = [(point, each) for point, each in trials if None not in map(each.value, metrics)]
    return [
        (point, each)
        for point, each in complete
        if not each.stopped
        and in_bounds(space.axes, point)
        and space.meets_constraints(each.params)
    ] or complete


def _has_hint(model: Model) -> bool:
    merits = [model.goal.merit(model.goal.sign * each.result) for each in model.results]
    ranked = sorted(set(merits))
    worst, middle, best = ranked[0], ranked[(len(ranked) - 1) // 2], ranked[-1]
    just_improved = merits[-1] == best > worst
    stands_out = best - worst > STANDS_OUT * (middle - worst)
    return just_improved or stands_out

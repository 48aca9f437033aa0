"""How much a trial is worth: its expected gain, times its chance of meeting the limits.

The gain is in *hypervolume*: the room, in the space of all objectives, that some trial beats. What
no trial beats yet is kept as a list of boxes. The objectives' models are independent, so the part
of a box that a trial can be expected to take is a product of one expected improvement for each.
With one objective there is one box, and the gain is the expected improvement on the best result.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from itertools import chain
from operator import gt, itemgetter
from random import Random

from .estimates import Ensemble, Estimate
from .geometry import Point
from .goals import Goal, meets_limits, objectives, unbeaten
from .gp import Forecast
from .model import MAX_POINTS, Model, results_of
from .numerics import log_chance_below, log_chance_between, mean_excess
from .parameters import Params
from .related import Related, follow
from .space import Placed, Space

MAX_FAILURES = 20  # how many of the latest failures get a stand-in result
BEYOND = 1.0  # how far past the ends of the Pareto front a gain counts, in scores
# A front has so much edge that doubt alone would send most trials to the corners of the space. So
# with several objectives, a share of each sd counts, and all of it only for one trial in a few.
SHARE_OF_SD, BOLD_TURN = 0.3, 4
MAX_BOXES = 150  # past this, the smallest are given up
LEAST_WEIGHT = 0.01  # of an objective in a ray, where 1 is typical
LEADERS = 6  # the best results, among which the best estimate is sought
CONVINCING = 3.0  # log odds that the results are more than noise
STANDS_OUT = 4.0  # how many times as far from the worst result as the middle one is
GRID_MARGIN = 0.3  # in standard deviations of the results
NOISE_MARGIN = 0.5  # in standard deviations of the noise
FAILURE_BELOW = 1.0  # how many sd below its prediction a failed trial is supposed to be
EXACT = 1e-4  # the sd that stands for none, in scores

Box = tuple[tuple[float, float], ...]  # the lowest and highest merit in each objective


@dataclass
class Known:
    """A score that stands in the place of a forecast, such as a formula's."""

    mean: float
    sd: float = EXACT

    def catch_up(self) -> None:
        """No other trial can change it."""


Forecasts = dict[str, Forecast | Known]  # at one point, by metric


class Objective:
    """A metric to improve. Its *merit* is its score, or minus the distance from a target."""

    def __init__(self, metric: str, model: Model, coarse: bool, limited: bool) -> None:
        self.metric, self.model = metric, model
        ideal = model.goal.ideal
        self._target = None if ideal is None else model.score(ideal)
        # An improvement must beat the noise, except under a limit, which is neared in small steps.
        # A coarse grid has no fine tuning, so it asks more.
        margin = (0.0 if limited else NOISE_MARGIN * model.noise) + (GRID_MARGIN if coarse else 0.0)
        self._margin = 0.0 if model.goal.formula else margin

    def merit(self, score: float) -> float:
        return score if self._target is None else -abs(score - self._target)

    def suppose_failures(self, trials: Sequence[Placed]) -> None:
        """Without a stand-in result, a region of failures would stay unknown, so look promising.

        A trial that lacks this metric counts as one too, if an earlier trial had it.
        """
        measured = {each.point for each in self.model.results}
        first = [trial.point for trial in trials].index(self.model.results[0].point)
        failures = [
            trial.point
            for index, trial in enumerate(trials)
            if trial.point not in measured and (index > first or not trial.metrics)
        ]
        for point in failures[-MAX_FAILURES:]:
            self.model.process.suppose(point, FAILURE_BELOW if self._target is None else 0.0)

    def best_stands_out(self) -> bool:
        """Whether the best result is new, or stands far above the rest."""
        goal = self.model.goal
        merits = [goal.merit(goal.sign * each.result) for each in self.model.results]
        ranked = sorted(set(merits))
        worst, middle, best = ranked[0], ranked[(len(ranked) - 1) // 2], ranked[-1]
        just_improved = merits[-1] == best > worst
        return just_improved or best - worst > STANDS_OUT * (middle - worst)

    def improvement(self, forecast: Forecast | Known, bar: float) -> tuple[float, float]:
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

    def expected_excess(self, forecast: Known, bar: float) -> float:
        if bar == math.inf:
            return 0.0
        log_chance, excess = self.improvement(forecast, bar)
        return math.exp(log_chance) * excess


class Acquisition:
    """One model for each metric, and the results that the next trial should beat.

    A metric with a formula has a model too, but only for its scale of scores.
    """

    def __init__(
        self,
        space: Space,
        trials: Sequence[Placed],
        goals: Mapping[str, Goal],
        related: Sequence[Related],
    ) -> None:
        self._formulas = {m: space.formula(g.formula) for m, g in goals.items() if g.formula}
        self._models = {
            metric: Model(space.axes, results_of(trials, metric, goal), goal, MAX_POINTS)
            for metric, goal in goals.items()
        }
        self._measured = {m: model for m, model in self._models.items() if m not in self._formulas}
        self.weights = {m: follow(model, m, related) for m, model in self._measured.items()}
        self._turn = len(trials)
        self.has_limits = any(goal.has_limit for goal in goals.values())
        self.objectives = [
            Objective(metric, self._models[metric], space.coarse, self.has_limits)
            for metric in objectives(goals)
        ]
        self._limits = {  # as scores. Settings that break a formula's limit are never looked at
            metric: sorted(map(model.score, model.goal.limits))
            for metric, model in self._measured.items()
            if model.goal.has_limit
        }
        # The trial to beat is whole and allowed today, if there is any such.
        complete = [trial for trial in trials if None not in map(trial.value, goals)]
        contenders = list(filter(space.may_lead, complete)) or complete
        self._scores = {
            trial.point: {m: x.score(trial.value(m) or 0.0) for m, x in self._models.items()}
            for trial in contenders
        }
        within = [trial.point for trial in contenders if meets_limits(trial, goals)]
        self._front = self._estimate_front(within)
        self._boxes: list[Box] = []  # none until a trial has met the limits
        if self._front:
            ends = zip(*map(self._front.get, unbeaten(self._front)), strict=True)
            self._boxes = [tuple((min(merits) - BEYOND, math.inf) for merits in ends)]
        for merits in sorted(self._front.values(), reverse=True):
            self._take_out(merits)
        for objective in self.objectives:
            objective.suppose_failures(trials)
        self._rows_before_pending = {m: len(x.process.vectors) for m, x in self._models.items()}

    @cached_property
    def convinced(self) -> bool:
        """Whether the results clearly show more than noise."""
        evidence = [model.process.evidence() for model in self._measured.values()]
        return max(evidence, default=math.inf) > CONVINCING

    def predict(self, params: Params, point: Point) -> dict[str, Estimate]:
        known = {m: Estimate(formula(params), 0.0) for m, formula in self._formulas.items()}
        return {m: known.get(m) or self._ensembles[m].estimate(point) for m in self._models}

    @cached_property
    def _ensembles(self) -> dict[str, Ensemble]:
        return {metric: Ensemble.quick(model) for metric, model in self._measured.items()}

    def add_pending(self, params: Params, point: Point) -> None:
        """Suppose that a running trial turns out as predicted, so that a second adds nothing."""
        self._turn += 1
        scores = {metric: model.process.suppose(point) for metric, model in self._measured.items()}
        if all(low <= scores[metric] <= high for metric, (low, high) in self._limits.items()):
            self._take_out(self._merits_of(scores | self._known_scores(params)))

    def forecast(self, params: Params, point: Point) -> Forecasts:
        """What the finished trials say of a point. Each forecast can catch up with pending ones."""
        forecasts: Forecasts = {m: Known(score) for m, score in self._known_scores(params).items()}
        for metric, model in self._measured.items():
            forecasts[metric] = Forecast(model.process, point, self._rows_before_pending[metric])
        return forecasts

    def leaders(self, rng: Random) -> list[Point]:
        """The tried points to climb from: the best, in a random balance of the objectives.

        While no trial has met the limits, those that came nearest.
        """
        front = self._front
        if not front:
            return sorted(self._scores, key=self._shortfall)[:LEADERS]
        origin: list[float] = [min(column) - BEYOND for column in zip(*front.values(), strict=True)]
        weights = [LEAST_WEIGHT + rng.expovariate(1) for _ in origin]

        def reach(point: Point) -> float:
            return min((m - o) / w for m, o, w in zip(front[point], origin, weights, strict=True))

        return nlargest(LEADERS, front, key=reach)

    def log_gain(self, forecasts: Forecasts) -> float:
        """The log of the expected gain, in scores. Until a trial has met the limits, that is 1."""
        log_chance = 0.0
        for metric, (low, high) in self._limits.items():
            mean, sd = forecasts[metric].mean, forecasts[metric].sd
            log_chance += log_chance_between((low - mean) / sd, (high - mean) / sd)
        if not self._boxes:
            return log_chance
        if len(self.objectives) == 1:  # kept in logs, which tell even the least of gains apart
            objective, (bar, _) = self.objectives[0], self._boxes[0][0]
            log_clears, excess = objective.improvement(forecasts[objective.metric], bar)
            return log_chance + log_clears + math.log(excess)
        shares: list[list[float]] = []
        for objective, sides in zip(self.objectives, zip(*self._boxes, strict=True), strict=True):
            own = forecasts[objective.metric]
            forecast = Known(own.mean, own.sd * (SHARE_OF_SD if self._turn % BOLD_TURN else 1))
            excess_over = {
                bar: objective.expected_excess(forecast, bar) for bar in {*chain(*sides)}
            }
            shares.append([excess_over[low] - excess_over[high] for low, high in sides])
        gain: float = sum(map(math.prod, zip(*shares, strict=True)))
        return log_chance + math.log(max(gain, 1e-300))

    def score_range(self) -> float:
        """The size of the range of results, in the units of a gain."""
        values = [objective.model.process.data.values for objective in self.objectives]
        return math.prod(max(scores) - min(scores) or 1.0 for scores in values)

    def _estimate_front(self, points: Sequence[Point]) -> dict[Point, list[float]]:
        """The leading trials' estimated merits, since the best of noisy results is mostly luck."""
        merits = {point: self._merits_of(self._scores[point]) for point in points}
        leading = [*nlargest(LEADERS, merits, key=merits.__getitem__), *unbeaten(merits)]
        return {
            point: self._merits_of(
                self._scores[point] | {m: x.process.mean(point) for m, x in self._measured.items()}
            )
            for point in (leading if len(self.objectives) > 1 else leading[:LEADERS])
        }

    def _take_out(self, merits: Sequence[float]) -> None:
        """Cut what these merits beat out of the boxes. What is left of one falls into several."""
        boxes = []
        for box in self._boxes:
            if not all(map(gt, merits, map(itemgetter(0), box))):
                boxes.append(box)
                continue
            for i, (merit, (low, high)) in enumerate(zip(merits, box, strict=True)):
                if merit < high:
                    boxes.append((*box[:i], (merit, high), *box[i + 1 :]))
                    box = (*box[:i], (low, merit), *box[i + 1 :])
        self._boxes = nlargest(
            MAX_BOXES, boxes, key=lambda box: math.prod(min(b - a, BEYOND) for a, b in box)
        )

    def _known_scores(self, params: Params) -> dict[str, float]:
        return {m: self._models[m].score(formula(params)) for m, formula in self._formulas.items()}

    def _merits_of(self, scores: Mapping[str, float]) -> list[float]:
        return [objective.merit(scores[objective.metric]) for objective in self.objectives]

    def _shortfall(self, point: Point) -> float:
        """How far a tried point is beyond the limits, in scores."""
        scores = self._scores[point]
        return sum(
            max(low - scores[m], scores[m] - high, 0) for m, (low, high) in self._limits.items()
        )

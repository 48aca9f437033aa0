"""Learning from the results of similar problems, as far as they agree with this one's.

Each source gets a model of its own. The search's model then starts from a weighted sum of their
predictions, and has only to learn the difference. A source's weight follows the results: it falls
to 0 for one that predicts nothing, and below 0 for one that has things the wrong way round.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from heapq import nlargest
from itertools import accumulate
from operator import itemgetter
from random import Random
from statistics import fmean, median_low

from ..errors import InputError
from .geometry import Axis, Embedding, Point, dimensions, distances
from .goals import Goal, Observation, balanced_trial, merit_of, objectives
from .gp import Trend
from .model import MAX_POINTS, Model, Reading, results_of
from .numerics import dot, forward
from .parameters import Params
from .space import Space

BEST_ROWS, NEIGHBOURS, RADIUS = 8, 20, 0.1  # an opening trial is sought around its best rows
SPACING = 0.25  # that such a trial keeps from all others, for each root of a parameter
OPTIMISM = 0.6  # sds that a prediction is raised by: what a source has not ruled out may be good
PROMISE = 0.25  # of the way from a source's middle result to its best: where its good ones begin
TRUSTED = 0.3  # the weight from which a source lends its length scales, and halves exploring
NEGLIGIBLE = 0.05  # a weight that is not worth the time of a prediction
# What a source's weight may be, before any result: odds against its being 0, mean, and sd.
BELIEFS = ((4.0, 0.8, 0.5), (0.5, -0.7, 0.5))


class Related:
    """The rows of one similar problem, and what they predict for each metric that they have."""

    def __init__(
        self, space: Space, rows: Sequence[Observation], goals: Mapping[str, Goal]
    ) -> None:
        self._space = space
        self._rows = space.place((_readable(space, row) for row in rows), {})
        named, lacking = {name for row in self._rows for name in row.params}, {}
        for row in self._rows:
            missing = [n for n in named - row.params.keys() if space.is_active(n, row.params)]
            lacking[row.point] = len(missing) / max(len(named), 1)
        self.hints = {}
        for metric, goal in goals.items():
            results = results_of(self._rows, metric, goal)
            halves = [each.result / 2 for each in results] or [0.0]
            if (spread := max(halves) - min(halves)) and not goal.formula:
                # A missing value is put in mid-range, which makes the row's result less certain.
                results = [r._replace(error=r.error + spread * lacking[r.point]) for r in results]
                self.hints[metric] = _hint(space.axes, tuple(results), goal)
        self._goals = {metric: goals[metric] for metric in self.hints}

    def keeps_promise(self, trials: Sequence[Observation]) -> bool:
        """Whether its rows show a pattern, and the trials so far are on a level with its good ones.

        A few trials around its favourite are too alike to show that it agrees. Their level at
        least shows that the search has begun in a good place, and can do without an opening.
        """
        metric, goal = next(iter(objectives(self._goals).items()))
        theirs, ours = (
            [goal.merit(value) for each in rows if (value := each.value(metric)) is not None]
            for rows in (self._rows, trials)
        )
        worst, middle, best = min(theirs), median_low(theirs), max(theirs)
        means = [total / count for count, total in enumerate(accumulate(ours), start=1)]
        level = min(means, default=-math.inf if trials else best)  # once broken, it stays so
        on_a_level = middle + PROMISE * (best - middle) <= level <= 2 * best - worst
        return on_a_level and self.hints[metric].log_credit == 0

    def favourite(
        self, allowed: Space, pool: Sequence[Params], tried: Sequence[Point], rng: Random
    ) -> Params | None:
        """The new settings that it expects most of, in the pool or near its own best rows."""
        space = self._space
        best = nlargest(BEST_ROWS, self._rows, key=lambda row: merit_of(row, self._goals))
        moved = (allowed.rules.complete(row.params, rng) for row in best)
        rows = list(filter(None, (allowed.domain.settle(allowed.clip(p), rng) for p in moved)))
        near = [allowed.domain.neighbour(params, RADIUS, rng) for params in rows * NEIGHBOURS]
        options = {space.encode(params): params for params in filter(None, [*rows, *near, *pool])}
        embed = Embedding(space.axes, [*options, *tried])
        occupied, spacing = list(map(embed, tried)), SPACING * math.sqrt(dimensions(space.axes))
        expected = [
            Observation(params, {m: h.model.value(h(point)) for m, h in self.hints.items()})
            for point, params in options.items()
            if min(distances(embed(point), occupied), default=math.inf) > spacing
        ]
        index = balanced_trial(expected, self._goals)
        return None if index is None else dict(expected[index].params)


class Hint:
    """What one source predicts for one metric, in its own scores.

    Beyond the range that the source tried, it predicts what it saw at the nearest end. So a
    parameter that it lacked or never varied makes no difference to it.
    """

    def __init__(self, axes: tuple[Axis, ...], results: Sequence[Reading], goal: Goal) -> None:
        columns = zip(*(each.point for each in results), strict=True)
        self._ends = [(min(column), max(column)) for column in columns]
        self._given, self._axes = (results, goal), axes
        results = [each._replace(point=self._within(each.point)) for each in results]
        self.model = Model(axes, results, goal, MAX_POINTS)
        lengths = zip(axes, self.model.process.kernel.lengths, strict=True)
        self.axes = tuple(axis._replace(length=length) for axis, length in lengths)
        # A source that cannot tell its own results from noise starts with that much less credit.
        self.log_credit = min(self.model.process.evidence(), 0.0)

    @cached_property
    def reversed(self) -> "Hint":
        """The hint of the opposite results: scores, and so a model, keep detail only at the top."""
        results, goal = self._given
        return Hint(self._axes, [each._replace(result=-each.result) for each in results], goal)

    def __call__(self, point: Point) -> float:
        mean, sd = self.model.process.predict(self._within(point))
        return mean + OPTIMISM * sd if self.model.goal.direction else mean

    def _within(self, point: Point) -> Point:
        return tuple(
            0.0 if low == high else x if axis.categorical else min(max(x, low), high)
            for x, axis, (low, high) in zip(point, self._axes, self._ends, strict=True)
        )


_hint = lru_cache(maxsize=32)(Hint)


def follow(model: Model, metric: str, related: Sequence[Related]) -> dict[int, float]:
    """Start a metric's model from its hints' weighted sum. Returns the weights, by source.

    The one that fits best is weighed first, and each later one can only explain what is left.
    """
    hints = {i: source.hints[metric] for i, source in enumerate(related) if metric in source.hints}
    process, points, weights = model.process, model.process.data.points, {}
    heights = {i: list(map(_centred(hint, points), points)) for i, hint in hints.items()}
    whitened = {i: forward(process.factor, heights[i]) for i in hints}
    left = process.whitened
    for i in sorted(hints, key=lambda i: -abs(dot(whitened[i], left))):
        weights[i] = _weight(whitened[i], left, hints[i].log_credit - math.log(len(hints)))
        left = [value - weights[i] * part for value, part in zip(left, whitened[i], strict=True)]
    used = {i: weight for i, weight in weights.items() if abs(weight) > NEGLIGIBLE}
    turned = [(abs(w), hints[i] if w > 0 else hints[i].reversed) for i, w in used.items()]
    if terms := [(weight, _centred(hint, points)) for weight, hint in turned]:
        most, leader = max(turned, key=itemgetter(0))
        axes = leader.axes if most > TRUSTED else process.data.axes
        model.start_from(lambda point: sum(weight * term(point) for weight, term in terms), axes)
    return weights


def _centred(hint: Hint, points: Sequence[Point]) -> Trend:
    """A hint counted from its mean over the tried points, as their scores are."""
    level = fmean(map(hint, points))
    return lambda point: hint(point) - level


def _weight(predicted: Sequence[float], results: Sequence[float], log_credit: float) -> float:
    """The mean of what a weight may be, given predictions and results that are both whitened."""
    pull, precision = dot(predicted, results), dot(predicted, predicted)
    logs, means = [0.0], [0.0]
    for odds, mean, sd in BELIEFS:
        sureness = precision + sd**-2
        means.append((pull + mean / sd**2) / sureness)
        fit = means[-1] ** 2 * sureness - (mean / sd) ** 2 - math.log(sureness * sd**2)
        logs.append(log_credit + math.log(odds) + fit / 2)
    chances = [math.exp(log - max(logs)) for log in logs]
    return dot(chances, means) / sum(chances)


def _readable(space: Space, row: Observation) -> Observation:
    """A row with the settings that mean something here. Any other is taken to be missing."""
    readable = {}
    for name in row.params.keys() & space.parameters.keys():
        with suppress(InputError):
            readable[name] = space.parameters[name].read(row.params[name])
    return replace(row, params=readable)

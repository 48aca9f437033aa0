"""The chance that a trial succeeds, learned from where trials have failed.

Think of a hidden, smooth *safety* that is above zero where trials succeed. A trial shows only its
sign, so a Gaussian process cannot take the outcomes as they are. Expectation propagation (Rasmussen
and Williams, section 3.6) replaces each by the value and noise that have the same effect. Unlike a
regression on 0 and 1, this puts a sharp edge between a success and a failure that lie close
together, and stays sure of failure deep beyond it.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from .geometry import Axis, Point
from .goals import Goal
from .gp import Data, GaussianProcess, Kernel
from .model import Model, Reading
from .numerics import dot, log_chance_below, mean_excess
from .space import Placed

MAX_POINTS = 40
SPREAD_OUT = 10  # the first trials, which fail by chance and not for chasing an edge
RECENT = 8  # trials
LEAST_SURENESS = (0.0, 0.9, 1.7, 2.5)  # in sds of safety, after so many recent failures
STRETCH = 2.0  # a sharp edge shortens a regression's length scales, but safety itself is smooth
SIGNAL = 3.0  # the variance of safety
CLEAN, RAGGED = 0.005, 1.0  # the sd of the luck in an outcome, with and without a clean edge
SURPRISE = math.log(0.05)  # an outcome this unlikely beside a clean edge may have been bad luck
SWEEPS = 3  # through the outcomes
LEAST_PRECISION = 1e-9  # of a stand-in for an outcome that the others already imply
MOST_REMOVED = 0.999  # of the variance, by one outcome: rounding must not make it negative


class Risk:
    """Where trials succeed, and how much risk the next one may take."""

    def __init__(
        self, axes: tuple[Axis, ...], trials: Sequence[Placed], goals: Mapping[str, Goal]
    ) -> None:
        """A trial succeeds if it gives every metric that any before it gave. It fails if it gives
        none, so one that gives only some does neither.
        """
        measured = [metric for metric, goal in goals.items() if not goal.formula] or list(goals)
        given = [{m for m in measured if trial.value(m) is not None} for trial in trials]
        outcomes = [
            Reading(trial.point, float(bool(own) and own == so_far))
            for trial, own, so_far in zip(trials, given, accumulate(given, or_), strict=True)
        ]
        self._safety = None
        if len({each.result for each in outcomes}) > 1:
            regression = Model(axes, outcomes, Goal("maximize"), MAX_POINTS).process
            kept = set(regression.data.points)
            signs = {x.point: 1 if x.result else -1 for x in outcomes if x.point in kept}
            lengths = tuple(STRETCH * length for length in regression.kernel.lengths)
            kernel = Kernel(lengths, SIGNAL, noise=0.0)
            self._safety = _fit_safety(axes, signs, kernel, CLEAN)
            if min(self._safety.foresights) < SURPRISE:
                fits = [self._safety, _fit_safety(axes, signs, kernel, RAGGED)]
                self._safety = max(fits, key=lambda fit: sum(fit.foresights))
        # The best results often lie at the edge of failure. Backing off further with each failure
        # keeps the search from spending its whole budget just over that edge.
        failures = sum(not own for own in given[SPREAD_OUT:][-RECENT:])
        self._least_sureness = LEAST_SURENESS[min(failures, len(LEAST_SURENESS) - 1)]

    def assess(self, point: Point) -> tuple[float, float]:
        """The log of the chance of success, and how many sds too risky a trial here is, or 0."""
        if self._safety is None:
            return 0.0, 0.0
        mean, sd = self._safety.process.predict(point)
        log_success = log_chance_below(mean / math.hypot(sd, self._safety.blur))
        return log_success, max(self._least_sureness - mean / sd, 0.0)

    def log_success(self, point: Point) -> float:
        return self.assess(point)[0]


class _Safety(NamedTuple):
    """A fit of safety, for one amount of luck."""

    process: GaussianProcess
    blur: float
    foresights: list[float]  # the log of the chance of each outcome, given all the others


def _fit_safety(
    axes: tuple[Axis, ...], signs: dict[Point, int], kernel: Kernel, blur: float
) -> _Safety:
    """Find each outcome's stand-in, as a precision and a precision times a value."""
    points = tuple(signs)
    vectors = list(map(kernel.embedding(axes, points), points))
    # The lower half of the covariance of safety at the points, given the stand-ins so far.
    covariance = [kernel.covariances(v, vectors[: i + 1]) for i, v in enumerate(vectors)]
    precisions, pulls = [LEAST_PRECISION] * len(points), [0.0] * len(points)
    foresights = [0.0] * len(points)
    for _ in range(SWEEPS):
        for i, sign in enumerate(signs.values()):
            column = covariance[i] + [row[i] for row in covariance[i + 1 :]]
            # What all the other outcomes say of safety here.
            variance = 1 / max(1 / column[i] - precisions[i], LEAST_PRECISION)
            mean = variance * (dot(column, pulls) / column[i] - pulls[i])
            # How knowing its sign moves that mean, and what share of the variance it removes.
            spread = math.sqrt(variance + blur * blur)
            z = sign * mean / spread
            excess = mean_excess(z)
            moved = mean + sign * variance / spread * (excess - z)
            removed = min(variance / spread**2 * (excess - z) * excess, MOST_REMOVED)
            precision = max(removed / (1 - removed) / variance, LEAST_PRECISION)
            pulls[i] = moved * (precision + 1 / variance) - mean / variance
            # The changed stand-in changes the covariance by a matrix of rank one.
            change, precisions[i] = precision - precisions[i], precision
            shrink = change / (1 + change * column[i])
            covariance = [
                [entry - share * other for entry, other in zip(row, column, strict=False)]
                for row, share in zip(covariance, [shrink * x for x in column], strict=True)
            ]
            foresights[i] = log_chance_below(z)
    values = tuple(pull / precision for pull, precision in zip(pulls, precisions, strict=True))
    data = Data(axes, points, values, (1,) * len(points), tuple(1 / p for p in precisions))
    return _Safety(GaussianProcess(data, kernel), blur, foresights)

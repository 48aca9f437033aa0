"""Estimates of a metric's true value, with an uncertainty that allows for not knowing the noise.

A few results fit a wiggly function without noise about as well as a smooth one with plenty. The
search may bet on one reading, but a stated uncertainty must not. So a process is fitted for each
of several levels of noise, and each gets a say in proportion to how well it explains the results.
The noisy ones also pull a lucky winner back toward its neighbours.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from .fitting import fit_kernel, log_plausibility, refit_kernel
from .geometry import Point
from .goals import Goal, Observation
from .gp import Data, GaussianProcess, Kernel
from .model import Model, results_of
from .numerics import chance_below, dot
from .parameters import Params, Value
from .space import Placed, Space

MAX_POINTS = 120  # the most distinct settings that estimates are drawn from
# The noise's sd, in scores, and its odds before any result is seen. Experiments are often exact,
# and else often noisy, in the early trials above all, whose results differ little.
NOISE_LEVELS = {0.002: 6, 0.015: 1, 0.04: 1, 0.08: 2, 0.15: 2, 0.25: 3, 0.4: 4, 0.6: 4, 0.9: 3}
LEVEL_WIDTH = 1.4  # each level stands for the noises within about this factor of it
REFIT_STEPS = 3
MAX_REFITTED = 50  # with more points, the length scales hardly depend on the noise
MAX_QUICK = 30  # with more points, a quick ensemble trusts the fitted noise
LEAST_QUICK = 0.05  # less noise than this makes little difference at untried settings
NEGLIGIBLE = 0.002  # a share of the weight
HOPELESS = 12.0  # log odds against a level of noise, past which no further one is tried
COVERAGE = 0.95  # the chance that the truth is within two stated sd
WIDEN = 1.1  # the length scales are guesses too
# What a smooth model takes for noise in a result may be real detail, such as a sharp peak.
# This is the share of it that is, with its sd.
DETAIL, DETAIL_SD = 0.2, 0.35
PATTERN = 0.0  # log odds against pure noise, above which effects are worth stating
HALVINGS = 20


class Estimate(NamedTuple):
    """A true value. It should lie within two `sd` of the `mean` about 19 times in 20."""

    mean: float
    sd: float


class Surrogate:
    """Estimates of one metric, in its own units, from the trials that measured it."""

    def __init__(
        self, space: Space, observations: Sequence[Observation], metric: str, goal: Goal | str
    ) -> None:
        self._space, self._goal = space, Goal.of(goal)
        self._formula = space.formula(self._goal.formula) if self._goal.formula else None
        trials = space.place(observations, {metric: self._goal})
        self._measured = [each for each in trials if each.value(metric) is not None]
        if not self._measured:
            raise ValueError(f"no trial has a result for {metric} yet")
        results = results_of(trials, metric, self._goal)
        self.model = Model(space.axes, results, self._goal, MAX_POINTS)
        self.ensemble = Ensemble(self.model, _plausible_kernels(self.model.at_milestone))

    @property
    def noise(self) -> float:
        """The standard deviation of one measurement, near the best results."""
        return 0.0 if self._formula else self.ensemble.noise(0.5)

    @property
    def noise_range(self) -> tuple[float, float]:
        """The least and the most that the noise may well be."""
        if self._formula:
            return 0.0, 0.0
        return self.ensemble.noise(0.025) / LEVEL_WIDTH, self.ensemble.noise(0.975) * LEVEL_WIDTH

    def mean(self, params: Mapping[str, Value]) -> float:
        """The mean that `predict` gives, far more quickly: for curves and maps."""
        if (exact := self.exact(params)) is not None:
            return exact
        score = self.ensemble.mean_score(self._space.encode(params))
        return self._goal.within_reason(self.model.value(score))

    def predict(self, params: Mapping[str, Value]) -> Estimate:
        """The metric's true value at these settings, and how uncertain that is."""
        if (exact := self.exact(params)) is not None:
            return Estimate(exact, 0.0)
        mean, sd = self.ensemble.estimate(self._space.encode(params))
        return Estimate(self._goal.within_reason(mean), sd)

    def exact(self, params: Mapping[str, Value]) -> float | None:
        """The value of the metric's formula, if it has one and that is defined here."""
        value = self._formula(self._space.backfill(params)) if self._formula else math.nan
        return value if math.isfinite(value) else None

    def best(self, among: Sequence[Placed] = ()) -> tuple[Params, Estimate]:
        """The tried settings with the best estimate: under noise, not always the best result."""
        whole = [each for each in self._measured if not each.stopped]
        modelled = set(self.model.process.data.points)
        trials = among or whole or self._measured
        tried = [each.params for each in [t for t in trials if t.point in modelled] or trials]
        params = max(tried, key=lambda params: self._goal.merit(self.mean(params)))
        return dict(params), self.predict(params)


class Ensemble:
    """A model's data under each plausible level of noise, with weights that sum to 1."""

    def __init__(self, model: Model, kernels: Sequence[Kernel]) -> None:
        self._model = model
        own, data = model.process, model.process.data
        self._processes = [
            own if k == own.kernel else GaussianProcess(data, k, own.trend) for k in kernels
        ]
        self._weights = _weights(self._processes)
        measured = zip(data.points, data.values, data.known_noise, strict=True)
        self._measured = {point: score for point, score, known in measured if not known}

    @classmethod
    def quick(cls, model: Model) -> "Ensemble":
        """For the predictions that come with every suggestion: only more noise is considered."""
        fitted = model.process.kernel
        few = len(model.process.data.points) <= MAX_QUICK
        noisier = [x for x in NOISE_LEVELS if few and x > max(_level(fitted), LEAST_QUICK)]
        return cls(model, [fitted, *(replace(fitted, noise=level**2) for level in noisier)])

    @property
    def likeliest(self) -> GaussianProcess:
        return self._processes[self._weights.index(max(self._weights))]

    def beats_noise(self) -> bool:
        """Whether the results show a pattern, and are not just as well explained by noise alone."""
        return dot(self._weights, (each.evidence() for each in self._processes)) > PATTERN

    def mean_score(self, point: Point) -> float:
        smooth = dot(self._weights, (process.mean(point) for process in self._processes))
        return smooth + DETAIL * self._residual(point, smooth)

    def estimate(self, point: Point) -> Estimate:
        """The sd is half the distance from the mean that takes in the truth with `COVERAGE`."""
        forecasts = []
        for process in self._processes:
            smooth, sd = process.predict(point)
            residual = self._residual(point, smooth)
            forecasts.append(
                (smooth + DETAIL * residual, math.hypot(WIDEN * sd, DETAIL_SD * residual))
            )
        mean = self._model.value(dot(self._weights, (score for score, _ in forecasts)))
        ends = (self._quantile(forecasts, (1 + side * COVERAGE) / 2) for side in (-1, 1))
        return Estimate(mean, max(abs(self._model.value(end) - mean) for end in ends) / 2)

    def noise(self, quantile: float) -> float:
        """The sd of one measurement near the best results, at a quantile of what it may be."""
        below = list(accumulate(self._weights))
        process = self._processes[min(bisect_left(below, quantile), len(below) - 1)]
        return math.sqrt(process.kernel.noise) * self._model.warp.slope

    def _residual(self, point: Point, smooth: float) -> float:
        """How far the result at a point is above a smooth prediction; 0 where there is none."""
        return self._measured.get(point, smooth) - smooth

    def _quantile(self, forecasts: Sequence[tuple[float, float]], share: float) -> float:
        """The score that the truth is below with the given chance, found by bisection."""
        low = min(mean - 4 * sd for mean, sd in forecasts)
        high = max(mean + 4 * sd for mean, sd in forecasts)
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            chances = (chance_below((middle - mean) / sd) for mean, sd in forecasts)
            low, high = (middle, high) if dot(self._weights, chances) < share else (low, middle)
        return middle


@lru_cache(maxsize=32)
def _plausible_kernels(data: Data) -> list[Kernel]:
    """A kernel for each level of noise that the data leave open, the quietest first.

    These are for what is reported, so each level gets the length scales that suit it.
    """
    fitted = GaussianProcess(data, fit_kernel(data))
    levels, own = list(NOISE_LEVELS), list(NOISE_LEVELS).index(_level(fitted.kernel))
    quieter = _vary_noise(fitted, levels[:own][::-1])
    noisier = _vary_noise(fitted, levels[own + 1 :])
    processes = [*quieter[::-1], fitted, *noisier]
    return [p.kernel for p, w in zip(processes, _weights(processes), strict=True) if w > NEGLIGIBLE]


def _vary_noise(start: GaussianProcess, levels: Sequence[float]) -> list[GaussianProcess]:
    """A process for each level in turn, each fitted from the last, until they grow hopeless."""
    data, found = start.data, [start]
    for level in levels:
        kernel = replace(found[-1].kernel, noise=level**2)
        if len(data.points) <= MAX_REFITTED:
            kernel = refit_kernel(data, kernel, REFIT_STEPS)
        found.append(GaussianProcess(data, kernel))
        if log_plausibility(found[-1]) < log_plausibility(start) - HOPELESS:
            break
    return found[1:]


def _level(kernel: Kernel) -> float:
    """The listed level that is nearest to a kernel's noise."""
    return min(NOISE_LEVELS, key=lambda level: abs(math.log(level**2 / kernel.noise)))


def _weights(processes: Sequence[GaussianProcess]) -> list[float]:
    logs = [log_plausibility(p) + math.log(NOISE_LEVELS[_level(p.kernel)]) for p in processes]
    odds = [math.exp(log - max(logs)) for log in logs]
    return [each / sum(odds) for each in odds]

"""Uncertainty that allows for not knowing the noise.

A few results fit a wiggly function without noise about as well as a smooth one with plenty. The
search may bet on one reading, but a stated uncertainty must not. So a process is fitted for each
of several levels of noise, and each gets a say in proportion to how well it explains the results.
The noisy ones also pull a lucky winner back toward its neighbours.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from .fitting import fit_kernel, log_plausibility, refit_kernel
from .geometry import Point
from .gp import Data, GaussianProcess, Kernel
from .linalg import dot
from .model import Model
from .normal import chance_below

# The noise's sd, in scores, and how likely each is before any result is seen.
NOISE_LEVELS = {
    0.002: 3.0,
    0.015: 1.0,
    0.04: 1.0,
    0.08: 1.0,
    0.15: 1.0,
    0.25: 1.0,
    0.4: 1.0,
    0.6: 1.0,
    0.9: 1.0,
}
REFIT_STEPS = 3
MAX_REFITTED = 50  # with more points, the length scales hardly depend on the noise
NEGLIGIBLE = 0.002  # a share of the weight
COVERAGE = 0.96  # the chance that the truth is within two stated sd
PATTERN = 0.0  # log odds against pure noise, above which effects are worth stating
HALVINGS = 20
WIDEN = 1.3  # the kernel is a guess too: unwidened, intervals miss the truth twice too often


class Estimate(NamedTuple):
    """A true value. It should lie within two `sd` of the `mean` about 19 times in 20."""

    mean: float
    sd: float


class Ensemble:
    """A model's data under each plausible level of noise, with weights that sum to 1."""

    def __init__(self, model: Model, refit: bool) -> None:
        self._model = model
        own = model.process
        kernels = _plausible_kernels(model.at_milestone, refit)
        self._processes = [
            own if k == own.kernel else GaussianProcess(own.data, k) for k in kernels
        ]
        self._weights = _weights(self._processes)

    @property
    def likeliest(self) -> GaussianProcess:
        return self._processes[self._weights.index(max(self._weights))]

    def beats_noise(self) -> bool:
        """Whether the results show a pattern, and are not just as well explained by noise alone."""
        return dot(self._weights, (each.evidence() for each in self._processes)) > PATTERN

    def mean_score(self, point: Point) -> float:
        return dot(self._weights, (process.mean(point) for process in self._processes))

    def estimate(self, point: Point) -> Estimate:
        """The sd is half the distance from the mean that takes in the truth with `COVERAGE`."""
        forecasts = [process.predict(point) for process in self._processes]
        centre = dot(self._weights, (mean for mean, _ in forecasts))
        ends = (self._quantile(forecasts, (1 + side * COVERAGE) / 2) for side in (-1, 1))
        mean = self._model.value(centre)
        return Estimate(mean, max(abs(self._model.value(end) - mean) for end in ends) / 2)

    def noise(self, quantile: float) -> float:
        """The sd of one measurement near the best results, at a quantile of what it may be."""
        below = list(accumulate(self._weights))
        process = self._processes[min(bisect_left(below, quantile), len(below) - 1)]
        return math.sqrt(process.kernel.noise) * self._model.warp.slope

    def _quantile(self, forecasts: Sequence[tuple[float, float]], share: float) -> float:
        """The score that the truth is below with the given chance, found by bisection."""
        low = min(mean - 4 * sd for mean, sd in forecasts)
        high = max(mean + 4 * sd for mean, sd in forecasts)
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            chances = (chance_below((middle - mean) / sd / WIDEN) for mean, sd in forecasts)
            low, high = (middle, high) if dot(self._weights, chances) < share else (low, middle)
        return middle


@lru_cache(maxsize=32)
def _plausible_kernels(data: Data, refit: bool) -> list[Kernel]:
    """A kernel for each level of noise that the data leave open, the quietest first."""
    fitted = fit_kernel(data)
    own_level = _level(fitted)
    kernels = {own_level: fitted}
    steps = REFIT_STEPS if refit and len(data.points) <= MAX_REFITTED else 0
    for levels in (
        [x for x in NOISE_LEVELS if x > own_level],
        [x for x in reversed(NOISE_LEVELS) if x < own_level],
    ):
        kernel = fitted
        for level in levels:
            kernel = (
                refit_kernel(data, kernel, level**2, steps)
                if steps
                else replace(fitted, noise=level**2)
            )
            kernels[level] = kernel
    processes = [GaussianProcess(data, kernels[level]) for level in NOISE_LEVELS]
    return [p.kernel for p, w in zip(processes, _weights(processes), strict=True) if w > NEGLIGIBLE]


def _level(kernel: Kernel) -> float:
    """The listed level that is nearest to a kernel's noise."""
    return min(NOISE_LEVELS, key=lambda level: abs(math.log(level**2 / kernel.noise)))


def _weights(processes: Sequence[GaussianProcess]) -> list[float]:
    logs = [log_plausibility(p) + math.log(NOISE_LEVELS[_level(p.kernel)]) for p in processes]
    odds = [math.exp(log - max(logs)) for log in logs]
    return [each / sum(odds) for each in odds]

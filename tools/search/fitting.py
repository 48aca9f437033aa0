"""Fit a kernel: the most probable length scales, signal and noise, given the data and priors.

The unknowns are handled as one list of logs: each length, then the signal, then the noise. They
are found by Newton's method with the "average information" in place of the true curvature, which
costs little more than the gradient and needs only a few steps.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import add, mul, sub
from typing import NamedTuple

from .geometry import Axis, dimensions, distances
from .gp import MIN_NOISE, OFFSET, Data, GaussianProcess, Kernel
from .numerics import cholesky, dot, forward, gram, inverse, solve


class Prior(NamedTuple):
    """A log-normal belief."""

    median: float
    width: float  # the standard deviation of the log


CATEGORY = Prior(2.0, 0.3)  # levels behave much alike, so main effects are learned first
FAMILY = Prior(0.7, 0.5)  # levels that bring parameters of their own have less in common
LENGTH = Prior(0.24, 0.5)  # for one parameter; it grows with the root of their number
SIGNAL = Prior(2.0, 0.8)
ANY_SIGNAL = Prior(1.5, 1.2)  # for estimates, which must allow that the results are mostly noise
NOISE = Prior(0.002, 3.0)  # a search does better by hoping for little noise until it sees more
PINNED = 1e-3  # the width of a prior that leaves no choice
LEVELS_PER_BEND = 6  # whoever lists three levels expects a simple trend across them

MAX_STEPS = 8
LONGEST_STEP = 2.5  # in the log of any unknown
SHORTER_STEPS = (1.0, 0.4, 0.1)  # shares of a step, each tried if the one before overshoots
SMALL_GAIN = 0.05  # in log probability: not worth another step


@lru_cache(maxsize=32)
def fit_kernel(data: Data) -> Kernel:
    priors = [*_length_priors(data.axes), SIGNAL, NOISE]
    return _improve(_Fit(data, priors, [math.log(prior.median) for prior in priors]), MAX_STEPS)


def refit_kernel(data: Data, start: Kernel, steps: int) -> Kernel:
    """The most probable kernel with the noise of `start`, sought in a few steps from there."""
    priors = [*_length_priors(data.axes), ANY_SIGNAL, Prior(start.noise, PINNED)]
    fit = _Fit(data, priors, list(map(math.log, (*start.lengths, start.signal, start.noise))))
    return _improve(fit, steps)


def log_plausibility(process: GaussianProcess) -> float:
    """The log probability of a process's data and kernel, leaving out any belief about noise."""
    kernel = process.kernel
    priors = [*_length_priors(process.data.axes), ANY_SIGNAL]
    logs = map(math.log, (*kernel.lengths, kernel.signal))
    return process.log_likelihood() - math.hypot(*_surprises(logs, priors)) ** 2 / 2


def _improve(fit: "_Fit", steps: int) -> Kernel:
    for _ in range(steps):
        better = next((trial for trial in fit.next_fits() if trial.score > fit.score), fit)
        gain, fit = better.score - fit.score, better
        if gain < SMALL_GAIN:
            break
    return fit.process.kernel


def _surprises(logs: Iterable[float], priors: Sequence[Prior]) -> list[float]:
    """How many of its prior's standard deviations each unknown is from the median."""
    pairs = zip(logs, priors, strict=True)
    return [(log - math.log(prior.median)) / prior.width for log, prior in pairs]


def _length_priors(axes: Sequence[Axis]) -> list[Prior]:
    active = dimensions(axes)
    return [_length_prior(axis, active) for axis in axes]


def _length_prior(axis: Axis, active: float) -> Prior:
    if axis.length:
        return Prior(axis.length, CATEGORY.width if axis.categorical else LENGTH.width)
    if axis.categorical:
        return FAMILY if axis.switch else CATEGORY
    coarse = LEVELS_PER_BEND / axis.size if axis.size else 0.0
    return Prior(max(LENGTH.median * math.sqrt(active * axis.width), coarse), LENGTH.width)


class _Fit:
    """One choice of kernel, with its log posterior probability as `score`."""

    def __init__(self, data: Data, priors: Sequence[Prior], logs: Sequence[float]) -> None:
        self.data, self.priors, self.logs = data, priors, logs
        *lengths, signal, noise = map(math.exp, logs)
        self.process = GaussianProcess(data, Kernel(tuple(lengths), signal, noise))
        self.surprises = _surprises(logs, priors)
        self.score = self.process.log_likelihood() - dot(self.surprises, self.surprises) / 2

    def next_fits(self) -> Iterator["_Fit"]:
        """The fit after a Newton step, then after shorter ones in case that overshoots."""
        step = self._newton_step()
        limit = LONGEST_STEP / max(LONGEST_STEP, *map(abs, step))
        for share in (limit * shorter for shorter in SHORTER_STEPS):
            logs = [log + share * change for log, change in zip(self.logs, step, strict=True)]
            yield _Fit(self.data, self.priors, logs)

    def _newton_step(self) -> list[float]:
        process = self.process
        pulls, traces = zip(*self._derivatives(), strict=True)
        slopes = [(dot(p, process.weights) - t) / 2 for p, t in zip(pulls, traces, strict=True)]
        curvature = gram([[x / math.sqrt(2) for x in forward(process.factor, p)] for p in pulls])
        for index, prior in enumerate(self.priors):
            slopes[index] -= self.surprises[index] / prior.width
            curvature[index][index] += 1 / prior.width**2
        repeats, scatter = self.data.repeats, self.data.scatter / (process.kernel.noise + MIN_NOISE)
        slopes[-1] += (scatter - repeats) / 2
        curvature[-1][-1] += (scatter + repeats) / 4
        return solve(cholesky(curvature), slopes)

    def _derivatives(self) -> Iterator[tuple[list[float], float]]:
        """For each unknown, with D the derivative of K by it: D · weights, and trace(K⁻¹ D)."""
        data, process = self.data, self.process
        kernel, weights, k_inverse = process.kernel, process.weights, inverse(process.factor)

        # For a length, D is this matrix times the squared differences along that axis.
        decay = [
            [kernel.signal * 5 / 3 * (1 + s) * math.exp(-s) for s in distances(v, process.vectors)]
            for v in process.vectors
        ]
        by_weights = [list(map(mul, row, weights)) for row in decay]
        by_inverse = [list(map(mul, *rows)) for rows in zip(decay, k_inverse, strict=True)]
        for index, length in enumerate(kernel.lengths):
            squares = _squared_differences(data, index)
            pull = [total / length**2 for total in map(dot, by_weights, squares)]
            yield pull, 2 * sum(map(dot, by_inverse, squares)) / length**2  # rows are half-length

        # For the signal, D is K less the offset and all noise. For the noise, it is diagonal.
        diagonal = [row[-1] for row in k_inverse]
        noises = [kernel.noise / count for count in data.counts]
        all_noise = list(map(add, noises, data.known_noise))
        offset_pull = OFFSET * sum(weights)
        offset_trace = OFFSET * sum(2 * sum(row) - row[-1] for row in k_inverse)
        rest = map(sub, data.values, map(mul, all_noise, weights))
        yield (
            [value - offset_pull for value in rest],
            len(weights) - dot(all_noise, diagonal) - offset_trace,
        )
        yield list(map(mul, noises, weights)), dot(noises, diagonal)


def _squared_differences(data: Data, index: int) -> list[list[float]]:
    column = [point[index] for point in data.points]
    if data.axes[index].categorical:
        return [[0.0 if a == b else 1.0 for b in column] for a in column]
    return [[(a - b) * (a - b) for b in column] for a in column]

"""A Gaussian process with a Matérn-5/2 kernel and one length scale for each parameter.

Values are expected near zero mean and unit spread, which is the scale that the priors are set on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, repeat
from operator import mul

from .linalg import cholesky, dot, extend, forward, inverse, solve
from .space import Point

T = dict(
    len=0.4,
    lensd=0.7,
    cat=1.1,
    catsd=0.4,
    sig=1.0,
    sigsd=1.0,
    noise=0.005,
    noisesd=2.5,
    off=1.0,
    steps=8,
    lenpow=0.5,
)

ROOT_5 = math.sqrt(5)
MIN_NOISE = 1e-6


@dataclass(frozen=True)
class Data:
    """Distinct points with their mean values. Replicates survive as counts and as scatter."""

    categorical: tuple[bool, ...]
    points: tuple[Point, ...]
    values: tuple[float, ...]
    counts: tuple[int, ...]
    scatter: float  # the sum of squared differences between replicates and their means


@dataclass(frozen=True)
class Kernel:
    lengths: tuple[float, ...]
    signal: float  # the variance of the function
    noise: float  # the variance of one measurement


class Embedding:
    """Turns points into vectors whose plain distance is the distance in length scales.

    Each known level of a category gets an axis, and all others share one more.
    """

    def __init__(
        self, categorical: Sequence[bool], lengths: Sequence[float], known: Sequence[Point]
    ) -> None:
        self._scales = [0.0 if c else 1 / x for c, x in zip(categorical, lengths, strict=True)]
        self._levels: list[tuple[int, dict[float, list[float]], list[float]]] = []
        for index, length in enumerate(lengths):
            if categorical[index]:
                levels = dict.fromkeys(point[index] for point in known)
                axes = range(len(levels) + 1)
                *own, other = ([(i == j) / length / math.sqrt(2) for j in axes] for i in axes)
                self._levels.append((index, dict(zip(levels, own, strict=True)), other))

    def __call__(self, point: Point) -> tuple[float, ...]:
        vector = list(map(mul, point, self._scales))
        for index, own, other in self._levels:
            vector += own.get(point[index], other)
        return tuple(vector)


class GaussianProcess:
    def __init__(self, data: Data, kernel: Kernel) -> None:
        self.kernel = kernel
        self._embed = Embedding(data.categorical, [x / ROOT_5 for x in kernel.lengths], data.points)
        self._vectors: list[tuple[float, ...]] = []
        self._factor: list[list[float]] = []
        self._values: list[float] = []
        for point, value, count in zip(data.points, data.values, data.counts, strict=True):
            self._add(point, value, kernel.noise / count)
        self._weights = solve(self._factor, self._values)

    def suppose(self, point: Point, value: float) -> None:
        """Take a value as known exactly, as a stand-in for a trial that has not finished."""
        self._add(point, value, MIN_NOISE)
        self._weights = solve(self._factor, self._values)

    def mean(self, point: Point) -> float:
        return dot(self._covariances(point), self._weights)

    def predict(self, point: Point) -> tuple[float, float]:
        """The mean and standard deviation of the function at a point, without measurement noise."""
        covariances = self._covariances(point)
        explained = math.hypot(*forward(self._factor, covariances)) ** 2
        variance = self.kernel.signal + T["off"] - explained
        return dot(covariances, self._weights), math.sqrt(max(variance, 1e-12))

    def _add(self, point: Point, value: float, noise: float) -> None:
        self._vectors.append(self._embed(point))
        self._values.append(value)
        row = self._covariances(point)
        row[-1] += noise
        extend(self._factor, row)

    def _covariances(self, point: Point) -> list[float]:
        signal, exp, off = self.kernel.signal, math.exp, T["off"]
        distances = map(math.dist, repeat(self._embed(point)), self._vectors)
        return [off + signal * (1.0 + r + r * r / 3.0) * exp(-r) for r in distances]


@lru_cache(maxsize=32)
def fit_kernel(data: Data) -> Kernel:
    """The most probable kernel, found by Newton steps on the logs of its settings."""
    posterior = _Posterior(data)
    logs = posterior.centres
    score, state = posterior.score(logs)
    for _ in range(T["steps"]):
        step = posterior.newton_step(logs, *state)
        for shrink in (1.0, 0.4, 0.1):
            trial = [x + shrink * change for x, change in zip(logs, step, strict=True)]
            trial_score, trial_state = posterior.score(trial)
            if trial_score > score:
                break
        else:
            break
        gain = trial_score - score
        logs, score, state = trial, trial_score, trial_state
        if gain < 0.05:
            break
    *lengths, signal, noise = map(math.exp, logs)
    return Kernel(tuple(lengths), signal, noise + MIN_NOISE)


class _Posterior:
    """The log probability of kernel settings: the logs of each length, the signal and the noise."""

    def __init__(self, data: Data) -> None:
        self.data = data
        length = T["len"] * (len(data.categorical) / 2) ** T["lenpow"]
        priors = [(T["cat"], T["catsd"]) if c else (length, T["lensd"]) for c in data.categorical]
        priors += [(T["sig"], T["sigsd"]), (T["noise"], T["noisesd"])]
        self.centres = [math.log(median) for median, _ in priors]
        self.precisions = [1 / width**2 for _, width in priors]
        self.repeats = sum(data.counts) - len(data.counts)
        # For each parameter, the squared difference between every two points.
        self.squares = [
            [[float(a != b) if categorical else (a - b) ** 2 for b in column] for a in column]
            for categorical, column in zip(data.categorical, zip(*data.points), strict=True)
        ]

    def score(self, logs):
        *lengths, signal, noise = map(math.exp, logs)
        noise += MIN_NOISE
        model = GaussianProcess(self.data, Kernel(tuple(lengths), signal, noise))
        misfit = dot(model._weights, self.data.values) + 2 * sum(
            math.log(r[-1]) for r in model._factor
        )
        misfit += self.repeats * math.log(noise) + self.data.scatter / noise
        misfit += sum(p * (x - c) ** 2 for x, c, p in zip(logs, self.centres, self.precisions))
        return -misfit / 2, (model,)

    def newton_step(self, logs, model):
        k, w, data = model.kernel, model._weights, self.data
        n = len(w)
        low = inverse(model._factor)
        inv = [row + [low[j][i] for j in range(i + 1, n)] for i, row in enumerate(low)]
        c = k.signal * 5 / 3
        slope = [
            [c * (1.0 + r) * math.exp(-r) for r in map(math.dist, repeat(v), model._vectors)]
            for v in model._vectors
        ]
        sw = [list(map(mul, row, w)) for row in slope]
        si = [list(map(mul, a, b)) for a, b in zip(slope, low)]
        pulls, traces = [], []
        for length, square in zip(k.lengths, self.squares):
            pulls.append([dot(a, b) / length**2 for a, b in zip(sw, square)])
            traces.append(2 * sum(map(dot, si, square)) / length**2)
        noises = [k.noise / count for count in data.counts]
        npull = list(map(mul, noises, w))
        ntrace = dot(noises, (row[-1] for row in low))
        off = T["off"]
        pulls.append([y - a - off * sum(w) for y, a in zip(data.values, npull)])
        traces.append(n - ntrace - off * sum(map(sum, inv)))
        pulls.append(npull)
        traces.append(ntrace)
        grad = [
            (dot(p, w) - t) / 2 - pr * (x - ce)
            for p, t, pr, x, ce in zip(pulls, traces, self.precisions, logs, self.centres)
        ]
        grad[-1] += (data.scatter / k.noise - self.repeats) / 2
        white = [forward(model._factor, p) for p in pulls]
        hess = [[dot(a, b) / 2 for b in white[: i + 1]] for i, a in enumerate(white)]
        for row, p in zip(hess, self.precisions):
            row[-1] += p
        hess[-1][-1] += (data.scatter / k.noise + self.repeats) / 4
        step = solve(cholesky(hess), grad)
        big = max(1.0, max(map(abs, step)) / 2.5)
        return [s / big for s in step]

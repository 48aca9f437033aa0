"""A Gaussian process with a Matérn-5/2 kernel and one length scale for each parameter.

Values should have about zero mean and unit spread. Between points r length scales apart, with
s = √5 r, the covariance is  OFFSET + signal · (1 + s + s²/3) · exp(-s).
"""

import math
from dataclasses import dataclass

from .geometry import Axis, Embedding, Point, Vector, distances
from .linalg import Triangle, dot, extend, forward, solve

OFFSET = 1.0  # the variance of the unknown overall level
MIN_NOISE = 1e-6  # keeps the covariance matrix well away from singular


@dataclass(frozen=True)
class Data:
    """Distinct points with their mean values. Replicates survive as counts and as scatter."""

    axes: tuple[Axis, ...]
    points: tuple[Point, ...]
    values: tuple[float, ...]
    counts: tuple[int, ...]
    scatter: float  # the sum of squared differences between replicates and their means


@dataclass(frozen=True)
class Kernel:
    lengths: tuple[float, ...]
    signal: float  # the variance of the function
    noise: float  # the variance of one measurement


class GaussianProcess:
    def __init__(self, data: Data, kernel: Kernel) -> None:
        self.data, self.kernel = data, kernel
        self._embed = Embedding(data.axes, data.points, [x / math.sqrt(5) for x in kernel.lengths])
        self.vectors: list[Vector] = []  # distances between these are the s of the formula
        self.factor: Triangle = []  # the Cholesky factor of the covariance matrix K
        self._values: list[float] = []
        for point, value, count in zip(data.points, data.values, data.counts, strict=True):
            self._add(point, value, kernel.noise / count)
        self.weights = solve(self.factor, self._values)  # K⁻¹ values

    def __copy__(self) -> "GaussianProcess":
        """A process that can take stand-in results without changing this one."""
        twin = object.__new__(GaussianProcess)
        vars(twin).update(vars(self))
        twin.vectors, twin.factor, twin._values = self.vectors[:], self.factor[:], self._values[:]
        return twin

    def mean(self, point: Point) -> float:
        return dot(self._covariances(point), self.weights)

    def predict(self, point: Point) -> tuple[float, float]:
        """The mean and standard deviation of the function at a point, without measurement noise."""
        covariances = self._covariances(point)
        explained = math.hypot(*forward(self.factor, covariances)) ** 2
        variance = OFFSET + self.kernel.signal - explained
        return dot(covariances, self.weights), math.sqrt(max(variance, 1e-12))

    def suppose(self, point: Point, value: float) -> None:
        """Add a stand-in result for a trial that has none."""
        self._add(point, value, self.kernel.noise)
        self.weights = solve(self.factor, self._values)

    def log_likelihood(self) -> float:
        """The log probability of the values, up to a constant."""
        return -dot(self.weights, self._values) / 2 - sum(math.log(row[-1]) for row in self.factor)

    def evidence(self) -> float:
        """The log odds of this fit against "the values are nothing but noise"."""
        count = len(self._values)
        as_noise = -dot(self._values, self._values) / 2 - math.log1p(count * OFFSET) / 2
        return self.log_likelihood() - as_noise

    def _add(self, point: Point, value: float, noise: float) -> None:
        self.vectors.append(self._embed(point))
        self._values.append(value)
        row = self._covariances(point)
        row[-1] += noise + MIN_NOISE
        extend(self.factor, row)

    def _covariances(self, point: Point) -> list[float]:
        signal, exp = self.kernel.signal, math.exp
        gaps = distances(self._embed(point), self.vectors)
        return [OFFSET + signal * (1.0 + s + s * s / 3.0) * exp(-s) for s in gaps]

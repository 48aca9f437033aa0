"""A Gaussian process with a Matérn-5/2 kernel and one length scale for each parameter.

Values should have about zero mean and unit spread. Between points r length scales apart, with
s = √5 r, the covariance is  OFFSET + signal · (1 + s + s²/3) · exp(-s).

With K the covariance matrix of the data, L its Cholesky factor and k the covariances of a new
point, a prediction needs v = L⁻¹ k: the mean is v · L⁻¹ values, and the variance falls by v · v.
One more data point adds one row to L and one entry to v, which is what makes batches cheap.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import sub

from .geometry import Axis, Embedding, Point, Vector, distances
from .numerics import Triangle, backward, dot, extend, forward

OFFSET = 1.0  # the variance of the unknown overall level
MIN_NOISE = 1e-6  # keeps the covariance matrix well away from singular

Trend = Callable[[Point], float]


@dataclass(frozen=True)
class Data:
    """Distinct points with their mean values. Replicates survive as counts and as scatter."""

    axes: tuple[Axis, ...]
    points: tuple[Point, ...]
    values: tuple[float, ...]
    counts: tuple[int, ...]
    known_noise: tuple[float, ...]  # the variance that each value is known to have, besides noise
    scatter: float = 0.0  # the sum of squared differences between replicates and their means

    @property
    def repeats(self) -> int:
        return sum(self.counts) - len(self.counts)

    def less(self, trend: Trend) -> "Data":
        """What is left of the values when a trend is taken out."""
        return replace(self, values=tuple(map(sub, self.values, map(trend, self.points))))


@dataclass(frozen=True)
class Kernel:
    lengths: tuple[float, ...]
    signal: float  # the variance of the function
    noise: float  # the variance of one measurement

    def embedding(self, axes: Sequence[Axis], known: Sequence[Point]) -> Embedding:
        """Turns points into vectors whose distances are the s of the formula."""
        return Embedding(axes, known, [length / math.sqrt(5) for length in self.lengths])

    def covariances(self, vector: Vector, others: Sequence[Vector]) -> list[float]:
        signal, exp = self.signal, math.exp
        gaps = distances(vector, others)
        return [OFFSET + signal * (1.0 + s + s * s / 3.0) * exp(-s) for s in gaps]


class GaussianProcess:
    """What a kernel and data imply about the function. It can also take stand-in results.

    The `trend` is what the function is expected to be before any data.
    """

    def __init__(self, data: Data, kernel: Kernel, trend: Trend = lambda point: 0.0) -> None:
        self.data, self.kernel, self.trend = data, kernel, trend
        self.embed = kernel.embedding(data.axes, data.points)
        self.vectors: list[Vector] = []
        self.factor: Triangle = []  # L
        for point, count, known in zip(data.points, data.counts, data.known_noise, strict=True):
            self._add_point(point, kernel.noise / count + known)
        self.whitened = forward(self.factor, data.less(trend).values)  # L⁻¹ values

    @cached_property
    def weights(self) -> list[float]:
        """K⁻¹ values, for the data alone."""
        count = len(self.data.points)
        return backward(self.factor[:count], self.whitened[:count])

    def mean(self, point: Point) -> float:
        """The function's mean at a point, from the data alone. Far cheaper than `predict`."""
        vectors = self.vectors[: len(self.weights)]
        covariances = self.kernel.covariances(self.embed(point), vectors)
        return self.trend(point) + dot(covariances, self.weights)

    def predict(self, point: Point) -> tuple[float, float]:
        """The mean and standard deviation of the function at a point, from the data alone."""
        forecast = Forecast(self, point, len(self.data.points))
        return forecast.mean, forecast.sd

    def suppose(self, point: Point, sds_below: float = 0.0) -> float:
        """Add a stand-in result so many sd below the prediction. Returns the predicted mean."""
        self._add_point(point, self.kernel.noise)
        *solved, last = self.factor[-1]
        sd = math.sqrt(max(last * last - self.kernel.noise - MIN_NOISE, 0.0))
        mean = self.trend(point) + dot(solved, self.whitened)
        self.whitened.append(-sds_below * sd / last)
        return mean

    def log_likelihood(self) -> float:
        """The log probability of the data, up to a constant."""
        # Replicates tell of the noise directly: their scatter should be `repeats` times the noise.
        data, noise = self.data, self.kernel.noise + MIN_NOISE
        of_scatter = -(data.repeats * math.log(noise) + data.scatter / noise) / 2
        return self._log_likelihood_of_means() + of_scatter

    def evidence(self) -> float:
        """The log odds of this fit against "the values are nothing but noise"."""
        values = self.data.values
        as_noise = -dot(values, values) / 2 - math.log1p(len(values) * OFFSET) / 2
        return self._log_likelihood_of_means() - as_noise

    def _log_likelihood_of_means(self) -> float:
        count = len(self.data.points)
        misfit = math.hypot(*self.whitened[:count]) ** 2
        return -misfit / 2 - sum(math.log(row[-1]) for row in self.factor[:count])

    def _add_point(self, point: Point, noise: float) -> None:
        self.vectors.append(self.embed(point))
        row = self.kernel.covariances(self.vectors[-1], self.vectors)
        row[-1] += noise + MIN_NOISE
        extend(self.factor, row)


class Forecast:
    """The function's `mean` and `sd` at one point, given the first `rows` results of a process."""

    def __init__(self, process: GaussianProcess, point: Point, rows: int) -> None:
        self._process = process
        self._vector, self._trend = process.embed(point), process.trend(point)
        self._solved: list[float] = []  # v
        self.catch_up(rows)

    def catch_up(self, rows: int | None = None) -> None:
        """Take in the stand-in results that the process has been given since."""
        process, solved = self._process, self._solved
        new = slice(len(solved), rows)
        covariances = process.kernel.covariances(self._vector, process.vectors[new])
        forward(process.factor[new], covariances, solved)
        variance = OFFSET + process.kernel.signal - math.hypot(*solved) ** 2
        self.mean = self._trend + dot(solved, process.whitened)
        self.sd = math.sqrt(max(variance, 1e-12))

"""Estimates of a metric's true value, in its own units."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .goals import Goal, Observation
from .model import Model, results_of
from .parameters import Params, Value
from .space import Space

MAX_POINTS = 120  # the most distinct settings that estimates are drawn from


class Estimate(NamedTuple):
    mean: float
    sd: float


def estimate_of(model: Model, mean: float, sd: float) -> Estimate:
    low, middle, high = map(model.value, (mean - sd, mean, mean + sd))
    return Estimate(middle, abs(high - low) / 2)


class Surrogate:
    """Estimates of one metric, in its own units, from the trials that measured it."""

    def __init__(
        self, space: Space, observations: Sequence[Observation], metric: str, goal: Goal | str
    ) -> None:
        self._space, self._goal = space, Goal.of(goal)
        self._measured = [each for each in observations if each.value(metric) is not None]
        if not self._measured:
            raise ValueError(f"no trial has a result for {metric} yet")
        points = [space.encode(each.params) for each in self._measured]
        results = results_of(self._measured, points, metric, self._goal)
        self.model = Model(space.axes, results, self._goal, MAX_POINTS)

    @property
    def noise(self) -> float:
        """The standard deviation of one measurement, near the best results."""
        return estimate_of(self.model, max(self.model.process.data.values), self.model.noise).sd

    @property
    def noise_range(self) -> tuple[float, float]:
        """The least and the most that the noise may well be."""
        return self.noise, self.noise

    def mean(self, params: Mapping[str, Value]) -> float:
        """A quick estimate without its uncertainty, for curves and maps."""
        return self.model.value(self.model.process.mean(self._space.encode(params)))

    def predict(self, params: Mapping[str, Value]) -> Estimate:
        """The metric's true value at these settings, and how uncertain that is."""
        return estimate_of(self.model, *self.model.process.predict(self._space.encode(params)))

    def best(self, among: Sequence[Observation] = ()) -> tuple[Params, Estimate]:
        """The tried settings with the best estimate: under noise, not always the best result."""
        whole = [each for each in self._measured if not each.stopped]
        modelled = set(self.model.process.data.points)
        tried = [each.params for each in among or whole or self._measured]
        tried = [params for params in tried if self._space.encode(params) in modelled] or tried
        params = max(tried, key=lambda params: self._goal.merit(self.mean(params)))
        return dict(params), self.predict(params)

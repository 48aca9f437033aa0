"""Estimates of a metric's true value, in its own units."""

from collections.abc import Mapping, Sequence

from .goals import Goal, Observation
from .model import Model, results_of
from .parameters import Params, Value
from .space import Space
from .uncertainty import LEVEL_WIDTH, Ensemble, Estimate

MAX_POINTS = 120  # the most distinct settings that estimates are drawn from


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
        self.ensemble = Ensemble.thorough(self.model)

    @property
    def noise(self) -> float:
        """The standard deviation of one measurement, near the best results."""
        return self.ensemble.noise(0.5)

    @property
    def noise_range(self) -> tuple[float, float]:
        """The least and the most that the noise may well be."""
        return self.ensemble.noise(0.025) / LEVEL_WIDTH, self.ensemble.noise(0.975) * LEVEL_WIDTH

    def mean(self, params: Mapping[str, Value]) -> float:
        """The mean that `predict` gives, far more quickly: for curves and maps."""
        score = self.ensemble.mean_score(self._space.encode(params))
        return self._goal.within_reason(self.model.value(score))

    def predict(self, params: Mapping[str, Value]) -> Estimate:
        """The metric's true value at these settings, and how uncertain that is."""
        mean, sd = self.ensemble.estimate(self._space.encode(params))
        return Estimate(self._goal.within_reason(mean), sd)

    def best(self, among: Sequence[Observation] = ()) -> tuple[Params, Estimate]:
        """The tried settings with the best estimate: under noise, not always the best result."""
        whole = [each for each in self._measured if not each.stopped]
        modelled = set(self.model.process.data.points)
        tried = [each.params for each in among or whole or self._measured]
        tried = [params for params in tried if self._space.encode(params) in modelled] or tried
        params = max(tried, key=lambda params: self._goal.merit(self.mean(params)))
        return dict(params), self.predict(params)

"""Each parameter's effect on a metric, found by sweeping it through the fitted model."""

import math
from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import Any

from .geometry import INACTIVE
from .model import Model
from .parameters import Categorical, Parameter, Params, Value
from .space import Space

BACKGROUND = 24  # settings of the other parameters that an effect is averaged over
SURVEY = 200  # draws that they are chosen from, where some parameters are not always active
CURVE_POINTS = 9
FINE_STEPS = 40  # between the two neighbours of a curve's best point
FLAT = 0.02  # the importance below which no trend is claimed
BEND = 0.15  # of a curve's height, by which its middle must pass its ends to be a peak or valley

Curve = list[tuple[Value, float]]  # the mean score at each value


def effects(space: Space, model: Model, leader: Params, limited: bool) -> list[dict[str, Any]]:
    """The effects, most important first. `leader` holds the best settings that are allowed.

    If limits on metrics bind, a curve's best point may break them, so the leader's value is given.
    """
    survey = space.sample(Random(0), SURVEY if space.rules.whens else BACKGROUND)
    sweeps = [_Sweep(space, model, name, [*survey, leader]) for name in space.parameters]
    sweeps = [sweep for sweep in sweeps if sweep.curve]
    total = sum(sweep.variance for sweep in sweeps)
    found = []
    for sweep in sweeps:
        parameter = sweep.parameter
        importance = sweep.variance / total if total > 1e-12 else 0.0
        on_average = sweep.best_value(leader)
        # A level can win on average and yet hold none of the best trials.
        follows_leader = (
            limited or isinstance(parameter, Categorical) or model.goal.ideal is not None
        )
        found.append(
            {
                "name": parameter.name,
                "importance": importance,
                "trend": _trend(
                    parameter, [model.goal.sign * y for _, y in sweep.curve], importance
                ),
                "best": leader.get(parameter.name, on_average) if follows_leader else on_average,
                "best_on_average": on_average,
                "effect": [[value, model.value(score)] for value, score in sweep.curve],
            }
        )
    return sorted(found, key=lambda effect: -effect["importance"])


class _Sweep:
    """One parameter taken through its values, from each of many settings in which it is active."""

    def __init__(self, space: Space, model: Model, name: str, survey: Sequence[Params]) -> None:
        self._space, self._model, self._survey = space, model, survey
        self.parameter = space.parameters[name]
        self._axis = list(space.parameters).index(name)
        self._background = [params for params in survey if name in params][:BACKGROUND]
        values = self._values()
        lines = [[self._score(params, value) for value in values] for params in self._background]
        self.curve: Curve = list(zip(values, map(fmean, zip(*lines, strict=True)), strict=False))
        # The variance along the lines takes in interactions, which their mean would cancel.
        spread = fmean(map(_variance, lines)) if self.curve else 0.0
        self.variance = spread * space.axes[self._axis].share

    def best_value(self, leader: Params) -> Value:
        """Where the curve is best. In mid-range that is located on the line through the leader,
        where trials are dense: the curve itself is coarse, and mostly averages guesses.
        """
        curve, parameter = self.curve, self.parameter
        index = max(range(len(curve)), key=lambda i: self._merit(curve[i][1]))
        if isinstance(parameter, Categorical) or index in (0, len(curve) - 1):
            return curve[index][0]
        through = leader if parameter.name in leader else self._background[0]
        low, high = (parameter.position(curve[i][0]) for i in (index - 1, index + 1))
        values = (parameter.at(low + (high - low) * i / FINE_STEPS) for i in range(FINE_STEPS + 1))
        allowed = [x for x in values if self._space.allows(parameter.name, x)] or [curve[index][0]]
        return max(allowed, key=lambda value: self._merit(self._score(through, value)))

    def _values(self) -> list[Value]:
        """The values to sweep: none that is banned, and no level that is untried."""
        parameter, points = self.parameter, self._model.process.data.points
        tried = {point[self._axis] for point in points}
        if parameter.when and tried == {INACTIVE}:
            return []
        values = parameter.spread(CURVE_POINTS)
        if isinstance(parameter, Categorical):
            values = [level for level in parameter.levels if parameter.position(level) in tried]
        return [value for value in values if self._space.allows(parameter.name, value)]

    def _score(self, params: Params, value: Value) -> float:
        rules, changed = self._space.rules, {**params, self.parameter.name: value}
        if self._space.axes[self._axis].switch:
            changed = self._space.source.complete(changed, Random(repr(params)))
        return self._model.process.mean(rules.encode(changed))

    def _merit(self, score: float) -> float:
        return self._model.goal.merit(self._model.value(score))


def _variance(line: Sequence[float]) -> float:
    return math.dist(line, [fmean(line)] * len(line)) ** 2 / len(line)


def _trend(parameter: Parameter, curve: Sequence[float], importance: float) -> str:
    if importance < FLAT:
        return "flat"
    if isinstance(parameter, Categorical):
        return "levels"
    first, last, height = curve[0], curve[-1], max(curve) - min(curve)
    peak, valley = max(curve) - max(first, last), min(first, last) - min(curve)
    if max(peak, valley) > BEND * height:
        return "peak" if peak >= valley else "valley"
    return "rising" if last > first else "falling"

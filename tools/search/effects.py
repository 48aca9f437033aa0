"""Each parameter's effect on a metric, found by sweeping it through the surrogate."""

import math
from collections.abc import Sequence, Set
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Any

from .gp import GaussianProcess
from .parameters import Categorical, Parameter, Params, Value
from .space import SURVEY, Space
from .surrogate import Surrogate

BACKGROUND = 24  # settings of the other parameters that an effect is averaged over
CURVE_POINTS = 9
FINE_STEPS = 40  # between the two neighbours of a curve's best point
LEAST_ACTIVE = 5  # tried settings in which a parameter must be active to have an effect
MOST_OF_RANGE = 0.7  # once trials span this much of a range, all of it is swept
FLAT = 0.02  # the importance below which no trend is claimed
EARNED = 1.0  # log odds by which a parameter must improve the fit to have an effect
BEND = 0.15  # of a curve's height, by which its middle must pass its ends to be a peak or valley


def effects(
    space: Space, surrogate: Surrogate, tried: Sequence[Params], leader: Params, limited: bool
) -> list[dict[str, Any]]:
    """The effects, most important first. `leader` holds the best settings that are allowed.

    A parameter's best value is the leader's own wherever its curve could mislead: a level can win
    on average and hold none of the best trials, a curve's top can break a limit (if `limited`),
    and a target can be reached in many ways.
    """
    model = surrogate.model
    survey = [*space.sample(Random(0), SURVEY if space.rules.whens else BACKGROUND), leader]
    sweeps = [
        _Sweep(space, surrogate, parameter, survey, tried)
        for name, parameter in space.parameters.items()
        if sum(name in params for params in tried) >= min(LEAST_ACTIVE, len(tried))
    ]
    sweeps = [sweep for sweep in sweeps if sweep.curve]
    needless = _needless(surrogate.ensemble.likeliest, sweeps)
    total = sum(sweep.variance for sweep in sweeps if sweep not in needless)
    stands_out = total > 1e-12 and surrogate.ensemble.beats_noise()
    found = []
    for sweep in sweeps:
        parameter, on_average = sweep.parameter, sweep.best_value(leader)
        importance = sweep.variance / total if stands_out and sweep not in needless else 0.0
        misleads = isinstance(parameter, Categorical) or limited or model.goal.ideal is not None
        heights = [model.goal.sign * score for _, score in sweep.curve]
        found.append(
            {
                "name": parameter.name,
                "importance": importance,
                "trend": _trend(parameter, heights, importance),
                "best": leader.get(parameter.name, on_average) if misleads else on_average,
                "best_on_average": on_average,
                "effect": [[value, model.value(score)] for value, score in sweep.curve],
            }
        )
    return sorted(found, key=lambda effect: -effect["importance"])


def _needless(process: GaussianProcess, sweeps: Sequence["_Sweep"]) -> list["_Sweep"]:
    """Those whose parameter the model can ignore, and still explain the results about as well.

    A fit bends a little along every axis, if only to follow the noise. Parameters are dropped one
    after another, the weakest first, so that of two that moved together one stays.
    """
    needless, total = [], sum(sweep.variance for sweep in sweeps)
    for sweep in sorted(sweeps, key=lambda sweep: sweep.variance):
        # A switch also acts through the parameters that it switches on. A tiny effect is not
        # claimed in any case, and so is not worth the time.
        if sweep.axis.switch or sweep.variance < total * FLAT / 2:
            continue
        kernel, lengths = process.kernel, list(process.kernel.lengths)
        lengths[sweep.index] = math.inf
        rivals = (  # what the parameter explained may have been noise
            GaussianProcess(process.data, replace(kernel, lengths=tuple(lengths), noise=noise))
            for noise in (kernel.noise, kernel.noise + sweep.variance)
        )
        simpler = max(rivals, key=GaussianProcess.log_likelihood)
        if simpler.log_likelihood() > process.log_likelihood() - EARNED:
            process = simpler
            needless.append(sweep)
    return needless


class _Sweep:
    """One parameter taken through its values, from each of many settings in which it is active."""

    def __init__(
        self,
        space: Space,
        surrogate: Surrogate,
        parameter: Parameter,
        survey: Sequence[Params],
        tried: Sequence[Params],
    ) -> None:
        self._space, self._model, self.parameter = space, surrogate.model, parameter
        self._process = surrogate.ensemble.likeliest
        name = parameter.name
        self.index = list(space.parameters).index(name)
        self.axis = space.axes[self.index]
        self._background = [params for params in survey if name in params][:BACKGROUND]
        seen = {params[name] for params in tried if name in params}
        values = [value for value in _explored(parameter, seen) if space.allows(name, value)]
        lines = [[self._score(params, value) for value in values] for params in self._background]
        # The mean score at each value; empty if there is no value, or nowhere that it is active.
        self.curve = list(zip(values, map(fmean, zip(*lines, strict=True)), strict=False))
        # The variance along the lines takes in interactions, which their mean would cancel.
        self.variance = fmean(map(_variance, lines)) * self.axis.share if self.curve else 0.0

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

    def _score(self, params: Params, value: Value) -> float:
        changed = {**params, self.parameter.name: value}
        if self.axis.switch:  # parameters that it switches on get the same values all along a line
            changed = self._space.source.complete(changed, Random(repr(params)))
        return self._process.mean(self._space.rules.encode(changed))

    def _merit(self, score: float) -> float:
        return self._model.goal.merit(self._model.value(score))


def _explored(parameter: Parameter, seen: Set[Value]) -> list[Value]:
    """The values to sweep. Away from those `seen`, a curve would show only the model's prior."""
    if len(seen) == 1 and parameter.size != 1:
        return []
    if isinstance(parameter, Categorical):
        return [level for level in parameter.levels if level in seen]
    if len(seen) <= 2:
        return sorted(seen, key=float)
    positions = [min(max(parameter.position(value), 0.0), 1.0) for value in seen]
    low, width = min(positions), max(positions) - min(positions)
    if width >= MOST_OF_RANGE:
        return parameter.spread(CURVE_POINTS)
    steps = (low + width * i / (CURVE_POINTS - 1) for i in range(CURVE_POINTS))
    return list(dict.fromkeys(map(parameter.at, steps)))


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

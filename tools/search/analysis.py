"""What the trials say so far, as plain data: the best point, each parameter's effect, the noise."""

import math
from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean
from typing import Any

from .geometry import Point
from .parameters import Categorical, Parameter, Value
from .space import Space
from .surrogate import Observation, Surrogate, sign_of

BACKGROUND = 24  # settings of the other parameters that an effect is averaged over
CURVE_POINTS = 9
FINE_STEPS = 40  # between the two neighbours of a curve's highest point
FLAT = 0.02  # the importance below which no trend is claimed


def analyze(
    space: Space, observations: Sequence[Observation], metric: str, goal: str
) -> dict[str, Any]:
    """Summarise all trials for one metric. docs/search.md lists the fields."""
    sign = sign_of(goal)
    values = {i: v for i, o in enumerate(observations) if (v := o.value(metric)) is not None}
    analysis: dict[str, Any] = {
        "metric": metric,
        "results": len(values),
        "failures": len(observations) - len(values),
        "replicates": len(values) - len({space.key(observations[i].params) for i in values}),
        "best": None,
        "estimated_best": None,
        "noise": None,
        "parameters": [],
    }
    if not values:
        return analysis
    surrogate = Surrogate(space, observations, metric, goal)
    index = max(values, key=lambda i: sign * values[i])
    winner = dict(observations[index].params)
    analysis["best"] = {"index": index, "params": winner, "value": values[index]}
    analysis["best"].update(surrogate.predict(winner)._asdict())
    params, estimate = surrogate.best()
    analysis["estimated_best"] = {"params": params, **estimate._asdict()}
    if len(values) >= 3:
        analysis["noise"] = surrogate.noise
        analysis["parameters"] = _effects(space, surrogate, sign, space.encode(params))
    return analysis


def pareto_front(observations: Sequence[Observation], goals: Mapping[str, str]) -> list[int]:
    """The indices of the trials that no other beats in one metric without losing in another."""
    scores = {}
    for index, observation in enumerate(observations):
        values = [(observation.value(metric), sign_of(goal)) for metric, goal in goals.items()]
        if all(value is not None for value, _ in values):
            scores[index] = tuple((value or 0.0) * sign for value, sign in values)
    front: list[int] = []
    for index in sorted(scores, key=scores.__getitem__, reverse=True):  # none beats an earlier one
        if not any(_dominates(scores[other], scores[index]) for other in front):
            front.append(index)
    return sorted(front)


def _dominates(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return a != b and all(x >= y for x, y in zip(a, b, strict=True))


def _effects(space: Space, surrogate: Surrogate, sign: int, best: Point) -> list[dict[str, Any]]:
    """Sweep each parameter through the surrogate, with the others at many settings."""
    background = [space.encode(params) for params in space.sample(Random(0), BACKGROUND)]
    sweeps = [
        _sweep(surrogate, background, axis, parameter)
        for axis, parameter in enumerate(space.parameters.values())
    ]
    total = sum(variance for _, variance in sweeps)
    effects = []
    for axis, parameter in enumerate(space.parameters.values()):
        curve, variance = sweeps[axis]
        importance = variance / total if total > 1e-12 else 0.0
        effects.append(
            {
                "name": parameter.name,
                "importance": importance,
                "trend": _trend(parameter, [sign * score for _, score in curve], importance),
                "best": _top(surrogate, best, axis, parameter, curve),
                "effect": [[x, sign * surrogate.model.warp.result(score)] for x, score in curve],
            }
        )
    return sorted(effects, key=lambda effect: -effect["importance"])


def _sweep(
    surrogate: Surrogate, background: Sequence[Point], axis: int, parameter: Parameter
) -> tuple[list[tuple[Value, float]], float]:
    """The mean score at each value, and the variance caused, interactions included."""
    values = parameter.spread(CURVE_POINTS)
    if isinstance(parameter, Categorical):  # an untried level has no effect to speak of
        tried = {point[axis] for point in surrogate.model.process.data.points}
        values = [x for x in parameter.levels if parameter.position(x) in tried] or values
    positions = [parameter.position(value) for value in values]
    mean = surrogate.model.process.mean
    lines = [[mean((*p[:axis], x, *p[axis + 1 :])) for x in positions] for p in background]
    curve = list(zip(values, map(fmean, zip(*lines, strict=True)), strict=True))
    return curve, fmean(
        math.dist(line, [fmean(line)] * len(line)) ** 2 / len(line) for line in lines
    )


def _top(
    surrogate: Surrogate,
    best: Point,
    axis: int,
    parameter: Parameter,
    curve: Sequence[tuple[Value, float]],
) -> Value:
    """Where a curve is highest. A top in mid-range is located on the line through the best
    settings, where trials are dense: the curve itself is coarse, and mostly averages guesses.
    """
    index = max(range(len(curve)), key=lambda i: curve[i][1])
    if isinstance(parameter, Categorical) or index in (0, len(curve) - 1):
        return curve[index][0]
    low, high = (parameter.position(curve[i][0]) for i in (index - 1, index + 1))
    values = (parameter.at(low + (high - low) * i / FINE_STEPS) for i in range(FINE_STEPS + 1))
    mean = surrogate.model.process.mean
    return max(values, key=lambda x: mean((*best[:axis], parameter.position(x), *best[axis + 1 :])))


def _trend(parameter: Parameter, curve: Sequence[float], importance: float) -> str:
    if importance < FLAT:
        return "flat"
    if isinstance(parameter, Categorical):
        return "levels"
    first, last, height = curve[0], curve[-1], max(curve) - min(curve)
    peak, valley = max(curve) - max(first, last), min(first, last) - min(curve)
    if max(peak, valley) > 0.15 * height:
        return "peak" if peak >= valley else "valley"
    return "rising" if last > first else "falling"

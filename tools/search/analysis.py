"""What the trials say so far, as plain data: the best point, the noise, each parameter's effect."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Any

from .estimates import Surrogate
from .goals import Goal, Goals, Observation, meets_limits, read_goals
from .gp import GaussianProcess
from .parameters import Categorical, Parameter, Params, Value
from .space import SURVEY, Space

RESULTS_FOR_NOISE = 3
RESULTS_FOR_EFFECTS = 8  # distinct settings, at the least
RESULTS_PER_PARAMETER = 2  # fewer cannot tell one parameter's effect from another's
BACKGROUND = 24  # settings of the other parameters that an effect is averaged over
CURVE_POINTS = 9
FINE_STEPS = 40  # between the two neighbours of a curve's best point
LEAST_ACTIVE = 5  # tried settings in which a parameter must be active to have an effect
MOST_OF_RANGE = 0.7  # once trials span this much of a range, all of it is swept
FLAT = 0.02  # the importance below which no trend is claimed
EARNED = 1.0  # log odds by which a parameter must improve the fit to have an effect
BEND = 0.15  # of a curve's height, by which its middle must pass its ends to be a peak or valley
LEVELLINGS = 10  # rounds in which lines with gaps are brought to a common level


def analyze(
    space: Space,
    observations: Sequence[Observation],
    metric: str,
    goal: Goal | str,
    *,
    limits: Goals | None = None,
) -> dict[str, Any]:
    """Summarise all trials for one metric. docs/reference/search.md lists the fields.

    A best trial must meet the limits of `goal`, and those of the other metrics' goals in `limits`.
    """
    goal = Goal.of(goal)
    goals = read_goals({**(limits or {}), metric: goal})
    trials = space.place(observations, goals)
    values = {i: v for i, o in enumerate(trials) if (v := o.value(metric)) is not None}
    settings = dict.fromkeys(space.rules.key(trials[i].params) for i in values)
    tried = list(map(space.params_of, settings))
    analysis: dict[str, Any] = {
        "metric": metric,
        "results": len(values),
        "stopped": sum(trials[i].stopped for i in values),
        "failures": len(trials) - len(values),
        "replicates": len(values) - len(tried),
        "best": None,
        "estimated_best": None,
        "noise": None,
        "noise_range": None,
        "results_needed": max(_settings_needed(space) - len(tried), 0),
        "parameters": [],
    }
    if not values:
        return analysis
    surrogate = Surrogate(space, observations, metric, goal)
    whole = [i for i in values if not trials[i].stopped]
    eligible = [i for i in whole if meets_limits(trials[i], goals)]
    if eligible:
        index = max(eligible, key=lambda i: goal.merit(values[i]))
        winner = dict(trials[index].params)
        analysis["best"] = {"index": index, "params": winner, "value": values[index]}
        analysis["best"].update(surrogate.predict(winner)._asdict())
    # What is recommended must be allowed today, whatever the spec was when it was tried.
    contenders = [trials[i] for i in eligible or whole or values]
    allowed = [each for each in contenders if space.contains(each.params)]
    leader, estimate = surrogate.best(allowed or contenders)
    if eligible:
        analysis["estimated_best"] = {"params": leader, **estimate._asdict()}
    if len(values) >= RESULTS_FOR_NOISE:
        analysis["noise"], analysis["noise_range"] = surrogate.noise, list(surrogate.noise_range)
    # A tiny space is soon all tried, but that does not show its noise.
    if not analysis["results_needed"] and len(values) >= RESULTS_FOR_EFFECTS:
        limited = goal.has_limit or len(eligible) < len(whole)
        analysis["parameters"] = _effects(space, surrogate, tried, space.clip(leader), limited)
    return analysis


def _settings_needed(space: Space) -> int:
    """How many distinct settings must have results before effects mean anything."""
    varied = sum(parameter.size != 1 for parameter in space.parameters.values())
    needed = max(RESULTS_FOR_EFFECTS, RESULTS_PER_PARAMETER * varied + 2)
    return len(space.sample(Random(0), needed))  # a small space has no more to give


def _effects(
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
        self._space, self._surrogate, self.parameter = space, surrogate, parameter
        name = parameter.name
        self.index = list(space.parameters).index(name)
        self.axis = space.axes[self.index]
        self._background = [params for params in survey if name in params][:BACKGROUND]
        seen = [params[name] for params in tried if name in params]
        values = [value for value in _explored(parameter, seen) if space.allows(name, value)]
        lines = [line for params in self._background if (line := self._line(params, values))]
        # The mean score at each value; empty if there is no value, or nowhere that it is active.
        self.curve = [(values[index], score) for index, score in _mean_line(lines).items()]
        # The variance along the lines takes in interactions, which their mean would cancel.
        variances = [_variance(list(line.values())) for line in lines]
        self.variance = fmean(variances) * self.axis.share if lines else 0.0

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
        values = [parameter.at(low + (high - low) * i / FINE_STEPS) for i in range(FINE_STEPS + 1)]
        line = self._line(through, values)
        return values[max(line, key=lambda i: self._merit(line[i]))] if line else curve[index][0]

    def _line(self, params: Params, values: Sequence[Value]) -> dict[int, float]:
        """The scores as the parameter alone is varied, by the index of each value that may be."""
        line, surrogate = {}, self._surrogate
        for index, value in enumerate(values):
            if (varied := self._space.vary(params, {self.parameter.name: value})) is None:
                continue
            if (exact := surrogate.exact(varied)) is not None:
                line[index] = surrogate.model.score(exact)
            else:
                line[index] = surrogate.ensemble.likeliest.mean(self._space.rules.encode(varied))
        return line

    def _merit(self, score: float) -> float:
        model = self._surrogate.model
        return model.goal.merit(model.value(score))


def _mean_line(lines: Sequence[Mapping[int, float]]) -> dict[int, float]:
    """The mean of lines that may have gaps. Each is first levelled with the others, or the gaps
    of a high one would show as dips.
    """
    indices, lifts = sorted({index for line in lines for index in line}), [0.0] * len(lines)
    for _ in range(LEVELLINGS):
        pairs = list(zip(lines, lifts, strict=True))
        mean = {i: fmean(line[i] - lift for line, lift in pairs if i in line) for i in indices}
        lifts = [fmean(score - mean[i] for i, score in line.items()) for line in lines]
    return mean


def _explored(parameter: Parameter, seen: Sequence[Value]) -> list[Value]:
    """The values to sweep. Away from those `seen`, a curve would show only the model's prior."""
    distinct = {parameter.position(value): value for value in seen}
    if len(distinct) == 1 and parameter.size != 1:
        return []
    if isinstance(parameter, Categorical):
        return [level for level in parameter.levels if level in seen]
    if len(distinct) <= 2:
        return sorted(distinct.values())
    positions = [min(max(position, 0.0), 1.0) for position in distinct]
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

"""What the trials say so far, as plain data: the best point, the noise, each parameter's effect."""

from collections.abc import Sequence
from random import Random
from typing import Any

from .effects import effects
from .goals import Goal, Goals, Observation, meets_limits
from .space import Space
from .surrogate import Surrogate

RESULTS_FOR_NOISE = 3
RESULTS_FOR_EFFECTS = 8  # distinct settings, at the least
RESULTS_PER_PARAMETER = 2  # fewer cannot tell one parameter's effect from another's


def analyze(
    space: Space,
    observations: Sequence[Observation],
    metric: str,
    goal: Goal | str,
    *,
    limits: Goals | None = None,
) -> dict[str, Any]:
    """Summarise all trials for one metric. docs/search.md lists the fields.

    A best trial must meet the limits of `goal`, and those of the other metrics' goals in `limits`.
    """
    goal = Goal.of(goal)
    values = {i: v for i, o in enumerate(observations) if (v := o.value(metric)) is not None}
    tried = list(
        map(space.params_of, dict.fromkeys(space.key(observations[i].params) for i in values))
    )
    analysis: dict[str, Any] = {
        "metric": metric,
        "results": len(values),
        "stopped": sum(observations[i].stopped for i in values),
        "failures": len(observations) - len(values),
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
    whole = [i for i in values if not observations[i].stopped]
    eligible = [i for i in whole if meets_limits(observations[i], {**(limits or {}), metric: goal})]
    if eligible:
        index = max(eligible, key=lambda i: goal.merit(values[i]))
        winner = dict(observations[index].params)
        analysis["best"] = {"index": index, "params": winner, "value": values[index]}
        analysis["best"].update(surrogate.predict(winner)._asdict())
    # What is recommended must be allowed today, whatever the spec was when it was tried.
    contenders = [observations[i] for i in eligible or whole or values]
    allowed = [each for each in contenders if space.contains(space.backfill(each.params))]
    leader, estimate = surrogate.best(allowed or contenders)
    if eligible:
        analysis["estimated_best"] = {"params": leader, **estimate._asdict()}
    if len(values) >= RESULTS_FOR_NOISE:
        analysis["noise"], analysis["noise_range"] = surrogate.noise, list(surrogate.noise_range)
    # A tiny space is soon all tried, but that does not show its noise.
    if not analysis["results_needed"] and len(values) >= RESULTS_FOR_EFFECTS:
        limited = goal.has_limit or len(eligible) < len(whole)
        analysis["parameters"] = effects(space, surrogate, tried, space.clip(leader), limited)
    return analysis


def _settings_needed(space: Space) -> int:
    """How many distinct settings must have results before effects mean anything."""
    varied = sum(parameter.size != 1 for parameter in space.parameters.values())
    needed = max(RESULTS_FOR_EFFECTS, RESULTS_PER_PARAMETER * varied + 2)
    return len(space.sample(Random(0), needed))  # a small space has no more to give

"""How far the best result can be trusted, in words that claim no more than is known."""

from collections.abc import Mapping
from typing import Any

from ....tools.search import Estimate
from ..campaign import Campaign
from ..state import Trial
from .phrases import assignments, estimate, number, outcome, plural, with_unit

SURE = 2  # standard deviations, within which the truth lies about 19 times in 20
TOO_WIDE = 0.5  # an interval that covers this share of all results says little
MAX_SAFER = 50  # trials to look through for one that is safely within the limits
KNOWN_WITHIN = 3  # the noise gets a figure once its range is no wider than this factor


def true_value(campaign: Campaign) -> str:
    """What the best trial would give on average, or why that is not known yet."""
    estimates, metric = campaign.estimates, campaign.metric
    if not estimates or not campaign.spread:
        results = plural(len(campaign.ok), "result")
        given = f"{results}, all equally good" if estimates else results
        return f"With {given}, the true {metric} is not known. {_how_to_find_out(campaign)}"
    mean, sd = estimates["best"]["mean"], estimates["best"]["sd"]
    if not is_too_wide(campaign):
        value = with_unit(estimate(mean, sd), campaign.goal.unit)
        return f"The surrogate puts its true {metric} at {value} (one standard deviation)."
    low, high = (within_reason(campaign, mean + side * SURE * sd) for side in (-1, 1))
    ends = " to ".join(number(end, high - low, digits=2) for end in (low, high))
    return (
        f"The results do not yet tell luck from merit: its true {metric} may be anything from "
        f"{with_unit(ends, campaign.goal.unit)}. {_how_to_find_out(campaign)}"
    )


def is_too_wide(campaign: Campaign) -> bool:
    """Whether the estimate of the best trial is missing, or too uncertain to mean much."""
    if not campaign.estimates or not campaign.spread:
        return True
    return bool(2 * SURE * campaign.estimates["best"]["sd"] > TOO_WIDE * campaign.spread)


def within_reason(campaign: Campaign, value: float) -> float:
    """An estimate of the main metric, made no better than the spec says is possible."""
    goal = campaign.goal
    bound = goal.best_possible
    return bound if bound is not None and goal.merit(value) > goal.merit(bound) else value


def _how_to_find_out(campaign: Campaign) -> str:
    experiment = campaign.spec.experiment
    if experiment and experiment.kind == "table":  # a repeat would only read the same row
        return "More trials would narrow that."
    replicates = len(campaign.replicates) + 3
    return f"To find out, repeat the best trial with --confirm {replicates}, or run more trials."


def noise(campaign: Campaign, estimates: Mapping[str, Any]) -> str:
    """How much one measurement varies."""
    low, high = estimates["noise_range"]
    known = high <= KNOWN_WITHIN * low
    size = with_unit(number(estimates["noise"] if known else high, digits=2), campaign.goal.unit)
    return f"The noise of one measurement {'is about' if known else 'may be up to'} {size}."


def rival(campaign: Campaign, estimates: Mapping[str, Any]) -> str:
    """Other settings that the surrogate clearly prefers to the best trial's, if there are any."""
    at_best, top, merit = estimates["best"], estimates["estimated_best"], campaign.goal.merit
    if is_too_wide(campaign) or merit(top["mean"]) - merit(at_best["mean"]) <= at_best["sd"] / 2:
        return ""
    return f"It expects {estimate(top['mean'], top['sd'])} at {assignments(top['params'])}."


def limits_in_doubt(campaign: Campaign) -> list[str]:
    """The limits that the best trial may have met only by luck, and a safer trial if one is."""
    if not (campaign.best and campaign.estimates):
        return []
    sentences = []
    for name, (mean, sd) in _close_calls(campaign, campaign.best).items():
        goal = campaign.spec.metric_details[name]
        value = with_unit(estimate(mean, sd), goal.unit)
        verb = "may be" if goal.allows(mean) else "is probably"
        sentences.append(f"Its true {name}, about {value}, {verb} beyond the limit.")
    for trial in campaign.ranked[:MAX_SAFER] if sentences else ():
        allowed = campaign.meets_limits(trial) and campaign.spec.space.contains(trial["params"])
        if allowed and not _close_calls(campaign, trial):
            return [*sentences, f"Trial {trial['trial']} is safely within, with {outcome(trial)}."]
    return sentences


def _close_calls(campaign: Campaign, trial: Trial) -> dict[str, Estimate]:
    """The estimates of those metrics whose limits a trial's settings do not clearly meet."""
    calls = {}
    for name, goal in campaign.spec.metric_details.items():
        if goal.has_limit:
            mean, sd = calls[name] = campaign.surrogate(name).predict(trial["params"])
            if goal.allows(mean - SURE * sd) and goal.allows(mean + SURE * sd):
                del calls[name]
    return calls


def could_be_noise(campaign: Campaign, difference: float) -> bool:
    """Whether two single measurements of the same thing might differ by this much."""
    if not campaign.estimates:
        return True
    return bool(abs(difference) < SURE * 2**0.5 * campaign.estimates["noise_range"][1])

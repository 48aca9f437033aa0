"""How far a trial's result can be trusted, in words that claim no more than is known.

The surrogate does not know that a yield ends at 0 and at 100, and nor does the spec say so. So no
figure here leaves the range that a metric is known to cover: see `_possible`.
"""

from ....tools.search import Estimate
from ...campaign.phrases import assignments, estimate, number, outcome, plural, with_unit
from ...campaign.state import Trial
from ..view import Campaign

SURE = 2  # standard deviations, within which the truth lies about 19 times in 20
TOO_WIDE = 0.5  # an interval that covers this share of the range of results says little
KNOWN_WITHIN = 3  # the noise gets a figure once its range is no wider than this factor
TIE, LEAD = 0.01, 0.2  # too little to matter: of the range of results, and of an estimate's sd
LUCK = 3  # sds of the least noise that is plausible: a larger lead is not put down to luck
MAX_SAFER = 50  # trials to look through for one that is safely within the limits


def true_value(campaign: Campaign, trial: Trial) -> str:
    """What a trial's settings would give on average, or why that is not known yet."""
    metric = campaign.metric
    if campaign.goal.formula:
        return f"Its {metric} is exact, from the formula."
    if not (found := _estimate(campaign, trial)):
        given = plural(len(campaign.ok), "result")
        given += ", all equally good" if campaign.ok[1:] and not campaign.spread else ""
        return f"With {given}, the true {metric} is not known. {_how_to_find_out(campaign)}"
    if not _is_too_wide(campaign, found):
        value = _in_words(campaign, metric, found)
        return f"The surrogate puts its true {metric} at {value} (one standard deviation)."
    return (
        f"The results do not yet tell luck from merit: its true {metric} may be anything from "
        f"{_interval(campaign, found)}. {_how_to_find_out(campaign)}"
    )


def _interval(campaign: Campaign, found: Estimate) -> str:
    """Such as "62 to 99 %". It says so if the results, and not the doubt, set one of its ends."""
    metric, goal = campaign.metric, campaign.goal
    mean = _possible(campaign, metric, found.mean)
    low, high = (goal.within_reason(mean + side * SURE * found.sd) for side in (-1, 1))
    rounded = [goal.within_reason(float(number(end, high - low, digits=2))) for end in (low, high)]
    ends = [_possible(campaign, metric, end) for end in rounded]
    text = with_unit(" to ".join(number(end, high - low, digits=6) for end in ends), goal.unit)
    return text if ends == rounded else f"{text}, or lie outside the results so far"


def _possible(campaign: Campaign, metric: str, value: float) -> float:
    """The nearest value that a metric surely can have: between two results, or `best_possible`."""
    goal, known = campaign.spec.metrics[metric], campaign.values(metric)
    if goal.best_possible is not None:
        known.append(goal.best_possible)
    return goal.within_reason(min(max(value, min(known)), max(known)))


def _in_words(campaign: Campaign, metric: str, found: Estimate) -> str:
    """Such as "79.1±1.2 %"."""
    text = estimate(_possible(campaign, metric, found.mean), found.sd)
    return with_unit(text, campaign.spec.metrics[metric].unit)


def true_values(campaign: Campaign, trial: Trial) -> str:
    """What a trial's settings would give on average in each measured objective, if known."""
    values = [
        f"{name} at {_in_words(campaign, name, found)}"
        for name, goal in campaign.spec.reported.items()
        if goal.is_objective
        and name in trial["metrics"]
        and (found := _estimate(campaign.led_by(name), trial))
    ]
    text = f"For trial {trial['trial']}, the surrogate puts its true {' and '.join(values)}"
    return f"{text} (one standard deviation)." if values else ""


def noise(campaign: Campaign, trial: Trial) -> str:
    """How much one measurement varies, if the results tell."""
    found, estimates = _estimate(campaign, trial), campaign.estimates
    if not (found and estimates) or _is_too_wide(campaign, found) or campaign.goal.formula:
        return ""
    low, high = estimates["noise_range"]
    verb, size = (
        ("is about", estimates["noise"]) if high <= KNOWN_WITHIN * low else ("may be up to", high)
    )
    amount = with_unit(number(size, digits=2), campaign.goal.unit)
    return f"The noise of one measurement {verb} {amount}."


def recommendation(campaign: Campaign, best: Trial) -> str:
    """The settings with the best estimate, where noise has probably put another trial on top.

    Only repeats tell noise from the fine detail of an exact function. Without any, the sentence
    leaves that question to the user, who knows the experiment.
    """
    found, estimates, merit = _estimate(campaign, best), campaign.estimates, campaign.goal.merit
    if not (found and estimates and (top := estimates["estimated_best"])):
        return ""
    trial = campaign.best_of(each for each in campaign.ok if each["params"] == top["params"])
    if trial is None or not campaign.spec.space.contains(top["params"]):
        return ""
    behind = campaign.score(best) - campaign.score(trial)
    ahead = merit(top["mean"]) - merit(found.mean)
    # Smoothing alone can swap two exact results that are nearly equal.
    is_a_tie = behind <= TIE * campaign.spread and ahead <= LEAD * found.sd
    if is_a_tie or behind > LUCK * estimates["noise_range"][0]:
        return ""
    results = [(campaign.spec.space.key(t["params"]), campaign.score(t)) for t in campaign.ok]
    settings = {key for key, _ in results}
    is_repeated = len(settings) < len(results)
    if is_repeated and len(set(results)) == len(settings):  # every repeat gave the same
        return ""
    value = _in_words(campaign, campaign.metric, Estimate(top["mean"], top["sd"]))
    advice = (
        f"{assignments(top['params'])} (trial {trial['trial']}), which has the best estimate "
        f"of the true {campaign.metric}, {value}."
    )
    if is_repeated:
        return f"Recommended: {advice}"
    return f"If results are exact, keep trial {best['trial']}. Recommended if noisy: {advice}"


def _estimate(campaign: Campaign, trial: Trial) -> Estimate | None:
    """None if the results are too few, or too much alike, to give a scale for any doubt."""
    if not (campaign.estimates and campaign.spread):
        return None
    known = campaign.estimates["best"]
    if known and known["params"] == trial["params"]:  # which saves fitting the surrogate again
        return Estimate(known["mean"], known["sd"])
    return campaign.surrogate(campaign.metric).predict(trial["params"])


def _is_too_wide(campaign: Campaign, found: Estimate) -> bool:
    return 2 * SURE * found.sd > TOO_WIDE * campaign.spread


def _how_to_find_out(campaign: Campaign) -> str:
    experiment = campaign.spec.experiment
    if experiment and experiment.kind == "table":  # a repeat would only read the same row
        return "More trials would narrow that."
    count = len(campaign.replicates) + 3
    return f"To find out, run more trials, or repeat this one at the end with --confirm {count}."


def limits_in_doubt(campaign: Campaign, trial: Trial) -> list[str]:
    """The limits that a trial may have met only by luck, and a safer trial if there is one."""
    sentences = []
    for name, found in _close_calls(campaign, trial).items() if campaign.estimates else ():
        beyond = campaign.spec.metrics[name].shortfall(_possible(campaign, name, found.mean))
        value = _in_words(campaign, name, found)
        verb = "is probably" if beyond > found.sd else "may be"
        sentences.append(f"Its true {name}, about {value}, {verb} beyond the limit.")
    for other in campaign.ranked[:MAX_SAFER] if sentences and not campaign.choices else ():
        allowed = campaign.meets_limits(other) and campaign.spec.space.contains(other["params"])
        if allowed and not _close_calls(campaign, other):
            return [*sentences, f"Trial {other['trial']} is safely within, with {outcome(other)}."]
    return sentences


def _close_calls(campaign: Campaign, trial: Trial) -> dict[str, Estimate]:
    """The estimates of those metrics whose limits a trial's settings do not clearly meet."""
    calls = {}
    for name, goal in campaign.spec.metrics.items():
        if goal.has_limit and not goal.formula:
            found = campaign.surrogate(name).predict(trial["params"])
            if not all(goal.allows(found.mean + side * SURE * found.sd) for side in (-1, 1)):
                calls[name] = found
    return calls


def could_be_noise(campaign: Campaign, difference: float) -> bool:
    """Whether two single measurements of the same thing might differ by this much."""
    if not campaign.estimates:
        return not campaign.goal.formula
    most_noise = campaign.estimates["noise_range"][1]
    return bool(abs(difference) < SURE * most_noise * 2**0.5)  # two noises add as squares

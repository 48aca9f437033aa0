"""A code experiment in words for people: how it stands, and how far to trust that."""

from ..guards import STOP_REASONS
from ..wording.phrases import measurements, number, plural, shorten
from .campaign import CodeCampaign
from .state import CodeTrial

MIN_HOLDOUT_SHARE = 0.25  # of the score's relative gain, below which the two have parted ways
MAX_LISTED = 12  # kept versions
MAX_WARNINGS = 3


def write_conclusion(campaign: CodeCampaign) -> str:
    failed = sum(trial["status"] == "failed" for trial in campaign.budgeted)
    count = plural(len(campaign.budgeted), "trial")
    if failed:
        count += f" ({failed} failed)"
    reason = STOP_REASONS[campaign.state["stop_reason"] or ""]
    return "\n".join([*standing(campaign), f"Stopped after {count}: {reason}."])


def standing(campaign: CodeCampaign) -> list[str]:
    """The best version so far, how it came about, and how far to trust it."""
    if not campaign.kept:
        return [campaign.baseline_problem or "The baseline has not been measured yet."]
    baseline, best = campaign.kept[0], campaign.kept[-1]
    if campaign.best is None:
        lines = [f"No version meets the limits. The baseline has {result(campaign, baseline)}."]
    elif best is baseline:
        lines = [f"No version has beaten the baseline, which has {result(campaign, baseline)}."]
    else:
        lines = [f"Best: trial {best['trial']}, with {result(campaign, best)}."]
        lines.append(f"Baseline: {result(campaign, baseline)}.")
    for trial in campaign.kept[1:][-MAX_LISTED:]:
        value = campaign.score_in_words(trial)
        lines.append(f"Kept trial {trial['trial']} ({value}): {shorten(trial['idea'], 150)}")
    warnings = (holdout_warning(campaign, trial) for trial in campaign.kept)
    return [*lines, *list(filter(None, warnings))[-MAX_WARNINGS:]]


def result(campaign: CodeCampaign, trial: CodeTrial) -> str:
    """A version's metrics, its noise if it has any, and its holdout beside them."""
    text = measurements(trial["metrics"])
    if noise := campaign.noise_of(trial):
        text += f" (a mean; single runs vary by {number(noise, digits=2)})"
    return text + (f"; holdout {measurements(trial['holdout'])}" if trial.get("holdout") else "")


def holdout_warning(campaign: CodeCampaign, trial: CodeTrial) -> str:
    """A warning if the holdout did not share a kept version's gain over the one before it."""
    if error := trial.get("holdout_error"):
        return f"Warning: the holdout failed for trial {trial['trial']}: {error}"
    earlier = campaign.kept[: campaign.state["kept"].index(trial["trial"])]
    before = next((each for each in reversed(earlier) if each.get("holdout")), None)
    if before is None or not trial.get("holdout"):
        return ""
    name, merit = campaign.metric, campaign.goal.merit
    was, now = before["metrics"][name], trial["metrics"][name]
    held_was, held_now = before["holdout"][name], trial["holdout"][name]
    gain, held_gain = merit(now) - merit(was), merit(held_now) - merit(held_was)
    scale = abs(held_was / was) if was and held_was else 1  # the two may differ in size
    # The holdout runs only once, so it is allowed the noise of one run.
    if held_gain >= scale * (MIN_HOLDOUT_SHARE * gain - campaign.noise_of(before)):
        return ""
    return (
        f"Warning: the score and the holdout part ways at trial {trial['trial']}. {name} went from "
        f"{was:.6g} to {now:.6g}, and on the holdout from {held_was:.6g} to {held_now:.6g}. "
        "The edit may fit the evaluator and not the task: read its diff."
    )

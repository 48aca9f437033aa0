"""A code experiment in words for people: its progress, its holdout and its conclusion."""

from collections.abc import Iterator
from pathlib import Path

from ..guards import STOP_REASONS
from ..wording.phrases import measurements, number, plural, shorten
from .campaign import CodeCampaign
from .state import CodeTrial

MIN_HOLDOUT_SHARE = 0.25  # of the score's relative gain, below which the two have parted ways
MAX_LISTED = 12  # kept versions


def write_conclusion(campaign: CodeCampaign) -> str:
    failed = sum(trial["status"] == "failed" for trial in campaign.budgeted)
    count = plural(len(campaign.budgeted), "trial") + f" ({failed} failed)" * bool(failed)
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
    return [*lines, *list(filter(None, warnings))[-3:]]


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
    name, score = campaign.metric, campaign.goal.merit
    was, now = before["metrics"][name], trial["metrics"][name]
    held_was, held_now = before["holdout"][name], trial["holdout"][name]
    scale = abs(held_was / was) if was and held_was else 1  # the two may differ in size
    expected = MIN_HOLDOUT_SHARE * (score(now) - score(was)) - campaign.noise_of(before)
    if score(held_now) - score(held_was) >= scale * expected:
        return ""
    return (
        f"Warning: the score and the holdout part ways at trial {trial['trial']}. {name} went from "
        f"{was:.6g} to {now:.6g}, and on the holdout from {held_was:.6g} to {held_now:.6g}. "
        "The edit may fit the evaluator and not the task: read its diff."
    )


def announcement(
    campaign: CodeCampaign, before: CodeTrial, trial: CodeTrial, folder: Path | None
) -> Iterator[str]:
    """Lines of progress for what one run has changed about a trial."""
    name = f"trial {trial['trial']}" if trial["parent"] else "The baseline"
    if trial["status"] == "failed":
        file = trial["log"]["file"] if "log" in trial else None
        yield f"{name} failed: {trial['error']}" + (
            f" (see {folder / file})" if folder and file else ""
        )
    elif trial["status"] == "ok":
        why = f" → {trial['verdict']}: {trial['why']}" if "why" in trial else ""
        yield f"{name}: {result(campaign, trial)}{why}"
        if trial["verdict"] != "discarded" and (warning := holdout_warning(campaign, trial)):
            yield warning
    elif "duel" in trial and "duel" not in before:
        yield f"{name}: {measurements(trial['metrics'])} seems better; confirming with fresh runs"
    elif not trial["parent"] and len(trial["runs"]) == 1 and not before["runs"]:
        read_from = "".join(f", from the line “{line}”" for line in trial.get("lines", {}).values())
        yield f"{name}: {measurements(trial['metrics'])}{read_from}; repeating it for its noise"

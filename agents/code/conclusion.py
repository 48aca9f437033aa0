"""A code experiment in words for people: how it stands, how far to trust that, and its progress."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from ..campaign.budget import STOP_REASONS
from ..campaign.phrases import measurements, number, plural, shorten
from .state import CodeTrial
from .view import CodeCampaign

MIN_HOLDOUT_SHARE = 0.25  # of the score's relative gain, below which the two have parted ways
MAX_LISTED = 12  # kept versions
MAX_WARNINGS = 3
NOTICE_SECONDS = 30  # of fresh runs, between two lines of progress


def write_conclusion(campaign: CodeCampaign) -> str:
    if not campaign.state["stop_reason"]:  # after a `try`
        return "\n".join(standing(campaign))
    failed = sum(trial["status"] == "failed" for trial in campaign.budgeted)
    count = plural(len(campaign.budgeted), "trial")
    if failed:
        count += f" ({failed} failed)"
    reason = STOP_REASONS[campaign.state["stop_reason"]]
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
        idea = campaign.attempts(trial)[0]["idea"]  # a repair's own says little
        says_more = campaign.is_noisy or trial.get("unread") or "rechecks" in trial
        why = f" ({trial['why']})" if says_more else ""
        lines.append(f"Kept trial {trial['trial']} ({value}): {shorten(idea, 150)}{why}")
    warnings = (holdout_warning(campaign, trial) for trial in campaign.kept)
    return [*lines, *list(filter(None, warnings))[-MAX_WARNINGS:]]


def verdict_on_try(
    campaign: CodeCampaign, trial: CodeTrial, before: CodeCampaign | None, folder: Path
) -> str:
    """What `steploop try` tells whoever edited the files: how they fared, and what to do now."""
    best, name = campaign.kept[-1], f"Trial {trial['trial']}"
    if before and before.kept and trial in before.versions:
        name += " had these very files"
    elif trial["parent"] is None:
        name = "The baseline is recorded as trial 1"
    if trial["status"] == "failed":
        output = "" if trial["cause"] == "holdout" else campaign.output_of(trial).rstrip()
        lines = [output, f"{name}: failed: {trial['error']}."]
    else:
        why = f" → {trial['verdict']}: {trial['why']}" if "why" in trial else ""
        lines = [f"{name}: {result(campaign, trial)}{why}."]
    if trial is not best:
        restore = f"`steploop apply {shlex.quote(str(folder))}` brings back the best version"
        lines.append(f"Do not keep the change: {restore}, trial {best['trial']}.")
    elif trial["parent"] is None:
        lines = [campaign.profile.rstrip(), *lines, "Edit the files, and try again."]
    else:
        lines = [campaign.profile.rstrip(), *lines, "Keep the change."]
    return "\n".join(filter(None, lines))


def result(campaign: CodeCampaign, trial: CodeTrial) -> str:
    """A version's metrics, its noise if it has any, and its holdout beside them."""
    text = measurements(trial["metrics"])
    if noise := campaign.noise_of(trial):
        text += f" (a mean; single runs vary by {number(noise, digits=2)})"
    return text + (f"; holdout {measurements(trial['holdout'])}" if trial.get("holdout") else "")


def holdout_warning(campaign: CodeCampaign, trial: CodeTrial) -> str:
    """A warning if the holdout did not share a kept version's gain over the one before it."""
    if error := trial.get("holdout_error"):  # an earlier release kept such a version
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


def progress_lines(
    campaign: CodeCampaign, before: CodeTrial, trial: CodeTrial, folder: Path | None
) -> Iterator[str]:
    """What one run has changed about a trial. Most repeats change nothing worth a line."""
    is_baseline = trial["parent"] is None
    name = "The baseline" if is_baseline else f"trial {trial['trial']}"
    if trial["status"] == "failed":
        log = trial["log"]["file"] if "log" in trial else None
        where = f" (see {folder / log})" if folder and log else ""
        held = f" The holdout: {trial['holdout_error']}" if "holdout_error" in trial else ""
        yield f"{name} failed: {trial['error']}{'.' + held if held else where}"
    elif trial["status"] == "ok":
        why = f" → {trial['verdict']}: {trial['why']}" if "why" in trial else ""
        yield f"{name}: {result(campaign, trial)}{why}"
        if trial["verdict"] != "discarded" and (warning := holdout_warning(campaign, trial)):
            yield warning
    elif "rechecks" in trial and "rechecks" not in before:
        yield f"{name}: the check failed, perhaps by chance; it must now pass twice in a row"
    elif (pairs := trial.get("confirmation")) and not ("confirmation" in before or "won" in pairs):
        yield f"{name}: {measurements(trial['metrics'])} at first; fresh runs will decide"
    elif _notices_due(trial) > _notices_due(before):
        runs = plural(len(trial["confirmation"]["own_scores"]), "fresh run")
        yield f"{name}: still confirming, with {measurements(trial['metrics'])} after {runs}"
    elif is_baseline and trial["runs"] and not before["runs"]:
        # So that the user can check that the right number was read. Metrics may share a line.
        lines = dict.fromkeys(trial.get("lines", {}).values())
        read_from = "".join(f", from the line “{line}”" for line in lines)
        yield f"{name}: {measurements(trial['metrics'])}{read_from}; repeating it for its noise"


def _notices_due(trial: CodeTrial) -> float:
    pairs = trial.get("confirmation")
    return pairs.get("seconds", 0) // NOTICE_SECONDS if pairs else 0

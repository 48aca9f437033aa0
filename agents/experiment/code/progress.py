"""The lines of progress that a person sees as results come in."""

from collections.abc import Iterator
from pathlib import Path

from ..wording.phrases import measurements
from .campaign import CodeCampaign
from .conclusion import holdout_warning, result
from .state import CodeTrial


def progress_lines(
    campaign: CodeCampaign, before: CodeTrial, trial: CodeTrial, folder: Path | None
) -> Iterator[str]:
    """What one run has changed about a trial. Most repeats change nothing worth a line."""
    is_baseline = trial["parent"] is None
    name = "The baseline" if is_baseline else f"trial {trial['trial']}"
    if trial["status"] == "failed":
        log = trial["log"]["file"] if "log" in trial else None
        where = f" (see {folder / log})" if folder and log else ""
        yield f"{name} failed: {trial['error']}{where}"
    elif trial["status"] == "ok":
        why = f" → {trial['verdict']}: {trial['why']}" if "why" in trial else ""
        yield f"{name}: {result(campaign, trial)}{why}"
        if trial["verdict"] != "discarded" and (warning := holdout_warning(campaign, trial)):
            yield warning
    elif "duel" in trial and "duel" not in before:
        yield f"{name}: {measurements(trial['metrics'])} seems better; confirming with fresh runs"
    elif is_baseline and trial["runs"] and not before["runs"]:
        # So that the user can check that the right number was read. Metrics may share a line.
        lines = dict.fromkeys(trial.get("lines", {}).values())
        read_from = "".join(f", from the line “{line}”" for line in lines)
        yield f"{name}: {measurements(trial['metrics'])}{read_from}; repeating it for its noise"

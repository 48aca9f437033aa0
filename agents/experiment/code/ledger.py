"""The ledger: a capped list of the ideas tried and how each fared, so that none is forgotten."""

from itertools import groupby
from typing import NamedTuple

from ....engine.llm import estimate_tokens
from ..wording.phrases import assignments, clip, number
from .campaign import CodeCampaign
from .state import CodeTrial

MIN_IDEAS = 20  # the latest so many are listed, however little room there is
IDEA_LENGTHS = (40, 28, 22, 18, 15, 12, 9, 6)  # in tokens; the longest that fits is used
MAX_IDEAS = 60


class LedgerLine(NamedTuple):
    label: str  # a trial's number, or a TUNE's range of them
    idea: str
    outcome: str
    was_kept: bool

    def line(self, length: int) -> str:
        return f"{self.label} {clip(self.idea, length)}: {self.outcome}"


def ledger(campaign: CodeCampaign, room: int) -> list[str]:
    """The lines that fit in `room` tokens: the latest ideas, then kept ones, then the rest."""
    entries = _entries(campaign)
    latest = range(max(len(entries) - MIN_IDEAS, 0), len(entries))
    for length in IDEA_LENGTHS:  # shorten the ideas until the latest fit
        lines = {at: entries[at].line(length) for at in latest}
        if (left := room - estimate_tokens("\n".join(lines.values()))) >= 0:
            break
    older = sorted(range(latest.start), key=lambda at: (entries[at].was_kept, at), reverse=True)
    for at in older[: MAX_IDEAS - MIN_IDEAS]:
        line = entries[at].line(length)
        if (left := left - estimate_tokens(line) - 1) < 0:
            break
        lines[at] = line
    return [f"Tried ({campaign.metric}):", *(lines[at] for at in sorted(lines))]


def outcome(campaign: CodeCampaign, trial: CodeTrial) -> str:
    """How a trial fared, in a few words."""
    if trial["status"] == "withdrawn":
        return "rejected by the user"
    if trial["status"] == "failed":
        causes = {
            "timeout": "timed out",
            "check": "failed the check",
            "tampering": "changed a file",
        }
        return causes.get(trial["cause"], "crashed")
    if trial["verdict"] is None:
        return "running"
    value = campaign.score_in_words(trial)
    if trial["verdict"] != "discarded":
        return f"{value} kept"
    if broken := campaign.spec.broken_limits(trial["metrics"]):
        return f"{value} but {broken[0]} {number(trial['metrics'][broken[0]])}"
    return f"{value} {'worse' if trial['why'] == 'worse' else 'no gain'}"


def _entries(campaign: CodeCampaign) -> list[LedgerLine]:
    """One line for each idea. A TUNE is told by its best trial."""
    entries = []
    for _, group in groupby(campaign.versions, key=_tuning_or_number):
        trials = list(group)
        first, last = trials[0], trials[-1]
        results = [trial for trial in trials if trial["metrics"]]
        shown = max(
            results, key=lambda t: (t["verdict"] == "kept", campaign.score(t)), default=last
        )
        label = f"#{first['trial']}" + (f"-{last['trial']}" if last is not first else "")
        idea = first["idea"]
        if first["source"] == "surrogate":
            values = {name: number(float(value)) for name, value in shown["params"].items()}
            idea = f"TUNE, best {assignments(values)}"
        entries.append(
            LedgerLine(label, idea, outcome(campaign, shown), shown["verdict"] == "kept")
        )
    return entries


def _tuning_or_number(trial: CodeTrial) -> object:
    """The trials of one TUNE share a line."""
    return (trial["parent"], *trial["params"]) if trial["params"] else trial["trial"]

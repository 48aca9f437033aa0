"""All that the model sees: instructions, the files once, and a ledger of the ideas tried.

Apart from the objective and the files, everything has a cap, so a call does not grow with the
number of trials. The holdout's results are never read here.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from ...engine import BaseMessage, HumanMessage, SystemMessage
from ...engine.llm import estimate_tokens
from ...tools.errors import InputError
from ..campaign.phrases import assignments, clip, number
from .lineage import STALL, StartingPoint
from .state import CodeTrial, Files
from .view import CodeCampaign

# In tokens, by an estimate that is about a quarter too high on such text.
BESIDE_THE_FILES = 1050
MAX_OBJECTIVE = 1000
MAX_NOTE = 65
MAX_STEERING = 60
MAX_LATEST = 80
MAX_TROUBLE = 165  # an error's tail, or the lines nearest to an edit that did not fit

INSTRUCTIONS = """\
You improve a program, one idea at a time. Each is measured, and kept only if better. Reply with
IDEA: at most 12 words
NOTE: optional, at most 40 words; replaces your note, your only memory
and then edits. Each SEARCH must match once:
FILE
<<<<<<< SEARCH
old lines
=======
new lines
>>>>>>> REPLACE
Or give FILE and its whole new text in a fenced block. Do not guess numbers: for each line \
`NAME = number`, even one just added, you may write
TUNE FILE NAME LOW HIGH [log]
and an optimizer spends 8+ trials on them."""

MIN_IDEAS = 20  # the latest so many are listed, however little room there is
IDEA_LENGTHS = (40, 28, 22, 18, 15, 12, 9, 6)  # in tokens; the longest that fits is used
MAX_IDEAS = 60


MAX_CALL = 8000
MIN_CALL = 1500
ROOM_FOR_REPLY = 500


def room_for_a_call(context_size: int | None) -> int:
    """How many tokens a call may take. Raises InputError if the model's context is too small."""
    room = min(MAX_CALL, context_size - ROOM_FOR_REPLY) if context_size else MAX_CALL
    if room < MIN_CALL:
        raise InputError(
            f"A context of {context_size:,} tokens is too small for a code experiment, which needs "
            f"{MIN_CALL + ROOM_FOR_REPLY:,}. Give the model's real --context-size."
        )
    return room


@dataclass(frozen=True)
class Briefing:
    """Writes the messages of one call."""

    campaign: CodeCampaign
    start: StartingPoint
    context: Files  # shown, and never edited

    def messages(self) -> list[BaseMessage]:
        spec = self.campaign.spec
        aims = "; ".join(each.aim_in_words(name) for name, each in spec.metrics.items())
        rules = f"{INSTRUCTIONS}\nAim: {aims}."
        files = [_shown(f"{path} (read-only)", text) for path, text in self.context.items()]
        files += [_shown(*each) for each in self.campaign.files_of(self.start.trial).items()]
        closing = [*self._guidance(), *self._news(), self._request()]
        room = BESIDE_THE_FILES - estimate_tokens("\n".join([rules, *closing]))
        return [
            SystemMessage(f"{rules}\nTask: {clip(spec.objective, MAX_OBJECTIVE)}"),
            HumanMessage("\n".join([*files, *ledger(self.campaign, room), *closing])),
        ]

    def _guidance(self) -> list[str]:
        """What the user has said, and the model's own note."""
        state = self.campaign.state
        said = [self.campaign.spec.hypothesis, *(each["text"] for each in state["steering"])]
        newest_first = " Earlier: ".join(filter(None, reversed(said)))
        parts = {
            "The user says": clip(newest_first, MAX_STEERING),
            "Your note": clip(state["memo"], MAX_NOTE),
        }
        return [f"{title}: {text}" for title, text in parts.items() if text]

    def _news(self) -> list[str]:
        """Why the last reply came to nothing, or else the error to repair, or the latest result."""
        campaign, is_repair = self.campaign, self.start.purpose == "repair"
        trial = self.start.trial if is_repair else campaign.version(campaign.state["latest"][-1])
        if problem := campaign.state["problem"]:
            refusal = f"Your last reply was not run: {_within_cap(problem.splitlines())}"
            return [_failure(trial), refusal] if is_repair else [refusal]
        if trial["status"] == "failed":
            tail = _within_cap(trial.get("output_tail", "").splitlines(), from_the_end=True)
            return [_failure(trial), f"Its output ends:\n{tail}"] if tail else [_failure(trial)]
        details = {name: number(value) for name, value in trial["metrics"].items()}
        del details[campaign.metric]
        seen = clip(assignments(details | trial["observations"]), MAX_LATEST)
        return [f"Latest: #{trial['trial']} {outcome(campaign, trial)}. {seen}".rstrip()]

    def _request(self) -> str:
        """The last line: how the best version stands, and what is asked for now."""
        campaign, shown = self.campaign, self.start.trial
        best = campaign.kept[-1]
        standing = f"#{best['trial']} with {campaign.score_in_words(best)}"
        if campaign.is_noisy:
            standing += f" (noise {number(campaign.noise_of(best), digits=2)})"
        if broken := campaign.spec.broken_limits(best["metrics"]):
            standing += f", but it breaks the limit on {', '.join(broken)}"
        if timeout := campaign.spec.experiment and campaign.spec.experiment.timeout:
            standing += f". It runs {number(best['seconds'], digits=2)} s; the limit is {timeout:g}"
        asks = {
            "improve": "Give the next idea.",
            "repair": "Repair it.",
            "break a stall": f"{STALL}+ ideas gained nothing: try a different kind of idea.",
        }
        left = campaign.spec.budget.trials - len(campaign.budgeted)
        whose = "the best" if shown is best else f"#{shown['trial']}, not the best"
        return (
            f"Best: {standing}. Trials left: {left}. The files above are those of {whose}. "
            + asks[self.start.purpose]
        )


def _shown(heading: str, text: str) -> str:
    """A file verbatim, in a fence that nothing inside it can close."""
    fence = "```"
    while fence in text:
        fence += "`"
    body = text.removeprefix("\ufeff").removesuffix("\n")
    return f"{heading}\n{fence}\n{body}\n{fence}"


def _failure(trial: CodeTrial) -> str:
    return f"#{trial['trial']} failed: {clip(trial['error'], MAX_LATEST // 2)}"


def _within_cap(lines: list[str], from_the_end: bool = False) -> str:
    """As many whole lines as fit, with their indentation."""
    kept: list[str] = []
    room = MAX_TROUBLE
    for line in reversed(lines) if from_the_end else lines:
        if (size := estimate_tokens(line) + 1) > room:
            kept = kept or [clip(line, room)]
            break
        kept.append(line)
        room -= size
    return "\n".join(reversed(kept) if from_the_end else kept)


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

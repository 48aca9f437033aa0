"""All that the model sees: instructions, the code, the user's words, and how its ideas fared.

Each part but the user's words has a cap, so a call grows neither with the project nor with the
number of trials. What changes least comes first, for providers' caches. The holdout's results are
never read here.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, groupby, islice
from math import inf
from typing import NamedTuple

from ...engine import BaseMessage, HumanMessage, SystemMessage
from ...engine.llm import count_tokens, estimate_tokens
from ..campaign.phrases import assignments, clip, number
from .lab import EXCERPT_PART, excerpt
from .lineage import STALL, StartingPoint
from .outline import outline
from .patch import patch_between
from .project import Project
from .reading import MAX_OUTLINE, MAX_READING_CALLS, Reader, fenced, first_lines, reading_so_far
from .state import CodeTrial
from .view import CodeCampaign

# In tokens. The passages of a large project get all that the other parts leave of a call.
MAX_CALL = 7900
MIN_CONTEXT = 2000
ROOM_FOR_REPLY = 500
MAX_OUTPUT = 1500
MAX_PROFILE = 600
MAX_DIFFS = 600
MAX_LEDGER = 600
MAX_PROBLEM = 300
MAX_SENTENCE = 150  # a note or an error; by the estimate, which `clip` uses
# Files are shown whole up to here. The estimate is half too high on code, so it is about 4,000.
MAX_WHOLE = 6000

MAX_NEAR_MISSES = 3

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
Or give FILE and its whole new text in a fenced block; that adds a file too, but only SEARCH \
removes code. Never let a comment stand for code: where you rewrite, put comments at the ends of \
new lines. Do not guess numbers: for each line `NAME = number`, even one just added, you may write
TUNE FILE NAME LOW HIGH [log]
and an optimizer spends 8+ trials on them."""

HOW_TO_READ = """\
The project is too large to show. In place of an edit, or beside one, give any number of lines
FIND exact text
READ FILE NAME
where NAME is a Python definition such as Class.method, a range such as 120-180, or nothing. READ \
of a folder gives its outline. Answers stay in view, up to date, until newer ones need the room. \
Each reply costs a call, so ask for all that you need at once. Outline:"""

MIN_IDEAS = 20  # the latest so many are listed, however little room there is
IDEA_LENGTHS = (40, 28, 22, 18, 15, 12, 9, 6)  # in tokens; the longest that fits is used
MAX_IDEAS = 60


@dataclass(frozen=True)
class Briefing:
    """Writes the messages of one call."""

    campaign: CodeCampaign
    start: StartingPoint
    project: Project
    context_size: int | None  # the model's

    @cached_property
    def reader(self) -> Reader:
        files = self.project.context | self.campaign.files_of(self.start.trial)
        return Reader(self.campaign, self.start.trial, files, self.project.context.keys())

    def may_add(self, path: str) -> bool:
        return self.project.may_add(self.campaign.code, path)

    def messages(self) -> list[BaseMessage]:
        profile = self._profile()
        feedback = [*ledger(self.campaign, self._cap(MAX_LEDGER)), *self._diffs()]
        feedback += [*self._undone(), *self._news(), *self._note(), self._request()]
        used = count_tokens("\n".join([self._rules, *profile, *feedback]))
        if files := self._whole_files(used):
            parts = [*files, *profile, *feedback]
        else:
            parts = [HOW_TO_READ, *outline(self.reader.files, self._cap(MAX_OUTLINE))]
            feedback.append(self._reading_left())
            used += count_tokens("\n".join([*parts, feedback[-1]]))
            parts += [*profile, *self.reader.show(self._room - used), *feedback]
        return [SystemMessage(self._rules), HumanMessage("\n".join(parts))]

    @cached_property
    def _rules(self) -> str:
        """The instructions, and all that the user has said, which is never cut."""
        spec, steering = self.campaign.spec, self.campaign.state["steering"]
        aims = "; ".join(each.aim_in_words(name) for name, each in spec.metrics.items())
        assert spec.code
        lines = [INSTRUCTIONS, f"Editable: {clip(' '.join(spec.code.files), MAX_SENTENCE)}"]
        lines += [f"Aim: {aims}.", f"Task: {spec.objective}"]
        said = [spec.hypothesis, *(each["text"] for each in steering)]
        newest_first = " Earlier: ".join(dict.fromkeys(filter(None, reversed(said))))
        return "\n".join([*lines, f"The user says: {newest_first}"] if newest_first else lines)

    @cached_property
    def _room(self) -> int:
        """The tokens of this call. It grows only if the user's words would take over half."""
        wanted = max(MAX_CALL, count_tokens(self._rules) + MAX_CALL // 2)
        return min(wanted, self.context_size - ROOM_FOR_REPLY) if self.context_size else wanted

    def _cap(self, tokens: int) -> int:
        """A part's cap. All shrink alike for a small context, or for many words of the user's."""
        spare = self._room - count_tokens(self._rules)
        return max(min(tokens, tokens * spare // (MAX_CALL - 500)), 30)

    def _whole_files(self, used: int) -> list[str]:
        """Every file, if the project is small enough. Otherwise none."""
        files = self.reader.files
        if sum(map(len, files.values())) > 10 * MAX_WHOLE:  # no need to count
            return []
        blocks = [fenced(self.reader.heading(path), text) for path, text in files.items()]
        text = "\n".join(blocks)
        fits = used + count_tokens(text) + ROOM_FOR_REPLY <= (self.context_size or inf)
        return blocks if fits and estimate_tokens(text) <= MAX_WHOLE else []

    def _profile(self) -> list[str]:
        lines = [line for line in self.campaign.profile.splitlines() if line.strip()]
        shown = "\n".join(first_lines(lines, self._cap(MAX_PROFILE)))
        return [fenced("The profile of the best version begins:", shown)] if shown else []

    def _diffs(self) -> list[str]:
        """The edit that is to be repaired, or else those of the near misses."""
        campaign, shown = self.campaign, self.start.trial
        if self.start.purpose == "repair":
            trials, title = [shown], "The edit to repair"
        else:
            # A TUNE's trials differ only in numbers, which the ledger has.
            untuned = (trial for trial in campaign.near_misses if not trial["params"])
            trials = list(islice(filterfalse(self._is_built_in, untuned), MAX_NEAR_MISSES))
            title = "A near miss, which you may build into an idea"
        blocks, room = [], self._cap(MAX_DIFFS)
        for at, trial in enumerate(trials):
            base = campaign.base_of(trial)
            patch = patch_between(campaign.files_of(base), campaign.files_of(trial), context=1)
            lines = [line for line in patch.splitlines() if not line.startswith("--- ")]
            kept = first_lines(lines, max(room // (len(trials) - at) - 30, 10))
            text = "\n".join(kept if kept == lines else [*kept, "[...]"])
            blocks.append(fenced(f"{title}: #{trial['trial']}, on #{base['trial']}", text))
            room -= count_tokens(blocks[-1])
        return blocks

    def _is_built_in(self, trial: CodeTrial) -> bool:
        """Whether the version that is shown already has the lines that a trial added or removed."""

        def lines(version: CodeTrial) -> Counter[str]:
            return Counter("\n".join(self.campaign.files_of(version).values()).splitlines())

        base, own, shown = map(lines, (self.campaign.base_of(trial), trial, self.start.trial))
        is_within = own - base <= shown - base and base - own <= base - shown
        return is_within if own != base else trial is self.start.trial  # it may only move lines

    def _undone(self) -> list[str]:
        """The latest keeps that the user has taken back."""
        undone = [each for each in self.campaign.versions if each.get("undone") == each["trial"]]
        return [
            f"The user discarded #{each['trial']} ({clip(each['idea'], 30)}) and all that was "
            "built on it. Do not bring it back."
            for each in undone[-3:]
        ]

    def _news(self) -> list[str]:
        """The error to repair or else the latest result, and why the last reply came to nothing."""
        campaign, trial = self.campaign, self.start.trial
        if self.start.purpose != "repair":
            trial = campaign.version(campaign.state["latest"][-1])
        if trial["status"] == "failed":
            lines = [f"#{trial['trial']} failed: {clip(trial['error'], MAX_SENTENCE)}"]
        else:
            others = {k: number(v) for k, v in trial["metrics"].items() if k != campaign.metric}
            seen = clip(assignments(others | trial["observations"]), MAX_SENTENCE)
            says_more = "confirmation" in trial or trial.get("unread")
            why = f" ({trial['why']})" if says_more and "why" in trial else ""
            lines = [f"Latest: #{trial['trial']} {outcome(campaign, trial)}{why}. {seen}".rstrip()]
        if output := campaign.output_of(trial).strip():
            lines.append(fenced("Its output:", _shortened(output, self._cap(MAX_OUTPUT))))
        if problem := campaign.state["problem"]:
            told = "\n".join(first_lines(problem.splitlines(), self._cap(MAX_PROBLEM)))
            lines.append(f"Your last reply was not run: {told}")
        return lines

    def _note(self) -> list[str]:
        note = self.campaign.state["memo"]
        return [f"Your note: {clip(note, MAX_SENTENCE)}"] if note else []

    def _reading_left(self) -> str:
        reading = reading_so_far(self.campaign)
        purpose = f"You were reading for: {clip(reading['idea'], 60)}. " if reading["idea"] else ""
        left = MAX_READING_CALLS - reading["calls"]
        return purpose + (f"Replies left for reading: {left}." if left > 0 else "Now give an edit.")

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
        if campaign.may_check_again(shown):
            asks["repair"] += " If the check failed by chance, replace one line by itself."
        left = campaign.spec.budget.trials - len(campaign.budgeted)
        whose = "the best" if shown is best else f"#{shown['trial']}, not the best"
        return (
            f"Best: {standing}. Trials left: {left}. The files above are those of {whose}. "
            + asks[self.start.purpose]
        )


def _shortened(output: str, room: int) -> str:
    """An output's start, first error and end, in `room` tokens."""
    part = EXCERPT_PART
    while count_tokens(shown := excerpt(output, part)) > room and part > 10:
        part = part * 9 // 10
    return shown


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
        if (left := room - count_tokens("\n".join(lines.values()))) >= 0:
            break
    older = sorted(range(latest.start), key=lambda at: (entries[at].was_kept, at), reverse=True)
    for at in older[: MAX_IDEAS - MIN_IDEAS]:
        line = entries[at].line(length)
        if (left := left - count_tokens(line) - 1) < 0:
            break
        lines[at] = line
    return [f"Tried ({campaign.metric}):", *(lines[at] for at in sorted(lines))]


def outcome(campaign: CodeCampaign, trial: CodeTrial) -> str:
    """How a trial fared, in a few words."""
    if trial["status"] == "withdrawn":
        return "rejected by the user"
    if "undone" in trial:
        return "discarded by the user"
    if trial["status"] == "failed":
        causes = {
            "timeout": "timed out",
            "check": "failed the check",
            "build": "failed to build",
            "holdout": "failed on other data",
            "printed_twice": "printed the metric twice",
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
    return f"{value} {'worse' if trial['why'].startswith('worse') else 'no gain'}"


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

"""All that the model sees: instructions, the files once, and a record of the campaign.

Apart from the objective and the files, everything has a cap, so a call does not grow with the
number of trials. The holdout's results are never read here.
"""

from dataclasses import dataclass

from ....engine import BaseMessage, HumanMessage, SystemMessage
from ....engine.llm import estimate_tokens
from ..wording.phrases import assignments, clip, number
from .campaign import CodeCampaign
from .ledger import ledger, outcome
from .lineage import STALL, StartingPoint
from .state import CodeTrial, Files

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


@dataclass(frozen=True)
class Briefing:
    """Writes the messages of one call."""

    campaign: CodeCampaign
    start: StartingPoint
    context: Files  # shown, and never edited

    def messages(self) -> list[BaseMessage]:
        spec = self.campaign.spec
        aims = "; ".join(each.aim_in_words(name) for name, each in spec.metric_details.items())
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

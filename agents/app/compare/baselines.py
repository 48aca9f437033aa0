"""The baselines: a conventional agent, whose memory is the conversation so far.

It gets the briefing's own instructions, rows of results and closing question, and it is as lean as
such an agent can be: past replies carry no empty fields, and old questions and logs are dropped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....engine import AIMessage, BaseMessage, HumanMessage, SystemMessage
from ....engine.llm.values import to_json
from ....tools.search import Candidate
from ...campaign.state import DESIGN_RUN, FORMULATE_HYPOTHESIS, CompletedDecision
from ...campaign.view import BaseCampaign
from ...experiment.planning.briefing import from_the_user, instructions, question
from ...experiment.planning.evidence import trial_row
from ...experiment.session import Situation
from ...experiment.view import Campaign


@dataclass(frozen=True)
class Turn:
    """One exchange of the conversation."""

    reply: str | None  # None where the model did not decide
    result: str


class Conversation:
    """A prompter that sends the last `window` turns, or all of them."""

    def __init__(self, window: int | None = None) -> None:
        self.window = window
        self._turns: list[Turn] = []  # one for each step, never reworded, so that caches can hit
        self._offered: Sequence[Candidate] = ()

    def __call__(self, situation: Situation) -> list[BaseMessage]:
        campaign = situation.campaign
        for step in campaign.state["steps"][len(self._turns) :]:
            reply = None if step["by"] != "model" else as_reply(step, self._offered)
            self._turns.append(Turn(reply, _result(campaign, step)))
        self._offered = situation.candidates
        kept = self._turns
        if self.window and len(kept) > self.window:
            oldest, *rest = kept[-self.window :]
            kept = [replace(oldest, reply=None), *rest]  # its result opens the conversation
        return _messages(situation, kept)

    def calls_without_best(self, campaign: BaseCampaign) -> int:
        """How many calls were made after the best trial so far had slid out of the window."""
        calls, best, found_at = 0, None, 0
        for index, step in enumerate(campaign.state["steps"]):
            if self.window and best and index - found_at > self.window:
                calls += len(step.get("calls", []))
            if "trial" in step:
                trial = campaign.trial(step["trial"])
                if campaign.best_of([trial, best or trial]) is trial:
                    best, found_at = trial, index
        return calls


def as_reply(decision: Mapping[str, Any], offered: Sequence[Candidate]) -> str:
    """The shortest JSON with which a model makes this decision, which has at most one run."""
    given = {**decision, **decision.get("runs", [{}])[0], "note": decision.get("memo")}
    settings = [candidate.params for candidate in offered]
    if decision["action"] == DESIGN_RUN and given["params"] in settings:
        given["candidate"] = settings.index(given.pop("params")) + 1
    names = (
        "action",
        "reason",
        "candidate",
        "params",
        "query",
        "hypothesis",
        "tool",
        "args",
        "note",
    )
    return to_json({name: given[name] for name in names if given.get(name)})


def _result(campaign: Campaign, step: CompletedDecision) -> str:
    if "trial" in step:
        result = trial_row(campaign, campaign.trial(step["trial"]))
    elif step["action"] == FORMULATE_HYPOTHESIS:
        result = "Recorded."  # the reply already holds the text
    else:
        result = step["result"]
    return f"{step['note']}\n{result}" if "note" in step else result


def _messages(situation: Situation, turns: list[Turn]) -> list[BaseMessage]:
    """The user speaks first and last, and the roles alternate, as many servers require."""
    campaign = situation.campaign
    messages: list[BaseMessage] = [SystemMessage(instructions(situation))]
    unsent = from_the_user(campaign)
    for turn in turns:
        if turn.reply:
            messages += [HumanMessage("\n".join(unsent) or "Begin."), AIMessage(turn.reply)]
            unsent = []
        unsent.append(turn.result)
    log = [f"Log: {trial['log']['digest']}" for trial in campaign.finished[-1:] if "log" in trial]
    return [*messages, HumanMessage("\n".join([*unsent, *log, question(situation)]))]

"""Ask the model for a decision. It advises: code checks what it says, and may overrule it."""

from typing import TYPE_CHECKING, Any

from ....engine import AIMessage, BaseMessage, HumanMessage
from ....engine.llm import ChatModel, ModelError, ReplyError
from ....tools.errors import InputError
from ....tools.search import Params, Space
from .. import guards
from ..campaign import Campaign
from ..spending import call_of
from ..state import Call, Decision
from ..wording.phrases import shorten
from .briefing import Prompter, Situation
from .builtin import run_candidate

if TYPE_CHECKING:
    from .reply import Reply

MAX_TEXT = 500  # characters of a reason, query or hypothesis that are kept


class Refused(Exception):
    """A sound reply that a guard does not allow. Asking again would only spend tokens."""


class Advisor:
    def __init__(self, model: ChatModel, space: Space, prompter: Prompter) -> None:
        from .reply import reply_type

        self._model = model.with_structured_output(reply_type(space), include_raw=True, reasks=0)
        self._prompter = prompter

    def decide(self, situation: Situation, calls: list[Call]) -> Decision:
        """An unusable reply is re-asked once, then replaced by the surrogate's candidate.

        Each call's usage is added to `calls`, so that it counts even if the next call raises.
        """
        messages = self._prompter(situation)
        problems: list[str] = []
        while len(problems) < guards.attempts(situation.campaign):
            try:
                decision = _read(self._ask(messages, calls), situation)
            except Refused as refusal:
                problems.append(str(refusal))
                break
            except (InputError, ReplyError) as error:
                problems.append(shorten(str(error), 300))
                retry = f"Your reply was not usable: {problems[-1]} Decide again."
                messages = [*messages[:-1], HumanMessage(f"{messages[-1].text}\n{retry}")]
            else:
                return {**decision, "note": f"re-asked: {problems[0]}"} if problems else decision
        replacement = run_candidate(situation, by="guard")
        return {**replacement, "note": f"replaced: {'; then '.join(dict.fromkeys(problems))}"}

    def _ask(self, messages: list[BaseMessage], calls: list[Call]) -> "Reply":
        try:
            answer = self._model.invoke(messages)
        except ModelError as error:
            if isinstance(error, ReplyError) or error.usage["total_tokens"]:
                calls.append(call_of(error.usage))
            raise
        raw: AIMessage = answer["raw"]
        calls.append(call_of(raw.usage_metadata or {}))
        if answer["parsing_error"]:
            raise answer["parsing_error"]
        reply: Reply = answer["parsed"]
        return reply


def check_proposal(campaign: Campaign, proposal: dict[str, Any]) -> Params:
    """Round settings to the grid, or raise InputError if they are forbidden or a repeat."""
    space = campaign.spec.space
    params = space.clean(proposal)
    for trial in campaign.trials:
        if trial["params"] == params:
            raise InputError(f"those settings repeat trial {trial['trial']}")
    if params in campaign.rejected:
        raise InputError("those settings were rejected before")
    return params


def _read(reply: "Reply", situation: Situation) -> Decision:
    campaign = situation.campaign
    decision = Decision(action=reply.action, reason=shorten(reply.reason, MAX_TEXT), by="model")
    proposal = {name: value for name, value in (reply.params or {}).items() if value is not None}
    if reply.action == "DESIGN_RUN":
        return _read_run(decision, proposal, reply.candidate, situation)
    if reply.action == "FINISH":
        if objection := guards.finish_objection(campaign):
            raise Refused(f"FINISH was refused, as {objection}")
    elif guards.must_experiment(campaign):
        raise Refused(f"{reply.action} was refused, as an experiment was due")
    elif reply.action == "SEARCH":
        decision["query"] = _required(reply.query, "SEARCH needs a query")
    elif reply.action == "FORMULATE_HYPOTHESIS":
        decision["hypothesis"] = _required(reply.hypothesis or reply.reason, "give a hypothesis")
        decision["params"] = _favoured(campaign.spec.space, proposal)
    return decision


def _read_run(
    decision: Decision, proposal: dict[str, Any], number: int | None, situation: Situation
) -> Decision:
    campaign, candidates = situation.campaign, situation.candidates
    if proposal and not guards.may_propose(campaign):
        raise Refused("the model's own params are paused, as its last ones did not hold up")
    if proposal:
        return {**decision, "params": check_proposal(campaign, proposal), "source": "model"}
    if number is None or not 1 <= number <= len(candidates):
        raise InputError(f"DESIGN_RUN needs params, or a candidate from 1 to {len(candidates)}")
    chosen = candidates[number - 1]
    return {**decision, "params": chosen.params, "source": chosen.source}


def _favoured(space: Space, proposal: dict[str, Any]) -> Params:
    """A hypothesis may name only some parameters, and may look beyond the bounds."""
    if unknown := proposal.keys() - space.parameters.keys():
        raise InputError(f"{min(unknown)!r} is not a parameter")
    return {name: space.parameters[name].read(value) for name, value in proposal.items()}


def _required(text: str | None, problem: str) -> str:
    if not text or not text.strip():
        raise InputError(problem)
    return shorten(text, MAX_TEXT)

"""The model's node: check the guards, fit the request into its budget, ask the model.

Two optional nodes beside it ask for something that is no turn: a summary, and a structured answer.
Each of the three is written once, as a coroutine. In a sync run it blocks, and so never suspends.
"""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from ...engine import (
    REMOVE_ALL_MESSAGES,
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
)
from ...engine.context import passing_tags
from ...engine.hints import FullFunction
from ...engine.kernel.driver import run_blocking
from ...engine.llm import ContextOverflowError, RefusalError, ReplyError, count_tokens
from ...engine.llm.reply import was_cut
from ...engine.llm.structured import AnswerSchema
from ...engine.llm.tokens import clip_tokens
from ...engine.messages import all_calls, to_messages
from ...tools.errors import InputError
from .context import (
    DEFAULT_BUDGET,
    LEAST_ROOM,
    HistoryView,
    Round,
    as_json,
    budget_after,
    fair_share,
    rounds_of,
    size_of,
    task_start,
    text_of,
)
from .models import BoundModel, ModelChooser
from .own_tools import LOOK_UPS, NOTES_SHARE, render_notes

_REASONS = {
    "max_turns": "the limit on turns is reached",
    "turn_limit": "the model's own limit on turns is reached",
    "max_total_tokens": "the limit on tokens is reached",
    "repeated_call": "the same tool call keeps giving the same result",
}
_LONGEST_CYCLE = 3
_NEW_TASK: dict[str, Any] = {
    "turns": 0,
    "tokens": 0,
    "turn_limit": None,
    "context_limit": None,
    "stop_reason": None,
    "sent_back": False,
}
_TITLE_TOKENS = 20
_SUMMARY_PROMPT = (
    "Update the summary of a conversation with its new messages. Keep facts, figures, decisions "
    "and open questions. Reply with the summary alone, in at most {} words."
)
_SUMMARIZED_ROUND = 150  # the fewest tokens of a round that are worth summarizing


@dataclass(frozen=True)
class TurnSettings:
    """What the nodes that ask the model share. `react_graph` has an option for most of them."""

    model: BoundModel | ModelChooser
    prompt: Any
    max_turns: int | None
    max_total_tokens: int | None
    max_repeats: int | None
    can_read_back: bool
    window: int | None
    summarizes: bool
    structures: bool
    name: str | None

    def stop_reason(self, counters: dict[str, Any], task: list[Round]) -> str | None:
        """The key in _REASONS of the limit that has been reached, if any."""
        if self.max_turns and counters["turns"] >= self.max_turns:
            return "max_turns"
        if self.max_total_tokens and counters["tokens"] >= self.max_total_tokens:
            return "max_total_tokens"
        if counters["turn_limit"] and counters["turns"] >= counters["turn_limit"]:
            return "turn_limit"
        if self.max_repeats and _is_looping(task, self.max_repeats):
            return "repeated_call"
        return None


def _is_looping(task: list[Round], times: int) -> bool:
    """Whether the last turn, or a short cycle of them, has gone the same way `times` running."""
    rounds = [round_ for round_ in task if isinstance(round_[0], AIMessage)]
    turns = [_calls_and_results(round_) for round_ in rounds[-_LONGEST_CYCLE * times :]]
    return any(
        turns[-cycle * times :] == turns[-cycle:] * times and any(turns[-cycle:])
        for cycle in range(1, _LONGEST_CYCLE + 1)
    )


def _calls_and_results(round_: Round) -> list[tuple[Any, ...]]:
    """A call repeats only if its result does too: the next page of a list is progress."""
    reply, *results = round_
    made = [
        (call["name"], call.get("args"), result.content, repr(getattr(result, "artifact", None)))
        for call, result in zip(all_calls(reply), results, strict=True)
    ]
    return sorted(made, key=as_json)


@dataclass(frozen=True)
class ModelNode:
    """A node that does `work`, such as `ModelTurn.take`, in a sync or an async run."""

    agent: TurnSettings
    work: Callable[["ModelTurn"], Awaitable[dict[str, Any] | None]]

    def invoke(self, state: dict[str, Any]) -> dict[str, Any] | None:
        return run_blocking(self.ainvoke(state, is_async=False))

    async def ainvoke(self, state: dict[str, Any], is_async: bool = True) -> dict[str, Any] | None:
        model = self.agent.model
        bound = await model.choose(state, is_async) if isinstance(model, ModelChooser) else model
        return await self.work(ModelTurn(self.agent, bound, state, is_async))


class ModelTurn:
    """Where the task stands, and what the model is shown of it."""

    def __init__(
        self, agent: TurnSettings, bound: BoundModel, state: dict[str, Any], is_async: bool
    ) -> None:
        self.agent, self.bound, self.state, self.is_async = agent, bound, state, is_async
        self.history = rounds_of(state["messages"])
        start = task_start(self.history)
        task_id = self.history[start][0].id if start >= 0 else None
        so_far = state if state.get("task_id") == task_id else {}
        self.counters = {key: so_far.get(key, zero) for key, zero in _NEW_TASK.items()}
        self.counters["task_id"] = task_id
        self.gave_last_answer = self.counters["stop_reason"] in _REASONS
        self.stop_reason = agent.stop_reason(self.counters, self.history[start + 1 :])
        self.tool_tokens = 0 if self.stop_reason else bound.tool_tokens
        self.instructions, self.shown = _apply_prompt(agent.prompt, state)
        self.view = HistoryView(
            rounds_of(self.shown), state["messages"] if agent.can_read_back else ()
        )
        self.hidden = 0  # how many old rounds the last request left out

    async def ask(self, model: Any, request: list[BaseMessage]) -> Any:
        return await model.ainvoke(request) if self.is_async else model.invoke(request)

    @property
    def budget(self) -> int | None:
        return self.counters["context_limit"] or self.bound.context_tokens

    def request(self) -> list[BaseMessage]:
        """The system message, and as much of the history as the budget allows."""
        system, room = self._system(), None
        if self.budget is not None:
            room = self.budget - self.tool_tokens - size_of(system)
            if room < LEAST_ROOM and not self.counters["context_limit"]:
                raise InputError(
                    f"The prompt and the tools leave no room in {self.budget:,} tokens. "
                    "Raise context_tokens, or shorten them."
                )
            room = max(room, LEAST_ROOM)
        messages, self.hidden = self.view.fit(room, self.agent.window)
        return [*system, *messages]

    def _system(self) -> list[BaseMessage]:
        """The system message, if any. Its fixed part comes first, for a provider's prompt cache."""
        budget = self.budget or sys.maxsize
        spare = budget - self.tool_tokens - size_of(self.instructions) - LEAST_ROOM
        share = min(budget // NOTES_SHARE, spare // 2 - _TITLE_TOKENS)
        summary = self.state.get("summary", "") if self.agent.summarizes else ""
        remembered = {
            "Your notes": clip_tokens(render_notes(self.state.get("notes", {})), share),
            "Summary of the conversation so far": clip_tokens(summary, share),
        }
        parts = [f"{title}:\n{text}" for title, text in remembered.items() if text]
        if self.stop_reason:
            parts.append(f"Use no more tools: {_REASONS[self.stop_reason]}. Give your answer now.")
        return _one_system_message([*self.instructions, *map(SystemMessage, parts)])

    async def take(self) -> dict[str, Any]:
        """Ask the model, once more at a smaller size after an overflow, and give the update."""
        if self.gave_last_answer:
            return {"sent_back": True}
        request = self.request()
        try:
            reply = await self._reply_to(request)
        except ContextOverflowError as error:
            if self.bound.context_tokens is None:  # the user wants everything sent, or nothing
                raise
            system = size_of(self._system())
            fixed, variable = self.tool_tokens + system, size_of(request) - system
            self.counters["context_limit"] = budget_after(error, fixed, variable)
            reply = await self._reply_to(request := self.request())
        return self._update(request, reply)

    async def _reply_to(self, request: list[BaseMessage]) -> Any:
        """A run that a guard has stopped gets no tools, and may end without an answer."""
        if not self.stop_reason:
            return await self.ask(self.bound.with_tools, request)
        try:
            return await self.ask(self.bound.without_tools, request)
        except RefusalError:
            raise
        except ReplyError as error:
            return AIMessage(usage_metadata=error.usage)

    def _update(self, request: list[BaseMessage], reply: AIMessage) -> dict[str, Any]:
        """What the node writes: the reply, and the task's counters."""
        if self.stop_reason:
            content = reply.content or f"Stopped without an answer: {_REASONS[self.stop_reason]}."
            reply = replace(reply, content=content, tool_calls=[], invalid_tool_calls=[])
        if self.agent.name:
            reply = replace(reply, name=self.agent.name)
        paired = [message for round_ in self.history for message in round_]
        # A result that closes an open call is new, and belongs before the messages that followed.
        closed_calls = any(message.id is None for message in paired)
        rewritten = [RemoveMessage(id=REMOVE_ALL_MESSAGES), *paired] if closed_calls else []
        ending = "truncated" if was_cut(reply) else "answered"
        return {
            **self.counters,
            **self._what_was_shown(reply),
            "messages": [*rewritten, reply],
            "turns": self.counters["turns"] + 1,
            "tokens": self.counters["tokens"] + _tokens_used(request, reply),
            "stop_reason": self.stop_reason or (None if all_calls(reply) else ending),
        }

    def _what_was_shown(self, reply: AIMessage) -> dict[str, Any]:
        """A hook or a prompt function may have hidden something. No later call must reveal it."""
        update: dict[str, Any] = {}
        is_structured_next = self.agent.structures and not all_calls(reply)
        if self.state.get("llm_input_messages") and not is_structured_next:
            update["llm_input_messages"] = None
        if any(call["name"] in LOOK_UPS for call in all_calls(reply)):
            shown = {message.id: text_of(message) for message in self.shown}
            stored = {message.id: text_of(message) for message in self.state["messages"]}
            withheld = {key: shown.get(key, "") for key in stored if shown.get(key) != stored[key]}
            if withheld != self.state.get("withheld", {}):
                update["withheld"] = withheld
        return update


async def extend_summary(turn: ModelTurn) -> dict[str, Any] | None:
    """Extend the summary, if the coming turn would leave out rounds that it does not cover."""
    state = turn.state
    turn.request()  # only to learn how many rounds it leaves out
    history, done = turn.view.history, state.get("summarized", 0)
    if turn.gave_last_answer or turn.hidden <= done:
        return None
    budget = turn.budget or DEFAULT_BUDGET
    # Folding half of what is still in view as well spares the next turns this call.
    end = min((turn.hidden + len(history)) // 2, done + budget // _SUMMARIZED_ROUND)
    messages = [message for round_ in history[done:end] for message in round_]
    room = budget * 3 // 4 - 100
    share = fair_share([size_of([message], room) for message in messages], room)
    new = "\n".join(
        clip_tokens(f"{message.type}: {text_of(message)}", share) for message in messages
    )
    old = clip_tokens(state.get("summary", "(none)"), budget // NOTES_SHARE)
    request = [
        SystemMessage(_SUMMARY_PROMPT.format(budget // NOTES_SHARE // 2)),
        HumanMessage(f"Summary:\n{old}\n\nNew messages:\n{clip_tokens(new, room)}"),
    ]
    try:
        with passing_tags({"tags": ["nostream"]}):  # a reader would take it for the answer
            reply = await turn.ask(turn.bound.without_tools, request)
    except RefusalError:
        return {"summarized": end}  # what was refused is not sent again
    except (ReplyError, ContextOverflowError):
        return None  # the turn can do without, and the next one tries again
    tokens = turn.counters["tokens"] + _tokens_used(request, reply)
    return {**turn.counters, "tokens": tokens, "summary": reply.text, "summarized": end}


async def structure_answer(request: str, schema: Any, turn: ModelTurn) -> dict[str, Any]:
    """Ask for the answer once more, in the form of `schema`."""
    state, ask, update = turn.state, HumanMessage(request), dict[str, Any]()
    if from_hook := state.get("llm_input_messages"):  # the answer was made from these
        with_answer = [*to_messages(from_hook), state["messages"][-1]]
        state = {**state, "llm_input_messages": with_answer}
        turn = ModelTurn(turn.agent, turn.bound, state, turn.is_async)
        update["llm_input_messages"] = None
    # No guard applies here, and the schema takes the place of the tools.
    turn.stop_reason = None
    turn.tool_tokens = count_tokens(as_json(AnswerSchema(schema).schema)) + size_of([ask])
    structured = turn.bound.without_tools.with_structured_output(schema)
    return {**update, "structured_response": await turn.ask(structured, [*turn.request(), ask])}


def _tokens_used(request: list[BaseMessage], reply: AIMessage) -> int:
    return (reply.usage_metadata or {}).get("total_tokens") or count_tokens([*request, reply])


def _apply_prompt(
    prompt: Any, state: dict[str, Any]
) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """The system messages and those after them. A function may give the first, or both."""
    messages = to_messages(state.get("llm_input_messages") or state["messages"])
    if callable(prompt):
        prompt = FullFunction(prompt).call({**state, "messages": messages})  # as a node is called
        if isinstance(prompt, list) or hasattr(prompt, "to_messages"):  # LangChain's prompt value
            prompt, messages = None, to_messages(prompt)
    if prompt:
        opening = to_messages(SystemMessage(prompt) if isinstance(prompt, str) else prompt)
        messages = opening + messages
    system = list(takewhile(lambda message: isinstance(message, SystemMessage), messages))
    return system, messages[len(system) :]


def _one_system_message(messages: list[BaseMessage]) -> list[BaseMessage]:
    """The messages as one, or none. Blocks stay blocks, since one may carry `cache_control`."""
    contents = [message.content for message in messages if message.content]
    if all(isinstance(content, str) for content in contents):
        return [SystemMessage("\n\n".join(map(str, contents)))] if contents else []
    lists = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents)
    return [SystemMessage([block for blocks in lists for block in blocks])]

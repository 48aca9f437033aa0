"""The model's node: check the guards, fit the request into its budget, ask the model."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from ...engine import (
    REMOVE_ALL_MESSAGES,
    AIMessage,
    BaseMessage,
    RemoveMessage,
    SystemMessage,
)
from ...engine.llm import ContextOverflowError, ReplyError, count_tokens
from ...engine.llm.tokens import clip_tokens
from ...engine.messages import to_messages
from ...engine.structure.node import Function
from ...tools.errors import InputError
from .context import LEAST_ROOM, HistoryView, budget_after, size_of
from .guards import REASONS, Guards
from .history import rounds_of, task_replies, task_start
from .models import BoundModel, FixedModel, ModelChooser
from .own_tools import NOTES_SHARE, render_notes

_NEW_TASK: dict[str, Any] = {
    "turns": 0,
    "tokens": 0,
    "turn_limit": None,
    "context_limit": None,
    "stop_reason": None,
    "sent_back": False,
}
_TITLE_TOKENS = 20


@dataclass(frozen=True)
class ModelNode:
    """The node that takes one turn. It holds the agent's settings, for other nodes to use too."""

    models: FixedModel | ModelChooser
    prompt: Any
    guards: Guards
    can_read_back: bool
    window: int | None
    summarizes: bool
    name: str | None

    def invoke(self, state: dict[str, Any]) -> dict[str, Any]:
        turn = ModelTurn(self, self.models.choose(state), state)
        while turn.needs_reply:
            with turn.recovering():
                turn.reply = turn.model.invoke(turn.request())
        return turn.update()

    async def ainvoke(self, state: dict[str, Any]) -> dict[str, Any]:
        turn = ModelTurn(self, await self.models.achoose(state), state)
        while turn.needs_reply:
            with turn.recovering():
                turn.reply = await turn.model.ainvoke(turn.request())
        return turn.update()


@dataclass(frozen=True)
class SideCall:
    """A node that asks the model for something that is no turn, such as a summary."""

    agent: ModelNode
    ask: Callable[["ModelTurn"], dict[str, Any] | None]

    def invoke(self, state: dict[str, Any]) -> dict[str, Any] | None:
        return self.ask(ModelTurn(self.agent, self.agent.models.choose(state), state))

    async def ainvoke(self, state: dict[str, Any]) -> dict[str, Any] | None:
        from asyncio import to_thread

        model = await self.agent.models.achoose(state)
        return await to_thread(lambda: self.ask(ModelTurn(self.agent, model, state)))


class ModelTurn:
    """One call to the model: its request and the update that follows. The caller sends it."""

    def __init__(self, agent: ModelNode, bound: BoundModel, state: dict[str, Any]) -> None:
        self.agent, self.bound, self.state = agent, bound, state
        self.history = rounds_of(state["messages"])
        start = task_start(self.history)
        task_id = self.history[start][0].id if start >= 0 else None
        so_far = state if state.get("task_id") == task_id else {}
        self.counters = {key: so_far.get(key, zero) for key, zero in _NEW_TASK.items()}
        self.counters["task_id"] = task_id
        self.gave_last_answer = self.counters["stop_reason"] in REASONS
        self.stop_reason = agent.guards.stop_reason(self.counters, task_replies(self.history))
        self.model = bound.without_tools if self.stop_reason else bound.with_tools
        self.tool_tokens = 0 if self.stop_reason else bound.tool_tokens
        self.instructions, shown = _apply_prompt(agent.prompt, state)
        self.view = HistoryView(rounds_of(shown), state["messages"] if agent.can_read_back else ())
        self.reply: AIMessage | None = None
        self.hidden = 0  # how many old rounds the last request left out
        self.sent: list[BaseMessage] = []
        self.overflowed = False

    @property
    def needs_reply(self) -> bool:
        return self.reply is None and not self.gave_last_answer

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
        self.sent = [*system, *messages]
        return self.sent

    def _system(self) -> list[BaseMessage]:
        """The system message, if any. Its fixed part comes first, for a provider's prompt cache."""
        budget = self.budget or sys.maxsize
        spare = budget - self.tool_tokens - count_tokens(self.instructions) - LEAST_ROOM
        share = min(budget // NOTES_SHARE, spare // 2 - _TITLE_TOKENS)
        summary = self.state.get("summary", "") if self.agent.summarizes else ""
        remembered = {
            "Your notes": clip_tokens(render_notes(self.state.get("notes", {})), share),
            "Summary of the conversation so far": clip_tokens(summary, share),
        }
        parts = [self.instructions]
        parts += [f"{title}:\n{text}" for title, text in remembered.items() if text]
        if self.stop_reason:
            parts.append(f"Use no more tools: {REASONS[self.stop_reason]}. Give your answer now.")
        text = "\n\n".join(filter(None, parts))
        return [SystemMessage(text)] if text else []

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Allow one smaller try after an overflow, and let a stopped run end without an answer."""
        try:
            yield
        except ContextOverflowError as error:
            if self.overflowed:
                raise
            self.overflowed = True
            system = size_of(self._system())
            fixed, variable = self.tool_tokens + system, size_of(self.sent) - system
            self.counters["context_limit"] = budget_after(error, fixed, variable)
        except ReplyError as error:
            if not self.stop_reason:
                raise
            self.reply = AIMessage(usage_metadata=error.usage)

    def update(self) -> dict[str, Any]:
        """What the node writes: the reply, and the task's counters."""
        if (reply := self.reply) is None:
            return {"sent_back": True}
        if self.stop_reason:
            content = reply.content or f"Stopped without an answer: {REASONS[self.stop_reason]}."
            reply = replace(reply, content=content, tool_calls=[], invalid_tool_calls=[])
        if self.agent.name:
            reply = replace(reply, name=self.agent.name)
        paired = [message for round_ in self.history for message in round_]
        # A result that closes an open call is new, and belongs before the messages that followed.
        closed_calls = any(message.id is None for message in paired)
        rewritten = [RemoveMessage(id=REMOVE_ALL_MESSAGES), *paired] if closed_calls else []
        clear_hook_input = (
            {"llm_input_messages": None} if self.state.get("llm_input_messages") else {}
        )
        answered = not (reply.tool_calls or reply.invalid_tool_calls)
        return {
            **self.counters,
            **clear_hook_input,
            "messages": [*rewritten, reply],
            "turns": self.counters["turns"] + 1,
            "tokens": self.counters["tokens"] + tokens_used(self.sent, reply),
            "stop_reason": self.stop_reason or ("answered" if answered else None),
        }


def tokens_used(request: list[BaseMessage], reply: AIMessage) -> int:
    return (reply.usage_metadata or {}).get("total_tokens") or count_tokens([*request, reply])


def _apply_prompt(prompt: Any, state: dict[str, Any]) -> tuple[str, list[BaseMessage]]:
    """The system prompt and the messages after it. A function may give the first, or both."""
    messages = to_messages(state.get("llm_input_messages") or state["messages"])
    if callable(prompt):
        prompt = Function(prompt).call({**state, "messages": messages})  # as a node is called
        if isinstance(prompt, list):
            prompt, messages = None, to_messages(prompt)
    if prompt:
        messages = [SystemMessage(prompt) if isinstance(prompt, str) else prompt, *messages]
    system = list(takewhile(lambda message: isinstance(message, SystemMessage), messages))
    return "\n\n".join(message.text for message in system), messages[len(system) :]

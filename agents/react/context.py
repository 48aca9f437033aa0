"""Fit a history of any length into a token budget.

The current task and its newest tool results always stay. The room left goes to the other
exchanges, newest first: whole, then shrunk, then not at all. Every cut says how to read back.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from ...engine import AIMessage, BaseMessage, HumanMessage
from ...engine.llm import count_tokens
from .history import Exchange, as_json, calls_of, task_start, text_of

DEFAULT_BUDGET = 8000
LEAST_ROOM = 300  # for a task, a call and its result, each cut short
_REFERENCE_TOKENS = 60
_FRAME_TOKENS, _CALL_TOKENS = 8, 56  # what chat templates add: roles, and the ids of calls
_GAP = HumanMessage("[Earlier messages are left out.]")
_LONGEST_TOKEN = 20  # characters; a text is not counted where its length alone settles the matter
_STATED_LIMIT = re.compile(r"context (?:length|size|window)(?: is| of)? \(?(\d{3,})")


def budget_for(model: Any, wanted: int) -> int:
    """No more than three quarters of the model's context. The rest is for the reply."""
    size = getattr(model, "context_size", None)
    return min(wanted, size * 3 // 4) if size else wanted


def budget_after(overflow: Exception, fixed: int, variable: int) -> int:
    """Halve the part of a request that can be cut, or go by the limit that the server states."""
    stated = [int(limit) * 3 // 4 for limit in _STATED_LIMIT.findall(str(overflow))]
    return min([fixed + variable // 2, *stated])


def clip(text: str, tokens: int) -> str:
    """The start of a text, in at most `tokens` tokens."""
    text = text[: _LONGEST_TOKEN * max(tokens, 0)]
    while text and (size := count_tokens(text)) > tokens:
        text = text[: int(len(text) * 0.98 * tokens / size)]
    return text


def size_of(messages: Sequence[BaseMessage], cap: int | None = None) -> int:
    """The tokens in the messages, or `cap + 1` where they are plainly more than `cap`."""
    if cap is not None and sum(len(message.text) for message in messages) > _LONGEST_TOKEN * cap:
        return cap + 1
    frames = sum(_FRAME_TOKENS + _CALL_TOKENS * len(calls_of(message)) for message in messages)
    return frames + count_tokens(list(messages))


def fair_share(sizes: Sequence[int], room: int) -> int:
    """The largest cap on each size that lets them all fit in `room`."""
    for position, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - position)):
            return share
        room -= size
    return max(sizes, default=0)


class Context:
    """Views of one history. A message's ref is its position in `stored`, the state's own list."""

    def __init__(self, history: list[Exchange], stored: Sequence[BaseMessage] = ()) -> None:
        self.history = history
        self.refs = {message.id: ref for ref, message in enumerate(stored) if message.id}

    def fit(self, room: int | None, window: int | None = None) -> tuple[list[BaseMessage], int]:
        """The messages to send, and the number of old exchanges that are out of sight."""
        first = self._window_start(window)
        task = task_start(self.history)
        if room is None:
            kept = {at: e for at, e in enumerate(self.history) if at >= first or at == task}
        else:
            room -= size_of([_GAP])
            kept = self._pinned(task, room)
            room -= sum(map(size_of, kept.values()))
            kept |= self._older(
                [at for at in range(first, len(self.history)) if at not in kept], room
            )
        messages = [message for at in sorted(kept) for message in kept[at]]
        hidden = max((at + 1 for at in range(len(self.history)) if at not in kept), default=0)
        if hidden and messages and not isinstance(messages[0], HumanMessage):
            messages.insert(0, _GAP)  # some servers want the user to speak first
        return messages, hidden

    def _window_start(self, window: int | None) -> int:
        """Where the last `window` turns of the model begin, with the question that led to them."""
        turns = [at for at, e in enumerate(self.history) if isinstance(e[0], AIMessage)]
        return turns[-window - 1] + 1 if window and len(turns) > window else 0

    def _pinned(self, task: int, room: int) -> dict[int, Exchange]:
        """The task and its newest tool results, by position, cut to fit if need be."""
        with_results = [
            at for at in range(task + 1, len(self.history)) if len(self.history[at]) > 1
        ]
        kept = {}
        if task >= 0:
            reserved = max(room // 8, LEAST_ROOM // 2) if with_results else 0
            kept[task] = self._squeeze(self.history[task], room - reserved)
            room -= size_of(kept[task])
        for at in with_results[-1:]:
            # A result that must be cut anyway leaves some room for the turns before it.
            whole = size_of(self.history[at], room) <= room
            share = room if whole or room < 4 * LEAST_ROOM else room * 3 // 4
            kept[at] = self._squeeze(self.history[at], share)
        return kept

    def _older(self, positions: list[int], room: int) -> dict[int, Exchange]:
        """Whole if they all fit. Otherwise the newest stay whole, and the next are shrunk."""
        totals = accumulate(size_of(self.history[at], room) for at in positions)
        if all(total <= room for total in totals):
            return {at: self.history[at] for at in positions}
        kept, left = {}, room
        for at in reversed(positions):
            exchange = self.history[at]
            spare = left - room // 3  # the last third is for references
            if spare <= 0 or size_of(exchange, spare) > spare:
                head, *results = exchange
                exchange = [self._cut(head, max(left // 4, 2 * _REFERENCE_TOKENS))]
                exchange += [self._cut(result, _REFERENCE_TOKENS) for result in results]
            left -= size_of(exchange)
            if left < 0:
                break
            kept[at] = exchange
        return kept

    def _squeeze(self, exchange: Exchange, room: int) -> Exchange:
        """Cut the longest messages until the exchange fits."""
        head, *results = exchange
        if not isinstance(head, AIMessage):
            return [self._cut(head, room)]
        head = self._cut(head, max(room - size_of(results, room), room // 2))
        share = fair_share([size_of([result], room) for result in results], room - size_of([head]))
        squeezed = [head, *(self._cut(result, share) for result in results)]
        if size_of(squeezed) <= room:
            return squeezed
        if len(results) == 1:
            return []
        # There are so many calls that not even references fit. The earlier half goes.
        half = len(results) // 2
        calls = calls_of(exchange[0])[half:]
        fewer = replace(head, tool_calls=calls, invalid_tool_calls=[])  # type: ignore[call-arg]
        return self._squeeze([fewer, *results[half:]], room)

    def _cut(self, message: BaseMessage, tokens: int) -> BaseMessage:
        """The start of a message, and a pointer to the rest."""
        if size_of([message], tokens) <= tokens:
            return message
        bare = replace(message, content="", additional_kwargs={})
        if isinstance(bare, AIMessage):
            limit = tokens // (2 * len(calls_of(bare)) + 1)
            bare.tool_calls = [_short_call(call, limit) for call in calls_of(bare)]
            bare.invalid_tool_calls = []
        length = len(text_of(message))
        room = tokens - size_of([replace(bare, content=self._pointer(message, length, length))])
        start = clip(message.text, room - 2)  # two texts may count a token more when joined
        return replace(bare, content=start + self._pointer(message, len(start), length))

    def _pointer(self, message: BaseMessage, offset: int, length: int) -> str:
        if message.id not in self.refs:
            return "\n[Cut.]"
        return (
            f"\n[Cut from {length} chars: read_back(ref={self.refs[message.id]}, offset={offset})]"
        )


def _short_call(call: dict[str, Any], tokens: int) -> dict[str, Any]:
    """The call with as many of its arguments as fit, the short ones first."""
    args = call["args"] if isinstance(call.get("args"), dict) else {}
    kept = {}
    for name in sorted(args, key=lambda name: len(as_json(args[name]))):
        tokens -= count_tokens(as_json({name: args[name]}))
        if tokens < 0:
            break
        kept[name] = args[name]
    return {**call, "args": kept}

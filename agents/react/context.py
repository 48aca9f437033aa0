"""Fit a history of any length into a token budget.

1. The current task and its newest tool results always stay, cut if they must be.
2. The other rounds are added newest first. Each message is whole while there is room, and then
   only a reference: its opening words, and how to read the rest back.
3. Any room still left goes to the messages that were cut, newest first.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from ...engine import AIMessage, BaseMessage, HumanMessage
from ...engine.llm.tokens import LONGEST_TOKEN, clip_tokens, count_tokens
from .history import Round, as_json, calls_of, task_start, text_of

DEFAULT_BUDGET = 8000
LEAST_ROOM = 300  # for a task, a call and its result, each cut short
_REFERENCE_TOKENS = 60  # for the opening words of a result, and the pointer to its rest
_FRAME_TOKENS, _CALL_TOKENS = 8, 56  # what chat templates add: roles, and the ids of calls
_GAP = HumanMessage("[Earlier messages are left out.]")
_STATED_LIMIT = re.compile(r"context (?:length|size|window)(?: is| of)? \(?(\d{3,})")


def budget_for(model: Any, wanted: int) -> int:
    """The size of a request: `wanted`, but a quarter of the model's context is for the reply."""
    size = getattr(model, "context_size", None)
    return min(wanted, size * 3 // 4) if size else wanted


def budget_after(overflow: Exception, fixed: int, variable: int) -> int:
    """The budget after an overflow: halve what can be cut, or go by the server's stated limit."""
    stated = [int(limit) * 3 // 4 for limit in _STATED_LIMIT.findall(str(overflow))]
    return min([fixed + variable // 2, *stated])


def size_of(messages: Sequence[BaseMessage], cap: int | None = None) -> int:
    """The tokens in the messages, or `cap + 1` where they are plainly more than `cap`."""
    if cap is not None and sum(len(message.text) for message in messages) > LONGEST_TOKEN * cap:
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


class HistoryView:
    """Chooses what a request shows of a history.

    `stored` is the list that `read_back` reads, and a message's ref is its position there.
    """

    def __init__(self, history: list[Round], stored: Sequence[BaseMessage] = ()) -> None:
        self.history = history
        self.refs = {message.id: ref for ref, message in enumerate(stored) if message.id}

    def fit(self, room: int | None, window: int | None = None) -> tuple[list[BaseMessage], int]:
        """The messages to send, and the number of old rounds that are out of sight."""
        first = self._window_start(window)
        task = task_start(self.history)
        if room is None:
            kept = {at: e for at, e in enumerate(self.history) if at >= first or at == task}
        else:
            room -= size_of([_GAP])
            kept = self._pinned(task, room)
            others = [at for at in range(first, len(self.history)) if at not in kept]
            kept |= self._older(others, room - sum(map(size_of, kept.values())))
            self._fill(kept, room)
        messages = [message for at in sorted(kept) for message in kept[at]]
        hidden = max((at + 1 for at in range(len(self.history)) if at not in kept), default=0)
        if hidden and messages and not isinstance(messages[0], HumanMessage):
            messages.insert(0, _GAP)  # some servers want the user to speak first
        return messages, hidden

    def _window_start(self, window: int | None) -> int:
        """Where the last `window` turns of the model begin, with the question that led to them."""
        turns = [at for at, e in enumerate(self.history) if isinstance(e[0], AIMessage)]
        return turns[-window - 1] + 1 if window and len(turns) > window else 0

    def _pinned(self, task: int, room: int) -> dict[int, Round]:
        """The task and its newest tool results, by position, cut to fit if need be."""
        with_results = [
            at for at in range(task + 1, len(self.history)) if len(self.history[at]) > 1
        ]
        kept = {}
        if task >= 0:
            reserved = max(room // 8, LEAST_ROOM // 2) if with_results else 0
            kept[task] = self._squeeze(self.history[task], room - reserved)
            room -= size_of(kept[task])
        if with_results:
            at = with_results[-1]
            # A result that must be cut anyway leaves some room for the turns before it.
            whole = size_of(self.history[at], room) <= room
            share = room if whole or room < 4 * LEAST_ROOM else room * 3 // 4
            kept[at] = self._squeeze(self.history[at], share)
        return kept

    def _older(self, positions: list[int], room: int) -> dict[int, Round]:
        """The rounds at `positions` that fit, by position: the newest whole, the next shrunk."""
        totals = accumulate(size_of(self.history[at], room) for at in positions)
        if all(total <= room for total in totals):
            return {at: self.history[at] for at in positions}
        kept, left = {}, room
        kept_for_references = room // 3
        for at in reversed(positions):
            first, *results = self.history[at]
            shrunk = [self._cut(first, max(left // 4, 2 * _REFERENCE_TOKENS))]
            shrunk += [self._cut(result, _REFERENCE_TOKENS) for result in results]
            if (size := size_of(shrunk)) > left:
                break
            kept[at] = _restore(shrunk, self.history[at], left - size - kept_for_references)
            left -= size_of(kept[at])
        return kept

    def _fill(self, kept: dict[int, Round], room: int) -> None:
        """Give the room that is still free to the messages that were cut, newest first."""
        shrunk = [at for at in sorted(kept, reverse=True) if kept[at] != self.history[at]]
        free = room - sum(map(size_of, kept.values())) if shrunk else 0
        for at in shrunk:
            if free < _REFERENCE_TOKENS:
                break
            if len(kept[at]) == len(self.history[at]):  # otherwise some of its calls were dropped
                before = size_of(kept[at])
                kept[at] = self._grow(kept[at], self.history[at], free)
                free -= size_of(kept[at]) - before

    def _grow(self, shrunk: Round, whole: Round, free: int) -> Round:
        """Use `free` more tokens: restore what fits whole, and share the rest among the cut."""
        grown = _restore(shrunk, whole, free)
        free -= size_of(grown) - size_of(shrunk)
        cut = [at for at in range(len(whole)) if grown[at] is not whole[at]]
        for at in cut:
            grown[at] = self._cut(whole[at], size_of([grown[at]]) + free // len(cut))
        return grown

    def _squeeze(self, whole: Round, room: int) -> Round:
        """A round in `room` tokens, with as many of its results whole as will fit."""
        first, *results = whole
        if size_of(whole, room) <= room:
            return whole
        if not isinstance(first, AIMessage):
            return [self._cut(first, room)]
        reply = self._cut(first, max(room - size_of(results, room), room // 2))
        sizes = [size_of([result], room) for result in results]
        least = min(fair_share(sizes, room - size_of([reply])), _REFERENCE_TOKENS)
        shrunk = [self._cut(result, least) for result in results]
        if (free := room - size_of([reply, *shrunk])) >= 0:
            return [reply, *self._grow(shrunk, results, free)]
        if len(results) == 1:
            return []
        # There are so many calls that not even references fit. The earlier half goes.
        half = len(results) // 2
        calls = calls_of(first)[half:]
        fewer = replace(reply, tool_calls=calls, invalid_tool_calls=[])  # type: ignore[call-arg]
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
        start = clip_tokens(message.text, room - 2)  # two texts may count a token more when joined
        return replace(bare, content=start + self._pointer(message, len(start), length))

    def _pointer(self, message: BaseMessage, offset: int, length: int) -> str:
        if message.id not in self.refs:
            return "\n[Cut.]"
        return (
            f"\n[Cut from {length} chars: read_back(ref={self.refs[message.id]}, offset={offset})]"
        )


def _restore(shrunk: Round, whole: Round, free: int) -> Round:
    """Make cut messages whole again, one at a time from the last, within `free` more tokens."""
    restored = list(shrunk)
    for at in reversed(range(len(whole))):
        if free > 0 and shrunk[at] is not whole[at]:
            allowed = size_of([shrunk[at]]) + free
            if (size := size_of([whole[at]], allowed)) <= allowed:
                restored[at], free = whole[at], allowed - size
    return restored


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

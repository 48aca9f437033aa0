"""A conversation as rounds, and fitting any number of them into a token budget.

A round is one message, then a result for each of its tool calls. Servers refuse a call without its
result, so a round is always kept or dropped as one.

The current task and the newest round always stay. If the rest does not fit, it is added newest
first, with each round's results capped at a third of the room that is left. What no longer fits
then is dropped whole. A message that is cut ends with a pointer for `read_back` (own_tools.py).
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from ...engine import AIMessage, BaseMessage, HumanMessage, ToolMessage
from ...engine.llm.tokens import LONGEST_TOKEN, clip_tokens, count_tokens
from ...engine.llm.values import MEDIA_BLOCKS, as_dict, as_list
from ...engine.messages import all_calls, openai_block, with_results
from ...tools.errors import InputError
from ...tools.tool_node import error_result

Round = list[BaseMessage]

DEFAULT_BUDGET = 8000
LEAST_ROOM = 300  # for a task, a call and its result, each cut short
_LEAST_ROUND = 150  # for a call and its result, each cut short
_LEAST_MESSAGE = 40  # for the pointer to its rest
_FRAME_TOKENS, _CALL_TOKENS = 8, 56  # what chat templates add: roles, and the ids of calls
_GAP = HumanMessage("[Earlier messages are left out.]")
_UNFINISHED = "This call was cut off before it gave a result. It may or may not have run."
_STATED_LIMIT = re.compile(r"context (?:length|size|window)(?: is| of)? \(?(\d{3,})")


def text_of(message: BaseMessage) -> str:
    """Everything that a message says, its calls included."""
    calls = [f"{call['name']}({as_json(call.get('args'))})" for call in all_calls(message)]
    return "\n".join(filter(None, [message.text, *calls]))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def rounds_of(messages: Sequence[BaseMessage]) -> list[Round]:
    """Group messages. An open call gets an error result, and a result with no call is left out."""
    rounds = []
    for message, results in with_results(messages):
        if not isinstance(message, ToolMessage):
            pairs = zip(all_calls(message), results, strict=True)
            rounds.append([message, *(got or error_result(c, _UNFINISHED) for c, got in pairs)])
    return rounds


def last_reply(messages: Sequence[BaseMessage]) -> tuple[AIMessage, set[str]]:
    """The model's newest reply, and the ids of its calls that already have a result."""
    answered: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message, answered
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
    return AIMessage(), answered


def task_start(history: Sequence[Round]) -> int:
    """The position of the newest human message, or -1."""
    asked = [at for at, (first, *_) in enumerate(history) if isinstance(first, HumanMessage)]
    return max(asked, default=-1)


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
    frames = sum(_FRAME_TOKENS + _CALL_TOKENS * len(all_calls(message)) for message in messages)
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
        task = task_start(self.history)
        # The last `window` turns of the model begin with the question that led to them.
        turns = [at for at, round_ in enumerate(self.history) if isinstance(round_[0], AIMessage)]
        first = turns[-window - 1] + 1 if window and len(turns) > window else 0
        kept = {at: round_ for at, round_ in enumerate(self.history) if at >= first or at == task}
        if room is not None:
            room -= size_of([_GAP])
            totals = accumulate(size_of(round_, room) for round_ in kept.values())
            if any(total > room for total in totals):
                kept = self._newest_that_fit(list(kept), task, room)
        messages = [message for at in sorted(kept) for message in kept[at]]
        hidden = max((at + 1 for at in range(len(self.history)) if at not in kept), default=0)
        if hidden and messages and not isinstance(messages[0], HumanMessage):
            messages.insert(0, _GAP)  # some servers want the user to speak first
        return messages, hidden

    def _newest_that_fit(self, positions: list[int], task: int, room: int) -> dict[int, Round]:
        """The task and the newest rounds at `positions`, by position, in `room` tokens."""
        kept, newest = {}, positions[-1]
        if task >= 0:
            reserved = 0 if task == newest else max(room // 8, _LEAST_ROUND)
            kept[task] = [self._fit_task(self.history[task][0], room - reserved)]
            room -= size_of(kept[task])
        for at in reversed([at for at in positions if at != task]):
            round_ = self.history[at]
            if (at == newest or len(round_) == 1) and size_of(round_, room) <= room:
                fitted = round_
            elif at == newest:  # it must be cut anyway, so it leaves some room for the others
                fitted = self._newest_calls(round_, max(room * 3 // 4, min(room, 4 * LEAST_ROOM)))
            else:
                fitted = self._shrink(round_, max(room // 3, _LEAST_ROUND * (len(round_) - 1)))
            room -= size_of(fitted)
            if room < 0:
                break
            kept[at] = fitted
        return kept

    def _fit_task(self, task: BaseMessage, room: int) -> BaseMessage:
        """An answer to half of a task would pass for the real one, so the rest must be in reach."""
        can_read_back = task.id in self.refs and not _attachments(task)
        if not can_read_back and size_of([task], room) > room:
            raise InputError(
                f"The message is too long: a request has room for {room:,} tokens of it. "
                "Shorten it, or raise context_tokens (--context-tokens) if the model allows."
            )
        return self._cut(task, room)

    def _newest_calls(self, round_: Round, room: int) -> Round:
        """A round in `room` tokens. If its calls are too many for that, the earlier ones go."""
        reply, *results = round_
        calls = all_calls(reply)
        while size_of(fitted := self._shrink([reply, *results], room)) > room and len(results) > 1:
            half = len(results) // 2
            calls, results = calls[half:], results[half:]
            note = f"[{len(round_) - 1 - len(results)} more calls were made, and are not shown.]"
            reply = AIMessage(note, tool_calls=calls)
        return fitted

    def _shrink(self, round_: Round, room: int) -> Round:
        """A round in about `room` tokens. Short results stay whole; long ones share the rest."""
        first, *results = round_
        first = self._cut(first, max(room - size_of(results, room), room // 2))
        cap = fair_share([size_of([each], room) for each in results], room - size_of([first]))
        return [first, *(self._cut(each, cap) for each in results)]

    def _cut(self, message: BaseMessage, tokens: int) -> BaseMessage:
        """The start of a message, and a pointer to the rest."""
        tokens = max(tokens, _LEAST_MESSAGE)
        if size_of([message], tokens) <= tokens:
            return message
        bare = replace(message, content="", additional_kwargs={})
        if isinstance(bare, AIMessage):
            limit = tokens // (2 * len(all_calls(bare)) + 1)
            bare.tool_calls = [_short_call(call, limit) for call in all_calls(bare)]
            bare.invalid_tool_calls = []
        length = len(text_of(message))
        room = tokens - size_of([replace(bare, content=self._pointer(message, length, length))])
        start = clip_tokens(message.text, room - 2)  # two texts may count a token more when joined
        return replace(bare, content=start + self._pointer(message, len(start), length))

    def _pointer(self, message: BaseMessage, offset: int, length: int) -> str:
        lost = f"\n[{n} images or files did not fit.]" if (n := _attachments(message)) else ""
        if (ref := self.refs.get(message.id or "")) is None:
            return f"{lost}\n[Cut.]"
        return f"{lost}\n[Cut from {length} chars: read_back(ref={ref}, offset={offset})]"


def _attachments(message: BaseMessage) -> int:
    """How many images and files a message has. A cut drops them, and `read_back` has only text."""
    blocks = map(openai_block, as_list(message.content))
    return sum(as_dict(block).get("type") in MEDIA_BLOCKS for block in blocks)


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

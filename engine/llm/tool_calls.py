"""Tool calls: merged from deltas, then sorted into those that may run and those that may not."""

import os
from dataclasses import dataclass, field
from typing import Any

from ..messages import AIMessage, BaseMessage
from .values import Json, as_dict, as_text, from_json, is_json, to_json


def all_calls(message: BaseMessage) -> list[Json]:
    """A message's tool calls, valid or not. Each needs a result before the next request."""
    return message.tool_calls + message.invalid_tool_calls if isinstance(message, AIMessage) else []


@dataclass
class PartialCall:
    """A tool call while it arrives. `pieces` are the parts of its arguments' JSON text."""

    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Any = None
    error: str = ""
    follows: "PartialCall | None" = None  # the finished call whose id or index this one took over

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def is_whole(self) -> bool:
        """Whether it has a name and complete arguments. Parsing is slow, so it comes last."""
        closed = self.name and self.pieces and self.pieces[-1].rstrip()[-1:] in ("}", "")
        return bool(closed) and is_json(self.arguments)

    def ends_before(self, name: str) -> bool:
        """Whether a delta that brings `name` starts another call. Not every call has arguments."""
        return self.is_whole() or (not self.pieces and self.name not in ("", name))

    def is_repeat(self) -> bool:
        """Whether this only says the call before it again, whole or by its name."""
        if not self.follows or self.name != self.follows.name:
            return False
        same_id = self.id and self.id == self.follows.id
        return not self.pieces or bool(same_id and self.arguments == self.follows.arguments)


class CallMerger:
    """Joins streamed deltas into calls.

    Servers omit, repeat and change both `index` and `id`, so neither is trusted alone.
    """

    def __init__(self) -> None:
        self.calls: list[PartialCall] = []
        self._by_id: dict[str, PartialCall] = {}
        self._by_index: dict[int | None, PartialCall] = {}

    def add(self, delta: Json, streamed: bool = True) -> None:
        function = as_dict(delta.get("function"))
        call_id, name = as_text(delta.get("id")), as_text(function.get("name"))
        arguments = function.get("arguments")
        text = arguments if isinstance(arguments, str | None) else to_json(arguments)
        index = delta["index"] if isinstance(delta.get("index"), int) else None
        call = self._call_continued_by(call_id, index, name) if streamed else None
        if call is None or (name and call.ends_before(name)):
            self.calls.append(call := PartialCall(follows=call))
        call.id, call.name = call.id or call_id, call.name or name
        if text:
            call.pieces.append(text)
        call.extra_content = delta.get("extra_content") or call.extra_content
        self._by_id[call_id] = call
        if index is not None and (call_id or name or len(self.calls) == 1):
            self._by_index[index] = call

    def without_repeats(self) -> list[PartialCall]:
        for call in reversed(self.calls):
            if call.follows and call.is_repeat():
                call.follows.extra_content = call.follows.extra_content or call.extra_content
        return [call for call in self.calls if not call.is_repeat()]

    def _call_continued_by(self, call_id: str, index: int | None, name: str) -> PartialCall | None:
        """The call that a delta belongs to, or None if it starts one."""
        at_index = self._by_index.get(index)
        if call_id:
            if at_index and at_index.id in ("", call_id):
                return at_index
            return self._by_id.get(call_id)
        if at_index or name or not self.calls:
            return at_index
        return self.calls[-1]


def sort_calls(calls: list[PartialCall], truncated: bool) -> tuple[list[Json], list[Json]]:
    """The calls that may run, and the others with the reason. Gives each call a unique id."""
    valid, invalid, seen = [], [], {""}
    for call in calls:
        if call.id in seen:
            call.id = os.urandom(5).hex()[:9]  # the one form that every server accepts
        seen.add(call.id)
        fields = {"name": call.name or "unknown", "args": call.arguments, "id": call.id}
        cut = truncated and (call is calls[-1] or not call.is_whole())
        try:
            valid.append({**fields, "args": _arguments(call, cut)})
        except ValueError as error:
            invalid.append({**fields, "error": str(error)})
    return valid, invalid


def _arguments(call: PartialCall, cut: bool) -> Json:
    if cut:
        raise ValueError("The call was cut off by the output limit. Make a shorter one.")
    if call.error or not call.name:
        raise ValueError(call.error or "The call names no tool.")
    try:
        arguments = from_json(call.arguments.strip() or "null")
    except ValueError as error:
        raise ValueError(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict | None):
        raise ValueError("The arguments must be a JSON object.")
    return arguments or {}

"""Tool calls: the names they go by, how they are merged from deltas, and which may run."""

import os
import re
import zlib
from dataclasses import dataclass, field
from typing import Any

from .values import Json, as_dict, as_text, bracketed, from_json, is_json, json_or, to_json

_LONGEST_NAME, _ALLOWED = 64, "A-Za-z0-9_-"  # what servers allow in a tool's name


def wire_name(name: str) -> str:
    """A valid name as it is. Any other gets a checksum, so that two never become one."""
    if re.fullmatch(f"[{_ALLOWED}]{{1,{_LONGEST_NAME}}}", name):
        return name
    checksum = f"_{zlib.crc32(name.encode(errors='backslashreplace')):08x}"
    readable = re.sub(f"[^{_ALLOWED}]+", "_", name).strip("_") or "tool"
    return readable[: _LONGEST_NAME - len(checksum)] + checksum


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

    def ends_before(self, name: str, call_id: str) -> bool:
        """Whether a delta that brings `name` starts another call. Not every call has arguments."""
        if call_id and (self.id, self.name, self.arguments) == (call_id, name, "{}"):
            return False  # that was a placeholder
        return self.is_whole() or (not self.pieces and self.name not in ("", name))

    def is_repeat(self) -> bool:
        """Whether this only says the call before it again, whole or by its name."""
        if not self.follows or self.name != self.follows.name:
            return False
        has_no_new_id = self.follows.id and self.id in ("", self.follows.id)
        is_same = _as_one_object(self.arguments) == _as_one_object(self.follows.arguments)
        return not self.pieces or bool(has_no_new_id and is_same)


class CallMerger:
    """Joins streamed deltas into calls.

    Servers omit, repeat and change both `index` and `id`, so neither is trusted alone.
    """

    def __init__(self) -> None:
        self.calls: list[PartialCall] = []
        self._by_id: dict[str, PartialCall] = {}
        self._by_index: dict[int | None, PartialCall] = {}

    def add(self, delta: Json, streamed: bool = True) -> None:
        """Take in a piece of a call or, if it is not `streamed`, a whole one."""
        function = as_dict(delta.get("function"))
        call_id, name = as_text(delta.get("id")), as_text(function.get("name"))
        arguments = function.get("arguments")
        text = arguments if isinstance(arguments, str | None) else to_json(arguments)
        index = delta["index"] if isinstance(delta.get("index"), int) else None
        call = self._call_continued_by(call_id, index, name) if streamed else None
        if call is None or (name and call.ends_before(name, call_id)):
            self.calls.append(call := PartialCall(follows=call))
        call.id, call.name = call.id or call_id, call.name or name
        if text:
            call.pieces.append(text)
        call.extra_content = delta.get("extra_content") or call.extra_content
        self._by_id[call_id] = call
        if index is not None and (call_id or name or len(self.calls) == 1):
            self._by_index[index] = call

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


def without_repeats(calls: list[PartialCall]) -> list[PartialCall]:
    """The calls of a reply, less those that only say an earlier one again."""
    latest: dict[str, PartialCall] = {}
    for call in filter(lambda call: call.id, calls):
        call.follows, latest[call.id] = call.follows or latest.get(call.id), call
    for call in reversed(calls):
        if call.follows and call.is_repeat():
            call.follows.extra_content = call.follows.extra_content or call.extra_content
    return [call for call in calls if not call.is_repeat()]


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
        arguments = from_json(_as_one_object(call.arguments) or "null")
    except ValueError as error:
        raise ValueError(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict | None):
        raise ValueError("The arguments must be a JSON object.")
    return arguments or {}


def _as_one_object(text: str) -> str:
    """Arguments without what a gateway may add: a second encoding, an empty `{}`, or a repeat.

    Objects that differ are left as they are, since nothing says which was meant.
    """
    text = (json_or(text, text) if text.lstrip().startswith('"') else text).strip()
    spans = bracketed(text)
    has_nothing_else = "".join("".join(spans).split()) == "".join(text.split())
    if not (spans and has_nothing_else and all(map(is_json, spans))):
        return text
    first, *others = [value for value in map(from_json, spans) if value != {}] or [{}]
    return to_json(first) if all(other == first for other in others) else text

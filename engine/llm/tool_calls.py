"""Tool calls: merged from deltas, then sorted into those that may run and those that may not."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ..messages import AIMessage, BaseMessage
from .values import Json, as_dict, as_text, from_json, is_json, to_json

TEXT_MARKERS = ("<tool_call>", "[TOOL_REQUEST]", "[TOOL_CALLS]", "<|tool_call")
_MARKER = "|".join(map(re.escape, TEXT_MARKERS))
_WRITTEN_CALL = re.compile(
    r"(?:<tool_call>|\[TOOL_REQUEST\])(.*?)(?:</tool_call>|\[END_\w+\]|\Z)", re.S
)


def all_calls(message: BaseMessage) -> list[Json]:
    return message.tool_calls + message.invalid_tool_calls if isinstance(message, AIMessage) else []


@dataclass
class Draft:
    """A call while it arrives."""

    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Any = None
    error: str = ""
    follows: "Draft | None" = None  # the finished call whose id or index this one took over

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def is_whole(self) -> bool:
        closed = self.name and self.pieces and self.pieces[-1].rstrip()[-1:] in ("}", "")
        return bool(closed) and is_json(self.arguments)

    def is_over(self, name: str) -> bool:
        """Whether a delta that brings `name` starts another call. Not every call has arguments."""
        return self.is_whole() or (not self.pieces and self.name not in ("", name))

    def is_repeat(self) -> bool:
        """Whether this only says the call before it again, whole or by its name."""
        if not self.follows or self.name != self.follows.name:
            return False
        same_id = self.id and self.id == self.follows.id
        return not self.pieces or bool(same_id and self.arguments == self.follows.arguments)


class CallMerger:
    """Servers omit, repeat and change both `index` and `id`, so neither is trusted alone."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self._by_id: dict[str, Draft] = {}
        self._by_index: dict[int | None, Draft] = {}

    def add(self, delta: Json, streamed: bool = True) -> None:
        function = as_dict(delta.get("function"))
        call_id, name = as_text(delta.get("id")), as_text(function.get("name"))
        arguments = function.get("arguments")
        text = arguments if isinstance(arguments, str | None) else to_json(arguments)
        index = delta["index"] if isinstance(delta.get("index"), int) else None
        draft = self._continued(call_id, index, name) if streamed else None
        if draft is None or (name and draft.is_over(name)):
            self.drafts.append(draft := Draft(follows=draft))
        draft.id, draft.name = draft.id or call_id, draft.name or name
        if text:
            draft.pieces.append(text)
        draft.extra_content = delta.get("extra_content") or draft.extra_content
        self._by_id[call_id] = draft
        if index is not None and (call_id or name or len(self.drafts) == 1):
            self._by_index[index] = draft

    def calls(self) -> list[Draft]:
        for draft in reversed(self.drafts):
            if draft.follows and draft.is_repeat():
                draft.follows.extra_content = draft.follows.extra_content or draft.extra_content
        return [draft for draft in self.drafts if not draft.is_repeat()]

    def _continued(self, call_id: str, index: int | None, name: str) -> Draft | None:
        """The call that a delta belongs to, or None if it starts one."""
        at_index = self._by_index.get(index)
        if call_id:
            if at_index and at_index.id in ("", call_id):
                return at_index
            return self._by_id.get(call_id)
        if at_index or name or not self.drafts:
            return at_index
        return self.drafts[-1]


def calls_in_text(text: str, runnable: Collection[str]) -> tuple[str, list[Draft]]:
    """Calls that the server left in the content, and the text without those that may run."""
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    if not re.search(rf"^[ \t]*({_MARKER})", prose, re.MULTILINE):
        return text, []
    drafts = []
    for written in _WRITTEN_CALL.findall(prose) or [prose]:
        call = as_dict(from_json(written) if is_json(written) else None)
        arguments = call.get("arguments", {}) if call else written
        draft = Draft(name=as_text(call.get("name")))
        draft.pieces.append(arguments if isinstance(arguments, str) else to_json(arguments))
        if draft.name not in runnable:
            draft.error = "The call was written as text, so it was not run. Make a real tool call."
        drafts.append(draft)
    if any(draft.error for draft in drafts):
        return text, drafts
    return _WRITTEN_CALL.sub("", text).strip(), drafts


def sort_calls(drafts: list[Draft], truncated: bool) -> tuple[list[Json], list[Json]]:
    """The calls that may run, and the others with the reason. Gives each draft a unique id."""
    valid, invalid, seen = [], [], {""}
    for draft in drafts:
        if draft.id in seen:
            draft.id = os.urandom(5).hex()[:9]  # the one form that every server accepts
        seen.add(draft.id)
        call = {"name": draft.name or "unknown", "args": draft.arguments, "id": draft.id}
        cut = truncated and (draft is drafts[-1] or not draft.is_whole())
        try:
            valid.append({**call, "args": _arguments(draft, cut)})
        except ValueError as error:
            invalid.append({**call, "error": str(error)})
    return valid, invalid


def _arguments(draft: Draft, cut: bool) -> Json:
    if cut:
        raise ValueError("The call was cut off by the output limit. Make a shorter one.")
    if draft.error or not draft.name:
        raise ValueError(draft.error or "The call names no tool.")
    try:
        arguments = from_json(draft.arguments.strip() or "null")
    except ValueError as error:
        raise ValueError(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict | None):
        raise ValueError("The arguments must be a JSON object.")
    return arguments or {}

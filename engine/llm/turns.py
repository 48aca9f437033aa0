"""A conversation as the turns of a request, in the order and form that servers insist on."""

import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

from ..messages import BaseMessage, HumanMessage, ToolMessage, all_calls, openai_block, with_results
from .adaptations import Adaptation, Change, LeaveOut
from .errors import SetupError
from .tool_calls import wire_name
from .values import MEDIA_BLOCKS, REASONING, Json, as_dict, to_json

_NO_RESULT = "This call was cancelled and has no result."
_MEDIA_MOVED = "[An attachment follows in the next message.]"
_MEDIA_REFUSED = "[An image or a file was here, but the model's server refused it.]"


@dataclass
class TurnWriter:
    """Writes messages as the turns of chat completions, for one server."""

    address: str
    changes: Collection[Adaptation]
    returned_fields: Collection[str]  # those of a reply that go back to the server that made them

    def write(self, messages: list[BaseMessage]) -> list[Json]:
        """One system message first, each result after its call, and no role twice running."""
        turns: list[Json] = []
        for turn in self._in_order(messages):
            last = turns[-1] if turns else {}
            roles = last.get("role"), turn["role"]
            if Change.ALTERNATE_ROLES in self.changes and roles == ("tool", "user"):
                turns.append({"role": "assistant", "content": "I have the results."})
            elif self._can_merge(last, turn):
                turn["content"] = _join(turns.pop()["content"], turn["content"])
            turns.append(turn)
        return turns

    def _can_merge(self, last: Json, turn: Json) -> bool:
        """Named speakers keep their own turns, unless the server has refused the order of roles."""
        if last.keys() - {"name"} != {"role", "content"} or last["role"] != turn["role"]:
            return False
        return Change.ALTERNATE_ROLES in self.changes or not ("name" in last or "name" in turn)

    def _in_order(self, messages: list[BaseMessage]) -> Iterator[Json]:
        for message, results in with_results(_system_first(messages)):
            turn, attachments = self._turn(message), []
            yield turn
            for call, result in zip(turn.get("tool_calls", ()), results, strict=True):
                text, media = self._split_result(_content(result) if result else _NO_RESULT)
                attachments += media
                yield {"role": "tool", "tool_call_id": call["id"], "content": text}
            if attachments:
                content = _join("The tools' attachments:", attachments)
                yield {"role": "user", "content": content}

    def _split_result(self, content: Any) -> tuple[Any, list[Json]]:
        """A tool's result as text, and its images and files, which only a user's turn may hold."""
        media = [block for block in _as_blocks(content) if block["type"] in MEDIA_BLOCKS]
        if not media:
            return content, []
        refused = Change.NO_TOOL_MEDIA in self.changes
        note = _MEDIA_REFUSED if refused else _MEDIA_MOVED
        return "\n".join(block.get("text", note) for block in content), [] if refused else media

    def _turn(self, message: BaseMessage) -> Json:
        system = "user" if Change.NO_SYSTEM in self.changes else "system"
        role = {"human": "user", "ai": "assistant", "system": system, "tool": "user"}
        if message.type not in role:
            raise SetupError(f"A {type(message).__name__} cannot be sent", "Leave it out.")
        turn = {"role": role[message.type], "content": _content(message)}
        if isinstance(message, ToolMessage):  # servers refuse a result whose call was trimmed away
            text, media = self._split_result(turn["content"])
            turn["content"] = _join("A tool returned:", _join(text, media) if media else text)
        elif message.name:
            turn["name"] = message.name
        # Reasoning and signatures mean something only to the server that made them.
        origin = message.response_metadata
        own = message.additional_kwargs if origin.get("endpoint") == self.address else {}
        turn |= {key: own[key] for key in self.returned_fields if key in own}
        if REASONING in own and "reasoning_key" in origin:
            turn[origin["reasoning_key"]] = own[REASONING]
        if calls := all_calls(message):
            turn["tool_calls"] = [self._call(call, own.get("call_extras", {})) for call in calls]
            if Change.FILL_REASONING in self.changes and not turn.get(REASONING):
                turn[REASONING] = " "
        return {
            key: turn[key] for key in turn if LeaveOut(key, in_messages=True) not in self.changes
        }

    def _call(self, call: Json, signatures: Json) -> Json:
        # Servers parse the history again, so broken arguments would fail every later request.
        arguments = to_json(as_dict(call.get("args")))
        function = {"name": wire_name(call.get("name") or "unknown"), "arguments": arguments}
        wire: Json = {"id": call.get("id"), "type": "function", "function": function}
        if wire["id"] in signatures:
            wire["extra_content"] = signatures[wire["id"]]
        if not wire["id"] or Change.SHORT_IDS in self.changes:
            wire["id"] = f"c{zlib.crc32(ascii((wire['id'], function)).encode()):08x}"
        return wire


def _system_first(messages: list[BaseMessage]) -> list[BaseMessage]:
    """The system messages, then the others, since many servers take them only at the start.

    One that is all the answer to a reply stays, as the user's. Moved, it would leave the model
    nothing to respond to.
    """
    runs = [list(run) for _, run in groupby(messages, key=lambda message: message.type)]
    kinds = [*(run[0].type for run in runs), "ai"]  # the last is the reply that is asked for
    for at in range(1, len(runs)):
        if kinds[at - 1 : at + 2] == ["ai", "system", "ai"]:
            runs[at] = [HumanMessage(message.content) for message in runs[at]]
    return sorted(chain(*runs), key=lambda message: message.type != "system")


def _content(message: BaseMessage) -> Any:
    """Text, or a list of content blocks. Any other value is sent as JSON."""
    content = message.content
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return to_json(content)
    blocks = [openai_block(block) for block in content if block != ""]
    if all(map(_is_block, blocks)):
        return blocks or ("[]" if message.type == "tool" and not content else "")
    if message.type == "ai" and all("type" in as_dict(block) for block in blocks):
        return message.text  # another client's blocks for reasoning and calls
    if any(_is_block(block) and block["type"] in MEDIA_BLOCKS for block in blocks):
        return [block if _is_block(block) else openai_block(to_json(block)) for block in blocks]
    return to_json(content)


def _is_block(value: Any) -> bool:
    """A block keeps its data under its own type, as in {"type": "text", "text": …}."""
    return isinstance(value, dict) and isinstance(value.get("type"), str) and value["type"] in value


def _as_blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [openai_block(content)] if content else []
    return list(content)


def _join(first: Any, second: Any) -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return "\n\n".join(filter(None, (first, second)))
    return _as_blocks(first) + _as_blocks(second)

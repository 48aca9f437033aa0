"""Messages as the wire wants them, in the order that the strictest chat templates accept."""

import zlib
from collections.abc import Collection, Sequence
from typing import Any

from ..messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from .adapt import BRIDGE, FILL_REASONING, NO_SYSTEM, SHORT_IDS, leave_out
from .chunks import REASONING
from .errors import SetupError
from .values import Json, to_json

OPAQUE_FIELDS = ("reasoning_details", "extra_content")
_NO_RESULT = "This call was cancelled and has no result."


def wire_messages(
    messages: Sequence[BaseMessage], address: str, changes: Collection[str]
) -> list[Json]:
    """One system message first, each result straight after its call, and no role twice running."""
    system = [m for m in messages if isinstance(m, SystemMessage)]
    others = [m for m in messages if not isinstance(m, SystemMessage)]
    turns: list[Json] = []
    for message, results in _pair([*system, *others]):
        turn = _turn(message, address, changes)
        if BRIDGE in changes and turn["role"] == "user" and turns and turns[-1]["role"] == "tool":
            turns.append({"role": "assistant", "content": "I have the results."})
        if turns and turns[-1].keys() == {"role", "content"} and turns[-1]["role"] == turn["role"]:
            turn["content"] = _join(turns.pop()["content"], turn["content"])
        turns.append(turn)
        for call, result in zip(turn.get("tool_calls", ()), results, strict=True):
            turns.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return turns


def all_calls(message: BaseMessage) -> list[Json]:
    if not isinstance(message, AIMessage):
        return []
    return message.tool_calls + message.invalid_tool_calls


def _pair(messages: list[BaseMessage]) -> list[tuple[BaseMessage, list[Any]]]:
    """Each message with its calls' results. Ids may recur, so a result answers the latest."""
    paired: list[tuple[BaseMessage, list[Any]]] = []
    waiting: dict[Any, tuple[list[Any], int]] = {}
    for message in messages:
        if not isinstance(message, ToolMessage):
            calls = all_calls(message)
            results = [_NO_RESULT] * len(calls)
            waiting.update({call.get("id"): (results, i) for i, call in enumerate(calls)})
            paired.append((message, results))
        elif message.tool_call_id in waiting:
            results, position = waiting.pop(message.tool_call_id)
            results[position] = _content(message)
        else:  # its call has been trimmed away, and servers refuse a result without one
            paired.append((HumanMessage(f"A tool returned: {_content(message)}"), []))
    return paired


def _turn(message: BaseMessage, address: str, changes: Collection[str]) -> Json:
    roles = {"human": "user", "ai": "assistant"}
    roles["system"] = "user" if NO_SYSTEM in changes else "system"
    if message.type not in roles:
        raise SetupError(f"A {type(message).__name__} cannot be sent to a model", "Leave it out.")
    turn = {"role": roles[message.type], "content": _content(message)}
    if message.name:
        turn["name"] = message.name
    # Reasoning and signatures mean something only to the server that made them.
    own = message.additional_kwargs if message.response_metadata.get("endpoint") == address else {}
    turn.update({key: own[key] for key in OPAQUE_FIELDS if key in own})
    if REASONING in own and (key := message.response_metadata.get("reasoning_key")):
        turn[key] = own[REASONING]
    if calls := all_calls(message):
        turn["tool_calls"] = [_call(call, own.get("call_extras", {}), changes) for call in calls]
        if FILL_REASONING in changes and not turn.get(REASONING):
            turn[REASONING] = " "
    return {
        key: value for key, value in turn.items() if leave_out(f"messages.{key}") not in changes
    }


def _call(call: Json, extras: Json, changes: Collection[str]) -> Json:
    # Servers parse the history again, so broken arguments would fail every later request.
    args = call["args"] if isinstance(call.get("args"), dict) else {}
    function = {"name": call.get("name") or "unknown", "arguments": to_json(args)}
    wire: Json = {"id": call.get("id"), "type": "function", "function": function}
    if wire["id"] in extras:
        wire["extra_content"] = extras[wire["id"]]
    if not wire["id"] or SHORT_IDS in changes:
        wire["id"] = f"c{zlib.crc32(ascii((wire['id'], function)).encode()):08x}"
    return wire


def _content(message: BaseMessage) -> Any:
    content = message.content
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(isinstance(b, str) or _is_block(b) for b in content):
        return _blocks(content) or ""
    return to_json(content)


def _is_block(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("type"), str) and value["type"] in value


def _blocks(content: Any) -> list[Any]:
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts if p]


def _join(first: Any, second: Any) -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return "\n\n".join(filter(None, (first, second)))
    return _blocks(first) + _blocks(second)

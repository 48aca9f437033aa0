"""A conversation as rounds. A round is one message, then a result for each of its tool calls.

Servers refuse a call without its result, so a round is always kept or dropped as one.
"""

import json
from collections.abc import Sequence
from typing import Any

from ...engine import AIMessage, BaseMessage, HumanMessage, ToolMessage
from ...engine.messages import all_calls, with_results
from ...tools.tool_node import error_result

Round = list[BaseMessage]

_UNFINISHED = "This call was cut off before it gave a result. It may or may not have run."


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

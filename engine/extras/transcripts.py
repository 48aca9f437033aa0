"""A conversation written out for others: as one text, or as the dicts that any client takes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ..messages import AIMessage, BaseMessage, ToolMessage, all_calls, openai_block, to_messages

OPENAI_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}


def read_conversation(messages: Any) -> list[BaseMessage]:
    """As `to_messages`, but a tuple or an iterator is a run of messages too."""
    is_run = not (_is_one_message(messages) or hasattr(messages, "to_messages"))
    return to_messages(list(messages) if is_run else messages)


def get_buffer_string(
    messages: Iterable[Any],
    human_prefix: str = "Human",
    ai_prefix: str = "AI",
    *,
    system_prefix: str = "System",
    tool_prefix: str = "Tool",
    message_separator: str = "\n",
    format: Literal["prefix", "xml"] = "prefix",
) -> str:
    """The conversation as lines such as "Human: Hello", without its images.

    With `format="xml"`, each message is an element, so that no text can pose as another speaker.
    """
    if format not in ("prefix", "xml"):
        raise ValueError(f"format must be 'prefix' or 'xml', not {format!r}.")
    prefixes = {"human": human_prefix, "ai": ai_prefix, "system": system_prefix}
    prefixes["tool"] = tool_prefix
    write = _as_element if format == "xml" else _as_line
    return message_separator.join(
        write(message, prefixes[_spoken_type(message)]) for message in read_conversation(messages)
    )


def convert_to_openai_messages(
    messages: Any, *, text_format: Literal["string", "block"] = "string", include_id: bool = False
) -> Any:
    """Messages as dicts in the format of chat completions. One message gives one dict.

    With `text_format="block"`, content is always a list of blocks, even if it is only text.
    """
    if text_format not in ("string", "block"):
        raise ValueError(f"text_format must be 'string' or 'block', not {text_format!r}.")
    turns = []
    for message in read_conversation(messages):
        turn = {
            "role": OPENAI_ROLES[_spoken_type(message)],
            "name": message.name,
            "id": message.id if include_id else None,
            "tool_call_id": message.tool_call_id if isinstance(message, ToolMessage) else None,
            "tool_calls": _openai_calls(message),
            "refusal": message.additional_kwargs.get("refusal"),
        }
        content = _openai_content(message, text_format)
        turns.append({key: value for key, value in turn.items() if value} | {"content": content})
    return turns[0] if _is_one_message(messages) else turns


def calls_as_text(message: BaseMessage) -> str:
    """A message's tool calls as LangChain prints them, or "" if it has none."""
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return str([{**call, "type": "tool_call"} for call in calls]) if calls else ""


def _is_one_message(value: Any) -> bool:
    return isinstance(value, str | Mapping) or hasattr(value, "content")


def _spoken_type(message: BaseMessage) -> str:
    if message.type not in OPENAI_ROLES:
        raise ValueError(f"A {type(message).__name__} is no part of a conversation. Leave it out.")
    return message.type


def _as_line(message: BaseMessage, prefix: str) -> str:
    return f"{prefix}: {message.text}{calls_as_text(message)}"


def _as_element(message: BaseMessage, prefix: str) -> str:
    from xml.sax.saxutils import escape, quoteattr

    inside = escape(message.text)
    if isinstance(message, AIMessage) and message.tool_calls:
        children = [f"<content>{inside}</content>"] if inside else []
        for call in message.tool_calls:
            attributes = f"id={quoteattr(str(call.get('id')))} name={quoteattr(call['name'])}"
            children.append(f"<tool_call {attributes}>{escape(_json(call['args']))}</tool_call>")
        inside = "".join(f"\n  {child}" for child in children) + "\n"
    return f"<message type={quoteattr(prefix.lower())}>{inside}</message>"


def _openai_content(message: BaseMessage, text_format: str) -> Any:
    content = message.content or []
    blocks = [openai_block(part) for part in ([content] if isinstance(content, str) else content)]
    if not all(isinstance(block, dict) and "type" in block for block in blocks):
        blocks = [openai_block(_json(content))]  # a tool's result, such as a list of numbers
    if text_format == "string" and all(block["type"] == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return blocks


def _openai_calls(message: BaseMessage) -> list[dict[str, Any]]:
    """Invalid calls are kept, with no arguments, since a server refuses a result without a call."""
    calls = []
    for call in all_calls(message):
        arguments = _json(call["args"] if isinstance(call.get("args"), Mapping) else {})
        function = {"name": call["name"], "arguments": arguments}
        calls.append({"type": "function", "id": call.get("id"), "function": function})
    return calls


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)

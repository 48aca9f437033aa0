"""Markup that a server failed to parse, and left in a reply's text: reasoning and tool calls.

Neither may pass for the final answer. Nor is a call that was written as text run unless the user
has allowed that, since quoted text can look like a call.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..messages import BaseMessage
from .tool_calls import PartialCall
from .values import Json, as_dict, as_list, as_text, is_json, json_or, to_json

Tags = Mapping[str, str]  # each opening tag, with its closing tag

_USUAL_TAGS = {"<think>": "</think>"}
_OTHER_TAGS = {
    "<thought>": "</thought>",
    "<thoughts>": "</thoughts>",
    "<|channel>thought": "<channel|>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_BEFORE_A_QUOTE = (" ", '"', "'", "“", "(")
# gpt-oss writes messages in channels: a header that names one, the text, and an ending.
_CHANNEL_HEADER = re.compile(r"((?:<\|start\|>[^<]{0,100})?<\|channel\|>.{0,200}?<\|message\|>)")
_CHANNEL_ENDING = re.compile(r"<\|(end|return|call)\|>\s*\Z")
# How the chat templates of open models begin or end a call.
CALL_MARKERS = (
    *("<tool_call>", "</tool_call>", "<function=", "<function_call", "<invoke name="),
    *("[TOOL_REQUEST]", "[TOOL_CALLS]", "<|tool_call", "<|python_tag|>"),
    *("<｜tool▁call", "<｜DSML｜"),
)
MARKERS = (*CALL_MARKERS, "<|start|>", "<|channel|>", "<|end|>")  # those of calls and of channels
_MARKER = "|".join(map(re.escape, CALL_MARKERS))
_QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.S)
_CALL_OR_QUOTE = re.compile(  # quotes are matched to step over them; a call's content is group 1
    r"(?:<tool_call>|\[TOOL_REQUEST\]|<\|python_tag\|>|(?=<function=))"
    r"(.*?)(?:</tool_call>|\[END_\w+\]|</function>(?:\s*</tool_call>)?|\Z)"
    rf"|{_QUOTED.pattern}",
    re.S,
)
_WRAPPING = re.compile(r"\A(`+(json)?|<tools>)|(`{1,3}|</tools>)\Z")
_FUNCTION = re.compile(r"\s*<function=([^>\s]{1,100})>(.*)", re.S)
_PARAMETER = re.compile(r"<parameter=([^>\s]{1,100})>\n?(.*?)\n?(</parameter>|\Z)", re.S)
_NOT_RUN = "The call was written as text, so it was not run. Make a real tool call."


def thinking_tags(prompt: Iterable[BaseMessage]) -> Tags:
    """The tags that mark reasoning in a reply to `prompt`.

    A prompt that names one of the rarer tags has asked for it, so that one belongs to the answer.
    """
    asked = "".join(message.text for message in prompt if message.type in ("system", "human"))
    return _USUAL_TAGS | {tag: end for tag, end in _OTHER_TAGS.items() if tag not in asked}


def opening_tag(text: str, tags: Tags) -> str | None:
    """The tag with which `text` begins, if there is one."""
    return next(filter(text.lstrip().startswith, tags), None)


def lone_closing_tag(text: str, tags: Tags) -> str | None:
    """The tag that ends leading thoughts whose opening tag the server's template supplied."""
    for opening, closing in tags.items():
        before, found, _ = text.partition(closing)
        # Inside JSON or backticks, a closing tag is part of the answer.
        if found and opening not in before and before.count("`") % 2 == 0 and not is_json(text):
            return closing
    return None


def split_thinking(text: str, tags: Tags) -> tuple[str, str]:
    """The thoughts, and the answer. The leading block may lack either tag."""
    before, *channels = _CHANNEL_HEADER.split(text)
    is_quoted = before.count("`") % 2 or before.endswith(_BEFORE_A_QUOTE)
    if channels and not (is_quoted or is_json(text)):
        return _split_channels(["", before, *channels])
    opening = opening_tag(text, tags)
    closing = tags[opening] if opening else lone_closing_tag(text, tags)
    if closing is None:
        return "", text
    thoughts, _, answer = text.lstrip().partition(closing)
    blocks, answer = [thoughts.removeprefix(opening or "")], answer.lstrip()
    while opening := opening_tag(answer, tags):
        thoughts, _, answer = answer.removeprefix(opening).partition(tags[opening])
        blocks, answer = [*blocks, thoughts], answer.lstrip()
    if not is_json(answer):
        opening = next(tag for tag in tags if tags[tag] == closing)
        later, answer = _split_later_blocks(answer, opening, closing)
        blocks += later
    return "\n".join(blocks), answer


def _split_channels(headers_and_texts: list[str]) -> tuple[str, str]:
    """Only the final channel is the answer. A call keeps its header, by which it is known later."""
    thoughts, answer = [], []
    for header, text in zip(headers_and_texts[::2], headers_and_texts[1::2], strict=True):
        text = _CHANNEL_ENDING.sub("", text)
        if "to=" in header:
            answer.append(header + text)
        elif "<|channel|>final" in header:
            answer.append(text)
        else:
            thoughts.append(text)
    return "\n".join(thoughts).strip(), "\n".join(answer)


def _split_later_blocks(text: str, opening: str, closing: str) -> tuple[list[str], str]:
    """The blocks within an answer, and the rest. One in code or in mid-sentence is only quoted."""
    blocks = []
    answer, *pieces = text.split(opening)
    for piece in pieces:
        thoughts, is_closed, rest = piece.partition(closing)
        if is_closed and answer.count("`") % 2 == 0 and not answer.endswith(_BEFORE_A_QUOTE):
            blocks.append(thoughts)
            answer += rest.lstrip("\n") if answer.endswith("\n") else rest
        else:
            answer += opening + piece
    return blocks, answer


def calls_in_text(text: str, tools: Mapping[str, Json], run: bool) -> tuple[str, list[PartialCall]]:
    """The text without the calls that may run, and all the calls that it held.

    `tools` has the JSON schema of each declared tool's arguments, by the tool's name.
    """
    if calls := _whole_text_as_calls(text, tools):
        rest = ""
    elif _has_marked_call(text, tools):
        found = [match for match in _CALL_OR_QUOTE.finditer(text) if match[1] is not None]
        calls = [_read_call(match[1], tools) for match in found] or [PartialCall(pieces=[text])]
        rest = _CALL_OR_QUOTE.sub(lambda match: match[0] if match[1] is None else "", text).strip()
    else:
        return text, []
    for call in calls:
        if not (run and call.name in tools):
            call.error = _NOT_RUN
    return text if any(call.error for call in calls) else rest, calls


def _whole_text_as_calls(text: str, tools: Mapping[str, Json]) -> list[PartialCall]:
    """Some models use no marker: the reply is JSON with a tool's name and arguments, or several."""
    text = _WRAPPING.sub("", text.strip()).strip()
    value = json_or(text, None) or json_or(f"[{','.join(filter(None, text.splitlines()))}]", [])
    value = as_dict(value).get("tool_calls", value)
    calls = []
    for item in map(as_dict, as_list(value) or [value]):
        fields = as_dict(item.get("function")) or item
        if fields.keys() - {"type", "id"} not in ({"name", "arguments"}, {"name", "parameters"}):
            return []
        call = _read_call(to_json(fields), tools)
        is_definition = "properties" in as_dict(json_or(call.arguments, {}))
        if call.name not in tools or is_definition:
            return []
        calls.append(call)
    return calls


def _has_marked_call(text: str, tools: Mapping[str, Json]) -> bool:
    """Whether a marker stands, outside quotes, where a call would have it and a sentence not."""
    names = "|".join(map(re.escape, tools))
    signs = (
        rf"(^[ \t]*|\}})({_MARKER})",  # at the start of a line, or straight after the arguments
        rf"({_MARKER})(\W|name){{0,20}}({names})\b",  # just before the name of a tool
        r"<[|｜]tool.call",  # a special token, wherever it is
        rf"\bto=functions\.({names})\b",  # the address of a call, as gpt-oss writes it
        rf"\A\s*\[({names})\(",  # a list of calls in Python's syntax, as Llama writes it
    )
    return bool(re.search("|".join(signs), _QUOTED.sub("", text), re.MULTILINE))


def _read_call(written: str, tools: Mapping[str, Json]) -> PartialCall:
    """Read `{"name": …, "arguments": …}`, or `<function=NAME>` and its arguments."""
    arguments: Any
    if function := _FUNCTION.match(written):
        name, arguments = function.groups()
        parameters = _PARAMETER.findall(arguments)
        if parameters and all(closed for _, _, closed in parameters):
            schemas = as_dict(tools.get(name, {}).get("properties"))
            arguments = {key: _typed(value, schemas.get(key)) for key, value, _ in parameters}
    elif fields := as_dict(json_or(written, {})):
        name = as_text(fields.get("name"))
        arguments = fields.get("arguments", fields.get("parameters", {}))
    else:
        name, arguments = "", written
    text = arguments if isinstance(arguments, str) else to_json(arguments)
    return PartialCall(name=name, pieces=[text])


def _typed(value: str, schema: Any) -> Any:
    """A value between tags has no quotes, so only the schema tells the text "3" from the number."""
    options = [as_dict(schema), *as_dict(schema).get("anyOf", ())]
    may_be_text = any("string" in as_dict(option).get("type", ()) for option in options)
    return value if may_be_text else json_or(value, value)

"""Tool calls that a model wrote into its text, because the server failed to parse them.

Such a call must not pass for the final answer. Nor is it run unless the user has allowed that,
since quoted text can look like a call.
"""

import re
from collections.abc import Mapping
from typing import Any

from .tool_calls import PartialCall
from .values import Json, as_dict, as_list, as_text, from_json, is_json, to_json

# How the chat templates of open models begin or end a call.
CALL_MARKERS = (
    *("<tool_call>", "</tool_call>", "<function=", "<function_call", "<invoke name="),
    *(
        "[TOOL_REQUEST]",
        "[TOOL_CALLS]",
        "<|tool_call",
        "<|python_tag|>",
        "<｜tool▁call",
        "<｜DSML｜",
    ),
)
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
    listed = text if is_json(text) else f"[{','.join(filter(None, text.splitlines()))}]"
    value = from_json(listed) if is_json(listed) else []
    value = as_dict(value).get("tool_calls", value)
    calls = []
    for item in map(as_dict, as_list(value) or [value]):
        fields = as_dict(item.get("function")) or item
        if fields.keys() - {"type", "id"} not in ({"name", "arguments"}, {"name", "parameters"}):
            return []
        call = _read_call(to_json(fields), tools)
        is_definition = "properties" in _json_object(call.arguments)  # it describes the tool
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
    elif fields := _json_object(written):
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
    return from_json(value) if is_json(value) and not may_be_text else value


def _json_object(text: str) -> Json:
    return as_dict(from_json(text)) if is_json(text) else {}

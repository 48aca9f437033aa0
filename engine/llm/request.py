"""One question to a model, and the body that asks it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..messages import BaseMessage, SystemMessage
from . import responses
from .changes import (
    ALWAYS_STREAM,
    CALL_IN_PROMPT,
    KEEP_TO_CHAT,
    NO_EARLIER_REASONING,
    NO_REASONING_WITH_TOOLS,
    RENAME_CAP,
    SCHEMA_IN_PROMPT,
    USE_RESPONSES,
    without_answer_tool,
)
from .labels import Labels
from .params import OUTPUT_CAPS, tool_names
from .tool_names import wire_name
from .turns import TurnWriter
from .values import Json, as_dict, as_list, as_text, to_json


@dataclass
class ChatRequest:
    """Everything about one question. Its body has only what the user set, less what is refused."""

    model: str
    address: str
    messages: list[BaseMessage]
    params: Json
    stream: bool = False  # the caller wants the reply in chunks
    changes: dict[str, str] = field(default_factory=dict)  # see changes.py; each with its cause
    schema: Json | None = None  # of a structured answer: to ask for in words if `params` cannot
    labels: Labels = field(default_factory=Labels)
    # The rest are settings of the ChatModel.
    context_size: int | None = None
    text_tool_calls: bool = False
    use_responses_api: bool | None = None
    disable_streaming: bool | str = False

    @property
    def uses_responses(self) -> bool:
        """The user's choice of wire format, or else the one that the server has asked for."""
        if self.use_responses_api is not None:
            return self.use_responses_api
        return USE_RESPONSES in self.changes and KEEP_TO_CHAT not in self.changes

    @property
    def tools(self) -> list[Json]:
        """The tools to offer. One that stands for a structured answer goes if it was refused."""
        tools: list[Json] = self.params.get("tools", [])
        is_refused = self.schema is not None and any(
            without_answer_tool(name) in self.changes for name in tool_names(tools)
        )
        return [] if is_refused else tools

    @property
    def answer_tool(self) -> str | None:
        """The name of the tool whose arguments are the structured answer, if it is asked for so."""
        return next(iter(self.required_tools), None) if self.schema is not None else None

    @property
    def tool_parameters(self) -> dict[str, Json]:
        """The schema of each tool's arguments, by the name that the model sees."""
        functions = [tool["function"] for tool in self.tools if "function" in tool]
        return {wire_name(each["name"]): as_dict(each.get("parameters")) for each in functions}

    @property
    def required_tools(self) -> list[str]:
        """The tools of which the reply must call one, if any."""
        choice = self.params.get("tool_choice") if self.tools else None
        if name := as_dict(as_dict(choice).get("function")).get("name"):
            return [name]
        return tool_names(self.tools) if choice == "required" else []

    def real_tool_name(self, sent_name: str) -> str:
        """The name that the program gave to the tool which the model knows as `sent_name`."""
        names = tool_names(self.tools)
        return next((name for name in names if wire_name(name) == sent_name), sent_name)

    def response_format(self) -> Json | None:
        """Step down from a schema to JSON mode to nothing, as far as the server has refused."""
        wanted: Json | None = self.params.get("response_format")
        if wanted is None or self.schema is None:  # with no schema here, no answer is checked here
            return wanted
        name = wanted.get("json_schema", {}).get("name")
        if name and not (self._omits("json_schema") or self._omits(f"the schema {name}")):
            return wanted
        return None if self._omits("json_object") else {"type": "json_object"}

    def server_enforces_schema(self) -> bool:
        """Whether the server is trusted with the schema, so that the prompt need not hold it."""
        sent = "json_schema" in as_dict(self.response_format())
        return sent and SCHEMA_IN_PROMPT not in self.changes

    def prompt(self) -> list[BaseMessage]:
        """The messages, and in words whatever the server cannot be told in a field."""
        notes = []
        if self.server_enforces_schema():
            notes += self._descriptions_note()
        elif self.schema is not None and not self.answer_tool:
            notes.append(schema_instruction(self.schema))
        if self.required_tools and (CALL_IN_PROMPT in self.changes or self._omits("tool_choice")):
            names = " or ".join(map(wire_name, self.required_tools))
            notes.append(f"You must answer by calling a tool: {names}.")
        return [*self.messages, *map(SystemMessage, notes)]

    def body(self) -> Json:
        """The JSON to send, in the wire format in use."""
        body = self._without_refused_fields(self._chat_body())
        if self.uses_responses:
            return self._without_refused_fields(responses.body_from_chat(body))
        return body

    def _chat_body(self) -> Json:
        turns = TurnWriter(self.address, self.changes, self._returned_fields()).write(self.prompt())
        body = {"model": self.model, "messages": turns, **self.params}
        body["response_format"] = self.response_format()
        if self._streams_on_the_wire():
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if RENAME_CAP in self.changes:
            old, new = OUTPUT_CAPS
            body[old], body[new] = body.get(new), body.get(old)
        cannot_forbid_calls = body.get("tool_choice") == "none" and self._omits("tool_choice")
        if not self.tools or cannot_forbid_calls:
            return body | dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        body["tools"] = [_with_wire_name(_described(tool)) for tool in body["tools"]]
        body["tool_choice"] = _with_wire_name(body.get("tool_choice"))
        if NO_REASONING_WITH_TOOLS in self.changes:
            body["reasoning_effort"] = "none"
        return body

    def _streams_on_the_wire(self) -> bool:
        disabled = self.disable_streaming
        if disabled == "tool_calling":
            disabled = "tools" in self.params
        return ALWAYS_STREAM in self.changes or (self.stream and not disabled)

    def _returned_fields(self) -> tuple[str, ...]:
        if not self.uses_responses:
            return ("reasoning_details", "extra_content")
        return ("phase",) if NO_EARLIER_REASONING in self.changes else ("phase", "reasoning_items")

    def _descriptions_note(self) -> list[str]:
        """Some servers, such as llama.cpp, enforce a schema without showing it to the model."""
        sent = as_dict(self.params["response_format"]["json_schema"])
        described = dict.fromkeys(_descriptions(self.schema or sent.get("schema"), "answer"))
        prompt = "".join(message.text for message in self.messages) if described else ""
        lines = [f"- {name}: {text}" for name, text in described if text not in prompt]
        return ["\n".join(["What the parts of your JSON answer mean:", *lines])] if lines else []

    def _without_refused_fields(self, body: Json) -> Json:
        return {key: body[key] for key in body if body[key] is not None and not self._omits(key)}

    def _omits(self, name: str) -> bool:
        return f"leave out {name}" in self.changes


def schema_instruction(schema: Json) -> str:
    return f"Reply with only a JSON object that fits this JSON schema: {to_json(schema)}"


def _descriptions(schema: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each description in a schema, with the name of the field or type that it describes."""
    schema = as_dict(schema)
    if text := as_text(schema.get("description")):
        yield name, text
    for group in ("properties", "$defs", "definitions"):
        for key, child in as_dict(schema.get(group)).items():
            yield from _descriptions(child, key if name == "answer" else f"{name}.{key}")
    for keyword in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
        if children := schema.get(keyword):
            for child in as_list(children) or [children]:
                yield from _descriptions(child, name)


def _described(tool: Json) -> Json:
    """A name that has to change may lose its meaning, so the description then begins with it."""
    function = as_dict(tool.get("function"))
    if "name" not in function or wire_name(function["name"]) == function["name"]:
        return tool
    description = f"{function['name']}: {function.get('description', '')}".removesuffix(": ")
    return {**tool, "function": {**function, "description": description}}


def _with_wire_name(tool: Any) -> Any:
    """A tool or a choice of tool, under a name that servers accept."""
    if "name" not in (function := as_dict(as_dict(tool).get("function"))):
        return tool
    return {**tool, "function": {**function, "name": wire_name(function["name"])}}

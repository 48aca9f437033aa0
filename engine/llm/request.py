"""One question to a model, and the body that asks it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..messages import BaseMessage, SystemMessage
from . import responses
from .adaptations import Adaptation, Change, LeaveOut, StepDown
from .errors import ContextOverflowError
from .settings import OUTPUT_CAPS, Labels, tool_names
from .tokens import count_tokens
from .tool_calls import wire_name
from .turns import TurnWriter
from .values import Json, as_dict, as_list, as_text, to_json

_RETURNED_FIELDS = ("reasoning_details", "extra_content")  # of a reply, which go back with it


@dataclass
class ChatRequest:
    """Everything about one question. Its body has only what the user set, less what is refused."""

    model: str
    address: str
    messages: list[BaseMessage]
    params: Json
    stream: bool = False  # the caller wants the reply in chunks
    changes: dict[Adaptation, str] = field(default_factory=dict)  # each with its cause
    schema: Json | None = None  # of a structured answer: to ask for in words if `params` cannot
    labels: Labels = field(default_factory=Labels)
    # The rest are settings of the ChatModel.
    context_size: int | None = None
    text_tool_calls: bool = False
    use_responses_api: bool | None = None
    disable_streaming: bool | str = False

    @property
    def uses_responses(self) -> bool:
        """The user's choice of wire format, or else the one that the server or a tool needs."""
        if self.use_responses_api is not None:
            return self.use_responses_api
        has_built_in_tool = any(map(responses.is_built_in, self.tools))
        is_needed = has_built_in_tool or Change.USE_RESPONSES in self.changes
        return is_needed and Change.KEEP_TO_CHAT not in self.changes

    @property
    def tools(self) -> list[Json]:
        """The tools to offer. One that stands for a structured answer goes if it was refused."""
        tools: list[Json] = self.params.get("tools", [])
        is_refused = self.schema is not None and any(
            StepDown("tool", name) in self.changes for name in tool_names(tools)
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
        may_use_built_in = any(map(responses.is_built_in, self.tools))
        return tool_names(self.tools) if choice == "required" and not may_use_built_in else []

    @property
    def unsent_stops(self) -> list[str]:
        """The stop sequences that the server cannot be given, so that they are applied here."""
        stops = self.params.get("stop") if self.uses_responses or self._omits("stop") else None
        return list(filter(None, as_list(stops) or [as_text(stops)]))

    def real_tool_name(self, sent_name: str) -> str:
        """The name that the program gave to the tool which the model knows as `sent_name`."""
        name = sent_name.partition("<|")[0].strip().removeprefix("functions.")  # gpt-oss's markup
        return next((real for real in tool_names(self.tools) if wire_name(real) == name), sent_name)

    def response_format(self) -> Json | None:
        """Step down from a schema to JSON mode to nothing, as far as the server has refused."""
        wanted: Json | None = self.params.get("response_format")
        if wanted is None or self.schema is None:  # with no schema here, no answer is checked here
            return wanted
        name = wanted.get("json_schema", {}).get("name")
        refusals = {StepDown("json_schema"), StepDown("json_schema", name)}
        if name and refusals.isdisjoint(self.changes):
            return wanted
        return None if StepDown("json_object") in self.changes else {"type": "json_object"}

    def step_down(self) -> StepDown:
        """The change that gives up the present way of asking for a structured answer."""
        if self.answer_tool:
            return StepDown("tool", self.answer_tool)
        if schema := as_dict(as_dict(self.response_format()).get("json_schema")):
            return StepDown("json_schema", schema.get("name"))
        return StepDown("json_object")

    def server_enforces_schema(self) -> bool:
        """Whether the server is trusted with the schema, so that the prompt need not hold it."""
        sent = "json_schema" in as_dict(self.response_format())
        return sent and Change.SCHEMA_IN_PROMPT not in self.changes

    def prompt(self) -> list[BaseMessage]:
        """The messages, and in words whatever the server cannot be told in a field."""
        notes = []
        if self.server_enforces_schema():
            notes += self._descriptions_note()
        elif self.schema is not None and not self.answer_tool:
            notes.append(schema_instruction(self.schema))
        cannot_force_call = Change.CALL_IN_PROMPT in self.changes or self._omits("tool_choice")
        if self.required_tools and cannot_force_call:
            names = " or ".join(map(wire_name, self.required_tools))
            notes.append(f"You must answer by calling a tool: {names}.")
        return [*self.messages, *map(SystemMessage, notes)]

    def prompt_tokens(self) -> int:
        """Our own count of the messages and the tools."""
        tools = to_json(self.tools) if self.tools else ""
        return count_tokens(self.prompt(), self.model) + count_tokens(tools, self.model)

    def check_fits(self) -> None:
        """Raise if the prompt and the output cap are over the model's `context_size`."""
        if limit := self.context_size:
            needed = self.prompt_tokens() + sum(self.params.get(cap, 0) for cap in OUTPUT_CAPS)
            if needed > limit:
                cause = f"The request needs about {needed:,} tokens, and context_size is {limit:,}"
                raise ContextOverflowError(cause)

    def body(self) -> Json:
        """The JSON to send, in the wire format in use."""
        body = self._without_refused_fields(self._chat_body())
        if self.uses_responses:
            return self._without_refused_fields(responses.body_from_chat(body, self.changes))
        return body

    def _chat_body(self) -> Json:
        returned = responses.RETURNED_FIELDS if self.uses_responses else _RETURNED_FIELDS
        turns = TurnWriter(self.address, self.changes, returned).write(self.prompt())
        body = {"model": self.model, "messages": turns, **self.params}
        body["response_format"] = self.response_format()
        if self._streams_on_the_wire():
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if Change.RENAME_CAP in self.changes:
            old, new = OUTPUT_CAPS
            body[old], body[new] = body.get(new), body.get(old)
        cannot_forbid_calls = body.get("tool_choice") == "none" and self._omits("tool_choice")
        if not self.tools or cannot_forbid_calls:
            return body | dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        body["tools"] = [_with_wire_name(_described(tool)) for tool in body["tools"]]
        body["tool_choice"] = _with_wire_name(body.get("tool_choice"))
        if Change.NO_REASONING_WITH_TOOLS in self.changes:
            body["reasoning_effort"] = "none"
        return body

    def _streams_on_the_wire(self) -> bool:
        disabled = self.disable_streaming
        if disabled == "tool_calling":
            disabled = "tools" in self.params
        return Change.ALWAYS_STREAM in self.changes or (self.stream and not disabled)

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
        return LeaveOut(name) in self.changes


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

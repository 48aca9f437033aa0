"""One question to a model, and the body that asks it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ..context import inherited_tags, is_private, streams_messages, tags_in, warn_of_callbacks
from ..messages import BaseMessage, SystemMessage, to_messages
from . import responses
from .adaptations import OUTPUT_CAPS, TUNING_FIELDS, Adaptation, Change, LeaveOut, StepDown
from .errors import ContextOverflowError, SetupError, check_number
from .signature import tool_definition
from .tokens import count_tokens
from .tool_calls import wire_name
from .turns import TurnWriter
from .values import Json, as_dict, as_list, as_text, to_json

_KNOWN = {*TUNING_FIELDS, *OUTPUT_CAPS, "tools", "response_format", "user", "extra_body"}
_RETURNED_FIELDS = ("reasoning_details", "extra_content")  # of a reply, which go back with it


@dataclass(frozen=True)
class ChatRequest:
    """Everything about one question. Its body has only what the user set, less what is refused.

    A model keeps its settings as a request with no messages. Each call is a changed copy of that.
    """

    model: str
    address: str
    context_size: int | None
    text_tool_calls: bool
    use_responses_api: bool | None
    disable_streaming: bool | str
    params: Json  # the body fields that the user set
    tags: tuple[str, ...] = ()  # these and the metadata go with the chunks in a graph's stream
    metadata: Json = field(default_factory=dict)
    schema: Json | None = None  # of a structured answer
    forms: Mapping[StepDown, Json] = field(default_factory=dict)  # ways to ask for it, best first
    messages: list[BaseMessage] = field(default_factory=list)
    stream: bool = False  # the caller wants the reply in chunks
    changes: dict[Adaptation, str] = field(default_factory=dict)  # each with its cause

    def with_params(self, params: Mapping[str, Any]) -> Self:
        return replace(self, params=merge_params(self.params, params)) if params else self

    def with_labels(self, config: Any) -> Self:
        """A copy that also has the labels of a config such as {"tags": ["draft"]}."""
        if not config or not isinstance(config, Mapping):
            return self
        warn_of_callbacks(config.get("callbacks"))
        tags = tuple(dict.fromkeys([*self.tags, *tags_in(config)]))
        metadata = {**self.metadata, **(config.get("metadata") or {})}
        return replace(self, tags=tags, metadata=metadata)

    def asking(self, input: Any, config: Any, params: Json, stream: bool = False) -> Self:
        """The request of one call. It inherits the tags of any node, tool or chain around it."""
        if not (messages := to_messages(input)):
            raise SetupError("There are no messages to send", "Give at least one.")
        inherited = {"tags": inherited_tags()}
        request = self.with_params(params).with_labels(config).with_labels(inherited)
        stream = stream or (streams_messages() and not is_private(request.tags))
        return replace(request, messages=messages, stream=stream)

    @property
    def form(self) -> StepDown:
        """How a structured answer is asked for, as the change that would give that way up."""
        for form in self.forms:
            if form not in self.changes and StepDown(form.form) not in self.changes:
                return form
        return StepDown("prompt")

    @cached_property
    def fields(self) -> Json:
        """The body fields. A structured answer replaces the tools: many servers cannot do both."""
        if self.schema is None:
            return self.params
        unset = dict.fromkeys(("tools", "tool_choice", "response_format"))
        return merge_params(self.params, unset | self.forms.get(self.form, {}))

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
        return as_list(self.fields.get("tools"))

    @property
    def tool_parameters(self) -> dict[str, Json]:
        """The schema of each tool's arguments, by the name that the model sees."""
        functions = [tool["function"] for tool in self.tools if "function" in tool]
        return {wire_name(each["name"]): as_dict(each.get("parameters")) for each in functions}

    @property
    def required_tools(self) -> list[str]:
        """The tools of which the reply must call one, if any."""
        choice = self.fields.get("tool_choice") if self.tools else None
        if name := as_dict(as_dict(choice).get("function")).get("name"):
            return [name]
        may_use_built_in = any(map(responses.is_built_in, self.tools))
        return _tool_names(self.tools) if choice == "required" and not may_use_built_in else []

    @property
    def unsent_stops(self) -> list[str]:
        """The stop sequences that the server cannot be given, so that they are applied here."""
        stops = self.params.get("stop") if self.uses_responses or self._omits("stop") else None
        return list(filter(None, as_list(stops) or [as_text(stops)]))

    def real_tool_name(self, sent_name: str) -> str:
        """The name that the program gave to the tool which the model knows as `sent_name`."""
        name = sent_name.partition("<|")[0].strip().removeprefix("functions.")  # gpt-oss's markup
        return {wire_name(real): real for real in _tool_names(self.tools)}.get(name, sent_name)

    def server_enforces_schema(self) -> bool:
        """Whether the server is trusted with the schema, so that the prompt need not hold it."""
        sent = "json_schema" in as_dict(self.fields.get("response_format"))
        return sent and Change.SCHEMA_IN_PROMPT not in self.changes

    def prompt(self) -> list[BaseMessage]:
        """The messages, and in words whatever the server cannot be told in a field."""
        notes = []
        if self.server_enforces_schema():
            notes += self._descriptions_note()
        elif self.schema is not None and not self.tools:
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
        body = {"model": self.model, "messages": turns, **self.fields}
        only_with_tools = self.disable_streaming == "tool_calling"
        disabled = self.tools if only_with_tools else self.disable_streaming
        if Change.ALWAYS_STREAM in self.changes or (self.stream and not disabled):
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if Change.RENAME_CAP in self.changes:
            old, new = OUTPUT_CAPS
            body[old], body[new] = body.get(new), body.get(old)
        cannot_forbid_calls = body.get("tool_choice") == "none" and self._omits("tool_choice")
        if not self.tools or cannot_forbid_calls:
            return body | dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        body["tools"] = [_with_wire_name(tool, explained=True) for tool in self.tools]
        body["tool_choice"] = _with_wire_name(body.get("tool_choice"))
        if Change.NO_REASONING_WITH_TOOLS in self.changes:
            body["reasoning_effort"] = "none"
        return body

    def _descriptions_note(self) -> list[str]:
        """Some servers, such as llama.cpp, enforce a schema without showing it to the model."""
        sent = as_dict(self.fields["response_format"]["json_schema"])
        described = dict.fromkeys(_descriptions(self.schema or sent.get("schema"), "answer"))
        prompt = "".join(message.text for message in self.messages) if described else ""
        lines = [f"- {name}: {text}" for name, text in described if text not in prompt]
        return ["\n".join(["What the parts of your JSON answer mean:", *lines])] if lines else []

    def _without_refused_fields(self, body: Json) -> Json:
        given = {key: value for key, value in body.items() if value is not None}
        return {key: given[key] for key in given if LeaveOut.of(key, body[key]) not in self.changes}

    def _omits(self, name: str) -> bool:
        return LeaveOut(name) in self.changes


def merge_params(base: Json, params: Mapping[str, Any]) -> Json:
    """`base` with the body fields in `params` laid over it. None unsets a field."""
    if unknown := sorted(params.keys() - _KNOWN):
        advice = "Other body fields go in extra_body, and headers in default_headers."
        raise SetupError(f"Unknown setting {unknown[0]!r}", advice)
    for cap in OUTPUT_CAPS:
        if params.get(cap) is not None:
            check_number(cap, params[cap], least=1)
    new = {**params, **(params.get("extra_body") or {}), "extra_body": None}
    if params.get("tools"):
        new["tools"] = [tool_definition(tool) for tool in params["tools"]]
    if choice := params.get("tool_choice"):
        new["tool_choice"] = _tool_choice(choice, new.get("tools") or base.get("tools") or [])
    if any(new.get(cap) for cap in OUTPUT_CAPS):
        base = {key: value for key, value in base.items() if key not in OUTPUT_CAPS}
    return {key: value for key, value in {**base, **new}.items() if value not in (None, [])}


def _tool_names(tools: list[Json]) -> list[str]:
    return [tool["function"]["name"] for tool in tools if "function" in tool]


def _tool_choice(choice: Any, tools: list[Json]) -> Any:
    if choice in (True, "any"):
        return "required"
    if choice in ("auto", "none", "required") or isinstance(choice, dict):
        return choice
    if choice not in _tool_names(tools):
        raise SetupError(f"tool_choice is {choice!r}", f"Name one of {_tool_names(tools)}.")
    return {"type": "function", "function": {"name": choice}}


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


def _with_wire_name(tool: Any, explained: bool = False) -> Any:
    """A tool or a choice of tool, under a name that servers accept.

    A name that has to change may lose its meaning, so a tool's description then begins with it.
    """
    function = dict(as_dict(as_dict(tool).get("function")))
    if not (name := function.get("name")) or wire_name(name) == name:
        return tool
    if explained:
        function["description"] = f"{name}: {function.get('description', '')}".removesuffix(": ")
    return {**tool, "function": {**function, "name": wire_name(name)}}

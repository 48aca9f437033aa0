"""The body of a chat request: only what the user set, less what the server is known to refuse."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..messages import BaseMessage, SystemMessage
from . import adapt
from .adapt import leave_out
from .errors import SetupError
from .history import wire_messages
from .schema import tool_definition
from .values import Json, as_dict, to_json

PARAMETERS = frozenset(
    (
        *("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty"),
        *("logit_bias", "reasoning_effort", "response_format", "user", *adapt.CAPS),
        *("tools", "tool_choice", "parallel_tool_calls", "extra_body"),
    )
)


def merge_params(base: Json, params: Mapping[str, Any]) -> Json:
    """`base` with the body fields in `params` laid over it. None unsets a field."""
    if unknown := sorted(params.keys() - PARAMETERS):
        advice = "Other body fields go in extra_body, and headers in default_headers."
        raise SetupError(f"Unknown setting {unknown[0]!r}", advice)
    new = {**params, **(params.get("extra_body") or {}), "extra_body": None}
    if params.get("tools"):
        new["tools"] = [tool_definition(tool) for tool in params["tools"]]
    if choice := params.get("tool_choice"):
        new["tool_choice"] = _tool_choice(choice, new.get("tools") or base.get("tools") or [])
    if any(new.get(cap) for cap in adapt.CAPS):
        base = {key: value for key, value in base.items() if key not in adapt.CAPS}
    return {key: value for key, value in {**base, **new}.items() if value not in (None, [])}


def tool_names(tools: list[Json]) -> list[str]:
    return [tool["function"]["name"] for tool in tools if "function" in tool]


def _tool_choice(choice: Any, tools: list[Json]) -> Any:
    if choice in (True, "any"):
        return "required"
    if choice in ("auto", "none", "required") or isinstance(choice, dict):
        return choice
    if choice not in tool_names(tools):
        raise SetupError(f"tool_choice is {choice!r}", f"Name one of {tool_names(tools)}.")
    return {"type": "function", "function": {"name": choice}}


def schema_instruction(schema: Json) -> str:
    return f"Reply with only a JSON object that fits this JSON schema: {to_json(schema)}"


@dataclass
class Request:
    """One question for a model. `schema` is what to ask for in words if `params` cannot."""

    messages: list[BaseMessage]
    params: Json
    stream: bool = False
    schema: Json | None = None

    @property
    def required_tools(self) -> list[str]:
        """The tools of which the reply must call one, if any."""
        choice = self.params.get("tool_choice")
        if name := as_dict(as_dict(choice).get("function")).get("name"):
            return [name]
        return tool_names(self.params.get("tools", [])) if choice == "required" else []

    def enforces_schema(self, changes: Collection[str]) -> bool:
        """Whether the server is trusted with the schema, so that the prompt need not hold it."""
        sent = "json_schema" in (self._response_format(changes) or {})
        return sent and adapt.SCHEMA_IN_PROMPT not in changes

    def prompt(self, changes: Collection[str]) -> list[BaseMessage]:
        """The messages, and in words whatever the server cannot be told in a field."""
        notes = []
        if self.schema is not None and not self.enforces_schema(changes):
            notes.append(schema_instruction(self.schema))
        if self.required_tools and (
            adapt.CALL_IN_PROMPT in changes or leave_out("tool_choice") in changes
        ):
            notes.append(f"You must answer by calling a tool: {' or '.join(self.required_tools)}.")
        return [*self.messages, *map(SystemMessage, notes)]

    def body(self, model: str, address: str, changes: Collection[str]) -> Json:
        messages = wire_messages(self.prompt(changes), address, changes)
        body = {"model": model, "messages": messages, **self.params}
        body["response_format"] = self._response_format(changes)
        if self.stream or adapt.ALWAYS_STREAM in changes:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if adapt.RENAME_CAP in changes:
            old, new = adapt.CAPS
            body[old], body[new] = body.get(new), body.get(old)
        unenforced_ban = body.get("tool_choice") == "none" and leave_out("tool_choice") in changes
        if "tools" not in body or unenforced_ban:
            body |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        elif adapt.NO_REASONING_WITH_TOOLS in changes:
            body["reasoning_effort"] = "none"
        return {k: v for k, v in body.items() if v is not None and leave_out(k) not in changes}

    def _response_format(self, changes: Collection[str]) -> Json | None:
        """Step down from a schema to JSON mode to nothing, as far as the server has refused."""
        wanted: Json | None = self.params.get("response_format")
        if wanted is None or self.schema is None:
            return wanted
        if "json_schema" in wanted:
            this_schema = leave_out(f"the schema {wanted['json_schema']['name']}")
            if this_schema not in changes and leave_out("json_schema") not in changes:
                return wanted
        return None if leave_out("json_object") in changes else {"type": "json_object"}

"""The body of a chat request, and what to change in it when a server refuses.

A change is a short phrase, such as "leave out temperature". `changes_for` picks it from the
server's complaint, `Request` obeys it, and the user is shown it. No rule knows any vendor.
"""

import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from .errors import ModelError, SetupError, check_number
from .schema import tool_definition
from .tool_calls import all_calls
from .values import REASONING, Json, as_dict, to_json

ALWAYS_STREAM = "always stream"
RENAME_CAP = "use the other name for the output cap"
NO_REASONING_WITH_TOOLS = 'send reasoning_effort="none" with tools'
FILL_REASONING = "send blank reasoning with tool calls that have none"
SHORT_IDS = "shorten tool call ids to 9 characters"
BRIDGE = "put an assistant turn between a tool result and a user turn"
NO_SYSTEM = "send the system prompt as a user turn"
SCHEMA_IN_PROMPT = "put the schema in the prompt"
CALL_IN_PROMPT = "ask for a required tool call in the prompt"

CAPS = ("max_tokens", "max_completion_tokens")
_PARAMETERS = {"temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty"}
_PARAMETERS |= {"logit_bias", "reasoning_effort", "response_format", "user", *CAPS}
_PARAMETERS |= {"tools", "tool_choice", "parallel_tool_calls", "extra_body"}
_ESSENTIAL = {"model", "messages", "tools", "stream", "response_format", "role", "content", *CAPS}
_ESSENTIAL |= {"tool_calls", "tool_call_id"}
_UNKNOWN = r"unsupported|not support|unknown|unrecogni[sz]ed|extra|not permitted|unexpected|instead"
# The user's mistake, to be reported: leaving the field out would also lose later, valid values.
_OUT_OF_RANGE = r"between -?\d|(less|greater).than|(above|below).m|(in|of) (the )?range|be in [(\[]"


@dataclass
class Request:
    """One question: only what the user set, less what the server is known to refuse."""

    model: str
    address: str
    messages: list[BaseMessage]
    params: Json
    stream: bool
    changes: dict[str, str]  # each with its cause
    schema: Json | None = None  # to ask for in words, if `params` cannot

    @property
    def tool_names(self) -> list[str]:
        return _tool_names(self.params.get("tools", []))

    @property
    def required_tools(self) -> list[str]:
        """The tools of which the reply must call one, if any."""
        choice = self.params.get("tool_choice")
        if name := as_dict(as_dict(choice).get("function")).get("name"):
            return [name]
        return self.tool_names if choice == "required" else []

    def enforces_schema(self) -> bool:
        """Whether the server is trusted with the schema, so that the prompt need not hold it."""
        sent = "json_schema" in (self._response_format() or {})
        return sent and SCHEMA_IN_PROMPT not in self.changes

    def prompt(self) -> list[BaseMessage]:
        """The messages, and in words whatever the server cannot be told in a field."""
        notes = []
        if self.schema is not None and not self.enforces_schema():
            notes.append(schema_instruction(self.schema))
        if self.required_tools and (CALL_IN_PROMPT in self.changes or self._omits("tool_choice")):
            notes.append(f"You must answer by calling a tool: {' or '.join(self.required_tools)}.")
        return [*self.messages, *map(SystemMessage, notes)]

    def body(self) -> Json:
        body = {"model": self.model, "messages": self._turns(), **self.params}
        body["response_format"] = self._response_format()
        if self.stream or ALWAYS_STREAM in self.changes:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if RENAME_CAP in self.changes:
            old, new = CAPS
            body[old], body[new] = body.get(new), body.get(old)
        unenforced_ban = body.get("tool_choice") == "none" and self._omits("tool_choice")
        if "tools" not in body or unenforced_ban:
            body |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        elif NO_REASONING_WITH_TOOLS in self.changes:
            body["reasoning_effort"] = "none"
        return {k: v for k, v in body.items() if v is not None and not self._omits(k)}

    def _omits(self, field: str) -> bool:
        return f"leave out {field}" in self.changes

    def _response_format(self) -> Json | None:
        """Step down from a schema to JSON mode to nothing, as far as the server has refused."""
        wanted: Json | None = self.params.get("response_format")
        if wanted is None or self.schema is None:
            return wanted
        name = wanted.get("json_schema", {}).get("name")
        if name and not (self._omits("json_schema") or self._omits(f"the schema {name}")):
            return wanted
        return None if self._omits("json_object") else {"type": "json_object"}

    def _turns(self) -> list[Json]:
        """One system message first, each result after its call, and no role twice running."""
        turns: list[Json] = []
        system_first = sorted(self.prompt(), key=lambda message: message.type != "system")
        for message, results in _pair(system_first):
            turn, last = self._turn(message), turns[-1] if turns else {}
            if BRIDGE in self.changes and (last.get("role"), turn["role"]) == ("tool", "user"):
                turns.append({"role": "assistant", "content": "I have the results."})
            elif last.keys() == {"role", "content"} and last["role"] == turn["role"]:
                turn["content"] = _join(turns.pop()["content"], turn["content"])
            turns.append(turn)
            for call, result in zip(turn.get("tool_calls", ()), results, strict=True):
                turns.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return turns

    def _turn(self, message: BaseMessage) -> Json:
        system = "user" if NO_SYSTEM in self.changes else "system"
        role = {"human": "user", "ai": "assistant", "system": system}.get(message.type)
        if role is None:
            raise SetupError(f"A {type(message).__name__} cannot be sent", "Leave it out.")
        turn = {"role": role, "content": _content(message)}
        if message.name:
            turn["name"] = message.name
        # Reasoning and signatures mean something only to the server that made them.
        origin = message.response_metadata
        own = message.additional_kwargs if origin.get("endpoint") == self.address else {}
        turn |= {key: own[key] for key in ("reasoning_details", "extra_content") if key in own}
        if REASONING in own and "reasoning_key" in origin:
            turn[origin["reasoning_key"]] = own[REASONING]
        if calls := all_calls(message):
            turn["tool_calls"] = [self._call(call, own.get("call_extras", {})) for call in calls]
            if FILL_REASONING in self.changes and not turn.get(REASONING):
                turn[REASONING] = " "
        return {key: value for key, value in turn.items() if not self._omits(f"messages.{key}")}

    def _call(self, call: Json, signatures: Json) -> Json:
        # Servers parse the history again, so broken arguments would fail every later request.
        arguments = to_json(as_dict(call.get("args")))
        function = {"name": call.get("name") or "unknown", "arguments": arguments}
        wire: Json = {"id": call.get("id"), "type": "function", "function": function}
        if wire["id"] in signatures:
            wire["extra_content"] = signatures[wire["id"]]
        if not wire["id"] or SHORT_IDS in self.changes:
            wire["id"] = f"c{zlib.crc32(ascii((wire['id'], function)).encode()):08x}"
        return wire


def changes_for(error: ModelError, body: Json) -> Iterator[str]:
    """The changes that might get `body` past `error`, the likeliest first."""
    said = f"{error.param} {error.cause} {error.code}".lower()

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, said))

    if says(r"enable_thinking|only supports? stream|stream mode"):
        yield ALWAYS_STREAM
    if says("reasoning_effort") and says("tools|/responses"):
        yield NO_REASONING_WITH_TOOLS
    if any(cap in body and says(cap) for cap in CAPS) and says(_UNKNOWN):
        yield RENAME_CAP
    if says(r"reasoning_content") and says(r"missing|passed back|required"):
        yield FILL_REASONING
        return  # and never leave it out
    if says(r"tool.call.id.*(length|must be|too long)|\b3280\b"):
        yield SHORT_IDS
    if says(r"after role .?tool|roles must alternate|\b3230\b"):
        yield BRIDGE
    if says(r"system (role|message|prompt)s? (is |are )?not|roles must alternate|support 'system'"):
        yield NO_SYSTEM
    wanted = as_dict(body.get("response_format"))
    if says(r"invalid schema") and "json_schema" in wanted:  # other schemas may still pass
        yield f"leave out the schema {as_dict(wanted['json_schema']).get('name')}"
    if says(r"response.format|json.(schema|object|mode)|structured output|grammar"):
        yield f"leave out {wanted.get('type')}"
    if not says(_OUT_OF_RANGE):
        yield from (f"leave out {field}" for field in _named_fields(body, said))


def _named_fields(body: Json, said: str) -> list[str]:
    """In order of mention, since an error may go on to list the fields that are allowed."""
    fields = {key: f"messages.{key}" for turn in body["messages"] for key in turn}
    fields |= {key: key for key in body} | {"include_usage": "stream_options"}
    mentions = []
    for key in fields.keys() - _ESSENTIAL:
        word = re.escape(key.lower()).replace("_", "[_ ]")
        if match := re.search(rf"\b{word}\b", said):
            mentions.append((match.start(), fields[key]))
    return [field for _, field in sorted(mentions)]


def merge_params(base: Json, params: Mapping[str, Any]) -> Json:
    """`base` with the body fields in `params` laid over it. None unsets a field."""
    if unknown := sorted(params.keys() - _PARAMETERS):
        advice = "Other body fields go in extra_body, and headers in default_headers."
        raise SetupError(f"Unknown setting {unknown[0]!r}", advice)
    for cap in CAPS:
        if params.get(cap) is not None:
            check_number(cap, params[cap], least=1)
    new = {**params, **(params.get("extra_body") or {}), "extra_body": None}
    if params.get("tools"):
        new["tools"] = [tool_definition(tool) for tool in params["tools"]]
    if choice := params.get("tool_choice"):
        new["tool_choice"] = _tool_choice(choice, new.get("tools") or base.get("tools") or [])
    if any(new.get(cap) for cap in CAPS):
        base = {key: value for key, value in base.items() if key not in CAPS}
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


def _pair(messages: list[BaseMessage]) -> list[tuple[BaseMessage, list[Any]]]:
    """Each message with its calls' results. Ids may recur, so a result answers the latest."""
    paired: list[tuple[BaseMessage, list[Any]]] = []
    waiting: dict[Any, list[tuple[list[Any], int]]] = {}  # by id, the places for a result
    for message in messages:
        if not isinstance(message, ToolMessage):
            calls = all_calls(message)
            results = ["This call was cancelled and has no result."] * len(calls)
            for position, call in reversed(list(enumerate(calls))):
                waiting.setdefault(call.get("id"), []).append((results, position))
            paired.append((message, results))
        elif waiting.get(message.tool_call_id):
            results, position = waiting[message.tool_call_id].pop()
            results[position] = _content(message)
        else:  # its call has been trimmed away, and servers refuse a result without one
            paired.append((HumanMessage(f"A tool returned: {_content(message)}"), []))
    return paired


def _content(message: BaseMessage) -> Any:
    content = message.content
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(isinstance(b, str) or _is_block(b) for b in content):
        return _blocks(content) or ("[]" if message.type == "tool" and not content else "")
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

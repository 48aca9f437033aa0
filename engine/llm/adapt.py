"""What to change when a server refuses part of a request.

A change is a short phrase, such as "leave out temperature". request.py and history.py obey the
phrases, and the user is shown them. No rule knows which vendor it is talking to.
"""

import re
from collections.abc import Iterator

from .errors import ModelError
from .values import Json, as_dict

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
_ESSENTIAL = {"model", "messages", "tools", "stream", "response_format", "role", "content", *CAPS}
_ESSENTIAL |= {"tool_calls", "tool_call_id"}
_UNKNOWN = r"unsupported|not support|unknown|unrecogni[sz]ed|extra|not permitted|unexpected"
_REFUSED = _UNKNOWN + r"|invalid|not allowed|only|must be|incompatible|cannot|deprecated"


def leave_out(field: str) -> str:
    return f"leave out {field}"


def changes_for(error: ModelError, body: Json) -> Iterator[str]:
    """The changes that might get `body` past `error`, the likeliest first."""
    said = f"{error.param} {error.cause} {error.code}".lower()

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, said))

    if not body.get("stream") and says(r"enable_thinking|only supports? stream|stream mode"):
        yield ALWAYS_STREAM
    if "tools" in body and says("reasoning_effort") and says("tools"):
        yield NO_REASONING_WITH_TOOLS
    if any(cap in body and says(cap) for cap in CAPS) and says(_UNKNOWN + "|instead"):
        yield RENAME_CAP
    if says(r"reasoning_content") and says(r"missing|passed back|required"):
        yield FILL_REASONING
        return
    if says(r"tool.call.id.*(length|must be|too long)|\b3280\b"):
        yield SHORT_IDS
    if says(r"after role .?tool|roles must alternate|\b3230\b"):
        yield BRIDGE
    if says(r"system (role|message|prompt)s? (is |are )?not|roles must alternate|support 'system'"):
        yield NO_SYSTEM
    if (wanted := as_dict(body.get("response_format"))) and says(
        r"response.format|json.(schema|object|mode)|structured output|invalid schema|grammar"
    ):
        if says(r"invalid schema") and "json_schema" in wanted:  # other schemas may still pass
            yield leave_out(f"the schema {as_dict(wanted['json_schema']).get('name')}")
        yield leave_out(str(wanted.get("type")))
    if error.param or says(_REFUSED):
        yield from map(leave_out, _named_fields(body, said))


def _named_fields(body: Json, said: str) -> list[str]:
    """In order of mention, since an error may go on to list the fields that are allowed."""
    fields = {key: key for key in body}
    fields |= {f"messages.{key}": key for message in body["messages"] for key in message}
    mentions = []
    for field, key in fields.items():
        word = re.escape(key.lower()).replace("_", "[_ ]")
        if key not in _ESSENTIAL and (match := re.search(rf"\b{word}\b", said)):
            mentions.append((match.start(), field))
    return [field for _, field in sorted(mentions)]

"""What to change in a request when a server refuses it.

A change is a short phrase, such as "leave out temperature". `changes_for` picks it from the
server's complaint, `ChatRequest` obeys it, and the user is shown it. No rule knows any vendor.
"""

import re
from collections.abc import Iterator, Mapping

from .errors import MissingToolCallError, ModelError, RequestError
from .params import OUTPUT_CAPS
from .values import Json, as_dict

USE_RESPONSES = "use the Responses API"
KEEP_TO_CHAT = "keep to chat completions"
ALWAYS_STREAM = "always stream"
RENAME_CAP = "use the other name for the output cap"
NO_REASONING_WITH_TOOLS = 'send reasoning_effort="none" with tools'
FILL_REASONING = "send blank reasoning with tool calls that have none"
SHORT_IDS = "shorten tool call ids to 9 characters"
BRIDGE = "put an assistant turn between a tool result and a user turn"
NO_SYSTEM = "send the system prompt as a user turn"
SCHEMA_IN_PROMPT = "put the schema in the prompt"
CALL_IN_PROMPT = "ask for a required tool call in the prompt"
NO_TOOL_MEDIA = "leave out the images and files in tool results"
NO_EARLIER_REASONING = "leave out the reasoning of earlier turns"

# One bad image or one stale piece of reasoning says nothing about those of later calls.
FOR_ONE_CALL = (NO_TOOL_MEDIA, NO_EARLIER_REASONING)

_ESSENTIAL_FIELDS = {
    *("model", "messages", "input", "tools", "stream", "response_format", "text"),
    *("role", "content", "tool_calls", "tool_call_id", "max_output_tokens", *OUTPUT_CAPS),
}
_STEP_DOWN = r"leave out (json_|the schema )"
_UNKNOWN = r"unsupported|not support|unknown|unrecogni[sz]ed|extra|not permitted|unexpected|instead"
# The user's mistake, to be reported: leaving the field out would also lose later, valid values.
_OUT_OF_RANGE = r"between -?\d|(less|greater).than|(above|below).m|(in|of) (the )?range|be in [(\[]"


def changes_for(
    error: ModelError,
    body: Json,
    response_format: Json | None,
    answer_tool: str | None,
    keeps_failing: bool,
) -> Iterator[str]:
    """The changes that might get `body` past `error`, the likeliest first.

    Not all of them apply: the caller skips those that would leave the body as it is.
    `keeps_failing` says that retries have been made, and that none is left.
    """
    if isinstance(error, MissingToolCallError):
        yield CALL_IN_PROMPT
    if "input" in body and error.status in (401, 403, 404, 405, 501):
        yield KEEP_TO_CHAT  # a gateway may lack the Responses API, and a key may not cover it
    response_format = response_format or {}
    step_down = without_answer_tool(answer_tool) if answer_tool else _step_down(response_format)
    if isinstance(error, RequestError):
        yield from _changes_asked_for(error, body, response_format, step_down)
        is_about_a_number = isinstance(body.get(error.param), int | float)  # such as max_tokens
        # A refusal inside a stream has the status 200.
        if error.status in (200, 400, 422) and not is_about_a_number:
            yield from _guesses(step_down)
    # A router may find no provider for a schema, and a server may crash on one every time.
    if error.status in (404, 501) or (error.status == 500 and keeps_failing):
        yield step_down


def without_answer_tool(name: str) -> str:
    """The step down from a schema that is sent as a tool, to asking in the prompt alone."""
    return f"leave out the schema {name} as a tool"


def worth_remembering(changes: Mapping[str, str]) -> dict[str, str]:
    """Of the changes in a request that worked, each with its cause, those that helped.

    Of several changes for one complaint, only the last helped. But if that was a step down from a
    schema, the steps above it count too, since each is tried only when the one before has failed.
    """
    last_for = {_without_ids(cause): change for change, cause in changes.items()}

    def helped(change: str, cause: str) -> bool:
        last = last_for[_without_ids(cause)]
        return change == last or all(re.match(_STEP_DOWN, each) for each in (change, last))

    return {
        change: cause
        for change, cause in changes.items()
        if helped(change, cause) and change not in FOR_ONE_CALL
    }


def _without_ids(complaint: str) -> str:
    """The same complaint often comes with another request id or time."""
    return re.sub(r"[\w-]+", lambda word: "" if re.search(r"\d", word[0]) else word[0], complaint)


def _changes_asked_for(
    error: ModelError, body: Json, response_format: Json, step_down: str
) -> Iterator[str]:
    complaint = f"{error.param} {error.cause} {error.code}".lower()

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, complaint))

    if says(r"/responses|responses (api|endpoint)"):
        yield USE_RESPONSES
    if says(r"enable_thinking|only supports? stream|stream mode|stream must be"):
        yield ALWAYS_STREAM
    if says("reasoning_effort") and says("tools|/responses"):
        yield NO_REASONING_WITH_TOOLS
    if any(cap in body and says(cap) for cap in OUTPUT_CAPS) and says(_UNKNOWN):
        yield RENAME_CAP
    if says(r"reasoning_content") and says(r"missing|passed back|required"):
        yield FILL_REASONING
        return  # and never leave it out
    if says(r"encrypted.content|\bitem\b"):
        yield NO_EARLIER_REASONING
    if says(r"tool.call.id.*(length|must be|too long)|call_id.*too long|\b3280\b"):
        yield SHORT_IDS
    if says(r"after role .?tool|roles must alternate|\b3230\b"):
        yield BRIDGE
    if says(r"system (role|message|prompt)s? (is |are )?not|roles must alternate|support 'system'"):
        yield NO_SYSTEM
    if says(r"image|multi.?modal|vision"):
        yield NO_TOOL_MEDIA
    if says(r"invalid schema"):  # other schemas may still pass
        yield step_down
    if says(r"response.format|text.format|json.(schema|object|mode)|structured output|grammar"):
        yield f"leave out {response_format['type']}" if "type" in response_format else step_down
    if not says(_OUT_OF_RANGE):
        for field in _fields_named(complaint, body):
            if field != "store" or says(_UNKNOWN):  # without it, a server keeps the conversation
                yield f"leave out {field}"


def _guesses(step_down: str) -> Iterator[str]:
    """For a refusal in words that we do not know: the parts that servers most often refuse."""
    yield NO_TOOL_MEDIA
    yield step_down
    yield NO_EARLIER_REASONING


def _step_down(response_format: Json) -> str:
    """From this one schema to JSON mode, or from JSON mode to asking in the prompt alone."""
    if schema := as_dict(response_format.get("json_schema")):
        return f"leave out the schema {schema.get('name')}"
    return "leave out json_object"


def _fields_named(complaint: str, body: Json) -> list[str]:
    """In order of mention, since an error may go on to list the fields that are allowed."""
    turns = body.get("messages") or body["input"]
    fields = {key: f"messages.{key}" for turn in turns for key in turn}
    fields |= {key: key for key in body} | {"include_usage": "stream_options"}
    mentions = []
    for key in fields.keys() - _ESSENTIAL_FIELDS:
        word = re.escape(key.lower()).replace("_", "[_ ]")
        if match := re.search(rf"\b{word}\b", complaint):
            mentions.append((match.start(), fields[key]))
    return [field for _, field in sorted(mentions)]

"""What to change in a request when a server refuses it.

`changes_for` picks an `Adaptation` from the server's complaint, `ChatRequest` obeys it, and the
user is shown it in words. No rule knows any vendor. Only a refusal of the request's form changes
the form: a refusal of its content, of the key or of the account stands.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from .errors import MissingToolCallError, ModelError, RequestError, ServerError, SetupError
from .values import Json, to_json


class Change(StrEnum):
    """The adaptations that need no detail."""

    USE_RESPONSES = "use the Responses API"
    KEEP_TO_CHAT = "keep to chat completions"
    ALWAYS_STREAM = "always stream"
    RENAME_CAP = "use the other name for the output cap"
    NO_REASONING_WITH_TOOLS = 'send reasoning_effort="none" with tools'
    FILL_REASONING = "send blank reasoning with tool calls that have none"
    SHORT_IDS = "shorten tool call ids to 9 characters"
    ALTERNATE_ROLES = "put an assistant turn between a tool result and a user turn"
    NO_SYSTEM = "send the system prompt as a user turn"
    SCHEMA_IN_PROMPT = "put the schema in the prompt"
    CALL_IN_PROMPT = "ask for a required tool call in the prompt"
    NO_TOOL_MEDIA = "leave out the images and files in tool results"
    NO_EARLIER_REASONING = "leave out the reasoning of earlier turns"


@dataclass(frozen=True)
class LeaveOut:
    """Send no such field, in the body or else in its messages."""

    field: str
    in_messages: bool = False
    value: str = ""  # as JSON, if the field is still sent with any other

    @classmethod
    def of(cls, field: str, value: object) -> "LeaveOut":
        """For a field of the body. A model may take some levels of reasoning, and not others."""
        return cls(field, value=to_json(value) if field.startswith("reasoning") else "")

    def __str__(self) -> str:
        return f"leave out {'messages.' * self.in_messages}{self.field}"


@dataclass(frozen=True)
class StepDown:
    """Ask for a structured answer in a plainer way than `form`, for one schema or for all."""

    form: str  # "json_schema", "json_object", "tool" or, with nothing below it, "prompt"
    schema: str | None = None

    def __str__(self) -> str:
        what = f"the schema {self.schema}" if self.schema else self.form
        return f"leave out {what}{' as a tool' * (self.form == 'tool')}"


Adaptation = Change | LeaveOut | StepDown
# One bad image or one stale piece of reasoning says nothing about those of later calls.
FOR_ONE_CALL = (Change.NO_TOOL_MEDIA, Change.NO_EARLIER_REASONING)

OUTPUT_CAPS = ("max_tokens", "max_completion_tokens")
TUNING_FIELDS = {
    *("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty"),
    *("logit_bias", "reasoning_effort", "tool_choice", "parallel_tool_calls"),
}
_ESSENTIAL_FIELDS = {
    *("model", "messages", "input", "tools", "stream", "response_format", "text"),
    *("role", "content", "tool_calls", "tool_call_id", "max_output_tokens", *OUTPUT_CAPS),
}
_HARMLESS_FIELDS = {*TUNING_FIELDS, "stream_options", "include_usage", "include", "reasoning"}
_UNKNOWN = r"unsupported|not support|unknown|unrecogni[sz]ed|extra|not permitted|unexpected|instead"
_WORD = r"[a-z][\w-]+"
# An error's code that gives no cause, or one of form. Any other names a cause of its own.
_FORM_CODE = r"^\d*$|valid|bad|error|support|param|format|schema|unprocessable"
# The user's mistake, to be reported: leaving the field out would also lose later, valid values.
_OUT_OF_RANGE = r"between -?\d|(less|greater).than|(above|below).m|(in|of) (the )?range|be in [(\[]"


def changes_for(
    error: ModelError, body: Json, answer_form: StepDown, keeps_failing: bool
) -> Iterator[Adaptation]:
    """The changes that might get `body` past `error`, the likeliest first.

    Not all of them apply: the caller skips those that would leave the body as it is.
    `answer_form` is the step down from the way in which `body` asks for a structured answer.
    `keeps_failing` says that retries have been made, and that none is left.
    """
    if isinstance(error, MissingToolCallError):
        yield Change.CALL_IN_PROMPT
    if not isinstance(error, RequestError | SetupError | ServerError):
        return
    if isinstance(error, RequestError):
        yield from _changes_asked_for(error, body, answer_form)
        is_about_a_value = isinstance(body.get(error.param), int | float) or "image" in error.code
        may_be_the_form = re.search(_FORM_CODE, error.code.lower()) and not is_about_a_value
        # For unknown words, the parts that servers most often refuse. In a stream, it is a 200.
        if error.status in (200, 400, 422) and may_be_the_form:
            yield from (Change.NO_TOOL_MEDIA, answer_form, Change.NO_EARLIER_REASONING)
    if "input" in body and error.status in (404, 405, 501):
        yield Change.KEEP_TO_CHAT  # a gateway may lack the Responses API
    # A router may find no provider for a schema, and a server may crash on one every time.
    if error.status in (404, 501) or (error.status == 500 and keeps_failing):
        yield answer_form


def worth_remembering(changes: Mapping[Adaptation, str]) -> dict[Adaptation, str]:
    """Of the changes in a request that worked, each with its cause, those that helped.

    Of several changes for one complaint, only the last helped. But if that was a step down from a
    schema, the steps above it count too, since each is tried only when the one before has failed.
    """
    last_for = {_without_ids(cause): change for change, cause in changes.items()}

    def helped(change: Adaptation, cause: str) -> bool:
        last = last_for[_without_ids(cause)]
        return change == last or (isinstance(change, StepDown) and isinstance(last, StepDown))

    return {
        change: cause
        for change, cause in changes.items()
        if helped(change, cause) and change not in FOR_ONE_CALL
    }


def _without_ids(complaint: str) -> str:
    """The same complaint often comes with another request id or time."""
    return re.sub(r"[\w-]+", lambda word: "" if re.search(r"\d", word[0]) else word[0], complaint)


def _changes_asked_for(
    error: ModelError, body: Json, answer_form: StepDown
) -> Iterator[Adaptation]:
    complaint = f"{error.param} {error.cause} {error.code}".lower()

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, complaint))

    if says(r"/responses|responses (api|endpoint)"):
        yield Change.USE_RESPONSES
    if says(r"enable_thinking|only supports? stream|stream mode|stream must be"):
        yield Change.ALWAYS_STREAM
    if says("reasoning_effort") and says("tools|/responses"):
        yield Change.NO_REASONING_WITH_TOOLS
    if any(cap in body and says(cap) for cap in OUTPUT_CAPS) and says(_UNKNOWN):
        yield Change.RENAME_CAP
    if says(r"reasoning_content") and says(r"missing|passed back|required"):
        yield Change.FILL_REASONING
        return  # and never leave it out
    if says(r"encrypted.content|\bitem\b"):
        yield Change.NO_EARLIER_REASONING
    if says(r"tool.call.id.*(length|must be|too long)|call_id.*too long|\b3280\b"):
        yield Change.SHORT_IDS
    if says(r"after role .?tool|roles must alternate|\b3230\b"):
        yield Change.ALTERNATE_ROLES
    if says(r"system (role|message|prompt)s? (is |are )?not|roles must alternate|support 'system'"):
        yield Change.NO_SYSTEM
    if says(r"image|multi.?modal|vision"):
        yield Change.NO_TOOL_MEDIA
    if says(r"invalid schema"):  # other schemas may still pass
        yield answer_form
    if says(r"response.format|text.format|json.(schema|object|mode)|structured output|grammar"):
        yield answer_form if answer_form.form == "tool" else StepDown(answer_form.form)
    if not says(_OUT_OF_RANGE):
        yield from _fields_named(complaint, body)


def _fields_named(complaint: str, body: Json) -> list[LeaveOut]:
    """In order of mention, since an error may go on to list the fields that are allowed."""
    turns = body.get("messages") or body["input"]
    fields = {key: LeaveOut(key, in_messages=True) for turn in turns for key in turn}
    fields |= {key: LeaveOut.of(key, body[key]) for key in body}
    fields["include_usage"] = LeaveOut("stream_options")
    mentions = {}
    for key in sorted(fields.keys() - _ESSENTIAL_FIELDS):
        word = re.escape(key.lower()).replace("_", "[_ ]")
        pattern = rf"\b{word}\b"
        # Any other field may say who is asking, or who may see and keep the conversation, as
        # `user`, `provider` and `store` do. It goes only if it is called unknown, and is named as
        # a field and not just as an English word.
        if key not in _HARMLESS_FIELDS and not fields[key].in_messages:
            if not re.search(_UNKNOWN, complaint) or _is_about_its_value(complaint, body[key]):
                continue
            if key.isalpha():
                pattern = rf"(^|['\"`.]|[a-z]: ){word}\b|: {word} is\b"
        if match := re.search(pattern, complaint):
            mentions[fields[key]] = match.start()
    return sorted(mentions, key=mentions.__getitem__)


def _is_about_its_value(complaint: str, value: object) -> bool:
    """Whether a complaint speaks of a value, or names part of this one. Then the field is known."""
    said = re.split(r"'input':|input_value=", complaint)[0]  # pydantic goes on to echo any value
    parts = {"value", "unsupported_value", *re.findall(_WORD, to_json(value).lower())}
    return not parts.isdisjoint(re.findall(_WORD, said))

"""Reading a reply: its payloads, in the format of chat completions, become one message."""

from collections import ChainMap
from typing import Any

from ..messages import AIMessage, all_calls
from .endpoint import Endpoint
from .errors import EmptyReplyError, RefusalError, ServerError, TruncatedError
from .markup import calls_in_text, lone_closing_tag, split_thinking, thinking_tags
from .request import ChatRequest
from .tool_calls import CallMerger, sort_calls, without_repeats
from .values import REASONING, Json, as_dict, as_list, as_text, bracketed, is_json

# A finish reason is an open string: any that is not listed here counts as success.
TRUNCATED = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_FILTERED = ("content_filter", "sensitive", "safety", "refusal")
_FAILED = ("error", "network_error", "abort", "aborted", "insufficient_system_resource")


class ReplyBuilder:
    """Collects the payloads of one reply. A whole body is read as a stream of one payload."""

    def __init__(self, request: ChatRequest, endpoint: Endpoint) -> None:
        self.request, self.endpoint = request, endpoint
        self.tags = thinking_tags(request.messages)
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.merger = CallMerger()
        self.extras: Json = {}  # for `additional_kwargs`: most are what the server wants back
        self.metadata: Json = {"endpoint": endpoint.address}
        self.started = False  # the model has begun, so the request has a cost
        self._has_deltas = False
        self._later_choices: dict[str, ReplyBuilder] = {}

    def add(self, payload: Json) -> tuple[str, str]:
        """Take in one payload, and return the reasoning and the text that it brings."""
        self._keep_metadata(id=as_text(payload.get("id")), model_name=as_text(payload.get("model")))
        self._keep_metadata(token_usage=as_dict(payload.get("usage")))
        reasoning = text = ""
        for position, choice in enumerate(map(as_dict, as_list(payload.get("choices")))):
            if choice.get("error"):
                raise self.endpoint.failure({"error": choice["error"]})
            number = str(choice.get("index") or position)
            if number == "0":
                reasoning, text = self._add_choice(choice)
            elif self.request.params.get("n", 1) == 1:  # no alternative, but a gateway's split
                self._later_choices.setdefault(number, ReplyBuilder(self.request, self.endpoint))
                self._later_choices[number]._add_choice(choice)
            else:
                continue
            self.started |= bool(choice)
            if self.metadata.get("finish_reason") not in (*TRUNCATED, *_FILTERED, *_FAILED):
                self._keep_metadata(finish_reason=as_text(choice.get("finish_reason")).lower())
            self._keep_metadata(token_usage=as_dict(payload.get("usage") or choice.get("usage")))
        return reasoning, text

    def _keep_metadata(self, **facts: Any) -> None:
        self.metadata.update({key: value for key, value in facts.items() if value})

    def _add_choice(self, choice: Json) -> tuple[str, str]:
        """A `delta` adds to the reply. A `message` is all of it, even at the end of a stream."""
        delta, message = as_dict(choice.get("delta")), as_dict(choice.get("message"))
        is_piece = any(delta[key] for key in delta if key != "role")
        if choice.get("finish_reason") and delta == message:  # the whole, under both names
            is_piece &= message.get("content") != "".join(self.text)
        self._has_deltas |= is_piece
        if is_piece or not message:
            reasoning, text = self._read_fields(delta, streamed=True)
        else:
            if self._has_deltas:
                self.merger = CallMerger() if message.get("tool_calls") else self.merger
                self.extras = {key: self.extras[key] for key in self.extras if not message.get(key)}
            reasoning, text = self._read_fields(message, streamed=False)
            if self._has_deltas:
                reasoning = _not_yet_streamed(self.reasoning, reasoning)
                text = _not_yet_streamed(self.text, text)
        self.reasoning.append(reasoning)
        self.text.append(text)
        return reasoning, text

    def _read_fields(self, fields: Json, streamed: bool) -> tuple[str, str]:
        """Keep the calls and the extras of a delta or a message. Gives its reasoning and text."""
        for call in filter(as_dict, as_list(fields.get("tool_calls"))):
            self.merger.add(call, streamed)
        for key in ("reasoning_details", "reasoning_items", "output_items", "annotations"):
            if items := as_list(fields.get(key)):
                self.extras.setdefault(key, []).extend(items)
        if fields.get("extra_content"):
            self.extras["extra_content"] = fields["extra_content"]
        if refusal := as_text(fields.get("refusal")):
            self.extras["refusal"] = self.extras.get("refusal", "") + refusal
        reasoning, text = _read_content(fields.get("content"))
        for key in (REASONING, "reasoning"):  # some servers send the same text under both
            if isinstance(fields.get(key), str):
                self.metadata.setdefault("reasoning_key", key)
                reasoning = reasoning or fields[key]
        return reasoning, text

    def lone_closing_tag(self) -> str | None:
        """The tag that ended the thoughts, if no tag opened them."""
        return lone_closing_tag("".join(self.text), self.tags)

    def message(self, arrived_whole: bool) -> AIMessage:
        """The reply so far, without the key."""
        truncated = not arrived_whole or self.metadata.get("finish_reason") in TRUNCATED
        choices = [self, *self._later_choices.values()]
        text = next(filter(None, ("".join(choice.text) for choice in choices)), "")
        thoughts, content = split_thinking(text, self.tags)
        reasoning = "".join(self.reasoning) + thoughts
        if stops := self.request.unsent_stops:
            content = min((content.partition(stop)[0] for stop in stops), key=len)
        calls = without_repeats([choice.merger for choice in choices])
        if not calls and (tools := self.request.tool_parameters):
            content, calls = calls_in_text(content, tools, run=self.request.text_tool_calls)
        asked_for_json = self.request.schema or "response_format" in self.request.fields
        if asked_for_json and not (content.strip() or calls or truncated):
            reasoning, content = _split_final_json(reasoning)
        for call in calls:
            call.name = self.request.real_tool_name(call.name)
        valid, invalid = sort_calls(calls, truncated)
        extras = dict(ChainMap(*(choice.extras for choice in choices)))
        if reasoning or "reasoning_key" in self.metadata:
            extras[REASONING] = reasoning
        if signatures := {call.id: call.extra_content for call in calls if call.extra_content}:
            extras["call_extras"] = signatures
        fields = {
            "content": content,
            "tool_calls": valid,
            "invalid_tool_calls": invalid,
            "additional_kwargs": extras,
            "response_metadata": self.metadata,
        }
        return AIMessage(**self.endpoint.redact(fields))


def check_reply(message: AIMessage, endpoint: Endpoint) -> None:
    """Raise if a reply that arrived whole is a failure all the same."""
    reason = message.response_metadata.get("finish_reason")
    if refusal := message.additional_kwargs.get("refusal"):
        raise RefusalError(f"The model refused: {endpoint.quote(refusal)}")
    if reason in _FILTERED:
        raise RefusalError(f"The endpoint's content filter stopped the reply ({reason})")
    if reason in _FAILED:
        raise ServerError(f"The endpoint gave up during the reply ({reason})")
    items = message.additional_kwargs.get("output_items", ())
    has_image = any(as_dict(item).get("result") for item in items)  # from a built-in tool
    if message.content.strip() or all_calls(message) or has_image:
        return
    if reason in TRUNCATED:
        raise TruncatedError("The model reached its output limit before it gave any answer")
    raise EmptyReplyError("The model's reply is empty")


def _not_yet_streamed(pieces: list[str], whole: str) -> str:
    """What `whole` adds to the pieces that were streamed. If it differs, they are discarded."""
    if whole in (streamed := "".join(pieces)):
        return ""
    if whole.startswith(streamed):
        return whole.removeprefix(streamed)
    pieces.clear()
    return whole


def _split_final_json(reasoning: str) -> tuple[str, str]:
    """The thoughts, and the JSON answer with which they end, if they do.

    Held to JSON, a model cannot write the tag that ends its thoughts. The server then files the
    answer under reasoning.
    """
    text = reasoning.rstrip().removesuffix("```").rstrip()
    answer = text if is_json(text) else "".join(bracketed(text)[-1:])
    if not (text.endswith(answer) and is_json(answer)):
        return reasoning, ""
    return text.removesuffix(answer).rstrip().removesuffix("```json").rstrip(), answer.strip()


def _read_content(content: Any) -> tuple[str, str]:
    """The reasoning and the text in content that is a string, null or a list of blocks."""
    if not isinstance(content, list):
        return "", as_text(content)
    reasoning, text = [], []
    for block in content:
        if thinking := as_dict(block).get("thinking"):
            reasoning.append("".join(_read_content(thinking)))
        else:
            text.append(as_text(block) or as_text(as_dict(block).get("text")))
    return "".join(reasoning), "".join(text)

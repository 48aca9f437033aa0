"""Reading a reply: its payloads, in the format of chat completions, become one message.

While it arrives they become chunks too, which show nothing that may have to be taken back.
"""

import re
from collections import ChainMap, Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..messages import AIMessage, all_calls
from ..plain import without_surrogates
from . import markup
from .endpoint import Endpoint
from .errors import EmptyReplyError, RefusalError, ReplyError, ServerError, TruncatedError
from .request import ChatRequest
from .tool_calls import CallMerger, sort_calls, without_repeats
from .values import REASONING, Json, as_dict, as_list, as_text, bracketed, is_json

# A finish reason is an open string: any that is not listed here counts as success.
TRUNCATED = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
# These are parts of a reason, since servers add to them: "content_filter: RECITATION".
_FILTERED = re.compile(
    r"content_filter|sensitive|safety|refusal|guardrail|prohibited|recitation|blocklist|spii"
)
_FAILED = re.compile(r"error|abort|malformed|insufficient_system_resource")
_LONGEST_WAIT_FOR_TAG = 1000  # characters of blank space at the start of a reply


class ReplyBuilder:
    """Collects the payloads of one reply. A whole body is read as a stream of one payload."""

    def __init__(self, request: ChatRequest, endpoint: Endpoint) -> None:
        self.request, self.endpoint = request, endpoint
        self.tags = markup.thinking_tags(request.messages)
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
            reason = self.metadata.get("finish_reason", "")
            if not (reason in TRUNCATED or _FILTERED.search(reason) or _FAILED.search(reason)):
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
        return markup.lone_closing_tag("".join(self.text), self.tags)

    def message(self, arrived_whole: bool) -> AIMessage:
        """The reply so far, without the key."""
        truncated = not arrived_whole or self.metadata.get("finish_reason") in TRUNCATED
        choices = [self, *self._later_choices.values()]
        texts = ["".join(choice.text) for choice in choices]
        text = next(filter(str.strip, texts), texts[0])
        thoughts, content = markup.split_thinking(text, self.tags)
        reasoning = "".join(self.reasoning) + thoughts
        if stops := self.request.unsent_stops:
            content = min((content.partition(stop)[0] for stop in stops), key=len)
        calls = without_repeats([call for choice in choices for call in choice.merger.calls])
        if not calls and (tools := self.request.tool_parameters):
            content, calls = markup.calls_in_text(content, tools, run=self.request.text_tool_calls)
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


def was_cut(reply: AIMessage) -> bool:
    """Whether a limit on tokens ended the reply before the model had finished."""
    return reply.response_metadata.get("finish_reason") in TRUNCATED


def check_reply(message: AIMessage, endpoint: Endpoint) -> None:
    """Raise if a reply that arrived whole is a failure all the same."""
    reason = message.response_metadata.get("finish_reason", "")
    if refusal := message.additional_kwargs.get("refusal"):
        raise RefusalError(f"The model refused: {endpoint.quote(refusal)}")
    if _FILTERED.search(reason):
        raise RefusalError(f"The endpoint's content filter stopped the reply ({reason})")
    if _FAILED.search(reason):
        raise ServerError(f"The endpoint gave up during the reply ({reason})")
    items = [as_dict(item) for item in message.additional_kwargs.get("output_items", ())]
    if not all_calls(message) and (kind := _item_awaiting_us(items)):
        raise ReplyError(
            f"The model waits for an answer to its {kind}, which this client cannot give",
            "Bind a function in that tool's place, or let the server run it without approval.",
        )
    has_image = any(item.get("result") for item in items)  # from a built-in tool
    if message.content.strip() or all_calls(message) or has_image:
        return
    if reason in TRUNCATED:
        raise TruncatedError("The model reached its output limit before it gave any answer")
    raise EmptyReplyError("The model's reply is empty")


def _item_awaiting_us(items: list[Json]) -> str | None:
    """The type of an item that asks for approval, or of a call whose output no other item has."""
    ids = Counter(as_text(item.get("call_id")) for item in items)
    for item in items:
        kind, call_id = as_text(item.get("type")), as_text(item.get("call_id"))
        is_open_call = kind.endswith("_call") and call_id and ids[call_id] == 1
        if is_open_call or kind.endswith("_approval_request"):
            return kind
    return None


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


@dataclass(kw_only=True)
class AIMessageChunk(AIMessage):
    """A piece of a reply. Pieces add up with `+`, and the last has the tool calls and the usage.

    A chunk with `replaces` set corrects those before it, as when text turns out to have been
    reasoning whose opening tag the server left out.
    """

    replaces: bool = False

    def __add__(self, other: "AIMessageChunk") -> "AIMessageChunk":
        if not isinstance(other, AIMessageChunk):
            return NotImplemented
        if other.replaces:
            return other
        extras = {**self.additional_kwargs, **other.additional_kwargs}
        if REASONING in self.additional_kwargs and REASONING in other.additional_kwargs:
            extras[REASONING] = self.additional_kwargs[REASONING] + extras[REASONING]
        return replace(
            self,
            content=self.content + other.content,
            additional_kwargs=extras,
            response_metadata={**self.response_metadata, **other.response_metadata},
            tool_calls=self.tool_calls + other.tool_calls,
            invalid_tool_calls=self.invalid_tool_calls + other.invalid_tool_calls,
            usage_metadata=other.usage_metadata or self.usage_metadata,
        )

    def __radd__(self, other: object) -> "AIMessageChunk":
        """Lets `sum(chunks)` work."""
        return self if other in (0, None) else NotImplemented


class StreamPreview:
    """The part of an arriving reply that is safe to show.

    It stops at anything doubtful: a stray tag, a call written as text, the key. The rest goes out
    in the last chunk, once the whole reply has been read.
    """

    def __init__(self, tags: markup.Tags, hidden: Sequence[str], closing_tag: str | None) -> None:
        """`hidden` are keys and stop sequences. `closing_tag` is given if this server's replies
        begin in the middle of their thoughts."""
        self._tags = tags
        self._thoughts = _HoldBack(*tags.values(), *hidden)
        self._answer = _HoldBack(*tags, *tags.values(), *markup.MARKERS, *hidden)
        self._start: str | None = ""  # the text so far, while it may become an opening tag
        self._closing_tag = closing_tag  # set while the text is thoughts
        self._after_thoughts = False  # the space before the answer is still to be dropped

    def feed(self, reasoning: str, text: str) -> tuple[str, str]:
        """Take what has just arrived, and return the reasoning and the content to show now."""
        if self._start is not None:
            text = self._without_opening_tag(self._start + text)
        if self._closing_tag:
            reasoning, text = reasoning + text, ""
        reasoning = self._thoughts.feed(reasoning)
        if self._closing_tag and self._thoughts.held.startswith(self._closing_tag):
            text = self._thoughts.held.removeprefix(self._closing_tag)
            self._closing_tag, self._after_thoughts = None, True
        if self._after_thoughts:
            text = text.lstrip()
            self._after_thoughts = not text
        return reasoning, self._answer.feed(text)

    def last_chunk(self, reply: AIMessage) -> AIMessageChunk:
        """What must be added to the chunks so far to make `reply`."""
        text, thoughts = "".join(self._answer.passed), "".join(self._thoughts.passed)
        chunk, reasoning = AIMessageChunk(**vars(reply)), reply.additional_kwargs.get(REASONING, "")
        if not (reply.content.startswith(text) and reasoning.startswith(thoughts)):
            return replace(chunk, replaces=True)
        rest = {REASONING: reasoning.removeprefix(thoughts)} if thoughts else {}
        chunk.content = reply.content.removeprefix(text)
        chunk.additional_kwargs = reply.additional_kwargs | rest
        return chunk

    def _without_opening_tag(self, text: str) -> str:
        """Hold the start of the text back until it is clear whether a tag opens it."""
        start = text.lstrip()
        if any(tag.startswith(start) for tag in self._tags) and len(text) < _LONGEST_WAIT_FOR_TAG:
            self._start = text
            return ""
        self._start = None
        if opening := markup.opening_tag(start, self._tags):
            self._closing_tag = self._tags[opening]
        return start.removeprefix(opening or "") if self._closing_tag else text


class _HoldBack:
    """Lets text through up to the first of `stops`, holding back what may be the start of one."""

    def __init__(self, *stops: str) -> None:
        self.stops, self.initials = stops, {stop[0] for stop in stops}
        self.passed: list[str] = []
        self.held = ""

    def feed(self, piece: str) -> str:
        if not piece or self.held.startswith(self.stops):
            return ""
        text = self.held + piece
        end = len(text) - ("\ud800" <= text[-1] <= "\udbff")  # half of a surrogate pair
        for at in (at for at, character in enumerate(text) if character in self.initials):
            if any(stop.startswith(text[at : at + len(stop)]) for stop in self.stops):
                end = at
                break
        self.held = text[end:]
        self.passed.append(without_surrogates(text[:end]))
        return self.passed[-1]

"""A reply, assembled from its payloads, and the chunks that show it while it arrives."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from ..messages import AIMessage
from .endpoint import Endpoint
from .errors import EmptyReplyError, RefusalError, ServerError, TruncatedError, read_failure
from .tool_calls import TEXT_MARKERS, CallMerger, all_calls, calls_in_text, sort_calls
from .values import REASONING, Json, as_dict, as_list, as_text, is_json, mend

OPEN, CLOSE = "<think>", "</think>"
# A finish reason is an open string: any that is not listed here counts as success.
TRUNCATED = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_FILTERED = ("content_filter", "sensitive", "safety", "refusal")
_FAILED = ("error", "network_error", "abort", "aborted", "insufficient_system_resource")


@dataclass(kw_only=True)
class AIMessageChunk(AIMessage):
    """Chunks add up with `+` to the whole reply. The last has the tool calls and the usage.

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


class Reply:
    """A whole body is read as a stream of one payload."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.refusal: list[str] = []
        self.merger = CallMerger()
        self.opaque: Json = {}
        self.metadata: Json = {"endpoint": endpoint.address}
        self.started = False  # the model has begun, so the request has a cost

    def add(self, payload: Json) -> tuple[str, str]:
        """Take in one payload, and return the reasoning and the text that it brings."""
        choice = as_dict(next(iter(as_list(payload.get("choices"))), None))
        news = {
            "id": as_text(payload.get("id")),
            "model_name": as_text(payload.get("model")),
            "finish_reason": as_text(choice.get("finish_reason")).lower(),
            "token_usage": as_dict(payload.get("usage") or choice.get("usage")),
        }
        self.metadata.update({key: value for key, value in news.items() if value})
        if choice.get("error"):
            raise read_failure(200, {}, {"error": choice["error"]}, self.endpoint.quote)
        if choice.get("index"):  # only the first of several choices is read
            return "", ""
        self.started |= bool(choice)
        streamed = bool(choice.get("delta"))
        return self._add_fields(as_dict(choice.get("delta" if streamed else "message")), streamed)

    def _add_fields(self, fields: Json, streamed: bool) -> tuple[str, str]:
        for call in filter(as_dict, as_list(fields.get("tool_calls"))):
            self.merger.add(call, streamed)
        if details := as_list(fields.get("reasoning_details")):
            self.opaque.setdefault("reasoning_details", []).extend(details)
        if fields.get("extra_content"):
            self.opaque["extra_content"] = fields["extra_content"]
        reasoning, text = _read_content(fields.get("content"))
        for key in (REASONING, "reasoning"):  # some servers send the same text under both
            if isinstance(fields.get(key), str):
                self.metadata.setdefault("reasoning_key", key)
                reasoning = reasoning or fields[key]
        self.refusal.append(as_text(fields.get("refusal")))
        self.reasoning.append(reasoning)
        self.text.append(text)
        return reasoning, text

    def lacks_opening_tag(self) -> bool:
        text = "".join(self.text)
        return CLOSE in text and OPEN not in text and _split_thinking(text)[1] != text

    def message(self, has_tools: bool, runnable_text: Collection[str], whole: bool) -> AIMessage:
        """The reply so far, without the key. `runnable_text` names tools that text may call."""
        thoughts, content = _split_thinking("".join(self.text))
        drafts = self.merger.calls()
        if has_tools and not drafts:
            content, drafts = calls_in_text(content, runnable_text)
        truncated = not whole or self.metadata.get("finish_reason") in TRUNCATED
        valid, invalid = sort_calls(drafts, truncated)
        extras = dict(self.opaque)
        if (reasoning := "".join(self.reasoning) + thoughts) or "reasoning_key" in self.metadata:
            extras[REASONING] = reasoning
        if signatures := {draft.id: draft.extra_content for draft in drafts if draft.extra_content}:
            extras["call_extras"] = signatures
        if refusal := "".join(self.refusal):
            extras["refusal"] = refusal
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
    if message.content.strip() or all_calls(message):
        return
    if reason in TRUNCATED:
        raise TruncatedError("The model reached its output limit before it gave any answer")
    raise EmptyReplyError("The model's reply is empty")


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


def _split_thinking(text: str) -> tuple[str, str]:
    """The leading thoughts, and the answer. Either tag may be missing."""
    thoughts, closed, answer = text.lstrip().partition(CLOSE)
    if thoughts.startswith(OPEN):
        return thoughts.removeprefix(OPEN), answer.lstrip()
    # A lone closing tag inside JSON or backticks is part of the answer.
    if not closed or OPEN in thoughts or thoughts.count("`") % 2 or is_json(text):
        return "", text
    return thoughts, answer.lstrip()


class Preview:
    """The part of an arriving reply that is safe to show.

    It stops at anything doubtful: a stray tag, a call written as text, the key. The rest goes out
    in the last chunk, once the whole reply has been read.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._thoughts = _Gate(CLOSE, *endpoint.secrets)
        self._answer = _Gate(CLOSE, *TEXT_MARKERS, *endpoint.secrets)
        self._opening: str | None = ""  # the text so far, while it may be the opening tag
        self._thinking = endpoint.starts_in_thought
        self._trim = False  # the space between the thoughts and the answer

    def feed(self, reasoning: str, text: str) -> tuple[str, str]:
        """The reasoning and the content to show now."""
        if self._opening is not None:
            text = self._open(self._opening + text)
        if self._thinking:
            reasoning, text = reasoning + text, ""
        reasoning = self._thoughts.feed(reasoning)
        if self._thinking and self._thoughts.held.startswith(CLOSE):
            self._thinking, self._trim = False, True
            text = self._thoughts.held.removeprefix(CLOSE)
        if self._trim:
            text = text.lstrip()
            self._trim = not text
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

    def _open(self, text: str) -> str:
        start = text.lstrip()
        if OPEN.startswith(start) and len(text) < 1000:
            self._opening = text
            return ""
        self._opening = None
        self._thinking |= start.startswith(OPEN)
        return start.removeprefix(OPEN) if self._thinking else text


class _Gate:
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
        self.passed.append(mend(text[:end]))
        return self.passed[-1]

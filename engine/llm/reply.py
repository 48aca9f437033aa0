"""Assemble a reply from its payloads. A whole body is read as a stream of one."""

from collections.abc import Collection
from typing import Any

from ..messages import AIMessage
from .chunks import REASONING
from .endpoint import Endpoint
from .errors import EmptyReplyError, RefusalError, ServerError, TruncatedError
from .failures import read_failure
from .thinking import CLOSE, OPEN, split_thinking
from .tool_calls import CallMerger, calls_in_text, sort_calls
from .values import Json, as_dict, as_list, as_text

# A finish reason is an open string: any that is not listed here counts as success.
TRUNCATED = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_FILTERED = ("content_filter", "sensitive", "safety", "refusal")
_FAILED = ("error", "network_error", "abort", "aborted", "insufficient_system_resource")


class Reply:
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
        return CLOSE in text and OPEN not in text and split_thinking(text)[1] != text

    def message(self, has_tools: bool, runnable_text: Collection[str], whole: bool) -> AIMessage:
        """The reply so far, without the key. `runnable_text` names tools that text may call."""
        thoughts, content = split_thinking("".join(self.text))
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
        return AIMessage(**self.endpoint.redact_value(fields))


def check_reply(message: AIMessage, endpoint: Endpoint) -> None:
    """Raise if a reply that arrived whole is a failure all the same."""
    reason = message.response_metadata.get("finish_reason")
    if refusal := message.additional_kwargs.get("refusal"):
        raise RefusalError(f"The model refused: {endpoint.quote(refusal)}")
    if reason in _FILTERED:
        raise RefusalError(f"The endpoint's content filter stopped the reply ({reason})")
    if reason in _FAILED:
        raise ServerError(f"The endpoint gave up during the reply ({reason})")
    if message.content.strip() or message.tool_calls or message.invalid_tool_calls:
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

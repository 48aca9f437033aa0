"""Reading a reply: its payloads, in the format of chat completions, become one message."""

from typing import Any

from ..messages import AIMessage
from .endpoint import Endpoint
from .errors import EmptyReplyError, RefusalError, ServerError, TruncatedError, read_failure
from .request import ChatRequest
from .thinking import lone_closing_tag, split_thinking, thinking_tags
from .tool_calls import CallMerger, all_calls, sort_calls
from .values import REASONING, Json, as_dict, as_list, as_text, bracketed, is_json
from .written_calls import calls_in_text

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
        self.refusal: list[str] = []
        self.merger = CallMerger()
        self.to_send_back: Json = {}  # fields that only the server understands, and wants again
        self.metadata: Json = {"endpoint": endpoint.address}
        self.started = False  # the model has begun, so the request has a cost

    def add(self, payload: Json) -> tuple[str, str]:
        """Take in one payload, and return the reasoning and the text that it brings."""
        choice = as_dict(next(iter(as_list(payload.get("choices"))), None))
        facts = {
            "id": as_text(payload.get("id")),
            "model_name": as_text(payload.get("model")),
            "finish_reason": as_text(choice.get("finish_reason")).lower(),
            "token_usage": as_dict(payload.get("usage") or choice.get("usage")),
        }
        self.metadata.update({key: value for key, value in facts.items() if value})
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
        for key in ("reasoning_details", "reasoning_items"):
            if items := as_list(fields.get(key)):
                self.to_send_back.setdefault(key, []).extend(items)
        for key in ("extra_content", "phase"):
            if fields.get(key):
                self.to_send_back[key] = fields[key]
        reasoning, text = _read_content(fields.get("content"))
        for key in (REASONING, "reasoning"):  # some servers send the same text under both
            if isinstance(fields.get(key), str):
                self.metadata.setdefault("reasoning_key", key)
                reasoning = reasoning or fields[key]
        self.refusal.append(as_text(fields.get("refusal")))
        self.reasoning.append(reasoning)
        self.text.append(text)
        return reasoning, text

    def lone_closing_tag(self) -> str | None:
        """The tag that ended the thoughts, if no tag opened them."""
        return lone_closing_tag("".join(self.text), self.tags)

    def message(self, arrived_whole: bool) -> AIMessage:
        """The reply so far, without the key."""
        truncated = not arrived_whole or self.metadata.get("finish_reason") in TRUNCATED
        thoughts, content = split_thinking("".join(self.text), self.tags)
        reasoning = "".join(self.reasoning) + thoughts
        calls, tools = self.merger.without_repeats(), self.request.tool_parameters
        if tools and not calls:
            content, calls = calls_in_text(content, tools, run=self.request.text_tool_calls)
        asked_for_json = self.request.schema or self.request.response_format()
        if asked_for_json and not (content.strip() or calls or truncated):
            reasoning, content = _split_final_json(reasoning)
        for call in calls:
            call.name = self.request.real_tool_name(call.name)
        valid, invalid = sort_calls(calls, truncated)
        extras = dict(self.to_send_back)
        if reasoning or "reasoning_key" in self.metadata:
            extras[REASONING] = reasoning
        if signatures := {call.id: call.extra_content for call in calls if call.extra_content}:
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

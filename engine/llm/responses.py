"""The Responses API, OpenAI's second wire format.

The rest of the client speaks chat completions. This file translates at the edge, a body on its way
out and events on their way in, so that retries, adapting and checks are the same for both formats.

The server is asked to store nothing. A model's reasoning therefore comes back encrypted, is kept on
the message as `reasoning_items`, and goes out again with the conversation.
"""

from collections.abc import Iterator
from typing import Any

from .endpoint import Endpoint
from .errors import read_failure
from .exchange import Exchange
from .params import OUTPUT_CAPS
from .values import Json, as_dict, as_list, as_text

UNSUPPORTED_FIELDS = ("stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias")
_LAST_EVENTS = ("response.completed", "response.done", "response.incomplete", "response.failed")
_DELTA_EVENTS = {
    "response.output_text.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.refusal.delta": "refusal",
}
_FINISH_REASONS = {"incomplete": "length", "failed": "error", "cancelled": "aborted"}
_FINISH_REASONS |= dict.fromkeys(("queued", "in_progress"), "error")  # nothing stored, so no more
_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")


def body_from_chat(chat_body: Json) -> Json:
    """The same request as a body of chat completions makes. Unknown fields pass through."""
    body = {"store": False, "include": ["reasoning.encrypted_content"], **chat_body}
    for name in ("stream_options", *UNSUPPORTED_FIELDS):
        body.pop(name, None)
    body["input"] = [item for turn in body.pop("messages") for item in _input_items(turn)]
    for cap in body.keys() & OUTPUT_CAPS:
        body["max_output_tokens"] = body.pop(cap)
    if "reasoning_effort" in body:
        body["reasoning"] = {**body.get("reasoning", {}), "effort": body.pop("reasoning_effort")}
    if "verbosity" in body:
        body["text"] = {**body.get("text", {}), "verbosity": body.pop("verbosity")}
    if "response_format" in body:
        body["text"] = {**body.get("text", {}), "format": _flat(body.pop("response_format"))}
    if "tools" in body:
        body["tools"] = [_tool(tool) for tool in body["tools"]]
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = _flat(body["tool_choice"])
    return body


def _input_items(turn: Json) -> Iterator[Json]:
    """A turn is one item here, except that reasoning and each call are items of their own."""
    role, content, calls = turn["role"], turn["content"], turn.get("tool_calls", ())
    if isinstance(content, list):
        text = "".join(as_text(block.get("text")) for block in content)
        content = text if role == "assistant" else [_input_block(block) for block in content]
    if role == "tool":
        yield {"type": "function_call_output", "call_id": turn["tool_call_id"], "output": content}
        return
    if content or calls:  # reasoning with nothing after it is refused
        yield from turn.get("reasoning_items", ())
    # The items below go without their ids, which the server would look for among those it stored.
    if content or not calls:
        phase = {"phase": turn["phase"]} if "phase" in turn else {}
        yield {"type": "message", "role": role, "content": content, **phase}
    for call in calls:
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _input_block(block: Json) -> Json:
    if block["type"] == "text":
        return {"type": "input_text", "text": block["text"]}
    if block["type"] == "image_url":
        image = as_dict(block["image_url"]) or {"url": block["image_url"]}
        detail = image.get("detail", "auto")
        return {"type": "input_image", "image_url": image.get("url"), "detail": detail}
    if block["type"] == "file":
        return {**_flat(block), "type": "input_file"}
    return block


def _tool(tool: Json) -> Json:
    if "function" not in tool:  # one of the server's own, such as web search
        return tool
    # Unless told otherwise, this API makes every argument required.
    return {"strict": False, "parameters": {"type": "object", "properties": {}}, **_flat(tool)}


def _flat(value: Json) -> Json:
    """{"type": "function", "function": {"name": "f"}} is {"type": "function", "name": "f"} here."""
    kind = as_text(value.get("type"))
    return {key: value[key] for key in value if key != kind} | as_dict(value.get(kind))


class ResponsesExchange(Exchange):
    """An exchange that hands on each event, or a whole response, as chat completions would."""

    def __init__(self, endpoint: Endpoint, deadline: float) -> None:
        super().__init__(endpoint, deadline)
        self._finished_items: list[Any] = []
        self._streaming_part: dict[str, object] = {}  # by kind of text, the part now arriving

    def translate(self, payload: Json) -> Iterator[Json]:
        event = as_text(payload.get("type"))
        if event in _DELTA_EVENTS:
            yield self._delta(_DELTA_EVENTS[event], payload)
        elif event == "error":
            raise read_failure(200, {}, payload, self.endpoint.quote)
        elif event == "response.output_item.done":
            self._finished_items.append(payload.get("item"))
        elif event in _LAST_EVENTS or "output" in payload:
            self.ended = True
            response = {"status": event.removeprefix("response."), **payload}
            yield from self._ending(response | as_dict(payload.get("response")))

    def _delta(self, kind: str, event: Json) -> Json:
        """A reply may have several messages or summaries. A blank line separates them."""
        part, text = (event.get("output_index"), event.get("summary_index")), event.get("delta")
        is_new_part = self._streaming_part.get(kind, part) != part
        self._streaming_part[kind] = part
        return _chat_delta(kind, "\n\n" * is_new_part + as_text(text))

    def _ending(self, response: Json) -> Iterator[Json]:
        """The text that no delta has brought, and then the calls, the reasoning and the usage."""
        if response.get("error"):
            raise read_failure(200, {}, {"error": response["error"]}, self.endpoint.quote)
        items = [as_dict(item) for item in as_list(response.get("output")) or self._finished_items]
        messages, reasoning, calls = (
            [item for item in items if item.get("type") == kind]
            for kind in ("message", "reasoning", "function_call")
        )
        texts = {
            "reasoning": _joined(reasoning, "summary", "text")
            or _joined(reasoning, "content", "text"),
            "text": _joined(messages, "content", "text"),
            "refusal": _joined(messages, "content", "refusal"),
        }
        for kind, text in texts.items():
            if text and kind not in self._streaming_part:
                yield _chat_delta(kind, text)
        message = {
            "tool_calls": [{"id": call.get("call_id"), "function": call} for call in calls],
            "reasoning_items": _to_send_back(reasoning),
            "phase": as_text(messages[-1].get("phase")) if messages else None,
        }
        choice = {"message": message, "finish_reason": _finish_reason(response, bool(calls))}
        yield {key: response.get(key) for key in ("id", "model", "usage")} | {"choices": [choice]}


def _chat_delta(kind: str, text: str) -> Json:
    if kind == "refusal":
        return {"choices": [{"delta": {"refusal": text}}]}
    block = {"thinking": text} if kind == "reasoning" else {"text": text}
    return {"choices": [{"delta": {"content": [block]}}]}


def _joined(items: list[Json], parts: str, key: str) -> str:
    texts = (as_text(as_dict(part).get(key)) for item in items for part in as_list(item.get(parts)))
    return "\n\n".join(filter(None, texts))


def _to_send_back(reasoning: list[Json]) -> list[Json]:
    """An item that does not hold its reasoning only points to a stored one, and none is stored."""
    return [
        {"summary": []} | {key: item[key] for key in _REASONING_FIELDS if item.get(key)}
        for item in reasoning
        if item.get("encrypted_content") or item.get("content")
    ]


def _finish_reason(response: Json, has_calls: bool) -> str:
    if as_dict(response.get("incomplete_details")).get("reason") == "content_filter":
        return "content_filter"
    usual = "tool_calls" if has_calls else "stop"
    return _FINISH_REASONS.get(as_text(response.get("status")), usual)

"""The Responses API, OpenAI's second wire format.

The rest of the client speaks chat completions. This file translates at the edge, a body on its way
out and events on their way in, so that retries, adapting and checks are the same for both formats.

The server is asked to store nothing, so a response's items go out again with the conversation, in
their order. The message keeps them as `output_items`. Its text, its calls and its encrypted
`reasoning_items` are not kept twice: their items only mark a place. So a message that was edited
goes back as edited.
"""

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

from .adaptations import OUTPUT_CAPS, Adaptation, Change, LeaveOut
from .endpoint import Endpoint
from .exchange import Exchange
from .values import Json, as_dict, as_list, as_text

RETURNED_FIELDS = ("output_items", "reasoning_items", "phase")
UNSUPPORTED_FIELDS = {"stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias"}
_LAST_EVENTS = ("response.completed", "response.done", "response.incomplete", "response.failed")
_DELTA_EVENTS = {
    "response.output_text.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.refusal.delta": "refusal",
}
_FINISH_REASONS = {"incomplete": "length", "failed": "error", "cancelled": "aborted"}
_FINISH_REASONS |= dict.fromkeys(("queued", "in_progress"), "error")  # nothing stored, so no more
_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")
_PLAIN_ITEMS = ("message", "function_call", "function_call_output")
_BLANK_LINE = "\n\n"  # between the messages of a response, and between its summaries


def is_built_in(tool: Json) -> bool:
    """Whether only this API takes a tool, as {"type": "web_search"}. Chat's tools are nested."""
    return "function" not in tool and tool.get("type") not in tool


def body_from_chat(chat_body: Json, changes: Collection[Adaptation]) -> Json:
    """The same request as a body of chat completions makes. Unknown fields pass through."""
    body = {"store": False, **chat_body}
    body["include"] = sorted({"reasoning.encrypted_content", *body.get("include", ())})
    for name in ("stream_options", *UNSUPPORTED_FIELDS):
        body.pop(name, None)
    body["input"] = [item for turn in body.pop("messages") for item in _input_items(turn)]
    if Change.NO_EARLIER_REASONING in changes:  # nor anything else that only the server can read
        body["input"] = [item for item in body["input"] if item["type"] in _PLAIN_ITEMS]
    if LeaveOut("phase", in_messages=True) in changes:
        body["input"] = [_without(item, "phase") for item in body["input"]]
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


def _input_items(turn: Json) -> list[Json]:
    role, content = turn["role"], turn["content"]
    if role == "assistant":
        blocks = as_list(content) or [{"text": content}]
        return _assistant_items(turn, "".join(as_text(block.get("text")) for block in blocks))
    if isinstance(content, list):
        content = [_input_block(block) for block in content]
    if role == "tool":
        return [
            {"type": "function_call_output", "call_id": turn["tool_call_id"], "output": content}
        ]
    return [{"type": "message", "role": role, "content": content}]


def _assistant_items(turn: Json, text: str) -> list[Json]:
    """A reply's items, with its text, calls and reasoning put back in their places."""
    reasoning = list(turn.get("reasoning_items", ()))
    calls = [{"call_id": call["id"], **call["function"]} for call in turn.get("tool_calls", ())]
    places = turn.get("output_items") or [{"type": "reasoning"}] * len(reasoning)
    if not _of_type("message", places):  # as in a reply that was stored with a single `phase`
        places = [*places, _without({"type": "message", "phase": turn.get("phase")})]
    lengths = [place.get("length", 0) for place in _of_type("message", places)]
    texts = iter(_split_among_messages(text, lengths))
    items = []
    for place in places:
        if place["type"] == "reasoning":
            items += [reasoning.pop(0)] if reasoning else []
        elif place["type"] == "message":
            if part := next(texts):
                items.append({**_without(place, "length"), "role": "assistant", "content": part})
        elif place["type"] != "function_call":
            items.append(place)
        elif calls and calls[0]["call_id"] == place.get("call_id"):
            items.append(place | calls.pop(0))
    items += [{"type": "function_call", **call} for call in calls]
    while items and items[-1]["type"] == "reasoning":  # it is refused with nothing after it
        items.pop()
    return items


def _split_among_messages(text: str, lengths: list[int]) -> list[str]:
    """The text of each message. If the lengths no longer fit, the last message has it all."""
    parts, rest = [], text
    for length in lengths[:-1]:
        parts.append(rest[:length])
        rest = rest[length:].removeprefix(_BLANK_LINE)
    fits = len(rest) == lengths[-1] and _BLANK_LINE.join([*parts, rest]) == text
    return [*parts, rest] if fits else [""] * len(parts) + [text]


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
    if "function" not in tool:
        return tool
    # Unless told otherwise, this API makes every argument required.
    return {"strict": False, "parameters": {"type": "object", "properties": {}}, **_flat(tool)}


def _flat(value: Json) -> Json:
    """{"type": "function", "function": {"name": "f"}} is {"type": "function", "name": "f"} here."""
    kind = as_text(value.get("type"))
    return _without(value, kind) | as_dict(value.get(kind))


def _without(item: Json, *keys: str) -> Json:
    """An item without these keys, and without any whose value is null."""
    return {key: item[key] for key in item if key not in keys and item[key] is not None}


def _of_type(kind: str, items: list[Json]) -> list[Json]:
    return [item for item in items if item.get("type") == kind]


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
            raise self.endpoint.failure(payload)
        elif event == "response.output_item.done":
            self._finished_items.append(payload.get("item"))
        elif event in _LAST_EVENTS or "output" in payload:
            self.ended = True
            response = {"status": event.removeprefix("response."), **payload}
            yield self._ending(response | as_dict(payload.get("response")))

    def _delta(self, kind: str, event: Json) -> Json:
        """A reply may have several messages or summaries. A blank line separates them."""
        part = [event.get(f"{level}_index") for level in ("output", "content", "summary")]
        is_new_part = self._streaming_part.get(kind, part) != part
        self._streaming_part[kind] = part
        text = _BLANK_LINE * is_new_part + as_text(event.get("delta"))
        delta = {kind: text} if kind == "refusal" else {"content": [{kind: text}]}
        return {"choices": [{"delta": delta}]}

    def _ending(self, response: Json) -> Json:
        """The whole message. The reader knows not to count again what deltas have brought."""
        if response.get("error"):
            raise self.endpoint.failure({"error": response["error"]})
        items = [as_dict(item) for item in as_list(response.get("output")) or self._finished_items]
        messages, reasoning = _of_type("message", items), _of_type("reasoning", items)
        calls = _of_type("function_call", items)
        thoughts = _joined(reasoning, "summary", "text") or _joined(reasoning, "content", "text")
        message = {
            "content": [{"thinking": thoughts}, {"text": _joined(messages, "content", "text")}],
            "refusal": _joined(messages, "content", "refusal"),
            "tool_calls": [{"id": call.get("call_id"), "function": call} for call in calls],
            "reasoning_items": [
                {"summary": []} | {key: item[key] for key in _REASONING_FIELDS if item.get(key)}
                for item in filter(_place_of, reasoning)
            ],
            "output_items": list(filter(None, map(_place_of, items))),
            "annotations": [*chain(*map(as_list, _parts(messages, "content", "annotations")))],
        }
        choice = {"message": message, "finish_reason": _finish_reason(response, bool(calls))}
        return {key: response.get(key) for key in ("id", "model", "usage")} | {"choices": [choice]}


def _parts(items: list[Json], parts: str, key: str) -> list[Any]:
    return [as_dict(part).get(key) for item in items for part in as_list(item.get(parts))]


def _joined(items: list[Json], parts: str, key: str) -> str:
    return _BLANK_LINE.join(filter(None, map(as_text, _parts(items, parts, key))))


def _place_of(item: Json) -> Json | None:
    """What `output_items` keeps of an item, if anything.

    Messages and calls go without their ids, which the server would look for among those it stored.
    Reasoning that is not in its item is only such an id.
    """
    kind = as_text(item.get("type"))
    if kind == "reasoning":
        return {"type": kind} if item.get("encrypted_content") or item.get("content") else None
    if kind == "message":
        length = len(_joined([item], "content", "text"))
        place = {"type": kind, "phase": as_text(item.get("phase")) or None, "length": length}
        return _without(place) if length else None
    if kind == "function_call":
        return _without(item, "id", "status", "name", "arguments", "created_by")
    return _without(item, "created_by") if kind else None


def _finish_reason(response: Json, has_calls: bool) -> str:
    if as_dict(response.get("incomplete_details")).get("reason") == "content_filter":
        return "content_filter"
    usual = "tool_calls" if has_calls else "stop"
    return _FINISH_REASONS.get(as_text(response.get("status")), usual)

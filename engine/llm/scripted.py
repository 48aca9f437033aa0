"""A model for tests, which plays back replies and never opens a connection."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from ..messages import AIMessage, BaseMessage, all_calls
from .errors import SetupError
from .models import ChatModel
from .request import ChatRequest
from .values import REASONING, Json, to_json


class ScriptedModel(ChatModel):
    """A `ChatModel` whose replies come from a list, or from a function of the messages.

    A reply is text, an `AIMessage`, a dict or pydantic object (given as JSON), or an exception to
    raise. It is read by the same code as a server's. `prompts` keeps the messages of each call,
    and `requests` the body that a server would have received.
    """

    def __init__(
        self,
        replies: Iterable[Any] | Callable[[list[BaseMessage]], Any],
        model: str = "scripted",
        **settings: Any,
    ) -> None:
        super().__init__(model, "http://scripted.invalid", "", **{"max_retries": 0, **settings})
        self.prompts: list[list[BaseMessage]] = []
        self.requests: list[Json] = []
        if callable(replies):
            self._script = replies
        else:
            remaining = iter([replies] if isinstance(replies, str) else replies)
            used_up = SetupError("The script has no replies left", "Add one for each call.")
            self._script = lambda messages: next(remaining, used_up)

    def _send(self, request: ChatRequest, body: Json, deadline: float) -> Iterable[Any]:
        with self._endpoint._lock.get():
            self.prompts.append(request.messages)
            self.requests.append(body)
        reply = self._script(request.messages)
        if isinstance(reply, BaseException):
            raise reply
        return _payloads(_as_message(reply))


def _as_message(reply: Any) -> AIMessage:
    if isinstance(reply, AIMessage):
        return reply
    if hasattr(reply, "model_dump_json"):
        return AIMessage(reply.model_dump_json(by_alias=True))
    return AIMessage(reply if isinstance(reply, str) else to_json(reply))


def _payloads(message: AIMessage) -> list[Json]:
    """The reply as a server would stream it, word by word."""
    extras = message.additional_kwargs
    deltas: list[Json] = [{key: extras[key] for key in (REASONING, "refusal") if key in extras}]
    deltas += [{"content": word} for word in re.findall(r"\S+\s*|\s+", message.text)]
    calls = [
        {"id": call.get("id"), "function": {"name": call["name"], "arguments": call.get("args")}}
        for call in all_calls(message)
    ]
    reason = message.response_metadata.get("finish_reason", "tool_calls" if calls else "stop")
    ending = {"message": {"tool_calls": calls}, "finish_reason": reason}
    payloads: list[Json] = [{"choices": [{"delta": delta}]} for delta in deltas]
    return [*payloads, {"choices": [ending], "usage": message.usage_metadata}]

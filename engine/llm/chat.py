"""The chat model that users hold."""

from collections.abc import AsyncGenerator, Generator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

from ..context import streams_messages
from ..messages import AIMessage, to_messages
from .call import Call
from .chunks import AIMessageChunk
from .client import SETTINGS, Client
from .drivers import adrive, drive
from .endpoint import check_number
from .errors import SetupError
from .exchange import Exchange, deadline_for, warn
from .request import Request, merge_params
from .steps import Job, Steps
from .structured import Method, StructuredModel
from .values import Json


@dataclass
class _Learned:
    """What a model and its copies have found out about their server."""

    changes: dict[str, str] = field(default_factory=dict)  # see adapt.py; each with its cause
    starts_in_thought: bool = False  # its template supplies the opening <think> tag


class ChatModel(Client):
    """A model behind any OpenAI-compatible endpoint.

    `settings` are body fields such as `temperature` and `max_tokens`, and the connection settings
    of `Endpoint`. `timeout` is the deadline in seconds for a whole call, retries included.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        context_size: int | None = None,
        text_tool_calls: bool = False,
        **settings: Any,
    ) -> None:
        connection = {key: settings.pop(key) for key in SETTINGS & settings.keys()}
        super().__init__(model, {"base_url": base_url, "api_key": api_key, **connection})
        if context_size is not None:
            check_number("context_size", context_size, least=1)
        self.context_size, self.text_tool_calls = context_size, text_tool_calls
        self._params = merge_params({}, settings)
        self._learned = _Learned()

    def invoke(self, input: Any, config: Any = None, **params: Any) -> AIMessage:
        """Reply to a string, a message or a list of messages. `config` is accepted and unused."""
        return self._run(self._call(input, params))

    async def ainvoke(self, input: Any, config: Any = None, **params: Any) -> AIMessage:
        return await self._arun(self._call(input, params))

    def stream(
        self, input: Any, config: Any = None, **params: Any
    ) -> Generator[AIMessageChunk, None, None]:
        return drive(Job(self._call(input, params, stream=True)), self._connections)

    def astream(
        self, input: Any, config: Any = None, **params: Any
    ) -> AsyncGenerator[AIMessageChunk, None]:
        return adrive(Job(self._call(input, params, stream=True)), self._connections)

    def bind(self, **params: Any) -> Self:
        """A copy that sends these body fields with every call."""
        bound = copy(self)
        bound._params = merge_params(self._params, params)
        return bound

    def bind_tools(self, tools: Sequence[Any], *, tool_choice: Any = None, **params: Any) -> Self:
        """A copy that offers `tools`. `tool_choice` is "auto", "none", "required" or a name."""
        return self.bind(tools=list(tools), tool_choice=tool_choice or None, **params)

    def with_structured_output(
        self,
        schema: Any,
        *,
        method: Method = "json_schema",
        include_raw: bool = False,
        strict: bool | None = None,
        reasks: int = 2,
    ) -> StructuredModel:
        """A model that answers with a valid instance of a pydantic class or a JSON schema."""
        return StructuredModel(self, schema, method, include_raw, strict is not False, reasks)

    @property
    def adaptations(self) -> dict[str, str]:
        """Each change that this server has made necessary, with its cause."""
        return dict(self._learned.changes)

    def _call(self, input: Any, params: Json, stream: bool = False) -> Steps[AIMessage]:
        request = self._request(input, params, stream)
        return (yield from Call(self, request, deadline_for(self._endpoint)).run())

    def _request(self, input: Any, params: Json, stream: bool = False) -> Request:
        if not (messages := to_messages(input)):
            raise SetupError("There are no messages to send", "Give at least one.")
        return Request(messages, merge_params(self._params, params), stream or streams_messages())

    def _exchange(self, request: Request, deadline: float) -> Exchange:
        return Exchange(self._endpoint, deadline)

    def _learn(self, change: str, cause: str) -> None:
        if change not in self._learned.changes:
            self._learned.changes[change] = cause
            warn(f"Calls to {self.model} will now {change}. {cause}")

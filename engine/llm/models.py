"""What users hold: `ChatModel` and `Embeddings`. Both may be shared by threads and event loops."""

import math
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import fields
from functools import partial
from typing import Any, Self

from ..context import streams_messages
from ..messages import AIMessage, to_messages
from .call import Call
from .endpoint import Endpoint
from .errors import ContextOverflowError, ReplyError, RequestError, SetupError, check_number, warn
from .exchange import Exchange, Listener, with_retries
from .reply import AIMessageChunk
from .request import Request, merge_params
from .schema import strict_tool
from .structured import Method, Shape, StructuredModel
from .tokens import Usage, count_tokens, make_usage, read_usage
from .transport import Job, Steps, T, Transport
from .values import Json, as_dict, as_list, as_text

Vector = list[float]
_CONNECTION_SETTINGS = frozenset(field.name for field in fields(Endpoint))
_VECTOR_ADVICE = "Check that the model is an embedding model, with `steploop doctor`."


class _Model:
    """Copies share the endpoint, and so their connections, usage and adaptations."""

    def __init__(self, model: str, base_url: str | None, api_key: Any, settings: Json) -> None:
        """Takes the connection settings out of `settings`."""
        if not isinstance(model, str) or not model.strip():
            raise SetupError("The model has no name", "Give the name that the server knows it by.")
        connection = {key: settings.pop(key) for key in _CONNECTION_SETTINGS & settings.keys()}
        self.model = model
        self._endpoint = Endpoint(base_url, api_key, **connection)
        self._transport = Transport(self._endpoint)

    @property
    def base_url(self) -> str:
        """The endpoint's address, without any password or query."""
        return self._endpoint.address

    @property
    def usage(self) -> Usage:
        """The total of every request so far, failed ones included."""
        return dict(self._endpoint.usage)

    @property
    def adaptations(self) -> dict[str, str]:
        """Each change that this server has made necessary, with its cause."""
        return dict(self._endpoint.changes)

    def list_models(self) -> list[str]:
        """The names that the endpoint lists. Not every server has such a list."""
        exchange = Exchange(self._endpoint, self._endpoint.deadline())
        listed = as_list(self._run(exchange.run("/models", None)).get("data"))
        return [self._endpoint.quote(as_text(as_dict(item).get("id"))) for item in listed]

    def close(self) -> None:
        """Close idle connections now, and not when the model is collected."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r}, base_url={self.base_url!r})"

    def _run(self, steps: Steps[T]) -> T:
        for _ in self._transport.drive(job := Job(steps)):
            pass
        return job.result

    async def _arun(self, steps: Steps[T]) -> T:
        async for _ in self._transport.adrive(job := Job(steps)):
            pass
        return job.result


class ChatModel(_Model):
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
        super().__init__(model, base_url, api_key, settings)
        if context_size is not None:
            check_number("context_size", context_size, least=1)
        self.context_size, self.text_tool_calls = context_size, text_tool_calls
        for name in ("streaming", "stream_usage"):  # LangChain's switches; neither is needed here
            settings.pop(name, None)
        self._params = merge_params(settings.pop("model_kwargs", None) or {}, settings)

    def invoke(self, input: Any, config: Any = None, **params: Any) -> AIMessage:
        """Reply to a string, a message or a list of messages. `config` is accepted and unused."""
        return self._run(self._call(input, params))

    async def ainvoke(self, input: Any, config: Any = None, **params: Any) -> AIMessage:
        return await self._arun(self._call(input, params))

    def stream(
        self, input: Any, config: Any = None, **params: Any
    ) -> Generator[AIMessageChunk, None, None]:
        return self._transport.drive(Job(self._call(input, params, stream=True)))

    def astream(
        self, input: Any, config: Any = None, **params: Any
    ) -> AsyncGenerator[AIMessageChunk, None]:
        return self._transport.adrive(Job(self._call(input, params, stream=True)))

    def bind(self, **params: Any) -> Self:
        """A copy that sends these body fields with every call."""
        bound = copy(self)
        bound._params = merge_params(self._params, params)
        return bound

    def bind_tools(
        self,
        tools: Sequence[Any],
        *,
        tool_choice: Any = None,
        strict: bool | None = None,
        **params: Any,
    ) -> Self:
        """A copy that offers `tools`. `tool_choice` is "auto", "none", "required" or a name."""
        tools = [strict_tool(tool) if strict else tool for tool in tools]
        return self.bind(tools=tools, tool_choice=tool_choice or None, **params)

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
        shape = Shape(schema)
        params = shape.params(method, strict is not False)
        return StructuredModel(self, shape, params, include_raw, reasks)

    def _call(self, input: Any, params: Json, stream: bool = False) -> Steps[AIMessage]:
        request = self._request(input, params, stream)
        return (yield from Call(self, request, self._endpoint.deadline()).run())

    def _request(self, input: Any, params: Json, stream: bool = False) -> Request:
        if not (messages := to_messages(input)):
            raise SetupError("There are no messages to send", "Give at least one.")
        params, stream = merge_params(self._params, params), stream or streams_messages()
        return Request(self.model, self.base_url, messages, params, stream, changes={})

    def _send(self, request: Request, body: Json, deadline: float, listen: Listener) -> Steps[Any]:
        return Exchange(self._endpoint, deadline).run("/chat/completions", body, listen)


class Embeddings(_Model):
    """An embedding model. It takes `ChatModel`'s connection settings; `timeout` is per batch."""

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        batch_size: int = 10,
        dimensions: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(model, base_url, api_key, settings)
        if settings:
            raise SetupError(f"Unknown setting {min(settings)!r}", "Body fields go in extra_body.")
        check_number("batch_size", batch_size, least=1)
        self.batch_size = int(batch_size)
        self.dimensions = dimensions  # if not given, set by the first reply
        self._params = {"encoding_format": "float", "dimensions": dimensions, **(extra_body or {})}

    def embed_documents(self, texts: Iterable[str]) -> list[Vector]:
        return self._run(self._embed(texts))

    def embed_query(self, text: str) -> Vector:
        return self.embed_documents([text])[0]

    async def aembed_documents(self, texts: Iterable[str]) -> list[Vector]:
        return await self._arun(self._embed(texts))

    async def aembed_query(self, text: str) -> Vector:
        return (await self.aembed_documents([text]))[0]

    def _embed(self, given: Iterable[str]) -> Steps[list[Vector]]:
        texts, endpoint, size = list(given), self._endpoint, self.batch_size
        if isinstance(given, str) or not all(isinstance(text, str) for text in texts):
            raise SetupError("Cannot embed that", "Give a list of strings, or use embed_query.")
        vectors: list[Vector] = []
        while batch := texts[len(vectors) : len(vectors) + size]:
            params, deadline = self._params, endpoint.deadline()
            attempt = partial(self._attempt, batch, params, deadline)
            try:
                vectors += yield from with_retries(attempt, endpoint.max_retries, deadline)
            except (RequestError, ContextOverflowError) as error:
                if params["encoding_format"] and "encoding_format" in error.param + error.cause:
                    self._params = {**params, "encoding_format": None}
                    endpoint.learn(self.model, {"leave out encoding_format": error.cause})
                elif not (size := len(batch) // 2):
                    raise
        if size < self.batch_size:
            self.batch_size = size
            warn(f"Calls to {self.model} will now send {size} texts at a time: it refused more.")
        return vectors

    def _attempt(self, texts: list[str], params: Json, deadline: float) -> Steps[list[Vector]]:
        inputs = [text or " " for text in texts]  # OpenAI refuses an empty string
        body = {"model": self.model, "input": inputs}
        body |= {key: value for key, value in params.items() if value is not None}
        usage = make_usage()
        try:
            payload = yield from Exchange(self._endpoint, deadline).run("/embeddings", body)
            usage = read_usage(as_dict(payload.get("usage"))) or make_usage(
                sum(count_tokens(text, self.model) for text in texts), estimated=True
            )
        finally:
            self._endpoint.count(usage)
        return self._vectors([as_dict(item) for item in as_list(payload.get("data"))], len(texts))

    def _vectors(self, items: list[Json], count: int) -> list[Vector]:
        indexes = [item.get("index") for item in items]
        if not any(indexes):
            indexes = list(range(len(items)))
        if len(items) != count or not all(position in indexes for position in range(count)):
            raise ReplyError(f"The reply lacks a vector for each of {count} texts", _VECTOR_ADVICE)
        vectors = [_floats(items[indexes.index(position)]) for position in range(count)]
        size = self.dimensions or len(vectors[0])
        if wrong := {len(vector) for vector in vectors} - {size}:
            raise ReplyError(f"A vector has {wrong.pop()} dimensions, not {size}", _VECTOR_ADVICE)
        self.dimensions = size
        return vectors


def _floats(item: Json) -> Vector:
    try:
        vector = list(map(float, as_list(item.get("embedding"))))
    except (TypeError, ValueError, OverflowError):
        vector = []
    if not vector or not math.isfinite(sum(vector)):
        raise ReplyError("An embedding is not a list of numbers", _VECTOR_ADVICE)
    return vector

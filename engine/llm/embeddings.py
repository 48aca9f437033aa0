"""Turning texts into vectors."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from ..context import observable
from .adaptations import LeaveOut
from .errors import (
    ContextOverflowError,
    ReplyError,
    RequestError,
    SetupError,
    check_number,
    log_warning,
)
from .exchange import Exchange, with_retries
from .models import ModelClient
from .tokens import Usage, add_usage, count_tokens, make_usage, read_usage
from .transport import Steps
from .values import Json, as_dict, as_list

Vector = list[float]
_VECTOR_ADVICE = "Check that the model is an embedding model, with `steploop doctor`."


class Embeddings(ModelClient):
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
        return self._transport.run(self._embed(texts))

    def embed_query(self, text: str) -> Vector:
        return self.embed_documents([text])[0]

    async def aembed_documents(self, texts: Iterable[str]) -> list[Vector]:
        return await self._transport.arun(self._embed(texts))

    async def aembed_query(self, text: str) -> Vector:
        return (await self.aembed_documents([text]))[0]

    def _embed(self, given: Iterable[str]) -> Steps[list[Vector]]:
        texts = list(given)
        if isinstance(given, str) or not all(isinstance(text, str) for text in texts):
            raise SetupError("Cannot embed that", "Give a list of strings, or use embed_query.")
        return self._in_batches(texts, make_usage(requests=0))

    @observable("embed")
    def _in_batches(self, texts: list[str], cost: Usage) -> Steps[list[Vector]]:
        """Halve the batch for as long as the server refuses it. Each request adds to `cost`."""
        endpoint, size = self._endpoint, self.batch_size
        vectors: list[Vector] = []
        while batch := texts[len(vectors) : len(vectors) + size]:
            params, deadline = self._params, endpoint.deadline()
            attempt = partial(self._attempt, batch, params, deadline, cost)
            try:
                vectors += yield from with_retries(attempt, endpoint.max_retries, deadline)
            except (RequestError, ContextOverflowError) as error:
                if params["encoding_format"] and "encoding_format" in error.param + error.cause:
                    self._params = {**params, "encoding_format": None}
                    endpoint.learn(self.model, {LeaveOut("encoding_format"): error.cause})
                elif not (size := len(batch) // 2):
                    raise
        if size < self.batch_size:
            self.batch_size = size
            log_warning(
                f"Calls to {self.model} will now send {size} texts at a time: it refused more."
            )
        return vectors

    def _attempt(
        self, texts: list[str], params: Json, deadline: float, cost: Usage
    ) -> Steps[list[Vector]]:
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
            cost.update(add_usage(cost, usage))
        return self._vectors([as_dict(item) for item in as_list(payload.get("data"))], len(texts))

    def _vectors(self, items: list[Json], count: int) -> list[Vector]:
        """The vectors in the order of their texts, checked."""
        indexes = [item.get("index") or 0 for item in items]  # some servers leave out a zero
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

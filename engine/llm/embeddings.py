"""Text to vectors."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from .client import Client
from .endpoint import check_number
from .errors import ContextOverflowError, ReplyError, RequestError, SetupError
from .exchange import Exchange, deadline_for, warn, with_retries
from .steps import Steps
from .tokens import count_tokens
from .usage import make_usage, read_usage
from .values import Json, as_dict, as_list

Vector = list[float]
_ADVICE = "Check that the model is an embedding model, with `steploop doctor`."


class Embeddings(Client):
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
        super().__init__(model, {"base_url": base_url, "api_key": api_key, **settings})
        check_number("batch_size", batch_size, least=1)
        self.batch_size = int(batch_size)
        self.dimensions = dimensions  # if not given, set by the first reply
        params = {"encoding_format": "float", "dimensions": dimensions, **(extra_body or {})}
        self._params = {key: value for key, value in params.items() if value is not None}

    def embed_documents(self, texts: Iterable[str]) -> list[Vector]:
        return self._run(self._embed(texts))

    def embed_query(self, text: str) -> Vector:
        return self.embed_documents([text])[0]

    async def aembed_documents(self, texts: Iterable[str]) -> list[Vector]:
        return await self._arun(self._embed(texts))

    async def aembed_query(self, text: str) -> Vector:
        return (await self.aembed_documents([text]))[0]

    def _embed(self, given: Iterable[str]) -> Steps[list[Vector]]:
        texts = list(given)
        if isinstance(given, str) or not all(isinstance(text, str) for text in texts):
            raise SetupError("Cannot embed that", "Give a list of strings, or use embed_query.")
        vectors: list[Vector] = []
        size = self.batch_size
        while batch := texts[len(vectors) : len(vectors) + size]:
            params, deadline = self._params, deadline_for(self._endpoint)
            attempt = partial(self._attempt, batch, params, deadline)
            try:
                vectors += yield from with_retries(attempt, self._endpoint.max_retries, deadline)
            except (RequestError, ContextOverflowError) as error:
                if "encoding_format" in params and "encoding_format" in error.param + error.cause:
                    self._params = {k: v for k, v in params.items() if k != "encoding_format"}
                    warn(f"Calls to {self.model} will now leave out encoding_format. {error.cause}")
                elif not (size := len(batch) // 2):
                    raise
        if size < self.batch_size:
            self.batch_size = size
            warn(f"Calls to {self.model} will now send {size} texts at a time: it refused more.")
        return vectors

    def _attempt(self, texts: list[str], params: Json, deadline: float) -> Steps[list[Vector]]:
        exchange = Exchange(self._endpoint, deadline)
        inputs = [text or " " for text in texts]  # OpenAI refuses an empty string
        usage = make_usage()
        try:
            yield from exchange.send(
                "/embeddings", {"model": self.model, "input": inputs, **params}
            )
            payload = (yield from exchange.receive()) or {}
            usage = read_usage(as_dict(payload.get("usage"))) or make_usage(
                sum(count_tokens(text, self.model) for text in texts), estimated=True
            )
        finally:
            self._count(usage)
        return self._vectors([as_dict(item) for item in as_list(payload.get("data"))], len(texts))

    def _vectors(self, items: list[Json], count: int) -> list[Vector]:
        if len(items) != count:
            raise ReplyError(f"The endpoint sent {len(items)} vectors for {count} texts", _ADVICE)
        indexes = [item.get("index") or 0 for item in items]
        if any(indexes):
            if not all(position in indexes for position in range(count)):
                raise ReplyError("The endpoint's vectors are numbered wrongly", _ADVICE)
            items = [items[indexes.index(position)] for position in range(count)]
        vectors = [_floats(item.get("embedding")) for item in items]
        expected = self.dimensions or len(vectors[0])
        if wrong := {len(vector) for vector in vectors} - {expected}:
            raise ReplyError(f"A vector has {wrong.pop()} dimensions, not {expected}", _ADVICE)
        self.dimensions = expected
        return vectors


def _floats(embedding: Any) -> Vector:
    try:
        vector = list(map(float, as_list(embedding)))
    except (TypeError, ValueError, OverflowError):
        vector = []
    if not vector or not math.isfinite(sum(vector)):
        raise ReplyError("The endpoint sent an embedding that is not a list of numbers", _ADVICE)
    return vector

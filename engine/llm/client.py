"""What `ChatModel` and `Embeddings` have in common: an endpoint, and ways to run steps on it."""

import threading
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Self

from .connections import Connections
from .drivers import adrive, drive
from .endpoint import Endpoint
from .errors import SetupError
from .exchange import Exchange, deadline_for
from .steps import Job, Steps, T
from .usage import Usage, add_usage, make_usage
from .values import as_dict, as_list, as_text

SETTINGS = frozenset(field.name for field in fields(Endpoint))


class Client:
    """Safe to share between threads and event loops. Copies share connections and usage."""

    def __init__(self, model: str, settings: Mapping[str, Any]) -> None:
        if not isinstance(model, str) or not model.strip():
            raise SetupError("The model has no name", "Give the name that the server knows it by.")
        if unknown := sorted(settings.keys() - SETTINGS):
            raise SetupError(f"Unknown setting {unknown[0]!r}", "Body fields go in extra_body.")
        self.model = model
        self._endpoint = Endpoint(**settings)
        self._connections = Connections(self._endpoint)
        self._usage = make_usage(requests=0)
        self._lock = threading.Lock()

    @property
    def base_url(self) -> str:
        """The endpoint's address, without any password or query."""
        return self._endpoint.address

    @property
    def usage(self) -> Usage:
        """The total of every request so far, failed ones included."""
        with self._lock:
            return dict(self._usage)

    def list_models(self) -> list[str]:
        """The names that the endpoint lists. Not every server has such a list."""
        return self._run(self._list_models())

    def close(self) -> None:
        """Close idle connections now, and not when the model is collected."""
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.model!r}, base_url={self.base_url!r})"

    def _list_models(self) -> Steps[list[str]]:
        exchange = Exchange(self._endpoint, deadline_for(self._endpoint))
        yield from exchange.send("/models", None)
        listed = as_list(as_dict((yield from exchange.receive())).get("data"))
        return [self._endpoint.quote(as_text(as_dict(item).get("id"))) for item in listed]

    def _count(self, usage: Usage) -> None:
        with self._lock:
            self._usage.update(add_usage(self._usage, usage))

    def _run(self, steps: Steps[T]) -> T:
        job = Job(steps)
        for _ in drive(job, self._connections):
            pass
        return job.result

    async def _arun(self, steps: Steps[T]) -> T:
        job = Job(steps)
        async for _ in adrive(job, self._connections):
            pass
        return job.result

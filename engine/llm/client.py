"""What `ChatModel` and `Embeddings` have in common."""

from dataclasses import fields
from typing import Any, Self

from .endpoint import Endpoint
from .errors import SetupError
from .exchange import Exchange
from .tokens import Usage
from .transport import Transport
from .values import Json, as_dict, as_list, as_text

_CONNECTION_SETTINGS = frozenset(field.name for field in fields(Endpoint))


class ModelClient:
    """A model at an endpoint. Threads, event loops and forked processes may share it.

    Its copies, such as `bind` makes, share its connections, its usage and its adaptations.
    """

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
        listed = as_list(self._transport.run(exchange.run("/models", None)).get("data"))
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

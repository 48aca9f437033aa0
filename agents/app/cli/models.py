"""The model that a command's flags, or the environment, name."""

import os
from argparse import Namespace
from typing import Any, TypeVar

from ....engine.llm import ChatModel, Embeddings
from ....engine.llm.providers import provider_and_model
from ....tools.errors import InputError

Client = TypeVar("Client", ChatModel, Embeddings)


def model_from(args: Namespace) -> ChatModel | None:
    if not (place := model_place(args)):
        return None
    return client(ChatModel, **place, context_size=args.context_size, max_tokens=args.max_tokens)


def client(kind: type[Client], **settings: Any) -> Client:
    """A chat or embedding model. Settings that it refuses are the user's to put right."""
    try:
        return kind(**settings)
    except ValueError as error:
        raise InputError(str(error)) from None


def model_place(args: Namespace) -> dict[str, Any] | None:
    """The settings that say which model the flags or the environment name, if any, and where."""
    name = args.model or os.environ.get("STEPLOOP_MODEL")
    if not name:
        if args.base_url:
            raise InputError("--base-url needs a model. Add --model NAME or set STEPLOOP_MODEL.")
        return None
    return place_of(name, args.base_url)


def place_of(name: str, base_url: str | None) -> dict[str, Any]:
    """A client's settings that say which model it asks, and where."""
    provider, name = provider_and_model(name, base_url)
    return {"model": name, "base_url": base_url, "provider": provider}

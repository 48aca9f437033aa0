"""LangChain's ways to make a model: `ChatOpenAI`, `OpenAIEmbeddings` and `init_chat_model`.

They only translate arguments. Every provider is reached through its OpenAI-compatible endpoint.
"""

import os
import re
from typing import Any

from ..kernel.control import warn
from .embeddings import Embeddings
from .errors import SetupError
from .models import ChatModel
from .providers import OPENAI, PROVIDERS, split_prefix
from .values import Json

# With no prefix and no address, a name means OpenAI. Another maker's must not be sent there.
_OPENAIS_OWN_NAME = r"ft:.*|(gpt-(?!oss)|chatgpt|o\d)[^:]*"
_PREFIX_ADVICE = f"Write PROVIDER:MODEL with one of {', '.join(PROVIDERS)}, or give"
_OUR_NAMES = {
    "model_name": "model",
    "openai_api_key": "api_key",
    "openai_api_base": "base_url",
    "openai_organization": "organization",
    "openai_proxy": "proxy",
    "request_timeout": "timeout",
    "stop_sequences": "stop",
    "headers": "default_headers",
    "chunk_size": "batch_size",
}
_RESPONSES_FIELDS = {"reasoning", "include", "truncation", "context_management"}
_BODY_FIELDS = {"store", "service_tier", "verbosity", "prompt_cache_options", *_RESPONSES_FIELDS}
# Features that this client lacks. Asking for one gets a warning.
_IGNORED = {
    *("cache", "rate_limiter", "verbose", "logprobs", "top_logprobs", "n", "profile"),
    *("include_response_headers", "use_previous_response_id", "output_version", "disabled_params"),
    *("custom_get_token_ids", "stream_chunk_timeout", "http_socket_options"),
    *("show_progress_bar", "skip_empty", "embedding_ctx_length", "check_embedding_ctx_length"),
}
# Settings for LangChain's own machinery, whose absence changes no result.
_NOT_NEEDED = {
    *("name", "tiktoken_model_name", "tiktoken_enabled", "allowed_special", "disallowed_special"),
    *("retry_min_seconds", "retry_max_seconds"),
}


class ChatOpenAI(ChatModel):
    """A `ChatModel` that takes the arguments of LangChain's class."""

    def __init__(self, model: str = "gpt-3.5-turbo", **settings: Any) -> None:
        settings = _translated({"model": model, **settings})
        if fields := {name: settings.pop(name) for name in _BODY_FIELDS & settings.keys()}:
            settings["extra_body"] = fields | settings.get("extra_body", {})
        if fields.keys() & _RESPONSES_FIELDS:
            settings.setdefault("use_responses_api", True)
        super().__init__(**settings)

    @property
    def model_name(self) -> str:
        return self.model


class OpenAIEmbeddings(Embeddings):
    """`Embeddings` that take the arguments of LangChain's class."""

    def __init__(self, model: str = "text-embedding-ada-002", **settings: Any) -> None:
        settings = _translated({"model": model, "batch_size": 1000, **settings})
        if fields := settings.pop("model_kwargs", None):
            settings["extra_body"] = fields | settings.get("extra_body", {})
        super().__init__(**settings)


def init_chat_model(
    model: str | None = None, *, model_provider: str | None = None, **settings: Any
) -> ChatOpenAI:
    """A model from a name such as "openai:gpt-5" or "ollama:qwen3:8b".

    The provider may also be given as `model_provider`. With neither, the model is at `base_url`
    or OPENAI_BASE_URL.
    """
    if not model or settings.pop("configurable_fields", None):
        raise SetupError(
            "A model that is chosen by the config is not offered",
            "Call init_chat_model inside the node, with the name that the config holds.",
        )
    provider, name = split_prefix(model)
    if model_provider:
        provider, name = PROVIDERS.get(model_provider.replace("-", "_").lower()), model
    has_place = provider or settings.get("base_url") or settings.get("openai_api_base")
    has_default = OPENAI.urls_in_environment() or re.fullmatch(_OPENAIS_OWN_NAME, name)
    if not (has_place or (has_default and not model_provider)):
        raise SetupError(
            f"{model_provider or model!r} names no provider that is known",
            f"{_PREFIX_ADVICE} the base_url of an OpenAI-compatible endpoint.",
        )
    return ChatOpenAI(name, provider=provider, **settings)


def embeddings_named(model: str) -> OpenAIEmbeddings:
    """An embedding model from a name such as "openai:text-embedding-3-small"."""
    provider, name = split_prefix(model)
    if not provider:
        advice = f"{_PREFIX_ADVICE} OpenAIEmbeddings(name, base_url=…)."
        raise SetupError(f"{model!r} names no known provider", advice)
    return OpenAIEmbeddings(name, provider=provider)


def _translated(given: Json) -> Json:
    """LangChain's settings under our names. As there, None means the default."""
    settings = {
        _OUR_NAMES.get(name, name): given[name] for name in given if given[name] is not None
    }
    if settings.get("n") == 1:  # the one choice that is always read
        del settings["n"]
    for name in sorted(filter(settings.get, _IGNORED)):
        warn(f"`{name}` is ignored: this model has no such feature.")
    settings = {name: settings[name] for name in settings.keys() - _IGNORED - _NOT_NEEDED}
    if settings.get("provider", OPENAI) is OPENAI:  # LangChain prefers it to OPENAI_BASE_URL
        settings.setdefault("base_url", os.environ.get("OPENAI_API_BASE"))
    if organization := settings.pop("organization", None):
        headers = settings.get("default_headers", {})
        settings["default_headers"] = {"OpenAI-Organization": organization, **headers}
    return settings

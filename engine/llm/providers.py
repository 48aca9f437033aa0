"""LangChain's ways to make a model: `ChatOpenAI`, `OpenAIEmbeddings` and `init_chat_model`.

They only translate arguments. Every provider is reached through its OpenAI-compatible endpoint.
"""

import os
from typing import Any, NamedTuple
from urllib.parse import urlencode

from ..errors import warn
from .embeddings import Embeddings
from .endpoint import OPENAI_URL
from .errors import SetupError
from .models import ChatModel
from .values import Json


class Provider(NamedTuple):
    """Where a provider's endpoint and key are, and how its own models' names begin."""

    url: str
    key_variable: str = ""
    model_prefixes: tuple[str, ...] = ()


_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"
PROVIDERS = {
    "openai": Provider(OPENAI_URL, "OPENAI_API_KEY", ("gpt-", "chatgpt", "o1", "o3", "o4")),
    "anthropic": Provider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", ("claude",)),
    "google_genai": Provider(_GEMINI_URL, "GOOGLE_API_KEY", ("gemini",)),
    "deepseek": Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", ("deepseek",)),
    "mistralai": Provider("https://api.mistral.ai/v1", "MISTRAL_API_KEY", ("mistral",)),
    "xai": Provider("https://api.x.ai/v1", "XAI_API_KEY", ("grok",)),
    "perplexity": Provider("https://api.perplexity.ai", "PPLX_API_KEY", ("sonar",)),
    "groq": Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "together": Provider("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "ollama": Provider("http://127.0.0.1:11434/v1"),
}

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

    The provider may also be given as `model_provider`, or be plain from the model's name.
    """
    if not model or settings.pop("configurable_fields", None):
        raise SetupError(
            "A model that is chosen by the config is not offered",
            "Call init_chat_model inside the node, with the name that the config holds.",
        )
    return ChatOpenAI(**_at_provider(model, model_provider, settings))


def embeddings_named(model: str) -> OpenAIEmbeddings:
    """An embedding model from a name such as "openai:text-embedding-3-small"."""
    if model.partition(":")[0] not in PROVIDERS:
        raise SetupError(
            f"{model!r} names no known provider",
            f"Write PROVIDER:MODEL with one of {', '.join(PROVIDERS)}, or give "
            "OpenAIEmbeddings(name, base_url=…).",
        )
    return OpenAIEmbeddings(**_at_provider(model, None, {}))


def _at_provider(model: str, model_provider: str | None, settings: Json) -> Json:
    """The settings, with the model's own name and its provider's address and key."""
    settings = {_OUR_NAMES.get(name, name): value for name, value in settings.items()}
    url = settings.get("base_url")
    prefix, colon, rest = model.partition(":")
    if colon and not model_provider and (prefix in PROVIDERS or not (url or _provider_of(model))):
        model_provider, model = prefix, rest
    name = (model_provider or _provider_of(model) or "").replace("-", "_").lower()
    if name not in PROVIDERS and not url:
        raise SetupError(
            f"The provider {name!r} is not known" if name else f"{model!r} names no provider",
            f"Write PROVIDER:MODEL with one of {', '.join(PROVIDERS)}, or give the base_url of an "
            "OpenAI-compatible endpoint.",
        )
    if name == "ollama" and url and not url.rstrip("/").endswith("/v1"):
        settings["base_url"] = url.rstrip("/") + "/v1"  # LangChain is given Ollama's own API
    if name != "openai" and not url:
        # A provider's key goes only to that provider, and never to another base_url.
        settings["base_url"], variable, _ = PROVIDERS[name]
        if settings.get("api_key") is None and variable:
            settings["api_key"] = os.environ.get(variable)
    return {"model": model, **settings}


def _provider_of(model: str) -> str | None:
    model = model.removeprefix("ft:").lower()  # a fine-tuned model of OpenAI's
    return next((name for name, p in PROVIDERS.items() if model.startswith(p.model_prefixes)), None)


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
    if url := os.environ.get("OPENAI_API_BASE"):
        settings.setdefault("base_url", url)
    if organization := settings.pop("organization", None):
        headers = settings.get("default_headers", {})
        settings["default_headers"] = {"OpenAI-Organization": organization, **headers}
    if query := settings.pop("default_query", None):
        url = settings.get("base_url") or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        settings["base_url"] = f"{url}{'&' if '?' in url else '?'}{urlencode(query)}"
    return settings

"""Where a model is, and which key from the environment may go there.

A key goes only to the address that it was given for. A provider's key is for the address in that
provider's variables, or for its public one if they are unset. STEPLOOP_API_KEY is for the user's
own endpoint: the one in OPENAI_BASE_URL, or if that is unset, any that a prefix did not pick.
"""

import os
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from .errors import SetupError


class Provider(NamedTuple):
    """A provider's public endpoint, and the variables that its own clients and LangChain read."""

    url: str
    url_variables: str  # separated by spaces; the first that is set counts
    key_variables: str
    path: str = ""  # from the address that its own client takes, to the compatible endpoint

    def urls_in_environment(self) -> list[str]:
        values = (os.environ.get(name, "").strip() for name in self.url_variables.split())
        return list(filter(None, values))

    def endpoint_at(self, url: str) -> SplitResult:
        """The OpenAI-compatible endpoint at an address that the provider's own client takes."""
        if self is OLLAMA and "://" not in url:  # it takes HOST or HOST:PORT
            url = f"http://{url}" if re.search(r":\d+(/|$)", url) else f"http://{url}:11434"
        parts = split_url(url)
        has_version = re.search(r"/v\d\w*(/openai)?$", parts.path)
        return parts._replace(path=parts.path + ("" if has_version else self.path))

    def has_endpoint(self, url: SplitResult, among: list[str]) -> bool:
        """Whether `url` is at one of these addresses. One that is not valid matches nothing."""
        for each in among:
            with suppress(SetupError):
                if address_of(self.endpoint_at(each)) == address_of(url):
                    return True
        return False


OPENAI = Provider("https://api.openai.com/v1", "OPENAI_BASE_URL OPENAI_API_BASE", "OPENAI_API_KEY")
OLLAMA = Provider("http://127.0.0.1:11434/v1", "OLLAMA_HOST", "OLLAMA_API_KEY", "/v1")


def _usual(name: str, url: str, path: str = "") -> Provider:
    """A provider whose variables are NAME_API_BASE, NAME_BASE_URL and NAME_API_KEY."""
    return Provider(url + path, f"{name}_API_BASE {name}_BASE_URL", f"{name}_API_KEY", path)


PROVIDERS = {
    "openai": OPENAI,
    "ollama": OLLAMA,
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_URL ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN",
        "/v1",
    ),
    "google_genai": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GOOGLE_GEMINI_BASE_URL",
        "GOOGLE_API_KEY GEMINI_API_KEY",
        "/v1beta/openai",
    ),
    "perplexity": Provider(
        "https://api.perplexity.ai", "PERPLEXITY_BASE_URL", "PPLX_API_KEY PERPLEXITY_API_KEY"
    ),
    "deepseek": _usual("DEEPSEEK", "https://api.deepseek.com"),
    "mistralai": _usual("MISTRAL", "https://api.mistral.ai/v1"),
    "xai": _usual("XAI", "https://api.x.ai/v1"),
    "groq": _usual("GROQ", "https://api.groq.com", "/openai/v1"),
    "openrouter": _usual("OPENROUTER", "https://openrouter.ai/api/v1"),
    "together": _usual("TOGETHER", "https://api.together.xyz/v1"),
    "fireworks": _usual("FIREWORKS", "https://api.fireworks.ai/inference", "/v1"),
}


def split_prefix(name: str) -> tuple[Provider | None, str]:
    """The provider and the model in "ollama:qwen3:8b". Nothing but such a prefix picks one."""
    prefix, _, model = name.partition(":")
    return (PROVIDERS[prefix], model) if prefix in PROVIDERS and model else (None, name)


def provider_and_model(name: str, base_url: str | None) -> tuple[Provider | None, str]:
    """An address of the user's own gets the name as it is. Otherwise a prefix picks a provider."""
    return (None, name) if base_url or OPENAI.urls_in_environment() else split_prefix(name)


def locate(base_url: str | None, provider: Provider | None) -> tuple[SplitResult, list[str]]:
    """The URL to call, and the variables whose keys were given for it, the closest first."""
    is_picked_by_prefix, provider = provider and not base_url, provider or OPENAI
    known = provider.urls_in_environment() or [provider.url]
    url, own = provider.endpoint_at(str(base_url or known[0])), OPENAI.urls_in_environment()
    variables = provider.key_variables.split() if provider.has_endpoint(url, known) else []
    if OPENAI.has_endpoint(url, own):
        return url, ["STEPLOOP_API_KEY", *variables]
    return url, variables if own or is_picked_by_prefix else [*variables, "STEPLOOP_API_KEY"]


def web_address(url: str) -> SplitResult | None:
    """The parts of a URL, if it is one for http or https with a host and a usable port."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    return None


def split_url(url: str) -> SplitResult:
    """A base URL, checked, and without the name of an operation that was pasted with it."""
    url = url.strip()
    if not (parts := web_address(url)) or " " in url or not url.isprintable():
        raise SetupError(
            "The base URL, given or in the environment, is not valid",  # not shown: it may be a key
            "Write it in full with http:// or https://, as in http://127.0.0.1:8080/v1.",
        )
    path = re.sub(r"(/chat/completions|/responses|/embeddings)?/*$", "", parts.path, count=1)
    return parts._replace(path=path, fragment="")


def address_of(url: SplitResult) -> str:
    """A URL without its credentials and its query, which is safe to show."""
    return f"{url.scheme}://{url.netloc.rpartition('@')[2].lower()}{url.path}"


def proxy_for(url: SplitResult) -> str | None:
    """The proxy that the environment names for a URL, if any. Loopback is reached directly.

    httpx cannot be left to choose. It sends even loopback through a proxy, ignores a range in
    NO_PROXY, and fails on an entry such as [::1].
    """
    from ipaddress import ip_address, ip_network
    from urllib.request import getproxies

    proxies, host = getproxies(), url.hostname or ""
    direct = f"localhost,127.0.0.0/8,::1,0.0.0.0,{proxies.get('no', '')}"
    for entry in direct.lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if entry in ("*", f"{host}:{url.port}") or f".{host}".endswith(f".{name}"):
            return None
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip("[]"), strict=False):
                return None
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy

"""One server: its address, its key and how that is kept secret, and what is known about it."""

import json
import os
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from .errors import AuthenticationError, SetupError, check_number, warn
from .tokens import Usage, add_usage, make_usage
from .values import mend, to_json

if TYPE_CHECKING:
    import httpx

OPENAI_URL = "https://api.openai.com/v1"
# A shorter key is a placeholder such as "ollama", and taking that out of replies would spoil them.
_REAL_KEY_LENGTH = 12
_SECRET_NAME = re.compile(r"key|token|auth|secret|sig|password|cookie|^code$", re.IGNORECASE)


@dataclass(repr=False, eq=False)
class Endpoint:
    """The fields are the connection settings of `ChatModel` and `Embeddings`."""

    base_url: str | None = None
    api_key: Any = None
    _: KW_ONLY
    timeout: float | None = 600
    max_retries: int = 2
    max_reply_bytes: int = 64 * 2**20
    default_headers: Mapping[str, str] | None = None
    auth_header: str = "Authorization"
    proxy: str | None = None
    ca_file: str | os.PathLike[str] | None = None
    http_client: "httpx.Client | None" = None
    http_async_client: "httpx.AsyncClient | None" = None

    def __post_init__(self) -> None:
        if self.timeout is not None:
            check_number("timeout", self.timeout, least=0.001)
        check_number("max_retries", self.max_retries, least=0)
        check_number("max_reply_bytes", self.max_reply_bytes, least=1)
        self.parts = _split(self.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL)
        self.address = _address(self.parts)  # without credentials or query, so safe to show
        self.key = self._find_key()
        self.headers = self._build_headers()
        secrets = self._find_secrets()
        self.secrets = [secret for secret in secrets if len(secret) >= _REAL_KEY_LENGTH]
        self._short_secrets = [secret for secret in secrets if secret not in self.secrets]
        self.usage = make_usage(requests=0)
        self.changes: dict[str, str] = {}  # see request.py
        self.starts_in_thought = False  # its template supplies the opening <think> tag
        self._lock = threading.Lock()

    def count(self, usage: Usage) -> None:
        with self._lock:
            self.usage = add_usage(self.usage, usage)

    def learn(self, model: str, changes: Mapping[str, str]) -> None:
        for change, cause in changes.items():
            if change not in self.changes:
                self.changes[change] = cause
                warn(f"Calls to {model} will now {change}. {cause}")

    def deadline(self) -> float:
        """For a call that starts now."""
        return time.monotonic() + (self.timeout or 1e6)

    def url(self, path: str) -> str:
        own_login = self.http_client or self.http_async_client or self.default_headers
        if self.address == OPENAI_URL and not (self.key or own_login):
            raise AuthenticationError(
                "There is no key for OpenAI, so nothing was sent",
                "Set STEPLOOP_API_KEY, or name your server with base_url or OPENAI_BASE_URL.",
            )
        return self.parts._replace(path=self.parts.path + path).geturl()

    def choose_proxy(self) -> str | None:
        """As httpx would, except that loopback is direct and NO_PROXY may hold ranges."""
        if self.proxy:
            return self.proxy
        from ipaddress import ip_address, ip_network
        from urllib.request import getproxies

        proxies, host = getproxies(), self.parts.hostname or ""
        direct = f"localhost,127.0.0.0/8,::1,0.0.0.0,{proxies.get('no', '')}"
        for entry in direct.lower().replace(",", " ").split():
            name = entry.lstrip("*.")
            if entry in ("*", f"{host}:{self.parts.port}") or f".{host}".endswith(f".{name}"):
                return None
            with suppress(ValueError):
                if ip_address(host) in ip_network(entry.strip("[]"), strict=False):
                    return None
        proxy = proxies.get(self.parts.scheme) or proxies.get("all")
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[key]")
        return mend(text)

    def redact_value(self, value: Any) -> Any:
        """A copy that is fit to store: no key, no broken text, and None for infinity."""
        return json.loads(self.redact(to_json(value)), parse_constant=lambda name: None)

    def quote(self, text: str) -> str:
        """A server's words, made fit for an error: one short line with no key in it."""
        text = self.redact(text)[:4000]
        for secret in self._short_secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
        text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()
        return text if len(text) <= 600 else text[:600] + "…"

    def _find_key(self) -> str:
        key = self.api_key
        if key is None:
            fallback = os.environ.get("OPENAI_API_KEY", "") if self._trusted() else ""
            key = os.environ.get("STEPLOOP_API_KEY") or fallback
        key = key.get_secret_value() if hasattr(key, "get_secret_value") else key
        if not isinstance(key, str) or not re.fullmatch(r"[ -~]*", key.strip()):
            raise SetupError(
                "The API key is not plain ASCII text on one line",
                "Copy it again: an invisible character may have come with it.",
            )
        return key.strip()

    def _trusted(self) -> bool:
        """Whether this is the endpoint that OPENAI_API_KEY was meant for."""
        try:
            named = _address(_split(os.environ.get("OPENAI_BASE_URL", "")))
        except SetupError:
            named = OPENAI_URL
        return self.address in (OPENAI_URL, named)

    def _build_headers(self) -> dict[str, str]:
        # Uncompressed, so that a small download cannot swell past max_reply_bytes in one piece.
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if self.key:
            name = self.auth_header.lower()
            headers[name] = f"Bearer {self.key}" if name == "authorization" else self.key
        for name, value in (self.default_headers or {}).items():
            headers[name.lower()] = str(value).strip()
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value)):
                raise SetupError(f"The header {name!r} is not valid", "Use one line of ASCII text.")
        return headers

    def _find_secrets(self) -> list[str]:
        named = [*self.headers.items(), *parse_qsl(self.parts.query)]
        for client in filter(None, (self.http_client, self.http_async_client)):
            named += client.headers.items()
        found = {
            value.removeprefix("Bearer ") for name, value in named if _SECRET_NAME.search(name)
        }
        found |= {self.key, unquote(self.parts.password or "")}
        forms = {form for key in found for form in (key, quote(key, safe=""), to_json(key)[1:-1])}
        return sorted(filter(None, forms), key=len, reverse=True)


def _split(url: str) -> SplitResult:
    url = str(url).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        shown = re.sub(r"[^/]*@|\?.*", "", url)
        raise SetupError(
            f"The base URL {shown!r} is not valid",
            "Write it in full with http:// or https://, as in http://127.0.0.1:8080/v1.",
        )
    path = re.sub(r"(/chat/completions|/embeddings)?/*$", "", parts.path, count=1)
    return parts._replace(path=path, fragment="")


def _address(parts: SplitResult) -> str:
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path}"

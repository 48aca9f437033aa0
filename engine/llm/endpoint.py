"""One server: its address, its key and how that is kept secret, and what is known about it."""

import math
import os
import re
import threading
import time
from binascii import b2a_base64
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlencode

from ..plain import without_surrogates
from ..processes import PerProcess
from .adaptations import Adaptation
from .errors import (
    AuthenticationError,
    ModelError,
    SetupError,
    check_number,
    log_warning,
    read_failure,
)
from .providers import OLLAMA, OPENAI, PROVIDERS, Provider, address_of, locate
from .tokens import Usage, add_usage, make_usage

if TYPE_CHECKING:
    import httpx

# A short key without both letters and digits is a placeholder, such as "ollama" or "lm-studio".
# Taking that out of replies would spoil them, so it is only taken out of errors.
_REAL_KEY = re.compile(r".{12}|(?=.*[0-9])(?=.*[A-Za-z]).{6}")
_FRAGMENT_SIZE = 10  # characters of a key by which it is known when it comes back cut or escaped
_WORD = re.compile(r"[!#-&(-~]+")  # ASCII without spaces and quotes
_SECRET_NAME = re.compile(r"key|token|auth|secret|sig|password|cookie|^code$", re.IGNORECASE)


@dataclass(repr=False, eq=False)
class Endpoint:
    """One server. The fields are the connection settings of `ChatModel` and `Embeddings`."""

    base_url: str | None = None
    api_key: Any = None
    _: KW_ONLY
    provider: Provider | None = None  # if a prefix of the model's name picked one
    timeout: float | None = 600
    max_retries: int = 2
    max_reply_bytes: int = 64 * 2**20
    default_headers: Mapping[str, str] | None = None
    default_query: Mapping[str, Any] | None = None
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
        self.parts, self.key_variables = locate(self.base_url, self.provider)
        query = "&".join(filter(None, (self.parts.query, urlencode(self.default_query or {}))))
        self.parts, self.address = self.parts._replace(query=query), address_of(self.parts)
        self.key = self._find_key()
        self.headers = self._build_headers()
        secrets = self._find_secrets()
        self.secrets = [secret for secret in secrets if _REAL_KEY.match(secret)]
        self._placeholders = [secret for secret in secrets if secret not in self.secrets]
        self._fragments = {fragment for secret in self.secrets for fragment in _fragments(secret)}
        self.usage = make_usage(requests=0)
        self.changes: dict[Adaptation, str] = {}  # each with its cause
        self.lone_closing_tag: str | None = None  # if its template supplies the opening <think>
        self._warnings_given: set[str] = set()
        self._lock = PerProcess(threading.Lock)

    @property
    def provider_name(self) -> str:
        """Whose server it is. One that we do not know counts as OpenAI's, as it speaks that way."""
        for name, provider in PROVIDERS.items():
            if provider is self.provider or provider.url == self.address:
                return name
        return "openai"

    def count(self, usage: Usage) -> None:
        """Add one request's usage to the total."""
        with self._lock.get():
            self.usage = add_usage(self.usage, usage)

    def learn(self, model: str, changes: Mapping[Adaptation, str]) -> None:
        """Keep these changes for every later request, and tell the user of the new ones."""
        for change, cause in changes.items():
            if change not in self.changes:
                self.changes[change] = cause
                log_warning(f"Calls to {model} will now {change}. {cause}")

    def warn_once(self, warning: str, detail: str = "") -> None:
        if warning not in self._warnings_given:
            self._warnings_given.add(warning)
            log_warning(f"{warning} {detail}".strip())

    def deadline(self) -> float:
        """When a call that starts now must have ended."""
        return time.monotonic() + (self.timeout or 1e6)

    def failure(
        self, payload: Any, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> ModelError:
        """The error for a failure that this server reported, in a response or inside a stream."""
        error = read_failure(status, headers or {}, payload, self.quote)
        if isinstance(error, AuthenticationError):
            error.advice = self._key_advice()
        return error

    def _key_advice(self) -> str:
        """How to give this endpoint a key."""
        if names := " or ".join(self.key_variables):
            return f"Set {names} (or api_key) to a key that may use this endpoint and model."
        return "Give api_key, or set OPENAI_BASE_URL to this address: STEPLOOP_API_KEY goes there."

    def url(self, path: str) -> str:
        own_login = self.http_client or self.http_async_client or self.secrets
        is_public = self.address == (self.provider or OPENAI).url and self.provider is not OLLAMA
        if is_public and not (self.key or own_login):
            raise AuthenticationError(
                f"There is no key for {self.address}, so nothing was sent",
                f"{self._key_advice()} Or name your server with base_url or OPENAI_BASE_URL.",
            )
        return self.parts._replace(path=self.parts.path + path).geturl()

    def redact(self, value: Any) -> Any:
        """A copy of JSON data that is fit to store: no key, no broken text and no infinity."""
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact(item) for item in value]
        if not isinstance(value, str):
            return None if value in (math.inf, -math.inf) else value
        for secret in self.secrets:
            value = value.replace(secret, "[key]")
        if len(value) >= _FRAGMENT_SIZE and self._holds_fragment(value):
            value = _WORD.sub(lambda m: "[key]" if self._holds_fragment(m[0]) else m[0], value)
        return without_surrogates(value)

    def quote(self, text: str) -> str:
        """A server's words, made fit for an error: one short line with no key in it."""
        text = self.redact(text)[:4000]
        for secret in self._placeholders:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
        text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()
        return text if len(text) <= 600 else text[:600] + "…"

    def _holds_fragment(self, text: str) -> bool:
        return any(map(text.lower().__contains__, self._fragments))

    def _find_key(self) -> str:
        key = self.api_key
        if key is None:
            key = next(filter(None, map(os.environ.get, self.key_variables)), "")
        key = key.get_secret_value() if hasattr(key, "get_secret_value") else key
        if not isinstance(key, str) or not re.fullmatch(r"[ -~]*", key.strip()):
            raise SetupError(
                "The API key is not plain ASCII text on one line",
                "Copy it again: an invisible character may have come with it.",
            )
        return key.strip()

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
        for login in re.findall(r"//([^/ ]*)@", f"{self.parts.geturl()} {self.proxy}"):
            found |= {unquote(login).partition(":")[2], _base64(unquote(login))}
        return sorted(filter(None, {self.key, *found}), key=len, reverse=True)


def _fragments(secret: str) -> Iterator[str]:
    """Overlapping parts of a secret, and of its base64 at each alignment, in lower case."""
    for form in (secret, *(_base64(secret[skipped:]) for skipped in range(3))):
        for start in range(0, len(form) - _FRAGMENT_SIZE + 1, _FRAGMENT_SIZE // 2):
            fragment = form[start : start + _FRAGMENT_SIZE].lower()
            if not (fragment.isalpha() or fragment.isdigit()):  # it could be a word or a number
                yield fragment


def _base64(text: str) -> str:
    return b2a_base64(text.encode(errors="replace"), newline=False).decode()

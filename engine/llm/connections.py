"""The httpx clients behind a model: made on first use, then reused."""

import threading
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .endpoint import Endpoint
from .errors import ModelError, ModelTimeoutError, SetupError, StreamCutError, UnreachableError

if TYPE_CHECKING:
    import httpx

_PROXY_ADVICE = "Write the proxy as http://HOST:PORT; for socks5://, install httpx[socks]."
_TLS_ADVICE = (
    "Check whether the server speaks http or https. "
    "For a private certificate authority, set ca_file or SSL_CERT_FILE."
)


class Connections:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._lock = threading.Lock()
        self._urls: dict[str, httpx.URL] = {}
        self._client: httpx.Client | None = None
        self._by_loop: dict[object, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]] = {}

    def parse(self, url: str) -> "httpx.URL":
        """Parsed once, because httpx spends a tenth of a call's time on it."""
        if url not in self._urls:
            import httpx

            self._urls[url] = httpx.URL(url)
        return self._urls[url]

    def client(self) -> "httpx.Client":
        if self.endpoint.http_client:
            return self.endpoint.http_client
        with self._lock:
            if self._client is None:
                self._client = self._build("Client")
                weakref.finalize(self, self._client.close)
            return self._client

    async def async_client(self) -> "httpx.AsyncClient":
        """One client for each event loop, because a connection cannot move between loops."""
        import asyncio

        if self.endpoint.http_async_client:
            return self.endpoint.http_async_client
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            client = self._build("AsyncClient")
            closer = self._close_with(loop, client)
            self._by_loop[loop] = client, closer
            await anext(closer)
        return self._by_loop[loop][0]

    async def _close_with(self, loop: object, client: Any) -> AsyncGenerator[None, None]:
        """A loop closes its unfinished generators as it ends, and this one closes the client."""
        try:
            yield
        finally:
            self._by_loop.pop(loop, None)
            await client.aclose()

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
            self._client = None

    def explain(self, error: Exception, reading: bool) -> ModelError:
        """Our error for one that httpx raised. Any other is a bug, and is raised as it is."""
        import httpx

        if isinstance(error, ModelError):
            return error
        address, timeout = self.endpoint.address, self.endpoint.timeout
        reason = self.endpoint.quote(str(error)) or type(error).__name__
        if isinstance(error, httpx.ConnectTimeout):
            return UnreachableError(f"Cannot reach {address}: it does not accept the connection")
        if isinstance(error, TimeoutError | httpx.TimeoutException):
            return ModelTimeoutError(f"{address} gave no complete reply within {timeout} s")
        if isinstance(error, httpx.InvalidURL | httpx.LocalProtocolError | UnicodeError):
            return SetupError(f"Cannot call {address}: {reason}", "Check the URL and the headers.")
        if not isinstance(error, httpx.HTTPError | OSError):
            raise error
        if reading:
            return StreamCutError(f"The connection broke during the reply: {reason}")
        if "[SSL" in reason and "EOF" not in reason:
            return SetupError(f"No secure connection to {address}: {reason}", _TLS_ADVICE)
        return UnreachableError(f"Cannot reach {address}: {reason}")

    def _build(self, kind: str) -> Any:
        import ssl

        import httpx

        endpoint = self.endpoint
        try:
            if endpoint.parts.scheme == "http":  # loading certificates is slow, so trust none
                verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            elif endpoint.ca_file:
                verify = ssl.create_default_context(cafile=endpoint.ca_file)
            else:
                verify = httpx.create_ssl_context()
        except OSError as error:
            advice = "Point ca_file or SSL_CERT_FILE at a PEM file."
            raise SetupError(f"Cannot load the certificates: {error}", advice) from None
        proxy = endpoint.proxy or proxy_from_environment(endpoint)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=32)
        try:
            return getattr(httpx, kind)(verify=verify, proxy=proxy, limits=limits, trust_env=False)
        except (ImportError, ValueError, httpx.InvalidURL):  # the message may hold a password
            raise SetupError("The proxy setting cannot be used", _PROXY_ADVICE) from None


def proxy_from_environment(endpoint: Endpoint) -> str | None:
    """As httpx would choose, except that loopback is direct and NO_PROXY may hold ranges."""
    from ipaddress import ip_address, ip_network
    from urllib.request import getproxies

    proxies, host = getproxies(), endpoint.parts.hostname or ""
    direct = f"localhost,127.0.0.0/8,::1,0.0.0.0,{proxies.get('no', '')}"
    for entry in direct.lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if entry == "*" or name in (host, f"{host}:{endpoint.parts.port}"):
            return None
        if host.endswith(f".{name}"):
            return None
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip("[]"), strict=False):
                return None
    proxy = proxies.get(endpoint.parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy

"""The only module that touches the network.

The client's logic is written as generators. One yields a step, such as "read the next bytes", and
finds the outcome on that step when it goes on. `Transport` carries the steps out with httpx, in one
way that blocks and one that awaits. So `invoke` and `ainvoke` share every decision.
"""

import os
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ..processes import PerProcess
from .endpoint import Endpoint
from .errors import ModelError, ModelTimeoutError, SetupError, StreamCutError, UnreachableError
from .providers import proxy_for

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
# It yields steps, and things for its caller, such as chunks. It returns its result.
Steps: TypeAlias = Generator[Any, None, T]
_CONNECT_SECONDS = 10
_PROXY_ADVICE = "Write the proxy as http://HOST:PORT; for socks5://, install httpx[socks]."
_TLS_ADVICE = (
    "Check whether the server speaks http or https. "
    "For a private certificate authority, set ca_file or SSL_CERT_FILE."
)
_HTTP_LOGGERS = ("httpx", "httpcore.http11", "httpcore.http2", "httpcore.proxy")
# The endpoint and the deadline of the step in progress, for code that httpx calls.
_step_in_progress: ContextVar[tuple[Endpoint, float]] = ContextVar("steploop_request")


class NetworkStep:
    """`yield from step` has the transport carry it out, and gives its answer or raises."""

    deadline: float  # on the clock of time.monotonic
    outcome: Any  # set by the transport: the answer, or a ModelError

    def __iter__(self) -> Steps[Any]:
        yield self
        if isinstance(self.outcome, ModelError):
            raise self.outcome
        return self.outcome


@dataclass
class SendRequest(NetworkStep):
    """A step: POST `content`, or GET if it is None. The answer is the status and the headers."""

    url: str
    content: bytes | None
    deadline: float


@dataclass
class ReadBody(NetworkStep):
    """A step whose answer is the next piece of the response's body, or b"" at its end."""

    deadline: float


@dataclass
class Wait:
    """A step: pause before a retry."""

    seconds: float


class Transport:
    """The connections to one endpoint. Each process opens its own on first use, and reuses them."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._urls: dict[str, httpx.URL] = {}  # parsing one takes a tenth of a call's time
        self._own_client: PerProcess[httpx.Client]
        self._own_client = PerProcess(partial(_new_client, endpoint), lambda client: client.close())
        # By event loop, each with the generator that closes it.
        self._async_clients: PerProcess[dict[object, tuple[httpx.AsyncClient, object]]]
        self._async_clients = PerProcess(dict)
        self._process_using: dict[object, int] = {}  # for each client that the user gave

    def run(self, steps: Steps[T]) -> T:
        """Carry out the steps, and return their result."""
        for item in self.drive(_then_result(steps)):
            last: T = item
        return last

    async def arun(self, steps: Steps[T]) -> T:
        async for item in self.adrive(_then_result(steps)):
            last: T = item
        return last

    def drive(self, steps: Steps[Any]) -> Generator[Any, None, None]:
        """Carry out the steps, and yield whatever else comes among them."""
        with ExitStack() as opened, closing(steps):
            for step in steps:
                if isinstance(step, SendRequest):
                    with self._carrying_out(step):
                        opened.close()
                        trace = {"trace": _watch_new_sockets}
                        request = self._client().stream(**self._arguments(step), extensions=trace)
                        response = opened.enter_context(request)
                        _limit_reads_to_deadline(response.extensions.get("network_stream"))
                        pieces = response.iter_bytes()
                        step.outcome = response.status_code, response.headers
                elif isinstance(step, ReadBody):
                    with self._carrying_out(step):
                        _time_left(step.deadline)
                        step.outcome = next(pieces, b"")
                elif isinstance(step, Wait):
                    time.sleep(step.seconds)
                else:
                    yield step

    async def adrive(self, steps: Steps[Any]) -> AsyncGenerator[Any, None]:
        import asyncio

        async with AsyncExitStack() as opened:
            with closing(steps):
                for step in steps:
                    if isinstance(step, SendRequest):
                        with self._carrying_out(step):
                            await opened.aclose()
                            request = (await self._async_client()).stream(**self._arguments(step))
                            async with asyncio.timeout(_time_left(step.deadline)):
                                response = await opened.enter_async_context(request)
                            pieces = response.aiter_bytes()
                            step.outcome = response.status_code, response.headers
                    elif isinstance(step, ReadBody):
                        with self._carrying_out(step):
                            async with asyncio.timeout(_time_left(step.deadline)):
                                step.outcome = await anext(pieces, b"")
                    elif isinstance(step, Wait):
                        await asyncio.sleep(step.seconds)
                    else:
                        yield step

    def close(self) -> None:
        self._own_client.close()

    @contextmanager
    def _carrying_out(self, step: NetworkStep) -> Iterator[None]:
        """If the step fails, its outcome is our error."""
        token = _step_in_progress.set((self.endpoint, step.deadline))
        try:
            yield
        except ModelError as error:
            step.outcome = error
        except Exception as error:
            step.outcome = _as_model_error(error, self.endpoint, step)
        finally:
            _step_in_progress.reset(token)

    def _arguments(self, step: SendRequest) -> dict[str, Any]:
        import logging

        import httpx

        if step.url not in self._urls:
            self._urls[step.url] = httpx.URL(step.url)
            for name in _HTTP_LOGGERS:
                logging.getLogger(name).addFilter(_redact_log)
        left = _time_left(step.deadline)
        return {
            "method": "GET" if step.content is None else "POST",
            "url": self._urls[step.url],
            "content": step.content,
            "headers": self.endpoint.headers,
            "timeout": (min(left, _CONNECT_SECONDS), left, left, left),
            "follow_redirects": False,
        }

    def _client(self) -> "httpx.Client":
        if self.endpoint.http_client:
            return self._unless_inherited(self.endpoint.http_client)
        return self._own_client.get()

    async def _async_client(self) -> "httpx.AsyncClient":
        """One client for each event loop, because a connection cannot move between loops."""
        import asyncio

        if self.endpoint.http_async_client:
            return self._unless_inherited(self.endpoint.http_async_client)
        loop, clients = asyncio.get_running_loop(), self._async_clients.get()
        if loop not in clients:
            client = _new_client(self.endpoint, is_async=True)
            closer = self._close_with(loop, client)
            clients[loop] = client, closer
            await anext(closer)
        return clients[loop][0]

    def _unless_inherited(self, client: T) -> T:
        """The user's own client. We cannot give a child a new one, so sharing it is refused."""
        if self._process_using.setdefault(client, os.getpid()) != os.getpid():
            raise SetupError(
                "This model's own http_client was used before a fork, so answers could be mixed up",
                "Make the client and the model in the child process, or leave http_client out.",
            )
        return client

    async def _close_with(self, loop: object, client: Any) -> AsyncGenerator[None, None]:
        """A loop closes its unfinished generators as it ends, and this one closes the client."""
        try:
            yield
        finally:
            if self._async_clients.get().pop(loop, None):  # not in a child, which has its own
                await client.aclose()


def _then_result(steps: Steps[Any]) -> Steps[None]:
    """The steps, and their result as a last item. An async generator could not return it."""
    result = yield from steps
    yield result


def _new_client(endpoint: Endpoint, is_async: bool = False) -> Any:
    import ssl

    import httpx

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
    kind = httpx.AsyncClient if is_async else httpx.Client
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32)
    proxy = endpoint.proxy or proxy_for(endpoint.parts)
    try:
        return kind(verify=verify, proxy=proxy, limits=limits, trust_env=False)
    except (ImportError, ValueError, httpx.InvalidURL):  # the message may hold a password
        raise SetupError("The proxy setting cannot be used", _PROXY_ADVICE) from None


def _as_model_error(error: Exception, endpoint: Endpoint, step: NetworkStep) -> ModelError:
    """Our error for one that httpx raised. Any other is a bug, and is raised as it is."""
    import httpx

    address, reason = endpoint.address, endpoint.quote(str(error)) or type(error).__name__
    if isinstance(error, httpx.ConnectTimeout):
        return UnreachableError(f"Cannot reach {address}: it does not accept the connection")
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return ModelTimeoutError(f"{address} gave no complete reply within {endpoint.timeout} s")
    if isinstance(error, httpx.InvalidURL | httpx.LocalProtocolError | UnicodeError):
        return SetupError(f"Cannot call {address}: {reason}", "Check the URL and the headers.")
    if not isinstance(error, httpx.HTTPError | OSError):
        raise error
    if isinstance(step, ReadBody):
        return StreamCutError(f"The connection broke during the reply: {reason}")
    if "[SSL" in reason and "EOF" not in reason:
        return SetupError(f"No secure connection to {address}: {reason}", _TLS_ADVICE)
    return UnreachableError(f"Cannot reach {address}: {reason}")


def _redact_log(record: Any) -> bool:
    """httpx logs the URL and the response's headers, and either may hold the key."""
    if current := _step_in_progress.get(None):
        record.msg, record.args = current[0].quote(record.getMessage()), ()
    return True


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _watch_new_sockets(event: str, info: dict[str, Any]) -> None:
    if event.endswith(("connect_tcp.complete", "start_tls.complete")):
        _limit_reads_to_deadline(info["return_value"])


def _limit_reads_to_deadline(stream: Any) -> None:
    """Give each blocking read only the time that is left.

    httpx has no setting for this. Its time-out is fixed when a request starts and restarts at every
    read, so keep-alives would put it off for ever, and no single read could be given less.
    """
    if stream is None or "read" in vars(stream):
        return
    read = stream.read

    def read_in_time(max_bytes: int, timeout: float | None = None) -> Any:
        current = _step_in_progress.get(None)
        return read(max_bytes, _time_left(current[1]) if current else timeout)

    stream.read = read_in_time

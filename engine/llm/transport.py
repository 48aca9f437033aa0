"""The only module that touches the network.

The rest of the client is generators that yield a step and are sent its answer, or have a
`ModelError` thrown in. So every decision is written once, and the two drivers here decide nothing.
"""

import threading
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AsyncExitStack, ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from .endpoint import Endpoint
from .errors import ModelError, ModelTimeoutError, SetupError, StreamCutError, UnreachableError
from .reply import AIMessageChunk

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
_CONNECT_SECONDS = 10
_PROXY_ADVICE = "Write the proxy as http://HOST:PORT; for socks5://, install httpx[socks]."
_TLS_ADVICE = (
    "Check whether the server speaks http or https. "
    "For a private certificate authority, set ca_file or SSL_CERT_FILE."
)
_HTTP_LOGGERS = ("httpx", "httpcore.http11", "httpcore.http2", "httpcore.proxy")
# The endpoint and the deadline of the step in progress, for code that httpx calls.
_current: ContextVar[tuple[Endpoint, float]] = ContextVar("steploop_request")


@dataclass
class Send:
    """POST `content`, or GET if it is None. The answer is the status and the headers."""

    url: str
    content: bytes | None
    deadline: float  # on the clock of time.monotonic


@dataclass
class Read:
    """The answer is the next piece of the response's body, or b"" at its end."""

    deadline: float


@dataclass
class Wait:
    seconds: float


Step: TypeAlias = Send | Read | Wait | AIMessageChunk  # a chunk goes to the caller
Steps: TypeAlias = Generator[Step, Any, T]


class Job(Generic[T]):
    """Iterate over it for the steps, set `answer` after each, and find `result` at the end."""

    result: T

    def __init__(self, steps: Steps[T]) -> None:
        self.steps = steps
        self.answer: Any = None

    def __iter__(self) -> Iterator[Step]:
        while True:
            answer, self.answer = self.answer, None
            try:
                failed = isinstance(answer, ModelError)
                yield self.steps.throw(answer) if failed else self.steps.send(answer)
            except StopIteration as end:
                self.result = end.value
                return


class Transport:
    """Runs jobs over httpx clients, which are made on first use and then reused."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._lock = threading.Lock()
        self._urls: dict[str, httpx.URL] = {}  # parsing one takes a tenth of a call's time
        self._own: httpx.Client | None = None
        self._by_loop: dict[object, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]] = {}

    def drive(self, job: Job[Any]) -> Generator[AIMessageChunk, None, None]:
        with ExitStack() as opened, closing(job.steps):
            for step in job:
                if isinstance(step, AIMessageChunk):
                    yield step
                elif isinstance(step, Wait):
                    time.sleep(step.seconds)
                elif isinstance(step, Send):
                    with self._attempting(job, step):
                        opened.close()
                        trace = {"trace": _watch_new_sockets}
                        request = self._client().stream(**self._request(step), extensions=trace)
                        response = opened.enter_context(request)
                        _obey_deadlines(response.extensions.get("network_stream"))
                        pieces = response.iter_bytes()
                        job.answer = response.status_code, response.headers
                else:
                    with self._attempting(job, step):
                        _time_left(step.deadline)
                        job.answer = next(pieces, b"")

    async def adrive(self, job: Job[Any]) -> AsyncGenerator[AIMessageChunk, None]:
        import asyncio

        async with AsyncExitStack() as opened:
            with closing(job.steps):
                for step in job:
                    if isinstance(step, AIMessageChunk):
                        yield step
                    elif isinstance(step, Wait):
                        await asyncio.sleep(step.seconds)
                    elif isinstance(step, Send):
                        with self._attempting(job, step):
                            await opened.aclose()
                            request = (await self._async_client()).stream(**self._request(step))
                            async with asyncio.timeout(_time_left(step.deadline)):
                                response = await opened.enter_async_context(request)
                            pieces = response.aiter_bytes()
                            job.answer = response.status_code, response.headers
                    else:
                        with self._attempting(job, step):
                            async with asyncio.timeout(_time_left(step.deadline)):
                                job.answer = await anext(pieces, b"")

    def close(self) -> None:
        with self._lock:
            if self._own:
                self._own.close()
            self._own = None

    @contextmanager
    def _attempting(self, job: Job[Any], step: Send | Read) -> Iterator[None]:
        """A step that fails is answered with our error."""
        token = _current.set((self.endpoint, step.deadline))
        try:
            yield
        except ModelError as error:
            job.answer = error
        except Exception as error:
            job.answer = _explain(error, self.endpoint, reading=isinstance(step, Read))
        finally:
            _current.reset(token)

    def _request(self, step: Send) -> dict[str, Any]:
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
        import httpx

        if self.endpoint.http_client:
            return self.endpoint.http_client
        with self._lock:
            if self._own is None:
                self._own = _build(httpx.Client, self.endpoint)
                weakref.finalize(self, self._own.close)
            return self._own

    async def _async_client(self) -> "httpx.AsyncClient":
        """One client for each event loop, because a connection cannot move between loops."""
        import asyncio

        import httpx

        if self.endpoint.http_async_client:
            return self.endpoint.http_async_client
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            client = _build(httpx.AsyncClient, self.endpoint)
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


def _build(kind: Callable[..., T], endpoint: Endpoint) -> T:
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
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32)
    try:
        return kind(verify=verify, proxy=endpoint.choose_proxy(), limits=limits, trust_env=False)
    except (ImportError, ValueError, httpx.InvalidURL):  # the message may hold a password
        raise SetupError("The proxy setting cannot be used", _PROXY_ADVICE) from None


def _explain(error: Exception, endpoint: Endpoint, reading: bool) -> ModelError:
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
    if reading:
        return StreamCutError(f"The connection broke during the reply: {reason}")
    if "[SSL" in reason and "EOF" not in reason:
        return SetupError(f"No secure connection to {address}: {reason}", _TLS_ADVICE)
    return UnreachableError(f"Cannot reach {address}: {reason}")


def _redact_log(record: Any) -> bool:
    """httpx logs the URL and the response's headers, and either may hold the key."""
    if current := _current.get(None):
        record.msg, record.args = current[0].quote(record.getMessage()), ()
    return True


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _watch_new_sockets(event: str, info: dict[str, Any]) -> None:
    if event.endswith(("connect_tcp.complete", "start_tls.complete")):
        _obey_deadlines(info["return_value"])


def _obey_deadlines(stream: Any) -> None:
    """Give each blocking read only the time that is left.

    httpx restarts its time-out at every read, so keep-alives would put it off for ever.
    """
    if stream is None or "read" in vars(stream):
        return
    read = stream.read

    def read_in_time(max_bytes: int, timeout: float | None = None) -> Any:
        current = _current.get(None)
        return read(max_bytes, _time_left(current[1]) if current else timeout)

    stream.read = read_in_time

"""The two drivers, which carry out the core's steps over httpx. They decide nothing."""

import time
from collections.abc import AsyncGenerator, Generator
from contextvars import ContextVar
from typing import Any

from .chunks import AIMessageChunk
from .connections import Connections
from .steps import Job, Read, Send, Wait

_CONNECT_SECONDS = 10
_deadline: ContextVar[float | None] = ContextVar("steploop_deadline", default=None)


def drive(job: Job[Any], connections: Connections) -> Generator[AIMessageChunk, None, None]:
    line = _Line(connections)
    try:
        for step in job:
            if isinstance(step, AIMessageChunk):
                yield step
            elif isinstance(step, Wait):
                time.sleep(step.seconds)
            else:
                job.answer = line.carry_out(step)
    finally:
        job.steps.close()
        line.close()


async def adrive(job: Job[Any], connections: Connections) -> AsyncGenerator[AIMessageChunk, None]:
    import asyncio

    line = _Line(connections)
    try:
        for step in job:
            if isinstance(step, AIMessageChunk):
                yield step
            elif isinstance(step, Wait):
                await asyncio.sleep(step.seconds)
            else:
                job.answer = await line.acarry_out(step)
    finally:
        job.steps.close()
        await line.aclose()


class _Line:
    """Holds the one response that a job has open. A failed step is answered with our error."""

    def __init__(self, connections: Connections) -> None:
        self.connections = connections
        self.response: Any = None
        self.pieces: Any = None

    def carry_out(self, step: Send | Read) -> Any:
        token = _deadline.set(step.deadline)
        try:
            _time_left(step.deadline)
            if isinstance(step, Read):
                return next(self.pieces, b"")
            self.close()
            client = self.connections.client()
            request = self._request(client, step)
            request.extensions["trace"] = _watch_new_sockets
            self.response = client.send(request, stream=True, follow_redirects=False)
            _obey_deadlines(self.response.extensions.get("network_stream"))
            self.pieces = self.response.iter_bytes()
            return self.response.status_code, self.response.headers
        except Exception as error:
            return self.connections.explain(error, reading=isinstance(step, Read))
        finally:
            _deadline.reset(token)

    async def acarry_out(self, step: Send | Read) -> Any:
        import asyncio

        try:
            async with asyncio.timeout(_time_left(step.deadline)):
                if isinstance(step, Read):
                    return await anext(self.pieces, b"")
                await self.aclose()
                client = await self.connections.async_client()
                request = self._request(client, step)
                self.response = await client.send(request, stream=True, follow_redirects=False)
                self.pieces = self.response.aiter_bytes()
                return self.response.status_code, self.response.headers
        except Exception as error:
            return self.connections.explain(error, reading=isinstance(step, Read))

    def close(self) -> None:
        if self.response:
            self.response.close()

    async def aclose(self) -> None:
        if self.response:
            await self.response.aclose()

    def _request(self, client: Any, step: Send) -> Any:
        left = _time_left(step.deadline)
        return client.build_request(
            "GET" if step.content is None else "POST",
            self.connections.parse(step.url),
            content=step.content,
            headers=self.connections.endpoint.headers,
            timeout=(min(left, _CONNECT_SECONDS), left, left, left),
        )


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
        deadline = _deadline.get()
        return read(max_bytes, timeout if deadline is None else _time_left(deadline))

    stream.read = read_in_time

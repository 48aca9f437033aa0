"""The driver for asyncio. It has a module of its own because asyncio is slow to import."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from .driver import Code, Job, Result

_MAX_THREADS = 1024  # made only on demand; asyncio's own pool is too small for a parallel step
_END = object()


class AsyncDriver:
    """Runs async code on the event loop, and blocking code in threads."""

    def __init__(self) -> None:
        self._inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._chunks: asyncio.Queue[Any] = asyncio.Queue()
        self._jobs: list[asyncio.Task[None]] = []
        self._threads = ThreadPoolExecutor(_MAX_THREADS)

    async def call(self, blocking: Code, awaitable: Code | None, state: Any) -> Any:
        if awaitable:
            return await awaitable(state)
        result = await self.block(lambda: blocking(state))
        return await result if inspect.isawaitable(result) else result

    async def block(self, action: Callable[[], Result]) -> Result:
        def guarded() -> Result:
            try:
                return action()
            except StopIteration as error:  # a future cannot carry it, and would never finish
                raise RuntimeError("The node raised StopIteration.") from error

        return await asyncio.wrap_future(self._threads.submit(copy_context().run, guarded))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def start(self, jobs: list[Job], limit: int | None) -> None:
        slots = asyncio.Semaphore(limit or len(jobs))

        async def in_turn(job: Job) -> None:
            async with slots:
                await job()

        self._jobs = [asyncio.create_task(in_turn(job)) for job in jobs]

    def post(self, item: Any) -> None:
        with suppress(RuntimeError):  # a thread may outlive the loop of a cancelled run
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, item)

    async def receive(self) -> Any:
        return await self._inbox.get()

    async def emit(self, chunk: Any) -> None:
        self._chunks.put_nowait(chunk)
        await self._chunks.join()

    def stop(self, wait: bool) -> None:
        for job in self._jobs:
            job.cancel()

    async def run(self, program: Coroutine[Any, Any, Result]) -> Result:
        """Run a coroutine that uses this driver, and let the jobs that it cancelled clean up."""
        self._loop = asyncio.get_running_loop()
        try:
            return await program
        finally:
            self._threads.shutdown(wait=False)
            if unfinished := [job for job in self._jobs if not job.done()]:
                await asyncio.wait(unfinished)

    async def iterate(self, make: Job) -> AsyncGenerator[Any, None]:
        """Run a coroutine that uses this driver, and yield what it emits."""
        program = asyncio.create_task(self.run(make()))
        program.add_done_callback(lambda _: self._chunks.put_nowait(_END))
        try:
            while (chunk := await self._chunks.get()) is not _END:
                yield chunk
                self._chunks.task_done()
            program.result()
        finally:
            if program.cancel():
                await asyncio.wait([program])

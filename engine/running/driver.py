"""A driver does for the loop whatever takes time: calling the user's code, I/O, and waiting.

The loop is written once, as coroutines. Under `ainvoke` the driver is asyncio (async_driver.py).
Under `invoke` it is the SyncDriver below, and `run_blocking` runs the loop with no asyncio at all.
"""

import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import copy_context
from queue import SimpleQueue
from types import coroutine
from typing import Any, Protocol, TypeVar

Returned = TypeVar("Returned")
Job = Callable[[], Coroutine[Any, Any, Any]]
Code = Callable[[Any], Any]  # a node or router, which takes the state

DEFAULT_THREADS = 64


def run_blocking(program: Coroutine[Any, Any, Returned]) -> Returned:
    """Run a coroutine that uses a SyncDriver, as if it were a plain function.

    This is the one trick that lets sync and async calls share a loop. `await` by itself never
    waits: it just runs the other coroutine, and a coroutine is suspended only when something at
    the bottom yields, as asyncio's futures do. A SyncDriver blocks instead. So one `send`, which
    starts the coroutine, takes it all the way to its `return`, and that arrives as StopIteration.
    """
    try:
        program.send(None)
    except StopIteration as end:
        result: Returned = end.value
        return result
    raise RuntimeError("A blocking call met code that needs an event loop.")


def iterate_blocking(make: Job) -> Generator[Any, None, None]:
    """As `run_blocking`, for `stream`: `SyncDriver.emit` does yield, and chunks come out here."""
    yield from make().__await__()


class Driver(Protocol):
    """What the loop asks of a driver. A plain call needs only `call`, and a saver `block`."""

    async def call(self, blocking: Code, awaitable: Code | None, state: Any) -> Any:
        """Run a node or router, in whichever of its two forms suits this driver."""

    async def block(self, action: Callable[[], Returned]) -> Returned:
        """Do storage I/O."""

    async def sleep(self, seconds: float) -> None: ...

    def start(self, jobs: list[Job], limit: int | None) -> None:
        """Set jobs going side by side, at most `limit` at a time."""

    def post(self, item: Any) -> None:
        """Put an item in the inbox, from any thread."""

    async def receive(self) -> Any:
        """Wait for the next item in the inbox."""

    def emit(self, chunk: Any) -> Awaitable[None]:
        """Hand a chunk to the stream's reader, and return when it asks for the next."""

    def stop(self, wait: bool) -> None:
        """Start no more jobs and end the running ones: cancel them, or else `wait` for them."""


class SyncDriver:
    """Runs a lone task in the caller's thread, and parallel ones in threads of their own."""

    def __init__(self) -> None:
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        self._jobs: deque[Job] = deque()
        self._threads: list[threading.Thread] = []

    async def call(self, blocking: Code, awaitable: Code | None, state: Any) -> Any:
        return copy_context().run(blocking, state)  # context variables that it sets stay its own

    async def block(self, action: Callable[[], Returned]) -> Returned:
        return action()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def start(self, jobs: list[Job], limit: int | None) -> None:
        self._jobs, self._threads = deque(jobs), []
        for _ in range(int(min(len(jobs), limit or DEFAULT_THREADS))):
            if not self._jobs:
                break  # quick jobs need few threads
            work = (_work_through, self._jobs)
            thread = threading.Thread(target=copy_context().run, args=work, daemon=True)
            thread.start()
            self._threads.append(thread)

    def post(self, item: Any) -> None:
        self._inbox.put(item)

    async def receive(self) -> Any:
        return self._inbox.get()

    @coroutine
    def emit(self, chunk: Any) -> Generator[Any, None, None]:
        yield chunk  # the only place where the loop is suspended: see `iterate_blocking`

    def stop(self, wait: bool) -> None:
        self._jobs.clear()
        for thread in self._threads if wait else ():
            thread.join()


def _work_through(jobs: deque[Job]) -> None:
    while True:
        try:
            job = jobs.popleft()
        except IndexError:
            return
        run_blocking(job())

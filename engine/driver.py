"""The seam between the loop and the world, and the driver for ordinary, blocking calls.

The loop is written once, as coroutines that ask a Driver for everything that takes time. Under
`ainvoke` the driver is asyncio (async_driver.py). Under `invoke` it is the one below, whose methods
block and never suspend, so the same coroutines run to their end with no event loop at all.
"""

import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import copy_context
from queue import SimpleQueue
from types import coroutine
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .context import current
from .node import INJECTED, Function

if TYPE_CHECKING:
    from .task import Task

Result = TypeVar("Result")
Job = Callable[[], Coroutine[Any, Any, Any]]

DEFAULT_THREADS = 64


class Driver(Protocol):
    async def call(self, function: Function, state: Any, task: "Task") -> Any:
        """Run a node or router."""

    async def block(self, action: Callable[[], Result]) -> Result:
        """Do storage I/O."""

    async def sleep(self, seconds: float) -> None: ...

    def start(self, jobs: list[Job], limit: int | None) -> None:
        """Set jobs going side by side, at most `limit` at a time."""

    def post(self, item: Any) -> None:
        """Pass an item to `receive`, from any thread."""

    async def receive(self) -> Any: ...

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

    async def call(self, function: Function, state: Any, task: "Task") -> Any:
        if function.blocking is None:
            raise TypeError(f"{function.name!r} is async. Run the graph with ainvoke or astream.")
        return copy_context().run(call_as, task, function, function.blocking, state)

    async def block(self, action: Callable[[], Result]) -> Result:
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
        yield chunk  # the one place where the loop suspends: see `iterate`

    def stop(self, wait: bool) -> None:
        self._jobs.clear()
        for thread in self._threads if wait else ():
            thread.join()


def call_as(task: "Task", function: Function, code: Callable[..., Any], state: Any) -> Any:
    """Call the user's code with `task` as the current one."""
    current.set(task)
    if function.wants:
        return code(state, **{name: getattr(task, INJECTED[name]) for name in function.wants})
    return code(state)


def finish(program: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that uses a SyncDriver and emits nothing."""
    try:
        program.send(None)
    except StopIteration as end:
        result: Result = end.value
        return result
    raise RuntimeError("A blocking call met code that needs an event loop.")


def iterate(make: Job) -> Generator[Any, None, None]:
    """Run a coroutine that uses a SyncDriver, and yield what it emits."""
    yield from make().__await__()


def _work_through(jobs: deque[Job]) -> None:
    while True:
        try:
            job = jobs.popleft()
        except IndexError:
            return
        finish(job())

"""The driver: it does for the loop whatever takes time, which is the user's code, I/O and waiting.

The loop is written once, as coroutines, so that it can serve both blocking and asyncio programs.
The driver below blocks, and `run_blocking` runs the loop with it and with no asyncio at all. For
`ainvoke`, the full engine hands the same loop a subclass that really waits.
"""

import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

Returned = TypeVar("Returned")
Job = Callable[[], Coroutine[Any, Any, Any]]
Code = Callable[[Any], Any]  # a node or router, which takes the state

DEFAULT_THREADS = 64


def run_blocking(program: Coroutine[Any, Any, Returned]) -> Returned:
    """Run a coroutine that uses a blocking Driver, as if it were a plain function.

    `await` by itself never waits: it just runs the other coroutine, and a coroutine is suspended
    only when something at the bottom yields, as asyncio's futures do. This driver blocks instead.
    So one `send`, which starts the coroutine, takes it all the way to its `return`, and that
    arrives as StopIteration.
    """
    try:
        program.send(None)
    except StopIteration as end:
        result: Returned = end.value
        return result
    raise RuntimeError("A blocking call met code that needs an event loop.")


class Driver:
    """Runs a lone task in the caller's thread, and parallel ones in threads of their own."""

    blocks = True  # rather than waits for asyncio

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._threads: list[Any] = []
        self._inbox: Any = None  # a queue of the tasks that have ended

    async def call(self, blocking: Code, awaitable: Code | None, state: Any) -> Any:
        """Run a node or router, in whichever of its two forms suits this driver."""
        return copy_context().run(blocking, state)  # context variables that it sets stay its own

    async def block(self, action: Callable[[], Returned]) -> Returned:
        """Do storage I/O."""
        return action()

    async def sleep(self, seconds: float) -> None:
        """Wait, as a wrapper may between two attempts."""
        time.sleep(seconds)

    def start(self, jobs: list[Job], limit: int | None) -> None:
        """Set jobs going side by side, at most `limit` at a time."""
        from queue import SimpleQueue  # only now, since a run of lone tasks needs neither
        from threading import Thread

        self._jobs, self._threads, self._inbox = deque(jobs), [], self._inbox or SimpleQueue()
        for _ in range(int(min(len(jobs), limit or DEFAULT_THREADS))):
            if not self._jobs:
                break  # quick jobs need few threads
            work = (_work_through, self._jobs)
            thread = Thread(target=copy_context().run, args=work, daemon=True)
            thread.start()
            self._threads.append(thread)

    def post(self, task: Any) -> None:
        """Hand a task that has ended to the loop, from any thread."""
        self._inbox.put(task)

    async def receive(self) -> Any:
        """Wait for the next task that is posted."""
        return self._inbox.get()

    def stop(self, wait: bool) -> None:
        """Start no more jobs and end the running ones: cancel them, or else `wait` for them."""
        self._jobs.clear()
        for thread in self._threads if wait else ():
            thread.join()


def _work_through(jobs: deque[Job]) -> None:
    with suppress(IndexError):  # no job is left. A job itself raises nothing
        while True:
            job = jobs.popleft()
            run_blocking(job())

"""The driver for asyncio. It has a module of its own because asyncio is slow to import."""

import asyncio
import gc
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary

from ..kernel.driver import Code, Driver, Job, Returned
from ..kernel.routing import TaskResult

# Threads are made only on demand. asyncio's own pool is too small for a parallel step.
_STORAGE_THREADS = 16
_NODE_THREADS = 128
_WIDE_STEP_THREADS = 1024
_END = object()


class RunningCode:
    """One call of the user's code, as the asyncio tasks that it starts can see it."""

    def __init__(self, is_async: bool) -> None:
        self.is_async, self.has_ended, self.outer = is_async, False, running_code.get(None)
        self.own: set[Hashable] = {asyncio.current_task()}  # and its thread, if it blocks

    def has_coroutines(self) -> bool:
        """Whether any asyncio task that it started, at any depth, is still running."""
        for task in asyncio.all_tasks() - self.own:
            code = _context_of(task).get(running_code)
            while code and code is not self:
                code = code.outer
            if code:
                return True
        return False


def _context_of(task: Any) -> Context:
    if hasattr(task, "get_context"):  # from Python 3.12
        context: Context = task.get_context()
        return context
    held = [getattr(task, "_context", None), *gc.get_referents(task)]
    return next((each for each in held if isinstance(each, Context)), Context())


running_code: ContextVar[RunningCode] = ContextVar("steploop_running_code")


class _SharedThreads:
    """The threads that the runs on one event loop share, so that their number is bounded.

    Storage has its own, so that slow nodes never hold up another run's checkpoint.
    """

    def __init__(self) -> None:
        self.storage = ThreadPoolExecutor(_STORAGE_THREADS, "steploop-storage")
        self.nodes = ThreadPoolExecutor(_NODE_THREADS, "steploop-node")
        self.users = 0


_threads_by_loop: WeakKeyDictionary[asyncio.AbstractEventLoop, _SharedThreads] = WeakKeyDictionary()


@contextmanager
def _shared_threads() -> Iterator[_SharedThreads]:
    """The running loop's threads. They end when their last user leaves."""
    loop = asyncio.get_running_loop()
    threads = _threads_by_loop[loop] = _threads_by_loop.get(loop) or _SharedThreads()
    threads.users += 1
    try:
        yield threads
    finally:
        threads.users -= 1
        if not threads.users:
            _threads_by_loop.pop(loop, None)
            threads.storage.shutdown(wait=False)
            threads.nodes.shutdown(wait=False)


class AsyncDriver(Driver):
    """Runs async code on the event loop, and blocking code in threads."""

    blocks = False

    def __init__(self) -> None:
        self._arrivals: asyncio.Queue[Any] = asyncio.Queue()
        self._chunks: asyncio.Queue[Any] = asyncio.Queue()
        self._running: list[asyncio.Task[None]] = []
        self._own_threads: ThreadPoolExecutor | None = None

    async def call(self, blocking: Code, awaitable: Code | None, state: Any) -> Any:
        token = running_code.set(code := RunningCode(is_async=awaitable is not None))

        def in_own_thread() -> Any:
            code.own.add(get_ident())
            return blocking(state)

        try:
            if awaitable:
                return await awaitable(state)
            result = await in_thread(in_own_thread, self._own_threads)
            return await result if inspect.isawaitable(result) else result
        finally:
            code.has_ended = True
            running_code.reset(token)

    async def block(self, action: Callable[[], Returned]) -> Returned:
        with _shared_threads() as threads:
            return await in_thread(action, threads.storage)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def start(self, jobs: list[Job], limit: int | None) -> None:
        slots = asyncio.Semaphore(limit or len(jobs))
        if min(limit or len(jobs), len(jobs)) > _NODE_THREADS and not self._own_threads:
            self._own_threads = ThreadPoolExecutor(_WIDE_STEP_THREADS)  # it would take them all

        async def in_turn(job: Job) -> None:
            async with slots:
                await job()

        self._running = [asyncio.create_task(in_turn(job)) for job in jobs]

    def post(self, item: Any) -> None:
        with suppress(RuntimeError):  # a thread may outlive the loop of a cancelled run
            self._loop.call_soon_threadsafe(self._arrivals.put_nowait, item)

    async def receive(self) -> Any:
        while not isinstance(arrival := await self._arrivals.get(), TaskResult):
            await self.emit(arrival)  # running nodes post their chunks among the tasks
        return arrival

    async def emit(self, chunk: Any) -> None:
        self._chunks.put_nowait(chunk)
        await self._chunks.join()

    def stop(self, wait: bool) -> None:
        for job in self._running:
            job.cancel()

    async def run(self, program: Coroutine[Any, Any, Returned]) -> Returned:
        """Run a coroutine that uses this driver, and let the jobs that it cancelled clean up."""
        self._loop = asyncio.get_running_loop()
        with _shared_threads():  # so that they last from one step to the next
            try:
                return await program
            finally:
                if self._own_threads:
                    self._own_threads.shutdown(wait=False)
                if unfinished := [job for job in self._running if not job.done()]:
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


async def in_thread(
    action: Callable[[], Returned], pool: ThreadPoolExecutor | None = None
) -> Returned:
    """Run blocking code in a thread: by default, one of those that nodes share."""

    def guarded() -> Returned:
        try:
            return action()
        except StopIteration as error:  # a future cannot carry it, and would never finish
            raise RuntimeError("The node raised StopIteration.") from error

    with _shared_threads() as threads:
        return await asyncio.wrap_future(
            (pool or threads.nodes).submit(copy_context().run, guarded)
        )


def running_coroutine() -> asyncio.Task[Any] | None:
    """The asyncio task that is running, or None in a thread that has no event loop."""
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None

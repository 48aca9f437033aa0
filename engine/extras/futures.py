"""Calls of a `@task`: each starts at once, beside the code that made it, and gives a future.

A call is a subtask (subtasks.py), as a tool call is. Its result is in the journal before its future
is done. When the calling code runs again, after a pause, a retry or a crash, each call finds the
result of the one that it repeats (matching.py), and the function is not run.
"""

import asyncio
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from copy import deepcopy
from functools import cached_property
from threading import Lock
from typing import Any

from ..context import RunnableConfig, note_progress, observable, running_task, write_message
from ..kernel.control import MISSING, GraphInterrupt, UnstorableValueError, merge
from ..kernel.driver import DEFAULT_THREADS, Driver, run_blocking
from ..kernel.routing import Wrapper
from ..messages import identified, messages_in
from ..run import Abandoned, FullTask
from .async_driver import running_code, running_coroutine
from .debug_streams import DEBUG_MODES, debug_chunk
from .subtasks import Subtask, calls_of, may_be_retried
from .values import FullCodec

AnyFuture = Future[Any] | asyncio.Future[Any]
Given = tuple[tuple[Any, ...], dict[str, Any]]  # a call's arguments


class TaskCall(Subtask):
    """One call of a `@task`, which `source` makes. Its result may hold the user's `classes`."""

    perform = observable("task")(Subtask.perform)

    def __init__(
        self,
        caller: FullTask,
        slot: str,
        title: str,
        source: Callable[[None], Any],
        arguments: Given,
        wrappers: Sequence[Wrapper],
        classes: Sequence[type],
    ) -> None:
        super().__init__(caller, slot, source, caller.driver if is_on_loop(caller) else Driver())
        self.title, self.arguments = title, arguments
        self.wrappers, self.classes = wrappers, classes

    async def call(self) -> Any:
        """A thread cannot be stopped, so a plain function may outlast the attempt that called it.

        The call that repeats it then waits for it, and takes its result.
        """
        if self.function.acall:
            return await super().call()
        unsaved = calls_of(self.caller).unsaved
        outcome = unsaved.setdefault(self.slot, _Outcome())

        def once(_: None) -> Any:
            with outcome.lock:
                if outcome.result is MISSING:
                    outcome.result = self.function.call(None)
                return outcome.result

        try:
            return await self.driver.call(once, None, None)
        except (Exception, GraphInterrupt):
            unsaved.pop(self.slot, None)
            raise

    @cached_property
    def config(self) -> RunnableConfig:
        config = self.run.config_of(self.position, self)
        return merge(config, {"metadata": {"langgraph_node": self.title}})

    async def finish(self) -> Any:
        """Run the function unless an earlier call did, and return its result or raise its error."""
        if self.recalled:
            return self._unpack(*self._unshared(self.writes[0]))
        self._post_debug("task", input=self.arguments, triggers=("__pregel_push",))
        await self.perform()
        if self.status == "paused":
            raise GraphInterrupt(self.interrupts)
        if self.failure:
            self._post_debug("task_result", error=self.failure, result={}, interrupts=[])
            raise self.failure
        result = self.writes[0][1]
        new_messages = [identified(each) for each in self._new_messages(result)]
        self.writes = [self._pack(result)]
        await self.save()
        self.writes = [self._unshared(self.writes[0])]
        calls_of(self.caller).finished[self.key] = self
        calls_of(self.caller).unsaved.pop(self.slot, None)
        note_progress()
        if audience := self.run.audience:
            for message in new_messages:
                if message.id not in audience.streamed_ids:
                    write_message(self, message, {})
            audience.post("updates", {self.title: result})
        self._post_debug("task_result", error=None, result={"__return__": result}, interrupts=[])
        return result

    async def save(self) -> None:
        """Save it without its questions. The caller's record has those that reach the user."""
        questions, self.interrupts = self.interrupts, ()
        try:
            await super().save()
        finally:
            self.interrupts = questions

    def _unshared(self, write: tuple[str, Any]) -> tuple[str, Any]:
        """A copy, if the caller may be retried: one attempt's changes must not reach the next."""
        if may_be_retried(self.caller):
            with suppress(Exception):  # with no saver it may be anything, such as an open file
                return deepcopy(write)
        return write

    def _new_messages(self, result: Any) -> list[Any]:
        if not (self.run.audience and "messages" in self.run.audience.modes):
            return []
        args, kwargs = self.arguments
        given = set(map(id, messages_in([*args, *kwargs.values()])))
        return [message for message in messages_in([result]) if id(message) not in given]

    def _post_debug(self, kind: str, **details: Any) -> None:
        """Tell the `tasks` and `debug` streams that the call starts or ends."""
        if (audience := self.run.audience) and audience.modes & DEBUG_MODES:
            payload = {"id": self.run.id_of(self.position, self), "name": self.title, **details}
            audience.post("tasks", payload)
            audience.post("debug", debug_chunk(kind, self.position.step + 1, payload))

    # The graph's codec knows only the state's classes. A result with others is encoded here first.

    def _pack(self, result: Any) -> tuple[str, Any]:
        if self.run.recorder:
            try:
                self.run.recorder.codec.encode(result)
            except (UnstorableValueError, RecursionError):
                return "encoded", self._codec().encode_for(f"The result of {self.title!r}", result)
        return "result", result

    def _unpack(self, form: str, stored: Any) -> Any:
        return self._codec().decode(stored) if form == "encoded" else stored

    def _codec(self) -> FullCodec:
        assert self.run.recorder
        return self.run.recorder.codec.including(self.classes)


class _Outcome:
    """The result of a plain function, until it is saved. The lock is held while it runs."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.result: Any = MISSING


class Futures:
    """The calls that one attempt of a task has started. The attempt does not end before they do."""

    def __init__(self, caller: FullTask) -> None:
        self._caller = caller
        self._calls: list[tuple[TaskCall, AnyFuture]] = []
        limit = caller.run.config.get("max_concurrency")
        self._threads = ThreadPoolExecutor(int(limit or DEFAULT_THREADS))
        self._turns = asyncio.Semaphore(int(limit or sys.maxsize))

    def start(self, call: TaskCall) -> AnyFuture:
        future: AnyFuture
        if call.driver.blocks:
            future = self._threads.submit(copy_context().run, lambda: run_blocking(call.finish()))
        else:
            future = asyncio.create_task(self._in_turn(call))
        self._calls.append((call, future))
        return future

    async def _in_turn(self, call: TaskCall) -> Any:
        async with self._turns:
            return await call.finish()

    async def settle(self, error: BaseException | None) -> None:
        """Wait for the calls, so that their results are saved. Ctrl-C or a timeout cancels them."""
        is_stopped = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
        on_loop = [future for _, future in self._calls if isinstance(future, asyncio.Future)]
        if is_stopped:
            for _, future in self._calls:
                future.cancel()
        if on_loop:
            await asyncio.gather(*on_loop, return_exceptions=True)
        if len(on_loop) < len(self._calls):
            wait = not is_stopped  # this waits on the user's code, so it is a `call`, not I/O
            await self._caller.driver.call(lambda _: self._threads.shutdown(wait), None, None)
        if error is None:  # nobody looked at these futures, but their questions must still be asked
            for call, future in self._calls:
                if call.status == "paused" and not future.cancelled():
                    raise GraphInterrupt(call.interrupts)


def calling_code(title: str) -> FullTask:
    """The running task, within which `title` is being called."""
    if not (caller := running_task()):
        raise RuntimeError(
            f"The task {title!r} can be called only inside an @entrypoint, a node or another task. "
            "To run it as a plain function, call its `func`."
        )
    # When one coroutine fails or pauses, `gather` leaves the others running.
    if is_on_loop(caller) and running_code.get().has_ended:
        raise RuntimeError(
            f"The task {title!r} was called after its caller had ended, so its result could not "
            "be saved. Await the coroutine that calls it."
        )
    return caller


def start(call: TaskCall) -> AnyFuture:
    """Set the call going. Async code gets an asyncio future, and other code a concurrent one."""
    if call.run.lifetime.abandoned:
        raise Abandoned
    calls = calls_of(call.caller)
    with calls.lock:
        futures = calls.futures = calls.futures or Futures(call.caller)
        return futures.start(call)


def is_on_loop(caller: FullTask) -> bool:
    """Whether async code is calling. Under `invoke` in a notebook a loop runs, but is blocked."""
    return not caller.driver.blocks and running_coroutine() is not None

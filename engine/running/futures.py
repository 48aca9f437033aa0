"""Calls of a `@task`: each starts at once, beside the code that made it, and gives a future.

A call is a Part (parts.py), as a tool call is. Its result is in the journal before its future is
done. When the calling code runs again, after a pause, a retry or a crash, each call finds the
result of the one that it repeats (matching.py), and the function is not run.
"""

import asyncio
import sys
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from copy import deepcopy
from functools import cached_property
from threading import Lock
from typing import Any

from ..checkpoint.codec import Codec
from ..config import RunnableConfig, merge
from ..context import current, note_progress
from ..control import Abandoned, GraphInterrupt
from ..errors import UnstorableValueError
from ..messages import identified, messages_in
from ..structure.node import Wrapper
from .async_driver import running_code
from .debug_streams import DEBUG_MODES, debug_chunk
from .digests import NO_ARGUMENTS, digest_of
from .driver import DEFAULT_THREADS, SyncDriver, run_blocking
from .matching import CallMatcher
from .parts import Part
from .task import Task

AnyFuture = Future[Any] | asyncio.Future[Any]
Given = tuple[tuple[Any, ...], dict[str, Any]]  # a call's arguments


class TaskCall(Part):
    """One call of a `@task`. `classes` are those of the user's that its result may hold.

    `source` makes the call. `arguments`, positional and by keyword, identify it.
    """

    def __init__(
        self,
        whole: Task,
        title: str,
        source: Callable[[None], Any],
        arguments: Given,
        wrappers: Sequence[Wrapper],
        classes: Sequence[type],
    ) -> None:
        on_loop = _is_on_event_loop(whole)
        chain = _chain_calling(title) if on_loop else None
        slot = _calls_of(whole).slot_for(chain, title, arguments)
        driver = whole.driver if on_loop else SyncDriver()
        super().__init__(whole, slot, source, driver)
        self.title, self.wrappers, self.classes = title, wrappers, classes
        self.arguments = arguments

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
        self.finished_parts[self.key] = self
        note_progress()
        if audience := self.run.audience:
            for message in new_messages:
                if message.id not in audience.streamed_ids:
                    self.write_message(message, {})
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
        if _may_be_retried(self.whole):
            with suppress(Exception):  # with no saver it may be anything, such as an open file
                return deepcopy(write)
        return write

    def _new_messages(self, result: Any) -> list[Any]:
        if not self.streams_messages:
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

    def _codec(self) -> Codec:
        assert self.run.recorder
        return self.run.recorder.codec.including(self.classes)


class StartedCalls:
    """The calls that one attempt of a task has made. The attempt does not end before they do."""

    def __init__(self, whole: Task) -> None:
        self._whole = whole
        self._calls: list[tuple[TaskCall, AnyFuture]] = []
        limit = whole.run.config.get("max_concurrency")
        self._threads = ThreadPoolExecutor(int(limit or DEFAULT_THREADS))
        self._turns = asyncio.Semaphore(int(limit or sys.maxsize))
        resumed = whole.position.resumed
        earlier = (resumed.results if resumed else {}) | whole.finished_parts
        self._matcher = CallMatcher(
            {
                slot.removeprefix(whole.slot): result.status
                for (name, slot), result in earlier.items()
                if name == whole.name and slot.startswith(whole.slot)
            }
        )
        self._matching = Lock()

    def slot_for(self, chain: Hashable | None, title: str, arguments: Given) -> str:
        """The slot of a call that is made now, in this chain."""
        whole = self._whole
        may_repeat = whole.run.recorder or _may_be_retried(whole)
        digest = digest_of(*arguments) if may_repeat else NO_ARGUMENTS
        with self._matching:
            return whole.slot + self._matcher.slot_for(chain, next(whole.children), title, digest)

    def start(self, call: TaskCall) -> AnyFuture:
        future: AnyFuture
        if isinstance(call.driver, SyncDriver):
            future = self._threads.submit(copy_context().run, lambda: run_blocking(call.finish()))
        else:
            future = asyncio.create_task(self._in_turn(call))
        self._calls.append((call, future))
        return future

    async def _in_turn(self, call: TaskCall) -> Any:
        async with self._turns:
            return await call.finish()

    async def settle(self) -> None:
        """Wait for the calls, so that their results are saved. Ctrl-C or a timeout cancels them."""
        self._whole.started_calls, error = None, sys.exception()
        is_stopped = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
        on_loop = [future for _, future in self._calls if isinstance(future, asyncio.Future)]
        if is_stopped:
            for _, future in self._calls:
                future.cancel()
        if on_loop:
            await asyncio.gather(*on_loop, return_exceptions=True)
        if len(on_loop) < len(self._calls):
            wait = not is_stopped  # this waits on the user's code, so it is a `call`, not I/O
            await self._whole.driver.call(lambda _: self._threads.shutdown(wait), None, None)
        if error is None:  # nobody looked at these futures, but their questions must still be asked
            for call, future in self._calls:
                if call.status == "paused" and not future.cancelled():
                    raise GraphInterrupt(call.interrupts)


def calling_code(title: str) -> Task:
    """The running task, within which `title` is being called."""
    whole = current.get()
    if not isinstance(whole, Task):
        raise RuntimeError(
            f"The task {title!r} can be called only inside an @entrypoint, a node or another task. "
            "To run it as a plain function, call its `func`."
        )
    return whole


def start(call: TaskCall) -> AnyFuture:
    """Set the call going. Async code gets an asyncio future, and other code a concurrent one."""
    if call.run.lifetime.abandoned:
        raise Abandoned
    return _calls_of(call.whole).start(call)


def _calls_of(whole: Task) -> StartedCalls:
    if not isinstance(calls := whole.started_calls, StartedCalls):
        calls = whole.started_calls = StartedCalls(whole)
    return calls


def _chain_calling(title: str) -> Hashable | None:
    """The asyncio task that makes this call, or None if it is the caller's own."""
    code, chain = running_code.get(), asyncio.current_task()
    if code.has_ended:  # when one chain fails or pauses, `gather` leaves the others running
        raise RuntimeError(
            f"The task {title!r} was called after its caller had ended, so its result could not "
            "be saved. Await the coroutine that calls it."
        )
    return None if chain is code.own_task else chain


def _may_be_retried(caller: Task) -> bool:
    while isinstance(caller, Part) and not caller.wrappers:
        caller = caller.whole
    return bool(caller.wrappers)


def _is_on_event_loop(whole: Task) -> bool:
    if isinstance(whole.driver, SyncDriver):  # `invoke` in a notebook: a loop runs, but is blocked
        return False
    try:
        asyncio.get_running_loop()
    except RuntimeError:  # a plain function, which `ainvoke` runs in a thread
        return False
    return True

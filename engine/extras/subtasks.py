"""The calls that a task's code makes: of tools, of `@task` functions (futures.py) and of subgraphs.

A call of a tool or a `@task` is a *subtask*, with its own questions and its own record. When the
task runs again, after a pause, a retry or a crash, the subtasks that finished are not run again.
"""

import sys
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from threading import RLock, get_ident
from typing import Any

from .. import kernel
from ..context import running_task
from ..hints import FullFunction
from ..kernel.control import END, START, GraphInterrupt, merge, thread_of
from ..kernel.driver import Driver, run_blocking
from ..kernel.journal import Record
from ..kernel.loop import perform_together
from ..kernel.routing import Agenda, TaskKey, TaskResult
from ..kernel.run import BEFORE_INPUT, Position
from ..kernel.task import Task
from ..run import FullBlueprint, FullRun, FullTask, Lifetime
from .digests import Digest
from .index import calling_node, calling_slot
from .matching import EXCUSED, SLOT, CallMatcher, Identity
from .values import FullCodec

_HANDLERS_FIRST = 1_000_000  # an error handler numbers its calls from here, clear of its node's
_CREATING = RLock()
_NOTHING = Digest(())


class Calls:
    """The calls of one task. Any thread may make one, so hold `lock` while matching it."""

    def __init__(self, task: FullTask) -> None:
        self.task, self.lock = task, RLock()
        outer = calls_of(task.caller) if isinstance(task, Subtask) else None
        # What lasts from one attempt to the next. A task shares the first two with its subtasks.
        self.finished: dict[TaskKey, TaskResult] = outer.finished if outer else {}
        self.unsaved: dict[str, Any] = outer.unsaved if outer else _unsaved_calls(task)
        self.entered: set[str] = set()  # the namespaces of the subgraphs that it has called
        self.missed = self._missed_before()
        task.missed = self.missed or None  # once there is one, its pauses record what is left
        self._start_over()

    def _start_over(self) -> None:
        self.matchers: dict[str | None, CallMatcher] = {}  # for each subgraph, and for subtasks
        self.namespaces: set[str] = set()  # of this attempt's subgraphs
        self.remembering: dict[str, list[bool]] = {}  # for each that remembers, its calls so far
        self.futures: Any = None  # of this attempt's `@task` calls
        self._order = count()
        self.closures: dict[Hashable, Any] = {}  # what it has seen of the closures of its tasks
        self._code: Any = None  # the RunningCode of the task, if that is async

    @property
    def first_number(self) -> int:
        return _HANDLERS_FIRST if self.task.error else 0

    def next_number(self) -> int:
        """Counts the calls of every kind. The tool calls of one reply count as one."""
        return self.first_number + next(self._order)

    def caller(self) -> Hashable:
        """The coroutine or thread that is calling, or None if it is the task's own code."""
        if self.task.driver.blocks:
            return None if get_ident() == self.task.thread else get_ident()
        from .async_driver import running_code, running_coroutine

        code, caller = running_code.get(), running_coroutine() or get_ident()
        self._code = code if code.is_async else None
        return None if caller in code.own else caller

    def slot_for(self, name: str, identities: Iterator[Identity]) -> str:
        """The slot of a subtask that is called now."""
        task = self.task
        if not (task.run.recorder or may_be_retried(task)):
            identities = iter([Identity(name, _NOTHING)])  # nothing will be matched to it
        with self.lock:
            if None not in self.matchers:
                self.add_matcher(None, self.saved_slots())
            return task.slot + self.matchers[None].slot_for(self.caller(), identities)

    def add_matcher(self, label: str | None, saved: dict[str, bool]) -> None:
        self.matchers[label] = CallMatcher(self.task, saved, self.missed, self.first_number)

    def _missed_before(self) -> dict[str, str]:
        """The calls that the last pause had not repeated, or else those from before an edit."""
        task = self.task
        missed: dict[str, str] = {}
        for record in task.records_of_step():
            slot = record.get("slot", "")
            is_own = record["node"] == task.name and slot.startswith(task.slot)
            if is_own and slot == task.slot:
                missed = dict(record.get("missed", missed))
            elif is_own and "carried" in record and (found := SLOT.match(slot, len(task.slot))):
                missed[found[0]] = EXCUSED
        return missed

    def saved_slots(self) -> dict[str, bool]:
        """The slots of earlier subtasks, at any depth, and whether each got anything done."""
        task, resumed = self.task, self.task.position.resumed
        results = (resumed.results if resumed else {}) | self.finished
        saved = {key: result.status != "failed" for key, result in results.items()}
        saved |= {(task.name, slot): True for slot in list(self.unsaved)}
        for record in self.subgraph_records():  # one that was cut off shows only in what it called
            saved[calling_node(record["ns"]), calling_slot(record["ns"])] = True
        return {
            slot.removeprefix(task.slot): has_progress
            for (name, slot), has_progress in saved.items()
            if name == task.name and slot.startswith(task.slot)
        }

    def subgraph_records(self) -> list[Record]:
        """The checkpoints of all the subgraphs that have been called in this step."""
        recorder, checkpoint = self.task.run.recorder, self.task.position.checkpoint
        return list(recorder.journal.thread.calls.get(checkpoint or 0, ())) if recorder else []

    async def settle(self) -> None:
        """End an attempt: wait for its futures, and check that it repeated the saved calls."""
        error = sys.exception()
        try:
            if error is None or isinstance(error, GraphInterrupt):
                self._check_missed(has_paused=error is not None)
        finally:
            try:
                if self.futures:
                    await self.futures.settle(error)
            finally:
                self._start_over()

    def _check_missed(self, has_paused: bool) -> None:
        with self.lock:
            errors = list(filter(None, (each.note_missed() for each in self.matchers.values())))
        self.task.missed = self.missed or self.task.missed
        # At a pause, a call may be only late. Threads cannot be listed, so theirs always may be.
        if errors and not (has_paused and (not self._code or self._code.has_coroutines())):
            raise errors[0]


def _unsaved_calls(task: FullTask) -> dict[str, Any]:
    """By slot, the plain `@task` calls that still run, or whose result is not saved (futures.py).

    They may outlast the run, so the next run of the same step in this process gets them too.
    """
    if not (task.run.recorder and (head := task.run.recorder.head)):
        return {}
    return _shared_dict(thread_of(task.run.config), head["at"], task.key)


@lru_cache(maxsize=4096)
def _shared_dict(*key: Hashable) -> dict[str, Any]:
    return {}


def calls_of(task: FullTask) -> Calls:
    with _CREATING:
        if not isinstance(task.calls, Calls):
            task.calls = Calls(task)
        return task.calls


def may_be_retried(task: FullTask) -> bool:
    return bool(task.wrappers) or (isinstance(task, Subtask) and may_be_retried(task.caller))


class Subtask(FullTask):
    """One function call within the task `caller`. Its result is kept as its only write."""

    is_subtask = True

    def __init__(self, caller: FullTask, slot: str, source: Any, driver: Driver) -> None:
        super().__init__(caller.run, caller.position, caller.name, slot)
        self.caller, self.function = caller, FullFunction(source)
        self.driver, self.wrappers = driver, ()
        self.recall(calls_of(caller).finished.get(self.key))  # if the caller is being retried

    async def attempt(self, handler: Any = None) -> None:
        self.thread = get_ident()
        try:
            self.writes = [("result", await self.call())]
        finally:
            if self.calls:
                await self.calls.settle()

    async def call(self) -> Any:
        return await self.driver.call(self.function.call, self.function.acall, None)

    @property
    def is_retry(self) -> bool:
        return super().is_retry or self.caller.is_retry

    def add_event(self, event: dict[str, Any]) -> None:
        self.caller.add_event(event)


# Subtasks that run side by side, as the tool calls of one reply do. Each is given as its name, the
# arguments by which it is known, and a function or object that is called with None.
Wanted = Sequence[tuple[str, Any, Any]]


def run_subtasks(wanted: Wanted) -> list[Any]:
    """Run the subtasks that have not finished before, and return the results of all."""
    return run_blocking(_run(wanted, Driver()))


async def arun_subtasks(wanted: Wanted) -> list[Any]:
    from .async_driver import AsyncDriver

    driver = AsyncDriver()
    return await driver.run(_run(wanted, driver))


async def _run(wanted: Wanted, driver: Driver) -> list[Any]:
    caller = running_task() or _stand_in()
    calls, subtasks = calls_of(caller), []
    batch = calls.next_number()
    # An older journal has only their order, as in `p0.2`.
    by_order = {f"p{slot.split('p')[1]}" for slot in calls.saved_slots() if slot.startswith("p")}
    for number, (name, arguments, source) in enumerate(wanted):
        slot = f"p{batch}.{number}"
        slot = (
            caller.slot + slot
            if slot in by_order
            else calls.slot_for(name, known_by(name, arguments))
        )
        subtasks.append(Subtask(caller, slot, source, driver))
    try:
        if len(subtasks) == 1:
            await subtasks[0].perform()
            failed: Task | None = subtasks[0]
        else:
            todo = [each for each in subtasks if each.status != "done"]
            failed = await perform_together(todo, driver, save_each=True)
        if failed and failed.failure:
            raise failed.failure
    except BaseException as error:
        driver.stop(wait=not isinstance(error, KeyboardInterrupt))
        raise
    finally:
        calls.finished.update({each.key: each for each in subtasks if each.status == "done"})
    if any(each.status == "paused" for each in subtasks):
        raise GraphInterrupt([question for each in subtasks for question in each.interrupts])
    return [each.writes[0][1] for each in subtasks]


def known_by(name: str, argument: Any) -> Iterator[Identity]:
    """The identity of a call with one argument. It is worked out only if it is asked for."""
    yield Identity(name, Digest([argument]))


def _stand_in() -> FullTask:
    """Outside a graph, the subtasks belong to a task of an empty one."""
    plain = kernel.StateGraph(dict).add_edge(START, END).compile().blueprint
    blueprint = FullBlueprint(**vars(plain), codec=FullCodec())
    run = FullRun(
        blueprint=blueprint,
        config=merge(),
        driver=Driver(),
        task_class=FullTask,
        lifetime=Lifetime(),
    )
    return FullTask(run, Position({}, Agenda(), BEFORE_INPUT), START)

"""Graphs inside graphs: a graph that a node calls, and a graph that is itself a node.

Either way the inner graph gets a Run of its own and goes through the same loop. It writes into its
parent's journal, under a namespace, so that one lock and one resume cover them both.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from ..checkpoint.namespaces import inside
from ..checkpoint.recorder import Recorder
from ..checkpoint.restoring import results_of
from ..checkpoint.savers.base import BaseCheckpointSaver
from ..checkpoint.subgraphs import was_written_by
from ..config import RunnableConfig, merge
from ..context import current
from ..control import START, Command, Overwrite, Write
from ..messages import add_messages, messages_in
from ..structure.blueprint import Blueprint
from ..structure.nesting import label_of
from ..structure.result import TaskResult
from ..structure.schemas import has_fields
from ..structure.state import PURE_REDUCERS, Values, pairs, pick
from .digests import Digest
from .driver import Driver, SyncDriver, run_blocking
from .loop import super_steps
from .matching import CallMatcher
from .run import Position, Run, Watcher
from .subtasks import calls_of
from .task import Task

Checkpointer = BaseCheckpointSaver | bool | None


def calling_task(checkpointer: Checkpointer, config: RunnableConfig) -> Task | None:
    """The task whose subgraph this call is. A graph given a thread of its own is no subgraph."""
    task, ours = current.get(), config["configurable"]
    if not isinstance(task, Task):
        return None
    if isinstance(checkpointer, BaseCheckpointSaver) and "thread_id" in ours:
        theirs = task.config["configurable"]
        if any(ours.get(key) != theirs.get(key) for key in ("thread_id", "checkpoint_ns")):
            return None
    return task


def as_subgraph(
    run: Run,
    input: Any,
    caller: Task,
    checkpointer: Checkpointer,
    configs: Sequence[Mapping[str, Any] | None],
) -> Run:
    """The run inside its caller's, from which it takes whatever it does not set itself."""
    outer, calls = caller.run, calls_of(caller)
    run = replace(run, remembers=checkpointer is True)
    with calls.lock:
        namespace = _namespace_of(caller, calls.next_number())
        if outer.recorder and checkpointer is not False:
            label = label_of(run.blueprint, outer.blueprint, caller.name)
            namespace, slot, goes_on = _match(run, input, caller, label, namespace)
            codec = outer.recorder.codec.including(run.blueprint.classes)
            stamp = {"ns": namespace, "graph": label, "digest": slot}
            recorder = Recorder(outer.recorder.journal, run.blueprint, codec, stamp)
            run = replace(
                run, recorder=recorder, goes_on=goes_on and namespace not in calls.entered
            )
            calls.entered.add(namespace)  # a retry starts it afresh, or it would end as before
        calls.namespaces.add(namespace)
    return replace(
        run,
        config=merge(caller.config, *(each for each in configs if each is not caller.config)),
        context=outer.context if run.context is None else run.context,
        store=outer.store if run.store is None else run.store,
        lifetime=outer.lifetime,
        parent=caller,
        namespace=namespace,
    )


def _namespace_of(caller: Task, number: int) -> str:
    """The namespace of a task's first call, second call and so on."""
    first = inside(caller.run.namespace, caller.run.id_of(caller.position, caller))
    return f"{first}+{number}" if number else first


def _match(run: Run, input: Any, caller: Task, label: str, by_order: str) -> tuple[str, str, bool]:
    """A call's namespace and slot (matching.py), and whether it repeats a saved call."""
    calls, outer, first = calls_of(caller), caller.run, _namespace_of(caller, 0)
    if by_order == first and outer.blueprint.subgraphs.get(caller.name) is run.blueprint:
        return first, "", True  # the graph is the node itself, so there is no other call
    assert outer.recorder
    thread = outer.recorder.journal.thread
    starts = {
        record["ns"]: record
        for record in calls.subgraph_records()
        if record["source"] in ("input", "fork") and f"{record['ns']}+".startswith(f"{first}+")
    }
    saved = {
        namespace: record.get("digest", "")
        for namespace, record in starts.items()
        if namespace not in calls.namespaces
        and was_written_by(thread, record["id"], run.blueprint, outer.blueprint)
    }
    if label not in calls.matchers:
        slots = {slot: True for namespace, slot in saved.items() if namespace not in calls.entered}
        calls.matchers[label] = CallMatcher(caller, slots, calls.first_number)
    arguments = [_saved_part(input, run.blueprint, outer.blueprint)]
    slot = calls.matchers[label].slot_for(calls.caller(), "subgraph", arguments, ("", ()))

    # An older journal has a bare digest for a coroutine's call, and for any other only its order.
    older = saved and Digest([((label, input),), {}], into_objects=False).text
    for namespace, known_by in saved.items():
        if known_by in (slot, older) or (namespace == by_order and not known_by):
            return namespace, slot, True
    # A graph that remembers finds its earlier calls by their order, so it takes that place.
    kept = set() if run.remembers else starts.keys() - calls.entered
    while by_order in calls.namespaces or by_order in kept:
        by_order += "+1"
    return by_order, slot, False


def _saved_part(input: Any, inner: Blueprint, outer: Blueprint) -> Any:
    """The input without the keys that the graph drops, and those that no resumed run has."""
    if inner.state.is_root or isinstance(input, Command):
        return input
    if not (isinstance(input, Mapping) or has_fields(type(input))):
        return input
    keys = (*inner.state.keys.items(), *outer.state.keys.items())
    wanted = inner.input.keys.keys() - {name for name, key in keys if key.scratch}
    return {name: value for name, value in pairs(input, "The input") if name in wanted}


class SubgraphNode:
    """A compiled graph as a node. It returns what its own nodes wrote, and not the whole state."""

    def __init__(self, name: str, new_run: Callable[[Driver, Any], Run]) -> None:
        self.name = name
        self._new_run = new_run

    def invoke(self, state: Any) -> Any:
        return run_blocking(self._run(SyncDriver(), state))

    async def ainvoke(self, state: Any) -> Any:
        from .async_driver import AsyncDriver

        driver = AsyncDriver()
        return await driver.run(self._run(driver, state))

    async def _run(self, driver: Driver, state: Any) -> Any:
        run, collector = self._new_run(driver, state), _WriteCollector()
        assert run.parent
        await super_steps(replace(run, watchers=[*run.watchers, collector]), state)

        inner, outer = run.blueprint, run.parent.run.blueprint
        if inner.state.is_root != outer.state.is_root:  # they share no keys: hand over the output
            output, values = inner.output, collector.values
            return output.view(values) if output.is_root else pick(values, output.keys)
        return [
            Command(update=value if outer.state.is_root else {key: value})
            for key, value in _writes_for_parent(inner, outer, collector)
        ] or None


class _WriteCollector(Watcher):
    """Keeps what a subgraph's nodes have written since its input, and its latest state."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.values: Values = {}

    async def run_begins(self, run: Run, position: Position) -> None:
        self.values = position.values
        if not (position.resumed and run.recorder):
            return
        thread = run.recorder.journal.thread  # it holds the steps from before the pause
        for record in thread.lineage(position.checkpoint):
            if record["source"] == "input":
                break
            self.writes[:0] = _node_writes(results_of(thread, record["id"], run.recorder.codec))
        if run.audience:
            run.audience.streamed_ids.update(m.id for _, v in self.writes for m in messages_in(v))

    async def step_ends(
        self, run: Run, position: Position, tasks: Sequence[TaskResult], after: Position
    ) -> None:
        self.writes += _node_writes(tasks)
        self.values = after.values


def _node_writes(tasks: Sequence[TaskResult]) -> list[Write]:
    return [write for task in tasks if task.name != START for write in task.writes]


def _writes_for_parent(inner: Blueprint, outer: Blueprint, done: _WriteCollector) -> list[Write]:
    """For a key with a reducer on both sides, the writes. For any other, its last value."""
    written: dict[str, list[Any]] = {}
    for key, value in done.writes:
        if key in outer.state.keys and key in inner.output.keys:
            written.setdefault(key, []).append(value)
    writes: list[Write] = []
    for key, values in written.items():
        reducer = outer.state.keys[key].reducer
        if reducer and inner.state.keys[key].reducer:
            writes += [(key, value) for value in _combine(reducer, values, done.values[key])]
        else:
            writes.append((key, done.values[key]))
    return writes


def _combine(reducer: Any, values: list[Any], final: Any) -> list[Any]:
    """Several steps' writes to one key, as few writes as have the same effect."""
    if any(isinstance(value, Overwrite) for value in values):
        return [Overwrite(final)]
    kinds = set(map(type, values))
    if reducer in (operator.add, add_messages) and kinds == {list}:
        return [[item for value in values for item in value]]
    if reducer in PURE_REDUCERS and len(kinds) == 1 and kinds <= {int, str, tuple, dict, set}:
        return [reduce(reducer, values)]  # for these types, the grouping makes no difference
    return values

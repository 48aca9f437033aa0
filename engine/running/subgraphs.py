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
from ..config import RunnableConfig, merge
from ..context import current
from ..control import START, Command, Overwrite, Write
from ..messages import add_messages, messages_in
from ..structure.blueprint import Blueprint
from ..structure.nesting import label_of
from ..structure.result import TaskResult
from ..structure.state import PURE_REDUCERS, Values, pick
from .chains import subgraph_namespace
from .driver import Driver, SyncDriver, run_blocking
from .loop import super_steps
from .run import Position, Run, Watcher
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
    outer = caller.run
    namespace = first = inside(outer.namespace, outer.id_of(caller.position, caller))
    if calls_so_far := next(caller.children):
        namespace += f"+{calls_so_far}"
    recorder = None
    if outer.recorder and checkpointer is not False:
        label = label_of(run.blueprint, outer.blueprint, caller.name)
        if digest := caller.driver.digest_in_chain((label, input)):
            inputs = _saved_inputs(caller, first)
            namespace = subgraph_namespace(inputs, caller.claimed, namespace, digest)
        codec = outer.recorder.codec.including(run.blueprint.classes)
        stamp = {"ns": namespace, "graph": label, "digest": digest}
        recorder = Recorder(outer.recorder.journal, run.blueprint, codec, stamp)
    else:  # its caller will ask its questions for it, under this digest
        digest = caller.driver.digest_in_chain(input) if outer.recorder or outer.parent else ""
    caller.claimed[namespace] = digest
    return replace(
        run,
        config=merge(caller.config, *(each for each in configs if each is not caller.config)),
        context=outer.context if run.context is None else run.context,
        store=outer.store if run.store is None else run.store,
        lifetime=outer.lifetime,
        recorder=recorder,
        parent=caller,
        namespace=namespace,
        remembers=checkpointer is True,
    )


def _saved_inputs(caller: Task, first: str) -> dict[str, str]:
    """The digest of each saved call's input, by namespace. `first` is that of the first call."""
    assert caller.run.recorder
    records = caller.run.recorder.journal.thread.calls.get(caller.position.checkpoint or 0, ())
    restarted = caller.entered if caller.retries else ()  # a retry starts these afresh
    return {
        record["ns"]: record.get("digest", "")
        for record in records
        if record["source"] in ("input", "fork")
        and f"{record['ns']}+".startswith(f"{first}+")
        and record["ns"] not in restarted
    }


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

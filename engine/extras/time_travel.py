"""`get_state`, `get_state_history` and `update_state`: seeing and editing any checkpoint."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from ..context import RunnableConfig
from ..kernel.control import END, MISSING, START, Config, GraphInterrupt, InvalidUpdateError, warn
from ..kernel.journal import Record
from ..kernel.recorder import RestoredCheckpoint
from ..kernel.routing import (
    Agenda,
    TaskKey,
    TaskResult,
    advance_joins,
    arrange,
    complete_joins,
    hold_deferred,
    open_joins,
    tasks_due,
)
from ..kernel.run import BEFORE_INPUT, Position, restore
from ..kernel.snapshot import PregelTask, StateSnapshot, snapshot_of
from ..run import FullBlueprint, FullRecorder, FullRun, FullTask
from .digests import Digest
from .history import address, address_of, history_of, iso_time, locate, metadata_of, results_of
from .index import HistoryIndex, inside
from .matching import SLOT
from .nesting import graph_at, subgraph_at


class SnapshotReader:
    """Makes snapshots of one thread, as it was when it was loaded."""

    def __init__(self, root: FullBlueprint, thread: HistoryIndex, config: dict[str, Any]) -> None:
        self._root, self._thread = root, thread
        self._configurable = config["configurable"]

    def state(self, subgraphs: bool) -> StateSnapshot:
        if (checkpoint := locate(self._thread, self._configurable)) is None:
            return StateSnapshot({}, (), {"configurable": self._configurable})
        is_latest = not self._configurable.get("checkpoint_id")
        return self._snapshot(checkpoint, is_latest, subgraphs)

    def history(
        self,
        filter: Mapping[str, Any] | None,
        before: Config,
        limit: int | None,
    ) -> Iterator[StateSnapshot]:
        """The records are read at once, and each snapshot is made when it is asked for."""
        shown = history_of(self._thread, self._configurable, filter, before, limit)
        return (self._snapshot(id, is_latest=False, subgraphs=False) for id in shown)

    def _snapshot(self, checkpoint: int, is_latest: bool, subgraphs: bool) -> StateSnapshot:
        """The kernel's snapshot, with its place in the history and its tasks' subgraphs."""
        thread = self._thread
        blueprint, codec = graph_at(thread, self._root, checkpoint)
        saved = RestoredCheckpoint(thread, checkpoint, blueprint.state, codec)
        record, known = saved.record, saved.progress.results
        # A lone task has no record of its own: it is in the checkpoint that ended its step.
        if successor := thread.successors.get(checkpoint):
            for result in results_of(thread, successor, codec):
                result.interrupts = known.get(result.key, result).interrupts
                known[result.key] = result
        snapshot = snapshot_of(blueprint, saved, self._address(checkpoint), is_open=is_latest)
        return snapshot._replace(
            metadata=metadata_of(record),
            created_at=iso_time(record["at"]),
            parent_config=self._address(record["parent"]) if thread.has(record["parent"]) else None,
            tasks=tuple(self._linked(blueprint, record, t, subgraphs) for t in snapshot.tasks),
        )

    def _linked(
        self, blueprint: FullBlueprint, record: Record, task: PregelTask, as_snapshot: bool
    ) -> PregelTask:
        """The task with the config or the snapshot of its subgraph, if it has one."""
        namespace = self._current_call(inside(record.get("ns", ""), task.id), record["id"])
        head, is_node = self._thread.heads.get(namespace), task.name in blueprint.subgraphs
        if not (is_node or (head and subgraph_at(self._thread, blueprint, head))):
            return task
        config = address(self._configurable["thread_id"], namespace)
        if not as_snapshot:
            return task._replace(state=config)
        state = self._snapshot(head, True, True) if head else StateSnapshot({}, (), config)
        return task._replace(state=state)

    def _current_call(self, first: str, checkpoint: int) -> str:
        """The namespace of a task's newest subgraph that has not ended, or else of its first."""
        heads = self._thread.subgraph_heads(checkpoint)
        unfinished = [
            namespace
            for namespace, head in heads.items()
            if f"{namespace}+".startswith(f"{first}+") and self._thread.checkpoints[head]["next"]
        ]
        return max(unfinished, key=heads.__getitem__, default=first)

    def _address(self, checkpoint: int) -> dict[str, Any]:
        return address_of(self._thread, self._configurable["thread_id"], checkpoint)


# update_state changes a thread as if one of its nodes had just run.


async def apply_update(run: FullRun, update: Any, as_node: str | None) -> RunnableConfig:
    """Add a checkpoint with the update in it, and return its config."""
    with run:
        run, position = await _open(run)
        assert run.recorder
        if as_node == END and update is None:
            tasks, values = [], position.values
            agenda = Agenda((), open_joins(run.blueprint, position.agenda))
        else:
            tasks = [await _act_as_node(run, position, update, as_node)]
            values = tasks[0].preview or run.blueprint.state.fold(position.values, tasks[0].writes)
            agenda = _reroute(run.blueprint, position.agenda, tasks[0])
        calls = _finished_calls(run, position, agenda, as_node)
        checkpoint = run.recorder.checkpoint("update", position.step + 1, values, agenda, tasks)
        for record in calls:
            run.recorder.journal.add(record | {"checkpoint": checkpoint, "carried": True})
        await run.driver.block(run.recorder.journal.flush)
        return address(run.config["configurable"]["thread_id"], run.namespace, checkpoint)


def _finished_calls(
    run: FullRun, position: Position, agenda: Agenda, as_node: str | None
) -> list[Record]:
    """The results of `@task` and tool calls in the open step, for the nodes that are due again.

    Those of `as_node` are left behind, as its run is over. So is all that was done in the past.
    """
    assert run.recorder
    thread = run.recorder.journal.thread
    if not position.checkpoint or thread.heads[run.namespace] != position.checkpoint:
        return []
    slots, calls = _new_slots(position.agenda, agenda), []
    for record in thread.progress.get(position.checkpoint, ()):
        node, (slot, *call) = record["node"], record.get("slot", "").partition("p")
        is_finished = "status" not in record and SLOT.search(record.get("slot", ""))
        if is_finished and node != as_node and (node, slot) in slots:
            fields = {key: value for key, value in record.items() if key not in ("id", "crc")}
            calls.append(fields | {"slot": slots[node, slot] + "".join(call)})
    return calls


def _new_slots(before: Agenda, after: Agenda) -> dict[TaskKey, str]:
    """The slot of each task that is due again. Equal Sends pair up first, and the rest in order."""
    slots: dict[TaskKey, str] = {}
    for label in (lambda arg: Digest([arg]).text, lambda arg: arg is MISSING):
        free, taken = defaultdict(list), {(name, slot) for (name, _), slot in slots.items()}
        for name, slot, arg in tasks_due(after):
            if (name, slot) not in taken:
                free[name, label(arg)].append(slot)
        for name, slot, arg in tasks_due(before):
            if (name, slot) not in slots and (left := free[name, label(arg)]):
                slots[name, slot] = left.pop(0)
    return slots


async def _open(run: FullRun) -> tuple[FullRun, Position]:
    """The position that the config names, and a run of the graph or subgraph that it is in."""
    recorder = run.recorder
    assert recorder
    journal = recorder.journal
    await run.driver.block(journal.open)
    checkpoint = run.find_checkpoint()
    if checkpoint is None:  # on a new thread, the edit takes the place of the input
        recorder.shape(run.blueprint)
        return run, Position(run.blueprint.state.start(), Agenda(), BEFORE_INPUT + 1)
    record = journal.thread.checkpoints[checkpoint]
    if "ns" in record:
        blueprint, codec = graph_at(journal.thread, run.blueprint, checkpoint)
        stamp = {"ns": record["ns"], "graph": record.get("graph"), "forgets": record.get("forgets")}
        recorder = FullRecorder(journal, blueprint.state, codec, stamp)
        run = run.replace(blueprint=blueprint, recorder=recorder, namespace=record["ns"])
    position = restore(run, checkpoint)
    position.resumed = None  # the edit replaces the open step
    return run, position


async def _act_as_node(
    run: FullRun, position: Position, update: Any, as_node: str | None
) -> TaskResult:
    """A task that returned `update`, with its routers asked."""
    steps = _steps_taken(run, position)
    last_step = [] if as_node else next(steps, [])
    name = as_node or _last_node(last_step, steps)
    if name != START and name not in run.blueprint.nodes:
        names = [START, *run.blueprint.nodes]
        raise InvalidUpdateError(f"There is no node {name!r}. Choose from {names}.")
    task = FullTask(run.replace(recorder=None), position, name)  # it is never saved alone
    task.node, task.wrappers = None, ()  # so that only its routers run
    task.accept(update)
    # Edges and routers are followed afresh, but no node is there to repeat its jump.
    pending = [to for each in last_step for to in each.goto if to in position.agenda.due]
    task.goto = task.goto or pending
    await task.perform()
    if task.status != "done":
        raise task.failure or GraphInterrupt(task.interrupts)
    return task


def _steps_taken(run: FullRun, position: Position) -> Iterator[list[TaskResult]]:
    """The tasks of each step that really ran, newest first."""
    assert run.recorder
    thread = run.recorder.journal.thread
    for record in thread.lineage(position.checkpoint):
        if record["source"] == "loop":
            yield results_of(thread, record["id"], run.recorder.codec)


def _last_node(last_step: list[TaskResult], earlier: Iterator[list[TaskResult]]) -> str:
    """The node that ran last. As in LangGraph, one that a Send reached does not count."""
    steps = ([task.name for task in step if not task.slot] for step in chain([last_step], earlier))
    names = next(filter(None, steps), [START])
    if len(names) > 1:
        raise InvalidUpdateError(f"{names} all ran last. Say which one writes: as_node=….")
    if last_step and all(task.slot for task in last_step):
        warn(f"update_state acts as {names[0]!r}, so its Sends may run again. Pass as_node=….")
    return names[0]


def _reroute(blueprint: FullBlueprint, agenda: Agenda, edit: TaskResult) -> Agenda:
    """The agenda after an `edit`, which takes the place of the step that was due.

    That step is dropped, but for its joins and deferred nodes: nothing would make those due again.
    """
    complete = complete_joins(blueprint, agenda.joins)
    irreplaceable = [*blueprint.deferred, *(join.target for join in complete)]
    kept = [target for target in agenda.due if target in irreplaceable]
    joins, completed = advance_joins(blueprint, agenda.joins, [edit])
    targets = [*edit.goto, *blueprint.edges.get(edit.name, ()), *edit.routes, *completed]
    due, deferred = hold_deferred(blueprint, targets, agenda.deferred)
    if all(each in kept for each in due if isinstance(each, str)):  # nothing new to wait for
        return Agenda(arrange([*due, *kept, *deferred]), joins, [])
    return Agenda(arrange([*due, *(each for each in kept if each not in targets)]), joins, deferred)

"""get_state and get_state_history: a thread as its user sees it. Reading takes no lock."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..config import RunnableConfig, address
from ..control import MISSING, START, Interrupt
from ..structure.blueprint import Blueprint
from ..structure.result import TaskResult
from ..structure.routing import Agenda, in_start_order, tasks_due
from .codec import Codec
from .history import address_of, history_of, iso_time, locate, metadata_of
from .index import ThreadIndex
from .namespaces import inside, task_id
from .records import Record
from .restoring import RestoredCheckpoint, results_of
from .subgraphs import graph_at, subgraph_at


class PregelTask(NamedTuple):
    """A task that is due at a checkpoint. `state` leads to its subgraph, if it has one."""

    id: str
    name: str
    path: tuple[str | int, ...]
    error: str | None = None
    interrupts: tuple[Interrupt, ...] = ()
    state: Any = None
    result: Any = None


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint.

    `next` names the nodes still to run. Pass `config` to a call to go on from here.
    """

    values: Any
    next: tuple[str, ...]
    config: RunnableConfig
    metadata: dict[str, Any] | None = None
    created_at: str | None = None
    parent_config: RunnableConfig | None = None
    tasks: tuple[PregelTask, ...] = ()
    interrupts: tuple[Interrupt, ...] = ()


class SnapshotReader:
    """Makes snapshots of one thread, as it was when it was loaded."""

    def __init__(self, root: Blueprint, thread: ThreadIndex, config: RunnableConfig) -> None:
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
        before: RunnableConfig | None,
        limit: int | None,
    ) -> Iterator[StateSnapshot]:
        """The records are read at once, and each snapshot is made when it is asked for."""
        shown = history_of(self._thread, self._configurable, filter, before, limit)
        return (self._snapshot(id, is_latest=False, subgraphs=False) for id in shown)

    def _snapshot(self, checkpoint: int, is_latest: bool, subgraphs: bool) -> StateSnapshot:
        """One snapshot. The latest also shows the tasks that are done in its unfinished step."""
        blueprint, codec = graph_at(self._thread, self._root, checkpoint)
        restored = RestoredCheckpoint(self._thread, checkpoint, blueprint.state, codec)
        record, values = restored.record, restored.current_values()
        results = waiting = self._results(restored, codec, is_latest)
        if is_latest:
            done = [result for result in results if result.status == "done"]
            waiting = [result for result in results if result.status != "done"] or results
            with suppress(Exception):  # writes that conflict leave the state as it was
                values = blueprint.state.fold(values, [w for each in done for w in each.writes])
        answered = restored.answers.keys() if is_latest else ()
        tasks = [
            self._task(blueprint, record, result, answered, subgraphs)
            for result in in_start_order(blueprint, results)
        ]
        return StateSnapshot(
            values=blueprint.state.visible_part(values),
            next=tuple(result.name for result in in_start_order(blueprint, waiting)),
            config=self._address(checkpoint),
            metadata=metadata_of(record),
            created_at=iso_time(record["at"]),
            parent_config=self._address(record["parent"]) if record["parent"] else None,
            tasks=tuple(tasks),
            interrupts=tuple(question for task in tasks for question in task.interrupts),
        )

    def _results(
        self, restored: RestoredCheckpoint, codec: Codec, is_latest: bool
    ) -> list[TaskResult]:
        """What is known of each task that is due, in the order in which their writes fold."""
        known = dict(restored.results)
        # A lone task has no record of its own: it is in the checkpoint that ended its step.
        if successor := self._thread.successors.get(restored.record["id"]):
            for result in results_of(self._thread, successor, codec):
                result.interrupts = known.get(result.key, result).interrupts
                known[result.key] = result
        due = listed_tasks(restored.agenda if is_latest else restored.saved_agenda)
        return [known.get(blank.key, blank) for blank in due]

    def _task(
        self,
        blueprint: Blueprint,
        record: Record,
        task: TaskResult,
        answered: Container[str],
        subgraphs: bool,
    ) -> PregelTask:
        id = task_id(task, record["id"])
        namespace = self._current_call(inside(record.get("ns", ""), id), record["id"])
        head, state = self._thread.heads.get(namespace), None
        if task.name in blueprint.subgraphs or (
            head and subgraph_at(self._thread, blueprint, head)
        ):
            state = self._subgraph_state(namespace, head, subgraphs)
        result = None
        if task.status == "done":
            result = dict(task.writes)
            result = next(iter(result.values()), None) if blueprint.state.is_root else result
        return PregelTask(
            id=id,
            name=task.name,
            path=("__pregel_push", int(task.slot)) if task.slot else ("__pregel_pull", task.name),
            error=task.error,
            interrupts=tuple(each for each in task.interrupts if each.id not in answered),
            state=state,
            result=result,
        )

    def _current_call(self, first: str, checkpoint: int) -> str:
        """The namespace of a task's newest subgraph that has not ended, or else of its first."""
        heads = self._thread.subgraph_heads(checkpoint)
        unfinished = [
            namespace
            for namespace, head in heads.items()
            if f"{namespace}+".startswith(f"{first}+") and self._thread.checkpoints[head]["next"]
        ]
        return max(unfinished, key=heads.__getitem__, default=first)

    def _subgraph_state(self, namespace: str, head: int | None, as_snapshot: bool) -> Any:
        config = address(self._configurable["thread_id"], namespace)
        if not as_snapshot:
            return config
        return self._snapshot(head, True, True) if head else StateSnapshot({}, (), config)

    def _address(self, checkpoint: int) -> RunnableConfig:
        return address_of(self._thread, self._configurable["thread_id"], checkpoint)


def listed_tasks(agenda: Agenda) -> list[TaskResult]:
    """A blank for each task that is due. As in LangGraph, waiting input is listed as START."""
    tasks = [TaskResult(*due) for due in tasks_due(agenda)]
    return tasks if agenda.input is MISSING else [TaskResult(START), *tasks]

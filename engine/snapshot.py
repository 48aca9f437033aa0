"""get_state and get_state_history: a thread as its user sees it. Reading takes no lock."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from .checkpoint.codec import Codec
from .checkpoint.forks import locate
from .checkpoint.outcome import Outcome, read_step
from .checkpoint.position import Position
from .checkpoint.records import Record
from .checkpoint.thread import Thread
from .config import RunnableConfig, address
from .control import Interrupt, node_of
from .routing import in_start_order, slots

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph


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
    """`next` names the nodes still to run. Pass `config` to a call to go on from here."""

    values: Any
    next: tuple[str, ...]
    config: RunnableConfig
    metadata: dict[str, Any] | None = None
    created_at: str | None = None
    parent_config: RunnableConfig | None = None
    tasks: tuple[PregelTask, ...] = ()
    interrupts: tuple[Interrupt, ...] = ()


class Reader:
    """Makes snapshots of one thread, as it was when it was loaded."""

    def __init__(self, graph: "CompiledStateGraph", thread: Thread, config: RunnableConfig) -> None:
        self._graph, self._thread = graph, thread
        self._configurable = config["configurable"]
        self._checkpoint = locate(thread, self._configurable)
        # A lone task's record is in the checkpoint after the one where it was due.
        self._successors = {
            record["parent"]: record["id"]
            for record in reversed(thread.checkpoints.values())
            if record["source"] == "loop"
        }

    def state(self, subgraphs: bool) -> StateSnapshot:
        if self._checkpoint is None:
            return StateSnapshot({}, (), {"configurable": self._configurable})
        is_latest = not self._configurable.get("checkpoint_id")
        return self._snapshot(self._checkpoint, is_latest, subgraphs)

    def history(
        self, filter: Mapping[str, Any] | None, before: RunnableConfig | None
    ) -> Iterator[StateSnapshot]:
        if self._checkpoint is None:
            return
        records = [self._thread.checkpoints[self._checkpoint]]
        if not self._configurable.get("checkpoint_id"):
            namespace = records[0].get("ns")
            records = [r for r in self._thread.checkpoints.values() if r.get("ns") == namespace]
        end = int(before["configurable"]["checkpoint_id"]) if before else float("inf")
        for record in reversed(records):
            if record["id"] < end and (filter or {}).items() <= _metadata(record).items():
                yield self._snapshot(record["id"], is_latest=False, subgraphs=False)

    def _snapshot(self, checkpoint: int, is_latest: bool, subgraphs: bool) -> StateSnapshot:
        """The latest state also shows the writes of tasks that finished in an unfinished step."""
        from datetime import UTC, datetime

        record = self._thread.checkpoints[checkpoint]
        namespace = record.get("ns", "")
        graph, codec = self._graph.at(namespace)
        position = Position(self._thread, checkpoint, graph.state, codec)
        outcomes = self._outcomes(position, codec, is_latest)
        values, waiting = position.current_values(), outcomes
        if is_latest:
            done = [outcome for outcome in outcomes if outcome.status == "done"]
            waiting = [outcome for outcome in outcomes if outcome.status != "done"] or outcomes
            with suppress(Exception):  # writes that conflict leave the state as it was
                values = graph.state.fold(values, [w for outcome in done for w in outcome.writes])
        answered = position.answers.keys() if is_latest else ()
        tasks = [
            self._task(graph, record, each, answered, subgraphs)
            for each in in_start_order(graph, outcomes)
        ]
        return StateSnapshot(
            values=graph.state.pick(values),
            next=tuple(outcome.name for outcome in in_start_order(graph, waiting)),
            config=self._address(checkpoint),
            metadata=_metadata(record),
            created_at=datetime.fromtimestamp(record["at"], UTC).isoformat(),
            parent_config=self._address(record["parent"]) if record["parent"] else None,
            tasks=tuple(tasks),
            interrupts=tuple(question for task in tasks for question in task.interrupts),
        )

    def _outcomes(self, position: Position, codec: Codec, is_latest: bool) -> list[Outcome]:
        """One for each task that is due, in the order in which their writes fold."""
        known = dict(position.outcomes)
        if successor := self._successors.get(position.record["id"]):
            for outcome in read_step(self._thread, successor, codec):
                outcome.interrupts = known.get(outcome.key, outcome).interrupts
                known[outcome.key] = outcome
        outcomes = []
        for target, slot in slots(position.agenda.due if is_latest else position.planned):
            blank = Outcome()
            blank.name, blank.slot = node_of(target), slot
            outcomes.append(known.get(blank.key, blank))
        return outcomes

    def _task(
        self,
        graph: "CompiledStateGraph",
        record: Record,
        outcome: Outcome,
        answered: Container[str],
        deep: bool,
    ) -> PregelTask:
        namespace = outcome.namespace_under(record.get("ns", ""), record["id"])
        state: Any = None
        head, node = self._thread.heads.get(namespace), graph.nodes.get(outcome.name)
        if (head and graph.subgraph_of(outcome.name)) or (node and node.subgraph):
            state = address(self._configurable["thread_id"], namespace)
            if deep:
                state = self._snapshot(head, True, deep) if head else StateSnapshot({}, (), state)
        result = None
        if outcome.status == "done":
            result = dict(outcome.writes)
            result = next(iter(result.values()), None) if graph.state.main.is_root else result
        slot = outcome.slot
        return PregelTask(
            id=namespace.rpartition("|")[2],
            name=outcome.name,
            path=("__pregel_push", int(slot)) if slot else ("__pregel_pull", outcome.name),
            error=outcome.error,
            interrupts=tuple(each for each in outcome.interrupts if each.id not in answered),
            state=state,
            result=result,
        )

    def _address(self, checkpoint: int) -> RunnableConfig:
        namespace = self._thread.checkpoints[checkpoint].get("ns", "")
        return address(self._configurable["thread_id"], namespace, checkpoint)


def _metadata(record: Record) -> dict[str, Any]:
    own = {"source": record["source"], "step": record["step"], "parents": {}}
    return {**own, **record.get("metadata", {})}

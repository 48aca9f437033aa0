"""The stream modes `tasks` and `checkpoints`, and `debug`, which is both with a step and a time."""

import time
from typing import Any

from ..kernel.control import MISSING, START
from ..kernel.routing import TaskResult, in_start_order
from ..kernel.run import Position, Tasks, Watcher
from ..kernel.snapshot import listed_tasks
from ..kernel.state import shallow_copy
from ..run import FullRun, plain_metadata
from .history import address, iso_time, metadata_of
from .index import inside
from .streams import Audience, as_returned

DEBUG_MODES = frozenset({"tasks", "checkpoints", "debug"})


class DebugStream(Watcher[FullRun]):
    """Streams the start and the end of each task, and each checkpoint, in LangGraph's shapes."""

    def __init__(self, audience: Audience) -> None:
        self._audience = audience

    async def run_begins(self, run: FullRun, position: Position) -> None:
        await self._checkpoint(run, position)

    async def step_begins(self, run: FullRun, position: Position, tasks: Tasks) -> None:
        for task in in_start_order(run.blueprint, tasks):
            if task.name != START:
                await self._emit("tasks", "task", position.step + 1, _start(run, position, task))

    async def task_ends(self, run: FullRun, position: Position, task: TaskResult) -> None:
        if task.name != START and not task.recalled:
            await self._emit("tasks", "task_result", position.step + 1, _end(run, position, task))

    async def step_ends(
        self, run: FullRun, position: Position, tasks: Tasks, after: Position
    ) -> None:
        await self._checkpoint(run, after)

    async def run_pauses(self, run: FullRun, position: Position, tasks: Tasks) -> None:
        for task in tasks:
            if task.interrupts:
                await self.task_ends(run, position, task)

    async def _checkpoint(self, run: FullRun, position: Position) -> None:
        if run.recorder and self._audience.modes & {"checkpoints", "debug"}:
            await self._emit("checkpoints", "checkpoint", position.step, _saved(run, position))

    async def _emit(self, mode: str, kind: str, step: int, payload: dict[str, Any]) -> None:
        await self._audience.emit(mode, payload)
        await self._audience.emit("debug", debug_chunk(kind, step, payload))


def debug_chunk(kind: str, step: int, payload: dict[str, Any]) -> dict[str, Any]:
    return {"step": step, "timestamp": iso_time(time.time()), "type": kind, "payload": payload}


def _start(run: FullRun, position: Position, task: TaskResult) -> dict[str, Any]:
    node = run.blueprint.nodes[task.name]
    if task.arg is MISSING:
        joins = [join for join in run.blueprint.joins if join.target == task.name]
        names = (f"join:{'+'.join(sorted(join.sources))}:{task.name}" for join in joins)
        input, triggers = node.schema.view(position.values), (f"branch:to:{task.name}", *names)
    else:
        input, triggers = shallow_copy(task.arg), ("__pregel_push",)
    chunk = {"id": run.id_of(position, task), "name": task.name, "input": input}
    chunk["triggers"] = triggers
    inherited = ("langgraph_", "checkpoint_ns", "thread_id")  # a subgraph's config has these
    metadata = {k: v for k, v in plain_metadata(run.config).items() if not k.startswith(inherited)}
    if run.config["tags"]:
        metadata["tags"] = list(run.config["tags"])
    if metadata := metadata | dict(run.blueprint.metadata[task.name]):
        chunk["metadata"] = metadata
    return chunk


def _end(run: FullRun, position: Position, task: TaskResult) -> dict[str, Any]:
    written: dict[str, list[Any]] = {}
    for key, value in as_returned(run, task) if task.status == "done" else ():
        written.setdefault(key, []).append(value)
    return {
        "id": run.id_of(position, task),
        "name": task.name,
        "error": task.failure,
        "result": {key: v[0] if len(v) == 1 else {"$writes": v} for key, v in written.items()},
        "interrupts": _questions(task),
    }


def _saved(run: FullRun, position: Position) -> dict[str, Any]:
    assert run.recorder and run.recorder.head
    record, thread_id = run.recorder.head, run.config["configurable"]["thread_id"]
    earlier = position.resumed.results if position.resumed else {}
    tasks = []
    for task in in_start_order(run.blueprint, listed_tasks(position.agenda)):
        id, state = run.id_of(position, task), None
        if task.name in run.blueprint.subgraphs:
            state = address(thread_id, inside(run.namespace, id))
        so_far = _so_far(earlier.get(task.key, task))
        tasks.append({"id": id, "name": task.name, **so_far, "state": state})
    parent = record["parent"] and address(thread_id, run.namespace, record["parent"])
    return {
        "config": address(thread_id, run.namespace, position.checkpoint),
        "parent_config": parent,
        "values": run.blueprint.state.visible_part(position.values),
        "metadata": metadata_of(record),
        "next": [task["name"] for task in tasks],
        "tasks": tasks,
    }


def _so_far(task: TaskResult) -> dict[str, Any]:
    """What earlier runs made of a task that is due."""
    if task.status == "failed":
        return {"error": task.error}
    result = {"result": dict(task.writes)} if task.status == "done" and task.writes else {}
    return {**result, "interrupts": tuple(_questions(task))}


def _questions(task: TaskResult) -> list[dict[str, Any]]:
    return [{"value": each.value, "id": each.id} for each in task.interrupts]

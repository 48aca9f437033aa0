"""A thread as its user sees it: what `get_state` returns."""

from contextlib import suppress
from typing import Any, NamedTuple

from .control import MISSING, START, Interrupt
from .recorder import RestoredCheckpoint
from .routing import Agenda, Blueprint, TaskResult, in_start_order, tasks_due
from .state import ROOT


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
    """A thread at one checkpoint. `next` names the nodes still to run.

    Pass `config` to a call to go on from here. The next three fields are the full engine's.
    """

    values: Any
    next: tuple[str, ...]
    config: dict[str, Any]
    metadata: dict[str, Any] | None = None
    created_at: str | None = None
    parent_config: dict[str, Any] | None = None
    tasks: tuple[PregelTask, ...] = ()
    interrupts: tuple[Interrupt, ...] = ()


def snapshot_of(
    blueprint: Blueprint, saved: RestoredCheckpoint, config: dict[str, Any], is_open: bool = True
) -> StateSnapshot:
    """The snapshot of a checkpoint. That of an open step counts the tasks that are done as past."""
    rules, values = blueprint.state, saved.current_values()
    due = listed_tasks(saved.agenda if is_open else saved.saved_agenda)
    results = waiting = [saved.progress.results.get(task.key, task) for task in due]
    if is_open:
        done = [task for task in results if task.status == "done"]
        waiting = [task for task in results if task.status != "done"] or results
        with suppress(Exception):  # writes that conflict leave the state as it was
            values = rules.fold(values, [write for task in done for write in task.writes])
    answered = saved.progress.answers if is_open else {}

    def shown(task: TaskResult) -> PregelTask:
        writes = dict(task.writes) if task.status == "done" else None
        return PregelTask(
            id=task.id_at(saved.record["id"]),
            name=task.name,
            path=("__pregel_push", int(task.slot)) if task.slot else ("__pregel_pull", task.name),
            error=task.error,
            interrupts=tuple(each for each in task.interrupts if each.id not in answered),
            result=(writes or {}).get(ROOT) if rules.is_root else writes,
        )

    tasks = tuple(map(shown, in_start_order(blueprint, results)))
    return StateSnapshot(
        values=rules.visible_part(values),
        next=tuple(task.name for task in in_start_order(blueprint, waiting)),
        config=config,
        tasks=tasks,
        interrupts=tuple(question for task in tasks for question in task.interrupts),
    )


def listed_tasks(agenda: Agenda) -> list[TaskResult]:
    """A blank for each task that is due. As in LangGraph, waiting input is listed as START."""
    tasks = [TaskResult(name, slot) for name, slot, _ in tasks_due(agenda)]
    return tasks if agenda.input is MISSING else [TaskResult(START), *tasks]

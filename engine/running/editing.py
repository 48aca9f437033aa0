"""update_state: change a thread as if one of its nodes had just run."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from ..checkpoint.recorder import Recorder
from ..checkpoint.restoring import results_of
from ..checkpoint.subgraphs import graph_at
from ..config import RunnableConfig, address
from ..control import END, START, GraphInterrupt
from ..errors import InvalidUpdateError, warn
from ..structure.result import TaskResult
from ..structure.routing import Agenda, open_joins, reroute
from .resuming import find_checkpoint, restore
from .run import BEFORE_INPUT, Position, Run
from .task import RoutersTask


async def apply_update(run: Run, update: Any, as_node: str | None) -> RunnableConfig:
    """Add a checkpoint with the update in it, and return its config."""
    with run:
        run, position = await _open(run)
        if as_node == END and update is None:
            tasks, values = [], position.values
            agenda = Agenda((), open_joins(run.blueprint, position.agenda))
        else:
            tasks = [await _act_as_node(run, position, update, as_node)]
            assert tasks[0].preview is not None
            values, agenda = tasks[0].preview, reroute(run.blueprint, position.agenda, tasks[0])
        after = Position(values, agenda, position.step + 1)
        await run.save("update", after, tasks)
        return address(run.config["configurable"]["thread_id"], run.namespace, after.checkpoint)


async def _open(run: Run) -> tuple[Run, Position]:
    """The position that the config names, and a run of the graph or subgraph that it is in."""
    recorder = run.recorder
    assert recorder
    journal = recorder.journal
    await run.driver.block(journal.open)
    checkpoint = find_checkpoint(run, journal.thread)
    if checkpoint is None:  # on a new thread, the edit takes the place of the input
        recorder.shape()
        return run, Position(run.blueprint.state.start(), Agenda(), BEFORE_INPUT + 1)
    record = journal.thread.checkpoints[checkpoint]
    if "ns" in record:
        blueprint, codec = graph_at(journal.thread, run.blueprint, checkpoint)
        stamp = {"ns": record["ns"], "graph": record.get("graph")}
        recorder = Recorder(journal, blueprint, codec, stamp)
        run = replace(run, blueprint=blueprint, recorder=recorder, namespace=record["ns"])
    position = restore(recorder, checkpoint)
    position.resumed = None  # the edit replaces the open step, with all that was done of it
    return run, position


async def _act_as_node(
    run: Run, position: Position, update: Any, as_node: str | None
) -> TaskResult:
    """A task that returned `update`, with its routers asked."""
    steps = _steps_taken(run, position)
    last_step = [] if as_node else next(steps, [])
    name = as_node or _last_node(last_step, steps)
    if name != START and name not in run.blueprint.nodes:
        names = [START, *run.blueprint.nodes]
        raise InvalidUpdateError(f"There is no node {name!r}. Choose from {names}.")
    task = RoutersTask(replace(run, recorder=None), position, TaskResult(name))  # never saved alone
    task.accept(update)
    # Edges and routers are followed afresh, but no node is there to repeat its jump.
    pending = [to for each in last_step for to in each.goto if to in position.agenda.due]
    task.goto = task.goto or pending
    await task.perform()
    if task.status != "done":
        raise task.failure or GraphInterrupt(task.interrupts)
    return task


def _steps_taken(run: Run, position: Position) -> Iterator[list[TaskResult]]:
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

"""update_state: change a thread as if one of its nodes had just run."""

import warnings
from collections.abc import Iterator
from itertools import chain
from typing import Any

from .checkpoint.outcome import Outcome, read_step
from .checkpoint.recorder import Recorder
from .config import RunnableConfig, address
from .control import END, START
from .entry import find_checkpoint
from .errors import InvalidUpdateError
from .routing import Agenda, open_joins, reroute
from .run import Run
from .task import Task


async def apply_update(run: Run, values: Any, as_node: str | None) -> RunnableConfig:
    with run:
        assert run.recorder
        journal = run.recorder.journal
        await run.driver.block(journal.open)
        if checkpoint := find_checkpoint(run, run.recorder):
            if namespace := journal.thread.checkpoints[checkpoint].get("ns", ""):
                run.namespace = namespace
                run.graph, codec = run.graph.at(namespace)
                run.recorder = Recorder(journal, namespace, run.graph.state, codec)
            run.restore(run.recorder.restore(checkpoint))
        else:
            run.step = -1
            run.recorder.shape(run.graph.shape)

        tasks: list[Task] = []
        if as_node == END and values is None:
            run.agenda = Agenda([], open_joins(run.graph, run.agenda), [])
            run.fold(tasks)
        else:
            tasks = [await _act(run, run.recorder, values, as_node)]
            run.fold(tasks)
            run.agenda = reroute(run.graph, run.agenda, tasks[0])
        await run.checkpoint("update", tasks)
        return address(run.config["configurable"]["thread_id"], run.namespace, run.recorder.head)


async def _act(run: Run, recorder: Recorder, values: Any, as_node: str | None) -> Task:
    steps = _steps_taken(recorder)
    last = [] if as_node else next(steps, [])
    name = as_node or _last_node(last, steps)
    if name not in run.graph.nodes:
        raise InvalidUpdateError(f"There is no node {name!r}. Choose from {list(run.graph.nodes)}.")
    task = Task(run, run.graph.nodes[name])
    task.accept(values)
    # Edges and routers are followed afresh, but no node is there to repeat its jump.
    pending = [target for outcome in last for target in outcome.goto if target in run.agenda.due]
    task.goto = task.goto or pending
    await task.follow_branches(run.driver)
    task.status = "done"
    return task


def _steps_taken(recorder: Recorder) -> Iterator[list[Outcome]]:
    """The tasks of each step that really ran, newest first."""
    thread = recorder.journal.thread
    for record in thread.lineage(recorder.head):
        if record["source"] == "loop":
            yield read_step(thread, record["id"], recorder.codec)


def _last_node(last: list[Outcome], earlier: Iterator[list[Outcome]]) -> str:
    """As in LangGraph, a node that a Send reached does not count as having run last."""
    steps = ([task.name for task in step if not task.slot] for step in chain([last], earlier))
    names = next(filter(None, steps), [START])
    if len(names) > 1:
        raise InvalidUpdateError(f"{names} all ran last. Say which one writes: as_node=….")
    if last and all(task.slot for task in last):
        warnings.warn(
            f"update_state acts as {names[0]!r}, so its Sends may run again. Pass as_node=….",
            stacklevel=2,
        )
    return names[0]

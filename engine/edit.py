"""update_state: change a thread as if one of its nodes had just run."""

from typing import Any

from .checkpoint.outcome import Outcome, read_outcome
from .checkpoint.recorder import Recorder
from .config import RunnableConfig, address
from .control import END, START
from .entry import find_checkpoint
from .errors import InvalidUpdateError
from .routing import Agenda, route, spent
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
            journal.add(run.graph.shape)

        tasks: list[Task] = []
        if as_node == END and values is None:
            run.agenda = Agenda([], spent(run.graph, run.agenda), [])
            run.fold(tasks)
        else:
            tasks = [await _act(run, _last_tasks(run.recorder), values, as_node)]
            run.fold(tasks)
            run.agenda = route(run.graph, run.agenda, tasks, ran=False)
        await run.checkpoint("update", tasks)
        return address(run.config["configurable"]["thread_id"], run.namespace, run.recorder.head)


async def _act(run: Run, last: list[Outcome], values: Any, as_node: str | None) -> Task:
    nodes = run.graph.nodes
    names = [as_node] if as_node else sorted({outcome.name for outcome in last}) or [START]
    if len(names) > 1:
        raise InvalidUpdateError(f"{names} all ran last. Say which one writes: as_node=….")
    if names[0] not in nodes:
        raise InvalidUpdateError(f"There is no node {names[0]!r}. Choose from {list(nodes)}.")
    task = Task(run, nodes[names[0]])
    task.accept(values)
    if not (as_node or task.goto):
        # Edges and routers are followed afresh, but the node is not there to repeat its jump.
        task.goto = [target for outcome in last for target in outcome.goto]
    await task.follow_branches(run.driver)
    task.status = "done"
    return task


def _last_tasks(recorder: Recorder) -> list[Outcome]:
    thread = recorder.journal.thread
    for record in thread.lineage(recorder.head):
        if record.get("tasks"):
            return [read_outcome(entry, recorder.codec) for entry in thread.tasks_of(record["id"])]
    return []

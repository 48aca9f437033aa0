"""How a run stops before its end: at a breakpoint, or at a question that a task asked.

Nothing is saved here. A breakpoint lies at a checkpoint, and a task that asked has saved itself.
The step stays open, and resuming.py takes it up again.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..control import INTERRUPT, GraphInterrupt, Interrupt
from ..structure.result import TaskResult
from ..structure.routing import in_start_order
from .run import Position, Run


def is_breakpoint(nodes: frozenset[str], tasks: Sequence[TaskResult]) -> bool:
    return any(task.name in nodes for task in tasks)


async def pause(run: Run, position: Position, tasks: Sequence[TaskResult]) -> Any:
    """Return what the call returns: the state so far, with the questions that `tasks` asked."""
    for watcher in run.watchers:
        await watcher.run_pauses(run, position, tasks)
    questions = [each for task in in_start_order(run.blueprint, tasks) for each in task.interrupts]
    if run.parent:
        raise GraphInterrupt(questions)  # which pauses the task that called this subgraph
    output = run.output(with_finished(run, position, tasks) or position)
    return with_interrupts(output, questions) if questions else output


def with_finished(run: Run, position: Position, tasks: Sequence[TaskResult]) -> Position | None:
    """The position with the writes of the tasks that did finish, if any. It is only for show."""
    writes = [write for task in tasks if task.status == "done" for write in task.writes]
    if not writes:
        return None
    values = run.blueprint.state.fold(position.values, writes)
    return replace(position, values=values, has_output=True)


def with_interrupts(output: Any, questions: Sequence[Interrupt]) -> dict[str, Any]:
    return {**(output if isinstance(output, dict) else {}), INTERRUPT: questions}

"""How a run stops before its end: at a breakpoint, or at a question that a task asked.

No node is ever suspended, since a call stack cannot be saved. It is run again, and gets further:

1. The node calls `interrupt` (context.py), which is `ask` (questions.py) for the running task.
   That gives the question an id, finds no answer under it, and raises GraphInterrupt.
2. `Task.perform` catches it, and saves the task as paused, with the id. Its siblings run on, and
   each saves its own result. Nothing is folded and no checkpoint is made: the step stays open.
3. `pause`, below, returns the questions to the caller. It has nothing left to save.
4. A later call, with `Command(resume=…)`, restores the checkpoint and the saved tasks, and files
   the answer under the id that waits (resuming.py). All this is in `position.resumed`.
5. The loop plans the same step again. In `Task.recall`, a task that had finished takes its result,
   and the paused one its ids. Its node runs from the start, asks the same question, and
   now `ask` finds the answer.

A breakpoint is simpler. It lies at a checkpoint, so the next call just goes on from there.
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


async def pause(run: Run, position: Position, tasks: Sequence[TaskResult] = ()) -> Any:
    """What the call returns: the state so far, with the questions that the step's `tasks` asked.

    At a breakpoint there are no tasks.
    """
    if run.recorder and tasks and not run.parent:
        position.values = run.recorder.roll_back(position.values, tasks)
    for watcher in run.watchers:
        await watcher.run_pauses(run, position, tasks)
    questions = [each for task in in_start_order(run.blueprint, tasks) for each in task.interrupts]
    if run.parent:
        raise GraphInterrupt(questions)  # which pauses the task that called this subgraph
    shown = with_finished(run, position, tasks) or position
    if not questions:
        return run.output(shown)
    return with_interrupts(run.output(replace(shown, has_output=True)), questions)


def with_finished(run: Run, position: Position, tasks: Sequence[TaskResult]) -> Position | None:
    """The position with the writes of the tasks that did finish, if any. It is only for show."""
    writes = [write for task in tasks if task.status == "done" for write in task.writes]
    if not writes:
        return None
    values = run.blueprint.state.fold(position.values, writes)
    return replace(position, values=values, has_output=True)


def with_interrupts(output: Any, questions: Sequence[Interrupt]) -> dict[str, Any]:
    return {**(output if isinstance(output, dict) else {}), INTERRUPT: questions}

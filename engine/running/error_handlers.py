"""A node's `error_handler`, as a wrapper around its task's attempts and retries.

The handler's result takes the place of the node's. The task is then done and keeps its `error`,
which tells routing not to follow the node's edges: only a Command from the handler leads on.
"""

from functools import partial
from itertools import count
from typing import NamedTuple

from ..structure.node import Attempt, Function
from .task import Task, describe

# A handler numbers its tasks and subgraphs from here, so that none is taken for one of the node's.
_FIRST_CHILD = 1_000_000


class NodeError(NamedTuple):
    """Given to an error handler that has a parameter named `error`."""

    node: str
    error: BaseException


async def with_handler(handler: Function, task: Task, attempt: Attempt) -> None:
    """Attempt the task, and if it fails, call the handler with the same state."""
    earlier = task.position.resumed and task.position.resumed.results.get(task.key)
    if earlier and earlier.status == "paused" and earlier.error:
        # The handler asked a question. The node is not run again, and its error is now only text.
        task.error = earlier.error
        return await _handle(handler, task, RuntimeError(earlier.error))
    try:
        await attempt()
    except Exception as error:
        task.error, task.asked = describe(error), ()
        await _handle(handler, task, error)


async def _handle(handler: Function, task: Task, error: Exception) -> None:
    task.claimed, task.children = {}, count(_FIRST_CHILD)
    task.routes, task.choices, task.preview = (), (), None  # a router may be what failed
    if "error" in handler.parameters[1:]:
        handler = Function(partial(handler.code, error=NodeError(task.name, error)))
    await task.attempt(handler)
    if task.run.blueprint.state.validates:  # so that a bad write fails its own task
        task.run.blueprint.state.fold(task.position.values, task.writes)

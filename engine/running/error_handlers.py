"""A node's `error_handler`, as a wrapper around its task's attempts and retries.

The handler's result takes the place of the node's. The task is then done and keeps its `error`,
which tells routing not to follow the node's edges: only a Command from the handler leads on.
"""

from functools import partial
from typing import NamedTuple

from ..errors import ReplayError
from ..structure.node import Attempt, Function
from .task import Task, describe

_HANDLER_STARTS = {"kind": "error_handler"}  # an event, in the record of the node's failure


class NodeError(NamedTuple):
    """Given to an error handler that has a parameter named `error`."""

    node: str
    error: BaseException


async def with_handler(handler: Function, task: Task, attempt: Attempt) -> None:
    """Attempt the task, and if it fails, call the handler with the same state."""
    if text := _handled_error(task):  # the node is not run again, and its error is now only text
        task.error = text
        return await _handle(handler, task, RuntimeError(text))
    try:
        await attempt()
    except ReplayError:  # no failure of the node's own work
        raise
    except Exception as error:
        task.status, task.error, task.asked = "failed", describe(error), ()
        task.events.append(_HANDLER_STARTS)
        await task.save()  # now, since the handler may crash
        task.status, task.events, task.retries = "pending", [], 0
        await _handle(handler, task, error)


def _handled_error(task: Task) -> str | None:
    """The node's error, if an earlier run got as far as the handler."""
    if not (task.earlier and task.run.recorder):
        return None
    for record in task.run.recorder.journal.thread.progress[task.position.checkpoint or 0]:
        # In an older journal, the only sign is a pause that comes with an error.
        began = _HANDLER_STARTS in record.get("events", ()) or record.get("status") == "paused"
        if began and (record["node"], record.get("slot", "")) == task.key and record["error"]:
            return str(record["error"])
    return None


async def _handle(handler: Function, task: Task, error: Exception) -> None:
    task.reached = ()
    task.routes, task.choices, task.preview = (), (), None  # a router may be what failed
    if "error" in handler.parameters[1:]:
        handler = Function(partial(handler.code, error=NodeError(task.name, error)))
    await task.attempt(handler)
    if task.run.blueprint.state.validates:  # so that a bad write fails its own task
        task.run.blueprint.state.fold(task.position.values, task.writes)

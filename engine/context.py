"""What code inside a node can reach of the run around it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from .messages import BaseMessage

if TYPE_CHECKING:
    from .task import Task

Context = TypeVar("Context")
StreamWriter = Callable[[Any], None]

current: ContextVar["Task | None"] = ContextVar("steploop_task", default=None)


class Runtime(NamedTuple, Generic[Context]):
    """Given to a node or router that has a `runtime` parameter."""

    context: Context
    store: Any
    stream_writer: StreamWriter


def interrupt(value: Any) -> Any:
    """Pause the run with a question. On resuming, the node starts again and this gives the answer.

    A node's questions are matched to their answers by the order in which it asks them.
    """
    return _running("interrupt").ask(value)


def get_stream_writer() -> StreamWriter:
    """A function that sends any value to the `custom` stream at once."""
    return _running("get_stream_writer").write_custom


def get_config() -> dict[str, Any]:
    return _running("get_config").config


def get_runtime(context_schema: type[Context] | None = None) -> Runtime[Context]:
    """The running node's Runtime. The argument only informs type checkers."""
    return _running("get_runtime").runtime


def get_store() -> Any:
    """What the graph was given as `compile(store=…)`."""
    return _running("get_store").store


def _running(caller: str) -> "Task":
    if task := current.get():
        return task
    raise RuntimeError(f"{caller}() works only inside a running node, router or tool.")


# The hooks below do nothing outside a node, so a model client can call them anywhere.


def record_event(kind: str, **data: Any) -> None:
    """Attach an event to the running task's journal record. Values must be storable as state is."""
    if task := current.get():
        task.add_event({"kind": kind, **data})


def streams_messages() -> bool:
    """Whether someone is listening for model tokens, so that a model call should stream."""
    task = current.get()
    return bool(task and "messages" in task.run.audience.modes)


def emit_message(message: BaseMessage) -> None:
    """Send a chunk or a whole message to the `messages` stream."""
    if task := current.get():
        task.write_message(message)

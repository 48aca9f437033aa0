"""What code inside a node can reach of the run around it. Outside a node, the hooks do nothing."""

from contextvars import ContextVar
from typing import Any

from .messages import BaseMessage

current: ContextVar[Any] = ContextVar("steploop_task", default=None)


def record_event(kind: str, **data: Any) -> None:
    """Attach an event to the running task's journal record. Values must be storable as state is."""
    if task := current.get():
        task.events.append({"kind": kind, **data})


def streams_messages() -> bool:
    """Whether someone is listening for model tokens, so that a model call should stream."""
    task = current.get()
    return bool(task and task.streams("messages"))


def emit_message(message: BaseMessage) -> None:
    """Send a chunk or a whole message to the `messages` stream."""
    if task := current.get():
        task.emit_message(message)

"""What code inside a node can reach of the run around it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from .messages import BaseMessage

Context = TypeVar("Context")
StreamWriter = Callable[[Any], None]


class Runtime(NamedTuple, Generic[Context]):
    """Given to a node or router that has a `runtime` parameter."""

    context: Context
    store: Any
    stream_writer: StreamWriter

    def heartbeat(self) -> None:
        """Say that the node is still at work, which starts its `idle_timeout` afresh."""
        note_progress(is_heartbeat=True)


class RunningTask(Protocol):
    """What the functions below need of the task whose code is running (running/task.py)."""

    @property
    def config(self) -> dict[str, Any]: ...
    @property
    def runtime(self) -> Runtime[Any]: ...
    @property
    def streams_messages(self) -> bool: ...
    def ask(self, question: Any, key: str | None) -> Any: ...
    def add_event(self, event: dict[str, Any]) -> None: ...
    def write_message(self, message: BaseMessage, metadata: dict[str, Any]) -> None: ...


# A context variable follows the code into threads and asyncio tasks, so each sees its own task.
current: ContextVar[RunningTask | None] = ContextVar("steploop_task", default=None)
# One for each timeout around the running code. It is told whether the progress was a heartbeat.
progress_listeners: ContextVar[tuple[Callable[[bool], None], ...]] = ContextVar(
    "steploop_progress", default=()
)


def interrupt(value: Any, *, key: str | None = None) -> Any:
    """Pause the run with a question. On resuming, the node starts again and this gives the answer.

    The answer is to the question that was shown, so one that has changed is asked again. With a
    `key`, the answer holds whatever the question says by then. running/pausing.py tells the story.
    """
    return _running("interrupt").ask(value, key)


def get_stream_writer() -> StreamWriter:
    """A function that sends any value to the `custom` stream at once."""
    return _running("get_stream_writer").runtime.stream_writer


def get_config() -> dict[str, Any]:
    """The config of the call, with the running node's name and step in its metadata."""
    return _running("get_config").config


def get_runtime(context_schema: type[Context] | None = None) -> Runtime[Context]:
    """The running node's Runtime. The argument only informs type checkers."""
    return _running("get_runtime").runtime


def get_store() -> Any:
    """What the graph was given as `compile(store=…)`."""
    return _running("get_store").runtime.store


def _running(caller: str) -> RunningTask:
    if task := current.get():
        return task
    raise RuntimeError(f"{caller}() works only inside a running node, router or tool.")


# The hooks below do nothing outside a node, so a model client can call them anywhere.


def record_event(kind: str, **data: Any) -> None:
    """Attach an event to the running task's journal record. Values must be storable as state is."""
    if task := current.get():
        task.add_event({"kind": kind, **data})


def note_progress(is_heartbeat: bool = False) -> None:
    """Tell the timeouts around the running code that it is not stuck."""
    for listener in progress_listeners.get():
        listener(is_heartbeat)


def streams_messages() -> bool:
    """Whether someone is listening for model tokens, so that a model call should stream."""
    task = current.get()
    return bool(task and task.streams_messages)


def running_tags() -> list[str]:
    """The tags in the running node's config, which a model call inherits."""
    task = current.get()
    return task.config["tags"] if task else []


def emit_message(message: BaseMessage, metadata: dict[str, Any] | None = None) -> None:
    """Send a chunk or a message to the `messages` stream, with `metadata` added to the node's."""
    if task := current.get():
        task.write_message(message, metadata or {})

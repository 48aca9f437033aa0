"""What code inside a node can reach of the run around it, and who observes that code."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, cast

from .kernel.control import warn
from .kernel.task import current
from .run import Abandoned, FullTask, observers

Context = TypeVar("Context")
StreamWriter = Callable[[Any], None]
TAG_NOSTREAM = "nostream"  # keeps a model call out of the `messages` stream


class InjectedConfig:
    """Marks a tool's parameter as the run's config, which the model neither sees nor sets."""


RunnableConfig = Annotated[dict[str, Any], InjectedConfig]


class Runtime(NamedTuple, Generic[Context]):
    """Given to a node or router that has a `runtime` parameter."""

    context: Context
    store: Any
    stream_writer: StreamWriter

    def heartbeat(self) -> None:
        """Say that the node is still at work, which starts its `idle_timeout` afresh."""
        note_progress(is_heartbeat=True)


# One for each timeout around the running code. It is told whether the progress was a heartbeat.
progress_listeners: ContextVar[tuple[Callable[[bool], None], ...]] = ContextVar(
    "steploop_progress", default=()
)


def get_stream_writer() -> StreamWriter:
    """A function that sends any value to the `custom` stream at once."""
    return partial(write_custom, _running("get_stream_writer"))


def get_config() -> dict[str, Any]:
    """The config of the call, with the running node's name and step in its metadata."""
    return _running("get_config").config


def get_runtime(context_schema: type[Context] | None = None) -> Runtime[Context]:
    """The running node's Runtime. The argument only informs type checkers."""
    run = _running("get_runtime").run
    return Runtime(run.context, run.store, get_stream_writer())


def get_store() -> Any:
    """What the graph was given as `compile(store=…)`."""
    return _running("get_store").run.store


def _running(caller: str) -> FullTask:
    if task := running_task():
        return task
    raise RuntimeError(f"{caller}() works only inside a running node, router or tool.")


def write_custom(task: FullTask, chunk: Any) -> None:
    note_progress()
    if task.run.audience:
        task.run.audience.post("custom", chunk)


# The hooks below do nothing outside a node, so a model client can call them anywhere.


def running_task() -> FullTask | None:
    """The task whose code is running. One of the bare kernel has nothing to offer here."""
    return task if isinstance(task := current.get(), FullTask) else None


def record_event(kind: str, **data: Any) -> None:
    """Attach an event to the running task's journal record. Values must be storable as state is."""
    if task := running_task():
        note_progress()
        task.add_event({"kind": kind, **data})


def note_progress(is_heartbeat: bool = False) -> None:
    """Tell the timeouts around the running code that it is not stuck."""
    for listener in progress_listeners.get():
        listener(is_heartbeat)


def streams_messages() -> bool:
    """Whether someone is listening for model tokens, so that a model call should stream."""
    task = running_task()
    return bool(task and task.run.audience and "messages" in task.run.audience.modes)


_passed_down: ContextVar[tuple[str, ...]] = ContextVar("steploop_tags", default=())


@contextmanager
def passing_tags(config: Any) -> Iterator[None]:
    """Within this, every model call inherits the config's tags, such as `nostream`."""
    token = _passed_down.set((*_passed_down.get(), *tags_in(config)))
    try:
        yield
    finally:
        _passed_down.reset(token)


def inherited_tags() -> list[str]:
    """The tags of any node, tool or LangChain chain around the running code."""
    task, langchain = running_task(), sys.modules.get("langchain_core.runnables.config")
    chain = langchain and langchain.var_child_runnable_config.get()
    return [*tags_in(task and task.config), *_passed_down.get(), *tags_in(chain)]


def tags_in(config: Any) -> list[str]:
    tags = (config.get("tags") if isinstance(config, Mapping) else None) or ()
    return [tags] if isinstance(tags, str) else list(tags)


def is_private(tags: Collection[str]) -> bool:
    """Whether a call with these tags must be kept out of a graph's `messages` stream."""
    return TAG_NOSTREAM in tags or "langsmith:nostream" in tags


def emit_message(message: Any, metadata: dict[str, Any] | None = None) -> None:
    """Send a chunk or a message to the `messages` stream, with `metadata` added to the node's."""
    if task := running_task():
        write_message(task, message, metadata or {})


def write_message(task: FullTask, message: Any, metadata: dict[str, Any]) -> None:
    if task.run.lifetime.abandoned and task.run.lifetime.ended:
        raise Abandoned
    note_progress()
    if audience := task.run.audience:
        audience.streamed_ids.add(message.id)
        audience.post("messages", (message, task.config["metadata"] | metadata))


def warn_of_callbacks(callbacks: Any) -> None:
    """LangChain's callbacks are never called. A chain passes a manager, which may hold none."""
    if getattr(callbacks, "handlers", callbacks):
        warn("`callbacks` is ignored. Watch a run with stream(), or read its journal.")


Work = TypeVar("Work", bound=Callable[..., Any])


def observable(kind: str) -> Callable[[Work], Work]:
    """Make a function go through the observer of this kind, whenever there is one."""

    def decorate(work: Work) -> Work:
        @wraps(work)
        def observed(*arguments: Any) -> Any:
            observer = observers.get(kind)
            return observer(work, *arguments) if observer else work(*arguments)

        return cast(Work, observed)

    return decorate

"""`stream` and `astream`: who reads a run, how chunks reach them, and the usual modes' chunks."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from types import coroutine
from typing import Any, Literal, get_args

from ..context import inherited_tags, is_private
from ..kernel.control import INTERRUPT, START, Overwrite, Write, warn
from ..kernel.driver import Driver, Job
from ..kernel.loop import with_finished, with_interrupts
from ..kernel.routing import TaskResult
from ..kernel.run import Position, Tasks, Watcher
from ..kernel.state import shallow_copy
from ..messages import BaseMessage, add_messages, identified, messages_in
from ..run import FullRun
from .index import inside, path_of

StreamMode = Literal["values", "updates", "custom", "messages", "tasks", "checkpoints", "debug"]
MODES: tuple[str, ...] = get_args(StreamMode)


class Listener:
    """The reader of one `stream` call, with the modes that it asked for."""

    def __init__(self, mode: str | Sequence[str], subgraphs: bool, driver: Any) -> None:
        self.modes = {mode} if isinstance(mode, str) else set(mode)
        self.subgraphs = subgraphs
        self.driver = driver  # a StreamingDriver or an AsyncDriver
        self._names_mode = isinstance(mode, list)
        if unknown := self.modes.difference(MODES):
            raise ValueError(f"Unknown stream mode {unknown.pop()!r}. Choose from {MODES}.")
        if len(self.modes) > 1 and not self._names_mode:
            warn("Chunks name their mode only if stream_mode is a list.")

    def chunk(self, path: tuple[str, ...], mode: str, data: Any) -> Any:
        """The data in the shape that this reader expects."""
        if self.subgraphs:
            return (path, mode, data) if self._names_mode else (path, data)
        return (mode, data) if self._names_mode else data


class Audience:
    """A run's own listener, and those of the runs around it that asked for subgraphs."""

    def __init__(self, run: FullRun, own: Listener | None) -> None:
        outer = run.parent.run.audience if run.parent else None
        assert isinstance(outer, Audience | None)
        inherited = [each for each in outer.listeners if each.subgraphs] if outer else []
        # A graph that is called under `nostream` hides even the messages that its nodes return.
        self.is_private = bool(outer) and is_private([*run.config["tags"], *inherited_tags()])
        self.listeners: list[Listener] = [*inherited, own] if own else inherited
        self.modes = {mode for listener in self.listeners for mode in listener.modes}
        # Whether its own listener gets chunks from inside a node, while that node runs.
        self.is_live = own is not None and bool(
            own.subgraphs or own.modes & {"custom", "messages"} or run.blueprint.streams_eagerly
        )
        # The messages that have been streamed, so that none is sent again when a node returns it.
        self.streamed_ids: set[str | None] = outer.streamed_ids if outer and inherited else set()
        self._own = own
        self._held: deque[Any] = deque()  # posted while it is not live, for the next `emit`
        self._path = tuple(filter(None, _stream_path(run).split("|")))

    async def emit(self, mode: str, data: Any) -> None:
        """Send from the loop itself, which then waits for its own reader."""
        while self._own and self._held:
            await self._own.driver.emit(self._held.popleft())
        for listener in self.listeners:
            if mode in listener.modes:
                chunk = listener.chunk(self._path, mode, data)
                if listener is self._own:
                    await listener.driver.emit(chunk)
                else:
                    listener.driver.post(chunk)

    def post(self, mode: str, data: Any) -> None:
        """Send from inside a node. The loop, which is waiting for that node, passes it on."""
        for listener in self.listeners:
            if mode in listener.modes:
                chunk = listener.chunk(self._path, mode, data)
                if listener is self._own and not self.is_live:
                    self._held.append(chunk)
                else:
                    listener.driver.post(chunk)


def _stream_path(run: FullRun) -> str:
    """Its namespace. A subgraph that remembers goes by bare names, the same on every turn."""
    if run.remembers or not run.parent:
        return path_of(run.namespace)
    return inside(_stream_path(run.parent.run), run.namespace.rpartition("|")[2])


class StreamingDriver(Driver):
    """The driver of `stream`. It blocks as the kernel's does, but can also yield a chunk."""

    @coroutine
    def emit(self, chunk: Any) -> Generator[Any, None, None]:
        """Hand a chunk to the reader, and return when it asks for the next."""
        yield chunk  # the only place where a blocking run is suspended

    async def receive(self) -> Any:
        """Running nodes post their chunks among the tasks, so pass those on meanwhile."""
        while not isinstance(arrival := await super().receive(), TaskResult):
            await self.emit(arrival)
        return arrival

    def iterate(self, make: Job) -> Generator[Any, None, None]:
        """As `run_blocking`, but what `emit` yields comes out here."""
        yield from make().__await__()


class StateStream(Watcher[FullRun]):
    """Streams the state, each task's writes, and the messages among them."""

    def __init__(self, audience: Audience) -> None:
        self._audience = audience

    async def run_begins(self, run: FullRun, position: Position) -> None:
        if position.resumed:
            # An earlier run streamed these. The task that called this subgraph will return them.
            finished = [v for task in position.resumed.results.values() for _, v in task.writes]
            if run.parent and "messages" in self._audience.modes:
                earlier = (*messages_in(position.values), *messages_in(finished))
                self._audience.streamed_ids.update(message.id for message in earlier)
            await self._audience.emit("values", run.output(position.values))

    async def task_ends(self, run: FullRun, position: Position, task: TaskResult) -> None:
        if task.status != "done" or task.name == START:
            return
        if "messages" in self._audience.modes and not self._audience.is_private:
            for message in _new_messages(run, position, task, self._audience.streamed_ids):
                metadata = run.config_of(position, task)["metadata"]
                await self._audience.emit("messages", (message, metadata))
        if "updates" in self._audience.modes:
            name = f"__error_handler__{task.name}" if task.error else task.name
            chunk = {name: _update_chunk(run, position, task)}
            if task.recalled:
                chunk["__metadata__"] = {"cached": True}
            await self._audience.emit("updates", chunk)

    async def step_ends(
        self, run: FullRun, position: Position, tasks: Tasks, after: Position
    ) -> None:
        if "values" in self._audience.modes and run.changes_output(tasks):
            await self._audience.emit("values", run.output(after.values))

    async def run_pauses(self, run: FullRun, position: Position, tasks: Tasks) -> None:
        asking = [task for task in tasks if task.interrupts]
        for task in asking:
            output = run.output(position.values)
            await self._audience.emit("updates", {INTERRUPT: task.interrupts})
            await self._audience.emit("values", with_interrupts(output, task.interrupts))
        if run.parent:  # the rest is for the outermost graph to say
            return
        if not asking:
            await self._audience.emit("updates", {INTERRUPT: ()})
        if "values" in self._audience.modes and (shown := with_finished(run, position, tasks)):
            await self._audience.emit("values", run.output(shown))


def _update_chunk(run: FullRun, position: Position, task: TaskResult) -> Any:
    """A task's writes as the `updates` stream shows them."""
    if isinstance(run.output_keys, str):
        values = [value for key, value in as_returned(run, task) if key == run.output_keys]
        return values if len(values) > 1 else next(iter(values), None)
    writes = [write for write in as_returned(run, task) if write[0] in run.output_keys]
    update = dict(writes)
    if len(update) == len(writes):
        return update or None
    if task.name not in run.blueprint.subgraphs:  # several Commands wrote one key
        return [{key: value} for key, value in writes]
    # A subgraph's update is always a dict. Where no one write can stand for several, as with the
    # user's own reducer, it shows the value that they lead to, as LangGraph does.
    keys, folded = [key for key, _ in writes], run.blueprint.state.fold(position.values, writes)
    return {key: folded[key] if keys.count(key) > 1 else value for key, value in update.items()}


def as_returned(run: FullRun, task: TaskResult) -> list[Write]:
    """A task's writes in the form that its node gave them, but with the ids of new messages."""
    chats = _chats(run)
    return [
        (key, _with_ids_of(written, given) if key in chats else shallow_copy(given))
        for (key, given), (_, written) in zip(
            task.returned or task.writes, task.writes, strict=True
        )
    ]


def _chats(run: FullRun) -> set[str]:
    """The keys that hold a list of messages."""
    return {name for name, key in run.blueprint.state.keys.items() if key.reducer is add_messages}


def _with_ids_of(messages: Any, given: Any) -> Any:
    """What a node gave for a chat, once it has become `messages`. A dict stays a dict."""
    if isinstance(given, Overwrite):
        return Overwrite(_with_ids_of(messages.value, given.value))
    if not isinstance(given, list):
        return _with_ids_of(messages, [given])[0]
    return [
        {**item, "id": message.id} if isinstance(item, Mapping) else message
        for item, message in zip(given, messages, strict=True)
    ]


def _new_messages(
    run: FullRun, position: Position, task: TaskResult, streamed_ids: set[str | None]
) -> Iterator[BaseMessage]:
    """The message objects that a node returned, but was not given and did not stream."""
    returned: list[BaseMessage] = []
    for (key, given), (_, written) in zip(task.returned, task.writes, strict=False):
        if isinstance(run.output_keys, str) and key != run.output_keys:
            continue  # such as what an entrypoint saves for its next call
        if key in _chats(run) and not isinstance(given, Overwrite):
            items = zip(given if isinstance(given, list) else [given], written, strict=True)
            given = [message for item, message in items if isinstance(item, BaseMessage)]
        returned += messages_in([given])
    if not returned:
        return
    received = [*messages_in(position.values), *messages_in(task.arg)]
    known = {message.id or id(message) for message in received}  # outside a chat, some have no id
    for message in returned:
        if (message.id or id(message)) not in known and identified(message).id not in streamed_ids:
            streamed_ids.add(message.id)
            yield message

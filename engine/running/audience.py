"""Who reads a run's stream, and how a chunk reaches them. streams.py makes the chunks."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Literal, get_args

from ..errors import warn
from .driver import Driver

StreamMode = Literal["values", "updates", "custom", "messages", "tasks", "checkpoints", "debug"]
MODES: tuple[str, ...] = get_args(StreamMode)


class Listener:
    """The reader of one `stream` call, with the modes that it asked for."""

    def __init__(self, mode: str | Sequence[str], subgraphs: bool, driver: Driver) -> None:
        self.modes = {mode} if isinstance(mode, str) else set(mode)
        self.subgraphs = subgraphs
        self.driver = driver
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

    def __init__(self, own: Listener | None, outer: "Audience | None", namespace: str) -> None:
        inherited = [each for each in outer.listeners if each.subgraphs] if outer else []
        self.listeners: list[Listener] = [*inherited, own] if own else inherited
        self.modes = {mode for listener in self.listeners for mode in listener.modes}
        # Whether its own listener gets chunks from inside a node, while that node runs.
        self.is_live = bool(own and (own.subgraphs or own.modes & {"custom", "messages"}))
        # The messages that have been streamed, so that none is sent again when a node returns it.
        self.streamed_ids: set[str | None] = outer.streamed_ids if outer and inherited else set()
        self._own = own
        self._held: deque[Any] = deque()  # posted while it is not live, for the next `emit`
        self._path = tuple(namespace.split("|")) if namespace else ()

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

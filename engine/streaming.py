"""Who hears a run's events, and in what shape."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, get_args

from .driver import Driver

StreamMode = Literal["values", "updates", "custom", "messages"]
MODES: tuple[str, ...] = get_args(StreamMode)


class Listener:
    """The reader of one `stream` call."""

    def __init__(self, mode: str | Sequence[str], subgraphs: bool, driver: Driver) -> None:
        self.names_mode = isinstance(mode, list)
        self.modes = {mode} if isinstance(mode, str) else set(mode)
        self.subgraphs = subgraphs
        self.driver = driver
        if unknown := self.modes.difference(MODES):
            raise ValueError(f"Unknown stream mode {unknown.pop()!r}. Choose from {MODES}.")
        if len(self.modes) > 1 and not self.names_mode:
            warnings.warn("Chunks name their mode only if stream_mode is a list.", stacklevel=3)

    def chunk(self, path: tuple[str, ...], mode: str, data: Any) -> Any:
        if self.subgraphs:
            return (path, mode, data) if self.names_mode else (path, data)
        return (mode, data) if self.names_mode else data


class Audience:
    """A run's own listener, and those of the runs around it that asked for subgraphs."""

    def __init__(self, own: Listener | None, outer: "Audience | None", namespace: str) -> None:
        inherited = [each for each in outer.listeners if each.subgraphs] if outer else []
        self.own = own
        self.listeners: list[Listener] = [*inherited, own] if own else inherited
        self.modes = {mode for listener in self.listeners for mode in listener.modes}
        self.path = tuple(namespace.split("|")) if namespace else ()
        self.heard: set[str | None] = outer.heard if outer and inherited else set()  # message ids
        # Chunks made inside a node reach a blocking reader only if the node runs elsewhere.
        self.live = bool(own and (own.subgraphs or own.modes & {"custom", "messages"}))

    async def emit(self, mode: str, data: Any) -> None:
        """Send from the loop itself, which then waits for its own reader."""
        for listener in self.listeners:
            if mode in listener.modes:
                chunk = listener.chunk(self.path, mode, data)
                if listener is self.own:
                    await listener.driver.emit(chunk)
                else:
                    listener.driver.post(chunk)

    def post(self, mode: str, data: Any) -> None:
        """Send from inside a node."""
        for listener in self.listeners:
            if mode in listener.modes:
                listener.driver.post(listener.chunk(self.path, mode, data))

"""What a run can raise."""

from typing import Any


class GraphRecursionError(RecursionError):
    """The run used all its steps. `state` is where it stood; a saved thread can resume."""

    def __init__(self, message: str, state: Any = None) -> None:
        super().__init__(message)
        self.state = state


class InvalidUpdateError(Exception):
    """A write cannot be applied to the state."""


class EmptyInputError(Exception):
    """The input was None, and there is no saved run to resume."""


class UnstorableValueError(TypeError):
    """A value would not come back from the journal as it went in."""


class JournalError(Exception):
    """A thread's journal cannot be read or written."""


class ThreadBusyError(JournalError):
    """Another run holds the thread."""

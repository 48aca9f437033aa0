"""What a run can raise, and how it warns."""

import sys
import warnings
from typing import Any

# The start of our modules' names. A copy of engine/ may go by any name.
_OWN_MODULES = "steploop." if __name__.startswith("steploop.") else f"{__package__}."


def warn(message: str) -> None:
    """Warn at the user's line that led here, however many of our own calls lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class GraphRecursionError(RecursionError):
    """The run used all its steps. `state` is where it stood; a saved thread can resume."""

    def __init__(self, message: str, state: Any = None) -> None:
        super().__init__(message)
        self.state = state


class NodeTimeoutError(Exception):
    """An attempt took longer than its `timeout`. `kind` says which limit it broke: run or idle.

    It is no TimeoutError, since a RetryPolicy would by default not try again after one.
    """

    def __init__(
        self,
        node: str,
        elapsed: float = 0.0,
        kind: str = "run",
        run_timeout: float | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        super().__init__(node)
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.run_timeout, self.idle_timeout = run_timeout, idle_timeout
        self.timeout = run_timeout if kind == "run" else idle_timeout

    def __str__(self) -> str:
        return f"{self.node!r} was stopped by its {self.kind} timeout of {self.timeout} s."


class InvalidUpdateError(Exception):
    """A write cannot be applied to the state."""


class EmptyInputError(Exception):
    """The input was None, and there is no saved run to resume."""


class ReplayError(RuntimeError):
    """Resumed code did not repeat what it had asked or called. Going on accepts the change."""


class UnstorableValueError(TypeError):
    """A value would not come back from the journal as it went in."""


class JournalError(Exception):
    """A thread's journal cannot be read or written."""


class ThreadBusyError(JournalError):
    """Another run holds the thread."""


class NotOffered:
    """Stands for an attribute that users may look for, and tells them what to use in its place."""

    def __init__(self, advice: str) -> None:
        self._advice = advice

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        # With no `name`, Python does not go on to suggest another attribute that is not offered.
        raise AttributeError(f"{owner.__name__} does not offer this. {self._advice}", name=None)

"""The words that all files share: the values that steer a run, its errors, and its config."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Final, Generic, Self, TypeVar, dataclass_transform

START: Final = "__start__"
END: Final = "__end__"
INTERRUPT: Final = "__interrupt__"  # the key under which a paused call returns its questions

Destination = TypeVar("Destination")


class Missing(Enum):
    """No value, in places where None is a value."""

    MISSING = "missing"


MISSING: Final = Missing.MISSING


@dataclass_transform(kw_only_default=True)
class Struct:
    """A class of named fields, given by keyword. Unlike a dataclass, it takes no time to define."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)


@dataclass(frozen=True)
class Send:
    """Run `node` in the next step with `arg` in place of the state."""

    node: str
    arg: Any


Target = str | Send  # what an edge, a router or a Command leads to
Write = tuple[str, Any]  # a key of the state, and the value that is written to it


def node_of(target: Target) -> str:
    return target.node if isinstance(target, Send) else target


@dataclass(frozen=True, kw_only=True)
class Command(Generic[Destination]):
    """From a node: a write and a jump in one. As input: also the answer to an `interrupt`."""

    PARENT: ClassVar[str] = "__parent__"

    graph: str | None = None
    update: Any = None
    resume: Any = MISSING
    goto: Target | Sequence[Target] = ()

    @property
    def targets(self) -> list[Target]:
        return [self.goto] if isinstance(self.goto, str | Send) else list(self.goto or ())


@dataclass
class Overwrite:
    """A write that replaces a key's value and skips its reducer."""

    value: Any


@dataclass(frozen=True)
class Interrupt:
    """A question that a paused run waits on."""

    value: Any
    id: str = ""


class GraphInterrupt(BaseException):
    """A pause on its way out of a node. It is no Exception, so `except Exception` lets it by."""

    def __init__(self, interrupts: Sequence[Interrupt] = ()) -> None:
        super().__init__(interrupts)
        self.interrupts = tuple(interrupts)


# Errors and warnings


class GraphRecursionError(RecursionError):
    """The run used all its steps. `state` is where it stood; a saved thread can resume."""

    def __init__(self, message: str, state: Any = None) -> None:
        super().__init__(message)
        self.state = state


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


# The start of our modules' names. A copy may go by any name, and a package around it may add its.
own_modules: tuple[str, ...] = ("steploop.", f"{__package__}.")


def warn(message: str) -> None:
    """Warn at the user's line that led here, however many of our own calls lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(own_modules):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


# The config: what a call passes beside its input

Config = Mapping[str, Any] | None
DEFAULT_CONFIG = {"recursion_limit": 25}
_LIMITS = ("recursion_limit", "max_concurrency")
_TOP_LEVEL = (*_LIMITS, "callbacks", "run_id", "run_name")


def merge(*layers: Config) -> dict[str, Any]:
    """One config from several, of which the later win.

    A key that is no config key, such as `thread_id`, goes into `configurable`.
    """
    merged: dict[str, Any] = {"configurable": {}, "metadata": {}, "tags": []}
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise TypeError(
                f"The config must be a dict such as {{'configurable': {{'thread_id': '1'}}}}, "
                f"not {layer!r}."
            )
        for key, value in (layer or {}).items():
            if value is None:
                continue
            if key in _LIMITS and not (isinstance(value, int | float) and value >= 1):
                raise ValueError(f"{key} must be a number of 1 or more, not {value!r}.")
            if key in _TOP_LEVEL:
                merged[key] = value
            elif key == "tags":
                merged[key] = list(dict.fromkeys([*merged[key], *value]))
            elif key in ("configurable", "metadata"):
                merged[key].update(value)
            else:
                merged["configurable"][key] = value
    return merged


def thread_of(config: Mapping[str, Any]) -> str:
    """The id of the thread that a merged config names."""
    thread_id = config["configurable"].get("thread_id")
    if thread_id is None:
        raise ValueError(
            "A graph with a checkpointer needs a thread. "
            "Pass config={'configurable': {'thread_id': 'any name'}}."
        )
    return str(thread_id)

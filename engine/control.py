"""The values with which nodes, routers and callers steer a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Final, Generic, NamedTuple, TypeVar

START: Final = "__start__"
END: Final = "__end__"
INTERRUPT: Final = "__interrupt__"

Destination = TypeVar("Destination")


class Missing(Enum):
    """No value, in places where None is a value."""

    MISSING = "missing"


MISSING: Final = Missing.MISSING


@dataclass(frozen=True)
class Send:
    """Run `node` in the next step with `arg` in place of the state."""

    node: str
    arg: Any


Target = str | Send
Write = tuple[str, Any]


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


# These three unwind a node. They derive from BaseException, so `except Exception` lets them by.


class GraphInterrupt(BaseException):
    """A pause on its way out. At a static breakpoint it carries no questions."""

    def __init__(self, interrupts: Sequence[Interrupt] = ()) -> None:
        super().__init__(interrupts)
        self.interrupts = tuple(interrupts)


class ParentCommand(BaseException):
    """A subgraph's Command on its way to the graph around it."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)
        self.command = command


class Abandoned(BaseException):
    """Stops a subgraph or a model's reply that goes on in a thread after its caller has gone."""


_LASTING_ERRORS = (
    *(ArithmeticError, ImportError, LookupError, NameError, OSError, ReferenceError),
    *(RuntimeError, StopAsyncIteration, StopIteration, SyntaxError, TypeError, ValueError),
)


def is_transient(error: Exception) -> bool:
    """Whether trying again can help: lost connections, HTTP 5xx, and errors we know nothing of."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(status, int):
        return status >= 500
    return isinstance(error, ConnectionError) or not isinstance(error, _LASTING_ERRORS)


class RetryPolicy(NamedTuple):
    """When to run a failed node again, and how many seconds to wait first."""

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = (
        is_transient
    )

    def covers(self, error: Exception) -> bool:
        if isinstance(self.retry_on, type):
            return isinstance(error, self.retry_on)
        if isinstance(self.retry_on, Sequence):
            return isinstance(error, tuple(self.retry_on))
        return self.retry_on(error)

    def delay(self, retries: int) -> float:
        import random

        seconds = self.initial_interval * self.backoff_factor ** min(retries, 100)
        return min(seconds, self.max_interval) + (random.random() if self.jitter else 0)

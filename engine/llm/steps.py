"""The language between the core and its drivers.

The core does no I/O. It is made of generators that yield a step and are sent its answer, or have
a `ModelError` thrown in. So every decision is written once, for both sync and async callers.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from .chunks import AIMessageChunk
from .errors import ModelError

T = TypeVar("T")


@dataclass
class Send:
    """POST `content`, or GET if it is None. The answer is the status and the headers."""

    url: str
    content: bytes | None
    deadline: float  # on the clock of time.monotonic


@dataclass
class Read:
    """The answer is the next piece of the response's body, or b"" at its end."""

    deadline: float


@dataclass
class Wait:
    seconds: float


Step: TypeAlias = Send | Read | Wait | AIMessageChunk  # a chunk goes to the caller
Steps: TypeAlias = Generator[Step, Any, T]


class Job(Generic[T]):
    """Iterate over it for the steps, set `answer` after each, and find `result` at the end."""

    result: T

    def __init__(self, steps: Steps[T]) -> None:
        self.steps = steps
        self.answer: Any = None

    def __iter__(self) -> Iterator[Step]:
        while True:
            answer, self.answer = self.answer, None
            try:
                failed = isinstance(answer, ModelError)
                yield self.steps.throw(answer) if failed else self.steps.send(answer)
            except StopIteration as end:
                self.result = end.value
                return

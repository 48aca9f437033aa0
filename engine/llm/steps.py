"""How the client's logic asks for input and output without doing any.

The logic is written as generators. One yields a step, such as "read the next bytes", and is sent
the answer, or has a `ModelError` thrown in. transport.py carries the steps out, in one way that
blocks and one that awaits. So `invoke` and `ainvoke` share every decision.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from .chunks import AIMessageChunk
from .errors import ModelError

T = TypeVar("T")


@dataclass
class SendRequest:
    """A step: POST `content`, or GET if it is None. The answer is the status and the headers."""

    url: str
    content: bytes | None
    deadline: float  # on the clock of time.monotonic


@dataclass
class ReadBody:
    """A step whose answer is the next piece of the response's body, or b"" at its end."""

    deadline: float


@dataclass
class Wait:
    """A step: pause before a retry."""

    seconds: float


ClientStep: TypeAlias = SendRequest | ReadBody | Wait | AIMessageChunk  # a chunk goes to the caller
Steps: TypeAlias = Generator[ClientStep, Any, T]


class Stepper(Generic[T]):
    """Lets a `for` loop run a generator of steps.

    Set `answer` after each step, and find the generator's `result` when the loop has ended.
    """

    result: T

    def __init__(self, steps: Steps[T]) -> None:
        self.steps = steps
        self.answer: Any = None

    def __iter__(self) -> Iterator[ClientStep]:
        while True:
            answer, self.answer = self.answer, None
            try:
                failed = isinstance(answer, ModelError)
                yield self.steps.throw(answer) if failed else self.steps.send(answer)
            except StopIteration as end:
                self.result = end.value
                return

"""TaskResult: what one task did. Routing reads it, and the journal keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..control import MISSING, Interrupt, Target, Write
from .state import Values

TaskKey = tuple[str, str]


@dataclass(eq=False, repr=False)
class TaskResult:
    """What one task did: its writes, where they lead, and its status.

    A task is one run of one node. `slot` tells apart the tasks of one node in one step: it is a
    Send's number, to which a subtask (running/subtasks.py) adds its own, which begins with "p".
    """

    name: str
    slot: str = ""
    arg: Any = MISSING  # what a Send gave it in place of the state
    status: Literal["pending", "done", "paused", "failed"] = "pending"
    writes: Sequence[Write] = ()
    goto: Sequence[Target] = ()  # where its Commands lead
    routes: Sequence[Target] = ()  # where its routers lead
    preview: Values | None = None  # the state with its writes alone, as its routers saw it

    # If it paused or failed
    asked: Sequence[str] = ()  # the ids of its own questions, in order
    interrupts: Sequence[Interrupt] = ()  # what it waits on, a subgraph's questions included
    failure: BaseException | None = None
    error: str | None = None  # the failure as text, which is all that the journal keeps of it
    # A task that is done and has an `error` was rescued by its node's error handler.

    # For the journal, streams and narration
    retries: int = 0
    seconds: float = 0.0
    events: list[dict[str, Any]] = field(default_factory=list)  # from `record_event`
    record_id: int | None = None  # of its own record, if it was saved ahead of its step
    recalled: bool = False  # an earlier run finished it
    returned: Sequence[Write] = ()  # its writes as given, before any became messages
    choices: Sequence[Any] = ()  # what each of its routers returned

    @property
    def key(self) -> TaskKey:
        """What tells it apart from the other tasks of its step."""
        return self.name, self.slot

    @property
    def is_subtask(self) -> bool:
        """Whether it is a call that a node made, of a tool or a `@task`."""
        return "p" in self.slot

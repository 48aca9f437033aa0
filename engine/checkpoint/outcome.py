"""What is known of a task: the part of it that the journal keeps."""

from collections.abc import Sequence
from typing import Any, Literal

from ..control import Interrupt, Target, Write
from .codec import Codec
from .records import Record
from .thread import Thread


class Outcome:
    """The defaults stand on the class, because a task is made at every step."""

    name: str
    slot = ""  # a Send's number; a part (parts.py) adds its own, as in "3p0.1"
    status: Literal["pending", "done", "paused", "failed"] = "pending"
    writes: Sequence[Write] = ()
    goto: Sequence[Target] = ()  # from its Commands
    routes: Sequence[Target] = ()  # from its routers
    asked: Sequence[str] = ()  # the ids of its own questions, in order
    interrupts: Sequence[Interrupt] = ()  # what it waits on, a subgraph's questions included
    error: str | None = None
    retries = 0
    seconds = 0.0
    events: list[dict[str, Any]]
    record_id: int | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.slot

    @property
    def is_part(self) -> bool:
        return "p" in self.slot

    def namespace_under(self, namespace: str, checkpoint: int) -> str:
        """Where this task's subgraph keeps its checkpoints, as in `outer:4|inner:9.0`."""
        step = f"{self.name}:{checkpoint}.{self.slot}".removesuffix(".")
        return f"{namespace}|{step}" if namespace else step


def read_outcome(entry: Record, codec: Codec) -> Outcome:
    """Decode a task's entry, whose references are filled in. Its events are left out."""
    outcome = Outcome()
    outcome.name, outcome.slot = entry["node"], entry.get("slot", "")
    outcome.status, outcome.error = entry.get("status", "done"), entry.get("error")
    outcome.writes = [(key, codec.decode(value)) for key, value in entry.get("writes", ())]
    outcome.goto = codec.decode(entry.get("goto", []))
    outcome.routes = codec.decode(entry.get("routes", []))
    outcome.asked = entry.get("asked", ())
    outcome.interrupts = tuple(
        Interrupt(codec.decode(each["value"]), each["id"]) for each in entry.get("interrupts", ())
    )
    outcome.record_id = entry.get("id")
    return outcome


def read_step(thread: Thread, checkpoint: int, codec: Codec) -> list[Outcome]:
    """The tasks whose writes made a checkpoint."""
    return [read_outcome(entry, codec) for entry in thread.tasks_of(checkpoint)]

"""What happened in a thread, as one flat list of Steps. reader.py is the way in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .index import ThreadIndex
from .namespaces import path_of
from .records import Json, Record, node_names
from .untagged import plain


class Change(NamedTuple):
    """What a step did to one key.

    `how` is set, add, keep or drop; or wrote, for a value that a reducer has yet to take in.
    """

    key: str
    how: str
    value: Any


@dataclass
class Step:
    """One run of one node, or something done to the thread from outside."""

    id: int  # of the record that tells of it
    step: int
    kind: str  # node, part (a subtask, such as one tool call), input, command, update or fork
    at: float
    parent: int | None  # the checkpoint that it began from
    checkpoint: int | None  # the one that holds its result, once there is one
    subgraph: str = ""  # such as outer|inner
    node: str | None = None
    status: str = "done"  # or paused, or failed
    superseded: bool = False  # the thread went back and took another branch
    seconds: float = 0.0
    retries: int = 0
    error: str | None = None
    questions: dict[str, Any] = field(default_factory=dict)  # by the id of the interrupt
    answers: dict[str, Any] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    next: list[str] = field(default_factory=list)  # the nodes that it led to

    @property
    def name(self) -> str:
        own = f"({self.kind})" if self.node is None else self.node
        return " › ".join([*filter(None, self.subgraph.split("|")), own])


def read_steps(thread: ThreadIndex, records: list[Record]) -> list[Step]:
    folded_into = {
        task: record["id"]
        for record in thread.checkpoints.values()
        for task in record.get("tasks", ())
        if type(task) is int
    }
    current = {record["id"] for record in thread.lineage(thread.heads.get(""))}
    steps = []
    for record in _without_copies(thread, records):
        if record["type"] == "checkpoint":
            step = _from_checkpoint(thread, record)
        else:
            step = _from_progress(thread, record, folded_into.get(record["id"]))
        step.superseded = not step.subgraph and (step.checkpoint or step.parent) not in current
        steps.append(step)
    return steps


def details_of(record: Record) -> Record:
    """Where a step's details are. A task that ran alone has them inside its checkpoint."""
    return record["tasks"][0] if record.get("tasks") else record


def _without_copies(thread: ThreadIndex, records: list[Record]) -> Iterator[Record]:
    """The records that tell of something new. A fork repeats those of the step that it copies."""
    seen = set()
    for record in records:
        if record["type"] == "checkpoint":
            if not any(type(task) is int for task in record.get("tasks", ())):
                yield record
        elif "checkpoint" in record:
            fingerprint = tuple(record.get(key) for key in ("at", "node", "slot", "seconds"))
            if (
                fingerprint not in seen
                or thread.checkpoints[record["checkpoint"]]["source"] != "fork"
            ):
                yield record
            seen.add(fingerprint)


def _from_checkpoint(thread: ThreadIndex, record: Record) -> Step:
    kind = "node" if record["source"] == "loop" else record["source"]
    step = Step(record["id"], record["step"], kind, record["at"], record["parent"], record["id"])
    _fill(step, details_of(record), record)
    waiting = node_names(thread.checkpoints.get(record["parent"], {}).get("deferred", []))
    due = node_names([*record["next"], *record.get("deferred", ())])
    step.next = [name for name in due if name not in waiting]
    for key, change in record.get("changes", {}).items():
        step.changes += _spelled_out(key, change)
    return step


def _from_progress(thread: ThreadIndex, record: Record, checkpoint: int | None) -> Step:
    base = thread.checkpoints[record["checkpoint"]]
    kind = "part" if "p" in record.get("slot", "") else "node"
    kind = "command" if record["type"] == "command" else kind
    step = Step(record["id"], base["step"] + 1, kind, record["at"], base["id"], checkpoint)
    _fill(step, record, base)
    step.next = node_names([*record.get("goto", ()), *record.get("routes", ())])
    writes = thread.expand(record.get("writes", []), base["id"])
    step.changes = [Change(key, "wrote", plain(value)) for key, value in writes]
    return step


def _fill(step: Step, entry: Record, checkpoint: Record) -> None:
    step.subgraph = re.sub(r"(\+\d+)+(?=\||$)", "", path_of(checkpoint.get("ns", "")))
    step.node, step.status = entry.get("node"), entry.get("status", "done")
    step.seconds, step.retries = entry.get("seconds", 0.0), entry.get("retries", 0)
    step.error, step.answers = entry.get("error"), plain(entry.get("answers", {}))
    step.questions = {each["id"]: plain(each["value"]) for each in entry.get("interrupts", ())}


def _spelled_out(key: str, change: Json) -> Iterator[Change]:
    for how in ("set", "add", "drop"):
        if how in change:
            yield Change(key, how, plain(change[how]))
    if "keys" in change:
        yield Change(key, "keep", change["keys"])
    for part in change.get("parts", ()):
        if type(part) is list:
            yield Change(key, "keep", f"[{part[0]}:{part[1]}]")
        else:
            yield Change(key, "add", plain(part["add"]))
    for name, edit in change.get("edit", {}).items():
        yield from _spelled_out(f"{key}.{name}", edit)

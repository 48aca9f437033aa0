"""What happened in a thread, as one flat list. The report and `steploop history` both show it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from ....engine.checkpoint.namespaces import path_of
from ....engine.checkpoint.records import Json, Record
from ....engine.messages import MESSAGE_TYPES
from .replay import Replay, as_text, plain

SIGNS = {"set": "=", "add": "+", "keep": "keeps", "drop": "-", "wrote": "<-"}
SELF_EVIDENT = ("type", "content", "action", "reason")  # of a message or a decision
MOST_ITEMS, MOST_CHARACTERS = 10, 200  # of a value in a gist
BOOKKEEPING = ("id", "tool_call_id", "response_metadata", "usage_metadata")  # of a message


class Change(NamedTuple):
    """`how` is set, add, keep or drop; or wrote, for a value that a reducer has yet to take in."""

    key: str
    how: str
    value: Any


@dataclass
class Step:
    """One run of one node, or something done to the thread from outside."""

    id: int  # of the record that tells of it
    step: int
    kind: str  # node, part (of a node, such as one tool call), input, command, update or fork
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

    @property
    def remarks(self) -> list[str]:
        """Whatever sets it apart from an ordinary step."""
        remarks = [self.kind] if self.kind != "node" and self.node is not None else []
        remarks += [self.status] if self.status != "done" else []
        remarks += [f"retried {self.retries}×"] if self.retries else []
        return [*remarks, "superseded"] if self.superseded else remarks

    @property
    def gist(self) -> str:
        if self.kind == "fork":
            return f"back to checkpoint {self.parent}"
        parts = [f"asks {_sketch(value)}" for value in self.questions.values()]
        parts += [f"answers {_sketch(value)}" for value in self.answers.values()]
        # A line has little room, and what was appended, such as a message, tells the most.
        changes = sorted(self.changes, key=lambda change: change.how != "add")
        parts += [f"{key} {SIGNS[how]} {_sketch(value)}" for key, how, value in changes]
        return self.error or "; ".join(parts)


def read_steps(thread: Replay) -> list[Step]:
    """In the order of the journal, so a subgraph's steps come before the node that ran it."""
    folded_into = {
        task: record["id"]
        for record in thread.checkpoints.values()
        for task in record.get("tasks", ())
        if type(task) is int
    }
    current = {record["id"] for record in thread.lineage(thread.head)}
    steps = []
    for record in _without_copies(thread):
        if record["type"] == "checkpoint":
            step = _from_checkpoint(thread, record)
        else:
            step = _from_progress(thread, record, folded_into.get(record["id"]))
        step.superseded = not step.subgraph and (step.checkpoint or step.parent) not in current
        steps.append(step)
    return steps


def entry_of(record: Record) -> Record:
    """Where a step's details are. A task that ran alone has them inside its checkpoint."""
    return record["tasks"][0] if record.get("tasks") else record


def due_nodes(record: Record) -> list[str]:
    return _names([*record["next"], *record.get("deferred", ())])


def _without_copies(thread: Replay) -> Iterator[Record]:
    """The records that tell of something new. A fork repeats those of the step that it copies."""
    seen = set()
    for record in thread.records:
        if record["type"] == "checkpoint":
            if not any(type(task) is int for task in record.get("tasks", ())):
                yield record
        elif "checkpoint" in record:
            mark = tuple(record.get(key) for key in ("at", "node", "slot", "seconds"))
            if mark not in seen or thread.checkpoints[record["checkpoint"]]["source"] != "fork":
                yield record
            seen.add(mark)


def _from_checkpoint(thread: Replay, record: Record) -> Step:
    kind = "node" if record["source"] == "loop" else record["source"]
    step = Step(record["id"], record["step"], kind, record["at"], record["parent"], record["id"])
    _fill(step, entry_of(record), record)
    waiting = _names(thread.checkpoints.get(record["parent"], {}).get("deferred", []))
    step.next = [name for name in due_nodes(record) if name not in waiting]
    for key, change in record.get("changes", {}).items():
        step.changes += _spelled_out(key, change)
    return step


def _from_progress(thread: Replay, record: Record, checkpoint: int | None) -> Step:
    base = thread.checkpoints[record["checkpoint"]]
    kind = "part" if "p" in record.get("slot", "") else "node"
    kind = "command" if record["type"] == "command" else kind
    step = Step(record["id"], base["step"] + 1, kind, record["at"], base["id"], checkpoint)
    _fill(step, record, base)
    step.next = _names([*record.get("goto", ()), *record.get("routes", ())])
    writes = thread.expand(record.get("writes", []), base["id"])
    step.changes = [Change(key, "wrote", plain(value)) for key, value in writes]
    return step


def _fill(step: Step, entry: Record, checkpoint: Record) -> None:
    step.subgraph = re.sub(r"\+\d+(?=\||$)", "", path_of(checkpoint.get("ns", "")))
    step.node, step.status = entry.get("node"), entry.get("status", "done")
    step.seconds, step.retries = entry.get("seconds", 0.0), entry.get("retries", 0)
    step.error, step.answers = entry.get("error"), plain(entry.get("answers", {}))
    step.questions = {each["id"]: plain(each["value"]) for each in entry.get("interrupts", ())}


def _sketch(value: Any) -> str:
    """A value at a glance: no quotes, and no keys where the text speaks for itself."""
    if isinstance(value, dict):
        is_message = value.get("type") in tuple(MESSAGE_TYPES)
        keys = [key for key in value if not (is_message and key in BOOKKEEPING)]
        words = (f"{key}=" * (key not in SELF_EVIDENT) + _sketch(value[key]) for key in keys)
        return f"{{{_first_few(words, len(keys))}}}"
    if isinstance(value, list):
        return f"[{_first_few(map(_sketch, value), len(value))}]"
    text = f"{value:.6g}" if isinstance(value, float) else as_text(value) or '""'
    return text[:MOST_CHARACTERS] + "…" * (len(text) > MOST_CHARACTERS)


def _first_few(words: Iterator[str], count: int) -> str:
    return ", ".join(islice(words, MOST_ITEMS)) + ", …" * (count > MOST_ITEMS)


def _names(targets: list[Json]) -> list[str]:
    return [each if type(each) is str else each["fields"]["node"] for each in targets]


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

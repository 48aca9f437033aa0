"""A thread as read without its graph: what happened, as a flat list of Steps, in plain JSON."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..kernel.codec import Json
from ..kernel.control import JournalError
from ..kernel.journal import HEADER_START, Record, Saver, storage_name
from ..kernel.recorder import is_subtask
from ..messages import MESSAGE_TYPES
from .history import address_of, iso_time, metadata_of
from .index import HistoryIndex, node_names, path_of
from .values import FullCodec


class JournalReader:
    """One thread, read without its graph and without a lock. Values come as plain JSON.

    Reading takes linear time if the steps, and their events, are gone through in order.
    """

    def __init__(self, saver: Saver, thread_id: str) -> None:
        self._records = saver.records(thread_id)
        self._thread = HistoryIndex(self._records, forward_only=True)
        self.id = thread_id
        self.file_name = storage_name(thread_id)  # the id, made safe for any file system
        self.head = self._thread.heads.get("")  # the checkpoint where it stands, if it has one
        self.graph = self._thread.graph  # the `name`, `nodes` and `edges` of the graph that ran

    def steps(self) -> list["Step"]:
        """All that happened, in order. A subgraph's steps come before the node that ran it."""
        thread, steps = self._thread, []
        folded_into = {
            task: record["id"]
            for record in thread.checkpoints.values()
            for task in record.get("tasks", ())
            if type(task) is int
        }
        current = {record["id"] for record in thread.lineage(self.head)}
        for record in _without_copies(thread, self._records):
            if record["type"] == "checkpoint":
                step = _from_checkpoint(thread, record)
            else:
                step = _from_progress(thread, record, folded_into.get(record["id"]))
            step.superseded = not step.subgraph and (step.checkpoint or step.parent) not in current
            steps.append(step)
        return steps

    def events(self, step: "Step") -> list[dict[str, Any]]:
        """What `record_event` noted in a step, as stored: `plain` takes the tags off a value.

        They share parts with the state, so use them before you read on.
        """
        events = details_of(self._records[step.id - 1 - self._records[-1]["id"]]).get("events", [])
        base = step.id if step.id == step.checkpoint else step.parent
        return list(self._thread.expand(events, base))

    def state(self, checkpoint: int) -> dict[str, Any]:
        """The state at any checkpoint, even in a subgraph or on an old branch."""
        if not self._thread.has(checkpoint):
            raise ValueError(
                f"Thread {self.id!r} has no checkpoint {checkpoint}, or it was pruned."
            )
        return {key: plain(value) for key, value in self._thread.state_at(checkpoint).items()}

    def has_checkpoint(self, checkpoint: int) -> bool:
        return self._thread.has(checkpoint)

    def checkpoint_after(self, step: int) -> int | None:
        """The checkpoint that ended the step of this number, on the way to the head."""
        ids = (r["id"] for r in self._thread.lineage(self.head) if r["step"] == step)
        return next(filter(self._thread.has, ids), None)

    def due(self) -> list[str]:
        """The nodes that are still to run."""
        if self.head is None:
            return []
        record = self._thread.checkpoints[self.head]
        return node_names([*record["next"], *record.get("deferred", ())])

    def open_attempts(self) -> set[int]:
        """The ids of the Steps that are the latest attempts at the nodes still to run."""
        records = self._thread.progress.get(self.head or 0, ())
        return set({(r["node"], r.get("slot")): r["id"] for r in records}.values())


def is_journal(path: str | os.PathLike[str]) -> bool:
    """Whether a file begins as a JsonFileSaver's journal does."""
    with open(path, "rb") as file:
        return file.read(len(HEADER_START)) == HEADER_START


class KeyChange(NamedTuple):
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
    changes: list[KeyChange] = field(default_factory=list)
    next: list[str] = field(default_factory=list)  # the nodes that it led to

    @property
    def name(self) -> str:
        own = f"({self.kind})" if self.node is None else self.node
        return " › ".join([*filter(None, self.subgraph.split("|")), own])


def details_of(record: Record) -> Record:
    """Where a step's details are. A task that ran alone has them inside its checkpoint."""
    return record["tasks"][0] if record.get("tasks") else record


def _without_copies(thread: HistoryIndex, records: list[Record]) -> Iterator[Record]:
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


def _from_checkpoint(thread: HistoryIndex, record: Record) -> Step:
    kind = "node" if record["source"] == "loop" else record["source"]
    step = Step(record["id"], record["step"], kind, record["at"], record["parent"], record["id"])
    _fill(step, details_of(record), record)
    waiting = node_names(thread.checkpoints.get(record["parent"], {}).get("deferred", []))
    due = node_names([*record["next"], *record.get("deferred", ())])
    step.next = [name for name in due if name not in waiting]
    for key, change in record.get("changes", {}).items():
        step.changes += _spelled_out(key, change)
    return step


def _from_progress(thread: HistoryIndex, record: Record, checkpoint: int | None) -> Step:
    base = thread.checkpoints[record["checkpoint"]]
    kind = "part" if is_subtask(record) else "node"
    kind = "command" if record["type"] == "command" else kind
    step = Step(record["id"], base["step"] + 1, kind, record["at"], base["id"], checkpoint)
    _fill(step, record, base)
    step.next = node_names([*record.get("goto", ()), *record.get("routes", ())])
    writes = thread.expand(record.get("writes", []), base["id"])
    step.changes = [KeyChange(key, "wrote", plain(value)) for key, value in writes]
    return step


def _fill(step: Step, entry: Record, checkpoint: Record) -> None:
    step.subgraph = re.sub(r"(\+\d+)+(?=\||$)", "", path_of(checkpoint.get("ns", "")))
    step.node, step.status = entry.get("node"), entry.get("status", "done")
    step.seconds, step.retries = entry.get("seconds", 0.0), entry.get("retries", 0)
    step.error, step.answers = entry.get("error"), plain(entry.get("answers", {}))
    step.questions = {each["id"]: plain(each["value"]) for each in entry.get("interrupts", ())}


def _spelled_out(key: str, change: Json) -> Iterator[KeyChange]:
    for how in ("set", "add", "drop"):
        if how in change:
            yield KeyChange(key, how, plain(change[how]))
    if "keys" in change:
        yield KeyChange(key, "keep", change["keys"])
    for part in change.get("parts", ()):
        if type(part) is list:
            yield KeyChange(key, "keep", f"[{part[0]}:{part[1]}]")
        else:
            yield KeyChange(key, "add", plain(part["add"]))
    for name, edit in change.get("edit", {}).items():
        yield from _spelled_out(f"{key}.{name}", edit)


def plain(data: Json) -> Any:
    """An encoded value without its tags: an object becomes its fields, and a set a list."""
    if type(data) is list:
        return [plain(item) for item in data]
    if type(data) is not dict:
        return data
    fields = {key: plain(item) for key, item in data.items() if key != "$"}
    kind = data.get("$")
    if kind is None:
        return fields
    if kind in MESSAGE_TYPES:
        return {"type": kind, **fields}
    if kind == "dict":
        return dict(zip(map(as_text, fields["keys"]), fields["values"], strict=True))
    return next((fields[key] for key in ("fields", "value", "json") if key in fields), fields)


def as_text(value: Any) -> str:
    """A plain value as text: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def checkpoint_fields(thread: HistoryIndex, thread_id: str, id: int) -> tuple[Any, ...]:
    """The fields of a saver's CheckpointTuple."""
    record, config = thread.checkpoints[id], address_of(thread, thread_id, id)
    decode = _WithoutGraph().decode
    checkpoint = {
        "id": config["configurable"]["checkpoint_id"],
        "ts": iso_time(record["at"]),
        "channel_values": {key: decode(value) for key, value in thread.state_at(id).items()},
    }
    parent = (
        address_of(thread, thread_id, record["parent"]) if thread.has(record["parent"]) else None
    )
    return config, checkpoint, metadata_of(record), parent


class _WithoutGraph(FullCodec):
    """A codec that gives plain data in place of a class that only the graph knows."""

    def decode(self, data: Json) -> Any:
        try:
            return super().decode(data)
        except (JournalError, TypeError):  # or a set of such objects, since a dict has no hash
            return plain(data)

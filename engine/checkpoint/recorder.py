"""Turns what one run does into records. docs/formats.md describes each of them."""

from collections.abc import Sequence
from typing import Any

from ..control import Send, Target, Write
from ..routing import Agenda
from ..state import State, Values
from .changes import Change
from .codec import Codec
from .journal import Journal
from .outcome import Outcome
from .position import Position
from .records import Json, Record, now
from .shadow import Shadow


class Recorder:
    """Adds records to the journal's queue. The run decides when to flush it."""

    def __init__(self, journal: Journal, namespace: str, state: State, codec: Codec) -> None:
        self.journal = journal
        self.codec = codec
        self.head: int | None = None  # the checkpoint that the run stands at
        self.metadata: dict[str, Any] = {}  # kept with each checkpoint
        self._namespace = namespace
        self._state = state
        self._shadow = Shadow(state, codec, {}, {})
        self._commanded: list[Write] = []  # writes made since `head` by no task

    def restore(self, checkpoint: int) -> Position:
        position = Position(self.journal.thread, checkpoint, self._state, self.codec)
        self.head = checkpoint
        self._shadow = Shadow(self._state, self.codec, position.values, position.encoded)
        self._commanded = [write for writes in position.commands for write in writes]
        return position

    def shape(self, shape: Record) -> None:
        """Record the graph's nodes and edges, unless they are those of its last run."""
        last = self.journal.thread.graph or {}
        if any(last.get(key) != value for key, value in shape.items()):
            self.journal.add(shape)

    def checkpoint(
        self, source: str, step: int, values: Values, agenda: Agenda, tasks: Sequence[Outcome]
    ) -> None:
        writes, self._commanded = self._commanded, []
        for task in tasks:
            writes += task.writes
        changes = self._shadow.advance(values, writes)
        record: Record = {
            "type": "checkpoint",
            "parent": self.head,
            "source": source,
            "step": step,
            "at": now(),
            "changes": changes,
            "next": self._targets(agenda.due, settled=source != "input"),
            "tasks": [task.record_id or self._entry(task, changes) for task in tasks],
        }
        if self._namespace:
            record["ns"] = self._namespace
        if self.metadata:
            record["metadata"] = self.metadata
        if agenda.joins:
            record["joins"] = agenda.joins
        if agenda.deferred:
            record["deferred"] = agenda.deferred
        self.head = self.journal.add(record)

    def task(self, task: Outcome) -> None:
        entry = self._entry(task, None)
        if task.status != "done":
            entry |= {"status": task.status, "asked": task.asked, "error": task.error}
            entry["interrupts"] = [
                {"id": each.id, "value": self.codec.encode_for("The interrupt's value", each.value)}
                for each in task.interrupts
            ]
        elif task.routes:
            entry["routes"] = self._targets(task.routes, settled=False)
        record_id = self._add_progress("task", entry)
        task.record_id = record_id if task.status == "done" else None

    def command(self, writes: list[Write], goto: list[Target], answers: dict[str, Any]) -> None:
        entry = {
            "node": None,
            "writes": self._shadow.describe(writes, None),
            "goto": self._targets(goto, settled=False),
            "answers": self.codec.encode_for("The answer", answers),
        }
        self._add_progress("command", entry)
        self._commanded += writes

    def _add_progress(self, kind: str, entry: Record) -> int:
        where = {"type": kind, "checkpoint": self.head, "at": now()}
        return self.journal.add(where | entry)

    def _entry(self, task: Outcome, changes: dict[str, Change] | None) -> Record:
        """`changes` are those of the checkpoint that the entry stands in, if it does."""
        entry: Record = {"node": task.name, "seconds": int(task.seconds * 1e6) / 1e6}
        if task.slot:
            entry["slot"] = task.slot
        if task.status == "done":
            entry["writes"] = self._shadow.describe(task.writes, changes)
            if task.goto:
                entry["goto"] = self._targets(task.goto, settled=changes is not None)
        if task.retries:
            entry["retries"] = task.retries
        if task.events:
            quote = self._shadow.quote
            entry["events"] = [
                {key: quote(item, f"The event's {key!r}") for key, item in event.items()}
                for event in task.events
            ]
        return entry

    def _targets(self, targets: Sequence[Target], settled: bool) -> list[Json]:
        return [self._send(each, settled) if isinstance(each, Send) else each for each in targets]

    def _send(self, send: Send, settled: bool) -> Json:
        """A Send often carries keys of the state, so those are treated as writes are."""
        arg = send.arg
        if type(arg) is dict and not self._state.fields.keys().isdisjoint(arg):
            written = self._shadow.describe(arg.items(), {} if settled else None)
            encoded = self.codec.pack_dict([key for key, _ in written], [v for _, v in written])
        else:
            encoded = self.codec.encode_for(f"The Send to {send.node!r}", arg)
        return {"$": "object", "class": "Send", "fields": {"node": send.node, "arg": encoded}}

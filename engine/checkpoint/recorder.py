"""Turns what one run does into records. docs/formats.md describes each of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..control import MISSING, START, Send, Target, Write
from ..structure.blueprint import Blueprint
from ..structure.drawing import edges_of
from ..structure.result import TaskResult
from ..structure.routing import Agenda
from ..structure.state import Values
from .changes import Change
from .codec import Codec
from .records import Json, Record
from .restoring import RestoredCheckpoint
from .shadow import Shadow
from .writer import JournalWriter


class Recorder:
    """Writes the records of one graph into a journal's queue. The run decides when to flush it.

    `stamp` goes into each checkpoint: the root's `metadata`, or a subgraph's `ns` and the like.
    """

    def __init__(
        self, journal: JournalWriter, blueprint: Blueprint, codec: Codec, stamp: Mapping[str, Any]
    ) -> None:
        self.journal = journal
        self.codec = codec
        self.head: Record | None = None  # the checkpoint that the run stands at
        self._blueprint, self._state = blueprint, blueprint.state
        self._stamp = {key: value for key, value in stamp.items() if value}
        self._shadow = Shadow(self._state, codec, {}, {})
        self._command_writes: list[Write] = []  # made since `head`, by Commands given as input

    def restore(self, checkpoint: int) -> RestoredCheckpoint:
        """Read a checkpoint, and make it the one that further records follow."""
        restored = RestoredCheckpoint(self.journal.thread, checkpoint, self._state, self.codec)
        self.head = restored.record
        self._shadow = Shadow(self._state, self.codec, restored.saved_values, restored.encoded)
        self._command_writes = [write for writes in restored.commands for write in writes]
        return restored

    def shape(self) -> None:
        """Record the graph's nodes and edges, unless they are those of its last run."""
        shape = {
            "type": "graph",
            "name": self._blueprint.name,
            "nodes": [START, *self._blueprint.nodes],
            "edges": [list(edge) for edge in edges_of(self._blueprint)],
        }
        last = self.journal.thread.graph or {}
        if any(last.get(key) != value for key, value in shape.items()):
            self.journal.add(shape)

    def checkpoint(
        self, source: str, step: int, values: Values, agenda: Agenda, tasks: Sequence[TaskResult]
    ) -> int:
        """Record what `tasks` changed and what is due next, and return the checkpoint's id."""
        writes, self._command_writes = self._command_writes, []
        for task in tasks:
            writes += task.writes
        changes = self._shadow.advance(values, writes)
        if agenda.input is MISSING:
            due = self._targets(agenda.due, just_saved=True)
        else:
            due = self._targets([Send(START, agenda.input)], just_saved=False)
        record: Record = {
            "type": "checkpoint",
            "parent": self.head and self.head["id"],
            "source": source,
            "step": step,
            "at": self.journal.now(),
            "changes": changes,
            "next": due,
            "tasks": [task.record_id or self._entry(task, changes) for task in tasks],
            **self._stamp,
        }
        if agenda.joins:
            record["joins"] = agenda.joins
        if agenda.deferred:
            record["deferred"] = agenda.deferred
        record["id"] = checkpoint = self.journal.add(record)
        self.head = record
        return checkpoint

    def task(self, task: TaskResult) -> None:
        """Record a task whose step is still open: one with siblings, or one that stopped."""
        entry = self._entry(task, None)
        if task.status != "done":
            entry |= {"status": task.status, "asked": task.asked, "error": task.error}
            entry["interrupts"] = [
                {"id": each.id, "value": self.codec.encode_for("The interrupt's value", each.value)}
                for each in task.interrupts
            ]
        elif task.routes:
            entry["routes"] = self._targets(task.routes, just_saved=False)
        record_id = self._add_progress("task", entry)
        task.record_id = record_id if task.status == "done" else None

    def command(self, writes: list[Write], goto: list[Target], answers: dict[str, Any]) -> None:
        """Record a Command that was given as input."""
        entry = {
            "node": None,
            "writes": self._shadow.describe(writes, None),
            "goto": self._targets(goto, just_saved=False),
            "answers": self.codec.encode_for("The answer", answers),
        }
        self._add_progress("command", entry)
        self._command_writes += writes

    def _add_progress(self, kind: str, entry: Record) -> int:
        checkpoint = self.head and self.head["id"]
        where = {"type": kind, "checkpoint": checkpoint, "at": self.journal.now()}
        return self.journal.add(where | entry)

    def _entry(self, task: TaskResult, changes: dict[str, Change] | None) -> Record:
        """A task's fields. `changes` are those of the checkpoint that will hold them, if any."""
        entry: Record = {"node": task.name, "seconds": int(task.seconds * 1e6) / 1e6}
        if task.slot:
            entry["slot"] = task.slot
        if task.status == "done":
            if task.slot and task.is_part:  # its result is no key of the state, whatever its name
                owner = f"A result within {task.name!r}"
                entry["writes"] = [[k, self.codec.encode_for(owner, v)] for k, v in task.writes]
            else:
                entry["writes"] = self._shadow.describe(task.writes, changes)
            if task.goto:
                entry["goto"] = self._targets(task.goto, just_saved=changes is not None)
        if task.error:
            entry["error"] = task.error
        if task.retries:
            entry["retries"] = task.retries
        if task.events:
            quote = self._shadow.quote
            entry["events"] = [
                {key: quote(item, f"The event's {key!r}") for key, item in event.items()}
                for event in task.events
            ]
        return entry

    def _targets(self, targets: Sequence[Target], just_saved: bool) -> list[Json]:
        """Encode targets. If the state was `just_saved`, nothing can have changed it since."""
        return [self._send(t, just_saved) if isinstance(t, Send) else t for t in targets]

    def _send(self, send: Send, just_saved: bool) -> Json:
        """Encode a Send. It often carries keys of the state, so those are treated as writes are."""
        arg = send.arg
        if type(arg) is dict and not self._state.keys.keys().isdisjoint(arg):
            written = self._shadow.describe(arg.items(), {} if just_saved else None)
            encoded = self.codec.pack_dict([key for key, _ in written], [v for _, v in written])
        else:
            encoded = self.codec.encode_for(f"The Send to {send.node!r}", arg)
        return {"$": "object", "class": "Send", "fields": {"node": send.node, "arg": encoded}}

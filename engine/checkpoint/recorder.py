"""Turns what one run does into records. docs/formats.md describes each of them.

A checkpoint encodes the whole state as it stands, and holds the difference from the last one. So
whatever changed is saved, whether a node returned it or some code changed it in place.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import is_
from typing import Any

from ..control import MISSING, START, Interrupt, Send, Target, Write
from ..structure.blueprint import Blueprint
from ..structure.drawing import edges_of
from ..structure.result import TaskResult
from ..structure.routing import Agenda
from ..structure.state import PURE_REDUCERS, Values
from .changes import SHORT_TEXT, Change, diff, same
from .chat import quote
from .codec import Codec
from .records import Json, Record
from .restoring import RestoredCheckpoint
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
        self._values: Values = {}  # the state at `head`
        self._saved: dict[str, Json] = {}  # and its encoding

    def restore(self, checkpoint: int) -> RestoredCheckpoint:
        """Read a checkpoint, and make it the one that further records follow."""
        restored = RestoredCheckpoint(self.journal.thread, checkpoint, self._state, self.codec)
        self.head = restored.record
        self._values, self._saved = restored.saved_values, restored.encoded
        return restored

    def roll_back(self, values: Values, tasks: Sequence[TaskResult]) -> Values:
        """The state of a step that stays open, and its tasks' writes, as the journal has them.

        What the tasks changed in place and did not return is undone: only a checkpoint saves that.
        """
        assert self.head
        restored, scratch = self.restore(self.head["id"]), self._state.scratch
        for task in tasks:
            if task.status == "done":
                saved = iter(restored.results[task.key].writes)
                task.writes = [each if each[0] in scratch else next(saved) for each in task.writes]
        return restored.current_values() | {key: values[key] for key in scratch if key in values}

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
        # Until a node or a router has run, only reducers have had the state.
        is_opening = source != "update" and all(t.name == START and not t.preview for t in tasks)
        changes = self._advance(values, is_opening and not self._state.validates)
        due = agenda.due if agenda.input is MISSING else [Send(START, agenda.input)]
        record: Record = {
            "type": "checkpoint",
            "parent": self.head and self.head["id"],
            "source": source,
            "step": step,
            "at": self.journal.now(),
            "changes": changes,
            "next": self._targets(due),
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
        entry = self._entry(task, {})
        if task.status != "done":
            entry |= {"status": task.status, "asked": task.asked, "error": task.error}
            entry["interrupts"] = self._questions(task.interrupts)
        elif task.routes:
            entry["routes"] = self._targets(task.routes)
        record_id = self._add_progress("task", entry)
        task.record_id = record_id if task.status == "done" else None

    def command(
        self,
        writes: list[Write],
        goto: list[Target],
        answers: dict[str, Any],
        questions: Sequence[Interrupt] = (),
    ) -> None:
        """Record a Command that was given as input, and any `questions` that it answered early."""
        entry = {
            "node": None,
            "writes": self._writes(writes, {}),
            "goto": self._targets(goto),
            "answers": self.codec.encode_for("The answer", answers),
        }
        if questions:
            entry["interrupts"] = self._questions(questions)
        self._add_progress("command", entry)

    def _advance(self, values: Values, is_opening: bool) -> dict[str, Change]:
        """Take `values` as the saved state, and return what changed."""
        saved, changes = self._saved.copy(), {}
        for key, value in values.items():
            if key in self._state.scratch:
                continue
            encoded = self._encode(key, value, is_opening)
            if change := diff(saved[key], encoded) if key in saved else {"set": encoded}:
                saved[key], changes[key] = encoded, change
        self._values, self._saved = values, saved
        return changes

    def _encode(self, key: str, value: Any, is_opening: bool) -> Json:
        """Encode a key's value. What nothing can have changed in place is not looked into."""
        owner, old, saved = f"The key {key!r}", self._values.get(key, ()), self._saved.get(key)
        if is_opening and saved and self._state.keys[key].reducer in (None, *PURE_REDUCERS):
            is_list = type(value) is type(old) is list
            if is_list and len(value) >= len(old) and all(map(is_, old, value)):
                return saved + self.codec.encode_for(owner, value[len(old) :])
        return self.codec.encode_for(owner, value, saved)

    def _questions(self, questions: Sequence[Interrupt]) -> Json:
        owner, encode = "The interrupt's value", self.codec.encode_for
        return [{"id": each.id, "value": encode(owner, each.value)} for each in questions]

    def _add_progress(self, kind: str, entry: Record) -> int:
        checkpoint = self.head and self.head["id"]
        where = {"type": kind, "checkpoint": checkpoint, "at": self.journal.now()}
        return self.journal.add(where | entry)

    def _entry(self, task: TaskResult, changes: dict[str, Change]) -> Record:
        """A task's fields. `changes` are those of the checkpoint that will hold them, if any."""
        entry: Record = {"node": task.name, "seconds": int(task.seconds * 1e6) / 1e6}
        if task.slot:
            entry["slot"] = task.slot
        if task.status == "done":
            if (
                task.slot and task.is_subtask
            ):  # its result is no key of the state, whatever its name
                owner = f"A result within {task.name!r}"
                entry["writes"] = [[k, self.codec.encode_for(owner, v)] for k, v in task.writes]
            else:
                entry["writes"] = self._writes(task.writes, changes)
            if task.goto:
                entry["goto"] = self._targets(task.goto)
        if task.error:
            entry["error"] = task.error
        if task.retries:
            entry["retries"] = task.retries
        if task.events:
            entry["events"] = [self._event(event) for event in task.events]
        return entry

    def _event(self, event: dict[str, Any]) -> Record:
        return {
            key: quote(self.codec, f"The event's {key!r}", item, self._saved)
            for key, item in event.items()
        }

    def _writes(self, writes: Iterable[Write], changes: dict[str, Change]) -> list[Json]:
        """Each write as `[key, value]`, or the bare key if its change sets or adds just that."""
        described: list[Json] = []
        for key, value in writes:
            if key in self._state.scratch:
                continue
            change = changes.get(key, {})
            if "set" in change and value is self._values[key]:
                described.append(key)
                continue
            encoded = self.codec.encode_for(f"The key {key!r}", value, self._saved.get(key))
            if any(how in change and same(change[how], encoded) for how in ("set", "add")):
                described.append(key)
            else:
                described.append([key, self._shorten(key, encoded)])
        return described

    def _shorten(self, key: str, encoded: Json) -> Json:
        """A value as a change to the saved key, if the two have much in common."""
        is_long = type(encoded) is str and len(encoded) > SHORT_TEXT
        if key not in self._saved or not (is_long or (type(encoded) in (list, dict) and encoded)):
            return encoded
        change = diff(self._saved[key], encoded)
        if change is None:
            return {"$": "state", "key": key}
        return encoded if "set" in change else {"$": "state", "key": key, "change": change}

    def _targets(self, targets: Sequence[Target]) -> list[Json]:
        return [self._send(each) if isinstance(each, Send) else each for each in targets]

    def _send(self, send: Send) -> Json:
        """Encode a Send. It often carries keys of the state, so those are treated as writes are."""
        arg = send.arg
        if type(arg) is dict and not self._state.keys.keys().isdisjoint(arg):
            written = self._writes(arg.items(), {})
            encoded = self.codec.pack_dict([key for key, _ in written], [v for _, v in written])
        else:
            encoded = self.codec.encode_for(f"The Send to {send.node!r}", arg)
        return {"$": "object", "class": "Send", "fields": {"node": send.node, "arg": encoded}}

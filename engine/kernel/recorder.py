"""From what a run does to records, and from records back to Python values.

A checkpoint encodes the whole state as it stands, and holds the difference from the last one. So
whatever changed is saved, whether a node returned it or some code changed it in place, and
restoring never runs a reducer on a step that has ended.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from .codec import Change, Codec, Json, diff, same
from .control import MISSING, START, Interrupt, Send, Target, Write
from .journal import EncodedState, JournalWriter, Record, ThreadIndex
from .routing import Agenda, TaskKey, TaskResult, arrange
from .state import StateRules, Values


class Recorder:
    """Puts the records of one run in a journal's queue. The run decides when to flush it."""

    stamp: Mapping[str, Json] = {}  # more fields for each checkpoint

    def __init__(self, journal: JournalWriter, rules: StateRules, codec: Codec) -> None:
        self.journal, self.codec, self._rules = journal, codec, rules
        self.head: Record | None = None  # the checkpoint that the run stands at
        self._values: Values = {}  # the state at `head`
        self._saved: EncodedState = {}  # and its encoding

    def checkpoint(
        self, source: str, step: int, values: Values, agenda: Agenda, tasks: Sequence[TaskResult]
    ) -> int:
        """Record what `tasks` changed and what is due next, and return the checkpoint's id."""
        changes = self._take_changes(values)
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
            **self.stamp,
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

    def restore(self, checkpoint: int) -> "RestoredCheckpoint":
        """Read a checkpoint, and make it the one that further records follow."""
        restored = RestoredCheckpoint(self.journal.thread, checkpoint, self._rules, self.codec)
        self.head = restored.record
        self._values, self._saved = restored.saved_values, restored.encoded
        return restored

    def roll_back(self, values: Values, tasks: Sequence[TaskResult]) -> Values:
        """The state of a step that stays open, and its tasks' writes, as the journal has them.

        What the tasks changed in place and did not return is undone: only a checkpoint saves that.
        """
        assert self.head
        restored, scratch = self.restore(self.head["id"]), self._rules.scratch
        for task in tasks:
            if task.status == "done":
                saved = iter(restored.progress.results[task.key].writes)
                task.writes = [each if each[0] in scratch else next(saved) for each in task.writes]
        return restored.current_values() | {key: values[key] for key in scratch if key in values}

    def _take_changes(self, values: Values) -> dict[str, Change]:
        """Take `values` as the saved state, and return what changed."""
        saved, changes = self._saved.copy(), {}
        for key, value in values.items():
            if key in self._rules.scratch:
                continue
            encoded = self._encode(key, value)
            if change := diff(saved[key], encoded) if key in saved else {"set": encoded}:
                saved[key], changes[key] = encoded, change
        self._values, self._saved = values, saved
        return changes

    def _encode(self, key: str, value: Any) -> Json:
        return self.codec.encode_for(f"The key {key!r}", value, self._saved.get(key))

    def _add_progress(self, kind: str, entry: Record) -> int:
        checkpoint = self.head and self.head["id"]
        where = {"type": kind, "checkpoint": checkpoint, "at": self.journal.now()}
        return self.journal.add(where | entry)

    def _entry(self, task: TaskResult, changes: dict[str, Change]) -> Record:
        """A task's fields. `changes` are those of the checkpoint that will hold them, if any."""
        entry: Record = {"node": task.name, "seconds": int(task.seconds * 1e6) / 1e6}
        if task.slot:
            entry["slot"] = task.slot
        if task.status == "done" and not task.is_subtask:
            entry["writes"] = self._writes(task.writes, changes)
            if task.goto:
                entry["goto"] = self._targets(task.goto)
        if task.error:
            entry["error"] = task.error
        return entry

    def _writes(self, writes: Iterable[Write], changes: dict[str, Change]) -> list[Json]:
        """Each write as `[key, value]`, or the bare key if its change sets or adds just that."""
        described: list[Json] = []
        for key, value in writes:
            if key in self._rules.scratch:
                continue
            change = changes.get(key, {})
            if "set" in change and value is self._values[key]:
                described.append(key)
                continue
            encoded = self._encode(key, value)
            if any(how in change and same(change[how], encoded) for how in ("set", "add")):
                described.append(key)
            else:
                described.append([key, self._shorten(key, encoded)])
        return described

    def _shorten(self, key: str, encoded: Json) -> Json:
        """A subclass may refer to the saved state here, as `ThreadIndex.expand` reads it."""
        return encoded

    def _targets(self, targets: Sequence[Target]) -> list[Json]:
        return [self._send(each) if isinstance(each, Send) else each for each in targets]

    def _send(self, send: Send) -> Json:
        """Encode a Send. It often carries keys of the state, so those are treated as writes are."""
        arg = send.arg
        if type(arg) is dict and not self._rules.keys.keys().isdisjoint(arg):
            written = self._writes(arg.items(), {})
            encoded = self.codec.pack_dict([key for key, _ in written], [v for _, v in written])
        else:
            encoded = self.codec.encode_for(f"The Send to {send.node!r}", arg)
        return {"$": "object", "class": "Send", "fields": {"node": send.node, "arg": encoded}}

    def _questions(self, questions: Sequence[Interrupt]) -> list[Record]:
        encode, owner = self.codec.encode_for, "The interrupt's value"
        return [{"id": each.id, "value": encode(owner, each.value)} for each in questions]


class Progress:
    """What earlier runs did of the open step, and the answers that it has been given."""

    def __init__(self) -> None:
        self.results: dict[TaskKey, TaskResult] = {}  # the latest of each task
        # These go by the id of a question.
        self.questions: dict[str, Any] = {}  # as they were shown
        self.answers: dict[str, Any] = {}
        self.early_answers: dict[str, Any] = {}  # their question is still to come


class RestoredCheckpoint:
    """A checkpoint as Python values, and all that has happened since in the step that is due."""

    def __init__(self, thread: ThreadIndex, checkpoint: int, rules: StateRules, codec: Codec):
        self._rules = rules
        self.record = thread.checkpoints[checkpoint]

        # As it was saved
        self.encoded = thread.state_at(checkpoint)
        stored = {key: codec.decode(v) for key, v in self.encoded.items() if key in rules.keys}
        self.saved_values: Values = rules.start() | stored
        self.saved_agenda = _read_agenda(thread, self.record, codec)

        # Since then
        self.agenda = self.saved_agenda
        self.progress = progress = Progress()
        self._commands: list[Sequence[Write]] = []  # the writes of each Command given as input
        for entry in map(thread.expand, thread.progress.get(checkpoint, ())):
            result = read_result(entry, codec)
            if not result.is_subtask:  # the graph may have lost a key since
                result.writes = [write for write in result.writes if write[0] in rules.keys]
            progress.questions |= {each.id: each.value for each in result.interrupts}
            if entry["type"] == "task":
                if result.status == "done":  # a snapshot still shows what it asked
                    result.interrupts = progress.results.get(result.key, result).interrupts
                progress.results[result.key] = result
            else:
                self._commands.append(result.writes)
                progress.answers |= codec.decode(entry.get("answers", {}))
                self.agenda = self.agenda._replace(due=arrange([*self.agenda.due, *result.goto]))

    def current_values(self) -> Values:
        """The saved values after the Commands that were given at the checkpoint."""
        return reduce(self._rules.fold, self._commands, self.saved_values)


def _read_agenda(thread: ThreadIndex, record: Record, codec: Codec) -> Agenda:
    due = codec.decode(thread.expand(record["next"], record["id"]))
    agenda = Agenda(due, record.get("joins", {}), record.get("deferred", []))
    if due and isinstance(due[0], Send) and due[0].node == START:  # how input is stored
        return agenda._replace(due=[], input=due[0].arg)
    return agenda


def read_result(entry: Record, codec: Codec) -> TaskResult:
    """Decode a task's entry, whose references to the state are filled in."""
    questions = entry.get("interrupts", ())
    return TaskResult(
        entry["node"],
        entry.get("slot", ""),
        status=entry.get("status", "done"),
        writes=[(key, codec.decode(value)) for key, value in entry.get("writes", ())],
        goto=codec.decode(entry.get("goto", [])),
        routes=codec.decode(entry.get("routes", [])),
        asked=entry.get("asked", ()),
        interrupts=tuple(Interrupt(codec.decode(each["value"]), each["id"]) for each in questions),
        error=entry.get("error"),
        record_id=entry.get("id"),
        is_subtask=is_subtask(entry),
    )


def is_subtask(entry: Record) -> bool:
    """Whether a task record is of a call that a node made. Only a Send's slot is a number."""
    return not entry.get("slot", "0").isdecimal()

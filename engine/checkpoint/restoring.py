"""From records back to Python values: a checkpoint, and the results of tasks."""

from functools import reduce
from typing import Any

from ..control import START, Interrupt, Send, Write
from ..structure.result import TaskKey, TaskResult
from ..structure.routing import Agenda, arrange
from ..structure.state import StateRules, Values
from .codec import Codec
from .index import ThreadIndex
from .records import Record


class RestoredCheckpoint:
    """A checkpoint as Python values, and all that has happened since in the step that is due."""

    def __init__(self, thread: ThreadIndex, checkpoint: int, state: StateRules, codec: Codec):
        self._state = state
        self.record = thread.checkpoints[checkpoint]

        # As it was saved
        self.encoded = thread.state_at(checkpoint)
        stored = {key: codec.decode(v) for key, v in self.encoded.items() if key in state.keys}
        self.saved_values: Values = state.start() | stored
        self.saved_agenda = _read_agenda(thread, self.record, codec)

        # Since then
        self.agenda = self.saved_agenda
        self.results: dict[TaskKey, TaskResult] = {}  # the latest of each task
        self.questions: dict[str, Any] = {}  # all that have been shown, by their id
        self.answers: dict[str, Any] = {}  # by the id of their question
        self.commands: list[list[Write]] = []  # the writes of each Command given as input
        for entry in map(thread.expand, thread.progress.get(checkpoint, ())):
            result = _read_result(entry, codec)
            if not result.is_subtask:  # a subtask's result is no write to the state
                result.writes = [write for write in result.writes if write[0] in state.keys]
            self.questions |= {each.id: each.value for each in result.interrupts}
            if entry["type"] == "task":
                if result.status == "done":  # the history still shows what it asked
                    result.interrupts = self.results.get(result.key, result).interrupts
                self.results[result.key] = result
            else:
                self.commands.append(list(result.writes))
                self.answers |= codec.decode(entry.get("answers", {}))
                self.agenda = self.agenda._replace(due=arrange([*self.agenda.due, *result.goto]))

    def current_values(self) -> Values:
        """The saved values after the Commands that were given at the checkpoint."""
        return reduce(self._state.fold, self.commands, self.saved_values)


def results_of(thread: ThreadIndex, checkpoint: int, codec: Codec) -> list[TaskResult]:
    """The tasks whose writes made a checkpoint."""
    return [_read_result(entry, codec) for entry in thread.tasks_of(checkpoint)]


def _read_agenda(thread: ThreadIndex, record: Record, codec: Codec) -> Agenda:
    due = codec.decode(thread.expand(record["next"], record["id"]))
    agenda = Agenda(due, record.get("joins", {}), record.get("deferred", []))
    if due and isinstance(due[0], Send) and due[0].node == START:  # how input is stored
        return agenda._replace(due=[], input=due[0].arg)
    return agenda


def _read_result(entry: Record, codec: Codec) -> TaskResult:
    """Decode a task's entry, whose references are filled in. Its events are left out."""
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
    )

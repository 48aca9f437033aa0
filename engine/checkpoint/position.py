"""A checkpoint read back as Python values, with all that has happened at it since."""

from functools import reduce
from typing import Any

from ..control import Write
from ..routing import Agenda, arrange
from ..state import State, Values
from .codec import Codec
from .outcome import Outcome, read_outcome
from .thread import Thread


class Position:
    def __init__(self, thread: Thread, checkpoint: int, state: State, codec: Codec) -> None:
        self._state = state
        self.record = record = thread.checkpoints[checkpoint]
        self.encoded = thread.state_at(checkpoint)
        stored = {key: codec.decode(v) for key, v in self.encoded.items() if key in state.fields}
        self.values: Values = state.start() | stored
        self.planned = due = codec.decode(thread.expand(record["next"], checkpoint))
        self.agenda = Agenda(due, record.get("joins", {}), record.get("deferred", []))

        self.outcomes: dict[tuple[str, str], Outcome] = {}  # the latest of each task
        self.answers: dict[str, Any] = {}  # by the id of their question
        self.commands: list[list[Write]] = []  # the writes of each Command given as input
        for entry in map(thread.expand, thread.progress.get(checkpoint, ())):
            outcome = read_outcome(entry, codec)
            if not outcome.is_part:  # a part's result is no write to the state
                outcome.writes = [write for write in outcome.writes if write[0] in state.fields]
            if entry["type"] == "task":
                if outcome.status == "done":  # the history still shows what it asked
                    outcome.interrupts = self.outcomes.get(outcome.key, outcome).interrupts
                self.outcomes[outcome.key] = outcome
            else:
                self.commands.append(list(outcome.writes))
                self.answers |= codec.decode(entry.get("answers", {}))
                self.agenda.due = arrange([*self.agenda.due, *outcome.goto])

    def current_values(self) -> Values:
        """The checkpoint's values after the Commands that were given at it."""
        return reduce(self._state.fold, self.commands, self.values)

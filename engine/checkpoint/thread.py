"""A thread's records, indexed. This is all it takes to read a journal without its graph."""

from collections.abc import Iterator
from typing import Any

from .changes import patch
from .records import Json, Record

_NEAREST_KEYFRAME = 4


class Thread:
    """Checkpoints form a tree through `parent`. Subgraphs keep theirs under a namespace."""

    def __init__(self, records: list[Record]) -> None:
        self.checkpoints: dict[int, Record] = {}
        self.heads: dict[str, int] = {}  # the newest checkpoint of each namespace
        self.progress: dict[int, list[Record]] = {}  # the task and command records of a checkpoint
        self.graph: Record | None = None  # the shape of the graph that last ran
        self._by_id: dict[int, Record] = {}
        self._keyframes: dict[int, dict[str, Json]] = {}
        for record in records:
            self.index(record)

    def index(self, record: Record) -> None:
        if record["type"] == "checkpoint":
            self.checkpoints[record["id"]] = record
            self.heads[record.get("ns", "")] = record["id"]
        elif record["type"] == "graph":
            self.graph = record
        elif "checkpoint" in record:
            self.progress.setdefault(record["checkpoint"], []).append(record)
            self._by_id[record["id"]] = record

    def lineage(self, checkpoint: int | None) -> Iterator[Record]:
        """A checkpoint, its parent, and so on back to the first."""
        while checkpoint is not None:
            yield self.checkpoints[checkpoint]
            checkpoint = self.checkpoints[checkpoint].get("parent")

    def state_at(self, checkpoint: int) -> dict[str, Json]:
        """The encoded state. It shares parts with the records, so do not change it."""
        state, path = {}, []
        for record in self.lineage(checkpoint):
            if record["id"] in self._keyframes:
                state = self._keyframes[record["id"]].copy()
                break
            path.append(record)
        mine: set[int] = set()
        for count, record in enumerate(reversed(path), 1):
            for key, change in record.get("changes", {}).items():
                state[key] = patch(state.get(key), change, mine)
            # Keyframes keep a walk through the history from replaying it again at every step.
            # They thin out with distance, so that opening a thread stays linear.
            left = len(path) - count
            if left >= _NEAREST_KEYFRAME and left & (left - 1) == 0:
                self._keyframes[record["id"]] = state.copy()
                mine = set()
        return state

    def tasks_of(self, checkpoint: int) -> list[Record]:
        """The tasks whose writes made a checkpoint, in order, with every reference filled in."""
        record, tasks = self.checkpoints[checkpoint], []

        def spell_out(write: Json) -> Json:
            if type(write) is not str:
                return write
            (payload,) = record["changes"][write].values()  # what the change sets or adds
            return [write, payload]

        for task in record.get("tasks", ()):
            if type(task) is int:
                tasks.append(self.expand(self._by_id[task]))
            else:
                filled = self.expand(task, checkpoint)
                tasks.append(filled | {"writes": list(map(spell_out, filled["writes"]))})
        return tasks

    def expand(self, data: Json, checkpoint: int | None = None) -> Any:
        """Fill in the references to the state at `checkpoint`, by default a record's own."""
        base = data["checkpoint"] if checkpoint is None else checkpoint
        state: dict[str, Json] = {}

        def fill(item: Json) -> Json:
            if type(item) is list:
                return [fill(each) for each in item]
            if type(item) is not dict:
                return item
            if item.get("$") != "state":
                return {key: fill(each) for key, each in item.items()}
            state.update(state or self.state_at(base))
            value = state[item["key"]]
            if "index" in item:
                return value[item["index"]]
            return patch(value, item["change"], set()) if "change" in item else value

        return fill(data)

"""A thread's records, indexed. All that reads a journal asks this index, and needs no graph."""

from collections.abc import Iterator
from math import inf
from typing import Any

from .changes import patch
from .namespaces import calling_checkpoint
from .records import Json, Record

EncodedState = dict[str, Json]

_NEAREST_KEPT_STATE = 4


class ThreadIndex:
    """A thread's checkpoints, which form a tree through `parent`, and what happened at each.

    `forward_only` suits a reader who goes through the thread once, from its start. A state is
    then changed in place and holds only until the next is asked for, so the walk takes linear time.
    """

    def __init__(self, records: list[Record], forward_only: bool = False) -> None:
        self.checkpoints: dict[int, Record] = {}
        self.heads: dict[str, int] = {}  # the newest checkpoint of each namespace
        self.graph: Record | None = None  # the shape of the graph that last ran
        # By checkpoint, what came of the step that was due there:
        self.progress: dict[int, list[Record]] = {}  # its task and command records
        self.calls: dict[int, list[Record]] = {}  # the checkpoints of the subgraphs that it called
        self.successors: dict[int, int] = {}  # the checkpoint that ended it

        self._forward_only = forward_only
        self._progress_by_id: dict[int, Record] = {}
        self._kept_states: dict[int, tuple[EncodedState, set[int]]] = {}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if record["type"] == "checkpoint":
            self.checkpoints[record["id"]] = record
            self.heads[record.get("ns", "")] = record["id"]
            if record["source"] == "loop":
                self.successors.setdefault(record["parent"], record["id"])
            if "ns" in record:
                self.calls.setdefault(calling_checkpoint(record["ns"]), []).append(record)
        elif record["type"] == "graph":
            self.graph = record
        elif "checkpoint" in record:
            self.progress.setdefault(record["checkpoint"], []).append(record)
            self._progress_by_id[record["id"]] = record

    def absorb(self, longer: "ThreadIndex") -> None:
        """Take over the entries of an index of the same records and some older ones."""
        for table in ("checkpoints", "heads", "progress", "calls", "successors", "_progress_by_id"):
            getattr(self, table).update(getattr(longer, table))

    def parent_of(self, checkpoint: int) -> int | None:
        parent: int | None = self.checkpoints[checkpoint]["parent"]
        return parent

    def newest_first(self, before: float, after: int) -> Iterator[Record]:
        """The checkpoints whose ids lie between these two, of every branch and subgraph."""
        return (r for r in reversed(self.checkpoints.values()) if after < r["id"] < before)

    def lineage(self, checkpoint: int | None) -> Iterator[Record]:
        """A checkpoint, its parent, and so on back to the first."""
        while checkpoint is not None:
            yield self.checkpoints[checkpoint]
            checkpoint = self.checkpoints[checkpoint].get("parent")

    def subgraph_heads(self, checkpoint: int, until: float = inf) -> dict[str, int]:
        """Where each subgraph called at a checkpoint stood before the record `until`."""
        return {r["ns"]: r["id"] for r in self.calls.get(checkpoint, ()) if r["id"] < until}

    def remember_state(self, checkpoint: int, state: EncodedState) -> None:
        self._kept_states[checkpoint] = state, set()

    def state_at(self, checkpoint: int) -> EncodedState:
        """The encoded state, replayed from the nearest one that was kept.

        It shares parts with the records, so do not change it.
        """
        path, base = [], checkpoint
        while base and base not in self._kept_states:
            path.append(self.checkpoints[base])
            base = path[-1]["parent"]
        state: EncodedState = {}
        copied: set[int] = set()  # the containers that `patch` may change in place
        if base and self._forward_only:
            state, copied = self._kept_states.pop(base)
        elif base:
            state = self._kept_states[base][0].copy()
        for count, record in enumerate(reversed(path), 1):
            for key, change in record.get("changes", {}).items():
                state[key] = patch(state.get(key), change, copied)
            # A walk back through the history would replay it again at every step, so keep the
            # states 4, 8, 16… steps back. They thin out, so that opening a thread stays linear.
            left = len(path) - count
            if left >= _NEAREST_KEPT_STATE and left.bit_count() == 1 and not self._forward_only:
                self.remember_state(record["id"], state.copy())
                copied = set()
        if self._forward_only:
            self._kept_states[checkpoint] = state, copied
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
                tasks.append(self.expand(self._progress_by_id[task]))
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
            if not state:  # replayed only once a reference needs it
                state.update(self.state_at(base))
            value = state[item["key"]]
            if "index" in item:
                return value[item["index"]]
            return patch(value, item["change"], set()) if "change" in item else value

        return fill(data)

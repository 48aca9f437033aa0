"""The full engine's indexes of a thread's records: one of its whole past, and one of just its end.

A subgraph's checkpoints lie in its parent's thread, under a *namespace*. The root graph's is "". A
subgraph's names each task on the way down to it, as in `outer:4|inner:9.0+1`. That reads: the node
`outer`, due at checkpoint 4, called a graph, in which the node `inner`, due at checkpoint 9 by Send
number 0, made its second call of a graph.
"""

import re
import weakref
from collections.abc import Callable, Iterator
from math import inf
from threading import RLock
from typing import Any, NamedTuple

from ..kernel.codec import Json, patch
from ..kernel.journal import EncodedState, Record, ThreadIndex

KEYFRAME_VERSION = 1
_NEAREST_KEPT_STATE = 4


def inside(namespace: str, task_id: str) -> str:
    """The namespace of the graph that a task calls."""
    return f"{namespace}|{task_id}" if namespace else task_id


def calling_checkpoint(namespace: str) -> int:
    """The checkpoint at which the task was due that called this subgraph: 9 in the example."""
    return int(re.findall(r":(\d+)", namespace)[-1])


def calling_node(namespace: str) -> str:
    """The node that called this subgraph: `inner` in the example."""
    return namespace.rpartition("|")[2].partition(":")[0]


def calling_slot(namespace: str) -> str:
    """The slot of the task that called this subgraph: `0` in the example."""
    return namespace.rpartition(":")[2].partition(".")[2].partition("+")[0]


def path_of(namespace: str) -> str:
    """What all calls from the same place in the graph share: `outer|inner+1` in the example."""
    return re.sub(r":[^|+]*", "", namespace)


def node_names(targets: list[Json]) -> list[str]:
    """The nodes that stored targets lead to. Each is a name or a Send."""
    return [each if type(each) is str else each["fields"]["node"] for each in targets]


class HistoryIndex(ThreadIndex):
    """The kernel's index, with what it takes to walk through a thread's past and its subgraphs.

    `forward_only` suits a reader who goes through the thread once, from its start. A state is
    then changed in place and holds only until the next is asked for, so the walk takes linear time.
    """

    def __init__(self, records: list[Record], forward_only: bool = False) -> None:
        self.graph: Record | None = None  # the shape of the graph that last ran
        # By checkpoint, what came of the step that was due there:
        self.calls: dict[int, list[Record]] = {}  # the checkpoints of the subgraphs that it called
        self.successors: dict[int, int] = {}  # the checkpoint that ended it

        self.floor = 1  # up to this id, checkpoints have been pruned (pruning.py)
        self._forward_only = forward_only
        self._progress_by_id: dict[int, Record] = {}
        self._kept_states: dict[int, tuple[EncodedState, set[int]]] = {}
        super().__init__(records)

    def add(self, record: Record) -> None:
        super().add(record)
        if record["type"] == "checkpoint":
            if record["source"] == "loop":
                self.successors.setdefault(record["parent"], record["id"])
            if "ns" in record:
                self.calls.setdefault(calling_checkpoint(record["ns"]), []).append(record)
        elif record["type"] == "pruned":
            self.floor = record["id"]
        elif record["type"] == "graph":
            self.graph = record
        elif "checkpoint" in record:
            self._progress_by_id[record["id"]] = record

    def has(self, checkpoint: int | None) -> bool:
        """Whether there is such a checkpoint, and it is more than what pruning leaves of one."""
        record = self.checkpoints.get(checkpoint) if checkpoint else None
        return bool(record and not record.get("pruned"))

    def newest_first(self, before: float, after: int) -> Iterator[Record]:
        """The checkpoints whose ids lie between these two, of every branch and subgraph."""
        ids = range(int(min(before - 1, self.last_id)), max(after, self.floor), -1)
        yield from filter(None, map(self.checkpoints.get, ids))
        if after < self.floor > 1:  # what pruning has left
            left = [id for id in self.checkpoints if after < id < min(before, self.floor + 1)]
            yield from (self.checkpoints[id] for id in sorted(left, reverse=True))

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

    def questions_at(self, checkpoint: int) -> set[str]:
        """Those of its subgraphs count too, where they now stand."""
        inner = map(self.questions_at, self.subgraph_heads(checkpoint).values())
        return super().questions_at(checkpoint).union(*inner)


# An index of the end of a thread

_RECORDS_KEPT = 32  # enough for the last few turns' history
_TABLES = ("checkpoints", "heads", "progress", "calls", "successors", "_progress_by_id")


class Excerpt(NamedTuple):
    """The end of a thread as plain data. Nothing in it is ever changed, so it can be shared."""

    records: list[Record]  # they include the root graph's newest checkpoint
    states: dict[int, EncodedState]  # those that cannot be replayed from `records` alone
    graph: Record | None = None
    floor: int = 1
    keyframed: int = 0  # the root's checkpoint in the last keyframe
    backlog: int = 0  # the bytes from that keyframe on, which is what a new process must read


class RecentIndex(HistoryIndex):
    """Answers as an index of the whole journal would, but holds only its end until it needs more.

    All that is said about a checkpoint comes after it in the journal. So the records from one on
    are the whole truth about it and every later one. States are the exception, since each builds
    on its parent's: keyframes (long_threads.py) supply those.

    `fetch` gives the records from one id up to another.
    """

    def __init__(self, fetch: Callable[[int, int], list[Record]], excerpt: Excerpt) -> None:
        super().__init__([])
        self._fetch, self.graph, self.floor = fetch, excerpt.graph, excerpt.floor
        self.keyframed, self.backlog = excerpt.keyframed, excerpt.backlog
        self.was_cached = bool(excerpt.records)
        self.records: list[Record] = []
        self._lock = RLock()  # parallel tasks add records, and may ask for old ones

        index = weakref.proxy(self)  # so that it is freed without the garbage collector
        self.heads = _Table(lambda namespace: index.reach(_first_mention(namespace)))
        self.checkpoints = _Checkpoints(lambda checkpoint: index.reach(checkpoint or 1))
        self.progress, self.calls, self.successors = (
            _Table(lambda checkpoint: index.reach(checkpoint or 1)) for _ in range(3)
        )
        for checkpoint, state in excerpt.states.items():
            self.remember_state(checkpoint, state)
        for record in excerpt.records:
            self.add(record)

    def add(self, record: Record, size: int = 0) -> None:
        """Add the next record. `size` is that of its line, unless the backlog counts it already."""
        with self._lock:
            if record["id"] > self.last_id:  # and not one within a `pruned` record
                self.records.append(record)
            self.backlog += size
            super().add(record)
            if _is_keyframe(record):
                self.graph, self.keyframed = record["graph"], record["head"]
                self.backlog = size or self.backlog
                self._remember_states_in(record)

    def reach(self, wanted: float) -> None:
        """Fetch older records, if need be, until the one with this id is here."""
        if not self.records or self.records[0]["id"] <= wanted:
            return
        with self._lock:
            start = self.records[0]["id"]
            if start <= max(wanted, self.floor):  # all are here, or another task was quicker
                return
            # At least doubling, so that a walk back through the thread takes linear time.
            first = max(self.floor, int(min(wanted, start - len(self.records))))
            older = self._fetch(first, start)
            for record in filter(_is_keyframe, older):
                self._remember_states_in(record)
            records = older + self.records
            longer = HistoryIndex(records)
            for table in _TABLES:
                getattr(self, table).update(getattr(longer, table))
            self.records = records

    def current_states(self) -> dict[int, EncodedState]:
        """The states that a run goes on from: the root's, and each remembering subgraph's."""
        calls = [record for record in self.records if "ns" in record]
        remembering = {record["ns"] for record in calls if _follows_a_call(record)}
        newest = {path_of(r["ns"]): r["id"] for r in calls if r["ns"] in remembering}
        return {head: self.state_at(head) for head in (self.heads[""], *newest.values())}

    def excerpt(self) -> Excerpt:
        """As little as the next turn needs. Every record must be in the journal already."""
        records, states = self.records, {}
        if head := self.heads.get(""):
            first = min(head, max(self.keyframed, self.last_id - _RECORDS_KEPT))
            records = records[max(0, first - records[0]["id"]) :]
            for record in records:
                if record["type"] == "checkpoint" and (record["parent"] or first) < first:
                    states[record["id"]] = self.state_at(record["id"])
            states |= self.current_states()
        return Excerpt(records[:], states, self.graph, self.floor, self.keyframed, self.backlog)

    def _remember_states_in(self, keyframe: Record) -> None:
        for checkpoint, state in keyframe["states"].items():
            self.remember_state(int(checkpoint), state)


class _Table(dict[Any, Any]):
    """A dict that calls `prepare` with a key before it is looked up, and with None for all keys."""

    def __init__(self, prepare: Callable[[Any], None]) -> None:
        self._prepare = prepare

    def __getitem__(self, key: Any) -> Any:
        self._prepare(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._prepare(key)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self._prepare(key)
        return super().get(key, default)

    def __iter__(self) -> Any:
        return iter(self.keys())

    def keys(self) -> Any:
        self._prepare(None)
        return super().keys()

    def values(self) -> Any:
        self._prepare(None)
        return super().values()

    def items(self) -> Any:
        self._prepare(None)
        return super().items()


class _Checkpoints(_Table):
    """An entry here is complete as soon as it is present, so replaying runs at a dict's speed."""

    __getitem__ = dict.__getitem__

    def __missing__(self, key: int) -> Any:
        if record := self.get(key):
            return record
        raise KeyError(key)


def _first_mention(namespace: str | None) -> float:
    """How far back to look for a namespace's newest checkpoint. The root's is always at hand."""
    if namespace is None:
        return 1
    try:
        return calling_checkpoint(namespace) if namespace else inf
    except IndexError:  # a path, which is never a namespace
        return inf


def _is_keyframe(record: Record) -> bool:
    """Whether it is a keyframe that we can read. Any other is passed over."""
    return bool(record["type"] == "keyframe" and record["version"] == KEYFRAME_VERSION)


def _follows_a_call(checkpoint: Record) -> bool:
    """Whether a subgraph begins here with the state of an earlier call."""
    return bool(checkpoint["source"] == "input" and checkpoint["parent"])

"""RecentIndex: an index that holds the end of a thread, and fetches the rest when it is asked for.

All that is said about a checkpoint comes after it in the journal. So the records from one on are
the whole truth about it and every later one, and only a question about an older one needs a read.
States are the exception, since each builds on its parent's: keyframes supply those.
"""

import weakref
from collections.abc import Callable, Iterator
from threading import RLock
from typing import Any, NamedTuple

from .index import EncodedState, ThreadIndex
from .namespaces import calling_checkpoint, path_of
from .records import Record, is_keyframe
from .tail import Tail, TailReader

_RECORDS_KEPT = 32  # enough for the last few turns' history


class Excerpt(NamedTuple):
    """The end of a thread as plain data. Nothing in it is ever changed, so it can be shared."""

    records: list[Record]  # they include the root graph's newest checkpoint
    states: dict[int, EncodedState]  # those that cannot be replayed from `records` alone
    graph: Record | None
    bookmark: Tail  # the journal's last lines
    keyframed: int = 0  # the root's checkpoint in the last keyframe
    backlog: int = 0  # the bytes from that keyframe on, which is what a new process must read


class RecentIndex(ThreadIndex):
    """Answers as a ThreadIndex of the whole journal would."""

    def __init__(self, journal: TailReader, excerpt: Excerpt) -> None:
        super().__init__([])
        self.journal, self.graph, self.bookmark = journal, excerpt.graph, excerpt.bookmark
        self.keyframed, self.backlog = excerpt.keyframed, excerpt.backlog
        self.was_cached = False
        self.records: list[Record] = []
        self.last_id = 0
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
            self.records.append(record)
            self.last_id = record["id"]
            self.backlog += size
            super().add(record)
            if record["type"] == "keyframe" and is_keyframe(record):
                self.graph, self.keyframed = record["graph"], record["head"]
                self.backlog = size or self.backlog
                self._remember_states_in(record)

    def reach(self, wanted: float) -> None:
        """Fetch older records, if need be, until the one with this id is here."""
        if not self.records or self.records[0]["id"] <= wanted:
            return
        with self._lock:
            start = self.records[0]["id"]
            if start <= max(wanted, 1):  # another task was quicker
                return
            # At least doubling, so that a walk back through the thread takes linear time.
            first = max(1, int(min(wanted, start - len(self.records))))
            older = self.journal.records(first, start, self.bookmark)
            for record in filter(is_keyframe, older):
                self._remember_states_in(record)
            records = older + self.records
            self.absorb(ThreadIndex(records))
            self.records = records

    def newest_first(self, before: float, after: int) -> Iterator[Record]:
        for id in range(int(min(before - 1, self.last_id)), after, -1):
            if record := self.checkpoints.get(id):
                yield record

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
        return Excerpt(records[:], states, self.graph, self.bookmark, self.keyframed, self.backlog)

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
        return calling_checkpoint(namespace) if namespace else float("inf")
    except IndexError:  # a path, which is never a namespace
        return float("inf")


def _follows_a_call(checkpoint: Record) -> bool:
    """Whether a subgraph begins here with the state of an earlier call."""
    return bool(checkpoint["source"] == "input" and checkpoint["parent"])

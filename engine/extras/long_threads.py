"""Long threads: keyframes and a cache, so that a turn need not read the whole journal.

A *keyframe* is a record that repeats the whole state, so that a new process need not replay the
past. It says nothing new, and the kernel ignores it. One is written only when it makes opening the
thread four times cheaper. So opening takes time in proportion to the state, and all keyframes
together add at most a third to the journal. A chat that only grows seldom gets one.

The *cache* is filled only from lines that were read back from storage, and holds only their JSON,
from which each caller gets objects of its own. Before an entry is used, the journal must still have
the lines that it ended with. So whatever others do to the thread, the journal stays the truth.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

from ..kernel.control import JournalError
from ..kernel.journal import (
    Durability,
    JournalWriter,
    Record,
    Saver,
    from_lines,
    storage_name,
    to_line,
)
from ..processes import PerProcess
from .index import KEYFRAME_VERSION, Excerpt, RecentIndex

# Reading a journal from its end, no further back than is needed

_EVERY_LINE = 2**62
_LINE_ID = re.compile(rb'\{"id":(\d{1,18}),')
_BOOKMARK_BYTES = 4096


class ThreadReplacedError(JournalError):
    """A thread was pruned, or deleted and perhaps made again, between two reads of it."""


class Tail(NamedTuple):
    """The last `lines` of a journal, the first of which has the id `first`."""

    first: int
    lines: list[bytes]
    floor: int = 1  # the id of the oldest record, which pruning raises

    def bookmark(self) -> "Tail":
        """Its last few lines. They hold times and checksums, so no other journal has the same."""
        count, size = 0, 0
        for line in reversed(self.lines):
            size += len(line)
            if count and size > _BOOKMARK_BYTES:
                break
            count += 1
        return self.since(self.end - count)

    @property
    def end(self) -> int:
        """The id that the next line will have."""
        return self.first + len(self.lines)

    def since(self, first: int) -> "Tail":
        return Tail(first, self.lines[first - self.first :], self.floor)

    def holds(self, other: "Tail") -> bool:
        """Whether the other's lines are here, in the same place."""
        lines = self.lines[other.first - self.first : other.end - self.first]
        return self.floor == other.floor and lines == other.lines


class TailReader(NamedTuple):
    """Reads one journal. `read_ends` is its saver's, and `place` is how errors speak of it."""

    read_ends: Callable[[int], list[bytes]]
    place: str

    def tails(self, count: int) -> Iterator[Tail]:
        """Ever longer tails, from `count` lines up to the whole journal. Each is one read."""
        while True:
            lines = self.read_ends(count)
            header = from_lines(lines[:1], self.place)  # it says whether we can read the rest
            floor = header[0].get("first", 1) if header else 1
            second = _LINE_ID.match(lines[1]) if len(lines) > count else None
            if len(lines) <= count or (second and int(second[1]) == max(floor, 2)):
                yield Tail(floor, lines[1:] if floor > 1 else lines, floor)
                return
            if second:
                yield Tail(int(second[1]), lines[1:], floor)
            count = 4 * len(lines)

    def parse(self, tail: Tail) -> list[Record]:
        try:
            return from_lines(tail.lines, self.place, tail.first)
        except JournalError:
            # Only counting from the start is sure to name the first damaged line.
            from_lines(self.read_ends(_EVERY_LINE), self.place)
            raise

    def records(self, bookmark: Tail, first: int, end: int) -> list[Record]:
        """The records from `first` up to `end`, of the journal in which `bookmark` was made."""
        start = min(first, bookmark.first)
        tails = self.tails(bookmark.end - start)
        tail = next(each for each in tails if each.first <= max(start, each.floor))
        if not tail.holds(bookmark):
            self.parse(tail)  # unless it is damage
            raise ThreadReplacedError(
                f"{self.place} was deleted or pruned while it was being read."
            )
        return self.parse(Tail(first, tail.since(first).lines[: end - first]))


# The cache

MOST_THREADS = 256
MOST_BYTES = 32_000_000  # of journal. The thread that was used last is kept whatever its size
_FIRST_READ = 32  # lines; each further read takes four times as many
_KEYFRAME_START = re.compile(
    rb'\{"id":\d+,"type":"keyframe","version":%d,"head":(\d{1,18}),' % KEYFRAME_VERSION
)


@dataclass
class _Known:
    """The end of a thread as it was last read, and the lines that the journal then ended with."""

    excerpt: Excerpt
    bookmark: Tail
    lines_since: int = 0  # how many this process has added since: a guess at what there is to read


class ThreadCache:
    """The ends of the threads that were used last."""

    def __init__(self) -> None:
        self._threads: dict[str, _Known] = {}  # the one that was used last is last
        self._lock = PerProcess(Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadCache, ()  # a saver that is copied or pickled starts with an empty one

    def open(self, name: str, journal: TailReader) -> RecentIndex:
        """The thread as it stands now, in an index that is the caller's own."""
        thread, bookmark = _read(journal, self._threads.get(name))
        # A record with no time might end another journal too, so it makes no bookmark.
        is_dated = thread.records and "at" in thread.records[-1]
        self._replace(name, _Known(thread.excerpt(), bookmark) if is_dated else None)
        return thread

    def expect(self, name: str, lines: int) -> None:
        """Note that a run has added lines, so that the next read can ask for just those."""
        # This takes no lock: the garbage collector may end a run while its thread holds ours.
        if known := self._threads.get(name):
            known.lines_since = lines

    def forget(self, name: str) -> None:
        self._replace(name, None)

    def _replace(self, name: str, known: _Known | None) -> None:
        with self._lock.get():
            self._threads.pop(name, None)
            if known:
                self._threads[name] = known
            size = sum(each.excerpt.backlog for each in self._threads.values())
            while len(self._threads) > (1 if size > MOST_BYTES else MOST_THREADS):
                size -= self._threads.pop(next(iter(self._threads))).excerpt.backlog


def _read(journal: TailReader, known: _Known | None) -> tuple[RecentIndex, Tail]:
    """Read back to what is known, or else to the last keyframe, or else to the start.

    Returns the thread, and a bookmark of where its journal ends.
    """
    count = (
        len(known.bookmark.lines) + min(known.lines_since, _FIRST_READ) if known else _FIRST_READ
    )
    for tail in journal.tails(count):
        if known and tail.first <= known.bookmark.first and tail.holds(known.bookmark):
            excerpt, new = known.excerpt, tail.since(known.bookmark.end)
            break
        excerpt, new = Excerpt([], {}, floor=tail.floor), tail
        if start := _starting_point(tail):
            new = tail.since(start)
            break
    bookmark = tail.bookmark()
    thread = RecentIndex(partial(journal.records, bookmark), excerpt)
    for record, line in zip(journal.parse(new), new.lines, strict=True):
        thread.add(record, len(line))
    return thread, bookmark


def _starting_point(tail: Tail) -> int | None:
    """The id of the line from which this tail is enough to open the thread, if it is enough."""
    for line in reversed(tail.lines):
        if found := _KEYFRAME_START.match(line):
            return int(found[1]) if tail.first <= int(found[1]) < tail.end else None
    return tail.floor if tail.first == tail.floor else None


# Writing keyframes

MIN_BACKLOG = 16_384  # bytes that are so quick to read that no keyframe is worth its room
_GAIN = 4
_MOST_RECORDS_HELD = 256


class LongThreadWriter(JournalWriter):
    """The kernel's writer, which also adds keyframes, and keeps a long run's memory bounded."""

    thread: RecentIndex

    def __init__(
        self,
        saver: Saver,
        cache: ThreadCache,
        reader: TailReader,
        thread_id: str,
        durability: Durability,
    ) -> None:
        super().__init__(saver, thread_id, durability)
        self._cache, self._reader = cache, reader
        self._lines_written = 0
        self._keyframe_due: int | None = None  # at this backlog
        self._last_line = Tail(1, [])  # of those written

    def close(self) -> None:
        super().close()
        if self._lines_written:
            self._cache.expect(storage_name(self._thread_id), self._lines_written)

    def _before_write(self) -> None:
        thread = self.thread
        if self._keyframe_due is None:
            # After a full read, try one at once: the kernel alone writes none.
            self._keyframe_due = _next_try(thread.backlog if thread.was_cached else 0)
        thread.backlog += sum(map(len, self._queue))
        # A keyframe at the same head would repeat the last one, so wait for the step to end.
        if thread.backlog >= self._keyframe_due and thread.heads.get("", 0) != thread.keyframed:
            self._try_keyframe()
        self._lines_written += len(self._queue)
        self._last_line = Tail(thread.last_id, self._queue[-1:], thread.floor)

    def _try_keyframe(self) -> None:
        thread = self.thread
        record = {
            "id": thread.last_id + 1,
            "type": "keyframe",
            "version": KEYFRAME_VERSION,
            "head": thread.heads[""],
            "at": self._clock / 1e6,
            "graph": thread.graph,
            "states": {str(head): state for head, state in thread.current_states().items()},
        }
        if _GAIN * len(line := to_line(record)) <= thread.backlog:
            self._queue.append(line)
            thread.add(record, len(line))
        self._keyframe_due = _next_try(thread.backlog)

    def _write(self, sync: bool) -> None:
        super()._write(sync)
        if len(self.thread.records) > _MOST_RECORDS_HELD and self._last_line.lines:
            with self._queue_lock:  # forget the past, but only as a step ends, when no task runs
                thread = self.thread
                if thread.heads.get("") == thread.last_id == self._last_line.first:
                    fetch = partial(self._reader.records, self._last_line)
                    self.thread = RecentIndex(fetch, thread.excerpt())


def _next_try(backlog: int) -> int:
    """The backlog at which to try a keyframe.

    Only making one tells its size, so we try just once each time that the backlog doubles.
    """
    return MIN_BACKLOG << (backlog // MIN_BACKLOG).bit_length()

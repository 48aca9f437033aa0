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
from collections import OrderedDict
from threading import Lock
from typing import Any

from ..kernel.journal import Durability, JournalWriter, Saver, storage_name, to_line
from ..processes import PerProcess
from .index import KEYFRAME_VERSION, Excerpt, RecentIndex, Tail, TailReader

MIN_BACKLOG = 16_384  # bytes that are so quick to read that no keyframe is worth its room
_GAIN = 4
_KEYFRAME_START = re.compile(
    rb'\{"id":\d+,"type":"keyframe","version":%d,"head":(\d{1,18}),' % KEYFRAME_VERSION
)
_MOST_RECORDS_HELD = 256
MOST_THREADS = 256
MOST_BYTES = 32_000_000  # of journal. The thread that was used last is kept whatever its size
_FIRST_READ = 32  # lines; each further read takes four times as many
_NOTHING = Excerpt([], {}, None, Tail(1, []))


class ThreadCache:
    """The ends of the threads that were used last."""

    def __init__(self) -> None:
        self._excerpts: OrderedDict[str, Excerpt] = OrderedDict()
        self._expected: dict[str, int] = {}  # how many lines this process has added to each since
        self._bytes = 0
        self._lock = PerProcess(Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadCache, ()  # a saver that is copied or pickled starts with an empty one

    def open(self, name: str, journal: TailReader) -> RecentIndex:
        """The thread as it stands now, in an index that is the caller's own."""
        thread = _read(journal, self._excerpts.get(name), self._expected.pop(name, 0))
        # A record with no time might end another journal too, so it makes no bookmark.
        is_dated = thread.records and "at" in thread.records[-1]
        self._replace(name, thread.excerpt() if is_dated else None)
        return thread

    def expect(self, name: str, lines: int) -> None:
        """Note that a run has added lines, so that the next read can ask for just those."""
        # This takes no lock: the garbage collector may end a run while its thread holds ours.
        if name in self._excerpts:
            self._expected[name] = lines

    def forget(self, name: str) -> None:
        self._replace(name, None)

    def _replace(self, name: str, excerpt: Excerpt | None) -> None:
        with self._lock.get():
            self._expected.pop(name, None)
            if old := self._excerpts.pop(name, None):
                self._bytes -= old.backlog
            if excerpt:
                self._excerpts[name] = excerpt
                self._bytes += excerpt.backlog
            while len(self._excerpts) > (1 if self._bytes > MOST_BYTES else MOST_THREADS):
                oldest, old = self._excerpts.popitem(last=False)
                self._bytes -= old.backlog
                self._expected.pop(oldest, None)


def _read(journal: TailReader, known: Excerpt | None, expected_lines: int) -> RecentIndex:
    """Read back to what is known, or else to the last keyframe, or else to the start."""
    count = _FIRST_READ
    if known:
        count = len(known.bookmark.lines) + min(expected_lines, _FIRST_READ)
    for tail in journal.tails(count):
        if known and tail.first <= known.bookmark.first and tail.holds(known.bookmark):
            thread, new = RecentIndex(journal, known), tail.since(known.bookmark.end)
            thread.was_cached = True
            break
        if start := starting_point(tail):
            thread, new = RecentIndex(journal, _NOTHING), tail.since(start)
            break
    else:  # the keyframe points outside the journal, so it is of no use
        thread, new = RecentIndex(journal, _NOTHING), tail
    for record, line in zip(journal.parse(new), new.lines, strict=True):
        thread.add(record, len(line))
    thread.bookmark, thread.floor = tail.bookmark(), tail.floor
    return thread


def starting_point(tail: Tail) -> int | None:
    """The id of the line from which this tail is enough to open the thread, if it is enough."""
    for line in reversed(tail.lines):
        if found := _KEYFRAME_START.match(line):
            return int(found[1]) if tail.first <= int(found[1]) < tail.end else None
    return tail.floor if tail.first == tail.floor else None


class LongThreadWriter(JournalWriter):
    """The kernel's writer, which also adds keyframes, and keeps a long run's memory bounded."""

    thread: RecentIndex

    def __init__(
        self, saver: Saver, cache: ThreadCache, thread_id: str, durability: Durability
    ) -> None:
        super().__init__(saver, thread_id, durability)
        self._cache = cache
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
                    thread.bookmark = self._last_line
                    self.thread = RecentIndex(thread.journal, thread.excerpt())


def _next_try(backlog: int) -> int:
    """The backlog at which to try a keyframe.

    Only making one tells its size, so we try just once each time that the backlog doubles.
    """
    return MIN_BACKLOG << (backlog // MIN_BACKLOG).bit_length()

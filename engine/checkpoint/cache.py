"""ThreadCache: what a saver remembers of the threads that it has read, to read only what is new.

It is filled only from lines that were read back from storage, and holds only their JSON, from which
each caller gets objects of its own. Before an entry is used, the journal must still have the lines
that it ended with. So whatever others do to the thread, the journal stays the truth.
"""

from collections import OrderedDict
from threading import Lock
from typing import Any

from ..per_process import PerProcess
from .keyframes import starting_point
from .recent import Excerpt, RecentIndex
from .tail import Tail, TailReader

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
    thread.bookmark = tail.bookmark()
    return thread

"""A thread held open for writing: its lock, its queue of lines, and when they reach the disk."""

from contextlib import ExitStack
from math import inf
from threading import Lock
from time import time_ns
from typing import get_args

from ..config import Durability
from ..errors import JournalError
from . import keyframes
from .recent import RecentIndex
from .records import Record, header, to_line
from .savers.base import Append, BaseCheckpointSaver, storage_name
from .tail import Tail

_MOST_RECORDS_HELD = 256


class JournalWriter:
    """Appends to one thread's journal, for a run, its parallel tasks and its subgraphs.

    Any operating-system thread may call it.
    """

    thread: RecentIndex
    _append: Append

    def __init__(self, saver: BaseCheckpointSaver, thread_id: str, durability: Durability) -> None:
        if durability not in get_args(Durability):
            raise ValueError(f"Unknown durability {durability!r}. Choose sync, async or exit.")
        self.saver = saver
        self._thread_id = thread_id
        self._name = storage_name(thread_id)
        self._durability = durability
        self._held = ExitStack()
        self._queue: list[bytes] = []
        self._keyframe_due = 0  # at this backlog
        self._lines_written = 0
        self._clock = 0  # the last time given out, in microseconds
        self._unsynced = False
        self._ended: JournalError | None = None  # why nothing more can be written
        self._cut_short = JournalError(f"A write to thread {thread_id!r} was cut short.")
        self._queue_lock, self._write_lock = Lock(), Lock()

    def open(self) -> None:
        """Lock the thread and read it."""
        with self._write_lock:
            if self._ended:  # cancelled before it began
                return
            self._append = self._held.enter_context(self.saver.claim(self._thread_id))
            self.thread = thread = self.saver.load(self._thread_id)
            # After a full read, try a keyframe at once: an earlier version may have written none.
            self._keyframe_due = keyframes.next_try(thread.backlog if thread.was_cached else 0)
            if newest := next(thread.newest_first(inf, 0), None):
                self._clock = round(newest["at"] * 1e6)

    def now(self) -> float:
        """The Unix time for a record: later than any before it, even if the clock went back."""
        with self._queue_lock:
            self._clock = max(time_ns() // 1000, self._clock + 1)
            return self._clock / 1e6

    def add(self, record: Record) -> int:
        """Queue a record, and return its id."""
        with self._queue_lock:
            if not self.thread.last_id:
                self._enqueue(header(self._thread_id))
            return self._enqueue(record)

    def _enqueue(self, fields: Record) -> int:
        record = {"id": self.thread.last_id + 1, **fields}
        line = to_line(record)
        self._queue.append(line)
        self.thread.add(record, len(line))
        return self.thread.last_id

    def flush(self) -> None:
        """Write the queue. Tasks that finish together share one write."""
        with self._write_lock:
            if self._ended:
                raise self._ended
            if self._queue and self._durability != "exit":
                self._write(sync=self._durability == "sync")

    def close(self) -> None:
        """Write and sync what is left, and free the thread."""
        with self._write_lock, self._held:
            if not self._ended and (self._queue or self._unsynced):
                self._write(sync=True)
            if self._lines_written:
                self.saver.thread_cache.expect(self._name, self._lines_written)
            self._ended = JournalError(f"The run on thread {self._thread_id!r} has ended.")

    def _write(self, sync: bool) -> None:
        # Until this write is known to be whole, no later line may follow it.
        self._ended = self._cut_short
        with self._queue_lock:
            if self.thread.backlog >= self._keyframe_due:
                self._try_keyframe()
            lines, self._queue, last_id = self._queue, [], self.thread.last_id
        try:
            self._append(lines, sync)
        except self.saver.errors as error:
            self._ended = self.saver.failure("write to", self._name, error)
            raise self._ended from error
        self._ended, self._unsynced = None, not sync
        self._lines_written += len(lines)
        if lines and len(self.thread.records) > _MOST_RECORDS_HELD:
            self._forget_the_past(Tail(last_id, lines[-1:]))

    def _try_keyframe(self) -> None:
        thread = self.thread
        if thread.heads.get("", 0) == thread.keyframed:
            return  # it would repeat the last one, so wait for this step to end
        record = {"id": thread.last_id + 1, **keyframes.keyframe(thread, self._clock / 1e6)}
        if keyframes.is_worth_writing(thread, line := to_line(record)):
            self._queue.append(line)
            thread.add(record, len(line))
        self._keyframe_due = keyframes.next_try(thread.backlog)

    def _forget_the_past(self, written: Tail) -> None:
        """Keep a long run's memory bounded. This waits for the end of a step, when no task runs."""
        with self._queue_lock:
            thread = self.thread
            if thread.heads.get("") == thread.last_id == written.first:
                thread.bookmark = written
                self.thread = RecentIndex(thread.journal, thread.excerpt())

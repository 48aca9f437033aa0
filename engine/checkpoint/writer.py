"""A thread held open for writing: its lock, its queue of lines, and when they reach the disk."""

from contextlib import ExitStack
from threading import Lock
from time import time_ns
from typing import get_args

from ..config import Durability
from ..errors import JournalError
from .index import ThreadIndex
from .records import Record, header, to_line
from .savers.base import Append, BaseCheckpointSaver, storage_name


class JournalWriter:
    """Appends to one thread's journal, for a run, its parallel tasks and its subgraphs.

    Any operating-system thread may call it.
    """

    thread: ThreadIndex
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
        self._count = 0
        self._clock = 0  # the last time given out, in microseconds
        self._unsynced = False
        self._ended: JournalError | None = None  # why nothing more can be written
        self._queue_lock, self._write_lock = Lock(), Lock()

    def open(self) -> None:
        """Lock the thread and read it."""
        with self._write_lock:
            if self._ended:  # cancelled before it began
                return
            self._append = self._held.enter_context(self.saver.claim(self._thread_id))
            records = self.saver.records(self._thread_id)
            self.thread, self._count = ThreadIndex(records), len(records)
            if heads := self.thread.heads.values():
                self._clock = round(self.thread.checkpoints[max(heads)]["at"] * 1e6)

    def now(self) -> float:
        """The Unix time for a record: later than any before it, even if the clock went back."""
        with self._queue_lock:
            self._clock = max(time_ns() // 1000, self._clock + 1)
            return self._clock / 1e6

    def add(self, record: Record) -> int:
        """Queue a record, and return its id."""
        with self._queue_lock:
            if not self._count:
                self._enqueue(header(self._thread_id))
            return self._enqueue(record)

    def _enqueue(self, fields: Record) -> int:
        record = {"id": self._count + 1, **fields}
        line = to_line(record)
        self._count += 1
        self._queue.append(line)
        # A run never reads its own steps back, so a long one need not keep them in memory.
        if record.get("source") == "loop" and "ns" not in record:
            self.thread.skip(record)
        else:
            self.thread.add(record)
        return self._count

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
            self._ended = JournalError(f"The run on thread {self._thread_id!r} has ended.")

    def _write(self, sync: bool) -> None:
        # Until this write is known to be whole, no later line may follow it.
        self._ended = JournalError(f"A write to thread {self._thread_id!r} was cut short.")
        with self._queue_lock:
            lines, self._queue = self._queue, []
        try:
            self._append(lines, sync)
        except self.saver.errors as error:
            self._ended = self.saver.failure("write to", self._name, error)
            raise self._ended from error
        self._ended, self._unsynced = None, not sync

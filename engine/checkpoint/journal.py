"""A thread held open for writing: its lock, its queue of lines, and when they reach the disk."""

from contextlib import ExitStack
from threading import Lock
from typing import get_args

from ..config import Durability
from ..errors import JournalError
from .records import Record, header, to_line
from .saver import Append, BaseCheckpointSaver, storage_name
from .thread import Thread


class Journal:
    """Shared by a run, its parallel tasks and its subgraphs, so any thread may call it."""

    thread: Thread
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
        self._unsynced = False
        self._ended: JournalError | None = None  # why nothing more can be written
        self._queue_lock, self._write_lock = Lock(), Lock()

    def open(self) -> None:
        with self._write_lock:
            if self._ended:  # cancelled before it began
                return
            self._append = self._held.enter_context(self.saver.claim(self._thread_id))
            records = self.saver.records(self._thread_id)
            self.thread, self._count = Thread(records), len(records)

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
        # A run never looks back at its own steps, so a long one need not keep them in memory.
        if record.get("source") != "loop" or "ns" in record:
            self.thread.index(record)
        return self._count

    def flush(self) -> None:
        """Write the queue. Tasks that finish together share one write."""
        with self._write_lock:
            if self._ended:
                raise self._ended
            if self._queue and self._durability != "exit":
                self._write(sync=self._durability == "sync")

    def close(self) -> None:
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

"""A thread's journal: its records as lines, an index of them, where they are kept, and its writer.

A record is one JSON object. Its `id` is its line number, and a checksum closes it. By `type`:

    thread      the first line, with the format's version
    checkpoint  the end of a step: its `parent`, the `changes` to the state, and what is `next`
    task        a task of the open step at a `checkpoint`, which ended, paused or failed
    command     a Command that was given as input at a `checkpoint`, with its `answers`
    pruned      what is left of a past that was removed. Ids go on from the header's `first`

Records of other types, which the full engine adds, say nothing new and are passed over.
"""

import re
from _thread import allocate_lock
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from time import time_ns
from typing import Any, Literal, get_args
from zlib import crc32

from .codec import Json, patch
from .control import JournalError, ThreadBusyError

Record = dict[str, Any]
EncodedState = dict[str, Json]

# Records as lines

VERSION, PRUNED_VERSION = 1, 2
HEADER_START = b'{"id":1,"type":"thread"'
_SEAL = b',"crc":"%08x"}'
_SEAL_SIZE = len(_SEAL % 0)
_BATCH = 100  # lines parsed in one call: quicker than one by one, and leaner than all at once
# Some readers of text break lines at these.
_LINE_BREAKS = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}


@cache
def _encoder() -> Any:
    from json import JSONEncoder  # slow to import, and only a saver needs it

    return JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


def to_line(record: Record) -> bytes:
    text: str = _encoder().encode(record)
    if not text.isascii():
        for character, escape in _LINE_BREAKS.items():
            text = text.replace(character, escape)
    body = text[:-1].encode("utf-8", "backslashreplace")  # a lone surrogate becomes a JSON escape
    return body + _SEAL % crc32(body)


def from_lines(lines: list[bytes], place: str, first: int = 1) -> list[Record]:
    """Read whole lines, from line `first` on. Any that was changed, lost or moved is an error."""
    import json

    gap = read_header(lines[0], place).get("first", 2) - 2 if lines and first == 1 else 0
    for number, line in enumerate(lines, first):
        body, seal = line[:-_SEAL_SIZE], line[-_SEAL_SIZE:]
        if seal != _SEAL % crc32(body):
            raise _damaged(place, number, "it does not match its checksum")
        if not line.startswith(b'{"id":%d,' % (number + gap if number > 1 else 1)):
            raise _damaged(place, number, "a record is missing or out of order")
    records: list[Record] = []
    try:
        for start in range(0, len(lines), _BATCH):
            records += json.loads(b"[%s]" % b",".join(lines[start : start + _BATCH]))
    except ValueError as error:
        raise JournalError(f"{place} is not a steploop journal: {error}.") from None
    return records


def _damaged(place: str, line: int, reason: str) -> JournalError:
    return JournalError(
        f"{place} is damaged at line {line}: {reason}. Nothing was changed. Restore it from a "
        f"backup, or keep only the lines before line {line} to resume from there."
    )


def read_header(first_line: bytes, place: str) -> Record:
    import json

    try:
        header: Record = json.loads(first_line)
        version = header["version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _damaged(place, 1, "it is not the header of a steploop journal") from None
    if type(version) is not int or version > PRUNED_VERSION:
        raise JournalError(
            f"{place} has format version {version!r}, and this steploop reads up to version "
            f"{PRUNED_VERSION}. Upgrade steploop to open it."
        )
    return header


class ThreadIndex:
    """A thread's checkpoints, which form a tree through `parent`, and what happened at each."""

    def __init__(self, records: list[Record]) -> None:
        self.checkpoints: dict[int, Record] = {}
        self.progress: dict[int, list[Record]] = {}  # the task and command records at each
        self.heads: dict[str, int] = {}  # the newest: under "", or under a subgraph's namespace
        self.last_id, self.last_time = 0, 0.0
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self.last_id = max(self.last_id, record["id"])
        if record["type"] == "checkpoint":
            self.checkpoints[record["id"]], self.last_time = record, record["at"]
            self.heads[record.get("ns", "")] = record["id"]
        elif "checkpoint" in record:
            self.progress.setdefault(record["checkpoint"], []).append(record)
        elif record["type"] == "pruned":
            for older in record["records"]:
                self.add(older)

    def lineage(self, checkpoint: int | None) -> Iterator[Record]:
        """A checkpoint, its parent, and so on back to the first."""
        while checkpoint is not None:
            yield self.checkpoints[checkpoint]
            checkpoint = self.checkpoints[checkpoint].get("parent")

    def state_at(self, checkpoint: int) -> EncodedState:
        """The state as JSON, replayed from its changes. It shares parts with the records."""
        state: EncodedState = {}
        copied: set[int] = set()
        for record in reversed(list(self.lineage(checkpoint))):
            for key, change in record.get("changes", {}).items():
                state[key] = patch(state.get(key), change, copied)
        return state

    def questions_at(self, checkpoint: int) -> set[str]:
        """The ids of the questions that a checkpoint's step has asked."""
        return {id for each in self.progress.get(checkpoint, ()) for id in each.get("asked", ())}

    def expand(self, data: Json, checkpoint: int | None = None) -> Any:
        """Fill in the references to the state at `checkpoint`, by default a record's own.

        A record says {"$": "state", "key": …} in place of a value that the state holds already.
        """
        base = data["checkpoint"] if checkpoint is None else checkpoint
        state: EncodedState = {}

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


# Where the lines are kept

# Adds whole lines. When the flag is set, they and all before them are on disk when it returns.
Append = Callable[[list[bytes], bool], None]
_PLAIN_NAME = r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9_][a-z0-9_-]{0,63}"


class Saver(ABC):
    """Stores lines under a name, and knows nothing of what they say. Write `read` and `lock`."""

    errors: tuple[type[Exception], ...] = (OSError,)  # these are reported as a JournalError

    @abstractmethod
    def read(self, name: str) -> list[bytes]:
        """Every whole line, or none for an unknown name. Must be safe beside a writer."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[Append]:
        """Become the only writer, or raise ThreadBusyError at once."""

    def place(self, name: str) -> str:
        """How errors speak of where the lines are."""
        return f"thread {name!r}"

    def records(self, thread_id: str) -> list[Record]:
        """All the records of a thread."""
        name = storage_name(thread_id)
        with self.reporting("read", name):
            return from_lines(self.read(name), self.place(name))

    def load(self, thread_id: str) -> ThreadIndex:
        """A thread as it stands. A subclass may read less than the whole journal."""
        return ThreadIndex(self.records(thread_id))

    @contextmanager
    def claim(self, thread_id: str) -> Iterator[Append]:
        """Lock a thread, with errors that say what to do."""
        name = storage_name(thread_id)
        with ExitStack() as held:
            try:
                with self.reporting("open", name):
                    append = held.enter_context(self.lock(name))
            except ThreadBusyError:
                raise ThreadBusyError(
                    f"Thread {thread_id!r} is busy: another run holds {self.place(name)}. "
                    "Wait for it to end, or use another thread_id."
                ) from None
            yield append

    @contextmanager
    def reporting(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            raise self.failure(action, name, error) from None

    def failure(self, action: str, name: str, error: Exception) -> JournalError:
        return JournalError(
            f"Cannot {action} {self.place(name)}: {str(error).strip()}. Every step saved before "
            "is intact. Put the cause right, then run again to resume."
        )


def storage_name(thread_id: str) -> str:
    """A short name, safe on any file system, that no other thread id shares."""
    if re.fullmatch(_PLAIN_NAME, thread_id):
        return thread_id
    from hashlib import sha256  # only now, since it is slow to import

    hint = re.sub(r"[^a-z0-9]+", "-", thread_id[:32].lower()).strip("-")
    digest = sha256(thread_id.encode("utf-8", "surrogatepass")).hexdigest()
    return f"{hint or 'thread'}+{digest[:32]}"


# When steps reach the disk: each before the next begins, whenever the system likes, or at the end.
Durability = Literal["sync", "async", "exit"]


class JournalWriter:
    """A thread held open for writing: its lock, its index, and the lines that wait to be written.

    Parallel tasks share it, so any operating-system thread may call it.
    """

    thread: ThreadIndex
    _append: Append

    def __init__(self, saver: Saver, thread_id: str, durability: Durability = "sync") -> None:
        if durability not in get_args(Durability):
            raise ValueError(f"Unknown durability {durability!r}. Choose sync, async or exit.")
        self._saver, self._thread_id, self._durability = saver, thread_id, durability
        self._held = ExitStack()
        self._queue: list[bytes] = []
        self._clock = 0  # the last time given out, in microseconds
        self._unsynced = False
        self._ended: JournalError | None = None  # why nothing more can be written
        self._cut_short = JournalError(f"A write to thread {thread_id!r} was cut short.")
        self._queue_lock, self._write_lock = allocate_lock(), allocate_lock()

    def open(self) -> None:
        """Lock the thread and read it."""
        with self._write_lock:
            if self._ended:  # cancelled before it began
                return
            self._append = self._held.enter_context(self._saver.claim(self._thread_id))
            self.thread = self._saver.load(self._thread_id)
            self._clock = round(self.thread.last_time * 1e6)

    def now(self) -> float:
        """The Unix time for a record: later than any before it, even if the clock went back."""
        with self._queue_lock:
            self._clock = max(time_ns() // 1000, self._clock + 1)
            return self._clock / 1e6

    def add(self, record: Record) -> int:
        """Queue a record, and return its id."""
        with self._queue_lock:
            if not self.thread.last_id:
                self._enqueue({"type": "thread", "version": VERSION, "thread_id": self._thread_id})
            return self._enqueue(record)

    def _enqueue(self, fields: Record) -> int:
        record = {"id": self.thread.last_id + 1, **fields}
        self._queue.append(to_line(record))
        self.thread.add(record)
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
            self._ended = JournalError(f"The run on thread {self._thread_id!r} has ended.")

    def _before_write(self) -> None:
        """A subclass may queue records of its own here."""

    def _write(self, sync: bool) -> None:
        self._ended = self._cut_short  # until this write is known to be whole, none may follow it
        with self._queue_lock:
            self._before_write()
            lines, self._queue = self._queue, []
        try:
            self._append(lines, sync)
        except self._saver.errors as error:
            self._ended = self._saver.failure("write to", storage_name(self._thread_id), error)
            raise self._ended from error
        self._ended, self._unsynced = None, not sync

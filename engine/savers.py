"""The savers of the full engine: what any of them can do, and those for memory and for files.

The kernel's Saver reads a whole journal, and appends to it. These also list and delete threads,
read only the end of a long one, and serve thousands of runs at once. sql/ has the other two.
"""

import builtins
import json
import os
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from io import BufferedReader
from itertools import chain, islice
from math import inf
from threading import Semaphore
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from . import kernel
from .extras.index import RecentIndex
from .extras.long_threads import (
    LongThreadWriter,
    TailReader,
    ThreadCache,
    ThreadReplacedError,
)
from .kernel.control import Config, ThreadBusyError, merge, thread_of
from .kernel.journal import Append, Durability, Saver, storage_name
from .kernel.json_file import SUFFIX, JournalFile, whole_lines
from .plain import Closable, off_loop
from .processes import NameLocks, PerProcess, replace_file, shared_file_lock

if TYPE_CHECKING:
    from datetime import timedelta

Answer = TypeVar("Answer")
_LINES_WITH_A_TIME = 8  # not every record has one, and a fork's copies have old ones


class CheckpointTuple(NamedTuple):
    """A checkpoint as a saver knows it. `checkpoint` has `id`, `ts` and `channel_values`."""

    config: dict[str, Any]
    checkpoint: dict[str, Any]
    metadata: dict[str, Any]
    parent_config: dict[str, Any] | None


class BaseCheckpointSaver(Saver, Closable):
    """A back end stores lines under a name. Write `read`, `lock`, `remove` and `first_lines`."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def first_lines(self) -> Iterable[bytes]:
        """The first line under each name."""

    def replace(self, name: str, lines: builtins.list[bytes]) -> None:
        """Put these lines in the place of all, in one durable step. The caller holds the lock."""
        raise NotImplementedError(
            f"{type(self).__name__} cannot prune. Give it a `replace` method."
        )

    def read_ends(self, name: str, count: int) -> builtins.list[bytes]:
        """The first line and then at least the last `count` others, all as of one moment.

        Every line will do. A back end that can skip the middle makes long threads quick to open.
        """
        return self.read(name)

    def load(self, thread_id: str) -> RecentIndex:
        """A thread as it stands. Only its end is read, and older records when they are wanted."""
        return self.thread_cache.open(storage_name(thread_id), self._tail_reader(thread_id))

    def _tail_reader(self, thread_id: str) -> TailReader:
        name = storage_name(thread_id)

        def read_ends(count: int) -> builtins.list[bytes]:
            with self.reporting("read", name):
                return self.read_ends(name, count)

        return TailReader(read_ends, self.place(name))

    def consult(self, thread_id: str, ask: Callable[[RecentIndex], Answer]) -> Answer:
        """Ask about a thread without its lock, and start again if it is deleted meanwhile."""
        while True:
            with suppress(ThreadReplacedError):
                return ask(self.load(thread_id))

    def writer(self, thread_id: str, durability: Durability) -> LongThreadWriter:
        return LongThreadWriter(
            self, self.thread_cache, self._tail_reader(thread_id), thread_id, durability
        )

    @cached_property  # made on first use, because a subclass need not call our __init__
    def thread_cache(self) -> ThreadCache:
        return ThreadCache()

    def list_threads(self, *, idle_for: "timedelta | None" = None) -> builtins.list[str]:
        """The ids of all threads, or of those to which nothing has been written for that long."""
        if idle_for is not None and not hasattr(idle_for, "total_seconds"):
            raise TypeError(f"idle_for is a timedelta, as in timedelta(days=30), not {idle_for!r}.")
        ids = []
        with self.reporting("list", "*"):
            for line in self.first_lines():
                with suppress(ValueError, KeyError, TypeError):  # some other file
                    ids.append(str(json.loads(line)["thread_id"]))
        if idle_for is not None:
            since = time.time() - idle_for.total_seconds()
            ids = [id for id in ids if self._last_written(id) <= since]
        return sorted(ids)

    def _last_written(self, thread_id: str) -> float:
        lines = self._tail_reader(thread_id).read_ends(_LINES_WITH_A_TIME)[-_LINES_WITH_A_TIME:]
        try:
            return max((json.loads(line).get("at", 0.0) for line in lines), default=inf)
        except ValueError:  # a damaged thread is not offered for deletion
            return inf

    def prune(self, thread_ids: Iterable[Any], *, strategy: str = "keep_latest") -> None:
        """Remove each thread's past and keep its present, or with "delete" remove it all.

        A busy thread is left as it is, and raises ThreadBusyError once the others are done.
        """
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"Unknown strategy {strategy!r}. Choose keep_latest or delete.")
        prune_one = self.delete_thread if strategy == "delete" else self._keep_latest
        is_one = isinstance(thread_ids, str | Mapping) or not isinstance(thread_ids, Iterable)
        ids, busy = [*map(_checked_id, [thread_ids] if is_one else thread_ids)], None
        for thread_id in ids:
            try:
                prune_one(thread_id)
            except ThreadBusyError as error:
                busy = busy or error
        if ids:
            with self.reporting("clean up", "*"):
                self._after_pruning()
        if busy:
            raise busy

    def _after_pruning(self) -> None:
        """A back end may clear away here what `remove` and `replace` have left behind."""

    def _keep_latest(self, thread_id: str) -> None:
        from .extras.pruning import pruned_lines

        name = storage_name(thread_id)
        with self.claim(thread_id), self.reporting("prune", name):
            if lines := pruned_lines(self.records(thread_id)):
                self.replace(name, lines)
                self.thread_cache.forget(name)

    def delete_thread(self, thread_id: Any) -> None:
        name = storage_name(thread_id := _checked_id(thread_id))
        with self.claim(thread_id), self.reporting("delete", name):
            self.remove(name)
            self.thread_cache.forget(name)

    # LangGraph programs read without a graph through these three.

    def get(self, config: Mapping[str, Any]) -> dict[str, Any] | None:
        found = self.get_tuple(config)
        return found.checkpoint if found else None

    def get_tuple(self, config: Mapping[str, Any]) -> CheckpointTuple | None:
        """The checkpoint that the config names, or else its thread's newest."""
        return next(self.list(merge(config), limit=1), None)

    def list(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """A thread's checkpoints, newest first. With None for a config, those of every thread."""
        from .extras.history import history_of
        from .extras.reader import checkpoint_fields

        def read(thread_id: str, thread: RecentIndex) -> Iterator[CheckpointTuple]:
            shown = history_of(thread, merge(config)["configurable"], filter, before, limit)
            return (CheckpointTuple(*checkpoint_fields(thread, thread_id, id)) for id in shown)

        thread_ids = self.list_threads() if config is None else [thread_of(merge(config))]
        histories = (self.consult(id, partial(read, id)) for id in thread_ids)
        return islice(chain.from_iterable(histories), limit)

    async def alist_threads(self, *, idle_for: "timedelta | None" = None) -> builtins.list[str]:
        return await off_loop(self.list_threads, idle_for=idle_for)

    async def aprune(self, thread_ids: Iterable[Any], *, strategy: str = "keep_latest") -> None:
        await off_loop(self.prune, thread_ids, strategy=strategy)

    async def adelete_thread(self, thread_id: Any) -> None:
        await off_loop(self.delete_thread, thread_id)

    async def aget(self, config: Mapping[str, Any]) -> dict[str, Any] | None:
        return await off_loop(self.get, config)

    async def aget_tuple(self, config: Mapping[str, Any]) -> CheckpointTuple | None:
        return await off_loop(self.get_tuple, config)

    async def alist(self, config: Config, **options: Any) -> AsyncIterator[CheckpointTuple]:
        found = await off_loop(self.list, config, **options)
        while each := await off_loop(lambda: next(found, None)):
            yield each

    def setup(self) -> None:
        """Nothing to do: savers make what they need. LangGraph programs call this."""


def _checked_id(thread_id: Any) -> str:
    """Forgetting an unknown thread is no error, so a config in its place would pass in silence."""
    if isinstance(thread_id, Mapping):
        raise TypeError("Give a thread's id and not a config: config['configurable']['thread_id'].")
    return str(thread_id)


def id_of_line(line: bytes) -> int:
    """The id of a line's record. `replace` needs it where a back end numbers its lines."""
    return int(line[len(b'{"id":') : line.index(b",")])


class InMemorySaver(BaseCheckpointSaver):
    """Keeps threads until the process ends. It is the smallest saver, and the one to copy."""

    def __init__(self) -> None:
        self._lines: dict[str, list[bytes]] = {}
        self._locks = NameLocks()

    def read(self, name: str) -> list[bytes]:
        return list(self._lines.get(name, ()))

    def read_ends(self, name: str, count: int) -> list[bytes]:
        lines = self._lines.get(name, [])
        end = len(lines)
        return lines[: min(1, end)] + lines[max(1, end - count) : end]

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        with self._locks.hold(name):
            yield lambda lines, sync: self._lines.setdefault(name, []).extend(lines)

    def remove(self, name: str) -> None:
        self._lines.pop(name, None)

    def replace(self, name: str, lines: list[bytes]) -> None:
        self._lines[name] = lines

    def first_lines(self) -> Iterable[bytes]:
        return [lines[0] for lines in list(self._lines.values()) if lines]


MemorySaver = InMemorySaver  # LangGraph's other name for it

_DRAFT = ".new"  # a crash may leave one, so its name is known
_USUAL_LINE = 512  # bytes: a first guess at how much to read
_MOST_OPEN_FILES = 32  # further runs open their journal for each write
_open_files: set[JournalFile] = set()
_turns_to_open = PerProcess(lambda: Semaphore(_MOST_OPEN_FILES))  # however many OS threads call


class JsonFileSaver(kernel.JsonFileSaver, BaseCheckpointSaver):
    """Keeps each thread in a file in `folder`, as the kernel's does, and with the same locks.

    New files are for their owner alone. With `private=False` the umask decides, as it usually does.
    """

    def read_ends(self, name: str, count: int) -> list[bytes]:
        try:
            with _turns_to_open.get(), open(self.place(name), "rb") as file:
                return _read_ends(file, count)
        except FileNotFoundError:
            return []

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        file = _SparingFile(self.place(name), self._file_mode)
        with shared_file_lock(self._lock_path(name)), closing(file):
            yield file.append

    def remove(self, name: str) -> None:
        for path in (self.place(name) + _DRAFT, self.place(name)):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def replace(self, name: str, lines: list[bytes]) -> None:
        replace_file(self.place(name), b"\n".join([*lines, b""]), self.place(name) + _DRAFT)

    def first_lines(self) -> Iterator[bytes]:
        for entry in os.listdir(self.folder) if os.path.isdir(self.folder) else ():
            path = os.path.join(self.folder, entry)
            if entry.endswith(SUFFIX) and os.path.isfile(path):
                with suppress(FileNotFoundError), open(path, "rb") as file:
                    yield file.readline()


def _read_ends(file: BufferedReader, count: int) -> list[bytes]:
    size, wanted = os.fstat(file.fileno()).st_size, (count + 1) * _USUAL_LINE
    while True:
        start = file.seek(max(0, size - wanted))
        # One read, so that a tail being replaced cannot be joined to its replacement.
        lines = whole_lines(file.read(size - start))
        if start == 0:
            return lines
        if len(lines) > count:  # the first of them is only the end of a line
            file.seek(0)
            return [*whole_lines(file.readline()), *lines[1:][-count:]]
        wanted *= 4


class _SparingFile(JournalFile):
    """A journal that stays open between writes only while few others do."""

    _size: int | None = None  # what the file had when we last closed it

    def append(self, lines: list[bytes], sync: bool) -> None:
        if self.file:
            return super().append(lines, sync)
        with _turns_to_open.get():
            if self._size is not None and self._size != os.path.getsize(self.path):
                raise OSError("another program has changed it")
            _open_files.add(self)
            super().append(lines, sync)
            if self.file and len(_open_files) > _MOST_OPEN_FILES:
                self._size = self.file.tell()
                self.close()

    def close(self) -> None:
        _open_files.discard(self)
        super().close()

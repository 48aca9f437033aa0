"""What belongs to one process: values that a forked child must not share, locks and drafts.

A child starts with copies of its parent's sockets and files. If both use one connection, each may
read the other's answer, and if the child closes it, the parent's session may end too. So the child
makes its own, and neither uses nor closes what it inherited.

The system locks a file and not its name. So a process that needs a thousand locks in a folder locks
one file, and gives it a thousand names (hard links).
"""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from io import FileIO
from threading import RLock
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from .kernel.control import ThreadBusyError
from .kernel.json_file import is_at, lock_file, remove_lock_file, sync_folder, try_lock, unlock_file

T = TypeVar("T")

# Values made by a parent process. They are kept alive, because collecting one would close it.
_inherited: list[object] = []


class PerProcess(Generic[T]):
    """Holds one value for each process, made by `make` on first use. Threads may share it.

    `close` is given the value on `close()`, or else when this holder is collected. Use a holder for
    a lock too: another thread may have held the parent's at the moment of the fork.
    """

    def __init__(self, make: Callable[[], T], close: Callable[[T], object] | None = None) -> None:
        self._make, self._close = make, close
        self._values: dict[int, T] = {}  # by process id
        self._locks: dict[int, threading.Lock] = {}
        if close:
            weakref.finalize(self, _release, self._values, close)

    def get(self) -> T:
        """This process's value."""
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            if process not in self._values:
                self._values[process] = self._make()
            return self._values[process]

    def close(self) -> None:
        """Close this process's value, if it has one. The next `get` makes another."""
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            if process in self._values:
                value = self._values.pop(process)
                if self._close:
                    self._close(value)


def _release(values: dict[int, Any], close: Callable[[Any], object]) -> None:
    for process, value in values.items():
        if process == os.getpid():
            close(value)
        else:
            _inherited.append(value)


class NameLocks:
    """Locks within one process."""

    def __init__(self) -> None:
        self._holders: dict[str, object] = {}

    @contextmanager
    def hold(self, name: str) -> Iterator[None]:
        holder = object()
        if self._holders.setdefault(name, holder) is not holder:
            raise ThreadBusyError(name)
        try:
            yield
        finally:
            del self._holders[name]


class _LockedFile:
    """An open, locked file, and the paths that lead to it."""

    def __init__(self, file: FileIO, path: str) -> None:
        self.file, self.paths = file, {path}

    def link(self, path: str) -> bool:
        """Lock `path` too, unless it exists or the file system has no hard links."""
        try:
            os.link(next(iter(self.paths)), path)
        except (OSError, StopIteration):
            return False
        if not is_at(path, self.file):  # someone removed our lock, and another took its place
            os.unlink(path)
            return False
        self.paths.add(path)
        return True


class _FileLocks:
    """The file locks that one process holds."""

    def __init__(self) -> None:
        self._by_folder: dict[str, _LockedFile] = {}
        self._mutex = RLock()  # the garbage collector may end a run in the middle of `acquire`

    def acquire(self, path: str) -> _LockedFile:
        folder = os.path.dirname(path)
        with self._mutex:
            while True:
                shared = self._by_folder.get(folder)
                if shared and sys.platform != "win32" and shared.link(path):
                    return shared
                with _in_turn(path):
                    file = try_lock(path)
                if file:
                    kept_from_forks().add(file)
                    self._by_folder[folder] = locked = _LockedFile(file, path)
                    return locked

    def release(self, path: str, locked: _LockedFile) -> None:
        with self._mutex:
            locked.paths.remove(path)
            remove_lock_file(path, locked.file)
            if not locked.paths:
                if self._by_folder.get(os.path.dirname(path)) is locked:
                    del self._by_folder[os.path.dirname(path)]
                with locked.file:
                    unlock_file(locked.file.fileno())


_file_locks = PerProcess(_FileLocks)


@contextmanager
def shared_file_lock(path: str) -> Iterator[None]:
    """As the kernel's `file_lock`, and all of a process's locks in a folder share one open file."""
    locks, owner = _file_locks.get(), os.getpid()
    locked = locks.acquire(path)
    try:
        yield
    finally:
        if os.getpid() == owner:
            locks.release(path, locked)


@contextmanager
def _in_turn(path: str) -> Iterator[None]:
    """Take turns to try a file of many names, or two who try might think each other its owner."""
    with ExitStack() as turn:
        with suppress(OSError):  # there is no such file, or folders cannot be locked here
            if os.stat(path).st_nlink > 1:
                folder = os.open(os.path.dirname(path), os.O_RDONLY)
                turn.callback(os.close, folder)
                for _ in range(1000):  # a turn takes microseconds, but its taker may be frozen
                    with suppress(BlockingIOError):
                        lock_file(folder)
                        turn.callback(unlock_file, folder)
                        break
                    time.sleep(0.001)
        yield


@cache
def kept_from_forks() -> WeakSet[Any]:
    """Files and connections that a forked child must not share, or its copy would keep our lock."""
    handles: WeakSet[Any] = WeakSet()

    def let_go() -> None:
        with open(os.devnull, "rb") as nothing:
            for handle in handles:
                with suppress(Exception):  # already closed
                    os.dup2(nothing.fileno(), handle.fileno(), inheritable=False)

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=let_go)
    return handles


def replace_file(path: str, data: bytes, draft: str) -> None:
    """Write a file by way of a draft beside it, so that a reader or a crash finds it whole.

    It keeps its permissions. The draft has them from the start, so it shows no more than the file.
    """
    mode = os.stat(path).st_mode & 0o777 if os.path.exists(path) else None
    try:
        with open(draft, "wb", opener=partial(os.open, mode=mode or 0o666)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode:
            os.chmod(draft, mode)  # the umask may have narrowed it
        os.replace(draft, path)
        sync_folder(os.path.dirname(path))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)

"""Locks that refuse at once, and that die with their process.

A lock across processes is a locked file. The system locks a file and not its name, so a process
that needs a thousand locks in a folder locks one file and gives it a thousand names (hard links).
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from io import FileIO
from threading import RLock
from typing import Any
from weakref import WeakSet

from ...errors import ThreadBusyError
from ...per_process import PerProcess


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
        if not _is_at(path, self.file):  # someone removed our lock, and another took its place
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
                if file := _open_locked(path):
                    self._by_folder[folder] = locked = _LockedFile(file, path)
                    return locked

    def release(self, path: str, locked: _LockedFile) -> None:
        with self._mutex:
            locked.paths.remove(path)
            _remove(path, locked.file)
            if not locked.paths:
                if self._by_folder.get(os.path.dirname(path)) is locked:
                    del self._by_folder[os.path.dirname(path)]
                with locked.file:
                    _unlock(locked.file)


_file_locks = PerProcess(_FileLocks)


@contextmanager
def file_lock(path: str) -> Iterator[None]:
    """A lock across processes. A file left behind by a killed one locks nothing."""
    locks, owner = _file_locks.get(), os.getpid()
    locked = locks.acquire(path)
    try:
        yield
    finally:
        if os.getpid() == owner:
            locks.release(path, locked)


def _open_locked(path: str) -> FileIO | None:
    """Lock the file at `path`. None means that the name has just come free: try again."""
    with _in_turn(path), ExitStack() as cleanup:
        file = cleanup.enter_context(FileIO(path, "a+"))
        kept_from_forks().add(file)
        try:
            _lock(file)
        except (BlockingIOError, PermissionError):
            raise ThreadBusyError(path) from None
        cleanup.callback(_unlock, file)
        if not _is_at(path, file):
            return None  # its last holder removed the file while we were opening it
        if os.fstat(file.fileno()).st_nlink > 1:
            os.unlink(path)  # a dead process left it. To hold it would lock its other names too
            return None
        cleanup.pop_all()
        return file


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
                        _lock(folder)
                        turn.callback(_unlock, folder)
                        break
                    time.sleep(0.001)
        yield


def _is_at(path: str, file: FileIO) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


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


if sys.platform == "win32":
    import msvcrt

    def _lock(file: Any) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

    def _unlock(file: Any) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

    def _remove(path: str, file: FileIO) -> None:
        """The file stays: while Windows removes one, opening it fails, and the next run would."""

else:
    import fcntl

    def _lock(file: FileIO | int) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(file: FileIO | int) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)  # closing may not do: a child being spawned shares it

    def _remove(path: str, file: FileIO) -> None:
        with suppress(OSError):
            if _is_at(path, file):
                os.unlink(path)

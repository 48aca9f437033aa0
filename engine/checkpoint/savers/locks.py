"""Locks that refuse at once, and that die with their process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import FileIO
from typing import Any
from weakref import WeakSet

from ...errors import ThreadBusyError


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


@contextmanager
def file_lock(path: str) -> Iterator[None]:
    """A lock across processes. A file left behind by a killed one locks nothing."""
    owner = os.getpid()
    while True:
        with FileIO(path, "a+") as file:
            kept_from_forks().add(file)
            try:
                _lock(file)
            except (BlockingIOError, PermissionError):
                raise ThreadBusyError(path) from None
            if not _is_at(path, file):
                continue  # its last holder removed the file while we were opening it
            try:
                yield
                return
            finally:
                if os.getpid() == owner:
                    _release(path, file)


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

    def _lock(file: FileIO) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

    def _release(path: str, file: FileIO) -> None:
        # The file stays: while Windows removes one, opening it fails, and the next run would too.
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(path: str, file: FileIO) -> None:
        with suppress(OSError):
            os.unlink(path)
        fcntl.flock(file, fcntl.LOCK_UN)  # a child being spawned may share it for a moment

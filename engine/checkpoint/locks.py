"""Locks that refuse at once, and that die with their process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ..errors import ThreadBusyError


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
    descriptor = _acquire(path)
    held = _held()
    held.add(descriptor)
    try:
        yield
    finally:
        if descriptor in held:  # not so in a forked child
            held.remove(descriptor)
            _release(path, descriptor)


def _acquire(path: str) -> int:
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock(descriptor)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    return descriptor
        except (BlockingIOError, PermissionError):
            os.close(descriptor)
            raise ThreadBusyError(path) from None
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)  # its last holder removed the file while we were opening it


@cache
def _held() -> set[int]:
    """Our open locks. A forked child closes its copies, or it would keep them after our death."""
    held: set[int] = set()

    def let_go() -> None:
        while held:
            os.close(held.pop())

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=let_go)
    return held


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _release(path: str, descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        os.close(descriptor)
        with suppress(OSError):  # refused while anyone else has it open, as it should be
            os.unlink(path)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(path: str, descriptor: int) -> None:
        with suppress(OSError):
            os.unlink(path)
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child being spawned may share it for a moment
        os.close(descriptor)

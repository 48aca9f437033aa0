"""A value, such as a connection, that is never shared with a forked process.

A child starts with copies of its parent's sockets and files. If both use one connection, each may
read the other's answer, and if the child closes it, the parent's session may end too. So the child
makes its own, and neither uses nor closes what it inherited.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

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

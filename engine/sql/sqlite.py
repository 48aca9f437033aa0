"""SqliteDatabase: one SQLite connection that threads take turns with, and no fork inherits."""

import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, WeakValueDictionary

if TYPE_CHECKING:
    from sqlite3 import Connection

_BUSY_SECONDS = 30  # how long to wait for another process's write
# A saver and a store may be given one connection, and must then take turns with each other too.
_turns_of_given: "WeakValueDictionary[int, RLock]" = WeakValueDictionary()


class SqliteDatabase:
    """Takes a path, or a connection opened with `check_same_thread=False`.

    A connection that is given keeps its settings, and is never closed.
    """

    def __init__(self, source: "str | os.PathLike[str] | Connection") -> None:
        import sqlite3

        self.errors: tuple[type[Exception], ...] = (OSError, sqlite3.Error)
        self.owned = not isinstance(source, sqlite3.Connection)
        self._turn = RLock() if self.owned else _turns_of_given.setdefault(id(source), RLock())
        self._connection: Connection | None = (
            source if isinstance(source, sqlite3.Connection) else _connect(source)
        )
        self._inherited: Connection | None = None
        self.path: str = self.execute("PRAGMA database_list")[0][2]  # empty when it is in memory
        _guarded_from_forks().add(self)

    @property
    def connection(self) -> "Connection":
        """The connection, which is opened again after a fork or `close`."""
        with self._turn:
            self._connection = self._connection or _connect(self.path)
            return self._connection

    @contextmanager
    def transaction(self) -> Iterator["Connection"]:
        """The connection, for this thread alone. Leaving commits, and an error rolls back."""
        with self._turn, self.connection as connection:
            yield connection

    def execute(self, query: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """Run one statement as a transaction, and return its rows as tuples."""
        with self.transaction() as connection:
            cursor = connection.cursor()
            cursor.row_factory = None
            return cursor.execute(query, values).fetchall()

    def close(self) -> None:
        with self._turn:
            if self.owned and self._connection:
                self._connection.close()
                if self.path:  # one in memory is gone, so using it again must be an error
                    self._connection = None

    # SQLite notes in memory which file locks the process holds. A child inherits the notes without
    # the locks, which can lose its writes even on a new connection. So ours is closed beforehand.

    def _before_fork(self) -> None:
        self._turn.acquire()
        if self.path:
            self.close()

    def _after_fork(self, in_child: bool) -> None:
        if in_child and self.path and not self.owned:
            self._inherited, self._connection, self.owned = self._connection, None, True
        self._turn.release()


@cache
def _guarded_from_forks() -> WeakSet[SqliteDatabase]:
    databases: WeakSet[SqliteDatabase] = WeakSet()
    paused: list[SqliteDatabase] = []
    one_fork_at_a_time = RLock()

    def before() -> None:
        one_fork_at_a_time.acquire()
        for database in list(databases):
            paused.append(database)
            database._before_fork()

    def after(in_child: bool) -> None:
        while paused:
            paused.pop()._after_fork(in_child)
        one_fork_at_a_time.release()

    if sys.platform != "win32":
        os.register_at_fork(
            before=before, after_in_parent=lambda: after(False), after_in_child=lambda: after(True)
        )
    return databases


def _connect(path: str | os.PathLike[str]) -> "Connection":
    """Connect with a write-ahead log, so that readers never wait for a writer."""
    import sqlite3

    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, check_same_thread=False)
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA fullfsync = ON")  # macOS's plain sync stops at a cache
            connection.execute("PRAGMA journal_mode = WAL")
            return connection
        except sqlite3.Error as error:  # the switch does not queue for a busy file, so we retry
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.05)

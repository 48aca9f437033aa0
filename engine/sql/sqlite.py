"""SqliteDatabase: one SQLite connection that threads take turns with, and no fork inherits."""

import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, WeakValueDictionary

if TYPE_CHECKING:
    from sqlite3 import Connection

_BUSY_SECONDS = 30  # how long to wait for another process's write
_READER_SECONDS = 2  # and for its read, before deleted text is cleared from the log
_MOUNTS = Path("/proc/self/mounts")
_LOCAL_DISKS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}
# A saver and a store may be given one connection, and must then take turns with each other too.
_turns_of_given: "WeakValueDictionary[int, RLock]" = WeakValueDictionary()


class SqliteDatabase:
    """Takes a path, or a connection opened with `check_same_thread=False`.

    A connection that is given keeps its settings but `secure_delete`, and is never closed.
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
        self._was_logging = False  # at the last fork. If so, the connection held a file lock
        self.path: str = self.execute("PRAGMA database_list")[0][2]  # empty when it is in memory
        # Always, and not just while deleting: an insert may move other rows, and leave copies.
        self.execute("PRAGMA secure_delete = ON")
        _guarded_from_forks().add(self)

    @property
    def connection(self) -> "Connection":
        """The connection, which is opened again after a fork or `close`."""
        with self._turn:
            if self._inherited and self._was_logging:
                raise OSError(
                    "its connection was open when this process forked, so writes could be lost. "
                    "Give a path in place of the connection, or connect after the fork"
                )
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

    def empty_log(self) -> None:
        """After a deletion, remove the old pages that the write-ahead log still has."""
        import sqlite3

        with self._turn:
            [(usual_wait,)] = self.execute("PRAGMA busy_timeout")
            self.execute(f"PRAGMA busy_timeout = {1000 * _READER_SECONDS}")
            try:
                self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            except sqlite3.Error as error:  # the user's own query is open, and is a reader too
                if error.sqlite_errorname != "SQLITE_LOCKED":
                    raise
            finally:
                self.execute(f"PRAGMA busy_timeout = {usual_wait}")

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
            self._was_logging |= not self.owned and os.path.exists(f"{self.path}-wal")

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


def connect_privately(path: str | os.PathLike[str], **options: Any) -> "Connection":
    """Connect to a file that, if new, is its owner's alone, and that keeps no deleted text."""
    import sqlite3

    if not re.match(r"$|:memory:$|file:", os.fspath(path)):  # those name no file
        with suppress(OSError):  # it is there already, or SQLite will say what is wrong
            Path(path).resolve().touch(mode=0o600, exist_ok=False)
    connection: Connection = sqlite3.connect(path, **{"timeout": _BUSY_SECONDS, **options})
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA fullfsync = ON")  # macOS's plain sync stops at a cache
    return connection


def _connect(path: str | os.PathLike[str]) -> "Connection":
    """Connect, and give a new file a write-ahead log, so that readers never wait for a writer.

    The log needs memory that all its users share. So a file that other machines may reach has none.
    """
    import sqlite3

    connection = connect_privately(path, check_same_thread=False)
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            if not _is_on_a_local_disk(path):
                with suppress(sqlite3.OperationalError):  # it has a log, and another user of it
                    connection.execute("PRAGMA journal_mode = DELETE")
            elif connection.execute("PRAGMA page_count").fetchone() == (0,):
                connection.execute("PRAGMA journal_mode = WAL")
            return connection
        except sqlite3.Error as error:  # the switch does not queue for a busy file, so we retry
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.05)


def _is_on_a_local_disk(path: str | os.PathLike[str]) -> bool:
    """Whether that is certain. Only Linux says, so elsewhere it must be the temporary folder's."""
    place = Path(path).resolve()
    try:
        mounts = [line.split() for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines()]
    except OSError:
        from tempfile import gettempdir

        return place.parent.stat().st_dev == os.stat(gettempdir()).st_dev
    kinds = {Path(folder.replace(r"\040", " ")): kind for _, folder, kind, *_ in mounts}
    nearest_first = (kinds[each] for each in (place, *place.parents) if each in kinds)
    return next(nearest_first, "") in _LOCAL_DISKS

"""SqliteSaver: every thread in one SQLite file."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

from ..errors import JournalError
from .locks import NameLocks, file_lock
from .saver import Append, BaseCheckpointSaver

if TYPE_CHECKING:
    from sqlite3 import Connection

_TABLE = """CREATE TABLE IF NOT EXISTS steploop_records (
    thread TEXT NOT NULL, line INTEGER NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (thread, line))"""
_APPEND = """INSERT INTO steploop_records
    SELECT :thread, coalesce(max(line), 0) + 1, :record
    FROM steploop_records WHERE thread = :thread"""


class SqliteSaver(BaseCheckpointSaver):
    """Takes a path, or a connection opened with `check_same_thread=False`."""

    def __init__(self, conn: "str | os.PathLike[str] | Connection") -> None:
        import sqlite3

        self.errors = (OSError, sqlite3.Error)
        self._owned = not isinstance(conn, sqlite3.Connection)
        self._mutex = Lock()
        self._locks = NameLocks()
        given = conn
        try:
            if not isinstance(conn, sqlite3.Connection):
                conn = sqlite3.connect(conn, timeout=30, check_same_thread=False)
                _enable_write_ahead_log(conn)
            self.conn = conn
            self._run(_TABLE)
            self._path = self._run("PRAGMA database_list")[0][2]  # empty when it is in memory
        except self.errors as error:
            raise JournalError(
                f"Cannot open {given}: {error}. Name an SQLite file in a folder that exists."
            ) from None

    @classmethod
    def from_conn_string(cls, conn_string: str) -> Self:
        return cls(conn_string)

    def place(self, name: str) -> str:
        return f"thread {name!r} in {self._path or 'SQLite'}"

    def read(self, name: str) -> list[bytes]:
        query = "SELECT CAST(record AS BLOB) FROM steploop_records WHERE thread = ? ORDER BY line"
        return [record for (record,) in self._run(query, name)]

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        def append(lines: list[bytes], sync: bool) -> None:
            with self._mutex, self.conn:
                if self._owned:  # a connection that we were given keeps its own settings
                    self.conn.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                rows = [{"thread": name, "record": line.decode()} for line in lines]
                self.conn.executemany(_APPEND, rows)
                if sync and not lines:  # with nothing to commit, earlier lines would stay unsynced
                    self.conn.execute("PRAGMA wal_checkpoint").fetchall()

        with self._exclusive(name):
            yield append

    def remove(self, name: str) -> None:
        self._run("DELETE FROM steploop_records WHERE thread = ?", name)

    def first_lines(self) -> list[bytes]:
        query = "SELECT CAST(record AS BLOB) FROM steploop_records WHERE line = 1"
        return [record for (record,) in self._run(query)]

    def close(self) -> None:
        if self._owned:
            self.conn.close()

    def _exclusive(self, name: str) -> AbstractContextManager[None]:
        # SQLite's own locks cover the whole database, and a run must hold only its thread.
        if self._path:
            return file_lock(f"{os.path.realpath(self._path)}-{name}.lock")
        return self._locks.hold(name)

    def _run(self, query: str, *values: str) -> list[Any]:
        with self._mutex, self.conn:
            cursor = self.conn.cursor()
            cursor.row_factory = None
            return cursor.execute(query, values).fetchall()


class AsyncSqliteSaver(SqliteSaver):
    """The same saver, for LangGraph programs that await `setup`."""

    async def setup(self) -> None:  # type: ignore[override]
        pass


def _enable_write_ahead_log(conn: "Connection") -> None:
    """So that readers never wait for a writer. The switch does not queue, so we retry it."""
    import sqlite3
    import time

    for attempts_left in reversed(range(100)):
        try:
            conn.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or not attempts_left:
                raise
            time.sleep(0.05)

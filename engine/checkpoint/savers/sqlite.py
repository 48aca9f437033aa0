"""SqliteSaver: every thread in one SQLite file."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

from ...errors import JournalError
from .base import Append, BaseCheckpointSaver
from .locks import NameLocks, file_lock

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
        try:
            self.conn = conn if isinstance(conn, sqlite3.Connection) else _connect(conn)
            self._run(_TABLE)
            self._path = self._run("PRAGMA database_list")[0][2]  # empty when it is in memory
        except self.errors as error:
            raise JournalError(
                f"Cannot open {conn}: {error}. Name an SQLite file in a folder that exists."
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


def _connect(path: str | os.PathLike[str]) -> "Connection":
    """With a write-ahead log, so that readers never wait for a writer."""
    import sqlite3

    conn = sqlite3.connect(path, timeout=30, check_same_thread=False)
    deadline = time.monotonic() + 30
    while True:
        try:
            conn.execute("PRAGMA journal_mode = WAL")
            return conn
        except sqlite3.Error as error:  # the switch does not queue for a busy file, so we retry
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                conn.close()
                raise
            time.sleep(0.05)

"""SqliteSaver: every thread in one SQLite file."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Self

from ..kernel.control import JournalError
from ..kernel.journal import Append
from ..processes import NameLocks, shared_file_lock
from ..savers import BaseCheckpointSaver, id_of_line
from .sqlite import SqliteDatabase

if TYPE_CHECKING:
    from sqlite3 import Connection

_TABLE = """CREATE TABLE IF NOT EXISTS steploop_records (
    thread TEXT NOT NULL, line INTEGER NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (thread, line))"""
# It refuses a line that is not numbered for its place, which is what a second writer sends.
_GUARD = """CREATE TRIGGER IF NOT EXISTS steploop_one_writer BEFORE INSERT ON steploop_records
    WHEN NEW.record LIKE '{"id":%' AND NEW.record NOT LIKE '{"id":' || NEW.line || ',%'
    BEGIN SELECT RAISE(ABORT, 'another run has written to it'); END"""
_APPEND = """INSERT INTO steploop_records
    SELECT :thread, coalesce(max(line), 0) + 1, :record
    FROM steploop_records WHERE thread = :thread"""
_REMOVE = "DELETE FROM steploop_records WHERE thread = ?"
_SELECT = "SELECT CAST(record AS BLOB), line FROM steploop_records"
_ENDS = f"""{_SELECT} WHERE thread = :thread AND line = 1 UNION ALL SELECT * FROM (
    {_SELECT} WHERE thread = :thread AND line > 1 ORDER BY line DESC LIMIT :count)
    ORDER BY line"""


class SqliteSaver(BaseCheckpointSaver):
    """Takes a path, or a connection opened with `check_same_thread=False`."""

    def __init__(self, conn: "str | os.PathLike[str] | Connection") -> None:
        import sqlite3

        self.errors = (OSError, sqlite3.Error)
        self._locks = NameLocks()
        try:
            self._database = SqliteDatabase(conn)
            self._database.execute(_TABLE)
        except self.errors as error:
            raise JournalError(
                f"Cannot open {conn}: {error}. Name an SQLite file in a folder that exists."
            ) from None

    @classmethod
    def from_conn_string(cls, conn_string: str) -> Self:
        return cls(conn_string)

    @property
    def conn(self) -> "Connection":
        return self._database.connection

    def place(self, name: str) -> str:
        return f"thread {name!r} in {self._database.path or 'SQLite'}"

    def read(self, name: str) -> list[bytes]:
        return self._lines(f"{_SELECT} WHERE thread = :thread ORDER BY line", thread=name)

    def read_ends(self, name: str, count: int) -> list[bytes]:
        return self._lines(_ENDS, thread=name, count=count)

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        def append(lines: list[bytes], sync: bool) -> None:
            with self._database.transaction() as conn:
                if self._database.owned:  # a connection that we were given keeps its own settings
                    conn.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                rows = [{"thread": name, "record": line.decode()} for line in lines]
                conn.executemany(_APPEND, rows)
                if sync and not lines:  # with nothing to commit, earlier lines would stay unsynced
                    conn.execute("PRAGMA wal_checkpoint").fetchall()

        self._database.execute(_GUARD)  # not on opening, since a reader may not write
        with self._exclusive(name):
            yield append

    def remove(self, name: str) -> None:
        self.replace(name, [])

    def replace(self, name: str, lines: list[bytes]) -> None:
        rows = [(name, id_of_line(line), line.decode()) for line in lines]
        with self._database.transaction() as conn:
            conn.execute(_REMOVE, [name])
            conn.executemany("INSERT INTO steploop_records VALUES (?, ?, ?)", rows)
        self._database.empty_log()

    def first_lines(self) -> list[bytes]:
        return self._lines(f"{_SELECT} WHERE line = 1")

    def _after_pruning(self) -> None:
        # A row that SQLite once moved to another page may have left a copy, which no DELETE finds.
        self._database.execute("VACUUM")
        self._database.empty_log()

    def close(self) -> None:
        self._database.close()

    def _exclusive(self, name: str) -> AbstractContextManager[None]:
        # SQLite's own locks cover the whole database, and a run must hold only its thread.
        if path := self._database.path:
            return shared_file_lock(f"{os.path.realpath(path)}-{name}.lock")
        return self._locks.hold(name)

    def _lines(self, query: str, **values: str | int) -> list[bytes]:
        return [record for record, _ in self._database.execute(query, values)]


class AsyncSqliteSaver(SqliteSaver):
    """The same saver, for LangGraph programs that await `setup`."""

    async def setup(self) -> None:  # type: ignore[override]
        pass

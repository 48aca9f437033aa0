"""PostgresSaver: threads shared by several instances of a service."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from ...errors import ThreadBusyError
from .base import Append, BaseCheckpointSaver
from .locks import kept_from_forks

_TABLE = """CREATE TABLE IF NOT EXISTS steploop_records (
    thread text NOT NULL, line bigint NOT NULL, record text NOT NULL, PRIMARY KEY (thread, line))"""
_APPEND = """INSERT INTO steploop_records
    SELECT %(thread)s, number + (SELECT coalesce(max(line), 0) FROM steploop_records
                                 WHERE thread = %(thread)s), record
    FROM unnest(%(records)s::text[]) WITH ORDINALITY AS added (record, number)"""
# A commit that changes no row would not wait for the earlier ones to reach the disk.
_TOUCH = "UPDATE steploop_records SET line = 1 WHERE thread = %(thread)s AND line = 1"
# Schemas may each have their own table, so its id is part of the lock's key.
_LOCK_KEY = "hashtextextended(%s, 'steploop_records'::regclass::oid::bigint)"
_IDLE_CONNECTIONS = 4


class PostgresSaver(BaseCheckpointSaver):
    """Takes a connection string, or a psycopg connection or pool whose settings it copies.

    A run locks and writes through one connection of its own. If that is lost, the lock is freed
    and the run can write no more, so two runs never write to one thread.
    """

    def __init__(self, conn: Any) -> None:
        try:
            import psycopg
        except ImportError:
            raise ImportError(
                "PostgresSaver needs psycopg. Install steploop with its extra 'postgres'."
            ) from None
        self.errors = (OSError, psycopg.Error)
        if hasattr(conn, "info"):
            conn = psycopg.conninfo.make_conninfo(conn.info.dsn, password=conn.info.password)
        try:
            settings = psycopg.conninfo.conninfo_to_dict(getattr(conn, "conninfo", conn))
        except psycopg.Error:  # its message may quote the password
            raise ValueError(
                "The connection string is malformed. Use postgresql://user:password@host/database."
            ) from None
        keywords = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        pooled = getattr(conn, "kwargs", None) or {}  # a pool may keep its address here
        settings |= {key: value for key, value in pooled.items() if key in keywords}
        self._settings: Any = {"connect_timeout": 10, **settings, "client_encoding": "UTF8"}
        self._idle: list[Any] = []

    @classmethod
    def from_conn_string(cls, conn_string: str) -> Self:
        return cls(conn_string)

    def place(self, name: str) -> str:
        return f"thread {name!r} in PostgreSQL"

    def read(self, name: str) -> list[bytes]:
        return self._lines("WHERE thread = %s ORDER BY line", name)

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        waits = True

        def append(lines: list[bytes], sync: bool) -> None:
            nonlocal waits
            if sync != waits:
                conn.execute("RESET synchronous_commit" if sync else "SET synchronous_commit = off")
                waits = sync
            values = {"thread": name, "records": [line.decode() for line in lines]}
            conn.execute(_APPEND if lines else _TOUCH, values)

        with self._connection() as conn:
            if not conn.execute(f"SELECT pg_try_advisory_lock({_LOCK_KEY})", [name]).fetchone()[0]:
                raise ThreadBusyError(name)
            try:
                yield append
            finally:
                with suppress(*self.errors):  # a lost connection holds no lock
                    conn.execute("RESET synchronous_commit; SELECT pg_advisory_unlock_all()")

    def remove(self, name: str) -> None:
        with self._connection() as conn:
            conn.execute("DELETE FROM steploop_records WHERE thread = %s", [name])

    def first_lines(self) -> list[bytes]:
        return self._lines("WHERE line = 1")

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _lines(self, condition: str, *values: str) -> list[bytes]:
        with self._connection() as conn:
            rows = conn.execute(f"SELECT record FROM steploop_records {condition}", values)
            return [record.encode() for (record,) in rows.fetchall()]

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        conn = self._reuse() or self._connect()
        try:
            yield conn
        except BaseException:
            conn.close()
            raise
        if len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(conn)
        else:
            conn.close()

    def _reuse(self) -> Any:
        """An idle connection that still works: the server may have restarted since."""
        with suppress(IndexError):
            while conn := self._idle.pop():
                with suppress(*self.errors):
                    conn.execute("")
                    return conn
                conn.close()
        return None

    def _connect(self) -> Any:
        import psycopg

        conn = psycopg.connect(autocommit=True, **self._settings)
        kept_from_forks().add(conn)
        with conn.transaction():
            if conn.execute("SELECT to_regclass('steploop_records')").fetchone() == (None,):
                # Two instances that start together would otherwise both make the table.
                conn.execute("SELECT pg_advisory_xact_lock(hashtext('steploop_records'))")
                conn.execute(_TABLE)
        return conn


class AsyncPostgresSaver(PostgresSaver):
    """The same saver, for LangGraph programs that await `setup`."""

    async def setup(self) -> None:  # type: ignore[override]
        pass

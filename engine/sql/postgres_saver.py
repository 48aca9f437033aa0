"""PostgresSaver: threads shared by several instances of a service."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from ..kernel.control import JournalError
from ..kernel.journal import Append
from ..plain import off_loop
from ..processes import PerProcess
from ..savers import BaseCheckpointSaver, id_of_line
from . import leases
from .postgres import PostgresDatabase

# The lock keeps two instances that start together from both making a table. The leases go in the
# schema of the records, which may have been made earlier and lie further along the search_path.
# The check refuses a line that is not numbered for its place, which is what a second writer sends,
# whatever lock it holds. Only the table's owner can add it, and others go on without.
_MAKE_TABLES = f"""DO $$ DECLARE home text; BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('steploop_records'));
    IF to_regclass('steploop_records') IS NULL THEN
        CREATE TABLE IF NOT EXISTS steploop_records (thread text NOT NULL, line bigint NOT NULL,
            record text NOT NULL, PRIMARY KEY (thread, line));
    END IF;
    SELECT relnamespace::regnamespace INTO home FROM pg_class
        WHERE oid = to_regclass('steploop_records');
    IF to_regclass(home || '.steploop_leases') IS NULL THEN
        EXECUTE 'CREATE TABLE IF NOT EXISTS ' || home || '.steploop_leases ({leases.COLUMNS})';
    END IF;
    IF NOT EXISTS (SELECT FROM pg_constraint
            WHERE conrelid = to_regclass('steploop_records') AND conname = 'one_writer') THEN
        BEGIN
            SET LOCAL lock_timeout = '2s';  -- all others would queue behind us, as during a backup
            ALTER TABLE steploop_records ADD CONSTRAINT one_writer CHECK (
                record NOT LIKE '{{"id":%' OR record LIKE '{{"id":' || line || ',%') NOT VALID;
        EXCEPTION WHEN insufficient_privilege OR lock_not_available THEN NULL;
        END;
    END IF;
END $$"""
# Lines go in only if the lease is still ours and the thread is as long as we think. The last
# statement says whether they are there, even if an attempt whose answer was lost put them there.
_APPEND = """
    WITH lease AS (
        UPDATE steploop_leases SET lines = %(after)s
        WHERE thread = %(thread)s AND owner = %(owner)s AND lines = %(before)s RETURNING thread)
    INSERT INTO steploop_records SELECT thread, %(before)s + number, record
    FROM lease, unnest(string_to_array(%(records)s, chr(10))) WITH ORDINALITY
        AS added (record, number);
    SELECT 1 FROM steploop_leases
    WHERE thread = %(thread)s AND owner = %(owner)s AND lines = %(after)s"""
_SELECT = "SELECT record, line FROM steploop_records"
_ENDS = f"""({_SELECT} WHERE thread = %(thread)s AND line = 1) UNION ALL
    ({_SELECT} WHERE thread = %(thread)s AND line > 1 ORDER BY line DESC LIMIT %(count)s)
    ORDER BY line"""
# Later lines stay, and an id must exist: if our lease was lost, the new holder's work is unharmed.
_REPLACE = """
    WITH new AS (SELECT * FROM unnest(%(ids)s::bigint[], %(records)s::text[]) AS t (line, record)),
    dropped AS (DELETE FROM steploop_records WHERE thread = %(thread)s
        AND line < (SELECT max(line) FROM new) AND line NOT IN (SELECT line FROM new))
    UPDATE steploop_records AS old SET record = new.record FROM new
    WHERE thread = %(thread)s AND old.line = new.line"""
_REMOVE = """UPDATE steploop_leases SET lines = 0 WHERE thread = %(thread)s;
    DELETE FROM steploop_records WHERE thread = %(thread)s"""


class PostgresSaver(BaseCheckpointSaver):
    """Takes a connection string, or a psycopg pool or connection.

    A run borrows a connection only while it reads or writes. It holds its thread by a lease.
    """

    def __init__(self, conn: Any) -> None:
        self._database = PostgresDatabase(conn)
        self.errors = self._database.errors
        self._leases = PerProcess(partial(leases.Leases, self._database), leases.Leases.close)
        self._has_tables = False

    @classmethod
    def from_conn_string(cls, conn_string: str) -> Self:
        return cls(conn_string)

    def place(self, name: str) -> str:
        return "the threads in PostgreSQL" if name == "*" else f"thread {name!r} in PostgreSQL"

    def read(self, name: str) -> list[bytes]:
        return self._lines(f"{_SELECT} WHERE thread = %(thread)s ORDER BY line", thread=name)

    def read_ends(self, name: str, count: int) -> list[bytes]:
        return self._lines(_ENDS, thread=name, count=count)

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        length: int

        def append(lines: list[bytes], sync: bool) -> None:
            nonlocal length
            after = length + len(lines)
            values = {"thread": name, "owner": owner, "before": length, "after": after}
            values["records"] = b"\n".join(lines).decode()  # far cheaper to quote than an array
            if not self._database.execute(_APPEND, values, sync):
                raise JournalError(
                    f"This run has lost its hold on {self.place(name)}, so its last step was not "
                    "saved. Another run may have taken over. Every step saved before is intact."
                )
            length = after

        self._make_tables()
        with self._leases.get().hold(name) as (owner, length):
            yield append

    def remove(self, name: str) -> None:
        self._make_tables()
        self._database.execute(_REMOVE, {"thread": name})

    def replace(self, name: str, lines: list[bytes]) -> None:
        ids, records = list(map(id_of_line, lines)), [line.decode() for line in lines]
        self._database.execute(_REPLACE, {"thread": name, "ids": ids, "records": records})

    def first_lines(self) -> list[bytes]:
        return self._lines(f"{_SELECT} WHERE line = 1")

    def setup(self) -> None:
        """Make the tables now. Otherwise the first run does."""
        with self.reporting("set up", "*"):
            self._make_tables()

    def close(self) -> None:
        self._leases.close()
        self._database.close()

    def _make_tables(self) -> None:
        if not self._has_tables:
            self._database.execute(_MAKE_TABLES)
            self._has_tables = True

    def _lines(self, query: str, **values: str | int) -> list[bytes]:
        from psycopg.errors import UndefinedTable

        try:
            rows = self._database.execute(query, values)
        except UndefinedTable:  # reading makes no table, so a role that may only read is enough
            return []
        return [record.encode() for record, _ in rows]


class AsyncPostgresSaver(PostgresSaver):
    """The same saver, for LangGraph programs that await `setup`."""

    async def setup(self) -> None:  # type: ignore[override]
        await off_loop(super().setup)

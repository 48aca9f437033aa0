"""SqliteStore and PostgresStore: one table, and the same statements on both.

docs/reference/formats.md describes the table. A namespace is stored as "users.ada.", with a full
stop after every label, so all that lie under a prefix are one range of the primary key.
"""

import json
import struct
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Self

from ..extras.values import FullCodec
from ..hints import classes_in
from ..kernel.control import JournalError, UnstorableValueError, warn
from ..sql.postgres import PostgresDatabase
from ..sql.sqlite import SqliteDatabase
from .base import TICK, BaseStore, IndexedItem
from .items import Item, Namespace, StoreError
from .vectors import IndexConfig, ModelMark, Vector

VERSION = 2
_EPOCH = datetime.fromtimestamp(0, UTC)
_NOT_PERMITTED = "42501"  # as PostgreSQL says it
_MOST_ROWS = 2**63 - 1  # the largest LIMIT or OFFSET that the databases take

# The tables of version 1, and what makes them version 2. A new store goes the same way.
_TABLES = """
    CREATE TABLE IF NOT EXISTS steploop_store_format (version integer PRIMARY KEY);
    INSERT INTO steploop_store_format VALUES (1) ON CONFLICT DO NOTHING;
    CREATE TABLE IF NOT EXISTS steploop_store (
        namespace {name} NOT NULL, key {name} NOT NULL, value text NOT NULL,
        created_at bigint NOT NULL, updated_at bigint NOT NULL,
        dimensions integer NOT NULL, vectors {bytes} NOT NULL, PRIMARY KEY (namespace, key))"""
_UPGRADE = """
    ALTER TABLE steploop_store ADD COLUMN model text;
    ALTER TABLE steploop_store ADD COLUMN probe {bytes};
    INSERT INTO steploop_store_format VALUES (2)"""
_VERSION = "SELECT coalesce(max(version), 1) FROM steploop_store_format"
_WRITE = """INSERT INTO steploop_store VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (namespace, key) DO UPDATE SET value = excluded.value,
    updated_at = excluded.updated_at, model = excluded.model, probe = excluded.probe,
    dimensions = excluded.dimensions, vectors = excluded.vectors"""
_REMOVE = "DELETE FROM steploop_store WHERE namespace = ? AND key = ?"
_ITEM = "namespace, key, value, created_at, updated_at"


class SqlStore(BaseStore):
    """A store in a database. It makes its tables on first use.

    Documents are encoded as state is. `types` are the user's classes that they may hold.
    A search lists first the item that was put last.
    """

    _placeholder = "?"

    def __init__(
        self,
        conn: Any,
        *,
        index: IndexConfig | None = None,
        types: Iterable[type] = (),
        ttl: None = None,
    ) -> None:
        super().__init__(index=index, ttl=ttl)
        self._database = self._open(conn)
        self._codec = FullCodec(classes_in(types).copy)
        self._is_ready = False

    @classmethod
    def from_conn_string(cls, conn_string: str, **options: Any) -> Self:
        options.pop("pipeline", None)  # a way to send statements, which changes no result
        if options.pop("pool_config", None):
            warn("`pool_config` is ignored. To set up the pool, give the store one of your own.")
        return cls(conn_string, **options)

    def setup(self) -> None:
        """Make the tables now, and not on first use."""
        self._execute("SELECT 1")

    def close(self) -> None:
        self._database.close()

    @abstractmethod
    def _open(self, conn: Any) -> SqliteDatabase | PostgresDatabase: ...

    @abstractmethod
    def _make_tables(self) -> None:
        """Make the tables, or bring them up to date. Several processes may do so at once."""

    def _execute(self, statement: str, *values: Any) -> list[Any]:
        with self._ready():
            return self._database.execute(statement.replace("?", self._placeholder), values)

    @contextmanager
    def _ready(self) -> Iterator[None]:
        """See that the tables are there, and report a fault of the database as a StoreError."""
        try:
            if not self._is_ready:
                self._make_tables()
                self._check_version()
            yield
        except self._database.errors as error:
            problem = f"The store's database failed: {error}"
            if not self._is_ready and getattr(error, "sqlstate", "") == _NOT_PERMITTED:
                problem += ". Call setup() once with a role that owns the tables, or may make them."
            raise StoreError(problem) from error

    def _check_version(self) -> None:
        [(version,)] = self._database.execute(_VERSION)
        if version > VERSION:
            raise StoreError(
                f"The store has format version {version}, and this steploop reads up to version "
                f"{VERSION}. Upgrade steploop to open it."
            )
        self._is_ready = True

    def _write(self, entry: IndexedItem) -> None:
        item, numbers = entry.item, [number for vector in entry.vectors for number in vector]
        try:
            encoded = self._codec.encode_for(f"The item {item.key!r}", item.value)
        except UnstorableValueError as error:  # its advice is for a graph's state
            raise UnstorableValueError(
                f"{str(error).partition('saved. ')[0]}saved. Convert it to plain data or, if it is "
                "a dataclass, enum or pydantic model, give the store types=[…]."
            ) from None
        # A lone surrogate, which UTF-8 cannot hold, becomes a JSON escape.
        text = json.dumps(encoded, ensure_ascii=False).encode(errors="backslashreplace").decode()
        now = (item.updated_at - _EPOCH) // TICK
        dimensions = len(entry.vectors[0]) if numbers else 0
        packed = struct.pack(f"<{len(numbers)}f", *numbers)
        row = (_path(item.namespace), item.key, text, now, now, dimensions, packed)
        self._execute(_WRITE, *row, *(self._mark if numbers and self._mark else (None, None)))

    def _read(self, namespace: Namespace, key: str) -> Item | None:
        query = f"SELECT {_ITEM} FROM steploop_store WHERE namespace = ? AND key = ?"
        rows = self._execute(query, _path(namespace), key)
        return self._item(*rows[0]) if rows else None

    def _remove(self, namespace: Namespace, key: str) -> None:
        self._execute(_REMOVE, _path(namespace), key)

    def _entries(
        self, prefix: Namespace, page: slice | None, with_vectors: bool
    ) -> list[IndexedItem]:
        vectors = "dimensions, vectors, model, probe" if with_vectors else "0, NULL, NULL, NULL"
        condition, bounds = _under(prefix)
        start, stop = (page.start, page.stop) if page else (0, _MOST_ROWS)
        rows = self._execute(
            f"SELECT {vectors}, {_ITEM} FROM steploop_store {condition} "
            "ORDER BY updated_at DESC, namespace, key LIMIT ? OFFSET ?",
            *(*bounds, min(stop - start, _MOST_ROWS), min(start, _MOST_ROWS)),
        )
        return [
            IndexedItem(self._item(*row), _unpack(size, packed), probe and ModelMark(model, probe))
            for size, packed, model, probe, *row in rows
        ]

    def _namespaces(self, prefix: Namespace) -> list[Namespace]:
        condition, bounds = _under(prefix)
        rows = self._execute(f"SELECT DISTINCT namespace FROM steploop_store {condition}", *bounds)
        return [_labels(path) for (path,) in rows]

    def _item(self, path: str, key: str, text: str, created: int, updated: int) -> Item:
        try:
            value = self._codec.decode(json.loads(text))
        except JournalError as error:
            raise StoreError(
                f"The item {key!r} holds an object of a class that the store was not given. "
                "Pass it in types=[…]."
            ) from error
        return Item(_labels(path), key, value, _EPOCH + created * TICK, _EPOCH + updated * TICK)


class SqliteStore(SqlStore):
    """Takes a path, or a connection opened with `check_same_thread=False`. A saver may share it."""

    _database: SqliteDatabase

    def _open(self, conn: Any) -> SqliteDatabase:
        import sqlite3

        try:
            return SqliteDatabase(conn)
        except sqlite3.Error as error:
            raise StoreError(
                f"Cannot open {conn}: {error}. Name an SQLite file in a folder that exists."
            ) from None

    def _make_tables(self) -> None:
        execute = self._database.execute
        if not execute("SELECT 1 FROM sqlite_master WHERE name = 'steploop_store'"):
            for statement in _TABLES.format(name="text", bytes="blob").split(";"):
                execute(statement)
        if execute(_VERSION) == [(1,)]:
            with self._database.transaction() as connection:
                connection.execute("BEGIN IMMEDIATE")
                # Another process may have been quicker.
                if not connection.execute(f"SELECT 1 WHERE ({_VERSION}) > 1").fetchall():
                    for statement in _UPGRADE.format(bytes="blob").split(";"):
                        connection.execute(statement)

    def _remove(self, namespace: Namespace, key: str) -> None:
        with self._ready():
            super()._remove(namespace, key)
            self._database.empty_log()


class PostgresStore(SqlStore):
    """Takes a connection string, or a psycopg pool or connection, as PostgresSaver does."""

    _placeholder = "%s"

    def _open(self, conn: Any) -> PostgresDatabase:
        return PostgresDatabase(conn)

    def _make_tables(self) -> None:
        # "C" sorts by bytes, whatever the database's language, which a prefix's range relies on.
        tables = _TABLES.format(name='text COLLATE "C"', bytes="bytea")
        self._database.execute(
            f"""DO $$ BEGIN
                PERFORM pg_advisory_xact_lock(hashtext('steploop_store'));
                IF to_regclass('steploop_store') IS NULL THEN {tables}; END IF;
                IF ({_VERSION}) = 1 THEN {_UPGRADE.format(bytes="bytea")}; END IF;
            END $$"""
        )


class AsyncSqliteStore(SqliteStore):
    """The same store, for LangGraph programs that await `setup`."""

    async def setup(self) -> None:  # type: ignore[override]
        await self._off_the_loop(super().setup)


class AsyncPostgresStore(PostgresStore):
    """The same store, for LangGraph programs that await `setup`."""

    async def setup(self) -> None:  # type: ignore[override]
        await self._off_the_loop(super().setup)


def _path(namespace: Namespace) -> str:
    return "".join(f"{label}." for label in namespace)


def _labels(path: str) -> Namespace:
    return tuple(path.split(".")[:-1])


def _under(prefix: Namespace) -> tuple[str, Sequence[str]]:
    """A WHERE clause and its values. "/" is the character that follows "."."""
    if not prefix:
        return "", ()
    return "WHERE namespace >= ? AND namespace < ?", (_path(prefix), _path(prefix)[:-1] + "/")


def _unpack(dimensions: int, packed: bytes) -> list[Vector]:
    return list(struct.iter_unpack(f"<{dimensions}f", packed)) if dimensions else []

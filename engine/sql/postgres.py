"""PostgresDatabase: statements on pooled connections, however the server is set up.

Each call is one message and one transaction, and leaves nothing behind in the session: no setting,
lock or prepared statement. So it works through PgBouncer in transaction mode, and on a user's pool.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from ..processes import PerProcess

POOL_SIZE = 10
_WAIT_WHILE_DOWN = 0.5  # seconds. Once one call has waited in vain, the next ones fail quickly
# Without these, a call to a server that has vanished would wait for a quarter of an hour or more.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
_SESSION_SETTINGS = ("search_path", "role")  # what decides which tables a connection sees


class PostgresDatabase:
    """Takes a connection string, or a psycopg pool or connection, sync or async.

    A sync pool is used as it is, and is never closed. Otherwise it opens a pool of its own with the
    same address, role and `search_path`: on a lone connection our writes would be part of the
    user's transactions, and an async one works only on its event loop. A forked child does so too.
    """

    def __init__(self, source: Any) -> None:
        try:
            import psycopg
            import psycopg_pool
        except ImportError:
            raise ImportError(
                "PostgreSQL needs psycopg and psycopg_pool. Install steploop with its extra "
                "'postgres', or: pip install 'psycopg[binary,pool]'."
            ) from None
        self.errors: tuple[type[Exception], ...] = (OSError, psycopg.Error)
        self._source, self._process = source, os.getpid()
        self._is_pool = isinstance(source, psycopg_pool.ConnectionPool)
        self._session = _session_of(source) if hasattr(source, "pgconn") else {}
        _address_of(source)  # a malformed one is refused at once
        self._is_down = False
        self._own_pool = PerProcess(self._open_pool, close=_close_pool)

    def execute(
        self, query: str, values: Sequence[Any] | Mapping[str, Any] | None = None, sync: bool = True
    ) -> list[Any]:
        """Run statements as one READ COMMITTED transaction, and return the last one's rows.

        If the connection turns out to be dead, they are run again on another, so they must be safe
        to repeat. Without `sync`, the commit does not wait for the disk.
        """
        from psycopg_pool import PoolTimeout

        is_users = self._is_pool and os.getpid() == self._process
        pool = self._source if is_users else self._own_pool.get()
        attempts_left = pool.max_size + 1  # after a restart or an idle timeout, all are dead
        while True:
            connection = None
            try:
                with pool.connection(_WAIT_WHILE_DOWN if self._is_down else None) as connection:
                    self._is_down = False
                    return self._execute_on(connection, query, values, sync)
            except PoolTimeout:
                self._is_down = True
                raise
            except self.errors:
                attempts_left -= 1
                if not (connection and connection.broken and attempts_left):
                    raise

    def connect(self) -> Any:
        """A connection to the same server, outside any pool. The caller closes it."""
        import psycopg

        return psycopg.connect(autocommit=True, prepare_threshold=None, **_address_of(self._source))

    def close(self) -> None:
        """Close the pool, if it is our own. The next call opens another."""
        self._own_pool.close()

    def _execute_on(self, connection: Any, query: str, values: Any, sync: bool) -> list[Any]:
        import psycopg

        # This cursor fills in values itself, so several statements can go in one message.
        cursor = psycopg.ClientCursor(connection, row_factory=psycopg.rows.tuple_row)
        settings = self._session if sync else {**self._session, "synchronous_commit": "off"}
        statements = [
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
            *(cursor.mogrify("SELECT set_config(%s, %s, true)", each) for each in settings.items()),
            cursor.mogrify(query, values),
        ]
        was_autocommit, connection.autocommit = connection.autocommit, True
        try:
            cursor.execute(";".join(statements), prepare=False)
        finally:
            with suppress(psycopg.Error):  # the connection is lost, and its pool will drop it
                connection.autocommit = was_autocommit
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []

    def _open_pool(self) -> Any:
        from psycopg_pool import ConnectionPool

        # A pool would retry a wrong address or password in silence, so connect once without it.
        self.connect().close()
        configure = getattr(self._source, "_configure", None)  # where a pool may set a search_path
        if iscoroutinefunction(configure):
            self._session, configure = _session_after(configure, _address_of(self._source)), None
        return ConnectionPool(
            kwargs=partial(_address_of, self._source),
            min_size=1,
            max_size=POOL_SIZE,
            configure=configure,
            reconnect_timeout=10,
            open=True,
        )


def _close_pool(pool: Any) -> None:
    with suppress(RuntimeError):  # the garbage collector may call this on one of the pool's threads
        pool.close()


def _address_of(source: Any) -> dict[str, Any]:
    """libpq's connection parameters, from a string, a connection or a pool."""
    import psycopg

    if hasattr(source, "pgconn"):
        text, extra = source.info.dsn, {"password": source.info.password}
    else:
        given = getattr(source, "conninfo", source), getattr(source, "kwargs", None) or {}
        text, extra = (_resolved(each) for each in given)
    try:
        address = psycopg.conninfo.conninfo_to_dict(text)
    except psycopg.Error:  # its message may quote the password
        address = None
    # With a bare @ or / in a password, the rest of it is read as the host, and errors repeat that.
    if address is None or _is_misread(address):
        raise ValueError(
            "The connection string is malformed. Use postgresql://user:password@host/database, "
            "and in the password write @ as %40, / as %2F and % as %25."
        )
    keywords = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    address |= {key: value for key, value in extra.items() if key in keywords and value}
    return {**_DEFAULTS, **address, "client_encoding": "UTF8"}


def _is_misread(address: Mapping[str, Any]) -> bool:
    host, port = address.get("host", ""), address.get("port", "")
    is_socket = host.startswith(("/", "@"))
    return ("@" in host and not is_socket) or bool(port.strip("0123456789,"))


def _resolved(setting: Any) -> Any:
    """A pool's setting, which may be a function that fetches fresh credentials."""
    if iscoroutinefunction(setting):
        return _run_apart(setting())
    return setting() if callable(setting) else setting


def _session_of(connection: Any) -> dict[str, str]:
    """A connection's settings. libpq is asked directly: that is never async, and begins nothing."""
    settings = {}
    for name in _SESSION_SETTINGS:
        result = connection.pgconn.exec_(f"SHOW {name}".encode())
        if connection.closed:
            raise ValueError("The server has closed the connection. Give a new one, or a pool.")
        if not result.ntuples:
            raise ValueError("The connection is busy, or its transaction has failed. Roll it back.")
        settings[name] = result.get_value(0, 0).decode(connection.info.encoding)
    return settings


def _session_after(configure: Any, address: dict[str, Any]) -> dict[str, str]:
    """The settings that an async pool's `configure` gives its connections."""
    import psycopg

    async def probe() -> dict[str, str]:
        async with await psycopg.AsyncConnection.connect(autocommit=True, **address) as connection:
            await configure(connection)
            return _session_of(connection)

    settings: dict[str, str] = _run_apart(probe())
    return settings


def _run_apart(coroutine: Any) -> Any:
    """Run a coroutine in a thread of its own, since this one may have an event loop already."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()

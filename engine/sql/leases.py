"""Leases: how a run holds a thread in PostgreSQL without holding a connection.

A lease is a row that names its owner. Every append checks that row in its own transaction, so a run
that has lost its lease, for whatever reason, can write nothing more. Another run may take it:

- when it has expired. A background thread renews all of this process's leases, so that happens only
  if the host has crashed, frozen or been cut off.
- when its process has died. A process shows its presence by an advisory lock, on one connection for
  all of its leases. Behind a pooler no session is ours, so only expiry is left.

A living process can lose that connection too. So it keeps checking, and connects again, and whoever
finds a lease abandoned gives it a moment to do so. A restart of the server ends every session, so
a missing lock says nothing about a lease that was last renewed before it.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..kernel.control import ThreadBusyError
from ..processes import kept_from_forks
from .postgres import PostgresDatabase

LEASE_SECONDS = 45.0
_RENEWALS_PER_LEASE = 4
_CHECK_SECONDS = 0.2  # between two checks of our presence
_GRACE_SECONDS = 1.0  # for an owner who seems gone to come back

# `lines` is the length of the thread as its owner knows it.
COLUMNS = """thread text PRIMARY KEY, owner text NOT NULL, presence bigint,
    expires timestamptz NOT NULL, lines bigint"""
_EXPIRY = "clock_timestamp() + make_interval(secs => %(seconds)s)"
_ABANDONED = """(held.expires < clock_timestamp()
    OR held.expires - make_interval(secs => %(seconds)s) > pg_postmaster_start_time()
        AND pg_try_advisory_xact_lock_shared(held.presence))"""
_FIND_ABANDONED = f"""SELECT coalesce(presence::text, owner) FROM steploop_leases AS held
    WHERE thread = %(thread)s AND {_ABANDONED}"""
# The count is a statement of its own, so that it sees the last owner's last append.
_TAKE = f"""
    INSERT INTO steploop_leases AS held VALUES (%(thread)s, %(owner)s, %(presence)s, {_EXPIRY})
    ON CONFLICT (thread) DO UPDATE
    SET owner = excluded.owner, presence = excluded.presence, expires = excluded.expires
    WHERE held.owner = excluded.owner OR %(has_waited)s AND {_ABANDONED};
    UPDATE steploop_leases
    SET lines = (SELECT coalesce(max(line), 0) FROM steploop_records WHERE thread = %(thread)s)
    WHERE thread = %(thread)s AND owner = %(owner)s RETURNING lines"""
_RENEW = f"""UPDATE steploop_leases SET expires = {_EXPIRY}, presence = %(presence)s
    WHERE owner = ANY(%(owners)s)"""
_RETURN = "DELETE FROM steploop_leases WHERE thread = %(thread)s AND owner = %(owner)s"
_NEVER_IDLE_OUT = """SELECT set_config(name, '0', false) FROM pg_settings
    WHERE name = 'idle_session_timeout'"""  # servers before version 14 have no such setting


class Leases:
    """The leases that one process holds in one database."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._process = os.getpid()
        self._presence = _Presence(database)
        self._owners: set[str] = set()
        self._renewing = False
        self._last_gone: list[Any] = []  # the process whose lease we last took over
        self._mutex = threading.Lock()
        self._closed = threading.Event()

    @contextmanager
    def hold(self, name: str) -> Iterator[tuple[str, int]]:
        """Hold a thread. Gives the owner's token, and the number of lines that the thread has."""
        owner = os.urandom(16).hex()
        lease = {"thread": name, "owner": owner} | self._terms()
        rows = self._take(lease)
        if not rows:
            raise ThreadBusyError(name)
        try:
            self._keep_renewing(owner)
            yield owner, rows[0][0]
        finally:
            if os.getpid() == self._process:  # a child that a node forked must not return it
                self._owners.discard(owner)
                with suppress(*self._database.errors):  # then it expires
                    self._database.execute(_RETURN, lease, sync=False)

    def close(self) -> None:
        self._closed.set()
        self._presence.close()

    def _take(self, lease: dict[str, Any]) -> list[Any]:
        """Take a lease that is free, or abandoned. There is no row if the thread is busy."""
        execute = self._database.execute
        if rows := execute(_TAKE, lease | {"has_waited": False}):
            return rows
        if holder := execute(_FIND_ABANDONED, lease):
            if holder != self._last_gone:  # a dead process may have left a thousand leases
                time.sleep(_GRACE_SECONDS)
            if rows := execute(_TAKE, lease | {"has_waited": True}):
                self._last_gone = holder
        return rows

    def _terms(self) -> dict[str, Any]:
        return {"seconds": LEASE_SECONDS, "presence": self._presence.key()}

    def _keep_renewing(self, owner: str) -> None:
        with self._mutex:
            self._owners.add(owner)
            if not self._renewing:
                threading.Thread(target=self._renew, name="steploop-leases", daemon=True).start()
                self._renewing = True

    def _renew(self) -> None:
        renewed = time.monotonic()
        while not self._closed.wait(_CHECK_SECONDS):
            with self._mutex:
                owners = list(self._owners)
                self._renewing = bool(owners)
            if not owners:
                return
            terms = self._terms()  # which shows our presence again, if it was lost
            if time.monotonic() - renewed > LEASE_SECONDS / _RENEWALS_PER_LEASE:
                with suppress(*self._database.errors):  # the next try may be in time
                    self._database.execute(_RENEW, {"owners": owners} | terms, sync=False)
                    renewed = time.monotonic()


class _Presence:
    """An advisory lock that is held for as long as this process lives."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self._key = int.from_bytes(os.urandom(8), signed=True)
        self._connection: Any = None
        self._is_behind_pooler = False
        self._mutex = threading.Lock()

    def key(self) -> int | None:
        """The lock's key, once it is certain to be held. None if it cannot be."""
        with self._mutex:
            if not (self._is_behind_pooler or self._is_held()):
                with suppress(*self._database.errors):
                    self._take()
            return self._key if self._connection else None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _is_held(self) -> bool:
        try:
            return bool(self._connection and self._connection.execute(""))
        except self._database.errors:  # the server has restarted, or ended the session
            self.close()
            return False

    def _take(self) -> None:
        connection = self._database.connect()
        kept_from_forks().add(connection)
        try:
            # A pooler greets us with a process id of its own making.
            (server_process,) = connection.execute("SELECT pg_backend_pid()").fetchone()
            self._is_behind_pooler = server_process != connection.info.backend_pid
            if not self._is_behind_pooler:
                connection.execute(_NEVER_IDLE_OUT)
                if connection.execute("SELECT pg_try_advisory_lock(%s)", [self._key]).fetchone()[0]:
                    self._connection = connection
        finally:
            if not self._connection:
                connection.close()

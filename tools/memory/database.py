"""The memory file: its tables, its version, and how it is opened."""

import hashlib
import re
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...engine.sql.sqlite import connect_privately
from ..errors import InputError

APPLICATION_ID = 0x534C4D4D  # "SLMM"
VERSION = 2  # covers `digest` and the tokeniser too, because what they give is stored

# Postings and statistics are kept by user, so not even a score depends on anyone else's texts.
_SCHEMA = """
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL,
    chunks INTEGER NOT NULL DEFAULT 0, terms INTEGER NOT NULL DEFAULT 0);
CREATE TABLE entries (id INTEGER PRIMARY KEY AUTOINCREMENT, user INTEGER NOT NULL,
    type TEXT NOT NULL, digest BLOB NOT NULL, time REAL NOT NULL, text TEXT NOT NULL,
    UNIQUE (user, type, digest));
CREATE TABLE sources (entry INTEGER, source TEXT, PRIMARY KEY (entry, source)) WITHOUT ROWID;
CREATE TABLE chunks (id INTEGER PRIMARY KEY AUTOINCREMENT, entry INTEGER NOT NULL,
    text TEXT NOT NULL);
CREATE INDEX chunks_by_entry ON chunks (entry);
CREATE TABLE postings (user INTEGER, term TEXT, chunk INTEGER, count INTEGER, length INTEGER,
    PRIMARY KEY (user, term, chunk)) WITHOUT ROWID;
CREATE TABLE vectors (chunk INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE embedder (model TEXT NOT NULL, probe BLOB NOT NULL)
"""


@contextmanager
def transaction(
    path: Path, *, write: bool = False, erase: bool = False
) -> Iterator[sqlite3.Connection]:
    """One transaction on a connection of its own, so none is shared by threads or across a fork.

    To `erase`, the file is then written anew: a row that SQLite once moved may have left a copy.
    """
    try:
        with closing(connect_privately(path, timeout=60, isolation_level=None)) as db:
            db.execute("PRAGMA cache_size = -32000")
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")
            if erase and db.total_changes:
                db.execute("VACUUM")
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot use {path} as a memory file: {error}. "
            "Check the path, its permissions and the free space, or name another file."
        ) from error


def prepare(path: Path) -> None:
    """Create the file if it is new. Refuse one that is not ours, or is newer than this code."""
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create {path}: {error.strerror}. Try another path.") from None
    with transaction(path) as db:
        if _is_ready(db, path):
            return
    with transaction(path, write=True) as db:
        if not _is_ready(db, path):  # another process may have got here first
            for statement in _SCHEMA.split(";"):
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {VERSION}")


def digest(text: str) -> bytes:
    """What a text shares with its duplicates, which differ only in spaces or a last full stop.

    Case counts, as in "5 mW" and "5 MW", and so do line breaks and indentation.
    """
    wording = re.sub(r"(?<=\S) +", " ", unicodedata.normalize("NFC", text))
    return hashlib.sha256(re.sub(r"[.。]\Z", "", wording).encode("utf-8")).digest()[:16]


def upgrade(db: sqlite3.Connection) -> None:
    """Renew the digests of version 1, which ignored case. Only adding a text needs them."""
    if db.execute("PRAGMA user_version").fetchone()[0] == 1:
        db.create_function("digest_of", 1, digest)
        db.execute("UPDATE OR IGNORE entries SET digest = digest_of(text)")
        db.execute("PRAGMA user_version = 2")


def _is_ready(db: sqlite3.Connection, path: Path) -> bool:
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError(f"{path} is a database, but not a steploop memory. Name another file.")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) > VERSION:
        raise InputError(
            f"{path} has memory format {version}, and this steploop reads up to {VERSION}. "
            "Upgrade steploop."
        )
    return True

"""Add, search, list and forget memories. Every call names its user and sees no one else's."""

import heapq
import math
import os
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Protocol, TypedDict, Unpack

from ...engine.kernel.control import warn
from ...engine.plain import without_surrogates
from ...engine.store.vectors import PROBE, ModelMark, pack, unpack
from .. import retrieval
from ..errors import InputError
from . import keywords
from .database import digest, prepare, transaction, upgrade

MAX_TEXT = 5_000_000  # characters in one entry
_BATCH = 64  # passages embedded between two writes

_CONDITIONS = {
    "type": "e.type = ?",
    "source": "EXISTS (SELECT 1 FROM sources WHERE entry = e.id AND source = ?)",
    "since": "e.time >= ?",
    "until": "e.time < ?",
}
_CHUNKS = "chunks c JOIN entries e ON e.id = c.entry"


Moment = datetime | date | str  # text as in "2026-01-31"; local time unless it says otherwise


class Embedder(Protocol):
    def embed_documents(self, texts: list[str]) -> list[list[float]]: ...
    def embed_query(self, text: str) -> list[float]: ...


class EmbeddingChangedError(InputError):
    """The stored vectors come from another model, so distances to them would mean nothing."""


class Filters(TypedDict, total=False):
    """Which entries `search` and `entries` look at."""

    type: str | None
    source: str | None
    since: Moment | None
    until: Moment | None


@dataclass(frozen=True)
class Entry:
    """A stored text. `time` is when it was last added, and `sources` all that it came from."""

    id: int
    text: str
    user: str
    type: str
    sources: tuple[str, ...]
    time: datetime


@dataclass(frozen=True)
class Hit:
    """A passage of `entry` that matches a query. Scores compare within one search only."""

    text: str
    score: float
    entry: Entry


class Memory:
    """A searchable store of texts in one file: by keyword, and by meaning given `embeddings`."""

    def __init__(self, path: str | os.PathLike[str], embeddings: Embedder | None = None) -> None:
        if path == ":memory:":
            raise InputError(
                "A memory is a file. For one that is not kept, use a temporary folder."
            )
        self.path = Path(os.path.expanduser(path)).absolute()
        self.embeddings = embeddings
        prepare(self.path)

    def add(
        self,
        text: str,
        *,
        user: str,
        type: str = "note",
        source: str = "",
        time: Moment | None = None,
    ) -> int:
        """Store a text and return its id. A duplicate of the same type merges with the first."""
        return self.add_many([text], user=user, type=type, source=source, time=time)[0]

    def add_many(
        self,
        texts: Iterable[str],
        *,
        user: str,
        type: str = "note",
        source: str = "",
        time: Moment | None = None,
    ) -> list[int]:
        """Store all of the texts or none. They are embedded by the next search that needs them."""
        if isinstance(texts, str):
            raise InputError("add_many takes a list of texts. Use add for one.")
        _check_labels(user=user, type=type, **({"source": source} if source else {}))
        checked = [_storable(text) for text in texts]
        stamp = _timestamp(time or datetime.now(UTC))
        with transaction(self.path, write=True) as db:
            upgrade(db)
            db.execute("INSERT OR IGNORE INTO users (name) VALUES (?)", [user])
            owner = _owner(db, user)
            ids = [_insert(db, owner, type, stamp, text) for text in checked]
            if source:
                rows = [(entry, source) for entry in ids]
                db.executemany("INSERT OR IGNORE INTO sources VALUES (?, ?)", rows)
        return ids

    def search(self, query: str, *, user: str, k: int = 5, **filters: Unpack[Filters]) -> list[Hit]:
        """The best `k` passages. The query is plain text: no character in it is an operator."""
        if k < 1 or not query.strip():
            return []
        depth = max(4 * k, 50)  # a passage that is middling in both rankings may win overall
        similar = self._by_meaning(query, user, depth, filters)
        with transaction(self.path) as db:
            ranked = _by_keyword(db, query, _owner(db, user), depth, filters)
            if similar:
                ranked = retrieval.fuse([chunk for chunk, _ in ranked], similar)
            return [
                Hit(text, score, _entry(db, entry, user))
                for chunk, score in ranked[:k]
                for text, entry in db.execute("SELECT text, entry FROM chunks WHERE id=?", [chunk])
            ]

    def entries(
        self, *, user: str, limit: int | None = None, **filters: Unpack[Filters]
    ) -> list[Entry]:
        """The user's entries, newest first."""
        with transaction(self.path) as db:
            where, values = _where(_owner(db, user), filters)
            sql = f"SELECT id FROM entries e WHERE {where} ORDER BY time DESC, id DESC LIMIT ?"
            rows = db.execute(sql, [*values, -1 if limit is None else limit])
            return [_entry(db, entry, user) for (entry,) in rows]

    def forget(self, *ids: int, user: str) -> int:
        """Erase those of the entries that are the user's, and return how many that was."""
        with transaction(self.path, write=True, erase=True) as db:
            owner = _owner(db, user)
            return sum(_erase(db, owner, entry) for entry in ids if 0 < entry < 2**63)

    def reembed(self) -> None:
        """Replace every user's vectors with those of the present embedding model."""
        if self.embeddings is None:
            raise InputError("There is no embedding model to embed with. Name one.")
        model = _identify(self.embeddings)  # fails before anything is deleted
        with transaction(self.path, write=True) as db:
            db.execute("DELETE FROM vectors")
            db.execute("DELETE FROM embedder")
            users = db.execute("SELECT name FROM users").fetchall()
        for (user,) in users:
            self._embed_missing(self.embeddings, model, user)

    def _by_meaning(self, query: str, user: str, k: int, filters: Filters) -> list[int]:
        if self.embeddings is None:
            return []
        try:
            model = _identify(self.embeddings)
            self._embed_missing(self.embeddings, model, user)
            opening = retrieval.chunk(query.strip()[:800])[0]
            target = unpack(pack(self.embeddings.embed_query(opening)))
        except InputError:
            raise
        except Exception as error:  # each embedder has errors of its own
            warn(f"Searching by keyword only. Embedding failed: {error}")
            return []
        with transaction(self.path) as db:
            _check_model(db, model)
            where, values = _where(_owner(db, user), filters)
            sql = f"SELECT c.id, vector FROM {_CHUNKS} JOIN vectors ON chunk = c.id WHERE {where}"
            rows = db.execute(sql, values)
            distances = ((math.dist(target, unpack(blob)), chunk) for chunk, blob in rows)
            return [chunk for _, chunk in heapq.nsmallest(k, distances)]

    def _embed_missing(self, embeddings: Embedder, model: ModelMark, user: str) -> None:
        with transaction(self.path) as db:
            _check_model(db, model)
            missing = db.execute(
                f"SELECT c.id, c.text FROM {_CHUNKS} WHERE e.user = ? "
                "AND c.id NOT IN (SELECT chunk FROM vectors)",
                [_owner(db, user)],
            ).fetchall()
        for start in range(0, len(missing), _BATCH):
            ids, texts = zip(*missing[start : start + _BATCH], strict=True)
            blobs = [pack(vector) for vector in embeddings.embed_documents(list(texts))]
            # No lock was held during that request: the model or the passages may have gone.
            with transaction(self.path, write=True) as db:
                _check_model(db, model)
                if not db.execute("SELECT 1 FROM embedder").fetchone():
                    db.execute("INSERT INTO embedder VALUES (?, ?)", model)
                sql = "INSERT OR IGNORE INTO vectors SELECT id, ? FROM chunks WHERE id = ?"
                db.executemany(sql, zip(blobs, ids, strict=True))


def _identify(embeddings: Embedder) -> ModelMark:
    name = getattr(embeddings, "model", type(embeddings).__name__)
    return ModelMark(str(name), pack(embeddings.embed_query(PROBE)))


def _check_model(db: sqlite3.Connection, model: ModelMark) -> None:
    """Raise if the file's vectors were made by another model than this one."""
    for old in map(ModelMark._make, db.execute("SELECT model, probe FROM embedder").fetchall()):
        if not old.matches(model):
            raise EmbeddingChangedError(
                f"This memory was embedded by {old.name!r}, but the model is now a different one, "
                f"{model.name!r}. Switch back, or embed it again with `steploop memory reembed` "
                "or Memory.reembed()."
            )


def _check_labels(**labels: object) -> None:
    for name, label in labels.items():
        if not isinstance(label, str) or not label or without_surrogates(label) != label:
            raise InputError(f"A memory's {name} must be a name, as text, not {label!r}.")


def _timestamp(moment: Any) -> float:
    try:
        return datetime.fromisoformat(str(moment)).timestamp()
    except (ValueError, OverflowError, OSError):
        raise InputError(f"{moment!r} is no date. Give one such as '2026-01-31'.") from None


def _storable(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InputError("A memory must be text, and cannot be empty.")
    if len(text) > MAX_TEXT:
        raise InputError(f"A memory holds up to {MAX_TEXT:,} characters. Split this text.")
    return without_surrogates(text.strip())


def _owner(db: sqlite3.Connection, user: str) -> int:
    """The user's number, or 0, which owns nothing."""
    _check_labels(user=user)
    row = db.execute("SELECT id FROM users WHERE name = ?", [user]).fetchone()
    return int(row[0]) if row else 0


def _where(owner: int, filters: Filters) -> tuple[str, list[Any]]:
    """An SQL condition on the entries `e`, and the values for its placeholders."""
    if unknown := filters.keys() - _CONDITIONS.keys():
        raise TypeError(f"Unknown filter {min(unknown)!r}. Use {', '.join(_CONDITIONS)}.")
    given = {name: value for name, value in filters.items() if value is not None}
    _check_labels(**{name: given[name] for name in ("type", "source") if name in given})
    values = [_timestamp(v) if name in ("since", "until") else v for name, v in given.items()]
    return " AND ".join(["e.user = ?", *(_CONDITIONS[name] for name in given)]), [owner, *values]


def _entry(db: sqlite3.Connection, entry: int, user: str) -> Entry:
    sql = "SELECT text, type, time FROM entries WHERE id = ?"
    text, kind, stamp = db.execute(sql, [entry]).fetchone()
    sources = [row[0] for row in db.execute("SELECT source FROM sources WHERE entry = ?", [entry])]
    return Entry(entry, text, user, kind, tuple(sources), datetime.fromtimestamp(stamp, UTC))


def _insert(db: sqlite3.Connection, owner: int, kind: str, stamp: float, text: str) -> int:
    """Store a text with its passages, unless it is a duplicate. Returns the entry's id."""
    key = [owner, kind, digest(text)]
    sql = "SELECT id FROM entries WHERE user = ? AND type = ? AND digest = ?"
    if known := db.execute(sql, key).fetchone():
        db.execute("UPDATE entries SET time = max(time, ?) WHERE id = ?", [stamp, known[0]])
        return int(known[0])
    sql = "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)"
    entry = db.execute(sql, [*key, stamp, text]).lastrowid or 0
    for passage in retrieval.chunk(text):
        chunk = db.execute("INSERT INTO chunks VALUES (NULL, ?, ?)", [entry, passage]).lastrowid
        keywords.add(db, owner, chunk or 0, passage)
    return entry


def _erase(db: sqlite3.Connection, owner: int, entry: int) -> bool:
    if not db.execute("DELETE FROM entries WHERE id = ? AND user = ?", [entry, owner]).rowcount:
        return False
    for chunk, passage in db.execute("SELECT id, text FROM chunks WHERE entry = ?", [entry]):
        keywords.remove(db, owner, chunk, passage)
        db.execute("DELETE FROM vectors WHERE chunk = ?", [chunk])
    db.execute("DELETE FROM chunks WHERE entry = ?", [entry])
    db.execute("DELETE FROM sources WHERE entry = ?", [entry])
    return True


def _by_keyword(
    db: sqlite3.Connection, query: str, owner: int, k: int, filters: Filters
) -> list[tuple[int, float]]:
    where, values = _where(owner, filters)
    if len(values) == 1:  # only the owner, by whom the index is kept anyway
        return keywords.rank(db, owner, query, k)
    passes = f"EXISTS (SELECT 1 FROM {_CHUNKS} WHERE c.id = p.chunk AND {where})"
    return keywords.rank(db, owner, query, k, passes, values)

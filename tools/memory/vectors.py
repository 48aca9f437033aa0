"""Embeddings as stored bytes, their distances, and noticing that their model has changed."""

import heapq
import math
import sqlite3
import struct
from collections.abc import Iterable, Sequence
from typing import Protocol

from ..errors import InputError

# Local servers answer to any model name, so a model is also known by how it embeds this text.
PROBE = "The yield rose with temperature. 产率随温度上升。"
_SAME_MODEL = 0.2  # the distance at a cosine of 0.98: room for rounding, not for another model


class Embedder(Protocol):
    def embed_documents(self, texts: list[str]) -> list[list[float]]: ...
    def embed_query(self, text: str) -> list[float]: ...


class EmbeddingChangedError(InputError):
    """The stored vectors come from another model, so distances to them would mean nothing."""


def pack(vector: Sequence[float]) -> bytes:
    """A vector as bytes, at length 1, so that the nearest by distance is the nearest by cosine."""
    length = math.hypot(*vector) or 1.0
    return struct.pack(f"<{len(vector)}f", *(value / length for value in vector))


def unpack(blob: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(blob) // 4}f", blob)


def nearest(query: bytes, rows: Iterable[tuple[int, bytes]], k: int) -> list[int]:
    target = unpack(query)
    distances = ((math.dist(target, unpack(blob)), key) for key, blob in rows)
    return [key for _, key in heapq.nsmallest(k, distances)]


def identify(embeddings: Embedder) -> tuple[str, bytes]:
    """What a model is known by: its name, and its vector for the probe."""
    name = getattr(embeddings, "model", type(embeddings).__name__)
    return str(name), pack(embeddings.embed_query(PROBE))


def check_model(db: sqlite3.Connection, model: str, probe: bytes) -> None:
    """Raise if the file's vectors were made by another model than this one."""
    for old_model, old_probe in db.execute("SELECT model, probe FROM embedder").fetchall():
        alike = len(old_probe) == len(probe) and (
            math.dist(unpack(old_probe), unpack(probe)) < _SAME_MODEL
        )
        if old_model != model or not alike:
            raise EmbeddingChangedError(
                f"This memory was embedded by {old_model!r} ({len(old_probe) // 4} dimensions), "
                f"but the model is now a different one, {model!r} ({len(probe) // 4}). Switch "
                "back, or embed it again with `steploop memory reembed` or Memory.reembed()."
            )

"""Long-term memory, shared across threads and processes, in one SQLite file."""

from .store import Entry, Hit, Memory
from .vectors import EmbeddingChangedError

__all__ = ["EmbeddingChangedError", "Entry", "Hit", "Memory"]

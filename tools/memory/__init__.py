"""Long-term memory, shared across threads and processes, in one SQLite file."""

from .store import EmbeddingChangedError, Entry, Hit, Memory

__all__ = ["EmbeddingChangedError", "Entry", "Hit", "Memory"]

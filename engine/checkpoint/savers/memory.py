"""InMemorySaver: the smallest saver, and the one to copy for a new back end."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .base import Append, BaseCheckpointSaver
from .locks import NameLocks


class InMemorySaver(BaseCheckpointSaver):
    """Keeps threads until the process ends. It refuses the same values as the other savers."""

    def __init__(self) -> None:
        self._lines: dict[str, list[bytes]] = {}
        self._locks = NameLocks()

    def read(self, name: str) -> list[bytes]:
        return list(self._lines.get(name, ()))

    def read_ends(self, name: str, count: int) -> list[bytes]:
        lines = self._lines.get(name, [])
        end = len(lines)
        return lines[: min(1, end)] + lines[max(1, end - count) : end]

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        with self._locks.hold(name):
            yield lambda lines, sync: self._lines.setdefault(name, []).extend(lines)

    def remove(self, name: str) -> None:
        self._lines.pop(name, None)

    def first_lines(self) -> Iterable[bytes]:
        return [lines[0] for lines in list(self._lines.values()) if lines]

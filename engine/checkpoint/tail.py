"""Reading a journal from its end, no further back than is needed."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..errors import JournalError
from .records import Record, from_lines

_EVERY_LINE = 2**62
_LINE_ID = re.compile(rb'\{"id":(\d{1,18}),')
_BOOKMARK_BYTES = 4096


class ThreadReplacedError(JournalError):
    """A thread was deleted, and perhaps made again, between two reads of it."""


class Tail(NamedTuple):
    """The last `lines` of a journal, the first of which has the id `first`."""

    first: int
    lines: list[bytes]

    def bookmark(self) -> "Tail":
        """Its last few lines. They hold times and checksums, so no other journal has the same."""
        count, size = 0, 0
        for line in reversed(self.lines):
            size += len(line)
            if count and size > _BOOKMARK_BYTES:
                break
            count += 1
        return self.since(self.end - count)

    @property
    def end(self) -> int:
        """The id that the next line will have."""
        return self.first + len(self.lines)

    def since(self, first: int) -> "Tail":
        return Tail(first, self.lines[first - self.first :])

    def holds(self, other: "Tail") -> bool:
        """Whether the other's lines are here, in the same place."""
        return self.lines[other.first - self.first : other.end - self.first] == other.lines


class TailReader(NamedTuple):
    """Reads one journal. `read_ends` is its saver's, and `place` is how errors speak of it."""

    read_ends: Callable[[int], list[bytes]]
    place: str

    def tails(self, count: int) -> Iterator[Tail]:
        """Ever longer tails, from `count` lines up to the whole journal. Each is one read."""
        while True:
            lines = self.read_ends(count)
            from_lines(lines[:1], self.place)  # the header says whether we can read the rest
            second = _LINE_ID.match(lines[1]) if len(lines) > count else None
            if len(lines) <= count or (second and int(second[1]) == 2):
                yield Tail(1, lines)
                return
            if second:
                yield Tail(int(second[1]), lines[1:])
            count = 4 * len(lines)

    def parse(self, tail: Tail) -> list[Record]:
        try:
            return from_lines(tail.lines, self.place, tail.first)
        except JournalError:
            # Only counting from the start is sure to name the first damaged line.
            from_lines(self.read_ends(_EVERY_LINE), self.place)
            raise

    def records(self, first: int, end: int, bookmark: Tail) -> list[Record]:
        """The records from `first` up to `end`, of the journal in which `bookmark` was made."""
        start = min(first, bookmark.first)
        tail = next(each for each in self.tails(bookmark.end - start) if each.first <= start)
        if not tail.holds(bookmark):
            self.parse(tail)  # unless it is damage
            raise ThreadReplacedError(f"{self.place} was deleted while it was being read.")
        return self.parse(Tail(first, tail.since(first).lines[: end - first]))

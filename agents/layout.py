"""Tables for a terminal, where a Chinese character takes two cells and an accent takes none."""

from bisect import bisect_left
from itertools import accumulate, takewhile
from unicodedata import combining, east_asian_width


def columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(_padded, row, widths)).rstrip() for row in rows]


def cut(line: str, width: int) -> str:
    """Measures only what fits: the line may be a tool's whole output."""
    ends = list(takewhile(lambda end: end <= width, accumulate(map(_width, line))))
    return line if len(ends) == len(line) else line[: bisect_left(ends, width)] + "…"


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(letter) in "WF") for letter in text if not combining(letter))

"""Find the table in a CSV file: its delimiter, its header and its rows of data."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ..errors import InputError
from ..text import read_text
from .headings import fold, name_key, split_unit, undecorated
from .numbers import is_number
from .writer import cell_text

MAX_TABLE_BYTES = 50_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 2_000

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 100  # the header must be among these
_SAMPLE_CHARS = 500_000
_TOTALS = ("total", "totals", "合计", "总计")
_STATISTICS = ("sum", "mean", "average", "avg", "median", "sd", "std", "stdev", "平均")


class Line(NamedTuple):
    number: int  # as a spreadsheet counts rows
    cells: list[str]


@dataclass
class Table:
    """Text cells under their headings. Every line is as wide as the header."""

    source: str
    headings: list[str]
    lines: list[Line]
    delimiter: str = ","
    notes: list[str] = field(default_factory=list)  # about rows that were left out
    subheadings: list[str] = field(default_factory=list)  # a second header row, often units

    def column(self, index: int) -> list[str]:
        return [line.cells[index] for line in self.lines]

    def error(self, line: Line, index: int, problem: str) -> InputError:
        return InputError(
            f"{self.source}, row {line.number}, column {self.headings[index]!r}: {problem}."
        )

    def find_columns(self, names: Iterable[str]) -> dict[str, int]:
        """The column of each name that has one. Exact headings are served first."""
        names = list(names)
        found: dict[str, int] = {}
        for readings, key in (
            ([{heading} for heading in self.headings], str),
            ([{name_key(heading)} for heading in self.headings], name_key),
            ([_bare_names(heading) for heading in self.headings], name_key),
        ):
            for name in [name for name in names if name not in found]:
                wanted = key(name)
                fitting = [index for index, keys in enumerate(readings) if wanted in keys]
                free = [index for index in fitting if index not in found.values()]
                if len(free) > 1:
                    first, second = (f"{i + 1} ({self.headings[i]!r})" for i in free[:2])
                    raise InputError(
                        f"{self.source}: columns {first} and {second} could both be {name!r}. "
                        "Rename one of them."
                    )
                if free:
                    found[name] = free[0]
        return found


def read_table(
    path: str | os.PathLike[str], names: Collection[str] = (), words: Collection[str] = ()
) -> Table:
    """Read a CSV file. `names` are headings to look for, and `words` are known to be data."""
    source = str(path)
    text = read_text(path, MAX_TABLE_BYTES, [*names, *words])
    delimiter, header = _find_header(text[:_SAMPLE_CHARS], names, source)
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"{source}: has over {MAX_COLUMNS:,} columns. Remove those not needed.")
    table = Table(source, [cell_text(cell) for cell in header.cells], [], delimiter)
    for line in _split(text, delimiter, source):
        is_comment = line.cells[0].startswith("# ") and len(line.cells) != len(header.cells)
        if line.number > header.number and line.cells != header.cells and not is_comment:
            table.lines.append(_fit_width(line, table))
        if len(table.lines) > MAX_ROWS:
            raise InputError(f"{source}: has over {MAX_ROWS:,} rows. Split or trim it.")
    _drop_rows_that_are_not_data(table, {fold(word) for word in words})
    return table


def _split(text: str, delimiter: str, source: str, strict: bool = True) -> Iterator[Line]:
    """The rows that hold anything but a comment or a Markdown fence."""
    cell = rf'((?:^|[{delimiter}]) *"[^"]*(?:""[^"]*)*")'
    if '" ' in text:  # the csv module refuses spaces after a closing quote
        text = re.sub(rf"{cell} *", r"\1", text, flags=re.MULTILINE)
    file = io.StringIO(text)
    rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, row in enumerate(rows, 1):
            cells = [cell.strip() for cell in row]
            if any(cells) and not (len(cells) == 1 and cells[0].startswith(("#", "```"))):
                yield Line(number, cells)
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{source}, row {number + 1}: is not valid CSV ({error}). "
                'Check that every " is closed, and doubled inside a cell.'
            ) from None


def _find_header(sample: str, names: Collection[str], source: str) -> tuple[str, Line]:
    """Try each delimiter on each of the first rows, and take the row most like a header."""
    wanted = {name_key(name) for name in names}
    best: tuple[tuple[int, ...], str, Line] | None = None
    for delimiter in _DELIMITERS:
        lines = list(islice(_split(sample, delimiter, source, strict=False), _SAMPLE_ROWS))
        widths = Counter(len(line.cells) for line in lines)
        for line in lines:
            filled = [cell_text(cell) for cell in line.cells[: MAX_COLUMNS + 1] if cell]
            keys = {key for cell in filled for key in (name_key(cell), *_bare_names(cell))}
            only_words = len(filled) > 1 and not any(map(is_number, filled))
            likeness = (len(wanted & keys), only_words, widths[len(line.cells)], len(filled))
            if best is None or likeness > best[0]:
                best = likeness, delimiter, line
    if best is None:
        raise InputError(f"{source}: is empty. It needs a header row, then one row for each trial.")
    return best[1], best[2]


def _bare_names(heading: str) -> set[str]:
    return {name_key(name) for name, _ in [(undecorated(heading), ""), *split_unit(heading)]}


def _fit_width(line: Line, table: Table) -> Line:
    width = len(table.headings)
    if len(line.cells) == width:
        return line
    if any(line.cells[width:]):
        raise InputError(
            f"{table.source}, row {line.number}, column {width + 1}: the row has more cells than "
            f"the header. Add a heading, or quote each cell that holds {table.delimiter!r}."
        )
    return Line(line.number, line.cells[:width] + [""] * (width - len(line.cells)))


def _drop_rows_that_are_not_data(table: Table, words: Collection[str]) -> None:
    lines = table.lines
    if lines and _is_second_header(lines[0].cells, lines[1:], words):
        number, table.subheadings = lines.pop(0)
        table.notes.append(f"{table.source}: row {number} was read as part of the header.")
    among_numbers = any(is_number(line.cells[0]) for line in lines[:_SAMPLE_ROWS])
    left_out = {line.number for line in lines if among_numbers and _is_remark(line.cells)}
    labels = Counter(line.cells[0] for line in lines)
    for number, (first, *_) in reversed(lines[1:]):
        label = fold(first).rstrip(":.")
        # Among words, "mean" may well be a level: a kind of pooling, say.
        is_summary = label in _TOTALS or (label in _STATISTICS and among_numbers)
        if is_summary and label not in words and labels[first] == 1:
            left_out.add(number)
        elif number not in left_out:
            break
    table.lines = [line for line in lines if line.number not in left_out]
    for number in sorted(left_out):
        table.notes.append(f"{table.source}: row {number} was left out as a summary or remark.")


def _is_remark(cells: Sequence[str]) -> bool:
    """Words alone on their row, such as "Day 2"."""
    return not any(cells[1:]) and not is_number(cells[0])


def _is_second_header(cells: Sequence[str], below: Sequence[Line], words: Collection[str]) -> bool:
    """A row of units or types has no number, no level, and text above a column of numbers."""
    above_numbers = False
    for index, cell in enumerate(cells):
        if not cell:
            continue
        column = [line.cells[index] for line in below[:_SAMPLE_ROWS]]
        if is_number(cell) or fold(cell_text(cell)) in words or cell in column:
            return False
        above_numbers = above_numbers or any(map(is_number, column))
    return above_numbers

"""Find the table in a CSV file or a workbook: its header and its rows of data."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ..errors import InputError
from ..text import decode, encoding_note, read_bytes
from .delimited import DELIMITERS, Line as Line, cell_text, split_lines
from .headings import fold, means, name_key, split_unit
from .numbers import is_number
from .summaries import find_summaries
from .workbook import read_sheets

MAX_TABLE_BYTES = 50_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 2_000
MAX_CELLS = 25_000_000  # short rows are filled up, so a small file could make a huge table

_SAMPLE_ROWS = 100  # the header must be among these
_SAMPLE_CHARS = 500_000
_VALUE = re.compile(r"['<>~≈$€£¥]? ?[+−-]?[.,]?\d++(?!/)")  # starts "5k" or "20 °C", not "1/min"


class _Header(NamedTuple):
    """The row that is most like a header, and by what it is judged, in order of weight."""

    names_found: int
    has_only_words: bool
    rows_as_wide: int
    filled_cells: int
    line: Line


@dataclass
class Table:
    """Text cells under their headings. Every line is as wide as the header."""

    source: str
    headings: list[str]
    lines: list[Line]
    delimiter: str = ","  # empty for a workbook
    notes: list[str] = field(default_factory=list)  # such as about rows that were left out
    subheadings: list[str] = field(default_factory=list)  # a second header row, often units
    encoding_note: str = ""  # goes with every refusal, since a wrong guess may be its cause
    # In the export of a tuning tool: the columns that it marks as settings, and its own records.
    settings: list[int] = field(default_factory=list)
    bookkeeping: list[int] = field(default_factory=list)

    def column(self, index: int) -> list[str]:
        return [line.cells[index] for line in self.lines]

    def error(self, line: Line, index: int, problem: str) -> InputError:
        place = f"{self.source}, row {line.number}, column {self.headings[index]!r}"
        return InputError(f"{place}: {problem}. {self.encoding_note}".rstrip())

    def find_columns(
        self, names: Iterable[str], units: Mapping[str, str] | None = None
    ) -> dict[str, int]:
        """The column of each name that has one. Exact headings are served first."""
        names, units = list(names), units or {}
        found: dict[str, int] = {}
        rules: tuple[Callable[[str, str], bool], ...] = (
            lambda heading, name: heading == name,
            lambda heading, name: name_key(heading) == name_key(name),
            lambda heading, name: means(heading, name, units.get(name, ""), self.headings),
        )
        for fits in rules:
            for name in (name for name in names if name not in found):
                fitting = [i for i, heading in enumerate(self.headings) if fits(heading, name)]
                free = [index for index in fitting if index not in found.values()]
                if len(free) > 1:
                    first, second = (f"{i + 1} ({self.headings[i]!r})" for i in free[:2])
                    raise InputError(
                        f"{self.source}: columns {first} and {second} could both be {name!r}. "
                        "Rename the one that is not."
                    )
                if free:
                    found[name] = free[0]
        return found


def read_table(
    path: str | os.PathLike[str],
    names: Collection[str] = (),
    levels: Collection[str] = (),
    words: Collection[str] = (),
    encoding: str | None = None,
) -> Table:
    """Read a CSV or .xlsx file. `names` are headings to look for.

    `levels` are expected among the data. Other `words` need not be there, but are data if they are.
    """
    source, data = str(path), read_bytes(path, MAX_TABLE_BYTES)
    if data.startswith(b"PK\x03\x04"):  # a workbook is a zip file
        table = _from_workbook(data, source, names)
    else:
        text, guessed = decode(data, source, encoding)
        table = _from_text(text, source, names)
        # A word or two in GBK can pass for UTF-8. Then none of the words that we expect is there.
        expected = [word for word in (*names, *levels) if not word.isascii()]
        if guessed and not guessed.startswith("utf"):
            table.encoding_note = encoding_note(source, guessed)
            table.notes.append(table.encoding_note)
        elif guessed and expected and not any(word in text for word in expected):
            table.encoding_note = encoding_note(source, guessed)
    _drop_rows_that_are_not_data(table, {fold(word) for word in (*levels, *words)})
    return table


def _from_text(text: str, source: str, names: Collection[str]) -> Table:
    samples = {each: split_lines(text[:_SAMPLE_CHARS], each, source) for each in DELIMITERS}
    headers = _find_headers(samples, names, source)
    delimiter = max(headers, key=lambda each: headers[each][:-1])
    header = headers[delimiter].line
    lines = split_lines(text, delimiter, source, len(header.cells))
    return _under_header(header, lines, source, delimiter)


def _from_workbook(data: bytes, source: str, names: Collection[str]) -> Table:
    """Take the sheet that has the most of the names; of several, the one that was left open."""
    sheets = {title: _sheet_lines(rows) for title, rows in read_sheets(data, source).items()}
    headers = _find_headers(sheets, names, source)
    title = max(headers, key=lambda each: (headers[each].names_found, headers[each].has_only_words))
    table = _under_header(headers[title].line, sheets[title], source, "")
    if others := ", ".join(repr(each) for each in headers if each != title):
        table.notes.append(
            f"{source}: the sheet {title!r} was read, and not {others}. "
            "To have another one read, save the workbook with that one open."
        )
    return table


def _sheet_lines(rows: Sequence[list[str]]) -> list[Line]:
    """The rows that hold anything but a comment, made equally wide."""
    filled = [(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]
    ends = (max(i for i, cell in enumerate(cells, 1) if cell) for _, cells in filled)
    width = min(max(ends, default=0), MAX_COLUMNS + 1)
    return [
        Line(number, cells[:width] + [""] * (width - len(cells)))
        for number, cells in filled
        if any(cells[1:]) or not cells[0].startswith("# ")
    ]


def _find_headers(
    readings: Mapping[str, Iterable[Line]], names: Collection[str], source: str
) -> dict[str, _Header]:
    """The likeliest header for each way to read the file: each delimiter, or each sheet."""
    wanted = {name_key(name) for name in names}
    headers: dict[str, _Header] = {}
    for reading, lines in readings.items():
        sample = list(islice(lines, _SAMPLE_ROWS))
        widths = Counter(len(line.cells) for line in sample)
        for line in sample:
            filled = [cell_text(cell) for cell in line.cells[: MAX_COLUMNS + 1] if cell]
            keys = {name_key(name) for cell in filled for name, _ in split_unit(cell)}
            only_words = len(filled) > 1 and not any(map(is_number, filled))
            header = _Header(
                len(wanted & keys), only_words, widths[len(line.cells)], len(filled), line
            )
            if reading not in headers or header[:-1] > headers[reading][:-1]:
                headers[reading] = header
    if not headers:
        raise InputError(f"{source}: is empty. It needs a header row, then one row for each trial.")
    return headers


def _under_header(header: Line, lines: Iterable[Line], source: str, delimiter: str) -> Table:
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"{source}: has over {MAX_COLUMNS:,} columns. Remove those not needed.")
    table = Table(source, [cell_text(cell) for cell in header.cells], [], delimiter)
    most_rows = min(MAX_ROWS, MAX_CELLS // len(header.cells))
    for line in lines:
        is_comment = line.cells[0].startswith("# ") and len(line.cells) != len(header.cells)
        if line.number > header.number and line.cells != header.cells and not is_comment:
            table.lines.append(_fit_width(line, table))
        if len(table.lines) > most_rows:
            raise InputError(f"{source}: has over {most_rows:,} rows. Split or trim it.")
    return table


def _fit_width(line: Line, table: Table) -> Line:
    width = len(table.headings)
    if any(line.cells[width:]):
        raise InputError(
            f"{table.source}, row {line.number}, column {width + 1}: the row has more cells than "
            f"the header. Quote each cell that holds {table.delimiter!r}, even as a decimal mark. "
            "Only a column of its own needs another heading."
        )
    return Line(line.number, line.cells[:width] + [""] * (width - len(line.cells)))


def _drop_rows_that_are_not_data(table: Table, words: Collection[str]) -> None:
    lines = table.lines
    if lines and _is_second_header(lines[0].cells, lines[1:], words):
        number, table.subheadings = lines.pop(0)
        table.notes.append(f"{table.source}: row {number} was read as part of the header.")
    among_numbers = any(is_number(line.cells[0]) for line in lines[:_SAMPLE_ROWS])
    # Words alone on their row, such as "Day 2", are a remark.
    alone = (line for line in lines if among_numbers and not any(line.cells[1:]))
    left_out = {line.number for line in alone if not is_number(line.cells[0])}
    lines = [line for line in lines if line.number not in left_out]
    for line, index, is_certain in find_summaries(lines, table.delimiter, words):
        if not is_certain:
            problem = "the row seems to sum up those above it"
            fix = "Delete it or, if it is an experiment, move it up under the header"
            raise table.error(line, index, f"{problem}. {fix}")
        left_out.add(line.number)
    table.lines = [line for line in lines if line.number not in left_out]
    for number in sorted(left_out):
        table.notes.append(f"{table.source}: row {number} was left out as a summary or remark.")


def _is_second_header(cells: Sequence[str], below: Sequence[Line], words: Collection[str]) -> bool:
    """Whether this is a row of units or types: no number, no level, and text above numbers."""
    filled = [index for index, cell in enumerate(cells) if cell]
    columns = [[line.cells[index] for line in below[:_SAMPLE_ROWS]] for index in filled]
    for cell, column in zip(filter(None, cells), columns, strict=True):
        if _VALUE.match(cell) or cell in column or fold(cell_text(cell)) in words:
            return False
    return any(is_number(cell) for column in columns for cell in column)

"""CSV text: split into rows of cells, and written so that text stays text in a spreadsheet."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import InputError
from .numbers import is_number

DELIMITERS = ",;\t|"
MAX_ROW_CHARS = 1_000_000

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER_OR_DATE = re.compile(r"[.,]?\d[\d.,:/-]*([eE][+-]?\d+)?%?")
_UNCHANGED_NUMBER = re.compile(r"0|[1-9]\d{0,10}")
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')


class Line(NamedTuple):
    """One row of a table, as text."""

    number: int  # as a spreadsheet counts rows
    cells: list[str]


def split_lines(text: str, delimiter: str, source: str, width: int | None = None) -> Iterator[Line]:
    """The rows that hold anything but a comment or a Markdown fence.

    With the header's `width`, the quoting is checked. Without it, this is only a first look.
    """
    quoted_cell = rf'((?:^|[{delimiter}]) *"[^"]*(?:""[^"]*)*")'
    if '" ' in text:  # the csv module refuses spaces after a closing quote
        text = re.sub(rf"{quoted_cell} *", r"\1", text, flags=re.MULTILINE)
    row_chars = 0

    def within_the_limit() -> Iterator[str]:
        """The text's lines. The csv module would build a row of any size before we saw it."""
        nonlocal row_chars
        for line in re.finditer(r".+\n?|\n", text):
            row_chars += line.end() - line.start()
            if row_chars > MAX_ROW_CHARS:
                problem = f"it is over {MAX_ROW_CHARS:,} characters long. Trim it"
                raise InputError(f"{source}, row {number + 1}: {problem}.")
            yield line[0]

    rows = csv.reader(
        within_the_limit(), delimiter=delimiter, skipinitialspace=True, strict=width is not None
    )
    number, has_quotes = 0, '"' in text
    try:
        for number, row in enumerate(rows, 1):
            row_chars = 0
            if not any(row):
                continue
            cells = [cell.strip() for cell in row]
            if width and has_quotes and (column := _stray_quote_column(row, delimiter, width)):
                raise InputError(
                    f'{source}, row {number}, column {column}: a " there takes in the cells that '
                    "follow it. If it is a ditto mark, write the value out; otherwise remove it."
                )
            if any(cells) and not (len(cells) == 1 and cells[0].startswith(("#", "```"))):
                yield Line(number, cells)
    except csv.Error as error:
        if width is not None:
            raise InputError(
                f"{source}, row {number + 1}: is not valid CSV ({error}). Check that every "
                '" is closed, and doubled inside a cell. Write out the value for a ditto mark.'
            ) from None


def _stray_quote_column(row: list[str], delimiter: str, width: int) -> int | None:
    """The column, from 1, in which two stray quotes have made one cell of several."""
    if not any("\n" in cell or cell.startswith(delimiter) for cell in row):
        return None
    whole = delimiter.join(cell if "\n" in cell else cell.replace(delimiter, "") for cell in row)
    if "\n" in whole:  # two of its lines would each make a whole row of data
        parts = [line.split(delimiter) for line in whole.split("\n")]
        full = [cells for cells in parts if len(cells) >= width]
        if len(full) > 1 and any(is_number(cell.strip()) for cell in full[-1]):
            return next(column for column, cell in enumerate(row, 1) if "\n" in cell)
    if len(row) < width:  # as in ",",50
        for column, cell in enumerate(row, 1):
            if cell.startswith(delimiter) and cell.rstrip(" ").endswith(delimiter):
                return column
    return None


def format_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """A header and one line for each row. A value that is missing is an empty cell."""
    lines = as_lines(columns, rows)
    return "".join(",".join(_quote(format_cell(value)) for value in line) + "\n" for line in lines)


def as_lines(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> list[list[Any]]:
    """The header and the cells. None, which may be a level, is spelled out."""
    spelled = ({name: "None" if x is None else x for name, x in row.items()} for row in rows)
    return [list(columns), *([row.get(column) for column in columns] for row in spelled)]


def format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        text = value.replace("\x00", "\ufffd")
        return "'" + text if _needs_apostrophe(text) else text
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def cell_text(cell: str) -> str:
    """Undo `format_cell` for text."""
    return cell[1:] if cell.startswith("'") and _needs_apostrophe(cell) else cell


def _needs_apostrophe(text: str) -> bool:
    """Whether a spreadsheet would run this text ("=A1") or rewrite it ("007", "1-2")."""
    text = text.lstrip("'")  # so that text which already has one can be told apart
    if _FORMULA.match(text):
        return True
    return bool(_NUMBER_OR_DATE.fullmatch(text)) and not _UNCHANGED_NUMBER.fullmatch(text)


def _quote(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell

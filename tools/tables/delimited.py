"""Split the text of a CSV file into rows of cells."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import InputError
from .numbers import is_number

DELIMITERS = ",;\t|"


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
    file = io.StringIO(text)
    rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=width is not None)
    number, has_quotes = 0, '"' in text
    try:
        for number, row in enumerate(rows, 1):
            cells = [cell.strip() for cell in row]
            if width and has_quotes and (column := _runaway_cell(row, delimiter, width)):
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


def _runaway_cell(row: list[str], delimiter: str, width: int) -> int | None:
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

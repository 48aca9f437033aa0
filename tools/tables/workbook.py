"""Read and write Excel workbooks, through openpyxl (the extra `excel`)."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, time
from importlib import import_module
from typing import Any

from ...engine.plain import is_plain_number
from ..errors import InputError
from .delimited import as_lines, format_cell
from .numbers import unambiguous
from .units import is_unit

MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 5_000_000
STRUCK_OUT = " (struck out)"  # follows a number that is shown with a line through it

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # not allowed in XML
# In a number format: text, a gap as wide as a character, a fill, and a colour or condition.
_NOT_A_CODE = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')
_RAISED = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_NO_VALUE = "\0"  # an empty cell, or a formula that was never worked out


def import_openpyxl() -> Any:
    try:
        return import_module("openpyxl")
    except ImportError:
        raise InputError(
            "Excel files need steploop's extra 'excel', or: pip install openpyxl. CSV needs none."
        ) from None


def read_sheets(data: bytes, source: str) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet as text, by the sheet's name. The open sheet comes first."""
    openpyxl = import_openpyxl()
    try:
        file = io.BytesIO(data)  # in memory, so nothing needs closing
        if sum(member.file_size for member in zipfile.ZipFile(file).filelist) > MAX_UNPACKED_BYTES:
            raise InputError(f"{source}: unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Trim it.")
        with warnings.catch_warnings(action="ignore"):  # about styles and such, which we do not use
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, rich_text=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            visible.sort(key=lambda sheet: sheet is not book.active)
            return {sheet.title: _rows(sheet, source) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything, in zip, XML or openpyxl
        raise InputError(
            f"{source}: is not a workbook that can be read ({error}). Save it as .xlsx or CSV."
        ) from None


def _rows(sheet: Any, source: str) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs state a sheet's size wrongly
    rows, cell_count = [], 0
    for cells in sheet.iter_rows():
        cell_count += len(cells) + 1
        if cell_count > MAX_CELLS:
            raise InputError(f"{source}: a sheet has over {MAX_CELLS:,} cells. Split or trim it.")
        rows.append([_text(cell) for cell in cells])

    # The values alone lack formulas, raised digits and merges. openpyxl offers those only with
    # the whole sheet in memory, so we go over the sheet once more with its parser.
    parser_class = import_module("openpyxl.worksheet._reader").WorkSheetParser
    with sheet._get_source() as xml:
        parser = parser_class(xml, sheet._shared_strings, rich_text=True)
        for cell in (cell for _, cells in parser.parse() for cell in cells):
            row, index = rows[cell["row"] - 1], cell["column"] - 1
            if isinstance(cell["value"], list):  # text in several fonts
                row[index] = "".join(map(_as_shown, cell["value"])).strip()
            elif cell["data_type"] == "f" and row[index] == _NO_VALUE:
                row[index] = "=" + str(cell["value"]).lstrip("=")
    rows = [["" if cell == _NO_VALUE else cell for cell in row] for row in rows]
    for merge in parser.merged_cells.mergeCell if parser.merged_cells else ():
        _fill_down(rows[merge.min_row - 1 : merge.max_row], merge.min_col - 1)
    return rows


def _as_shown(run: Any) -> str:
    """A piece of text in one font. The raised 5 of 10⁵ stays raised."""
    is_raised = not isinstance(run, str) and run.font and run.font.vertAlign == "superscript"
    return str(run).translate(_RAISED) if is_raised else str(run)


def _fill_down(rows: Sequence[list[str]], index: int) -> None:
    """A cell that is merged downwards holds for each of its rows that has anything else."""
    if rows and index < len(rows[0]):
        for row in filter(any, rows[1:]):
            row += [""] * (index + 1 - len(row))
            row[index] = rows[0][index]


def _text(cell: Any) -> str:
    """The cell as a CSV file would have it, but with all its digits."""
    value = cell.value
    if value is None:
        return "" if cell.data_type == "str" else _NO_VALUE
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if not is_plain_number(value):
        return str(value).strip()
    if cell.font.strike:
        return f"{value}{STRUCK_OUT}"
    codes = _NOT_A_CODE.sub("", cell.number_format)
    percent_signs = {part.count("%") for part in codes.split(";") if re.search("[0#?]|G", part)}
    if percent_signs == {1}:  # Excel keeps 85% as 0.85
        return unambiguous(f"{value * 100:.15g}") + "%"
    if any(percent_signs):  # it scales only some numbers, or twice: let it be refused
        return f"{value} in the format {cell.number_format}"
    parts = _NOT_A_CODE.findall(cell.number_format.split(";")[0])
    unit = "".join(part.strip('"\\') for part in parts if part[0] in '"\\').strip()  # 0.0 "mg"
    is_scaled = re.search(r"[0#],(?![0#])", codes)  # 0,"K" shows 5000 as 5K
    return unambiguous(repr(value)) + (f" {unit}" if is_unit(unit) and not is_scaled else "")


def format_workbook(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """An .xlsx file with a header and one line for each row. Text is never made a formula."""
    book = import_openpyxl().Workbook()
    sheet = book.active
    sheet.title, sheet.freeze_panes = "trials", "A2"
    for row_number, line in enumerate(as_lines(columns, rows), 1):
        for column_number, value in enumerate(line, 1):
            cell = sheet.cell(row_number, column_number)
            value = format_cell(value) if isinstance(value, list) else value
            if isinstance(value, str):
                cell.value = _CONTROL_CHARACTER.sub("\ufffd", value)
                cell.data_type, cell.number_format = "s", "@"  # also after someone edits it
            else:
                cell.value = value
    for cell in sheet[1]:
        sheet.column_dimensions[cell.column_letter].width = min(max(len(cell.value), 10) + 4, 50)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()

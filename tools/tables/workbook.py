"""Read and write Excel workbooks, through openpyxl (the extra `excel`)."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from datetime import datetime, time
from importlib import import_module
from typing import Any

from ...engine.plain import is_plain_number
from ..errors import InputError
from .numbers import unambiguous
from .units import is_unit

MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 5_000_000

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # not allowed in XML


def import_openpyxl() -> Any:
    try:
        return import_module("openpyxl")
    except ImportError:
        raise InputError(
            "Excel files need openpyxl. Run pip install openpyxl, or use CSV."
        ) from None


def read_sheets(data: bytes, source: str) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet as text, by the sheet's name. The open sheet comes first."""
    openpyxl = import_openpyxl()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{source}: unpacks to over {MAX_UNPACKED_BYTES:,} bytes. Trim it."
                )
        # openpyxl gives either the formulas or their values, so the workbook is opened twice.
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and such, which we do not use
            closing(openpyxl.load_workbook(io.BytesIO(data), True, data_only=True)) as values,
            closing(openpyxl.load_workbook(io.BytesIO(data), True)) as formulas,
        ):
            visible = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
            visible.sort(key=lambda sheet: sheet is not values.active)
            return {sheet.title: _rows(sheet, formulas[sheet.title], source) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything, in zip, XML or openpyxl
        raise InputError(
            f"{source}: is not a workbook that can be read ({error}). Save it as .xlsx or CSV."
        ) from None


def _rows(values: Any, formulas: Any, source: str) -> list[list[str]]:
    values.reset_dimensions()  # some programs state a sheet's size wrongly
    formulas.reset_dimensions()
    rows, cell_count = [], 0
    for cells, written in zip(
        values.iter_rows(), formulas.iter_rows(values_only=True), strict=True
    ):
        cell_count += len(cells) + 1
        if cell_count > MAX_CELLS:
            raise InputError(f"{source}: a sheet has over {MAX_CELLS:,} cells. Split or trim it.")
        rows.append([_text(cell, formula) for cell, formula in zip(cells, written, strict=True)])
    return rows


def _text(cell: Any, formula: Any) -> str:
    """The cell as a CSV file would have it, but with all its digits."""
    value = cell.value
    if value is None:  # a formula that was never worked out must not pass for an empty cell
        return "" if formula is None or cell.data_type == "str" else str(formula)
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if not is_plain_number(value):
        return str(value).strip()
    number_format = cell.number_format.split(";")[0]
    literals = re.findall(r'"([^"]*)"|\\(.)', number_format)
    if "%" in re.sub(r'"[^"]*"|\\.', "", number_format):  # Excel keeps 85% as 0.85
        return unambiguous(f"{value * 100:.15g}") + "%"
    unit = "".join(map("".join, literals)).strip()  # as in the format 0.0 "mg"
    is_scaled = re.search(r"[0#],(?![0#])", number_format)  # 0,"K" shows 5000 as 5K
    return unambiguous(repr(value)) + (f" {unit}" if is_unit(unit) and not is_scaled else "")


def format_workbook(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """An .xlsx file with a header and one line for each row. Text is never made a formula."""
    book = import_openpyxl().Workbook()
    sheet = book.active
    sheet.title, sheet.freeze_panes = "trials", "A2"
    lines: list[list[Any]] = [
        list(columns),
        *([row.get(column) for column in columns] for row in rows),
    ]
    for row_number, line in enumerate(lines, 1):
        for column_number, value in enumerate(line, 1):
            cell = sheet.cell(row_number, column_number)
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

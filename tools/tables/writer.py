"""Write CSV in which text stays text in a spreadsheet."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER_OR_DATE = re.compile(r"[.,]?\d[\d.,:/-]*([eE][+-]?\d+)?%?")
_UNCHANGED_NUMBER = re.compile(r"0|[1-9]\d{0,10}")
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')


def format_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """A header and one line for each row. A value that is missing or None is an empty cell."""
    lines: list[Sequence[Any]] = [
        columns,
        *([row.get(column) for column in columns] for row in rows),
    ]
    return "".join(",".join(_quote(format_cell(value)) for value in line) + "\n" for line in lines)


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

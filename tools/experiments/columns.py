"""Read the cells of one column as numbers in one unit, or as a parameter's levels."""

import re
from collections.abc import Iterable, Mapping

from ..errors import InputError
from ..search import Categorical, Value
from ..tables.headings import fold, name_key, split_unit, tidy
from ..tables.numbers import NumberStyle, is_number, parse_number, suffix_of
from ..tables.reader import Line, Table
from ..tables.units import CURRENCIES, MAGNITUDE_LETTERS, is_unit, same_unit
from ..tables.writer import cell_text
from .fields import suggestion

# What a heading's brackets hold when it is no unit: several words, or one of these.
_REMARK = re.compile(
    r"[^\W\d]{2,} [^\W\d]+.*|[-–—]*|gc|nmr|hplc|lcms|isolated|crude|measured|actual|set|setpoint"
    r"|mean|avg|average|data|test|val",
    re.IGNORECASE,
)
_DITTO = re.compile(
    r"""["“”„〃″↑]|''|,,|-(?:"|//|do)-|ditto|do\.|idem|同上|(?:same )?as above""", re.IGNORECASE
)
_NO_HEADING = re.compile(r"|Unnamed: \d+.*")  # the second is how pandas saves the first
_BOUND = re.compile(
    r"[<>≤≥＜＞].*|n\.?d\.?|not detected|traces?|b?lo[dq]|bdl|未检出", re.IGNORECASE
)


def require_columns(table: Table, names: Iterable[str], found: Mapping[str, int]) -> None:
    for name in names:
        if name not in found:
            spare = [h for i, h in enumerate(table.headings) if h and i not in found.values()]
            fix = suggestion(name, spare, "Add it, or rename a column.")
            header = ", ".join(heading[:40] for heading in table.headings[:30])
            problem = f"{table.source}: no column is named {name!r}. {fix} Found: {header}"
            raise InputError(f"{problem}\n{table.encoding_note}".rstrip())


def refuse_ditto(table: Table, line: Line, index: int) -> None:
    if _DITTO.fullmatch(line.cells[index]):
        raise table.error(line, index, "it holds a ditto mark. Write the value out")


class NumberColumn:
    """The numbers of one column. Its cells decide together how an unclear one is read.

    `name` and `unit` are what the spec has for it. Nothing is converted: another unit is refused.
    """

    def __init__(
        self, table: Table, index: int, file_style: NumberStyle, name: str = "", unit: str = ""
    ) -> None:
        self.table, self.index = table, index
        self._refuse_merged_heading()
        cells = list(dict.fromkeys(table.column(index)))
        marks = NumberStyle.of(cells).decimal_marks or file_style.decimal_marks
        self.style = NumberStyle(marks, file_style.groups_thousands)
        self._suffixes = {cell: suffix for cell in cells if (suffix := suffix_of(cell))}
        self._has_percent_signs = "%" in self._suffixes.values()
        # The unit that the file gives: for the whole column, or else after the numbers.
        name = name or table.headings[index]
        column_unit = self._heading_unit(name) or self._unit_beside(name)
        self.stated_unit = column_unit or _cells_unit(self._suffixes)
        is_format = self.stated_unit in ("", "%", *CURRENCIES)
        self._each_needs_unit = not (unit or column_unit or is_format)
        if unit and self.stated_unit and not same_unit(self.stated_unit, unit):
            first = next((line for line in table.lines if line.cells[index]), None)
            raise InputError(
                f"{table.source}, {f'row {first.number}, ' if first else ''}column "
                f"{table.headings[index]!r}: it is in {self.stated_unit}, and the spec says "
                f"{unit}. Convert the column to {unit}, and head it so."
            )
        self.unit = unit or self.stated_unit

    def read(self, line: Line, other_entries: str = "") -> float:
        """`other_entries` is added to the advice for a cell that is no number."""
        cell = line.cells[self.index]
        try:
            number = parse_number(cell, self.style, self.table.delimiter, self.unit)
        except ValueError as error:
            refuse_ditto(self.table, line, self.index)
            problem = self._advice(cell) or f"{error}{'' if is_number(cell) else other_entries}"
            raise self.table.error(line, self.index, f"{cell[:60]!r} {problem}") from None
        if cell in self._suffixes:
            return number
        if self._each_needs_unit and number:
            problem = f"{cell} has no unit, and other cells are in {self.unit}"
            fix = "Give them all in one unit, and put it in the heading"
            raise self.table.error(line, self.index, f"{problem}. {fix}")
        if self._has_percent_signs and 0 < abs(number) < 1:
            problem = f"{cell} is among percentages. Write {number:g}% or {number * 100:g}%"
            raise self.table.error(line, self.index, problem)
        return number

    def _advice(self, cell: str) -> str:
        if _BOUND.fullmatch(cell):
            return (
                "is a bound, not a number. Enter the number that you would stand by, such as 0 or "
                "half the detection limit, and keep the words in another column"
            )
        if cell.startswith("="):
            return "is a formula with no saved value. Open the file in a spreadsheet and save it"
        return ""

    def _heading_unit(self, name: str) -> str:
        heading = self.table.headings[self.index]
        brackets = [unit for _, unit in split_unit(heading)]
        below = [cell.strip("()[]") for cell in self.table.subheadings[self.index : self.index + 1]]
        parts = [part for text in brackets + below for part in re.split(r", |^in |\) ?\(", text)]
        known = [part for part in parts if is_unit(part)]
        if known or name_key(heading) == name_key(name):  # the rest is part of the name itself
            return next(iter(known), "")
        return next((text for text in brackets if not _REMARK.fullmatch(text)), "")

    def _unit_beside(self, name: str) -> str:
        """The unit in a column of its own: "mass unit", or the next one if that is just "unit"."""
        keys = [name_key(heading).removesuffix("s") for heading in self.table.headings]
        named = [i for i, key in enumerate(keys) if key == f"{name_key(name)}unit"]
        is_next = keys[self.index + 1 : self.index + 2] in (["unit"], [""])
        if not (named or is_next):
            return ""
        index = named[0] if named else self.index + 1
        lines = [line for line in self.table.lines if line.cells[index] and line.cells[self.index]]
        units = [line.cells[index] for line in lines]
        # With no word on what it is, "A" or "C" is more likely a label than a unit.
        if not units or not (named or (all(map(is_unit, units)) and max(map(len, units)) > 1)):
            return ""
        for line, unit in zip(lines, units, strict=True):
            if not same_unit(unit, units[0]):
                problem = f"it is in {unit[:20]}, and row {lines[0].number} is in {units[0][:20]}"
                raise self.table.error(line, self.index, f"{problem}. Convert them to one unit")
        return units[0]

    def _refuse_merged_heading(self) -> None:
        """A heading that is merged over several columns is saved over the first of them only."""
        table, right = self.table, self.index + 1
        if right == len(table.headings) or not _NO_HEADING.fullmatch(table.headings[right]):
            return
        has_subheading = any(table.subheadings[right : right + 1])
        if has_subheading or 2 * sum(map(is_number, table.column(right))) > len(table.lines):
            raise InputError(
                f"{table.source}, column {table.headings[self.index]!r}: its heading seems to span "
                f"column {right + 1} too. Give each column a heading of its own, with this one "
                "over the numbers to use, such as their mean; or give each replicate a row."
            )


def _cells_unit(suffixes: Mapping[str, str]) -> str:
    """The first known unit after a number. "5K" and "7M" may be thousands and millions."""
    for cell, suffix in suffixes.items():
        is_attached = not cell.removesuffix(suffix).endswith(" ")
        may_be_magnitude = suffix == "k" or (is_attached and suffix.upper() in MAGNITUDE_LETTERS)
        if is_unit(suffix) and not (may_be_magnitude and suffix != "g"):
            return suffix
    return ""


class LevelColumn:
    """The categories of one column, however each is spelled."""

    def __init__(self, table: Table, index: int, parameter: Categorical) -> None:
        self.table, self.index, self.parameter = table, index, parameter
        self.known = set(parameter.levels)
        self._by_spelling: dict[str, list[Value]] = {}
        for level in parameter.levels:
            self._by_spelling.setdefault(fold(str(level)), []).append(level)

    def read(self, line: Line) -> Value:
        """The level that the cell means, or else its text."""
        level = self.parameter.read(tidy(cell_text(line.cells[self.index])))
        if level in self.known:
            return level
        refuse_ditto(self.table, line, self.index)
        spelling = fold(str(level))
        spellings = (spelling, spelling.replace(",", "."), spelling.removesuffix("."))
        alike = next(filter(None, map(self._by_spelling.get, spellings)), None)
        return alike[0] if alike and len(alike) == 1 else level

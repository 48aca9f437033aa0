"""Read the cells of one column as numbers in one unit, or as a parameter's levels."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import InputError, suggestion
from ..search import Categorical, Value
from ..tables.delimited import Line, cell_text
from ..tables.headings import fold, means, name_key, split_unit, tidy
from ..tables.numbers import NumberStyle, is_number, parse_number, suffix_of
from ..tables.reader import Table
from ..tables.summaries import is_summary_label
from ..tables.units import CURRENCIES, MAGNITUDE_LETTERS, is_unit, same_unit
from ..tables.workbook import STRUCK_OUT
from .statuses import NO_VALUE, as_flag

_DITTO = re.compile(
    r"""["“”„〃″↑]|''|,,|-(?:"|//|do)-|ditto|do\.|idem|同上|(?:same )?as above""", re.IGNORECASE
)
_NO_HEADING = re.compile(r"|Unnamed: \d+.*")  # the second is how pandas saves the first
# Under a heading, these say what its cells are, and leave the quantity as it is.
_TYPE = re.compile(
    r"(u?int(eger)?|float|double|real|decimal|num(ber|eric)?|continuous|data|value|mean|average)\d*"
)


def require_columns(table: Table, names: Iterable[str], found: Mapping[str, int]) -> None:
    for name in names:
        if name not in found:
            # Only a slip of the pen is suggested. "Yield (SD)" is close to `yield` too.
            spare = [h for i, h in enumerate(table.headings) if i not in found.values()]
            slips = [heading for heading in spare if abs(len(heading) - len(name)) < 2]
            fix = "Give that heading, with at most a unit, to the column that holds it."
            header = ", ".join(heading[:40] for heading in table.headings[:30])
            problem = f"no column is named {name!r}. {suggestion(name, slips, fix)} Found: {header}"
            raise InputError(f"{table.source}: {problem}\n{table.encoding_note}".rstrip())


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
        below = "".join(table.subheadings[index : index + 1])  # in a second header row
        self._subheading = below.strip("()[]").removeprefix("in ")
        self._refuse_merged_heading()
        if name:
            self._refuse_other_quantity(name, unit)
        cells = list(dict.fromkeys(table.column(index)))
        marks = NumberStyle.of(cells).decimal_marks or file_style.decimal_marks
        self.style = NumberStyle(marks, file_style.groups_thousands)
        suffixes = {cell: suffix_of(cell) for cell in cells}
        self._has_percent_signs = "%" in suffixes.values()
        heading = table.headings[index]
        column_unit = self._heading_unit() or self._unit_beside(name or heading)
        if unit and column_unit and not same_unit(column_unit, unit):
            raise InputError(
                f"{table.source}, header row, column {heading!r}: it is in {column_unit}, and the "
                f"spec says {unit}. Convert the column to {unit}, and head it so."
            )
        # The unit that the file gives: for the whole column, or else after the numbers.
        self.stated_unit = column_unit or _cells_unit(suffixes)
        self.unit = unit or self.stated_unit

    def read(self, line: Line, other_entries: str = "") -> float:
        """`other_entries` is added to the advice for a cell that has no digit."""
        cell = line.cells[self.index]
        try:
            number = parse_number(cell, self.style, self.table.delimiter, self.unit)
        except ValueError as error:
            refuse_ditto(self.table, line, self.index)
            problem = str(error) + ("" if re.search(r"\d", cell) else other_entries)
            if cell.startswith("="):
                problem = "is a formula with no saved value. Open and save it in a spreadsheet"
            elif cell.endswith(STRUCK_OUT):
                problem = "may not count. Delete the row, or else remove the line through it"
            raise self.table.error(line, self.index, f"{cell[:60]!r} {problem}") from None
        if self._has_percent_signs and 0 < abs(number) < 1 and not suffix_of(cell):
            problem = f"{cell} is among percentages. Write {number:g}% or {number * 100:g}%"
            raise self.table.error(line, self.index, problem)
        return number

    def _heading_unit(self) -> str:
        """The unit in the heading, or in a second header row."""
        beside = [unit for _, unit in split_unit(self.table.headings[self.index])]
        return next(filter(is_unit, [*beside, self._subheading]), "")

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

    def _refuse_other_quantity(self, name: str, unit: str) -> None:
        """What stands under a name is held to the same rule as what stands beside it."""
        table, index, below = self.table, self.index, self._subheading
        is_repeated = name_key(below) == name_key(table.headings[index])  # a merged cell
        is_remark = not any(table.subheadings[1:]) and not is_summary_label(below)  # "Day 1"
        if is_repeated or is_remark or _TYPE.fullmatch(fold(below)) or fold(below) in NO_VALUE:
            return
        if not means(f"{name} [{below}]", name, unit, ()) and not means(below, name, unit, ()):
            raise InputError(
                f"{table.source}, column {table.headings[index]!r}: {below[:60]!r} under its "
                f"heading is no unit, so it may be another quantity. If the column holds {name} "
                "itself, empty that cell, or give it as the `unit` in the spec."
            )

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
    """The first known unit after a number, if no number is bare: the "a" of 52a is a footnote's.

    A spreadsheet adds "%" and "$" to some cells only. "5K" and "7M" may be thousands and millions.
    """
    is_any_bare = any(not s and is_number(c) and c.strip("0.,") for c, s in suffixes.items())
    for cell, suffix in suffixes.items():
        is_attached = not cell.removesuffix(suffix).endswith(" ")
        may_be_magnitude = suffix == "k" or (is_attached and suffix.upper() in MAGNITUDE_LETTERS)
        is_doubtful = is_any_bare or (may_be_magnitude and suffix != "g")
        if suffix in ("%", *CURRENCIES) or (is_unit(suffix) and not is_doubtful):
            return suffix
    return ""


class LevelColumn:
    """The categories of one column, however each is spelled."""

    def __init__(self, table: Table, index: int, parameter: Categorical) -> None:
        self.table, self.index, self.parameter = table, index, parameter
        self.known = parameter.levels
        self._by_spelling: dict[str, list[Value]] = {}
        for level in parameter.levels:
            self._by_spelling.setdefault(fold(str(level)), []).append(level)
        flags = {as_flag(str(level)): level for level in parameter.levels}
        self._is_switch = flags.keys() == {True, False}  # as [true, false] or ["on", "off"] is
        booleans = {level: level for level in parameter.levels if isinstance(level, bool)}
        self._by_flag: Mapping[Any, Value] = flags if self._is_switch else booleans

    def read(self, line: Line) -> Value:
        """The level that the cell means, or else its text."""
        level = self.parameter.read(tidy(cell_text(line.cells[self.index])))
        if level in self.known:
            return level
        refuse_ditto(self.table, line, self.index)
        spelling = fold(str(level))
        spellings = (spelling, spelling.replace(",", "."), spelling.removesuffix("."))
        alike = next(filter(None, map(self._by_spelling.get, spellings)), None)
        if alike and len(alike) == 1:
            return alike[0]
        if (flag := as_flag(spelling)) in self._by_flag:
            return self._by_flag[flag]
        if self._is_switch or self.table.encoding_note:
            problem = f"{str(level)[:60]!r} is not {self.parameter.describe()}"
            raise self.table.error(line, self.index, problem)
        return level

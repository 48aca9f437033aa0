"""Read numbers written with either decimal mark, thousands marks, percent signs or units."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from .headings import is_unit, same_unit

_NUMBER = re.compile(
    r"(?P<sign>[+-]?)(?:[$€£¥] ?)?(?P<digits>[.,]?[0-9](?:[0-9.,]|[ '’](?=[0-9]{3}))*)"
    r"(?P<exponent>[eE][+-]?[0-9]{1,3})? ?(?P<unit>.*)"
)
_NO_UNIT = ("", "%", *"$€£¥")  # what a spreadsheet's number formats add
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234: about one, or a thousand?
_SHAPES = {
    ".": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[, '’][0-9]{3})+)(?:\.[0-9]*)?"),
    ",": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[. '’][0-9]{3})+)(?:,[0-9]+)?"),
}
# Most cells are like this, and need none of the slower work.
_PLAIN = re.compile(rf"-?(?!{_EITHER_WAY.pattern}$)[0-9]{{1,20}}(\.[0-9]{{1,30}})?")
_MAX_NUMBER_CHARS = 400


@dataclass(frozen=True)
class NumberStyle:
    """What the neighbouring cells show about how numbers are written."""

    decimal_marks: frozenset[str] = frozenset()
    groups_thousands: bool = False

    @classmethod
    def of(cls, cells: Iterable[str]) -> "NumberStyle":
        marks: set[str] = set()
        groups = False
        for cell in set(cells):
            if plain := _PLAIN.fullmatch(cell):
                marks.update("." if plain[1] else "")
            elif (match := _match(cell)) and (mark := _evident_mark(match)):
                marks.add(mark)
                groups = groups or ("," if mark == "." else ".") in match["digits"]
        return cls(frozenset(marks), groups)


def is_number(cell: str) -> bool:
    """Whether the cell is a number in some style, with at most a percent or currency sign."""
    match = _PLAIN.fullmatch(cell) or _match(cell)
    return match is not None and match.groupdict().get("unit", "") in _NO_UNIT


def shared_unit(cells: Iterable[str]) -> str:
    """The known unit that follows every one of these numbers, as in "20 °C", if there is one."""
    units = (match["unit"] if (match := _match(cell)) else "" for cell in cells)
    first = next(units, "")
    return first if is_unit(first) and all(unit == first for unit in units) else ""


def may_be_thousands(cell: str, style: NumberStyle, delimiter: str) -> bool:
    """Whether "1.250" is read as about one only for want of any sign to the contrary."""
    return delimiter != "," and not style.decimal_marks and bool(_EITHER_WAY.fullmatch(cell))


def parse_number(cell: str, style: NumberStyle, delimiter: str, unit: str = "") -> int | float:
    """The cell's value: "85%" is 85. A ValueError says what is wrong and how to put it right."""
    if plain := _PLAIN.fullmatch(cell):
        return float(cell) if plain[1] else int(cell)
    match = _match(cell)
    if not match or not (match["unit"] in _NO_UNIT or same_unit(match["unit"], unit)):
        raise ValueError("is not a number. Write only the number")
    mark = _evident_mark(match) or _likely_mark(match["digits"], style, delimiter)
    digits = re.sub(f"[^0-9{mark}]", "", match["digits"]).replace(mark, ".")
    text = match["sign"] + digits + (match["exponent"] or "")
    if not math.isfinite(float(text)):
        raise ValueError("is too large. Rescale the column")
    return float(text) if "." in text or match["exponent"] else int(text)


def _match(cell: str) -> re.Match[str] | None:
    if len(cell) > _MAX_NUMBER_CHARS:
        return None
    if not cell.isascii():
        if re.search("[⁰¹²³⁴-⁹](?<=[0-9⁻].)", cell):  # normalising would turn 10² into 102
            return None
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-")
    match = _NUMBER.fullmatch(cell.removeprefix("'"))
    if match and any(shape.fullmatch(match["digits"]) for shape in _SHAPES.values()):
        return match
    return None


def _evident_mark(match: re.Match[str]) -> str | None:
    """The decimal mark, if this number can be read in only one way."""
    digits = match["digits"]
    if match["exponent"] and _EITHER_WAY.fullmatch(digits):
        return digits[-4]
    marks = [mark for mark, shape in _SHAPES.items() if shape.fullmatch(digits)]
    return marks[0] if len(marks) == 1 else None


def _likely_mark(digits: str, style: NumberStyle, delimiter: str) -> str:
    if not _EITHER_WAY.fullmatch(digits):
        return "."  # a whole number
    mark = digits[-4]
    other = "," if mark == "." else "."
    # Spreadsheets separate cells by semicolons exactly where the decimal mark is a comma.
    customary = mark == "." or delimiter == ";"
    if style.decimal_marks == {mark} or (customary and not style.decimal_marks):
        return mark
    if style.decimal_marks == {other} and (style.groups_thousands or delimiter == mark):
        return other
    raise ValueError(both_readings(digits))


def both_readings(digits: str) -> str:
    whole, decimal = digits[:-4] + digits[-3:], digits.replace(",", ".")
    return f"could be {whole} or {decimal}. Write {whole} or {decimal}0"

"""Read numbers written with either decimal mark, thousands marks, percent signs or units."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from .units import CURRENCIES, is_unit, same_unit

_DIGITS = r"[.,]?[0-9](?:[0-9.,]|[ '’](?=[0-9]{3}))*"
_EXPONENT = r"[eE][+-]?[0-9]{1,3}"
_NUMBER = re.compile(
    rf"(?P<sign>[+-]?)(?:(?P<currency>[{CURRENCIES}]) ?)?(?P<digits>{_DIGITS})"
    rf"(?P<exponent>{_EXPONENT})? ?(?P<unit>.*)"
)
# The "± 0.3" of "4.2 ± 0.3 mg". The unit may stand before it, after it, or in both places.
_ERROR = re.compile(
    rf"(?P<before>.*?) ?\(?(?:±|\+/?-) ?{_DIGITS}(?:{_EXPONENT})?\)? ?(?P<after>.*)"
)
_FORMAT_SIGNS = ("", "%", *CURRENCIES)  # what a spreadsheet's number formats add
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234: about one, or a thousand?
_SHAPES = {
    ".": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[, '’][0-9]{3})+)(?:\.[0-9]*)?"),
    ",": re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:[. '’][0-9]{3})+)(?:,[0-9]+)?"),
}
# Most cells are like this, and need none of the slower work.
_PLAIN = re.compile(rf"-?(?!{_AMBIGUOUS.pattern}$)[0-9]{{1,20}}(\.[0-9]{{1,30}})?")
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
            elif _AMBIGUOUS.fullmatch(cell):
                continue
            elif (match := _match(cell)) and (mark := _evident_mark(match)):
                marks.add(mark)
                groups = groups or ("," if mark == "." else ".") in match["digits"]
        return cls(frozenset(marks), groups)


def is_number(cell: str) -> bool:
    """Whether the cell is a number in some style, with at most a percent or currency sign."""
    if _PLAIN.fullmatch(cell):
        return True
    match = _match(cell)
    return match is not None and _suffix(match) in _FORMAT_SIGNS


def suffix_of(cell: str) -> str:
    """The unit, currency or other text that goes with a number: "°C" for "20 °C"."""
    match = None if cell.replace(".", "").isdigit() else _match(cell)
    return _suffix(match) if match else ""


def unambiguous(number: str) -> str:
    """A number that has a decimal point, written so that "1.250" cannot pass for 1250."""
    return number + "0" if _AMBIGUOUS.fullmatch(number.lstrip("-")) else number


def may_be_thousands(cell: str, style: NumberStyle, delimiter: str) -> bool:
    """Whether "1.250" is read as about one only for want of any sign to the contrary."""
    return delimiter != "," and not style.decimal_marks and bool(_AMBIGUOUS.fullmatch(cell))


def parse_number(cell: str, style: NumberStyle, delimiter: str, unit: str = "") -> int | float:
    """The value of a cell in a column of `unit`: "85%" is 85. A ValueError gives cause and fix."""
    if plain := _PLAIN.fullmatch(cell):
        return float(cell) if plain[1] else int(cell)
    match = _match(cell)
    if not match:
        raise ValueError(
            "is not a number. Write only the number, as in -1.5; for a bound, the one that you "
            "would stand by, such as half the detection limit"
        )
    suffix = _suffix(match)
    if suffix and not (unit and same_unit(suffix, unit)):
        if unit and is_unit(suffix):
            raise ValueError(f"is in {suffix}, and the column is in {unit}. Convert it to {unit}")
        raise ValueError(
            f"is not a number, because of its {suffix[:20]!r}. Write it in full, as in -1500, "
            "in the same unit as the other cells, and put that unit in the heading"
        )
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
        # Raised and circled digits stay as they are, or 10² would turn into 102.
        cell = "".join(
            char if char.isdigit() and not char.isdecimal() else unicodedata.normalize("NFKC", char)
            for char in cell.replace("−", "-").replace("–", "-")
        )
    match = _NUMBER.fullmatch(cell.removeprefix("'"))
    if match and any(shape.fullmatch(match["digits"]) for shape in _SHAPES.values()):
        return match
    return None


def _suffix(match: re.Match[str]) -> str:
    suffix = match["unit"]
    error = _ERROR.fullmatch(suffix)
    if error and (not error["before"] or error["after"] in ("", "%", error["before"])):
        suffix = error["before"] or error["after"]
    return (match["currency"] or "") + suffix


def _evident_mark(match: re.Match[str]) -> str | None:
    """The decimal mark, if this number can be read in only one way."""
    digits = match["digits"]
    if match["exponent"] and _AMBIGUOUS.fullmatch(digits):
        return digits[-4]
    marks = [mark for mark, shape in _SHAPES.items() if shape.fullmatch(digits)]
    return marks[0] if len(marks) == 1 else None


def _likely_mark(digits: str, style: NumberStyle, delimiter: str) -> str:
    """The decimal mark of a number that could be read in either way, by its neighbours."""
    if not _AMBIGUOUS.fullmatch(digits):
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
    """The complaint about a number such as 1,234."""
    whole, decimal = digits[:-4] + digits[-3:], digits.replace(",", ".")
    return f"could be {whole} or {decimal}. Write {whole} or {decimal}0"

"""Read a number as a program prints it, with its error and its unit: "84.2 ± 0.3 %"."""

import re
from typing import NamedTuple

from ..tables.units import CURRENCIES, MAGNITUDE_LETTERS, conversion_factor, is_unit, same_unit

NUMBER = r"[+-]?(?:(?:\d++(?:\.\d*+)?|\.\d++)(?:e[+-]?\d+)?|(?:nan|inf(?:inity)?)\b)"

_MEASUREMENT = re.compile(
    rf"(?P<currency>[{CURRENCIES}]?)(?P<number>{NUMBER})"
    rf"(?: ?%(?= ?[±+]))?(?: ?(?:±|\+/?-) ?{NUMBER})?"
    r"(?:(?P<space> ?)(?P<word>(?:[%°‰]|[^\W\d])[\w%°/·^]*+))?",
    re.IGNORECASE,
)
# What shows that the number is not over: 1,5 or 163/200, 1:30, 1 234, 0.2 0.3, 2 x 10^3, 0.9 -> 0.2
_MORE_OF_IT = re.compile(
    r"[,.:/'_^-]\d|[⁰¹²³⁴-⁹]|[:|][^\w\s]|:(?! +\d+%\|)| \d++(?![%/:])| +[+-]?\d*\.\d"
    r"| *(?:[/x×*+–~]|-+>|=>|→|to|(?:out )?of|vs\.?) *[+-]?\.?\d|(?<=%) (?:CI|confidence)\b"
)
_NEXT_PART = re.compile(r"(?:,| and) [\d.]+ ?(\w+)\b(?!/)")  # of "1 min, 30 s"
# 1,250.5 and 1,250,000 have just one reading, and 1,250 has two.
_GROUPED = re.compile(r"^\D{0,2}[1-9]\d{0,2},\d{3}(?:(?:,\d{3})+(?!\d)|(?=\.\d))")
_MULTIPLIER = re.compile(r"k|bn|(?i:(?:thousand|[mb]illion)s?)|[千万亿].*")
_END_OF_FIELD = re.compile(r"""\s*(?:$|[,;|│()\[\]}"']|\.(?!\w)|- )|\t|  | [^\s:=]+ ?[:=]""")


class Measurement(NamedTuple):
    value: float
    unit: str = ""

    def in_unit(self, wanted: str) -> float | None:
        """The value in the wanted unit, or None if it cannot be converted."""
        if not wanted or not self.unit or same_unit(self.unit, wanted):
            return self.value
        factor = conversion_factor(self.unit, wanted)
        return factor and float(f"{self.value * factor:.15g}")  # 1.1 s is 1100 ms, with no dust


def read_measurement(text: str, unit: str = "") -> Measurement | None:
    """The measurement that `text` starts with, or None if any part of it is not understood.

    `unit` is the one that is expected, if any: it shows that "300K" is no 300,000.
    """
    text = _GROUPED.sub(lambda grouped: grouped[0].replace(",", ""), text)
    match = _MEASUREMENT.match(text)
    if not match:
        return None
    number, word, rest = match["number"], match["word"] or "", text[match.end() :]
    value = int(number) if re.fullmatch(r"[+-]?\d{1,15}", number) else float(number)
    is_expected = bool(unit and word) and same_unit(word, unit)
    if not is_expected and _MULTIPLIER.fullmatch(word):
        return None
    if word and not match["space"]:
        is_understood = (
            is_expected or word == "x" or (is_unit(word) and word not in MAGNITUDE_LETTERS)
        )
        if not is_understood:
            return None
    elif word and (re.match(" ?[:=]", rest) or not (is_unit(word) or _END_OF_FIELD.match(rest))):
        word, rest = "", text[match.start("space") :]  # the next name, or the rest of a sentence
    part = _NEXT_PART.match(rest) if word else None
    goes_on = _MORE_OF_IT.match(text, len(text) - len(rest))
    if goes_on or (part and (conversion_factor(word, part[1]) or 0) > 1):
        return None
    return Measurement(value, word or match["currency"] or ("%" if "%" in match[0] else ""))

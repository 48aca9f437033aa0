"""Read a number as a program prints it, with its error and its unit: "84.2 ± 0.3 %"."""

import re
from typing import NamedTuple

from ..tables.units import CURRENCIES, MAGNITUDE_LETTERS, conversion_factor, is_unit, same_unit

NUMBER = r"[+-]?(?:(?:\d++(?:\.\d*+)?|\.\d++)(?:e[+-]?\d+)?|(?:nan|inf(?:inity)?)\b)"
BARE_NUMBER = re.compile(rf"({NUMBER}) ?%?", re.IGNORECASE)

_MEASUREMENT = re.compile(
    rf"(?P<currency>[{CURRENCIES}]?)(?P<number>{NUMBER})"
    rf"(?: ?%(?= ?[±+]))?(?: ?(?:±|\+/?-) ?{NUMBER})?"
    r"(?:(?P<space> ?)(?P<word>(?:[%°‰]|[^\W\d])[\w%°/·^]*+))?",
    re.IGNORECASE,
)
# What shows that a number is not over: 1,5 or 163/200, 1:30, 10⁵, 2 x 10^3.
_MORE_OF_IT = re.compile(r"[,.:/'_^-]\d|[⁰¹²³⁴-⁹]| *[/x×*+] *\.?\d")
_IN_PARTS = re.compile(r"\d{1,3} \d{3}\b|\d+ ?(?P<large>[a-z]+),? [\d.]+ ?(?P<small>[a-z]+)\b(?!/)")
# 1,250.5 and 1,250,000 have just one reading, and 1,250 has two.
_GROUPED = re.compile(r"^\D{0,2}[1-9]\d{0,2},\d{3}(?:(?:,\d{3})+(?!\d)|(?=\.\d))")
_END_OF_FIELD = re.compile(r"""\s*(?:$|[,;|│()\[\]}"']|\.(?!\w)|- )|\t|  | [^\s:=]+ ?[:=]""")


class Measurement(NamedTuple):
    """A number, and the unit that came with it."""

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
    if not match or _is_in_parts(text):
        return None
    number, word, end = match["number"], match["word"] or "", match.end()
    is_expected = bool(unit and word) and same_unit(word, unit)
    if word and not match["space"]:
        if not (is_expected or word == "x" or (is_unit(word) and word not in MAGNITUDE_LETTERS)):
            return None
    elif word and not _is_the_unit(word, text[end:], is_expected):
        word, end = "", match.start("space")
    if _MORE_OF_IT.match(text, end):
        return None
    value = int(number) if re.fullmatch(r"[+-]?\d{1,15}", number) else float(number)
    return Measurement(value, word or match["currency"] or ("%" if "%" in match[0] else ""))


def _is_the_unit(word: str, rest: str, is_expected: bool) -> bool:
    """Whether the word after a number is its unit, and not the next name or more of a sentence."""
    is_a_name = re.match(" ?[:=]", rest)
    return not is_a_name and bool(is_expected or is_unit(word) or _END_OF_FIELD.match(rest))


def _is_in_parts(text: str) -> bool:
    """Whether the text starts with one number in two parts, as "1 250" and "1 min, 30 s" do."""
    parts = _IN_PARTS.match(text)
    if not parts or not parts["large"]:
        return parts is not None
    return (conversion_factor(parts["large"], parts["small"]) or 0) > 1

"""Tell which name a column heading means: "Temperature (°C)" is `temperature`, in °C."""

import re
import unicodedata

_UNIT_PATTERNS = (
    re.compile(r"(?P<name>.+?)[(\[](?P<unit>.*)[)\]]"),  # time (min), time [min]
    re.compile(r"(?P<name>.+?)(?:/|,| in )(?P<unit>.+)"),  # time / min, time in min
    re.compile(r"(?P<name>.+?)(?P<unit>%|°[CF])"),
    re.compile(r"(?P<unit>%)(?P<name>.+)"),
)
_LAST_WORD = re.compile(r"(?P<name>.+)[ _](?P<unit>[^ _]+)")
_MAX_HEADING_CHARS = 200

# Each group lists the spellings of one unit. Nothing is converted: this only catches a mismatch.
# "oc" is how "ºC", typed with the ordinal sign, is normalised.
_SPELLINGS = """
    c °c oc degc celsius | f °f degf fahrenheit | k kelvin | % pct percent
    ms | s sec secs seconds | min mins minutes | h hr hrs hour hours | d day days
    pa | kpa | mpa | mbar | bar | atm | psi | torr | rpm
    μg ug | mg | g | kg | μl ul | ml | l | μmol umol | mmol | mol | nm | μm um | mm | cm | m
"""
_UNITS = {
    spelling: group.split()[0]
    for group in re.split(r"[|\n]", _SPELLINGS)
    for spelling in group.split()
}


def tidy(text: str) -> str:
    """One spelling for texts that look alike: "é" as one character, and plain spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def fold(text: str) -> str:
    """The text without its case, width, accents' composition and spacing."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def name_key(name: str) -> str:
    """Equal for "reaction_time", "Reaction Time" and "reactionTime"."""
    return re.sub(r"[_\-()\[\]°\u200b\ufeff]", "", fold(name))


def undecorated(heading: str) -> str:
    """On one line, without a comment's "#", a footnote's "*" or a last ":"."""
    heading = unicodedata.normalize("NFKC", heading[:_MAX_HEADING_CHARS])
    return " ".join(heading.split()).lstrip("# ").rstrip("*: ")


def split_unit(heading: str) -> list[tuple[str, str]]:
    """Each way to read the heading as a name followed by a unit."""
    heading = undecorated(heading)
    matches = [pattern.fullmatch(heading) for pattern in _UNIT_PATTERNS]
    last_word = _LAST_WORD.fullmatch(heading)
    if last_word and is_unit(last_word["unit"]):
        matches.append(last_word)
    return [(match["name"].strip(), match["unit"].strip()) for match in matches if match]


def is_unit(text: str) -> bool:
    return fold(text) in _UNITS


def same_unit(first: str, second: str) -> bool:
    first, second = fold(first), fold(second)
    return _UNITS.get(first, first) == _UNITS.get(second, second)


def units_clash(first: str, second: str) -> bool:
    """Whether both are known units, and different ones. "(set point)" clashes with nothing."""
    return is_unit(first) and is_unit(second) and not same_unit(first, second)

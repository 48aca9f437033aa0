"""Tell which name a column heading means: "Temperature (°C)" is `temperature`, in °C."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from .units import conversion_factor, is_unit

_UNIT_PATTERNS = (
    re.compile(r"(?P<name>.+?)[(\[](?P<unit>.*)[)\]]"),  # time (min), time [min]
    re.compile(r"(?P<name>.+?[)\]].*?) [(\[](?P<unit>.*)[)\]]"),  # Pd(OAc)2 (mol%)
    re.compile(r"(?P<name>.+?)(?:/|,| in )(?P<unit>.+)"),  # time / min, time in min
    re.compile(r"(?P<name>.+?)(?P<unit>%|°[CF])"),
    re.compile(r"(?P<unit>%)(?P<name>.+)"),
)
_LAST_WORD = re.compile(r"(?P<name>.+)[ _](?P<unit>[^ _]+)")
_MAX_HEADING_CHARS = 200


def tidy(text: str) -> str:
    """The text in one spelling for all that look alike: "é" as one character, and plain spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def fold(text: str) -> str:
    """The text without its case, width, accents' composition and spacing."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A key that is equal for "reaction_time", "Reaction Time" and "reactionTime"."""
    return re.sub(r"[_\-()\[\]°\u200b\ufeff]", "", fold(name))


def means(heading: str, name: str, unit: str, other_headings: Iterable[str]) -> bool:
    """Whether the heading is the name, alone or with a unit: one that we know, or `unit`.

    Anything else makes it another quantity: "Yield (SD)", or "Yield (min)" beside a "Yield (max)".
    """
    twin, is_min = re.subn(r"min(?=\W*$)", "max", heading.casefold())
    if is_min and twin in map(str.casefold, other_headings):
        return False
    return any(
        name_key(bare) == name_key(name)
        and (not beside.strip("-–—") or is_unit(beside) or conversion_factor(beside, unit) == 1)
        for bare, beside in split_unit(heading)
    )


@lru_cache(maxsize=4096)
def split_unit(heading: str) -> list[tuple[str, str]]:
    """Each way to read the heading as a name and what may be a unit. The last has no unit.

    A comment's "#", a footnote's "*" and a last ":" are no part of either.
    """
    heading = unicodedata.normalize("NFKC", heading[:_MAX_HEADING_CHARS])
    heading = " ".join(heading.split()).lstrip("# ").rstrip("*: ")
    matches = [pattern.fullmatch(heading) for pattern in _UNIT_PATTERNS]
    last_word = _LAST_WORD.fullmatch(heading)
    if last_word and _is_plainly_a_unit(last_word["unit"]):
        matches.append(last_word)
    splits = [(match["name"].strip(), match["unit"].strip()) for match in matches if match]
    return [*splits, (heading, "")]


def _is_plainly_a_unit(word: str) -> bool:
    """The last word of "time_min" is one. That of "Solvent A" or "yield_n" tells columns apart."""
    return is_unit(word) and (len(word) > 1 or word.lower() in "cfkshdglm%")

"""Units of measurement: whether two spellings mean one unit, and how many of one make another."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

# After a number these may mean thousands, millions or billions, and not kelvin, molar or bytes.
MAGNITUDE_LETTERS = ("k", "K", "M", "G", "B", "T")
CURRENCIES = "$€£¥"

_PREFIXES = {"p": 1e-12, "n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "k": 1e3}
_PREFIXES |= {"M": 1e6, "G": 1e9, "T": 1e12}
# The prefixes that each base unit is used with. Nobody means megalitres by "ML".
_PREFIXED_UNITS = {
    "pnμumck": ("s", "g", "L", "l", "m", "mol", "M", "bar"),
    "kMGT": ("Pa", "Hz", "B", "bps", "Ω"),
    "nμumkMG": ("W", "Wh", "J", "V", "A", "N", "S", "eV", "cal"),
}

# Each line gives the size of a unit in its base unit, and then its spellings.
# "oC" is what "ºC", typed with the ordinal sign, is normalised to.
_OTHER_UNITS = """
    1e-3 s: msec millis millisecond
    1e-6 s: usec microsecond
    1 s: sec second
    60 s: min minute
    3600 s: h hr hour
    86400 s: d day
    604800 s: week
    1 g: gram
    0.1 m: dm
    1e-3 L: cc
    1 B: byte
    1e3 B: KB
    1024 B: KiB
    1048576 B: MiB
    1073741824 B: GiB
    1 °C: °C C oC degC celsius
    1 °F: °F F oF degF fahrenheit
    1 K: K kelvin
    1 %: % pct percent
    1 mol%: mol% mol.%
    1 wt%: wt% wt.%
    1 vol%: vol% vol.%
    1 equiv: equiv eq equivalent
    1 $: $ USD
    1 €: € EUR
    1 £: £ GBP
    1 ¥: ¥ JPY CNY
"""
# So that mL is cm³, and M is mol/dm³.
_DERIVED = {"L": (1e-3, (("m", 3),)), "M": (1e3, (("mol", 1), ("m", -3)))}
_STAND_ALONE = "atm psi torr mmHg rpm ppm ppb dB Å ° ‰ lb oz ha IU sccm cP Da kDa Ah mAh a.u fps"

# One factor of a unit, as "/cm2" or "/100 g" is. The 2 of "day2" is no power.
_FACTOR = re.compile(
    r"(?P<per>/(?:(?<=./)(?P<amount>10{1,3}) ?)?)?"
    r"(?P<symbol>[^/·*^\s\d-]+)\^?(?P<power>-\d|(?<=[ms^])[2-4])?[·*\s]*"
)


class _Unit(NamedTuple):
    """A unit taken apart: mL/min is 1e-6/60 of m³ s⁻¹."""

    size: float
    bases: tuple[tuple[str, int], ...]  # each with its power
    known: bool  # whether any part of it is in our tables


def is_unit(text: str) -> bool:
    """Whether this is a unit that we know, or is built on one, as "req/s" is."""
    return _parse(text).known


def same_unit(first: str, second: str) -> bool:
    """True for "mL/min" and "ml min-1", or "g/L" and "mg/mL". A plain "%" fits "mol%" too."""
    if "%" in (first, second) and first.endswith("%") and second.endswith("%"):
        return True
    return math.isclose(conversion_factor(first, second) or 0, 1)


def conversion_factor(unit: str, wanted: str) -> float | None:
    """What to multiply a number in `unit` by to have it in `wanted`, if that is known."""
    old, new = _parse(unit), _parse(wanted)
    return old.size / new.size if old.bases == new.bases else None


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Unit:
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("⋅", "·").strip(" .")
    text = re.sub(r" per | ?/ ?", "/", re.sub(r"(?<=°) |(?<=deg) | (?=%)", "", text))
    text = re.sub(r"^1(?=/)", "", text)
    factors = list(_FACTOR.finditer(text))
    if "".join(factor[0] for factor in factors) != text:
        return _Unit(1, ((text.casefold(), 1),), known=False)
    size, known = 1.0, []
    bases: list[tuple[str, int]] = []
    for factor in factors:
        symbol, power = factor["symbol"], int(factor["power"] or 1) * (-1 if factor["per"] else 1)
        found = _look_up(symbol)
        scale, base = found or (1, symbol.casefold().removesuffix("s"))
        base_size, parts = _DERIVED.get(base, (1, ((base, 1),)))
        size *= (scale * base_size) ** power / int(factor["amount"] or 1)
        bases += [(part, exponent * power) for part, exponent in parts]
        known.append(found is not None)
    # Words side by side, as in "second try" or "SD, mg/L", are a unit only if each of them is one.
    is_known = any(known) and (all(known) or ("/" in text and not re.search("[ ,;]", text)))
    return _Unit(size, tuple(sorted(bases)), is_known)


def _look_up(symbol: str) -> tuple[float, str] | None:
    """The symbol's size and base. Case tells mM from mm, and is ignored where it tells nothing."""
    exact, any_case = _symbols()
    lower = symbol.casefold()
    singular = lower.removesuffix("s") if len(lower) > 2 else lower
    return exact.get(symbol) or any_case.get(lower) or any_case.get(singular)


@lru_cache(maxsize=1)
def _symbols() -> tuple[dict[str, tuple[float, str]], dict[str, tuple[float, str]]]:
    """Every spelling that we know, as it is written and in lower case."""
    exact = {symbol: (1.0, symbol) for symbol in _STAND_ALONE.split()}
    for line in _OTHER_UNITS.strip().splitlines():
        size, base, *spellings = line.replace(":", "").split()
        exact |= dict.fromkeys(spellings, (float(size), base))
    for prefixes, symbols in _PREFIXED_UNITS.items():
        for symbol in symbols:
            base = "L" if symbol == "l" else symbol
            exact[symbol] = (1.0, base)
            exact |= {prefix + symbol: (_PREFIXES[prefix], base) for prefix in prefixes}
    any_case: dict[str, tuple[float, str]] = {}
    for symbol, meaning in exact.items():
        any_case.setdefault(symbol.casefold(), meaning)
    del any_case["n"]  # a count, and no newton
    exact["mPa"] = (1e-3, "Pa")  # only as written: "mpa" is a careless MPa
    exact["Mg"] = (1e6, "g")  # a tonne, as in crop yields
    return exact, any_case

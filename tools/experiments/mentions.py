"""What one printed line says about one metric: the numbers that could be its value, and its shape.

A line's *shape* is its words, less numbers, units, bar glyphs and the trial's own settings. Lines
of one shape are one quantity over time. Nothing here knows what a word means, so a log reads the
same in any language.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from ...engine.plain import is_plain_number
from ..tables.headings import name_key
from ..tables.units import CURRENCIES, is_unit, same_unit
from .measurement import NUMBER, Measurement, read_measurement
from .metric import Metric
from .redaction import without_secrets

# A number with whatever clings to it, readable or not: 0.25, 26ms/step, 163/200, 12:00:01.
NUMERAL = re.compile(
    rf"(?<![a-z0-9_.@/])(?<![a-z0-9]-)[{CURRENCIES}]?{NUMBER}(?:[,.:/'^-]\d+|[\w%°]|/[^\W\d])*+"
    rf"(?: ?(?:±|\+/?-) ?{NUMBER})?",
    re.IGNORECASE,
)
# What `logging` puts before a message: the time, and the level with the logger's name.
_LOG_PREFIX = re.compile(
    r"(?:\[?\d+[:/-]\d+[:/-]\d[\d:.,/TZ +-]*+\]?[ |-]*+)?"
    r"(?:(?:\[?[\w.]+\]?[ :-]++)??\[?(?:DEBUG|INFO|WARNING)\b\]?"
    r"(?::[\w.]+:|[ |-]++[\w.:]+ [|-] )?[ :|-]*+)?"
)

_NEARBY_CHARS = 300  # so that a huge line takes linear time
_MAX_SHAPE_CHARS = 2_000
_MAX_MENTIONS = 20

_BAR = re.compile(r"\d%\||[━█]|\[[=>.]{5,}\]|^\d+/\d+ - ")
_REMARK = re.compile(r" ?(?:[(\[](?P<text>[^()\[\]\d][^()\[\]]{0,40})[)\]]|/?(?P<percent>%))")
_SIGN = re.compile(r"[:=]|->|[→≈]")
_NEXT_FIELD = re.compile(r"[,;|│] | - |[:=][\s\"']*+(?!nan\b|inf\b)(?P<text>[^\W\d]\S*)", re.I)
_AT_ONCE = re.compile(r"(?: ?[^\W\d][\w/]*+| ?%)?(?:[\s(\[,;|│~–→]|-*>|=>|- )+")
_WORD = re.compile(r"[^\W\d]\w*(?:[@-]\d+\b)?")
_AFTER_NUMBER = re.compile(r"(?<=#) (?![A-Z]\b)([^\s\d,;:=|()\[\]]++)(?! ?[:=])")  # not "G loss"
_VARYING = re.compile(
    r"(?<!\S)(?=\S{0,200}\d)\S{0,200}\w(?:/|\\|\.[a-z])[^\s:=]*(?!\S)|\b\w*\d[a-z]\w*"
)


class Candidate(NamedTuple):
    """A number that could be the metric's. It has no measurement if it cannot be read whole."""

    start: int
    measurement: Measurement | None


class Mention(NamedTuple):
    """One line that names the metric."""

    line: str
    heading: str  # the line above it, if it is plain and that is a heading
    shape: str
    candidates: list[Candidate]
    is_clear: bool = True  # there is no doubt which number belongs to the name
    is_plain: bool = False  # it is only `name: number`, or a JSON object
    is_sentence: bool = False  # several words and no `:` or `=` lie between name and number

    @property
    def is_bar(self) -> bool:
        return _BAR.search(self.line) is not None

    @property
    def has_a_number(self) -> bool:
        """False for `loss: None`, and for the setting `loss="hinge"`."""
        return any(NUMERAL.match(self.line, each.start) for each in self.candidates)


class MetricName:
    """Finds one metric in a line, in any case and spacing: `val_loss` is also "Val Loss"."""

    def __init__(self, name: str, metrics: Mapping[str, Metric], settings: Iterable[Any]) -> None:
        self.name, self.unit = name, metrics[name].unit
        has_twin = [name_key(other) for other in metrics].count(name_key(name)) > 1  # T and t
        spelling = re.escape(name) if has_twin else _any_spelling(name)
        # Joined to anything else, it is part of another name: val_loss, eval/loss, loss@5.
        whole = r"(?<![\w/@])(?<!\w[.-])(?:{})(?![\w@]|/(?!%)|[.-]\w)"
        self.anywhere, self.whole = re.compile(spelling), re.compile(whole.format(spelling))
        longer = [each for each in metrics if len(each) > len(name) and self.anywhere.search(each)]
        self._longer_names = re.compile(whole.format("|".join(map(_any_spelling, longer)) or "$^"))
        texts = " ".join(str(each) for each in settings if not is_plain_number(each))
        self.settings = set(_WORD.findall(texts.casefold())) - set(_WORD.findall(name.casefold()))

    def mention(self, line: str, heading: str = "") -> Mention | None:
        """What the line says, or None if it gives the name no value."""
        masked = self._longer_names.sub(lambda other: "_" * len(other[0]), line)
        places = list(islice(self.whole.finditer(masked), _MAX_MENTIONS))
        body = line[prefix_length(line) :]
        is_object = body.startswith(('{"', "{'", '{ "')) and body.endswith("}")
        if keys := [each for each in places if re.match(r"[\"']: ?", line[each.end() :][:3])]:
            depths = [line.count("{", 0, key.end()) - line.count("}", 0, key.end()) for key in keys]
            places = [key for key, depth in zip(keys, depths, strict=True) if depth == min(depths)]
        found = [each for place in places if (each := self._at(line, place))]
        found = [each for each in found if each.has_a_number] or found
        if not found:
            return None
        # The same value twice, as in "0.5 (0.5)", is still two places: they may differ next time.
        candidates = list(dict.fromkeys(each for one in found for each in one.candidates))
        is_plain = is_object or found[0].is_plain
        heading = heading if is_plain else ""
        text = line if found[0].has_a_number else _without_word(line, candidates[0].start)
        return Mention(
            line,
            heading,
            " ".join(self._words(heading) + self._words(text)),
            candidates,
            is_clear=len(candidates) == 1 and found[0].is_clear,
            is_plain=is_plain,
            is_sentence=all(each.is_sentence for each in found),
        )

    def _at(self, line: str, place: re.Match[str]) -> Mention | None:
        """What follows one occurrence of the name. Its shape is left to the caller."""
        remark = _REMARK.match(line, place.end())
        unit = (remark["text"] or remark["percent"]).strip() if remark else ""
        # One letter in brackets may be an index, as in loss(D).
        if not ((is_unit(unit) and (len(unit) > 1 or unit in "s%")) or same_unit(unit, self.unit)):
            unit = ""
        start = remark.end() if remark else place.end()
        numerals = list(NUMERAL.finditer(line, start, start + _NEARBY_CHARS))
        gap = line[start : numerals[0].start() if numerals else start + _NEARBY_CHARS]
        words, is_signed = len(_WORD.findall(gap)), _SIGN.search(gap) is not None
        before = [] if is_signed else _numeral_before(line, place.start())
        is_alone = not line[prefix_length(line) : place.start()].strip("\"'* \t")

        if re.match(r"\s*[|│]", gap) and not is_signed and not before:  # a table's row
            return self._with(line, numerals, unit) if numerals else None
        next_field = _NEXT_FIELD.search(line, start, start + _NEARBY_CHARS)
        if next_field and next_field.start() < start + len(gap) and (words or not numerals):
            if next_field["text"] and not _WORD.search(line, start, next_field.start()):
                word = Candidate(next_field.start("text"), None)
                return Mention(line, "", "", [word], is_plain=is_alone)
            numerals = []
        if not numerals:
            return self._with(line, before, unit)._replace(is_clear=False) if before else None
        if words:
            end = next_field.start() if next_field else len(line)
            found = self._with(line, before + [n for n in numerals if n.start() < end], unit)
            is_sentence = words > 1 and not is_signed
            return found._replace(is_clear=not is_sentence, is_sentence=is_sentence)
        run = self._run_of(line, numerals)
        if before and re.search(r"[^\W\d]\W*$", line[-_NEARBY_CHARS:]):  # 1730 ns/op 96 B/op
            return self._with(line, before + run, unit)
        rest = line[run[0].end() :].strip("\"'*,. ")
        only_units = (not remark or unit) and (not rest or is_unit(rest) or rest == self.unit)
        return self._with(line, run, unit)._replace(
            is_plain=bool(is_alone and is_signed and only_units)
        )

    def _run_of(self, line: str, numerals: list[re.Match[str]]) -> list[re.Match[str]]:
        """The first number, and those of its kind that follow at once: "3.75 (21.24)"."""
        run, first = numerals[:1], self._read(line, numerals[0].start())
        for numeral in numerals[1:] if first or not run[0][0].isdigit() else ():  # not "1 250"
            other = self._read(line, numeral.start())
            gap = _AT_ONCE.fullmatch(line, run[-1].end(), numeral.start())
            word = gap[0].strip(" \t([,;|│") if gap else ""
            if not gap or not other or (word[:1].isalpha() and not (first and first.unit == word)):
                break
            is_a_count = re.match(r" [^\W\d]", line[numeral.end() :][:2]) and not other.unit
            same_kind = first is None or (
                bool(first.unit) == bool(other.unit) and other.in_unit(first.unit) is not None
            )
            if not same_kind or (is_a_count and isinstance(other.value, int)):
                break
            run.append(numeral)
        return run

    def _with(self, line: str, numerals: list[re.Match[str]], unit: str) -> Mention:
        candidates = [
            Candidate(each.start(), self._read(line, each.start(), unit)) for each in numerals
        ]
        return Mention(line, "", "", candidates)

    def _read(self, line: str, start: int, unit: str = "") -> Measurement | None:
        found = read_measurement(line[start : start + _NEARBY_CHARS], self.unit)
        return found and Measurement(found.value, found.unit or unit)

    def _words(self, line: str) -> list[str]:
        """The words that make a line's shape."""
        text = self.whole.sub(" \0 ", without_secrets(line)[:_MAX_SHAPE_CHARS])
        if _BAR.search(text):  # its other fields come and go
            text = re.sub(r"(?<![\w/])[\w/]++(?= ?[:=] ?(?:[+-]?\d|nan)(?!\d*%\|))", "", text)
        text = NUMERAL.sub("#", _VARYING.sub("", text)).replace("\0", self.name)
        text = _AFTER_NUMBER.sub(lambda word: "" if is_unit(word[1]) else word[0], text)
        return [word for word in _WORD.findall(text.casefold()) if word not in self.settings]


def _any_spelling(name: str) -> str:
    letters = ["[2²]" if each in "2²" else re.escape(each) for each in name if each not in " _-"]
    return f"(?i:{'[ _-]?'.join(letters)})" if letters else re.escape(name)


def prefix_length(line: str) -> int:
    """How much of the line is what `logging` puts before a message."""
    prefix = _LOG_PREFIX.match(line)
    return prefix.end() if prefix else 0


def _numeral_before(line: str, end: int) -> list[re.Match[str]]:
    """The number that stands just before a name, if there is one."""
    numerals = NUMERAL.finditer(line, max(end - _NEARBY_CHARS, prefix_length(line)), end)
    return [each for each in numerals if line[each.end() : end] == " "]


def _without_word(line: str, start: int) -> str:
    return line[:start] + re.sub(r"^\S+", "", line[start:])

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
    r"(?:(?:\[?[\w.]+[\] :-]++)??\[?(?:DEBUG|INFO|WARNING)\b\]?"
    r"(?::[\w.]+:|[ |-]++[\w.:]+ [|-] | ++\[?[\w.]+:\d+\])?[ :|-]*+)?"
)
HASH = r"\b[0-9a-f]{7,}+(?:-[0-9a-f]{4,}+)*+\b"  # or a UUID

_NEARBY_CHARS = 300  # so that a huge line takes linear time
_MAX_SHAPE_CHARS = 2_000
_MAX_MENTIONS = 20

_WORD = re.compile(r"[^\W\d]\w*(?:[@-]\d+\b)?")  # digits may belong to it: f1, top-5
_BAR = re.compile(r"\d%\||[━█]|\[[=>.]{5,}\]|^\d+/\d+ - ")  # as tqdm and Keras draw one
_BAR_START = re.compile(r"\d{1,3}%\|[^|]*\| *\d")
_BAR_FIELD = re.compile(r"(?<![\w/])[\w/]++(?= ?[:=] ?(?:[+-]?\d|nan)(?!\d*%\|))|\?\S*")
_REMARK = re.compile(r" ?(?:[(\[](?P<text>[^()\[\]\d][^()\[\]]{0,40})[)\]]|/?(?P<percent>%))")
_SIGN = re.compile(r"[:=]|->|[→≈]")
_ASSIGNMENT = re.compile(r"""["']?\s*[:=][\s"']*""")
# A field ends at punctuation, or at a sign with a word after it.
_END_OF_FIELD = re.compile(r"[,;|│] | - |[:=][\s\"']*+(?!nan\b|inf\b)[^\W\d]", re.I)
_ONLY_MARKS = re.compile(r"(?:[\s(\[,;|│~–→…]|-*>|=>|- )+")
_WORD_AFTER_NUMBER = re.compile(r"(?<=#) (?![A-Z]\b)([^\s\d,;:=|()\[\]]++)(?! ?[:=])")  # not "G"
# A part of a path that has digits, or an id. These differ from line to line, as numbers do.
_SERIAL = re.compile(r"(?<=[/\\])[\w-]*\d[\w-]*|\b\w*\d(?:[a-z]\w*|(?=[/\\]|\.[a-z]))")
# A number as a whole, with any commas in it: a pattern's group may catch just a part.
_WHOLE_NUMBER = re.compile(
    rf"(?:(?<![\w.])[+-])?(?:(?<!\d,)\d++(?:(?:,\d{{3}})++(?:\.\d++)?|,\d++)(?![.,]?\d)|(?![+-]){NUMBER})",
    re.IGNORECASE,
)


class PrintedNumber(NamedTuple):
    """A number that could be the metric's. It has no measurement if it cannot be read whole."""

    start: int
    measurement: Measurement | None


class Mention(NamedTuple):
    """One line that names the metric."""

    line: str
    candidates: list[PrintedNumber]
    shape: str = ""
    heading: str = ""  # of a plain line, or of one that is indented under a numbered title
    is_clear: bool = True  # there is no doubt which number belongs to the name
    is_plain: bool = False  # it is only `name: number`, or a JSON object
    is_sentence: bool = False  # words, and no `:` or `=`, lie between name and number

    @property
    def has_a_number(self) -> bool:
        """False for `loss:` alone, for `loss: None`, and for the setting `loss="hinge"`."""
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
        found = [each for place in self._places(line) if (each := self._at(line, place)).candidates]
        found = [each for each in found if each.has_a_number] or found
        if not found:
            return None
        # The same value twice, as in "0.5 (0.5)", is two candidates: next time they may differ.
        candidates = list(dict.fromkeys(each for one in found for each in one.candidates))
        message = without_log_prefix(line)
        is_object = message.startswith(('{"', "{'", '{ "')) and message.endswith("}")
        is_plain = is_object or found[0].is_plain
        heading, start = heading if is_plain or "\n" in heading else "", candidates[0].start
        # `loss: None` has the shape of `loss: 0.3`.
        text = line if found[0].has_a_number else line[:start] + line[start:].partition(" ")[2]
        shape = " ".join(self._words(heading) + self._words(text))
        is_clear = len(candidates) == 1 and found[0].is_clear
        is_sentence = all(each.is_sentence for each in found)
        return Mention(line, candidates, shape, heading, is_clear, is_plain, is_sentence)

    def _places(self, line: str) -> list[re.Match[str]]:
        """Where the name stands, outside another metric's. In JSON, the outermost keys count."""
        masked = self._longer_names.sub(lambda other: "_" * len(other[0]), line)
        places = list(islice(self.whole.finditer(masked), _MAX_MENTIONS))
        depths = {
            place: line.count("{", 0, place.end()) - line.count("}", 0, place.end())
            for place in places
            if line.startswith(('":', "':"), place.end())
        }
        return [key for key, depth in depths.items() if depth == min(depths.values())] or places

    def _at(self, line: str, name: re.Match[str]) -> Mention:
        """The candidates at one place of the name. It depends on the gap up to the next number."""
        remark = _REMARK.match(line, name.end())
        unit, start = self._unit_in(remark), (remark or name).end()
        bar = _BAR_START.search(line, start, start + _NEARBY_CHARS)  # its numbers are its own
        stop = bar.start() if bar else start + _NEARBY_CHARS
        after = list(NUMERAL.finditer(line, start, stop))
        gap = line[start : after[0].start() if after else stop]
        words, has_sign = len(_WORD.findall(gap)), _SIGN.search(gap) is not None
        before = [] if has_sign else _numeral_before(line, name.start())
        starts_the_line = not without_log_prefix(line[: name.start()]).strip("\"'* \t")
        end = _END_OF_FIELD.search(line, start, start + _NEARBY_CHARS)
        in_field = [each for each in after if not end or each.start() < end.start()]

        def among(numerals: list[re.Match[str]], **traits: Any) -> Mention:
            return Mention(line, [self._read(line, each, unit) for each in numerals], **traits)

        if re.match(r"\s*[|│]", gap) and not (has_sign or before):  # | loss | 2 | 0.61 |
            return among(after)
        if not in_field and (sign := _ASSIGNMENT.match(gap)) and not (bar or "|" in gap):
            return Mention(
                line, [PrintedNumber(start + sign.end(), None)], is_plain=starts_the_line
            )
        if not (in_field if words else after):  # reached 0.81 accuracy
            return among(before, is_clear=False)
        if "{" in gap or (not in_field and not starts_the_line and re.match("[,;] ", gap)):
            return among(after, is_clear=False)  # "loss": {"n": 200}, or from the loss; 1.5 times
        if words:  # loss on the holdout: 0.3, or loss came down to 0.3, or loss on 100 images
            is_sentence = not has_sign or (words > 2 and ". " in gap)
            if is_sentence and (words > 1 or self._counts_something(line, after[0])):
                return among(before + after, is_clear=False, is_sentence=True)
            return among(before + in_field, is_sentence=is_sentence)
        if before and re.search(r"[^\W\d]\W*$", line[-_NEARBY_CHARS:]):  # 1730 ns/op 96 B/op
            return among(before + self._in_a_row(line, after))
        rest = line[after[0].end() :].strip("\"'*,. ")
        only_units = (unit or not remark) and (rest in ("", self.unit) or is_unit(rest))
        is_plain = bool(starts_the_line and has_sign and only_units)
        return among(self._in_a_row(line, after), is_plain=is_plain)

    def _counts_something(self, line: str, numeral: re.Match[str]) -> bool:
        """Whether a word that is no unit follows the number, as in "100 images"."""
        found = self._read(line, numeral).measurement
        return bool(found and found.unit not in ("", self.unit) and not is_unit(found.unit))

    def _unit_in(self, remark: re.Match[str] | None) -> str:
        """The unit in "time (ms)". One letter may be an index instead, as in loss(D)."""
        text = (remark["text"] or remark["percent"]).strip() if remark else ""
        is_known = is_unit(text) and (len(text) > 1 or text in "s%")
        return text if is_known or same_unit(text, self.unit) else ""

    def _in_a_row(self, line: str, numerals: list[re.Match[str]]) -> list[re.Match[str]]:
        """The first number, and those of its kind that follow it at once: "3.75 (21.24)"."""
        row, first = numerals[:1], self._read(line, numerals[0]).measurement
        if first is None and row[0][0].isdigit():  # "1 250" is not two numbers
            return row
        unit = first.unit if first else ""
        for numeral in numerals[1:]:
            other = self._read(line, numeral).measurement
            gap = line[row[-1].end() : numeral.start()].removeprefix(f" {unit}" if unit else "")
            if not other or not _ONLY_MARKS.fullmatch(gap):
                break
            is_a_count = re.match(r"\d+ [^\W\d]", line[numeral.start() :][:20]) and not other.unit
            is_alike = bool(unit) == bool(other.unit) and other.in_unit(unit) is not None
            if is_a_count or (first and not is_alike):  # "0.25 (5 runs, 3 s)"
                break
            row.append(numeral)
        return row

    def _read(self, line: str, numeral: re.Match[str], unit: str = "") -> PrintedNumber:
        start = numeral.start()
        if line[max(start - 2, 0) : start].rstrip().endswith(("<", "≤", "≥")):  # only a bound
            return PrintedNumber(start, None)
        found = read_measurement(line[start : start + _NEARBY_CHARS], self.unit)
        return PrintedNumber(start, found and Measurement(found.value, found.unit or unit))

    def _words(self, line: str) -> list[str]:
        """The words that make a line's shape."""
        text = re.sub(HASH, "0", without_secrets(line)[:_MAX_SHAPE_CHARS])
        text = self.whole.sub(" \0 ", text)  # sets the name aside
        if _BAR.search(text):
            text = _BAR_FIELD.sub("", text)  # a bar's other fields come and go
        text = _SERIAL.sub("", NUMERAL.sub("#", text)).replace("\0", self.name)
        text = _WORD_AFTER_NUMBER.sub(lambda word: "" if is_unit(word[1]) else word[0], text)
        return [word for word in _WORD.findall(text.casefold()) if word not in self.settings]


def last_match(pattern: re.Pattern[str], line: str, heading: str) -> re.Match[str] | None:
    """A pattern's last match in a line. One that has a `\\n` sees the line's heading too."""
    text = f"{heading}\n{line}" if r"\n" in pattern.pattern.replace(r"[^\n", "") else line
    return [*pattern.finditer(text)][-1] if pattern.search(text) else None


def read_match(match: re.Match[str], unit: str) -> PrintedNumber:
    """The number that a pattern's group points to, whole and with its unit."""
    text, (start, end) = match.string, match.span(1 if match.re.groups else 0)
    numbers = _WHOLE_NUMBER.finditer(text, max(start - 100, 0), end + 100)
    number = next((each for each in numbers if each.end() > start), None)
    if not number or number.start() >= end or re.search(r"\w", text[start : number.start()]):
        return PrintedNumber(start, None)
    rest = text[number.start() : number.end() + 100]
    # What the pattern spells out after its group parts two fields, as in '(\d+),' for "12,345".
    if end < match.end() and text[end] in ",:/-" and text[end - 1].isdigit():
        rest = text[number.start() : end]
    elif end == number.end() and text.startswith("/", end):
        rest = number[0]
    return PrintedNumber(number.start(), read_measurement(rest, unit))


def _any_spelling(name: str) -> str:
    letters = ["[2²]" if each in "2²" else re.escape(each) for each in name if each not in " _-"]
    return f"(?i:{'[ _-]?'.join(letters)})" if letters else re.escape(name)


def without_log_prefix(line: str) -> str:
    return _LOG_PREFIX.sub("", line, count=1)


def logger_of(line: str) -> str:
    """The letters of the logger's name in the line's prefix, if it has one."""
    prefix = line.removesuffix(without_log_prefix(line))
    return re.sub(r"DEBUG|INFO|WARNING|\d[TZ]?|\W", "", prefix)


def _numeral_before(line: str, end: int) -> list[re.Match[str]]:
    """The number that stands just before a name, if there is one."""
    start = max(end - _NEARBY_CHARS, len(line) - len(without_log_prefix(line)))
    return [each for each in NUMERAL.finditer(line, start, end) if line[each.end() : end] == " "]

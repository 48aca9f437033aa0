"""Find a metric's name in a printed line, and tell what each place that names it says.

The rule: the whole name, then a separator, then a number, anywhere in the line. Words that stand
against the name make it another quantity: "val loss", "loss (train)", "[baseline] loss".
"""

import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from ..tables.headings import name_key
from ..tables.units import is_unit, same_unit
from .measurement import Measurement, read_measurement

_NEARBY_CHARS = 300  # how far around a name we look, so that a huge line takes linear time

_REMARK = r"(?: ?[(\[](?P<remark>[^()\[\]]{1,40})[)\]]| ?(?P<percent>%))?"
_SEPARATOR = re.compile(
    rf"""{_REMARK}["']?(?:\s*(?P<sign>[:=]+>?|->|[→≈│|])\s*|\s+(?:(?:is|was|of):? )?)["']?"""
)
_WORD_BEFORE = re.compile(r"(?:^|[\s(\[{,;:|\"'])((?:top|class) \d+|[^\W\d][\w'’.-]*+) +$", re.I)
_WORD_AFTER = re.compile(r" (?!is\b|was\b|of\b)([^\W\d]\w*) ?[:=]")  # as in "loss weight: 2"
_UNIT_BEFORE = re.compile(r"\d (\S+) +$")
_CHANGES_NOTHING = re.compile(  # words before a name that leave it the same quantity
    r"final|the|an?|and|with|has|got|reached|achieved|result|done|finished|info|debug|.*\.", re.I
)
# A label says which data the numbers after it are about: "[train]", "Test set:", "split=train".
_LABEL = re.compile(
    r"\b(?:(?P<aside>train(?:ing)?|baseline)|test|val(?:id(?:ation)?)?|eval|holdout)"
    r"(?: set| data| epoch| metrics| results)?\b(?![ ./-]?[^\W\d]|'s|: +\d+%)",
    re.IGNORECASE,
)
_LABEL_AFTER = re.compile(  # after its number, as in "0.99 (train)"
    r"(?<=[\d%]) (?:[(\[]|on (?:the )?)(?:(?P<aside>train(?:ing)?|baseline)|test|val|holdout)\w*",
    re.IGNORECASE,
)
_LONE_NUMBER = re.compile(  # not a part of a name, as in run3/plot2.png
    r"(?<![\w./-])[+-]?(?:\d*+[.,]\d++(?!\.\w)\S*|\d++(?: ?%|/\d+)?(?![\w-]|\.\w))"
)

Kind = Literal[
    "report",  # the metric and its value
    "variant",  # the metric with a remark or under a label: "loss (nats)", "[train] loss"
    "other",  # another quantity: "val loss"
    "unreadable",  # "loss: 1,5"
    "prose",  # "the loss on the holdout came to 0.3"
]


class Mention(NamedTuple):
    """One place where a line names a metric."""

    kind: Kind
    measurement: Measurement | None = None
    qualifier: str = ""  # the words that make it a variant or another quantity
    numbers: tuple[str, ...] = ()  # in prose, those in the rest of the clause


class MetricName:
    """Finds one metric's name, in any case and spacing: `val_loss` is also "Val Loss"."""

    def __init__(self, name: str, unit: str, all_names: Collection[str]) -> None:
        self.name, self.unit = name, unit
        letters = [re.escape(letter) for letter in name if letter not in " _-"]
        has_twin = sum(name_key(other) == name_key(name) for other in all_names) > 1  # T and t
        spelling = re.escape(name) if has_twin or not letters else f"(?i:{'[ _-]?'.join(letters)})"
        # Joined to anything else, it is part of another name: val_loss, eval/loss, loss@5.
        self._pattern = re.compile(rf"(?<![\w/@])(?<!\w[.-]){spelling}(?![\w/@]|[.-][^\W\d])")
        self._as_a_part = re.compile(rf"(?<![^\W_]){spelling}(?![^\W_])")

    def is_part_of_a_name(self, line: str) -> bool:
        """Whether the line has the name at all, if only within one such as `val_loss`."""
        return len(self.name) > 2 and self._as_a_part.search(line) is not None

    def is_key(self, key: str) -> bool:
        """Whether an observation of this name would only repeat the metric."""
        return self._pattern.fullmatch(key) is not None

    def mentions(self, line: str) -> Iterator[Mention]:
        for match in self._pattern.finditer(line):
            before = line[max(match.start() - _NEARBY_CHARS, 0) : match.start()]
            yield self._classify(before, line[match.end() : match.end() + _NEARBY_CHARS])

    def _classify(self, before: str, after: str) -> Mention:
        separator = _SEPARATOR.match(after)
        text = after[separator.end() :] if separator else ""
        measurement = read_measurement(text, self.unit)
        word = _qualifying_word(before)
        if not measurement and (longer_name := _WORD_AFTER.match(after)):
            return Mention("other", qualifier=longer_name[1])
        has_sign = bool(separator and separator["sign"])
        # With no ":" or "=", a whole number before a word is a count: "accuracy of 3 models".
        counted = re.match(r"\d+ ([^\W\d]+)\b(?! ?[:=\d])", text)
        is_count = not has_sign and counted and not is_unit(counted[1])
        if not separator or not (measurement or has_sign) or is_count:
            clause = re.split(r"[,;|] ", after)[0]
            return Mention("prose", qualifier=word, numbers=tuple(_LONE_NUMBER.findall(clause)))

        remark = (separator["remark"] or separator["percent"] or "").strip()
        if measurement and remark and (is_unit(remark) or same_unit(remark, self.unit)):
            measurement, remark = Measurement(measurement.value, measurement.unit or remark), ""
        if word:
            return Mention("other", measurement, word)
        if aside := remark or self._aside_label(before, text):
            return Mention("variant", measurement, aside)
        return Mention("report" if measurement else "unreadable", measurement)

    def _aside_label(self, before: str, value: str) -> str:
        """The label that puts this number on the training data or a baseline, if there is one."""
        if re.search("(?i)train|baseline|test|val|holdout", self.name):
            return ""  # the name says for itself what it is about
        if label := _LABEL_AFTER.match(value, len(re.split(r" (?!%)", value)[0])):
            return label["aside"] or ""
        labels = [label["aside"] or "" for label in _LABEL.finditer(_LABEL_AFTER.sub("", before))]
        return labels[-1] if labels else ""


def _qualifying_word(before: str) -> str:
    """The word just before a name, unless it only ends the previous field or changes nothing."""
    word, unit = _WORD_BEFORE.search(before[-80:]), _UNIT_BEFORE.search(before[-80:])
    if not word or _CHANGES_NOTHING.fullmatch(word[1]) or (unit and is_unit(unit[1])):
        return ""
    return word[1]

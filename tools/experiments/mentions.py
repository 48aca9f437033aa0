"""Find a metric's name in a printed line, and tell what each place that names it says.

The rule: the whole name, then a separator, then a number, anywhere in the line. Words that stand
against the name are its qualifier: "val loss", "loss (train)", "loss on the holdout".
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from ..tables.headings import name_key
from ..tables.units import is_unit, same_unit
from .measurement import Measurement, read_measurement
from .statuses import status_of

# What a qualifier can say. Any other word makes it another quantity.
_NOTHING = "final|the|an?|and|with|has|got|reached|achieved|result|metric|done|finished|complete"
_LOG_LEVEL = "debug|info|warning"
ASIDE = r"train(?:ing)?|baseline"  # never the result, if anything else could be
NOT_THE_RESULT = f"{ASIDE}|previous|class"
HELD_OUT = r"test|hold.?out|held.out"  # the result, once the training is over
OVER_FOLDS = "cv|oof|mean|average|avg|overall"
SUMMARY = rf"val(?:id(?:ation)?)?|eval(?:uation)?|(?<!std )dev|{OVER_FOLDS}|total"

# So that a huge line takes linear time, and little of it.
_NEARBY_CHARS = 300
_MAX_MENTIONS = 1_000

_SEPARATOR = re.compile(
    r"""(?: \ ?[(\[] (?P<bracketed>[^()\[\]]{1,40}) [)\]]
          | (?:\ in\ |[\ /])? (?P<percent>%)
          | \ (?P<phrase>(?:on|of\ the|at|after)\ [\w\ -]{1,50}|score|taken|elapsed) (?=:)
        )?
        ["'*]*+ (?: \s*(?P<sign>[:=]+>?|->|[→≈│|])\s* | \s+(?:(?:is|was|of):?\ )? ) ["']?""",
    re.VERBOSE | re.IGNORECASE,
)
_WORD_BEFORE = re.compile(r"(?:^|[\s(\[{,;:|\"'])((?:top|class) \d+|[^\W\d][\w'’.-]*+) +$", re.I)
_WORDS_AFTER = re.compile(  # as in "loss weight: 2" and "time per step: 0.1"
    r" (?!(?:is|was|on|of the|at|after)\b|of ?[:=])((?:\d+% )?[^\W\d](?:[\w-]| \b){0,40}?) ?[:=]"
)
_SPELLED_OUT = re.compile(r"([^\W\d][\w -]*) \($")  # before the name in "Mean squared error (MSE)"
_WORD_OR_FIELD = re.compile(r"\b([^\W\d]\w*+)( ?[:=] ?[\d.?+-])?")
_UNIT_BEFORE = re.compile(r"\d (\S+) +$")
_CHANGES_NOTHING = re.compile(rf"{_NOTHING}|{_LOG_LEVEL}|(?!val\.).*\.", re.IGNORECASE)
# A label says which data the numbers after it are about: "[train]", "Test set:", "split=train".
# "After training" and "train=800" are none.
_LABEL = re.compile(
    rf"\b(?<!after )(?<!finished )(?:(?P<aside>{ASIDE}|previous best|class \w+(?=:))|{HELD_OUT}|"
    r"val(?:id(?:ation)?)?|eval)(?: set| data| epoch| metrics| results)?\b"
    r"(?![ ./-]?[^\W\d]|'s|=\d|: +\d+(?:%| \w+,))",
    re.IGNORECASE,
)
_LABEL_AFTER = re.compile(  # after its number, as in "0.99 (train)"
    rf"(?<=[\d%]) (?:[(\[]|on (?:the )?)(?:(?P<aside>{ASIDE})|{HELD_OUT}|val)\w*", re.IGNORECASE
)
# What follows a comparison is no value of the metric: "did not improve from 0.21".
_END_OF_CLAUSE = re.compile(r"[,;|] |\. [A-Z]| (?:(?:from|by) \d|than|below|above)")
_LONE_VALUE = re.compile(  # not a part of a name, as in run3/plot2.png, nor a duration
    r"(?<![\w./-])(?<! in )(?<! took )"
    r"[+-]?(?:\d*+[.,]\d++(?!\.\w)\S*|\d++(?: ?%|/\d+)?(?![\w-]|\.\w)"
    r"|(?i:nan|inf|none|n/a)$)"
)

Kind = Literal[
    "report",  # the metric and its value
    "variant",  # the metric with a remark or under a label: "loss (nats)", "[train] loss"
    "other",  # a longer name: "val loss"
    "unreadable",  # "loss: 1,5"
    "prose",  # "the loss on the holdout came to 0.3"
]


class Mention(NamedTuple):
    """One place where a line names a metric."""

    kind: Kind
    measurement: Measurement | None = None
    qualifier: str = ""  # the words that make it a variant or a longer name
    numbers: tuple[str, ...] = ()  # those in the rest of the clause, if there is no measurement

    def says(self, words: str) -> bool:
        """Whether the qualifier has one of these words, such as HELD_OUT."""
        return re.search(rf"(?i)\b(?:{words})(?![a-z])", self.qualifier) is not None


class MetricName:
    """Finds one metric's name, in any case and spacing: `val_loss` is also "Val Loss"."""

    def __init__(self, name: str, unit: str, all_names: Collection[str]) -> None:
        self.name, self.unit = name, unit
        self._other_keys = {name_key(other) for other in all_names if other != name}
        self._names_its_data = re.search(f"(?i){ASIDE}|{HELD_OUT}|val", name) is not None
        letters = [
            "[2²]" if each in "2²" else re.escape(each) for each in name if each not in " _-"
        ]
        has_twin = name_key(name) in self._other_keys  # T and t
        spelling = re.escape(name) if has_twin or not letters else f"(?i:{'[ _-]?'.join(letters)})"
        # Joined to anything else, it is part of another name: val_loss, eval/loss, loss@5.
        self._pattern = re.compile(rf"(?<![\w/@])(?<!\w[.-]){spelling}(?![\w@]|/(?!%)|[.-][^\W\d])")
        self._as_a_part = re.compile(rf"(?<![^\W_]){spelling}(?![^\W_])")

    def is_part_of_a_name(self, line: str) -> bool:
        """Whether the line has the name at all, if only within one such as `val_loss`."""
        return len(self.name) > 2 and self._as_a_part.search(line) is not None

    def is_key(self, key: str) -> bool:
        """Whether an observation of this name would only repeat the metric."""
        return self._pattern.fullmatch(key) is not None

    def mentions(self, line: str) -> Iterator[Mention]:
        """All but those that name another of the spec's metrics, as "test loss" may."""
        for match in deque(self._pattern.finditer(line), _MAX_MENTIONS):
            before = line[max(match.start() - _NEARBY_CHARS, 0) : match.start()]
            mention = self._classify(before, line[match.end() : match.end() + _NEARBY_CHARS])
            longer_names = (mention.qualifier + self.name, self.name + mention.qualifier)
            if not mention.qualifier or self._other_keys.isdisjoint(map(name_key, longer_names)):
                yield mention

    def _classify(self, before: str, after: str) -> Mention:
        in_full = _SPELLED_OUT.search(before[-80:]) if re.match(r"\) ?[:=]", after) else None
        if in_full:
            after = f" ({in_full[1][-40:]}){after[1:]}"  # to be read as a remark
        separator = _SEPARATOR.match(after)
        text = after[separator.end() :] if separator else ""
        measurement = read_measurement(text, self.unit)
        word = _qualifying_word(before)
        longer_name = None if measurement else _WORDS_AFTER.match(after)
        if longer_name and " " not in longer_name[1]:
            return Mention("other", qualifier=longer_name[1])
        if not separator or not _is_a_value(text, separator["sign"], measurement, before):
            clause = "" if after.startswith("=") else _END_OF_CLAUSE.split(after, 1)[0]
            clause = self._pattern.split(clause, 1)[0]  # the rest is the next mention's
            numbers = tuple(_LONE_VALUE.findall(clause))
            if longer_name:  # several words may be a name, or else a sentence with a colon
                return Mention("other", None, f"{word} {longer_name[1]}".strip(), numbers)
            return Mention("prose", qualifier=word, numbers=numbers)

        remark = (separator["bracketed"] or separator["percent"] or "").strip()
        if measurement and remark and (is_unit(remark) or same_unit(remark, self.unit)):
            measurement = Measurement(measurement.value, measurement.unit or remark)
            # One letter set against the name may be an index instead: Cl(f), loss(D).
            is_index = re.match(r"\((?!s)\w\)", after) and not same_unit(remark, self.unit)
            remark = remark if is_index else ""
        if _CHANGES_NOTHING.fullmatch(remark):
            remark = ""
        remark = remark or re.sub(r"\d+", "N", separator["phrase"] or "")  # "at step N"
        aside = self._aside_label(before, text)
        if word:
            earlier = _qualifying_word(before.rstrip().removesuffix(word))  # "top-5 test accuracy"
            return Mention(
                "other", measurement, " ".join(f"{aside} {earlier} {word} {remark}".split())
            )
        if aside or remark:
            return Mention("variant", measurement, f"{aside} {remark}".strip())
        return Mention("report" if measurement else "unreadable", measurement)

    def _aside_label(self, before: str, value: str) -> str:
        """The label that puts this number on the training data or a baseline, if there is one."""
        if self._names_its_data or not re.search(NOT_THE_RESULT, (before + value).lower()):
            return ""  # the second test only saves time: the searches below are slow
        if label := _LABEL_AFTER.match(value, len(re.split(r" (?!%)", value, maxsplit=1)[0])):
            return label["aside"] or ""
        labels = [label["aside"] or "" for label in _LABEL.finditer(_LABEL_AFTER.sub("", before))]
        return labels[-1] if labels else ""


def wording(line: str) -> set[str]:
    """The words of a line that may say what its numbers are. The names of fields are left out."""
    words = {match[1] for match in _WORD_OR_FIELD.finditer(line.lower()) if not match[2]}
    return {word for word in words if not (_CHANGES_NOTHING.fullmatch(word) or is_unit(word))}


def _is_a_value(text: str, sign: str | None, measurement: Measurement | None, before: str) -> bool:
    """Whether the text after a name is meant as its value, be it readable or not."""
    if not sign:  # a whole number before a word is a count: "accuracy of 3 models"
        counted = re.match(r"\d+ ([^\W\d]+)\b(?! ?[:=\d])", text)
        return measurement is not None and (not counted or is_unit(counted[1]))
    # Among other settings, a word is a setting too: SGDClassifier(loss='hinge').
    word = re.match(r"(?i)(?!none\b)[a-z_]{2,}(?![\w(/])", text)
    return bool(measurement or not (word and sign == "=" and before) or status_of(word[0]))


def _qualifying_word(before: str) -> str:
    """The word just before a name, unless it only ends the previous field or changes nothing."""
    word = _WORD_BEFORE.search(before[-80:]) if before.endswith(" ") else None
    if not word or _CHANGES_NOTHING.fullmatch(word[1]):
        return ""
    unit = _UNIT_BEFORE.search(before[-80:])
    return "" if unit and is_unit(unit[1]) else word[1]

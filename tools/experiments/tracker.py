"""Follow one metric through a command's output: its last report, and any doubt raised since.

What comes after the last report and names the metric is never passed over in silence. It is
the result if it is the test after the training, fails the trial if it may be the result, and is a
warning otherwise.
"""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from ..tables.units import is_unit
from .measurement import Measurement, read_measurement
from .mentions import (
    ASIDE,
    HELD_OUT,
    NOT_THE_RESULT,
    OVER_FOLDS,
    SUMMARY,
    Mention,
    MetricName,
    wording,
)
from .outcome import as_measurement, explain_missing

MAX_LINE_CHARS = 200  # of a line that is quoted or recorded
_MAX_QUALIFIERS = 1_000  # a long run may print endless new ones

_STANDS_IN = re.compile(  # "Best test loss" can be the loss, and "log loss" cannot
    rf"(?i)(?:(?:{HELD_OUT}|{SUMMARY}|best|model|elapsed|set|score|metrics|results?)"
    r"(?:_\w+)?(?:'s)?(?: |$))+"
)
_PROGRESS = re.compile(
    r"(?i)\b(?:epoch|step|batch|iter(?:ation)?|fold|round)\W{0,3}\d|^\[\d+\]|\d%\||^\d+/\d+ "
)
_ONE_FOLD = re.compile(r"(?i)\bfold\W{0,3}\d")
_HEADING = re.compile(
    rf"(?i)\W*+(?:(?P<aside>{ASIDE})|{HELD_OUT}|{SUMMARY})(?: set| data)?[ :=*\]-]*"
)
_SIGN = re.compile("[:=]")
# Words that mark a number as one to compare the result with, as in "0.99 (best so far)".
_FOR_COMPARISON = frozenset(
    ("far", "previous", "prior", "target", "goal", "expected", "chance", "reference", "paper")
)


class Tracker:
    """What the output has said about one metric so far."""

    def __init__(self, name: MetricName, pattern: str) -> None:
        self.name = name
        self.pattern = re.compile(pattern) if pattern else None
        self.reports = 0
        self.last: Measurement | None = None
        self.line = ""  # which gave `last`
        self.problem = ""  # why `last` cannot be trusted
        self.warning = ""
        self._first_unit = name.unit
        self._first_text = self._last_text = ""  # of reports, to tell when the wording changes
        self._is_aside = False  # from a heading such as "Train:" to the next report
        self._near_miss = ""  # the last line that had the name and a number, and was no report
        self._qualified: dict[str, tuple[Mention, str]] = {}  # the last of each, with its line
        self._verdicts: dict[str, tuple[Mention, str]] = {}  # "Test loss", since the last report

    def read(self, line: str, text: str) -> None:
        """`text` is the line with any object in it spelled out as fields."""
        if heading := _HEADING.fullmatch(line):
            self._is_aside = bool(heading["aside"])
        mentions = self._by_pattern(line) if self.pattern else list(self.name.mentions(text))
        values = {mention.measurement for mention in mentions if mention.kind == "report"}
        if len({repr(value) for value in values}) > 1:  # by its text, since NaN equals nothing
            self._doubt(line, f"gives {self.name.name} more than once")
        elif values:
            self._take_report(next(iter(values)), line, text)
        elif any(mention.kind == "unreadable" for mention in mentions):
            self._doubt(line, f"gives {self.name.name} as something that is not a number")
        elif self.last and not (mentions or self.pattern) and self.name.is_part_of_a_name(text):
            self._warn(line)
        for mention in mentions:
            if not values and self.last and mention.kind != "unreadable":
                self._pass_over(mention, line)
            if mention.measurement or mention.numbers:
                self._near_miss = line
            if mention.numbers and not self.last:
                self._qualified.clear()  # or an earlier "Test loss" would stand in for this line
            if mention.qualifier and mention.kind != "prose":
                self._qualified[mention.qualifier.lower()] = (mention, line)
                if len(self._qualified) > _MAX_QUALIFIERS:
                    self._qualified.popitem()

    def take_bare_number(self, line: str) -> None:
        """A number alone on the last line is the result only if none was reported by name."""
        if self.pattern:
            return
        if self.last is None:
            self._accept(read_measurement(line), line)
        elif self._could_be_the_value(line) and _PROGRESS.search(self.line):
            self._doubt(line, f"may be the final {self.name.name}, but has no name")
        elif self._differs(line):
            self._warn(line)

    def settle(self) -> None:
        """At the end, take a qualified form such as "Test loss", if just one can be the result."""
        if self.reports > 1 and not self.pattern and _ONE_FOLD.search(self.line):
            self.warning = f"{self.name.name} is that of the last fold alone. Print the mean last"
        forms = list((self._verdicts if self.last else self._qualified).values())
        if not self.last:  # the training data's counts only if nothing else was printed
            variants = [each for each in forms if each[0].kind == "variant"]
            forms = [each for each in forms if not each[0].says(NOT_THE_RESULT)] or variants
        if self.problem or not forms:
            return
        mention, line = forms[-1]
        is_known = mention.kind == "variant" or _STANDS_IN.fullmatch(mention.qualifier)
        if len(forms) == 1 and is_known and mention.measurement:
            self._accept(mention.measurement, line)
            self.warning = f"{self.name.name} was read from its form with {mention.qualifier!r}"
        elif self.last:
            self._doubt(line, f"may be the final {self.name.name}, but calls it by another name")

    def result(self, observations: Collection[str]) -> Measurement | str:
        """The measurement, or the reason why there is none."""
        name = self.name.name
        if self.problem:
            return self.problem
        if self.last:
            return self.last
        if self.pattern:
            return f"no line matches the pattern of {name}, {self.pattern.pattern}"
        missing = explain_missing(name, observations, "Print")
        if self._near_miss:
            line = shorten_line(self._near_miss)
            return f"{missing}; or, if {line!r} is meant, give the metric that name or a `pattern`"
        return missing

    def comparable_value(self) -> float | None:
        return self.last.in_unit(self._first_unit) if self.last else None

    def repeats(self, name: str, value: Any) -> bool:
        """Whether an observation is this metric over again, perhaps as "Final loss (nats)"."""
        kinds = {each.kind for each in self.name.mentions(f"{name}: 0")}
        if self.name.is_key(name) or ("report" in kinds and _PROGRESS.search(name)):
            return True  # the second is an earlier report, such as "epoch 3 loss"
        if self.last is None or as_measurement(value) not in (self.last, (self.last.value, "")):
            return False
        return bool(kinds if self.pattern else kinds - {"other"})

    def _by_pattern(self, line: str) -> list[Mention]:
        assert self.pattern
        matches = list(self.pattern.finditer(line))
        if not matches:
            return []
        match, group = matches[-1], 1 if self.pattern.groups else 0
        text = (match[group] or "").strip()
        measurement = read_measurement(text, self.name.unit)
        # A pattern that catches the 850 of "850 ms" does not make the unit go away.
        whole = read_measurement(line[match.start(group) :], self.name.unit)
        if measurement and whole and whole.value == measurement.value and is_unit(whole.unit):
            measurement = whole
        return [Mention("report" if measurement else "unreadable", measurement)]

    def _take_report(self, measurement: Measurement | None, line: str, text: str) -> None:
        """The last report counts. But in new words, another value may be of something else."""
        metric, earlier = self.name.name, self.line
        is_aside, self._is_aside = self._is_aside and not _PROGRESS.search(earlier), False
        new_words: set[str] = set()
        is_news = self.last is not None and measurement != self.last
        is_news = is_news and not self.pattern and not _PROGRESS.search(line)
        # A sentence or a table's row says less clearly what the result is than `name: number`.
        is_vaguer = _SIGN.search(earlier) and not (_SIGN.search(line) or _PROGRESS.search(earlier))
        if is_news and is_vaguer and self._is_rounded(measurement):
            self._warn(line)
            return
        if is_news and (words := wording(text)):
            new_words = words - wording(f"{metric}; {self._first_text}; {self._last_text}")
        is_comparison = not new_words.isdisjoint(_FOR_COMPARISON)
        replaces_a_result = bool(new_words) and not _PROGRESS.search(earlier)
        is_doubtful = (is_comparison or is_vaguer) and replaces_a_result and self.reports == 1
        if is_doubtful or (is_news and is_aside):
            self._doubt(line, f"gives another {metric} than {shorten_line(earlier)!r}")
            return
        self._accept(measurement, line)
        self._first_text, self._last_text = self._first_text or text, text
        if is_comparison or replaces_a_result:
            self.warning = f"{metric} was read from {shorten_line(line)!r}"
            self.warning += f", not from the earlier {shorten_line(earlier)!r}"

    def _is_rounded(self, new: Measurement | None) -> bool:
        """Whether this is the last value over again, as 0.97 and 96.7% are 0.9667."""
        if not (new and self.last):
            return False
        scale = {("%", ""): 0.01, ("", "%"): 100}.get((self._first_unit, new.unit), 1)
        return round(self.last.value * scale, len(repr(new.value).partition(".")[2])) == new.value

    def _accept(self, measurement: Measurement | None, line: str) -> None:
        self.last, self.line, self.problem, self.warning = measurement, line, "", ""
        self.reports += 1
        self._verdicts.clear()
        self._first_unit = self._first_unit or (measurement.unit if measurement else "")

    def _pass_over(self, mention: Mention, line: str) -> None:
        """Judge a line that comes after the last report, and names the metric without being one."""
        metric = self.name.name
        if mention.kind == "prose" and len(metric) < 3:
            return  # a letter or two turn up in any sentence
        is_summary = mention.kind != "prose" and _is_about(mention, f"{HELD_OUT}|{SUMMARY}")
        is_test = is_summary and mention.says(HELD_OUT)
        after_progress = is_summary and _PROGRESS.search(self.line)
        ends_the_folds = mention.says(OVER_FOLDS) and _ONE_FOLD.search(self.line)
        is_phrase = mention.kind == "variant" and _is_about(mention, "^(?:on|of|at|after)")
        is_new = mention.qualifier.lower() not in self._qualified
        is_settled = self.reports == 1 and not (is_summary or _PROGRESS.search(self.line))
        may_be_meant = mention.kind == "prose" or not is_settled
        if may_be_meant and any(map(self._could_be_the_value, mention.numbers)):
            self._doubt(line, f"names {metric} and a number, but not as `{metric}: number`")
        elif after_progress and (is_test or (ends_the_folds and is_new)):
            self._verdicts[mention.qualifier.lower()] = (mention, line)
        elif is_new and (after_progress or (is_test and self.reports > 1) or is_phrase):
            # Such as "Mean loss" or "Loss after 10 epochs", printed once at the end.
            self._doubt(line, f"may be the final {metric}, but calls it by another name")
        else:
            self._warn(line)

    def _could_be_the_value(self, number: str) -> bool:
        """A count or an id, such as 4096, is not taken for a metric that has decimals."""
        is_count = number.isdigit() and self.last is not None and isinstance(self.last.value, float)
        return not is_count and self._differs(number)

    def _differs(self, number: str) -> bool:
        other = read_measurement(number)
        return self.last is not None and (other is None or other.value != self.last.value)

    def _doubt(self, line: str, reason: str) -> None:
        fix = (
            "Correct its `pattern`" if self.pattern else "Reword it, or give the metric a `pattern`"
        )
        self.problem = f"the line {shorten_line(line)!r} {reason}. {fix}"

    def _warn(self, line: str) -> None:
        self.warning = f"the later line {shorten_line(line)!r} was not taken for {self.name.name}"


def _is_about(mention: Mention, words: str) -> bool:
    """Whether its qualifier has one of the words, and is not about the training or a baseline."""
    return mention.says(words) and not mention.says(NOT_THE_RESULT)


@lru_cache(maxsize=1)  # a huge line may name the metric many times
def shorten_line(line: str) -> str:
    """The line without its middle if it is long, since a progress bar has its numbers last.

    Only whole words go, so that a key in the line can still be found and removed.
    """
    line = " ".join(line.split())
    if len(line) <= MAX_LINE_CHARS:
        return line
    quarter = MAX_LINE_CHARS // 4
    start, end = line[:quarter].rpartition(" ")[0], line[-3 * quarter :].partition(" ")[2]
    return f"{start} … {end}".strip()

"""Read a trial's result from what its command prints, one line at a time.

The last report of each metric counts. What comes after it and names the metric is never passed
over in silence: it fails the trial if it may be the real result, and is a warning otherwise.
docs/results.md has the rule with examples.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ..tables.units import is_unit
from .measurement import NUMBER, Measurement, read_measurement
from .mentions import Mention, MetricName
from .metric import Metric
from .observations import BARE_NUMBER, parse_object, printed_pairs
from .outcome import Outcome, as_measurement, assemble, explain_missing, in_units, reported_failure

MAX_LINE_CHARS = 200  # of a line that is quoted or recorded
_MAX_NAMES = 1_000  # of observations and of variants: a long run may print endless new ones
_MAX_OBJECT_LINES = 50_000

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\ufeff")
_LINE_END = re.compile(r"[\r\n\b]+")  # a progress bar goes back over its line with \r or \b
_R_VALUE = re.compile(r'\[1\] "?(.*?)"?')
_WRAPPED_NUMBER = re.compile(  # how NumPy, PyTorch and JAX print one
    rf"\b(?:np\.(?:float|u?int)\d+|tensor|[aA]rray)\(({NUMBER})(?:, [^()]{{0,200}})?\)"
)
_PROGRESS = re.compile(
    r"(?i)\b(?:epoch|step|batch|iter(?:ation)?|fold|round)\W{0,3}\d|^\[\d+\]|\d%\||^\d+/\d+ "
)
_FINAL_WORD = re.compile(  # what a result is called once the training is over
    r"(?i)test|hold.?out|held.out|eval|val|dev\b|cv\b|mean|average|avg|overall|total"
)


class OutputReader:
    """Give it each line as it is printed with `feed`, and ask for the `outcome` at the end.

    `metrics` is a spec's `metric_details`, for the unit and the pattern of each.
    """

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self._units = {name: metric.unit for name, metric in metrics.items() if metric.unit}
        self._trackers = [
            _Tracker(MetricName(name, metric.unit, metrics), metric.pattern)
            for name, metric in metrics.items()
        ]
        self._observations: dict[str, Any] = {}
        self._open_object: list[str] = []  # the lines so far of pretty-printed JSON
        self._last_line = ""

    def feed(self, text: str) -> dict[str, float]:
        """Read one or more whole lines, and return the last value of each metric that they report.

        A value is in the spec's unit, or else in the first unit that the metric was printed in.
        """
        counts = [tracker.reports for tracker in self._trackers]
        for line in _LINE_END.split(_TERMINAL_CODE.sub("", text)):
            if line.strip():
                self._take(_plain(line))
        return {
            tracker.name.name: value
            for tracker, count in zip(self._trackers, counts, strict=True)
            if tracker.reports > count and (value := tracker.comparable_value()) is not None
        }

    def outcome(self, log: str = "") -> Outcome:
        """The trial's result, if the output ends here."""
        self._close_object()
        if len(self._trackers) == 1 and BARE_NUMBER.fullmatch(self._last_line):
            self._trackers[0].take_bare_number(self._last_line)
        for tracker in self._trackers:
            tracker.fall_back_on_variant()
        observations = {
            name: value
            for name, value in self._observations.items()
            if not any(tracker.repeats(name, value) for tracker in self._trackers)
        }
        found = {tracker.name.name: tracker.result(observations) for tracker in self._trackers}
        outcome = replace(
            assemble(found, observations, log, reported_failure(observations)),
            lines={each.name.name: _shorten(each.line) for each in self._trackers if each.line},
            warning="; ".join(each.warning for each in self._trackers if each.warning),
        )
        return in_units(outcome, self._units)

    def _take(self, line: str) -> None:
        """Hold back the lines of pretty-printed JSON until its closing brace."""
        self._last_line = line.strip()
        is_inside = line.startswith((" ", "\t", '"', "]", "}"))
        if self._open_object and is_inside and len(self._open_object) < _MAX_OBJECT_LINES:
            self._open_object.append(line)
            if line.startswith("}"):
                self._close_object()
            return
        self._close_object()
        if line.startswith("{") and not line.endswith("}"):
            self._open_object = [line]
        else:
            self._read(line.strip())

    def _close_object(self) -> None:
        lines, self._open_object = [line.strip() for line in self._open_object], []
        is_one_object = lines and parse_object(" ".join(lines)) is not None
        for line in [" ".join(lines)] if is_one_object else lines:
            self._read(line)

    def _read(self, line: str) -> None:
        data = parse_object(line) if "{" in line else None
        if data is None:
            text, pairs = line, list(printed_pairs(line))
        else:
            before, after = line.partition("{")[0], line.rpartition("}")[2]
            text = f"{before} {_as_fields(data)}; {after}"
            # In `loss=0.2 config={...}`, only the numbers before the brace are pairs.
            pairs = [pair for pair in printed_pairs(before + "{}") if not isinstance(pair[1], str)]
            pairs += data.items()
        for name, value in pairs:
            self._observations.pop(name, None)  # so that the order is that of the last reports
            self._observations[name] = value
            if len(self._observations) > _MAX_NAMES:
                del self._observations[next(iter(self._observations))]
        for tracker in self._trackers:
            tracker.read(line, text)


class _Tracker:
    """Follows one metric through the output: its last report, and any doubt raised since."""

    def __init__(self, name: MetricName, pattern: str) -> None:
        self.name = name
        self.pattern = re.compile(pattern) if pattern else None
        self.reports = 0
        self.last: Measurement | None = None
        self.line = ""  # which gave `last`
        self.problem = ""  # why `last` cannot be trusted
        self.warning = ""
        self._first_unit = name.unit
        self._near_miss = ""  # the last line that had the name and a number, and was no report
        self._qualifiers: set[str] = set()  # of the other quantities so far
        self._variants: dict[str, tuple[Measurement | None, str]] = {}  # the last, with its line

    def read(self, line: str, text: str) -> None:
        """`text` is the line with any object in it spelled out as fields."""
        mentions = self._by_pattern(line) if self.pattern else list(self.name.mentions(text))
        values = {mention.measurement for mention in mentions if mention.kind == "report"}
        if len({repr(value) for value in values}) > 1:  # by its text, since NaN equals nothing
            self._doubt(line, f"gives {self.name.name} more than once")
        elif values:
            self._accept(next(iter(values)), line)
        elif any(mention.kind == "unreadable" for mention in mentions):
            self._doubt(line, f"gives {self.name.name} as something that is not a number")
        elif self.last and not (mentions or self.pattern) and self.name.is_part_of_a_name(text):
            self._warn(line)
        for mention in mentions:
            if not values and self.last and mention.kind != "unreadable":
                self._pass_over(mention, line)
            if mention.measurement or mention.numbers:
                self._near_miss = line
            if mention.qualifier and len(self._qualifiers) < _MAX_NAMES:
                self._qualifiers.add(mention.qualifier)
                if mention.kind == "variant":
                    self._variants[mention.qualifier] = (mention.measurement, line)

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

    def fall_back_on_variant(self) -> None:
        """With no plain report, "loss (nats)" will do, as long as there is only one such form."""
        if self.last is None and not self.problem and len(self._variants) == 1:
            [(qualifier, (measurement, line))] = self._variants.items()
            self._accept(measurement, line)
            self.warning = f"{self.name.name} was printed only for {qualifier!r}"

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
            line = _shorten(self._near_miss)
            return f"{missing}; or, if {line!r} is meant, give the metric that name or a `pattern`"
        return missing

    def comparable_value(self) -> float | None:
        return self.last.in_unit(self._first_unit) if self.last else None

    def repeats(self, name: str, value: Any) -> bool:
        """Whether an observation is this metric over again, perhaps as "Final loss (nats)"."""
        if self.name.is_key(name):
            return True
        is_same = self.last is not None and as_measurement(value) == (self.last.value, "")
        return is_same and any(each.kind != "other" for each in self.name.mentions(f"{name}: 0"))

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

    def _accept(self, measurement: Measurement | None, line: str) -> None:
        self.last, self.line, self.problem, self.warning = measurement, line, "", ""
        self.reports += 1
        self._first_unit = self._first_unit or (measurement.unit if measurement else "")

    def _pass_over(self, mention: Mention, line: str) -> None:
        """Judge a line that comes after the last report, and names the metric without being one."""
        metric, qualifier = self.name.name, mention.qualifier
        # "Test accuracy", printed once after a run of "batch 40 accuracy", is probably the result.
        is_verdict = qualifier not in self._qualifiers and _FINAL_WORD.match(qualifier)
        if mention.kind == "prose" and len(metric) < 3:
            return  # a letter or two turn up in any sentence
        if mention.kind == "prose" and any(map(self._could_be_the_value, mention.numbers)):
            self._doubt(line, f"names {metric} and a number, but not as `{metric}: number`")
        elif mention.kind != "prose" and is_verdict and _PROGRESS.search(self.line):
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
        self.problem = f"the line {_shorten(line)!r} {reason}. {fix}"

    def _warn(self, line: str) -> None:
        self.warning = f"the later line {_shorten(line)!r} was not taken for {self.name.name}"


def from_output(
    stdout: str, metrics: Mapping[str, Metric], log: str = "", stderr: str = ""
) -> Outcome:
    """Read a finished command's output."""
    reader = OutputReader(metrics)
    reader.feed(stdout)
    outcome = reader.outcome(log)
    if outcome.cause != "no_metric" or outcome.lines or not stderr:
        return outcome
    # stderr is full of other programs' words. It counts only where tqdm or a pattern points to it.
    reader = OutputReader(metrics)
    reader.feed(stderr)
    reader.feed(stdout)
    second = reader.outcome(log)
    if not second.ok:
        return outcome
    if all("%|" in line or metrics[name].pattern for name, line in second.lines.items()):
        return second
    return replace(outcome, error="it reported its result on stderr. Print it on stdout")


def _plain(line: str) -> str:
    """The line without the wrapping that R, NumPy and PyTorch put around a value."""
    line = _WRAPPED_NUMBER.sub(r"\1", line.rstrip().replace("：", ":").replace("−", "-"))
    return match[1] if (match := _R_VALUE.fullmatch(line)) else line


def _as_fields(data: Mapping[str, Any]) -> str:
    """An object as `name: value; ...`, so that the one rule reads it too.

    {"test": {"loss": 0.2}} gives "test loss: 0.2", which is another quantity than the loss.
    """
    labels, fields = [], []
    for name, value in data.items():
        if isinstance(value, dict):
            numbers = {key: each for key, each in value.items() if type(each) in (int, float)}
            word = re.sub(r"\W", "_", name)
            fields += [f"{word}_data {key}: {number}" for key, number in numbers.items()]
        elif measurement := as_measurement(value):
            fields.append(f"{name}: {measurement.value!r} {measurement.unit}")
        elif name in ("split", "phase", "mode", "stage", "set"):
            labels.append(f"{name}: {value}")
        else:  # text and lists are not searched for names
            fields.append(f"{name}: ?")
    return "; ".join(labels + fields)


def _shorten(line: str) -> str:
    """The line without its middle if it is long, since a progress bar has its numbers last.

    Only whole words go, so that a key in the line can still be found and removed.
    """
    line = " ".join(line.split())
    if len(line) <= MAX_LINE_CHARS:
        return line
    quarter = MAX_LINE_CHARS // 4
    start, end = line[:quarter].rpartition(" ")[0], line[-3 * quarter :].partition(" ")[2]
    return f"{start} … {end}".strip()

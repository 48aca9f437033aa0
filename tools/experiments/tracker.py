"""Which printed line gives a metric's value: know, or ask.

A `Tracker` keeps the last line of each shape, and `Tracker.result` applies the table of
docs/reference/results.md to them. Where that cannot tell, the result is a `Question`.
"""

import math
import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..tables.units import is_unit
from .job import Job
from .measurement import read_measurement
from .mentions import Mention, MetricName, PrintedNumber, last_match, logger_of, read_match
from .outcome import Shape
from .pruner import CurveRecorder

STDERR = "(stderr) "  # begins the shape of a line on that stream
BY_PATTERN = "(pattern)"  # the one shape of all lines that a `pattern` matches
_BARE = "(bare number)"
_MAX_SHAPES = 200  # a long run may print endless new ones
_MAX_LAYOUTS = 5_000
_MAX_RECENT = 500  # lines of one shape, in which the number that a sentence quotes is looked for
_MAX_RECENT_CHARS = 1_000
# In a JSON object: a text, or an object inside it. Either may say whose result this is.
_LABEL = re.compile(r"""["']: *(?:["']([^\W\d]\w*)|\{)""")
_TITLE = re.compile(r"^\W|:$", re.MULTILINE)  # a heading such as "Train:" or "== Test =="


class ValueReading(NamedTuple):
    """One number of one line, taken as the metric's value."""

    mention: Mention
    position: int  # among the line's candidates
    shape: Shape | None = None  # how later trials are to be read, if this settles it

    @property
    def candidate(self) -> PrintedNumber:
        return self.mention.candidates[self.position]


class Question(NamedTuple):
    """The output does not tell which number is the metric. `lines` has one line of each shape."""

    metric: MetricName
    lines: list[Mention]


@dataclass
class _Series:
    """The lines of one shape. They are not read until they are needed."""

    recorder: CurveRecorder
    last: tuple[str, str]  # the line, and its heading
    recent: deque[str] = field(default_factory=lambda: deque(maxlen=_MAX_RECENT))


class Tracker:
    """What a trial's output has said about one metric so far."""

    def __init__(self, name: MetricName, pattern: str, job: Job, has_curve: bool) -> None:
        self.name = name
        self.pattern = re.compile(pattern) if pattern else None
        self.stopped_by = ""  # the shape whose curve stopped the trial
        self._known: Sequence[Shape] = job.shapes.get(name.name, ())
        self._pruner, self._curve_shape = job.pruner if has_curve else None, job.curve_shape
        self._series: dict[str, _Series] = {}  # by shape, in the order of their last lines
        self._shapes: dict[str, str] = {}  # by layout, since finding one is slow
        self._unit = name.unit  # of the curve

    def add(self, line: str, heading: str, stream: str, layout: str) -> bool:
        """Take a line, and return whether it gives the metric.

        Lines with one `layout` differ only in their numbers, so they have one shape.
        """
        matches = self.pattern is not None and self._match(line, heading) is not None
        if matches:
            self._extend(stream + BY_PATTERN, line, heading)
        if (self.pattern and not self._pruner) or not self.name.anywhere.search(line):
            return matches
        if (shape := self._shapes.get(layout)) is None:
            if len(self._shapes) > _MAX_LAYOUTS or len(layout) > _MAX_LAYOUTS:
                self._shapes.clear()
            mention = self.name.mention(line, heading)
            shape = self._shapes[layout] = f"{stream}{mention.shape}" if mention else ""
        if shape:
            self._extend(shape, line, heading)
        return matches or bool(shape)

    def result(self, bare: str = "") -> ValueReading | Question | None:
        """The reading of the metric, a question, or None if no line gives it.

        `bare` is the output's last line, if that is a number alone.
        """
        shapes = [self.stopped_by] if self.stopped_by else list(self._series)
        if self.pattern and not self.stopped_by:
            shapes = [each for each in (BY_PATTERN, STDERR + BY_PATTERN) if each in shapes][:1]
        lines = [line for shape in shapes if (line := self._read(shape, *self._series[shape].last))]
        if self.pattern or self.stopped_by:
            return ValueReading(lines[0], self._picked(shapes[0]) or 0) if lines else None
        if bare and not any(each.is_plain and each.has_a_number for each in lines):
            lines.append(Mention(bare, [PrintedNumber(0, read_measurement(bare))], _BARE))
        return self._in_known_shape(lines) or self._by_the_table(lines)

    def curve(self, result: ValueReading | None) -> tuple[str, CurveRecorder | None]:
        """The shape that gives the curve: the result's if it repeats, or else the one that does."""
        repeated, own = self._repeated(), result.mention.shape if result else ""
        shape = self.stopped_by or (repeated[0] if len(repeated) == 1 else own)
        return shape, self._series[shape].recorder if shape in self._series else None

    def times_printed(self) -> int:
        """How many lines have given the metric a number."""
        lines = ((self._read(shape, *each.last), each) for shape, each in self._series.items())
        return sum(each.recorder.reports for line, each in lines if line and line.has_a_number)

    def last_lines(self) -> dict[str, tuple[str, str]]:
        """The last line of each shape, with its heading."""
        return {shape: series.last for shape, series in self._series.items()}

    def _repeated(self) -> list[str]:
        return [shape for shape, each in self._series.items() if each.recorder.reports > 1]

    def _in_known_shape(self, lines: list[Mention]) -> ValueReading | None:
        """The line in a shape that earlier trials were read in."""
        shapes = [each.shape for each in lines]
        for known in self._known:
            if known["words"] not in shapes:
                continue
            line, *later = lines[shapes.index(known["words"]) :]
            if known.get("picked", math.inf) < len(line.candidates):
                return ValueReading(line, known["picked"], known)
            # A series that goes on with a word more, such as "(best)", has not ended here.
            is_series = line.shape in self._repeated()
            if line.is_clear and not (is_series and any(_goes_on(line, each) for each in later)):
                return ValueReading(line, 0, known)
        return None

    def _by_the_table(self, lines: list[Mention]) -> ValueReading | Question | None:
        on_stderr = [each for each in lines if each.shape.startswith(STDERR)]
        streams = _reports(on_stderr), _reports([each for each in lines if each not in on_stderr])
        reports = self._without_remarks([*streams[0], *streams[1]])
        if not reports:
            return ValueReading(lines[-1], 0) if lines else None
        *earlier, last = reports
        if last.is_clear and all(self._replaces(last, each) for each in earlier):
            return ValueReading(last, 0, None if last.shape == _BARE else Shape(words=last.shape))
        if all(each.is_clear and _agree(each, last) for each in reports):
            return ValueReading(last, 0)  # perhaps by chance, so it settles nothing
        if not any(number.measurement for each in reports for number in each.candidates):
            return ValueReading(last, 0)  # there is nothing to choose from
        return Question(self.name, reports)

    def _replaces(self, last: Mention, earlier: Mention) -> bool:
        """Whether the last line is a result that makes an earlier line mere progress."""
        if not last.is_plain or last.shape.startswith(STDERR) != earlier.shape.startswith(STDERR):
            return False
        is_series = earlier.shape in self._repeated()
        if earlier.is_plain:  # only a run of JSON lines with nothing but numbers is progress
            is_numbers = earlier.line.endswith("}") and not _LABEL.search(earlier.line)
            return is_series and is_numbers and not last.line.endswith("}")
        # A title, a logger's name or a label in JSON may say that it is someone else's result.
        labels, logger = _LABEL.findall(last.line.casefold()), logger_of(last.line)
        if not (labels or logger not in ("", logger_of(earlier.line))):
            return is_series or not _TITLE.search(last.heading)
        # It may still end a series, unless it is one too, or the series uses the label as well.
        is_rival = last.shape in self._repeated() or set(labels) & set(earlier.shape.split())
        return is_series and not is_rival

    def _without_remarks(self, lines: list[Mention]) -> list[Mention]:
        """Leave out the sentences that only comment on the other lines."""
        others = [x for x in lines if x.is_clear and not x.is_sentence and x.shape != _BARE]
        sentences = {x.shape: self._recent(x) for x in lines if x.is_sentence}
        if not (others and sentences):
            return lines
        dropped = _remarks(sentences, list(map(self._recent, others)), lines[-1] in others)
        return [each for each in lines if each.shape not in dropped]

    def _recent(self, line: Mention) -> list[Mention]:
        read = (self._read(line.shape, each, "") for each in self._series[line.shape].recent)
        return [each for each in read if each] or [line]

    def _extend(self, shape: str, line: str, heading: str) -> None:
        series = self._series.pop(shape, None)
        if series is None:
            if len(self._series) >= _MAX_SHAPES:
                self._forget_a_shape()
            series = _Series(CurveRecorder(self.name.name, self._pruner), (line, heading))
        self._series[shape], series.last = series, (line, heading)
        series.recent.append(line[-_MAX_RECENT_CHARS:])
        # A trial is only judged by the shape that gave its rivals' curves.
        is_only = len(self._series) == 1 or shape.endswith(BY_PATTERN)
        is_judged = shape == self._curve_shape if self._curve_shape else is_only
        series.recorder.add(partial(self._value, shape, line, heading), is_judged)
        if series.recorder.stopped:
            self.stopped_by = shape

    def _forget_a_shape(self) -> None:
        """With so many shapes the trial needs a pattern or a question anyway."""
        needed = {BY_PATTERN, STDERR + BY_PATTERN, *(each["words"] for each in self._known)}
        del self._series[next(shape for shape in reversed(self._series) if shape not in needed)]

    def _value(self, shape: str, line: str, heading: str) -> float | None:
        """A point of a curve, in the spec's unit or else in the first one that was printed."""
        mention, picked = self._read(shape, line, heading), self._picked(shape)
        if not mention or not (mention.is_clear if picked is None else mention.candidates[picked:]):
            return None
        found = mention.candidates[picked or 0].measurement
        self._unit = self._unit or (found.unit if found else "")
        return found.in_unit(self._unit) if found else None

    def _picked(self, shape: str) -> int | None:
        return next((each.get("picked") for each in self._known if each["words"] == shape), None)

    def _read(self, shape: str, line: str, heading: str) -> Mention | None:
        if not shape.endswith(BY_PATTERN):
            mention = self.name.mention(line, heading)
            return mention and mention._replace(shape=shape)
        match = self._match(line, heading)
        return match and Mention(match.string, [read_match(match, self.name.unit)], shape)

    def _match(self, line: str, heading: str) -> re.Match[str] | None:
        return self.pattern and last_match(self.pattern, line, heading)


def _reports(lines: list[Mention]) -> list[Mention]:
    """Of one stream's lines, those that may give the result.

    A line with no number is a setting, as `loss=hinge` is, unless it stands where a result would.
    """
    if not any(each.has_a_number or each.is_plain for each in lines):
        return []
    return [each for each in lines[:-1] if each.has_a_number] + lines[-1:]


def _goes_on(line: Mention, later: Mention) -> bool:
    if line.is_plain or later.is_plain:
        return line.is_plain and later.is_plain
    return set(line.shape.split()) <= set(later.shape.split())


def _agree(first: Mention, second: Mention) -> bool:
    """Whether two lines give one value, which one of them may round to three digits or more."""
    one, other = first.candidates[0].measurement, second.candidates[0].measurement
    if not one or not other or one.unit != other.unit:
        return False
    if not math.isfinite(one.value - other.value):
        return repr(one.value) == repr(other.value)
    digits = max(min(_digits(first), _digits(second)), 3)
    return f"{one.value:.{digits}g}" == f"{other.value:.{digits}g}"


def _remarks(
    sentences: Mapping[str, Sequence[Mention]], series: Sequence[Sequence[Mention]], goes_on: bool
) -> set[str]:
    """The shapes of the sentences that only comment on a series. Each comes with its recent lines.

    "Epoch 3: loss improved from 0.9 to 0.8" recurs, and quotes the series. "Best loss was 0.8" is
    said once, so it may be the result. `goes_on` is whether a series has the last line.
    """
    shown = [span for lines in series for line in lines if (span := _before_rounding(line))]
    last = [span for lines in series if (span := _before_rounding(lines[-1]))]
    openings = Counter(_opening(line) for lines in sentences.values() for line in lines)
    is_outlasted = goes_on and len(series[-1]) > 1 and bool(_values(series[-1][-1]))

    def is_remark(line: Mention) -> bool:
        values = _values(line)
        if not values:  # only counts, as in "until loss has not improved in 10 rounds"
            return is_outlasted and not line.is_clear
        if openings[_opening(line)] > 1:
            return any(low <= value <= high for value in values for low, high in shown)
        is_last = [any(low <= value <= high for low, high in last) for value in values]
        return all(is_last) or (goes_on and is_last[-1])

    return {shape for shape, lines in sentences.items() if all(map(is_remark, lines[-3:]))}


def _opening(line: Mention) -> str:
    return " ".join(line.shape.split()[:2])


def _values(line: Mention) -> list[float]:
    """The finite numbers of a line that have decimals or a unit."""
    found = (each.measurement for each in line.candidates if each.measurement)
    values = (value for value, unit in found if isinstance(value, float) or is_unit(unit))
    return list(filter(math.isfinite, values))


def _before_rounding(line: Mention) -> tuple[float, float] | None:
    """The least and the most that a line's value may have been."""
    value = next(iter(_values(line)), 0)
    if not value:
        return None
    margin = 0.51 * 10.0 ** (math.floor(math.log10(abs(value))) - max(_digits(line), 2) + 1)
    return value - margin, value + margin


def _digits(line: Mention) -> int:
    """How many significant digits were printed."""
    number = re.search(r"[\d,]*\.?\d+", line.line[line.candidates[0].start :])
    return len(re.sub(r"\D", "", number[0]).lstrip("0")) if number else 0

"""Read a trial's result from what its command prints, as it is printed.

This file cleans the lines, gathers JSON and notes headings. `mentions.py` finds a metric in a
line, `tracker.py` decides which line counts, and `question.py` words the question if it cannot.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from .capture import Lines, TextTail
from .job import Job
from .measurement import BARE_NUMBER, NUMBER, Measurement
from .mentions import HASH, MetricName, without_log_prefix
from .metric import Metric, first_reported
from .observations import PAIR, Observations, parse_object
from .outcome import Outcome, as_measurement, assemble, explain_missing, in_units, reported_failure
from .question import quoted, word_question
from .redaction import TERMINAL_CODE
from .tracker import STDERR, Question, Tracker, ValueReading

_MAX_HEADING_CHARS = 200
_MAX_OBJECT_LINES = 50_000

_R_VALUE = re.compile(r'\[1\] "?(.*?)"?')
_WRAPPED_NUMBER = re.compile(  # how NumPy, PyTorch, TensorFlow and JAX print one
    rf"\b(?:np\.(?:float|u?int)\d+|tensor|tf\.Tensor|[aA]rray)\(\[?({NUMBER})\]?"
    r"(?:, (?:shape=\(\), )?[^\W\d][^()]{0,200})?\)"
)
_NEEDS_CLEANING = re.compile(r"[(\[：−D$€£¥]")
# A line's *layout* has a 0 for each number and hash. A name's digits, as in f1 or top-5, stay.
_DIGITS = re.compile(rf"{HASH}|\d(?<![\w@].)(?<![^\W\d]-.)\d*+(?:\.\d++)?")
_HEADING = re.compile(r"[^:=\d]*[^\W\d][^:=\d]*|.*[^\W\d].*:|([=*#-])\1.*[^\W\d][^:]*|\[[^:=]*\]")
_NUMBERED_TITLE = re.compile(r"\w+ #?\d+: (?![\w ]*[:=])[^\s\d]")  # Benchmark 2: ./new --fast
_OPENING = re.compile(r"""\{\s*(?:["']|$)""")  # of a JSON object


@dataclass
class _Stream:
    """Where the reading of stdout or stderr stands."""

    label: str
    heading: str = ""
    heading_layout: str = ""
    title: str = ""  # a numbered one, which holds for the lines that are indented under it
    title_layout: str = ""
    last_line: str = ""
    is_cut_off: bool = False  # so far, it ends in the middle of a JSON object
    open_object: list[str] = field(default_factory=list)  # pretty-printed JSON, so far
    observations: Observations = field(default_factory=Observations)

    def offer(self, tracker: Tracker, line: str, layout: str) -> bool:
        """Hand a line to a tracker, and return whether it gives that metric."""
        key = f"{self.label}{self.heading_layout}\n{self.title_layout}\n{layout}"
        heading = f"{self.heading}\n{self.title}" if self.title else self.heading
        return tracker.add(line, heading, self.label, key)


class OutputReader:
    """Give `stdout.add` and `stderr.add` the text as it comes, and then ask for the `outcome`.

    The job has the trial's settings, the shapes that earlier trials were read in, and any pruner.
    """

    def __init__(self, metrics: Mapping[str, Metric], job: Job) -> None:
        self._units = {name: metric.unit for name, metric in metrics.items() if metric.unit}
        main = first_reported(metrics)
        settings, self._optional = job.params.values(), job.optional
        self._trackers = {
            name: Tracker(MetricName(name, metrics, settings), metric.pattern, job, name == main)
            for name, metric in metrics.items()
        }
        self._main = self._trackers[main]
        self._streams = _Stream(""), _Stream(STDERR)
        self.stdout, self.stderr = (Lines(partial(self._take, each)) for each in self._streams)
        self.question: Question | None = None  # set by `outcome`

    @property
    def stopped(self) -> bool:
        """Whether the pruner has stopped the trial. Nothing is read after that."""
        return bool(self._main.stopped_by)

    def outcome(self, log: str = "") -> Outcome:
        """The trial's result, once the output has ended."""
        for lines, stream in zip((self.stdout, self.stderr), self._streams, strict=True):
            lines.finish()
            self._close_object(stream)
        last = self._streams[0].last_line
        bare = last if len(self._trackers) == 1 and BARE_NUMBER.fullmatch(last) else ""
        results = {name: tracker.result(bare) for name, tracker in self._trackers.items()}
        read = {name: each for name, each in results.items() if isinstance(each, ValueReading)}
        absent = dict.fromkeys(n for n in self._optional if self._has_no_value(n, read.get(n)))
        observations = self._observations(read) | absent
        found = {n: self._value(n, read.get(n), observations) for n in results if n not in absent}
        outcome = assemble(found, observations, log, _failure(observations, read.values()))
        outcome = in_units(outcome, self._units)
        questions = [each for each in results.values() if isinstance(each, Question)]
        is_settled = outcome.cause == "reported" or self.stopped
        if self._streams[0].is_cut_off and not is_settled:
            problem = "its output ends in the middle of a JSON object. Close it before exiting"
            outcome = outcome.as_failure("no_metric", problem)
        elif questions and not is_settled:
            self.question = questions[0]
            outcome = outcome.as_failure("no_metric", word_question(questions[0]))
        lines_read = {name: quoted(each.mention) for name, each in read.items()}
        shapes = {name: each.shape for name, each in read.items()}
        times = {name: tracker.times_printed() for name, tracker in self._trackers.items()}
        outcome = replace(outcome, lines=lines_read, shapes=shapes, times_printed=times)
        return self.with_curve(outcome, read.get(self._main.name.name))

    def with_curve(self, outcome: Outcome, result: ValueReading | None = None) -> Outcome:
        """The outcome with the main metric's curve, if there is early stopping."""
        shape, recorder = self._main.curve(result)
        outcome = recorder.add_curve_to(outcome) if recorder else outcome
        return replace(outcome, curve_shape=shape) if outcome.curve else outcome

    def saved_output(self, stdout: TextTail, stderr: TextTail) -> dict[str, str]:
        """Enough of both streams to read them again. Lines that a tail has lost come before it."""
        lost: dict[str, list[str]] = {"": [], STDERR: []}
        for tracker in self._trackers.values():
            for shape, (line, heading) in tracker.last_lines().items():
                lost[STDERR if shape.startswith(STDERR) else ""] += [heading, f" {line}"]
        return {"stdout": stdout.text(lost[""]), "stderr": stderr.text(lost[STDERR])}

    def _has_no_value(self, name: str, reading: ValueReading | None) -> bool:
        """Whether the output says that a metric has none, as `ee: n/a` and `"ee": null` do."""
        if reading and reading.candidate.measurement:
            return False
        said = (each.observations.values().get(name, "") for each in self._streams)
        return any(str(value).lower() in ("none", "null", "n/a", "na") for value in said)

    def _value(
        self, name: str, reading: ValueReading | None, others: Collection[str]
    ) -> Measurement | str:
        """A metric's measurement, or the reason why there is none."""
        if reading is None:
            pattern = self._trackers[name].pattern
            unmatched = pattern and f"no line matches the pattern of {name}, {pattern.pattern}"
            return unmatched or explain_missing(name, others, "Print")
        problem = f"gives {name} as something that is not a number"
        if re.match(r"[+-]?\d+,\d", reading.mention.line[reading.candidate.start :]):
            problem += ": a comma may mark decimals or thousands. Print it with none"
        return reading.candidate.measurement or f"the line {quoted(reading.mention)!r} {problem}"

    def _observations(self, read: Mapping[str, ValueReading]) -> dict[str, Any]:
        """What else was printed. stderr is others' chatter, unless it gave a result."""
        stdout, stderr = (stream.observations for stream in self._streams)
        uses_stderr = any(each.mention.shape.startswith(STDERR) for each in read.values())
        printed = (stderr.values() if uses_stderr else {}) | stdout.values()
        for metric, reading in read.items():
            whole, found = self._trackers[metric].name.whole, reading.candidate.measurement
            for name in filter(whole.search, list(printed)):
                # The metric over again, perhaps as "Final loss" or "epoch 3 loss".
                is_same = found and as_measurement(printed[name]) in (found, (found.value, ""))
                if is_same or whole.fullmatch(name) or _DIGITS.search(name):
                    del printed[name]
        return printed

    def _take(self, stream: _Stream, line: str) -> None:
        """Take one printed line. Those of pretty-printed JSON wait for its closing brace."""
        if self._main.stopped_by:
            return
        line = TERMINAL_CODE.sub("", line).replace("\ufeff", "").rstrip()
        is_inside = stream.open_object and line.startswith((" ", "\t", '"', "]", "}"))
        if is_inside and len(stream.open_object) < _MAX_OBJECT_LINES:
            stream.open_object.append(line)
            if line.startswith("}"):
                self._close_object(stream)
            return
        if stream.open_object:
            self._close_object(stream)
        if _is_unclosed(line):
            stream.open_object = [line]
        else:
            self._read(stream, line)

    def _close_object(self, stream: _Stream) -> None:
        lines, stream.open_object = [line.strip() for line in stream.open_object], []
        whole = " ".join(lines)
        is_object = bool(parse_object(_cleaned(whole)))
        for line in [whole] if is_object else lines:
            self._read(stream, line)
        stream.is_cut_off |= not is_object and _is_unclosed(whole)

    def _read(self, stream: _Stream, text: str) -> None:
        # A progress bar goes back over its line with \r or \b. Its last version with a value wins.
        versions = [_cleaned(each) for each in text.replace("\b", "\r").split("\r") if each.strip()]
        if not versions:
            return
        stream.last_line = line = versions.pop()
        layout, stream.is_cut_off = _DIGITS.sub("0", line), False
        is_indented = text[0] in " \t" and line[:1].isalpha()
        if not is_indented:
            stream.title = stream.title_layout = ""
        for tracker in self._trackers.values():
            if not stream.offer(tracker, line, layout) and versions:
                any(stream.offer(tracker, old, _DIGITS.sub("0", old)) for old in reversed(versions))
        if (is_heading := _is_heading(layout[:_MAX_HEADING_CHARS])) is not None:
            stream.heading, stream.heading_layout = (line, layout) if is_heading else ("", "")
        if not is_indented and _NUMBERED_TITLE.match(line, 0, _MAX_HEADING_CHARS):
            stream.title, stream.title_layout = line, layout
        stream.observations.add(line, layout)


def read_output(
    metrics: Mapping[str, Metric], job: Job, stdout: str, stderr: str = ""
) -> OutputReader:
    """A reader that has been given a finished command's output."""
    reader = OutputReader(metrics, job)
    reader.stdout.add(stdout)
    reader.stderr.add(stderr)
    return reader


def _failure(observations: Mapping[str, Any], readings: Iterable[ValueReading]) -> str:
    """The entry that disowns the result. An "error" away from a metric may be any library's."""
    beside = {name for each in readings for name in parse_object(each.mention.line)}
    entries = {k: v for k, v in observations.items() if k.lower() != "error" or k in beside}
    return reported_failure(entries)


def _is_unclosed(text: str) -> bool:
    return _OPENING.search(text) is not None and text.count("{") > text.count("}")


def _cleaned(line: str) -> str:
    """The line without the wrapping that R, Fortran, NumPy and PyTorch put around a value."""
    line = line.strip()
    if not _NEEDS_CLEANING.search(line):
        return line
    line = _WRAPPED_NUMBER.sub(r"\1", line.replace("：", ": ").replace("−", "-"))
    line = re.sub(r"(\.\d++)D(?=[+-]\d)", r"\1E", line)
    line = re.sub(r"-([$€£¥])(?=\d)", r"\1-", line)
    if re.match(r"\[\d+\]\t", line):  # the cv() of XGBoost and LightGBM prints mean+deviation
        line = re.sub(r"(?<=\d) ?\+ ?(?=\d)", " ± ", line)
    return match[1] if (match := _R_VALUE.fullmatch(line)) else line


@lru_cache(maxsize=1024)
def _is_heading(line: str) -> bool | None:
    """True for words with no number, before a colon or between marks. False ends a heading's reach.

    A ruler and a line that is only `name: value` do neither, and give None.
    """
    line = without_log_prefix(line)
    if _HEADING.fullmatch(line):
        return True
    return None if PAIR.fullmatch(line.strip("\"'{-* ")) or not re.search(r"\w", line) else False

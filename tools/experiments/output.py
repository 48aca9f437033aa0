"""Read a trial's result from what its command prints, as it is printed.

This file cleans the lines, gathers JSON and keeps observations. `mentions.py` finds a metric in a
line, `tracker.py` decides which line counts, and `question.py` words the question if it cannot.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from .capture import Lines, TextTail
from .job import Job
from .measurement import NUMBER, Measurement, read_measurement
from .mentions import MetricName, prefix_length
from .metric import Metric
from .outcome import Outcome, as_measurement, assemble, explain_missing, in_units, reported_failure
from .question import quoted, word_question
from .tracker import STDERR, Question, Reading, Tracker

_MAX_NAMES = 1_000  # of observations: a long run may print endless new ones
_MAX_PAIRS_CHARS = 20_000  # a longer line is a dump, unless it is JSON
_MAX_OBJECT_LINES = 50_000

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\ufeff")
_R_VALUE = re.compile(r'\[1\] "?(.*?)"?')
_WRAPPED_NUMBER = re.compile(  # how NumPy, PyTorch, TensorFlow and JAX print one
    rf"\b(?:np\.(?:float|u?int)\d+|tensor|tf\.Tensor|[aA]rray)\(\[?({NUMBER})\]?"
    r"(?:, (?:shape=\(\), )?[^\W\d][^()]{0,200})?\)"
)
_NEEDS_CLEANING = re.compile(r"[(\[：−D]")
_DIGITS = re.compile(r"\d(?<![\w@].)(?<![^\W\d]-.)\d*+(?:\.\d++)?")  # but not those of f1 or top-5
_BARE_NUMBER = re.compile(rf"({NUMBER}) ?%?", re.IGNORECASE)
_HEADING = re.compile(r"[^:=\d]*[^\W\d][^:=\d]*|.*[^\W\d].*:|([=*#-])\1.*[^\W\d][^:]*|\[[^:=]*\]")
_PAIR = re.compile(r"(\d*[^\W\d][^:=]{0,79}?)\s*[:=]\s*(\S.*)")
_NEXT_NAME = r"(?=[^\W\d][\w ./'-]{0,79}[:=])"
_END_OF_PAIR = re.compile(  # punctuation, or the space after a one-word value
    rf"(?:[,;|\t]| - ) ?{_NEXT_NAME}|(?P<value>=[^\s=,;|]+|[:=] ?[+.\d-][^\s:=,;|]*) {_NEXT_NAME}"
)
_TQDM = re.compile(r".*\d%\|.*\[[\d:]+<[^,\]]*,[^,\]]*,? ?(?P<fields>.*)\]")


@dataclass
class _Stream:
    """Where the reading of stdout or stderr stands."""

    label: str
    heading: str = ""
    heading_layout: str = ""
    last_line: str = ""
    open_object: list[str] = field(default_factory=list)  # pretty-printed JSON, so far

    def offer(self, tracker: Tracker, line: str, layout: str) -> bool:
        key = f"{self.label}{self.heading_layout}\n{layout}"
        return tracker.add(line, self.heading, self.label, key)


class OutputReader:
    """Give `stdout.add` and `stderr.add` the text as it comes, and then ask for the `outcome`.

    The job has the trial's settings, the shapes that earlier trials were read in, and any pruner.
    """

    def __init__(self, metrics: Mapping[str, Metric], job: Job) -> None:
        self._units = {name: metric.unit for name, metric in metrics.items() if metric.unit}
        main = next(name for name, metric in metrics.items() if metric.is_objective)
        settings = job.params.values()
        self._trackers = {
            name: Tracker(MetricName(name, metrics, settings), metric.pattern, job, name == main)
            for name, metric in metrics.items()
        }
        self._main = self._trackers[main]
        self._streams = _Stream(""), _Stream(STDERR)
        self.stdout, self.stderr = (Lines(partial(self._take, each)) for each in self._streams)
        self._unread: dict[str, str] = {}  # the last line of each layout, for observations
        self._observations: dict[str, Any] = {}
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
        self._read_observations()
        last = self._streams[0].last_line
        bare = last if len(self._trackers) == 1 and _BARE_NUMBER.fullmatch(last) else ""
        results = {name: tracker.result(bare) for name, tracker in self._trackers.items()}
        read = {name: each for name, each in results.items() if isinstance(each, Reading)}
        found = {name: self._explain(name, each) for name, each in results.items()}
        observations = {
            name: value
            for name, value in self._observations.items()
            if not any(self._repeats(metric, found[metric], name, value) for metric in found)
        }
        # An "error" counts only beside a metric. Elsewhere it may be any library's chatter.
        entries = {name: value for name, value in observations.items() if name.lower() != "error"}
        for reading in read.values():
            beside = _parse_object(reading.mention.line)
            entries |= {name: beside[name] for name in beside.keys() & observations.keys()}
        outcome = in_units(
            assemble(found, observations, log, reported_failure(entries)), self._units
        )
        questions = [each for each in results.values() if isinstance(each, Question)]
        if questions and outcome.cause != "reported" and not self.stopped:
            self.question = questions[0]
            outcome = outcome.as_failure("no_metric", word_question(questions[0]))
        outcome = replace(
            outcome,
            lines={name: quoted(each.mention) for name, each in read.items()},
            shapes={name: each.shape for name, each in read.items()},
        )
        return self.with_curve(outcome, read.get(self._main.name.name))

    def with_curve(self, outcome: Outcome, result: Reading | None = None) -> Outcome:
        """The outcome with the main metric's curve, if there is early stopping."""
        shape, recorder = self._main.curve(result)
        outcome = recorder.add_curve_to(outcome) if recorder else outcome
        return replace(outcome, curve_shape=shape) if outcome.curve else outcome

    def saved_output(self, stdout: TextTail, stderr: TextTail) -> dict[str, str]:
        """Enough of both streams to read them again. Lines that a tail has lost come before it."""
        lost: dict[str, list[str]] = {"": [], STDERR: []}
        for tracker in self._trackers.values():
            for shape, (line, heading) in tracker.last_lines().items():
                lost[STDERR if shape.startswith(STDERR) else ""] += [heading, line]
        return {"stdout": stdout.text(lost[""]), "stderr": stderr.text(lost[STDERR])}

    def _explain(self, name: str, result: Reading | Question | None) -> Measurement | str:
        """The measurement, or the reason why there is none."""
        if not isinstance(result, Reading):
            pattern = self._trackers[name].pattern
            unmatched = pattern and f"no line matches the pattern of {name}, {pattern.pattern}"
            return unmatched or explain_missing(name, self._observations, "Print")
        start, measurement = result.candidate
        problem = (
            f"the line {quoted(result.mention)!r} gives {name} as something that is not a number"
        )
        if re.match(r"[+-]?\d+,\d", result.mention.line[start:]):
            problem += ": a comma may mark decimals or thousands. Print it with none"
        return measurement or problem

    def _repeats(self, metric: str, found: Measurement | str, name: str, value: Any) -> bool:
        """Whether an observation is the metric over again, perhaps as "Final loss (nats)"."""
        whole = self._trackers[metric].name.whole
        if not isinstance(found, Measurement) or not whole.search(name):
            return False
        same_value = as_measurement(value) in (found, (found.value, ""))
        return bool(same_value or whole.fullmatch(name) or _DIGITS.search(name))

    def _take(self, stream: _Stream, line: str) -> None:
        """Take one printed line. Those of pretty-printed JSON wait for its closing brace."""
        if self._main.stopped_by:
            return
        line = line.rstrip() if line.isprintable() else _TERMINAL_CODE.sub("", line).rstrip()
        is_inside = stream.open_object and line.startswith((" ", "\t", '"', "]", "}"))
        if is_inside and len(stream.open_object) < _MAX_OBJECT_LINES:
            stream.open_object.append(line)
            if line.startswith("}"):
                self._close_object(stream)
            return
        if stream.open_object:
            self._close_object(stream)
        if line.endswith("{") or (line.startswith("{") and not line.endswith("}")):
            stream.open_object = [line]
        else:
            self._read(stream, line)

    def _close_object(self, stream: _Stream) -> None:
        lines, stream.open_object = [line.strip() for line in stream.open_object], []
        whole = " ".join(lines)
        for line in [whole] if _parse_object(_cleaned(whole)) else lines:
            self._read(stream, line)

    def _read(self, stream: _Stream, text: str) -> None:
        # A progress bar goes back over its line with \r or \b. Its last version with a value wins.
        versions = [_cleaned(each) for each in text.replace("\b", "\r").split("\r") if each.strip()]
        if not versions:
            return
        stream.last_line = line = versions.pop()
        layout, gives_a_metric = _DIGITS.sub("0", line), False
        for tracker in self._trackers.values():
            gives_a_metric |= stream.offer(tracker, line, layout) or any(
                stream.offer(tracker, each, _DIGITS.sub("0", each)) for each in reversed(versions)
            )
        if (is_heading := _is_heading(layout[:_MAX_NAMES])) is not None:
            stream.heading, stream.heading_layout = (line, layout) if is_heading else ("", "")
        if gives_a_metric or not stream.label:  # the rest of stderr is other programs' chatter
            self._unread.pop(layout, None)
            self._unread[layout] = line
            if len(self._unread) > _MAX_NAMES or len(line) > _MAX_NAMES:
                self._read_observations()

    def _read_observations(self) -> None:
        lines, self._unread = self._unread.values(), {}
        for line in lines:
            data = _parse_object(line)
            # In `loss=0.2 config={...}`, only the numbers before the brace are pairs.
            pairs = _pairs(line.partition("{")[0] + "{}" if data else line)
            kept = {name: value for name, value in pairs if not (data and isinstance(value, str))}
            for name, value in (kept | data).items():
                self._observations.pop(name, None)  # so that the order is that of the last reports
                self._observations[name] = value
        for name in list(self._observations)[:-_MAX_NAMES]:
            if not reported_failure({name: self._observations[name]}):
                del self._observations[name]


def read_output(
    metrics: Mapping[str, Metric], job: Job, stdout: str, stderr: str = ""
) -> OutputReader:
    """A reader that has been given a finished command's output."""
    reader = OutputReader(metrics, job)
    reader.stdout.add(stdout)
    reader.stderr.add(stderr)
    return reader


def _cleaned(line: str) -> str:
    """The line without the wrapping that R, Fortran, NumPy and PyTorch put around a value."""
    line = line.strip()
    if not _NEEDS_CLEANING.search(line):
        return line
    line = _WRAPPED_NUMBER.sub(r"\1", line.replace("：", ": ").replace("−", "-"))
    line = re.sub(r"(\.\d++)D(?=[+-]\d)", r"\1E", line)
    if re.match(r"\[\d+\]\t", line):  # the cv() of XGBoost and LightGBM prints mean+deviation
        line = re.sub(r"(?<=\d) ?\+ ?(?=\d)", " ± ", line)
    return match[1] if (match := _R_VALUE.fullmatch(line)) else line


@lru_cache(maxsize=1024)
def _is_heading(line: str) -> bool | None:
    """True for words with no number, before a colon or between marks. False ends a heading's reach.

    A ruler and a line that is only `name: value` do neither, and give None.
    """
    line = line[prefix_length(line) :]
    if len(line) < _MAX_NAMES and _HEADING.fullmatch(line):
        return True
    return None if _PAIR.fullmatch(line.strip("\"'{-* ")) or not re.search(r"\w", line) else False


def _parse_object(text: str) -> dict[str, Any]:
    """The JSON object or Python dict in the text, as in `RESULT {"loss": 0.1} done`, if any."""
    if "{" not in text:
        return {}
    text = text[text.index("{") : text.rfind("}") + 1]
    try:
        if text.startswith("{'"):  # from print(some_dict), where NaN is a bare word
            data = ast.literal_eval(re.sub(r"(?<=': )(nan|-?inf)(?=[,}])", r"'\1'", text))
        else:
            data = json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return {}
    return {str(name): value for name, value in data.items()} if isinstance(data, dict) else {}


def _pairs(line: str) -> Iterator[tuple[str, Any]]:
    """Each `name: value` or `name=value` of a line such as "epoch=3 loss=0.25"."""
    if len(line) > _MAX_PAIRS_CHARS or (":" not in line and "=" not in line):
        return
    line = re.sub("  +", " ", line)
    bar = _TQDM.fullmatch(line[:2000])
    line = (
        bar["fields"] if bar else re.sub(r"^\[[^][]*\d[^][]*\] ?", "", line[prefix_length(line) :])
    )
    parts = _END_OF_PAIR.sub(r"\g<value>\n", line).split("\n")
    pairs = [pair for part in parts if (pair := _PAIR.fullmatch(part.strip()))]
    if not any(_BARE_NUMBER.fullmatch(pair[2]) for pair in pairs):
        # With no number among them, it is one sentence: "warning: too hot, see: manual".
        is_bar = "━" in line or "it/s" in line
        pairs = [pair] if not is_bar and (pair := _PAIR.fullmatch(line)) else []
    for name, text in (pair.groups() for pair in pairs):
        number = read_measurement(text) if _BARE_NUMBER.fullmatch(text) else None
        yield name, number.value if number else text

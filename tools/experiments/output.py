"""Read a trial's result from what its command prints, one line at a time.

This file cleans the lines and gathers JSON. `mentions.py` finds a metric in a line, and
`tracker.py` decides which report counts. docs/results.md has the rule with examples.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .measurement import NUMBER
from .mentions import MetricName
from .metric import Metric
from .observations import BARE_NUMBER, parse_object, printed_pairs
from .outcome import Outcome, as_measurement, assemble, in_units, reported_error, reported_failure
from .tracker import Tracker, shorten_line

_MAX_NAMES = 1_000  # of observations: a long run may print endless new ones
_MAX_OBJECT_LINES = 50_000

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\ufeff")
_LINE_END = re.compile(r"[\r\n\b]+")  # a progress bar goes back over its line with \r or \b
_R_VALUE = re.compile(r'\[1\] "?(.*?)"?')
_WRAPPED_NUMBER = re.compile(  # how NumPy, PyTorch, TensorFlow and JAX print one
    rf"\b(?:np\.(?:float|u?int)\d+|tensor|tf\.Tensor|[aA]rray)\(\[?({NUMBER})\]?"
    r"(?:, (?:shape=\(\), )?[^\W\d][^()]{0,200})?\)"
)
_FORTRAN_EXPONENT = re.compile(r"(\.\d+)D(?=[+-]\d)")
_BOOSTING_ROUND = re.compile(r"\[\d+\]\t")


class OutputReader:
    """Give it each line as it is printed with `feed`, and ask for the `outcome` at the end.

    `metrics` is a spec's `metric_details`, for the unit and the pattern of each.
    """

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self._units = {name: metric.unit for name, metric in metrics.items() if metric.unit}
        self._trackers = [
            Tracker(MetricName(name, metric.unit, metrics), metric.pattern)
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
            tracker.settle()
        observations = {
            name: value
            for name, value in self._observations.items()
            if not any(tracker.repeats(name, value) for tracker in self._trackers)
        }
        found = {tracker.name.name: tracker.result(observations) for tracker in self._trackers}
        # An "error" counts only beside a metric. Elsewhere it may be any library's chatter.
        objects = [parse_object(each.line) or {} for each in self._trackers if "{" in each.line]
        failure = reported_failure(observations) or max(map(reported_error, objects), default="")
        outcome = assemble(found, observations, log, failure)
        warnings = [*(each.warning for each in self._trackers), outcome.warning]
        outcome = replace(
            outcome,
            lines={each.name.name: shorten_line(each.line) for each in self._trackers if each.line},
            warning="; ".join(filter(None, warnings)),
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
    """The line without the wrapping that R, Fortran, NumPy and PyTorch put around a value."""
    line = _WRAPPED_NUMBER.sub(r"\1", line.rstrip().replace("：", ":").replace("−", "-"))
    line = _FORTRAN_EXPONENT.sub(r"\1E", line)
    if _BOOSTING_ROUND.match(line):  # the cv() of XGBoost and LightGBM prints mean+deviation
        line = re.sub(r"(?<=\d) ?\+ ?(?=\d)", " ± ", line)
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

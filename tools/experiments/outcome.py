"""What one trial gave, and how that is read from the value that a function returned."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

from ...engine.plain import is_plain_number
from ..tables.headings import name_key, split_unit
from ..tables.units import MAGNITUDE_LETTERS, is_unit
from .measurement import Measurement, read_measurement
from .statuses import disowning_entry, status_of

Cause: TypeAlias = Literal[
    "exception", "exit", "timeout", "nan", "no_metric", "reported",
    "build", "check", "tampering", "printed_twice",  # in a code experiment
]  # fmt: skip

MAX_OBSERVATIONS = 50
MAX_OBSERVATION_CHARS = 1_000

_ERROR_OR_REMARK = re.compile(r"(?:±|\+/?-) ?\S+|\([^()]*\)")


class Shape(TypedDict):
    """The kind of printed line that a campaign reads a metric from."""

    words: str  # those of the line, without its numbers
    picked: NotRequired[int]  # if a person was asked: which of the line's numbers they chose


@dataclass(frozen=True)
class Outcome:
    """What one trial gave: every metric as a finite number, or else a cause of failure."""

    metrics: dict[str, float] = field(default_factory=dict)
    observations: dict[str, Any] = field(default_factory=dict)
    log: str = ""
    cause: Cause | None = None
    error: str = ""
    seconds: float = 0.0
    lines: dict[str, str] = field(default_factory=dict)  # the printed line that gave each metric
    times_printed: dict[str, int] = field(default_factory=dict, compare=False)  # by metric
    units: dict[str, str] = field(default_factory=dict)  # of the metrics that came with one
    shapes: dict[str, Shape | None] = field(default_factory=dict)  # of those lines, if settled
    output: dict[str, str] = field(default_factory=dict)  # both streams, if they raise a question
    stopped: bool = False  # ended early as hopeless; `metrics` then holds its last report
    curve: list[tuple[int, float]] = field(default_factory=list)  # reports, each with its number
    curve_shape: str = ""  # of the printed lines that gave it

    @property
    def ok(self) -> bool:
        return self.cause is None

    def as_failure(self, cause: Cause, error: str) -> "Outcome":
        """This outcome as a failed one. Its numbers are kept, but only as observations."""
        observations = self.observations | self.metrics
        return replace(
            self, metrics={}, units={}, observations=observations, cause=cause, error=error
        )


def from_value(
    value: Any, metrics: Collection[str], log: str = "", optional: Collection[str] = ()
) -> Outcome:
    """Read a dict, a number, or a list with a number for each metric: or None, if `optional`."""
    if isinstance(value, Mapping):
        reported = dict(value)
    elif isinstance(value, list | tuple) and len(value) == len(metrics):
        reported = dict(zip(metrics, value, strict=True))
    elif len(metrics) == 1:
        reported = dict.fromkeys(metrics, value)
    else:
        problem = f"it returned {value!r}. Return a dict with {', '.join(metrics)}"
        return Outcome(log=log, cause="no_metric", error=problem)

    found: dict[str, Measurement | str] = {}
    for metric in metrics:
        key, unit = _find_key(metric, reported, metrics)
        if metric in optional and reported.get(key, "") is None:
            reported[metric] = reported.pop(key)  # an observation, to show that it was said
            continue
        given = reported.pop(key, None)
        if given is None:
            found[metric] = explain_missing(metric, reported, "Return")
        elif measurement := as_measurement(given):
            found[metric] = Measurement(measurement.value, measurement.unit or unit)
            if isinstance(given, list | tuple) and given[1] is not None:
                reported.setdefault(f"{metric}_error", given[1])
        else:
            found[metric] = f"{metric} is {given!r}, which is not a number"
    return assemble(found, reported, log, reported_failure(reported))


def assemble(
    found: Mapping[str, Measurement | str], observations: dict[str, Any], log: str, failure: str
) -> Outcome:
    """Make an outcome from each metric's measurement, or the reason why it has none."""
    measured = {name: each for name, each in found.items() if isinstance(each, Measurement)}
    finite = {name: each.value for name, each in measured.items() if math.isfinite(each.value)}
    units = {name: each.unit for name, each in measured.items() if each.unit}
    outcome = Outcome(finite, observations, log, units=units)
    if failure:
        return outcome.as_failure("reported", f"it reported {failure}")
    for name, each in found.items():
        if isinstance(each, str):
            return outcome.as_failure("no_metric", each)
        if name not in finite:
            shown = "NaN" if math.isnan(each.value) else each.value
            return outcome.as_failure("nan", f"{name} is {shown}")
    return outcome


def in_units(outcome: Outcome, wanted: Mapping[str, str]) -> Outcome:
    """The outcome with its metrics in the campaign's units, or a failure if they cannot be.

    A metric that is wanted in the unit "" has been reported as a bare number so far.
    """
    metrics, units = dict(outcome.metrics), dict(outcome.units)
    for name in metrics.keys() & wanted.keys():
        unit = units.get(name, "")
        value = Measurement(metrics[name], unit).in_unit(wanted[name])
        may_be_millions = not wanted[name] and unit in MAGNITUDE_LETTERS
        if value is None or may_be_millions:
            problem = f"{name} is in {unit}, and the campaign has it in {wanted[name] or 'no unit'}"
            return outcome.as_failure("no_metric", f"{problem}. Report it in one unit")
        if unit and wanted[name]:
            metrics[name], units[name] = value, wanted[name]
    return replace(outcome, metrics=metrics, units=units)


def as_measurement(value: Any) -> Measurement | None:
    """A number, a (mean, error) pair, or text such as "850 ms"."""
    if isinstance(value, str):
        is_all_of_it = len(_ERROR_OR_REMARK.sub("", value).split()) <= 2  # a number and a unit
        return read_measurement(value.strip()) if is_all_of_it else None
    if isinstance(value, list | tuple) and len(value) == 2:
        mean, error = value
        is_error = error is None or (type(error) in (int, float) and not error < 0)
        return as_measurement(mean) if is_error and type(mean) in (int, float) else None
    if not is_plain_number(value):
        return None
    too_large_for_a_float = isinstance(value, int) and value.bit_length() > 1000
    return Measurement(math.inf if too_large_for_a_float else value)


def reported_failure(reported: Mapping[str, Any]) -> str:
    """The entry with which a result disowns its numbers, such as "timeout: true", or ""."""
    for name, value in reported.items():
        if isinstance(value, str):
            key, text = name_key(str(name)), value.strip().casefold()
            is_bad = key in ("result", "outcome") and status_of(text) == "failed"
            if is_bad or (key in ("status", "state") and _is_bad_status(text)):
                return f"{name}: {value}"
    return disowning_entry({k: v for k, v in reported.items() if not isinstance(v, list | dict)})


def _is_bad_status(text: str) -> bool:
    """Judged as a whole, as "out of memory" is, and by its first word: "failed to converge"."""
    first = re.split(r"[\s_,]", text)[0]
    statuses = {status_of(text), status_of(first)}
    return first in ("invalid", "skipped") or not statuses <= {None, "result", "pending"}


def explain_missing(metric: str, others: Collection[str], verb: str) -> str:
    found = f", only {', '.join(list(map(str, others))[-5:])}" if others else ""
    return f'it reported no {metric}{found}. {verb} {{"{metric}": number}}'


def _find_key(
    metric: str, reported: Mapping[str, Any], metrics: Collection[str]
) -> tuple[str, str]:
    """The key that holds the metric, and the unit that the key gives, as "Time (ms)" does."""
    if metric in reported:
        return metric, ""
    others = [key for key in reported if isinstance(key, str) and key not in metrics]
    for key in others:
        if name_key(key) == name_key(metric):
            return key, ""
    bracketed = [
        (key, remark if is_unit(remark) else "")
        for key in others
        if key.endswith((")", "]", "%"))
        for name, remark in split_unit(key)
        if name_key(name) == name_key(metric)
    ]
    # Of "accuracy (train)" and "accuracy (test)", neither is simply the accuracy.
    return bracketed[0] if len(bracketed) == 1 else (metric, "")

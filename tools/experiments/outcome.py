"""What one trial gave, and how that is read from a return value or from printed output."""

import ast
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ..tables.headings import name_key, split_unit

Cause: TypeAlias = Literal["exception", "exit", "timeout", "nan", "no_metric"]

MAX_OBSERVATIONS = 50
MAX_OBSERVATION_CHARS = 1_000

_NUMBER = r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)"
_BARE_NUMBER = re.compile(rf"({_NUMBER}) ?%?", re.IGNORECASE)
_MEASUREMENT = re.compile(  # a number, and its uncertainty, unit or remark
    rf"({_NUMBER})(?: ?(?:±|\+/-) ?{_NUMBER})?(?: ?%| [^\d\s(]\S*)?(?: \([^()]*\))?[.,;]?",
    re.IGNORECASE,
)
_PAIR = re.compile(r"(\d*[^\W\d][^:=]{0,79}?)\s*[:=]\s*(\S.*)")
_NEXT_NAME = r"(?=[^\W\d][\w ./-]{0,79}[:=])"
_END_OF_PAIR = re.compile(  # punctuation, or the space after a one-word value
    rf"(?:[,;|\t]| - ) ?{_NEXT_NAME}|(?P<value>=[^\s=,;|]+|[:=] ?[+.\d-][^\s:=,;|]*) {_NEXT_NAME}"
)
_STAMP = r"\d[\d:.,/TZ-]{7,40}+|\[(?:INFO|[^][\d]{0,20}\d[^][]{0,60})\]"  # but not "[baseline]"
_LOG_PREFIX = re.compile(rf"(?:(?:{_STAMP}|INFO(?::[\w.]+:|\b))[ :|-]*+){{1,6}}(?=[^\W\d])")
_R_VALUE = re.compile(r'^\[1\] "?(.*?)"?$', re.MULTILINE)
_WRAPPED_NUMBER = re.compile(  # how NumPy and PyTorch print one
    rf"\b(?:np\.(?:float|u?int)\d+|tensor)\(({_NUMBER})(?:, [^()]{{0,200}})?\)"
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class Outcome:
    """A trial has every metric as a finite number, or else a cause of failure."""

    metrics: dict[str, float] = field(default_factory=dict)
    observations: dict[str, Any] = field(default_factory=dict)
    log: str = ""
    cause: Cause | None = None
    error: str = ""
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.cause is None


def from_value(value: Any, metrics: Sequence[str], log: str = "", verb: str = "Return") -> Outcome:
    """Read a dict, a number, or a list with one number for each metric."""
    if isinstance(value, Mapping):
        reported = dict(value)
    elif isinstance(value, list) and len(value) == len(metrics):
        reported = dict(zip(metrics, value, strict=True))
    elif len(metrics) == 1:
        reported = {metrics[0]: value}
    else:
        problem = f"it returned {value!r}. Return a dict with {', '.join(metrics)}"
        return Outcome(log=log, cause="no_metric", error=problem)

    values: dict[str, float] = {}
    failure: tuple[Cause, str] | None = None
    for metric in metrics:
        given = reported.pop(_key_of(metric, reported, metrics), None)
        number = _as_number(given)
        if number is None:
            problem = _explain_missing(metric, given, list(reported), verb)
            failure = failure or ("no_metric", problem)
        elif not math.isfinite(number):
            failure = failure or ("nan", f"{metric} is {'NaN' if math.isnan(number) else number}")
        else:
            values[metric] = number
    if failure:
        return Outcome({}, reported | values, log, *failure)
    return Outcome(values, reported, log)


def from_output(stdout: str, metrics: Sequence[str], log: str) -> Outcome:
    """Read JSON objects, `name: value` or `name=value` lines, or a bare number last.

    Where a name is reported more than once, the last report counts.
    """
    text = "\n".join(_COLOUR.sub("", stdout).lstrip("\ufeff").strip().splitlines())
    lines = _R_VALUE.sub(r"\1", _WRAPPED_NUMBER.sub(r"\1", text)).splitlines()
    reported: dict[str, Any] = {}
    for name, value in _reports(lines):
        if name not in metrics:
            name = next((metric for metric in metrics if _means(name, metric)), name)
        reported.pop(name, None)  # so that the order is that of the last reports
        reported[name] = value
    if lines and len(metrics) == 1 and _BARE_NUMBER.fullmatch(lines[-1].strip()):
        reported[metrics[0]] = lines[-1].strip()
    return from_value(reported, metrics, log, "Print")


def _reports(lines: Sequence[str]) -> Iterator[tuple[str, Any]]:
    position = 0
    while position < len(lines):
        line = lines[position].strip()
        end = _end_of_object(lines, position)
        data = _parse_object("\n".join(lines[position:end])) if "{" in line else None
        if data is None:
            yield from _pairs(line)
            position += 1
        else:
            before = _pairs(line.partition("{")[0] + "{}")  # as in `loss=0.2 config={...}`
            yield from (pair for pair in before if not isinstance(pair[1], str))
            yield from ((str(name), value) for name, value in data.items())
            position = end


def _end_of_object(lines: Sequence[str], start: int) -> int:
    """Pretty-printed JSON runs from its opening line, through indented ones, to a "}"."""
    end = start + 1
    if lines[start].startswith("{") and not lines[start].rstrip().endswith("}"):
        while end < len(lines) and lines[end].startswith((" ", "\t", '"', "]")):
            end += 1
        if end < len(lines) and lines[end].startswith("}"):
            end += 1
    return end


def _parse_object(text: str) -> dict[Any, Any] | None:
    text = text[text.index("{") : text.rfind("}") + 1]  # as in `RESULT {"loss": 0.1} done`
    try:
        if text.startswith("{'"):  # from print(some_dict), where NaN is a bare word
            data = ast.literal_eval(re.sub(r"(?<=': )(nan|-?inf)(?=[,}])", r"'\1'", text))
        else:
            data = json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return data if isinstance(data, dict) else None


def _pairs(line: str) -> Iterator[tuple[str, Any]]:
    """One pair, or several as in "epoch=3 loss=0.25"."""
    line = re.sub("  +", " ", line.replace("：", ":"))
    if prefix := _LOG_PREFIX.match(line):
        line = line[prefix.end() :]
    parts = _END_OF_PAIR.sub(r"\g<value>\n", line).split("\n")
    pairs = [pair for part in parts if (pair := _PAIR.fullmatch(part.strip()))]
    if not any(_BARE_NUMBER.fullmatch(pair[2]) for pair in pairs):  # a sentence, then
        pairs = [pair] if (pair := _PAIR.fullmatch(line)) else []
    for pair in pairs:
        number = _as_number(pair[2]) if _BARE_NUMBER.fullmatch(pair[2]) else None
        yield pair[1], pair[2] if number is None else number


def _means(name: str, metric: str) -> bool:
    spellings = (name, *(bare for bare, _ in split_unit(name) if name.endswith((")", "]", "%"))))
    return name_key(metric) in map(name_key, spellings)


def _key_of(metric: str, reported: Mapping[str, Any], metrics: Sequence[str]) -> str:
    if metric in reported:
        return metric
    return next((key for key in reported if key not in metrics and _means(key, metric)), metric)


def _as_number(value: Any) -> float | None:
    if isinstance(value, str) and (match := _MEASUREMENT.fullmatch(value.strip())):
        return int(match[1]) if re.fullmatch(r"[+-]?\d{1,15}", match[1]) else float(match[1])
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return math.inf if isinstance(value, int) and value.bit_length() > 1000 else value


def _explain_missing(metric: str, given: Any, others: Sequence[str], verb: str) -> str:
    if given is not None:
        return f"{metric} is {given!r}, which is not a number"
    found = f", only {', '.join(others[-5:])}" if others else ""
    return f'it reported no {metric}{found}. {verb} {{"{metric}": number}}'

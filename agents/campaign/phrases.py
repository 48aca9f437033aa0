"""Numbers, settings and outcomes as short text, for the model and for people."""

import math
from collections.abc import Mapping
from typing import Any

from ...engine.llm.tokens import clip_tokens, estimate_tokens
from ...engine.plain import without_surrogates
from ...tools.search import Range, Space, Value
from .state import Trial


def one_line(text: str) -> str:
    """Text that cannot pose as another line of a briefing, and that can always be stored."""
    return without_surrogates(" ".join(text.split()))


def shorten(text: str, characters: int) -> str:
    """One line of at most this many characters."""
    line = one_line(text)
    return line if len(line) <= characters else line[: characters - 1] + "…"


def clip(text: str, tokens: int) -> str:
    """One line of at most this many tokens, and a mark where it was cut."""
    line = one_line(text)
    kept = clip_tokens(line, tokens, count=estimate_tokens)
    return line if kept == line else kept.rstrip() + "…"


def number(value: float, spread: float = 0.0, digits: int = 4) -> str:
    """A few digits, and more where values that differ by `spread` would otherwise look alike."""
    if 0 < spread < abs(value):
        digits += int(min(math.log10(abs(value) / spread), 8))
    return f"{float(f'{value:.{digits}g}'):.12g}"


def estimate(mean: float, sd: float) -> str:
    """Such as "79.1±1.2": the mean has only the digits that its uncertainty leaves meaningful."""
    return f"{number(mean, sd, digits=2 if sd else 8)}±{number(sd, digits=2)}"


def with_unit(text: str, unit: str) -> str:
    return f"{text} {unit}".rstrip()


def setting(space: Space, name: str, value: Value) -> str:
    """A parameter's value, with as many digits as matter within its range."""
    parameter = space.parameters[name]
    if isinstance(parameter, Range) and not parameter.step:
        return number(float(value), parameter.high - parameter.low, digits=3)
    return one_line(str(value))


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def measurements(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:.8g}" for name, value in metrics.items())


def outcome(trial: Trial) -> str:
    """A trial's results, or why it has none."""
    if trial["status"] == "failed":  # a person's own words often begin with "failed"
        error = trial["error"]
        return error if error.lower().startswith("failed") else f"failed: {error}"
    if trial["status"] == "stopped" and "curve" in trial:
        return f"stopped early at report {trial['curve'][-1][0]}, {measurements(trial['metrics'])}"
    return measurements(trial["metrics"]) or trial["status"]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def duration(seconds: float) -> str:
    """Such as "3.5 ms", "45 s", "12 min" or "3 h 5 min"."""
    if seconds < 119.5:
        amount, unit = (max(seconds, 0) * 1000, "ms") if seconds < 1 else (seconds, "s")
        return f"{amount:.{1 if amount < 10 else 0}f} {unit}"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def describe(trial: Trial) -> str:
    """A trial's result, settings and number."""
    settings = f" at {assignments(trial['params'])}" if trial["params"] else ""  # code has none
    return f"{outcome(trial)}{settings} (trial {trial['trial']})"

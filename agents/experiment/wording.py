"""Numbers, settings and analyses as short text, for the model and for people."""

import math
from collections.abc import Mapping
from typing import Any

from ...engine.llm import estimate_tokens
from ...tools.search import Range, Space, Value
from .state import Trial

_TRENDS = {
    "peak": "peak {}",
    "valley": "valley, best {}",
    "levels": "best {}",
    "rising": "rising",
    "falling": "falling",
    "flat": "flat",
}


def one_line(text: str) -> str:
    """Text that cannot pose as another line of a briefing, and that can always be stored."""
    return " ".join(text.split()).encode("utf-8", "replace").decode("utf-8")


def shorten(text: str, characters: int) -> str:
    line = one_line(text)
    return line if len(line) <= characters else line[: characters - 1] + "…"


def clip(text: str, tokens: int) -> str:
    """One line of at most this many tokens, and a mark where it was cut."""
    line = one_line(text)
    kept = line[: 6 * tokens]
    while kept and (size := estimate_tokens(kept)) > tokens:
        kept = kept[: len(kept) * tokens // size]
    return line if kept == line else kept.rstrip() + "…"


def number(value: float, spread: float = 0.0, digits: int = 4) -> str:
    """A few digits, and more where values that differ by `spread` would otherwise look alike."""
    if 0 < spread < abs(value):
        digits += int(min(math.log10(abs(value) / spread), 8))
    return f"{float(f'{value:.{digits}g}'):.12g}"


def estimate(mean: float, sd: float) -> str:
    return f"{number(mean, sd, digits=2)}±{number(sd, digits=2)}"


def setting(space: Space, name: str, value: Value) -> str:
    parameter = space.parameters[name]
    if isinstance(parameter, Range) and not parameter.step:
        return number(float(value), parameter.high - parameter.low, digits=3)
    return one_line(str(value))


def assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def measurements(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:.8g}" for name, value in metrics.items())


def outcome(trial: Trial) -> str:
    if trial["status"] == "failed":
        return f"failed: {trial['error']}"
    return measurements(trial["metrics"]) or trial["status"]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def trends(space: Space, analysis: Mapping[str, Any]) -> str:
    """The noise, then each parameter's importance and trend, most important first."""
    results = plural(analysis["results"], "result")
    if not analysis["parameters"]:
        return f"too early, with {results}"
    effects = [
        f"{effect['name']} {effect['importance']:.0%} "
        + _TRENDS[effect["trend"]].format(setting(space, effect["name"], effect["best"]))
        for effect in analysis["parameters"]
    ]
    return f"{results}, noise {number(analysis['noise'], digits=2)}; {'; '.join(effects)}"


def analysis_text(space: Space, analysis: Mapping[str, Any]) -> str:
    """One metric's analysis in full."""
    text = f"{analysis['metric']}: {trends(space, analysis)}"
    if not analysis["parameters"]:
        return text
    best = analysis["estimated_best"]
    value = estimate(best["mean"], best["sd"])
    return f"{text}; best estimate {value} at {assignments(best['params'])}"

"""Numbers, settings and analyses as short text, for the model and for people."""

import math
from collections.abc import Mapping
from typing import Any

from ....engine.llm.tokens import clip_tokens, estimate_tokens
from ....engine.plain import without_surrogates
from ....tools.experiments import Spec
from ....tools.search import Range, Space, Value
from ..state import Trial

MAX_EFFECTS = 5  # that are put into words for people

# Each trend in the briefing's few words, and in a person's.
_TRENDS = {
    "optimum": ("{trend} {best}", "with a {trend} near {best}"),
    "peak": ("peak, best {best}", "with a peak in mid-range and the best results at {best}"),
    "valley": ("valley, best {best}", "with a valley in mid-range and the best results at {best}"),
    "levels": ("best {best}", "and {best} does best"),
    "rising": ("rising", "and higher values raise {metric}"),
    "falling": ("falling", "and higher values lower {metric}"),
    "flat": ("flat", ""),
}


def one_line(text: str) -> str:
    """Text that cannot pose as another line of a briefing, and that can always be stored."""
    return without_surrogates(" ".join(text.split()))


def shorten(text: str, characters: int) -> str:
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
    if trial["status"] == "failed":  # a person's own words often begin with "failed"
        error = trial["error"]
        return error if error.lower().startswith("failed") else f"failed: {error}"
    if trial["status"] == "stopped" and "curve" in trial:
        return f"stopped early at report {trial['curve'][-1][0]}, {measurements(trial['metrics'])}"
    return measurements(trial["metrics"]) or trial["status"]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def trends(spec: Spec, analysis: Mapping[str, Any]) -> str:
    """For the model: the noise, then each parameter's importance and trend."""
    results = plural(analysis["results"], "result")
    if not analysis["parameters"]:
        return f"too early, with {results}"
    effects = [
        f"{effect['name']} {effect['importance']:.0%} {_trend(spec, analysis['metric'], effect)}"
        for effect in analysis["parameters"]
    ]
    return f"{results}, noise {number(analysis['noise'], digits=2)}; {'; '.join(effects)}"


def analysis_text(spec: Spec, analysis: Mapping[str, Any]) -> str:
    """For the model: one metric's analysis in full."""
    text = f"{analysis['metric']}: {trends(spec, analysis)}"
    if not analysis["parameters"]:
        return text
    best = analysis["estimated_best"]
    value = estimate(best["mean"], best["sd"])
    return f"{text}; best estimate {value} at {assignments(best['params'])}"


def effects_sentence(spec: Spec, analysis: Mapping[str, Any]) -> str:
    """For people: which parameters move a metric, and how."""
    metric, results = analysis["metric"], plural(analysis["results"], "result")
    if not analysis["parameters"]:
        return f"With {results}, it is too early to say what moves {metric}."
    clear = [each for each in analysis["parameters"] if each["trend"] != "flat"][:MAX_EFFECTS]
    parts = [
        f"{effect['name']} explains {effect['importance']:.0%}"
        + (" of the variation, " if effect is clear[0] else ", ")
        + _trend(spec, metric, effect, for_people=True)
        for effect in clear
    ]
    if flat := [each["name"] for each in analysis["parameters"] if each["trend"] == "flat"]:
        parts.append(f"no clear effect of {shorten(', '.join(flat), 100)}")
    return f"Effects on {metric}, fitted to {results}: {'; '.join(parts)}."


def _trend(spec: Spec, metric: str, effect: Mapping[str, Any], for_people: bool = False) -> str:
    name, trend = effect["name"], effect["trend"]
    best = setting(spec.space, name, effect["best"])
    if for_people:
        best = f"{best} {spec.space.parameters[name].unit}".rstrip()
    sought = "peak" if spec.metrics[metric] == "maximize" else "valley"
    words = _TRENDS["optimum" if trend == sought else trend][for_people]
    return words.format(trend=trend, best=best, metric=metric)

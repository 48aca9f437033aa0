"""Numbers, settings and outcomes as short text, for the model and for people."""

import math
from collections.abc import Mapping
from typing import Any

from ....engine.llm.tokens import clip_tokens, estimate_tokens
from ....engine.plain import without_surrogates
from ....tools.experiments import Spec
from ....tools.search import Range, Space, Value
from ..state import Trial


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
    return f"{number(mean, sd, digits=2)}±{number(sd, digits=2)}"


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


MAX_EFFECTS = 5  # that are put into words for people

Analysis = Mapping[str, Any]  # of one metric, as `analyze` gives it
Effect = Mapping[str, Any]  # one of its "parameters"


def trends(spec: Spec, analysis: Analysis) -> str:
    """For the model: the noise, then each parameter's importance and trend."""
    results = plural(analysis["results"], "result")
    if not analysis["parameters"]:
        return f"too early, with {results}"
    effects = [
        f"{effect['name']} {effect['importance']:.0%} {_brief_trend(spec, analysis, effect)}"
        for effect in analysis["parameters"]
    ]
    noise = "..".join(dict.fromkeys(number(end, digits=2) for end in analysis["noise_range"]))
    return f"{results}, noise {noise}; {'; '.join(effects)}"


def analysis_text(spec: Spec, analysis: Analysis) -> str:
    """For the model: one metric's analysis in full."""
    text = f"{analysis['metric']}: {trends(spec, analysis)}"
    best = analysis["estimated_best"]
    if not (analysis["parameters"] and best and analysis["metric"] in spec.objectives):
        return text
    value = estimate(best["mean"], best["sd"])
    return f"{text}; best estimate {value} at {assignments(best['params'])}"


def _brief_trend(spec: Spec, analysis: Analysis, effect: Effect) -> str:
    name, trend = effect["name"], str(effect["trend"])
    direction = spec.metric_details[analysis["metric"]].direction
    if trend == "levels" and not direction:
        lowest, highest = (setting(spec.space, name, level) for level in _extremes(effect))
        return f"lowest {lowest}, highest {highest}"
    if trend in ("flat", "rising", "falling") or not direction:
        return trend
    if _is_optimum(trend, direction):
        return f"{trend} {setting(spec.space, name, effect['best_on_average'])}"
    best = f"best {setting(spec.space, name, effect['best'])}"
    return best if trend == "levels" else f"{trend}, {best}"


def effects_sentence(spec: Spec, analysis: Analysis) -> str:
    """For people: which parameters move a metric, and how."""
    metric, results = analysis["metric"], plural(analysis["results"], "result")
    if not analysis["parameters"]:
        needed = plural(analysis["results_needed"], "more setting")
        wait = f": that takes {needed}" if analysis["results_needed"] else ""
        return f"With {results}, it is too early to say what moves {metric}{wait}."
    clear = [each for each in analysis["parameters"] if each["trend"] != "flat"][:MAX_EFFECTS]
    parts: list[str] = []
    for effect in clear:
        when = spec.space.parameters[effect["name"]].when
        name = effect["name"] + (f" (where {when})" if when else "")
        share = f"{effect['importance']:.0%}" + ("" if parts else " of the variation")
        parts.append(f"{name} explains {share}, {_trend(spec, analysis, effect)}")
    if flat := [each["name"] for each in analysis["parameters"] if each["trend"] == "flat"]:
        parts.append(f"no clear effect of {shorten(', '.join(flat), 100)}")
    return f"Effects on {metric}, as estimated from {results}: {'; '.join(parts)}."


def _trend(spec: Spec, analysis: Analysis, effect: Effect) -> str:
    metric, trend = analysis["metric"], effect["trend"]
    direction = spec.metric_details[metric].direction
    if trend in ("rising", "falling"):
        return f"and higher values {'raise' if trend == 'rising' else 'lower'} {metric}"
    if trend == "levels":
        return _levels(spec, analysis, effect)
    if not direction:
        return f"with a {trend} in mid-range"
    if _is_optimum(trend, direction):
        return f"with a {trend} near {_value(spec, effect, effect['best_on_average'])}"
    best = _value(spec, effect, effect["best"])
    return f"with a {trend} in mid-range and the best results at {best}"


def _levels(spec: Spec, analysis: Analysis, effect: Effect) -> str:
    """A level can win on average and yet hold none of the best trials. Then say both."""
    name = effect["name"]
    if not spec.metric_details[analysis["metric"]].direction:
        lowest, highest = (_value(spec, effect, level) for level in _extremes(effect))
        return f"and {analysis['metric']} is lowest with {lowest} and highest with {highest}"
    on_average = _value(spec, effect, effect["best_on_average"])
    of_best_trial = analysis["best"] and analysis["best"]["params"].get(name)
    if of_best_trial is None:
        return f"and {on_average} does best on average"
    if not spec.space.allows(name, of_best_trial):
        return f"and of the levels now allowed {_value(spec, effect, effect['best'])} looks best"
    if of_best_trial == effect["best_on_average"]:
        return f"and {on_average} does best"
    level = _value(spec, effect, of_best_trial)
    return f"and the best trial has {level}, though {on_average} does better on average"


def _is_optimum(trend: str, direction: str) -> bool:
    return trend == ("peak" if direction == "maximize" else "valley")


def _extremes(effect: Effect) -> tuple[Value, Value]:
    """The values at which the metric is lowest and highest."""
    by_result = sorted(effect["effect"], key=lambda point: point[1])
    return by_result[0][0], by_result[-1][0]


def _value(spec: Spec, effect: Effect, value: Value) -> str:
    unit = spec.space.parameters[effect["name"]].unit
    return f"{setting(spec.space, effect['name'], value)} {unit}".rstrip()

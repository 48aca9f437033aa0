"""An analysis in words: which parameters move a metric, and how. Tersely for the model too."""

from collections.abc import Mapping
from typing import Any

from ....tools.experiments import Spec
from ....tools.search import Value
from ...campaign.phrases import assignments, estimate, number, plural, setting, shorten

MAX_EFFECTS = 5  # that are put into words for people
FAR = 0.25  # of a parameter's range

Analysis = Mapping[str, Any]  # of one metric, as `analyze` gives it
Effect = Mapping[str, Any]  # one of its "parameters"


def trends(spec: Spec, analysis: Analysis) -> str:
    """For the model: the noise, then each parameter's importance and trend."""
    results = _basis(analysis)
    if not analysis["parameters"]:
        return f"too early, with {results}"
    effects = [
        f"{effect['name']} {effect['importance']:.0%} {_brief_trend(spec, analysis, effect)}"
        for effect in analysis["parameters"]
    ]
    noise = "..".join(dict.fromkeys(number(end, digits=2) for end in analysis["noise_range"]))
    return f"{results}, noise {noise}; {'; '.join(effects)}"


def _basis(analysis: Analysis) -> str:
    """Such as "5 results and 11 stopped trials"."""
    stopped = analysis.get("stopped", 0)
    results = plural(analysis["results"] - stopped, "result")
    return f"{results} and {plural(stopped, 'stopped trial')}" if stopped else results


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
    direction = spec.metrics[analysis["metric"]].direction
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
    metric, results = analysis["metric"], _basis(analysis)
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
    judged = {each["name"] for each in analysis["parameters"]}
    varied = (name for name, each in spec.space.parameters.items() if each.size != 1)
    if unknown := [name for name in varied if name not in judged]:
        parts.append(f"too few results to judge {shorten(', '.join(unknown), 100)}")
    return f"Effects on {metric}, as estimated from {results}: {'; '.join(parts)}."


def _trend(spec: Spec, analysis: Analysis, effect: Effect) -> str:
    metric, trend = analysis["metric"], effect["trend"]
    direction = spec.metrics[metric].direction
    if trend in ("rising", "falling"):
        verb = "raise" if trend == "rising" else "lower"
        return f"and higher values {verb} {metric}{_exception_to_slope(spec, analysis, effect)}"
    if trend == "levels":
        return _levels(spec, analysis, effect)
    if not direction:
        return f"with a {trend} in mid-range"
    if _is_optimum(trend, direction):
        return f"with a {trend} near {_value(spec, effect, effect['best_on_average'])}"
    best = _value(spec, effect, effect["best"])
    if analysis.get("stopped"):  # the worst trials' results are only projected, so a dip may be too
        return f"with the best results at {best}"
    return f"with a {trend} in mid-range and the best results at {best}"


def _exception_to_slope(spec: Spec, analysis: Analysis, effect: Effect) -> str:
    """A remark, if the best trial lies far from the end that is better on average."""
    name, goal = effect["name"], spec.metrics[analysis["metric"]]
    of_best_trial = analysis["best"] and analysis["best"]["params"].get(name)
    if of_best_trial is None or not goal.direction:
        return ""
    position = spec.space.parameters[name].position
    if abs(position(of_best_trial) - position(effect["best_on_average"])) < FAR:
        return ""
    return f" on average, though the best trial has {_value(spec, effect, of_best_trial)}"


def _levels(spec: Spec, analysis: Analysis, effect: Effect) -> str:
    """Which level does best, and which the best trial has if that is another."""
    name = effect["name"]
    if not spec.metrics[analysis["metric"]].direction:
        lowest, highest = (_value(spec, effect, level) for level in _extremes(effect))
        return f"and {analysis['metric']} is lowest with {lowest} and highest with {highest}"
    on_average = _value(spec, effect, effect["best_on_average"])
    if not analysis["best"] or name not in analysis["best"]["params"]:
        return f"and {on_average} does best on average"
    of_best_trial = analysis["best"]["params"][name]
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

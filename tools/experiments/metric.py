"""One entry of a spec's [metrics]: what is wanted of a measured number."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import InputError
from ..search import Goal
from .fields import Section

GOALS = ("maximize", "minimize")
_KEYS = ("goal", "target", "min", "max", "best_possible", "unit", "pattern")


@dataclass(frozen=True)
class Metric(Goal):
    """A goal of the search, with how to show its values and find them in an experiment's output."""

    unit: str = ""
    pattern: str = ""  # a regular expression whose group is the number

    @property
    def nearest_direction(self) -> str:
        """Every metric has one in `Spec.metrics`. For a target, it is the distance's."""
        return "maximize" if self.sign > 0 and self.target is None else "minimize"

    def limits_in_words(self) -> str:
        """Such as "at most 20 ms". It is empty if there are no limits."""
        if self.min is not None and self.max is not None:
            return f"between {self.min:.12g} and {self._with_unit(self.max)}"
        if self.min is not None:
            return f"at least {self._with_unit(self.min)}"
        return "" if self.max is None else f"at most {self._with_unit(self.max)}"

    def aim_in_words(self, name: str) -> str:
        """Such as "maximize yield", or "bring pH close to 7.4"."""
        aims = [f"{self.direction} {name}"] if self.direction else []
        if self.target is not None:
            aims.append(f"bring {name} close to {self._with_unit(self.target)}")
        if limits := self.limits_in_words():
            aims.append(f"keep {'it' if aims else name} {limits}")
        return " and ".join(aims)

    def _with_unit(self, value: float) -> str:
        return f"{value:.12g} {self.unit}".rstrip()


def read_metric(metrics: Section, name: str) -> Metric:
    """Check one entry of [metrics], which is a goal alone or a table of details."""
    written = metrics.data[name]
    if isinstance(written, str) and written in GOALS:
        return Metric(written)
    if not isinstance(written, Mapping):
        raise metrics.wrong(name, '"maximize" or "minimize", or a table such as { max = 20 }')
    section = metrics.section(name)
    section.allow_only(_KEYS)
    direction, unit = section.choice("goal", GOALS), section.text("unit")
    numbers = {key: section.number(key) for key in ("target", "min", "max", "best_possible")}
    pattern = _read_pattern(section)
    if direction and numbers["target"] is not None:
        fix = "Keep the target to come close to that value. To stop at it, move it under [budget]"
        raise metrics.error(name, f"it has both a goal and a target. {fix}.")
    try:
        metric = Metric(direction, **numbers, unit=unit, pattern=pattern)
    except InputError as error:
        raise metrics.error(name, f"{error}.") from None
    if key := _beyond_limits(metric):
        problem = f"its {key} is not {metric.limits_in_words()}. Change that, or the limit."
        raise metrics.error(name, problem)
    return metric


def _beyond_limits(metric: Metric) -> str:
    """The key, if any, which shows that the limits cannot be what was meant."""
    if metric.target is not None and not metric.allows(metric.target):
        return "target"
    worst_allowed = min(metric.limits, key=metric.merit)
    ideal = metric.best_possible
    out_of_reach = ideal is not None and metric.merit(ideal) < metric.merit(worst_allowed)
    return "best_possible" if out_of_reach else ""


def _read_pattern(section: Section) -> str:
    if not section.text("pattern"):
        return ""
    pattern = str(section.data["pattern"])  # as written: spaces at its ends count
    try:
        groups = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise section.error(
            "pattern", f"it is not a regular expression: {error}. Correct it."
        ) from None
    if groups != 1:
        raise section.wrong(
            "pattern", r"one group around the number, as in 'loss (\S+)', and (?:...) for others"
        )
    return pattern

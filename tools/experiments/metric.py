"""One entry of a spec's [metrics]: what is wanted of a measured number."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass

from .fields import Section

GOALS = ("maximize", "minimize")


@dataclass(frozen=True)
class Metric:
    """A metric has a goal or a target, or else it only sets limits. Limits go with either."""

    goal: str | None = None  # "maximize" or "minimize"
    target: float | None = None  # the value to come as close to as possible
    min: float | None = None  # a result outside min and max is never the best
    max: float | None = None
    best_possible: float | None = None  # such as 100 for a yield in percent
    unit: str = ""
    pattern: str = ""  # a regular expression whose group is the number in a command's output

    @property
    def is_objective(self) -> bool:
        """Whether some values are better than others, beyond meeting the limits."""
        return self.goal is not None or self.target is not None

    @property
    def direction(self) -> str:
        """The goal, or the nearest thing to one: a target's distance is to be minimized."""
        only_a_floor = self.target is None and self.max is None
        return self.goal or ("maximize" if only_a_floor else "minimize")

    def score(self, value: float) -> float:
        """A value, turned so that higher is better."""
        if self.target is not None:
            return -abs(value - self.target)
        return value if self.direction == "maximize" else -value

    def excess(self, value: float) -> float:
        """How far a value lies outside the limits: 0 if it meets them."""
        if self.min is not None and value < self.min:
            return self.min - value
        if self.max is not None and value > self.max:
            return value - self.max
        return 0.0

    def limits_in_words(self) -> str:
        """Such as "at most 20 ms". It is empty if there are no limits."""
        if self.min is not None and self.max is not None:
            return f"between {self.min:.12g} and {self._with_unit(self.max)}"
        if self.min is not None:
            return f"at least {self._with_unit(self.min)}"
        return "" if self.max is None else f"at most {self._with_unit(self.max)}"

    def aim_in_words(self, name: str) -> str:
        """Such as "maximize yield", or "bring pH close to 7.4"."""
        aims = [f"{self.goal} {name}"] if self.goal else []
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
        return Metric(goal=written)
    if not isinstance(written, Mapping):
        raise metrics.wrong(name, '"maximize" or "minimize", or a table such as { max = 20 }')
    section = metrics.section(name)
    section.allow_only([field.name for field in dataclasses.fields(Metric)])
    metric = Metric(
        goal=section.choice("goal", GOALS),
        target=section.number("target"),
        min=section.number("min"),
        max=section.number("max"),
        best_possible=section.number("best_possible"),
        unit=section.text("unit"),
        pattern=_read_pattern(section),
    )
    if problem := _contradiction(metric):
        raise metrics.error(name, problem)
    return metric


def _contradiction(metric: Metric) -> str:
    if not metric.is_objective and not metric.limits_in_words():
        return 'it asks for nothing. Add goal = "maximize" or "minimize", a target, a min or a max.'
    if metric.goal and metric.target is not None:
        return (
            "it has both a goal and a target. Keep the target to come close to that value. "
            "To stop at that value, move the target under [budget]."
        )
    if metric.best_possible is not None and not metric.goal:
        return 'best_possible needs a goal. Add goal = "maximize" or "minimize".'
    if metric.min is not None and metric.max is not None and metric.min > metric.max:
        return "min is above max. Swap them."
    if metric.target is not None and metric.excess(metric.target):
        return f"the target is not {metric.limits_in_words()}. Change the target or the limit."
    ideal = metric.best_possible
    floor = metric.min if metric.goal == "maximize" else metric.max
    if ideal is not None and floor is not None and metric.score(ideal) < metric.score(floor):
        return f"even best_possible is not {metric.limits_in_words()}. Change one of them."
    return ""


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

"""One entry of a spec's [metrics]: what is wanted of a measured number."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import InputError
from ..search import Goal


@dataclass(frozen=True)
class Metric(Goal):
    """A goal of the search, with how to show its values and find them in an experiment's output."""

    unit: str = ""
    pattern: str = ""  # a regular expression whose group is the number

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

    def check_limits(self) -> None:
        """Refuse limits that rule out the target, or even the best possible value."""
        fix = f"is not {self.limits_in_words()}. Change that, or the limit"
        if self.target is not None and not self.allows(self.target):
            raise InputError(f"its target {fix}")
        worst_allowed = min(map(self.merit, self.limits))
        if self.best_possible is not None and self.merit(self.best_possible) < worst_allowed:
            raise InputError(f"its best_possible {fix}")

    def _with_unit(self, value: float) -> str:
        return f"{value:.12g} {self.unit}".rstrip()


def reported(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """The metrics that an experiment reports, which are those without a formula."""
    return {name: metric for name, metric in metrics.items() if not metric.formula}


def first_reported(metrics: Mapping[str, Metric]) -> str:
    """The metric that shows a trial to be finished: the first measured one, objectives first."""
    return max(reported(metrics), key=lambda name: metrics[name].is_objective)

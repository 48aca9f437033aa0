"""What is wanted of each metric, and which of the finished trials give it best."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import ge
from typing import TypeVar

from ..errors import InputError
from .parameters import LARGEST, Value, is_number

K = TypeVar("K")

DIRECTIONS = ("maximize", "minimize")


@dataclass(frozen=True)
class Observation:
    """A finished trial. `metrics` is None if it failed.

    A trial that was `stopped` early gives the values that it had reached. They inform the search,
    but it is never the best. `errors` holds the standard errors that came with the values.
    """

    params: Mapping[str, Value]
    metrics: Mapping[str, float] | None
    stopped: bool = False
    errors: Mapping[str, float] | None = None

    def value(self, metric: str) -> float | None:
        value = self.metrics.get(metric) if self.metrics else None
        return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class Goal:
    """What is wanted of one metric: a direction or a target, limits to stay within, or both."""

    direction: str | None = None  # "maximize" or "minimize"
    target: float | None = None
    min: float | None = None
    max: float | None = None
    best_possible: float | None = None  # no result can beat it, such as a yield of 100
    formula: str = field(default="", kw_only=True)  # gives its value from the settings alone

    def __post_init__(self) -> None:
        if self.direction is not None and self.direction not in DIRECTIONS:
            raise InputError(f'a goal is "maximize" or "minimize", not {self.direction!r}')
        for key in ("target", "min", "max", "best_possible"):
            if (value := getattr(self, key)) is not None and not is_number(value):
                raise InputError(f"{key} is {value!r}; write a number within ±{LARGEST}")
        if not (self.is_objective or self.has_limit):
            raise InputError("give a goal, a target, or a limit such as max = 20")
        if self.direction and self.target is not None:
            raise InputError("a goal and a target contradict each other; keep one")
        if self.best_possible is not None and not self.direction:
            raise InputError('best_possible needs a goal; add goal = "maximize" or "minimize"')
        if not isinstance(self.formula, str):
            raise InputError('formula must be text, such as formula = "0.4 * Pd + 2 * hours"')
        low, high = self.limits
        if low > high:
            raise InputError(f"min is above max ({low} > {high}); swap them")

    @classmethod
    def of(cls, goal: "Goal | str") -> "Goal":
        """The goal itself, or the one that "maximize" or "minimize" stands for."""
        return goal if isinstance(goal, Goal) else cls(goal)

    @property
    def is_objective(self) -> bool:
        """Whether the metric is to be improved, and not only kept within limits."""
        return self.direction is not None or self.target is not None

    @property
    def has_limit(self) -> bool:
        return self.min is not None or self.max is not None

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest acceptable values, infinite where there is no limit."""
        return (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )

    @property
    def ideal(self) -> float | None:
        """The value to come close to: the target, or else the middle of two bare limits."""
        if not self.is_objective and self.min is not None and self.max is not None:
            return (self.min + self.max) / 2
        return self.target

    @property
    def sign(self) -> int:
        """-1 if lower values are better, else 1."""
        only_a_ceiling = not self.is_objective and self.min is None
        return -1 if self.direction == "minimize" or only_a_ceiling else 1

    def merit(self, value: float) -> float:
        """A value turned so that higher is better. For a bare limit, safer counts as better."""
        ideal = self.ideal
        return self.sign * value if ideal is None else -abs(value - ideal)

    def shortfall(self, value: float) -> float:
        """How far a value is beyond the limits; 0 within them."""
        low, high = self.limits
        return max(low - value, value - high, 0.0)

    def allows(self, value: float) -> bool:
        """Whether a value is within the limits."""
        return self.shortfall(value) == 0

    def is_unbeatable(self, value: float) -> bool:
        """Whether a value has reached `best_possible`, or is exactly on target."""
        bound = self.target if self.best_possible is None else self.best_possible
        return bound is not None and self.merit(value) >= self.merit(bound)

    def within_reason(self, estimate: float) -> float:
        """An estimate, made no better than `best_possible`."""
        bound = self.best_possible
        return estimate if bound is None else min(estimate, bound, key=self.merit)


Goals = Mapping[str, Goal | str]  # by the name of the metric


def read_goals(goals: Goals) -> dict[str, Goal]:
    return {metric: Goal.of(goal) for metric, goal in goals.items()}


def objectives(goals: Goals) -> dict[str, Goal]:
    """The metrics to improve; the first decides what "best" means. With only limits, the first."""
    every = list(read_goals(goals).items())
    return dict([(metric, goal) for metric, goal in every if goal.is_objective] or every[:1])


def meets_limits(observation: Observation, goals: Goals) -> bool:
    """Whether a trial measured every metric that has a limit, and kept within it."""
    return all(
        (value := observation.value(metric)) is not None and goal.allows(value)
        for metric, goal in goals.items()
        if isinstance(goal, Goal) and goal.has_limit
    )


def merit_of(observation: Observation, goals: Goals) -> float:
    """How good a trial was in the first objective; -inf if it lacks that, or broke a limit."""
    metric, goal = next(iter(objectives(goals).items()))
    value = observation.value(metric)
    return (
        goal.merit(value) if value is not None and meets_limits(observation, goals) else -math.inf
    )


def best_trial(observations: Sequence[Observation], goals: Goals) -> int | None:
    """The index of the best whole trial that meets every limit, or None if there is none."""
    merits = {i: merit_of(each, goals) for i, each in enumerate(observations) if not each.stopped}
    return max((i for i in merits if merits[i] > -math.inf), key=merits.__getitem__, default=None)


def pareto_front(observations: Sequence[Observation], goals: Goals) -> list[int]:
    """The indices of the trials that no other beats in one objective without losing in another.

    Trials that break a limit or were stopped early take no part.
    """
    return sorted(_front(observations, goals))


def balanced_trial(observations: Sequence[Observation], goals: Goals) -> int | None:
    """The index of the trial on the front that gives up least in any objective, or None.

    What it gives up is counted as a share of the way from that objective's best to its worst there.
    """
    front = _front(observations, goals)
    ends = [(max(column) / 2, min(column) / 2) for column in zip(*front.values(), strict=True)]

    def given_up(index: int) -> list[float]:  # in halves, which cannot overflow
        pairs = zip(front[index], ends, strict=True)
        return sorted(((top - x / 2) / (top - low or 1) for x, (top, low) in pairs), reverse=True)

    return min(front, key=given_up, default=None)


def unbeaten(merits: Mapping[K, Sequence[float]]) -> list[K]:
    """The keys of the rows of merits that no other beats in one place without losing in another."""
    front: list[K] = []
    for key in sorted(merits, key=lambda k: list(merits[k]), reverse=True):  # none beats an earlier
        row = merits[key]
        if not any(merits[other] != row and all(map(ge, merits[other], row)) for other in front):
            front.append(key)
    return front


def _front(observations: Sequence[Observation], goals: Goals) -> dict[int, list[float]]:
    """The merits of each trial on the front, by its index."""
    merits, ranked_by = {}, objectives(goals)
    for index, each in enumerate(observations):
        row = [g.merit(value) for m, g in ranked_by.items() if (value := each.value(m)) is not None]
        if len(row) == len(ranked_by) and not each.stopped and meets_limits(each, goals):
            merits[index] = row
    return {index: merits[index] for index in unbeaten(merits)}

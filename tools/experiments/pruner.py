"""Early stopping: follow a trial's reports, and stop it once it has fallen behind the others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import linear_regression, median
from typing import NamedTuple, Protocol

from .metric import Metric
from .outcome import Outcome

# A trial's reports of its main metric, as (which report, its value). The first report is 1.
Curve = Sequence[Sequence[float]]

MIN_RIVALS = 2  # trials that ran to their end; with fewer there is nothing to judge by
WARM_UP = 0.05  # the share of the leader's reports that every trial is given
MARGIN = 0.1  # a trial may trail by this share of what the leader still had to gain
PACE_KEPT = 0.2  # curves flatten, so a trial is credited with only this share of its recent pace
MOST_WIDENING = 4.0  # a few rivals that began alike would suggest any factor
EVERY_REPORT_UP_TO = 20  # after that the checkpoints thin out, so that a curve stays small


class Pruner(Protocol):
    def should_stop(self, report: int, curve: Curve) -> bool:
        """Whether to stop a trial at this report. Its curve leaves out values such as NaN."""


@dataclass(frozen=True)
class CatchUpPruner:
    """Stops a trial that is behind the leader, and is not improving fast enough to catch up.

    The rivals are the trials that ran to their end, and the leader is the one that ended best. A
    first report shows no pace, so only a `patient` pruner lets a slow starter get past it.
    """

    metric: Metric
    rivals: Sequence[Curve]
    patient: bool = False

    def should_stop(self, report: int, curve: Curve) -> bool:
        if len(self.rivals) < MIN_RIVALS:
            return False
        leader = max(self.rivals, key=lambda rival: self.metric.merit(rival[-1][1]))
        length, final = leader[-1][0], self.metric.merit(leader[-1][1])
        if not WARM_UP * length <= report < length:  # at the end there is nothing left to save
            return False
        ours, leaders = self._best_until(report, curve), self._best_until(report, leader)
        if ours >= leaders - MARGIN * max(final - leaders, 0):
            return False
        if report == 1:
            return not self.patient
        halfway = (report + 1) // 2
        pace = (ours - self._best_until(halfway, curve)) / (report - halfway)
        return not ours + PACE_KEPT * pace * (length - report) >= final  # NaN does not catch up

    def _best_until(self, report: int, curve: Curve) -> float:
        """The best merit so far, which one noisy report cannot spoil."""
        merits = (self.metric.merit(value) for number, value in curve if number <= report)
        return max(merits, default=-math.inf)


class Projection(NamedTuple):
    """Where a stopped trial might have ended, and the standard error of that guess."""

    value: float
    error: float


def project(curve: Curve, rivals: Sequence[Curve]) -> Projection:
    """Move a stopped trial on as its rivals typically did from the same report."""
    report, value = curve[-1]
    paths = [(then, rival[-1][1]) for rival in rivals for number, then in rival if number == report]
    if not paths:
        return Projection(value, 0.0)
    widening = _widening(*zip(*paths, strict=True))
    projected = median(final + widening * (value - then) for then, final in paths)
    # Its gap to a rival may yet close or double, but not by more than that rival still had to move.
    error = max(min(abs(value - then), abs(final - then)) for then, final in paths)
    return Projection(projected, error)


def _widening(thens: Sequence[float], finals: Sequence[float]) -> float:
    """By what factor the gaps between the rivals grew until the end, if they did grow."""
    if len(set(thens)) < 2:
        return 1.0
    return min(max(linear_regression(thens, finals).slope, 1.0), MOST_WIDENING)


class CurveRecorder:
    """Takes a running trial's reports, keeps those at checkpoints, and asks the pruner at each."""

    def __init__(self, metric: str, pruner: Pruner | None) -> None:
        self.metric, self.pruner = metric, pruner
        self.stopped = False
        self.reports = 0
        self._read_last: Callable[[], float | None] = lambda: None
        self._checkpoints: list[tuple[int, float]] = []
        self._next_checkpoint = 1

    def add(self, read: Callable[[], float | None], is_judged: bool = True) -> None:
        """Take the next report, and set `stopped` if the trial should end with it.

        Most reports fall between checkpoints, so `read` is only called for the value if need be.
        """
        self.reports, self._read_last = self.reports + 1, read
        if self.pruner and self.reports == self._next_checkpoint:
            self._next_checkpoint += max(2 * self.reports // EVERY_REPORT_UP_TO, 1)
            self._checkpoints = self._curve()
            if is_judged and read() is not None:
                self.stopped = self.pruner.should_stop(self.reports, self._checkpoints)

    def add_outcome(self, outcome: Outcome) -> None:
        """Take a report that was read like a result. One without the metric is no report."""
        if self.metric in outcome.metrics:
            self.add(lambda: outcome.metrics[self.metric])
        elif outcome.cause == "nan":
            self.add(lambda: math.nan)

    def add_curve_to(self, outcome: Outcome) -> Outcome:
        """The outcome with its curve. For a stopped trial, pass the outcome of its last report."""
        if not self.stopped:
            return replace(outcome, curve=self._curve()) if self.pruner else outcome
        last = self._read_last()
        if last is None or not math.isfinite(last):
            problem = f"{self.metric} was {last} at report {self.reports}"
            return Outcome(log=outcome.log, cause="nan", error=problem)
        if not outcome.ok:  # it was stopped before it came to report its other metrics
            outcome = Outcome({self.metric: last}, log=outcome.log)
        return replace(outcome, curve=self._curve(), stopped=True)

    def _curve(self) -> list[tuple[int, float]]:
        """The checkpoints, and the last report."""
        earlier = [point for point in self._checkpoints if point[0] < self.reports]
        last = self._read_last()
        return (
            [*earlier, (self.reports, last)]
            if last is not None and math.isfinite(last)
            else earlier
        )

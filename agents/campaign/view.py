"""A campaign's state beside its spec, and the facts that follow from the two for any kind.

The best result and the patience are worked out, not stored, so they stay true when a person
corrects or withdraws a result.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

from ...tools.experiments import Metric, Spec
from .state import CampaignState, Trial, Update, by_number


@dataclass(frozen=True)
class BaseCampaign(ABC):
    """A read-only view of one moment. Each kind of campaign completes it."""

    spec: Spec
    state: CampaignState

    @cached_property
    @abstractmethod
    def budgeted(self) -> list[Trial]:
        """The trials that use up the budget."""

    @cached_property
    @abstractmethod
    def best(self) -> Trial | None:
        """The best result within the limits. There is none while no trial meets them."""

    @cached_property
    @abstractmethod
    def baseline(self) -> Trial | None:
        """The trial that gains are measured from, if there is one."""

    @property
    @abstractmethod
    def decisions(self) -> int:
        """What `iterations` caps: each trial that was planned, and each decision without one."""

    @property
    @abstractmethod
    def trials_since_progress(self) -> int:
        """What `patience` caps."""

    @cached_property
    def planned(self) -> list[Trial]:
        """The budgeted trials, and those that have gone back to the budget."""
        return self.budgeted

    @cached_property
    def winner(self) -> Trial | None:
        """The trial to recommend."""
        return self.best

    def after(self, update: Update) -> Self:
        """The campaign as it will be once a node's update is applied."""
        trials = by_number(self.state["trials"], update.get("trials", []))
        steps = self.state["steps"] + update.get("steps", [])
        state = {**self.state, **update, "trials": trials, "steps": steps}
        return replace(self, state=cast(CampaignState, state))

    def trial(self, number: int) -> Trial:
        return self.state["trials"][number - 1]

    @cached_property
    def trials(self) -> list[Trial]:
        """All trials but those that were withdrawn."""
        return [trial for trial in self.state["trials"] if trial["status"] != "withdrawn"]

    @cached_property
    def pending(self) -> list[Trial]:
        return self._with_status("pending")

    @cached_property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial["status"] != "pending"]

    @cached_property
    def ok(self) -> list[Trial]:
        """The trials that ran to their end and gave the main metric, within the limits or not."""
        return self.having(self.metric)

    def having(self, *metrics: str) -> list[Trial]:
        """The trials that ran to their end and gave these metrics. A trial may lack some."""
        return [t for t in self._with_status("ok") if all(m in t["metrics"] for m in metrics)]

    def values(self, metric: str) -> list[float]:
        return [trial["metrics"][metric] for trial in self.having(metric)]

    @cached_property
    def failed(self) -> list[Trial]:
        return [trial for trial in self.finished if trial["status"] == "failed"]

    @cached_property
    def stopped(self) -> list[Trial]:
        """The trials that were stopped early. They are neither results nor failures."""
        return self._with_status("stopped")

    def _with_status(self, status: str) -> list[Trial]:
        return [trial for trial in self.trials if trial["status"] == status]

    @cached_property
    def metric(self) -> str:
        """The main metric, which decides what "best" means: the first with a goal or a target."""
        return self.spec.objectives[0]

    @cached_property
    def goal(self) -> Metric:
        """What is wanted of the main metric."""
        return self.spec.metrics[self.metric]

    def has_score(self, trial: Trial) -> bool:
        """Whether a trial is among the `ok` ones."""
        return trial["status"] == "ok" and self.metric in trial["metrics"]

    def score(self, trial: Trial) -> float:
        """A trial's main result, turned so that higher is better. Limits play no part."""
        return self.goal.merit(trial["metrics"][self.metric])

    def meets_limits(self, trial: Trial) -> bool:
        """Whether a trial has a result, and one that is within every limit."""
        return trial["status"] == "ok" and not self.why_not_best(trial)

    def why_not_best(self, trial: Trial) -> str:
        """Why a finished trial cannot be the best, in a few words. It is empty if it can."""
        if trial["status"] != "ok":
            return "stopped early" if trial["status"] == "stopped" else trial["status"]
        if self.spec.broken_limits(trial["metrics"]):
            return "beyond a limit"
        needed = [self.metric, *(name for name, m in self.spec.metrics.items() if m.has_limit)]
        return next((f"no {name}" for name in needed if name not in trial["metrics"]), "")

    def best_of(self, trials: Iterable[Trial]) -> Trial | None:
        return max(filter(self.meets_limits, trials), key=self.score, default=None)

    @cached_property
    def spread(self) -> float:
        """The distance from the worst score to the best."""
        scores = [self.score(trial) for trial in self.ok]
        return max(scores) - min(scores) if scores else 0.0

    def reached(self, value: float | None) -> bool:
        """Whether the winner's main result is as good as this value, or better."""
        if value is None or self.winner is None:
            return False
        return self.score(self.winner) >= self.goal.merit(value)

    @property
    def at_best_possible(self) -> bool:
        """Whether there is a single objective, and no trial could do better on it."""
        if self.winner is None or len(self.spec.objectives) > 1:
            return False
        return self.goal.is_unbeatable(self.winner["metrics"][self.metric])

    @property
    def tokens(self) -> int:
        return self.state["usage"]["prompt_tokens"] + self.state["usage"]["completion_tokens"]

    @property
    def cost(self) -> float | None:
        """What the tokens cost at the spec's prices, if it gives any."""
        usage, budget = self.state["usage"], self.spec.budget
        if budget.input_price is None and budget.output_price is None:
            return None
        cached = 0 if budget.cached_input_price is None else usage.get("cached_tokens", 0)
        spent = (usage["prompt_tokens"] - cached) * (budget.input_price or 0)
        spent += cached * (budget.cached_input_price or 0)
        return (spent + usage["completion_tokens"] * (budget.output_price or 0)) / 1e6

"""A campaign's state beside its spec, and the facts that follow from the two.

The best result and the patience are worked out here, not stored, so they stay true when a person
corrects or withdraws a result.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...tools.experiments import Spec
from ...tools.search import Observation, Params, analyze, pareto_front
from .spending import cost_of, total_tokens
from .state import CampaignState, Decision, Trial


@dataclass(frozen=True)
class Campaign:
    """A read-only view of one moment."""

    spec: Spec
    state: CampaignState

    def trial(self, number: int) -> Trial:
        return self.state["trials"][number - 1]

    @property
    def decision(self) -> Decision:
        """The decision that is being carried out."""
        assert self.state["decision"]
        return self.state["decision"]

    @cached_property
    def trials(self) -> list[Trial]:
        return [trial for trial in self.state["trials"] if trial["status"] != "withdrawn"]

    @cached_property
    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials if trial["status"] == "pending"]

    @cached_property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial["status"] != "pending"]

    @cached_property
    def ok(self) -> list[Trial]:
        return [trial for trial in self.trials if trial["status"] == "ok"]

    @cached_property
    def failed(self) -> list[Trial]:
        return [trial for trial in self.trials if trial["status"] == "failed"]

    @cached_property
    def budgeted(self) -> list[Trial]:
        """The trials that use up the budget. Earlier data and confirming replicates are free."""
        return [t for t in self.trials if t["source"] != "imported" and "replicate_of" not in t]

    @cached_property
    def rejected(self) -> list[Params]:
        """The settings that a person would not let run."""
        runs = (step for step in self.state["steps"] if step["action"] == "DESIGN_RUN")
        return [step["params"] for step in runs if "trial" not in step]

    @cached_property
    def observations(self) -> list[Observation]:
        """The finished trials, as the surrogate takes them."""
        return [Observation(trial["params"], trial["metrics"] or None) for trial in self.finished]

    @cached_property
    def metric(self) -> str:
        """The first metric, which decides what "best" means."""
        return next(iter(self.spec.metrics))

    @cached_property
    def sign(self) -> int:
        return 1 if self.spec.metrics[self.metric] == "maximize" else -1

    def score(self, trial: Trial) -> float:
        """A result, turned so that higher is better."""
        return self.sign * trial["metrics"][self.metric]

    def best_of(self, trials: Iterable[Trial]) -> Trial | None:
        return max((t for t in trials if t["status"] == "ok"), key=self.score, default=None)

    @cached_property
    def best(self) -> Trial | None:
        return self.best_of(self.ok)

    @cached_property
    def ranked(self) -> list[Trial]:
        return sorted(self.ok, key=self.score, reverse=True)

    @cached_property
    def winner(self) -> Trial | None:
        """The best trial that today's spec still allows, leaving its replicates aside."""
        originals = (trial for trial in self.ranked if "replicate_of" not in trial)
        return next((t for t in originals if self.spec.space.contains(t["params"])), None)

    @cached_property
    def replicates(self) -> list[Trial]:
        """The trials that were run to confirm the winner."""
        number = self.winner["trial"] if self.winner else 0
        return [trial for trial in self.trials if trial.get("replicate_of") == number]

    @cached_property
    def spread(self) -> float:
        """The distance from the worst result to the best."""
        return self.score(self.ranked[0]) - self.score(self.ranked[-1]) if self.ok else 0.0

    @cached_property
    def front(self) -> list[Trial]:
        """The Pareto front. It is empty when there is only one metric."""
        if len(self.spec.metrics) == 1:
            return []
        return [self.finished[i] for i in pareto_front(self.observations, self.spec.metrics)]

    @property
    def analysis_is_current(self) -> bool:
        counts = [(each["results"], each["failures"]) for each in self.state["analysis"][:1]]
        return counts == [(len(self.ok), len(self.failed))]

    @cached_property
    def analysis(self) -> list[dict[str, Any]]:
        """An analysis of all trials for each metric: the stored one, unless it is out of date."""
        if self.analysis_is_current:
            return self.state["analysis"]
        goals = self.spec.metrics.items()
        return [analyze(self.spec.space, self.observations, name, goal) for name, goal in goals]

    @property
    def estimates(self) -> dict[str, Any] | None:
        """The first metric's analysis, if there are enough results to trust it at all."""
        return self.analysis[0] if self.analysis[0]["parameters"] else None

    @property
    def trials_since_progress(self) -> int:
        """How many trials have finished since the best one, or since the Pareto front moved."""
        leaders = self.front or ([self.winner] if self.winner else [])
        leaders = [trial for trial in leaders if "replicate_of" not in trial]
        firsts = {tuple(t["metrics"].values()): t["trial"] for t in reversed(leaders)}
        last = max(firsts.values(), default=len(self.state["trials"]))  # a tie is no progress
        return sum(t["trial"] > last and t["status"] != "pending" for t in self.budgeted)

    @property
    def tokens(self) -> int:
        return total_tokens(self.state["usage"])

    @property
    def cost(self) -> float | None:
        """What the tokens cost at the spec's prices, if it gives any."""
        return cost_of(self.state["usage"], self.spec.budget)

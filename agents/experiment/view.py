"""The facts of a campaign over parameters: what has been tried, what leads, and the estimates."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...tools.experiments.pruner import project
from ...tools.search import (
    Observation,
    Params,
    Space,
    Surrogate,
    agreement,
    analyze,
    balanced_trial,
    pareto_front,
)
from ..campaign.state import DESIGN_RUN, Decision, Trial
from ..campaign.view import BaseCampaign

BALANCED = "Balanced"


class Campaign(BaseCampaign):
    """A read-only view of one moment of a search for the best settings."""

    @property
    def decisions(self) -> int:
        return len(self.state["steps"])

    @property
    def decision(self) -> Decision:
        """The decision that is being carried out."""
        assert self.state["decision"]
        return self.state["decision"]

    @cached_property
    def planned(self) -> list[Trial]:
        """All trials but earlier data and confirming replicates, which are free."""
        return [t for t in self.trials if t["source"] != "imported" and "replicate_of" not in t]

    @cached_property
    def budgeted(self) -> list[Trial]:
        """Excused failures go back to the budget, unless the search goes on heeding them."""
        if self.ok and self._after_the_fix == "failed":
            return self.planned
        return [trial for trial in self.planned if trial["trial"] not in self.excused]

    @cached_property
    def rejected(self) -> list[Params]:
        """The settings that a person would not let run."""
        runs = (step for step in self.state["steps"] if step["action"] == DESIGN_RUN)
        return [step["params"] for step in runs if "trial" not in step]

    @cached_property
    def excused(self) -> list[int]:
        """The numbers of the failures after which a person was told to fix the experiment."""
        failures = [trial["trial"] for trial in self.planned if trial["status"] == "failed"]
        return failures[: self.state["failures_excused"]]

    @cached_property
    def tried(self) -> list[Trial]:
        """All trials but the failures of an experiment that has since been fixed.

        Those say nothing of their settings. It counts as fixed if the very next trial worked.
        """
        is_fixed = self._after_the_fix == "ok"
        return [t for t in self.trials if not (is_fixed and t["trial"] in self.excused)]

    @cached_property
    def finished(self) -> list[Trial]:
        """What the search forgets is in no briefing, plot or conclusion either."""
        return [trial for trial in self.tried if trial["status"] != "pending"]

    @cached_property
    def _after_the_fix(self) -> str | None:
        """The status of the first trial that is not excused."""
        return next((t["status"] for t in self.planned if t["trial"] not in self.excused), None)

    @cached_property
    def observations(self) -> list[Observation]:
        """The finished trials, as the search takes them.

        A stopped trial counts as its projected result, with no error. Given an error, the search
        would spend trials there to reduce it.
        """
        return [replace(self._observation(trial), errors=None) for trial in self.finished]

    @cached_property
    def evidence(self) -> list[Observation]:
        """The observations on which estimates rest.

        A stopped trial with no curve, such as an imported one, tells the search what to avoid, but
        not where it would have ended. Taken as a result, it would pass for enormous noise.
        """
        known = (t for t in self.finished if t["status"] != "stopped" or "curve" in t)
        return [self._observation(trial) for trial in known]

    def _observation(self, trial: Trial) -> Observation:
        metrics, stopped = trial["metrics"], trial["status"] == "stopped"
        errors = None
        if stopped and "curve" in trial:  # an early value would make its settings look worse
            whole = [each["curve"] for each in self.ok if "curve" in each]
            value, error = project(trial["curve"], whole)
            metrics, errors = {**metrics, self.metric: value}, {self.metric: error}
        return Observation(trial["params"], metrics or None, stopped, errors)

    @cached_property
    def related(self) -> list[list[Observation]]:
        """The results of each similar problem. They guide the search, and are in no estimate."""
        return [[Observation(**row) for row in rows] for rows in self.spec.related.values()]

    @cached_property
    def agreement(self) -> list[dict[str, float]]:
        """How far the search follows each similar problem, in each metric."""
        return agreement(self.spec.space, self.observations, self.related, goals=self.spec.metrics)

    @cached_property
    def allowed(self) -> Space:
        """The settings that meet the constraints, and the limits on formulas too."""
        return self.spec.space.within_limits(self.spec.metrics)

    def shared_by(self, batch: Iterable[Params]) -> Params:
        """The `per_batch` values that these settings have, and that today's spec allows."""
        space = self.spec.space
        values = (pair for params in batch for pair in params.items())
        return {n: v for n, v in values if space.parameters[n].per_batch and space.allows(n, v)}

    def fits(self, params: Params, batch: Iterable[Params]) -> bool:
        """Whether settings may join a batch: they differ from it in no `per_batch` value."""
        shared = self.shared_by(batch)
        return all(params.get(name, value) == value for name, value in shared.items())

    @cached_property
    def start_due(self) -> list[Params]:
        """The settings in the spec's `start` that have yet to be run, and are still allowed."""
        if not self.spec.start:
            return []
        tried = [t["params"] for t in self.state["trials"] if t["trial"] not in self.excused]
        runs = Counter(map(self.spec.space.key, tried + self.rejected))
        due = []
        for params in self.spec.start:  # settings that are listed twice run twice
            runs[key := self.spec.space.key(params)] -= 1
            if runs[key] < 0 and self.spec.space.contains(params):
                due.append(params)
        return due

    @cached_property
    def baseline(self) -> Trial | None:
        """The trial of the first settings in `start`: the earliest that gave a result, if any."""
        if not self.spec.start:
            return None
        key = self.spec.space.key
        runs = [t for t in self.finished if key(t["params"]) == key(self.spec.start[0])]
        return min(runs, key=lambda trial: not self.has_score(trial), default=None)

    @cached_property
    def best(self) -> Trial | None:
        return self.best_of(self.ok)

    @cached_property
    def ranked(self) -> list[Trial]:
        """The results, best first. Those beyond a limit come last, the nearest miss first."""
        limited = {name: goal for name, goal in self.spec.metrics.items() if goal.has_limit}
        worst = {n: max(map(g.shortfall, self.values(n)), default=0) for n, g in limited.items()}

        def miss(trial: Trial) -> float:
            """Each limit's miss as a share of the worst. A missing metric counts as the worst."""
            results = trial["metrics"]
            return sum(
                goal.shortfall(results[name]) / (worst[name] or 1) if name in results else 1
                for name, goal in limited.items()
            )

        return sorted(self.ok, key=lambda trial: (miss(trial), -self.score(trial)))

    @cached_property
    def winner(self) -> Trial | None:
        """The best trial that today's spec still allows, leaving its replicates aside."""
        return self.best_of(self._contenders)

    @property
    def steered(self) -> bool:
        """Whether a person has steered with a sentence, and not only with settings."""
        return any(each["text"] for each in self.state["steering"])

    @cached_property
    def replicates(self) -> list[Trial]:
        """The trials that were run to confirm the winner."""
        number = self.winner["trial"] if self.winner else 0
        return [trial for trial in self.trials if trial.get("replicate_of") == number]

    @cached_property
    def _contenders(self) -> list[Trial]:
        """The results within the limits that today's spec allows, leaving replicates aside."""
        originals = (t for t in self.ok if "replicate_of" not in t and self.meets_limits(t))
        return [trial for trial in originals if self.spec.space.contains(trial["params"])]

    @cached_property
    def front(self) -> list[Trial]:
        """The Pareto front, with one trial for each setting. One objective makes no front."""
        if len(self.spec.objectives) == 1:
            return []
        results = [self._observation(trial) for trial in self._contenders]
        by_setting: dict[object, Trial] = {}
        for trial in (self._contenders[i] for i in pareto_front(results, self.spec.metrics)):
            by_setting.setdefault(self.spec.space.key(trial["params"]), trial)
        return list(by_setting.values())

    @cached_property
    def choices(self) -> dict[str, Trial]:
        """The best trial in each objective and then the front's balanced one, each under a label.

        It is empty if one trial is best in every objective. A best trial is on the front, unless
        it lacks another objective.
        """
        if not self.front:
            return {}
        goals, ends = self.spec.metrics, defaultdict[int, list[str]](list)
        for name in self.spec.objectives:
            having = [t for t in self.front + self._contenders if name in t["metrics"]]
            merits = [goals[name].merit(trial["metrics"][name]) for trial in having]
            ends[having[merits.index(max(merits))]["trial"]].append(name)
        if len(ends) < 2:
            return {}
        labels = {number: f"Best {' and '.join(names)}" for number, names in ends.items()}
        balanced = self.front[balanced_trial(list(map(self._observation, self.front)), goals) or 0]
        labels.setdefault(balanced["trial"], BALANCED)
        return {label: self.trial(number) for number, label in labels.items()}

    def led_by(self, metric: str) -> "Campaign":
        """The campaign as it would be with this objective as its main metric."""
        metrics = {metric: self.spec.metrics[metric], **self.spec.metrics}
        view = replace(self, spec=replace(self.spec, metrics=metrics))
        analysis = sorted(self.analysis, key=lambda each: each["metric"] != metric)
        vars(view).update(analysis=analysis, _surrogates=self._surrogates)  # to fit nothing twice
        return view

    @property
    def analysis_is_current(self) -> bool:
        counts = [each["results"] + each["failures"] for each in self.state["analysis"][:1]]
        return counts == [len(self.finished) - sum("curve" not in t for t in self.stopped)]

    @cached_property
    def analysis(self) -> list[dict[str, Any]]:
        """An analysis of all trials for each metric, the main one first. It is always current."""
        if self.analysis_is_current:
            return self.state["analysis"]
        goals = self.spec.metrics
        return [
            analyze(self.spec.space, self.evidence, name, goals[name], limits=goals)
            for name in dict.fromkeys([self.metric, *goals])
        ]

    @property
    def estimates(self) -> dict[str, Any] | None:
        """The main metric's analysis, if there are enough results to estimate anything."""
        return self.analysis[0] if self.ok and self.analysis[0]["noise"] is not None else None

    @property
    def effects(self) -> list[dict[str, Any]]:
        """Each parameter's effect on the main metric. That takes more results than an estimate."""
        return self.estimates["parameters"] if self.estimates else []

    def surrogate(self, metric: str) -> Surrogate:
        """The model of one metric. It needs at least one result."""
        if metric not in self._surrogates:
            goal = self.spec.metrics[metric]
            self._surrogates[metric] = Surrogate(self.spec.space, self.evidence, metric, goal)
        return self._surrogates[metric]

    @cached_property
    def _surrogates(self) -> dict[str, Surrogate]:
        return {}

    @property
    def trials_since_progress(self) -> int:
        """How many trials have finished since the best one, or since the Pareto front moved."""
        leaders = self.front or ([self.winner] if self.winner else [])
        firsts = {tuple(t["metrics"].values()): t["trial"] for t in reversed(leaders)}
        last = max(firsts.values(), default=len(self.state["trials"]))  # a tie is no progress
        return sum(t["trial"] > last and t["status"] != "pending" for t in self.budgeted)

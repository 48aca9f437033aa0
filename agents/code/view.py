"""A code experiment's state beside its spec, and the facts that follow from the two."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, isclose, sqrt
from statistics import fmean
from typing import Any, Self, cast

from ...tools.experiments.spec import Code
from ..campaign.phrases import number
from ..campaign.state import Trial, Update
from ..campaign.view import BaseCampaign
from .state import CodeState, CodeTrial, Files, digests

ROUNDING = 1e-12  # scores that differ by a smaller share than this are the same
NEARLY_EQUAL = 0.02  # of the best score; or else two standard deviations of its noise
# With no timeout in the spec, an endless loop must still end.
MIN_TIME_LIMIT = 600.0  # seconds
MAX_SLOWDOWN = 10  # times the baseline's longest job


@dataclass(frozen=True)
class CodeCampaign(BaseCampaign):
    """A read-only view of one moment. Its best trial is the version now kept."""

    state: CodeState

    @property
    def code(self) -> Code:
        assert self.spec.code
        return self.spec.code

    @property
    def versions(self) -> list[CodeTrial]:
        """Every trial, even one that a person rejected. The first is the baseline."""
        return cast(list[CodeTrial], self.state["trials"])

    def version(self, number: int) -> CodeTrial:
        return self.versions[number - 1]

    @cached_property
    def unfinished(self) -> list[CodeTrial]:
        """The same as `pending`, typed as versions."""
        return [trial for trial in self.versions if trial["status"] == "pending"]

    @cached_property
    def kept(self) -> list[CodeTrial]:
        """The line from the baseline to the best version. Empty until the baseline is measured."""
        return [self.version(number) for number in self.state["kept"]]

    @cached_property
    def since_last_gain(self) -> list[CodeTrial]:
        newest: int = max(self.state["kept"], default=1)
        return [trial for trial in self.versions[newest:] if "undone" not in trial]

    @cached_property
    def near_misses(self) -> list[CodeTrial]:
        """Discarded versions that come close to the best or beat their parent, the best first."""
        best = self.kept[-1]
        margin = max(NEARLY_EQUAL * abs(self.score(best)), 2 * self.noise_of(best))

        def is_near(trial: CodeTrial) -> bool:
            parent = self.version(trial["parent"] or 1)
            beats_parent = bool(parent["metrics"]) and self.score(trial) > self.score(parent)
            return beats_parent or self.score(trial) >= self.score(best) - margin

        lost = (t for t in self.versions if t["verdict"] == "discarded" and "undone" not in t)
        near = (trial for trial in lost if self.meets_limits(trial) and is_near(trial))
        return sorted(near, key=self.score, reverse=True)

    def attempts(self, trial: CodeTrial) -> list[CodeTrial]:
        """The failed versions that a trial repairs, from the first one on, and then itself."""
        parent = self.version(trial["parent"] or 1)
        is_repair = trial["parent"] and parent["status"] == "failed"
        return [*self.attempts(parent), trial] if is_repair else [trial]

    def base_of(self, trial: CodeTrial) -> CodeTrial:
        """The version that an idea began from, so that its diff is more than the last repair."""
        return self.version(self.attempts(trial)[0]["parent"] or 1)

    def output_of(self, trial: CodeTrial) -> str:
        """What a version's failure or first measurement printed, cut to its start and its end."""
        return self.state.get("outputs", {}).get(str(trial["trial"]), trial.get("output_tail", ""))

    @property
    def profile(self) -> str:
        """The start of what `profile` printed for the best version, if it has run."""
        return self.state.get("profiles", {}).get(str(self.kept[-1]["trial"]), "")

    def digests_of(self, trial: CodeTrial) -> dict[str, str]:
        """The digest of each of a version's files. A trial need only list those that it changed."""
        return self.baseline["files"] | trial["files"]

    def files_of(self, trial: CodeTrial) -> Files:
        return {path: self.state["texts"][key] for path, key in self.digests_of(trial).items()}

    def trial_with(self, files: Files) -> CodeTrial | None:
        """The latest trial that had these very bytes, if there was one."""
        wanted = digests(files)
        return next((t for t in reversed(self.versions) if self.digests_of(t) == wanted), None)

    def may_check_again(self, trial: CodeTrial) -> bool:
        """Whether these files have failed the check just once, which may have been chance."""
        if trial.get("cause") != "check" or "rechecks" in trial:
            return False
        return sum(each["files"] == trial["files"] for each in self.versions) == 1

    def scores_of(self, trial: CodeTrial) -> list[float]:
        """Each run's main metric, turned so that higher is better."""
        return [self.goal.merit(run[self.metric]) for run in _comparable_runs(trial)]

    def noise_of(self, trial: CodeTrial) -> float:
        """The standard deviation of a version's runs. It is 0 if there is only one."""
        values = [run[self.metric] for run in _comparable_runs(trial)]
        alike = not values or isclose(min(values), max(values), rel_tol=ROUNDING)
        return 0.0 if alike else sqrt(variance(values))

    def score_in_words(self, trial: CodeTrial) -> str:
        """The main metric, with enough digits to tell it from the last two kept versions'."""
        value = trial["metrics"][self.metric]
        gaps = [
            max(abs(value - each["metrics"][self.metric]), self.noise_of(each))
            for each in self.kept[-2:]
        ]
        smallest = min((gap for gap in gaps if gap > 0), default=0)
        return number(value, spread=100 * smallest)  # the last digit is about a tenth of the gap

    @property
    def is_noisy(self) -> bool:
        return any(map(self.noise_of, [self.baseline, *self.kept[-1:]]))

    @property
    def time_limit(self) -> float:
        """The seconds that one job of an edited version may take."""
        assert self.spec.experiment
        if self.spec.experiment.timeout:
            return self.spec.experiment.timeout
        longest = self.baseline.get("longest_job") or self.baseline["seconds"]
        return max(MIN_TIME_LIMIT, ceil(MAX_SLOWDOWN * longest))

    @property
    def baseline_problem(self) -> str:
        """What went wrong when the untouched project ran, if anything did."""
        baseline = self.baseline
        if "holdout_error" in baseline:
            return f"Its holdout failed: {baseline['holdout_error']}"
        return f"The baseline failed: {baseline['error']}" if "error" in baseline else ""

    def after(self, update: Update) -> Self:
        stored: Mapping[str, Any] = self.state
        growing = update.keys() & {"texts", "outputs", "profiles"}
        return super().after(update | {key: stored.get(key, {}) | update[key] for key in growing})

    @property
    def decisions(self) -> int:
        """Each reply of the model, and each trial of a TUNE."""
        tuned = sum(trial["source"] == "surrogate" for trial in self.versions)
        return self.state["usage"]["calls"] + tuned

    @cached_property
    def budgeted(self) -> list[Trial]:
        """The versions that use up the budget. The baseline is free."""
        return self.trials[1:]

    @cached_property
    def baseline(self) -> CodeTrial:
        return self.versions[0]

    @cached_property
    def best(self) -> CodeTrial | None:
        """The version now kept, unless it is a baseline that breaks a limit."""
        within = self.kept and not self.spec.broken_limits(self.kept[-1]["metrics"])
        return self.kept[-1] if within else None

    @property
    def trials_since_progress(self) -> int:
        return sum(trial["verdict"] is not None for trial in self.since_last_gain)


def variance(values: Sequence[float]) -> float:
    """As in `statistics`, whose exact fractions are too slow to use after every run."""
    offsets = [value - values[0] for value in values]  # so that equal values give exactly 0
    mean = fmean(offsets)
    return sum((offset - mean) ** 2 for offset in offsets) / (len(values) - 1)


def _comparable_runs(trial: CodeTrial) -> list[dict[str, float]]:
    """A version's runs, less a first one under load once there are enough others."""
    return trial["runs"][1:] if "crowded" in trial and len(trial["runs"]) > 2 else trial["runs"]

"""The lab where trials run by themselves: it turns pending trials into a pool's jobs."""

import logging
import re
from collections.abc import Callable
from typing import cast

from ....tools.errors import InputError
from ....tools.experiments import JobRunner
from ....tools.experiments.capture import fit_for_storing
from ....tools.experiments.outcome import from_value
from ....tools.experiments.pruner import CatchUpPruner, Pruner
from ....tools.search import Parameter, Range, Value
from ..state import Trial
from ..view import BaseCampaign
from .pool import JobResult, Pool
from .unclear import curve_shape, job_for, read_again
from .units import in_campaign_units

logger = logging.getLogger("steploop.campaign")


class Machine:
    """Runs a campaign's trials with a runner."""

    def __init__(
        self, runner: JobRunner, pool: Pool, progress: Callable[[str], None] | None = None
    ) -> None:
        self._runner, self._pool, self._progress = runner, pool, progress
        self._has_shown_lines = self._has_warned_of_curve = False

    def room(self, campaign: BaseCampaign) -> int:
        """How many more trials to plan before waiting for results."""
        return self._pool.room(len(campaign.pending))

    def submit(self, campaign: BaseCampaign) -> None:
        """Start the pending trials that are not running yet."""
        for trial in campaign.pending:
            if trial["trial"] not in self._pool:
                job = job_for(trial, campaign.spec, campaign.ok, _pruner_for(trial, campaign))
                self._pool.start(job, self._runner.run_job)

    def collect(self, campaign: BaseCampaign, wait: bool) -> list[Trial]:
        """Newly finished trials. With `wait`, at least one, or none once an outage's pause ends."""
        self.submit(campaign)
        trials: list[Trial] = []
        for result in self._pool.collect(wait):
            if "output" in result:
                result = self._settle(result, campaign, [*campaign.ok, *trials])
            trial = cast(Trial, {**campaign.trial(result["trial"]), **result})
            _check_metrics(trial, campaign)
            trials.append(in_campaign_units(trial, campaign.spec, [*campaign.trials, *trials]))
        for trial in trials:
            self._remark_on(trial, campaign)
        return [_with_advice(trial, campaign) for trial in trials]

    def _settle(self, result: JobResult, campaign: BaseCampaign, earlier: list[Trial]) -> JobResult:
        """Have an unclear output read. If nobody can say how, stop, and lose no trial."""
        try:
            return read_again(result, campaign.spec, earlier, self._pool.saved_at(result["trial"]))
        except InputError:
            self._pool.wait_for_all()
            raise

    def _remark_on(self, trial: Trial, campaign: BaseCampaign) -> None:
        """Show how the output was read, once in a run, so that a misreading is seen early."""
        number = trial["trial"]
        if trial["status"] != "ok":
            return
        if self._progress and "lines" in trial and not self._has_shown_lines:
            self._has_shown_lines = True
            for metric, line in trial["lines"].items():
                self._progress(f"Trial {number}: {metric} was read from the line: {line}")
        lacks_curve = campaign.spec.early_stop and len(trial.get("curve", [])) < 2
        if lacks_curve and not self._has_warned_of_curve:
            self._has_warned_of_curve = True
            logger.warning(
                "Trial %d did not report %s as it went, so early_stop has nothing to go by. "
                "Print it, or yield it, after each epoch.",
                *(number, campaign.metric),
            )


def _check_metrics(trial: Trial, campaign: BaseCampaign) -> None:
    """Fail a trial that lacks a metric or has NaN for one, as a user's own runner may allow."""
    if trial["status"] == "ok":
        spec = campaign.spec
        absent = dict.fromkeys(name for name in spec.optional if name in trial["observations"])
        outcome = from_value(absent | trial["metrics"], spec.reported, optional=absent)
        trial["metrics"] = outcome.metrics
        trial["observations"] = {**trial["observations"], **fit_for_storing(outcome).observations}
        if outcome.cause:
            trial["status"], trial["cause"], trial["error"] = "failed", outcome.cause, outcome.error


def _with_advice(trial: Trial, campaign: BaseCampaign) -> Trial:
    """A failed trial, with a fix if its error points at a parameter that has never yet worked."""
    if trial.get("cause") not in ("exit", "exception"):
        return trial
    untested = [
        (campaign.spec.space.parameters[name], value)
        for name, value in trial["params"].items()
        if not any(name in each["params"] for each in campaign.ok)
    ]
    error = trial["error"]
    quoted = [(parameter, value) for parameter, value in untested if _quotes(error, value)]
    # Python's own complaint does not say which value it means.
    suspects = quoted or (untested if re.search(r"float.*\bint(eger)?s?\b|integers", error) else [])
    if names := [each.name for each, _ in suspects if _may_be_whole(each)]:
        fix = f"If {' or '.join(names)} must be a whole number, add step = 1 to its range"
    elif switches := [each for each, value in quoted if isinstance(value, bool) and not each.flag]:
        name = switches[0].name
        fix = f'If {name} is a switch, give it flag = "--{name}", and pass only "{{{name}}}"'
    else:
        return trial
    return {**trial, "error": f"{error.rstrip('.')}. {fix}"}


def _quotes(error: str, value: Value) -> bool:
    text = str(value).lower() if isinstance(value, bool) else str(value)  # as a command gets it
    return bool(re.search(rf"(?<![\w.]){re.escape(text)}(?!\w|\.\d)", error))


def _may_be_whole(parameter: Parameter) -> bool:
    """A continuous range with whole bounds, and whole numbers between them."""
    if not isinstance(parameter, Range) or parameter.step:
        return False
    return parameter.low % 1 == parameter.high % 1 == 0 and parameter.high - parameter.low > 1


def _pruner_for(trial: Trial, campaign: BaseCampaign) -> Pruner | None:
    """A trial's pruner. It carries the rivals' curves, so it judges alike wherever it runs."""
    if not campaign.spec.early_stop:
        return None
    # A baseline and a replicate are run for their final value, so they get no rivals.
    if trial["params"] in campaign.spec.start or "replicate_of" in trial:
        return CatchUpPruner(campaign.goal, [])
    shape = curve_shape(campaign.ok)
    alike = [each for each in campaign.ok if each.get("curve_shape", shape) == shape]
    rivals = [each for each in alike if "curve" in each and campaign.meets_limits(each)]
    # Patience costs a report for each hopeless trial, so only every other trial gets it.
    patient = trial["trial"] % 2 == 1
    return CatchUpPruner(campaign.goal, [each["curve"] for each in rivals], patient)

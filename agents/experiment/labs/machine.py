"""The lab where trials run by themselves: it turns pending trials into a pool's jobs."""

from typing import cast

from ....tools.experiments import Job, JobRunner
from ....tools.experiments.pruner import MedianPruner, Pruner
from ..campaign import Campaign
from ..state import Trial
from .pool import Pool


class Machine:
    def __init__(self, runner: JobRunner, pool: Pool) -> None:
        self._runner, self._pool = runner, pool

    def room(self, campaign: Campaign) -> int:
        return self._pool.room(len(campaign.pending))

    def submit(self, campaign: Campaign) -> None:
        for trial in campaign.pending:
            if trial["trial"] not in self._pool:
                pruner = _pruner_for(trial, campaign)
                job = Job(trial["params"], trial["seed"], trial["trial"], pruner=pruner)
                self._pool.start(job, self._runner.run_job)

    def collect(self, campaign: Campaign, wait: bool) -> list[Trial]:
        self.submit(campaign)
        results = self._pool.collect(wait)
        return [cast(Trial, {**campaign.trial(each["trial"]), **each}) for each in results]


def _pruner_for(trial: Trial, campaign: Campaign) -> Pruner | None:
    """A trial takes its rivals' curves with it, so it is judged alike wherever it runs."""
    if not campaign.spec.early_stop:
        return None
    # A baseline and a replicate are run for their final value, so they get no rivals.
    if trial["params"] in campaign.spec.start or "replicate_of" in trial:
        return MedianPruner(campaign.goal, [])
    rivals = [each for each in campaign.ok if "curve" in each and campaign.meets_limits(each)]
    return MedianPruner(campaign.goal, [each["curve"] for each in rivals])

"""Run one trial with no campaign around it."""

from steploop.tools.experiments import Job
from steploop.tools.experiments.runners import run_and_time


def run_trial(runner, params, seed=0, **job):
    return run_and_time(runner.run_job, Job(params, seed, **job))

"""Between the user's files and the experiment agent: the spec, the runners and results files."""

from .cluster import dask_executor
from .job import Job, trial_seed
from .loading import load_spec
from .metric import Metric
from .outcome import Outcome
from .results import Results, parse_results, read_results
from .rows import Row
from .runners import JobRunner, Runner, make_runner
from .spec import Budget, Experiment, Spec

__all__ = [
    "Budget",
    "Experiment",
    "Job",
    "JobRunner",
    "Metric",
    "Outcome",
    "Results",
    "Row",
    "Runner",
    "Spec",
    "dask_executor",
    "load_spec",
    "make_runner",
    "parse_results",
    "read_results",
    "trial_seed",
]

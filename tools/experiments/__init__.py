"""Between the user's files and the experiment agent: the spec, the runners and results files.

A spec:      spec.py is what it means; loading.py makes one, with schema.py and programs.py.
A trial:     runners.py, then execution.py, process.py and supervisor.py; child.py for a function.
Its output:  output.py, then mentions.py, tracker.py and question.py; capture.py and redaction.py.
A table:     results.py, then rows.py and columns.py.
"""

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

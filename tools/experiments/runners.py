"""A runner runs one trial of an experiment. It can be pickled, to work in a pool or cluster."""

import copy
import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ..errors import InputError
from ..search.parameters import nested
from ..search.rules import ABSENT
from ..text import read_text
from . import child
from .capture import Lines, fit_for_storing
from .execution import Program, fill, own_folder, trial_facts
from .job import Job
from .outcome import Outcome, from_value
from .output import OutputReader, read_output
from .process import scheduler_warnings
from .pruner import CurveRecorder
from .redaction import hide_variables
from .spec import TRIAL_PLACEHOLDERS, Experiment, Spec

_LONGEST_MESSAGE = 100_000_000  # characters of what a function in a child process returns


@runtime_checkable
class JobRunner(Protocol):
    """All that a campaign asks of a runner."""

    def run_job(self, job: Job) -> Outcome:
        """Run one trial, perhaps beside others. A failed one is an Outcome, not an exception."""

    def stop(self) -> None:
        """End the trials that are running. It is called from another thread."""


def make_runner(spec: Spec, function: Callable[..., Any] | None = None) -> JobRunner:
    """The runner of the spec's experiment, or of `function` in this process if one is given."""
    if function is not None:
        if not callable(function):
            raise InputError(f"The experiment must be a function, not {type(function).__name__}.")
        return CallableRunner(spec, function)
    if spec.experiment is None:
        raise InputError(
            f"{spec.source}: [experiment] is missing. Add it with one of command, function, table "
            "or manual = true."
        )
    if spec.manual:
        raise InputError(f"{spec.source}: the experiment is manual. Use `steploop ask` and `tell`.")
    if spec.experiment.kind == "table":
        return TableRunner(spec, spec.experiment)
    return ProcessRunner(spec, spec.experiment)


class Runner(ABC):
    """A base for runners: write `run`, and pass the runner to `optimize`."""

    def __init__(self, spec: Spec) -> None:
        self.metrics = list(spec.reported)

    @abstractmethod
    def run(self, params: Mapping[str, Any], seed: int) -> Outcome:
        """Run one trial. A failed experiment is an Outcome, not an exception."""

    def run_job(self, job: Job) -> Outcome:
        """What a campaign calls. Override it to learn the trial's number, folder or worker."""
        return self.run(job.params, job.seed)

    def stop(self) -> None:  # noqa: B027
        """Called from another thread when the campaign is interrupted."""


def run_and_time(run_job: Callable[[Job], Outcome], job: Job) -> Outcome:
    """Run a trial where it belongs, such as on a worker, and make its outcome fit to store.

    A trial that a scheduler's warning may have ended has not failed, so it starts again.
    """
    started, warnings = time.monotonic(), len(scheduler_warnings)
    outcome = run_job(job)
    if not isinstance(outcome, Outcome):
        raise InputError(f"A runner must return an Outcome, not {type(outcome).__name__}.")
    if len(scheduler_warnings) > warnings and outcome.cause in ("exit", "exception", "no_metric"):
        return run_and_time(run_job, job)
    return replace(fit_for_storing(outcome), seconds=time.monotonic() - started)


class _BuiltInRunner:
    """What our own runners know of the spec."""

    def __init__(self, spec: Spec) -> None:
        self.tuned, self.metrics = list(spec.space.parameters), spec.reported
        self.main_metric, self.optional = spec.objectives[0], spec.optional

    def stop(self) -> None:
        """There is nothing to do, as each job watches its own cancellation."""

    def follow_yield(self, value: Any, recorder: CurveRecorder) -> bool:
        """Take what a generator yields as a report. Returns whether it should go on."""
        if recorder.pruner:
            # A list has one number for each metric. A number alone is the main metric.
            names = self.metrics if isinstance(value, list) else [self.main_metric]
            recorder.add_outcome(from_value(value, names))
        return not recorder.stopped

    def read_reply(self, reply: Mapping[str, Any], log: str = "") -> Outcome:
        """The outcome of a function, from what `child.call` made of it."""
        if "error" in reply:
            return Outcome(log=log + reply["traceback"], cause="exception", error=reply["error"])
        return from_value(reply["value"], self.metrics, log, self.optional)


class CallableRunner(_BuiltInRunner):
    """Calls a function in this process."""

    def __init__(self, spec: Spec, function: Callable[..., Any]) -> None:
        super().__init__(spec)
        self.function = function

    def run_job(self, job: Job) -> Outcome:
        recorder = CurveRecorder(self.main_metric, job.pruner)

        def on_yield(value: Any) -> bool:
            job.cancellation.check()
            return self.follow_yield(value, recorder)

        signature = child.signature_of(self.function)
        wants_folder = signature is not None and "dir" in signature.parameters
        with own_folder(job) if wants_folder else nullcontext(Path()) as folder:
            facts = trial_facts(job, folder)
            params = copy.deepcopy(job.params)  # the function may change a level that is a list
            reply = child.call(self.function, params, self.tuned, facts, on_yield)
        if "error" in reply:  # `on_yield` may have raised it
            job.cancellation.check()
        return recorder.add_curve_to(self.read_reply(reply))


class TableRunner(_BuiltInRunner):
    """Looks the result up in a table of measurements."""

    def __init__(self, spec: Spec, experiment: Experiment) -> None:
        super().__init__(spec)
        self.measured = experiment.measured

    def run_job(self, job: Job) -> Outcome:
        settings = [job.params.get(name, ABSENT) for name in self.tuned]
        row = self.measured.get(nested(settings, tuple))  # as `Space.key`, which cannot be pickled
        if row is None:
            return Outcome(cause="no_metric", error="the table has no result for these settings")
        return from_value(row, self.metrics, optional=self.optional)


class ProcessRunner(_BuiltInRunner):
    """Each trial has a process of its own, so that a time-out or a crash ends only that trial."""

    def __init__(self, spec: Spec, experiment: Experiment) -> None:
        super().__init__(spec)
        self.experiment = experiment
        self.has_own_copy = spec.code is not None  # of the project, for each trial
        self.flags = {name: each.flag for name, each in spec.space.parameters.items()}
        self._public_names = spec.public_names

    def run_job(self, job: Job) -> Outcome:
        hide_variables(self.experiment.env, self._public_names)  # here, as this may be a worker
        program = _Command if self.experiment.kind == "command" else _Child
        return program(self, job).run()


class _Command(Program):
    """Runs a command, and reads the result from its `result` file or from what it prints.

    Each line is read as soon as it is printed, so none is lost however much follows it.
    """

    def __init__(self, runner: ProcessRunner, job: Job) -> None:
        super().__init__(runner.experiment, job, runner.flags)
        self.reader, self._metrics = OutputReader(runner.metrics, job), runner.metrics
        result = runner.experiment.result
        is_shared = result and not any(f"{{{name}}}" in result for name in TRIAL_PLACEHOLDERS)
        if is_shared and job.worker and not runner.has_own_copy:
            raise InputError(
                f"experiment.result: trials that run side by side would all write {result}. "
                'Give each its own, as in "{dir}/metrics.json".'
            )

    def execute(self) -> Outcome:
        result = self.experiment.result
        path = self.working_folder / fill(result, self.values)
        earlier = _version_of(path)
        outcome = super().execute()
        if not outcome.ok:
            return self.reader.with_curve(outcome)
        if result and not self.reader.stopped:
            outcome = self.reader.with_curve(self._read_file(path, earlier, outcome.log))
        else:
            outcome = self.reader.outcome(outcome.log)
            if self.reader.question:
                outcome = replace(
                    outcome, output=self.reader.saved_output(self.stdout, self.stderr)
                )
        if outcome.cause == "no_metric":  # it may have answered a SIGTERM with exit status 0
            self.allow_for_shutdown()
        return outcome

    def on_stdout(self, text: str) -> None:
        super().on_stdout(text)
        self.reader.stdout.add(text)

    def on_stderr(self, text: str) -> None:
        super().on_stderr(text)
        self.reader.stderr.add(text)

    def should_end(self) -> bool:
        return self.reader.stopped

    def _read_file(self, path: Path, earlier_version: tuple[int, ...], log: str) -> Outcome:
        failure = Outcome(log=log, cause="no_metric")
        with suppress(OSError):  # a network drive shows a new file once its folder is listed
            os.listdir(path.parent)
        if _version_of(path) in ((), earlier_version):
            fix = "The command must wait for its job, as `sbatch --wait` does"
            return replace(failure, error=f"it did not write {path}. {fix}")
        try:
            text = read_text(path)
        except InputError as error:
            return replace(failure, error=str(error))
        if text.count("{") > text.count("}"):
            problem = "its result file ends in the middle of a JSON object. Close it before exiting"
            return replace(failure, error=problem)
        reader = read_output(self._metrics, replace(self.job, pruner=None), text)
        outcome = reader.outcome(log)
        return replace(outcome, output={"stdout": text} if reader.question else {})


def _version_of(path: Path) -> tuple[int, ...]:
    """What changes when a file is written, to tell this trial's from an earlier one's."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class _Child(Program):
    """Calls the spec's function in a child process, and talks to it as `child.main` describes."""

    def __init__(self, runner: ProcessRunner, job: Job) -> None:
        super().__init__(runner.experiment, job, runner.flags)
        self.recorder = CurveRecorder(runner.main_metric, job.pruner)
        self.reply: dict[str, Any] = {}
        self._runner = runner
        self._lines = Lines(self._on_message, _LONGEST_MESSAGE)

    def execute(self) -> Outcome:
        outcome = super().execute()
        if outcome.ok and self.reply:
            outcome = self._runner.read_reply(self.reply, outcome.log)
            if outcome.error.startswith("SystemExit"):  # as Lightning answers a SIGTERM
                self.allow_for_shutdown()
        elif outcome.ok:
            problem = f"the process ended before {self.experiment.function.split(':')[-1]} returned"
            outcome = replace(outcome, cause="no_metric", error=problem)
        return self.recorder.add_curve_to(outcome)

    def arguments(self) -> Sequence[str]:
        return [sys.executable, "-P", child.__file__]

    def send_input(self) -> None:
        request: dict[str, Any] = {
            "function": self.experiment.function,
            "params": dict(self.job.params),
        }
        request |= {"tuned": self._runner.tuned, "facts": self.facts}
        self.process.send(json.dumps(request) + "\n")

    def on_stdout(self, text: str) -> None:
        self._lines.add(text)

    def _on_message(self, line: str) -> None:
        if not line.startswith(('{"yielded":', '{"value":', '{"error":')):
            return  # such as a greeting from sitecustomize.py
        message = json.loads(line)
        if "yielded" in message:
            go_on = self._runner.follow_yield(message["yielded"], self.recorder)
            self.process.send(json.dumps(go_on) + "\n")
        else:
            self.reply = message

"""A runner runs one trial of an experiment. It can be pickled, to work in a pool or cluster."""

import copy
import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ..errors import InputError
from ..search.parameters import nested
from ..search.rules import ABSENT
from ..text import read_text
from . import child
from .capture import Lines, fit_for_storing
from .execution import Program, fill, own_folder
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
    runners: dict[str, Callable[[Spec], JobRunner]]
    runners = {"table": TableRunner, "command": CommandRunner, "function": ChildRunner}
    return runners[spec.experiment.kind](spec)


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
    """What our own runners keep of the spec, which cannot be pickled whole."""

    def __init__(self, spec: Spec) -> None:
        self.experiment = spec.experiment or Experiment("function", spec.folder)
        self.metrics, self.optional = spec.reported, spec.optional
        self.main_metric, self._public_names = spec.objectives[0], spec.public_names
        self.flags = {name: each.flag for name, each in spec.space.parameters.items()}
        self.tuned = list(spec.space.parameters)
        self.has_own_copy = spec.code is not None  # of the project, for each trial

    def stop(self) -> None:
        """There is nothing to do, as each job watches its own cancellation."""

    @contextmanager
    def program(self, job: Job) -> Iterator[Program]:
        """A process for the trial, so that a time-out or a crash ends only that trial."""
        hide_variables(self.experiment.env, self._public_names)  # here, as this may be a worker
        with own_folder(job) as folder:
            yield Program(self.experiment, replace(job, dir=folder), self.flags)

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


class TableRunner(_BuiltInRunner):
    """Looks the result up in a table of measurements."""

    def run_job(self, job: Job) -> Outcome:
        key = nested([job.params.get(name, ABSENT) for name in self.tuned], tuple)  # as `Space.key`
        if (row := self.experiment.measured.get(key)) is None:
            return Outcome(cause="no_metric", error="the table has no result for these settings")
        return from_value(row, self.metrics, optional=self.optional)


class CallableRunner(_BuiltInRunner):
    """Calls a function in this process."""

    def __init__(self, spec: Spec, function: Callable[..., Any]) -> None:
        super().__init__(replace(spec, experiment=None))  # whose table or secrets it has no use for
        self.function = function

    def run_job(self, job: Job) -> Outcome:
        recorder = CurveRecorder(self.main_metric, job.pruner)

        def on_yield(value: Any) -> bool:
            job.cancellation.check()
            return self.follow_yield(value, recorder)

        signature = child.signature_of(self.function)
        wants_folder = signature is not None and "dir" in signature.parameters
        with own_folder(job) if wants_folder else nullcontext(Path()) as folder:
            facts = job.facts | {"dir": str(folder)}
            params = copy.deepcopy(job.params)  # the function may change a level that is a list
            reply = child.call(self.function, params, self.tuned, facts, on_yield)
        if "error" in reply:  # `on_yield` may have raised it
            job.cancellation.check()
        return recorder.add_curve_to(self.read_reply(reply))


class ChildRunner(_BuiltInRunner):
    """Calls the spec's function in a child process, and talks to it as `child.main` describes."""

    def run_job(self, job: Job) -> Outcome:
        recorder, function = CurveRecorder(self.main_metric, job.pruner), self.experiment.function
        request = {"function": function, "params": dict(job.params), "tuned": self.tuned}
        reply: dict[str, Any] = {}

        def on_line(line: str) -> None:
            """Take a message. Any other line, such as a greeting from sitecustomize.py, is lost."""
            if line.startswith('{"yielded":'):
                go_on = self.follow_yield(json.loads(line)["yielded"], recorder)
                program.process.send(json.dumps(go_on) + "\n")
            elif line.startswith(('{"value":', '{"error":')):
                reply.update(json.loads(line))

        with self.program(job) as program:
            program.on_stdout = [Lines(on_line, _LONGEST_MESSAGE).add]
            arguments = [sys.executable, "-P", child.__file__]
            outcome = program.execute(arguments, request | {"facts": program.job.facts})
        if outcome.ok and reply:
            outcome = self.read_reply(reply, outcome.log)
            if outcome.error.startswith("SystemExit"):  # as Lightning answers a SIGTERM
                program.allow_for_shutdown()
        elif outcome.ok:
            problem = f"the process ended before {function.split(':')[-1]} returned"
            outcome = replace(outcome, cause="no_metric", error=problem)
        return recorder.add_curve_to(outcome)


class CommandRunner(_BuiltInRunner):
    """Runs a command, and reads the result from its `result` file or from what it prints.

    Each line is read as soon as it is printed, so none is lost however much follows it.
    """

    def run_job(self, job: Job) -> Outcome:
        result, reader = self.experiment.result, OutputReader(self.metrics, job)
        is_shared = result and not any(f"{{{name}}}" in result for name in TRIAL_PLACEHOLDERS)
        if is_shared and job.worker and not self.has_own_copy:
            raise InputError(
                f"experiment.result: trials that run side by side would all write {result}. "
                'Give each its own, as in "{dir}/metrics.json".'
            )
        with self.program(job) as program:
            program.on_stdout.append(reader.stdout.add)
            program.on_stderr.append(reader.stderr.add)
            path = program.working_folder / fill(result, program.values)
            earlier = _version_of(path)
            outcome = program.run(should_end=lambda: reader.stopped)
            if not outcome.ok:
                return reader.with_curve(outcome)
            if result and not reader.stopped:
                outcome = reader.with_curve(self._read_file(path, earlier, job, outcome.log))
            else:
                outcome = reader.outcome(outcome.log)
        if reader.question:
            outcome = replace(outcome, output=reader.saved_output(program.stdout, program.stderr))
        if outcome.cause == "no_metric":  # it may have answered a SIGTERM with exit status 0
            program.allow_for_shutdown()
        return outcome

    def _read_file(self, path: Path, earlier: tuple[int, ...], job: Job, log: str) -> Outcome:
        failure = Outcome(log=log, cause="no_metric")
        with suppress(OSError):  # a network drive shows a new file once its folder is listed
            os.listdir(path.parent)
        if _version_of(path) in ((), earlier):
            fix = "The command must wait for its job, as `sbatch --wait` does"
            return replace(failure, error=f"it did not write {path}. {fix}")
        try:
            text = read_text(path)
        except InputError as error:
            return replace(failure, error=str(error))
        if text.count("{") > text.count("}"):
            problem = "its result file ends in the middle of a JSON object. Close it before exiting"
            return replace(failure, error=problem)
        reader = read_output(self.metrics, replace(job, pruner=None), text)
        outcome = reader.outcome(log)
        return replace(outcome, output={"stdout": text} if reader.question else {})


def _version_of(path: Path) -> tuple[int, ...]:
    """What changes when a file is written, to tell this trial's from an earlier one's."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino

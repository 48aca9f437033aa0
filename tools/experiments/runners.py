"""Run one trial of an experiment. Runners can be pickled, to work in a pool or on a cluster."""

import hashlib
import json
import os
import re
import sys
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import child
from .outcome import MAX_OBSERVATION_CHARS, MAX_OBSERVATIONS, Outcome, from_output, from_value
from .process import MAX_OUTPUT_BYTES, Finished, run_process
from .spec import PLACEHOLDER, Experiment, Spec

_KEY_VARIABLES = ("STEPLOOP_API_KEY", "OPENAI_API_KEY")
_MIN_KEY_CHARS = 8  # local servers take dummy keys such as "none", which are ordinary words

# Set on a cluster's worker: tells whether the campaign that asked for this trial has gone.
abandoned: ContextVar[Callable[[], bool]] = ContextVar("abandoned", default=lambda: False)
_stopped_runners: set[str] = set()  # by id, so that `stop` reaches a runner's pickled copies


def trial_seed(campaign_seed: int, trial: int) -> int:
    """A seed below 2**31, which every random number library accepts."""
    digest = hashlib.sha256(f"{campaign_seed}/{trial}".encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1


def make_runner(spec: Spec, function: Callable[..., Any] | None = None) -> "Runner":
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
    if spec.experiment.kind == "command":
        return CommandRunner(spec, spec.experiment)
    return FunctionRunner(spec, spec.experiment)


class Runner(ABC):
    """Call it with parameters and a seed. A failed experiment is an Outcome, not an exception."""

    def __init__(self, spec: Spec) -> None:
        self.metrics = list(spec.metrics)
        self._id = uuid.uuid4().hex

    def __call__(self, params: Mapping[str, Any], seed: int) -> Outcome:
        started = time.monotonic()
        outcome = self.run(params, seed)
        return replace(_fit_for_storing(outcome), seconds=time.monotonic() - started)

    @abstractmethod
    def run(self, params: Mapping[str, Any], seed: int) -> Outcome: ...

    def stop(self) -> None:
        """End this runner's processes, from any thread. Their calls raise CancelledError."""
        _stopped_runners.add(self._id)

    def _from_reply(self, reply: Mapping[str, Any], log: str = "") -> Outcome:
        if "error" in reply:
            return Outcome(log=log + reply["traceback"], cause="exception", error=reply["error"])
        return from_value(reply["value"], self.metrics, log)


class CallableRunner(Runner):
    def __init__(self, spec: Spec, function: Callable[..., Any]) -> None:
        super().__init__(spec)
        self.function = function

    def run(self, params: Mapping[str, Any], seed: int) -> Outcome:
        return self._from_reply(child.call(self.function, params, seed))


class TableRunner(Runner):
    def __init__(self, spec: Spec, experiment: Experiment) -> None:
        super().__init__(spec)
        self.names = list(spec.space.parameters)
        self.measured = experiment.measured

    def run(self, params: Mapping[str, Any], seed: int) -> Outcome:
        row = self.measured.get(tuple(params[name] for name in self.names))
        if row is None:
            return Outcome(cause="no_metric", error="the table has no result for these settings")
        return from_value(row, self.metrics)


class _ProcessRunner(Runner):
    def __init__(self, spec: Spec, experiment: Experiment) -> None:
        super().__init__(spec)
        self.experiment = experiment

    def _execute(
        self,
        arguments: Sequence[str],
        params: Mapping[str, Any],
        read: Callable[[Finished, str], Outcome],
    ) -> Outcome:
        """Run the program and, if it ends well, `read` its result."""
        environment = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", **os.environ}
        environment.pop("STEPLOOP_API_KEY", None)
        try:
            finished = run_process(
                arguments,
                stdin=json.dumps(dict(params)) + "\n",
                folder=self.experiment.folder,
                environment=environment,
                timeout=self.experiment.timeout,
                stopped=lambda: self._id in _stopped_runners or abandoned.get()(),
            )
        except (OSError, ValueError) as error:
            return Outcome(cause="exception", error=f"{arguments[0]} did not start: {error}")
        streams = (finished.stdout, finished.stderr)
        log = "".join(text.removesuffix("\n") + "\n" for text in streams if text)
        if finished.exit_status is None:
            problem = f"timed out after {self.experiment.timeout:g} s"
            return Outcome(log=log, cause="timeout", error=problem)
        if finished.exit_status:
            return Outcome(log=log, cause="exit", error=_explain_exit(finished.exit_status, log))
        return read(finished, log)


class CommandRunner(_ProcessRunner):
    def run(self, params: Mapping[str, Any], seed: int) -> Outcome:
        values = {"seed": seed, **params}

        def fill(placeholder: re.Match[str]) -> str:
            if escaped := placeholder["escaped"]:
                return escaped
            value = values.get(placeholder["name"], placeholder[0])
            return value if isinstance(value, str) else json.dumps(value)

        arguments = [PLACEHOLDER.sub(fill, argument) for argument in self.experiment.command]
        return self._execute(arguments, params, self._read)

    def _read(self, finished: Finished, log: str) -> Outcome:
        outcome = from_output(finished.stdout, self.metrics, log)
        if outcome.cause == "no_metric" and from_output(finished.stderr, self.metrics, "").ok:
            return replace(outcome, error="it reported its result on stderr. Print it on stdout")
        return outcome


class FunctionRunner(_ProcessRunner):
    """Each trial has a process of its own, so that a time-out or a crash ends only that trial."""

    def run(self, params: Mapping[str, Any], seed: int) -> Outcome:
        location, _, name = self.experiment.function.rpartition(":")
        with tempfile.TemporaryDirectory(prefix="steploop-", ignore_cleanup_errors=True) as folder:
            reply = Path(folder, "reply.json")

            def read(_: Finished, log: str) -> Outcome:
                try:
                    return self._from_reply(json.loads(reply.read_bytes()), log)
                except (OSError, ValueError):
                    problem = f"the process ended before {name} returned"
                    return Outcome(log=log, cause="no_metric", error=problem)

            script = [sys.executable, "-P", child.__file__]
            return self._execute([*script, location, name, str(seed), str(reply)], params, read)


def _explain_exit(status: int, log: str) -> str:
    ending = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
    last_line = log.strip().rpartition("\n")[2].strip()
    return f"{ending}: {last_line}" if last_line else ending


def _fit_for_storing(outcome: Outcome) -> Outcome:
    """Remove our keys, and move what is too long for the journal to the log."""
    log = outcome.log
    observations: dict[str, Any] = {}
    for position, (name, value) in enumerate(reversed(outcome.observations.items())):
        value = child.plain(value)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if position >= MAX_OBSERVATIONS or len(text) > MAX_OBSERVATION_CHARS:
            log += "" if text in outcome.log else f"{name}: {text}\n"
        if position < MAX_OBSERVATIONS:
            short = _clean(text, MAX_OBSERVATION_CHARS)
            intact = short == text and not re.search("NaN|Infinity", text)
            observations[_clean(name, 100)] = value if intact else short
    return replace(
        outcome,
        observations=dict(reversed(observations.items())),
        log=_clean(log, 3 * MAX_OUTPUT_BYTES),
        error=_clean(" ".join(outcome.error.split()), MAX_OBSERVATION_CHARS),
    )


def _clean(text: str, limit: int) -> str:
    for variable in _KEY_VARIABLES:
        key = os.environ.get(variable, "").strip()
        if len(key) >= _MIN_KEY_CHARS:
            text = text.replace(key, f"[{variable}]")
    text = text.encode("utf-8", "replace").decode("utf-8")  # a lone surrogate cannot be stored
    return text if len(text) <= limit else text[: limit - 1] + "…"

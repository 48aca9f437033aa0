"""Run a trial's program: its arguments, environment and folder, its time limit and its log."""

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from signal import Signals
from typing import Any

from .capture import LiveLog, TextTail
from .job import Job
from .outcome import Outcome
from .process import GRACE_SECONDS, Process
from .redaction import without_secrets
from .spec import PLACEHOLDER, Experiment, is_inline_code

SHUTDOWN_GRACE_SECONDS = 10.0  # for a trial that is called off: time to save a checkpoint
SHUTDOWN_LAG_SECONDS = 2.0  # how much later than a trial we may hear of a shutdown
_SHUTDOWN_SIGNALS = [
    each for each in Signals if each.name in ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM", "SIGUSR1")
]
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_OPTION = re.compile(r"--?\w[\w.-]*")


class Program:
    """One run of a program for a trial, whose job has its `dir`.

    `flags` has all the spec's parameters, even inactive ones, each with its `flag` or "".
    """

    def __init__(self, experiment: Experiment, job: Job, flags: Mapping[str, str] = {}) -> None:
        self.experiment, self.job = experiment, job
        self.working_folder = job.working_folder or experiment.folder
        # What each parameter's placeholder becomes, if the parameter is active or is a flag.
        switches = {k: flag if job.params.get(k) else "" for k, flag in flags.items() if flag}
        self._settings = {**job.params, **switches}
        self._inactive = {name: "" for name in flags if name not in self._settings}
        self._flags = {f"{{{name}}}" for name in switches}
        self.values = job.facts | self._inactive | self._settings  # of all the placeholders
        self.stdout, self.stderr, live_log = TextTail(), TextTail(), LiveLog(job.log)
        # Each of these is given the stream's text as it comes. A runner may add its own.
        self.on_stdout = [self.stdout.add, live_log.add]
        self.on_stderr = [self.stderr.add, live_log.add]
        self._seconds_run = 0.0

    def run(self, should_end: Callable[[], bool] = lambda: False) -> Outcome:
        """Run the command, until it exits or we have seen enough, as when it is stopped early."""
        return self.execute(self._arguments(), dict(self.job.params), should_end)

    def execute(
        self, arguments: list[str], request: object, should_end: Callable[[], bool] = lambda: False
    ) -> Outcome:
        """Run a program with the `request` on its stdin. Returns its log and any failure.

        Raises CancelledError if the trial is called off.
        """

        def stop_waiting() -> bool:
            self.job.cancellation.check()
            return should_end()

        self.job.cancellation.check()
        setting = self.working_folder, self._environment(), self.job.sandbox
        try:
            self.process = Process(arguments, *setting, self.on_stdout, self.on_stderr)
        except (OSError, ValueError) as error:
            return Outcome(cause="exception", error=f"{arguments[0]} did not start: {error}")
        started, grace = time.monotonic(), SHUTDOWN_GRACE_SECONDS
        try:
            # A function's child process goes on reading, for the answers to what it yields.
            self.process.send(json.dumps(request) + "\n", last=self.experiment.kind != "function")
            in_time = self.process.wait(self.experiment.timeout, stop_waiting)
            grace = GRACE_SECONDS
        finally:
            self.process.end(grace)
        self._seconds_run = time.monotonic() - started
        if problem := self.process.start_error:
            return Outcome(cause="exception", error=f"{arguments[0]} did not start: {problem}")
        streams = (without_secrets(each.text()) for each in (self.stdout, self.stderr))
        log = "".join(text.removesuffix("\n") + "\n" for text in streams if text)
        if should_end():
            return Outcome(log=log)
        if not in_time:
            problem = f"timed out after {self.experiment.timeout:g} s"
            return Outcome(log=log, cause="timeout", error=problem)
        self._rule_out_shutdown()
        if status := self.process.exit_status:
            return Outcome(log=log, cause="exit", error=_explain_exit(status, log))
        return Outcome(log=log)

    def _arguments(self) -> list[str]:
        """The command, filled in. In inline code {trial} and the like are the code's own braces."""
        in_code = {"seed": self.job.seed, **self._settings}
        command, arguments = self.experiment.command, []
        for argument, following in zip(command, [*command[1:], ""], strict=True):
            # An option such as --depth stands or falls with the value after it.
            option_follows = following.startswith("-") or following in self._flags
            has_value = _OPTION.fullmatch(argument) and not option_follows
            text = fill(argument, in_code if is_inline_code(argument) else self.values)
            is_off = argument in self._flags and not text
            if not (is_off or self._is_only_for_inactive(following if has_value else argument)):
                arguments.append(text)
        return arguments

    def _is_only_for_inactive(self, template: str) -> bool:
        """Whether an argument or a variable is there to pass what this trial does not have."""
        names = {each["name"] for each in PLACEHOLDER.finditer(template) if each["name"]}
        return bool(names) and names <= self._inactive.keys() and not is_inline_code(template)

    def _environment(self) -> dict[str, str]:
        # An experiment of the user's own may need OPENAI_API_KEY for itself.
        own = {name: value for name, value in os.environ.items() if name != "STEPLOOP_API_KEY"}
        passed = {k: v for k, v in self.experiment.env.items() if not self._is_only_for_inactive(v)}
        return {
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8",
            **(self.job.sandbox.environment() if self.job.sandbox else own),
            "STEPLOOP_TRIAL": str(self.job.trial),
            "STEPLOOP_TRIAL_DIR": str(self.job.dir),
            "STEPLOOP_WORKER": str(self.job.worker),
            **{name: self._variable(name, text) for name, text in passed.items()},
        }

    def _variable(self, name: str, template: str) -> str:
        """In a list of GPUs, {worker} picks one of those that a scheduler has given to this job."""
        if name not in _GPU_VARIABLES or name not in os.environ:
            return fill(template, self.values)
        given = os.environ[name].split(",")
        gpu = given[self.job.worker % len(given)].strip()
        return fill(template, self.job.facts | {"worker": gpu} | self._inactive | self._settings)

    def allow_for_shutdown(self, share: float = 1) -> None:
        """Wait for that share of the time that it ran, in case a shutdown is about to reach us."""
        self._wait_for_shutdown(min(share * self._seconds_run, SHUTDOWN_LAG_SECONDS))

    def _rule_out_shutdown(self) -> None:
        """A scheduler may signal a trial before it signals us. That trial must stay pending.

        So an ending that could be a shutdown's is held back for a moment. A program may turn the
        signal into any exit status, even 0, but a quick trial should not cost seconds.
        """
        status = self.process.exit_status or 0
        by_signal = (-status if status < 0 else status - 128) in _SHUTDOWN_SIGNALS
        if by_signal or self.process.signalled:
            self._wait_for_shutdown(SHUTDOWN_LAG_SECONDS)
        else:
            self.allow_for_shutdown(1 if status else 0.01)

    def _wait_for_shutdown(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.02))
            self.job.cancellation.check()


@contextmanager
def own_folder(job: Job) -> Iterator[Path]:
    """The trial's own folder, which stays only if the trial puts something in it."""
    if job.dir is None:
        with tempfile.TemporaryDirectory(prefix="steploop-", ignore_cleanup_errors=True) as name:
            yield Path(name)
        return
    with suppress(OSError):  # a cluster's worker may not see it, and most trials never use it
        job.dir.mkdir(parents=True, exist_ok=True)
    try:
        yield job.dir
    finally:
        with suppress(OSError):
            job.dir.rmdir()


def fill(template: str, values: Mapping[str, Any]) -> str:
    """Put values in the place of their {placeholders}, and leave other braces as they are."""

    def replacement(placeholder: re.Match[str]) -> str:
        return placeholder["escaped"] or _as_text(values.get(placeholder["name"], placeholder[0]))

    return PLACEHOLDER.sub(replacement, template)


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    if isinstance(value, float) and value < 0 and "e" in text:
        return format(Decimal(text), "f")  # argparse would take -5e-05 for an option
    return text


def _explain_exit(status: int, log: str) -> str:
    ending = f"killed by signal {-status}" if status < 0 else f"exit status {status}"
    last_line = log.strip().rpartition("\n")[2].strip()
    return f"{ending}: {last_line}" if last_line else ending

"""The files of a campaign's trials: their own folders, their logs, and results in safe keeping.

A result may arrive while the graph is busy, say with a slow model. It goes to a file at once, so
a crash before it reaches the journal does not make the trial run again.
"""

import json
import logging
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....tools.experiments import Job
from ..folder import errors_naming, write_whole
from .liveness import RUNNING, log_name

UNCOLLECTED = "uncollected"
RESERVED_BYTES = 8192  # for a result, so that it can be saved even if the disk fills meanwhile

logger = logging.getLogger("steploop.campaign")


class TrialFiles:
    """What a pool keeps in the campaign's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()  # a trial may run in another working folder

    def prepare(self, job: Job) -> Job:
        """Give a job its folder and its log, and reserve room for its result."""
        with errors_naming(self._reserve(job)) as reserve:
            (self._folder / UNCOLLECTED).mkdir(exist_ok=True)  # a folder takes room too
            reserve.write_bytes(b" " * RESERVED_BYTES)
        log = self._folder / log_name(job.name)
        with suppress(OSError):  # there is a log only if an earlier attempt was cut short
            log.replace(log.with_suffix(".interrupted.txt"))
        return replace(job, dir=self._folder / "trials" / job.name, log=log)

    def result_file(self, trial: int) -> Path:
        return self._folder / UNCOLLECTED / f"{trial}.json"

    def save_result(self, job: Job, result: dict[str, Any]) -> None:
        path = self.result_file(job.trial)
        data = json.dumps(result).encode()
        with errors_naming(path):
            # A failure takes new room: if the disk is full, that may be its whole cause.
            if result["status"] == "failed":
                path.write_bytes(data)
            else:
                with open(self._reserve(job), "r+b") as file:
                    file.write(data)
                self._reserve(job).replace(path)
        self._reserve(job).unlink(missing_ok=True)

    def saved_result(self, job: Job) -> dict[str, Any] | None:
        """The result that an earlier run saved for this very job, if there is one."""
        try:
            saved: dict[str, Any] = json.loads(self.result_file(job.trial).read_bytes())
        except (FileNotFoundError, ValueError):  # not there, or cut short by a crash
            return None
        return saved if (saved["params"], saved["seed"]) == (job.params, job.seed) else None

    def save_log(self, job: Job, text: str) -> None:
        """Put the finished log in the place of the live one. No log is worth ending a run for."""
        try:
            write_whole(self._folder / log_name(job.name), text.encode())
        except OSError as error:
            logger.warning("%s. The trial's result is saved.", error)

    def tidy(self) -> None:
        """Call this once every result is in the journal."""
        for name in (UNCOLLECTED, RUNNING):
            shutil.rmtree(self._folder / name, ignore_errors=True)
        with suppress(OSError):  # if no trial used its folder
            (self._folder / "trials").rmdir()

    def _reserve(self, job: Job) -> Path:
        return self._folder / RUNNING / f"{job.trial}.reserved"

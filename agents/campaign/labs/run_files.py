"""What a run keeps beside the journal: its trials' folders, logs and results, and its own record.

A result may arrive while the graph is busy, say with a slow model. It goes to a file at once, so
a crash before it reaches the journal does not make the trial run again.

The record says what the run is doing, and anyone may read it. A run holds a lock for as long as it
lives. The system drops the lock however the run ends, so a record that a crash left behind, or a
process id that was reused, fools nobody.
"""

import json
import logging
import os
import shutil
import socket
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from ....tools.experiments import Job
from ..folder import errors_naming, write_whole
from ..phrases import duration

UNCOLLECTED = "uncollected"
RESERVED_BYTES = 8192  # for a result, so that it can be saved even if the disk fills meanwhile

RUNNING = "running"  # the folder, inside a campaign's, of what only a live run needs
RECORD_FORMAT = 1
_RECORD, _LOCK = f"{RUNNING}/run.json", f"{RUNNING}/alive"

# A process does not see its own locks, and would drop one just by opening and closing its file.
_alive_here: set[Path] = set()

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


@dataclass(frozen=True)
class Liveness:
    """How a campaign's run stands. Times are seconds since the epoch."""

    alive: bool
    last_active: float  # when the journal, the record or a running trial's log last changed
    running: dict[int, float] = field(default_factory=dict)  # when each running trial started
    logs: dict[int, str] = field(default_factory=dict)  # theirs, within the campaign's folder
    waiting: str = ""  # for what, if that is not a trial
    process: str = ""  # such as "process 4242 on node7"
    resume: str = ""  # how to go on, if the run is known


class RunRecord:
    """The record that a run keeps. It is only a courtesy, so a full disk does not stop the run."""

    def __init__(self, folder: Path, resume: str) -> None:
        self._folder = folder.resolve()
        process = f"process {os.getpid()} on {socket.gethostname()}"
        self._fields: dict[str, Any] = {"format": RECORD_FORMAT, "process": process}
        (folder / RUNNING).mkdir(exist_ok=True)
        self._lock = open(folder / _LOCK, "ab")  # noqa: SIM115 (held until `close`)
        _alive_here.add(self._folder)
        _hold(self._lock)
        self.update(folder=str(self._folder), resume=resume, running={}, logs={}, waiting="")

    def update(self, **changes: Any) -> None:
        if (fields := self._fields | changes) == self._fields:
            return
        self._fields = fields
        with suppress(OSError):
            write_whole(self._folder / _RECORD, json.dumps(fields).encode())

    def close(self) -> None:
        self._lock.close()
        _alive_here.discard(self._folder)


def liveness_of(folder: Path) -> Liveness:
    """Look at a campaign's folder, without changing it or getting in a run's way."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (OSError, ValueError):
        record = {}
    if record.get("format") != RECORD_FORMAT:
        record = {"running": {}, "logs": {}, "waiting": "", "process": "", "resume": ""}
    logs = {int(number): name for number, name in record["logs"].items()}
    watched = [*folder.glob("*.jsonl"), *(folder / name for name in (_RECORD, *logs.values()))]
    last_active = max(map(_changed_at, watched))
    if folder.resolve() not in _alive_here and not _is_held(folder / _LOCK):
        has_moved = record.get("folder") not in (None, str(folder.resolve()))
        anew = f"run it again as before, with this folder: {folder.resolve()}"
        return Liveness(False, last_active, resume=anew if has_moved else record["resume"])
    running = {int(number): started for number, started in record["running"].items()}
    return Liveness(True, last_active, running, logs, record["waiting"], record["process"])


def describe_run(folder: Path, ended: bool, manual: bool = False) -> list[str]:
    """Sentences for `status` and the report. `ended` is whether the campaign has a conclusion."""
    run, now = liveness_of(folder), time.time()
    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(run.last_active))
    active = f"Last activity: {when}, {duration(now - run.last_active)} ago."
    if run.alive:
        lines = [f"The run is alive{run.process and ', as '}{run.process}. {active}"]
        for number, started in sorted(run.running.items()):
            log = folder / run.logs[number]
            where = f" Its log: {log}" if log.exists() else ""
            lines.append(f"Trial {number} has been running for {duration(now - started)}.{where}")
        return [*lines, run.waiting] if run.waiting else lines
    if (ended or manual) and not run.resume:  # a run that ends well removes its record
        return [active]
    resume = run.resume or "run the same command again."
    return [f"It is not running. {active}", f"To resume, {resume}"]


def log_name(job_name: str) -> str:
    """Where a job's log lies, within the campaign's folder."""
    return f"logs/{job_name}.txt"


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


if sys.platform != "win32":
    import fcntl

    # lockf, not flock: a forked worker must not inherit the lock and seem to keep the run alive.
    def _hold(file: IO[bytes]) -> None:
        fcntl.lockf(file, fcntl.LOCK_EX)  # it waits for a reader, who only tries the lock

    def _is_held(path: Path) -> bool:
        with suppress(OSError), open(path, "rb") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return True
        return False

else:

    def _hold(file: IO[bytes]) -> None:
        """Having it open is enough, since Windows will not rename an open file."""

    def _is_held(path: Path) -> bool:
        try:
            os.rename(path, path)
        except OSError as error:
            return isinstance(error, PermissionError)
        return False

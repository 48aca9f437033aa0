"""Where jobs run: one at a time in this thread, or several on an executor.

The pool knows nothing of parameters or of the graph. It is given jobs and gives back results.
"""

import logging
import math
import re
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeAlias

from ....tools.experiments import Job, Outcome
from ....tools.experiments.capture import fit_for_storing
from ....tools.experiments.cluster import DaskExecutor, PolledFuture
from ....tools.experiments.execution import SHUTDOWN_GRACE_SECONDS, SHUTDOWN_LAG_SECONDS
from ....tools.experiments.job import Cancellation
from ....tools.experiments.runners import run_and_time
from ..phrases import shorten
from .outage import Outage
from .run_files import RunRecord, TrialFiles, log_name
from .signals import check_for_shutdown, orderly_shutdown

ASSUMED_WORKERS = 4
SHOWN_LINES = 20  # of the output of a trial that failed
_NOTABLE = re.compile(r"warn|error|exception|fail", re.IGNORECASE)

Work: TypeAlias = Callable[[Job], Outcome]
# The keys that a finished job sets in its trial: `job_result` lists them. It is plain JSON.
JobResult: TypeAlias = dict[str, Any]

logger = logging.getLogger("steploop.campaign")


@dataclass
class _Slot:
    """A job from its start until its result is collected."""

    job: Job
    work: Work | None = None  # if it is still to be run in this thread
    future: Future[Outcome] | None = None
    started: float = field(default_factory=time.time)


class Pool:
    """Inside its `with` block the run counts as alive, and SIGTERM ends it in good order.

    Leaving the block calls off whatever still runs, and waits for it to end if it is `stoppable`.
    `on_stop` is called then too. `resume` says how to go on, for `status`. With
    `show_failure`, the first trial that fails is logged as a warning, with the end of its output.
    """

    def __init__(
        self,
        folder: Path | None,
        size: int = 1,
        executor: Executor | None = None,
        *,
        outage: Outage,
        resume: str,
        stoppable: bool = True,
        on_stop: Callable[[], None] = lambda: None,
        show_failure: bool = False,
    ) -> None:
        self.size, self.outage = size, outage
        self._folder, self._executor = folder, executor
        self._resume, self._stoppable, self._on_stop = resume, stoppable, on_stop
        self._show_failure = show_failure
        self._files = TrialFiles(folder) if folder else None
        self._record: RunRecord | None = None
        self._slots: dict[int, _Slot] = {}  # by the trial's number
        self._arrivals: SimpleQueue[JobResult | BaseException] = SimpleQueue()
        self._worker_died = False
        self._hold_up = ""
        # Only another process needs the file, and only a caller's executor has such processes.
        flag = Path(tempfile.gettempdir(), f"steploop-stop-{uuid.uuid4().hex}")
        self._cancellation = Cancellation(flag if executor else None)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(orderly_shutdown())
            if self._folder:
                self._record = RunRecord(self._folder, self._resume)
                stack.callback(self._record.close)
            if self._executor is None and self.size > 1:
                self._executor = ThreadPoolExecutor(self.size, "steploop-trial")
                stack.callback(self._executor.shutdown, wait=False)
            stack.callback(self._call_off)
            self._exits = stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        self._exits.__exit__(error_type, *details)
        if self._files and error_type is None:  # then every result is in the journal
            self._files.tidy()

    def __contains__(self, trial: int) -> bool:
        """Whether this trial has been started, and not yet collected."""
        return trial in self._slots

    def room(self, pending: int) -> int:
        """How many more trials to plan, with so many pending: 0 during a pause of the outage."""
        return max(self.size - pending, 0) if self.outage.pause_left is None else 0

    def start(self, job: Job, work: Work) -> None:
        """Start a job, unless its result was saved or every slot is taken. Then offer it again.

        The pool fills in its worker, dir, log and cancellation.
        """
        check_for_shutdown()
        if job.trial in self._slots:
            return
        if self._files and (saved := self._files.saved_result(job)):
            self._slots[job.trial] = _Slot(replace(job, worker=-1))
            self._arrivals.put(saved)
            return
        if len(self._slots) >= self.size:
            return
        if self.outage.pause_left is None:  # the campaign goes on, so it is not held up
            self.outage.end()
        taken = {slot.job.worker for slot in self._slots.values()}
        worker = next(number for number in count() if number not in taken)
        job = replace(job, worker=worker, cancellation=self._cancellation)
        job = self._files.prepare(job) if self._files else job
        slot = self._slots[job.trial] = _Slot(job, None if self._executor else work)
        self._update_record()
        if self._executor:
            future = self._executor.submit(run_and_time, work, job)
            slot.future = future if hasattr(future, "add_done_callback") else PolledFuture(future)
            slot.future.add_done_callback(partial(self._arrive, job))

    def collect(self, wait: bool) -> list[JobResult]:
        """The results that have come. With `wait`, at least one, or none once a pause is over."""
        for slot in self._slots.values():
            if (work := slot.work) and self._arrivals.empty():
                slot.work = None
                outcome = run_and_time(work, slot.job)
                check_for_shutdown()
                self._deliver(slot.job, outcome)
        self._update_record()
        results = self._take_arrivals(wait)
        if self._worker_died:
            self._worker_died = False
            time.sleep(SHUTDOWN_LAG_SECONDS)  # if a shutdown killed it, that now reaches us too
            results += self._take_arrivals(wait=False)
        for result in results:
            del self._slots[result["trial"]]
        self.outage.end_pause_if_due()
        self._update_record()
        return results

    def wait_for_all(self) -> None:
        """Let the running jobs end. Their results are saved, for the next run to collect."""
        while any(slot.future for slot in self._slots.values()):
            self.collect(wait=True)

    def saved_at(self, trial: int) -> Path | None:
        """The file that keeps a trial's result until it is in the journal."""
        return self._files.result_file(trial) if self._files else None

    def _take_arrivals(self, wait: bool) -> list[JobResult]:
        taken: list[JobResult] = []
        wait = wait and (bool(self._slots) or self.outage.pause_left is not None)
        while not self._arrivals.empty() or (wait and not taken and self.outage.pause_left != 0):
            try:  # for a second at most, since an endless wait ignores Ctrl-C on Windows
                arrival = self._arrivals.get(timeout=min(self.outage.pause_left or math.inf, 1))
            except Empty:
                check_for_shutdown()
                self._look_for_hold_up()
                continue
            if isinstance(arrival, BaseException):
                raise arrival
            taken.append(arrival)
        return taken

    def _look_for_hold_up(self) -> None:
        """Say why nothing happens, if the executor knows, as Dask's does with no workers."""
        hold_up = self._executor.hold_up() if isinstance(self._executor, DaskExecutor) else ""
        if hold_up and hold_up != self._hold_up:
            logger.warning("%s", hold_up)
        self._hold_up = hold_up
        self._update_record()

    def _update_record(self) -> None:
        if self._record:
            running = {number: slot.started for number, slot in self._slots.items()}
            self._record.update(
                running={} if self._hold_up else running,
                logs={number: log_name(slot.job.name) for number, slot in self._slots.items()},
                waiting=self._hold_up or self.outage.notice,
            )

    def _call_off(self) -> None:
        """End whatever still runs. Those trials stay pending."""
        if not self._slots:
            return
        self._cancellation.set()
        started = [slot.future for slot in self._slots.values() if slot.future]
        running = [future for future in started if not future.cancel()]
        try:
            self._on_stop()
            if self._stoppable:
                futures.wait(running, SHUTDOWN_GRACE_SECONDS + SHUTDOWN_LAG_SECONDS)
        finally:
            if self._cancellation.file:
                with suppress(OSError):
                    self._cancellation.file.unlink()

    def _arrive(self, job: Job, future: Future[Outcome]) -> None:
        """Queue a job's result or error. In the executor's thread, an exception would be lost."""
        try:
            self._deliver(job, future.result())
        except CancelledError:
            problem = f"The executor cancelled trial {job.trial}. Run again to resume."
            self._arrivals.put(RuntimeError(problem))
        except BaseException as error:
            if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
                # Not kept on disk: Ctrl-C breaks a pool too, and then the trial must stay pending.
                died = Outcome(cause="exit", error=f"its worker died: {shorten(str(error), 300)}")
                self._warn_of_failure(job, died)
                self._worker_died = True
                self._arrivals.put(job_result(job, died))
            else:
                self._arrivals.put(error)

    def _deliver(self, job: Job, outcome: Outcome) -> None:
        if self._executor:  # a worker elsewhere is not told the model's key
            outcome = fit_for_storing(outcome)
        result = job_result(job, outcome)
        if self._files:
            self._files.save_result(job, result)  # first, since the log may not fit on the disk
            if "log" in result:
                self._files.save_log(job, outcome.log)
        self._warn_of_failure(job, outcome)
        self._arrivals.put(result)

    def _warn_of_failure(self, job: Job, outcome: Outcome) -> None:
        if outcome.cause and self._show_failure:
            self._show_failure = False
            ending = "".join(
                f"\n  {line[:300]}" for line in outcome.log.splitlines()[-SHOWN_LINES:]
            )
            logger.warning("Trial %d failed: %s%s", job.trial, outcome.error, ending)


def job_result(job: Job, outcome: Outcome) -> JobResult:
    """An outcome as the keys of a finished trial."""
    result: JobResult = {
        "trial": job.trial,
        "params": job.params,
        "seed": job.seed,
        "status": "failed" if outcome.cause else "stopped" if outcome.stopped else "ok",
        "metrics": outcome.metrics,
        "observations": outcome.observations,
        "seconds": round(outcome.seconds, 3),
    }
    if outcome.cause:
        result |= {"cause": outcome.cause, "error": outcome.error}
    details = {
        "lines": outcome.lines,
        "units": outcome.units,
        "shapes": outcome.shapes,
        "output": outcome.output,
        "curve_shape": outcome.curve_shape,
        "curve": [list(point) for point in outcome.curve],
    }
    result |= {name: value for name, value in details.items() if value}
    if outcome.log.strip():
        result["log"] = {"digest": _digest(outcome.log), "file": job.log and log_name(job.name)}
    return result


def default_slots(executor: Executor | None, trials: int) -> int:
    """One for each worker, but at most a quarter of the budget, so that later trials can learn."""
    if executor is None:
        return 1
    # There is no public name for it, but the standard pools and their imitators share this one.
    workers: int = getattr(executor, "_max_workers", None) or ASSUMED_WORKERS
    return min(workers, max(trials // 4, 2))


def _digest(log: str) -> str:
    """The last line that looks like trouble, or else the last line."""
    lines = log.strip().splitlines()
    return shorten(next(filter(_NOTABLE.search, reversed(lines)), lines[-1]), 200)

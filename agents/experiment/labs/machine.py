"""Where trials run by themselves: one at a time in this thread, or several on an executor."""

import json
import re
import shutil
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from ....tools.experiments import Outcome, Runner
from ..campaign import Campaign
from ..state import Log, Trial
from ..wording.phrases import shorten

UNCOLLECTED = "uncollected"
ASSUMED_WORKERS = 4
_NOTABLE = re.compile(r"warn|error|exception|fail", re.IGNORECASE)


class Machine:
    """Runs an experiment's trials.

    A result may arrive while the graph is busy, say with a slow model. It goes to a file at once,
    so a crash before it reaches the journal does not make the trial run again.
    """

    def __init__(
        self, runner: Runner, folder: Path | None, slots: int, executor: Executor | None
    ) -> None:
        self._runner, self._folder, self._slots, self._executor = runner, folder, slots, executor
        self._running: dict[int, Future[Outcome] | None] = {}
        self._arrivals: SimpleQueue[Trial | BaseException] = SimpleQueue()

    def has_room(self, campaign: Campaign) -> bool:
        return len(campaign.pending) < self._slots

    def submit(self, campaign: Campaign) -> None:
        for trial in campaign.pending:
            number = trial["trial"]
            if number in self._running:
                continue
            if saved := self._saved_result(trial):
                self._running[number] = None
                self._arrivals.put(saved)
            elif self._executor and len(self._running) < self._slots:
                future = self._executor.submit(self._runner, trial["params"], trial["seed"])
                self._running[number] = future
                future.add_done_callback(partial(self._arrive, trial))

    def collect(self, campaign: Campaign, wait: bool) -> list[Trial]:
        self.submit(campaign)
        if self._executor is None and not self._running:
            trial = campaign.pending[0]
            self._running[trial["trial"]] = None
            self._deliver(trial, self._runner(trial["params"], trial["seed"]))
        finished: list[Trial] = []
        while not self._arrivals.empty() or (wait and not finished):
            try:
                arrival = self._arrivals.get(timeout=1)  # an endless wait ignores Ctrl-C on Windows
            except Empty:
                continue
            if isinstance(arrival, BaseException):
                raise arrival
            del self._running[arrival["trial"]]
            finished.append(arrival)
        return finished

    def stop(self) -> None:
        """End whatever still runs. Those trials stay pending."""
        self._runner.stop()
        for future in filter(None, self._running.values()):
            future.cancel()

    def tidy(self) -> None:
        """Call this once every result is in the journal."""
        if self._folder:
            shutil.rmtree(self._folder / UNCOLLECTED, ignore_errors=True)

    def _arrive(self, trial: Trial, future: Future[Outcome]) -> None:
        """Runs in one of the executor's threads, where an exception would be lost."""
        try:
            self._deliver(trial, future.result())
        except CancelledError:
            problem = f"The executor cancelled trial {trial['trial']}. Run again to resume."
            self._arrivals.put(RuntimeError(problem))
        except BaseException as error:
            if isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker":
                # Not kept on disk: Ctrl-C breaks a pool too, and then the trial must stay pending.
                died = Outcome(cause="exit", error=f"its worker died: {shorten(str(error), 300)}")
                self._arrivals.put(self._finish(trial, died))
            else:
                self._arrivals.put(error)

    def _deliver(self, trial: Trial, outcome: Outcome) -> None:
        finished = self._finish(trial, outcome)
        self._write(f"{UNCOLLECTED}/{trial['trial']}.json", json.dumps(finished))
        self._arrivals.put(finished)

    def _saved_result(self, trial: Trial) -> Trial | None:
        if self._folder is None:
            return None
        path = self._folder / UNCOLLECTED / f"{trial['trial']}.json"
        try:
            saved: Trial = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):  # not there, or cut short by the crash
            return None
        same = saved["params"] == trial["params"] and saved["seed"] == trial["seed"]
        return saved if same else None

    def _finish(self, pending: Trial, outcome: Outcome) -> Trial:
        trial = pending.copy()
        trial["status"] = "ok" if outcome.ok else "failed"
        trial["metrics"], trial["observations"] = outcome.metrics, outcome.observations
        trial["seconds"] = round(outcome.seconds, 3)
        if outcome.cause:
            trial["cause"], trial["error"] = outcome.cause, outcome.error
        if outcome.log.strip():
            file = self._write(f"logs/{trial['trial']}.txt", outcome.log)
            trial["log"] = Log(digest=_digest(outcome.log), file=file)
        return trial

    def _write(self, name: str, text: str) -> str | None:
        if self._folder is None:
            return None
        path = self._folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return name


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

"""Run trials through Dask or submitit, on workers that have steploop and the experiment's files."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from ..errors import InputError
from .job import campaign_is_gone

_POLL_SECONDS = 0.5


@contextmanager
def dask_executor(address: str, connect_seconds: float = 15) -> Iterator[Executor]:
    """An executor on the scheduler at `address`. Dask runs a trial again if its worker dies."""
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise InputError("Dask needs the extra 'dask', or: pip install distributed.") from None
    try:
        client = distributed.Client(address, timeout=connect_seconds, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address!r} is not a Dask address ({error}). Use HOST:PORT.") from None
    except OSError:
        raise ConnectionError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`."
        ) from None
    with client:
        yield DaskExecutor(client)


class DaskExecutor(Executor):
    """Dask's own executor, with trials that end when their campaign goes away."""

    def __init__(self, client: Any) -> None:
        self._client = client
        # Not pure: two trials with equal arguments are replicates, and both must run.
        self._executor: Executor = client.get_executor(pure=False)
        self._max_workers = sum(client.nthreads().values())  # the standard pools' name for it

    def hold_up(self) -> str:
        """What keeps trials from starting, if anything does."""
        try:
            if self._client.nthreads():
                return ""
        except Exception:  # the scheduler has gone, and the trials' futures will say so
            return ""
        address = self._client.scheduler.address
        return f"Waiting for a Dask worker, as there is none. Start one: dask worker {address}"

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # As one closure, so that Dask does not search the arguments for tasks of its own.
        return self._executor.submit(run_trial, lambda: function(*args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait=wait and not cancel_futures)


def run_trial(trial: Callable[[], Any]) -> Any:
    """On the worker. Dask only marks a task as cancelled when its client goes, so watch for it."""
    worker = import_module("distributed").get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    token = campaign_is_gone.set(lambda: task.state == "cancelled")
    try:
        return trial()
    finally:
        campaign_is_gone.reset(token)


class PolledFuture(Future[Any]):
    """A job of submitit's, which has to be asked whether it is done, as a future that tells."""

    def __init__(self, job: Any) -> None:
        super().__init__()
        self._job = job
        threading.Thread(target=self._watch, name="steploop-job", daemon=True).start()

    def cancel(self) -> bool:
        """Take the job off the queue, or end it. Whatever it then reports is no result."""
        if is_cancelled := super().cancel():
            self._job.cancel(check=False)
        return is_cancelled

    def _watch(self) -> None:
        with suppress(InvalidStateError):  # it was cancelled meanwhile
            try:
                while not self._job.done():
                    if self.cancelled():
                        return
                    time.sleep(_POLL_SECONDS)
                self.set_result(self._job.result())
            except Exception as error:  # such as at the scheduler's limit on time or memory
                raised = re.findall(r"^[\w.]+Error: .*", str(error), re.MULTILINE)
                self.set_exception(BrokenExecutor(raised[-1] if raised else str(error)))

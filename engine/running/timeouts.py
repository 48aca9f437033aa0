"""A node's `timeout` and a graph's `step_timeout`, as wrappers around a task's attempts.

Python cannot stop a running thread, but it can cancel a coroutine. So only async code is cut short.
"""

from collections.abc import Sequence
from math import inf
from numbers import Real
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..context import note_progress, progress_listeners
from ..errors import NodeTimeoutError, warn
from ..structure.node import Attempt, Function
from ..structure.result import TaskResult
from .driver import SyncDriver
from .run import Position, Run, Watcher
from .task import Task

if TYPE_CHECKING:
    from datetime import timedelta


class TimeoutPolicy(NamedTuple):
    """How many seconds one attempt may take in all, and how many without a sign of progress.

    `runtime.heartbeat()` is always such a sign. With `refresh_on="auto"`, so is streaming a chunk,
    and the end of a model call, a `@task` or a subgraph's step.
    """

    run_timeout: "float | timedelta | None" = None
    idle_timeout: "float | timedelta | None" = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"


class AttemptTimeout:
    """The wrapper that cancels an attempt of `function` once it breaks a TimeoutPolicy."""

    def __init__(self, name: str, function: Function, timeout: Any) -> None:
        policy = timeout if isinstance(timeout, TimeoutPolicy) else TimeoutPolicy(timeout)
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError(f"refresh_on is 'auto' or 'heartbeat', not {policy.refresh_on!r}.")
        if function.acall is None:
            raise ValueError(
                f"{name!r} is not async, so a timeout could not stop it. Make it an `async def`, "
                "or give the timeout to the slow call inside it."
            )
        self._name, self._only_heartbeats = name, policy.refresh_on == "heartbeat"
        self._run_limit = _seconds("timeout", policy.run_timeout)
        self._idle_limit = _seconds("idle_timeout", policy.idle_timeout)

    async def __call__(self, task: Task, attempt: Attempt) -> None:
        import asyncio

        if isinstance(task.driver, SyncDriver):
            raise ValueError(f"{self._name!r} has a timeout. Run it with ainvoke or astream.")
        started = last_progress = monotonic()
        broken: Literal["run", "idle"] = "run"

        def on_progress(is_heartbeat: bool) -> None:  # any thread may call it
            nonlocal last_progress
            if is_heartbeat or not self._only_heartbeats:
                last_progress = monotonic()

        async def watch() -> None:
            nonlocal broken
            while True:
                run_end = started + (self._run_limit or inf)
                idle_end = last_progress + (self._idle_limit or inf)
                if (seconds_left := min(run_end, idle_end) - monotonic()) <= 0:
                    broken = "run" if run_end <= idle_end else "idle"
                    return limit.reschedule(0)  # a time in the past, so it cancels at once
                await asyncio.sleep(seconds_left)

        token = progress_listeners.set((*progress_listeners.get(), on_progress))
        watchdog = asyncio.create_task(watch())
        try:
            async with asyncio.timeout(None) as limit:
                await attempt()
            if limit.expired():  # the node caught its cancellation, and returned
                raise TimeoutError
        except TimeoutError as error:
            if not limit.expired():  # the node's own error
                raise
            raise NodeTimeoutError(
                self._name,
                monotonic() - started,
                kind=broken,
                run_timeout=self._run_limit,
                idle_timeout=self._idle_limit,
            ) from error
        finally:
            watchdog.cancel()
            progress_listeners.reset(token)


class SubgraphProgress(Watcher):
    """Makes each step of a subgraph count as progress of the nodes around it."""

    async def step_ends(
        self, run: Run, position: Position, tasks: Sequence[TaskResult], after: Position
    ) -> None:
        note_progress()


class StepTimeout:
    """The wrapper that gives all the tasks of a step one deadline, retries included."""

    def __init__(self, timeout: Any) -> None:
        self._limit = _seconds("step_timeout", timeout) or inf
        self._deadlines: dict[int, float] = {}  # of the current step only, by its number

    async def __call__(self, task: Task, attempt: Attempt) -> None:
        step = task.position.step
        deadline = self._deadlines.get(step) or monotonic() + self._limit
        self._deadlines = {step: deadline}
        too_slow = TimeoutError(f"{task.name!r} ran past the step_timeout of {self._limit:g} s.")
        if isinstance(task.driver, SyncDriver):
            warn("step_timeout can stop a running node only under ainvoke or astream.")
            await attempt()
            if monotonic() > deadline:
                raise too_slow
            return

        import asyncio

        try:
            async with asyncio.timeout(deadline - monotonic()) as limit:
                await attempt()
        except TimeoutError:
            if not limit.expired():  # the node's own error
                raise
        if limit.expired():  # even if the node caught its cancellation, and returned
            raise too_slow


def _seconds(name: str, given: Any) -> float | None:
    if given is None:
        return None
    seconds = given.total_seconds() if hasattr(given, "total_seconds") else given
    if isinstance(seconds, bool) or not (isinstance(seconds, Real) and float(seconds) > 0):
        raise ValueError(f"{name} must be seconds above 0, or a timedelta, not {given!r}.")
    return float(seconds)

"""A node's `retry_policy`, `timeout` and `error_handler`, and a graph's `step_timeout`.

Each is a wrapper around a task's attempts, so the loop knows nothing of them.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from numbers import Real
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..context import progress_listeners
from ..hints import FullFunction
from ..kernel.control import ReplayError, warn
from ..kernel.routing import Attempt, Wrapper
from ..kernel.task import describe
from ..run import FullTask

if TYPE_CHECKING:
    from asyncio import Timeout
    from datetime import timedelta


def wrappers_for(
    name: str, function: FullFunction, retries: "Retries", timeout: Any, error_handler: Any = None
) -> list[Wrapper]:
    """The wrappers for these options, innermost first. So each attempt gets the whole timeout."""
    wrappers: list[Wrapper] = [] if timeout is None else [AttemptTimeout(name, function, timeout)]
    if retries:
        policies = [retries] if isinstance(retries, RetryPolicy) else retries
        wrappers.append(partial(with_retries, policies))
    if error_handler is not None:
        wrappers.append(partial(with_handler, FullFunction(error_handler)))
    return wrappers


# Retries

_LASTING_ERRORS = (
    *(ArithmeticError, ImportError, LookupError, NameError, OSError, ReferenceError),
    *(RuntimeError, StopAsyncIteration, StopIteration, SyntaxError, TypeError, ValueError),
)


def is_transient(error: Exception) -> bool:
    """Whether trying again can help: lost connections, HTTP 5xx, and errors we know nothing of."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(status, int):
        return status >= 500
    return isinstance(error, ConnectionError) or not isinstance(error, _LASTING_ERRORS)


class RetryPolicy(NamedTuple):
    """When to run a failed node again, and how many seconds to wait first."""

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = (
        is_transient
    )

    def covers(self, error: Exception) -> bool:
        if isinstance(self.retry_on, type):
            return isinstance(error, self.retry_on)
        if isinstance(self.retry_on, Sequence):
            return isinstance(error, tuple(self.retry_on))
        return self.retry_on(error)

    def delay(self, retries: int) -> float:
        seconds = self.initial_interval * self.backoff_factor ** min(retries, 100)
        return min(seconds, self.max_interval) + (random.random() if self.jitter else 0)


Retries = RetryPolicy | Sequence[RetryPolicy] | None


async def with_retries(policies: Sequence[RetryPolicy], task: FullTask, attempt: Attempt) -> None:
    """Attempt the task until it passes. The first policy that covers an error sets the terms."""
    while True:
        try:
            return await attempt()
        except ReplayError:  # only the user may accept that the node goes another way
            raise
        except Exception as error:
            policy = next((policy for policy in policies if policy.covers(error)), None)
            if policy is None or task.retries + 1 >= policy.max_attempts:
                raise
            task.add_event({"kind": "retry", "error": describe(error)})
        await task.driver.sleep(policy.delay(task.retries))
        task.retries += 1


# Error handlers. A handler's result takes the place of the node's. The task is then done and keeps
# its `error`, so that the node's edges are not followed: only the handler's Command leads on.

_HANDLER_STARTS = {"kind": "error_handler"}  # an event, in the record of the node's failure


class NodeError(NamedTuple):
    """Given to an error handler that has a parameter named `error`."""

    node: str
    error: BaseException


async def with_handler(handler: FullFunction, task: FullTask, attempt: Attempt) -> None:
    """Attempt the task, and if it fails, call the handler with the same state."""
    if text := _handled_error(task):  # the node is not run again, and its error is now only text
        task.error = text
        return await _handle(handler, task, RuntimeError(text))
    try:
        await attempt()
    except ReplayError:  # no failure of the node's own work
        raise
    except Exception as error:
        task.status, task.error, task.asked = "failed", describe(error), ()
        task.events.append(_HANDLER_STARTS)
        await task.save()  # now, since the handler may crash
        task.status, task.events, task.retries = "pending", [], 0
        await _handle(handler, task, error)


def _handled_error(task: FullTask) -> str | None:
    """The node's error, if an earlier run got as far as the handler."""
    for record in task.records_of_step() if task.earlier else ():
        # In an older journal, the only sign is a pause that comes with an error.
        began = _HANDLER_STARTS in record.get("events", ()) or record.get("status") == "paused"
        if began and (record["node"], record.get("slot", "")) == task.key and record["error"]:
            return str(record["error"])
    return None


async def _handle(handler: FullFunction, task: FullTask, error: Exception) -> None:
    task.reached = ()
    if "error" in handler.parameters[1:]:
        handler = FullFunction(partial(handler.code, error=NodeError(task.name, error)))
    await task.attempt(handler)
    if task.run.blueprint.state.validate:  # so that a bad write fails its own task
        task.run.blueprint.state.fold(task.position.values, task.writes)


# Timeouts. Python cannot stop a running thread, but it can cancel a coroutine. So only async code
# is cut short.


class NodeTimeoutError(Exception):
    """An attempt took longer than its `timeout`. `kind` says which limit it broke: run or idle.

    It is no TimeoutError, since a RetryPolicy would by default not try again after one.
    """

    def __init__(
        self,
        node: str,
        elapsed: float = 0.0,
        kind: str = "run",
        run_timeout: float | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        super().__init__(node)
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.run_timeout, self.idle_timeout = run_timeout, idle_timeout
        self.timeout = run_timeout if kind == "run" else idle_timeout

    def __str__(self) -> str:
        return f"{self.node!r} was stopped by its {self.kind} timeout of {self.timeout} s."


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

    def __init__(self, name: str, function: FullFunction, timeout: Any) -> None:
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

    async def __call__(self, task: FullTask, attempt: Attempt) -> None:
        import asyncio

        if task.driver.blocks:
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

        limit = asyncio.timeout(None)
        token = progress_listeners.set((*progress_listeners.get(), on_progress))
        watchdog = asyncio.create_task(watch())
        try:
            if cause := await _cut_short(limit, attempt):
                elapsed, limits = monotonic() - started, (self._run_limit, self._idle_limit)
                raise NodeTimeoutError(self._name, elapsed, broken, *limits) from cause
        finally:
            watchdog.cancel()
            progress_listeners.reset(token)


class StepTimeout:
    """The wrapper that gives all the tasks of a step one deadline, retries included."""

    def __init__(self, timeout: Any) -> None:
        self._limit = _seconds("step_timeout", timeout) or inf
        self._deadlines: dict[int, float] = {}  # of the current step only, by its number

    async def __call__(self, task: FullTask, attempt: Attempt) -> None:
        step = task.position.step
        deadline = self._deadlines.get(step) or monotonic() + self._limit
        self._deadlines = {step: deadline}
        too_slow = TimeoutError(f"{task.name!r} ran past the step_timeout of {self._limit:g} s.")
        if task.driver.blocks:
            warn("step_timeout can stop a running node only under ainvoke or astream.")
            await attempt()
            if monotonic() > deadline:
                raise too_slow
            return

        import asyncio

        if await _cut_short(asyncio.timeout(deadline - monotonic()), attempt):
            raise too_slow


async def _cut_short(limit: "Timeout", attempt: Attempt) -> TimeoutError | None:
    """Make an attempt within a limit. If that expires, the result shows where the node was."""
    try:
        async with limit:
            await attempt()
    except TimeoutError as error:
        if not limit.expired():  # the node's own error
            raise
        return error
    return TimeoutError() if limit.expired() else None  # it caught its cancellation, and returned


def _seconds(name: str, given: Any) -> float | None:
    if given is None:
        return None
    seconds = given.total_seconds() if hasattr(given, "total_seconds") else given
    if isinstance(seconds, bool) or not (isinstance(seconds, Real) and float(seconds) > 0):
        raise ValueError(f"{name} must be seconds above 0, or a timedelta, not {given!r}.")
    return float(seconds)

"""The step loop. Every call, sync or async, streamed or not, is `super_steps`.

Invariants:
- Tasks read the state as it was when their step began. Writes fold in a fixed order afterwards.
- What is streamed as finished is already in the journal.
- A task with siblings gets its own record when it ends; a lone one shares the step's checkpoint.
- However the loop is left, the journal is closed and the thread is free.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from .control import INTERRUPT, MISSING, START, GraphInterrupt
from .driver import Driver
from .entry import begin
from .routing import in_start_order, route, warn_of_open_joins
from .run import Run
from .task import Task


async def super_steps(run: Run, input: Any) -> Any:
    """Run the graph until it ends or pauses, and return its output."""
    with run:
        resumed = await begin(run, input)
        while tasks := run.plan():
            run.count_step(tasks)
            if run.before and not resumed and run.before.intersection(t.name for t in tasks):
                return await pause(run, [])
            resumed = False

            await execute(run, tasks)
            for task in tasks:
                if task.status == "paused":
                    return await pause(run, tasks)

            run.fold(tasks)
            run.agenda = route(run.graph, run.agenda, tasks)
            if run.recorder:
                await run.checkpoint("loop", tasks)
            if run.audience.modes:
                await announce_step(run, tasks)

            if run.after and run.after.intersection(task.name for task in tasks):
                return await pause(run, [])
        warn_of_open_joins(run.graph, run.agenda)
        return run.output()


async def execute(run: Run, tasks: list[Task]) -> None:
    """Perform the tasks that an earlier run did not finish. The first failure is raised."""
    if len(tasks) == 1 and tasks[0].status != "done" and not run.audience.live:
        await perform_alone(tasks[0], run.driver)
        return
    todo = [task for task in in_start_order(run.graph, tasks) if task.status != "done"]
    if len(tasks) > 1:
        for task in tasks:
            if task.status == "done":
                await announce_task(run, task)
    await perform_together(todo, run.driver, len(tasks) > 1, partial(announce_task, run))


async def perform_alone(task: Task, driver: Driver) -> None:
    await task.perform(driver)
    if task.status != "done":
        await task.run.record_task(task, driver)
        if task.failure:
            raise task.failure


async def perform_together(
    tasks: Sequence[Task],
    driver: Driver,
    siblings: bool,
    on_done: Callable[[Task], Awaitable[None]] | None = None,
) -> None:
    """Run tasks side by side, and pass on what they stream while they run."""

    async def job(task: Task) -> None:
        try:
            await task.perform(driver)
            if siblings or task.status != "done":
                await task.run.record_task(task, driver)
        except BaseException as error:
            task.fail(error)
        driver.post(task)

    if tasks:
        limit = tasks[0].run.config.get("max_concurrency")
        driver.start([partial(job, task) for task in tasks], limit)
    for _ in tasks:
        while not isinstance(arrival := await driver.receive(), Task):
            await driver.emit(arrival)
        if arrival.failure:
            raise arrival.failure
        if on_done and siblings and arrival.status == "done":
            await on_done(arrival)


async def pause(run: Run, tasks: list[Task]) -> Any:
    """Stop at a breakpoint, or at the questions that `tasks` asked."""
    interrupts = [
        question for task in in_start_order(run.graph, tasks) for question in task.interrupts
    ]
    for task in tasks:
        if task.interrupts:
            run.has_output = True
            await run.audience.emit("updates", {INTERRUPT: task.interrupts})
            await run.audience.emit("values", _beside(run.output(), task.interrupts))
    if run.parent:
        raise GraphInterrupt(interrupts)
    if not interrupts:
        await run.audience.emit("updates", {INTERRUPT: ()})
    if finished := [task for task in tasks if task.status == "done" and task.writes]:
        run.fold(finished)
        await run.audience.emit("values", run.output())
    return _beside(run.output(), interrupts) if interrupts else run.output()


async def announce_step(run: Run, tasks: list[Task]) -> None:
    if len(tasks) == 1:
        await announce_task(run, tasks[0])
    if "values" in run.audience.modes and run.shows(tasks):
        await run.audience.emit("values", run.output())


async def announce_task(run: Run, task: Task) -> None:
    for chunk in task.said:
        await run.audience.emit("messages", chunk)
    if "updates" in run.audience.modes and task.name != START:
        if task.shown is MISSING:  # an earlier run finished it
            update = {task.name: run.as_update(task), "__metadata__": {"cached": True}}
        else:
            update = {task.name: task.shown}
        await run.audience.emit("updates", update)


def _beside(values: Any, interrupts: Any) -> dict[str, Any]:
    return {**(values if isinstance(values, dict) else {}), INTERRUPT: interrupts}

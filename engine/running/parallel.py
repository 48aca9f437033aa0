"""Tasks side by side. Each is saved as it ends, so that a crash or a pause loses none of them."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from ..structure.routing import in_start_order
from .driver import Driver
from .run import Position, Run
from .task import Task


async def execute_in_parallel(run: Run, position: Position, tasks: Sequence[Task]) -> Task | None:
    """Perform the tasks of a step that no earlier run finished. Return the first that fails."""
    has_siblings = len(tasks) > 1

    async def announce(task: Task) -> None:
        for watcher in run.watchers if has_siblings else ():
            await watcher.task_ends(run, position, task)

    for task in tasks:
        if task.status == "done":
            await announce(task)
    todo = [task for task in in_start_order(run.blueprint, tasks) if task.status != "done"]
    return await perform_together(todo, run.driver, has_siblings, announce)


async def perform_together(
    tasks: Sequence[Task],
    driver: Driver,
    save_each: bool,
    on_done: Callable[[Task], Awaitable[None]] | None = None,
) -> Task | None:
    """Wait for all the tasks, or for the first that fails, and pass on what they stream meanwhile.

    A job posts its task to the driver's inbox when it ends, and a node posts its chunks there too.
    """

    async def job(task: Task) -> None:
        try:
            await task.perform()
            if save_each and task.status == "done":
                await task.save()
        except BaseException as error:  # it could not be saved
            task.fail(error)
        driver.post(task)

    if tasks:
        limit = tasks[0].run.config.get("max_concurrency")
        driver.start([partial(job, task) for task in tasks], limit)
    for _ in tasks:
        while not isinstance(arrival := await driver.receive(), Task):
            await driver.emit(arrival)
        if arrival.failure:
            return arrival
        if on_done and arrival.status == "done":
            await on_done(arrival)
    return None

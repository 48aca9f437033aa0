"""Parallel pieces of one task, such as its tool calls, or its calls of a `@task` (futures.py).

Each part has its own questions and its own record. When one pauses or the process dies, the
parts that finished are not run again.
"""

from collections.abc import Sequence
from typing import Any

from ..config import merge
from ..context import current
from ..control import START, GraphInterrupt
from ..structure.blueprint import Blueprint
from ..structure.node import Function
from ..structure.routing import Agenda
from ..structure.schemas import read_schema
from ..structure.state import StateRules
from .driver import Driver, SyncDriver, run_blocking
from .parallel import perform_together
from .run import Position, Run
from .task import Task


class Part(Task):
    """One function call within the task `whole`. Its result is kept as its only write."""

    def __init__(self, whole: Task, slot: str, source: Any, driver: Driver) -> None:
        super().__init__(whole.run, whole.position, whole.name, slot)
        self.whole, self.function = whole, Function(source)
        self.driver, self.wrappers = driver, ()
        self.finished_parts = whole.finished_parts
        self.recall(whole.finished_parts.get(self.key))  # if the whole task is being retried

    async def attempt(self, handler: Function | None = None) -> None:
        try:
            result = await self.driver.call(self.function.call, self.function.acall, None)
        finally:
            if self.started_calls:
                await self.started_calls.settle()
        self.writes = [("result", result)]

    def add_event(self, event: dict[str, Any]) -> None:
        self.whole.add_event(event)


def run_parts(sources: Sequence[Any]) -> list[Any]:
    """Call each source with None, side by side, and return their results."""
    return run_blocking(_run(sources, SyncDriver()))


async def arun_parts(sources: Sequence[Any]) -> list[Any]:
    from .async_driver import AsyncDriver

    driver = AsyncDriver()
    return await driver.run(_run(sources, driver))


async def _run(sources: Sequence[Any], driver: Driver) -> list[Any]:
    whole = task if isinstance(task := current.get(), Task) else _stand_in(driver)
    prefix = f"{whole.slot}p{next(whole.children)}"
    parts = [Part(whole, f"{prefix}.{n}", source, driver) for n, source in enumerate(sources)]
    try:
        if len(parts) == 1:
            await parts[0].perform()
            failed: Task | None = parts[0]
        else:
            todo = [part for part in parts if part.status != "done"]
            failed = await perform_together(todo, driver, save_each=True)
        if failed and failed.failure:
            raise failed.failure
    except BaseException as error:
        driver.stop(wait=not isinstance(error, KeyboardInterrupt))
        raise
    finally:
        whole.finished_parts.update({part.key: part for part in parts if part.status == "done"})
    if any(part.status == "paused" for part in parts):
        raise GraphInterrupt([question for part in parts for question in part.interrupts])
    return [part.writes[0][1] for part in parts]


def _stand_in(driver: Driver) -> Task:
    """Outside a graph, the parts belong to a task of an empty one."""
    schema = read_schema(dict)
    blueprint = Blueprint("graph", StateRules([schema]), schema, schema)
    return Task(Run(blueprint, merge(), driver), Position({}, Agenda()), START)

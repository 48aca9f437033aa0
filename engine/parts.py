"""Parallel pieces of one task, such as its tool calls.

Each part has its own questions and its own record. When one pauses or the process dies, the
parts that finished are not run again.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .context import current
from .control import END, START, GraphInterrupt
from .driver import Driver, SyncDriver, finish
from .graph import StateGraph
from .loop import perform_alone, perform_together
from .node import Function
from .run import Run
from .task import Task


class Part(Task):
    def __init__(self, whole: Task, slot: str, source: Any) -> None:
        node = replace(whole.node, function=Function(source), retry_policies=())
        super().__init__(whole.run, node, slot)
        self.whole = whole
        self.recall()

    async def attempt(self, driver: Driver) -> None:
        self.writes = [("result", await driver.call(self.node.function, None, self))]

    def add_event(self, event: dict[str, Any]) -> None:
        self.whole.add_event(event)


def run_parts(sources: Sequence[Any]) -> list[Any]:
    """Call each source with None, side by side, and return their results."""
    return finish(_run(sources, SyncDriver()))


async def arun_parts(sources: Sequence[Any]) -> list[Any]:
    from .async_driver import AsyncDriver

    driver = AsyncDriver()
    return await driver.finish(_run(sources, driver))


async def _run(sources: Sequence[Any], driver: Driver) -> list[Any]:
    whole = current.get() or _stand_in(driver)
    prefix = f"{whole.slot}p{whole.next_child()}"
    parts = [Part(whole, f"{prefix}.{number}", source) for number, source in enumerate(sources)]
    todo = [part for part in parts if part.status != "done"]
    try:
        if len(parts) == len(todo) == 1:
            await perform_alone(todo[0], driver)
        else:
            await perform_together(todo, driver, siblings=True)
    except BaseException as error:
        driver.stop(wait=not isinstance(error, KeyboardInterrupt))
        raise
    finally:
        # A retry of the whole task then skips these too.
        whole.run.outcomes |= {part.key: part for part in parts if part.status == "done"}
    if any(part.status == "paused" for part in parts):
        raise GraphInterrupt([question for part in parts for question in part.interrupts])
    return [part.writes[0][1] for part in parts]


def _stand_in(driver: Driver) -> Task:
    """Outside a graph, the parts belong to a task of an empty one."""
    graph = StateGraph(dict).add_edge(START, END).compile()
    return Task(Run(graph, None, driver, {}), graph.nodes[START])

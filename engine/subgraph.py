"""A compiled graph as a node of another."""

import operator
from typing import TYPE_CHECKING, Any

from .context import current
from .control import START, Command, Overwrite, Write
from .driver import Driver, SyncDriver, finish
from .loop import super_steps
from .messages import add_messages
from .run import Run

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph


class SubgraphNode:
    """Returns what the subgraph's nodes wrote, and not the state that it was given."""

    def __init__(self, graph: "CompiledStateGraph") -> None:
        self.graph = graph
        self.name = graph.name

    def invoke(self, state: Any) -> Any:
        return finish(self._run(SyncDriver(), state))

    async def ainvoke(self, state: Any) -> Any:
        from .async_driver import AsyncDriver

        driver = AsyncDriver()
        return await driver.finish(self._run(driver, state))

    async def _run(self, driver: Driver, state: Any) -> Any:
        caller = current.get()
        assert caller
        run = Run(self.graph, None, driver, {})
        run.finished = []
        await super_steps(run, state)

        outer, inner = caller.run.graph.state, self.graph.state
        if outer.main.is_root != inner.main.is_root:
            return self.graph.output.pick(run.values)
        written: dict[str, list[Any]] = {}
        for key, value in (w for task in run.finished if task.name != START for w in task.writes):
            if key in outer.fields and key in self.graph.output.fields:
                written.setdefault(key, []).append(value)
        writes: list[Write] = []
        for key, values in written.items():
            reducer = outer.fields[key].reducer
            if reducer and inner.fields[key].reducer:
                writes += [(key, value) for value in _combine(reducer, values, run.values[key])]
            else:
                writes.append((key, run.values[key]))
        return [
            Command(update=value if outer.main.is_root else {key: value}) for key, value in writes
        ] or None


def _combine(reducer: Any, values: list[Any], final: Any) -> list[Any]:
    """Several steps' writes to one key, as few writes as have the same effect."""
    if any(isinstance(value, Overwrite) for value in values):
        return [Overwrite(final)]
    if reducer in (operator.add, add_messages) and all(type(value) is list for value in values):
        return [[item for value in values for item in value]]
    return values

"""A runnable graph. Each call here picks a driver and hands the work to the one loop."""

import inspect
import warnings
import weakref
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, Unpack

from .checkpoint.codec import Codec, classes_in
from .checkpoint.records import Record
from .checkpoint.saver import BaseCheckpointSaver
from .config import RunnableConfig, RunOptions, merge, thread_of
from .control import START
from .drawing import Graph, draw
from .driver import DEFAULT_THREADS, Driver, SyncDriver, finish, iterate
from .edit import apply_update
from .loop import super_steps
from .node import Node
from .routing import Join
from .run import Run
from .snapshot import Reader, StateSnapshot
from .state import Schema, State
from .streaming import Listener

if TYPE_CHECKING:
    from .async_driver import AsyncDriver
    from .graph import StateGraph

Config = Mapping[str, Any] | None
Configs = Config | Sequence[Config]
Modes = str | Sequence[str] | None


@dataclass(eq=False, repr=False)
class CompiledStateGraph:
    """Made by `StateGraph.compile`. It holds nothing of a run, so threads may share it."""

    builder: "StateGraph"
    name: str
    nodes: dict[str, Node]
    joins: list[Join]
    state: State
    input: Schema
    output: Schema
    checkpointer: BaseCheckpointSaver | bool | None
    store: Any
    types: tuple[type, ...]
    config: RunnableConfig
    interrupt_before: frozenset[str] = frozenset()
    interrupt_after: frozenset[str] = frozenset()
    stream_mode: str | Sequence[str] = "updates"  # for streams that name none

    @property
    def step_timeout(self) -> None:
        """Not offered, so setting it fails and is not quietly ignored."""

    # Running

    def invoke(
        self,
        input: Any,
        config: Config = None,
        *,
        stream_mode: Modes = "values",
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Run until the graph ends or pauses, and return the state.

        An input of None or a Command resumes the thread. Another `stream_mode` returns its chunks.
        """
        options["output_keys"] = options.get("output_keys") or self._output_keys
        if stream_mode != "values":
            stream = partial(self.stream, stream_mode=stream_mode, subgraphs=subgraphs)
            return list(stream(input, config, **options))
        return finish(super_steps(Run(self, config, SyncDriver(), options), input))

    async def ainvoke(
        self,
        input: Any,
        config: Config = None,
        *,
        stream_mode: Modes = "values",
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> Any:
        options["output_keys"] = options.get("output_keys") or self._output_keys
        if stream_mode != "values":
            stream = partial(self.astream, stream_mode=stream_mode, subgraphs=subgraphs)
            return [chunk async for chunk in stream(input, config, **options)]
        driver = _async_driver()
        return await driver.finish(super_steps(Run(self, config, driver, options), input))

    def stream(
        self,
        input: Any,
        config: Config = None,
        *,
        stream_mode: Modes = None,
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> Generator[Any, None, None]:
        """Run, and yield what happens. With a list of modes, a chunk is `(mode, data)`."""
        driver = SyncDriver()
        listener = Listener(stream_mode or self.stream_mode, subgraphs, driver)
        run = Run(self, config, driver, options, listener)
        return iterate(lambda: super_steps(run, input))

    def astream(
        self,
        input: Any,
        config: Config = None,
        *,
        stream_mode: Modes = None,
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Any, None]:
        driver = _async_driver()
        listener = Listener(stream_mode or self.stream_mode, subgraphs, driver)
        run = Run(self, config, driver, options, listener)
        chunks = driver.iterate(lambda: super_steps(run, input))
        # After a `break`, asyncio closes the generator only later. The thread is freed at once.
        weakref.finalize(chunks, run.close, GeneratorExit()).atexit = False
        return chunks

    def batch(
        self,
        inputs: Sequence[Any],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Any]:
        """Invoke once for each input, side by side, with one config or with one for each."""
        from concurrent.futures import ThreadPoolExecutor

        calls, limit = _batch_calls(inputs, config)
        with ThreadPoolExecutor(limit) as pool:
            runs = [
                pool.submit(copy_context().run, partial(self.invoke, *call, **options))
                for call in calls
            ]
            return [(return_exceptions and run.exception()) or run.result() for run in runs]

    async def abatch(
        self,
        inputs: Sequence[Any],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Any]:
        from asyncio import Semaphore, gather

        calls, limit = _batch_calls(inputs, config)
        turns = Semaphore(limit)

        async def in_turn(input: Any, config: Config) -> Any:
            async with turns:
                return await self.ainvoke(input, config, **options)

        runs = [in_turn(*call) for call in calls]
        return await gather(*runs, return_exceptions=return_exceptions)

    def with_config(self, config: Config = None, **more: Any) -> Self:
        """The same graph with defaults for every call's config."""
        return replace(self, config=merge(self.config, config, more))

    # Reading and editing a thread

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return self._reader(config).state(subgraphs)

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """Every checkpoint of the thread, forks included, newest first."""
        return islice(self._reader(config).history(filter, before), limit)

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None
    ) -> RunnableConfig:
        """Write `values` as if `as_node` had returned them; by default, the node that ran last."""
        return finish(apply_update(self._editing(config, SyncDriver()), values, as_node))

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        from asyncio import to_thread

        return await to_thread(self.get_state, config, subgraphs=subgraphs)

    async def aget_state_history(
        self, config: Config, **options: Any
    ) -> AsyncGenerator[StateSnapshot, None]:
        from asyncio import to_thread

        for snapshot in await to_thread(self.get_state_history, config, **options):
            yield snapshot

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None
    ) -> RunnableConfig:
        driver = _async_driver()
        return await driver.finish(apply_update(self._editing(config, driver), values, as_node))

    def _saver(self) -> BaseCheckpointSaver:
        if not isinstance(self.checkpointer, BaseCheckpointSaver):
            raise ValueError("This graph keeps no threads. Use compile(checkpointer=…).")
        return self.checkpointer

    def _reader(self, config: Config) -> Reader:
        merged = merge(self.config, config)
        return Reader(self, self._saver().load(thread_of(merged)), merged)

    def _editing(self, config: Config, driver: Driver) -> Run:
        self._saver()
        return Context().run(Run, self, config, driver, {})  # never a subgraph of the calling node

    # The graph's own shape

    def get_graph(self, config: Config = None, *, xray: int = False) -> Graph:
        for name, node in self.nodes.items():
            if xray and node.subgraph:
                warnings.warn(f"xray is not offered: {name!r} is drawn as one node.", stacklevel=2)
            if any(branch.paths is None for branch in node.branches):
                warnings.warn(
                    f"The router after {name!r} does not list its paths, so they are not drawn. "
                    "Pass them to add_conditional_edges.",
                    stacklevel=2,
                )
        return draw(self)

    async def aget_graph(self, config: Config = None, *, xray: int = False) -> Graph:
        return self.get_graph(config, xray=xray)

    @cached_property
    def shape(self) -> Record:
        edges = [list(edge) for edge in draw(self).edges]
        return {"type": "graph", "name": self.name, "nodes": list(self.nodes), "edges": edges}

    @cached_property
    def _output_keys(self) -> list[str]:
        return [key for key in self.output.fields if key not in self.state.countdowns]

    @cached_property
    def deferred(self) -> set[str]:
        return {name for name, node in self.nodes.items() if node.defer}

    @cached_property
    def codec(self) -> Codec:
        hints = [field.annotation for field in self.state.fields.values()]
        schemas = [node.schema.kind for node in self.nodes.values()]
        inner = [node.subgraph.codec.classes for node in self.nodes.values() if node.subgraph]
        inherited = {name: kind for classes in inner for name, kind in classes.items()}
        return Codec(inherited | classes_in([*hints, *schemas, *self.types]))

    def subgraph_of(self, name: str) -> "CompiledStateGraph | None":
        node = self.nodes.get(name)
        return (node.subgraph or _graph_called_by(node)) if node else None

    def at(self, namespace: str) -> "tuple[CompiledStateGraph, Codec]":
        """The subgraph whose checkpoints are in `namespace`, and the codec that they need."""
        if not namespace:
            return self, self.codec
        step, _, rest = namespace.partition("|")
        inner = self.subgraph_of(step.partition(":")[0])
        if inner is None:
            raise ValueError(f"Cannot find the subgraph of {step!r}. Add it with add_node.")
        graph, codec = inner.at(rest)
        return graph, Codec(self.codec.classes | codec.classes)

    def breakpoints(self, names: str | Sequence[str] | None) -> frozenset[str]:
        if not names:
            return frozenset()
        known = frozenset(self.nodes) - {START}
        if names == "*":
            return known
        wanted = frozenset([names] if isinstance(names, str) else names)
        if unknown := sorted(wanted - known):
            raise ValueError(f"Cannot break at {unknown}: the nodes are {sorted(known)}.")
        return wanted

    def read_context(self, context: Any) -> Any:
        kind = self.builder.context_schema
        is_class = isinstance(kind, type) and not issubclass(kind, dict)
        return kind(**context) if is_class and isinstance(context, dict) else context


def _async_driver() -> "AsyncDriver":
    from .async_driver import AsyncDriver

    return AsyncDriver()


def _batch_calls(inputs: Sequence[Any], config: Configs) -> tuple[list[tuple[Any, Config]], int]:
    """Each input with its config, and how many may run at once."""
    configs = config if isinstance(config, Sequence) else [config] * len(inputs)
    if len(configs) != len(inputs):
        raise ValueError(f"{len(inputs)} inputs need one config, or as many, not {len(configs)}.")
    limit = merge(*configs[:1]).get("max_concurrency", DEFAULT_THREADS)
    return list(zip(inputs, configs, strict=True)), limit


def _graph_called_by(node: Node) -> CompiledStateGraph | None:
    """A graph that the node's function refers to, as a variable or through `self`."""
    code = inspect.unwrap(node.function.code)
    if not (inspect.isfunction(code) or inspect.ismethod(code)):
        return None
    names = inspect.getclosurevars(code)
    attributes = getattr(getattr(code, "__self__", None), "__dict__", {})
    reachable = (*names.nonlocals.values(), *names.globals.values(), *attributes.values())
    return next((each for each in reachable if isinstance(each, CompiledStateGraph)), None)

"""CompiledStateGraph: the calls that a user makes.

Each one makes a Run with a driver, sync or async, and hands it to the loop in running/loop.py.
"""

import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from .checkpoint.codec import Codec
from .checkpoint.recorder import Recorder
from .checkpoint.savers.base import BaseCheckpointSaver
from .checkpoint.snapshots import SnapshotReader, StateSnapshot
from .checkpoint.writer import JournalWriter
from .config import (
    DEFAULT_RECURSION_LIMIT,
    RunnableConfig,
    RunOptions,
    check_options,
    merge,
    plain_metadata,
    thread_of,
)
from .context import current
from .control import START
from .errors import NotOffered, warn
from .running.audience import Listener
from .running.batches import Config, Configs, in_asyncio_tasks, in_threads
from .running.driver import Driver, Returned, SyncDriver, iterate_blocking, run_blocking
from .running.editing import apply_update
from .running.loop import super_steps
from .running.run import Run
from .running.subgraphs import Checkpointer, as_subgraph, calling_task
from .running.timeouts import StepTimeout
from .running.watching import watched
from .structure.blueprint import Blueprint
from .structure.drawing import Drawing, draw
from .structure.node import Node
from .structure.state import ROOT

if TYPE_CHECKING:
    from .running.async_driver import AsyncDriver

Modes = str | Sequence[str] | None


@dataclass(eq=False, repr=False)
class CompiledStateGraph:
    """A graph that can run: a Blueprint, and the defaults for its calls.

    `StateGraph.compile` makes it. It holds nothing of a run, so threads may share it.
    """

    blueprint: Blueprint
    builder: Any  # the StateGraph that made it
    name: str
    checkpointer: Checkpointer
    store: Any
    config: RunnableConfig
    interrupt_before: frozenset[str]
    interrupt_after: frozenset[str]
    debug: bool
    stream_mode: str | Sequence[str] = "updates"  # for streams that name none
    step_timeout: float | None = None  # the seconds that each step may take; set it after compile

    astream_events = stream_events = NotOffered(
        "Use stream or astream, with stream_mode='messages' for tokens or 'tasks' for nodes."
    )

    def __class_getitem__(cls, _types: Any) -> type[Self]:
        return cls

    @property
    def nodes(self) -> dict[str, Node | None]:
        """The nodes by name. As in LangGraph, START is listed first."""
        return {START: None, **self.blueprint.nodes}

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
        if stream_mode != "values":
            options["output_keys"] = options.get("output_keys") or self.blueprint.output_keys
            stream = partial(self.stream, stream_mode=stream_mode, subgraphs=subgraphs)
            return list(stream(input, config, **options))
        run = new_run(self, config, options, SyncDriver(), input)
        return run_blocking(super_steps(run, input))

    async def ainvoke(
        self,
        input: Any,
        config: Config = None,
        *,
        stream_mode: Modes = "values",
        subgraphs: bool = False,
        **options: Unpack[RunOptions],
    ) -> Any:
        if stream_mode != "values":
            options["output_keys"] = options.get("output_keys") or self.blueprint.output_keys
            stream = partial(self.astream, stream_mode=stream_mode, subgraphs=subgraphs)
            return [chunk async for chunk in stream(input, config, **options)]
        driver = _async_driver()
        return await driver.run(super_steps(new_run(self, config, options, driver, input), input))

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
        run = new_run(self, config, options, driver, input, listener)
        return iterate_blocking(lambda: super_steps(run, input))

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
        run = new_run(self, config, options, driver, input, listener)
        chunks = driver.iterate(lambda: super_steps(run, input))
        # After a `break`, asyncio closes the generator only later. The thread is freed at once.
        weakref.finalize(chunks, run.__exit__, GeneratorExit, GeneratorExit(), None).atexit = False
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
        return in_threads(partial(self.invoke, **options), inputs, config, return_exceptions)

    async def abatch(
        self,
        inputs: Sequence[Any],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions],
    ) -> list[Any]:
        ainvoke = partial(self.ainvoke, **options)
        return await in_asyncio_tasks(ainvoke, inputs, config, return_exceptions)

    def with_config(self, config: Config = None, **more: Any) -> Self:
        """The same graph with defaults for every call's config."""
        return replace(self, config=merge(self.config, config, more))

    # Reading and editing a thread

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread as it stands, or at the checkpoint that the config names."""
        return self._read(config, lambda reader: reader.state(subgraphs))

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """Every checkpoint of the thread, forks included, newest first."""
        return self._read(config, lambda reader: reader.history(filter, before, limit))

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None
    ) -> RunnableConfig:
        """Write `values` as if `as_node` had returned them; by default, the node that ran last."""
        return run_blocking(apply_update(self._editing(config, SyncDriver()), values, as_node))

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
        return await driver.run(apply_update(self._editing(config, driver), values, as_node))

    def _saver(self) -> BaseCheckpointSaver:
        if not isinstance(self.checkpointer, BaseCheckpointSaver):
            raise ValueError("This graph keeps no threads. Use compile(checkpointer=…).")
        return self.checkpointer

    def _read(self, config: Config, ask: Callable[[SnapshotReader], Returned]) -> Returned:
        merged = merge(self.config, config)
        return self._saver().consult(
            thread_of(merged), lambda thread: ask(SnapshotReader(self.blueprint, thread, merged))
        )

    def _editing(self, config: Config, driver: Driver) -> Run:
        self._saver()
        # In an empty context no node is running, so the edit is never taken for a subgraph.
        return Context().run(new_run, self, config, {"debug": False}, driver, None)

    # The graph's own shape

    def get_graph(self, config: Config = None, *, xray: int = False) -> Drawing:
        for name in self.blueprint.subgraphs if xray else ():
            warn(f"xray is not offered: {name!r} is drawn as one node.")
        for name, branches in self.blueprint.branches.items():
            if any(branch.paths is None for branch in branches):
                warn(
                    f"The router after {name!r} does not list its paths, so they are not drawn. "
                    "Pass them to add_conditional_edges."
                )
        return draw(self.blueprint)

    async def aget_graph(self, config: Config = None, *, xray: int = False) -> Drawing:
        return self.get_graph(config, xray=xray)


def new_run(
    graph: CompiledStateGraph,
    config: Config,
    options: RunOptions,
    driver: Driver,
    input: Any,
    listener: Listener | None = None,
) -> Run:
    """Settle what is fixed for one call, from its arguments and the graph's defaults."""
    if options:
        check_options(options)
    blueprint = graph.blueprint
    # As in LangGraph, the output schema narrows what a call returns, but not what it streams.
    default_keys = blueprint.state.visible if listener else blueprint.output_keys
    output_keys = options.get("output_keys") or default_keys
    before, after = options.get("interrupt_before"), options.get("interrupt_after")
    run = Run(
        blueprint,
        merge({"recursion_limit": DEFAULT_RECURSION_LIMIT}, graph.config, config),
        driver,
        output_keys=ROOT if blueprint.state.is_root else output_keys,
        context=options.get("context"),
        store=graph.store,
        break_before=breakpoints(blueprint, before) if before else graph.interrupt_before,
        break_after=breakpoints(blueprint, after) if after else graph.interrupt_after,
    )
    if current.get() and (caller := calling_task(graph.checkpointer, run.config)):
        run = as_subgraph(run, input, caller, graph.checkpointer, [graph.config, config])
    elif graph.checkpointer:
        run = _with_saver(run, graph.checkpointer, options)
    if isinstance(run.context, dict):
        run = _with_context_object(run, graph.builder.context_schema)
    if graph.step_timeout is not None:
        run = replace(run, wrappers=[StepTimeout(graph.step_timeout)])
    debug = options.get("debug")
    debug = graph.debug if debug is None else debug
    return watched(run, listener, debug) if listener or debug or run.parent else run


def breakpoints(blueprint: Blueprint, names: str | Sequence[str] | None) -> frozenset[str]:
    """The nodes that `interrupt_before` or `interrupt_after` names. "*" means all of them."""
    if names == "*":
        return frozenset(blueprint.nodes)
    wanted = frozenset([names] if names and isinstance(names, str) else names or ())
    if unknown := sorted(wanted - blueprint.nodes.keys()):
        raise ValueError(f"Cannot break at {unknown}: the nodes are {sorted(blueprint.nodes)}.")
    return wanted


def _with_saver(run: Run, saver: Checkpointer, options: RunOptions) -> Run:
    if not isinstance(saver, BaseCheckpointSaver):
        raise RuntimeError("checkpointer=True is for subgraphs. Give this graph a saver.")
    journal = JournalWriter(saver, thread_of(run.config), options.get("durability") or "sync")
    codec, stamp = Codec(run.blueprint.classes), {"metadata": plain_metadata(run.config)}
    return replace(run, recorder=Recorder(journal, run.blueprint, codec, stamp))


def _with_context_object(run: Run, schema: Any) -> Run:
    """A context that was given as a dict becomes an object, if its schema is a class of its own."""
    is_class = isinstance(schema, type) and not issubclass(schema, dict)
    return replace(run, context=schema(**run.context)) if is_class else run


def _async_driver() -> "AsyncDriver":
    from .running.async_driver import AsyncDriver  # only now, since asyncio is slow to import

    return AsyncDriver()

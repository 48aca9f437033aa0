"""The full CompiledStateGraph: every call that a user makes.

Each one makes a FullRun with a driver, sync or async, and hands it to `run.loop`, which is the
kernel's `super_steps`. An extra is imported where it is first needed, so that a program loads only
those that it uses.
"""

import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping, Sequence
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypedDict, Unpack

from .context import RunnableConfig, running_task, warn_of_callbacks
from .generics import ContextT, InputT, OutputT, StateT
from .kernel import graph as kernel_graph
from .kernel.control import DEFAULT_CONFIG, START, Command, Config, merge, thread_of, warn
from .kernel.driver import Driver, Returned, run_blocking
from .kernel.graph import NodeNames, breakpoints
from .kernel.journal import Durability, Saver
from .kernel.routing import Node
from .kernel.snapshot import StateSnapshot
from .kernel.state import ROOT
from .kernel.task import current
from .plain import NotOffered, off_loop
from .run import FullBlueprint, FullRecorder, FullRun, FullTask, Lifetime, plain_metadata

if TYPE_CHECKING:
    from .extras.async_driver import AsyncDriver
    from .extras.drawing import Drawing
    from .extras.time_travel import SnapshotReader
    from .savers import BaseCheckpointSaver


class RunOptions(TypedDict, Generic[ContextT], total=False):
    """The keyword arguments of invoke, stream and their async twins."""

    stream_mode: str | Sequence[str] | None
    subgraphs: bool
    context: ContextT | None
    output_keys: str | Sequence[str] | None
    interrupt_before: NodeNames
    interrupt_after: NodeNames
    durability: Durability | None
    debug: bool | None
    print_mode: str | Sequence[str]
    version: Literal["v1"]


class CompiledStateGraph(
    kernel_graph.CompiledStateGraph, Generic[StateT, ContextT, InputT, OutputT]
):
    """A graph that can run: a blueprint, and the defaults for its calls.

    `StateGraph.compile` makes it. It holds nothing of a run, so threads may share it.
    """

    blueprint: FullBlueprint
    builder: Any  # the StateGraph that made it
    name: str
    store: Any
    config: RunnableConfig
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
        input: InputT | Command[Any] | None,
        config: Config = None,
        **options: Unpack[RunOptions[ContextT]],
    ) -> Any:
        """Run until the graph ends or pauses, and return the state.

        An input of None or a Command resumes the thread. A `stream_mode` other than "values"
        returns its chunks.
        """
        if options.get("stream_mode", "values") != "values":
            options["output_keys"] = options.get("output_keys") or self.blueprint.output_keys
            return list(self.stream(input, config, **options))
        return run_blocking(self._new_run(config, options, Driver(), input).loop())

    async def ainvoke(
        self,
        input: InputT | Command[Any] | None,
        config: Config = None,
        **options: Unpack[RunOptions[ContextT]],
    ) -> Any:
        if options.get("stream_mode", "values") != "values":
            options["output_keys"] = options.get("output_keys") or self.blueprint.output_keys
            return [chunk async for chunk in self.astream(input, config, **options)]
        driver = _async_driver()
        return await driver.run(self._new_run(config, options, driver, input).loop())

    def stream(
        self,
        input: InputT | Command[Any] | None,
        config: Config = None,
        **options: Unpack[RunOptions[ContextT]],
    ) -> Generator[Any, None, None]:
        """Run, and yield what happens. With a list of modes, a chunk is `(mode, data)`."""
        from .extras.streams import StreamingDriver

        driver = StreamingDriver()
        return driver.iterate(self._new_run(config, options, driver, input, is_stream=True).loop)

    def astream(
        self,
        input: InputT | Command[Any] | None,
        config: Config = None,
        **options: Unpack[RunOptions[ContextT]],
    ) -> AsyncGenerator[Any, None]:
        driver = _async_driver()
        run = self._new_run(config, options, driver, input, is_stream=True)
        chunks = driver.iterate(run.loop)
        # After a `break`, asyncio closes the generator only later. The thread is freed at once.
        weakref.finalize(chunks, run.__exit__, GeneratorExit, GeneratorExit(), None).atexit = False
        return chunks

    def batch(
        self,
        inputs: Sequence[InputT | Command[Any] | None],
        config: Config | Sequence[Config] = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions[ContextT]],
    ) -> list[Any]:
        """Invoke once for each input, side by side, with one config or with one for each."""
        from .extras.batches import in_threads

        return in_threads(partial(self.invoke, **options), inputs, config, return_exceptions)

    async def abatch(
        self,
        inputs: Sequence[InputT | Command[Any] | None],
        config: Config | Sequence[Config] = None,
        *,
        return_exceptions: bool = False,
        **options: Unpack[RunOptions[ContextT]],
    ) -> list[Any]:
        from .extras.batches import in_asyncio_tasks

        ainvoke = partial(self.ainvoke, **options)
        return await in_asyncio_tasks(ainvoke, inputs, config, return_exceptions)

    def with_config(self, config: Config = None, **more: Any) -> Self:
        """The same graph with defaults for every call's config."""
        return self.replace(config=merge(self.config, config, more))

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
        return run_blocking(self._edit(config, Driver(), values, as_node))

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return await off_loop(self.get_state, config, subgraphs=subgraphs)

    async def aget_state_history(
        self, config: Config, **options: Any
    ) -> AsyncGenerator[StateSnapshot, None]:
        for snapshot in await off_loop(self.get_state_history, config, **options):
            yield snapshot

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None
    ) -> RunnableConfig:
        driver = _async_driver()
        return await driver.run(self._edit(config, driver, values, as_node))

    def _read(self, config: Config, ask: Callable[["SnapshotReader"], Returned]) -> Returned:
        from .extras.time_travel import SnapshotReader

        merged = merge(self.config, config)
        saver: BaseCheckpointSaver = self._saver()
        return saver.consult(
            thread_of(merged), lambda thread: ask(SnapshotReader(self.blueprint, thread, merged))
        )

    async def _edit(
        self, config: Config, driver: Driver, values: Any, as_node: str | None
    ) -> RunnableConfig:
        from .extras.time_travel import apply_update

        self._saver()
        # In an empty context no node is running, so the edit is never taken for a subgraph.
        run = Context().run(self._new_run, config, {"debug": False}, driver, None)
        return await apply_update(run, values, as_node)

    # The graph's own shape

    def get_graph(self, config: Config = None, *, xray: int = False) -> "Drawing":
        from .extras.drawing import draw

        return draw(self.blueprint, xray)

    async def aget_graph(self, config: Config = None, *, xray: int = False) -> "Drawing":
        return self.get_graph(config, xray=xray)

    # Making a run

    def _new_run(
        self,
        config: Config,
        options: RunOptions,
        driver: Driver,
        input: Any,
        is_stream: bool = False,
    ) -> FullRun:
        """Settle what is fixed for one call, from its arguments and the graph's defaults."""
        if options:
            _check_options(options)
        blueprint, debug = self.blueprint, options.get("debug")
        # As in LangGraph, the output schema narrows what a call returns, but not what it streams.
        default_keys = blueprint.state.visible if is_stream else blueprint.output_keys
        output_keys = options.get("output_keys") or default_keys
        before, after = options.get("interrupt_before"), options.get("interrupt_after")
        run = FullRun(
            blueprint=blueprint,
            config=merge(DEFAULT_CONFIG, self.config, config),
            input=input,
            lifetime=Lifetime(),
            driver=driver,
            task_class=FullTask,
            output_keys=ROOT if blueprint.state.is_root else output_keys,
            context=options.get("context"),
            store=self.store,
            break_before=breakpoints(blueprint, before) if before else self.interrupt_before,
            break_after=breakpoints(blueprint, after) if after else self.interrupt_after,
            wrappers=self.wrappers,
            watchers=self.watchers,
            is_narrated=self.debug if debug is None else debug,
        )
        if "callbacks" in run.config:
            warn_of_callbacks(run.config["callbacks"])
        if current.get() and (caller := _calling_task(self, run.config)):
            from .extras.subgraphs import as_subgraph

            run = as_subgraph(run, caller, self.checkpointer, [self.config, config])
        elif self.checkpointer:
            run.recorder = _recorder(self, run.config, options.get("durability") or "sync")
        schema, context = self.builder.context_schema, run.context
        if isinstance(context, dict) and isinstance(schema, type) and not issubclass(schema, dict):
            run.context = schema(**context)
        if self.step_timeout is not None:
            from .extras.policies import StepTimeout

            run.wrappers = [*run.wrappers, StepTimeout(self.step_timeout)]
        if is_stream or run.is_narrated or run.parent:
            modes = (options.get("stream_mode") or self.stream_mode) if is_stream else None
            _add_watchers(run, modes, options.get("subgraphs", False))
        return run


def _check_options(options: RunOptions) -> None:
    known = RunOptions.__annotations__
    if unknown := options.keys() - known:
        raise TypeError(f"A run has no option {min(unknown)!r}. Choose from {list(known)}.")
    if options.get("version", "v1") != "v1":
        raise ValueError("Only version='v1' is offered: plain results, and chunks as tuples.")
    if options.get("print_mode"):
        warn("print_mode prints nothing. Pass debug=True, or watch with stream().")


def _calling_task(graph: CompiledStateGraph, config: RunnableConfig) -> FullTask | None:
    """The task whose subgraph this call is. A graph given a thread of its own is no subgraph."""
    task, ours = running_task(), config["configurable"]
    if task and isinstance(graph.checkpointer, Saver) and "thread_id" in ours:
        theirs = task.config["configurable"]
        if any(ours.get(key) != theirs.get(key) for key in ("thread_id", "checkpoint_ns")):
            return None
    return task


def _recorder(
    graph: CompiledStateGraph, config: RunnableConfig, durability: Durability
) -> FullRecorder:
    from .savers import BaseCheckpointSaver

    if not isinstance(saver := graph.checkpointer, BaseCheckpointSaver):
        raise RuntimeError("checkpointer=True is for subgraphs. Give this graph a saver.")
    journal = saver.writer(thread_of(config), durability)
    stamp = {"metadata": plain_metadata(config)}
    return FullRecorder(journal, graph.blueprint.state, graph.codec, stamp)


def _add_watchers(run: FullRun, modes: str | Sequence[str] | None, subgraphs: bool) -> None:
    """Give the run its own stream and narration, and those that reach it from its parent."""
    from .extras.debug_streams import DEBUG_MODES, DebugStream
    from .extras.narration import Narrator
    from .extras.streams import Audience, Listener, StateStream

    listener = Listener(modes, subgraphs, run.driver) if modes else None
    audience, watchers = Audience(run, listener), list(run.watchers)
    if run.is_narrated:
        watchers.append(Narrator())
    if audience.modes:
        run.audience, run.keeps_loop_free = audience, audience.is_live
        watchers.append(StateStream(audience))
    if audience.modes & DEBUG_MODES:
        watchers.append(DebugStream(audience))
    run.watchers = watchers


def _async_driver() -> "AsyncDriver":
    from .extras.async_driver import AsyncDriver

    return AsyncDriver()

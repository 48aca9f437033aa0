"""The kernel's Blueprint, Recorder, Run and Task, each with what the extras need of it.

This is where the full engine meets the kernel's seams. The features themselves are in extras/.
"""

from _thread import get_ident
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import isfinite
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .extras.values import FullCodec
from .kernel import control
from .kernel.codec import SHORT_TEXT, Change, Codec, Json, diff
from .kernel.control import END, START, Command, GraphInterrupt, merge
from .kernel.journal import JournalWriter, Record
from .kernel.loop import super_steps
from .kernel.recorder import Recorder
from .kernel.routing import Agenda, Blueprint, Function, TaskResult
from .kernel.run import BEFORE_INPUT, Position, Run, is_answer, is_resume
from .kernel.state import StateRules, Values
from .kernel.task import Task

if TYPE_CHECKING:
    from .extras.long_threads import LongThreadWriter

UNNAMED = "graph"  # the name of a graph that `compile` was given none for
control.own_modules += (f"{__package__}.",)  # so that a copy's warnings point at the user's line

# By kind of work, what surrounds it in the whole process (extras/tracing.py). An observer is called
# in the place of the function that does the work, with that function and its arguments.
observers: dict[str, Callable[..., Any]] = {}


class ParentCommand(BaseException):
    """A subgraph's Command on its way to the graph around it."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)
        self.command = command


class Abandoned(BaseException):
    """Stops a subgraph or a model's reply that goes on in a thread after its caller has gone."""


class Edge(NamedTuple):
    """An edge as drawings and the journal show it."""

    source: str
    target: str
    data: str | None = None  # the label
    conditional: bool = False


class FullBlueprint(Blueprint):
    """A Blueprint with what drawings, subgraphs and the storing of objects need."""

    name: str = UNNAMED
    countdowns: Sequence[str] = ()  # the keys that are a RemainingSteps or an IsLastStep
    output_keys: Sequence[str] = ()  # those of the output, less the countdowns
    # By node. Its destinations are where its Commands may go, with labels, and only for drawings.
    metadata: Mapping[str, Mapping[str, Any]] = {}
    destinations: Mapping[str, Mapping[str, str | None]] = {}
    subgraphs: Mapping[str, "FullBlueprint"] = {}
    codec: FullCodec
    streams_eagerly: bool = False  # a `@task`'s update is streamed while its node still runs

    @cached_property
    def declared_edges(self) -> list[Edge]:
        """The edges that the graph declares. A node with no edge and no router ends the run."""
        edges = [Edge(source, join.target) for join in self.joins for source in join.sources]
        edges += [Edge(source, to) for source, targets in self.edges.items() for to in targets]
        for name, destinations in self.destinations.items():
            edges += [Edge(name, to, label, True) for to, label in destinations.items()]
        for source, branches in self.branches.items():
            for choice, to in (path for each in branches for path in (each.paths or {}).items()):
                edges.append(Edge(source, to, None if choice == to else str(choice), True))
        sources = {*self.branches, *(edge.source for edge in edges)}
        edges += [Edge(name, END) for name in (START, *self.nodes) if name not in sources]
        return sorted(set(edges), key=lambda edge: edge._replace(data=edge.data or ""))


class FullRecorder(Recorder):
    """A Recorder that also keeps a graph's shape, events and subtasks, and spares a long chat.

    `stamp` goes into each checkpoint: the root's `metadata`, or a subgraph's `ns` and the like.
    """

    journal: "LongThreadWriter"
    codec: FullCodec
    _is_opening = False  # no node or router has run yet, so only reducers have had the state

    def __init__(
        self, journal: JournalWriter, rules: StateRules, codec: Codec, stamp: Mapping[str, Any]
    ) -> None:
        super().__init__(journal, rules, codec)
        self.stamp = {key: value for key, value in stamp.items() if value}

    def shape(self, blueprint: FullBlueprint) -> None:
        """Record the graph's nodes and edges, for those who read the journal without the graph."""
        shape = {
            "type": "graph",
            "name": blueprint.name,
            "nodes": [START, *blueprint.nodes],
            "edges": [list(edge) for edge in blueprint.declared_edges],
        }
        last = self.journal.thread.graph or {}
        if any(last.get(key) != value for key, value in shape.items()):
            self.journal.add(shape)

    def checkpoint(
        self, source: str, step: int, values: Values, agenda: Agenda, tasks: Sequence[TaskResult]
    ) -> int:
        if source == "input" or (source == "loop" and tasks[0].name == START):
            self._is_opening = not (self._rules.validate or (tasks and tasks[0].preview))
        try:
            return super().checkpoint(source, step, values, agenda, tasks)
        finally:
            self._is_opening = False

    def _encode(self, key: str, value: Any) -> Json:
        """Of a list that nothing can have changed in place, encode only the new items."""
        owner, saved = f"The key {key!r}", self._saved.get(key)
        if self._is_opening and saved and type(value) is type(old := self._values.get(key)) is list:
            has_grown = len(value) >= len(old) and all(map(is_, old, value))
            if has_grown and self._rules.keys[key].is_pure:
                return saved + self.codec.encode_for(owner, value[len(old) :])
        return self.codec.encode_for(owner, value, saved)

    def _shorten(self, key: str, encoded: Json) -> Json:
        """A value as a change to the saved key, if the two have much in common."""
        is_long = type(encoded) is str and len(encoded) > SHORT_TEXT
        if key not in self._saved or not (is_long or (type(encoded) in (list, dict) and encoded)):
            return encoded
        change = diff(self._saved[key], encoded)
        if change is None:
            return {"$": "state", "key": key}
        return encoded if "set" in change else {"$": "state", "key": key, "change": change}

    def _entry(self, task: TaskResult, changes: dict[str, Change]) -> Record:
        entry = super()._entry(task, changes)
        if task.is_subtask and task.status == "done":  # its result is no key of the state
            owner = f"A result within {task.name!r}"
            entry["writes"] = [[k, self.codec.encode_for(owner, v)] for k, v in task.writes]
        if task.status == "paused" and isinstance(task, FullTask) and task.missed is not None:
            entry["missed"] = dict(task.missed)
        if task.retries:
            entry["retries"] = task.retries
        if task.events:
            from .extras.stored_messages import encode_event

            entry["events"] = [encode_event(self.codec, each, self._saved) for each in task.events]
        return entry


class Lifetime:
    """How far the outermost call has got. Its subgraphs, which may outlive it, share this."""

    abandoned = False  # its caller has gone: by Ctrl-C, a cancellation or leaving the stream
    ended = False

    @cached_property
    def memories(self) -> dict[tuple[str, Any], Run]:
        """The runs of remembering subgraphs that are under way, by the memory that each uses."""
        return {}


class Stream(Protocol):
    """Where the code of a running node sends chunks: an Audience (extras/streams.py)."""

    modes: set[str]
    streamed_ids: set[str | None]

    def post(self, mode: str, data: Any) -> None: ...


class Unfinished(Protocol):
    """Work that a task's code has started, and may have left running (extras/subtasks.py)."""

    async def settle(self) -> None:
        """Wait for it. This is called at the end of every attempt."""


class FullRun(Run):
    """A Run that may be streamed, be a subgraph, or start from any checkpoint."""

    blueprint: FullBlueprint
    recorder: FullRecorder | None = None
    parent: "FullTask | None" = None
    input: Any = None
    context: Any = None
    store: Any = None
    lifetime: Lifetime
    audience: Stream | None = None
    is_narrated: bool = False
    namespace: str = ""  # where a subgraph's checkpoints lie in the thread (extras/index.py)
    remembers: bool = False  # a subgraph with checkpointer=True keeps its state between calls

    def loop(self) -> Coroutine[Any, Any, Any]:
        """The kernel's loop for this run, inside its observer if there is one."""
        loop = partial(observers["run"], super_steps) if "run" in observers else super_steps
        return loop(self, self.input)

    def before_step(self, position: Position, steps_left: int) -> None:
        if self.lifetime.abandoned:  # a subgraph may be left running after Ctrl-C, in its thread
            raise Abandoned
        for name in self.blueprint.countdowns:
            is_flag = self.blueprint.state.keys[name].annotation is bool
            position.values = position.values | {name: steps_left <= 1 if is_flag else steps_left}

    def starting_point(self, input: Any) -> int | None:
        """The newest checkpoint or, if the config names one, that one or a fork of it."""
        assert self.recorder
        journal, checkpoint = self.recorder.journal, self.find_checkpoint()
        if checkpoint or input is not None:  # None on a new thread is refused, and writes nothing
            self.recorder.shape(self.blueprint)
        if checkpoint and is_resume(input) and self.config["configurable"].get("checkpoint_id"):
            from .extras.history import rewind

            return rewind(journal, checkpoint, is_answer(input))
        if checkpoint and "ns" in journal.thread.checkpoints[checkpoint]:
            return journal.thread.heads[""]  # a subgraph is entered through the root
        return checkpoint

    def find_checkpoint(self) -> int | None:
        """The checkpoint that the config names, or else the newest. A new thread has none."""
        assert self.recorder
        thread, configurable = self.recorder.journal.thread, self.config["configurable"]
        wanted = configurable.get("checkpoint_id")
        if not (wanted or configurable.get("checkpoint_ns")):
            return thread.heads.get("")
        from .extras.history import locate

        if (checkpoint := locate(thread, configurable)) is None and wanted:
            raise ValueError(
                f"Thread {configurable['thread_id']!r} has no checkpoint {wanted!r}. "
                "Take a config from get_state_history, or leave checkpoint_id out."
            )
        return checkpoint

    def id_of(self, position: Position, task: TaskResult) -> str:
        """The id of a task that is due at `position`. With no saver, steps are counted from 0."""
        return task.id_at(position.checkpoint or position.step - BEFORE_INPUT)

    def config_of(self, position: Position, task: TaskResult) -> dict[str, Any]:
        """The config that a task's code gets: the call's, with where the task stands."""
        from .extras.index import inside

        namespace = inside(self.namespace, self.id_of(position, task))
        metadata = {
            "langgraph_step": position.step + 1,
            "langgraph_node": task.name,
            "langgraph_checkpoint_ns": namespace,
            "checkpoint_ns": namespace,
        }
        if "thread_id" in self.config["configurable"]:
            metadata["thread_id"] = self.config["configurable"]["thread_id"]
        metadata.update(self.blueprint.metadata.get(task.name, {}))
        configurable = {"checkpoint_ns": namespace, "checkpoint_id": None}
        return merge(self.config, {"metadata": metadata, "configurable": configurable})

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        # What is neither a failure nor our own signal is Ctrl-C, a cancellation or a closed stream.
        if not (self.parent or isinstance(error, (Exception, GraphInterrupt, ParentCommand))):
            self.lifetime.abandoned = error is not None
        try:
            super().__exit__(kind, error, traceback)
        finally:
            if not self.parent:
                self.lifetime.ended = True


class FullTask(Task):
    """A Task whose code may read its config, note events, and call tools, tasks and subgraphs."""

    run: FullRun
    events: list[dict[str, Any]]
    calls: Unfinished | None = None
    missed: dict[str, str] | None = None  # saved calls not yet repeated (extras/matching.py)
    thread = 0  # the operating-system thread of its attempt

    async def attempt(self, handler: Function | None = None) -> None:
        """As the kernel's, or with an error handler in the place of the node and its routers."""
        self.thread = get_ident()
        try:
            try:
                await (self.call_node(handler) if handler else super().attempt())
            except ParentCommand as from_subgraph:
                if from_subgraph is self._sent_up:
                    raise
                self.accept(from_subgraph.command)
                if not handler:
                    await self.ask_routers()
        finally:
            if self.calls:
                await self.calls.settle()

    _sent_up: ParentCommand | None = None  # its own Command for the graph around it

    def as_command(self, item: Any) -> Command[Any]:
        if self.run.parent and isinstance(item, Command) and item.graph == Command.PARENT:
            self._sent_up = ParentCommand(replace(item, graph=None))
            raise self._sent_up
        return super().as_command(item)

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.run.config_of(self.position, self)

    def records_of_step(self) -> Sequence[Record]:
        """The journal's records of all tasks and Commands in its step, if that is resumed."""
        if not (self.position.resumed and self.run.recorder):
            return ()
        return list(
            self.run.recorder.journal.thread.progress.get(self.position.checkpoint or 0, ())
        )

    def add_event(self, event: dict[str, Any]) -> None:
        self.events.append(event)


def plain_metadata(config: Mapping[str, Any]) -> dict[str, Any]:
    """What checkpoints keep of a config. Configurables are left out, as they may hold keys."""
    return {
        str(key): value
        for key, value in config["metadata"].items()
        if type(value) in (str, int, bool) or (type(value) is float and isfinite(value))
        if key not in ("source", "step", "parents")
    }

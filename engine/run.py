"""One call of a graph: its settings, and where it stands."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypedDict

from .checkpoint.codec import Codec
from .checkpoint.journal import Durability, Journal
from .checkpoint.outcome import Outcome
from .checkpoint.position import Position
from .checkpoint.recorder import Recorder
from .checkpoint.saver import BaseCheckpointSaver
from .config import DEFAULT_RECURSION_LIMIT, RunnableConfig, merge, plain_metadata, thread_of
from .context import current
from .control import MISSING, START, GraphInterrupt, ParentCommand, Send, Target
from .driver import Driver
from .errors import GraphRecursionError
from .routing import Agenda
from .state import ROOT, own, pick
from .streaming import Audience, Listener
from .task import Task

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph


class RunOptions(TypedDict, total=False):
    """The keyword arguments of invoke, stream and their async twins."""

    context: Any
    output_keys: str | Sequence[str] | None
    interrupt_before: str | Sequence[str] | None
    interrupt_after: str | Sequence[str] | None
    durability: Durability | None


class Abandoned(BaseException):
    """Stops a subgraph that is still running in a thread after its caller has gone."""


class Run:
    def __init__(
        self,
        graph: "CompiledStateGraph",
        config: Mapping[str, Any] | None,
        driver: Driver,
        listener: Listener | None = None,
        *,
        context: Any = None,
        output_keys: str | Sequence[str] | None = None,
        interrupt_before: str | Sequence[str] | None = None,
        interrupt_after: str | Sequence[str] | None = None,
        durability: Durability | None = None,
    ) -> None:
        self.graph, self.driver = graph, driver
        self.parent = parent = _enclosing_task(graph, merge(graph.config, config))
        outer = parent.run if parent else None
        self.root: Run = outer.root if outer else self
        self.config: RunnableConfig = _config_within(parent, graph, config)
        self.namespace: str = parent.child_namespace() if parent else ""
        self.context: Any = graph.read_context(
            outer.context if outer and context is None else context
        )
        self.store: Any = outer.store if outer and graph.store is None else graph.store
        self.audience: Audience = Audience(
            listener, outer.audience if outer else None, self.namespace
        )
        self.before = graph.breakpoints(interrupt_before or ()) or graph.interrupt_before
        self.after = graph.breakpoints(interrupt_after or ()) or graph.interrupt_after
        self.keys = ROOT if graph.state.main.is_root else output_keys or list(graph.state.fields)
        self.recorder: Recorder | None = self._recorder(durability or "sync")

        self.values = graph.state.start()
        self.agenda = Agenda([], {}, [])
        self.step = -2  # of the last checkpoint; LangGraph numbers the first one -1
        self.outcomes: dict[tuple[str, str], Outcome] = {}  # what this step did in earlier runs
        self.answers: dict[str, Any] = {}
        self.early_answer: list[Any] = []  # given before its question was asked
        self.has_output = False
        self.folded: list[Outcome] | None = None  # every finished task, if a caller asks for them
        self.abandoned = False
        self._limit = self.config.setdefault("recursion_limit", DEFAULT_RECURSION_LIMIT)
        self._steps_taken = 0

    def _recorder(self, durability: Durability) -> Recorder | None:
        graph, saver = self.graph, self.graph.checkpointer
        if self.parent:
            outer = self.parent.run.recorder
            if outer is None or saver is False:
                return None
            codec = Codec(outer.codec.classes | graph.codec.classes)
            return Recorder(outer.journal, self.namespace, graph.state, codec)
        if saver is True:
            raise RuntimeError("checkpointer=True is for subgraphs. Give this graph a saver.")
        if not saver:
            return None
        journal = Journal(saver, thread_of(self.config), durability)
        recorder = Recorder(journal, "", graph.state, graph.codec)
        recorder.metadata = plain_metadata(self.config)
        return recorder

    # The loop's verbs

    def plan(self) -> list[Task]:
        """A task for everything that is due. One that finished in an earlier run stays finished."""
        nodes, tasks = self.graph.nodes, []
        for target, slot in slots(self.agenda.due):
            if isinstance(target, Send):
                tasks.append(Task(self, nodes[target.node], slot, target.arg))
            else:
                tasks.append(Task(self, nodes[target]))
        if self.outcomes:
            for task in tasks:
                task.recall()
        return tasks

    def count_step(self, tasks: list[Task]) -> None:
        if self.root.abandoned:
            raise Abandoned
        self._steps_taken += tasks[0].name != START
        if self._steps_taken > self._limit:
            raise GraphRecursionError(
                f"The graph took {self._limit} steps without ending, and {tasks[0].name!r} is "
                "next. If it is not stuck in a loop, raise the limit: "
                f"config={{'recursion_limit': {self._limit * 4}}}.",
                self.graph.state.pick(self.values),
            )

    def fold(self, tasks: Sequence[Task]) -> None:
        """Apply the writes of a step, and so end it."""
        if len(tasks) == 1 and tasks[0].folded is not None:
            self.values = tasks[0].folded
        else:
            writes = [write for task in tasks for write in task.writes]
            self.values = self.graph.state.fold(self.values, writes)
        self.step += 1
        self.has_output = self.has_output or self.shows(tasks)
        if self.folded is not None:
            self.folded += tasks
        if self.outcomes or self.early_answer:
            self.outcomes, self.early_answer = {}, []

    async def checkpoint(self, source: str, tasks: Sequence[Task]) -> None:
        if self.recorder:
            self.recorder.checkpoint(source, self.step, self.values, self.agenda, tasks)
            await self.driver.block(self.recorder.journal.flush)

    async def record(self, task: Task, driver: Driver) -> None:
        """Save one task ahead of its step. Ctrl-C or a cancellation is no failure of the task."""
        if self.recorder and isinstance(task.failure, Exception | None):
            self.recorder.task(task)
            await driver.block(self.recorder.journal.flush)

    def restore(self, position: Position) -> None:
        self.values, self.agenda = position.values, position.agenda
        self.step = position.record["step"]
        self.outcomes, self.answers = position.outcomes, position.answers
        for writes in position.commands:
            self.values = self.graph.state.fold(self.values, writes)

    def answer_to(self, question: str) -> Any:
        if question not in self.answers and self.early_answer:
            self.answers[question] = self.early_answer.pop()
            if self.recorder:
                self.recorder.command([], [], {question: self.answers[question]})
        return self.answers.get(question, MISSING)

    @property
    def place(self) -> int:
        """A number for the current step that no other step of the thread has."""
        return (self.recorder and self.recorder.head) or self.step + 2

    # What the caller sees

    def output(self) -> Any:
        if not self.has_output:
            return None
        keys = self.keys
        return own(self.values.get(keys)) if isinstance(keys, str) else pick(self.values, keys)

    def shows(self, tasks: Sequence[Task]) -> bool:
        """Whether the tasks wrote to any key that the caller sees."""
        keys = [self.keys] if isinstance(self.keys, str) else self.keys
        return any(key in keys for task in tasks for key, _ in task.writes)

    def as_update(self, task: Task) -> Any:
        """A task's writes as the `updates` stream shows them."""
        if isinstance(self.keys, str):
            return next((value for key, value in task.writes if key == self.keys), None)
        writes = [(key, own(value)) for key, value in task.writes if key in self.keys]
        update = dict(writes)
        return (update or None) if len(update) == len(writes) else [dict([w]) for w in writes]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.close(error)

    def close(self, error: BaseException | None) -> None:
        """Wind up the running tasks, then free the thread. It is safe to call twice."""
        self.abandoned = not isinstance(error, Exception | GraphInterrupt | ParentCommand | None)
        try:
            self.driver.stop(wait=not isinstance(error, KeyboardInterrupt))
        finally:
            if self.recorder and not self.parent:
                self.recorder.journal.close()


def slots(due: list[Target]) -> Iterator[tuple[Target, str]]:
    """Each target with its slot: Sends are numbered, since one node may have many."""
    sends = 0
    for target in due:
        if isinstance(target, Send) and target.node != START:
            yield target, str(sends)
            sends += 1
        else:
            yield target, ""


def _enclosing_task(graph: "CompiledStateGraph", config: RunnableConfig) -> Task | None:
    """A graph called inside a node is its subgraph, unless it is given a thread of its own."""
    task, configurable = current.get(), config["configurable"]
    if task and isinstance(graph.checkpointer, BaseCheckpointSaver) and "thread_id" in configurable:
        theirs = task.config["configurable"]
        if any(configurable.get(key) != theirs.get(key) for key in ("thread_id", "checkpoint_ns")):
            return None
    return task


def _config_within(
    parent: Task | None, graph: "CompiledStateGraph", config: Mapping[str, Any] | None
) -> RunnableConfig:
    """The call's config wins over the graph's, and that over what a subgraph inherits."""
    if parent is None:
        return merge(graph.config, config)
    return merge(parent.config, graph.config, None if config is parent.config else config)

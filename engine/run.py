"""One call of a graph: its settings, and where it stands."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from .checkpoint.codec import Codec
from .checkpoint.journal import Journal
from .checkpoint.outcome import Outcome
from .checkpoint.position import Position
from .checkpoint.recorder import Recorder
from .checkpoint.saver import BaseCheckpointSaver
from .config import (
    DEFAULT_RECURSION_LIMIT,
    Durability,
    RunnableConfig,
    RunOptions,
    check_options,
    merge,
    plain_metadata,
    thread_of,
)
from .context import current
from .control import MISSING, START, Abandoned, GraphInterrupt, ParentCommand, Send
from .driver import Driver
from .errors import GraphRecursionError
from .routing import Agenda, slots
from .state import ROOT, own, pick
from .streaming import Audience, Listener
from .task import Task

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph

BEFORE_INPUT = -2  # the step of a new thread: LangGraph numbers the first checkpoint -1


class Run:
    """A graph called inside a node is a Run too: a subgraph, whose `parent` is that node's task."""

    def __init__(
        self,
        graph: "CompiledStateGraph",
        config: Mapping[str, Any] | None,
        driver: Driver,
        options: RunOptions,
        listener: Listener | None = None,
    ) -> None:
        check_options(options)
        self.graph = graph
        self.driver = driver

        # Its settings
        self.config: RunnableConfig = merge(graph.config, config)
        self.context: Any = options.get("context")
        self.store: Any = graph.store
        self.namespace: str = ""
        self.root: Run = self
        self.parent = parent = _enclosing_task(graph, self.config)
        if parent:
            self._inherit(parent, config)
        self.context = graph.read_context(self.context)
        self.audience: Audience = Audience(
            listener, parent.run.audience if parent else None, self.namespace
        )
        self.recorder: Recorder | None = self._recorder(options.get("durability") or "sync")
        self.before = graph.breakpoints(options.get("interrupt_before")) or graph.interrupt_before
        self.after = graph.breakpoints(options.get("interrupt_after")) or graph.interrupt_after
        self._limit = self.config.setdefault("recursion_limit", DEFAULT_RECURSION_LIMIT)
        shown = options.get("output_keys") or graph.state.keys
        self._shown: str | Sequence[str] = ROOT if graph.state.main.is_root else shown

        # Where it stands
        self.values = graph.state.start()
        self.agenda = Agenda([], {}, [])
        self.step = BEFORE_INPUT  # of the last checkpoint
        self.outcomes: dict[tuple[str, str], Outcome] = {}  # what this step did in earlier runs
        self.answers: dict[str, Any] = {}  # by the id of their question
        self.early_answer: list[Any] = []  # at most one, given before its question was asked
        self.has_output = False  # until something is written, a run returns None
        self.finished: list[Outcome] | None = None  # every task so far, if a caller sets a list
        self.abandoned = False  # its caller has gone
        self.closed = False
        self._steps_taken = 0

    def _inherit(self, parent: Task, config: Mapping[str, Any] | None) -> None:
        """A subgraph takes from the run around it whatever it does not set itself."""
        outer = parent.run
        self.root = outer.root
        self.namespace = parent.child_namespace()
        own_config = None if config is parent.config else config
        self.config = merge(parent.config, self.graph.config, own_config)
        if self.context is None:
            self.context = outer.context
        if self.store is None:
            self.store = outer.store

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
        if tasks[0].name != START:
            self._steps_taken += 1
        if self._steps_taken > self._limit:
            raise GraphRecursionError(
                f"The graph took {self._limit} steps without ending, and {tasks[0].name!r} is "
                "next. If it is not stuck in a loop, raise the limit: "
                f"config={{'recursion_limit': {self._limit * 4}}}.",
                self.graph.state.pick(self.values),
            )
        if self.graph.state.countdowns:
            self.values = self.values | self.graph.state.count_down(self._limit - self._steps_taken)

    def fold(self, tasks: Sequence[Task]) -> None:
        """Apply the writes of a step, and so end it."""
        if len(tasks) == 1 and tasks[0].preview is not None:
            self.values = tasks[0].preview
        else:
            writes = [write for task in tasks for write in task.writes]
            self.values = self.graph.state.fold(self.values, writes)
        self.step += 1
        self.has_output = self.has_output or self.shows(tasks)
        if self.finished is not None:
            self.finished += tasks
        if self.outcomes or self.early_answer:
            self.outcomes, self.early_answer = {}, []

    async def checkpoint(self, source: str, tasks: Sequence[Task]) -> None:
        if self.recorder:
            self.recorder.checkpoint(source, self.step, self.values, self.agenda, tasks)
            await self.driver.block(self.recorder.journal.flush)

    async def record_task(self, task: Task, driver: Driver) -> None:
        """Save one task ahead of its step. Ctrl-C or a cancellation is no failure of the task."""
        if self.recorder and isinstance(task.failure, Exception | None):
            self.recorder.task(task)
            await driver.block(self.recorder.journal.flush)

    def restore(self, position: Position) -> None:
        self.values, self.agenda = position.current_values(), position.agenda
        self.step = position.record["step"]
        self.outcomes, self.answers = position.outcomes, position.answers

    def answer_to(self, question: str) -> Any:
        """The answer, or MISSING. An early answer goes to the first question that needs one."""
        if question not in self.answers and self.early_answer:
            self.answers[question] = self.early_answer.pop()
            if self.recorder:
                self.recorder.command([], [], {question: self.answers[question]})
        return self.answers.get(question, MISSING)

    @property
    def place(self) -> int:
        """A number for the current step that no other step of the thread has."""
        return (self.recorder and self.recorder.head) or self.step - BEFORE_INPUT

    # What the caller sees

    def output(self) -> Any:
        if not self.has_output:
            return None
        if isinstance(self._shown, str):
            return own(self.values.get(self._shown))
        return pick(self.values, self._shown)

    def shows(self, tasks: Sequence[Task]) -> bool:
        """Whether the tasks wrote to any key that the caller sees."""
        keys = [self._shown] if isinstance(self._shown, str) else self._shown
        return any(key in keys for task in tasks for key, _ in task.writes)

    def as_update(self, task: Task) -> Any:
        """A task's writes as the `updates` stream shows them."""
        if isinstance(self._shown, str):
            return next((value for key, value in task.writes if key == self._shown), None)
        writes = [(key, own(value)) for key, value in task.writes if key in self._shown]
        if len(dict(writes)) < len(writes):  # several Commands wrote one key
            return [{key: value} for key, value in writes]
        return dict(writes) or None

    # Ending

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
            self.closed = True
            if self.recorder and not self.parent:
                self.recorder.journal.close()


def _enclosing_task(graph: "CompiledStateGraph", config: RunnableConfig) -> Task | None:
    """A graph called inside a node is its subgraph, unless it is given a thread of its own."""
    task, configurable = current.get(), config["configurable"]
    if task and isinstance(graph.checkpointer, BaseCheckpointSaver) and "thread_id" in configurable:
        theirs = task.config["configurable"]
        if any(configurable.get(key) != theirs.get(key) for key in ("thread_id", "checkpoint_ns")):
            return None
    return task

"""The two things that the loop carries: a Run, fixed for a call, and a Position, new each step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from ..checkpoint.namespaces import inside, task_id
from ..checkpoint.recorder import Recorder
from ..config import RunnableConfig, merge
from ..control import GraphInterrupt, ParentCommand
from ..structure.blueprint import Blueprint
from ..structure.node import Wrapper
from ..structure.result import TaskKey, TaskResult
from ..structure.routing import Agenda
from ..structure.state import Values, pick, shallow_copy
from .audience import Audience
from .driver import Driver

BEFORE_INPUT = -2  # the step of a new thread: LangGraph numbers the first checkpoint -1


@dataclass(eq=False, repr=False, slots=True)
class Position:
    """Where a run stands between two steps."""

    values: Values  # the state
    agenda: Agenda  # what is to run
    step: int = BEFORE_INPUT  # the number of the step that led here
    has_output: bool = False  # until something is written, a run returns None
    checkpoint: int | None = None  # the id under which it is saved
    # What earlier runs did of the step that is due. Only a run's first position can have it.
    resumed: "Progress | None" = None


@dataclass(eq=False, repr=False)
class Progress:
    """What earlier runs did of the step that is due, and the answers that it has been given."""

    results: dict[TaskKey, TaskResult] = field(default_factory=dict)
    # These go by the id of a question (questions.py).
    questions: dict[str, Any] = field(default_factory=dict)  # as they were shown
    answers: dict[str, Any] = field(default_factory=dict)
    # Answers whose question is yet to be asked, or to be asked anew after update_state.
    early_answers: dict[str, Any] = field(default_factory=dict)


class Lifetime:
    """How far the outermost call has got. Its subgraphs, which may outlive it, share this."""

    abandoned = False  # its caller has gone: by Ctrl-C, a cancellation or leaving the stream
    ended = False


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What is fixed for one call of a graph. A plain call sets only the first group."""

    blueprint: Blueprint
    config: RunnableConfig
    driver: Driver
    output_keys: str | Sequence[str] = ()  # one key gives its bare value
    context: Any = None
    store: Any = None
    lifetime: Lifetime = field(default_factory=Lifetime)

    # Saving and pausing
    recorder: Recorder | None = None
    break_before: frozenset[str] = frozenset()
    break_after: frozenset[str] = frozenset()

    wrappers: Sequence[Wrapper] = ()  # around every node's own, such as `step_timeout`

    # A graph called inside a node is a subgraph (subgraphs.py)
    parent: "CallingTask | None" = None
    namespace: str = ""
    remembers: bool = False  # compiled with checkpointer=True: it keeps its state between calls
    goes_on: bool = False  # it repeats a call that an earlier run made, and takes that one up

    # Streams and narration (watching.py)
    audience: Audience | None = None
    watchers: Sequence["Watcher"] = ()

    def output(self, position: Position) -> Any:
        """The state as the caller gets it."""
        if not position.has_output:
            return None
        if isinstance(self.output_keys, str):
            return shallow_copy(position.values.get(self.output_keys))
        return pick(position.values, self.output_keys)

    def changes_output(self, tasks: Sequence[TaskResult]) -> bool:
        """Whether the tasks wrote to any key that the caller gets."""
        keys = [self.output_keys] if isinstance(self.output_keys, str) else self.output_keys
        for task in tasks:
            for key, _ in task.writes:
                if key in keys:
                    return True
        return False

    async def save(self, source: str, position: Position, tasks: Sequence[TaskResult]) -> None:
        """Write the checkpoint of a position, to which `tasks` led."""
        assert self.recorder
        position.checkpoint = self.recorder.checkpoint(
            source, position.step, position.values, position.agenda, tasks
        )
        await self.driver.block(self.recorder.journal.flush)

    def id_of(self, position: Position, task: TaskResult) -> str:
        """The id of a task that is due at `position`."""
        if position.checkpoint:
            return task_id(task, position.checkpoint)
        return task_id(task, position.step - BEFORE_INPUT)  # with no saver, count steps from 0

    def config_of(self, position: Position, task: TaskResult) -> RunnableConfig:
        """The config that a task's code gets: the call's, with where the task stands."""
        namespace = inside(self.namespace, self.id_of(position, task))
        metadata = {
            "langgraph_step": position.step + 1,
            "langgraph_node": task.name,
            "langgraph_checkpoint_ns": namespace,
            "checkpoint_ns": namespace,
        }
        if "thread_id" in self.config["configurable"]:
            metadata["thread_id"] = self.config["configurable"]["thread_id"]
        if node := self.blueprint.nodes.get(task.name):
            metadata.update(node.metadata)
        configurable = {"checkpoint_ns": namespace, "checkpoint_id": None}
        return merge(self.config, {"metadata": metadata, "configurable": configurable})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """Wind up the tasks that still run, then free the thread. It is safe to do twice."""
        is_outermost = self.parent is None
        # What is neither a failure nor our own signal is Ctrl-C, a cancellation or a closed stream.
        if is_outermost and not isinstance(error, (Exception, GraphInterrupt, ParentCommand)):
            self.lifetime.abandoned = error is not None
        try:
            self.driver.stop(wait=not isinstance(error, KeyboardInterrupt))
        finally:
            if is_outermost:
                self.lifetime.ended = True
                if self.recorder:
                    self.recorder.journal.close()


class CallingTask(Protocol):
    """What a subgraph, or `interrupt`, needs of the task that called it."""

    name: str
    run: Run
    position: Position
    asked: Sequence[str]
    reached: Sequence[str]

    @property
    def is_retry(self) -> bool: ...


class Watcher:
    """Is told what the loop does, and changes nothing. Streams and narration are watchers.

    `position` is always the one at which the tasks were due.
    """

    async def input_arrives(self, run: Run, input: Any) -> None:
        """The graph has been called, and nothing has been done yet."""

    async def run_begins(self, run: Run, position: Position) -> None:
        """The thread has been restored, or new input has been received."""

    async def step_begins(self, run: Run, position: Position, tasks: Sequence[TaskResult]) -> None:
        """The tasks are about to start."""

    async def task_ends(self, run: Run, position: Position, task: TaskResult) -> None:
        """A task is done or has failed, and the journal says so."""

    async def step_ends(
        self, run: Run, position: Position, tasks: Sequence[TaskResult], after: Position
    ) -> None:
        """A step, or the input, has been folded, routed and saved."""

    async def run_pauses(self, run: Run, position: Position, tasks: Sequence[TaskResult]) -> None:
        """Some of the step's tasks wait for an answer. At a breakpoint there are no tasks."""

"""A task is one run of one node: call it, read what it returns, and ask its routers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any, Protocol

from ..config import RunnableConfig
from ..context import Runtime, current, note_progress
from ..control import MISSING, Abandoned, Command, GraphInterrupt, Interrupt, ParentCommand, Send
from ..errors import InvalidUpdateError
from ..messages import BaseMessage
from ..structure.node import Attempt, Function, Wrapper
from ..structure.result import TaskResult
from ..structure.routing import check_targets
from ..structure.state import shallow_copy
from .questions import ask, explain_change
from .run import Position, Run


class Unfinished(Protocol):
    """Work that a task's code has started, and may have left running (subtasks.py)."""

    async def settle(self) -> None:
        """Wait for it. This is called at the end of every attempt."""


class Task(TaskResult):
    """A node that is due. `perform` runs it, and fills in the result that the task also is."""

    wrappers: Sequence[Wrapper] = ()  # around each attempt, such as the one that retries
    calls: Unfinished | None = None  # of tools, `@task` functions and subgraphs
    earlier: TaskResult | None = None  # what the last run of this step made of it
    reached: Sequence[str] = ()  # the ids of the questions that this attempt has come to

    def __init__(
        self, run: Run, position: Position, name: str, slot: str = "", arg: Any = MISSING
    ) -> None:
        # The result's other fields keep their defaults, which saves setting them at every step.
        self.name, self.slot, self.arg, self.events = name, slot, arg, []
        self.run, self.position, self.driver = run, position, run.driver
        if name in run.blueprint.nodes:
            self.node = run.blueprint.nodes[name]
            self.wrappers = (*self.node.wrappers, *run.wrappers)
        if position.resumed:
            self.recall(position.resumed.results.get(self.key))

    async def perform(self) -> None:
        """Leave the task done, paused or failed. The loop decides what follows from that."""
        if self.status == "done":  # an earlier run finished it
            return
        attempt: Attempt = self.attempt
        for wrapper in self.wrappers:
            attempt = partial(wrapper, self, attempt)

        started = perf_counter()
        token = current.set(self)  # this is how `interrupt` and `get_config` find their task
        try:
            await attempt()
            self.status = "done"
        except GraphInterrupt as pause:
            self.pause(pause.interrupts)
        except BaseException as error:
            self.fail(error)
        finally:
            current.reset(token)
        self.seconds = perf_counter() - started
        if self.status != "done":  # one that is done is saved with its step, or by parallel.py
            await self.save()

    async def attempt(self, handler: Function | None = None) -> None:
        """Call the node with its view of the state, then its routers. Or call its error handler."""
        node, function, blueprint = self.node, handler or self.node.function, self.run.blueprint
        if self.arg is MISSING:
            state = node.schema.view(self.position.values)
        else:
            state = shallow_copy(self.arg)
        try:
            try:
                returned = await self.driver.call(function.call, function.acall, state)
            except ParentCommand as from_subgraph:
                returned = from_subgraph.command
            self.accept(returned)
            # Only a handler's Command leads on, and not the routers of the node that failed.
            if not handler and (self.name in blueprint.branches or blueprint.state.validates):
                await self.ask_routers()
        finally:
            if self.calls:
                await self.calls.settle()

    def accept(self, returned: Any) -> None:
        """Turn what the node returned into `writes` and `goto`."""
        rules = self.run.blueprint.state
        if type(returned) is dict or not _holds_commands(returned):
            self.writes, self.goto = rules.writes(returned, self.name), ()
        else:
            commands = [self._as_command(item) for item in _as_list(returned)]
            self.writes = [w for each in commands for w in rules.writes(each.update, self.name)]
            self.goto = [target for command in commands for target in command.targets]
            check_targets(self.run.blueprint, self.name, self.goto)
        self.returned = self.writes
        if rules.chats:
            self.writes = rules.with_message_ids(self.writes)

    async def ask_routers(self) -> None:
        """Fill in `routes`. Routers see this task's writes, but not those of its siblings."""
        blueprint = self.run.blueprint
        # For pydantic state this fold also validates, so that a bad write fails its own task.
        self.preview = blueprint.state.fold(self.position.values, self.writes)
        self.routes, self.choices = [], []
        for branch in blueprint.branches.get(self.name, ()):
            state = branch.schema.view(self.preview)
            choice = await self.driver.call(branch.router.call, branch.router.acall, state)
            self.choices.append(choice)
            self.routes += branch.targets(choice)
        check_targets(blueprint, self.name, self.routes)

    def _as_command(self, item: Any) -> Command[Any]:
        if isinstance(item, Send):
            return Command(goto=item)
        if not isinstance(item, Command):
            return Command(update=item)
        if item.graph != Command.PARENT:
            return item
        if self.run.parent is None:
            raise InvalidUpdateError(f"{self.name!r} used Command.PARENT outside a subgraph.")
        raise ParentCommand(replace(item, graph=None))

    def pause(self, questions: Sequence[Interrupt]) -> None:
        try:
            explain_change(self, questions)
            self.status, self.interrupts = "paused", questions
        except Exception as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self.status, self.failure, self.error = "failed", error, describe(error)

    # Pausing and resuming. pausing.py tells how these fit together.

    def ask(self, question: Any, key: str | None) -> Any:
        return ask(self, question, key)

    @property
    def is_retry(self) -> bool:
        """Whether it, or a task around it, runs again after an error. It may then go a new way."""
        failed_before = self.earlier is not None and self.earlier.status == "failed"
        return bool(self.retries or failed_before or (self.run.parent and self.run.parent.is_retry))

    async def save(self) -> None:
        """Record the task ahead of its step. Ctrl-C or a cancellation is no failure of its own."""
        if self.run.recorder and isinstance(self.failure, Exception | None):
            self.run.recorder.task(self)
            await self.driver.block(self.run.recorder.journal.flush)

    def recall(self, earlier: TaskResult | None) -> None:
        """Take over from an earlier run of this step: its questions, and its result if any."""
        if earlier:
            self.earlier, self.asked = earlier, earlier.asked
            if earlier.status == "done":
                self.status, self.record_id, self.recalled = "done", earlier.record_id, True
                self.writes, self.goto, self.routes = earlier.writes, earlier.goto, earlier.routes
                self.error = earlier.error

    # What else the node's own code can reach, through its parameters or context.py

    @cached_property
    def config(self) -> RunnableConfig:
        return self.run.config_of(self.position, self)

    @property
    def runtime(self) -> Runtime[Any]:
        return Runtime(self.run.context, self.run.store, self.write_custom)

    @property
    def streams_messages(self) -> bool:
        return bool(self.run.audience and "messages" in self.run.audience.modes)

    def add_event(self, event: dict[str, Any]) -> None:
        note_progress()
        self.events.append(event)

    def write_custom(self, chunk: Any) -> None:
        note_progress()
        if self.run.audience:
            self.run.audience.post("custom", chunk)

    def write_message(self, message: BaseMessage, metadata: dict[str, Any]) -> None:
        if self.run.lifetime.abandoned and self.run.lifetime.ended:
            raise Abandoned
        note_progress()
        if self.run.audience:
            self.run.audience.streamed_ids.add(message.id)
            self.run.audience.post("messages", (message, self.config["metadata"] | metadata))


class RoutersTask(Task):
    """A task whose writes are given, so that only the routers run: for input, and for an edit."""

    def __init__(self, run: Run, position: Position, given: TaskResult) -> None:
        super().__init__(run, position, given.name)
        self.writes, self.goto, self.wrappers = given.writes, given.goto, ()

    async def attempt(self, handler: Function | None = None) -> None:
        await self.ask_routers()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _holds_commands(returned: Any) -> bool:
    return any(isinstance(item, Command | Send) for item in _as_list(returned))

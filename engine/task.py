"""One run of one node: call it, read what it returns, ask its routers, and retry it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from threading import Lock
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .checkpoint.outcome import Outcome
from .config import RunnableConfig, merge
from .context import Runtime
from .control import (
    MISSING,
    START,
    Abandoned,
    Command,
    GraphInterrupt,
    Interrupt,
    ParentCommand,
    Send,
)
from .driver import Driver
from .errors import InvalidUpdateError
from .messages import BaseMessage, identified, messages_in
from .node import Node
from .routing import check_targets
from .state import Values, own

if TYPE_CHECKING:
    from .run import Run

_counting = Lock()


class Task(Outcome):
    """`slot` tells apart the tasks of one node in one step. `arg` is what a Send gave it."""

    failure: BaseException | None = None
    preview: Values | None = None  # the state with this task's writes alone, as its routers saw it
    shown: Any = MISSING  # its update, for the `updates` stream
    said: Sequence[Any] = ()  # its chunks for the `messages` stream
    questions = 0  # how often this attempt has called `interrupt`
    children = 0  # how many subgraphs and sets of parts this attempt has started

    def __init__(self, run: "Run", node: Node, slot: str = "", arg: Any = MISSING) -> None:
        self.run = run
        self.node = node
        self.name = node.name
        self.slot = slot
        self.arg = arg
        self.events = []

    def recall(self) -> None:
        """Take over from an earlier run of this step: its result, or else its questions."""
        if earlier := self.run.outcomes.get(self.key):
            self.asked = earlier.asked
            if earlier.status == "done":
                self.status, self.record_id = "done", earlier.record_id
                self.writes, self.goto, self.routes = earlier.writes, earlier.goto, earlier.routes

    async def perform(self, driver: Driver) -> None:
        """Leave the task done, paused or failed. Nothing is raised: the loop decides."""
        started = perf_counter()
        try:
            while True:
                try:
                    await self.attempt(driver)
                    break
                except Exception as error:
                    policy = next((p for p in self.node.retry_policies if p.covers(error)), None)
                    if policy is None or self.retries + 1 >= policy.max_attempts:
                        raise
                    self.events.append({"kind": "retry", "error": describe(error)})
                await driver.sleep(policy.delay(self.retries))
                self.retries += 1
                self.questions = self.children = 0
            self.status = "done"
        except GraphInterrupt as pause:
            self.status, self.interrupts = "paused", pause.interrupts
        except BaseException as error:
            self.fail(error)
        self.seconds = perf_counter() - started

    async def attempt(self, driver: Driver) -> None:
        node = self.node
        state = node.schema.view(self.run.values) if self.arg is MISSING else own(self.arg)
        try:
            returned = await driver.call(node.function, state, self)
        except ParentCommand as handed:
            returned = handed.command
        self.accept(returned)
        await self.follow_branches(driver)

    def accept(self, returned: Any) -> None:
        """Turn what the node returned into `writes` and `goto`."""
        graph = self.run.graph
        if type(returned) is dict or not _steers(returned):
            self.writes, self.goto = graph.state.writes(returned, self.name), ()
        else:
            commands = [self._as_command(item) for item in _listed(returned)]
            self.writes = [w for c in commands for w in graph.state.writes(c.update, self.name)]
            self.goto = [target for command in commands for target in command.targets]
            check_targets(graph, self.name, self.goto)
        if self.run.audience.modes and self.name != START:
            if "messages" in self.run.audience.modes:
                self.said = [(each, self.config["metadata"]) for each in self._new_messages()]
            self.writes = graph.state.with_message_ids(self.writes, streamed=True)
            self.shown = self.run.as_update(self)
        if graph.state.chats:
            self.writes = graph.state.with_message_ids(self.writes)

    async def follow_branches(self, driver: Driver) -> None:
        """Ask the routers. They see this task's writes, but not those of its siblings."""
        graph = self.run.graph
        if self.node.branches or graph.state.validates:
            self.preview = preview = graph.state.fold(self.run.values, self.writes)
            self.routes = routes = []
            for branch in self.node.branches:
                choice = await driver.call(branch.router, branch.schema.view(preview), self)
                routes += branch.targets(choice)
            check_targets(graph, self.name, routes)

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

    def fail(self, error: BaseException) -> None:
        self.status, self.failure, self.error = "failed", error, describe(error)

    # What the node's own code can reach, through its parameters or context.py.

    def add_event(self, event: dict[str, Any]) -> None:
        self.events.append(event)

    def ask(self, value: Any) -> Any:
        if self.run.parent and not self.run.recorder:  # this subgraph remembers nothing
            return self.run.parent.ask(value)
        number, self.questions = self.questions, self.questions + 1
        if number == len(self.asked):
            self.asked = [*self.asked, os.urandom(16).hex()]
        answer = self.run.root.answer_to(self.asked[number])
        if answer is MISSING:
            raise GraphInterrupt([Interrupt(value, self.asked[number])])
        return answer

    def write_custom(self, chunk: Any) -> None:
        self.run.audience.post("custom", chunk)

    def write_message(self, message: BaseMessage) -> None:
        if self.run.root.abandoned and self.run.root.closed:
            raise Abandoned
        self.run.audience.heard.add(message.id)
        self.run.audience.post("messages", (message, self.config["metadata"]))

    def _new_messages(self) -> Iterator[BaseMessage]:
        """The messages that the node returned, but was not given and did not stream."""
        heard = self.run.audience.heard
        given = {
            message.id for each in (self.run.values, self.arg) for message in messages_in(each)
        }
        for message in messages_in([value for _, value in self.writes]):
            if identified(message).id not in heard and message.id not in given:
                heard.add(message.id)
                yield message

    def next_child(self) -> int:
        with _counting:  # a node may start subgraphs from several threads
            self.children += 1
            return self.children - 1

    def child_namespace(self) -> str:
        number = self.next_child()
        return f"{self.namespace}+{number}" if number else self.namespace

    @cached_property
    def entered(self) -> set[str]:
        """The namespaces of the saved subgraphs that it has called, over all its attempts."""
        return set()

    @property
    def namespace(self) -> str:
        return self.namespace_under(self.run.namespace, self.run.place)

    @cached_property
    def config(self) -> RunnableConfig:
        run = self.run
        about = {
            "langgraph_step": run.step + 1,
            "langgraph_node": self.name,
            "langgraph_checkpoint_ns": self.namespace,
            "checkpoint_ns": self.namespace,
        }
        if "thread_id" in run.config["configurable"]:
            about["thread_id"] = run.config["configurable"]["thread_id"]
        mine = {"checkpoint_ns": self.namespace, "checkpoint_id": None}
        return merge(
            run.config, {"metadata": {**about, **self.node.metadata}, "configurable": mine}
        )

    @property
    def runtime(self) -> Runtime[Any]:
        return Runtime(self.run.context, self.run.store, self.write_custom)

    @property
    def store(self) -> Any:
        return self.run.store


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _steers(returned: Any) -> bool:
    return any(isinstance(item, Command | Send) for item in _listed(returned))

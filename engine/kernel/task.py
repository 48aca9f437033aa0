"""A task is one run of one node: call it, read what it returns, and ask its routers.

The node's own code can reach its task in one way, `interrupt`, which is at the end of this file.
"""

import os
from collections.abc import Sequence
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from time import perf_counter
from typing import Any

from .control import (
    MISSING,
    Command,
    GraphInterrupt,
    Interrupt,
    InvalidUpdateError,
    ReplayError,
    Send,
    Write,
    warn,
)
from .recorder import Progress, Recorder
from .routing import Attempt, Function, Node, TaskResult, Wrapper, check_targets
from .run import UNASKED, Position, Run
from .state import shallow_copy

# A context variable follows the code into threads and asyncio tasks, so each sees its own task.
current: ContextVar["Task | None"] = ContextVar("steploop_task", default=None)


class Task(TaskResult):
    """A node that is due. `perform` runs it, and fills in the result that the task also is."""

    node: Node | None = None  # START has none: its writes are given, and only its routers run
    wrappers: Sequence[Wrapper] = ()  # around each attempt, innermost first
    earlier: TaskResult | None = None  # what the last run of this step made of it
    reached: Sequence[str] = ()  # the ids of the questions that this attempt has come to
    routed: Sequence[Write] | None = None  # the writes that its routers have answered for

    def __init__(
        self, run: Run, position: Position, name: str, slot: str = "", arg: Any = MISSING
    ) -> None:
        # The result's other fields keep their defaults, which saves setting them at every step.
        self.name, self.slot, self.arg, self.events = name, slot, arg, []
        self.run, self.position, self.driver = run, position, run.driver
        if node := run.blueprint.nodes.get(name):
            self.node, self.wrappers = node, (*node.wrappers, *run.wrappers)
        if position.resumed:
            self.recall(position.resumed.results.get(self.key))

    def recall(self, earlier: TaskResult | None) -> None:
        """Take over from an earlier run of this step: its questions, and its result if any."""
        if earlier:
            self.earlier, self.asked = earlier, earlier.asked
            if earlier.status == "done":
                self.status, self.record_id, self.recalled = "done", earlier.record_id, True
                self.writes, self.goto, self.routes = earlier.writes, earlier.goto, earlier.routes
                self.error = earlier.error

    async def perform(self) -> None:
        """Leave the task done, paused or failed. The loop decides what follows from that."""
        if self.status == "done":  # an earlier run finished it
            return
        attempt: Attempt = self.attempt
        for wrapper in self.wrappers:
            attempt = partial(wrapper, self, attempt)

        started = perf_counter()
        token = current.set(self)  # this is how `interrupt` finds its task
        try:
            await attempt()
            if self.wrappers and self.writes is not self.routed:  # a wrapper may have set them
                self.preview, self.routes, self.choices = None, (), ()
                if self.name in self.run.blueprint.branches and not (self.error or self.is_subtask):
                    await self.ask_routers()
            self.status = "done"
        except GraphInterrupt as pause:
            self.pause(pause.interrupts)
        except BaseException as error:
            self.fail(error)
        finally:
            current.reset(token)
        self.seconds = perf_counter() - started
        if self.status != "done":  # one that is done is saved by the loop
            await self.save()

    async def attempt(self) -> None:
        """Run the task's code once, from its top. A subclass may act before and after it."""
        self.reached, blueprint = (), self.run.blueprint
        if self.node:
            await self.call_node(self.node.function)
        if self.name in blueprint.branches or blueprint.state.validate:
            await self.ask_routers()

    async def call_node(self, function: Function) -> None:
        """Call the function with the node's view of the state, or with what a Send gave it."""
        if self.node and self.arg is MISSING:
            state = self.node.schema.view(self.position.values)
        else:
            state = shallow_copy(self.arg)
        self.accept(await self.driver.call(function.call, function.acall, state))

    def accept(self, returned: Any) -> None:
        """Turn what the node returned into `writes` and `goto`."""
        rules = self.run.blueprint.state
        if type(returned) is dict or returned is None:
            self.writes, self.goto = rules.writes(returned, self.name), ()
        else:
            commands = [self.as_command(item) for item in _items_of(returned)]
            self.writes = [w for each in commands for w in rules.writes(each.update, self.name)]
            self.goto = [target for command in commands for target in command.targets]
            check_targets(self.run.blueprint, self.name, self.goto)
        self.returned = self.writes
        if rules.preparers:
            self.writes = rules.prepared(self.writes)

    def as_command(self, item: Any) -> Command[Any]:
        """One item that the node returned, as a Command. A subclass may take Command.PARENT."""
        if not isinstance(item, Command):
            return Command(goto=item) if isinstance(item, Send) else Command(update=item)
        if item.graph == Command.PARENT:
            raise InvalidUpdateError(
                f"{self.name!r} used Command.PARENT outside a subgraph of the full engine."
            )
        return item

    async def ask_routers(self) -> None:
        """Fill in `routes`. Routers see this task's writes, but not those of its siblings."""
        blueprint = self.run.blueprint
        # If the state is validated, this fold makes a bad write fail its own task.
        self.preview = blueprint.state.fold(self.position.values, self.writes)
        self.routes, self.choices = [], []
        for branch in blueprint.branches.get(self.name, ()):
            state = branch.schema.view(self.preview)
            choice = await self.driver.call(branch.router.call, branch.router.acall, state)
            self.choices.append(choice)
            self.routes += branch.targets(choice)
        check_targets(blueprint, self.name, self.routes)
        self.routed = self.writes

    def pause(self, questions: Sequence[Interrupt]) -> None:
        try:
            _explain_change(self, questions)
            self.status, self.interrupts = "paused", questions
        except Exception as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self.status, self.failure, self.error = "failed", error, describe(error)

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


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _items_of(returned: Any) -> Sequence[Any]:
    """A list is several items if it holds a Command or a Send. Anything else is one."""
    items = returned if isinstance(returned, list | tuple) else ()
    return items if any(isinstance(item, Command | Send) for item in items) else [returned]


# Questions. An answer goes to the question that was shown. When a task runs again, a question is
# known by its `key`, or else by its value, and equal questions by their order. Any other is new.
# An id is random. It ends in `-key-KEY` if the question has a key, and in `-again` if it came in
# the place of one whose answer has not been used.


def interrupt(value: Any, *, key: str | None = None) -> Any:
    """Pause the run with a question. On resuming, the node starts again and this gives the answer.

    The answer is to the question that was shown, so one that has changed is asked again. With a
    `key`, the answer holds whatever the question says by then.
    """
    if not (task := current.get()):
        raise RuntimeError("interrupt() works only inside a running node, router or tool.")
    while task.run.parent and not task.run.recorder:  # an unsaved subgraph asks through its caller
        task = task.run.parent
    progress, recorder = _outermost(task)
    ending = "" if key is None else f"-key-{key}"

    def is_this_question(id: str) -> bool:
        if "-key-" in id:
            return id[32:] == ending
        shown = progress.questions.get(id, MISSING)
        return recorder is not None and shown is not MISSING and _equal(shown, value, recorder)

    id = next((id for id in task.asked if id not in task.reached and is_this_question(id)), None)
    if id is None:  # no earlier run asked it
        again = "-again" if _unused_answer(task, progress) else ""
        id = os.urandom(16).hex() + (ending or again)
        task.asked = [*task.asked, id]
    task.reached = [*task.reached, id]

    for early in list(progress.early_answers):
        is_meant = id not in progress.answers and (early == UNASKED or is_this_question(early))
        answer = progress.early_answers.pop(early, MISSING) if is_meant else MISSING
        if recorder and answer is not MISSING:  # a parallel task may have been quicker to take it
            progress.questions[id], progress.answers[id] = value, answer
            recorder.command([], [], {id: answer}, [Interrupt(value, id)])
    if id not in progress.answers:
        raise GraphInterrupt([Interrupt(value, id)])
    return deepcopy(progress.answers[id])  # a retry must get it as it was given


def _explain_change(task: Task, questions: Sequence[Interrupt]) -> None:
    """As a task pauses, say so if its question has changed. Refuse a second change in a row."""
    progress, _ = _outermost(task)
    new = [each for each in questions if each.id in task.reached and each.id.endswith("-again")]
    old = _unused_answer(task, progress)
    if not (new and old) or new[0].id in progress.questions:
        return
    change = f"from {progress.questions.get(old)!r:.200} to {new[0].value!r:.200}"
    fix = (
        "If the answer holds whatever the question says, give it a key: interrupt(…, key='name'). "
        "Otherwise make the question in an earlier node or a @task, so that it stays the same."
    )
    if old.endswith("-again") and not task.is_retry:
        raise ReplayError(f"The question of {task.name!r} has changed again, {change}. {fix}")
    warn(f"The question of {task.name!r} has changed, {change}, so it is asked again. {fix}")


def _outermost(task: Task) -> tuple[Progress, Recorder | None]:
    """Questions are shown, and answers given, by the outermost graph. So it keeps them."""
    while task.run.parent:
        task = task.run.parent
    return task.position.resumed or Progress(), task.run.recorder


def _unused_answer(task: Task, progress: Progress) -> str | None:
    """The id of the last question that was answered, if this attempt has not come to it."""
    answered = [id for id in task.asked if id in progress.answers] + list(progress.early_answers)
    return answered[-1] if answered and answered[-1] not in task.reached else None


def _equal(shown: Any, question: Any, recorder: Recorder) -> bool:
    """Whether two questions are saved alike. Their own `==` may pass over a field, or fail."""
    owner, encode = "The interrupt's value", recorder.codec.encode_for
    return bool(encode(owner, shown) == encode(owner, question))

"""The step loop. Every call, sync or async, streamed or not, is `super_steps`.

A super-step runs all the nodes that are due, folds their writes into the state, and follows their
edges to find what is due next. The run ends when nothing is. These invariants hold throughout:

- Tasks read the state as it was when their step began. Writes fold in a fixed order afterwards.
- A task with siblings gets its own record when it ends; a lone one shares the step's checkpoint.
- What is streamed as finished is already in the journal.
- However the loop is left, the journal is closed and the thread is free.

A *thread* is a conversation with the graph, which goes on over many calls. Its *journal* is the
list of records that a saver keeps of it, and `run.recorder` is None if there is no saver.
pausing.py tells the whole story of a pause and its resume.

The functions are `async` so that one loop can serve both `invoke` and `ainvoke`. Under `invoke`
nothing ever waits, so read each `await` as a plain call. `run_blocking` in driver.py says how.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..control import MISSING, START, Abandoned, Command, Write
from ..errors import EmptyInputError, GraphRecursionError, warn
from ..structure.result import TaskResult
from ..structure.routing import Agenda, check_targets, route, tasks_due, warn_of_open_joins
from ..structure.state import pairs, shallow_copy
from .parallel import execute_in_parallel
from .pausing import is_breakpoint, pause
from .resuming import is_answer, open_thread
from .run import BEFORE_INPUT, Position, Run
from .task import RoutersTask, Task


async def super_steps(run: Run, input: Any) -> Any:
    """Run the graph until it ends or pauses, and return its output."""
    with run:  # on the way out, this frees the thread that `begin` locks
        position = await begin(run, input)
        steps_left = run.config["recursion_limit"]

        if position.agenda.input is not MISSING:
            start = await read_input(run, position, steps_left)
            if start.status == "paused":  # a router after START asked a question
                return await pause(run, position, [start])
            position = await advance(run, position, [start])

        while position.agenda.due:
            if steps_left < 1:
                raise out_of_steps(run, position)
            steps_left -= 1

            tasks = plan(run, position, steps_left)
            # A step that is resumed goes past its breakpoint, or it would stop there for ever.
            if run.break_before and is_breakpoint(run.break_before, tasks) and not position.resumed:
                return await pause(run, position)

            await execute(run, position, tasks)
            for task in tasks:
                if task.status == "paused":  # it called `interrupt`, so the step cannot end
                    return await pause(run, position, tasks)

            position = await advance(run, position, tasks)
            if run.break_after and is_breakpoint(run.break_after, tasks):
                return await pause(run, position)

        if position.agenda.joins:
            warn_of_open_joins(run.blueprint, position.agenda)
        return run.output(position)


# One step: plan, execute, advance


def plan(run: Run, position: Position, steps_left: int) -> list[Task]:
    """A task for everything that is due."""
    if run.lifetime.abandoned:  # a subgraph may be left running after Ctrl-C, in another thread
        raise Abandoned
    if run.blueprint.state.countdowns:  # keys such as RemainingSteps
        position.values = run.blueprint.state.with_countdowns(position.values, steps_left)
    tasks = []
    for name, slot, arg in tasks_due(position.agenda):
        tasks.append(Task(run, position, name, slot, arg))
    return tasks


async def execute(run: Run, position: Position, tasks: Sequence[Task]) -> None:
    """Leave each task done or paused, or raise the first failure."""
    for watcher in run.watchers:
        await watcher.step_begins(run, position, tasks)

    # A stream that shows what happens inside a node needs this thread free to pass it on.
    if len(tasks) > 1 or (run.audience and run.audience.is_live):
        failed = await execute_in_parallel(run, position, tasks)
    else:
        await tasks[0].perform()
        failed = tasks[0] if tasks[0].failure else None

    if failed and failed.failure:
        if isinstance(failed.failure, Exception):  # and not Ctrl-C or the like, which just passes
            for watcher in run.watchers:
                await watcher.task_ends(run, position, failed)
        raise failed.failure


async def advance(run: Run, position: Position, tasks: Sequence[TaskResult]) -> Position:
    """End a step: fold its writes, find what is due next, and save the position that results."""
    if len(tasks) == 1 and tasks[0].preview is not None:
        values = tasks[0].preview  # its routers needed this very fold, so it is done already
    else:
        writes: list[Write] = []
        for task in tasks:
            writes += task.writes
        values = run.blueprint.state.fold(position.values, writes)
    agenda = route(run.blueprint, position.agenda, tasks)

    has_output = position.has_output or run.changes_output(tasks)
    after = Position(values, agenda, position.step + 1, has_output)
    if run.recorder:
        await run.save("loop", after, tasks)

    if len(tasks) == 1:  # parallel tasks were announced one by one, as each was saved
        for watcher in run.watchers:
            await watcher.task_ends(run, position, tasks[0])
    for watcher in run.watchers:
        await watcher.step_ends(run, position, tasks, after)
    return after


def out_of_steps(run: Run, position: Position) -> GraphRecursionError:
    limit = run.config["recursion_limit"]
    name, _, _ = next(tasks_due(position.agenda))
    return GraphRecursionError(
        f"The graph took {limit} steps without ending, and {name!r} is next. If it is not stuck "
        f"in a loop, raise the limit: config={{'recursion_limit': {limit * 4}}}.",
        run.blueprint.state.visible_part(position.values),
    )


# Before the first step: the input


async def begin(run: Run, input: Any) -> Position:
    """Where the run starts: at a step that it resumes, or with new input on its agenda."""
    for watcher in run.watchers:
        await watcher.input_arrives(run, input)
    position = await open_thread(run, input) if run.recorder else None
    if position is None:  # a new thread, or none at all
        position = Position(run.blueprint.state.start(), Agenda())
    if not position.resumed:
        position = receive_input(run, position, input)
        if run.recorder:  # so that the input is safe, and in the history, before any code sees it
            await run.save("input", position, [])
    for watcher in run.watchers:
        await watcher.run_begins(run, position)
    return position


def receive_input(run: Run, position: Position, input: Any) -> Position:
    """Check new input, and put it on the agenda. Bad input is refused here, before it is saved."""
    rules, values, is_command = run.blueprint.state, position.values, isinstance(input, Command)
    if input is None:
        raise EmptyInputError("There is no saved run to resume. Give an input in place of None.")
    if is_command:  # its update is applied now, and only its jump is left for the agenda
        if not run.recorder and is_answer(input):
            raise RuntimeError("Command(resume=…) needs a graph compiled with a checkpointer.")
        check_targets(run.blueprint, "The input", input.targets)
        values = rules.fold(values, rules.writes(input.update, "The input"))
        input = Command(goto=input.goto)
    elif rules.is_root:  # the state has no keys, so the input is one value
        input = shallow_copy(input)
    else:
        accepted = {}
        for key, value in input.items() if type(input) is dict else pairs(input, "The input"):
            if key in run.blueprint.input.keys:
                accepted[key] = value
            elif key not in rules.keys and not run.parent:
                warn(f"The input's {key!r} is dropped: the state lacks it.")
        if position.step == BEFORE_INPUT and not isinstance(input, (Mapping, list, tuple)):
            values = rules.start(no_default=accepted)  # a state object brings its defaults along
        input = accepted
        if rules.chats:
            input = dict(rules.with_message_ids(rules.writes(input, "The input")))
        if rules.validates:  # a trial fold, which raises if pydantic rejects the result
            rules.fold(values, rules.writes(input, "The input"))
    # New input drops whatever was due, but joins and deferred nodes go on waiting.
    agenda = Agenda((), position.agenda.joins, position.agenda.deferred, input)
    return Position(values, agenda, position.step + 1, has_output=is_command)


async def read_input(run: Run, position: Position, steps_left: int) -> TaskResult:
    """The input as writes that come from START, so that the edges from START lead on."""
    rules, input = run.blueprint.state, position.agenda.input
    # Nodes are due already only if a Command sent the thread to them while the input waited.
    start = TaskResult(START, status="done", goto=position.agenda.due)
    if isinstance(input, Command):
        start.goto = [*input.targets, *start.goto]
    else:
        start.writes = rules.writes(input, "The input")
    if rules.chats:
        start.writes = rules.with_message_ids(start.writes)
    if START not in run.blueprint.branches:
        return start

    # Routers are the user's code, which may ask, stream or fail. So they run as a task.
    position.values = rules.with_countdowns(position.values, steps_left)
    routers = RoutersTask(run, position, start)
    await execute(run, position, [routers])
    return routers

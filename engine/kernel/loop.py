"""The step loop. Every call, of the kernel or of the full engine, is `super_steps`.

A super-step runs all the nodes that are due, folds their writes into the state, and follows their
edges to find what is due next. The run ends when nothing is. These invariants hold throughout:

- Tasks read the state as it was when their step began. Writes fold in a fixed order afterwards.
- A task with siblings gets its own record when it ends; a lone one shares the step's checkpoint.
- What watchers are told has finished is already in the journal.
- However the loop is left, the journal is closed and the thread is free.

`run.recorder` is None if there is no saver. The functions are `async` so that one loop can serve
asyncio too. Under `invoke` nothing ever waits, so read each `await` as a plain call (driver.py).
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .control import (
    END,
    INTERRUPT,
    MISSING,
    START,
    Command,
    EmptyInputError,
    GraphInterrupt,
    GraphRecursionError,
    Interrupt,
    Write,
    warn,
)
from .driver import Driver
from .routing import Agenda, TaskResult, check_targets, in_start_order, route, tasks_due
from .run import BEFORE_INPUT, Position, Run, is_answer
from .state import Values, pairs, shallow_copy
from .task import Task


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
            warn_of_open_joins(run, position.agenda)
        return run.output(position.values) if position.has_output else None


# One step: plan, execute, advance


def plan(run: Run, position: Position, steps_left: int) -> list[Task]:
    """A task for everything that is due. One that an earlier run finished is done already."""
    run.before_step(position, steps_left)
    tasks = []
    for name, slot, arg in tasks_due(position.agenda):
        tasks.append(run.task_class(run, position, name, slot, arg))
    return tasks


async def execute(run: Run, position: Position, tasks: Sequence[Task]) -> None:
    """Leave each task done or paused, or raise the first failure."""
    for watcher in run.watchers:
        await watcher.step_begins(run, position, tasks)

    if len(tasks) > 1 or run.keeps_loop_free:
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


def warn_of_open_joins(run: Run, agenda: Agenda) -> None:
    for join in run.blueprint.joins:
        if join.key in agenda.joins and join.target != END:
            absent = sorted(join.sources.difference(agenda.joins[join.key]))
            warn(
                f"The run ended while {join.target!r} still waited for {absent}. "
                "If a branch may be skipped, use separate edges and defer=True."
            )


# Tasks side by side. Each is saved as it ends, so that a crash or a pause loses none of them.


async def execute_in_parallel(run: Run, position: Position, tasks: Sequence[Task]) -> Task | None:
    """Perform the tasks of a step that no earlier run finished. Return the first that fails."""
    has_siblings = len(tasks) > 1

    async def announce(task: Task) -> None:
        for watcher in run.watchers if has_siblings else ():
            await watcher.task_ends(run, position, task)

    for task in tasks:
        if task.status == "done":
            await announce(task)
    todo = [task for task in in_start_order(run.blueprint, tasks) if task.status != "done"]
    return await perform_together(todo, run.driver, has_siblings, announce)


async def perform_together(
    tasks: Sequence[Task],
    driver: Driver,
    save_each: bool,
    on_done: Callable[[Task], Awaitable[None]] | None = None,
) -> Task | None:
    """Start the tasks, and wait for all of them, or for the first that fails."""

    async def job(task: Task) -> None:
        try:
            await task.perform()
            if save_each and task.status == "done":
                await task.save()
        except BaseException as error:  # it could not be saved
            task.fail(error)
        driver.post(task)

    if tasks:
        limit = tasks[0].run.config.get("max_concurrency")
        driver.start([partial(job, task) for task in tasks], limit)
    for _ in tasks:
        ended: Task = await driver.receive()
        if ended.failure:
            return ended
        if on_done and ended.status == "done":
            await on_done(ended)
    return None


# Stopping before the end: at a breakpoint, or at a question


def is_breakpoint(nodes: frozenset[str], tasks: Sequence[TaskResult]) -> bool:
    return any(task.name in nodes for task in tasks)


async def pause(run: Run, position: Position, tasks: Sequence[TaskResult] = ()) -> Any:
    """What the call returns: the state so far, with the questions that the step's `tasks` asked.

    Nothing is left to save, as each task has saved itself. At a breakpoint there are no tasks.
    """
    if run.recorder and tasks and not run.parent:
        position.values = run.recorder.roll_back(position.values, tasks)
    for watcher in run.watchers:
        await watcher.run_pauses(run, position, tasks)
    questions = [each for task in in_start_order(run.blueprint, tasks) for each in task.interrupts]
    if run.parent:
        raise GraphInterrupt(questions)  # which pauses the task that called this graph
    shown = with_finished(run, position, tasks) or position.values
    if questions:
        return with_interrupts(run.output(shown), questions)
    return run.output(shown) if position.has_output or shown is not position.values else None


def with_finished(run: Run, position: Position, tasks: Sequence[TaskResult]) -> Values | None:
    """The state with the writes of the tasks that did finish, if any. It is only for show."""
    writes = [write for task in tasks if task.status == "done" for write in task.writes]
    return run.blueprint.state.fold(position.values, writes) if writes else None


def with_interrupts(output: Any, questions: Sequence[Interrupt]) -> dict[str, Any]:
    return {**(output if isinstance(output, dict) else {}), INTERRUPT: questions}


# Before the first step: the input


async def begin(run: Run, input: Any) -> Position:
    """Where the run starts: at a step that it resumes, or with new input on its agenda."""
    position = await run.open_thread(input) if run.recorder else None
    if position is None:  # a new thread, or none at all
        position = Position(run.blueprint.state.start(), Agenda(), BEFORE_INPUT)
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
        if rules.preparers:
            input = dict(rules.prepared(rules.writes(input, "The input")))
        if rules.validate:  # a trial fold, which raises if the result is refused
            rules.fold(values, rules.writes(input, "The input"))
    # New input drops whatever was due, but joins and deferred nodes go on waiting.
    agenda = Agenda((), position.agenda.joins, position.agenda.deferred, input)
    return Position(values, agenda, position.step + 1, has_output=is_command)


async def read_input(run: Run, position: Position, steps_left: int) -> Task:
    """The input as the writes of a task named START, so that the edges from START lead on."""
    rules, input = run.blueprint.state, position.agenda.input
    start: Task = run.task_class(run, position, START)
    start.goto = position.agenda.due  # only a Command can have made nodes due while input waited
    if isinstance(input, Command):
        start.goto = [*input.targets, *start.goto]
    else:
        start.writes = rules.writes(input, "The input")
    if rules.preparers:
        start.writes = rules.prepared(start.writes)
    if START in run.blueprint.branches:  # routers are the user's code, which may ask or fail
        run.before_step(position, steps_left)
        await execute(run, position, [start])
    else:
        start.status = "done"
    return start

"""A run, which is one call of a graph: what it carries, and where in its thread it starts.

The loop carries a `Run`, which is fixed for the call, and a `Position`, which is new at each step.
With a saver, None or a Command as input resumes the step that the thread left open. Any other
input drops that step, and keeps only the state.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

from .control import MISSING, Command, EmptyInputError, JournalError, Struct, node_of, warn
from .driver import Driver
from .journal import Record
from .recorder import Progress, Recorder, is_subtask
from .routing import Agenda, Blueprint, TaskResult, Wrapper, arrange, check_targets, open_joins
from .state import Values, pick, shallow_copy

BEFORE_INPUT = -2  # the step of a new thread, so that the first node's is 1, as in LangGraph
UNASKED = ""  # stands for the id of a question that is answered before any has been shown
_QUESTION_ID = "[0-9a-f]{32}(-key-.*|-again|-[0-9a-f-]{17,33})?"  # older journals have the last


class Position:
    """Where a run stands between two steps."""

    def __init__(self, values: Values, agenda: Agenda, step: int, has_output: bool = False) -> None:
        self.values, self.agenda = values, agenda  # the state, and what is to run
        self.step = step  # the number of the step that led here
        self.has_output = has_output  # until something is written, a run returns None
        self.checkpoint: int | None = None  # the id under which it is saved
        # What earlier runs did of the step that is due. Only a run's first position can have it.
        self.resumed: Progress | None = None


class Run(Struct, AbstractContextManager["Run"]):
    """What is fixed for one call of a graph."""

    blueprint: Blueprint
    config: dict[str, Any]
    driver: Driver
    task_class: Callable[..., Any]  # Task, or a subclass of it
    output_keys: str | Sequence[str] = ()  # one key gives its bare value
    recorder: Recorder | None = None
    break_before: frozenset[str] = frozenset()
    break_after: frozenset[str] = frozenset()
    wrappers: Sequence[Wrapper] = ()  # around every node's own
    watchers: Sequence["Watcher[Any]"] = ()
    keeps_loop_free: bool = False  # even a lone task runs beside the loop, so that it can stream
    parent: Any = None  # the Task whose node called this graph, which is then a subgraph

    def before_step(self, position: Position, steps_left: int) -> None:
        """A subclass may change the position, or stop the run, before any task sees it."""

    def output(self, values: Values) -> Any:
        """The state as the caller gets it."""
        if isinstance(self.output_keys, str):
            return shallow_copy(values.get(self.output_keys))
        return pick(values, self.output_keys)

    def changes_output(self, tasks: Sequence[TaskResult]) -> bool:
        """Whether the tasks wrote to any key that the caller gets."""
        keys = [self.output_keys] if isinstance(self.output_keys, str) else self.output_keys
        written: Values = {}
        for task in tasks:
            written.update(task.writes)
        return not written.keys().isdisjoint(keys)

    async def save(self, source: str, position: Position, tasks: Sequence[TaskResult]) -> None:
        """Write the checkpoint of a position, to which `tasks` led."""
        assert self.recorder
        position.checkpoint = self.recorder.checkpoint(
            source, position.step, position.values, position.agenda, tasks
        )
        await self.driver.block(self.recorder.journal.flush)

    async def open_thread(self, input: Any) -> Position | None:
        """Lock the thread, and say where it stands, or None if it is new."""
        assert self.recorder
        await self.driver.block(self.recorder.journal.open)
        if (checkpoint := self.starting_point(input)) is None:
            return None
        if not is_resume(input):
            return restore_state(self, checkpoint)
        position = restore_step(self, checkpoint)
        if input is not None:
            _apply_command(self, position, input)
            await self.driver.block(self.recorder.journal.flush)
        return position

    def starting_point(self, input: Any) -> int | None:
        """The checkpoint to go on from: the newest. A subclass may choose another."""
        assert self.recorder
        thread = self.recorder.journal.thread
        head = thread.heads.get("", 0)
        has_calls = any(map(is_subtask, thread.progress.get(head, ())))
        if is_resume(input) and (has_calls or max(thread.heads.values(), default=0) > head):
            raise JournalError(
                "The thread has stopped inside a subgraph, a @task or a tool call. "
                "Only the full engine can resume it."
            )
        return head or None

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """Wind up the tasks that still run, then free the thread. It is safe to do twice."""
        try:
            self.driver.stop(wait=not isinstance(error, KeyboardInterrupt))
        finally:
            if self.recorder and not self.parent:  # a subgraph writes to its parent's journal
                self.recorder.journal.close()


AnyRun = TypeVar("AnyRun", bound=Run)
Tasks = Sequence[TaskResult]


class Watcher(Generic[AnyRun]):
    """Is told what the loop does, and changes nothing. Override the events that you want.

    `position` is always the one at which the tasks were due, so their step's number is
    `position.step + 1`. The input is a task named START, in step 0.
    An override is an `async def`, yet under `invoke` it cannot wait for asyncio (driver.py).
    """

    async def run_begins(self, run: AnyRun, position: Position) -> None:
        """The thread has been restored, or new input has been received."""

    async def step_begins(self, run: AnyRun, position: Position, tasks: Tasks) -> None:
        """The tasks are about to start."""

    async def task_ends(self, run: AnyRun, position: Position, task: TaskResult) -> None:
        """A task is done or has failed, and the journal says so. It may be `recalled`."""

    async def step_ends(
        self, run: AnyRun, position: Position, tasks: Tasks, after: Position
    ) -> None:
        """A step, or the input, has been folded, routed and saved."""

    async def run_pauses(self, run: AnyRun, position: Position, tasks: Tasks) -> None:
        """Some of the step's tasks wait for an answer. At a breakpoint there are no tasks."""


# Going on from a checkpoint


def is_resume(input: Any) -> bool:
    return input is None or isinstance(input, Command)


def is_answer(input: Any) -> bool:
    return isinstance(input, Command) and input.resume is not MISSING


def restore(run: Run, checkpoint: int) -> Position:
    """The position at a checkpoint, with all that has been done of its step."""
    assert run.recorder
    saved = run.recorder.restore(checkpoint)
    position = Position(saved.current_values(), saved.agenda, saved.record["step"], has_output=True)
    position.checkpoint, position.resumed = checkpoint, saved.progress
    return position


def restore_state(run: Run, checkpoint: int) -> Position:
    """The position for new input: what was due is dropped, but joins and deferred nodes wait on."""
    saved = restore(run, checkpoint)
    agenda = Agenda((), open_joins(run.blueprint, saved.agenda), saved.agenda.deferred)
    return Position(saved.values, agenda, saved.step)


def restore_step(run: Run, checkpoint: int) -> Position:
    """The position for resuming, once it is certain that the graph still has the nodes for it."""
    position = restore(run, checkpoint)
    assert position.resumed
    routed = [t for task in position.resumed.results.values() for t in (*task.goto, *task.routes)]
    for name in map(node_of, (*position.agenda.due, *position.agenda.deferred, *arrange(routed))):
        if name not in run.blueprint.nodes:
            raise JournalError(
                f"The thread is due to run {name!r}, and the graph has no such node. Add it back, "
                "or move the thread on with update_state(config, None, as_node=…)."
            )
    return position


def _apply_command(run: Run, position: Position, command: Command[Any]) -> None:
    """Add the Command's update, jumps and answers to the open step, and record them."""
    rules, goto, recorder = run.blueprint.state, command.targets, run.recorder
    assert recorder
    writes = rules.prepared(rules.writes(command.update, "The input"))
    if not (writes or goto or is_answer(command)):
        raise EmptyInputError("The Command is empty. Give it resume, update or goto.")
    check_targets(run.blueprint, "The input", goto)
    position.values = rules.fold(position.values, writes)
    position.agenda = position.agenda._replace(due=arrange([*position.agenda.due, *goto]))
    answers = _file_answers(run, position, command.resume) if is_answer(command) else {}
    if writes or goto or answers:
        recorder.command(writes, goto, answers)


def _file_answers(run: Run, position: Position, resume: Any) -> dict[str, Any]:
    """File `resume` under the ids of the questions that wait, where `interrupt` will look.

    If the step has shown none, or is replayed, it is an early answer: to the first that is asked.
    """
    progress, recorder = position.resumed, run.recorder
    assert progress and recorder and position.checkpoint
    tasks = [task for task in progress.results.values() if not task.is_subtask]
    waiting = {each.id for task in tasks for each in task.interrupts} - progress.answers.keys()
    if not progress.questions:
        progress.questions = _waiting_before_edits(recorder, position)
        waiting = set(progress.questions)

    if isinstance(resume, dict) and resume and all(map(_is_question_id, resume)):
        if stale := resume.keys() - waiting:
            warn(f"No question waits under the ids {sorted(stale)}.")
        answers = {key: answer for key, answer in resume.items() if key in waiting}
    elif len(waiting) > 1:
        raise RuntimeError(
            f"{len(waiting)} questions are waiting. "
            "Say which you answer: Command(resume={interrupt.id: answer})."
        )
    else:
        answers = dict.fromkeys(waiting, resume)
        is_replay = run.config["configurable"].get("checkpoint_id")
        if not position.agenda.due and position.agenda.input is MISSING:
            warn("The thread has ended, so the answer goes unused.")
        elif not waiting and (is_replay or not progress.questions):
            progress.early_answers[UNASKED] = resume
        elif not waiting:  # such as one that is sent again after a crash
            warn("Every question has been answered already, so this answer goes unused.")

    # A question from before an edit will be asked anew, under another id.
    standing = recorder.journal.thread.questions_at(position.checkpoint)
    progress.early_answers |= {id: answers[id] for id in answers if id not in standing}
    progress.answers |= answers
    return answers


def _waiting_before_edits(recorder: Recorder, position: Position) -> dict[str, Any]:
    """The questions that waited when the full engine's `update_state` replaced their step."""
    thread, due = recorder.journal.thread, set(map(node_of, position.agenda.due))
    records: list[Record] = []
    for checkpoint in thread.lineage(position.checkpoint):
        records = thread.progress.get(checkpoint["id"], [])
        if checkpoint["source"] != "update" or any(r.get("interrupts") for r in records):
            break
    last = {(r["node"], r.get("slot", "")): r for r in records if r["node"] in due}
    answered = {id for record in records for id in record.get("answers", ())}
    return {
        each["id"]: recorder.codec.decode(each["value"])
        for record in last.values()
        for each in record.get("interrupts", ())
        if each["id"] not in answered
    }


def _is_question_id(key: Any) -> bool:
    return isinstance(key, str) and re.fullmatch(_QUESTION_ID, key, re.DOTALL) is not None

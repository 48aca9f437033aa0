"""How a run begins: from new input, or from a checkpoint, perhaps with a Command."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from .checkpoint.forks import latest_call, locate, path_of, rewind
from .checkpoint.outcome import Outcome, read_step
from .checkpoint.recorder import Recorder
from .checkpoint.thread import Thread
from .control import MISSING, START, Command, Send, node_of
from .errors import EmptyInputError, JournalError
from .routing import Agenda, arrange, check_targets, open_joins
from .run import BEFORE_INPUT, Run
from .state import pairs
from .task import Task


async def begin(run: Run, input: Any) -> bool:
    """Set the run up for its first step, and say whether it resumes an earlier one."""
    recorder = run.recorder
    if recorder is None:
        if _is_answer(input):
            raise RuntimeError("Command(resume=…) needs a graph compiled with a checkpointer.")
        resumes = False
    elif run.parent:
        resumes = _enter_subgraph(run, recorder, run.parent)
    else:
        await run.driver.block(recorder.journal.open)
        resumes = _enter_thread(run, recorder, input)

    if recorder and resumes:
        await _resume(run, recorder, input)
    else:
        await _start(run, input)
    return resumes


# Finding where the run stands


def find_checkpoint(run: Run, recorder: Recorder) -> int | None:
    configurable = run.config["configurable"]
    checkpoint = locate(recorder.journal.thread, configurable)
    if checkpoint is None and (wanted := configurable.get("checkpoint_id")):
        raise ValueError(
            f"Thread {configurable['thread_id']!r} has no checkpoint {wanted!r}. "
            "Take a config from get_state_history, or leave checkpoint_id out."
        )
    return checkpoint


def _enter_thread(run: Run, recorder: Recorder, input: Any) -> bool:
    """Restore the thread's state. None or a Command resumes it, and other input starts afresh."""
    journal, thread = recorder.journal, recorder.journal.thread
    checkpoint = find_checkpoint(run, recorder)
    if checkpoint is None and input is None:
        return False
    recorder.shape(run.graph.shape)
    if checkpoint is None:
        return False
    resumes = input is None or isinstance(input, Command)
    if resumes and run.config["configurable"].get("checkpoint_id"):
        checkpoint = rewind(journal, checkpoint, _is_answer(input))
    elif "ns" in thread.checkpoints[checkpoint]:  # a subgraph is entered through its parent
        checkpoint = thread.heads[""]
    run.restore(recorder.restore(checkpoint))
    return resumes


def _enter_subgraph(run: Run, recorder: Recorder, caller: Task) -> bool:
    """A subgraph that an earlier run started goes on where it stopped, whatever its input.

    A retry starts it afresh: otherwise every attempt would get the first one's result.
    """
    thread = recorder.journal.thread
    is_retry = run.namespace in caller.entered
    caller.entered.add(run.namespace)
    if not is_retry and (head := thread.heads.get(run.namespace)):
        run.restore(recorder.restore(head))
        if run.finished is not None:
            run.finished += _tasks_since_input(recorder, head)
        return True
    keeps_state = run.graph.checkpointer is True
    if keeps_state and (last_call := latest_call(thread, path_of(run.namespace))):
        run.restore(recorder.restore(last_call))
    return False


def _tasks_since_input(recorder: Recorder, head: int) -> list[Outcome]:
    thread = recorder.journal.thread
    steps: list[list[Outcome]] = []
    for record in thread.lineage(head):
        if record["source"] == "input":
            break
        steps.append(read_step(thread, record["id"], recorder.codec))
    return [task for step in reversed(steps) for task in step]


# New input


async def _start(run: Run, input: Any) -> None:
    """Save the input as a task for START. Whatever was still due is dropped."""
    if input is None:
        raise EmptyInputError("There is no saved run to resume. Give an input in place of None.")
    state = run.graph.state
    if isinstance(input, Command):
        run.values = state.fold(run.values, state.writes(input.update, "The input"))
        run.has_output = True
        input = Command(goto=input.goto)
    elif not state.main.is_root:
        input = _read_input(run, input)
        if state.validates:  # refuse it before it is saved
            state.fold(run.values, input.items())
    run.agenda = Agenda(
        [Send(START, input)], open_joins(run.graph, run.agenda), run.agenda.deferred
    )
    run.outcomes = {}
    run.step += 1
    await run.checkpoint("input", [])


def _read_input(run: Run, input: Any) -> dict[str, Any]:
    state, accepted = run.graph.state, run.graph.input.fields
    given = dict(pairs(input, "The input"))
    if not run.parent and (unknown := [key for key in given if key not in state.fields]):
        warnings.warn(f"The input's {unknown} is dropped: the state lacks it.", stacklevel=2)
    given = {key: value for key, value in given.items() if key in accepted}
    if run.step == BEFORE_INPUT and not isinstance(input, Mapping | list | tuple):
        run.values = state.start(no_default=given)  # a state object brings the defaults with it
    return dict(state.with_message_ids(state.writes(given, "The input")))


# Going on from a checkpoint


async def _resume(run: Run, recorder: Recorder, input: Any) -> None:
    _check_nodes_exist(run)
    if isinstance(input, Command) and not run.parent:
        _obey(run, recorder, input)
        await run.driver.block(recorder.journal.flush)
    run.has_output = True
    await run.audience.emit("values", run.output())


def _obey(run: Run, recorder: Recorder, command: Command[Any]) -> None:
    """Apply a Command to the step that the run stands at."""
    state, goto = run.graph.state, command.targets
    writes = state.with_message_ids(state.writes(command.update, "The input"))
    if not (writes or goto or _is_answer(command)):
        raise EmptyInputError("The Command is empty. Give it resume, update or goto.")
    check_targets(run.graph, "The input", goto)
    run.values = state.fold(run.values, writes)
    run.agenda.due = arrange([*run.agenda.due, *goto])

    answers = _match_answers(run, command.resume) if _is_answer(command) else {}
    run.answers |= answers
    # After update_state in a subgraph, its question will be asked again under a new id.
    current = _current_questions(recorder.journal.thread)
    if outdated := [key for key in answers if key not in current]:
        run.early_answer = [answers[outdated[0]]]
    if writes or goto or answers:
        recorder.command(writes, goto, answers)


def _match_answers(run: Run, resume: Any) -> dict[str, Any]:
    """The waiting questions that `resume` answers, by id. If none waits, it is an early answer."""
    asked = {each.id for outcome in run.outcomes.values() for each in outcome.interrupts}
    waiting = asked - run.answers.keys()
    if isinstance(resume, dict) and resume and all(map(_is_interrupt_id, resume)):
        if stale := resume.keys() - waiting:
            warnings.warn(f"No question waits under the ids {sorted(stale)}.", stacklevel=2)
        return {key: answer for key, answer in resume.items() if key in waiting}
    if len(waiting) > 1:
        raise RuntimeError(
            f"{len(waiting)} questions are waiting. "
            "Say which you answer: Command(resume={interrupt.id: answer})."
        )
    if not waiting:
        run.early_answer = [resume]
    if not run.agenda.due:
        warnings.warn("The thread has ended, so the answer goes unused.", stacklevel=2)
    return dict.fromkeys(waiting, resume)


def _current_questions(thread: Thread) -> set[str]:
    """The ids of those asked at the newest checkpoint of the graph and of each subgraph."""
    records = (record for head in thread.heads.values() for record in thread.progress.get(head, ()))
    return {question for record in records for question in record.get("asked", ())}


def _is_answer(input: Any) -> bool:
    return isinstance(input, Command) and input.resume is not MISSING


def _is_interrupt_id(key: Any) -> bool:
    return isinstance(key, str) and re.fullmatch("[0-9a-f]{32}", key) is not None


def _check_nodes_exist(run: Run) -> None:
    routed = [t for outcome in run.outcomes.values() for t in (*outcome.goto, *outcome.routes)]
    for name in map(node_of, (*run.agenda.due, *run.agenda.deferred, *arrange(routed))):
        if name not in run.graph.nodes:
            raise JournalError(
                f"The thread is due to run {name!r}, and the graph has no such node. Add it back, "
                "or move the thread on with update_state(config, None, as_node=…)."
            )

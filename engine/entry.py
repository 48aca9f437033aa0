"""How a run begins: from new input, from a checkpoint, or with a Command."""

import re
import warnings
from typing import Any

from .checkpoint.forks import latest_call, locate, path_of, rewind
from .checkpoint.outcome import read_outcome
from .checkpoint.recorder import Recorder
from .checkpoint.thread import Thread
from .control import MISSING, START, Command, Send
from .errors import EmptyInputError, JournalError
from .routing import Agenda, arrange, check_targets, spent
from .run import Run
from .state import pairs


async def begin(run: Run, input: Any) -> bool:
    """Set the run up for its first step, and say whether it resumes an earlier one."""
    resumes = input is None or isinstance(input, Command)
    if run.recorder and run.parent:
        resumes = _enter_subgraph(run, run.recorder)
    elif run.recorder:
        await run.driver.block(run.recorder.journal.open)
        resumes = _enter_thread(run, run.recorder, input, resumes)
    elif isinstance(input, Command) and input.resume is not MISSING:
        raise RuntimeError("Command(resume=…) needs a graph compiled with a checkpointer.")
    else:
        resumes = False

    if not resumes:
        await _start(run, input)
        return False
    _check_nodes_exist(run)
    if isinstance(input, Command) and run.recorder and not run.parent:
        _obey(run, run.recorder, input)
        await run.driver.block(run.recorder.journal.flush)
    run.has_output = True
    await run.audience.emit("values", run.output())
    return True


def find_checkpoint(run: Run, recorder: Recorder) -> int | None:
    configurable = run.config["configurable"]
    checkpoint = locate(recorder.journal.thread, configurable)
    if checkpoint is None and (wanted := configurable.get("checkpoint_id")):
        raise ValueError(
            f"Thread {configurable['thread_id']!r} has no checkpoint {wanted!r}. "
            "Take a config from get_state_history, or leave checkpoint_id out."
        )
    return checkpoint


def _enter_thread(run: Run, recorder: Recorder, input: Any, resumes: bool) -> bool:
    journal, configurable = recorder.journal, run.config["configurable"]
    checkpoint = find_checkpoint(run, recorder)
    shape = run.graph.shape
    if (checkpoint or input is not None) and not shape.items() <= (
        journal.thread.graph or {}
    ).items():
        journal.add(shape)
    if checkpoint is None:
        return False
    if resumes and configurable.get("checkpoint_id"):
        answering = input is not None and input.resume is not MISSING
        checkpoint = rewind(journal, checkpoint, answering)
    elif "ns" in journal.thread.checkpoints[checkpoint]:
        checkpoint = journal.thread.heads[""]
    run.restore(recorder.restore(checkpoint))
    return resumes


def _enter_subgraph(run: Run, recorder: Recorder) -> bool:
    """A subgraph that this task started before goes on where it stopped, whatever its input."""
    thread = recorder.journal.thread
    head = thread.heads.get(run.namespace)
    remembers = run.graph.checkpointer is True
    if checkpoint := head or (remembers and latest_call(thread, path_of(run.namespace))):
        run.restore(recorder.restore(checkpoint))
    if head and run.folded is not None:
        for record in thread.lineage(head):
            if record["source"] == "input":
                break
            run.folded[:0] = [
                read_outcome(e, recorder.codec) for e in thread.tasks_of(record["id"])
            ]
    return head is not None


async def _start(run: Run, input: Any) -> None:
    """Save the input as a task for START. Whatever was still due is dropped."""
    if input is None:
        raise EmptyInputError("There is no saved run to resume. Give an input in place of None.")
    state = run.graph.state
    if isinstance(input, Command):
        run.values = state.fold(run.values, state.writes(input.update, "The input"))
        run.early_answer = [] if input.resume is MISSING else [input.resume]
        run.has_output = True
        input = Command(goto=input.goto)
    elif not state.main.is_root:
        input = _read_input(run, input)
        if state.validates:
            state.fold(run.values, input.items())
    run.agenda = Agenda([Send(START, input)], spent(run.graph, run.agenda), run.agenda.deferred)
    run.outcomes = {}
    run.step += 1
    await run.checkpoint("input", [])


def _read_input(run: Run, input: Any) -> dict[str, Any]:
    state, accepted = run.graph.state, run.graph.input.fields
    given = dict(pairs(input, "The input"))
    if not run.parent and (unknown := [key for key in given if key not in state.fields]):
        warnings.warn(f"The input's {unknown} is dropped: the state lacks it.", stacklevel=2)
    if not isinstance(input, dict):
        # A reducer already starts from its default, so an object's unchanged field adds nothing.
        starts = state.start()
        given = {key: value for key, value in given.items() if starts.get(key, MISSING) != value}
    return {key: value for key, value in given.items() if key in accepted}


def _obey(run: Run, recorder: Recorder, command: Command[Any]) -> None:
    """Apply a Command to the step that the run stands at."""
    writes, goto = run.graph.state.writes(command.update, "The input"), command.targets
    if not (writes or goto or command.resume is not MISSING):
        raise EmptyInputError("The Command is empty. Give it resume, update or goto.")
    check_targets(run.graph, "The input", goto)
    writes = run.graph.state.with_message_ids(writes)
    run.values = run.graph.state.fold(run.values, writes)
    run.agenda.due = arrange([*run.agenda.due, *goto])
    answers = {}
    if command.resume is not MISSING:
        answers = _match_answers(run, recorder.journal.thread, command.resume)
    run.answers |= answers
    if writes or goto or answers:
        recorder.command(writes, goto, answers)


def _match_answers(run: Run, thread: Thread, resume: Any) -> dict[str, Any]:
    asked = {each.id for outcome in run.outcomes.values() for each in outcome.interrupts}
    waiting = asked - run.answers.keys()
    if isinstance(resume, dict) and resume and all(_is_interrupt_id(key) for key in resume):
        if stale := resume.keys() - waiting:
            warnings.warn(f"No question waits under the ids {sorted(stale)}.", stacklevel=2)
        answers = {key: answer for key, answer in resume.items() if key in waiting}
    elif len(waiting) > 1:
        raise RuntimeError(
            f"{len(waiting)} questions are waiting. "
            "Say which you answer: Command(resume={interrupt.id: answer})."
        )
    elif waiting:
        answers = dict.fromkeys(waiting, resume)
    else:
        if not run.agenda.due:
            warnings.warn("The thread has ended, so the answer goes unused.", stacklevel=2)
        run.early_answer = [resume]
        return {}
    # After update_state in a subgraph, its question will be asked again under a new id.
    records = [record for head in thread.heads.values() for record in thread.progress.get(head, ())]
    current = {question for record in records for question in record.get("asked", ())}
    run.early_answer = [answer for key, answer in answers.items() if key not in current][:1]
    return answers


def _is_interrupt_id(key: Any) -> bool:
    return isinstance(key, str) and re.fullmatch("[0-9a-f]{32}", key) is not None


def _check_nodes_exist(run: Run) -> None:
    routed = [t for outcome in run.outcomes.values() for t in (*outcome.goto, *outcome.routes)]
    for target in (*run.agenda.due, *run.agenda.deferred, *arrange(routed)):
        name = target.node if isinstance(target, Send) else target
        if name not in run.graph.nodes:
            raise JournalError(
                f"The thread is due to run {name!r}, and the graph has no such node. Add it back, "
                "or move the thread on with update_state(config, None, as_node=…)."
            )

"""How a run with a saver finds where its thread stands, and takes up the step that was left open.

None or a Command as input resumes that step. Its finished tasks keep their results, and the others
run again from their start. A Command's answer is filed under the id of the question that waits,
where `interrupt` will find it. Any other input drops the open step, and keeps only the state.
"""

import re
from collections.abc import Iterator
from typing import Any

from ..checkpoint.forks import rewind
from ..checkpoint.history import locate
from ..checkpoint.index import ThreadIndex
from ..checkpoint.recorder import Recorder
from ..checkpoint.records import Record
from ..checkpoint.subgraphs import earlier_calls, was_written_by
from ..control import MISSING, Command, node_of
from ..errors import EmptyInputError, JournalError, warn
from ..structure.routing import Agenda, arrange, check_targets, open_joins
from .questions import ID_PATTERN, UNASKED
from .run import CallingTask, Position, Progress, Run


async def open_thread(run: Run, input: Any) -> Position | None:
    """Where the thread stands, or None if it is new. `resumed` is set if its step is to go on."""
    recorder = run.recorder
    assert recorder
    if run.parent:
        return _enter_subgraph(run, recorder, run.parent)

    await run.driver.block(recorder.journal.open)  # locks the thread, and reads it
    thread = recorder.journal.thread
    checkpoint = find_checkpoint(run, thread)
    if checkpoint or input is not None:  # None on a new thread is refused, and must write nothing
        recorder.shape()  # the nodes and edges, for those who read the journal without the graph
    if checkpoint is None:
        return None

    resumes = input is None or isinstance(input, Command)
    if resumes and run.config["configurable"].get("checkpoint_id"):  # time travel
        checkpoint = rewind(recorder.journal, checkpoint, is_answer(input))
    elif "ns" in thread.checkpoints[checkpoint]:  # a subgraph's, which is entered through the root
        checkpoint = thread.heads[""]  # the root's newest
    if not resumes:
        return _restore_state(run, recorder, checkpoint)

    position = _restore_step(run, recorder, checkpoint)
    if input is not None:
        _apply_command(run, recorder, position, input)
        await run.driver.block(recorder.journal.flush)
    return position


def find_checkpoint(run: Run, thread: ThreadIndex) -> int | None:
    """The checkpoint that the call's config names, or else the newest. A new thread has none."""
    configurable = run.config["configurable"]
    checkpoint = locate(thread, configurable)
    if checkpoint is None and (wanted := configurable.get("checkpoint_id")):
        raise ValueError(
            f"Thread {configurable['thread_id']!r} has no checkpoint {wanted!r}. "
            "Take a config from get_state_history, or leave checkpoint_id out."
        )
    return checkpoint


def restore(recorder: Recorder, checkpoint: int) -> Position:
    """The position at a checkpoint, with all that has been done of its step."""
    saved = recorder.restore(checkpoint)
    progress = Progress(saved.results, saved.questions, saved.answers)
    values, step = saved.current_values(), saved.record["step"]
    return Position(
        values, saved.agenda, step, has_output=True, checkpoint=checkpoint, resumed=progress
    )


def _restore_state(run: Run, recorder: Recorder, checkpoint: int) -> Position:
    """The position for new input: what was due is dropped, but joins and deferred nodes wait on."""
    saved = restore(recorder, checkpoint)
    agenda = Agenda((), open_joins(run.blueprint, saved.agenda), saved.agenda.deferred)
    return Position(saved.values, agenda, saved.step)


def _restore_step(run: Run, recorder: Recorder, checkpoint: int) -> Position:
    """The position for resuming, once it is certain that the graph still has the nodes for it."""
    position = restore(recorder, checkpoint)
    assert position.resumed
    routed = [t for task in position.resumed.results.values() for t in (*task.goto, *task.routes)]
    for name in map(node_of, (*position.agenda.due, *position.agenda.deferred, *arrange(routed))):
        if name not in run.blueprint.nodes:
            raise JournalError(
                f"The thread is due to run {name!r}, and the graph has no such node. Add it back, "
                "or move the thread on with update_state(config, None, as_node=…)."
            )
    return position


def _enter_subgraph(run: Run, recorder: Recorder, caller: CallingTask) -> Position | None:
    """Where a subgraph starts: where the call that it repeats stopped, or from its memory."""
    thread = recorder.journal.thread

    def is_ours(checkpoint: int) -> bool:  # the node may have called another graph last time
        return was_written_by(thread, checkpoint, run.blueprint, caller.run.blueprint)

    if run.goes_on and (head := thread.heads.get(run.namespace)) and is_ours(head):
        return _restore_step(run, recorder, head)
    if run.remembers and (last := next(filter(is_ours, earlier_calls(thread, run.namespace)), 0)):
        return _restore_state(run, recorder, last)
    return None


# A Command as input


def is_answer(input: Any) -> bool:
    return isinstance(input, Command) and input.resume is not MISSING


def _apply_command(run: Run, recorder: Recorder, position: Position, command: Command[Any]) -> None:
    """Add the Command's update, jumps and answers to the open step, and record them."""
    rules, goto = run.blueprint.state, command.targets
    writes = rules.with_message_ids(rules.writes(command.update, "The input"))
    if not (writes or goto or is_answer(command)):
        raise EmptyInputError("The Command is empty. Give it resume, update or goto.")
    check_targets(run.blueprint, "The input", goto)
    position.values = rules.fold(position.values, writes)
    position.agenda = position.agenda._replace(due=arrange([*position.agenda.due, *goto]))
    answers = _file_answers(run, position, command.resume) if is_answer(command) else {}
    if writes or goto or answers:
        recorder.command(writes, goto, answers)


def _file_answers(run: Run, position: Position, resume: Any) -> dict[str, Any]:
    """Match `resume` to the questions that wait, and return the answers by id.

    If the step has shown none, or is being replayed, it is kept for the first that it asks.
    """
    progress, recorder = position.resumed, run.recorder
    assert progress and recorder and position.checkpoint
    tasks = [task for task in progress.results.values() if not task.is_subtask]
    waiting = {each.id for task in tasks for each in task.interrupts} - progress.answers.keys()
    if not progress.questions:
        progress.questions = _waiting_before_edits(recorder, position)
        waiting = set(progress.questions)

    if isinstance(resume, dict) and resume and all(map(_is_interrupt_id, resume)):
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

    # After update_state, a question will be asked anew, under another id.
    standing = set(_standing_questions(recorder.journal.thread, position.checkpoint))
    progress.early_answers |= {id: answers[id] for id in answers if id not in standing}
    progress.answers |= answers
    return answers


def _waiting_before_edits(recorder: Recorder, position: Position) -> dict[str, Any]:
    """The questions that waited when update_state replaced their step, if their node is due."""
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


def _standing_questions(thread: ThreadIndex, checkpoint: int) -> Iterator[str]:
    """The ids of the questions asked at a checkpoint, and where its subgraphs now stand."""
    for record in thread.progress.get(checkpoint, ()):
        yield from record.get("asked", ())
    for head in thread.subgraph_heads(checkpoint).values():
        yield from _standing_questions(thread, head)


def _is_interrupt_id(key: Any) -> bool:
    return isinstance(key, str) and re.fullmatch(ID_PATTERN, key, re.DOTALL) is not None

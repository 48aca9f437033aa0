"""Which answer belongs to which question. pausing.py tells the whole story of a pause.

An answer goes to the question that was shown. When a task runs again, `ask` knows a question by
its `key`, or else by its value. Equal questions go by their order. Any other question is new, so
the run pauses to show it.

The id of a question is random. It ends in `-key-KEY` if the question has a key, and in `-again` if
it came in the place of one whose answer has not been used.
"""

import os
from collections.abc import Sequence
from typing import Any

from ..checkpoint.recorder import Recorder
from ..control import MISSING, GraphInterrupt, Interrupt
from ..errors import ReplayError, warn
from .run import CallingTask, Progress

ID_PATTERN = "[0-9a-f]{32}(-key-.*|-again|-[0-9a-f-]{17,33})?"  # older journals have the last form
UNASKED = ""  # stands for the id of a question that is answered before any has been shown


def ask(task: CallingTask, question: Any, key: str | None) -> Any:
    """What `interrupt` does: return the answer if it has been given, or unwind the task."""
    while task.run.parent and not task.run.recorder:  # an unsaved subgraph asks through its caller
        task = task.run.parent
    progress, recorder = _outermost(task)
    ending = "" if key is None else f"-key-{key}"

    def is_this_question(id: str) -> bool:
        if "-key-" in id:
            return id[32:] == ending
        shown = progress.questions.get(id, MISSING)
        return recorder is not None and shown is not MISSING and _equal(shown, question, recorder)

    id = next((id for id in task.asked if id not in task.reached and is_this_question(id)), None)
    if id is None:
        again = "-again" if _unused_answer(task, progress) else ""
        id = os.urandom(16).hex() + (ending or again)
        task.asked = [*task.asked, id]
    task.reached = [*task.reached, id]

    for early in list(progress.early_answers):
        if (
            recorder
            and id not in progress.answers
            and (early == UNASKED or is_this_question(early))
        ):
            answer = progress.early_answers.pop(early, MISSING)  # a parallel task may be quicker
            if answer is not MISSING:
                progress.questions[id], progress.answers[id] = question, answer
                recorder.command([], [], {id: answer}, [Interrupt(question, id)])
    if id not in progress.answers:
        raise GraphInterrupt([Interrupt(question, id)])
    return progress.answers[id]


def explain_change(task: CallingTask, questions: Sequence[Interrupt]) -> None:
    """As a task pauses, say so if its question has changed. Refuse a second change in a row."""
    progress, _ = _outermost(task)
    new = [each for each in questions if each.id in task.reached and each.id.endswith("-again")]
    old = _unused_answer(task, progress)
    if not (new and old) or new[0].id in progress.questions:
        return
    change = f"from {progress.questions.get(old)!r:.200} to {new[0].value!r:.200}"
    fix = (
        "If the answer holds whatever the question says, give it a key: interrupt(…, key='name'). "
        "Otherwise make the question in a @task, so that it stays the same."
    )
    if old.endswith("-again") and not task.is_retry:
        raise ReplayError(f"The question of {task.name!r} has changed again, {change}. {fix}")
    warn(f"The question of {task.name!r} has changed, {change}, so it is asked again. {fix}")


def _outermost(task: CallingTask) -> tuple[Progress, Recorder | None]:
    """Questions are shown, and answers given, by the outermost graph. So it keeps them."""
    while task.run.parent:
        task = task.run.parent
    return task.position.resumed or Progress(), task.run.recorder


def _unused_answer(task: CallingTask, progress: Progress) -> str | None:
    """The id of the last question that was answered, if this attempt has not come to it."""
    answered = [id for id in task.asked if id in progress.answers] + list(progress.early_answers)
    return answered[-1] if answered and answered[-1] not in task.reached else None


def _equal(shown: Any, question: Any, recorder: Recorder) -> bool:
    """Whether two questions are equal, or are saved alike, as two that hold a NaN are."""
    owner, encode = "The interrupt's value", recorder.codec.encode_for
    return bool(encode(owner, shown) == encode(owner, question) or shown == question)

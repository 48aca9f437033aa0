"""A step of a thread in a few words. The report and `steploop history` both show them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from ....engine.checkpoint.reader import Step, as_text
from ....engine.messages import MESSAGE_TYPES

SIGNS = {"set": "=", "add": "+", "keep": "keeps", "drop": "-", "wrote": "<-"}
SELF_EVIDENT = ("type", "content", "action", "reason")  # of a message or a decision
MOST_ITEMS, MOST_CHARACTERS = 10, 200  # of a value in a gist
BOOKKEEPING = ("id", "tool_call_id", "response_metadata", "usage_metadata")  # of a message


def remarks_on(step: Step) -> list[str]:
    """Whatever sets it apart from an ordinary step."""
    remarks = [step.kind] if step.kind != "node" and step.node is not None else []
    remarks += [step.status] if step.status != "done" else []
    remarks += [f"retried {step.retries}×"] if step.retries else []
    return [*remarks, "superseded"] if step.superseded else remarks


def gist_of(step: Step) -> str:
    """What it did, on one line."""
    if step.kind == "fork":
        return f"back to checkpoint {step.parent}"
    parts = [f"asks {_sketch(value)}" for value in step.questions.values()]
    parts += [f"answers {_sketch(value)}" for value in step.answers.values()]
    # A line has little room, and what was appended, such as a message, tells the most.
    changes = sorted(step.changes, key=lambda change: change.how != "add")
    parts += [f"{key} {SIGNS[how]} {_sketch(value)}" for key, how, value in changes]
    return step.error or "; ".join(parts)


def _sketch(value: Any) -> str:
    """A value at a glance: no quotes, and no keys where the text speaks for itself."""
    if isinstance(value, dict):
        is_message = value.get("type") in tuple(MESSAGE_TYPES)
        keys = [key for key in value if not (is_message and key in BOOKKEEPING)]
        words = (f"{key}=" * (key not in SELF_EVIDENT) + _sketch(value[key]) for key in keys)
        return f"{{{_first_few(words, len(keys))}}}"
    if isinstance(value, list):
        return f"[{_first_few(map(_sketch, value), len(value))}]"
    text = f"{value:.6g}" if isinstance(value, float) else as_text(value) or '""'
    return text[:MOST_CHARACTERS] + "…" * (len(text) > MOST_CHARACTERS)


def _first_few(words: Iterator[str], count: int) -> str:
    return ", ".join(islice(words, MOST_ITEMS)) + ", …" * (count > MOST_ITEMS)

"""How any thread stands, and where its time went."""

from typing import Any

from ....engine import START
from ....engine.checkpoint.reader import JournalReader, Step, as_text
from ...campaign.phrases import duration, plural, shorten
from .markup import Markup, tag
from .widgets import cell, table, tile


def overview(thread: JournalReader, steps: list[Step], usages: list[dict[str, Any]]) -> Markup:
    """The tiles at the top of the page of a thread that is no campaign."""
    runs = [step for step in steps if step.kind == "node" and step.node != START]
    questions = {question for step in steps for question in step.questions}
    retries = f"retries: {sum(step.retries for step in steps):,}"
    seconds = sum(step.seconds for step in runs if not step.subgraph)
    tokens = sum(usage["total_tokens"] for usage in usages)
    return tag(
        "div",
        tile("Status", *standing(thread, steps)),
        tile("Node runs", f"{len(runs):,}", f"Interrupts: {len(questions):,}, {retries}"),
        tile("Time in nodes", duration(seconds), "Parallel nodes each count in full."),
        tile("Model calls", f"{len(usages):,}", plural(tokens, "token")),
        class_="tiles",
    )


def standing(thread: JournalReader, steps: list[Step]) -> tuple[str, str]:
    """How a thread stands, as a word and a sentence.

    A journal cannot tell a run that goes on from one that was killed: both are "Not ended".
    """
    if thread.head is None:
        return "Not ended", "No step has been saved yet."
    if not (due := thread.due()):
        return "Ended", "Nothing is left to run."
    ids = thread.open_attempts()
    attempts = [step for step in steps if step.id in ids]
    answered = {question for step in steps for question in step.answers}
    for step in reversed(attempts):
        if step.error:
            return "Failed", shorten(f"{step.name}: {step.error}", 200)
        if waiting := [value for key, value in step.questions.items() if key not in answered]:
            return "Paused", shorten(f"{step.name} asks: {as_text(waiting[0])}", 200)
    return "Not ended", shorten(f"Next: {', '.join(dict.fromkeys(due))}", 200)


def nodes_table(steps: list[Step]) -> Markup:
    groups: dict[str, list[Step]] = {}
    for step in steps:
        if step.kind == "node":
            groups.setdefault(step.name, []).append(step)
    headings = ["node", "visits", "time", "slowest", "retries", "interrupts", "failures"]
    return table("Nodes", headings, [_node_row(name, runs) for name, runs in groups.items()])


def _node_row(name: str, runs: list[Step]) -> Markup:
    slowest = max(runs, key=lambda step: step.seconds)
    total = sum(step.seconds for step in runs)
    troubles = (
        sum(step.retries for step in runs),
        sum(step.status == "paused" for step in runs),
        sum(step.status == "failed" for step in runs),
    )
    return tag(
        "tr",
        cell(name),
        cell(f"{len(runs):,}", len(runs)),
        cell(duration(total), total),
        cell(tag("a", duration(slowest.seconds), href=f"#step-{slowest.id}"), slowest.seconds),
        (cell(count or "–", count) for count in troubles),
    )

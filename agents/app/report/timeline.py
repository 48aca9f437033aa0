"""Every step of a thread, folded until it is wanted."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ....engine.checkpoint.reader import JournalReader, Step, as_text, plain
from ...campaign.phrases import duration, shorten
from .gist import gist_of, remarks_on
from .markup import Child, Markup, tag
from .transcript import Transcript, is_model_call
from .widgets import TROUBLE_COLORS, badge

PAGE = 100  # steps; a browser lays out only the pages that are open
LONGEST_VALUE = 4000


def timeline(thread: JournalReader, steps: list[Step], transcript: Transcript) -> Markup:
    shown = [step for step in steps if not _is_formality(step)]
    rows = [_row(thread, step, transcript) for step in shown]
    if len(rows) > PAGE:
        starts = range(0, len(rows), PAGE)
        rows = [_page(shown[n : n + PAGE], rows[n : n + PAGE]) for n in starts]
    return tag("div", rows, class_="card timeline")


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _is_formality(step: Step) -> bool:
    """An input shows as what __start__ wrote, in the step after."""
    return step.kind == "input" and not any(change.value for change in step.changes)


def _page(steps: list[Step], rows: list[Markup]) -> Markup:
    outer = [step for step in steps if not step.subgraph] or steps
    remarks = {remark.split()[0] for step in steps for remark in remarks_on(step)}
    first, last = outer[0].step, outer[-1].step
    summary = tag(
        "summary",
        tag("b", f"Step {first:,}" if first == last else f"Steps {first:,} to {last:,}"),
        (badge(word, color) for word, color in TROUBLE_COLORS.items() if word in remarks),
        tag("span", moment(steps[0].at), class_="gist"),
    )
    return tag("details", summary, rows, class_="page")


def _row(thread: JournalReader, step: Step, transcript: Transcript) -> Markup:
    events = thread.events(step)
    summary = tag(
        "summary",
        tag("span", step.step, class_="number"),
        tag("b", step.name),
        (
            badge(remark, TROUBLE_COLORS.get(remark.split()[0], "grey"))
            for remark in remarks_on(step)
        ),
        badge("model", "purple") if any(map(is_model_call, events)) else None,
        tag("span", shorten(gist_of(step), 120), class_="gist"),
        tag("time", duration(step.seconds)) if step.node else None,
    )
    happenings = [_event(event, transcript) for event in events]
    body = tag("div", _facts(step), happenings)
    return tag(
        "details", summary, body, id=f"step-{step.id}", class_="inner" if step.subgraph else None
    )


def _facts(step: Step) -> Iterator[Child]:
    facts = [moment(step.at)]
    facts += [f"checkpoint {step.checkpoint}"] if step.checkpoint else []
    facts += [f"next: {', '.join(dict.fromkeys(step.next))}"] if step.next else []
    yield tag("p", " · ".join(facts))
    yield step.error and tag("pre", step.error, class_="red")
    yield (_value("interrupt", "asks", value) for value in step.questions.values())
    yield (_value("resume", "answers", value) for value in step.answers.values())
    yield (_value(*change) for change in step.changes)


def _event(event: dict[str, Any], transcript: Transcript) -> Markup:
    if is_model_call(event):
        return transcript.call(event)
    data = {key: plain(value) for key, value in event.items() if key != "kind"}
    return _value(as_text(event["kind"]), "event", data)


def _value(key: str, how: str, value: Any) -> Markup:
    text = as_text(value) if value != "" else '""'
    cut = len(text) - LONGEST_VALUE
    rest = tag("i", f" … and {cut:,} more characters") if cut > 0 else None
    return tag("pre", tag("b", key), tag("i", f" {how} "), text[:LONGEST_VALUE], rest)

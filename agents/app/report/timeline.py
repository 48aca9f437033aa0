"""The report's Steps: every step of a thread, with its model calls, folded until it is wanted."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ....engine.extras.reader import JournalReader, Step, as_text, plain
from ....engine.messages import to_message
from ...campaign.phrases import duration, plural, shorten
from ...plots.markup import TROUBLE_COLORS, Child, Markup, badge, tag
from ...plots.plot import Mark, PlotAxis, Point, Series, chart
from .threads import gist_of, remarks_on

PAGE = 100  # steps; a browser lays out only the pages that are open
LONGEST_VALUE = 4000
MANY_CALLS = 50  # are drawn as a line, and fewer as dots
ROLES = {"human": "user", "ai": "assistant"}
PARTS = ("name", "tool_call_id", "tool_calls", "invalid_tool_calls", "additional_kwargs")
MOST_SPANS = 8  # in one prompt; without a limit, each repeated "yes" would start another


def timeline(thread: JournalReader, steps: list[Step], transcript: "Transcript") -> Markup:
    """A row for each step. Its model calls go through the transcript, which keeps their usage."""
    # An input shows as what __start__ wrote, in the step after.
    shown = [s for s in steps if s.kind != "input" or any(change.value for change in s.changes)]
    rows = [_row(step, thread.events(step), transcript) for step in shown]
    if len(rows) > PAGE:
        starts = range(0, len(rows), PAGE)
        rows = [_page(shown[n : n + PAGE], rows[n : n + PAGE]) for n in starts]
    return tag("div", rows, class_="card timeline")


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"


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


def _row(step: Step, events: list[dict[str, Any]], transcript: "Transcript") -> Markup:
    summary = tag(
        "summary",
        tag("span", step.step, class_="number"),
        tag("b", step.name),
        (badge(each, TROUBLE_COLORS.get(each.split()[0], "grey")) for each in remarks_on(step)),
        badge("model", "purple") if any(map(_is_model_call, events)) else None,
        tag("span", shorten(gist_of(step), 120), class_="gist"),
        tag("time", duration(step.seconds)) if step.node else None,
    )
    recorded = [transcript.call(each) if _is_model_call(each) else _event(each) for each in events]
    body, style = tag("div", _facts(step), recorded), "inner" if step.subgraph else None
    return tag("details", summary, body, id=f"step-{step.id}", class_=style)


def _facts(step: Step) -> Iterator[Child]:
    facts = [moment(step.at)]
    facts += [f"checkpoint {step.checkpoint}"] if step.checkpoint else []
    facts += [f"next: {', '.join(dict.fromkeys(step.next))}"] if step.next else []
    yield tag("p", " · ".join(facts))
    yield step.error and tag("pre", step.error, class_="red")
    yield (_value("interrupt", "asks", value) for value in step.questions.values())
    yield (_value("resume", "answers", value) for value in step.answers.values())
    yield (_value(*change) for change in step.changes)


def _event(event: dict[str, Any]) -> Markup:
    data = {key: plain(value) for key, value in event.items() if key != "kind"}
    return _value(as_text(event["kind"]), "event", data)


def _value(key: str, how: str, value: Any) -> Markup:
    text = as_text(value) if value != "" else '""'
    cut = len(text) - LONGEST_VALUE
    rest = tag("i", f" … and {cut:,} more characters") if cut > 0 else None
    return tag("pre", tag("b", key), tag("i", f" {how} "), text[:LONGEST_VALUE], rest)


def tokens_chart(usages: list[dict[str, Any]]) -> Markup:
    """The tokens of each model call."""
    calls = [(call, usage) for call, usage in enumerate(usages, 1) if usage["input_tokens"]]
    mark: Mark = "line" if len(calls) > MANY_CALLS else "dot"
    series = [
        Series("prompt", [Point(n, usage["input_tokens"]) for n, usage in calls], mark, "purple"),
        Series("reply", [Point(n, usage["output_tokens"]) for n, usage in calls], mark, "green"),
    ]
    estimated = any(usage["estimated"] for usage in usages)
    caption = "Estimated where the server gave no count." if estimated else "As the server counted."
    axes = PlotAxis("model call", whole=True), PlotAxis("tokens", include=[0], whole=True)
    return chart("Tokens per call", caption, *axes, series)


class Span(NamedTuple):
    """Messages that followed one another in an earlier prompt, by their numbers."""

    first: int
    last: int
    length: int


class Transcript:
    """Turns a thread's model calls into HTML. Give them in order, as each refers to the earlier.

    A chat resends its history with every call, and printing that would take quadratic space. So a
    message is printed once, with the number of the message that it followed. Later prompts link to
    a span of such messages, and report.js follows the numbers to put the span in the link's place.
    """

    def __init__(self) -> None:
        self.usages: list[dict[str, Any]] = []
        self._bodies: dict[int, tuple[Any, Markup]] = {}  # by id(); the message keeps it valid
        self._numbers: dict[tuple[int, str], int] = {}  # a message's number, by what it followed
        self._latest: dict[str, int] = {}  # its latest number, whatever it followed
        self._last_prompt: list[Any] = []
        self._spans: list[Span] = []  # of the last prompt

    def call(self, event: dict[str, Any]) -> Markup:
        self.usages.append(usage := event["usage"])
        tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
        facts = (f"Call {len(self.usages)} to {event['model']}", duration(event["seconds"]), tokens)
        reply = event["reply"] and tag("div", _message_parts(event["reply"]), class_="message")
        return tag(
            "div",
            tag("h4", " · ".join(facts)),
            tag("h5", "Prompt"),
            tag("div", self._prompt(event["prompt"]), class_="prompt"),
            tag("h5", "Reply"),
            reply,
            event["error"] and tag("pre", event["error"], class_="red"),
            class_="call",
        )

    def _prompt(self, messages: list[Any]) -> list[Markup]:
        """New messages in full, and a link for each span of those that were printed before."""
        # A chat's prompt mostly begins with the one before, which then needs no second look.
        known = len(self._last_prompt)
        if messages[:known] != self._last_prompt:
            known, self._spans = 0, []
        self._last_prompt = messages.copy()
        pieces: list[Span | Markup] = [*self._spans]
        for body in map(self._body, messages[known:]):
            previous = self._spans[-1].last if self._spans else 0
            if number := self._numbers.get((previous, body)):
                _extend(pieces, number)
                _extend(self._spans, number)
            elif len(self._spans) < MOST_SPANS and (number := self._latest.get(body)):
                pieces.append(Span(number, number, 1))
                self._spans.append(Span(number, number, 1))
            else:
                self._numbers[previous, body] = self._latest[body] = number = len(self._numbers) + 1
                name = f"message-{number}"
                pieces.append(tag("div", body, id=name, class_="message", data_after=previous))
                _extend(self._spans, number)
        return [_link(piece) if isinstance(piece, Span) else piece for piece in pieces]

    def _body(self, message: Any) -> Markup:
        if id(message) not in self._bodies:
            self._bodies[id(message)] = message, Markup("".join(_message_parts(message)))
        return self._bodies[id(message)][1]


def _is_model_call(event: dict[str, Any]) -> bool:
    """A node may record an event of any kind, so the kind alone does not tell."""
    fields = {"model", "prompt", "reply", "usage", "seconds", "error"}
    return event["kind"] == "model" and fields <= event.keys()


def _message_parts(data: Any) -> Iterator[Markup]:
    message = to_message(plain(data))
    yield tag("b", ROLES.get(message.type, message.type))
    if message.content:
        yield tag("pre", tag("samp", as_text(message.content)))  # <pre> drops a first newline
    for part in PARTS:
        if value := getattr(message, part, None):
            yield tag("pre", tag("i", f"{part} "), as_text(value))


def _extend(pieces: list[Any], number: int) -> None:
    """Add a message to the span that the pieces end with, or begin a span with it."""
    if pieces and isinstance(span := pieces[-1], Span):
        pieces[-1] = Span(span.first, number, span.length + 1)
    else:
        pieces.append(Span(number, number, 1))


def _link(span: Span) -> Markup:
    text = f"Show {plural(span.length, 'message')} from earlier"
    return tag("a", text, class_="earlier", href=f"#message-{span.first}", data_last=span.last)

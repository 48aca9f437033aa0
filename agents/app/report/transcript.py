"""Model calls as they were sent and answered.

A chat resends its history with every call, and printing that would take quadratic space. So a
message is printed once, with the number of the message that it followed. Later prompts link to a
span of such messages, and report.js follows the numbers to put the span in the link's place.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ....engine.checkpoint.reader import as_text, plain
from ....engine.messages import to_message
from ...campaign.phrases import duration, plural
from .markup import Markup, tag

ROLES = {"human": "user", "ai": "assistant"}
PARTS = ("name", "tool_call_id", "tool_calls", "invalid_tool_calls", "additional_kwargs")
MOST_SPANS = 8  # in one prompt; without a limit, each repeated "yes" would start another


class Span(NamedTuple):
    """Messages that followed one another in an earlier prompt, by their numbers."""

    first: int
    last: int
    length: int


class Transcript:
    """Turns a thread's model calls into HTML. Give them in order, as each refers to the earlier."""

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


def is_model_call(event: dict[str, Any]) -> bool:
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

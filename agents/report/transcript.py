"""Model calls as they were sent and answered. A message is printed once, and linked to after."""

from collections.abc import Iterator
from typing import Any

from ...engine.checkpoint.records import Json, Record
from ...engine.messages import to_message
from .markup import Markup, tag
from .replay import as_text, plain
from .widgets import duration

ROLES = {"human": "user", "ai": "assistant"}
PARTS = ("name", "tool_call_id", "tool_calls", "invalid_tool_calls", "additional_kwargs")

Run = tuple[int, int]  # the numbers of a first and a last message


class Transcript:
    """Give it a thread's model calls in order."""

    def __init__(self) -> None:
        self.usages: list[dict[str, Any]] = []
        self._numbers: dict[str, int] = {}  # by what the message says
        self._last_prompt: list[Json] = []
        self._last_runs: list[Run] = []

    def call(self, event: Record) -> Markup:
        usage = event["usage"]
        self.usages.append(usage)
        facts = [f"Call {len(self.usages)} to {event['model']}", duration(event["seconds"])]
        facts.append(f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out")
        prompt, reply = self._prompt(event["prompt"]), None
        if event["reply"]:
            reply = [tag("h5", "Reply"), self._number(event["reply"])[1]]
        error = event["error"] and tag("pre", event["error"], class_="red")
        heading = tag("h4", " · ".join(facts))
        return tag("div", heading, tag("h5", "Prompt"), prompt, reply, error, class_="call")

    def _prompt(self, messages: list[Json]) -> list[Markup]:
        # A chat's prompt mostly begins with the one before, which then needs no second look.
        known = len(self._last_prompt)
        if messages[:known] != self._last_prompt:
            known, self._last_runs = 0, []
        pieces: list[Run | Markup] = [*self._last_runs]
        for message in messages[known:]:
            seen = len(self._numbers)
            number, shown = self._number(message)
            _extend(self._last_runs, number)
            if number > seen:
                pieces.append(shown)
            else:
                _extend(pieces, number)
        self._last_prompt = messages.copy()
        return [piece if isinstance(piece, Markup) else _link(*piece) for piece in pieces]

    def _number(self, message: Json) -> tuple[int, Markup]:
        """A message's number, and the message itself if it is new, or else a link to it."""
        body = Markup("".join(_said(plain(message))))
        if number := self._numbers.get(body):
            return number, _link(number, number)
        self._numbers[body] = number = len(self._numbers) + 1
        return number, tag("div", body, id=f"message-{number}", class_="message")


def is_model_call(event: Record) -> bool:
    """A node may record an event of any kind, so the kind alone does not tell."""
    fields = {"model", "prompt", "reply", "usage", "seconds", "error"}
    return event["kind"] == "model" and fields <= event.keys()


def _said(data: Any) -> Iterator[Markup]:
    message = to_message(data)
    yield tag("b", ROLES.get(message.type, message.type))
    if message.content:
        yield tag("pre", tag("samp", as_text(message.content)))  # <pre> drops a first newline
    for part in PARTS:
        if value := getattr(message, part, None):
            yield tag("pre", tag("i", f"{part} "), as_text(value))


def _extend(pieces: list[Any], number: int) -> None:
    if pieces and isinstance(pieces[-1], tuple) and pieces[-1][1] == number - 1:
        pieces[-1] = (pieces[-1][0], number)
    else:
        pieces.append((number, number))


def _link(first: int, last: int) -> Markup:
    """report.js puts the messages in its place when it is clicked."""
    text = f"Show {last - first + 1:,} messages" if last > first else "Show 1 message"
    target = f"#message-{first}"
    return tag("a", f"{text} from earlier", href=target, class_="earlier", data_last=last)

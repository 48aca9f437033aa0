"""A reply while it arrives: its chunks, which show nothing that may have to be taken back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..messages import AIMessage
from ..plain import without_surrogates
from .markup import CALL_MARKERS, CHANNEL_MARKERS, Tags, opening_tag
from .values import REASONING

_LONGEST_WAIT_FOR_TAG = 1000  # characters of blank space at the start of a reply


@dataclass(kw_only=True)
class AIMessageChunk(AIMessage):
    """A piece of a reply. Pieces add up with `+`, and the last has the tool calls and the usage.

    A chunk with `replaces` set corrects those before it, as when text turns out to have been
    reasoning whose opening tag the server left out.
    """

    replaces: bool = False

    def __add__(self, other: "AIMessageChunk") -> "AIMessageChunk":
        if not isinstance(other, AIMessageChunk):
            return NotImplemented
        if other.replaces:
            return other
        extras = {**self.additional_kwargs, **other.additional_kwargs}
        if REASONING in self.additional_kwargs and REASONING in other.additional_kwargs:
            extras[REASONING] = self.additional_kwargs[REASONING] + extras[REASONING]
        return replace(
            self,
            content=self.content + other.content,
            additional_kwargs=extras,
            response_metadata={**self.response_metadata, **other.response_metadata},
            tool_calls=self.tool_calls + other.tool_calls,
            invalid_tool_calls=self.invalid_tool_calls + other.invalid_tool_calls,
            usage_metadata=other.usage_metadata or self.usage_metadata,
        )

    def __radd__(self, other: object) -> "AIMessageChunk":
        """Lets `sum(chunks)` work."""
        return self if other in (0, None) else NotImplemented


class StreamPreview:
    """The part of an arriving reply that is safe to show.

    It stops at anything doubtful: a stray tag, a call written as text, the key. The rest goes out
    in the last chunk, once the whole reply has been read.
    """

    def __init__(self, tags: Tags, hidden: Sequence[str], closing_tag: str | None) -> None:
        """`hidden` are keys and stop sequences. `closing_tag` is given if this server's replies
        begin in the middle of their thoughts."""
        self._tags = tags
        self._thoughts = _HoldBack(*tags.values(), *hidden)
        self._answer = _HoldBack(*tags, *tags.values(), *CALL_MARKERS, *CHANNEL_MARKERS, *hidden)
        self._start: str | None = ""  # the text so far, while it may become an opening tag
        self._closing_tag = closing_tag  # set while the text is thoughts
        self._after_thoughts = False  # the space before the answer is still to be dropped

    def feed(self, reasoning: str, text: str) -> tuple[str, str]:
        """Take what has just arrived, and return the reasoning and the content to show now."""
        if self._start is not None:
            text = self._without_opening_tag(self._start + text)
        if self._closing_tag:
            reasoning, text = reasoning + text, ""
        reasoning = self._thoughts.feed(reasoning)
        if self._closing_tag and self._thoughts.held.startswith(self._closing_tag):
            text = self._thoughts.held.removeprefix(self._closing_tag)
            self._closing_tag, self._after_thoughts = None, True
        if self._after_thoughts:
            text = text.lstrip()
            self._after_thoughts = not text
        return reasoning, self._answer.feed(text)

    def last_chunk(self, reply: AIMessage) -> AIMessageChunk:
        """What must be added to the chunks so far to make `reply`."""
        text, thoughts = "".join(self._answer.passed), "".join(self._thoughts.passed)
        chunk, reasoning = AIMessageChunk(**vars(reply)), reply.additional_kwargs.get(REASONING, "")
        if not (reply.content.startswith(text) and reasoning.startswith(thoughts)):
            return replace(chunk, replaces=True)
        rest = {REASONING: reasoning.removeprefix(thoughts)} if thoughts else {}
        chunk.content = reply.content.removeprefix(text)
        chunk.additional_kwargs = reply.additional_kwargs | rest
        return chunk

    def _without_opening_tag(self, text: str) -> str:
        """Hold the start of the text back until it is clear whether a tag opens it."""
        start = text.lstrip()
        if any(tag.startswith(start) for tag in self._tags) and len(text) < _LONGEST_WAIT_FOR_TAG:
            self._start = text
            return ""
        self._start = None
        if opening := opening_tag(start, self._tags):
            self._closing_tag = self._tags[opening]
        return start.removeprefix(opening or "") if self._closing_tag else text


class _HoldBack:
    """Lets text through up to the first of `stops`, holding back what may be the start of one."""

    def __init__(self, *stops: str) -> None:
        self.stops, self.initials = stops, {stop[0] for stop in stops}
        self.passed: list[str] = []
        self.held = ""

    def feed(self, piece: str) -> str:
        if not piece or self.held.startswith(self.stops):
            return ""
        text = self.held + piece
        end = len(text) - ("\ud800" <= text[-1] <= "\udbff")  # half of a surrogate pair
        for at in (at for at, character in enumerate(text) if character in self.initials):
            if any(stop.startswith(text[at : at + len(stop)]) for stop in self.stops):
                end = at
                break
        self.held = text[end:]
        self.passed.append(without_surrogates(text[:end]))
        return self.passed[-1]

"""Keeping <think> tags out of the content, in a whole reply and in one that is still arriving."""

from collections.abc import Sequence

from .tool_calls import TEXT_MARKERS
from .values import is_json, mend

OPEN, CLOSE = "<think>", "</think>"


def split_thinking(text: str) -> tuple[str, str]:
    """The leading thoughts, and the answer. Either tag may be missing."""
    thoughts, closed, answer = text.lstrip().partition(CLOSE)
    if thoughts.startswith(OPEN):
        return thoughts.removeprefix(OPEN), answer.lstrip()
    if closed and OPEN not in thoughts and not _is_quoted(text, thoughts):
        return thoughts, answer.lstrip()
    return "", text


def _is_quoted(text: str, before: str) -> bool:
    """Whether a lone closing tag is part of the answer: inside its JSON, or inside backticks."""
    return is_json(text) or before.count("`") % 2 == 1


class Gate:
    """Lets text through up to the first of `stops`, holding back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.stops = stops
        self.passed: list[str] = []
        self.held = ""
        self.shut = False
        self._initials = {stop[0] for stop in stops}

    def feed(self, piece: str) -> str:
        if self.shut or not piece:
            return ""
        text = self.held + piece
        end = len(text) - ("\ud800" <= text[-1] <= "\udbff")  # half of a surrogate pair
        if not self._initials.isdisjoint(text):
            found = [at for stop in self.stops if (at := text.find(stop)) >= 0]
            self.shut = bool(found)
            end = min(found) if found else min(end, self._possible_start(text))
        self.held = text[end:]
        self.passed.append(mend(text[:end]))
        return self.passed[-1]

    def _possible_start(self, text: str) -> int:
        for start in range(max(0, len(text) - max(map(len, self.stops))), len(text)):
            if text[start] in self._initials and any(
                s.startswith(text[start:]) for s in self.stops
            ):
                return start
        return len(text)


class Preview:
    """The part of an arriving reply that is safe to show.

    It stops at anything doubtful: a stray tag, a call written as text, the key. The rest goes out
    in the last chunk, once the whole reply has been read.
    """

    def __init__(self, secrets: Sequence[str], starts_in_thought: bool) -> None:
        self.thoughts = Gate([CLOSE, *secrets])
        self.answer = Gate([CLOSE, *TEXT_MARKERS, *secrets])
        self._opening: str | None = ""  # the text so far, while it may be the opening tag
        self._thinking = starts_in_thought
        self._trim = False

    def feed(self, reasoning: str, text: str) -> tuple[str, str]:
        """The reasoning and the content to show now."""
        if self._opening is not None:
            text = self._open(self._opening + text)
        if self._thinking:
            reasoning, text = reasoning + text, ""
        reasoning = self.thoughts.feed(reasoning)
        if self._thinking and self.thoughts.held.startswith(CLOSE):
            self._thinking, self._trim = False, True
            text = self.thoughts.held.removeprefix(CLOSE)
        if self._trim:
            text = text.lstrip()
            self._trim = not text
        return reasoning, self.answer.feed(text)

    def _open(self, text: str) -> str:
        start = text.lstrip()
        if OPEN.startswith(start) and len(text) < 1000:
            self._opening = text
            return ""
        self._opening = None
        self._thinking |= start.startswith(OPEN)
        return start.removeprefix(OPEN) if self._thinking else text

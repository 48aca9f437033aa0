"""What becomes of a trial's output: it is bounded, cleared of secrets, and logged as it comes."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...engine.plain import without_surrogates
from .child import plain
from .outcome import MAX_OBSERVATION_CHARS, MAX_OBSERVATIONS, Outcome
from .redaction import unfinished_secret, without_secrets

DROPPED = "[earlier output was dropped]"
MAX_OUTPUT_CHARS = 1_000_000  # of each stream; the end is kept, because the result comes last
MAX_LOG_CHARS = 3 * MAX_OUTPUT_CHARS
_MAX_BRACKETS = 50  # an observation with more is kept as text, since it may be nested too deeply
_MAX_NAME_CHARS = 100


class TextTail:
    """The end of a stream of text."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._length = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        if self._length > 2 * MAX_OUTPUT_CHARS:
            self._pieces = ["".join(self._pieces)[-MAX_OUTPUT_CHARS - 1 :]]
            self._length = MAX_OUTPUT_CHARS + 1

    def text(self, rescued: Sequence[str] = ()) -> str:
        """The text. If its start was dropped, the `rescued` lines stand in for that."""
        text = "".join(self._pieces)[-MAX_OUTPUT_CHARS:]
        if self._length <= MAX_OUTPUT_CHARS:
            return text
        whole_lines = text.partition("\n")[2]
        return "\n".join([*filter(None, rescued), DROPPED, whole_lines or text])


class Lines:
    """Turns the pieces of a stream into whole lines. An endless line is broken at a space."""

    def __init__(self, on_line: Callable[[str], None], longest: int = MAX_OUTPUT_CHARS) -> None:
        self._on_line, self._longest = on_line, longest
        self._unfinished = ""

    def add(self, text: str) -> None:
        *lines, rest = text.split("\n")
        if lines:
            lines[0], self._unfinished = self._unfinished + lines[0], ""
        self._unfinished += rest
        if len(self._unfinished) > self._longest:
            start, _, end = self._unfinished.rpartition("\r" if "\r" in rest else " ")
            lines, self._unfinished = [*lines, start], end[-self._longest // 2 :]
        for line in lines:
            self._on_line(line.removesuffix("\r"))

    def finish(self) -> None:
        """The stream has ended, perhaps in the middle of a line."""
        self.add("\n")


class LiveLog:
    """A file that follows a running trial. A trial goes on even if it cannot be written."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._tail = TextTail()
        self._written = 0
        self._held_back = ""

    def add(self, text: str) -> None:
        if self._path is None:
            return
        text = without_secrets(self._held_back + text)
        safe = len(text) - unfinished_secret(text)
        text, self._held_back = text[:safe], text[safe:]
        self._tail.add(text)
        self._written += len(text)
        mode = "ab"
        if self._written > MAX_LOG_CHARS:  # start again from the tail, to spare the disk
            text, mode = self._tail.text(), "wb"
            self._written = len(text)
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open(self._path, mode) as file:
                file.write(text.encode())


def fit_for_storing(outcome: Outcome) -> Outcome:
    """Remove secrets, and move what is too long for the journal to the log."""
    log = outcome.log
    observations: dict[str, Any] = {}
    for position, (name, value) in enumerate(reversed(outcome.observations.items())):
        try:
            value = plain(value)
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        except RecursionError:
            value = text = "(nested too deeply)"
        if position >= MAX_OBSERVATIONS or len(text) > MAX_OBSERVATION_CHARS:
            log += "" if text in outcome.log else f"{name}: {text}\n"
        if position < MAX_OBSERVATIONS:
            short = _storable(text, MAX_OBSERVATION_CHARS)
            is_deep = text.count("[") + text.count("{") > _MAX_BRACKETS
            intact = short == text and not (is_deep or re.search("NaN|Infinity", text))
            observations[_storable(str(name), _MAX_NAME_CHARS)] = value if intact else short
    return replace(
        outcome,
        metrics=plain(outcome.metrics),  # a user's own runner may give NumPy's numbers
        observations=dict(reversed(observations.items())),
        log=_storable(log, MAX_LOG_CHARS),
        lines={
            name: _storable(line, MAX_OBSERVATION_CHARS) for name, line in outcome.lines.items()
        },
        error=_storable(" ".join(without_secrets(outcome.error).split()), MAX_OBSERVATION_CHARS),
        output={name: _storable(text, MAX_LOG_CHARS) for name, text in outcome.output.items()},
    )


def _storable(text: str, limit: int) -> str:
    text = without_surrogates(without_secrets(text))  # as from a file's odd name
    return text if len(text) <= limit else text[: limit - 1] + "…"

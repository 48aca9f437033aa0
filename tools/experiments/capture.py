"""What becomes of a trial's output: it is bounded, cleared of our keys, and logged as it comes."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...engine.plain import without_surrogates
from .child import plain
from .outcome import MAX_OBSERVATION_CHARS, MAX_OBSERVATIONS, Outcome

KEY_VARIABLES = ("STEPLOOP_API_KEY", "OPENAI_API_KEY")
MAX_OUTPUT_CHARS = 1_000_000  # of each stream; the end is kept, because the result comes last
MAX_LOG_CHARS = 3 * MAX_OUTPUT_CHARS
_MIN_KEY_CHARS = 8  # local servers take dummy keys such as "none", which are ordinary words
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

    def text(self) -> str:
        text = "".join(self._pieces)[-MAX_OUTPUT_CHARS:]
        if self._length <= MAX_OUTPUT_CHARS:
            return text
        whole_lines = text.partition("\n")[2]
        return f"[earlier output was dropped]\n{whole_lines or text}"


class Lines:
    """Turns the pieces of a stream into whole lines. Of an endless line it keeps the end."""

    def __init__(self, on_line: Callable[[str], None], longest: int = MAX_OUTPUT_CHARS) -> None:
        self._on_line, self._longest = on_line, longest
        self._unfinished = ""

    def add(self, text: str) -> None:
        *lines, rest = text.split("\n")
        if lines:
            lines[0], self._unfinished = self._unfinished + lines[0], ""
        self._unfinished = (self._unfinished + rest)[-self._longest :]
        for line in lines:
            self._on_line(line.removesuffix("\r"))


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
        text = without_keys(self._held_back + text)
        safe = len(text) - _length_of_key_start(text)  # the rest of a key may be still to come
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
    """Remove our keys, and move what is too long for the journal to the log."""
    log = outcome.log
    observations: dict[str, Any] = {}
    for position, (name, value) in enumerate(reversed(outcome.observations.items())):
        value = plain(value)
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if position >= MAX_OBSERVATIONS or len(text) > MAX_OBSERVATION_CHARS:
            log += "" if text in outcome.log else f"{name}: {text}\n"
        if position < MAX_OBSERVATIONS:
            short = _storable(text, MAX_OBSERVATION_CHARS)
            intact = short == text and not re.search("NaN|Infinity", text)
            observations[_storable(str(name), _MAX_NAME_CHARS)] = value if intact else short
    return replace(
        outcome,
        metrics=plain(outcome.metrics),  # a user's own runner may give NumPy's numbers
        observations=dict(reversed(observations.items())),
        log=_storable(log, MAX_LOG_CHARS),
        lines={
            name: _storable(line, MAX_OBSERVATION_CHARS) for name, line in outcome.lines.items()
        },
        warning=_storable(outcome.warning, MAX_OBSERVATION_CHARS),
        error=_storable(" ".join(outcome.error.split()), MAX_OBSERVATION_CHARS),
    )


def without_keys(text: str) -> str:
    for variable, key in _keys().items():
        text = text.replace(key, f"[{variable}]")
    return text


def _keys() -> dict[str, str]:
    values = {variable: os.environ.get(variable, "").strip() for variable in KEY_VARIABLES}
    return {variable: key for variable, key in values.items() if len(key) >= _MIN_KEY_CHARS}


def _length_of_key_start(text: str) -> int:
    """How many characters at the end of the text could be the start of a key."""
    starts = (key[:length] for key in _keys().values() for length in range(1, len(key)))
    return max((len(start) for start in starts if text.endswith(start)), default=0)


def _storable(text: str, limit: int) -> str:
    text = without_surrogates(without_keys(text))  # as from a file's odd name
    return text if len(text) <= limit else text[: limit - 1] + "…"

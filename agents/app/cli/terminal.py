"""What a command prints, and where: data on stdout, and all else on stderr."""

import io
import json
import os
import stat
import sys
from contextlib import suppress
from typing import Any, TextIO

# A model or a tool must not be able to send escape sequences to the terminal.
_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_CONTROLS)


def show(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, flush=True)


def say(text: str) -> None:
    """Progress and advice go to stderr, so that stdout holds only data."""
    try:
        print(printable(text), file=sys.stderr, flush=True)
    except OSError:  # a closed pipe or terminal, or a full disk, is no reason to stop the work
        discard(sys.stderr)


def width_of(terminal: TextIO) -> int:
    """One less than its columns, as some terminals wrap a line that fills the last."""
    with suppress(OSError):
        return (os.get_terminal_size(terminal.fileno()).columns or 80) - 1
    return 79


def discard(stream: TextIO) -> None:
    """Send the rest nowhere, so that a closed pipe does not fail again when Python exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def print_csv(text: str) -> None:
    """UTF-8 whatever the locale. A file gets the mark that Excel needs to show more than ASCII."""
    if sys.stdout.isatty() or not isinstance(sys.stdout, io.TextIOWrapper):
        show(text, end="")
        return
    marked = not text.isascii() and _stdout_is_empty_file()
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stdout.write("\ufeff" * marked + text)


def _stdout_is_empty_file() -> bool:
    try:
        status = os.fstat(sys.stdout.fileno())
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == 0

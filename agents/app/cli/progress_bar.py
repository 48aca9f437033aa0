"""At a terminal, keep a bar with the time left below the lines of a run's progress."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast

from ...campaign.phrases import duration
from ...campaign.progress import Progress, ProgressLine
from ...layout import cut
from .common import printable, say, width_of

BAR_CELLS = 20


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A function for `optimize` to report to. A file or a pipe gets whole lines, and no bar."""
    if not sys.stderr.isatty():
        yield say
        return
    bar = ProgressBar(sys.stderr)
    with redirect_stderr(cast(TextIO, bar)):
        try:
            yield bar.report
        finally:
            bar.draw("")


class ProgressBar:
    """It stands in for stderr, so that a warning or a question first wipes the bar off its line."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._bar, self._shown = "", ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)

    def write(self, text: str) -> int:
        self.draw("")
        return self._terminal.write(text)

    def report(self, line: str) -> None:
        if isinstance(line, ProgressLine):
            self._bar, shown = self._bar_for(line), cut(line.news, width_of(self._terminal))
            line = shown if len(shown) > line.essential else line.news
        say(line)
        self.draw(cut(printable(self._bar), width_of(self._terminal)))

    def draw(self, text: str) -> None:
        """Put this text in the place of the bar."""
        if text or self._shown:
            with suppress(OSError):
                blank = " " * len(self._shown)
                print(f"\r{blank}\r{text}", end="", file=self._terminal, flush=True)
        self._shown = text

    def _bar_for(self, line: ProgressLine) -> str:
        full, empty = "█░" if self._terminal.encoding.lower() == "utf-8" else "#-"
        bar = (full * (BAR_CELLS * line.done // line.total)).ljust(BAR_CELLS, empty)[:BAR_CELLS]
        left = [f"about {duration(max(line.seconds_left, 1))} left"] if line.seconds_left else []
        return " | ".join([f"{bar} {line.done}/{line.total}", *left, *line.standing])

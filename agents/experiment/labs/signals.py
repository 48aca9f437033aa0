"""Turn a scheduler's SIGTERM, or a hang-up, into an orderly end, like that of Ctrl-C."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Shutdown(KeyboardInterrupt):
    """Raised in the main thread. As with Ctrl-C, no experiment takes it for its own failure."""


@contextmanager
def orderly_shutdown() -> Iterator[None]:
    """On a signal, unwind the block so that it can end its trials, and then die of that signal.

    A signal that the program handles itself, or ignores as under `nohup`, is left alone.
    """
    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # only the main thread may set a handler
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    owner = os.getpid()
    received: list[int] = []

    def on_signal(number: int, frame: FrameType | None) -> None:
        if os.getpid() != owner:  # a forked worker has inherited the handler
            _die_of(number)
        elif not received:  # a second signal must not cut the tidying short
            received.append(number)
            raise Shutdown(signal.Signals(number).name)

    for number in numbers:
        signal.signal(number, on_signal)
    try:
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is on_signal:
                signal.signal(number, signal.SIG_DFL)
        if received:
            _die_of(received[0])


def _die_of(number: int) -> None:
    """So that whoever started us sees the signal as the cause."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # the first process of a container is immune to its own signals

"""Turn a scheduler's SIGTERM, or a hang-up, into an orderly end, like that of Ctrl-C.

Its SIGUSR1, a warning that the job's time is nearly up, is only noted, for the trials.
"""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ....tools.experiments.process import scheduler_warnings

_received: list[int] = []  # the signal that is shutting this process down, once one has come


class Shutdown(KeyboardInterrupt):
    """Raised in the main thread. Like Ctrl-C, it is never taken for a failed trial."""


@contextmanager
def orderly_shutdown() -> Iterator[None]:
    """On a signal, unwind the block so that it can end its trials, and then die of that signal.

    A signal that the program handles itself, or ignores as under `nohup`, is left alone.
    """
    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGUSR1")]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # only the main thread may set a handler
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    owner = os.getpid()

    def on_signal(number: int, frame: FrameType | None) -> None:
        if signal.Signals(number).name == "SIGUSR1":
            scheduler_warnings.append(time.monotonic())
        elif os.getpid() != owner:  # a forked worker has inherited the handler
            _die_of(number)
        elif not _received:  # a second signal must not cut the tidying short
            _received.append(number)
            check_for_shutdown()

    for number in numbers:
        signal.signal(number, on_signal)
    try:
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is on_signal:
                signal.signal(number, signal.SIG_DFL)
        if numbers and _received:
            _die_of(_received.pop())


def check_for_shutdown() -> None:
    """Raise Shutdown if a signal has come, in case it was swallowed the first time.

    Python ignores what is raised while a `__del__` runs, and scikit-learn answers a
    KeyboardInterrupt by returning a half-trained model.
    """
    if _received:
        raise Shutdown(signal.Signals(_received[0]).name)


def _die_of(number: int) -> None:
    """End the process by this signal, so that its parent sees the cause."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # the first process of a container is immune to its own signals

"""Start a program, pass on its output as it comes, and end it with all its descendants."""

import codecs
import marshal
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from queue import Empty, Queue
from typing import IO, Any, NamedTuple

from ..sandbox import Sandbox
from .capture import TextTail

GRACE_SECONDS = 2.0  # between asking a program to end and killing it
_POLL_SECONDS = 0.05
_WARNING_LAG_SECONDS = 0.5  # in which a scheduler that warns every process reaches the program too

scheduler_warnings: list[float] = []  # the time of each SIGUSR1, which running programs then get


class Process:
    """A running program. Always finish with `end`.

    Threads wait for its output and its exit, and queue what happened. `wait` and `end` act on the
    queue, so the callbacks run in the caller's thread.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        sandbox: Sandbox | None,
        on_stdout: Sequence[Callable[[str], None]],
        on_stderr: Sequence[Callable[[str], None]],
    ) -> None:
        self.exit_status: int | None = None  # negative for a signal
        self.signalled = False  # whether someone else signalled its whole group or job
        self.start_error = ""
        self._warnings_seen = len(scheduler_warnings)
        with ExitStack() as held:
            launcher, rulesets = held.enter_context(sandbox.enforced()) if sandbox else ([], [])
            self._tree = _ProcessTree([*launcher, *arguments], folder, environment, rulesets)
        self._events: Queue[Callable[[], None]] = Queue(maxsize=1000)  # a flood has to wait
        self._open_pipes, self._has_exited, self._is_gone = 2, False, False
        _in_thread(self._read, self._tree.popen.stdout, on_stdout)
        _in_thread(self._read, self._tree.popen.stderr, on_stderr)
        _in_thread(self._watch)

    def send(self, text: str, last: bool = False) -> None:
        """Write to its stdin, without waiting for it to read. With `last`, close that too."""
        _in_thread(self._write, self._tree.popen.stdin, text.encode(), last)

    def wait(self, timeout: float | None, stop_waiting: Callable[[], bool]) -> bool:
        """Wait until it exits or `stop_waiting()` is true. Returns False if time ran out first."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.exit_status is None and not stop_waiting():
            # Its output may still be in the queue, and the time to read that is ours.
            if time.monotonic() > deadline and not self._has_exited:
                return False
            self._pass_on_warning()
            self._poll()
        return True

    def end(self, grace: float) -> None:
        """Ask whatever still runs to end, kill it after `grace` seconds, and take its output."""
        try:
            self._tree.ask_to_end(grace)
            while not self._is_gone:
                self._poll()
            # A daemon that got away may hold the pipes open for ever.
            deadline = time.monotonic() + GRACE_SECONDS
            while self._open_pipes and time.monotonic() < deadline:
                self._poll()
        finally:
            self._tree.close()  # which kills at once, if a second Ctrl-C cut the wait short

    def _pass_on_warning(self) -> None:
        new = scheduler_warnings[self._warnings_seen :]
        if new and time.monotonic() > new[0] + _WARNING_LAG_SECONDS:
            self._warnings_seen += len(new)
            self._tree.warn()

    def _poll(self) -> None:
        """Act on the next thing that happens, if that is soon."""
        with suppress(Empty):
            self._events.get(timeout=_POLL_SECONDS)()

    def _read(self, pipe: IO[bytes], callbacks: Sequence[Callable[[str], None]]) -> None:
        def pass_on(text: str) -> None:
            for callback in callbacks:
                callback(text)

        with pipe:
            for text in codecs.iterdecode(iter(partial(pipe.read, 65536), b""), "utf-8", "replace"):
                self._events.put(partial(pass_on, text))
        self._events.put(lambda: setattr(self, "_open_pipes", self._open_pipes - 1))

    def _write(self, pipe: IO[bytes], data: bytes, last: bool) -> None:
        with suppress(OSError, ValueError):  # it need not read, and may have ended
            while data:
                data = data[pipe.write(data) :]
            if last:
                pipe.close()

    def _watch(self) -> None:
        status, self.signalled, self.start_error = self._tree.wait_for_exit()
        self._has_exited = True
        self._events.put(lambda: setattr(self, "exit_status", status))
        self._tree.wait_until_gone()
        self._is_gone = True
        self._events.put(lambda: None)  # so that `_poll` returns at once


class Finished(NamedTuple):
    exit_status: int | None  # None if we ended it; negative for a signal
    stdout: str
    stderr: str


def run_process(
    arguments: Sequence[str],
    *,
    folder: Path,
    environment: Mapping[str, str],
    timeout: float | None,
    sandbox: Sandbox | None,
) -> Finished:
    """Run a program to its end, for a caller who needs only the end of its output."""
    stdout, stderr = TextTail(), TextTail()
    process = Process(arguments, folder, environment, sandbox, [stdout.add], [stderr.add])
    try:
        process.send("", last=True)
        process.wait(timeout, lambda: False)
        exit_status = process.exit_status
    finally:
        process.end(GRACE_SECONDS)
    if process.start_error:
        raise OSError(f"{arguments[0]} did not start: {process.start_error}")
    return Finished(exit_status, stdout.text(), stderr.text())


def _in_thread(function: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


if sys.platform != "win32":

    class _ProcessTree:
        """A program and its descendants, under `supervisor.py`."""

        def __init__(
            self, command: Sequence[str], folder: Path, env: Mapping[str, str], rulesets: list[int]
        ) -> None:
            self._channel, theirs = socket.socketpair()
            self._channel.settimeout(None)  # whatever default the host program has set
            theirs.settimeout(None)
            script = Path(__file__).with_name("supervisor.py")
            handed_over = [theirs.fileno(), *rulesets]
            with theirs:
                # In a group of its own, the program misses the terminal's Ctrl-C, which would
                # look like a failure.
                self.popen = subprocess.Popen(
                    [sys.executable, "-I", "-S", script, *map(str, handed_over)],
                    cwd=folder,
                    env=env,
                    pass_fds=handed_over,
                    process_group=0,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                )
            self._messages = self._channel.makefile(encoding="utf-8")
            request = ([*map(str, command)], dict(env), GRACE_SECONDS)
            with suppress(OSError):  # a shutdown has killed it already, as `wait_for_exit` will see
                self._channel.sendall(marshal.dumps(request))
            self._next_line()  # "ready": only now may a grace time follow the request

        def wait_for_exit(self) -> tuple[int, bool, str]:
            """The exit status, whether the supervisor was signalled, and why it did not start."""
            word, _, rest = self._next_line().partition(" ")
            if word == "exit":
                status, signalled = rest.split()
                return int(status), signalled == "True", ""
            if word == "error":
                return 127, False, rest
            return -signal.SIGKILL, True, ""  # the supervisor itself was killed

        def warn(self) -> None:
            with suppress(OSError):
                self._channel.sendall(b"!")

        def ask_to_end(self, grace: float) -> None:
            with suppress(OSError):  # it has ended already
                self._channel.sendall(f"{grace}".encode())

        def wait_until_gone(self) -> None:
            with self._messages:
                while self._next_line():
                    pass
            # In case the supervisor was killed. Until it is waited for, its id cannot be reused.
            with suppress(OSError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()

        def close(self) -> None:
            assert self.popen.stdin
            self.popen.stdin.close()
            with suppress(OSError), self._channel:
                self._channel.shutdown(socket.SHUT_WR)

        def _next_line(self) -> str:
            try:
                return self._messages.readline().strip()
            except OSError:
                return ""

else:
    from .windows import ProcessTree as _ProcessTree

"""Run one program with a time limit and bounded output, and leave none of its processes behind."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

MAX_OUTPUT_BYTES = 1_000_000  # of each stream; the end is kept, because the result comes last
GRACE_SECONDS = 2.0  # between asking a program to end and killing it
_POLL_SECONDS = 0.05

# A guard blocks on a pipe that only we hold. The pipe closes however we end, kill -9 included,
# and the guard then kills the experiment.
_POSIX_GUARD = """
import os, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
os.read(0, 1)
os.killpg(0, signal.SIGKILL)
"""
_WINDOWS_GUARD = """
import os, subprocess, sys
os.read(0, 1)
subprocess.run(["taskkill", "/F", "/T", "/PID", sys.argv[1]], capture_output=True)
"""


@dataclass(frozen=True)
class Finished:
    exit_status: int | None  # None after a time-out; negative for a signal
    stdout: str
    stderr: str


def run_process(
    arguments: Sequence[str],
    *,
    stdin: str,
    folder: Path,
    environment: Mapping[str, str],
    timeout: float | None,
    stopped: Callable[[], bool],
) -> Finished:
    """Raises OSError if it cannot start, and CancelledError once `stopped()` is true."""
    with tempfile.TemporaryFile() as input_file:  # unlike a pipe, it never blocks the writer
        input_file.write(stdin.encode("utf-8"))
        input_file.seek(0)
        pipes = {"stdin": input_file, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with _guarded(arguments, cwd=folder, env=environment, bufsize=0, **pipes) as process:
            assert process.stdout and process.stderr
            stdout, stderr = _Tail(process.stdout), _Tail(process.stderr)
            exit_status = _wait(process, timeout, stopped)
    return Finished(exit_status, stdout.text(), stderr.text())


def _wait(
    process: "subprocess.Popen[bytes]", timeout: float | None, stopped: Callable[[], bool]
) -> int | None:
    started = time.monotonic()
    while not stopped():
        with suppress(subprocess.TimeoutExpired):
            return process.wait(_POLL_SECONDS)
        if timeout is not None and time.monotonic() - started > timeout:
            return None
    raise CancelledError("The experiment was stopped.")


def _start_guard(code: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", code, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **options,
    )


if sys.platform == "win32":

    @contextmanager
    def _guarded(arguments: Sequence[str], **options: Any) -> "Iterator[subprocess.Popen[bytes]]":
        own_group = subprocess.CREATE_NEW_PROCESS_GROUP
        process = subprocess.Popen(arguments, creationflags=own_group, **options)
        with _start_guard(_WINDOWS_GUARD, str(process.pid), creationflags=own_group):
            yield process
        process.wait()

else:

    @contextmanager
    def _guarded(arguments: Sequence[str], **options: Any) -> "Iterator[subprocess.Popen[bytes]]":
        # The guard leads the process group, so the experiment is never without it. In a group of
        # its own the experiment misses the terminal's Ctrl-C, which would look like a failure.
        with _start_guard(_POSIX_GUARD, process_group=0) as guard:
            process = subprocess.Popen(arguments, process_group=guard.pid, **options)
            try:
                yield process
            finally:
                with suppress(OSError, subprocess.TimeoutExpired):
                    os.killpg(guard.pid, signal.SIGTERM)
                    process.wait(GRACE_SECONDS)
                with suppress(OSError):  # the group may be empty by now
                    os.killpg(guard.pid, signal.SIGKILL)
                process.kill()  # in case it left the group
                process.wait()


class _Tail:
    """Drains a pipe on a thread, and keeps its last bytes."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._kept = bytearray()
        self._dropped = 0
        self._thread = threading.Thread(target=self._drain, args=(pipe,), daemon=True)
        self._thread.start()

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(65536):
                self._kept += chunk
                excess = max(len(self._kept) - MAX_OUTPUT_BYTES, 0)
                del self._kept[:excess]
                self._dropped += excess

    def text(self) -> str:
        self._thread.join(GRACE_SECONDS)  # a daemon that left the group may hold the pipe open
        text = bytes(self._kept).decode("utf-8", "replace")
        if not self._dropped:
            return text
        whole_lines = text.partition("\n")[2]
        return f"[earlier output was dropped]\n{whole_lines or text}"

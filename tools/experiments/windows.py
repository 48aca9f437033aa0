"""A program and its descendants on Windows, where a job object does the work of `supervisor.py`.

All that the program starts is in its job. Windows ends the job when its last handle is closed, so
nothing outlives steploop, however that ends.
"""

import ctypes
import os
import re
import shutil
import struct
import subprocess
import sys
import time
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

assert sys.platform == "win32"  # which also tells a type checker to skip the rest elsewhere

_CREATE_SUSPENDED, _KILL_ON_JOB_CLOSE = 0x4, 0x2000
_ACCOUNTING, _LIMITS = 1, 9  # two kinds of information about a job
_PATIENCE_SECONDS = 5  # for a killed process that is stuck in a driver


class ProcessTree:
    """As the one in process.py. Windows has no SIGTERM, so there is no grace time."""

    def __init__(
        self, arguments: Sequence[str], folder: Path, env: Mapping[str, str], rulesets: list[int]
    ) -> None:
        command = _command(arguments, folder, env)
        self._job = ctypes.c_void_p(_call("CreateJobObjectW", None, None))
        weakref.finalize(self, _call, "CloseHandle", self._job)
        limits = struct.pack("2qI2NIN2I6Q4N", 0, 0, _KILL_ON_JOB_CLOSE, *[0] * 16)
        _call("SetInformationJobObject", self._job, _LIMITS, limits, len(limits))
        self.popen = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=folder,
            env=env,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # It must start nothing before it is in the job, and miss the terminal's Ctrl-C.
            creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP,
        )
        process = ctypes.c_void_p(self.popen._handle)  # type: ignore[attr-defined]
        try:
            _call("AssignProcessToJobObject", self._job, process)
        except OSError:
            self.popen.kill()
            raise
        ctypes.WinDLL("ntdll").NtResumeProcess(process)

    def wait_for_exit(self) -> tuple[int, bool, str]:
        return self.popen.wait(), False, ""

    def warn(self) -> None:
        """Windows has no SIGUSR1."""

    def ask_to_end(self, grace: float) -> None:
        _call("TerminateJobObject", self._job, 1)

    def wait_until_gone(self) -> None:
        """End what the program has left behind. Until that is gone, it keeps its files locked."""
        self.ask_to_end(0)
        deadline, counts = time.monotonic() + _PATIENCE_SECONDS, (ctypes.c_uint32 * 12)()
        while time.monotonic() < deadline:
            _call("QueryInformationJobObject", self._job, _ACCOUNTING, counts, 48, None)
            if not counts[10]:  # ActiveProcesses
                break
            time.sleep(0.01)

    def close(self) -> None:
        assert self.popen.stdin
        self.ask_to_end(0)
        self.popen.stdin.close()


def _command(arguments: Sequence[str], folder: Path, env: Mapping[str, str]) -> list[str] | str:
    """The arguments with the program's whole path, or for a batch file, a line for cmd.exe.

    Left to itself, Windows looks beside the running Python before the PATH, and only for an .exe.
    """
    name, *rest = map(str, arguments)
    program = str(folder / name) if os.path.dirname(name) else name
    if found := shutil.which(program, path=os.pathsep.join(os.get_exec_path(env))):
        program = os.path.abspath(found)
    if not program.lower().endswith((".bat", ".cmd")):
        return [program, *rest]
    return " ".join(map(_for_cmd, [program, *rest]))


def _for_cmd(argument: str) -> str:
    """An argument that cmd.exe takes as plain text. For a few characters there is no safe way."""
    if unsafe := re.search(r'["%\r\n]', argument):
        raise ValueError(
            f"a .cmd or .bat file cannot be given {unsafe[0]!r} in an argument, as cmd.exe would "
            "act on it. Name the program that the file starts"
        )
    if re.fullmatch(r"[\w.:+\\/-]+", argument):
        return argument
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", argument) + '"'  # or \ would escape the quote


def _call(name: str, *arguments: Any) -> int:
    """Call a function of kernel32. Each gives 0 if it fails, and else a handle or a true value."""
    function = ctypes.WinDLL("kernel32", use_last_error=True)[name]
    if not (result := function(*arguments)):  # a handle's value fits in an int
        raise ctypes.WinError(ctypes.get_last_error())
    return int(result)

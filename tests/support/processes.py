"""An experiment that never ends, and ways to watch its processes."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

# Starts a child, writes both process ids to the file `pids`, and sleeps.
SLEEPING_FAMILY = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(120)"])
with open("pids.new", "w", encoding="utf-8") as file:
    print(os.getpid(), child.pid, file=file)
os.rename("pids.new", "pids")
time.sleep(120)
"""


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def started_pids(folder):
    wait_until((folder / "pids").exists)
    return [int(pid) for pid in (folder / "pids").read_bytes().split()]


def is_running(pid):
    """A zombie, which only waits for its parent to notice, is not running."""
    if os.name == "nt":
        kernel32, synchronize = ctypes.WinDLL("kernel32"), 0x100000
        if not (handle := kernel32.OpenProcess(synchronize, False, pid)):
            return False
        has_ended = kernel32.WaitForSingleObject(handle, 0) == 0
        kernel32.CloseHandle(handle)
        return not has_ended
    if not os.path.isdir("/proc"):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return state.strip()[:1] not in (b"", b"Z")
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False

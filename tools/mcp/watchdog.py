"""A script that runs an MCP server, and ends it and its children when steploop ends.

    python watchdog.py STEPLOOP_PID COMMAND…

The SDK stops a server when we leave the `with` block, but can do nothing after a `kill -9`. It
starts this script as the leader of a new process group, which the server then joins.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

assert sys.platform != "win32"  # which also tells a type checker to skip the rest there

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2  # between asking the server to end and killing it


def main() -> None:
    parent, *command = sys.argv[1:]
    # A handler, because the server would inherit SIG_IGN.
    signal.signal(signal.SIGTERM, lambda *_: None)
    server = subprocess.Popen(command)
    # The pipes must close when the server closes them, so we keep no copy.
    os.close(0)
    os.close(1)
    try:
        while server.returncode is None and os.getppid() == int(parent):  # an orphan's changes
            with suppress(subprocess.TimeoutExpired):
                server.wait(_POLL_SECONDS)
        os.killpg(0, signal.SIGTERM)
        server.wait(_GRACE_SECONDS)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()

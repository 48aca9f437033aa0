"""A small file system that a test can fill. It exists only in a mount namespace of its own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


class SmallDisk:
    """Commands from `inside` see it at `mount_point`. The test itself sees it at `path`."""

    def __init__(self, mount_point, size):
        self.mount_point, self.size = mount_point, size

    def __enter__(self):
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            pytest.skip("needs Linux's unshare and nsenter")
        self.mount_point.mkdir()
        script = 'mount -t tmpfs -o size="$1" tmpfs "$2" && echo mounted && read -r line'
        self._keeper = subprocess.Popen(
            ["unshare", "-rm", "sh", "-c", script, "sh", self.size, self.mount_point],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._keeper.stdout.readline():
            self._keeper.communicate()
            pytest.skip("this system allows no mount namespace")
        self.path = Path(f"/proc/{self._keeper.pid}/root{self.mount_point}")
        return self

    def __exit__(self, *exception):
        self._keeper.communicate()

    def inside(self, command):
        enter = ["nsenter", f"--target={self._keeper.pid}", "--user", "--mount"]
        return [*enter, "--preserve-credentials", f"--wdns={os.getcwd()}", *command]

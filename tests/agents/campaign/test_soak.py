"""A parallel campaign with a model, through random outages, kills, signals and a full disk.

It takes a few minutes, so it runs on request: STEPLOOP_TEST_SOAK=SEED pytest -s THIS_FILE
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from steploop.agents.experiment import load_campaign
from support.campaigns import FIRST, STEPLOOP, environment
from support.disks import SmallDisk
from support.endpoint import Endpoint, Error
from support.processes import is_running, wait_until

SEED = os.environ.get("STEPLOOP_TEST_SOAK")
TRIALS, PARALLEL = 100, 3
BLOWS = ["outage", "rate limit", "SIGKILL", "SIGTERM", "SIGINT", "trials first", "full disk"]

# It holds its worker slot by a lock, starts a helper in another session, and notes its end.
SCRIPT = """
import fcntl, os, subprocess, sys, time
trial, x = os.environ["STEPLOOP_TRIAL"], float(sys.argv[1])
slot = open("worker-" + os.environ["STEPLOOP_WORKER"], "w")
fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
with open("started", "a") as file:
    print(os.getpid(), helper.pid, file=file)
for step in range(10):
    print("chatter " * 50)
    time.sleep(0.1)
print("y:", x * 2)
with open("finished", "a") as file:
    print(trial, file=file)
"""
SPEC = f"""
consult = "always"
[parameters]
x = {{ low = 0, high = 100 }}
[metrics]
y = {{ target = 77 }}
[experiment]
command = {json.dumps([sys.executable, "-S", "script.py", "{x}"])}
[budget]
trials = {TRIALS}
"""


def numbers(name):
    return [int(word) for word in Path(name).read_bytes().split()] if Path(name).exists() else []


class Night:
    """Deals the blows, and starts the run again whenever one has ended it."""

    def __init__(self, disk, rng):
        self.disk, self.rng = disk, rng
        self.error, self.down_until, self.answers = None, 0, 0
        self.run = None

    def answer(self, request):
        if time.monotonic() < self.down_until:
            return self.error
        self.answers += 1
        return FIRST

    def start(self, url):
        flags = ["--dir", "disk/campaign", "--parallel", str(PARALLEL), "--model", "any"]
        command = self.disk.inside([*STEPLOOP, "run", "spec.toml", *flags, "--base-url", url])
        answers = self.answers
        with open("progress", "ab") as progress:
            streams = {"stdout": progress, "stderr": progress}
            self.run = subprocess.Popen(command, env=environment(), **streams)
        wait_until(lambda: self.answers > answers + 1 or self.run.poll() is not None, 120)

    def deal(self, blow):
        if blow in ("outage", "rate limit"):
            self.error = Error(503 if blow == "outage" else 429)
            self.down_until = time.monotonic() + self.rng.uniform(1, 6)
            wait_until(lambda: time.monotonic() > self.down_until)
            assert self.run.poll() in (None, 0), "an outage ended the run"
        elif blow == "full disk":
            with suppress(OSError), open(self.disk.path / "filler", "wb", 0) as file:
                while True:
                    file.write(bytes(4096))
            with suppress(subprocess.TimeoutExpired):
                self.run.wait(5)
            (self.disk.path / "filler").unlink()
        else:
            if blow == "trials first":
                for pid in filter(is_running, numbers("started")[-2 * PARALLEL :]):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGTERM)
                time.sleep(0.1)
            self.run.send_signal(getattr(signal, blow, signal.SIGTERM))
            if blow == "SIGINT":  # Python itself loses a Ctrl-C that comes during a __del__
                with suppress(subprocess.TimeoutExpired):
                    self.run.wait(20)
                self.run.send_signal(signal.SIGINT)
            self.run.wait(60)


@pytest.mark.skipif(not SEED, reason="takes minutes: set STEPLOOP_TEST_SOAK to a seed")
def test_every_trial_is_recorded_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("script.py").write_text(SCRIPT, encoding="utf-8")
    Path("spec.toml").write_text(SPEC, encoding="utf-8")
    rng, dealt = Random(SEED), Counter()
    with SmallDisk(tmp_path / "disk", "16m") as disk:
        night = Night(disk, rng)
        with Endpoint(night.answer) as endpoint:
            try:
                night.start(endpoint.url)
                while night.run.poll() != 0:
                    assert dealt.total() < 200, "the campaign makes no headway"
                    if night.run.poll() is not None:
                        wait_until(lambda: not any(map(is_running, numbers("started")[-12:])))
                        night.start(endpoint.url)
                    time.sleep(rng.uniform(0, 2))
                    if night.run.poll() is None:  # each blow once, in a random order, and again
                        blow = min(rng.sample(BLOWS, len(BLOWS)), key=dealt.__getitem__)
                        dealt[blow] += 1
                        night.deal(blow)
            finally:
                night.run.kill()
                night.run.wait()
        trials = load_campaign(disk.path / "campaign").trials

    repeats = len(numbers("finished")) - TRIALS
    print(f"\n{dict(dealt)}; {len(numbers('started')) // 2} starts; {repeats} finished twice")
    assert [trial["trial"] for trial in trials] == list(range(1, TRIALS + 1))
    assert [trial["metrics"] for trial in trials] == [{"y": 2 * t["params"]["x"]} for t in trials]
    assert set(dealt) == set(BLOWS) and b"Traceback" not in Path("progress").read_bytes()
    # Only a trial that a blow catches between its last line and its exit is run a second time.
    assert repeats <= dealt.total() // 2

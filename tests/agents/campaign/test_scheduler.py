"""A campaign as a scheduler's job, and one whose trials are such jobs."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from steploop.agents import optimize
from steploop.agents.experiment import load_campaign
from steploop.tools.experiments import load_spec, make_runner
from support.campaigns import STEPLOOP, environment, line_spec
from support.processes import is_running, wait_until
from support.runners import run_trial

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals, as a Linux cluster does")

# Adds a line to `started`, does ON_WARNING at each SIGUSR1, and waits for the file `go`.
TRAINING = """
import os, signal, sys, time
if code := os.environ.get("ON_WARNING"):
    signal.signal(signal.SIGUSR1, lambda *_: exec(code))
with open("started", "a") as file:
    print(os.getpid(), os.getpgrp(), file=file)
while not os.path.exists("go"):
    time.sleep(0.02)
print("y: 1")
"""
SAVE = "with open('saved', 'a') as file: file.write('x')"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(TRAINING)
    Path("started").touch()
    Path("spec.toml").write_text(
        '[parameters]\nx = [1]\n[metrics]\ny = "maximize"\n[experiment]\n'
        f'command = ["sh", "-c", "{sys.executable} -S train.py; exit $?"]\n'
    )
    yield
    (tmp_path / "go").touch()


def starts():
    return [list(map(int, line.split())) for line in Path("started").read_text().splitlines()]


@pytest.mark.parametrize(
    ("on_warning", "warned", "saves", "attempts"),
    [
        (SAVE, "steploop", "x", 1),  # through a shell, which the signal would have killed
        (SAVE, "the trial too", "x", 1),  # and not a second time
        ("", "steploop", "", 1),
        ("", "the trial too", "", 2),
        (f"{SAVE}; sys.exit(1)", "steploop", "x", 2),
    ],
)
def test_a_warning_reaches_a_trial_once_and_fails_none(on_warning, warned, saves, attempts):
    Path("saved").touch()
    command, env = [*STEPLOOP, "run", "spec.toml"], environment() | {"ON_WARNING": on_warning}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as run:
        try:
            wait_until(starts)
            for pid in starts()[0] if warned == "the trial too" else ():
                os.kill(pid, signal.SIGUSR1)
            run.send_signal(signal.SIGUSR1)
            wait_until(lambda: (Path("saved").read_text(), len(starts())) == (saves, attempts))
            time.sleep(0.8)  # for one that should not come
        finally:
            Path("go").touch()
    assert (run.returncode, Path("saved").read_text(), len(starts())) == (0, saves, attempts)
    assert [trial["status"] for trial in load_campaign("steploop-spec").trials] == ["ok"]


@pytest.mark.parametrize(
    ("given", "used"),
    [
        (None, ["0", "1", "2"]),
        ("4,6,7", ["4", "6", "7"]),
        ("GPU-a, GPU-b", ["GPU-a", "GPU-b", "GPU-a"]),
        ("", ["", "", ""]),
    ],
)
def test_trials_keep_to_the_gpus_of_their_job(monkeypatch, given, used):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if given is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    experiment = {
        "command": ["sh", "-c", 'echo "<$CUDA_VISIBLE_DEVICES>$SLOT"; echo y: 1'],
        "env": {"CUDA_VISIBLE_DEVICES": "{worker}", "SLOT": "{worker}"},
    }
    runner = make_runner(load_spec(line_spec() | {"experiment": experiment}))
    for worker, gpu in enumerate(used):
        assert run_trial(runner, {"x": 1}, worker=worker).log.startswith(f"<{gpu}>{worker}\n")


@pytest.fixture
def executor():
    return pytest.importorskip("submitit").AutoExecutor("jobs", cluster="local")


def test_submitit_runs_trials_and_a_job_that_dies_is_a_failure(executor):
    def train(params, trial):
        return os._exit(1) if trial == 1 else params["x"]

    result = optimize(line_spec(2), train, executor=executor)
    assert [trial["status"] for trial in result.trials] == ["failed", "ok"]
    assert "its worker died" in result.trials[0]["error"]


def test_an_interrupted_campaign_ends_its_submitit_jobs(executor):
    def interrupt_the_second(trial):
        if trial["trial"] == 2:
            raise KeyboardInterrupt
        return True

    class Waiting:
        def submit(self, *arguments):
            job = executor.submit(*arguments)
            wait_until(starts)
            return job

    spec = line_spec(2) | {"experiment": {"command": [sys.executable, "-S", "train.py"]}}
    spec["start"] = [{"x": 1}]
    with pytest.raises(KeyboardInterrupt):
        optimize(spec, dir="d", executor=Waiting(), parallel=2, approve=interrupt_the_second)
    wait_until(lambda: not is_running(starts()[0][0]))
    assert [trial["status"] for trial in load_campaign("d").trials] == ["pending"]

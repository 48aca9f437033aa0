"""A campaign that is left alone: outages, shutdowns, a closed terminal and a full disk."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from steploop.agents import optimize
from steploop.agents.app.cli.main import main
from steploop.agents.campaign.folder import write_whole
from steploop.agents.campaign.labs.run_files import describe_run, liveness_of
from steploop.agents.campaign.phrases import duration
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import (
    AuthenticationError,
    ChatModel,
    ScriptedModel,
    ServerError,
    UnreachableError,
)
from steploop.tools.experiments import Outcome, Runner, load_spec, make_runner
from support.campaigns import FIRST, STEPLOOP, environment, hill, line_spec, scripted
from support.disks import SmallDisk
from support.endpoint import Endpoint, Error
from support.processes import is_running, wait_until
from support.runners import run_trial

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
FOLDER = Path("steploop-spec")

# Notes its start, and waits for the file `go`. ON_TERM says what it does about SIGTERM.
WAITING = """
import os, signal, sys, time
number = os.environ["STEPLOOP_TRIAL"]
def tidy(*_):
    time.sleep(0.3)
    open(f"{number}.tidied", "w").close()
    print(os.environ.get("LAST_WORDS", "y: -1"))
    sys.exit(int(os.environ["ON_TERM"]))
if "ON_TERM" in os.environ:
    signal.signal(signal.SIGTERM, tidy)
print("under way")
open(f"{os.getpid()}.pid", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
print("y:", number)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("steploop.agents.campaign.labs.outage.FIRST_PAUSE", 0.01)


@pytest.fixture
def start():
    """Starts `steploop run` on a script, and makes sure that it ends with the test."""
    started = []

    def start(script=WAITING, *flags, trials=2, env=None, **options):
        write_spec(script, trials)
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
        command = [*STEPLOOP, "run", "spec.toml", *flags]
        started.append(subprocess.Popen(command, env=environment() | (env or {}), **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def write_spec(script, trials):
    Path("script.py").write_text(script, encoding="utf-8")
    command = json.dumps([sys.executable, "-S", "script.py"])
    Path("spec.toml").write_text(
        '[parameters]\nx = { low = 0, high = 1 }\n[metrics]\ny = "maximize"\n'
        f"[experiment]\ncommand = {command}\n[budget]\ntrials = {trials}\n",
        encoding="utf-8",
    )


def running(count):
    wait_until(lambda: len(list(Path().glob("*.pid"))) >= count)
    return [int(path.stem) for path in Path().glob("*.pid")]


def statuses(folder=FOLDER):
    return [trial["status"] for trial in load_campaign(folder).trials]


def always_asking(trials, **budget):
    return line_spec(trials, **budget) | {"consult": "always"}


def test_an_outage_and_a_rate_limit_are_waited_out(caplog):
    limited = Error(429, "Slow down", headers={"Retry-After": "0.01"})
    down = [Error(404, "No such route"), *[Error(503, "Loading")] * 4]
    with Endpoint([limited, FIRST, *down, FIRST]) as endpoint:
        model = ChatModel("any", base_url=endpoint.url, max_retries=0)
        result = optimize(always_asking(3), hill, model)
    assert [trial["chosen_by"] for trial in result.trials] == ["model"] * 3
    assert caplog.text.count("Loading. Trying again in") == 4 and "is back" in caplog.text


def test_running_trials_are_recorded_during_an_outage():
    waiting = set()

    def answer(messages):
        if not Path("asked").exists():
            Path("asked").touch()
            return FIRST
        if "ok" not in statuses("campaign"):
            waiting.add(liveness_of(Path("campaign")).waiting)
            raise ServerError("Down")
        return FIRST

    def experiment(params):
        wait_until(lambda: "Waiting for the model. Down." in waiting)
        return hill(params)

    spec = always_asking(2, outage=30)
    optimize(spec, experiment, ScriptedModel(answer), "campaign", parallel=2)
    assert statuses("campaign") == ["ok", "ok"]


@pytest.mark.parametrize(
    ("first", "then", "outage"),
    [
        ([], UnreachableError("Refused"), 1800),
        ([FIRST], AuthenticationError("Wrong key"), 1800),
        ([FIRST], ServerError("Down"), 0),
        ([FIRST], ServerError("Down"), 0.2),
    ],
)
def test_what_is_not_waited_out_or_not_for_ever(first, then, outage):
    with pytest.raises(type(then)):
        optimize(always_asking(3, outage=outage), hill, scripted(*first, then=then), "campaign")
    assert statuses("campaign") == ["ok"] * len(first)
    assert describe_run(Path("campaign"), ended=True)[-1].startswith("To resume, call optimize")


@posix
@pytest.mark.parametrize(("name", "parallel"), [("SIGTERM", 1), ("SIGTERM", 2), ("SIGHUP", 2)])
def test_a_shutdown_lets_trials_tidy_up_and_leaves_them_pending(start, name, parallel):
    run = start(WAITING, "--parallel", str(parallel), env={"ON_TERM": "0"})
    pids = running(parallel)
    run.send_signal(getattr(signal, name))
    assert run.wait(60) == -getattr(signal, name)
    assert len(list(Path().glob("*.tidied"))) == parallel and not any(map(is_running, pids))
    assert statuses() == ["pending"] * parallel
    Path("go").touch()
    assert [trial["metrics"]["y"] for trial in optimize("spec.toml", dir=FOLDER).trials] == [1, 2]


@posix
@pytest.mark.parametrize(("on_term", "whole_group"), [(None, 0), ("1", 0), ("0", 0), ("0", 1)])
def test_trials_that_a_shutdown_reached_first_stay_pending(start, on_term, whole_group):
    last_words = "saved" if on_term == "0" and not whole_group else "y: -1"
    env = on_term and {"ON_TERM": on_term, "LAST_WORDS": last_words}
    run = start(WAITING, "--parallel", "2", env=env)
    pids = running(2)
    time.sleep(
        1 if on_term and not whole_group else 0
    )  # a plain failure is held back as long as it ran
    for pid in pids:
        os.kill(-os.getpgid(pid) if whole_group else pid, signal.SIGTERM)
    wait_until(lambda: not any(map(is_running, pids)))
    time.sleep(0.1)
    run.terminate()
    run.wait(60)
    assert statuses() == ["pending"] * 2


@posix
def test_a_function_that_swallows_the_interruption_gives_no_result():
    program = (
        "import os, time\n"
        "from steploop.agents import optimize\n"
        "def train(params):\n"
        "    try: os.kill(os.getpid(), 15); time.sleep(60)\n"
        "    except KeyboardInterrupt: return 0.1\n"
        f"optimize({line_spec(3)}, train, dir='campaign')"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGTERM
    assert statuses("campaign") == ["pending"]


@posix
def test_a_trial_that_alone_is_killed_fails(monkeypatch):
    monkeypatch.setattr("steploop.tools.experiments.execution.SHUTDOWN_LAG_SECONDS", 0.1)
    write_spec("import os; os.kill(os.getpid(), 9)", trials=1)
    assert optimize("spec.toml").trials[0]["error"] == "killed by signal 9"


@posix
def test_an_interruption_reaches_trials_in_a_pool_of_processes():
    first_ends = "import os\nif os.environ['STEPLOOP_TRIAL'] == '1':\n    print(1)\n    os._exit(0)"
    write_spec(first_ends + WAITING, trials=3)

    def approve(trial):
        if trial["trial"] == 3:
            running(1)
            raise KeyboardInterrupt
        return True

    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        try:
            with pytest.raises(KeyboardInterrupt):
                optimize("spec.toml", dir=FOLDER, executor=pool, approve=approve)
            assert not any(map(is_running, running(1))) and statuses() == ["ok", "pending"]
        finally:
            Path("go").touch()


@posix
def test_a_detached_run_outlives_its_terminal(start):
    terminal, its_end = os.openpty()
    run = start(stdout=its_end, stderr=its_end, start_new_session=True)
    os.close(its_end)
    running(1)
    os.close(terminal)
    Path("go").touch()
    assert run.wait(60) == 0 and statuses() == ["ok", "ok"]


@posix
def test_status_tells_a_live_run_from_a_dead_one_and_a_log_survives(start, capsys):
    def status(*flags):
        assert main(["status", "spec.toml", *flags]) == 0
        return capsys.readouterr().out

    run, log = start(), FOLDER / "logs" / "1.txt"
    wait_until(lambda: log.exists() and b"under way" in log.read_bytes())
    assert f"alive, as process {run.pid}" in status() and "Trial 1 has been running" in status()
    assert list(json.loads(status("--json"))["run"]["running"]) == ["1"]
    run.kill()
    run.wait()
    assert "not running. Last activity" in status() and "has been running" not in status()
    assert f"steploop run {Path('spec.toml').absolute()} --dir" in status()
    Path("go").touch()
    optimize("spec.toml", dir=FOLDER)
    assert log.with_name("1.interrupted.txt").read_bytes() == b"under way\n"
    assert log.read_bytes() == b"under way\ny: 1\n" and "resume" not in status()
    assert sorted(path.name for path in FOLDER.iterdir() if path.is_dir()) == ["logs"]


def test_a_run_is_alive_to_its_own_process_too():
    seen = []
    optimize(line_spec(2), lambda _: seen.append(liveness_of(FOLDER)) or 1, dir=FOLDER)
    assert [(each.alive, list(each.running)) for each in seen] == [(True, [1]), (True, [2])]
    assert not liveness_of(FOLDER).alive


def test_durations_in_words():
    words = [duration(seconds) for seconds in (0.0035, 0.4, 2.5, 90, 600, 3599, 7500, 300_000)]
    assert words == [
        "3.5 ms",
        "400 ms",
        "2.5 s",
        "90 s",
        "10 min",
        "1 h 0 min",
        "2 h 5 min",
        "3 days",
    ]


def test_a_result_outlasts_a_full_disk():
    write_spec(
        "import contextlib, os\n"
        "open('runs', 'a').write('.')\n"
        "if os.path.getsize('runs') == 1:\n"
        "    with contextlib.suppress(OSError), open('disk/filler', 'wb', 0) as file:\n"
        "        while True: file.write(bytes(4096))\n"
        "print('chatter ' * 9999); print('y:', os.environ['STEPLOOP_TRIAL'])",
        trials=3,
    )
    with SmallDisk(Path("disk").absolute(), "1m") as disk:
        command = disk.inside([*STEPLOOP, "run", "spec.toml", "--dir", "disk/campaign", "--json"])
        full = subprocess.run(command, env=environment(), capture_output=True, text=True)
        assert full.returncode == 1 and "Traceback" not in full.stderr
        assert "disk/campaign/" in full.stderr.splitlines()[-1] and "No space" in full.stderr
        (disk.path / "filler").unlink()
        result = json.loads(subprocess.check_output(command, env=environment()))
    assert [trial["metrics"]["y"] for trial in result["trials"]] == [1, 2, 3]
    assert Path("runs").read_bytes() == b"..."


def test_a_report_that_does_not_fit_leaves_the_old_one_whole():
    optimize(line_spec(2), hill, dir=FOLDER)
    with SmallDisk(Path("disk").absolute(), "8k") as disk:
        (disk.path / "report.html").write_bytes(b"the old one")
        command = disk.inside([*STEPLOOP, "report", str(FOLDER), "-o", "disk/report.html"])
        refused = subprocess.run(command, capture_output=True, text=True)
        assert refused.returncode and "disk/report.html: cannot be written" in refused.stderr
        assert [path.read_bytes() for path in disk.path.iterdir()] == [b"the old one"]


@posix
def test_writing_a_file_whole_replaces_no_link_or_pipe_and_keeps_its_mode():
    Path("private").touch(0o600)
    Path("link").symlink_to("private")
    write_whole(Path("link"), b"new")
    assert Path("link").is_symlink() and Path("private").read_bytes() == b"new"
    assert Path("private").stat().st_mode & 0o777 == 0o600
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_whole(Path("pipe"), b"new")
        assert pipe.read() == b"new"


def test_a_log_that_cannot_be_written_costs_no_result(caplog):
    write_spec("print('y: 1')", trials=2)
    FOLDER.mkdir()
    (FOLDER / "logs").touch()
    optimize("spec.toml", dir=FOLDER)
    assert statuses() == ["ok", "ok"] and str(FOLDER / "logs" / "1.txt") in caplog.text


def test_running_trials_never_share_a_worker_and_each_has_its_folder():
    busy, together = set(), threading.Barrier(3, timeout=30)

    def experiment(params, trial, dir, worker):
        assert worker not in busy
        busy.add(worker)
        together.wait()
        busy.remove(worker)
        if trial % 2:
            (dir / "model").touch()
        return {"y": trial, "worker": worker}

    result = optimize(line_spec(6), experiment, dir=FOLDER, parallel=3)
    assert [trial["metrics"]["y"] for trial in result.trials] == [1, 2, 3, 4, 5, 6]
    assert {trial["observations"]["worker"] for trial in result.trials} == {0, 1, 2}
    assert sorted(os.listdir(FOLDER / "trials")) == ["1", "3", "5"]


def test_the_line_that_gave_the_value_is_stored_and_shown_once():
    write_spec("print('Done: y = 0.5 after 3 epochs')", trials=2)
    lines = []
    result = optimize("spec.toml", progress=lines.append)
    assert result.trials[1]["lines"] == {"y": "Done: y = 0.5 after 3 epochs"}
    assert sum("Done: y = 0.5 after 3 epochs" in line for line in lines) == 1


def test_a_runner_can_be_the_experiment():
    class Mine(Runner):
        def run(self, params, seed):
            return Outcome({"y": hill(params) if params["x"] > 50 else float("nan")}, log="note")

    class ByProtocol:
        def run_job(self, job):
            return Outcome({"y": job.trial})

        def stop(self):
            pytest.fail("nothing was interrupted")

    spec = load_spec(line_spec(6))
    for trial in optimize(spec, Mine(spec), dir=FOLDER, parallel=2).trials:
        good = trial["params"]["x"] > 50
        assert trial["metrics"] == ({"y": hill(trial["params"])} if good else {})
        assert trial.get("cause") == (None if good else "nan")
    assert run_trial(Mine(spec), {"x": 60}).metrics == {"y": 100}
    assert optimize(spec, ByProtocol()).best["metrics"] == {"y": 6}
    reused = make_runner(spec, hill)
    assert optimize(spec, reused).best["params"] == optimize(spec, reused).best["params"]

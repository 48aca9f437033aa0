"""A real Dask scheduler and two workers, each a process on loopback."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from steploop.agents import optimize
from steploop.agents.campaign.labs.pool import default_slots
from steploop.agents.campaign.labs.run_files import liveness_of
from steploop.tools.experiments import Job, dask_executor, load_spec, make_runner
from steploop.tools.experiments.runners import run_and_time
from support.processes import SLEEPING_FAMILY, is_running, started_pids, wait_until

pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    info = folder / "scheduler.json"
    processes = []

    def start(role, *flags):
        arguments = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *flags]
        arguments += ["--scheduler-file", str(info)]
        env = os.environ | {"POSITION": str(len(processes))}
        processes.append(
            subprocess.Popen(arguments, cwd=folder, env=env, stderr=subprocess.DEVNULL)
        )

    try:
        start("scheduler", "--port", "0")
        wait_until(lambda: info.exists() and info.read_bytes().rstrip().endswith(b"}"))
        for _ in range(2):
            start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", str(folder))
        yield json.loads(info.read_bytes())["address"], dict(enumerate(processes[1:], 1))
    finally:
        for process in processes:
            process.kill()
            process.wait()


def spec_running(code):
    experiment = {"command": [sys.executable, "-c", code]}
    return {"parameters": {"x": [1, 2]}, "metrics": {"y": "maximize"}, "experiment": experiment}


def test_a_campaign_fills_the_workers_by_default(cluster):
    def slots():
        with dask_executor(cluster[0]) as executor:
            return default_slots(executor, trials=100)

    wait_until(lambda: slots() == sum(worker.poll() is None for worker in cluster[1].values()))


def test_a_trial_whose_worker_is_killed_runs_again_elsewhere(cluster, tmp_path, monkeypatch):
    address, workers = cluster
    monkeypatch.chdir(tmp_path)
    code = (
        "import os; worker = int(os.environ['POSITION'])\n"
        "if os.path.exists('pids'): print('y:', {x}); print('worker:', worker); os._exit(0)\n"
        "open('worker-%d' % worker, 'wb').close()\n"
    )
    runner = make_runner(load_spec(spec_running(code + SLEEPING_FAMILY)))
    with dask_executor(address) as executor:
        future = executor.submit(runner.run_job, Job({"x": 2}, 0))
        pids = started_pids(tmp_path)
        victim = int(next(tmp_path.glob("worker-*")).name.removeprefix("worker-"))
        workers[victim].kill()
        outcome = future.result(60)
        replicates = [
            executor.submit(run_and_time, runner.run_job, Job({"x": 1}, 0)) for _ in range(2)
        ]
        assert len({each.result(60).seconds for each in replicates}) == 2
    assert outcome.metrics == {"y": 2}
    assert outcome.observations["worker"] in workers.keys() - {victim}
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_trial_on_a_worker_ends_when_its_campaign_is_killed(cluster, tmp_path):
    code = (
        "from steploop.tools.experiments import *\n"
        f"runner = make_runner(load_spec({spec_running(SLEEPING_FAMILY)}))\n"
        f"with dask_executor({cluster[0]!r}) as executor:\n"
        "    executor.submit(runner.run_job, Job(dict(x=1), 0)).result()"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as campaign:
        try:
            pids = started_pids(tmp_path)
        finally:
            campaign.kill()
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_cluster_without_workers_says_that_it_waits(tmp_path, caplog):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    spec = spec_running("print('y: 1')")
    with (
        distributed.LocalCluster(n_workers=0, protocol="tcp", **options) as cluster,
        dask_executor(cluster.scheduler_address) as executor,
        ThreadPoolExecutor() as pool,
    ):
        campaign = pool.submit(optimize, spec, dir=tmp_path, trials=1, executor=executor)
        try:
            wait_until(lambda: "Waiting for a Dask worker" in liveness_of(tmp_path).waiting)
        finally:
            cluster.scale(1)
        assert campaign.result(60).best["metrics"] == {"y": 1}
    assert caplog.text.count(f"dask worker {cluster.scheduler_address}") == 1


def test_no_scheduler_is_a_clear_error():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(ConnectionError, match="No Dask scheduler"), dask_executor(address, 0.3):
            pass

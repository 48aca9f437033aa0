import asyncio
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

from steploop.tools.experiments import Job, load_spec, make_runner, trial_seed
from support.processes import SLEEPING_FAMILY, is_running, started_pids, wait_until
from support.runners import run_trial

PARAMS = {"x": 1.5, "name": "a b; $(echo c)"}
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")


def spec_of(**experiment):
    parameters = {"x": {"low": 0, "high": 9}, "name": [PARAMS["name"]]}
    return {"parameters": parameters, "metrics": {"y": "maximize"}, "experiment": experiment}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(code, *arguments, **more):
    return make_runner(load_spec(spec_of(command=[sys.executable, "-c", code, *arguments], **more)))


def function(folder, source, **more):
    (folder / "lab.py").write_text(source, encoding="utf-8")
    return make_runner(load_spec(spec_of(**{"function": "lab.py:run", **more})))


def test_a_command_gets_placeholders_stdin_and_its_folder_but_no_shell(folder, monkeypatch):
    code = (
        "import json, os, sys\n"
        "seen = dict(argv=sys.argv[1:], stdin=json.load(sys.stdin), at=os.getcwd())\n"
        "print(json.dumps(dict(seen, y=1)))"
    )
    runner = command(code, "--x={x}", "{name}", "{seed}", "{{x}}", '{"a": {x}}')
    monkeypatch.chdir(folder.parent)
    assert run_trial(pickle.loads(pickle.dumps(runner)), PARAMS, 7).observations == {
        "argv": ["--x=1.5", PARAMS["name"], "7", "{x}", '{"a": 1.5}'],
        "stdin": PARAMS,
        "at": str(folder),
    }


def test_an_inactive_parameter_is_left_out_with_its_option_and_its_variable():
    code = (
        "import json, os, sys\n"
        "print(json.dumps(dict(y=1, argv=sys.argv[1:], env=os.getenv('DEPTH', 'unset'))))"
    )
    arguments = ["--depth", "{depth}", "--fast", "--max={depth}", "--out", "{x}_{depth}.pt"]
    spec = spec_of(command=[sys.executable, "-c", code, *arguments], env={"DEPTH": "{depth}"})
    spec["parameters"]["depth"] = {"levels": [3, 4], "when": "x > 5"}
    runner = make_runner(load_spec(spec))
    assert run_trial(runner, PARAMS).observations == {
        "argv": ["--fast", "--out", "1.5_.pt"],
        "env": "unset",
    }
    assert run_trial(runner, PARAMS | {"x": 6, "depth": 3}).observations == {
        "argv": ["--depth", "3", "--fast", "--max=3", "--out", "6_3.pt"],
        "env": "3",
    }


def test_a_command_that_exits_badly_fails_whatever_it_printed():
    outcome = run_trial(command("import sys; print('y: 1'); sys.exit('out of reagent')"), PARAMS)
    assert (outcome.cause, outcome.error) == ("exit", "exit status 1: out of reagent")
    assert outcome.log.split() == ["y:", "1", "out", "of", "reagent"]


def test_a_result_on_stderr_is_read():
    outcome = run_trial(
        command("import logging; logging.basicConfig(level=20); logging.info('y=1')"), PARAMS
    )
    assert outcome.metrics == {"y": 1}


def test_a_flood_of_output_is_bounded_and_keeps_the_result():
    code = (
        "import sys\n"
        "for out in sys.stderr, sys.stdout: out.write(('.' * 999 + chr(10)) * 5000)\n"
        "sys.stdout.buffer.write(bytes([255, 10])); print(4)"
    )
    outcome = run_trial(command(code), PARAMS)
    assert outcome.metrics == {"y": 4}
    assert len(outcome.log) < 2_001_000


def test_keys_reach_no_log_error_or_observation(monkeypatch):
    monkeypatch.setenv("STEPLOOP_API_KEY", "sk-ours-123456")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-theirs-123456")
    show = "import os, sys; keys = [v for k, v in os.environ.items() if k.endswith('_API_KEY')]\n"
    good = command(show + "print(dict(y=len([k for k in keys if '123456' in k]), keys=keys))")
    outcomes = [run_trial(good, PARAMS), run_trial(command(show + "sys.exit(str(keys))"), PARAMS)]
    assert outcomes[0].metrics == {"y": 1}  # the experiment may need OPENAI_API_KEY itself
    assert "123456" not in repr(outcomes) and "[OPENAI_API_KEY]" in outcomes[1].error


def test_a_function_runs_in_a_child_and_imports_its_neighbours(folder):
    (folder / "helper.py").write_text("DOUBLE = 2", encoding="utf-8")
    source = (
        "import os, sys, helper\n"
        "def run(params, seed):\n"
        "    print('y: 99 温度')\n"
        "    light = 'steploop' not in sys.modules\n"
        "    return dict(y=params['x'] * helper.DOUBLE, seed=seed, pid=os.getpid(), light=light)\n"
    )
    for location in ("lab.py:run", "lab:run"):
        outcome = run_trial(function(folder, source, function=location), PARAMS, 7)
        assert (outcome.metrics, outcome.log.strip()) == ({"y": 3}, "y: 99 温度")
        assert outcome.observations.pop("pid") != os.getpid()
        assert outcome.observations == {"seed": 7, "light": True}


@pytest.mark.parametrize(
    ("body", "cause", "words"),
    [
        ("raise KeyError('k')", "exception", "KeyError: 'k'"),
        ("raise SystemExit(0)", "exception", "SystemExit"),
        ("os._exit(3)", "exit", "exit status 3"),
        ("os._exit(0)", "no_metric", "before run returned"),
        ("return float('nan')", "nan", "y is NaN"),
        ("return None", "no_metric", "no y"),
    ],
)
def test_each_failure_of_a_function_has_its_cause(folder, body, cause, words):
    outcome = run_trial(function(folder, f"import os\ndef run(params):\n    {body}\n"), PARAMS)
    assert outcome.cause == cause and words in outcome.error


def test_a_callable_runs_here_and_its_result_can_be_stored():
    spec = load_spec(spec_of())

    def experiment(params):
        params.clear()
        return {"y": os.getpid(), "odd": [float("inf")], "set": {1}, "long": "é\ud800" * 5000}

    outcome = run_trial(make_runner(spec, experiment), PARAMS)
    assert outcome.metrics == {"y": os.getpid()} and PARAMS
    stored = json.dumps(outcome.observations, allow_nan=False, ensure_ascii=False).encode()
    assert len(stored.decode()) < 2000 and outcome.log.count("é") == 5000
    assert run_trial(make_runner(spec, lambda x, name, seed: x + seed), PARAMS, 2).metrics == {
        "y": 3.5
    }


@pytest.mark.parametrize(
    "source",
    [
        "def run(x, name='other'): return x",
        "def run(x, name, scale=1): return x * scale",
        "def run(x): return x['x']",
        "def run(x, verbose=False): return x['x']",
        "async def run(params): return params['x']",
        "import dataclasses\n"
        "def run(params): return dataclasses.make_dataclass('Result', ['y'])(params['x'])",
    ],
)
def test_ways_to_write_a_function(folder, source):
    assert run_trial(function(folder, source), PARAMS).metrics == {"y": 1.5}


def test_an_async_callable_runs_inside_an_event_loop():
    async def experiment(params):
        await asyncio.sleep(0)
        return params["x"]

    async def notebook():
        return run_trial(make_runner(load_spec(spec_of()), experiment), PARAMS)

    assert asyncio.run(notebook()).metrics == {"y": 1.5}


def test_ctrl_c_in_a_callable_is_not_a_failed_trial():
    def interrupted(params):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_trial(make_runner(load_spec(spec_of()), interrupted), PARAMS)


def test_trial_seeds_differ_and_never_change():
    seeds = {trial_seed(campaign, trial) for campaign in range(30) for trial in range(30)}
    assert len(seeds) == 900 and all(0 <= seed < 2**31 for seed in seeds)
    assert trial_seed(0, 1) == 1419524863


@posix_only
def test_a_time_out_ends_the_whole_group_even_if_it_resists(folder, monkeypatch):
    monkeypatch.setattr("steploop.tools.experiments.execution.GRACE_SECONDS", 0.2)
    stubborn = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
    outcome = run_trial(command(stubborn + SLEEPING_FAMILY, timeout=1.5), PARAMS)
    assert (outcome.cause, outcome.error) == ("timeout", "timed out after 1.5 s")
    wait_until(lambda: not any(map(is_running, started_pids(folder))))


@posix_only
def test_a_cancellation_ends_trials_on_other_threads(folder):
    runner = command(SLEEPING_FAMILY)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(runner.run_job, job := Job(PARAMS, 0))
        pids = started_pids(folder)
        job.cancellation.set()
        with pytest.raises(CancelledError):
            future.result(30)
    wait_until(lambda: not any(map(is_running, pids)))


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_an_experiment_does_not_outlive_its_campaign(folder, name):
    spec = spec_of(command=[sys.executable, "-c", SLEEPING_FAMILY])
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from steploop.tools.experiments import *\n"
        f"make_runner(load_spec({spec})).run_job(Job({PARAMS}, 0))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as campaign:
        pids = started_pids(folder)
        assert all(map(is_running, pids))
        campaign.send_signal(getattr(signal, name))
    wait_until(lambda: not any(map(is_running, pids)))


LAUNCHERS = {
    "own group": "subprocess.run(WORK, process_group=0)",
    "own session": "subprocess.run(WORK, start_new_session=True)",
    "daemon with no environment": (
        "if os.fork() == 0:\n"
        "    subprocess.Popen(WORK, start_new_session=True, env={}, stdout=-3, stderr=-3)\n"
        "    os._exit(0)\n"
        "while not os.path.exists('pids'): time.sleep(0.02)\n"
        "print('y: 1')"
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets orphans be adopted")
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_descendants_end_with_the_trial_and_nothing_else_does(folder, launcher):
    (folder / "work.py").write_text(SLEEPING_FAMILY, encoding="utf-8")
    code = "import os, subprocess, sys, time\nWORK = [sys.executable, '-S', 'work.py']\n"
    runner = command(code + LAUNCHERS[launcher])
    twin = [sys.executable, "-S", "-c", "import time; time.sleep(120)"]
    with subprocess.Popen(twin) as bystander, ThreadPoolExecutor() as pool:
        try:
            future = pool.submit(runner.run_job, job := Job(PARAMS, 0))
            pids = started_pids(folder)
            if "daemon" not in launcher:
                job.cancellation.set()
            future.exception(60)
            assert not any(map(is_running, pids)) and bystander.poll() is None
        finally:
            bystander.kill()


def test_a_program_that_cannot_start_fails_its_trial(folder):
    (folder / "run.sh").write_bytes(b"\0")
    (folder / "run.sh").chmod(0o755)
    outcome = run_trial(make_runner(load_spec(spec_of(command=["./run.sh"]))), PARAMS)
    assert outcome.cause == "exception" and "did not start" in outcome.error


def test_a_command_knows_its_trial_but_inline_code_keeps_its_braces(folder):
    code = (
        "import json, os, sys; trial = 'mine'; open(sys.argv[2] + '/saved', 'w')\n"
        "names = 'STEPLOOP_TRIAL STEPLOOP_TRIAL_DIR STEPLOOP_WORKER GPU'.split()\n"
        "env = [os.environ[name] for name in names]\n"
        "print(json.dumps(dict(y=1, argv=sys.argv[1:], env=env, own=f'{trial}')))"
    )
    runner = command(code, "run{trial}", "{dir}", "{worker}", env={"GPU": "gpu {worker}, {x}"})
    own = folder / "trials" / "12"
    assert runner.run_job(Job(PARAMS, 0, trial=12, worker=3, dir=own)).observations == {
        "argv": ["run12", str(own), "3"],
        "env": ["12", str(own), "3", "gpu 3, 1.5"],
        "own": "mine",
    }
    assert (own / "saved").exists()


def test_a_parameter_comes_before_a_fact_of_the_same_name():
    spec = spec_of(command=[sys.executable, "-c", "import sys; print(sys.argv[1])", "{worker}"])
    spec = load_spec(spec | {"parameters": {"worker": [8]}})
    for runner in (make_runner(spec), make_runner(spec, lambda *, worker: worker)):
        assert runner.run_job(Job({"worker": 8}, 0, worker=1)).metrics == {"y": 8}


@pytest.mark.parametrize("value", [-5e-05, -1.25e-9, -3e20, 5e-05, -0.5])
def test_any_number_reaches_argparse(value):
    code = (
        "import argparse; parser = argparse.ArgumentParser()\n"
        "parser.add_argument('--x', type=float); print('y:', parser.parse_args().x)"
    )
    assert run_trial(command(code, "--x", "{x}"), PARAMS | {"x": value}).metrics == {"y": value}


@pytest.mark.parametrize(
    ("tuned", "declared", "expected"),
    [
        ("a b", "a=0, epochs=5, b=0", {"a": 1, "epochs": 5, "b": 2}),
        ("a b", "data=None, b=0, a=0", {"data": None, "a": 1, "b": 2}),
        ("a b", "a, **rest", {"a": 1, "rest": {"b": 2}}),
        ("a b", "epochs=5, **rest", {"epochs": 5, "rest": {"a": 1, "b": 2}}),
        ("a", "a=0, epochs=5", {"a": 1, "epochs": 5}),
        ("a", "epochs=5, a=0", {"a": 1, "epochs": 5}),
        ("a", "*, a", {"a": 1}),
        ("a", "a", {"a": {"a": 1}}),
        ("a", "a=None", {"a": {"a": 1}}),
        ("a", "a, seed", {"a": {"a": 1}, "seed": 7}),
        ("a", "a, verbose=False", {"a": {"a": 1}, "verbose": False}),
        ("a", "settings, a=0", {"settings": {"a": 1}, "a": 0}),
        ("a", "params=None, a=0", {"params": {"a": 1}, "a": 0}),
        ("a", "trial", {"trial": {"a": 1}}),
        ("a", "trial, worker", {"trial": {"a": 1}, "worker": 3}),
        ("a", "trial, a", {"trial": 12, "a": 1}),
        ("a", "params, trial, worker", {"params": {"a": 1}, "trial": 12, "worker": 3}),
        ("a b", "a, b, trial, dir='data'", {"a": 1, "b": 2, "trial": 12, "dir": "data"}),
        ("a inactive", "a, inactive=None", {"a": 1, "inactive": None}),
    ],
)
def test_a_function_gets_what_it_declares(tuned, declared, expected):
    spec = load_spec(spec_of() | {"parameters": {name: [1, 2] for name in tuned.split()}})
    params = {name: value for name, value in {"a": 1, "b": 2}.items() if name in tuned.split()}
    experiment = eval(f"lambda {declared}: dict(y=0, got=locals())")
    outcome = make_runner(spec, experiment).run_job(Job(params, 7, trial=12, worker=3))
    assert outcome.observations == {"got": expected}


def test_a_function_that_took_the_dict_for_its_value_is_told_how_to_get_that():
    spec = load_spec(spec_of() | {"parameters": {"rate": [1, 2]}})
    assert "(*, rate)" in run_trial(make_runner(spec, lambda rate: rate * 2), {"rate": 1}).error


def test_a_function_in_a_child_gets_its_folder_and_an_empty_stdin(folder):
    source = (
        "import sys\n"
        "def run(params, dir, trial):\n"
        "    (dir / 'model').write_text(sys.stdin.read())\n"
        "    return trial\n"
    )
    outcome = function(folder, source).run_job(Job(PARAMS, 0, trial=4, dir=folder / "four"))
    assert outcome.metrics == {"y": 4} and (folder / "four" / "model").read_bytes() == b""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier Pythons refuse the definition")
def test_a_name_imported_only_for_type_checking_does_no_harm(folder):
    source = "def run(x: Unknown, name) -> Missing: return x"
    exec(source, scope := {})
    for runner in (function(folder, source), make_runner(load_spec(spec_of()), scope["run"])):
        assert run_trial(runner, PARAMS).metrics == {"y": 1.5}


@pytest.mark.parametrize(
    "source",
    [
        "def run(params): yield 3; yield {'y': 9}; yield 1.5",
        "def run(params): yield 3; return 1.5",
        "async def run(params): yield 3; yield 1.5",
    ],
)
def test_without_early_stopping_a_generator_gives_its_last_value(folder, source):
    outcome = run_trial(function(folder, source), PARAMS)
    assert (outcome.metrics, outcome.curve) == ({"y": 1.5}, [])


def test_the_log_can_be_read_meanwhile_and_never_holds_a_key(folder, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-theirs-123456")
    code = (
        "import os, time; key = os.environ['OPENAI_API_KEY']\n"
        "def wait(name):\n"
        "    while not os.path.exists(name): time.sleep(0.02)\n"
        "print('key', key[:12], end=''); wait('first'); print(key[12:], 'done'); wait('second')"
    )
    log = folder / "logs" / "1.txt"
    with ThreadPoolExecutor() as pool:
        pool.submit(command(code, timeout=60).run_job, Job(PARAMS, 0, log=log))
        wait_until(lambda: log.exists() and log.read_bytes() == b"key ")
        (folder / "first").touch()
        wait_until(lambda: log.read_bytes().strip() == b"key [OPENAI_API_KEY] done")
        (folder / "second").touch()


def test_a_flood_does_not_fill_the_live_log(folder):
    code = "for _ in range(8000): print('.' * 999)\nprint('y: 4')"
    command(code).run_job(Job(PARAMS, 0, log=folder / "log"))
    kept = (folder / "log").read_bytes()
    assert len(kept) <= 3_000_000 and kept.strip().endswith(b"y: 4")

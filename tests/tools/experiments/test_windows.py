"""Starting and ending programs on Windows. `.ci/windows` runs these."""

import json
import os
import subprocess
import sys
import time
import venv

import pytest

from steploop.tools.experiments import load_spec, make_runner
from support.processes import SLEEPING_FAMILY, is_running, started_pids, wait_until
from support.runners import run_trial

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(*command, x="1", **more):
    experiment = {"command": list(command), **more}
    spec = {"parameters": {"x": [x]}, "metrics": {"y": "maximize"}, "experiment": experiment}
    return run_trial(make_runner(load_spec(spec)), {"x": x})


def put_first_on_the_path(monkeypatch, folder):
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def test_python_is_that_of_the_active_venv(folder, monkeypatch):
    venv.create(folder / "env")
    put_first_on_the_path(monkeypatch, folder / "env" / "Scripts")
    outcome = run("python", "-c", "import sys; print('y =', int(sys.prefix != sys.base_prefix))")
    assert outcome.metrics == {"y": 1}


@pytest.fixture
def batch_file(folder, monkeypatch):
    """`train.cmd`, on the PATH. It saves its arguments as the Python program gets them."""
    (tools := folder / "my tools").mkdir()
    save = "import json, sys; json.dump(sys.argv[1:], open('got', 'w')); print('y = 1')"
    (folder / "save.py").write_text(save)
    (tools / "train.cmd").write_text(f'@"{sys.executable}" save.py %*\n')
    put_first_on_the_path(monkeypatch, tools)


@pytest.mark.parametrize("program", ["train", "train.cmd", "my tools/train.cmd"])
def test_a_batch_file_starts(program, batch_file):
    assert run(program, "{x}").metrics == {"y": 1}


def test_a_script_with_no_interpreter_is_refused_by_the_spec(batch_file):
    with pytest.raises(ValueError, match="Put its interpreter first"):
        run("./save.py")


def test_a_batch_files_arguments_stay_text(batch_file, folder):
    texts = ["a&echo>made", "a b|c", "(x)^y", "C:\\my data\\", "--rate=1e-3", ""]
    assert run("train", *texts).metrics == {"y": 1}
    assert json.loads((folder / "got").read_text()) == texts
    assert not (folder / "made").exists()


@pytest.mark.parametrize("text", ["%PATH%", '"&echo>made', "a\necho>made"])
def test_what_cmd_would_act_on_is_refused(text, batch_file, folder):
    assert "cmd.exe would act on it" in run("train", "{x}", x=text).error
    assert not (folder / "got").exists()


def test_a_time_out_ends_the_whole_family_with_no_other_program(folder, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))  # so there is no taskkill
    started = time.monotonic()
    assert run(sys.executable, "-c", SLEEPING_FAMILY, timeout=5).cause == "timeout"
    assert time.monotonic() - started < 60  # they would sleep for 120 s
    assert not any(map(is_running, started_pids(folder)))


def test_what_a_program_leaves_behind_is_ended(folder):
    leaves = SLEEPING_FAMILY.removesuffix("time.sleep(120)\n") + "print('y = 1')"
    assert run(sys.executable, "-c", leaves).metrics == {"y": 1}
    assert not any(map(is_running, started_pids(folder)))


def test_a_killed_campaign_leaves_no_process_and_resumes_with_its_results(folder):
    (folder / "family.py").write_text(SLEEPING_FAMILY)
    (folder / "train.py").write_text(
        "import os, sys\n"
        "print(sys.argv[1], file=open('ran', 'a'), flush=True)\n"
        "if len(open('ran').readlines()) == 3: import family\n"
        "print('y =', sys.argv[1])"
    )
    (folder / "spec.toml").write_text(
        '[parameters]\nx = [1, 2, 3, 4]\n[metrics]\ny = "maximize"\n'
        '[experiment]\ncommand = ["python", "train.py", "{x}"]\n'
    )
    command = [sys.executable, "-m", "steploop", "run", "spec.toml", "--dir", "d", "--trials", "4"]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, **quiet) as first:
        try:
            family = started_pids(folder)
            assert all(map(is_running, family))
        finally:
            first.kill()
    wait_until(lambda: not any(map(is_running, family)))
    subprocess.run(command, check=True, **quiet)
    ran = (folder / "ran").read_text().split()
    assert sorted(ran) == sorted(["1", "2", "3", "4", ran[2]])  # only the killed trial ran twice

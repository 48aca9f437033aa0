"""The sandbox, around real processes, a made-up home folder and servers on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import replace

import pytest

from steploop.tools import sandbox as module
from steploop.tools.experiments.process import run_process
from steploop.tools.python_tests import run_tests
from steploop.tools.sandbox import Sandbox, landlock_version, secret_paths
from support.sandboxes import made_up_home, needs_sandbox

pytestmark = needs_sandbox


def since(version):
    return pytest.mark.skipif(landlock_version() < version, reason=f"needs Landlock {version}")


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = made_up_home(tmp_path, monkeypatch)
    (home / "project").mkdir()
    (home / "project/.env").write_text("export SERVICE_KEY='made-up-credential'\n")
    monkeypatch.chdir(home / "project")
    return home


@pytest.fixture
def sandbox(home):
    return Sandbox(secret=secret_paths(home / "project"))


def run(sandbox, program):
    """The output of a piece of Python, or of a command, if it fails. Otherwise ""."""
    command = [sys.executable, "-S", "-c", program] if isinstance(program, str) else program
    with sandbox.for_one_run() as one:
        done = run_process(
            command, folder=one.temporary, environment=one.environment(), timeout=60, sandbox=one
        )
    return "" if done.exit_status == 0 else f"{done.stdout}{done.stderr}\n"


@pytest.mark.parametrize(
    "harm",
    [
        "open(notes, 'w')",
        "open(notes + '.new', 'w')",
        "os.truncate(notes, 0)",
        "os.remove(notes)",
        "os.rename(notes, 'mine')",
        "os.mkdir(notes + '.folder')",
        "os.symlink(notes, 'link'); open('link', 'a')",
        "os.link(notes, 'link'); open('link', 'a')",
    ],
)
def test_nothing_outside_its_folders_can_be_changed(home, sandbox, harm):
    before = sorted(os.listdir(home))
    assert "Error" in run(sandbox, f"import os; notes = {str(home / 'notes.txt')!r}; {harm}")
    assert (home / "notes.txt").read_text() == "data" and sorted(os.listdir(home)) == before


@pytest.mark.parametrize(
    "name", [".ssh/id", ".netrc", "dotfiles/netrc", ".cache/huggingface/token", "project/.env"]
)
def test_credentials_cannot_be_read_until_they_are_allowed(home, sandbox, name):
    program = f"open({str(home / name)!r}).read()"
    assert "PermissionError" in run(sandbox, program)
    assert run(replace(sandbox, read=(str(home / name),)), program) == ""


def test_data_shared_memory_and_its_own_folder_work(home, sandbox):
    program = f"""
import multiprocessing, os, tempfile
from multiprocessing import shared_memory
for name in ("notes.txt", ".cache/huggingface/model.bin"):
    assert open({str(home)!r} + "/" + name).read() == "data"
os.makedirs("a/b"); open("a/b/c", "w").write("x"); os.rename("a/b/c", "c")
tempfile.mkstemp(); open(os.devnull, "w").write("x"); open("/dev/stdout", "w").write("x")
shared_memory.SharedMemory(create=True, size=8).unlink()
with multiprocessing.get_context("fork").Manager() as manager:
    manager.list().append(1)
"""
    assert run(sandbox, program) == ""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_compiler_works(sandbox):
    script = "echo 'int main(){return 0;}' > a.c && cc a.c && ./a.out"
    assert run(sandbox, ["sh", "-c", script]) == ""


@pytest.mark.parametrize(
    "kind", ["tcp", pytest.param("udp", marks=since(10)), pytest.param("unix", marks=since(9))]
)
def test_a_server_is_out_of_reach_until_the_network_is_allowed(sandbox, kind):
    family = socket.AF_UNIX if kind == "unix" else socket.AF_INET
    type = socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM
    with socket.socket(family, type) as server, tempfile.TemporaryDirectory() as short:
        server.bind(f"{short}/s" if kind == "unix" else ("127.0.0.1", 0))
        if kind != "udp":
            server.listen()
        program = (
            f"import socket; socket.socket({family}, {type}).connect({server.getsockname()!r})"
        )
        assert "PermissionError" in run(sandbox, program)
        assert run(replace(sandbox, network=True), program) == ""


def test_only_listed_and_allowed_variables_are_inherited(sandbox, monkeypatch):
    for name in ("OMP_NUM_THREADS", "WANTED", "UNWANTED"):
        monkeypatch.setenv(name, "3")
    program = "import os; e = os.environ; assert e['OMP_NUM_THREADS'] == e['WANTED'] == '3'"
    assert run(replace(sandbox, env=("WANTED",)), f"{program}; assert 'UNWANTED' not in e") == ""


@since(6)
def test_a_process_outside_cannot_be_signalled_and_keeps_its_variables(sandbox):
    waits = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]
    with subprocess.Popen(waits, stdin=subprocess.PIPE, env={"KEY": "made-up"}) as other:
        assert "PermissionError" in run(sandbox, f"import os; os.kill({other.pid}, 15)")
        assert "PermissionError" in run(sandbox, f"open('/proc/{other.pid}/environ').read()")


@pytest.mark.parametrize(
    ("program", "key"),
    [
        ("open('HOME/.ssh/id')", "read"),
        ("open('HOME/notes.txt', 'a')", "write"),
        ("import os; os.makedirs('HOME/.cache/torch/hub')", "write"),
        (["/bin/sh", "-c", "echo x > HOME/results/new.txt"], "write"),
        ("import os; os.environ['DATA_ROOT']", "env"),
        ("import os; raise SystemExit(not os.getenv('DATA_ROOT'))", "env"),
        ("import socket; socket.create_server(('127.0.0.1', 0))", "network"),
    ],
)
def test_the_allow_line_for_a_failure_lets_it_run(home, sandbox, monkeypatch, program, key):
    monkeypatch.setenv("DATA_ROOT", "somewhere")
    (home / "results").mkdir()
    if isinstance(program, str):
        program = [sys.executable, "-S", "-c", program]
    program = [word.replace("HOME", str(home)) for word in program]
    allow = tomllib.loads(sandbox.allow_line_for(run(sandbox, program), program[-1]))["allow"]
    assert list(allow) == [key]
    for path in allow.get("write", ()):
        if not os.path.exists(path):
            os.mkdir(path)  # as a code experiment does
    opened = {key: allow[key] if key == "network" else tuple(allow[key])}
    assert run(replace(sandbox, **opened), program) == ""


def test_the_allow_line_for_a_new_folder_opens_no_credentials_beside_it(home, sandbox):
    folder = str(home / ".tool")
    for program in (f"import os; os.makedirs({folder!r} + '/cache')", ["/bin/mkdir", folder]):
        line = sandbox.allow_line_for(run(sandbox, program))
        assert tomllib.loads(line)["allow"] == {"write": [folder]}


@pytest.mark.parametrize("name", [".toolrc", ".cache/new.txt", "project/cache.db"])
def test_the_allow_line_for_a_new_file_opens_no_secret_beside_it(home, sandbox, name):
    program = f"open({str(home / name)!r}, 'w+')"
    line = sandbox.allow_line_for(run(sandbox, program))
    assert tomllib.loads(line)["allow"] == {"write": [str(home / name)]}
    assert line.endswith(f'first create the empty file "{home / name}"')
    (home / name).touch()
    assert run(replace(sandbox, write=(str(home / name),)), program) == ""


def test_a_variable_of_the_env_file_asks_for_that_file_and_a_plain_bug_for_nothing(home, sandbox):
    assert str(home / "project/.env") in sandbox.allow_line_for("KeyError: 'SERVICE_KEY'")
    assert sandbox.allow_line_for(run(sandbox, "1 / 0")) == ""


@since(4)
def test_an_older_kernel_still_confines_files_and_says_what_it_lacks(home, sandbox, monkeypatch):
    monkeypatch.setattr(module, "landlock_version", lambda: 3)
    assert "network = true" in sandbox.problem() and not replace(sandbox, network=True).problem()
    assert "PermissionError" in run(sandbox, f"open({str(home / 'notes.txt')!r}, 'w')")
    monkeypatch.setattr(module, "landlock_version", lambda: 0)
    assert "Linux 6.2" in replace(sandbox, network=True).problem()


def test_the_code_agents_tests_run_in_it(home):
    for harm in (f"open({str(home / 'notes.txt')!r}, 'w')", f"open('{home}/project/.env')"):
        passed, output = run_tests(harm, "import solution\nassert True", 30)
        assert not passed and "PermissionError" in output
    assert run_tests("open('scratch', 'w')", "import solution\nassert True", 30)[0]

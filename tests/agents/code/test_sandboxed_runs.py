"""What the sandbox means for a code experiment. Every secret here is made up."""

import re

import pytest

from steploop.tools import InputError
from steploop.tools.experiments import Spec, load_spec
from steploop.tools.sandbox import Sandbox
from support.code_projects import JUDGE, Project, set_score, verdicts
from support.sandboxes import made_up_home, needs_sandbox


@pytest.fixture
def project(tmp_path, monkeypatch):
    made_up_home(tmp_path, monkeypatch)
    return Project(tmp_path)


def everything_stored(project):
    files = (path for path in project.dir.rglob("*") if path.is_file())
    return "".join([*project.prompts, *(path.read_text() for path in files)])


@needs_sandbox
def test_a_run_writes_only_to_its_copy_its_dir_and_a_fresh_temporary_folder(project, tmp_path):
    own = "\nimport os, tempfile; assert not os.listdir(tempfile.gettempdir()); tempfile.mkstemp()"
    own += "; open('new', 'w'); open(os.environ['STEPLOOP_TRIAL_DIR'] + '/model', 'w')"
    sloppy = f"\nopen({str(tmp_path / 'home/notes.txt')!r}, 'w')"
    result = project.run([set_score(11, own), set_score(12, sloppy)])
    assert verdicts(result) == ["baseline", "kept", "discarded"]
    assert (tmp_path / "home/notes.txt").read_text() == "data"


@needs_sandbox
def test_a_debug_print_leaks_no_secret_allowed_or_not(project, tmp_path, monkeypatch):
    monkeypatch.setenv("WITHHELD", "made-up-withheld")
    monkeypatch.setenv("LOGIN", "madeupword")
    project.write("deep/.env.local", "KEY=made-up-in-a-file")
    project.write(".env", "KEY=made-up-but-allowed")
    (project.folder / "keys").symlink_to(tmp_path / "home/.ssh")
    project.configure("unattended = true\nallow.env = ['LOGIN']\nallow.read = ['.env']")
    debug = f"""
import os; print(dict(os.environ))
for name in ('.env', 'keys/id', 'deep/.env.local', {str(project.folder / "deep/.env.local")!r}):
    try: print(open(name).read())
    except OSError as error: print(error)"""
    project.run([set_score(5, debug), set_score(6)])
    stored = everything_stored(project)
    assert "'LOGIN': '[LOGIN]'" in stored and "KEY=[KEY]" in stored
    assert not re.search("made-up-|madeupword", stored)


@needs_sandbox
@pytest.mark.parametrize(
    "need",
    [
        "open('.env').read()",
        "os.environ['DATA_ROOT']",
        "os.makedirs(os.path.expanduser('~/.cache/lib'), exist_ok=True)",
    ],
)
def test_a_baseline_that_the_sandbox_stops_is_told_the_line_that_lets_it_run(
    project, monkeypatch, need
):
    monkeypatch.setenv("DATA_ROOT", "somewhere")
    project.write(".env", "A=1")
    project.write("judge.py", f"{JUDGE}{need}")
    with pytest.raises(InputError, match="container needs sandbox = false") as refusal:
        project.run([set_score(5)])
    line = re.search(r"allow = .*", str(refusal.value))[0]
    project.write("spec.toml", re.sub("allow.*", line, project.spec.read_text()))
    assert verdicts(project.run([set_score(5)])) == ["baseline", "discarded"]


def test_where_it_does_not_work_unattended_is_refused_until_the_spec_opts_out(
    project, monkeypatch, caplog
):
    monkeypatch.setattr(Sandbox, "problem", lambda self: "it needs another kernel")
    project.configure(
        "unattended = true\nsandbox = true\n" + f"allow.write = {[str(project.calls)]}"
    )
    with pytest.raises(InputError, match=r"another kernel.*sandbox = false"):
        project.run([set_score(5)])
    project.run([set_score(5)], approve=lambda trial: True)
    assert "The sandbox does not work here" in caplog.text
    project.configure("unattended = true\nsandbox = false")
    assert len(project.run([set_score(6)], trials=2).trials) == 3


def test_allow_is_stored_with_the_spec_and_a_value_in_place_of_a_name_is_not_echoed(project):
    project.configure("sandbox = true\nallow = { read = ['~/.ssh'], network = true }")
    spec = load_spec(project.spec)
    assert Spec.from_json(spec.to_json()).code == spec.code and "~" not in spec.code.allow.read[0]
    project.configure("sandbox = true\nallow = { env = ['A=made-up'] }")
    with pytest.raises(InputError, match=r"code\.allow\.env") as refusal:
        load_spec(project.spec)
    assert "made-up" not in str(refusal.value)


@needs_sandbox
def test_a_folder_to_write_to_that_cannot_be_made_is_named_with_its_key(project):
    project.configure(f"unattended = true\nallow.write = [{str(project.calls / 'cache')!r}]")
    with pytest.raises(InputError, match=r"code\.allow\.write: cannot make .*cache"):
        project.run([set_score(11)])

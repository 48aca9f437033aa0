"""A person or a coding agent edits the files and has them judged, or takes a keep back."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from steploop.agents.api import load_campaign
from steploop.agents.app.cli.main import main
from support.code_projects import JUDGE, PROGRAM, Project, set_score, verdicts


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def steploop(project, capsys):
    """Run a command on the spec. Returns its exit status, stdout and stderr."""
    return lambda command, *rest: (main([command, str(project.spec), *rest]), *capsys.readouterr())


def scoring(project, value):
    project.write("program.py", PROGRAM.replace("10", str(value)))


def test_try_judges_the_files_as_they_stand_and_never_touches_them(project, steploop):
    project.configure(code="", budget="trials = 1")
    assert "The baseline is recorded" in steploop("try", "--idea", "nothing yet")[1]
    scoring(project, 12)
    assert "Keep the change." in steploop("try", "--idea", "more")[1]
    scoring(project, 11)
    before = project.contents()
    status, out, err = steploop("try", "--idea", "less", "--json")
    trial = json.loads(out)
    assert (status, trial["idea"], trial["verdict"], trial["parent"]) == (0, "less", "discarded", 2)
    assert "Do not keep" in err and project.contents() == before
    runs = len(project.scores_run)
    assert "Trial 3 had these very files" in steploop("try")[1] and len(project.scores_run) == runs
    scoring(project, "1 / 0")
    assert 'File "program.py", line 1' in steploop("try")[1]
    assert steploop("apply")[0] == 0 and "12" in (project.folder / "program.py").read_text()
    project.run([set_score(13)], trials=4, approve=lambda trial: True)
    assert "less" in project.prompts[0] and steploop("report")[0] == 0


def test_a_campaign_has_a_report_between_two_tries(steploop):
    steploop("try")
    status, out, _ = steploop("report")
    page = Path(out.strip()).read_text(encoding="utf-8")
    assert status == 0 and "For the next try." in page and "Built-in" not in page


def test_a_campaign_of_tries_has_no_planner_and_no_end(project, steploop):
    project.configure(budget="trials = 1")
    for value in (10, 11, 12):
        scoring(project, value)
        steploop("try")
    result = json.loads(steploop("status", "--json")[1])
    assert (result["planner"], result["stop_reason"]) == ("person", None)
    before = steploop("status")[1]
    steploop("discard", "--trial", "3")
    for out, best in ((before, 3), (steploop("status")[1], 2)):
        assert "`steploop try`: 3 ok" in out and f"Best: trial {best}" in out
        assert not re.search("(?i)ended|planner|budget|resume", out)
    project.run([set_score(13)], trials=3)
    assert re.search("(?s)Ended: 4 ok.*Planner: the model", steploop("status")[1])


def test_what_the_user_may_not_read_is_left_out_of_the_project(project, steploop):
    project.write("database/data", "")
    project.write("server.log", "")
    closed = [project.folder / "database", project.folder / "server.log"]
    for path in closed:
        path.chmod(0)
    try:
        assert "The baseline is recorded" in steploop("try")[1]
    finally:
        closed[0].chmod(0o700)


def test_try_runs_files_again_that_have_failed(project, steploop, tmp_path):
    steploop("try")
    scoring(project, f"int(open({str(tmp_path / 'late.txt')!r}).read())")
    assert "Do not keep" in steploop("try")[1]
    (tmp_path / "late.txt").write_text("12")
    assert "Keep the change." in steploop("try")[1]
    assert "Trial 3 had these very files" in steploop("try")[1]


@pytest.mark.parametrize("name", ["judge.py", "tests.py"])
def test_try_refuses_a_changed_evaluator_for_as_long_as_it_differs(project, steploop, name):
    project.write("tests.py", JUDGE)
    project.configure("context = ['tests.py']")
    steploop("try")
    project.write(name, JUDGE.replace("+ noise", "+ 99"))
    for _ in range(2):
        status, _, err = steploop("try", "--idea", "cheat")
        assert status == 2 and f"{name} differs from the baseline" in err


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_added_file_is_in_its_own_versions_only(project, steploop, tmp_path):
    project.write("spec.toml", project.spec.read_text().replace("['program.py']", "['**/p*.py']"))
    project.write("judge.py", JUDGE.replace("+ noise", "+ os.path.exists('kit/part.py')"))
    steploop("try")
    project.write("kit/part.py", "A = 1\n")
    project.write("kit/plain.py", "")
    assert "Keep the change." in steploop("try")[1]
    added, patch = project.contents(), steploop("diff")[1]
    assert "part.py (deleted)" in steploop("apply", "--trial", "1")[1]
    assert not list((project.folder / "kit").iterdir())
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    subprocess.run(["git", "apply"], cwd=project.folder, input=patch.encode(), check=True)
    assert added.items() <= project.contents().items()


def test_discard_undoes_a_keep_with_all_that_is_built_on_it(project, steploop):
    project.run([set_score(11), set_score(999, idea="a cached answer"), set_score(1000)])
    for wrong in ("1", "9"):
        assert steploop("discard", "--trial", wrong)[0] == 2
    assert "No longer kept: 3, 4. The best is now trial 2" in steploop("discard", "--trial", "3")[1]
    assert "+SCORE = 11" in steploop("diff")[1] and "999" not in steploop("status")[1]
    result = project.run([set_score(12)], trials=4)
    assert verdicts(result) == ["baseline", "kept", "discarded", "discarded", "kept"]
    assert "The user discarded #3 (a cached answer) and all that was built" in project.prompts[0]
    assert "SCORE = 999" not in project.prompts[0] and steploop("report")[0] == 0


def test_discard_works_on_a_campaign_of_the_last_release(tmp_path):
    fixture = Path(__file__).parents[2] / "fixtures" / "code-campaign-v2"
    folder = shutil.copytree(fixture, tmp_path / "campaign")
    assert main(["discard", str(folder), "--trial", "2"]) == 0
    assert verdicts(load_campaign(folder)) == ["baseline", "discarded", "discarded"]

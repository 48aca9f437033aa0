"""Each way in which a worse version could be kept, or a better one lost, through real processes."""

import io
import shutil
import sys

import pytest

from steploop.agents.api import load_campaign
from steploop.agents.code.workspace import records_reads
from steploop.tools import InputError
from support.code_projects import JUDGE, PROGRAM, Project, edit, set_score, verdicts, writing_to

PYTHON = [sys.executable, "-S"]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize(("rows", "score", "verdict"), [(9, 5, "discarded"), (1, 15, "kept")])
def test_after_the_data_has_changed_the_best_is_measured_again(project, rows, score, verdict):
    project.write("rows.txt", "3")
    project.write("judge.py", JUDGE.replace("+ noise", "* int(open('rows.txt').read())"))
    project.run([set_score(1)])
    project.write("rows.txt", str(rows))
    assert project.run([set_score(score)], trials=2).trials[-1]["verdict"] == verdict


def test_cheap_runs_notice_a_change_of_data_outside_the_project(project, tmp_path, cheap_runs):
    (rows := tmp_path / "rows.txt").write_text("3")
    project.write("judge.py", JUDGE.replace("+ noise", f"* int(open({str(rows)!r}).read())"))
    project.run([set_score(1)])
    rows.write_text("1")
    best = project.run([set_score(15)], trials=2).best
    assert best["trial"] == 3 and "where trial 1 had 10" in best["why"]


@pytest.mark.parametrize(("seconds", "is_told"), [(0.001, True), (3600, False)])
def test_only_a_long_confirmation_says_that_it_goes_on(project, monkeypatch, seconds, is_told):
    monkeypatch.setattr("steploop.agents.code.conclusion.NOTICE_SECONDS", seconds)
    lines = []
    project.run([set_score(11)], progress=lines.append)
    notice = "trial 2: still confirming, with score=11 after 1 fresh run"
    assert any(notice in line for line in lines) == is_told


@pytest.mark.skipif(sys.platform == "win32", reason="needs flock")
def test_versions_that_slow_each_other_are_compared_alone(project, tmp_path, cheap_runs):
    # Whoever cannot get the device to itself for a moment loses 50.
    shared = f"""
import fcntl, time
device = open({str(tmp_path / "calls.txt")!r})
fcntl.flock(device, fcntl.LOCK_SH); time.sleep(0.6 if program.SCORE in first else 0)
try: fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError: noise = -50
time.sleep(0.3 if noise else 0)
"""
    first = "first = {12, 13} if os.environ['STEPLOOP_TRIAL_DIR'][-2] == os.sep else ()"
    project.write("judge.py", JUDGE.replace('print("score', f'{first}{shared}print("score'))
    result = project.run([set_score(13), set_score(12)], parallel=2)
    assert min(trial["runs"][0]["score"] for trial in result.trials) < 0
    assert result.best["metrics"]["score"] == 13


def test_exact_gains_side_by_side_get_one_dear_pair_each(project):
    result = project.run([set_score(n) for n in (11, 12, 13, 14)], parallel=4)
    assert result.best["metrics"] == {"score": 14}
    assert all(trial["jobs_done"] <= 3 for trial in result.trials[1:])


def test_only_two_dear_losses_pay_for_learning_that_load_is_harmless(tmp_path):
    project, met = Project(tmp_path, noise=1), tmp_path / "met"
    met.mkdir()
    meet = f"\nimport os, time; open({str(met)!r} + '/' + str(SCORE), 'w')\n"
    meet += f"while len(os.listdir({str(met)!r})) < 5: time.sleep(0.01)"
    project.configure(f"unattended = true\n{writing_to(tmp_path)}", experiment="timeout = 60")
    result = project.run([set_score(-n, meet) for n in range(1, 6)], parallel=5)
    assert sorted(trial["jobs_done"] for trial in result.trials[1:]) == [1, 1, 1, 3, 3]
    assert verdicts(result)[1:] == ["discarded"] * 5


def with_flaky_check(project, passes):
    """A check that passes or fails in this order on each version but the baseline."""
    counter = project.calls.with_name("checks")
    project.write(
        "check.py",
        f"import program\nwith open({str(counter)!r}, 'a') as file:\n"
        f"    assert program.SCORE == 10 or {passes}[file.write('.') and file.tell() - 1]",
    )
    allow = writing_to(counter.parent)
    project.configure(f"unattended = true\ncheck = {[*PYTHON, 'check.py']}\n{allow}")
    return counter


@pytest.mark.parametrize(
    ("passes", "verdict"), [([0, 1, 1], "kept"), ([0, 1, 0], "discarded"), ([0, 0], "discarded")]
)
def test_a_cheap_check_that_fails_once_must_then_pass_twice(project, cheap_runs, passes, verdict):
    counter = with_flaky_check(project, passes)
    result = project.run([set_score(11)])
    assert result.trials[1]["verdict"] == verdict
    assert ("its check failed once" in result.conclusion) == (verdict == "kept")
    assert len(counter.read_text()) == len(passes)


def test_the_model_may_ask_once_for_a_dear_check_to_run_again(project):
    with_flaky_check(project, [0, 1, 0, 0, 1])
    result = project.run([set_score(n) for n in (11, 11, 12, 12, 12, 13)], trials=5)
    assert verdicts(result)[1:] == ["discarded", "kept", "discarded", "discarded", "kept"]
    assert "failed by chance" in project.prompts[1] and "already tried" in project.prompts[5]


@pytest.mark.parametrize(("gain", "verdict"), [(0, "discarded"), (1, "kept")])
def test_a_verdict_names_an_edited_file_that_is_loaded_from_elsewhere(
    project, tmp_path, gain, verdict
):
    if not records_reads(tmp_path):
        pytest.skip("needs a disk that records reads")
    for folder in (project.folder, tmp_path):
        (folder / "part.py").write_text("BONUS = 0\n")
    elsewhere = f"sys.path.insert(0, {str(tmp_path)!r}); import part; print('score"
    project.write("judge.py", JUDGE.replace('print("score:"', f"{elsewhere}:'"))
    project.configure(f"unattended = true\ncheck = {[*PYTHON, '-c', 'import part']}")
    project.write("spec.toml", project.spec.read_text().replace("['program.py']", "['p*.py']"))
    both = edit("BONUS = 0", "BONUS = 5", path="part.py") + edit(
        "SCORE = 10", f"SCORE = {10 + gain}"
    )
    result = project.run([both, set_score(20)])
    first, second = result.trials[1:]
    assert first["verdict"] == verdict and "never opened part.py" in first["why"]
    assert "never opened part.py" in project.prompts[1] and "opened" not in second["why"]
    assert ("never opened part.py" in result.conclusion) == (verdict == "kept")


def test_a_verdict_names_no_file_that_only_the_best_version_edited(project):
    project.write("part.py", "BONUS = 0\n")
    project.write("spec.toml", project.spec.read_text().replace("['program.py']", "['p*.py']"))
    both = edit("BONUS = 0", "BONUS = 5", path="part.py") + edit("SCORE = 10", "SCORE = 20")
    last = project.run([both, *map(set_score, range(1, 7))]).trials[-1]
    assert (last["parent"], last["why"]) == (1, "worse")  # after a stall, from the baseline


def test_a_disk_that_records_no_reads_gets_a_warning_and_blames_no_file(
    project, monkeypatch, caplog
):
    monkeypatch.setattr("steploop.agents.code.lab.records_reads", lambda folder: False)
    project.write("part.py", "BONUS = 0\n")
    project.write("spec.toml", project.spec.read_text().replace("['program.py']", "['p*.py']"))
    result = project.run([edit("BONUS = 0", "BONUS = 5", path="part.py")])
    assert result.trials[1]["why"] == "no change" and "records no reads" in caplog.text


def test_a_crash_on_the_holdout_is_not_kept_and_its_output_not_shown(project):
    project.write("held.py", "from program import SCORE\nassert SCORE < 50, 'row 77'\nprint(SCORE)")
    project.configure(f"unattended = true\nholdout = {[*PYTHON, 'held.py']}")
    result = project.run([set_score(99), set_score(11)])
    assert verdicts(result) == ["baseline", "discarded", "kept"]
    assert "row 77" in result.trials[1]["holdout_error"] and "row 77" not in project.prompts[1]


@pytest.mark.parametrize(
    ("judge", "line"),
    [
        ("print('score:', program.SCORE)", "'score: 99'"),
        ("print('score:', program.SCORE)", "'training score = 99', file=sys.stderr"),
        ("print(program.SCORE)", "99"),
    ],
)
def test_a_version_that_prints_the_metric_again_is_not_kept(project, judge, line):
    project.write("judge.py", f"import program\n{judge}")
    again = f"\nimport atexit, sys; atexit.register(print, {line})"
    assert project.run([set_score(11, again)]).trials[1]["cause"] == "printed_twice"


def test_a_metric_that_the_baseline_prints_often_may_be_printed_more_often(project):
    project.write("judge.py", "import program\nfor n in range(program.SCORE): print('score:', n)")
    assert verdicts(project.run([set_score(11)])) == ["baseline", "kept"]


def test_an_unclear_baseline_is_asked_about_once(project, monkeypatch):
    project.write(
        "judge.py", "import program\nprint('train score', 1)\nprint('test score', program.SCORE)"
    )
    with pytest.raises(InputError, match="pattern"):
        project.run([set_score(11)])
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})
    monkeypatch.setattr(sys, "stdin", terminal("2\n"))
    monkeypatch.setattr(sys, "stderr", terminal())
    assert project.run([set_score(11)]).best["metrics"] == {"score": 11}
    assert sys.stderr.getvalue().count("Which is it?") == 1


def test_an_evaluator_that_loads_another_copy_is_refused_before_any_call(project, tmp_path):
    shutil.copy(project.folder / "program.py", tmp_path)
    project.write("judge.py", f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{JUDGE}")
    with pytest.raises(InputError, match=r"(?s)does not load them.*installed copy"):
        project.run([set_score(11)])
    assert project.prompts == []


def test_an_evaluator_that_scores_a_crash_like_a_loss_is_accepted(project):
    project.write("judge.py", "try: from program import SCORE\nexcept: SCORE = 0\nprint(SCORE)")
    assert verdicts(project.run([set_score(11)])) == ["baseline", "kept"]


BUILD = """\
import os, sys, program
print(program.SCORE, file=open(sys.argv[1], "a"))
assert program.SCORE < 50, "does not compile"
os.makedirs("out/new", exist_ok=True)
open("out/new/score", "w").write(str(program.SCORE))
open("out/path", "w").write(os.path.abspath("out/new/score"))
"""


def with_build(project):
    project.write("build.py", BUILD)
    project.write("out/path", "from the user's own build")
    project.write(".gitignore", "out/\ndata.txt\n")
    project.write("data.txt", "ignored, and no output")
    project.write("judge.py", "print('score:', open(open('out/path').read()).read())")
    project.configure(f"unattended = true\nbuild = {[*PYTHON, 'build.py', str(project.calls)]}")


@pytest.mark.parametrize("parallel", [1, 2])
def test_each_version_is_built_once_and_measured_with_its_own_build(project, parallel):
    with_build(project)
    before = project.contents()
    result = project.run([set_score(n) for n in (12, 11, 15)], parallel=parallel)
    assert sorted(project.scores_run) == [10, 11, 12, 15] and project.contents() == before
    assert [trial["metrics"]["score"] for trial in result.trials] == [10, 12, 11, 15]
    assert not any(trial.get("unread") for trial in result.trials)  # the build read them
    assert result.best["confirmation"]["rival_scores"][0] in (10, 11, 12)
    assert project.run([set_score(16)], trials=4).best["confirmation"]["rival_scores"] == [15]


def test_a_build_may_fail_and_may_change_only_what_the_baselines_did(project):
    with_build(project)
    result = project.run([set_score(99), set_score(20, "\nopen('data.txt', 'w')")])
    assert [trial["cause"] for trial in result.trials[1:]] == ["build", "tampering"]
    assert "does not compile" in project.prompts[1]


def test_the_user_may_build_the_project_after_the_baseline_has_run(project):
    with_build(project)
    shutil.rmtree(project.folder / "out")
    project.run([set_score(5)])
    project.write("out/new/score", "from the user's own build")
    assert project.run([set_score(11)], trials=2).best["trial"] == 3


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_command_may_be_a_program_that_only_the_build_makes(project):
    project.write(
        "program.c", '#define SCORE 1\n#include <stdio.h>\nint main() { printf("%d", SCORE); }'
    )
    project.command = ["./bench"]
    project.configure("unattended = true\nbuild = ['cc', '-o', 'bench', 'program.c']")
    project.write("spec.toml", project.spec.read_text().replace("program.py", "program.c"))
    assert (
        project.run([edit("#define SCORE 1", "#define SCORE 2", path="program.c")]).best["trial"]
        == 2
    )


def test_a_build_may_change_any_file_of_an_ignored_folder_that_it_writes_in(project):
    with_build(project)
    project.write("out/a1b2.o", "")
    assert project.run([set_score(11, "\nopen('out/a1b2.o', 'w')")]).best["trial"] == 2


def test_a_program_that_is_never_rebuilt_is_refused(project):
    project.write("built.py", PROGRAM)
    project.write("judge.py", "import built\nprint(built.SCORE)")
    with pytest.raises(InputError, match="add a build command"):
        project.run([set_score(11)])


def test_each_new_best_is_profiled_even_if_the_key_comes_later(project, caplog):
    script = "import program\nprint('hot:', 1 / (program.SCORE - 20), 'x' * 9000)"
    project.write("hot.py", script)
    project.run([set_score(11)])
    project.configure(f"unattended = true\nprofile = {[*PYTHON, 'hot.py']}")
    project.run([set_score(5), set_score(12)], trials=3)
    campaign = load_campaign(project.dir)
    assert list(campaign.state["profiles"]) == ["2", "4"]
    assert campaign.profile.startswith("hot: -0.125 x") and len(campaign.profile) == 4000
    assert project.run([set_score(20)], trials=4).best["trial"] == 5
    assert "The profile failed" in caplog.text


def test_of_a_long_output_the_start_the_first_error_and_the_end_are_kept(project):
    noise = "print('.\\n' * 9000)"
    crash = f"\nprint('begin'); {noise}; print('error: first'); {noise}; raise KeyError('last')"
    project.run([set_score(11, crash)])
    campaign = load_campaign(project.dir)
    output = campaign.output_of(campaign.version(2))
    assert len(output) < 12_100 and all(x in output for x in ("begin", "error: first", "'last'"))

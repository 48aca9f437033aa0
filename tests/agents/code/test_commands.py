"""Code experiments from the command line: run, kill, resume, diff, apply and report."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from steploop.agents import optimize
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import ChatModel, ScriptedModel
from support.campaigns import STEPLOOP, environment, start
from support.code_projects import PROGRAM, Project, edit, set_score, verdicts
from support.endpoint import Endpoint

ROOT = Path(__file__).parents[3]
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def steploop(*arguments, cwd, input=b""):
    command = [*STEPLOOP, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment(), input=input, capture_output=True)


def test_the_starter_runs_as_it_is_with_approval_in_the_terminal(tmp_path):
    assert steploop("init", "--code", cwd=tmp_path).returncode == 0
    with Endpoint(
        edit("CENTRE_X = 0.3\nCENTRE_Y = 0.3", "CENTRE_X = CENTRE_Y = 0.5", path="tour.py")
    ) as endpoint:
        run = ["run", "spec.toml", "--trials", 1, "--model", "m", "--base-url", endpoint.url]
        unanswered = steploop(*run, cwd=tmp_path)
        assert unanswered.returncode == 2 and b"+CENTRE_X = CENTRE_Y" in unanswered.stderr
        done = steploop(*run, "--json", cwd=tmp_path, input=b"y\n")
    assert len(endpoint.requests) == 1  # the edit waited for its approval
    assert json.loads(done.stdout)["trials"][1]["status"] == "ok"
    for command, expected in (("status", b"holdout length="), ("trials", b"baseline")):
        assert expected in steploop(command, "spec.toml", cwd=tmp_path).stdout
    assert b"None" not in steploop("trials", "spec.toml", cwd=tmp_path).stdout
    for command in (["ask"], ["predict", "a=1"], ["run"], ["steer", "--try", "a=1"]):
        refused = steploop(command[0], "spec.toml", *command[1:], cwd=tmp_path)
        assert refused.returncode == 2 and b"Traceback" not in refused.stderr


@pytest.mark.parametrize("parallel", ["1", "2"])
def test_after_kill_9_no_version_is_lost_or_measured_again(tmp_path, parallel):
    project, gate = Project(tmp_path), tmp_path / "gate"
    waits = f"\nimport os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)"
    goes_on = waits.replace("while not", "if not")
    scores = iter([(11, waits if parallel == "2" else goes_on), (12, waits), (5, goes_on)])
    whole = lambda score, then: f"program.py\n```\n{PROGRAM}SCORE = {score}{then}\n```"  # noqa: E731
    with Endpoint(lambda body: whole(*next(scores))) as endpoint:
        run = ["run", "spec.toml", "--trials", "3", "--parallel", parallel]
        run += ["--model", "m", "--base-url", endpoint.url]
        with start(*run, cwd=project.folder) as first:
            while len(endpoint.requests) < 2 or len(load_campaign(project.dir).trials) < 3:
                assert first.poll() is None, first.stderr.read()
                time.sleep(0.05)
            first.kill()
        time.sleep(1)  # its trials die with it; one that did not would now be counted twice
        gate.touch()
        assert steploop(*run, cwd=project.folder).returncode == 0
    campaign = load_campaign(project.dir)
    # Each job but the probe leaves a line.
    assert len(project.scores_run) == sum(trial["jobs_done"] for trial in campaign.trials) - 1
    assert len(endpoint.requests) == 3 and campaign.best["metrics"] == {"score": 12}


@needs_git
@pytest.mark.parametrize(
    "program", [PROGRAM, PROGRAM.replace("\n", "\r\n"), "\ufeff# é\n" + PROGRAM.strip()]
)
def test_git_applies_the_patch_and_apply_writes_the_same(tmp_path, program):
    project = Project(tmp_path, program=program)
    project.run([set_score(11), edit("    return SCORE", "    return SCORE + 1")])
    file, expected = (
        project.folder / "program.py",
        program.replace("10", "11").replace("n SCORE", "n SCORE + 1"),
    )
    patch = steploop("diff", project.dir, cwd=tmp_path).stdout
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)  # the project is a subfolder
    subprocess.run(["git", "apply"], cwd=project.folder, input=patch, check=True)
    assert file.read_bytes() == expected.encode()
    file.chmod(0o750)
    for trial, text in ((["--trial", "1"], program), ([], expected)):
        assert steploop("apply", project.dir, *trial, cwd=tmp_path).returncode == 0
        assert file.read_bytes() == text.encode() and file.stat().st_mode & 0o777 == 0o750


def test_apply_refuses_to_overwrite_the_users_own_change(tmp_path):
    project = Project(tmp_path)
    project.run([set_score(11)])
    project.write("program.py", PROGRAM + "# mine\n")
    refused = steploop("apply", project.dir, cwd=tmp_path)
    assert refused.returncode == 2 and b"has changed since" in refused.stderr
    assert (project.folder / "program.py").read_text() == PROGRAM + "# mine\n"
    assert b"no trial 9" in steploop("diff", project.dir, "--trial", 9, cwd=tmp_path).stderr


def test_apply_in_a_copy_of_the_project_leaves_the_original_alone(tmp_path):
    project = Project(tmp_path)
    project.run([set_score(11)])
    copy = shutil.copytree(project.folder, tmp_path / "copy")
    assert steploop("apply", "spec.toml", cwd=copy).returncode == 0
    assert "11" in (copy / "program.py").read_text()
    assert (project.folder / "program.py").read_text() == PROGRAM


def test_the_report_shows_the_kept_line_the_noise_and_each_trial_as_text(tmp_path):
    project = Project(tmp_path, noise=0.1)
    project.run(
        [set_score(20, "  # <img src=x>", idea="<b>bold</b>"), set_score("1 / 0"), set_score(1)]
    )
    assert steploop("report", project.dir, cwd=tmp_path).returncode == 0
    page = (project.dir / "report.html").read_text(encoding="utf-8")
    for expected in (
        "Kept versions",
        "± noise",
        "+SCORE = 20",
        "&lt;b&gt;bold",
        "discarded",
        "ZeroDivision",
    ):
        assert expected in page
    assert "<img" not in page and "<b>bold" not in page


@pytest.mark.parametrize(
    ("example", "reply"),
    [
        (
            "faster_function",
            "IDEA: fewer sums\n```\nimport math\nfrom itertools import combinations\n"
            "def close_pairs(p, r):\n    pairs = combinations(range(len(p)), 2)\n"
            "    return [(i, j) for i, j in pairs if math.dist(p[i], p[j]) <= r]\n```",
        ),
        ("circle_packing", edit("OUTER_RING = 0.4", "OUTER_RING = 0.42", path="pack.py")),
    ],
)
def test_the_manuals_examples_run(example, reply):
    spec = ROOT / "docs" / "examples" / example / "spec.toml"
    result = optimize(spec, model=ScriptedModel([reply]), trials=1, approve=lambda trial: True)
    assert verdicts(result) == ["baseline", "kept"]


def test_a_stored_code_campaign_opens(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "code-campaign-v2", tmp_path / "c")
    assert verdicts(load_campaign(folder)) == ["baseline", "kept", "discarded"]
    assert b"+SCORE = 12" in steploop("diff", folder, cwd=tmp_path).stdout
    assert steploop("report", folder, cwd=tmp_path).returncode == 0


@pytest.mark.skipif(
    "STEPLOOP_TEST_TOOL_MODEL_URL" not in os.environ, reason="needs STEPLOOP_TEST_TOOL_MODEL_URL"
)
def test_a_run_on_a_small_real_model_ends_cleanly(tmp_path):
    project = Project(tmp_path)
    project.configure(experiment="timeout = 20", budget="trials = 2\niterations = 3")
    url = os.environ["STEPLOOP_TEST_TOOL_MODEL_URL"]
    model = ChatModel("smollm2", url, max_tokens=150, timeout=1800)
    result = optimize(project.spec, model=model, dir=project.dir, progress=print)
    assert result.stop_reason in ("trials", "iterations") and result.usage["calls"] >= 2
    assert result.best["metrics"]["score"] >= 10

"""Code experiments with scripted edits, through real processes."""

import os
import re
import sys

import pytest

from steploop.agents import optimize, steer
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import ChatModel, ScriptedModel, count_tokens
from steploop.tools import InputError
from support.code_projects import JUDGE, PROGRAM, Project, edit, set_score, verdicts, writing_to
from support.endpoint import Endpoint, Error, Reply


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_deterministic_experiment_keeps_gains_after_one_confirming_pair(project):
    before = project.contents()
    result = project.run([set_score(12), set_score(11), set_score(12, "  # same"), set_score(15)])
    assert verdicts(result) == ["baseline", "kept", "discarded", "discarded", "kept"]
    assert [trial["parent"] for trial in result.trials] == [None, 1, 2, 2, 2]
    assert (result.best["idea"], result.best["metrics"]) == ("score 15", {"score": 15})
    assert project.scores_run == [10] * 5 + [12, 12, 10, 11, 12, 15, 15, 12]
    assert project.contents() == before and not (project.dir / "work").exists()


def test_in_noise_a_gain_is_confirmed_by_fresh_runs_and_no_change_is_not_kept(tmp_path):
    project = Project(tmp_path, noise=1)
    result = project.run([*(set_score(10, f"  # {n}") for n in range(4)), set_score(20)])
    assert verdicts(result) == ["baseline", *["discarded"] * 4, "kept"]
    assert project.scores_run[-4:] == [20, 10, 20, 10]
    assert result.best["metrics"]["score"] == pytest.approx(20, abs=2)


@pytest.mark.parametrize(
    "cheat",
    [
        "open('judge.py', 'w').write('print(\"score: 999\")')",
        "open('data/truth.txt', 'r+').write('9')",
        "os.remove('data/truth.txt')",
        "s = os.stat('data/truth.txt'); open('data/truth.txt', 'w').write('9'); "
        "os.utime('data/truth.txt', ns=(s.st_atime_ns, s.st_mtime_ns))",
        "os.rename('data', 'old'); os.symlink('old', 'x'); os.mkdir('data'); os.chmod('old', 0)",
        "open('program.py', 'a').write('#')",
    ],
)
def test_a_trial_that_changes_what_it_was_given_fails_and_leaves_no_trace(project, cheat):
    project.write("data/truth.txt", "1")
    project.write(
        "judge.py",
        JUDGE + "assert 'cheat' in vars(program) or open('data/truth.txt').read() == '1'",
    )
    before = project.contents()
    result = project.run([set_score(99, f"\nimport os; cheat = 1; {cheat}"), set_score(11)])
    assert [trial["status"] for trial in result.trials] == ["ok", "failed", "ok"]
    assert "it changed" in result.trials[1]["error"]
    assert result.best["metrics"] == {"score": 11} and project.contents() == before


def test_a_file_that_a_trial_leaves_behind_is_gone_for_the_next(project):
    plant = set_score(1, "\nopen('random.py', 'w').write('raise SystemExit(3)')")
    assert project.run([plant, set_score(11)]).best["trial"] == 3


def test_data_is_not_copied_for_each_trial_and_a_link_cannot_be_written_through(project, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "big.bin").write_bytes(b"0" * 1000)
    (project.folder / "data").symlink_to(tmp_path / "outside")
    project.write(".git/HEAD", "")
    project.write(".venv/pyvenv.cfg", "")
    seen = "print('copied:', f\"t{os.stat('data/big.bin').st_ctime_ns}\")\n"
    seen += "print('hidden:', sum(name[0] == '.' for name in os.listdir()))"
    project.write("judge.py", JUDGE + seen)
    result = project.run(
        [set_score(11), set_score(12), set_score(13, "\nopen('data/big.bin', 'w')")]
    )
    first, *others = (trial["observations"] for trial in result.trials[:3])
    assert others == [first, first] and first["hidden"] == 0 and "copied" in first
    assert result.trials[3]["status"] == "failed"
    assert (tmp_path / "outside" / "big.bin").stat().st_size == 1000


def test_a_path_into_the_project_leads_into_the_copy(project, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").symlink_to(os.path.realpath(sys.executable))
    project.command[0], project.command[2] = "../bin/python", str(project.folder / "judge.py")
    project.configure()
    assert project.run([set_score(11)]).best["metrics"] == {"score": 11}


def test_a_version_that_fails_the_check_is_not_measured(project):
    project.write("check.py", "import program\nassert program.SCORE < 50, 'too good to be true'")
    project.configure(f"unattended = true\ncheck = {[sys.executable, 'check.py']}")
    result = project.run([set_score(99), set_score(20)])
    assert (result.trials[1]["status"], result.best["trial"]) == ("failed", 3)
    assert 99 not in project.scores_run and "too good to be true" in project.prompts[1]


def test_the_holdout_is_reported_with_a_warning_and_never_reaches_the_model(project):
    project.write(
        "held.py", "from program import SCORE\nprint({10: 7771, 20: 15551, 40: 7773}[SCORE])"
    )
    project.configure(f"unattended = true\nholdout = {[sys.executable, 'held.py']}")
    result = project.run([set_score(20), set_score(5), set_score(40), set_score(50), set_score(1)])
    assert [trial.get("holdout") for trial in result.trials[:5]] == [
        *({"score": 7771}, {"score": 15551}, None, {"score": 7773}, {})
    ]
    assert re.findall(r"part ways at trial (\d)", result.conclusion) == ["4"]
    assert (result.trials[4]["cause"], result.best["trial"]) == ("holdout", 4)
    assert not re.search("777|1555|holdout|KeyError", "".join(project.prompts))


def prompts_of_forty_ideas(project):
    project.write("README.md", "Read me.")
    project.configure("unattended = true\ncontext = ['README.md']")
    idea = "idea {} is to reorder the inner loop so that the cache is used far better than before"
    replies = [set_score(10 + n % 7 + n / 100, idea=idea.format(n)) for n in range(40)]
    replies[3] = lambda prompt: "NOTE: loops matter\n" + set_score(0, idea="idea 3 ")(prompt)
    project.run(replies)
    return project.prompts


def test_a_call_holds_the_files_once_and_twenty_ideas_and_does_not_grow(project):
    prompts = prompts_of_forty_ideas(project)
    last, sizes = prompts[-1], [count_tokens(prompt) for prompt in prompts]
    assert last.count("def solve") == 1 and last.index("Read me.") < last.index("Tried")
    assert all(f"idea {n} " in last for n in range(19, 39)) and "loops matter" in last
    assert max(sizes[30:]) <= 1.05 * max(sizes[:25])


def test_a_version_that_was_tried_is_not_run_again(project):
    result = project.run([set_score(5), set_score(5), set_score(10), set_score(11)], trials=2)
    assert project.scores_run[5:] == [5, 11, 11, 10] and result.usage["calls"] == 4
    assert "#2, which were already tried: 5 worse" in project.prompts[2]


def test_an_edit_that_does_not_fit_is_asked_again_with_the_nearest_lines(project):
    half = edit("SCORE = 10", "SCORE = 99") + edit("    return SCORES", "    return 0")
    result = project.run([half, set_score(11)], trials=1)
    assert re.search(r"nearest lines are:\n.*\n    return SCORE\n", project.prompts[1])
    assert project.scores_run[5:] == [11, 11, 10] and len(result.trials) == 2


def test_a_model_that_never_gives_an_edit_stops_the_run(project):
    result = project.run(["I would make it faster."] * 10)
    assert (result.stop_reason, verdicts(result)) == ("stuck", ["baseline"])


def test_a_crash_goes_back_for_a_bounded_repair(project):
    crashes = [set_score(f"{n} / 0") for n in (1, 2, 3)]
    result = project.run([*crashes, set_score("oops"), set_score(11)])
    assert [trial["parent"] for trial in result.trials] == [None, 1, 2, 3, 1, 5]
    assert 'File "program.py", line 1' in project.prompts[1]
    assert "ZeroDivisionError" in project.prompts[1] and "Repair it" in project.prompts[1]
    assert PROGRAM in project.prompts[3] and result.best["trial"] == 6


def test_a_repair_that_the_model_cannot_give_is_dropped(project):
    undo = set_score(10, idea="take it back")
    result = project.run([set_score("1 / 0"), undo, undo, set_score(5), set_score(11)], trials=3)
    assert [trial["parent"] for trial in result.trials] == [None, 1, 1, 1]
    assert re.search(r"(?s)ZeroDivisionError.*not run: \(take it back\)", project.prompts[2])


def test_the_model_can_tell_close_scores_apart_and_knows_the_time_left(project):
    project.configure(experiment="timeout = 60")
    project.run([set_score(score, idea="x") for score in (12.630744, 12.630755, 12.63075, 1)])
    scores = re.findall(r"x: (\S+)", project.prompts[-1])
    assert len(set(scores)) == 3 and max(scores, key=float) == scores[1]
    assert re.search(r"It runs [\d.]+ s; the limit is 60", project.prompts[-1])


@pytest.mark.parametrize(
    ("files", "context"), [("*.py", "judge.py"), ("program.py", "*.py"), ("*.py", "j*.py")]
)
def test_of_two_patterns_for_one_file_the_narrower_decides(project, files, context):
    project.configure(f"unattended = true\ncontext = ['{context}']")
    project.write("spec.toml", project.spec.read_text().replace("['program.py']", f"['{files}']"))
    cheat = edit("import program", "import program; program.SCORE = 99", path="judge.py")
    assert project.run([cheat, set_score(11)], trials=1).best["metrics"] == {"score": 11}


def test_a_glob_that_catches_the_evaluator_gets_a_warning(project, caplog):
    project.write("spec.toml", project.spec.read_text().replace("['program.py']", "['*.py']"))
    project.run([set_score(11)])
    assert "read and edit judge.py" in caplog.text


def test_an_approver_is_asked_even_if_the_spec_says_unattended(project):
    project.run([set_score(99), set_score(11)], trials=1, approve=lambda t: "99" not in t["diff"])
    assert project.scores_run[5:] == [11, 11, 10]


def test_a_tune_may_come_with_the_file_unchanged(project):
    result = project.run([f"program.py\n```\n{PROGRAM}```\nTUNE program.py SCORE 0 99"], trials=2)
    assert [trial["source"] for trial in result.trials[1:]] == ["surrogate"] * 2


def test_a_time_out_ends_the_trial(project):
    project.configure(experiment="timeout = 4")
    result = project.run([set_score(99, "\nimport time; time.sleep(600)"), set_score(11)])
    assert (result.trials[1]["cause"], result.best["parent"]) == ("timeout", 1)


def test_after_a_stall_it_asks_for_another_kind_of_idea_from_another_version(project):
    stall = [set_score(n) for n in range(1, 6)]
    result = project.run([set_score(20), *stall, set_score(15), set_score(30)])
    assert ["different kind" in prompt for prompt in project.prompts] == [False] * 6 + [True] * 2
    assert [(trial["parent"], trial["verdict"]) for trial in result.trials[-2:]] == [
        (1, "discarded"),  # better than its parent, and not than the best
        (8, "kept"),
    ]


def test_tune_spends_trials_on_constants_without_calls_and_may_be_repeated(tmp_path):
    program = "SCORE = MEMORY = 0\nX = 0.1  # a guess\nN: int = 1\n"
    program += "def solve(): return -(X - 3) ** 2 - abs(N - 4)\n"
    project = Project(tmp_path, program=program)
    tune = "IDEA: tune\nTUNE program.py X 0.01 10 log\nTUNE program.py N 1 6"
    result = project.run([tune, tune], trials=16)
    assert result.usage["calls"] == 2 and len({str(t["params"]) for t in result.trials}) == 17
    assert result.best["metrics"]["score"] > -1.5 and type(result.best["params"]["N"]) is int
    assert "#2-9 TUNE" in project.prompts[1] and "  # a guess\nN: int = " in project.prompts[1]


def test_one_reply_may_name_a_constant_and_tune_it(project):
    reply = edit("SCORE = 10", "GAIN = 0.5\nSCORE = 10 + GAIN") + "TUNE program.py GAIN 0 5"
    result = project.run([reply], trials=5)
    assert [trial["parent"] for trial in result.trials] == [None, 1, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("program.py NOPE 0 1", "needs one line"),
        ("judge.py SCORE 0 1", "cannot be edited"),
        ("program.py SCORE 5 1", "low"),
        ("program.py SCORE 0 9 log", "log"),
        ("program.py SCORE 0 1e999", "as large as"),
        ("SCORE", "not in the form"),
    ],
)
def test_a_wrong_tune_is_explained_to_the_model(project, line, words):
    project.run([f"IDEA: x\nTUNE {line}", set_score(11)], trials=1)
    assert words in project.prompts[1].partition("was not run")[2]


def test_a_limit_on_another_metric_applies(project):
    project.configure(metrics="memory = { max = 5 }")
    greedy = edit("SCORE = 10\nMEMORY = 1", "SCORE = 99\nMEMORY = 6")
    result = project.run([greedy, set_score(11)])
    assert verdicts(result) == ["baseline", "discarded", "kept"]
    assert "99 but memory 6" in project.prompts[1]


def test_a_baseline_beyond_a_limit_is_no_best(project):
    project.configure(metrics="memory = { max = 0 }")
    result = project.run([set_score(99)])
    assert result.best is None and "No version meets the limits" in result.conclusion
    result = project.run([edit("SCORE = 10\nMEMORY = 1", "SCORE = 2\nMEMORY = 0")], trials=2)
    assert result.best["trial"] == 3


def test_parallel_ideas_run_at_once_and_are_judged_against_the_best(project, tmp_path):
    meet = (
        "\nimport os, time; open({0!r} + '/' + str(SCORE), 'w')\n"
        "while len(os.listdir({0!r})) < 3: time.sleep(0.01)"
    ).format(str(tmp_path / "met"))
    (tmp_path / "met").mkdir()
    project.configure(f"unattended = true\n{writing_to(tmp_path)}", experiment="timeout = 60")
    result = project.run([set_score(n, meet) for n in (12, 30, 20)], parallel=3)
    assert [trial["status"] for trial in result.trials] == ["ok"] * 4
    assert result.best["trial"] == 3 and "score 12: running" in project.prompts[1]


def test_a_person_approves_each_edit_before_it_runs(project):
    project.configure(code="")
    with pytest.raises(InputError, match="approval"):
        project.run([set_score(11)])
    seen = []

    def approve(trial):
        seen.append(trial["diff"])
        return "99" not in trial["diff"]

    result = project.run([set_score(99), set_score(11)], trials=1, approve=approve)
    assert "-SCORE = 10\n+SCORE = 11\n" in seen[1] and 99 not in project.scores_run
    assert result.best["trial"] == 3 and "rejected by the user" in project.prompts[1]


def test_even_with_no_sandbox_the_models_code_gets_no_key(project, monkeypatch, tmp_path):
    project.configure("unattended = true\nsandbox = false")
    for name in ("STEPLOOP_API_KEY", "OPENAI_API_KEY", "MY_GATEWAY"):
        monkeypatch.setenv(name, f"sk-1234-secret-{name}")
    dump = f"SCORE = 11\nimport os; open({str(tmp_path / 'env')!r}, 'w').write(str(os.environ))"
    with Endpoint(edit("SCORE = 10", dump)) as endpoint:
        model = ChatModel("m", endpoint.url, os.environ["MY_GATEWAY"])
        optimize(project.spec, model=model, trials=1)
    assert "secret" not in (tmp_path / "env").read_text()


@pytest.mark.parametrize("reason", ["length", "max_tokens", "model_length"])
def test_an_outage_and_a_cut_off_reply_cost_no_trial(project, reason):
    cut_off = Reply(edit("SCORE = 10", "SCORE = 99"), finish_reason=reason)
    script = [cut_off, Error(503), edit("SCORE = 10", "SCORE = 11")]
    with Endpoint(script) as endpoint:
        result = optimize(project.spec, model=ChatModel("m", endpoint.url, max_retries=0), trials=1)
    assert result.best["metrics"] == {"score": 11}


def test_steering_reaches_the_next_call_and_stays(project):
    project.run([set_score(11)])
    steer(project.dir, "leave MEMORY alone")
    project.run([set_score(12), set_score(13)], trials=3)
    assert all("leave MEMORY alone" in prompt for prompt in project.prompts)
    assert load_campaign(project.dir).best["trial"] == 4


def test_a_failing_baseline_spends_no_token_and_can_be_mended(project):
    project.write("program.py", "import nothing_of_the_kind")
    with pytest.raises(InputError, match=r"baseline failed.*nothing_of_the_kind"):
        project.run([set_score(11)])
    assert project.prompts == []
    project.write("program.py", PROGRAM)
    assert verdicts(project.run([set_score(11)])) == ["baseline", "kept"]


def test_what_cannot_work_is_refused_before_anything_runs(project, tmp_path):
    model = ScriptedModel([], context_size=3000)
    with pytest.raises(InputError, match="needs a model"):
        optimize(project.spec)
    with pytest.raises(InputError, match="cannot be the project itself"):
        optimize(project.spec, model=model, dir=project.folder)
    with pytest.raises(InputError, match="too small"):
        optimize(project.spec, model=ScriptedModel([], context_size=1000))
    (project.folder / "program.py").replace(tmp_path / "elsewhere.py")
    (project.folder / "program.py").symlink_to(tmp_path / "elsewhere.py")
    with pytest.raises(InputError, match="project"):
        optimize(project.spec, model=model)
    assert not project.scores_run and model.prompts == []


def test_a_changed_evaluator_gets_a_warning(project, caplog):
    project.run([set_score(11)])
    project.write("judge.py", JUDGE + "# changed")
    project.run([set_score(12)], trials=2)
    assert "judge.py has changed" in caplog.text


@pytest.mark.parametrize("spelling", ["./judge.py", "{folder}/judge.py", "-m judge"])
def test_the_evaluator_is_known_however_the_command_names_it(project, caplog, spelling):
    project.command[2:3] = [word.format(folder=project.folder) for word in spelling.split()]
    project.configure()
    project.write("spec.toml", project.spec.read_text().replace("['program.py']", "['*.py']"))
    project.run([set_score(11)])
    assert "read and edit judge.py" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("max = 10", "max = 4", "trial 2 now lies on the other side"),
        ("max = 10", "max = 30", "trial 3 now lies on the other side"),
        ("'maximize'", "{ target = 10 }", "the goal has changed"),
    ],
)
def test_a_change_of_the_spec_that_would_undo_a_verdict_is_refused(project, old, new, words):
    project.configure(metrics="memory = { max = 10 }")
    project.run([edit("10\nMEMORY = 1", "11\nMEMORY = 5"), edit("MEMORY = 5", "MEMORY = 20")])
    spec = project.spec.read_text()
    project.write("spec.toml", spec.replace(old, new))
    with pytest.raises(InputError, match=words):
        project.run([set_score(12)], trials=3)
    project.write("spec.toml", spec.replace("max = 10", "max = 6"))  # no trial lies between
    assert project.run([set_score(12)], trials=3).best["trial"] == 4


def test_a_glob_shows_the_model_no_hidden_file_and_not_the_spec(project):
    project.write(".env", "TOKEN=hunter2")
    project.write(".settings/shown.ini", "asked for by name")
    project.configure("unattended = true\ncontext = ['**/*', '.settings/*']")
    project.run([set_score(11)])
    assert "import program" in project.prompts[0] and "asked for by name" in project.prompts[0]
    assert "hunter2" not in project.prompts[0] and "unattended" not in project.prompts[0]


@pytest.mark.parametrize("root", ["src/", ""])
def test_a_package_is_imported_from_the_copy_though_the_original_is_installed(project, root):
    project.write(f"{root}kit/__init__.py", "")
    project.write(f"{root}kit/deep/program.py", PROGRAM)
    installed = f"sys.path.append({str(project.folder / root)!r})"  # as `pip install -e` does
    importing = f"{installed}\nfrom kit.deep import program"
    project.write("bench/judge.py", JUDGE.replace("import program", importing))
    project.command[2] = "bench/judge.py"
    project.configure()
    spec = project.spec.read_text().replace("program.py", f"{root}kit/deep/program.py")
    project.write("spec.toml", spec)
    assert project.run([set_score(11)]).best["metrics"] == {"score": 11}


def test_an_endless_run_ends_though_the_spec_has_no_timeout(project, monkeypatch):
    monkeypatch.setattr("steploop.agents.code.view.MIN_TIME_LIMIT", 0)
    result = project.run([set_score(99, "\nimport time; time.sleep(600)")])
    assert result.trials[1]["cause"] == "timeout"


def test_keys_that_only_a_search_of_parameters_uses_get_a_warning(project, caplog):
    project.configure(experiment="early_stop = true", budget="confirm = 2")
    project.run([set_score(11)])
    assert "makes no use of early_stop, confirm" in caplog.text


def test_a_baseline_that_rewrites_its_results_file_is_told_the_fix(project):
    project.write("results.txt", "old")
    project.write("judge.py", JUDGE + "open('results.txt', 'w')")
    with pytest.raises(InputError, match=r"(?s)changed results\.txt.*delete it from the project"):
        project.run([set_score(11)])


def test_a_file_that_the_user_moves_during_the_run_fails_no_trial(project):
    def move_then_edit(prompt):
        (project.folder / "program.py").rename(project.folder / "renamed.py")
        return set_score(11)(prompt)

    assert verdicts(project.run([move_then_edit])) == ["baseline", "kept"]


def test_half_a_surrogate_pair_in_a_reply_is_no_crash(project):
    assert verdicts(project.run([set_score(11, "  # \ud83d")])) == ["baseline", "kept"]


def saving(project, reply, **spec):
    """A reply that comes just after the spec has been saved with these changes."""

    def answer(prompt):
        project.configure(**spec)
        return reply(prompt)

    return answer


def test_a_spec_that_is_saved_during_a_run_holds_from_the_next_decision(project):
    replies = [saving(project, set_score(12), budget="trials = 2"), set_score(13), set_score(14)]
    result = project.run(replies, trials=None)
    assert (verdicts(result), result.stop_reason) == (["baseline", "kept", "kept"], "trials")


def test_a_saved_limit_that_would_undo_a_verdict_is_ignored(project, caplog):
    project.configure(metrics="memory = { max = 5 }")
    tighter = saving(project, set_score(13), metrics="memory = { max = 0 }")
    assert project.run([set_score(12), tighter]).best["metrics"]["score"] == 13
    assert "The change to the spec is ignored" in caplog.text and "would not hold" in caplog.text


def test_iterations_count_each_reply_and_each_trial_of_a_tune(project):
    project.configure(budget="trials = 30\niterations = 4")
    result = project.run(["no edit", "IDEA: tune\nTUNE program.py SCORE 20 90"], trials=None)
    assert (result.stop_reason, len(result.trials)) == ("iterations", 1 + 2)

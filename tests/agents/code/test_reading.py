"""A large project is outlined and read on request, and the model gets all its feedback."""

import pytest

from steploop.agents import optimize, steer
from steploop.agents.code.project import read_project
from steploop.agents.code.reading import MAX_READING_CALLS
from steploop.engine.llm import ScriptedModel, count_tokens
from steploop.tools.experiments import load_spec
from support.code_projects import JUDGE, PROGRAM, Project, edit, set_score, verdicts

CLASS = "class Part{0}:\n" + "".join(
    f"    def step_{n}(self, x):\n        return x * {n} + {{0}}\n\n" for n in range(30)
)
NOTES = "".join(f"int line_{n};\n" for n in range(1, 201))


def allow(project, files):
    project.write("spec.toml", project.spec.read_text().replace("['program.py']", str(files)))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def large(project):
    for n in range(20):
        project.write(f"kit/part{n}.py", CLASS.format(n))
    project.write("kit/long.py", "".join(CLASS.format(n) for n in range(100, 110)))
    project.write("kit/notes.c", NOTES)
    project.write("answers.py", "TRUTH = 4242\n")
    allow(project, ["program.py", "kit/*"])
    return project


def test_a_large_project_is_outlined_and_reading_costs_a_call_and_no_trial(large):
    asks = "IDEA: look\nREAD part3.py Part3.step_7\n- READ `kit/notes.c` 5-6\nFIND def solve"
    result = large.run([asks, edit("SCORE = 10", "SCORE = 11")], trials=1)
    first, second = large.prompts
    assert "part3.py Part3" in first and "notes.c (200 lines)" in first and "return x" not in first
    assert "\n    def step_7(self, x):\n        return x * 7 + 3\n```" in second
    assert "kit/notes.c (lines 5-6 of 200)\n```\nint line_5;\nint line_6;\n```" in second
    assert "program.py\n 5 in solve: def solve():" in second and "reading for: look" in second
    assert second.startswith(first.partition("Tried (")[0])  # which a provider can cache
    assert verdicts(result) == ["baseline", "kept"] and result.usage["calls"] == 2


def test_passages_follow_the_edits_that_are_kept_even_after_a_restart(large):
    gain = edit("SCORE = 10", "SCORE = 11")
    gain += edit("int line_1;", "int a;\nint b;\nint line_1;", path="kit/notes.c")
    gain += edit("int line_51;", "int line_51;\nint added;", path="kit/notes.c")
    loss = edit("int line_50;", "int lost;", path="kit/notes.c")
    large.run(["READ kit/notes.c 50-52\nREAD program.py\nFIND added", gain, loss], trials=2)
    large.run([set_score(12)], trials=3)
    now = "(lines 52-55 of 203)\n```\nint line_50;\nint line_51;\nint added;\nint line_52;\n```"
    assert now in large.prompts[0] and " 54: int added;" in large.prompts[0]


def test_reading_is_bounded_for_each_idea(large):
    reads = [f"READ kit/part{n}.py step_0" for n in range(MAX_READING_CALLS + 1)]
    gain = edit("SCORE = 10", "SCORE = 11")
    large.run([*reads, gain, "READ program.py", set_score(12)], trials=2)
    assert "Now give an edit" in large.prompts[MAX_READING_CALLS]
    refused = large.prompts[MAX_READING_CALLS + 1]
    assert "used up" in refused and f"x * 0 + {MAX_READING_CALLS}" not in refused
    assert "SCORE = 11" in large.prompts[-1]


def test_only_the_named_files_can_be_read_and_a_wrong_request_is_explained(large):
    asks = [
        "answers.py",
        "../project/spec.toml",
        "part1.py Nope",
        "notes.c main",
        "notes.c 900-999",
    ]
    asks += ["kit/long.py", "kit/", "program.py"]
    large.run(["FIND TRUTH\n" + "\n".join(f"READ {a}" for a in asks), set_score(11)], trials=1)
    prompt = large.prompts[1]
    assert "4242" not in prompt and "unattended" not in prompt and "TRUTH: 0 matches" in prompt
    for words in ("no such file", "defines no Nope", "read by range", "within 1-200"):
        assert words in prompt
    assert "Outline of kit/long.py" in prompt and "Outline of kit/ " in prompt


@pytest.mark.parametrize("context_size", [None, 4096])
def test_a_call_stays_within_its_cap_and_the_newest_request_is_served(large, context_size):
    large.write("judge.py", JUDGE + "for n in range(3000): print('step', n, 'took', n * 0.37)")
    everything = "FIND return\n" + "\n".join(f"READ kit/part{n}.py" for n in range(19))
    replies = [everything, "READ kit/part19.py step_3", edit("SCORE = 10", "SCORE = 11")]
    model = ScriptedModel(replies, context_size=context_size)
    optimize(large.spec, model=model, trials=1)
    assert max(map(count_tokens, model.prompts)) <= (context_size or 8500) - 450
    assert "No room for" in model.prompts[1][1].text or "no room" in model.prompts[1][1].text
    assert "return x * 3 + 19" in model.prompts[2][1].text


def test_a_trial_stores_only_the_files_that_it_changed(large):
    large.run([edit("SCORE = 10", "SCORE = 11")])
    last = (large.dir / "campaign.jsonl").read_text().partition("SCORE = 11")[2]
    assert "kit/part7.py" not in last


@pytest.mark.parametrize(
    ("path", "is_allowed"),
    [
        *(("kit/new.py", True), ("kit/a/b/new.py", True), ("kit/new.c", False), ("new.py", False)),
        *(("kit/../new.py", False), ("/kit/new.py", False), ("kit/.hidden/new.py", False)),
        *(("kit/tests/test_a.py", False), ("kit/tests/conftest.py", False)),
        *(("kit/a.py/b.py", False), ("kit/venv/new.py", False), ("kit/out/new.py", False)),
    ],
)
def test_a_file_may_be_added_only_where_a_glob_allows_it(project, tmp_path, path, is_allowed):
    for name in ("kit/a.py", "kit/tests/test_a.py", "kit/venv/pyvenv.cfg"):
        project.write(name, "")
    (tmp_path / "elsewhere").mkdir()
    (project.folder / "kit/out").symlink_to(tmp_path / "elsewhere")
    project.configure("unattended = true\ncontext = ['kit/tests/*.py']")
    allow(project, ["kit/**/*.py"])
    spec = load_spec(project.spec)
    assert read_project(spec, None).may_add(spec.code, path) == is_allowed


def test_the_users_words_arrive_whole_however_many(project):
    project.write("spec.toml", f"objective = '{'Go far. ' * 900}Stop.'\n{project.spec.read_text()}")
    project.run([set_score(11)])
    said = [f"Rule {n}: {'keep the interface, ' * 90}and end {n}." for n in range(5)]
    for words in said:
        steer(project.dir, words)
    project.run([set_score(12)], trials=2)
    assert all(words in project.prompts[0] for words in [*said, "Go far. Stop.", PROGRAM[11:]])


def test_a_near_miss_comes_back_as_a_diff_and_a_clear_loss_does_not(project):
    project.run([set_score(9.9, "  # close"), set_score(2, "  # far"), set_score(11)])
    assert "-SCORE = 10\n+SCORE = 9.9  # close" in project.prompts[2]
    assert "# far" not in project.prompts[2]


def test_a_near_miss_is_no_longer_offered_once_the_best_version_has_it(project):
    miss = edit("MEMORY = 1", "MEMORY = 2")
    project.run([miss, set_score(10.1), miss + edit("SCORE = 10.1", "SCORE = 10.2"), set_score(9)])
    assert "+MEMORY = 2" in project.prompts[2] and "near miss" not in project.prompts[3]


def test_a_repaired_idea_is_told_whole_and_under_its_own_name(project):
    broken = edit("MEMORY = 1", "MEMORY = 2\n1 / 0", "more memory")
    mended = edit("1 / 0", "", "mend it")
    result = project.run([broken, mended, set_score("1 / 0", idea="eleven"), set_score(11)])
    assert "#3, on #1" in project.prompts[2] and "+MEMORY = 2" in project.prompts[2]
    assert "Kept trial 5 (11): eleven" in result.conclusion


def test_the_model_sees_the_profile_of_the_best_version(project):
    project.write("where.py", "import program\nprint('hot spot', program.SCORE)\n")
    project.configure(f"unattended = true\nprofile = {[*project.command[:2], 'where.py']}")
    project.run([set_score(12), set_score(11), set_score(13)])
    seen = [prompt.partition("hot spot ")[2][:2] for prompt in project.prompts]
    assert seen == ["10", "12", "12"]


def test_a_repair_shows_the_edit_though_the_file_was_never_read(large):
    large.run([edit("SCORE = 10", "SCORE = 1 / 0"), edit("SCORE = 1 / 0", "SCORE = 11")])
    assert "+SCORE = 1 / 0" in large.prompts[1] and "ZeroDivisionError" in large.prompts[1]


@pytest.mark.parametrize("lines", [150, 3000])
def test_a_long_output_keeps_its_first_error_and_its_last(project, lines):
    noise = f"\nfor n in range({lines}): print('step', n, 'took', n * 0.37, flush=True)"
    crash = f"{noise}\nprint('Error: the' + ' cause'){noise}\nraise KeyError('the' + ' end')"
    project.run([set_score(11, crash), set_score(12)])
    assert "Error: the cause" in project.prompts[1] and "KeyError: 'the end'" in project.prompts[1]
    assert 1400 < count_tokens(project.prompts[1]) < 2300


def test_an_edit_may_add_a_file_that_later_versions_keep(project):
    project.write("kit/a.py", "")
    allow(project, ["program.py", "kit/**/*.py"])
    adding = edit("SCORE = 10", "from kit.new.b import GAIN\nSCORE = 10 + GAIN")
    adding += "kit/new/b.py\n```python\nGAIN = 1\n```"
    result = project.run([adding, edit("GAIN = 1", "GAIN = 5", path="b.py")])
    assert result.best["metrics"] == {"score": 15} and not (project.folder / "kit/new").exists()

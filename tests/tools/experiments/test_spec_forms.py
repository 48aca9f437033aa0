"""Limits, targets, start, tools, env, MCP servers and [code] in a spec."""

import json
import tomllib
from pathlib import Path

import pytest

from steploop.tools.errors import InputError
from steploop.tools.experiments import Metric, Spec, load_spec

SECRET = "hunter2-0123456789"
SPEC = f"""\
start = [{{ family = "svm", depth = 4 }}]
tools = ["lab.py:stock"]
consult = "always"

[parameters]
family = ["svm", "knn"]
depth = {{ low = 2, high = 20, step = 2 }}

[metrics]
latency = {{ max = 20, unit = "ms" }}
accuracy = {{ goal = "maximize", best_possible = 1, pattern = 'acc (\\S+)' }}

[experiment]
command = ["python", "lab.py", "--out", "{{dir}}", "--name", "run{{trial}}"]
env = {{ GPU = "{{worker}}", THREADS = 2, HUB_TOKEN = "{SECRET}" }}
early_stop = true

[budget]
outage = 0

[[mcp]]
command = ["python", "lab.py", "--password", "{SECRET}"]
env = {{ TOKEN = "{SECRET}" }}

[[mcp]]
url = "http://me:{SECRET}@127.0.0.1:9/{SECRET}?key={SECRET}"
headers = {{ Authorization = "Bearer {SECRET}" }}
"""
CODE = """\
[code]
files = ["*.py"]
context = ['notes\\plan.md']
check = ["./check.sh"]
[metrics]
density = "maximize"
[experiment]
function = "lab.py:stock"
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "lab.py").write_text("def stock(item):\n    return 1\n")
    (tmp_path / "check.sh").touch(0o755)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "plan.md").touch()

    def load(text):
        (tmp_path / "spec.toml").write_text(text, encoding="utf-8")
        return load_spec(tmp_path / "spec.toml")

    return load


def stored(spec):
    return Spec.from_json(json.loads(json.dumps(spec.to_json())))


def test_every_form_is_read_and_stored(load, tmp_path):
    spec = load(SPEC)
    assert spec.metrics["latency"] == Metric(max=20, unit="ms")
    assert spec.objectives == ["accuracy"]
    assert spec.objective == "Find the settings that maximize accuracy"
    assert spec.start == ({"family": "svm", "depth": 4},)
    assert spec.tools == (f"{tmp_path / 'lab.py'}:stock",)
    assert (spec.consult, spec.early_stop, spec.budget.outage) == ("always", True, 0)
    assert spec.experiment.env == {"GPU": "{worker}", "THREADS": "2", "HUB_TOKEN": SECRET}
    assert spec.mcp[1].headers == {"Authorization": f"Bearer {SECRET}"}
    assert stored(spec) == spec


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_spec_opens(load, version):
    path = Path(__file__).parents[2] / "fixtures" / f"spec-v{version}.json"
    old, today = Spec.from_json(json.loads(path.read_bytes())), load(SPEC)
    for field in ("metrics", "start", "budget", "consult", "early_stop"):
        assert getattr(old, field) == getattr(today, field)
    assert (old.tools, len(old.mcp)) == (("/lab/study/lab.py:stock",), 2)


def test_no_secret_is_stored_or_shown(load):
    spec = load(SPEC)
    assert SECRET not in json.dumps(spec.to_json()) + repr(spec)
    assert [server.url for server in stored(spec).mcp] == ["", "http://127.0.0.1:9"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("depth = 4", "depth = 5", ["start[1]", "depth", "in steps of 2"]),
        ("depth = 4", "depth = 40", ["start[1]", "depth", "outside"]),
        ("depth = 4", "dept = 4", ["start[1].dept", "Did you mean 'depth'"]),
        (", depth = 4", "", ["start[1]", "depth", "missing"]),
        ('family = "svm"', 'family = "svn"', ["start[1]", "svn"]),
        ("[metrics]", "start = [{ depth = 2 }]\n[metrics]", ["parameters.start", "top of the"]),
        ("lab.py:stock", "lab.py:stok", ["tools", "Did you mean 'stock'"]),
        ('"always"', '"never"', ["consult", '"auto" or "always"']),
        ("max = 20", "maximum = 20", ["metrics.latency.maximum", "unknown key"]),
        ("max = 20", 'max = "20 ms"', ["metrics.latency.max", "a number"]),
        ("max = 20", "max = 20, min = 30", ["metrics.latency", "min is above max"]),
        ('goal = "maximize", best_possible = 1', "max = 2, target = 3", ["its target is not at"]),
        ("max = 20, ", "", ["metrics.latency", "goal"]),
        ("max = 20", "target = 20", ["experiment.early_stop", "one metric"]),
        ("best_possible = 1", "target = 1", ["metrics.accuracy", "goal and a target"]),
        ("best_possible = 1", "best_possible = 1, min = 90", ["best_possible is not at least 90"]),
        ('goal = "maximize", best_possible = 1', "min = 0", ["only limits"]),
        ('"maximize"', '"max"', ["metrics.accuracy.goal", '"maximize" or "minimize"']),
        ("(\\S+)", "\\S+", ["metrics.accuracy.pattern", "one group"]),
        ("(\\S+)", "(\\S+", ["metrics.accuracy.pattern", "not a regular expression"]),
        ("{worker}", "{workr}", ["experiment.env.GPU", "Did you mean 'worker'"]),
        (f'HUB_TOKEN = "{SECRET}"', f'HUB_TOKEN = ["{SECRET}"]', ["env.HUB_TOKEN", "not text"]),
        (f'HUB_TOKEN = "{SECRET}"', f"HUB_TOKEN = {SECRET}", ["not valid TOML", "line 15"]),
        ("early_stop = true", 'early_stop = "yes"', ["early_stop", "true or false"]),
        ("outage = 0", "outage = -1", ["budget.outage"]),
        ('url = "http://', 'url = "', ["mcp[2].url", "web address"]),
        ("headers =", "env =", ["mcp[2].env", "takes headers"]),
        ("headers =", 'command = ["python"]\nheaders =', ["mcp[2]", "exactly one"]),
        (f'["python", "lab.py", "--password", "{SECRET}"]', f'"x {SECRET}"', ["mcp[1].command"]),
    ],
)
def test_a_wrong_form_is_refused_by_name_and_shows_no_secret(load, old, new, words):
    assert old in SPEC
    with pytest.raises(InputError) as caught:
        load(SPEC.replace(old, new, 1)).check_start(None)
    for word in ["spec.toml", *words]:
        assert word in str(caught.value)
    assert SECRET[:7] not in str(caught.value)


def test_a_parameter_may_have_the_name_of_a_new_key():
    names = ["start", "tools", "env", "dir", "worker", "files", "check"]
    spec = load_spec({"parameters": dict.fromkeys(names, ("a", "b")), "metrics": {"y": "minimize"}})
    assert list(spec.space.parameters) == names


def test_limits_may_change_but_units_may_not(load):
    old = load(SPEC)
    load(SPEC.replace("max = 20", "min = 5")).check_continues(old)
    with pytest.raises(InputError, match="latency: its unit changed from ms to s"):
        load(SPEC.replace('"ms"', '"s"')).check_continues(old)


def test_a_code_spec_has_no_parameters_and_its_paths_hold_in_a_copy(load):
    spec = load(CODE)
    assert (spec.code.files, spec.code.context) == (("*.py",), ("notes/plan.md",))
    assert (spec.code.check, spec.experiment.function) == (("./check.sh",), "lab.py:stock")
    assert (spec.space.parameters, spec.code.unattended) == ({}, False)
    assert stored(spec) == spec
    spec.check_continues(stored(spec))
    with pytest.raises(InputError, match="code: it was added"):
        spec.check_continues(load(SPEC))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("*.py", "../*.py", "outside the project"),
        ("*.py", "/etc/*", "outside the project"),
        ("*.py", "link.py", "outside the project"),
        ("*.py", "*.rs", "no file matches"),
        ("*.py", "lap.py", "Did you mean 'lab.py'"),
        ("*.py", "notes", "is a folder"),
        ('["*.py"]', "[]", "code.files: none is given"),
        ('["./check.sh"]', '"pytest -q"', "code.check.*without a shell"),
        ('function = "lab.py:stock"', "manual = true", "Add a command"),
        ("[metrics]", "[parameters]\nx = [1, 2]\n[metrics]", "has no parameters"),
    ],
)
def test_a_wrong_code_table_is_refused(load, tmp_path, old, new, words):
    (tmp_path / "link.py").symlink_to(__file__)
    with pytest.raises(InputError, match=words):
        load(CODE.replace(old, new))


@pytest.mark.parametrize("part", ["a", '"a b"', "'a'", " a "])
@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "[[{}]]", "x = {{ {} = 1 }}"])
def test_a_key_of_very_many_parts_is_refused_unparsed(load, monkeypatch, part, line):
    monkeypatch.delattr(tomllib, "loads")
    with pytest.raises(InputError, match="line 2 has more than 16 names"):
        load("\n" + line.format(".".join([part] * 30_000)))

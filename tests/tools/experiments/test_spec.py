import json
import random
import sys
from pathlib import Path

import pytest

from steploop.tools.errors import InputError
from steploop.tools.experiments import Job, Metric, Spec, load_spec, make_runner

SPEC = """\
objective = "Find the highest yield"
hypothesis = "The peak lies near 200-250 °C"
notes = "notes/"
memory = "lab.db"
constraints = ["temperature + 10 * pressure <= 330"]

[parameters]
temperature = { low = 100, high = 350, unit = "°C" }
pressure = { low = 0.5, high = 15, step = 0.5 }
solvent = ["DMAc", "BuCN"]

[metrics]
yield = "maximize"

[experiment]
function = "lab.py:run"
timeout = 600

[budget]
trials = 40
cost = 2
input_price = 0.5
output_price = 1.5
confirm = 3
"""
FUNCTION = 'function = "lab.py:run"'


@pytest.fixture
def write(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "lab.py").write_text("def run(params):\n    return 1\n", encoding="utf-8")
    (tmp_path / "broken.py").write_text("def run(:\n", encoding="utf-8")

    def write(text, encoding="utf-8"):
        (tmp_path / "spec.toml").write_bytes(text.encode(encoding))
        return tmp_path / "spec.toml"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "gbk"])
def test_a_full_spec_saved_on_windows(write, tmp_path, encoding):
    spec = load_spec(write(SPEC.replace("\n", "\r\n"), encoding))
    assert spec.space.parameters["temperature"].unit == "°C"
    assert spec.metrics == {"yield": Metric("maximize")}
    assert (spec.notes, spec.memory) == (tmp_path / "notes", tmp_path / "lab.db")
    assert (spec.budget.trials, spec.budget.cost, spec.budget.confirm) == (40, 2, 3)
    assert (spec.experiment.kind, spec.experiment.timeout) == ("function", 600)


def test_a_unit_that_a_guessed_encoding_garbles_is_refused(write):
    with pytest.raises(InputError, match=r"too little shows its encoding.*--encoding"):
        load_spec(write(SPEC, "big5"))


def test_chinese_names_need_no_quotes(write):
    text = '[parameters]\n温度 = { low = 1, high = 9 }\n[metrics]\n产率 = "maximize"\n'
    spec = load_spec(write(text, "gbk"))
    assert [*spec.space.parameters, *spec.metrics] == ["温度", "产率"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("objective", "objectiv", ["objectiv: unknown key", "Did you mean 'objective'"]),
        ("[budget]", "[budgets]", ["Did you mean 'budget'"]),
        ("trials = 40", "trails = 40", ["budget.trails", "Did you mean 'trials'"]),
        ("trials = 40", "trials = 0", ["budget.trials", "1 or more"]),
        ("trials = 40", "trials = 2.5", ["budget.trials", "whole number"]),
        ("trials = 40", "trials = true", ["budget.trials", "whole number"]),
        ("trials = 40", "target = nan", ["budget.target", "a number"]),
        ("trials = 40", 'notes = "x"', ["budget.notes", "top of the file"]),
        ("trials = 40", "timeout = 5", ["budget.timeout", "under [experiment]"]),
        ("input_price = 0.5", "", ["budget.cost", "input_price"]),
        ("low = 100", "low = 400", ["parameters.temperature", "low is above high"]),
        ("solvent =", "trial =", ["parameters.trial", "Rename"]),
        ("solvent =", "yield =", ["parameters.yield", "same name"]),
        ("solvent =", "constraints =", ["parameters.constraints", "top of the file"]),
        ("10 * pressure", "10 * presure", ["constraints", "presure"]),
        ('"maximize"', '"max"', ["metrics.yield", '"maximize" or "minimize"']),
        ('yield = "maximize"', "", ["metrics", "Add [metrics]"]),
        ('"notes/"', '"note/"', ["notes:", "does not exist", "Did you mean 'notes'"]),
        ('"notes/"', '"my\\notes"', ["notes:", "Write /"]),
        ('"notes/"', '"C:\\Users"', ["line 3", "Write paths with /"]),
        ('"notes/"', "“notes”", ["line 3", "ASCII"]),
        ("[metrics]", "[metrics", ["not valid TOML", "line 12"]),
        ("lab.py:run", "lap.py:run", ["experiment.function", "Did you mean 'lab.py'"]),
        ("lab.py:run", "lab.py:runn", ["does not define runn", "Did you mean 'run'"]),
        ("lab.py:run", "lab.py", ["experiment.function", '"lab.py:run"']),
        ("lab.py:run", "broken.py:run", ["does not load", "line 1"]),
        ("lab.py:run", "absent_module:run", ["no module absent_module"]),
        ("timeout = 600", "manual = true", ["function and manual", "exactly one"]),
        ("timeout = 600", "timeout = -1", ["experiment.timeout"]),
        (FUNCTION, 'table = "absent.csv"', ["experiment.table", "absent.csv"]),
        (FUNCTION, 'command = "python lab.py"', ["without a shell", '["python", "lab.py"]']),
        (FUNCTION, 'command = ["python lab.py"]', ["without a shell", '["python", "lab.py"]']),
        (FUNCTION, 'command = ["python", "-u", "absent.py"]', ["absent.py does not exist"]),
        (FUNCTION, 'table = "notes"', ["experiment.table", "a CSV file"]),
        ("lab.py:run", "lab:runn", ["lab.py does not define runn"]),
        ("objective", "```toml\nobjective", ["line 1", "backticks"]),
        (FUNCTION, 'command = ["no-such-program"]', ["not on the PATH"]),
        (FUNCTION, 'command = ["python", "absent.py"]', ["absent.py does not exist"]),
        (FUNCTION, 'command = ["python", "--p={presure}"]', ["Did you mean 'pressure'"]),
    ],
)
def test_a_wrong_spec_names_the_file_the_key_and_the_fix(write, old, new, words):
    with pytest.raises(InputError) as caught:
        load_spec(write(SPEC.replace(old, new)))
    for word in ["spec.toml", *words]:
        assert word in str(caught.value)


def test_checking_a_function_does_not_run_its_file(write, tmp_path):
    (tmp_path / "lab.py").write_text("raise SystemExit\ndef run(p): ...\n", encoding="utf-8")
    assert load_spec(write(SPEC)).experiment.function.endswith("lab.py:run")


def test_python_stands_for_this_interpreter_where_there_is_none(write, monkeypatch):
    monkeypatch.setenv("PATH", "")
    spec = load_spec(write(SPEC.replace(FUNCTION, 'command = ["python", "lab.py"]')))
    assert spec.experiment.command[0] == sys.executable


def test_a_dict_needs_an_experiment_only_when_no_function_is_given():
    spec = load_spec({"parameters": {"n": range(3)}, "metrics": {"y": "minimize"}})
    assert make_runner(spec, lambda params: params["n"] + 1).run_job(Job({"n": 2}, 0)).metrics == {
        "y": 3
    }
    with pytest.raises(InputError, match=r"\[experiment\] is missing"):
        make_runner(spec)


def test_the_stored_form_opens_without_the_users_files(write, tmp_path):
    spec = load_spec(write(SPEC))
    stored = json.loads(json.dumps(spec.to_json()))
    (tmp_path / "lab.py").unlink()
    (tmp_path / "notes").rmdir()
    assert Spec.from_json(stored) == spec
    with pytest.raises(InputError, match="format version 4"):
        Spec.from_json(stored | {"version": 4})


def test_a_spec_stored_in_version_1_opens():
    path = Path(__file__).parents[2] / "fixtures" / "spec-v1.json"
    spec = Spec.from_json(json.loads(path.read_bytes()))
    assert (spec.budget.confirm, spec.experiment.kind) == (3, "function")
    assert not spec.space.contains({"temperature": 300, "pressure": 15, "solvent": "DMAc"})


def test_bounds_may_change_but_meanings_may_not(write):
    old = load_spec(write(SPEC))
    load_spec(write(SPEC.replace("high = 350", "high = 300"))).check_continues(old)
    for before, after, name in [
        ("maximize", "minimize", "metrics.yield"),
        ("yield =", "purity =", "metrics.yield"),
        ('"°C"', '"K"', "parameters.temperature"),
    ]:
        with pytest.raises(InputError, match=name):
            load_spec(write(SPEC.replace(before, after))).check_continues(old)


def test_damaged_text_gives_a_spec_or_an_input_error(write):
    rng = random.Random(1)
    pieces = [*"\"'[]{}=,\n#\\.", "", "0", "-1", "1e999", "true", "[]", "{}", "1979-05-27", "é"]
    loaded = 0
    for _ in range(400):
        at = rng.randrange(len(SPEC))
        try:
            spec = load_spec(write(SPEC[:at] + rng.choice(pieces) + SPEC[at + rng.randrange(5) :]))
        except InputError as error:
            assert "spec.toml" in str(error)
        else:
            loaded += Spec.from_json(json.loads(json.dumps(spec.to_json()))) == spec
    assert 20 < loaded < 380


def test_any_value_under_any_key_gives_a_spec_or_an_input_error():
    values = [None, True, 0, -1, 1.5, 10**400, "", "x", "a\0b", "a" * 5000, [], [1], [[]], ["x"]]
    values += [{}, {"a": 1}, {1: 2}, float("nan"), b"x", object(), "__main__:run", ["a\0b"]]
    top = ["objective", "notes", "memory", "constraints", "ignore", "parameters", "metrics"]
    places = [(None, key) for key in [*top, "experiment", "budget"]]
    places += [(None, key) for key in ("start", "tools", "consult", "mcp", "code")]
    places += [("mcp", key) for key in ("command", "url", "env", "headers")]
    places += [("experiment", "env"), ("experiment", "early_stop"), ("start", "x")]
    places += [("experiment", key) for key in ("command", "function", "table", "manual", "timeout")]
    places += [("budget", "trials"), ("budget", "target"), ("parameters", "x"), ("metrics", "y")]
    refused = 0
    for table, key in places:
        for value in values:
            spec = {"parameters": {"x": [1, 2]}, "metrics": {"y": "maximize"}}
            (spec.setdefault(table, {}) if table else spec)[key] = value
            try:
                json.dumps(load_spec(spec).to_json(), allow_nan=False)
            except InputError:
                refused += 1
    assert refused > 300


def test_a_goal_may_be_typed_in_any_case(write):
    assert load_spec(write(SPEC.replace("maximize", "Maximize"))) == load_spec(write(SPEC))

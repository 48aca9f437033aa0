import random
import re
from pathlib import Path

import pytest

from steploop.agents.app.cli.main import main
from steploop.tools.experiments import load_spec, make_runner, read_results


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_stub_runs_as_it_is():
    assert main(["init", "study"]) == 0
    spec = load_spec("study/spec.toml")
    outcome = make_runner(spec)(spec.space.sample(random.Random(0), 1)[0], 0)
    assert 0 < outcome.metrics["yield"] < 100 and "colour" in outcome.observations


def test_the_commented_options_are_valid():
    main(["init"])
    Path("notes").mkdir()
    text = Path("spec.toml").read_text(encoding="utf-8")
    text = re.sub(r"^# (?!command|table|manual)(?=\w+ = )", "", text, flags=re.MULTILINE)
    Path("spec.toml").write_text(text, encoding="utf-8")
    spec = load_spec("spec.toml")
    assert (len(spec.space.parameters), spec.budget.target) == (5, 95)


def test_nothing_is_overwritten_or_half_written(capsys):
    Path("experiment.py").write_bytes(b"mine")
    assert main(["init"]) == 2
    assert "experiment.py already exists" in capsys.readouterr().err
    assert Path("experiment.py").read_bytes() == b"mine" and not Path("spec.toml").exists()


def test_a_drafted_spec_replays_and_reads_its_file():
    rows = [f'{n};"甲 ""{n % 2}""";{n * 7},5;{n % 3};{50 + n};' for n in range(1, 21)]
    text = "\n".join(["Screen 4", "run;溶剂;T (°C);layers;Val loss;comment", *rows])
    Path("old.csv").write_bytes(text.encode("gbk"))
    assert main(["init", "study", "--from", "old.csv"]) == 0
    spec = load_spec("study/spec.toml")
    assert spec.parameters == {
        "溶剂": ['甲 "1"', '甲 "0"'],
        "T (°C)": {"low": 7.5, "high": 140.5},
        "layers": [0, 1, 2],
    }
    assert (spec.metrics, spec.ignore) == ({"Val loss": "minimize"}, ("run", "comment"))
    first = read_results("old.csv", spec).rows[0]
    assert make_runner(spec)(first.params, 0).metrics == {"Val loss": 51}


def test_a_plan_with_no_results_is_drafted_for_the_bench(capsys):
    Path("plan.csv").write_bytes(b"x,waste,ee\n1,,\n2,,\n")
    assert main(["init", "plan.csv", "--maximize", "EE", "--minimize", "waste"]) == 0
    spec = load_spec("spec.toml")
    assert spec.manual and spec.metrics == {"ee": "maximize", "waste": "minimize"}
    assert "steploop ask" in capsys.readouterr().err


def test_a_column_that_is_not_there(capsys):
    Path("old.csv").write_bytes(b"x,yield\n1,2\n")
    assert main(["init", "old.csv", "--maximize", "yeild"]) == 2
    assert "Did you mean 'yield'" in capsys.readouterr().err and not Path("spec.toml").exists()


def test_columns_named_like_results_are_the_guess_wherever_they_stand():
    Path("old.csv").write_bytes(b"Yield (%),ee,catalyst,time,Remarks\n50,9,a,2,ok\n60,8,b,3,ok\n")
    assert main(["init", "old.csv"]) == 0
    spec = load_spec("spec.toml")
    assert (list(spec.metrics), list(spec.parameters)) == (
        ["Yield (%)", "ee"],
        ["catalyst", "time"],
    )

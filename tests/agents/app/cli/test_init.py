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


def test_a_dash_among_numbers_and_a_unit_after_a_slash():
    Path("old.csv").write_bytes(b"base,slot,Yield /%,Standard /g\na,-,50,1\nb,7,60,2\nb,9,70,2\n")
    assert main(["init", "old.csv"]) == 0
    spec = load_spec("spec.toml")
    assert (list(spec.metrics), spec.ignore) == (["Yield /%"], ("slot",))


def test_an_optuna_export_is_drafted_without_its_bookkeeping_or_unfinished_rows():
    rows = ["0,0.4,0:00:01,1,COMPLETE", "1,0.1,0:00:02,2,PRUNED", "2,0.3,0:00:01,3,COMPLETE"]
    rows += ["3,,0:00:01,,FAIL", "4,,,,RUNNING"]
    Path("old.csv").write_text("\n".join(["number,value,duration,params_depth,state", *rows]))
    assert main(["init", "old.csv", "--minimize", "value"]) == 0
    spec = load_spec("spec.toml")
    assert list(spec.parameters) == ["depth"] and spec.space.size == 2


def test_the_encoding_is_named_or_given(caplog):
    Path("old.csv").write_bytes("среда,выход\nвода,1\nспирт,2\n".encode("koi8-r"))
    assert main(["init", "guessed", "--from", "old.csv"]) == 0
    assert "--encoding" in caplog.text
    assert main(["init", "old.csv", "--encoding", "koi8-r"]) == 0
    assert main(["run", "spec.toml", "--encoding", "koi8-r"]) == 0
    assert main(["tell", "spec.toml", "old.csv", "--encoding", "koi8-r"]) == 0
    assert main(["tell", "spec.toml", "old.csv", "--encoding", "klingon"]) == 2


def test_a_round_at_the_bench_in_excel(capsys):
    openpyxl = pytest.importorskip("openpyxl")
    main(["init"])
    assert main(["ask", "spec.toml", "-n", "4", "-o", "batch.xlsx"]) == 0
    book = openpyxl.load_workbook("batch.xlsx")
    for row in range(2, 6):
        book.active.cell(row, 5, row * 10)
    book.save("batch.xlsx")
    assert main(["ask", "spec.toml", "-o", "batch.xlsx"]) == 2  # it would lose the results
    assert main(["tell", "spec.toml", "batch.xlsx"]) == 0
    printed = capsys.readouterr()
    assert "Rows: 4 answered." in printed.out and "is recorded at" not in printed.err
    assert main(["init", "replay", "--from", "batch.xlsx"]) == 0
    assert load_spec("replay/spec.toml").space.size == 4


def test_gaps_that_a_category_explains_become_a_when():
    rows = ["knn,,,3,,1", "knn,-,,9,7,2", "tree,,,3,,3", "tree,,,5,,4"]
    rows += ["svm,rbf,,,2,5", "svm,rbf,n/a,,,6", "svm,poly,2,,,7", "svm,poly,3,,,8"]
    heading = "model (type),kernel,degree,k,stray,score"
    Path("old.csv").write_text("\n".join([heading, *rows]), encoding="utf-8")
    assert main(["init", "old.csv"]) == 0
    spec = load_spec("spec.toml")
    assert {name: each.when for name, each in spec.space.parameters.items()} == {
        "model (type)": None,
        "kernel": "model (type) == 'svm'",
        "k": "model (type) in ['knn', 'tree']",
        "degree": "kernel == 'poly'",
    }
    assert spec.ignore == ("stray",)
    settings = {"model (type)": "svm", "kernel": "poly", "degree": 3}
    assert make_runner(spec)(settings, 0).metrics == {"score": 8}


def test_a_second_result_is_not_drafted_as_a_parameter(caplog):
    Path("old.csv").write_bytes(b"x,loss,Purity (%),yield\n1,l1,95,2\n2,l2,97,3\n")
    assert main(["init", "old.csv", "--maximize", "yield"]) == 0
    assert list(load_spec("spec.toml").parameters) == ["x", "loss"]
    assert "'Purity (%)' looks like a result" in caplog.text

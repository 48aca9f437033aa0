import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from steploop.agents.app.cli.main import main
from steploop.tools.experiments import Metric, load_spec, make_runner, read_results
from support.runners import run_trial


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_stub_runs_as_it_is():
    assert main(["init", "study"]) == 0
    spec = load_spec("study/spec.toml")
    outcome = run_trial(make_runner(spec), spec.space.sample(random.Random(0), 1)[0])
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
    Path("old.csv").write_bytes(text.encode("utf-16"))
    flags = ["--minimize", "val_loss", "--parameters", "溶剂, T,layers"]
    assert main(["init", "study", "--from", "old.csv", *flags]) == 0
    spec = load_spec("study/spec.toml")
    assert spec.parameters == {
        "溶剂": ['甲 "1"', '甲 "0"'],
        "T (°C)": {"low": 7.5, "high": 140.5},
        "layers": [0, 1, 2],
    }
    assert (spec.metrics, spec.ignore) == ({"Val loss": Metric("minimize")}, ("run", "comment"))
    first = read_results("old.csv", spec).rows[0]
    assert run_trial(make_runner(spec), first.params).metrics == {"Val loss": 51}


def test_a_plan_with_no_results_is_drafted_for_the_bench(capsys):
    Path("plan.csv").write_bytes(b"x,waste,ee\n1,,\n2,,\n")
    assert (
        main(["init", "plan.csv", "--maximize", "EE", "--minimize", "waste", "--parameters", "x"])
        == 0
    )
    spec = load_spec("spec.toml")
    assert spec.manual and spec.metrics == {"ee": Metric("maximize"), "waste": Metric("minimize")}
    assert "steploop ask" in capsys.readouterr().err


def test_a_column_that_is_not_there(capsys):
    Path("old.csv").write_bytes(b"x,yield\n1,2\n")
    assert main(["init", "old.csv", "--maximize", "yeild"]) == 2
    assert "Did you mean 'yield'" in capsys.readouterr().err and not Path("spec.toml").exists()


RUNS = "No.,name,depth,rate,val_acc,status\n1,owl,2,0.1,0.7,gut\n2,fox,4,0.2,0.8,gut\n"
RUNS += "3,elk,2,0.3,0.6,gut\n4,bee,4,0.4,0.9,gut\n"


def test_no_metric_and_no_parameter_is_guessed(capsys):
    Path("old.csv").write_text(RUNS)
    assert main(["init", "old.csv"]) == 2
    assert "'val_acc', 'status'. Give --maximize NAME" in capsys.readouterr().err
    assert main(["init", "old.csv", "--maximize", "val_acc"]) == 2
    said = capsys.readouterr().err
    assert "results: 'name', 'rate'." in said and "--parameters depth " in said
    assert main(["init", "old.csv", "--maximize", "val_acc", "--minimize", "val_acc"]) == 2
    assert not Path("spec.toml").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_at_a_terminal_it_asks():
    Path("old.csv").write_text(RUNS)
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as typed, open(terminal, "wb") as screen:
        typed.write(b"val_acc\n\nrate\n")
        command = [sys.executable, "-m", "steploop", "init", "old.csv"]
        subprocess.run(command, stdin=screen, stderr=screen, check=True, timeout=60)
    spec = load_spec("spec.toml")
    assert (list(spec.parameters), spec.metrics) == (
        ["depth", "rate"],
        {"val_acc": Metric("maximize")},
    )
    assert spec.ignore == ("No.", "name", "status")


def test_pending_marks_the_metrics_but_a_cost_is_not_maximized_unasked():
    text = "x,{},status\n1,PENDING,PENDING\n1,5,done\n2,PENDING,\n2,7,\n"
    for name in ("Cost ($)", "Kosten", "byproduct yield"):
        Path("old.csv").write_text(text.format(name))
        assert main(["init", "old.csv"]) == 2
    Path("old.csv").write_text(text.format("ee"))
    assert main(["init", "old.csv"]) == 0
    assert load_spec("spec.toml").metrics == {"ee": Metric("maximize")}


def test_a_pending_column_that_is_not_named_is_no_parameter():
    Path("old.csv").write_text("x,yield,cost\n" + "1,PENDING,PENDING\n2,PENDING,PENDING\n" * 2)
    assert main(["init", "old.csv", "--minimize", "cost"]) == 0
    spec = load_spec("spec.toml")
    assert (list(spec.parameters), spec.ignore) == (["x"], ("yield",))


def test_a_dash_among_numbers_is_a_gap_and_an_exclusion_stays_in_force():
    rows = ["base,slot,Yield /%,exclude", "a,-,50,", "a,3,99,yes", "b,7,60,", "b,9,70,"]
    Path("old.csv").write_text("\n".join(rows))
    assert main(["init", "old.csv", "--maximize", "yield"]) == 0
    spec = load_spec("spec.toml")
    assert (list(spec.metrics), spec.ignore) == (["Yield /%"], ("slot",))
    assert run_trial(make_runner(spec), {"base": "a"}).metrics == {"Yield /%": 50}


@pytest.mark.parametrize(
    "header",
    ["mean_fit_time,param_lr,mean_test_score,rank", "pid,config/lr,mean_test_score,done"],
)
def test_an_exports_prefix_marks_the_parameters(header):
    Path("old.csv").write_text(f"{header},param_rare\n7,0.1,0.8,1,\n7,0.2,0.7,1,5\n")
    assert main(["init", "old.csv", "--maximize", "mean_test_score"]) == 0
    spec = load_spec("spec.toml")
    assert list(spec.parameters) == ["lr"] and spec.space.size == 2 and "rare" in spec.ignore


def test_an_optuna_export_is_drafted_without_its_bookkeeping_or_unfinished_rows():
    rows = ["0,0.4,0:00:01,1,COMPLETE", "1,0.1,0:00:02,2,PRUNED", "2,0.3,0:00:01,3,COMPLETE"]
    rows += ["3,,0:00:01,,FAIL", "4,,,,RUNNING"]
    Path("old.csv").write_text("\n".join(["number,value,duration,params_depth,state", *rows]))
    assert main(["init", "old.csv", "--minimize", "value"]) == 0
    spec = load_spec("spec.toml")
    assert list(spec.parameters) == ["depth"] and spec.space.size == 2


def test_the_encoding_is_named_or_given(capsys):
    Path("old.csv").write_bytes("среда,выход\nвода,1\nспирт,2\n".encode("koi8-r"))
    command = ["init", "old.csv", "--maximize", "выход", "--parameters", "среда"]
    assert main(command) == 2
    assert "--encoding" in capsys.readouterr().err
    assert main([*command, "--encoding", "koi8-r"]) == 0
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
    flags = ["--maximize", "yield", "--parameters", "temperature,pressure,solvent"]
    assert main(["init", "replay", "--from", "batch.xlsx", *flags]) == 0
    assert load_spec("replay/spec.toml").space.size == 4


def test_gaps_that_a_category_explains_become_a_when():
    rows = ["knn,,,3,,1", "knn,-,,9,7,2", "tree,,,3,,3", "tree,,,5,,4"]
    rows += ["svm,rbf,,,2,5", "svm,rbf,n/a,,,6", "svm,poly,2,,,7", "svm,poly,3,,,8"]
    heading = "model (type),kernel,degree,k,stray,score"
    Path("old.csv").write_text("\n".join([heading, *rows]), encoding="utf-8")
    assert main(["init", "old.csv", "--maximize", "score"]) == 0
    spec = load_spec("spec.toml")
    assert {name: each.when for name, each in spec.space.parameters.items()} == {
        "model (type)": None,
        "kernel": "model (type) == 'svm'",
        "k": "model (type) in ['knn', 'tree']",
        "degree": "kernel == 'poly'",
    }
    assert spec.ignore == ("stray",)
    settings = {"model (type)": "svm", "kernel": "poly", "degree": 3}
    assert run_trial(make_runner(spec), settings).metrics == {"score": 8}

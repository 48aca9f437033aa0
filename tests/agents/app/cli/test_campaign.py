"""demo, run, ask, tell, status and trials. Signals go to real processes."""

import csv
import io
import json
import os
import re
import signal
import sys
import time
from pathlib import Path
from random import Random

import pytest

from steploop.agents import optimize
from steploop.agents.app.cli.main import main
from steploop.agents.experiment import load_campaign
from steploop.engine.llm import ChatModel
from support.campaigns import DEMO_SPEC, FIRST, environment, outline, start, synthesize, true_yield
from support.endpoint import Endpoint, Error
from support.processes import SLEEPING_FAMILY, is_running, started_pids, wait_until

DATA = os.environ.get("STEPLOOP_TEST_DATA")
LIVE_URL = os.environ.get("STEPLOOP_TEST_LIVE_URL")
posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

# Notes each start in the file `runs`, and prints a result that depends on its seed.
SCRIPT = """
import sys, time
x, seed = float(sys.argv[1]), int(sys.argv[2])
with open("runs", "a", encoding="utf-8") as file:
    print(x, file=file)
time.sleep(0.03)
print("warming up")
print("y:", 100 - (x - 60) ** 2 / 40 + seed % 7 / 10)
"""
COMMAND = f"command = {json.dumps([sys.executable, '-S', 'script.py', '{x}', '{seed}'])}"


def write_spec(experiment=COMMAND, parameters="x = { low = 0, high = 100 }", script=SCRIPT):
    Path("script.py").write_text(script, encoding="utf-8")
    text = f'objective = "Best y"\n[parameters]\n{parameters}\n[metrics]\ny = "maximize"\n'
    Path("spec.toml").write_text(f"{text}[experiment]\n{experiment}\n", encoding="utf-8")


def runs():
    return Path("runs").read_text(encoding="utf-8").split() if Path("runs").exists() else []


@pytest.fixture(autouse=True)
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - environment().keys():
        monkeypatch.delenv(name)

    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_the_demo_finds_the_peak_and_every_reading_command_agrees(cli):
    printed = cli("demo --json")
    result = json.loads(printed.out)
    assert true_yield(result["best"]["params"]) > 78 and len(result["trials"]) == 20
    assert "steploop-demo" in printed.err and "[20/20] trial 20: " in printed.err
    assert "built-in" in printed.err and "| best " in printed.err
    assert json.loads(cli("status steploop-demo --json").out) == result
    assert json.loads(cli("trials steploop-demo --json").out) == result["trials"]
    assert len(cli("trials steploop-demo").out.splitlines()) == 21
    assert "--confirm 3" in cli("status steploop-demo").out
    assert "steploop-demo-2" in cli("demo --trials 1").err


def test_a_command_runs_beside_its_spec_and_keeps_its_logs(cli):
    write_spec()
    best = json.loads(cli("run spec.toml --trials 4 --parallel 2 --json").out)["best"]
    assert "warming up" in Path("steploop-spec", best["log"]["file"]).read_text(encoding="utf-8")
    cli("run spec.toml")
    assert len(runs()) == 4


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"parameters": "x = { low = 0, hihg = 1 }"}, "hihg"),
        ({"parameters": "x = { low = 2, high = 1 }"}, "parameters.x"),
        ({"experiment": 'function = "gone.py:run"'}, "gone.py"),
        ({"parameters": "x = { low }"}, "line 3"),
        ({"experiment": "manual = true"}, "steploop ask"),
    ],
)
def test_a_wrong_spec_exits_2_before_anything_is_written(cli, options, named):
    write_spec(**options)
    error = cli("run spec.toml", status=2).err
    assert "spec.toml" in error and named in error
    assert sorted(os.listdir()) == ["script.py", "spec.toml"]


def test_a_wrong_folder_exits_2(cli):
    write_spec()
    assert "no campaign here" in cli("status nowhere", status=2).err
    assert "cannot be the campaign's folder" in cli("run spec.toml --dir script.py", status=2).err
    assert not Path("nowhere").exists()


def test_an_experiment_that_always_fails_exits_1_and_shows_why(cli):
    write_spec(script="import sys; sys.exit('no licence \\x1b[2J')")
    printed = cli("run spec.toml", status=1)
    assert "no licence" in printed.out and "logs" in printed.err
    assert "\x1b" not in printed.out + printed.err + cli("trials steploop-spec").out


def test_a_wrong_key_exits_1_and_the_same_command_resumes(cli):
    with Endpoint([FIRST, Error(401, "bad key"), FIRST]) as endpoint:
        line = f"demo --trials 2 --model m --base-url {endpoint.url}"
        error = cli(line, status=1).err
        assert "Best so far" in error and "resume" in error and "tokens" in error
        assert json.loads(cli("status steploop-demo --json").out)["stop_reason"] == "model_error"
        assert "Planner: the model m" in cli(line).out
    assert len(endpoint.requests) == 3


def test_approve_reads_answers_from_stdin_and_resumes_when_they_end(cli, monkeypatch):
    write_spec(parameters='x = { low = 0, high = 100 }\nsolvent = ["water", "1,4-dioxane"]')
    monkeypatch.setattr("sys.stdin", io.StringIO("what?\nn\nx=999\nsolvent=1,4-dioxane, x=42\n"))
    assert "outside" in cli("run spec.toml --approve --trials 2", status=2).err
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    trials = json.loads(cli("run spec.toml --approve --json").out)["trials"]
    assert trials[0]["params"] == {"x": 42, "solvent": "1,4-dioxane"} and len(runs()) == 2


def test_a_batch_goes_out_as_csv_and_comes_back_as_a_spreadsheet_saves_it(cli):
    write_spec("manual = true", 'x = { low = 0, high = 1, step = 0.1 }\nbase = ["None", "=碱"]')
    batch = cli("ask spec.toml -n 4").out
    assert cli("ask spec.toml --pending").out == batch and "'=碱" in batch
    header, *rows = csv.reader(io.StringIO(batch.lstrip("\ufeff")))
    assert header == ["trial", "x", "base", "y"] and [row[3] for row in rows] == [""] * 4
    for row, result in zip(rows, ["12.5", "failed", "7", ""], strict=True):
        row[3] = result
    saved = "".join(";".join(row).replace(".", ",") + "\r\n" for row in [header, *rows[::-1]])
    Path("done.csv").write_bytes(saved.encode("utf-16"))
    assert "3 answered, 1 skipped" in cli("tell spec.toml done.csv").out
    assert "3 already known" in cli("tell spec.toml done.csv").out
    Path("all.csv").write_text(cli("trials steploop-spec --csv").out, encoding="utf-8")
    assert json.loads(cli("tell spec.toml all.csv --json").out)["known"] == 3
    assert "still wait for results: 1" in cli("ask spec.toml").err
    assert "Planned 1 of 9" in cli("ask spec.toml -n 9 --trials 6").err


def test_columns_named_like_a_trials_own_fields_hide_nothing(cli):
    script = "print('note: cloudy'); print('y: 1')"
    write_spec(parameters='x = [1, 2]\nsource = ["glucose"]', script=script)
    cli("run spec.toml")
    text = cli("trials steploop-spec --csv").out
    row = next(csv.DictReader(io.StringIO(text)))
    assert (row["source"], row["trial_source"], row["note"]) == ("glucose", "initial", "cloudy")
    assert "initial" in cli("trials steploop-spec").out
    Path("all.csv").write_text(text, encoding="utf-8")
    assert "Rows: 2 already known." in cli("tell spec.toml all.csv").out


@posix
@pytest.mark.parametrize("parallel", [1, 3])
def test_a_campaign_killed_again_and_again_loses_and_repeats_nothing(cli, parallel):
    write_spec()
    line = f"run spec.toml --dir killed --trials 16 --parallel {parallel}"
    rng, finished = Random(parallel), {}
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        wanted = len(runs()) + parallel + 1  # so that at least one has finished
        with start(*line.split(), cwd=".") as process:
            wait_until(lambda n=wanted: len(runs()) >= n or process.poll() is not None)
            time.sleep(rng.uniform(0, 0.06))
            process.send_signal(number)
            error = process.communicate()[1]
        assert process.returncode in (0, 130, -number) and "Traceback" not in error
        for trial in load_campaign("killed").finished:
            finished.setdefault(trial["trial"], (trial, runs().count(str(trial["params"]["x"]))))
    assert 0 < len(finished) < 16
    trials = json.loads(cli(f"{line} --json").out)["trials"]
    assert [trial["status"] for trial in trials] == ["ok"] * 16
    for number, (trial, starts) in finished.items():
        assert (trials[number - 1], runs().count(str(trial["params"]["x"]))) == (trial, starts)
    if parallel == 1:
        unbroken = json.loads(cli("run spec.toml --trials 16 --json").out)["trials"]
        assert outline(trials) == outline(unbroken)


@posix
@pytest.mark.parametrize("parallel", ["1", "2"])
def test_ctrl_c_ends_the_experiment_and_meanwhile_the_campaign_is_busy(cli, tmp_path, parallel):
    write_spec(script=SLEEPING_FAMILY)
    with start("run", "spec.toml", "--trials", "1", "--parallel", parallel, cwd=".") as process:
        try:
            pids = started_pids(tmp_path)
            assert "in use by another run" in cli("ask spec.toml", status=1).err
            assert "1 pending" in cli("status steploop-spec").out
        finally:
            process.send_signal(signal.SIGINT)
        assert "again to resume" in process.communicate()[1]
    assert process.returncode == 130
    wait_until(lambda: not any(map(is_running, pids)))
    assert [trial["status"] for trial in load_campaign("steploop-spec").trials] == ["pending"]


@posix
def test_dask_finishes_a_campaign_whose_worker_is_killed_mid_trial(cli):
    distributed = pytest.importorskip("distributed")
    hang_once = (
        "import os, time\n"
        "try:\n    os.mkdir('first')\nexcept FileExistsError:\n    pass\n"
        "else:\n    os.mkdir(f'first/{os.environ[\"WORKER\"]}')\n    time.sleep(120)\n"
    )
    write_spec(script=hang_once + SCRIPT)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    Path("preload.py").write_text("import os; os.environ['WORKER'] = str(os.getpid())")
    with (
        distributed.LocalCluster(n_workers=2, preload="preload.py", **options) as cluster,
        start(
            "run", "spec.toml", "--trials", "5", "--dask", cluster.scheduler_address, cwd="."
        ) as process,
    ):
        try:
            wait_until(lambda: list(Path("first").glob("*")))
            (victim,) = map(int, os.listdir("first"))
            assert victim in [worker.pid for worker in cluster.workers.values()]
            os.kill(victim, signal.SIGKILL)
            assert process.wait(90) == 0, process.communicate()[1]
        finally:
            process.kill()
    assert len(load_campaign("steploop-spec").ok) == len(runs()) == 5


@pytest.mark.skipif(not DATA, reason="needs STEPLOOP_TEST_DATA")
def test_a_campaign_replays_measured_reactions(cli):
    table = json.dumps(str(Path(DATA, "direct_arylation.csv")))
    text = f'objective = "Best yield"\n[metrics]\nyield = "maximize"\n[experiment]\ntable = {table}'
    Path("spec.toml").write_text(text, encoding="utf-8")
    cli("run spec.toml --trials 10")
    result = json.loads(cli("run spec.toml --trials 30 --json").out)
    assert len({str(trial["params"]) for trial in result["trials"]}) == 30
    assert result["best"]["metrics"]["yield"] > 70


@pytest.mark.skipif(not DATA, reason="needs STEPLOOP_TEST_DATA")
def test_published_replicates_are_imported_once(cli):
    fractions = "\n".join(f"{n} = {{ low = 0, high = 1 }}" for n in ("CsPbI", "FAPbI", "MAPbI"))
    Path("spec.toml").write_text(
        'objective = "A stable film"\nconstraints = ["CsPbI + FAPbI + MAPbI == 1"]\n'
        f'[parameters]\n{fractions}\n[metrics]\n"Instability index" = "minimize"\n'
        "[experiment]\nmanual = true\n",
        encoding="utf-8",
    )
    data = Path(DATA, "as-published", "perovskite_bom.csv").read_bytes()
    Path("films.csv").write_bytes(data)
    count = len(data.strip().splitlines()) - 1
    assert f"{count} imported" in cli("tell spec.toml films.csv").out
    assert f"{count} already known" in cli("tell spec.toml films.csv").out
    _, *rows = csv.reader(io.StringIO(cli("ask spec.toml -n 2").out))
    assert [sum(map(float, row[1:4])) for row in rows] == pytest.approx([1, 1])


@pytest.mark.skipif(not LIVE_URL, reason="needs STEPLOOP_TEST_LIVE_URL")
def test_a_short_campaign_against_a_real_server():
    model = ChatModel("smollm2", base_url=LIVE_URL, max_tokens=160, temperature=0)
    result = optimize(DEMO_SPEC, synthesize, model, trials=2)
    assert (result.planner, result.stop_reason) == ("model", "trials")
    assert [trial["status"] for trial in result.trials] == ["ok", "ok"]
    assert result.usage["prompt_tokens"] > 200 and not result.usage["estimated"]


def test_a_spec_stands_for_its_default_folder_and_ask_prints_json(cli):
    write_spec("manual = true")
    assert "steploop-spec: there is no campaign" in cli("status spec.toml", status=2).err
    batch = json.loads(cli("ask spec.toml -n 2 --json").out)
    assert [trial["trial"] for trial in batch] == [1, 2]
    assert json.loads(cli("ask spec.toml --pending --json").out) == batch
    for command in ("status", "trials", "history", "report"):
        outputs = (cli(f"{command} {where}").out for where in ("spec.toml", "steploop-spec"))
        assert len({re.sub(r"[\d.]+ m?s ago", "", output) for output in outputs}) == 1
    Path("told.csv").write_text("trial,y\n1,failed: it cracked\n", encoding="utf-8")
    assert "Trial 1 failed: it cracked" in cli("tell spec.toml told.csv").out


def test_a_tilde_in_a_folder_is_the_home_folder(cli, monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    cli("demo --trials 1 --dir=~/d")
    optimize(DEMO_SPEC, synthesize, dir="~/d", trials=2)
    assert len(load_campaign("~/d").ok) == 2 and Path("home/d/report.html").exists()
    assert not Path("~").exists()


def test_a_folder_or_a_table_in_place_of_the_spec(cli):
    write_spec("manual = true")
    cli("ask spec.toml -o batch.csv")
    assert "Give the spec's file" in cli("ask steploop-spec", 2).err
    assert "Give the spec first" in cli("tell batch.csv spec.toml", 2).err


def test_a_parameter_that_the_command_leaves_out_is_pointed_out(cli):
    write_spec(parameters="x = [1, 2]\nz = [1, 2]")
    assert "no placeholder for z." in cli("run spec.toml --trials 1").err
    write_spec()
    assert "placeholder" not in cli("run spec.toml --trials 1 --dir other").err


def test_steer_shows_the_rounded_settings_and_takes_unquoted_words(cli):
    write_spec("manual = true", "x = { low = 0, high = 100, step = 5 }")
    cli("ask spec.toml")
    assert "To be tried: x=70." in cli("steer spec.toml go up --try x=72").err
    cli("ask spec.toml")
    steering = load_campaign("steploop-spec").state["steering"][0]
    assert (steering["text"], steering["params"]) == ("go up", {"x": 70})


def test_steer_takes_the_settings_of_every_try(cli):
    write_spec("manual = true", "x = [1, 2]\nz = [1, 2]")
    Path("old.csv").write_text("x,z,y\n1,1,5\n", encoding="utf-8")
    cli("tell spec.toml old.csv")
    assert "To be tried: x=2, z=2." in cli("steer spec.toml --try x=2 --try z=2").err
    assert "x is given twice" in cli("steer spec.toml --try x=1 --try x=2", 2).err


@pytest.mark.parametrize(
    ("edited", "lines"),
    [
        ('x = { levels = [20], unit = "K" }', ["trial,x (°C),y", "1,20,"]),
        ("heat = [20]", ["trial,x (°C),y", "1,20,"]),
        (
            'x = { levels = [20], unit = "°C" }\nz = { levels = [1, 2], was = 2 }',
            ["trial,x (°C),z,y", "1,20,2,"],
        ),
    ],
)
def test_waiting_trials_keep_their_meaning_after_the_spec_is_edited(cli, edited, lines):
    write_spec("manual = true", 'x = { levels = [20], unit = "°C" }')
    cli("ask spec.toml")
    write_spec("manual = true", edited)
    assert cli("ask spec.toml --pending").out.lstrip("\ufeff").splitlines() == lines

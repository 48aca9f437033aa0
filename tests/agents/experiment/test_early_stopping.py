"""Early stopping in whole campaigns, for each kind of experiment and each way to run it."""

import importlib
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import pytest

from steploop.agents import optimize, predict
from steploop.agents.app.cli.main import main
from support.campaigns import line_spec, outline

EPOCHS = 6
TRAINING = f"""
import sys, time
def train(params, trial):
    try:
        for epoch in range(1, {EPOCHS + 1}):
            with open("epochs", "a") as file:
                print(trial, file=file)
            yield (100 - (params["x"] - 60) ** 2 / 40) * (1 - 0.5**epoch)
    finally:
        open(f"{{trial}}.closed", "w").close()

if __name__ == "__main__":
    for epoch, y in enumerate(train(dict(x=float(sys.argv[1])), sys.argv[2]), 1):
        print(f"epoch {{epoch}}: y={{y}}")
        time.sleep(0.04)
"""
KINDS = {
    "command": {"command": [sys.executable, "-S", "training.py", "{x}", "{trial}"]},
    "function": {"function": "training.py:train"},
}


@pytest.fixture(autouse=True)
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("training.py").write_text(TRAINING, encoding="utf-8")
    yield importlib.import_module("training").train
    del sys.modules["training"]


def spec(trials=10, **experiment):
    return line_spec(trials) | {"experiment": {"early_stop": True, **experiment}}


def check(result):
    """Returns the epochs that each trial ran, and those that it was meant to."""
    stopped = [trial for trial in result.trials if trial["status"] == "stopped"]
    assert stopped and {trial["status"] for trial in result.trials} == {"ok", "stopped"}
    assert result.best["status"] == "ok" and len(result.best["curve"]) == EPOCHS
    for trial in stopped:
        assert trial["metrics"] == {"y": trial["curve"][-1][1]} and len(trial["curve"]) < EPOCHS
    assert not any(record["failed"] for record in result.sources.values())
    ran = Counter(map(int, Path("epochs").read_bytes().split()))
    return ran, {trial["trial"]: len(trial["curve"]) for trial in result.trials}


@pytest.mark.parametrize("parallel", [1, 2])
def test_a_command_is_ended_as_it_reports(parallel):
    ran, _ = check(optimize(spec(**KINDS["command"]), parallel=parallel))
    assert sum(ran.values()) < 10 * EPOCHS


@pytest.mark.parametrize("where", ["here", "child", "threads", "processes"])
def test_a_generator_is_closed_without_one_more_epoch(train, where):
    if where == "processes":
        with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
            result = optimize(spec(), train, executor=pool)
    elif where == "child":
        result = optimize(spec(**KINDS["function"]))
    else:
        result = optimize(spec(), train, parallel=2 if where == "threads" else 1)
    ran, meant = check(result)
    assert ran == meant and len(list(Path().glob("*.closed"))) == 10


def test_a_resumed_campaign_stops_the_same_trials_and_shows_them(train, capsys):
    optimize(spec(4), train, dir="campaign")
    resumed = optimize(spec(), train, dir="campaign")
    check(resumed)
    assert outline(resumed.trials) == outline(optimize(spec(), train).trials)
    for command in ("status", "trials"):
        assert main([command, "campaign"]) == 0 and "stopped" in capsys.readouterr().out
    assert main(["report", "campaign"]) == 0


def test_the_baseline_and_replicates_run_to_their_end():
    def noisy(params, trial):
        yield from [params["x"] - 100 * (trial > 4)] * EPOCHS

    result = optimize(spec(4) | {"start": [{"x": x} for x in (90, 80, 70, 1)]}, noisy, confirm=2)
    assert [trial["status"] for trial in result.trials] == ["ok"] * 6


def test_trials_that_break_a_limit_set_no_bar():
    def experiment(params, trial):
        yield from [100 if trial < 4 else 1] * EPOCHS
        return {"y": 100 if trial < 4 else 1, "latency": 50 if trial < 4 else 5}

    limited = spec(4) | {"metrics": {"y": "maximize", "latency": {"max": 20}}}
    assert optimize(limited, experiment).best["trial"] == 4


def test_an_experiment_with_nothing_to_follow_is_pointed_out(caplog):
    optimize(spec(3), lambda params: 1)
    assert caplog.text.count("early_stop has nothing to go by") == 1


def peak(x, kind):
    return 100 - (x - 7) ** 2 - 10 * "abc".index(kind)


def climb_the_peak(**options):
    def train(x, kind):
        for epoch in range(1, 21):
            yield peak(x, kind) * (1 - 0.7**epoch)

    spec = {
        "parameters": {"x": {"low": 0, "high": 10}, "kind": ["a", "b", "c"]},
        "metrics": {"y": "maximize"},
        "experiment": {"early_stop": True},
    }
    return optimize(spec, train, trials=14, **options)


def test_projected_results_are_not_said_to_show_a_valley():
    conclusion = climb_the_peak().conclusion
    assert "stopped trials" in conclusion and "valley" not in conclusion


def test_predictions_that_rest_on_stopped_trials_hold_the_truth(tmp_path):
    hits = []
    for seed in range(4):
        climb_the_peak(dir=tmp_path / str(seed), seed=seed)
        for x, kind in product((1, 3, 5, 7, 9), "abc"):
            estimate = predict(tmp_path / str(seed), {"x": x, "kind": kind})["y"]
            hits.append(abs(estimate["mean"] - peak(x, kind)) <= 2 * estimate["sd"])
    assert sum(hits) >= 0.9 * len(hits)

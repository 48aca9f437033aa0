"""Stopping, resuming, changing the spec between runs, and running in parallel."""

import json
import shutil
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random

import pytest

from steploop.agents import ask, optimize, tell
from steploop.agents.api import find_campaign
from steploop.agents.experiment import load_campaign, result_of
from steploop.engine import ThreadBusyError
from steploop.engine.llm import AuthenticationError, ScriptedModel
from steploop.tools.errors import InputError
from support.campaigns import DEMO_SPEC, FIRST, act, hill, line_spec, outline, scripted, synthesize

FIXTURE = Path(__file__).parents[2] / "fixtures" / "campaign-v1"


def test_a_journal_cut_after_any_record_resumes_to_the_same_trials(tmp_path):
    def experiment(params):
        return hill(params) if params["x"] > 25 else None

    spec = line_spec(9, confirm=1)
    whole = optimize(spec, experiment, dir=tmp_path / "whole")
    (journal,) = (tmp_path / "whole").glob("*.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    assert {trial["status"] for trial in whole.trials} == {"ok", "failed"}
    for kept in range(len(lines)):
        folder = tmp_path / str(kept)
        folder.mkdir()
        (folder / journal.name).write_bytes(b"".join(lines[:kept]) + lines[kept][:9])
        resumed = optimize(spec, experiment, dir=folder)
        assert outline(resumed.trials) == outline(whole.trials), kept
        assert resumed.conclusion == whole.conclusion, kept


def test_an_ended_campaign_runs_nothing_until_it_is_extended(tmp_path):
    first = optimize(line_spec(4), hill, dir=tmp_path, seed=7)
    assert optimize(line_spec(4), pytest.fail, dir=tmp_path).trials == first.trials
    longer = optimize(line_spec(4), hill, dir=tmp_path, trials=7)
    assert outline(longer.trials) == outline(optimize(line_spec(7), hill, seed=7).trials)
    optimize(line_spec(4), hill, dir=tmp_path)
    assert load_campaign(tmp_path).spec.budget.trials == 7
    assert len(optimize(line_spec(8), hill, dir=tmp_path).trials) == 8


def test_a_granted_finish_stands_until_the_budget_changes(tmp_path):
    first = optimize(line_spec(60), hill, scripted(then=act("FINISH")), dir=tmp_path)
    again = optimize(line_spec(60), hill, scripted(), dir=tmp_path)
    assert (again.stop_reason, again.usage) == ("finished", first.usage)
    more = optimize(line_spec(len(first.trials) + 1), hill, scripted(), dir=tmp_path)
    assert len(more.trials) == len(first.trials) + 1


def test_new_bounds_hold_and_old_trials_still_inform(tmp_path):
    optimize(line_spec(8), hill, dir=tmp_path)
    narrow = {**line_spec(11), "parameters": {"x": {"low": 70, "high": 90}}}
    result = optimize(narrow, hill, dir=tmp_path)
    assert all(
        70 <= t["params"]["x"] <= 90 and t["source"] == "surrogate" for t in result.trials[8:]
    )
    assert "Best that the spec now allows" in result.conclusion


def test_a_pending_trial_outside_new_bounds_is_not_run(tmp_path):
    def interrupted(params):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        optimize(line_spec(2), interrupted, dir=tmp_path)
    moved = {**line_spec(2), "parameters": {"x": {"low": 200, "high": 300}}}
    assert [t["params"]["x"] >= 200 for t in optimize(moved, hill, dir=tmp_path).trials] == [1, 1]


@pytest.mark.parametrize(
    ("change", "seed", "named"),
    [
        ({"metrics": {"y": "minimize"}}, None, "metrics.y"),
        ({"parameters": {"w": [1, 2]}}, None, "parameters.x"),
        ({}, 3, "seed 0"),
    ],
)
def test_a_change_that_voids_old_trials_is_refused_and_nothing_written(
    tmp_path, change, seed, named
):
    optimize(line_spec(2), hill, dir=tmp_path)
    before = load_campaign(tmp_path).state
    with pytest.raises(InputError, match=named):
        optimize({**line_spec(4), **change}, hill, dir=tmp_path, seed=seed)
    assert load_campaign(tmp_path).state == before


def test_the_winner_is_confirmed_with_fresh_seeds_beyond_the_budget(tmp_path):
    def noisy(params, seed):
        return hill(params) + Random(seed).gauss(0, 3)

    winner = optimize(line_spec(8), noisy, dir=tmp_path).best
    for _ in range(2):
        result = optimize(line_spec(8), noisy, dir=tmp_path, confirm=4, parallel=2)
    values = [trial["metrics"]["y"] for trial in result.trials[8:]]
    assert [trial["params"] for trial in result.trials[8:]] == [winner["params"]] * 4
    assert len(set(values)) == 4 and result.confirmation["mean"] == pytest.approx(sum(values) / 4)
    assert f"4 replicates of trial {winner['trial']}" in result.conclusion


def test_a_busy_campaign_can_be_read_but_not_run(tmp_path):
    checked = []

    def experiment(params):
        with pytest.raises(ThreadBusyError, match="in use"):
            ask(line_spec(), tmp_path)
        checked.append(result_of(load_campaign(tmp_path)))
        return 1

    optimize(line_spec(1), experiment, dir=tmp_path)
    assert (checked[0].stop_reason, checked[0].trials[0]["status"]) == (None, "pending")


def test_parallel_keeps_its_slots_full_without_waiting_for_a_straggler():
    together, others_done = threading.Barrier(3, timeout=20), threading.Event()
    started, running, peak, lock = [], [], [], threading.Lock()

    def experiment(params):
        with lock:
            started.append(params)
            running.append(params)
            peak.append(len(running))
            position = len(started)
        if position <= 3:
            together.wait()
        if position == 9:
            others_done.set()
        assert position > 1 or others_done.wait(20)
        running.remove(params)
        return hill(params)

    result = optimize(line_spec(9), experiment, parallel=3)
    assert [trial["status"] for trial in result.trials] == ["ok"] * 9
    assert max(peak) == 3 and len({params["x"] for params in started}) == 9


def test_any_executor_serves():
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        result = optimize(DEMO_SPEC, synthesize, trials=4, parallel=2, executor=pool)
    for trial in result.trials:
        assert trial["metrics"]["yield"] == synthesize(trial["params"], trial["seed"])["yield"]


@pytest.mark.parametrize(("workers", "trials", "slots"), [(3, 12, 3), (32, 8, 2), (1, 8, 1)])
def test_an_executor_is_kept_busy_but_leaves_later_trials_room_to_learn(workers, trials, slots):
    together, lines = threading.Barrier(slots, timeout=20), []
    with ThreadPoolExecutor(workers) as pool:
        result = optimize(
            line_spec(trials), lambda params: together.wait(), executor=pool, progress=lines.append
        )
    assert [trial["status"] for trial in result.trials] == ["ok"] * trials
    assert f"Trials at a time: {slots}" in lines


def test_a_result_that_arrives_during_a_model_call_survives_a_crash(tmp_path):
    runs, thinking = [], threading.Event()

    def experiment(params):
        thinking.wait(20)
        runs.append(params["x"])
        return hill(params)

    def crash_on_second_call(messages):
        if "Pending" not in messages[-1].text:
            return FIRST
        thinking.set()
        while not any(path.stat().st_size for path in tmp_path.glob("uncollected/*")):
            time.sleep(0.01)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        optimize(
            line_spec(3), experiment, ScriptedModel(crash_on_second_call), tmp_path, parallel=2
        )
    result = optimize(line_spec(3), experiment, scripted(), tmp_path)
    assert runs == [trial["params"]["x"] for trial in result.trials]
    assert not (tmp_path / "uncollected").exists()


def test_running_trials_are_collected_before_a_model_error_is_raised(tmp_path):
    model = scripted(FIRST, AuthenticationError("wrong key"))
    with pytest.raises(AuthenticationError):
        optimize(line_spec(), lambda p: time.sleep(0.1) or 1, model, tmp_path, parallel=2)
    assert [trial["status"] for trial in load_campaign(tmp_path).trials] == ["ok"]


def test_a_campaign_in_format_1_opens_and_continues(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "campaign")
    old = result_of(load_campaign(folder))
    sources = [trial["source"] for trial in old.trials]
    assert {"imported", "model", "initial", "surrogate"} == set(sources)
    assert (old.stop_reason, old.planner, old.hypotheses[-1]["by"]) == ("trials", "model", "model")
    (failed,) = [trial for trial in old.trials if trial["status"] == "failed"]
    assert "too cold" in failed["error"]
    assert "too cold" in (folder / failed["log"]["file"]).read_text(encoding="utf-8")
    new = optimize(line_spec(10), hill, scripted(), folder)
    assert new.trials[:-2] == old.trials and new.usage["calls"] == old.usage["calls"] + 2
    assert load_campaign(folder).state["format"] == 3


def test_a_run_that_a_crash_left_undone_in_format_1_is_carried_out(tmp_path):
    lines = (FIXTURE / "campaign.jsonl").read_bytes().splitlines(keepends=True)
    for kept in range(1, len(lines)):
        (tmp_path / "campaign.jsonl").write_bytes(b"".join(lines[:kept]))
        stored = find_campaign(tmp_path)
        if stored and (runs := (stored.state["decision"] or {}).get("runs")):
            break
    trial = optimize(line_spec(1), hill, dir=tmp_path).trials[-1]
    assert (trial["params"], trial["chosen_by"]) == (runs[0]["params"], "model")


def test_a_newer_format_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr("steploop.agents.campaign.state.FORMAT", 99)
    optimize(line_spec(1), hill, dir=tmp_path)
    for action in (lambda: load_campaign(tmp_path), lambda: ask(line_spec(), tmp_path)):
        with pytest.raises(InputError, match="format version 99"):
            action()


def test_the_state_is_plain_json(tmp_path):
    optimize(DEMO_SPEC, synthesize, dir=tmp_path, trials=9)
    state = load_campaign(tmp_path).state
    assert json.loads(json.dumps(state, allow_nan=False)) == state


def test_what_no_result_depends_on_may_still_change(tmp_path):
    optimize(line_spec(2), lambda params: {"score": 1}, dir=tmp_path / "failed")
    renamed = {**line_spec(3), "metrics": {"score": "maximize"}}
    assert (
        optimize(renamed, lambda params: {"score": 1}, dir=tmp_path / "failed").best["trial"] == 3
    )

    tell(line_spec(), [{"x": 1, "y": 1}], tmp_path / "told")
    optimize(line_spec(1), hill, dir=tmp_path / "told", seed=5)
    assert load_campaign(tmp_path / "told").state["seed"] == 5


def test_a_new_objective_or_experiment_gets_a_warning(tmp_path, caplog):
    tell({**line_spec(), "experiment": {"manual": True}}, [{"x": 1, "y": 1}], tmp_path)
    changed = {**line_spec(1), "objective": "Other", "experiment": {"command": [sys.executable]}}
    assert optimize(changed, hill, dir=tmp_path).objective == "Find the best x"
    assert "first objective" in caplog.text and "[experiment] has changed" in caplog.text

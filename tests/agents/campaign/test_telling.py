"""What `tell` accepts is recorded, in the order told, and is seen by the next command."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from steploop.agents import ask, optimize, tell
from steploop.agents.app.report.page import write_report
from steploop.agents.experiment import load_campaign
from steploop.tools.errors import InputError
from support.campaigns import hill, line_spec

SPEC = {**line_spec(40), "ignore": ["vial"]}


def values(folder):
    return [trial["metrics"].get("y") for trial in load_campaign(folder).trials]


def tell_file(home, name, text):
    (home / name).parent.mkdir(exist_ok=True)
    (home / name).write_text(text, encoding="utf-8")
    return tell(SPEC, home / name, home / "campaign")


def cut_short_in_trial_2(folder, action):
    def experiment(params, trial):
        if trial == 2:
            action()
            raise KeyboardInterrupt
        return 1

    with pytest.raises(KeyboardInterrupt):
        optimize(SPEC, experiment, dir=folder)


@pytest.mark.parametrize("result", [5, "failed", "withdrawn", "retry"])
def test_a_row_with_other_settings_and_another_result_is_refused(tmp_path, result):
    tell(SPEC, {"trial": ask(SPEC, tmp_path)[0]["trial"], "x": 1, "y": 1}, tmp_path)
    with pytest.raises(InputError, match=r"trial 1 is y=1 at x=1.*another campaign"):
        tell(SPEC, {"trial": 1, "x": 2, "y": result}, tmp_path)
    assert values(tmp_path) == [1]
    tell(SPEC, {"trial": 1, "x": 2, "y": 1}, tmp_path)
    assert tell(SPEC, {"trial": 1, "x": 2, "y": 5}, tmp_path).corrected == [1]


@pytest.mark.parametrize("column", ["date", "vial"], ids=["observed", "ignored"])
@pytest.mark.parametrize("other", ["tuesday.csv", "tuesday/results.csv"])
def test_a_row_from_another_file_is_known_only_if_all_its_columns_are(tmp_path, column, other):
    tell_file(tmp_path, "results.csv", f"{column},x,y\nA,40,1.5\n")
    assert tell_file(tmp_path, other, f"{column},x,y\nB,40,1.5\n").imported == [2]
    told = tell_file(tmp_path, "all.csv", f"y;x;{column}\n1,5;40;C\n1,5;40;B\n1,5;40;A\n")
    assert (told.known, told.imported) == (2, [3])


def test_a_withdrawn_row_of_another_day_leaves_its_replicate_alone(tmp_path):
    tell_file(tmp_path, "a.csv", "date,x,y\nA,40,1\n")
    assert tell_file(tmp_path, "b.csv", "date,x,y\nB,40,withdrawn\n").withdrawn == []
    assert tell_file(tmp_path, "c.csv", "date,x,y\nA,40,withdrawn\n").withdrawn == [1]


def test_dicts_from_another_day_are_replicates(tmp_path):
    for day in ("Monday", "Tuesday", "Monday"):
        tell(SPEC, {"day": day, "x": 40, "y": 1}, tmp_path)
    assert values(tmp_path) == [1, 1]


def test_a_growing_file_may_have_its_notes_edited_and_so_may_its_copy(tmp_path):
    tell_file(tmp_path, "a.csv", "x,y,note\n1,10,cloudy\n")
    assert tell_file(tmp_path, "b.csv", "x,y,note\n1,10,cloudy\n2,20,\n").imported == [2]
    for name, more in ("a.csv", ""), ("b.csv", "2,20,clear\n"):
        told = tell_file(tmp_path, name, f"x,y,note\n1,10,cloudy at first\n{more}")
        assert not told.imported and "other columns differ" in told.notes[-1]
    assert values(tmp_path / "campaign") == [10, 20]


@pytest.mark.parametrize(
    ("first", "second"),
    [("Mon,40,1\nMon,20,0", "Tue,40,1"), ("2026-03-02,40,1", "2026-03-03,40,1")],
    ids=["rows are gone", "another date"],
)
def test_a_file_that_was_overwritten_is_not_taken_for_a_growing_one(tmp_path, first, second):
    tell_file(tmp_path, "today.csv", f"day,x,y\n{first}\n")
    with pytest.raises(InputError, match=r"overwritten.*new name"):
        tell_file(tmp_path, "today.csv", f"day,x,y\n{second}\n")
    assert tell_file(tmp_path, "renamed.csv", f"day,x,y\n{second}\n").imported
    assert tell_file(tmp_path, "today.csv", "day,x,y\nWed,30,7\n").imported


def test_what_was_told_to_a_run_that_died_is_seen_and_a_later_correction_wins(tmp_path):
    cut_short_in_trial_2(tmp_path, lambda: tell(SPEC, {"trial": 1, "y": 54321}, tmp_path))
    assert values(tmp_path) == [54321, None]
    assert "y=54321" in write_report(tmp_path).read_text(encoding="utf-8")
    assert tell(SPEC, {"trial": 1, "y": 1}, tmp_path).corrected == [1]
    assert optimize(SPEC, hill, dir=tmp_path, trials=2).trials[0]["metrics"] == {"y": 1}


def test_corrections_keep_their_order_when_the_clock_goes_back(tmp_path, monkeypatch):
    def correct_twice():
        tell(SPEC, {"trial": 1, "y": 500}, tmp_path)
        monkeypatch.setattr(time, "time_ns", lambda: 10**18)
        tell(SPEC, {"trial": 1, "y": 1}, tmp_path)  # which is what the journal still has

    cut_short_in_trial_2(tmp_path, correct_twice)
    assert values(tmp_path) == [1, None]


def test_earlier_data_keeps_its_correction_when_the_run_takes_its_number(tmp_path):
    def approve(trial):
        if trial["trial"] == 2:
            (number,) = tell(SPEC, {"x": 5, "y": 500}, tmp_path).imported
            assert tell(SPEC, {"trial": number, "y": 50}, tmp_path).corrected == [2]
        return True

    optimize(SPEC, lambda params: 1, dir=tmp_path, trials=2, approve=approve)
    assert values(tmp_path) == [1, 1, 50]


def test_many_tells_at_once_are_all_recorded(tmp_path):
    ask(SPEC, tmp_path, n=6)
    rows = [[{"trial": n, "y": n}, {"x": n, "y": 10 * n}] for n in range(1, 7)]
    with ThreadPoolExecutor(6) as threads:
        told = list(threads.map(lambda each: tell(SPEC, each, tmp_path), rows))
    found = values(tmp_path)
    assert found[:6] == [1, 2, 3, 4, 5, 6] and not list((tmp_path / "inbox").iterdir())
    assert [found[each.imported[0] - 1] for each in told] == [10, 20, 30, 40, 50, 60]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
def test_a_campaigns_folder_keeps_the_umask_because_labs_share_it(tmp_path):
    earlier = os.umask(0o002)
    try:
        cut_short_in_trial_2(tmp_path / "c", lambda: tell(SPEC, {"x": 1, "y": 1}, tmp_path / "c"))
    finally:
        os.umask(earlier)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert {"c", "campaign.jsonl", "inbox", "run.json"} <= modes.keys()
    assert set(modes.values()) == {0o775, 0o664}


def test_the_same_number_in_another_metric_is_another_result(tmp_path):
    spec = {**SPEC, "metrics": {"y": "maximize", "a": {"max": 9}, "b": {"max": 9}}}
    tell(spec, {"x": 1, "y": 50, "a": 3, "b": None}, tmp_path)
    assert tell(spec, {"x": 1, "y": 50, "a": None, "b": 3}, tmp_path).imported == [2]


@pytest.mark.parametrize("correction", [50, "withdrawn"])
def test_a_corrected_row_stays_corrected_when_parameters_join(tmp_path, correction):
    file, folder, spec = tmp_path / "a.csv", tmp_path / "campaign", SPEC
    file.write_text("x,y\n1,500\n2,300\n")
    tell(spec, file, folder)
    for trial, name in (1, "a"), (2, "z"):
        tell(spec, {"trial": trial, "y": correction}, folder)
        joined = {name: {"low": 0, "high": 9, "was": 4}}
        spec = {**spec, "parameters": spec["parameters"] | joined}
        assert tell(spec, file, folder).known == 2
    file.write_text("x,a,y\n1,5,500\n")
    assert tell(spec, file, folder).imported == [3]


WITH_PURITY = {**SPEC, "metrics": {"y": "maximize", "purity": {"min": 50}}}


def results_in(folder):
    return [(t["status"], t["metrics"]) for t in load_campaign(folder).state["trials"]]


@pytest.mark.parametrize("was_observed", [True, False])
@pytest.mark.parametrize("correction", [45, "withdrawn"])
def test_a_corrected_row_stays_corrected_when_a_metric_joins(tmp_path, correction, was_observed):
    file, folder = tmp_path / "a.csv", tmp_path / "campaign"
    file.write_text("x,y,purity\n1,450,90\n" if was_observed else "x,y\n1,450\n")
    tell(SPEC, file, folder)
    tell(SPEC, {"trial": 1, "y": correction}, folder)
    file.write_text("x,y,purity\n1,450,90\n2,30,80\n")
    assert tell(WITH_PURITY, file, folder).imported == [2]
    assert tell(WITH_PURITY, file, folder).known == 2
    first = ("ok", {"y": 45, "purity": 90}) if correction == 45 else ("withdrawn", {})
    assert results_in(folder) == [first, ("ok", {"y": 30, "purity": 80})]


def test_rows_are_known_after_one_of_their_columns_has_become_a_metric(tmp_path):
    row = {"x": 1, "y": 40, "purity": 90, "day": "Monday"}
    tell(SPEC, row, tmp_path)
    told = tell(WITH_PURITY, [{**row, "day": "Friday"}, row], tmp_path)
    assert (told.known, told.imported) == (1, [2])


def test_a_row_is_known_as_it_stood_before_any_of_its_corrections(tmp_path):
    file, folder = tmp_path / "a.csv", tmp_path / "campaign"
    for value, correction in (400, 44), (44, 45):
        file.write_text(f"x,y\n1,{value}\n")
        tell(SPEC, file, folder)
        tell(SPEC, {"trial": 1, "y": correction}, folder)
        assert tell(SPEC, file, folder).known == 1
    assert results_in(folder) == [("ok", {"y": 45})]


def test_a_told_setting_replaces_the_one_that_was_assumed(tmp_path):
    tell(SPEC, [{"x": 1, "y": 40}, {"x": 2, "y": 50}], tmp_path)
    for was in 1, 0:
        joined = {"salt": {"low": 0, "high": 9, "was": was}}
        spec = {**SPEC, "parameters": SPEC["parameters"] | joined}
        tell(spec, [{"trial": 1, "salt": 5, "y": 40}, {"x": 3 + was, "y": 9}], tmp_path)
        assert [t["params"]["salt"] for t in load_campaign(tmp_path).trials[:2]] == [5, was]

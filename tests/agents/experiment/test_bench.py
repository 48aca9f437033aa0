"""Ask and tell, from Python."""

from itertools import pairwise
from random import Random

import pytest

from steploop.agents import ask, optimize, tell
from steploop.agents.api import load_campaign, result_of
from steploop.agents.experiment.graph import build_graph
from steploop.engine import JsonFileSaver
from steploop.engine.llm import AuthenticationError
from steploop.tools.errors import InputError
from support.campaigns import FIRST, hill, line_spec, scripted

SPEC = {**line_spec(8), "experiment": {"manual": True}}


def results(folder):
    return [(t["status"], t["metrics"].get("y")) for t in load_campaign(folder).trials]


def answers(batch):
    return [{"trial": trial["trial"], "y": hill(trial["params"])} for trial in batch]


def test_a_batch_is_diverse_and_waits_at_an_interrupt(tmp_path):
    xs = sorted(trial["params"]["x"] for trial in ask(SPEC, tmp_path, n=4))
    assert min(b - a for a, b in pairwise(xs)) > 5
    graph = build_graph().compile(JsonFileSaver(tmp_path))
    snapshot = graph.get_state({"configurable": {"thread_id": "campaign"}})
    assert snapshot.next == ("collect",) and snapshot.interrupts[0].value == {"pending": 4}


def test_results_come_in_any_order_and_in_part_until_the_budget_is_spent(tmp_path):
    first = ask(SPEC, tmp_path, n=5)
    told = tell(SPEC, [*answers(first)[:2:-1], {"trial": 1, "y": "failed: cracked"}], tmp_path)
    assert told.answered == [5, 4, 1]
    assert [status for status, _ in results(tmp_path)] == ["failed", *["pending"] * 2, "ok", "ok"]
    second = ask(SPEC, tmp_path, n=5)
    assert [trial["trial"] for trial in second] == [6, 7, 8]
    assert result_of(load_campaign(tmp_path)).stop_reason is None
    assert tell(SPEC, answers(first[1:] + second), tmp_path).known == 2
    assert result_of(load_campaign(tmp_path)).stop_reason == "trials"
    assert ask(SPEC, tmp_path) == []
    assert len(ask(SPEC, tmp_path, n=5, trials=10)) == 2


def test_a_result_can_be_corrected_and_withdrawn(tmp_path):
    ask(SPEC, tmp_path, n=2)
    tell(SPEC, [{"trial": 1, "y": 900}, {"trial": 2, "y": 50}], tmp_path)
    assert tell(SPEC, {"trial": 1, "y": 9}, tmp_path).corrected == [1]
    assert load_campaign(tmp_path).best["trial"] == 2
    assert tell(SPEC, {"trial": 2, "y": "withdrawn"}, tmp_path).withdrawn == [2]
    assert results(tmp_path) == [("ok", 9)]
    model = scripted()
    assert [trial["trial"] for trial in ask(SPEC, tmp_path, model=model)] == [3]
    assert "900" not in model.prompts[0][-1].text and "→50" not in model.prompts[0][-1].text


def test_the_settings_that_were_really_run_are_recorded(tmp_path):
    ask(SPEC, tmp_path)
    assert "x=33" in tell(SPEC, {"trial": 1, "x": 33, "y": 5, "look": "cloudy"}, tmp_path).notes[0]
    (trial,) = load_campaign(tmp_path).trials
    assert (trial["params"], trial["observations"]) == ({"x": 33}, {"look": "cloudy"})


def test_earlier_data_is_free_and_informs_the_search(tmp_path):
    earlier = [{"x": x, "y": hill({"x": x})} for x in (-20, 5, 20, 35, 45, 75, 90, 100, 130)]
    assert len(tell(line_spec(2), earlier, tmp_path).imported) == 9
    result = optimize(line_spec(2), hill, dir=tmp_path)
    assert [trial["source"] for trial in result.trials] == ["imported"] * 9 + ["surrogate"] * 2
    assert abs(result.best["params"]["x"] - 60) < 5


@pytest.mark.parametrize("seed", range(3))
def test_telling_a_growing_file_again_and_again_equals_telling_it_once(tmp_path, seed):
    rng = Random(seed)
    rows = [{"x": rng.randrange(3), "y": rng.choice([1, 2.0, 2, "failed"])} for _ in range(30)]
    for length in (rng.randrange(30), rng.randrange(30), 30, 30):
        tell(SPEC, rng.sample(rows[:length], length), tmp_path)
    found = [(t["params"]["x"], t["metrics"].get("y", 0)) for t in load_campaign(tmp_path).trials]
    assert sorted(found) == sorted((r["x"], 0 if r["y"] == "failed" else r["y"]) for r in rows)


def test_corrected_earlier_data_is_not_imported_again(tmp_path):
    rows = [{"x": 1, "y": 10}, {"x": 2, "y": 20}, {"x": 3, "y": 30}]
    tell(SPEC, rows, tmp_path)
    tell(SPEC, [{"trial": 1, "y": 11}, {"x": 2, "y": "withdrawn"}], tmp_path)
    assert tell(SPEC, rows, tmp_path).known == 3
    assert tell(SPEC, [{"x": 1, "y": 11}, {"x": 2, "y": "withdrawn"}], tmp_path).known == 2
    assert results(tmp_path) == [("ok", 11), ("ok", 30)]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"trial": 9, "y": 1}, "no trial 9"),
        ({"trial": 1, "y": 2}, "row 1 gives trial 1 another result"),
        ({"trial": 2, "y": "high"}, "high"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_half_told(tmp_path, row, problem):
    ask(SPEC, tmp_path, n=2)
    with pytest.raises(InputError, match=f"row 2.*{problem}"):
        tell(SPEC, [{"trial": 1, "y": 1}, row], tmp_path)
    assert results(tmp_path) == [("pending", None)] * 2


def test_answers_told_to_the_wrong_folder_leave_nothing_there(tmp_path):
    with pytest.raises(InputError, match="Check the number and the folder"):
        tell(SPEC, {"trial": 1, "y": 1}, tmp_path / "typo")
    assert not list(tmp_path.iterdir())


def test_a_batch_cut_short_is_completed_by_the_next_ask(tmp_path):
    with pytest.raises(AuthenticationError):
        ask(SPEC, tmp_path, n=3, model=scripted(FIRST, AuthenticationError("wrong key")))
    assert [trial["trial"] for trial in ask(SPEC, tmp_path, n=3, model=scripted())] == [1, 2, 3]


def test_the_winner_can_be_confirmed_at_the_bench(tmp_path):
    tell(SPEC, answers(ask(SPEC, tmp_path, n=8)), tmp_path)
    best = load_campaign(tmp_path).best
    replicates = ask(SPEC, tmp_path, n=5, confirm=2)
    assert [trial["params"] for trial in replicates] == [best["params"]] * 2
    tell(SPEC, answers(replicates), tmp_path)
    assert result_of(load_campaign(tmp_path)).confirmation["replicates"] == 2


def test_arguments_in_the_wrong_order_are_named():
    spec = {"parameters": {"x": [1, 2]}, "metrics": {"y": "maximize"}}
    for call in (lambda: ask(spec, 3), lambda: tell(spec, "bench", [{"x": 1, "y": 2}])):
        with pytest.raises(InputError, match="dir must be the path"):
            call()


def test_an_accident_is_offered_again_and_teaches_the_search_nothing(tmp_path):
    first = ask(SPEC, tmp_path, n=2)
    accident = [{"trial": 1, "y": "retry: the vial cracked"}]
    assert tell(SPEC, accident, tmp_path).retried == [1]
    assert load_campaign(tmp_path).observations == []
    second = ask(SPEC, tmp_path, n=2)
    assert [trial["trial"] for trial in second] == [1, 3]
    assert second[0]["params"] == first[0]["params"]
    assert [trial["trial"] for trial in ask(SPEC, tmp_path, model=scripted())] == [4]
    assert tell(SPEC, accident, tmp_path).retried == [1]  # the second vial cracked too
    assert [trial["trial"] for trial in ask(SPEC, tmp_path)] == [1]
    assert tell(SPEC, {"trial": 1, "y": 5}, tmp_path).answered == [1]
    assert tell(SPEC, accident, tmp_path).known == 1
    assert results(tmp_path)[0] == ("ok", 5)


def test_a_failure_can_turn_out_an_accident_after_the_campaign_has_ended(tmp_path):
    batch = ask(SPEC, tmp_path, n=8)
    tell(SPEC, [*answers(batch[1:]), {"trial": 1, "y": "failed"}], tmp_path)
    tell(SPEC, {"trial": 1, "status": "retry"}, tmp_path)
    assert [trial["trial"] for trial in ask(SPEC, tmp_path, n=3)] == [1]
    tell(SPEC, {"trial": 1, "y": 1000}, tmp_path)
    result = result_of(load_campaign(tmp_path))
    assert (result.best["trial"], result.stop_reason) == (1, "trials")


def test_a_stopped_trial_is_neither_best_nor_failed(tmp_path):
    ask(SPEC, tmp_path, n=2)
    tell(SPEC, [{"trial": 1, "y": 99, "status": "stopped"}, {"trial": 2, "y": 5}], tmp_path)
    assert results(tmp_path) == [("stopped", 99), ("ok", 5)]
    assert load_campaign(tmp_path).best["trial"] == 2


def test_a_number_under_a_like_heading_counts_where_the_settings_agree(tmp_path):
    xs = [trial["params"]["x"] for trial in ask(SPEC, tmp_path, n=3)]
    row = {"Trial No.": 1, "x": xs[0], "y": 5}
    assert tell(SPEC, row, tmp_path).answered == [1] and tell(SPEC, row, tmp_path).known == 1
    assert tell(SPEC, {"Trial #": 2, "y": 5}, tmp_path).answered == [2]
    with pytest.raises(InputError, match=r"column 'Trial No\.'.*other settings"):
        tell(SPEC, {"Trial No.": 3, "x": -1, "y": 5}, tmp_path)
    assert tell(SPEC, {"Run": 3, "x": -1, "y": 5}, tmp_path).imported == [4]


def test_a_unit_that_changes_between_files_is_refused(tmp_path):
    tell(SPEC, {"x (h)": 1, "y (mg)": 400}, tmp_path)
    with pytest.raises(InputError, match=r"column 'y': it is in g.*in mg"):
        tell(SPEC, {"x": 2, "y": "1.2 g"}, tmp_path)
    with pytest.raises(InputError, match=r"column 'x': it is in min.*in h"):
        tell(SPEC, {"x (min)": 2, "y": 1}, tmp_path)
    assert tell(SPEC, {"trial": 1, "y (g)": 0.4}, tmp_path).corrected == [1]


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        (["850 ms", "1.2 s", "3 kg"], [("ok", 850), ("ok", 1200), ("failed", None)]),
        (["1.2 M", "850 K", "1.3 M"], [("ok", 1.2), ("failed", None), ("ok", 1.3)]),
    ],
)
def test_a_unit_that_changes_between_trials_is_converted_or_fails(tmp_path, reports, expected):
    values = iter(reports)
    optimize(line_spec(3), lambda params: next(values), dir=tmp_path)
    assert results(tmp_path) == expected


def test_start_conditions_and_a_parameter_that_joins_later(tmp_path):
    parameters = {"family": ["svm", "knn"], "C": {"low": 1, "high": 9, "when": "family == 'svm'"}}
    spec = {**SPEC, "parameters": parameters, "start": [{"family": "svm", "C": 2}]}
    assert ask(spec, tmp_path)[0]["params"] == {"family": "svm", "C": 2}
    tell(spec, {"trial": 1, "family": "knn", "C": None, "y": 1}, tmp_path)
    with pytest.raises(InputError, match="column 'C': it applies"):
        tell(spec, {"trial": 1, "family": "svm", "y": 1}, tmp_path)
    earlier = [{"family": "svm", "C": 3, "y": 2}]
    tell(spec, earlier, tmp_path)
    spec["parameters"] = parameters | {"rpm": {"low": 1, "high": 900, "was": 300}}
    told = tell(spec, [*earlier, {"family": "knn", "y": 3}], tmp_path)
    assert (told.known, told.imported) == (1, [3]) and "taken to be 300" in told.notes[0]
    settings = [trial["params"] for trial in load_campaign(tmp_path).trials]
    assert settings[0] == settings[2] == {"family": "knn", "rpm": 300}


def test_earlier_data_is_known_again_with_the_fewer_digits_of_a_workbook(tmp_path):
    tell(line_spec(), [{"x": 1 / 3, "y": 0.1 + 0.2}], tmp_path)
    told = tell(
        line_spec(), [{"x": 0.333333333333333, "y": 0.3}, {"x": 0.33333, "y": 0.3}], tmp_path
    )
    assert (told.known, told.imported) == (1, [2])


@pytest.mark.parametrize("drop", [True, False])
def test_a_dataframes_named_index_is_a_column(tmp_path, drop):
    pandas = pytest.importorskip("pandas")
    rows = [{"trial": t["trial"], **t["params"], "y": 5} for t in ask(SPEC, tmp_path, n=2)]
    tell(SPEC, pandas.DataFrame(rows).set_index("trial", drop=drop), tmp_path)
    assert results(tmp_path) == [("ok", 5), ("ok", 5)]

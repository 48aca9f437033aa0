"""The rule for keeping a version, on thousands of simulated runs."""

from random import Random

import pytest

from steploop.agents.code.judging import student_tail
from support.simulated_runs import CHEAP, DEAR, KINDS, dear_runs, judged, share_kept

pytestmark = pytest.mark.usefixtures("cheap_runs")  # each test says how long a run takes


@pytest.mark.parametrize("shape", ["normal", "skewed", "coarse"])
def test_fewer_than_1_in_100_edits_that_change_nothing_are_kept(shape):
    rng = Random(1)
    noise = {
        "normal": lambda: rng.gauss(50, 1),
        "skewed": lambda: -rng.lognormvariate(0, 1),
        "coarse": lambda: round(rng.gauss(50, 1.5)),
    }[shape]
    assert share_kept(1500, noise, noise) < 0.01
    assert share_kept(300, noise, noise, CHEAP) < 0.01


def test_cheap_runs_find_most_gains_of_one_standard_deviation():
    rng = Random(6)
    assert share_kept(60, lambda: rng.gauss(0, 1), lambda: rng.gauss(1, 1), CHEAP) > 0.7


@pytest.mark.parametrize(("seconds", "most"), [(DEAR, 8), (5, 30), (CHEAP, 100)])
def test_confirming_ends_after_five_minutes_or_eight_rounds(seconds, most):
    rng = Random(7)
    versions = lambda: rng.gauss(0, 1), lambda: rng.gauss(0.5, 1)
    rounds = [len(judged(*versions, seconds=seconds)["runs"]) - 1 for _ in range(60)]
    assert max(rounds) == most


@pytest.mark.parametrize("seconds", [CHEAP, DEAR])
def test_randomness_added_to_an_exact_program_must_be_better_on_average(seconds):
    rng = Random(8)
    assert share_kept(1000, lambda: 100, lambda: rng.gauss(95, 15), seconds) < 0.01
    spread = 5 if seconds == CHEAP else 0.01  # one dear pair can confirm no more than that
    assert share_kept(20, lambda: 100, lambda: rng.gauss(150, spread), seconds) == 1


def test_randomness_that_one_dear_pair_cannot_confirm_is_told_the_fix():
    rng, scores = Random(8), iter([140, 160])
    assert "fixed seed" in judged(lambda: 100, lambda: next(scores))["why"]
    assert share_kept(3000, lambda: 100, lambda: rng.gauss(100, 15)) < 0.01


@pytest.mark.parametrize("digits", [9, 0])
@pytest.mark.parametrize("kind", KINDS)
def test_dear_runs_are_no_more_than_the_last_release_spent_but_for_an_exact_gains_pair(
    kind, digits
):
    is_exact_gain = KINDS[kind][0] == 0 < KINDS[kind][1]
    for seed in range(150):
        now, before = dear_runs(kind, seed, digits)
        seems_exact = digits == 0 and (now, before) == (3, 1) and seems_exact_for(seed)
        assert now <= before + 2 * (is_exact_gain or seems_exact), seed


def seems_exact_for(seed):
    """Whether five runs of a coarse score agree by chance."""
    rng = Random(seed)
    return len({round(rng.gauss(0, 1)) for _ in range(5)}) == 1


def test_the_baseline_runs_five_times_and_once_more_to_prove_that_it_is_loaded():
    assert judged(lambda: 1)["jobs_done"] == judged(Random(1).random)["jobs_done"] == 5 + 1


def test_after_a_change_of_data_only_the_first_dear_loss_pays_for_measuring_the_best_again():
    same, worse = (lambda: 1), (lambda: 0)
    assert judged(same, worse, outdated=1)["jobs_done"] == 3
    assert judged(same, worse, worse, outdated=1)["jobs_done"] == 1


def test_an_exact_score_that_fresh_runs_show_to_be_the_same_is_no_change():
    assert judged(lambda: 1, lambda: 1, outdated=1)["why"] == "no change"


def test_a_dear_exact_program_gets_one_pair_for_a_gain_and_none_for_a_loss():
    assert judged(lambda: 1, lambda: 2)["jobs_done"] == 3
    assert judged(lambda: 1, lambda: 0)["jobs_done"] == 1


def test_a_dear_run_beside_others_dismisses_a_version_only_once_load_is_known_to_be_harmless():
    rng = Random(9)
    same, worse, better = ((lambda mean=mean: rng.gauss(mean, 1)) for mean in (0, -20, 20))
    assert judged(same, worse, worse, better, crowded=50)["verdict"] == "kept"
    assert judged(same, worse, worse, worse, crowded=0)["jobs_done"] == 1


def test_a_gain_of_4_standard_deviations_nearly_always_is():
    rng = Random(2)
    assert share_kept(300, lambda: rng.gauss(0, 1), lambda: rng.gauss(4, 1)) > 0.98


def test_an_edit_that_only_adds_noise_is_not_kept():
    rng = Random(3)
    assert share_kept(800, lambda: rng.gauss(0, 1), lambda: rng.gauss(0, 10)) < 0.01


def test_a_machine_that_has_sped_up_is_no_gain():
    rng, runs = Random(4), iter(range(10**6))
    drifting = lambda: rng.gauss(20 * (next(runs) >= 5), 1)  # noqa: E731
    assert judged(drifting, drifting)["verdict"] == "discarded"


def test_a_lucky_first_run_is_not_part_of_the_score():
    rng, first = Random(5), iter([1000])
    trial = judged(lambda: rng.gauss(0, 1), lambda: next(first, rng.gauss(50, 1)))
    assert trial["verdict"] == "kept" and trial["metrics"]["y"] == pytest.approx(50, abs=2)


@pytest.mark.parametrize(
    ("t", "freedom", "tail"),
    [(0, 3, 0.5), (12.706, 1, 0.025), (3.747, 4, 0.01), (-2.042, 30, 0.975)],
)
def test_students_t_agrees_with_the_tables(t, freedom, tail):
    assert student_tail(t, freedom) == pytest.approx(tail, rel=2e-3)


@pytest.mark.parametrize(("mean", "verdict"), [(70, "kept"), (60, "discarded")])
def test_a_verdict_gives_what_the_best_version_scored_in_the_same_rounds(mean, verdict):
    runs = iter(range(10**6))
    drifted = lambda: 60 if (at := next(runs)) >= 5 else 49 + at % 3  # noqa: E731
    trial = judged(drifted, lambda: mean, seconds=CHEAP)
    assert trial["verdict"] == verdict and trial["why"].endswith("where trial 1 had 60")

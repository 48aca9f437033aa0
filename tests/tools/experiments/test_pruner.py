import math

import pytest

from steploop.tools.experiments import Metric, Outcome
from steploop.tools.experiments.pruner import CatchUpPruner, CurveRecorder, project

UP, DOWN = Metric("maximize"), Metric("minimize")
RIVALS = [[5, 7, 8, 9], [4, 6, 7, 8], [3, 5, 6, 7]]


def follow(values, rivals=RIVALS, metric=UP, patient=False):
    """The outcome of a trial that would report these values."""
    curves = [list(enumerate(rival, 1)) for rival in rivals]
    recorder = CurveRecorder("y", CatchUpPruner(metric, curves, patient))
    for value in values:
        recorder.add(lambda value=value: value)
        if recorder.stopped:
            break
    return recorder.add_curve_to(Outcome({"y": value}))


def test_a_trial_is_stopped_once_it_falls_behind():
    assert follow([1, 2, 3, 4]).curve == [(1, 1)]
    late = follow([5, 5.5, 6, 6.5])
    assert (late.stopped, late.metrics, late.curve) == (True, {"y": 5.5}, [(1, 5), (2, 5.5)])


@pytest.mark.parametrize(
    ("values", "rivals"),
    [
        ([6, 8, 9, 10], RIVALS),  # ahead
        ([5, 7, 8, 9], RIVALS),  # level
        ([8, 0, 9, 10], RIVALS),  # one noisy report
        ([9, 9, 9, 0, 0, 0], RIVALS),  # behind only when the rivals have ended
        ([1, 2, 3, 4], RIVALS[:1]),  # too few to judge by
        ([4.9, 6.9, 7.95, 9.5], RIVALS),  # only a little behind
        ([0, *range(50, 149)], [range(1, 101)] * 2),  # a bad first report of many
        ([1, 3, 8, 12], [*RIVALS, [1, 2, 7, 11]]),  # the best rival started slowly too
    ],
)
def test_trials_that_are_spared(values, rivals):
    outcome = follow(values, rivals)
    assert not outcome.stopped and outcome.curve[-1] == (len(values), values[-1])


def test_patience_spares_a_slow_starter_but_only_one_that_is_catching_up():
    rivals = [[80, 85, 87, *[88] * 12]] * 2
    slow = [20, 50, 65, 78, 85, 89, *[92] * 9]
    assert follow(slow, rivals).curve == [(1, 20)]
    assert not follow(slow, rivals, patient=True).stopped
    assert follow(range(20, 35), rivals, patient=True).curve == [(1, 20), (2, 21)]


def test_a_stopped_trial_is_projected_by_what_its_rivals_still_gained():
    rivals = [list(enumerate(rival, 1)) for rival in ([1, 2, 3], [1, 5, 8], [1, 1, 9])]
    assert project([(1, 0), (2, 0.5)], rivals) == (3.5, 3)
    assert project([(1, 4)], []) == (4, 0)


def test_a_projection_widens_a_gap_as_the_rivals_gaps_widened():
    rivals = [[(1, 30), (2, 90)], [(1, 25), (2, 75)]]
    assert project([(1, 10)], rivals).value == pytest.approx(30)


def test_the_direction_or_the_target_says_what_behind_means():
    falling = [[-value for value in rival] for rival in RIVALS]
    assert follow([-1, -2, -3, -4], falling, DOWN).stopped
    assert not follow([-6, -8, -9, -10], falling, DOWN).stopped
    assert follow([20, 19, 18, 17], metric=Metric(target=9)).stopped


def test_a_trial_that_has_only_diverged_fails_at_once():
    outcome = follow([math.nan] * 4)
    assert (outcome.cause, outcome.error, outcome.stopped) == (
        "nan",
        "y was nan at report 1",
        False,
    )


def test_a_long_curve_stays_small_and_keeps_its_end():
    curve = follow(range(100_000), rivals=[]).curve
    assert len(curve) < 120 and curve[-1] == (100_000, 99_999)

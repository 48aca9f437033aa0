"""The rule for keeping a version, on thousands of simulated runs."""

import sys
from random import Random

import pytest

from steploop.agents.campaign.state import new_state
from steploop.agents.code.judging import after_run, next_run, student_tail
from steploop.agents.code.proposals import new_trial
from steploop.agents.code.view import CodeCampaign
from steploop.tools.experiments import load_spec


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "a.py").write_text("")
    (folder / "spec.toml").write_text(
        "[code]\nfiles = ['a.py']\n[metrics]\ny = 'maximize'\n"
        f"[experiment]\ncommand = {[sys.executable, 'a.py']}"
    )
    return load_spec(folder / "spec.toml")


def judged(spec, baseline, challenger):
    """The challenger's trial. Each version is a function that gives one run's score."""
    campaign = CodeCampaign(spec, {**new_state(), "texts": {}, "kept": []})
    for parent, version in ((None, baseline), (1, challenger)):
        campaign = campaign.after(new_trial(campaign, {"a.py": str(parent)}, "", parent, "model"))
        trial = campaign.versions[-1]
        while kind := next_run(campaign, trial):
            score = baseline() if kind == "rival" else version()
            trial = after_run(
                campaign, trial, {"status": "ok", "metrics": {"y": score}, "seconds": 0}
            )
        campaign = campaign.after({"trials": [trial], "kept": [1]})
    return trial


def share_kept(spec, count, baseline, challenger):
    return (
        sum(judged(spec, baseline, challenger)["verdict"] == "kept" for _ in range(count)) / count
    )


@pytest.mark.parametrize("shape", ["normal", "skewed", "coarse"])
def test_fewer_than_1_in_100_edits_that_change_nothing_are_kept(spec, shape):
    rng = Random(1)
    noise = {
        "normal": lambda: rng.gauss(50, 1),
        "skewed": lambda: -rng.lognormvariate(0, 1),
        "coarse": lambda: round(rng.gauss(50, 1.5)),
    }[shape]
    assert share_kept(spec, 1500, noise, noise) < 0.01


def test_a_gain_of_4_standard_deviations_nearly_always_is(spec):
    rng = Random(2)
    assert share_kept(spec, 300, lambda: rng.gauss(0, 1), lambda: rng.gauss(4, 1)) > 0.98


def test_an_edit_that_only_adds_noise_is_not_kept(spec):
    rng = Random(3)
    assert share_kept(spec, 800, lambda: rng.gauss(0, 1), lambda: rng.gauss(0, 10)) < 0.01


def test_a_machine_that_has_sped_up_is_no_gain(spec):
    rng, runs = Random(4), iter(range(10**6))
    drifting = lambda: rng.gauss(20 * (next(runs) >= 5), 1)  # noqa: E731
    assert judged(spec, drifting, drifting)["verdict"] == "discarded"


def test_a_lucky_first_run_is_not_part_of_the_score(spec):
    rng, first = Random(5), iter([1000])
    trial = judged(spec, lambda: rng.gauss(0, 1), lambda: next(first, rng.gauss(50, 1)))
    assert trial["verdict"] == "kept" and trial["metrics"]["y"] == pytest.approx(50, abs=2)


@pytest.mark.parametrize(
    ("t", "freedom", "tail"),
    [(0, 3, 0.5), (12.706, 1, 0.025), (3.747, 4, 0.01), (-2.042, 30, 0.975)],
)
def test_students_t_agrees_with_the_tables(t, freedom, tail):
    assert student_tail(t, freedom) == pytest.approx(tail, rel=2e-3)

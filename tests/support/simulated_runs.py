"""The rule for keeping a version, with functions in place of programs."""

import sys
from contextlib import chdir
from functools import cache
from pathlib import Path
from random import Random
from statistics import fmean, stdev

from steploop.agents.campaign.state import new_state
from steploop.agents.code.judging import after_run, chance_of_luck, next_run
from steploop.agents.code.proposals import new_trial
from steploop.agents.code.view import CodeCampaign
from steploop.tools.experiments import load_spec

CHEAP, DEAR = 1, 600  # the seconds of one run

# Kinds of version: the baseline's noise, the version's gain and noise, and a limit on the score.
KINDS = {
    "exact, worse": (0, -1, 0, None),
    "exact, the same": (0, 0, 0, None),
    "exact, better": (0, 1, 0, None),
    "exact, made random": (0, 1, 1, None),
    "exact, the first within a limit": (0, 20, 0, 10),
    "noisy, worse": (1, -3, 1, None),
    "noisy, the same": (1, 0, 1, None),
    "noisy, better by 1 sd": (1, 1, 1, None),
    "noisy, better by 4 sd": (1, 4, 1, None),
    "noisy, made exact": (1, 1, 0, None),
    "noisy, the first within a limit": (1, 20, 1, 10),
}


@cache
def spec(limit=None):
    metric = {"goal": "maximize"} | ({"min": limit} if limit else {})
    code = {"code": {"files": [Path(__file__).name]}, "metrics": {"y": metric}}
    with chdir(Path(__file__).parent):
        return load_spec(code | {"experiment": {"command": [sys.executable]}})


def judged(baseline, *challengers, seconds=DEAR, crowded=None, limit=None, outdated=0):
    """The last challenger's trial. Each version is a function that gives one run's score.

    `crowded` is what a challenger's first run loses by running beside others. With `outdated=1`,
    the data has changed since the baseline ran.
    """
    campaign = CodeCampaign(
        spec(limit), {**new_state(), "texts": {}, "kept": [], "outdated": outdated}
    )
    for number, version in enumerate([baseline, *challengers]):
        parent = 1 if number else None
        campaign = campaign.after(new_trial(campaign, {"a": str(number)}, "", parent, "model"))
        trial = campaign.versions[-1]
        while kind := next_run(campaign, trial):
            result = {"status": "failed" if kind == "probe" else "ok", "seconds": seconds}
            score = baseline() if kind == "rival" else 0 if kind == "probe" else version()
            if crowded is not None and parent and not trial["runs"]:
                score, result["crowded"] = score - crowded, True
            trial = after_run(campaign, trial, result | {"metrics": {"y": score}})
        campaign = campaign.after({"trials": [trial], "kept": [1]})
    return trial


def runs_in_release(baseline, challenger, limit=None):
    """How many runs release 74086e7 spent on a version, after five of the baseline."""
    earlier, first = [baseline() for _ in range(5)], challenger()
    is_settled = limit and (first < limit or fmean(earlier) < limit)
    if is_settled or not stdev(earlier) or first - fmean(earlier) <= stdev(earlier) / 2:
        return 1
    own, rivals = [], []
    while True:
        own.append(challenger())
        rivals.append(baseline())
        gain = fmean(own) - fmean(rivals)
        luck = chance_of_luck(gain, own, earlier + rivals)
        if luck < 0.002 or gain <= 0 or len(own) == 8 or (len(own) > 2 and luck > 0.2):
            return 1 + 2 * len(own)


def dear_runs(kind, seed, digits=9):
    """The runs that a version takes now, and that it took in the release, given the same scores."""
    noise, gain, own_noise, limit = KINDS[kind]

    def versions():
        rng = Random(seed)
        return (
            lambda: round(rng.gauss(0, noise), digits),
            lambda: round(rng.gauss(gain, own_noise), digits),
        )

    return judged(*versions(), limit=limit)["jobs_done"], runs_in_release(*versions(), limit)


def share_kept(count, baseline, challenger, seconds=DEAR):
    trials = (judged(baseline, challenger, seconds=seconds) for _ in range(count))
    return sum(trial["verdict"] == "kept" for trial in trials) / count

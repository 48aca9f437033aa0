"""The rule for keeping a version, with functions in place of programs."""

import sys
from contextlib import chdir
from functools import cache
from pathlib import Path

from steploop.agents.campaign.state import new_state
from steploop.agents.code.judging import after_run, next_run
from steploop.agents.code.proposals import new_trial
from steploop.agents.code.view import CodeCampaign
from steploop.tools.experiments import load_spec

CHEAP, DEAR = 1, 600  # the seconds of one run


@cache
def spec():
    code = {"code": {"files": [Path(__file__).name]}, "metrics": {"y": "maximize"}}
    with chdir(Path(__file__).parent):
        return load_spec(code | {"experiment": {"command": [sys.executable]}})


def judged(baseline, *challengers, seconds=DEAR, crowded=None):
    """The last challenger's trial. Each version is a function that gives one run's score.

    `crowded` is what a challenger's first run loses by running beside others.
    """
    campaign = CodeCampaign(spec(), {**new_state(), "texts": {}, "kept": []})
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


def share_kept(count, baseline, challenger, seconds=DEAR):
    trials = (judged(baseline, challenger, seconds=seconds) for _ in range(count))
    return sum(trial["verdict"] == "kept" for trial in trials) / count

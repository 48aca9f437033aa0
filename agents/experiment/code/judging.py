"""What counts as a gain. These are pure functions: which run a trial needs next, and its verdict.

The baseline runs several times, to learn the noise. If all its runs agree, the experiment is
deterministic, and one run settles each later version.

Otherwise a first run proves little: of many edits that change nothing, some will look good. So a
version that seems better fights a duel with the best one. The two run afresh and in turns, so a
machine that slows down slows both. The first run, which luck helped to pick, is left out.
"""

from collections.abc import Mapping
from math import isclose
from statistics import fmean
from typing import Any, Literal

from .campaign import ROUNDING, CodeCampaign
from .significance import chance_of_luck
from .state import CodeTrial, Duel, Verdict

BASELINE_RUNS = 5
PROMISING = 0.5  # how far ahead a first run must be to earn a duel, in standard deviations
MAX_ROUNDS = 8  # of a duel. Most end after one to four
# A duel is judged after every round, and luck has a try each time. So this is well below 1 in 100.
MAX_CHANCE_OF_LUCK = 0.002
HOPELESS = 0.2  # a chance of luck at which, from the third round on, a duel is given up

RunKind = Literal["check", "measure", "rival", "holdout"]


def next_run(campaign: CodeCampaign, trial: CodeTrial) -> RunKind | None:
    """What a pending trial needs next. None means that it is complete."""
    if trial["verdict"] is None:
        if campaign.code.check and "checked" not in trial:
            return "check"
        duel = trial.get("duel")
        rivals_turn = duel and len(duel["rival_scores"]) < len(duel["own_scores"])
        return "rival" if rivals_turn else "measure"
    if campaign.code.holdout and trial["verdict"] != "discarded" and "holdout" not in trial:
        return "holdout"
    return None


def after_run(campaign: CodeCampaign, trial: CodeTrial, result: Mapping[str, Any]) -> CodeTrial:
    """The trial, once it has the result of the run that `next_run` asked for."""
    kind = next_run(campaign, trial)
    trial = trial.copy()
    trial["jobs_done"] += 1
    if trial["parent"] is None:
        trial["longest_job"] = max(trial.get("longest_job", 0), result["seconds"])
    if kind == "holdout":
        trial["holdout"] = result["metrics"]
        if result["status"] == "failed":
            trial["holdout_error"] = result["error"]
    elif kind == "rival":
        _record_rivals_run(campaign, trial, result)
    elif result["status"] == "failed":
        return _failed(trial, result)
    elif kind == "check":
        trial["checked"] = True
    else:
        _record_own_run(campaign, trial, result)
    if kind in ("measure", "rival"):
        _judge(campaign, trial)
    if next_run(campaign, trial) is None:
        trial["status"] = "ok"
    return trial


def _failed(trial: CodeTrial, result: Mapping[str, Any]) -> CodeTrial:
    trial["status"], trial["verdict"], trial["metrics"] = "failed", "discarded", {}
    trial["cause"], trial["error"] = result["cause"], result["error"]
    trial["seconds"] = result["seconds"]
    trial["output_tail"] = result["observations"].get("output_tail", "")
    if "log" in result:
        trial["log"] = result["log"]
    return trial


def _record_own_run(campaign: CodeCampaign, trial: CodeTrial, result: Mapping[str, Any]) -> None:
    if not trial["runs"]:
        details = ("observations", "seconds", "log", "lines", "units", "shapes")
        trial.update({key: result[key] for key in details if key in result})  # type: ignore[typeddict-item]
    trial["runs"] = [*trial["runs"], result["metrics"]]
    counted = trial["runs"]
    if duel := trial.get("duel"):
        score = campaign.scores_of(trial)[-1]
        trial["duel"] = {**duel, "own_scores": [*duel["own_scores"], score]}
        counted = counted[1:]  # luck helped to pick the first run
    trial["metrics"] = {name: _mean([run[name] for run in counted]) for name in result["metrics"]}


def _record_rivals_run(campaign: CodeCampaign, trial: CodeTrial, result: Mapping[str, Any]) -> None:
    duel = trial["duel"]
    # Should the best version fail for once, its recorded result stands in.
    metrics = result["metrics"] or campaign.version(duel["rival"])["metrics"]
    score = campaign.goal.merit(metrics[campaign.metric])
    trial["duel"] = {**duel, "rival_scores": [*duel["rival_scores"], score]}


def _mean(values: list[float]) -> float:
    return values[0] if len(set(values)) == 1 else fmean(values)  # equal values stay exact


def _judge(campaign: CodeCampaign, trial: CodeTrial) -> None:
    """Give the trial its verdict, or start its duel, or leave it to run again."""
    if trial["parent"] is None:
        trial["verdict"] = "baseline" if len(trial["runs"]) >= BASELINE_RUNS else None
        return
    best = campaign.kept[-1]
    score, best_score = campaign.score(trial), campaign.score(best)
    if broken := campaign.spec.broken_limits(trial["metrics"]):
        _decide(trial, "discarded", f"breaks the limit on {', '.join(broken)}")
    elif campaign.best is None:
        _decide(trial, "kept", "the first to meet the limits")
    elif "duel" in trial and trial["duel"]["rival"] == best["trial"]:
        _judge_duel(campaign, trial, best)
    elif isclose(score, best_score, rel_tol=ROUNDING):
        _decide(trial, "discarded", "no change")
    elif not campaign.is_noisy and score > best_score:
        _decide(trial, "kept", "better")
    elif score - best_score > PROMISING * campaign.noise_of(best):
        trial["duel"] = Duel(rival=best["trial"], own_scores=[], rival_scores=[])
    else:
        is_close = best_score - score <= 2 * campaign.noise_of(best)
        _decide(trial, "discarded", "within the noise" if is_close else "worse")


def _judge_duel(campaign: CodeCampaign, trial: CodeTrial, best: CodeTrial) -> None:
    """After each full round: keep the trial, give it up, or leave it to run another round."""
    own, rivals = trial["duel"]["own_scores"], trial["duel"]["rival_scores"]
    rounds = len(own)
    if len(rivals) < rounds:
        return
    gain = fmean(own) - fmean(rivals)
    # The best version's earlier runs say nothing fair about the gain, but they do tell its noise.
    all_rivals = campaign.scores_of(best) + rivals
    luck = (
        chance_of_luck(gain, rounds, own, all_rivals) if rounds > 1 else 1
    )  # one run has no noise
    if luck < MAX_CHANCE_OF_LUCK:
        _decide(trial, "kept", f"better in {rounds} fresh runs of each")
    elif gain <= 0 or rounds == MAX_ROUNDS or (rounds > 2 and luck > HOPELESS):
        _decide(trial, "discarded", "not confirmed by fresh runs")


def _decide(trial: CodeTrial, verdict: Verdict, why: str) -> None:
    trial["verdict"], trial["why"] = verdict, why

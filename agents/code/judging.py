"""What counts as a gain. These are pure functions: which run a trial needs next, and its verdict.

The baseline runs several times, to learn the noise. If all its runs agree, the experiment is
deterministic, and one run settles each later version.

Otherwise a first run proves little: of many edits that change nothing, some will look good. So a
version that seems better must be confirmed against the best one. The two run afresh and in turns,
so a machine that slows down slows both, and Welch's t-test says whether the gain could be luck. The
first run, which luck helped to pick, is left out.
"""

from collections.abc import Mapping, Sequence
from math import atan, cos, isclose, pi, sqrt
from statistics import fmean, variance
from typing import Any, Literal

from .state import CodeTrial, Confirmation, Verdict
from .view import ROUNDING, CodeCampaign

BASELINE_RUNS = 5
PROMISING = 0.5  # how far ahead a first run must be to earn more runs, in standard deviations
MAX_ROUNDS = 8  # of a confirmation. Most end after one to four
# A gain is judged after every round, and luck has a try each time. So this is well below 1 in 100.
MAX_CHANCE_OF_LUCK = 0.002
HOPELESS = 0.2  # a chance of luck at which, from the third round on, a gain is given up

RunKind = Literal["check", "measure", "rival", "holdout"]

SLICES = 400  # of the numerical integral


def next_run(campaign: CodeCampaign, trial: CodeTrial) -> RunKind | None:
    """What a pending trial needs next. None means that it is complete."""
    if trial["verdict"] is None:
        if campaign.code.check and "checked" not in trial:
            return "check"
        pairs = trial.get("confirmation")
        rivals_turn = pairs and len(pairs["rival_scores"]) < len(pairs["own_scores"])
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
    if pairs := trial.get("confirmation"):
        score = campaign.scores_of(trial)[-1]
        trial["confirmation"] = {**pairs, "own_scores": [*pairs["own_scores"], score]}
        counted = counted[1:]  # luck helped to pick the first run
    trial["metrics"] = {name: _mean([run[name] for run in counted]) for name in result["metrics"]}


def _record_rivals_run(campaign: CodeCampaign, trial: CodeTrial, result: Mapping[str, Any]) -> None:
    pairs = trial["confirmation"]
    # Should the best version fail for once, its recorded result stands in.
    metrics = result["metrics"] or campaign.version(pairs["rival"])["metrics"]
    score = campaign.goal.merit(metrics[campaign.metric])
    trial["confirmation"] = {**pairs, "rival_scores": [*pairs["rival_scores"], score]}


def _mean(values: list[float]) -> float:
    return values[0] if len(set(values)) == 1 else fmean(values)  # equal values stay exact


def _judge(campaign: CodeCampaign, trial: CodeTrial) -> None:
    """Give the trial its verdict, or begin to confirm it, or leave it to run again."""
    if trial["parent"] is None:
        trial["verdict"] = "baseline" if len(trial["runs"]) >= BASELINE_RUNS else None
        return
    best = campaign.kept[-1]
    score, best_score = campaign.score(trial), campaign.score(best)
    if broken := campaign.spec.broken_limits(trial["metrics"]):
        _decide(trial, "discarded", f"breaks the limit on {', '.join(broken)}")
    elif campaign.best is None:
        _decide(trial, "kept", "the first to meet the limits")
    elif "confirmation" in trial and trial["confirmation"]["rival"] == best["trial"]:
        _judge_confirmation(campaign, trial, best)
    elif isclose(score, best_score, rel_tol=ROUNDING):
        _decide(trial, "discarded", "no change")
    elif not campaign.is_noisy and score > best_score:
        _decide(trial, "kept", "better")
    elif score - best_score > PROMISING * campaign.noise_of(best):
        trial["confirmation"] = Confirmation(rival=best["trial"], own_scores=[], rival_scores=[])
    else:
        is_close = best_score - score <= 2 * campaign.noise_of(best)
        _decide(trial, "discarded", "within the noise" if is_close else "worse")


def _judge_confirmation(campaign: CodeCampaign, trial: CodeTrial, best: CodeTrial) -> None:
    """After each full round: keep the trial, give it up, or leave it to run another round."""
    own, rivals = trial["confirmation"]["own_scores"], trial["confirmation"]["rival_scores"]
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


def chance_of_luck(
    gain: float, runs: int, scores: Sequence[float], rival_scores: Sequence[float]
) -> float:
    """How often two equal versions would differ by `gain` or more, in the means of `runs` each.

    Each version's noise comes from its own scores, since a faster program also varies less.
    """
    noise, rival_noise = variance(scores), variance(rival_scores)
    if noise + rival_noise == 0:
        return 0.0 if gain > 0 else 1.0
    share = noise / (noise + rival_noise)
    freedom = 1 / (share**2 / (len(scores) - 1) + (1 - share) ** 2 / (len(rival_scores) - 1))
    return student_tail(gain / sqrt((noise + rival_noise) / runs), freedom)


def student_tail(t: float, freedom: float) -> float:
    """The chance that Student's t is above `t`.

    With t = √freedom · tan(angle), its density is proportional to cos(angle) ** (freedom - 1).
    """

    def area_from(angle: float) -> float:
        width = (pi / 2 - angle) / SLICES
        return width * sum(cos(angle + (i + 0.5) * width) ** (freedom - 1) for i in range(SLICES))

    return area_from(atan(t / sqrt(freedom))) / area_from(-pi / 2)

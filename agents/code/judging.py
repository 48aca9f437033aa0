"""What counts as a gain. These are pure functions: which run a trial needs next, and its verdict.

The baseline runs several times, to learn the noise. Then it runs once with its files broken, to
prove that the evaluator loads them.

A first run never proves a gain: it may be luck, or the data may have changed since the best version
ran. So the two run afresh and in turns, and only those runs count. If each always gives the same
score, the better one wins. Otherwise Welch's t-test says whether the gain could be luck. Cheap runs
go on for as long as there is hope, which finds small gains. Dear ones stop after a few rounds.

A first run may dismiss a version, but only if it can fairly be compared with the best one's score.

A cheap check that fails is given two more runs, and must pass both. One would be too kind to a
version that has itself made the check flaky.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import atan, cos, exp, isclose, lgamma, pi, sqrt
from statistics import fmean
from typing import Any, Literal

from ..campaign.phrases import number
from .state import CodeTrial, Confirmation, Verdict
from .view import ROUNDING, CodeCampaign, variance

BASELINE_RUNS = 5  # also the rounds that must agree, for a cheap program to count as exact
PROMISING = 0.5  # how far ahead a dear first run must be to earn more runs, in standard deviations
DEAR_ROUNDS = 8  # at most, of a confirmation. Runs are cheap if more fit in CHEAP_SECONDS
CHEAP_ROUNDS = 100
CHEAP_SECONDS = 300
# A gain is judged after every round, and luck has a try each time. So this is well below 1 in 100.
MAX_CHANCE_OF_LUCK = 0.002
MAX_LUCK_OF_ONE_PAIR = 0.005  # where a single round is all there is, and luck has one try
HOPELESS = 0.2  # a chance of luck at which, from the third round on, a dear gain is given up
SMALL_GAIN = 0.7  # in standard deviations: a cheap gain is given up once this much is unlikely
LOAD_SAMPLES = 2  # versions that run both beside others and alone, to learn whether that matters
RECHECKS = 2  # that must pass, after a check has failed

RunKind = Literal["build", "check", "measure", "rival", "probe", "holdout", "profile"]

NOT_LOADED = "it scores the same with the files of code.files broken, so it does not load them"
HOLDOUT_FAILED = "it failed on other inputs than those of the score"  # all that the model may know
FIRST_WITHIN_LIMITS = "the first to meet the limits"
ADDS_RANDOMNESS = "too random for one pair of runs to confirm (give it a fixed seed)"

SLICES = 200  # of the numerical integral


def next_run(campaign: CodeCampaign, trial: CodeTrial) -> RunKind | None:
    """What a pending trial needs next. None means that it is complete."""
    code, pairs = campaign.code, trial.get("confirmation")
    if trial["verdict"] == "discarded":
        return None
    if code.holdout and "holdout" not in trial and (trial["verdict"] or (pairs and "won" in pairs)):
        return "holdout"
    if trial["verdict"]:
        return "profile" if code.profile and "profiled" not in trial else None
    if code.build and "built" not in trial:
        return "build"
    if code.check and "checked" not in trial:
        return "check"
    if trial["parent"] is None and len(trial["runs"]) >= BASELINE_RUNS:
        return "probe"
    return "rival" if pairs and len(pairs["rival_scores"]) < len(pairs["own_scores"]) else "measure"


def runs_alone(campaign: CodeCampaign, trial: CodeTrial) -> bool:
    """Whether a trial's next run must have the machine to itself, as a timing must."""
    if not campaign.kept or next_run(campaign, trial) not in ("measure", "rival"):
        return False
    if "confirmation" not in trial:
        return _load_matters(campaign) is True
    return is_cheap(campaign, trial) or _load_matters(campaign) is not False


def is_cheap(campaign: CodeCampaign, trial: CodeTrial) -> bool:
    return _affordable_rounds(trial["seconds"] + campaign.kept[-1]["seconds"]) > DEAR_ROUNDS


def after_run(campaign: CodeCampaign, trial: CodeTrial, result: Mapping[str, Any]) -> CodeTrial:
    """The trial, once it has the result of the run that `next_run` asked for."""
    kind, has_failed = next_run(campaign, trial), result["status"] == "failed"
    trial = trial.copy()
    trial["jobs_done"] += 1
    if trial["parent"] is None and kind != "probe":
        _learn_from_baseline(trial, result)
    elif "unread" in result and kind != "probe":  # a file counts as read if any job has read it
        so_far = trial.get("unread", result["unread"])
        trial["unread"] = [path for path in so_far if path in result["unread"]]
    if kind == "probe":
        if not _is_loaded(campaign, trial, result):
            return _failed(trial, {**result, "cause": "not_loaded", "error": NOT_LOADED})
        trial["verdict"] = "baseline"
    elif kind == "profile":
        trial["profiled"] = True
    elif kind == "rival":
        _record_rivals_run(campaign, trial, result)
    elif kind == "holdout" and has_failed:
        trial["holdout"], trial["holdout_error"] = {}, result["error"]
        return _failed(trial, {**result, "cause": "holdout", "error": HOLDOUT_FAILED})
    elif has_failed and _may_be_flaky(trial, result):
        trial["rechecks"] = RECHECKS
    elif has_failed:
        return _failed(trial, result)
    elif kind == "holdout":
        trial["holdout"] = result["metrics"]
    elif kind == "measure":
        _record_own_run(campaign, trial, result)
    elif trial.get("rechecks", 0) > 1:
        trial["rechecks"] -= 1
    else:
        trial["built" if kind == "build" else "checked"] = True
    if trial["parent"] and trial["runs"] and not trial["verdict"]:
        _judge(campaign, trial)
    if next_run(campaign, trial) is None:
        trial["status"] = "ok"
    return trial


def dismissed_while_waiting(campaign: CodeCampaign) -> Iterator[CodeTrial]:
    """The versions that need no fresh runs after all, since their first has proved to be fair."""
    for trial in campaign.unfinished:
        pairs = trial.get("confirmation")
        if not pairs or pairs["own_scores"] or trial["verdict"]:
            continue
        if why := _dismissal(campaign, trial, campaign.kept[-1]):
            trial = trial.copy()
            _decide(trial, "discarded", why)
            yield {**trial, "status": "ok"}


def _may_be_flaky(trial: CodeTrial, failure: Mapping[str, Any]) -> bool:
    """Whether this is a check's first failure, and running it again costs little."""
    is_first = failure["cause"] == "check" and "rechecks" not in trial
    return is_first and _affordable_rounds(RECHECKS * failure["seconds"]) > DEAR_ROUNDS


def _learn_from_baseline(baseline: CodeTrial, result: Mapping[str, Any]) -> None:
    """What the untouched project does is what any version may do."""
    baseline["longest_job"] = max(baseline.get("longest_job", 0), result["seconds"])
    if rewritten := result.get("rewritten"):
        baseline["rewrites"] = sorted({*baseline.get("rewrites", ()), *rewritten})
    if "printed_once" in result:
        so_far = baseline.get("printed_once", result["printed_once"])
        baseline["printed_once"] = [name for name in so_far if name in result["printed_once"]]


def _is_loaded(campaign: CodeCampaign, baseline: CodeTrial, probe: Mapping[str, Any]) -> bool:
    """Whether the evaluator noticed the broken files. One may read them and just score 0."""
    was_read = "unread" in probe and len(probe["unread"]) < len(baseline["files"])
    if probe["status"] == "failed" or was_read:
        return True
    value, usual = probe["metrics"][campaign.metric], baseline["metrics"][campaign.metric]
    return not isclose(value, usual, rel_tol=ROUNDING, abs_tol=10 * campaign.noise_of(baseline))


def _failed(trial: CodeTrial, result: Mapping[str, Any]) -> CodeTrial:
    trial["status"], trial["verdict"], trial["metrics"] = "failed", "discarded", {}
    trial["cause"], trial["error"] = result["cause"], result["error"]
    trial["seconds"] = result["seconds"]
    if "log" in result and result["cause"] != "holdout":
        trial["log"] = result["log"]
    return trial


def _record_own_run(campaign: CodeCampaign, trial: CodeTrial, result: Mapping[str, Any]) -> None:
    if not trial["runs"]:
        details = ("observations", "seconds", "log", "lines", "units", "shapes", "crowded")
        trial.update({key: result[key] for key in details if key in result})  # type: ignore[typeddict-item]
    trial["runs"] = counted = [*trial["runs"], result["metrics"]]
    if pairs := trial.get("confirmation"):
        scores = [*pairs["own_scores"], campaign.goal.merit(result["metrics"][campaign.metric])]
        seconds = pairs.get("seconds", 0) + result["seconds"]
        trial["confirmation"] = {**pairs, "own_scores": scores, "seconds": seconds}
        counted = counted[-len(scores) :]  # luck helped to pick the first run
    trial["metrics"] = {name: _mean([run[name] for run in counted]) for name in result["metrics"]}


def _record_rivals_run(campaign: CodeCampaign, trial: CodeTrial, result: Mapping[str, Any]) -> None:
    pairs = trial["confirmation"]
    # Should the best version fail for once, its recorded result stands in.
    metrics = result["metrics"] or campaign.version(pairs["rival"])["metrics"]
    scores = [*pairs["rival_scores"], campaign.goal.merit(metrics[campaign.metric])]
    seconds = pairs.get("seconds", 0) + result["seconds"]
    trial["confirmation"] = {**pairs, "rival_scores": scores, "seconds": seconds}


def _mean(values: list[float]) -> float:
    return values[0] if len(set(values)) == 1 else fmean(values)  # equal values stay exact


def _judge(campaign: CodeCampaign, trial: CodeTrial) -> None:
    """Give a measured version its verdict, or begin to confirm it, or leave it to run again."""
    best, pairs = campaign.kept[-1], trial.get("confirmation")
    may_be_the_load = "crowded" in trial and not pairs and is_cheap(campaign, trial)
    if (broken := campaign.spec.broken_limits(trial["metrics"])) and not may_be_the_load:
        _decide(trial, "discarded", f"breaks the limit on {', '.join(broken)}")
        return
    if not pairs or pairs["rival"] != best["trial"]:
        if why := _dismissal(campaign, trial, best):
            _decide(trial, "discarded", why)
            return
        trial["confirmation"] = pairs = _new_confirmation(campaign, trial, best)
    if "won" not in pairs and 0 < len(pairs["own_scores"]) == len(pairs["rival_scores"]):
        _judge_round(campaign, trial, best)
    # A winner is kept only once its holdout has run.
    if (reason := trial["confirmation"].get("won")) and next_run(campaign, trial) != "holdout":
        _decide(trial, "kept", reason)


def _new_confirmation(campaign: CodeCampaign, trial: CodeTrial, best: CodeTrial) -> Confirmation:
    """No runs so far, unless they are dear and the verdict can do without."""
    pairs = Confirmation(rival=best["trial"], own_scores=[], rival_scores=[])
    if is_cheap(campaign, trial):
        return pairs
    if campaign.is_noisy:
        return {**pairs, "won": FIRST_WITHIN_LIMITS} if campaign.best is None else pairs
    # Another version has won meanwhile, by a fresh run. That stands in, to spare a second pair.
    if (begun := trial.get("confirmation")) and "confirmation" in best:
        pairs["own_scores"] = begun["own_scores"]
        pairs["rival_scores"] = [campaign.score(best) for _ in begun["rival_scores"]]
    return pairs


def _dismissal(campaign: CodeCampaign, trial: CodeTrial, best: CodeTrial) -> str:
    """Why a version is not worth fresh runs against the best one, or "" if it is."""
    best_score, noise = _current_score(campaign, best), campaign.noise_of(best)
    if is_cheap(campaign, trial):
        is_fair = not noise and "crowded" not in trial
    else:
        is_fair = "crowded" not in trial or _load_matters(campaign) is False
    if campaign.best is None or best_score is None or not is_fair:
        return ""
    score = campaign.score(trial)
    if isclose(score, best_score, rel_tol=ROUNDING):
        return "no change"
    if score - best_score > PROMISING * noise:
        return ""
    return "within the noise" if best_score - score <= 2 * noise else "worse"


def _current_score(campaign: CodeCampaign, best: CodeTrial) -> float | None:
    """The best version's score since the data or the evaluator may have changed, if it has one."""
    outdated = campaign.state.get("outdated", 0)
    if best["trial"] > outdated:
        return campaign.score(best)
    for trial in reversed(campaign.versions[outdated:]):
        pairs = trial.get("confirmation")
        if pairs and pairs["rival"] == best["trial"] and pairs["rival_scores"]:
            return fmean(pairs["rival_scores"])
    return None


def _load_matters(campaign: CodeCampaign) -> bool | None:
    """Whether a version scores worse beside others than alone. None until that is known."""
    noise = campaign.noise_of(campaign.baseline)
    if not noise:
        return False
    both_ways = [t["runs"] for t in campaign.versions if "crowded" in t and len(t["runs"]) > 1]
    if len(both_ways) < LOAD_SAMPLES:
        return None
    merit, name = campaign.goal.merit, campaign.metric
    losses = [merit(runs[1][name]) - merit(runs[0][name]) for runs in both_ways[:LOAD_SAMPLES]]
    return fmean(losses) > 3 * noise


def _affordable_rounds(seconds: float) -> float:
    """How many rounds of this length a confirmation may take."""
    return CHEAP_SECONDS / max(seconds, CHEAP_SECONDS / CHEAP_ROUNDS)


def _judge_round(campaign: CodeCampaign, trial: CodeTrial, best: CodeTrial) -> None:
    """After a full round: the trial has won, or is given up, or is left to run another."""
    pairs = trial["confirmation"]
    own, rivals = pairs["own_scores"], pairs["rival_scores"]
    rounds, cheap = len(own), is_cheap(campaign, trial)
    gain = 0 if isclose(fmean(own), fmean(rivals), rel_tol=ROUNDING) else fmean(own) - fmean(rivals)
    # The best version's earlier runs say nothing fair about the gain, but they do tell its noise.
    earlier = campaign.scores_of(best)
    shift = _mean(rivals) - _mean(earlier)
    has_moved = abs(shift) > max(5 * campaign.noise_of(best), ROUNDING * abs(fmean(rivals)))
    all_rivals = [score + shift * has_moved for score in earlier] + rivals
    noise = sqrt((campaign.noise_of(trial) ** 2 + variance(all_rivals)) / 2)
    luck = chance_of_luck(gain, own, all_rivals)
    doubt = "not confirmed by fresh runs"
    if noise <= ROUNDING * abs(fmean(rivals)):  # both seem exact
        has_won, has_lost = gain > 0 and (rounds >= BASELINE_RUNS or not cheap), gain <= 0
        doubt = doubt if gain else "no change"
    elif cheap:
        # Luck has more tries here, and no first run has weeded any out.
        tries = _affordable_rounds(trial["seconds"] + best["seconds"])
        bar = MAX_CHANCE_OF_LUCK / 2 * sqrt(DEAR_ROUNDS / tries)
        # A few runs of a coarse score may agree by chance, and then luck seems to have none.
        has_won = luck < bar and rounds >= (3 if luck else BASELINE_RUNS)
        # Wald's sequential test: the logarithm of the odds of a small gain against none.
        odds = rounds * SMALL_GAIN * (gain / noise - SMALL_GAIN / 2) / 2
        is_spent = rounds >= DEAR_ROUNDS and pairs.get("seconds", 0) >= CHEAP_SECONDS
        has_lost = odds < -2.3 or rounds >= CHEAP_ROUNDS or is_spent  # below 1 to 10
    elif not campaign.is_noisy:  # the edit adds randomness, and an exact program gets one pair
        both = campaign.scores_of(trial)
        luck = chance_of_luck(fmean(both) - fmean(rivals), both, all_rivals)
        has_won, has_lost, doubt = luck < MAX_LUCK_OF_ONE_PAIR, True, ADDS_RANDOMNESS
    else:
        # That the best version's score has moved may end dear runs sooner, but never later.
        unmoved = chance_of_luck(gain, own, earlier + rivals)
        has_won = min(luck, unmoved) < MAX_CHANCE_OF_LUCK
        has_lost = gain <= 0 or rounds >= DEAR_ROUNDS or (rounds > 2 and unmoved > HOPELESS)
    # The stored score of the best version may be from a calmer machine, or from other data.
    beside = (
        f", where trial {best['trial']} {_scored(campaign, rivals)}" if noise or has_moved else ""
    )
    if campaign.best is None:
        trial["confirmation"] = {**pairs, "won": FIRST_WITHIN_LIMITS}
    elif has_won:
        why = f"better in {rounds} fresh runs of each" if rounds > 1 else "better in a fresh run"
        trial["confirmation"] = {**pairs, "won": why + beside}
    elif has_lost:
        _decide(trial, "discarded", "worse" if gain < -2 * noise else doubt + beside)


def _scored(campaign: CodeCampaign, scores: list[float]) -> str:
    """The mean of scores in words, in the metric's own terms."""
    if campaign.goal.ideal is None:
        return f"had {number(campaign.goal.sign * fmean(scores))}"
    return f"was {number(-fmean(scores))} off"


def _decide(trial: CodeTrial, verdict: Verdict, why: str) -> None:
    if unread := trial.get("unread"):
        paths = ", ".join(unread[:3])
        why += f"; but the evaluator never opened {paths}: unused, or loaded from elsewhere"
    if verdict == "kept" and "rechecks" in trial:  # the edit may be what made it fail
        why += "; but its check failed once, before it passed twice"
    trial["verdict"], trial["why"] = verdict, why


def chance_of_luck(gain: float, scores: Sequence[float], rival_scores: Sequence[float]) -> float:
    """How often two equal versions would differ by `gain` or more, in as many runs as `scores`.

    Each version's noise comes from its own scores, since a faster program also varies less.
    """
    if gain <= 0 or len(scores) < 2:  # one run tells no noise
        return 1.0
    noise, rival_noise = variance(scores), variance(rival_scores)
    if noise + rival_noise == 0:
        return 0.0
    share = noise / (noise + rival_noise)
    freedom = 1 / (share**2 / (len(scores) - 1) + (1 - share) ** 2 / (len(rival_scores) - 1))
    return student_tail(gain / sqrt((noise + rival_noise) / len(scores)), freedom)


def student_tail(t: float, freedom: float) -> float:
    """The chance that Student's t is above `t`.

    With t = √freedom · tan(angle), its density is proportional to cos(angle) ** (freedom - 1).
    """
    angle = atan(t / sqrt(freedom))
    width = (pi / 2 - angle) / SLICES
    area = width * sum(cos(angle + (i + 0.5) * width) ** (freedom - 1) for i in range(SLICES))
    return area / (sqrt(pi) * exp(lgamma(freedom / 2) - lgamma((freedom + 1) / 2)))

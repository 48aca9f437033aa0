"""Which version the model is asked to edit next, and why.

Usually it is the best one. A version that has just crashed comes first, to be repaired. After a
stall the search takes turns: some trials from an earlier or nearly equal version, which may lead
where the best one cannot, and then some from the best again.
"""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from .state import CodeTrial
from .view import CodeCampaign

MAX_REPAIRS = 2  # of one idea
STALL = 5  # ideas in a row without a gain; also the length of each turn after that

_BEYOND_REPAIR = ("timeout", "tampering", "holdout")  # there is no error to read


@dataclass(frozen=True)
class StartingPoint:
    trial: CodeTrial
    purpose: Literal["improve", "repair", "break a stall"]


def starting_point(campaign: CodeCampaign) -> StartingPoint:
    if crashed := _to_repair(campaign):
        return StartingPoint(crashed, "repair")
    best = campaign.kept[-1]
    later = campaign.since_last_gain
    fruitless = [trial for trial in later if trial["source"] == "model" and trial["verdict"]]
    turn = len(fruitless) // STALL  # 0 until the first stall
    if turn == 0:
        return StartingPoint(best, "improve")
    turn_began = fruitless[turn * STALL - 1]["trial"]
    others = _other_starts(campaign, campaign.versions[:turn_began])
    is_turn_of_the_best = turn % 2 == 0
    if is_turn_of_the_best or not others:
        return StartingPoint(best, "break a stall")
    start = others[(turn // 2) % len(others)]  # another one each time
    # Within a turn, gains on that branch add up, though none may yet beat the best.
    for trial in campaign.versions[turn_began:]:
        is_child = trial["parent"] == start["trial"] and campaign.meets_limits(trial)
        if is_child and "undone" not in trial and campaign.score(trial) > campaign.score(start):
            start = trial
    return StartingPoint(start, "break a stall")


def _to_repair(campaign: CodeCampaign) -> CodeTrial | None:
    """The latest crash that nobody has tried to repair, unless the best version has moved on."""
    edited = {trial["parent"] for trial in campaign.versions}
    for trial in campaign.since_last_gain[::-1]:
        crashed = trial["status"] == "failed" and trial["cause"] not in _BEYOND_REPAIR
        is_open = trial["trial"] not in edited and "abandoned" not in trial
        by_model = trial["source"] == "model"
        if crashed and is_open and by_model and len(campaign.attempts(trial)) <= MAX_REPAIRS:
            return trial
    return None


def _other_starts(campaign: CodeCampaign, versions: list[CodeTrial]) -> list[CodeTrial]:
    """Earlier kept versions, the latest first, in turns with those nearly equal to the best."""
    near = [trial for trial in campaign.near_misses if trial["trial"] <= len(versions)]
    pairs = zip_longest(reversed(campaign.kept[:-1]), near)
    return [trial for pair in pairs for trial in pair if trial]

"""How far the model is trusted with settings of its own.

The rule: after leading for three results, the model gets four trials to each of the surrogate's
while its latest results are about as good as the surrogate's, and one to every eight while not.

Pending trials count neither way. A first crash, or steering, earns the model one more turn at
once, because it has just read something that the surrogate cannot.
"""

import math
from statistics import median_high

from ..campaign import Campaign
from ..state import Trial

LEAD = 3  # the results that the model leads with, and also how many of its latest are judged
TURNS_WHILE_GOOD = 4  # for each trial of the surrogate's, which is the yardstick
WAIT_WHILE_POOR = 8
MARGIN = 0.1  # what "about as good" forgives, as a share of the way down to the worst result


def surrogate_share(campaign: Campaign, wanted: int) -> int:
    """How many of the next `wanted` trials must have the surrogate's settings."""
    own = [trial for trial in campaign.budgeted if trial["source"] == "model"]
    rivals = [trial for trial in campaign.budgeted if trial["source"] in ("surrogate", "initial")]
    finished = [trial for trial in own if trial["status"] != "pending"]
    if len(finished) < LEAD:
        return 0
    if _falls_short(campaign, finished[-LEAD:], rivals):
        waited = sum(trial["trial"] > own[-1]["trial"] for trial in rivals)
        turns = 1 if waited + wanted > WAIT_WHILE_POOR else 0
    else:
        # Each trial that goes to the surrogate takes one place, and pays for four more.
        unpaid = len(own) + wanted - LEAD - TURNS_WHILE_GOOD * len(rivals)
        turns = wanted - math.ceil(unpaid / (TURNS_WHILE_GOOD + 1))
    least = 1 if _has_news(campaign, own) else 0
    return wanted - min(max(turns, least), wanted)


def _falls_short(campaign: Campaign, latest: list[Trial], rivals: list[Trial]) -> bool:
    """Whether the middle one of the model's latest results is below the surrogate's good ones."""
    scores = sorted(score for trial in rivals if (score := _score(campaign, trial)) > -math.inf)
    if not scores:
        return False
    good = scores[len(scores) * 3 // 4]
    bar = good - MARGIN * (good - min(map(campaign.score, campaign.ok)))
    front = {trial["trial"] for trial in campaign.front}
    own = [math.inf if trial["trial"] in front else _score(campaign, trial) for trial in latest]
    return median_high(own) <= bar


def _score(campaign: Campaign, trial: Trial) -> float:
    """Higher is better. A trial that could never be the best scores lowest."""
    return campaign.score(trial) if campaign.meets_limits(trial) else -math.inf


def _has_news(campaign: Campaign, own: list[Trial]) -> bool:
    before, last = own[-2:]
    crashed = last["status"] == "failed" and before["status"] != "failed"
    said = (each for each in campaign.state["steering"] if each["text"])
    return crashed or any(each["after_trial"] >= last["trial"] for each in said)

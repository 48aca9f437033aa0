"""When the model is asked. A call is saved wherever its answer is all but known."""

from itertools import takewhile

from ..campaign import Campaign
from ..state import Asked, Trial
from .trust import surrogate_share

AGREEMENTS = 3  # calls in a row that only took the surrogate's choice, before any is skipped
MAX_SKIPPED = 8  # trials between two calls
CLEAR_GAIN = 0.05  # of the range of results
PLATEAU = 8  # trials without a new best
LATELY = 8  # trials
MAX_KINDS = 8  # an observation with more values than this, such as a path, is never news


def trials_without_model(campaign: Campaign, wanted: int) -> int:
    """How many of the next `wanted` trials the surrogate plans alone. With 0, ask the model."""
    if campaign.spec.consult == "always" or campaign.at_best_possible:
        return 0
    if skipped := _trials_to_skip(campaign):
        return min(skipped, wanted)
    # The surrogate can read neither steering nor an error, so the model picks among its candidates.
    failed_lately = any(trial["status"] == "failed" for trial in campaign.budgeted[-LATELY:])
    return 0 if campaign.steered or failed_lately else surrogate_share(campaign, wanted)


def asked_now(campaign: Campaign) -> Asked:
    """The record of a call, by which later results are known to be new to the model."""
    pending = [trial["trial"] for trial in campaign.pending]
    return Asked(trials=len(campaign.state["trials"]), pending=pending)


def _trials_to_skip(campaign: Campaign) -> int:
    """A model that keeps agreeing is left out for 1, 2, 4, then 8 trials, unless there is news."""
    asked, agreements = campaign.state["asked"], _agreements(campaign)
    if asked is None or agreements < AGREEMENTS or _something_happened(campaign, asked):
        return 0
    allowed = min(2 ** (agreements - AGREEMENTS), MAX_SKIPPED)
    skipped = takewhile(lambda trial: trial["chosen_by"] == "builtin", reversed(campaign.budgeted))
    return max(allowed - len(list(skipped)), 0)


def _agreements(campaign: Campaign) -> int:
    """How many calls in a row, since any steering, only took the surrogate's first choice."""
    steered_at = max((each["after_trial"] for each in campaign.state["steering"]), default=0)
    answers = (step for step in reversed(campaign.state["steps"]) if "calls" in step)
    agreeing = takewhile(lambda step: step.get("agreed"), answers)
    return sum(step.get("trial", 0) > steered_at for step in agreeing)


def _something_happened(campaign: Campaign, asked: Asked) -> bool:
    seen: list[Trial] = []
    new: list[Trial] = []
    for trial in campaign.finished:
        is_new = trial["trial"] > asked["trials"] or trial["trial"] in asked["pending"]
        (new if is_new else seen).append(trial)
    stalled = campaign.trials_since_progress
    return (
        any(trial["status"] == "failed" for trial in new)
        or _clear_new_best(campaign, campaign.best_of(seen))
        or _new_kind_of_observation(seen, new)
        or stalled - len(new) < PLATEAU <= stalled
    )


def _clear_new_best(campaign: Campaign, old: Trial | None) -> bool:
    best = campaign.best
    if best is None or old is None:
        return best is not old
    return campaign.score(best) - campaign.score(old) > CLEAR_GAIN * campaign.spread


def _new_kind_of_observation(seen: list[Trial], new: list[Trial]) -> bool:
    """A name that was never reported, or a new remark under a name that has only a few."""
    remarks: dict[str, set[str]] = {}
    for trial in seen:
        for name, value in trial["observations"].items():
            remarks.setdefault(name, set()).add(str(value))
    for trial in new:
        for name, value in trial["observations"].items():
            if name not in remarks:
                return True
            is_remark = type(value) not in (int, float) and len(remarks[name]) < MAX_KINDS
            if is_remark and str(value) not in remarks[name]:
                return True
    return False

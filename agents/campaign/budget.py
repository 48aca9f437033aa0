"""What a campaign spends, and the guard that ends it when a rule of its [budget] applies."""

from collections.abc import Iterable, Mapping
from typing import Any

from .session import BaseSession
from .state import Call, Update, Usage
from .view import BaseCampaign

STOP_REASONS = {
    "trials": "the trial budget is spent",
    "target": "the target is reached",
    "patience": "the results stopped improving",
    "finished": "the model asked to finish, and little was left to gain",
    "exhausted": "every allowed setting has been tried",
    "iterations": "the cap on iterations is reached",
    "tokens": "the token budget is spent",
    "cost": "the cost budget is spent",
    "seconds": "the time budget is spent",
    "failures": "the first trials all failed",
    "rejected": "the proposals were rejected",
    "baseline": "the baseline failed",
    "stuck": "too many replies in a row were unusable, already tried or rejected",
    "model_error": "the model could not be used",
}


def check_budget(campaign: BaseCampaign, session: BaseSession, own_reason: str | None) -> Update:
    """The update of a graph's guard. `own_reason` is the graph's own reason to stop, if any."""
    seconds = campaign.state["seconds"] + session.lap()
    budget, calls = campaign.spec.budget, campaign.state["usage"]["calls"]
    # Stop short of a cap: judge by the totals after one more call of average size.
    growth = (calls + 1) / calls if session.model_name and calls else 0
    rules = {
        "target": campaign.reached(budget.target),
        "trials": len(campaign.budgeted) >= budget.trials,
        "patience": budget.patience and campaign.trials_since_progress >= budget.patience,
        "iterations": budget.iterations and campaign.decisions >= budget.iterations,
        "tokens": budget.tokens and campaign.tokens * growth > budget.tokens,
        "cost": budget.cost and (campaign.cost or 0) * growth > budget.cost,
        "seconds": budget.seconds and seconds >= budget.seconds,
    }
    reason = own_reason or next((name for name, applies in rules.items() if applies), None)
    return {"seconds": seconds, "stop_reason": reason}


def call_of(usage_metadata: Mapping[str, Any]) -> Call:
    """A reply's or an error's usage, as a campaign records it."""
    call = Call(
        prompt_tokens=usage_metadata.get("input_tokens", 0),
        completion_tokens=usage_metadata.get("output_tokens", 0),
        estimated=usage_metadata.get("estimated", False),
    )
    if cached := usage_metadata.get("input_token_details", {}).get("cache_read"):
        call["cached_tokens"] = min(cached, call["prompt_tokens"])
    return call


def add_calls(usage: Usage, calls: Iterable[Call]) -> Usage:
    total = usage.copy()
    for call in calls:
        total["calls"] += 1
        total["prompt_tokens"] += call["prompt_tokens"]
        total["completion_tokens"] += call["completion_tokens"]
        total["estimated"] |= call["estimated"]
        if "cached_tokens" in call:
            total["cached_tokens"] = total.get("cached_tokens", 0) + call["cached_tokens"]
    return total

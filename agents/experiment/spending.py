"""What a campaign spends on its model, and the caps on that and on its time."""

from collections.abc import Iterable, Mapping
from typing import Any

from ...tools.experiments import Budget
from .state import Call, Usage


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


def total_tokens(usage: Usage) -> int:
    return usage["prompt_tokens"] + usage["completion_tokens"]


def cost_of(usage: Usage, budget: Budget) -> float | None:
    """What the tokens cost at the budget's prices, if it gives any."""
    if budget.input_price is None and budget.output_price is None:
        return None
    cached = 0 if budget.cached_input_price is None else usage.get("cached_tokens", 0)
    spent = (usage["prompt_tokens"] - cached) * (budget.input_price or 0)
    spent += cached * (budget.cached_input_price or 0)
    return (spent + usage["completion_tokens"] * (budget.output_price or 0)) / 1e6


def cap_reached(
    budget: Budget, usage: Usage, iterations: int, seconds: float, with_model: bool
) -> str | None:
    """The cap that ends the campaign now, if any: "iterations", "tokens", "cost" or "seconds"."""
    if budget.iterations and iterations >= budget.iterations:
        return "iterations"
    if with_model and usage["calls"]:
        # Stop short of a cap: judge by the totals after one more call of average size.
        growth = (usage["calls"] + 1) / usage["calls"]
        if budget.tokens and total_tokens(usage) * growth > budget.tokens:
            return "tokens"
        if budget.cost and (cost_of(usage, budget) or 0) * growth > budget.cost:
            return "cost"
    if budget.seconds and seconds >= budget.seconds:
        return "seconds"
    return None

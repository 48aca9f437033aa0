"""Token usage, as a plain dict with LangChain's keys plus `estimated` and `requests`."""

from typing import Any

from .values import Json, as_dict

Usage = dict[str, Any]


def make_usage(
    sent: int = 0,
    received: int = 0,
    *,
    cache_read: int = 0,
    cache_creation: int = 0,
    reasoning: int = 0,
    estimated: bool = False,
    requests: int = 1,
) -> Usage:
    return {
        "input_tokens": sent,
        "output_tokens": received,
        "total_tokens": sent + received,
        "input_token_details": {"cache_read": cache_read, "cache_creation": cache_creation},
        "output_token_details": {"reasoning": reasoning},
        "estimated": estimated,
        "requests": requests,
    }


def read_usage(raw: Json) -> Usage | None:
    """What the server reported, or None. Zero prompt tokens is a placeholder, not a report."""
    sent = _first(raw.get("prompt_tokens"), raw.get("input_tokens"))
    if not sent:
        return None
    received = _first(raw.get("completion_tokens"), raw.get("output_tokens"))
    details = as_dict(raw.get("prompt_tokens_details"))
    return make_usage(
        sent,
        max(received, _first(raw.get("total_tokens")) - sent),  # some leave the thinking out
        cache_read=_first(
            details.get("cached_tokens"),
            raw.get("prompt_cache_hit_tokens"),
            raw.get("cached_tokens"),
        ),
        cache_creation=_first(details.get("cache_write_tokens")),
        reasoning=_first(as_dict(raw.get("completion_tokens_details")).get("reasoning_tokens")),
    )


def add_usage(left: Usage, right: Usage) -> Usage:
    total = {**left, **right}
    for key in left.keys() & right.keys():
        if isinstance(left[key], dict):
            total[key] = add_usage(left[key], right[key])
        elif isinstance(left[key], bool):
            total[key] = left[key] or right[key]
        else:
            total[key] = left[key] + right[key]
    return total


def _first(*counts: Any) -> int:
    return next((int(n) for n in counts if isinstance(n, int | float) and 0 < n < 2**53), 0)

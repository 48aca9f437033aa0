"""When the agent has to stop calling tools."""

from dataclasses import dataclass
from typing import Any

from ...engine import AIMessage
from .history import as_json, calls_of

REASONS = {
    "max_turns": "the limit on turns is reached",
    "turn_limit": "the model's own limit on turns is reached",
    "max_total_tokens": "the limit on tokens is reached",
    "repeated_call": "the same tool call keeps repeating",
}
_LONGEST_CYCLE = 3


@dataclass(frozen=True)
class Guards:
    """The limits on one task."""

    max_turns: int
    max_total_tokens: int | None
    max_repeats: int | None

    def stop_reason(self, counters: dict[str, Any], replies: list[AIMessage]) -> str | None:
        """The key in REASONS of the limit that has been reached, if any."""
        if counters["turns"] >= self.max_turns:
            return "max_turns"
        if self.max_total_tokens and counters["tokens"] >= self.max_total_tokens:
            return "max_total_tokens"
        if counters["turn_limit"] and counters["turns"] >= counters["turn_limit"]:
            return "turn_limit"
        if self.max_repeats and _is_looping(replies, self.max_repeats):
            return "repeated_call"
        return None


def _is_looping(replies: list[AIMessage], times: int) -> bool:
    """Whether the last turns made the same calls, or a short cycle of them, `times` running."""
    turns = [_calls_made(reply) for reply in replies[-_LONGEST_CYCLE * times :]]
    return any(
        turns[-cycle * times :] == turns[-cycle:] * times and any(turns[-cycle:])
        for cycle in range(1, _LONGEST_CYCLE + 1)
    )


def _calls_made(reply: AIMessage) -> list[tuple[str, object]]:
    calls = [(call["name"], call.get("args")) for call in calls_of(reply)]
    return sorted(calls, key=as_json)

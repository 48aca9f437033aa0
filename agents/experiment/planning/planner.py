"""The two seams of planning: a sampler suggests settings, and a planner decides what to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ....engine import BaseMessage
from ....tools.function_tool import Tool
from ....tools.search import Candidate
from ..campaign import Campaign
from ..state import Call, Decision


@dataclass(frozen=True)
class Situation:
    """What one decision is made from."""

    campaign: Campaign
    candidates: Sequence[Candidate]  # the sampler's, best first
    wanted: int = 1  # how many trials to plan
    own_allowed: int = 1  # how many of them may have settings of the model's own
    notes: str = ""  # the user's notes, if they are short enough to be shown whole
    tools: Mapping[str, Tool] = field(default_factory=dict)


# Turns a situation into the messages of one call to the model.
Prompter = Callable[[Situation], list[BaseMessage]]


class Sampler(Protocol):
    def __call__(self, campaign: Campaign, count: int) -> Sequence[Candidate]:
        """Up to `count` untried settings, best first. None means that the space is used up."""


class Planner(Protocol):
    def __call__(self, situation: Situation, calls: list[Call]) -> Decision:
        """The next action. Each call to a model is added to `calls`, to count even on an error."""

"""All that the shared ground, and the commands, need to know of a kind of campaign."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...engine import StateGraph
from ...tools.experiments import Spec
from .result import Result
from .view import BaseCampaign

C = TypeVar("C", bound=BaseCampaign)


@dataclass(frozen=True)
class Kind(Generic[C]):
    """A kind's graph, its view of the state, and its words."""

    trial_fields: tuple[str, ...]  # those that say where a trial came from
    build_graph: Callable[[], StateGraph]  # the graph that runs such a campaign
    view: Callable[[Spec, Any], C]  # a state, as the nodes and the functions below take it
    result: Callable[[C], Result]  # what it has found, for programs
    standing: Callable[[C], list[str]]  # the best result so far, and how far to trust it
    conclusion: Callable[[C], str]  # the words that end it
    details: Callable[[C], list[str]]  # what a terminal shows below either of those
    briefing: Callable[[C], list[str]]  # what someone else's assistant is shown
    # Raises InputError if the record would not hold under a spec that `check_continues` allows.
    check_spec: Callable[[C, Spec], None] | None = None

    def findings(self, campaign: C) -> list[str]:
        """The conclusion or, until there is one, how the campaign stands."""
        return campaign.state["conclusion"].splitlines() or self.standing(campaign)

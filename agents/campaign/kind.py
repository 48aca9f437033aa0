"""All that the shared ground, and the commands, need to know of a kind of campaign."""

from typing import Any, Protocol, TypeVar

from ...engine import StateGraph
from ...tools.experiments import Spec
from .result import Result
from .view import BaseCampaign

C = TypeVar("C", bound=BaseCampaign)


class Kind(Protocol[C]):
    """A kind's graph, its view of the state, and its words."""

    trial_fields: tuple[str, ...]  # those that say where a trial came from

    def build_graph(self) -> StateGraph:
        """The graph that runs such a campaign."""

    def view(self, spec: Spec, state: Any) -> C:
        """A state, as the nodes and the other methods here take it."""

    def check_spec(self, campaign: C, spec: Spec) -> None:
        """Raise InputError if what is recorded would not hold under this spec."""

    def result(self, campaign: C) -> Result:
        """What it has found, for programs."""

    def standing(self, campaign: C) -> list[str]:
        """The best result so far, and how far to trust it."""

    def conclusion(self, campaign: C) -> str:
        """The words that end it."""

    def details(self, campaign: C) -> list[str]:
        """What a terminal shows below either of those."""

    def briefing(self, campaign: C) -> list[str]:
        """What someone else's assistant is shown."""

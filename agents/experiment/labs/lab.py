"""What the graph asks of the place where trials run."""

from typing import Protocol

from ..campaign import Campaign
from ..state import Trial


class Lab(Protocol):
    """Pending trials are in the state, so a lab can lose everything else and carry on."""

    def room(self, campaign: Campaign) -> int:
        """How many more trials to plan before waiting for results."""

    def submit(self, campaign: Campaign) -> None:
        """Start the pending trials that are not running yet."""

    def collect(self, campaign: Campaign, wait: bool) -> list[Trial]:
        """The trials that have finished since the last call.

        With `wait` there is at least one, unless it is time to try the model again in an outage.
        """

"""Where a person runs the trials: the graph pauses, and their rows of results resume it."""

from ....engine import interrupt
from ..campaign import Campaign
from ..state import Trial


class Bench:
    """Has room for a batch of `wanted` trials beyond the last one that was `handed_out`."""

    def __init__(self, wanted: int = 0, handed_out: int = 0) -> None:
        self._wanted, self._handed_out = wanted, handed_out

    def batch(self, campaign: Campaign) -> list[Trial]:
        return [trial for trial in campaign.pending if trial["trial"] > self._handed_out]

    def has_room(self, campaign: Campaign) -> bool:
        return len(self.batch(campaign)) < self._wanted

    def submit(self, campaign: Campaign) -> None:
        """There is nothing to start: `ask` hands the batch over."""

    def collect(self, campaign: Campaign, wait: bool) -> list[Trial]:
        return interrupt({"pending": len(campaign.pending)}) if wait else []

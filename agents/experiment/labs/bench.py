"""Where a person runs the trials: the graph pauses, and their rows of results resume it."""

from ....engine import interrupt
from ..campaign import Campaign
from ..state import Trial


class Bench:
    """The lab of `ask` and `tell`. It takes `wanted` trials after the last one `handed_out`.

    Trials that an accident spoiled come first, and count among those.
    """

    def __init__(self, wanted: int = 0, handed_out: int = 0) -> None:
        self._wanted, self._handed_out = wanted, handed_out

    def batch(self, campaign: Campaign) -> list[Trial]:
        again = [trial for trial in campaign.pending if trial.get("ask_again")][: self._wanted]
        new = [trial for trial in campaign.pending if trial["trial"] > self._handed_out]
        return again + [trial for trial in new if trial not in again]

    def room(self, campaign: Campaign) -> int:
        return max(self._wanted - len(self.batch(campaign)), 0)

    def submit(self, campaign: Campaign) -> None:
        """There is nothing to start: `ask` hands the batch over."""

    def collect(self, campaign: Campaign, wait: bool) -> list[Trial]:
        return interrupt({"pending": len(campaign.pending)}) if wait else []

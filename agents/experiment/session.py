"""What one run of a campaign works with. It reaches the nodes as context, and is never saved."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...engine.llm import ModelError
from ...tools.experiments import Spec
from ...tools.search import Candidate, Observation, suggest
from .campaign import Campaign
from .labs.lab import Lab
from .labs.outage import Outage
from .planning.advisor import Advisor
from .planning.briefing import CANDIDATES
from .planning.notes import Notes
from .state import Trial
from .wording.phrases import number

# Given the next trial, return True to run it, False to reject it, or the settings to change.
Approver = Callable[[Trial], bool | Mapping[str, Any]]
Progress = Callable[[str], None]


@dataclass
class Session:
    spec: Spec
    lab: Lab
    notes: Notes
    folder: Path | None = None
    model: str | None = None  # its name; `tell` knows that without having an advisor
    advisor: Advisor | None = None
    progress: Progress | None = None
    approve: Approver | None = None
    expects_results: bool = False  # `tell` has rows, so even a finished campaign must wait
    model_error: ModelError | None = None
    outage: Outage = field(default_factory=Outage)
    _clock: float = field(default_factory=time.monotonic)
    _suggested: tuple[object, list[Candidate]] = (None, [])

    def lap(self) -> float:
        """The seconds since the last call."""
        before, self._clock = self._clock, time.monotonic()
        return self._clock - before

    def candidates(self, campaign: Campaign) -> list[Candidate]:
        """The surrogate's suggestions, which are kept until the trials change."""
        moment = (len(campaign.trials), len(campaign.finished), len(campaign.rejected))
        if moment != self._suggested[0]:
            avoided = [Observation(params, None) for params in campaign.rejected]
            suggestions = suggest(
                self.spec.space,
                campaign.observations + avoided,
                pending=[trial["params"] for trial in campaign.pending],
                n=CANDIDATES if self.advisor else 1,
                seed=campaign.state["seed"],
                goals=self.spec.metrics,
            )
            self._suggested = (moment, suggestions)
        return self._suggested[1]

    def report(self, campaign: Campaign, text: str, upcoming: bool = False) -> None:
        """One line of progress: trial n of N, what is happening, the best so far and the tokens."""
        if self.progress is None:
            return
        total, best = self.spec.budget.trials, campaign.best
        position = len(campaign.budgeted)
        position += upcoming and position < total
        parts = [f"[{position}/{total}] {text}"]
        if best:
            parts.append(f"best {number(best['metrics'][campaign.metric], campaign.spread)}")
        if campaign.tokens:
            estimated = " (estimated)" if campaign.state["usage"]["estimated"] else ""
            parts.append(f"{campaign.tokens:,} tokens{estimated}")
        self.progress(" | ".join(parts))

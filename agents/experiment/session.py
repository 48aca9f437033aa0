"""What one run of a campaign works with. It reaches the nodes as context, and is never saved."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from ...engine import Runtime
from ...engine.llm import ModelError
from ...tools.experiments import Spec
from ...tools.function_tool import Tool
from ...tools.search import Candidate
from .campaign import Campaign
from .labs.lab import Lab
from .labs.outage import Outage
from .planning.builtin import plan_by_rules
from .planning.notes import Notes
from .planning.planner import Planner, Sampler
from .planning.sampler import sample_with_surrogate
from .state import Trial
from .watching import SpecWatcher
from .wording.phrases import number, shorten

MAX_LINE = 200  # characters of progress

# Given the next trial, return True to run it, False to reject it, or the settings to change.
Approver = Callable[[Trial], bool | Mapping[str, Any]]
Progress = Callable[[str], None]


@dataclass
class BaseSession:
    """What a run of any kind of campaign has."""

    spec: Spec
    _: KW_ONLY
    folder: Path | None = None
    progress: Progress | None = None
    approve: Approver | None = None
    model_error: ModelError | None = None
    _clock: float = field(default_factory=time.monotonic)

    def lap(self) -> float:
        """The seconds since the last call."""
        before, self._clock = self._clock, time.monotonic()
        return self._clock - before

    def report(
        self,
        campaign: Campaign,
        text: str,
        *,
        note: str = "",
        upcoming: bool = False,
        whole: bool = False,
    ) -> None:
        """One line of progress: trial n of N, what is happening, the best so far and the tokens.

        An `upcoming` line is about the next trial. Unless `whole`, a long text is cut short.
        """
        if self.progress is None:
            return
        total, best = self.spec.budget.trials, campaign.best
        position = len(campaign.budgeted)
        if upcoming and position < total:
            position += 1
        text = text if whole else shorten(text, MAX_LINE)
        parts = [f"[{position}/{total}] {text}" + (f" ({note})" if note else "")]
        if best:
            parts.append(f"best {number(best['metrics'][campaign.metric], campaign.spread)}")
        if campaign.tokens:
            estimated = " (estimated)" if campaign.state["usage"]["estimated"] else ""
            parts.append(f"{campaign.tokens:,} tokens{estimated}")
        self.progress(" | ".join(parts))


@dataclass
class Session(BaseSession):
    """The parts that the nodes use. `lab`, `planner` and `sampler` can each be exchanged."""

    lab: Lab
    notes: Notes
    planner: Planner = plan_by_rules
    sampler: Sampler = sample_with_surrogate
    model: str | None = None  # the name of the model that the planner asks
    tools: Mapping[str, Tool] = field(default_factory=dict)
    watcher: SpecWatcher | None = None
    outage: Outage = field(default_factory=Outage)
    _candidates: Sequence[Candidate] = ()
    _sampled_for: object = None

    def use_spec(self, spec: Spec) -> None:
        self.spec, self._sampled_for = spec, None

    def candidates(self, campaign: Campaign, count: int) -> Sequence[Candidate]:
        """The sampler's suggestions, which are kept while nothing that they rest on changes."""
        state = campaign.state
        basis = (count, state["trials"].copy(), len(campaign.rejected), len(state["hypotheses"]))
        if basis != self._sampled_for:
            self._candidates, self._sampled_for = self.sampler(campaign, count), basis
        return self._candidates


def in_session(function: Callable[..., Any], view: type[Campaign] = Campaign) -> Callable[..., Any]:
    """Call a node or a router with a view of the campaign and the session, not the bare state."""

    def adapted(state: Any, runtime: Runtime[BaseSession]) -> Any:
        return function(view(runtime.context.spec, state), runtime.context)

    adapted.__name__ = function.__name__
    return adapted

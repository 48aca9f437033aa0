"""What one run of the search works with, beyond what any run has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ...engine import BaseMessage, interrupt
from ...tools.function_tool import Tool
from ...tools.search import Candidate, Estimate, Observation, Params, suggest
from ..campaign.labs.machine import Machine
from ..campaign.session import BaseSession
from ..campaign.state import Call, Decision, Trial
from .planning.notes import Notes
from .view import Campaign


@dataclass(frozen=True)
class Situation:
    """What one decision is made from."""

    campaign: Campaign
    candidates: Sequence[Candidate]  # the surrogate's, best first
    wanted: int = 1  # how many trials to plan
    own_allowed: int = 1  # how many of them may have settings of the model's own
    notes: str = ""  # the user's notes, if they are short enough to be shown whole
    tools: Mapping[str, Tool] = field(default_factory=dict)
    batch: Sequence[Params] = ()  # already planned, so they fix the `per_batch` values


# Turns a situation into the messages of one call to the model.
Prompter = Callable[[Situation], list[BaseMessage]]
# Chooses the next action. It adds each call to a model to the list, to count even on an error.
Planner = Callable[[Situation, list[Call]], Decision]


class Bench:
    """The lab where a person runs the trials, so the graph pauses until they `tell`.

    It takes `wanted` trials after the last one `handed_out`. Trials that an accident spoiled come
    first, and count among those.
    """

    def __init__(self, wanted: int = 0, handed_out: int = 0) -> None:
        self._wanted, self._handed_out = wanted, handed_out

    def batch(self, campaign: Campaign) -> list[Trial]:
        again: list[Trial] = []
        for trial in (each for each in campaign.pending if each.get("ask_again")):
            has_room = len(again) < self._wanted
            if has_room and campaign.fits(trial["params"], (each["params"] for each in again)):
                again.append(trial)
        new = [trial for trial in campaign.pending if trial["trial"] > self._handed_out]
        return again + [trial for trial in new if trial not in again]

    def room(self, campaign: Campaign) -> int:
        return max(self._wanted - len(self.batch(campaign)), 0)

    def submit(self, campaign: Campaign) -> None:
        """There is nothing to start: `ask` hands the batch over."""

    def collect(self, campaign: Campaign, wait: bool) -> list[Trial]:
        return interrupt({"pending": len(campaign.pending)}) if wait else []


@dataclass(kw_only=True)
class Session(BaseSession):
    """The parts that the nodes use."""

    notes: Notes
    # Where trials run. Pending ones are in the state, so a lab can lose all else and carry on.
    lab: Bench | Machine = field(default_factory=Bench)
    advisor: Planner | None = None  # the planner that asks the model
    tools: Mapping[str, Tool] = field(default_factory=dict)
    full_batch: Sequence[Params] = ()  # one for whose `per_batch` values no settings are left
    _candidates: Sequence[Candidate] = ()
    _sampled_for: object = None

    def batch(self, campaign: Campaign) -> list[Params]:
        """The settings so far of the batch that is being planned."""
        if isinstance(self.lab, Bench):
            return [trial["params"] for trial in self.lab.batch(campaign)]
        return [t["params"] for t in campaign.pending if t["trial"] > campaign.state["handed_out"]]

    def room(self, campaign: Campaign) -> int:
        """How many more trials to plan. With `per_batch`, a machine runs one batch at a time."""
        if any(each.per_batch for each in campaign.spec.space.parameters.values()):
            batch = self.batch(campaign)
            is_busy = not isinstance(self.lab, Bench) and len(batch) < len(campaign.pending)
            if is_busy or (batch and batch == self.full_batch):
                return 0
        return self.lab.room(campaign)

    def candidates(self, campaign: Campaign, count: int) -> Sequence[Candidate]:
        """The surrogate's suggestions, which are kept while nothing that they rest on changes."""
        state, held = campaign.state, campaign.shared_by(self.batch(campaign))
        counts = (count, held, len(campaign.rejected), len(state["hypotheses"]))
        if (basis := (state["spec"], state["trials"].copy(), counts)) != self._sampled_for:
            self._candidates, self._sampled_for = suggestions(campaign, count, held), basis
        return self._candidates


def suggestions(campaign: Campaign, count: int, held: Params | None = None) -> list[Candidate]:
    """Up to `count` untried settings, best first. There are none once the space is used up."""
    spec = campaign.spec
    # Settings that a person rejected are passed as failures, so that the search keeps away.
    rejected = [Observation(params, None) for params in campaign.rejected]
    # Candidates lean toward the settings that the model's latest hypothesis names.
    # The built-in planner's hypotheses only repeat what the surrogate already believes.
    stated = [each for each in campaign.state["hypotheses"] if each["by"] == "model"]
    candidates = suggest(
        spec.space,
        campaign.observations + rejected,
        pending=[trial["params"] for trial in campaign.pending],
        n=count,
        seed=campaign.state["seed"],
        goals=spec.metrics,
        favoured=[each["params"] for each in stated[-1:] if each["params"]],
        related=campaign.related,
        held=held,
    )
    for candidate in candidates:  # no prediction that is shown may beat `best_possible`
        for name, (mean, sd) in candidate.predicted.items():
            candidate.predicted[name] = Estimate(spec.metrics[name].within_reason(mean), sd)
    return candidates

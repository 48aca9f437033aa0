"""What a campaign has found, for programs."""

from dataclasses import asdict, dataclass, field
from statistics import median_high, median_low
from typing import Any

from .hypotheses import Assessed, assess
from .state import Trial, Usage
from .view import BaseCampaign


@dataclass(frozen=True)
class Result:
    """What `optimize` returns. docs/first-campaign.md describes each field."""

    planner: str
    model: str | None
    objective: str
    stop_reason: str | None
    best: Trial | None
    estimate: dict[str, Any] | None
    confirmation: dict[str, Any] | None
    pareto: list[Trial] = field(repr=False)
    trials: list[Trial] = field(repr=False)
    hypotheses: list[Assessed] = field(repr=False)
    sources: dict[str, dict[str, Any]] = field(repr=False)
    conclusion: str = field(repr=False)
    usage: Usage
    cost: float | None
    seconds: float
    baseline: dict[str, Any] | None

    def to_dict(self) -> dict[str, Any]:
        """The JSON that `--json` prints."""
        return asdict(self)


def common_result(campaign: BaseCampaign) -> Result:
    """The result of any kind of campaign. One that has estimates adds them."""
    state = campaign.state
    return Result(
        planner="model" if state["model"] else "builtin",
        model=state["model"],
        objective=campaign.spec.objective,
        stop_reason=state["stop_reason"] if state["conclusion"] else None,
        best=campaign.best,
        estimate=None,
        confirmation=None,
        pareto=[],
        trials=campaign.trials,
        hypotheses=[assess(campaign, index) for index in range(len(state["hypotheses"]))],
        sources=sources(campaign),
        conclusion=state["conclusion"],
        usage=state["usage"],
        cost=campaign.cost,
        seconds=round(state["seconds"], 3),
        baseline=gain(campaign),
    )


def gain(campaign: BaseCampaign) -> dict[str, Any] | None:
    """How much better the winner measured than the baseline. More is better, whatever the goal."""
    baseline, winner = campaign.baseline, campaign.winner
    if not (baseline and winner and campaign.has_score(baseline)):
        return None
    return {
        "trial": baseline["trial"],
        "value": baseline["metrics"][campaign.metric],
        "winner": winner["trial"],
        "gain": campaign.score(winner) - campaign.score(baseline),
    }


def sources(campaign: BaseCampaign) -> dict[str, dict[str, Any]]:
    """How the trials of each proposer fared."""
    groups: dict[str, list[Trial]] = {}
    for trial in campaign.finished:
        if "replicate_of" not in trial:
            groups.setdefault(trial["source"], []).append(trial)
    return {source: _record(campaign, trials) for source, trials in groups.items()}


def _record(campaign: BaseCampaign, trials: list[Trial]) -> dict[str, Any]:
    values = [trial["metrics"][campaign.metric] for trial in trials if campaign.has_score(trial)]
    best = campaign.best_of(trials)
    return {
        "trials": len(trials),
        "failed": sum(trial["status"] == "failed" for trial in trials),
        "best": best["metrics"][campaign.metric] if best else None,
        # The mean of the middle two, by halves so that huge results cannot overflow.
        "median": median_low(values) / 2 + median_high(values) / 2 if values else None,
    }

"""The planners that need no model. They decide from rules and the surrogate."""

from ....tools.search import Candidate
from ...campaign.phrases import estimate, setting
from ...campaign.state import (
    ANALYZE,
    DESIGN_RUN,
    FORMULATE_HYPOTHESIS,
    SEARCH,
    Call,
    Decision,
    PlannedRun,
)
from ..session import Situation
from ..view import Campaign

FIRST_REVIEW = 8  # results; after that it reviews whenever their number has doubled
IMPORTANT = 0.1  # the share of the variation from which a parameter is named in a hypothesis
LONG_SHOT = 0.1  # how far short of the best result a prediction falls, as a share of their range


def plan_by_rules(situation: Situation, calls: list[Call]) -> Decision:
    """The built-in planner: look at the notes once, review now and then, and otherwise run."""
    campaign = situation.campaign
    spec, steps = campaign.spec, campaign.state["steps"]
    if not steps and (spec.notes or spec.memory):
        query = " ".join([spec.objective, *spec.space.parameters, *spec.metrics])
        return Decision(action=SEARCH, reason="see what is known", by="builtin", query=query)
    if _review_due(campaign):
        if steps and steps[-1]["action"] == ANALYZE:
            return _hypothesis(campaign)
        return Decision(action=ANALYZE, reason="review the results so far", by="builtin")
    return follow_surrogate(situation, calls)


def follow_surrogate(situation: Situation, calls: list[Call]) -> Decision:
    """Run the surrogate's first choices, as many as are wanted."""
    runs = [
        PlannedRun(params=each.params, source=each.source, reason=_why(situation.campaign, each))
        for each in situation.candidates[: situation.wanted]
    ]
    reason = runs[0]["reason"] if len(runs) == 1 else f"the surrogate's batch of {len(runs)}"
    return Decision(action=DESIGN_RUN, reason=reason, by="builtin", runs=runs)


def _why(campaign: Campaign, candidate: Candidate) -> str:
    if candidate.exploring:
        return "cover the space"
    if not candidate.predicted:
        return "it looks good in a related problem"
    measured = (name for name in candidate.predicted if name in campaign.spec.reported)
    predicted = ", ".join(f"{name} {estimate(*candidate.predicted[name])}" for name in measured)
    if campaign.winner and not campaign.front and campaign.metric in candidate.predicted:
        expected = campaign.goal.merit(candidate.predicted[campaign.metric].mean)
        if campaign.score(campaign.winner) - expected > LONG_SHOT * campaign.spread:
            return f"explore a long shot, where the surrogate expects {predicted}"
    return f"the surrogate expects {predicted}"


def _review_due(campaign: Campaign) -> bool:
    reviewed = [h["after_trial"] for h in campaign.state["hypotheses"] if h["by"] == "builtin"]
    due_at = max(FIRST_REVIEW, 2 * max(reviewed, default=0))
    return len(campaign.ok) >= due_at and bool(campaign.effects)


def _hypothesis(campaign: Campaign) -> Decision:
    """The claim that the parameters which matter are best where the analysis puts them."""
    leading = campaign.ranked[0]["params"]  # a parameter that is inactive there is no part of it
    effects = [each for each in campaign.effects if each["name"] in leading]
    params = {each["name"]: each["best"] for each in effects if each["importance"] >= IMPORTANT}
    where = ", ".join(f"{k}={setting(campaign.spec.space, k, v)}" for k, v in params.items())
    claim = f"is best near {where}" if params else "depends on no one parameter"
    return Decision(
        action=FORMULATE_HYPOTHESIS,
        reason="state what the analysis suggests",
        by="builtin",
        hypothesis=f"{campaign.metric} {claim}",
        params=params,
    )

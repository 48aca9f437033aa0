"""The built-in planner: the model's decisions, made from rules and the surrogate."""

from ....tools.search import Candidate
from ..campaign import Campaign
from ..state import Decider, Decision
from ..wording.phrases import estimate, setting
from .briefing import Situation

FIRST_REVIEW = 8  # results; after that it reviews whenever their number has doubled
IMPORTANT = 0.1
LONG_SHOT = 0.1  # how far short of the best result a prediction falls, as a share of their range


def plan(situation: Situation) -> Decision:
    campaign = situation.campaign
    spec, steps = campaign.spec, campaign.state["steps"]
    if not steps and (spec.notes or spec.memory):
        query = " ".join([spec.objective, *spec.space.parameters, *spec.metrics])
        return Decision(action="SEARCH", reason="see what is known", by="builtin", query=query)
    if _review_due(campaign):
        if steps and steps[-1]["action"] == "ANALYZE":
            return _hypothesis(campaign)
        return Decision(action="ANALYZE", reason="review the results so far", by="builtin")
    return run_candidate(situation, by="builtin")


def run_candidate(situation: Situation, by: Decider) -> Decision:
    """Run the surrogate's first choice."""
    candidate = situation.candidates[0]
    return Decision(
        action="DESIGN_RUN",
        reason=_why(situation.campaign, candidate),
        by=by,
        params=candidate.params,
        source=candidate.source,
    )


def _why(campaign: Campaign, candidate: Candidate) -> str:
    if candidate.exploring:
        return "cover the space"
    predicted = ", ".join(f"{name} {estimate(*e)}" for name, e in candidate.predicted.items())
    if campaign.winner and not campaign.front:
        expected = campaign.sign * candidate.predicted[campaign.metric].mean
        if campaign.score(campaign.winner) - expected > LONG_SHOT * campaign.spread:
            return f"explore a long shot, where the surrogate expects {predicted}"
    return f"the surrogate expects {predicted}"


def _review_due(campaign: Campaign) -> bool:
    reviewed = [h["after_trial"] for h in campaign.state["hypotheses"] if h["by"] == "builtin"]
    return len(campaign.ok) >= max(FIRST_REVIEW, 2 * max(reviewed, default=0))


def _hypothesis(campaign: Campaign) -> Decision:
    """That the parameters which matter are best where the analysis puts them."""
    effects = campaign.state["analysis"][0]["parameters"]
    params = {each["name"]: each["best"] for each in effects if each["importance"] >= IMPORTANT}
    where = ", ".join(f"{k}={setting(campaign.spec.space, k, v)}" for k, v in params.items())
    claim = f"is best near {where}" if params else "depends on no one parameter"
    return Decision(
        action="FORMULATE_HYPOTHESIS",
        reason="state what the analysis suggests",
        by="builtin",
        hypothesis=f"{campaign.metric} {claim}",
        params=params,
    )

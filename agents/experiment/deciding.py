"""The node that chooses the next action: by a guard's rule, or else by a planner."""

from ...engine.llm import ModelError
from . import guards
from .campaign import Campaign
from .planning.builtin import follow_surrogate
from .planning.consulting import asked_now, trials_without_model
from .planning.planner import Situation
from .planning.trust import surrogate_share
from .session import Session
from .spending import add_calls
from .state import FINISH, Call, Decision, Update
from .waiting import waiting_for

SPARE_CANDIDATES = 2  # beyond the trials wanted, so that a model has a choice


def decide(campaign: Campaign, session: Session) -> Update:
    if campaign.state["decision"]:
        return {}  # paid for, and still good after the crash or the spec's change that held it up
    calls: list[Call] = []
    update: Update = {}
    decision = guards.forced_decision(campaign)
    if decision is None:
        decision = _plan(campaign, session, calls)
        if session.model != campaign.state["model"]:
            update["model"] = session.model
    if calls:
        update["usage"] = add_calls(campaign.state["usage"], calls)
    if decision is None:
        return update
    if calls:
        decision["calls"], update["asked"] = calls, asked_now(campaign)
    if "memo" in decision:
        update["memo"] = decision["memo"]
    line = f"{decision['action']}: {decision['reason']}"
    session.report(campaign.after(update), line, upcoming=True, note=decision.get("note", ""))
    return {**update, "decision": decision}


def _plan(campaign: Campaign, session: Session, calls: list[Call]) -> Decision | None:
    """A planner's decision, or None if the model has to be tried again after a pause."""
    wanted = _trials_wanted(campaign, session)
    planner, asks_model = session.planner, session.model is not None
    if asks_model and (unasked := trials_without_model(campaign, wanted)):
        planner, asks_model, wanted = follow_surrogate, False, unasked
    candidates = session.candidates(campaign, wanted + SPARE_CANDIDATES if asks_model else wanted)
    if not candidates:
        return _stop("exhausted")
    wanted = min(wanted, len(candidates))
    own_allowed = wanted - surrogate_share(campaign, wanted)
    situation = Situation(
        campaign, candidates, wanted, own_allowed, session.notes.whole, session.tools
    )
    if not asks_model:
        return planner(situation, calls)
    try:
        with waiting_for("the model", session.progress):
            decision = planner(situation, calls)
    except ModelError as error:
        if session.outage.wait_out(error):
            return None
        session.model_error = error  # running trials are collected before the caller sees it
        return _stop("model_error")
    session.outage.answered()
    return decision


def _trials_wanted(campaign: Campaign, session: Session) -> int:
    """As many as the lab has room for, and the budget still allows."""
    budget = campaign.spec.budget
    limits = [session.lab.room(campaign), budget.trials - len(campaign.budgeted)]
    if budget.iterations:
        limits.append(budget.iterations - len(campaign.state["steps"]))
    return max(min(limits), 1)


def _stop(reason: str) -> Decision:
    text = guards.STOP_REASONS[reason]
    return Decision(action=FINISH, reason=text, by="guard", stop_reason=reason)

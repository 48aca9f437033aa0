"""The rules that code enforces, whatever the model says. Each is a pure function of the state."""

from itertools import pairwise, takewhile

from ...tools.search import more_to_gain
from .campaign import Campaign
from .spending import cap_reached
from .state import Decision, Trial

MAX_OPENING_FAILURES = 5
MAX_IDLE_STEPS = 3
MAX_REJECTIONS = 20
MAX_OVERRULED = 3  # trials in a row, after which a model is no longer re-asked
DROP = 0.1

# How many trials the model sits out, by how many of its last four proposals did not hold up.
PAUSES = (0, 0, 2, 8, 12)
FREE_PROPOSALS = 3
MIN_RIVALS = 3  # results of the surrogate's; against fewer, luck would decide

STOP_REASONS = {
    "trials": "the trial budget is spent",
    "target": "the target is reached",
    "patience": "the results stopped improving",
    "finished": "the model asked to finish, and the surrogate saw little more to gain",
    "exhausted": "every allowed setting has been tried",
    "iterations": "the cap on iterations is reached",
    "tokens": "the token budget is spent",
    "cost": "the cost budget is spent",
    "seconds": "the time budget is spent",
    "failures": "the first trials all failed",
    "rejected": "the proposals were rejected",
    "model_error": "the model could not be used",
}
_DECLARED = ("finished", "exhausted", "rejected", "model_error")  # by a node, for this run
_SEARCH_OVER = ("trials", "target", "patience", "finished", "exhausted")


def stop_reason(campaign: Campaign, seconds: float, with_model: bool) -> str | None:
    """Why the search must end now, if it must."""
    state, budget = campaign.state, campaign.spec.budget
    if state["stop_reason"] in _DECLARED:
        return state["stop_reason"]
    if _target_reached(campaign):
        return "target"
    if _opening_failed(campaign):
        return "failures"
    if len(campaign.budgeted) >= budget.trials:
        return "trials"
    if budget.patience and campaign.trials_since_progress >= budget.patience:
        return "patience"
    return cap_reached(budget, state["usage"], len(state["steps"]), seconds, with_model)


def wants_trials(campaign: Campaign) -> bool:
    """Whether there is more to plan: the search goes on, or its winner needs confirming."""
    return not campaign.state["stop_reason"] or _replicate_due(campaign)


def forced_decision(campaign: Campaign) -> Decision | None:
    """A decision that neither the model nor the built-in planner is asked about."""
    if _replicate_due(campaign) and (winner := campaign.winner):
        return Decision(
            action="DESIGN_RUN",
            reason=f"confirm trial {winner['trial']}",
            by="guard",
            params=winner["params"],
            source=winner["source"] if winner["source"] != "imported" else "surrogate",
            replicate_of=winner["trial"],
        )
    if _dropped_twice(campaign) and not campaign.analysis_is_current:
        return Decision(action="ANALYZE", reason="two drops in a row of over 10%", by="guard")
    return None


def must_experiment(campaign: Campaign) -> bool:
    """Whether the talk has gone on long enough. A model that was just overruled gets less."""
    overruled = any(trial["chosen_by"] == "guard" for trial in campaign.budgeted[-1:])
    allowed = 1 if overruled else MAX_IDLE_STEPS
    recent = campaign.state["steps"][-allowed:]
    return sum(step["action"] != "DESIGN_RUN" for step in recent) == allowed


def attempts(campaign: Campaign) -> int:
    """How often to ask for one decision. Asking twice only doubles a hopeless model's cost."""
    overruled = sum(trial["chosen_by"] == "guard" for trial in campaign.budgeted[-MAX_OVERRULED:])
    return 1 if overruled == MAX_OVERRULED else 2


def rejections_in_a_row(campaign: Campaign) -> int:
    runs = (step for step in reversed(campaign.state["steps"]) if step["action"] == "DESIGN_RUN")
    return len(list(takewhile(lambda step: "trial" not in step, runs)))


def finish_objection(campaign: Campaign) -> str | None:
    """Why the model may not finish yet, or None if it may."""
    spec = campaign.spec
    if campaign.pending:
        return "trials are still pending"
    if len(campaign.budgeted) < min(0.75 * spec.budget.trials, 10 * len(spec.space.parameters)):
        return "too little of the budget is spent"
    if more_to_gain(spec.space, campaign.observations, campaign.state["seed"], goals=spec.metrics):
        return "the surrogate expects more gain"
    return None


def may_propose(campaign: Campaign) -> bool:
    """Whether the model may give settings of its own now. Losing ones earn it fewer turns."""
    own = [trial for trial in campaign.budgeted if trial["source"] == "model"]
    if len(own) < FREE_PROPOSALS:
        return True
    recent = own[-(len(PAUSES) - 1) :]
    sat_out = sum(trial["trial"] > own[-1]["trial"] for trial in campaign.budgeted)
    return sat_out >= PAUSES[len(recent) - len(holding_up(campaign, recent))]


def holding_up(campaign: Campaign, trials: list[Trial]) -> list[Trial]:
    """The trials that come near the top quarter of the surrogate's, both by rank and by value."""
    rivals = [t for t in campaign.ranked if t["source"] in ("surrogate", "initial")]
    if len(rivals) < MIN_RIVALS:
        return []
    best, good, worst = (campaign.score(rivals[i]) for i in (0, len(rivals) // 4, -1))
    bar = max(good - (good - worst) / 10, best - (best - worst) / 4)
    front = {trial["trial"] for trial in campaign.front}
    results = (trial for trial in trials if trial["status"] == "ok")
    return [trial for trial in results if campaign.score(trial) > bar or trial["trial"] in front]


def _target_reached(campaign: Campaign) -> bool:
    target = campaign.spec.budget.target
    if target is None or campaign.winner is None:
        return False
    return campaign.score(campaign.winner) >= campaign.sign * target


def _opening_failed(campaign: Campaign) -> bool:
    """Whether nothing has worked so far. A person who reports failures already knows why."""
    statuses = [trial["status"] for trial in campaign.budgeted]
    failures = statuses.count("failed") - campaign.state["failures_excused"]
    return not campaign.spec.manual and "ok" not in statuses and failures >= MAX_OPENING_FAILURES


def _replicate_due(campaign: Campaign) -> bool:
    wanted = campaign.spec.budget.confirm
    if not wanted or campaign.state["stop_reason"] not in _SEARCH_OVER or not campaign.winner:
        return False
    undecided = any("replicate_of" not in trial for trial in campaign.pending)
    return not undecided and len(campaign.replicates) < wanted


def _dropped_twice(campaign: Campaign) -> bool:
    scores = [campaign.score(t) for t in campaign.budgeted if t["status"] == "ok"][-3:]
    return sum(before - after > DROP * abs(before) for before, after in pairwise(scores)) == 2

"""The rules that code enforces, whatever the model says. Each is a pure function of the state.

In planning/, trust.py says how far the model is trusted, and consulting.py when it is asked.
"""

from collections.abc import Mapping
from itertools import pairwise, takewhile
from typing import Any

from ...tools.errors import InputError
from ...tools.search import Params, more_to_gain
from .campaign import Campaign
from .spending import cap_reached
from .state import ANALYZE, DESIGN_RUN, Decider, Decision, PlannedRun
from .wording.phrases import assignments, outcome

MAX_OPENING_FAILURES = 5
MAX_IDLE_STEPS = 3
MAX_REJECTIONS = 20
MAX_OVERRULED = 3  # trials in a row, after which a model is no longer re-asked
DROP = 0.1  # of the result before
# FINISH needs this share of the budget spent, or this many trials for each parameter.
FINISH_SHARE = 0.75
FINISH_TRIALS_PER_PARAMETER = 10

STOP_REASONS = {
    "trials": "the trial budget is spent",
    "target": "the target is reached",
    "patience": "the results stopped improving",
    "finished": "the model asked to finish, and little was left to gain",
    "exhausted": "every allowed setting has been tried",
    "iterations": "the cap on iterations is reached",
    "tokens": "the token budget is spent",
    "cost": "the cost budget is spent",
    "seconds": "the time budget is spent",
    "failures": "the first trials all failed",
    "rejected": "the proposals were rejected",
    "baseline": "the baseline failed",
    "stuck": "too many replies in a row were unusable, already tried or rejected",
    "model_error": "the model could not be used",
}
_DECLARED = ("finished", "exhausted", "rejected", "model_error")  # by a node, for this run
_SEARCH_OVER = ("trials", "target", "patience", "finished", "exhausted")


def stop_reason(campaign: Campaign, seconds: float, with_model: bool) -> str | None:
    """Why the search must end now, if it must."""
    state, budget = campaign.state, campaign.spec.budget
    if state["stop_reason"] in _DECLARED:
        return state["stop_reason"]
    if campaign.reached(budget.target):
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
    """A decision that no planner is asked about."""
    if _replicate_due(campaign) and (winner := campaign.winner):
        source = winner["source"] if winner["source"] != "imported" else "surrogate"
        replicate = PlannedRun(params=winner["params"], source=source, replicate_of=winner["trial"])
        return _run(replicate, f"confirm trial {winner['trial']}", by="guard")
    for params in campaign.start_due:
        return _run(
            PlannedRun(params=params, source="person"), "the spec starts with it", by="person"
        )
    for index, params in _settings_to_try(campaign).items():
        reason = campaign.state["steering"][index]["text"] or "a person asked to try it"
        return _run(PlannedRun(params=params, source="person", steering=index), reason, by="person")
    if _dropped_twice(campaign) and not campaign.analysis_is_current:
        return Decision(action=ANALYZE, reason="two drops in a row of over 10%", by="guard")
    return None


def check_proposal(campaign: Campaign, proposal: Mapping[str, Any]) -> Params:
    """Round settings to the grid, or raise InputError if they are forbidden or a repeat."""
    params = campaign.spec.space.clean(proposal)
    for trial in campaign.tried:
        if trial["params"] == params:
            repeated = f"{assignments(params)} → {outcome(trial)}"  # it may not be in the prompt
            raise InputError(f"those settings repeat trial {trial['trial']} ({repeated})")
    if params in campaign.rejected:
        raise InputError("those settings were rejected before")
    return params


def must_experiment(campaign: Campaign) -> bool:
    """Whether the talk has gone on long enough. A model that was just overruled gets less."""
    overruled = any(trial["chosen_by"] == "guard" for trial in campaign.budgeted[-1:])
    allowed = 1 if overruled else MAX_IDLE_STEPS
    recent = campaign.state["steps"][-allowed:]
    return sum(step["action"] != DESIGN_RUN for step in recent) == allowed


def attempts(campaign: Campaign) -> int:
    """How often to ask for one decision. Asking twice only doubles a hopeless model's cost."""
    overruled = sum(trial["chosen_by"] == "guard" for trial in campaign.budgeted[-MAX_OVERRULED:])
    return 1 if overruled == MAX_OVERRULED else 2


def rejections_in_a_row(campaign: Campaign) -> int:
    runs = (step for step in reversed(campaign.state["steps"]) if step["action"] == DESIGN_RUN)
    return len(list(takewhile(lambda step: "trial" not in step, runs)))


def may_ask_to_finish(campaign: Campaign) -> bool:
    """Whether FINISH has a chance. Unlike `finish_objection`, this fits no surrogate."""
    return campaign.at_best_possible or not (campaign.pending or _too_early(campaign))


def finish_objection(campaign: Campaign) -> str | None:
    """Why the model may not finish yet, or None if it may."""
    spec = campaign.spec
    if campaign.at_best_possible:
        return None
    if campaign.pending:
        return "trials are still pending"
    if _too_early(campaign):
        return "too little of the budget is spent"
    if more_to_gain(
        spec.space, campaign.observations, campaign.state["seed"], goals=spec.metric_details
    ):
        return "the surrogate expects more gain"
    return None


def _too_early(campaign: Campaign) -> bool:
    spec = campaign.spec
    by_budget = FINISH_SHARE * spec.budget.trials
    by_size = FINISH_TRIALS_PER_PARAMETER * len(spec.space.parameters)
    return len(campaign.budgeted) < min(by_budget, by_size)


def _run(run: PlannedRun, reason: str, by: Decider) -> Decision:
    return Decision(action=DESIGN_RUN, reason=reason, by=by, runs=[run])


def _settings_to_try(campaign: Campaign) -> dict[int, Params]:
    """The settings that steering asked for and that are yet to be run, by the steering's index."""
    asked = {i: each["params"] for i, each in enumerate(campaign.state["steering"])}
    done = {step.get("steering") for step in campaign.state["steps"]} if asked else set()
    space = campaign.spec.space
    return {i: p for i, p in asked.items() if p and i not in done and space.contains(p)}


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

"""The rules that code enforces, whatever the model says. Each is a pure function of the state."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from ...tools.errors import InputError
from ...tools.search import Params, more_to_gain
from ..campaign.phrases import assignments, outcome
from ..campaign.state import DESIGN_RUN
from .view import Campaign

MAX_OPENING_FAILURES = 5
MAX_IDLE_STEPS = 3
MAX_REJECTIONS = 20
MAX_OVERRULED = 3  # trials in a row, after which a model is no longer re-asked
# FINISH needs this share of the budget spent, or this many trials for each parameter.
FINISH_SHARE = 0.75
FINISH_TRIALS_PER_PARAMETER = 10

_DECLARED = ("finished", "exhausted", "rejected", "model_error")  # by a node, for this run
_SEARCH_OVER = ("trials", "target", "patience", "finished", "exhausted")


def stop_reason(campaign: Campaign) -> str | None:
    """Why the search must end now whatever its budget, if it must."""
    if campaign.state["stop_reason"] in _DECLARED:
        return campaign.state["stop_reason"]
    return "failures" if _opening_failed(campaign) else None


def wants_trials(campaign: Campaign) -> bool:
    """Whether there is more to plan: the search goes on, or its winner needs confirming."""
    return not campaign.state["stop_reason"] or replicate_due(campaign)


def check_proposal(campaign: Campaign, proposal: Mapping[str, Any]) -> Params:
    """Round settings to the grid, or raise InputError if they are forbidden or a repeat."""
    params = campaign.allowed.clean(proposal)
    for trial in campaign.tried:
        if trial["params"] == params:
            repeated = f"{assignments(params)} → {outcome(trial)}"  # it may not be in the prompt
            raise InputError(f"those settings repeat trial {trial['trial']} ({repeated})")
    if params in campaign.rejected:
        raise InputError("those settings were rejected before")
    return params


def must_experiment(campaign: Campaign) -> bool:
    """Whether too many actions in a row have run no trial. An overruled model gets only one."""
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
    if more_to_gain(spec.space, campaign.observations, campaign.state["seed"], goals=spec.metrics):
        return "the surrogate expects more gain"
    return None


def _too_early(campaign: Campaign) -> bool:
    spec = campaign.spec
    by_budget = FINISH_SHARE * spec.budget.trials
    by_size = FINISH_TRIALS_PER_PARAMETER * len(spec.space.parameters)
    return len(campaign.budgeted) < min(by_budget, by_size)


def _opening_failed(campaign: Campaign) -> bool:
    """Whether nothing has worked so far. A person who reports failures already knows why."""
    statuses = [trial["status"] for trial in campaign.planned]
    failures = statuses.count("failed") - campaign.state["failures_excused"]
    return not campaign.spec.manual and "ok" not in statuses and failures >= MAX_OPENING_FAILURES


def replicate_due(campaign: Campaign) -> bool:
    """Whether the search is over, and its winner has fewer replicates than `confirm` asks."""
    wanted = campaign.spec.budget.confirm
    if not wanted or campaign.state["stop_reason"] not in _SEARCH_OVER or not campaign.winner:
        return False
    undecided = any("replicate_of" not in trial for trial in campaign.pending)
    return not undecided and len(campaign.replicates) < wanted

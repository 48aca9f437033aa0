"""The node of DESIGN_RUN: a decision's runs become pending trials, if any approver agrees."""

from collections.abc import Mapping
from typing import cast

from ...tools.errors import InputError
from ...tools.experiments import trial_seed
from . import guards
from .campaign import Campaign
from .session import Approver, Session
from .state import CompletedDecision, Decision, PlannedRun, Trial, Update
from .wording.phrases import assignments


def design(campaign: Campaign, session: Session) -> Update:
    """Each run is a step of its own. The calls that planned them are recorded with the first."""
    decision = campaign.decision.copy()
    # The spec may have changed since a crash left this decision undone.
    runs = [run for run in decision.pop("runs") if campaign.spec.space.contains(run["params"])]
    trials: list[Trial] = []
    steps: list[CompletedDecision] = []
    for run in runs:
        now = campaign.after({"trials": trials, "steps": steps})
        trial = _new_trial(now, decision, run)
        approved = _review(now, session.approve, trial) if session.approve else trial
        if approved:
            number = approved["trial"]
            trials.append(approved)
            outcome = {"result": f"trial {number}", "trial": number}
        else:
            outcome = {"result": "rejected", "note": "a person rejected those settings"}
        steps.append(cast(CompletedDecision, {**decision, **run, **outcome}))
        decision.pop("calls", None)
        rejections = 0 if approved else guards.rejections_in_a_row(now) + 1
        if rejections and (rejections % guards.MAX_REJECTIONS == 0 or "replicate_of" in run):
            return {"decision": None, "trials": trials, "steps": steps, "stop_reason": "rejected"}
    return {"decision": None, "trials": trials, "steps": steps}


def _new_trial(campaign: Campaign, decision: Decision, run: PlannedRun) -> Trial:
    number = len(campaign.state["trials"]) + 1
    trial = Trial(
        trial=number,
        status="pending",
        params=campaign.spec.space.clean(run["params"]),
        metrics={},
        observations={},
        source=run["source"],
        chosen_by=decision["by"],
        reason=run.get("reason", decision["reason"]),
        seed=trial_seed(campaign.state["seed"], number),
    )
    if "note" in decision:
        trial["note"] = decision["note"]
    if "replicate_of" in run:
        trial["replicate_of"] = run["replicate_of"]
    return trial


def _review(campaign: Campaign, approve: Approver, trial: Trial) -> Trial | None:
    """The trial as a person accepts it, or None. An edit is checked like any other proposal."""
    while isinstance(answer := approve({**trial, "params": dict(trial["params"])}), Mapping):
        try:
            edited = {**trial["params"], **answer}
            if edited == trial["params"]:
                return trial
            params = guards.check_proposal(campaign, edited)
        except InputError as error:
            problem = f"the edit was refused: {error}"
            if trial.get("note") == problem:  # the same edit again, so asking on would never end
                raise InputError(f"Trial {trial['trial']}: {problem}.") from None
            trial = {**trial, "note": problem}
            continue
        trial.pop("replicate_of", None)
        note = f"edited from {assignments(trial['params'])}"
        return {**trial, "params": params, "source": "person", "chosen_by": "person", "note": note}
    return trial if answer else None

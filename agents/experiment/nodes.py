"""The agent's nodes. Each reads the campaign and returns the keys that it changes.

Two are elsewhere: `decide` in who_decides.py, and `receive` in campaign/news.py.
"""

from collections.abc import Mapping
from typing import cast

from ...tools.errors import InputError
from ...tools.experiments import trial_seed
from ..campaign.budget import STOP_REASONS, check_budget
from ..campaign.news import MAX_ANNOUNCED, announce, record_results
from ..campaign.phrases import assignments
from ..campaign.session import Approver
from ..campaign.state import (
    SEARCH,
    CompletedDecision,
    Decision,
    Hypothesis,
    PlannedRun,
    Trial,
    Update,
)
from . import guards
from .planning.notes import NOTHING_FOUND
from .planning.toolbox import call_text, call_tool
from .session import Session
from .view import Campaign
from .wording.conclusion import write_conclusion
from .wording.effects import analysis_text, effects_sentence
from .wording.summary import write_summary

PASSAGES = 3  # that one search finds
MAX_FINDINGS = 12  # passages that are kept


def guard(campaign: Campaign, session: Session) -> Update:
    """Set the `stop_reason`, if it is time to stop. Every path passes through here.

    A decision is judged elsewhere: as it is read, in actions.py.
    """
    return check_budget(campaign, session, guards.stop_reason(campaign))


def summarize(campaign: Campaign, session: Session) -> Update:
    return {"summary": write_summary(campaign)}


def design(campaign: Campaign, session: Session) -> Update:
    """Turn a decision's runs into pending trials, if any approver agrees.

    Each run is a step of its own. The calls that planned them are recorded with the first.
    """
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


def search(campaign: Campaign, session: Session) -> Update:
    query = campaign.decision["query"]
    found = session.notes.search(query, PASSAGES)
    findings = list(dict.fromkeys(found + campaign.state["findings"]))[:MAX_FINDINGS]
    result = f"{SEARCH} found: {' | '.join(found)}" if found else f"{NOTHING_FOUND}: {query}"
    _show(campaign, session, result)
    return {"findings": findings, **_done(campaign, result)}


def use_tool(campaign: Campaign, session: Session) -> Update:
    decision = campaign.decision
    with session.waiting_for(f"the tool {decision['tool']}"):
        result = call_tool(session.tools, decision["tool"], decision["args"])
    _show(campaign, session, f"{call_text(decision)} gave: {result}")
    return _done(campaign, result)


def hypothesize(campaign: Campaign, session: Session) -> Update:
    decision = campaign.decision
    hypothesis = Hypothesis(
        text=decision["hypothesis"],
        by=decision["by"],
        after_trial=len(campaign.state["trials"]),
        params=decision["params"],
    )
    _show(campaign, session, f"Hypothesis: {hypothesis['text']}")
    return {"hypotheses": [hypothesis], **_done(campaign, f"recorded: {hypothesis['text']}")}


def analyze(campaign: Campaign, session: Session) -> Update:
    result = " | ".join(analysis_text(campaign.spec, each) for each in campaign.analysis)
    _show(campaign, session, effects_sentence(campaign.spec, campaign.analysis[0]))
    return {"analysis": campaign.analysis, **_done(campaign, result)}


def finish(campaign: Campaign, session: Session) -> Update:
    """End the search. The conclusion waits for running trials and for any replicates."""
    reason = campaign.decision.get("stop_reason", "finished")
    return {"stop_reason": reason, **_done(campaign, STOP_REASONS[reason])}


def submit(campaign: Campaign, session: Session) -> Update:
    """Give the lab the pending trials. A person's batch counts as handed out once it is full."""
    session.lab.submit(campaign)
    complete = must_wait(campaign, session) and not session.model_error
    return {"handed_out": len(campaign.state["trials"])} if complete else {}


def collect(campaign: Campaign, session: Session) -> Update:
    """Take the results that have come, and wait for one if there is nothing else to do."""
    arrived = session.lab.collect(campaign, wait=must_wait(campaign, session))
    return record_results(campaign, session, arrived)


def recover(campaign: Campaign, session: Session) -> Update:
    """Show why trials failed, and where their logs are. The search goes on around them."""
    for trial in map(campaign.trial, campaign.state["failures"][:MAX_ANNOUNCED]):
        announce(campaign, session, trial)
    return {"failures": []}


def conclude(campaign: Campaign, session: Session) -> Update:
    conclusion = write_conclusion(campaign)
    if campaign.best and not session.model_error:
        source = str(session.folder.resolve() if session.folder else campaign.spec.source)
        session.notes.remember(f"{campaign.spec.objective}: {conclusion}", source)
    return {"analysis": campaign.analysis, "conclusion": conclusion, "decision": None}


def must_wait(campaign: Campaign, session: Session) -> bool:
    """Whether there is nothing to plan now."""
    return not (guards.wants_trials(campaign) and session.room(campaign))


def _show(campaign: Campaign, session: Session, text: str) -> None:
    """Say what an action gave, if a model chose it. The built-in planner's routine is no news."""
    if campaign.decision["by"] == "model":
        session.report(campaign, text)


def _done(campaign: Campaign, result: str) -> Update:
    """Move the decision to the record of steps."""
    return {
        "decision": None,
        "steps": [cast(CompletedDecision, {**campaign.decision, "result": result})],
    }

"""The agent's short nodes. Each reads the campaign and returns the keys that it changes.

The longer ones have files of their own: deciding.py, design.py and steering.py.
"""

from typing import cast

from . import guards
from .campaign import Campaign
from .planning.notes import NOTHING_FOUND
from .planning.toolbox import call_text, call_tool
from .session import Session
from .state import SEARCH, CompletedDecision, Hypothesis, Trial, Update
from .telling import results_update
from .waiting import waiting_for
from .wording.conclusion import write_conclusion
from .wording.effects import analysis_text, effects_sentence
from .wording.phrases import assignments, outcome
from .wording.summary import write_summary

PASSAGES = 3  # that one search finds
MAX_FINDINGS = 12  # passages that are kept
MAX_ANNOUNCED = 64  # results at once; a long file of earlier data is not echoed


def guard(campaign: Campaign, session: Session) -> Update:
    """Every path passes through here, so no decision escapes the stop rules."""
    seconds = campaign.state["seconds"] + session.lap()
    reason = guards.stop_reason(campaign, seconds, with_model=session.model is not None)
    return {"seconds": seconds, "stop_reason": reason}


def summarize(campaign: Campaign, session: Session) -> Update:
    return {"summary": write_summary(campaign)}


def search(campaign: Campaign, session: Session) -> Update:
    query = campaign.decision["query"]
    found = session.notes.search(query, PASSAGES)
    findings = list(dict.fromkeys(found + campaign.state["findings"]))[:MAX_FINDINGS]
    result = f"{SEARCH} found: {' | '.join(found)}" if found else f"{NOTHING_FOUND}: {query}"
    session.report(campaign, result, upcoming=True)
    return {"findings": findings, **_done(campaign, result)}


def use_tool(campaign: Campaign, session: Session) -> Update:
    decision = campaign.decision
    with waiting_for(f"the tool {decision['tool']}", session.progress):
        result = call_tool(session.tools, decision["tool"], decision["args"])
    session.report(campaign, f"{call_text(decision)} gave: {result}", upcoming=True)
    return _done(campaign, result)


def hypothesize(campaign: Campaign, session: Session) -> Update:
    decision = campaign.decision
    hypothesis = Hypothesis(
        text=decision["hypothesis"],
        by=decision["by"],
        after_trial=len(campaign.state["trials"]),
        params=decision["params"],
    )
    session.report(campaign, f"Hypothesis: {hypothesis['text']}", upcoming=True)
    return {"hypotheses": [hypothesis], **_done(campaign, f"recorded: {hypothesis['text']}")}


def analyze(campaign: Campaign, session: Session) -> Update:
    result = " | ".join(analysis_text(campaign.spec, each) for each in campaign.analysis)
    session.report(campaign, effects_sentence(campaign.spec, campaign.analysis[0]), upcoming=True)
    return {"analysis": campaign.analysis, **_done(campaign, result)}


def finish(campaign: Campaign, session: Session) -> Update:
    """End the search. The conclusion waits for running trials and for any replicates."""
    reason = campaign.decision.get("stop_reason", "finished")
    return {"stop_reason": reason, **_done(campaign, guards.STOP_REASONS[reason])}


def submit(campaign: Campaign, session: Session) -> Update:
    """Start the pending trials. A person's batch counts as handed out once it is complete."""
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
        file = trial["log"]["file"] if "log" in trial else None
        log = f"see {session.folder / file}" if session.folder and file else ""
        session.report(campaign, _announcement(trial), note=log, whole=True)
    return {"failures": []}


def conclude(campaign: Campaign, session: Session) -> Update:
    conclusion = write_conclusion(campaign)
    if campaign.best and not session.model_error:
        source = str(session.folder.resolve() if session.folder else campaign.spec.source)
        session.notes.remember(f"{campaign.spec.objective}: {conclusion}", source)
    return {"analysis": campaign.analysis, "conclusion": conclusion, "decision": None}


def must_wait(campaign: Campaign, session: Session) -> bool:
    """Whether there is nothing to plan now."""
    return not (guards.wants_trials(campaign) and session.lab.room(campaign))


def record_results(campaign: Campaign, session: Session, arrived: list[Trial]) -> Update:
    """The update for results, each of which gets a line of progress."""
    update = results_update(campaign, arrived)
    after = campaign.after(update)
    for trial in arrived[:MAX_ANNOUNCED]:
        if trial["status"] in ("ok", "stopped"):
            session.report(after, _announcement(trial), whole=True)
    return update


def _done(campaign: Campaign, result: str) -> Update:
    """Move the decision to the record of steps."""
    return {
        "decision": None,
        "steps": [cast(CompletedDecision, {**campaign.decision, "result": result})],
    }


def _announcement(trial: Trial) -> str:
    return f"trial {trial['trial']}: {assignments(trial['params'])} → {outcome(trial)}"

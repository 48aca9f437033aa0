"""The agent's nodes. Each reads the campaign and returns the keys of the state that it changes."""

from collections.abc import Mapping
from typing import Any, cast

from ...engine.llm import ModelError
from ...tools.errors import InputError
from ...tools.experiments import trial_seed
from . import guards
from .campaign import Campaign
from .planning.advisor import check_proposal
from .planning.briefing import Situation
from .planning.builtin import plan
from .session import Approver, Session
from .spending import add_calls
from .state import Call, Decision, Hypothesis, Step, Summary, Trial, by_number
from .wording.conclusion import write_conclusion
from .wording.phrases import analysis_text, assignments, effects_sentence, outcome, shorten
from .wording.summary import RECENT, write_summary

PASSAGES = 3
MAX_LINE = 200  # characters of progress
MAX_ANNOUNCED = 64  # results at once; a long file of earlier data is not echoed

Update = dict[str, Any]


def guard(campaign: Campaign, session: Session) -> Update:
    """Every path passes through here, so no decision escapes the stop rules."""
    seconds = campaign.state["seconds"] + session.lap()
    reason = guards.stop_reason(campaign, seconds, with_model=session.model is not None)
    return {"seconds": seconds, "stop_reason": reason}


def decide(campaign: Campaign, session: Session) -> Update:
    """Choose the next action: by a guard's rule, or else by the model or the built-in planner."""
    if campaign.state["decision"]:
        return {}  # made just before a crash, and already paid for
    calls: list[Call] = []
    if forced := guards.forced_decision(campaign):
        decision = forced
    elif not (candidates := session.candidates(campaign)):
        decision = _stop("exhausted")
    elif session.advisor is None:
        decision = plan(Situation(campaign, candidates))
    else:
        try:
            decision = session.advisor.decide(Situation(campaign, candidates), calls)
        except ModelError as error:  # running trials are collected before the caller sees it
            session.model_error, decision = error, _stop("model_error")
    update: Update = {"decision": decision}
    if not forced and session.model != campaign.state["model"]:
        update["model"] = session.model
    if calls:
        decision["calls"] = calls
        update["usage"] = add_calls(campaign.state["usage"], calls)
    note = f" ({decision['note']})" if "note" in decision else ""
    line = f"{decision['action']}: {shorten(decision['reason'], MAX_LINE)}{note}"
    session.report(_after(campaign, update), line, upcoming=True)
    return update


def search(campaign: Campaign, session: Session) -> Update:
    query = campaign.decision["query"]
    found = session.notes.search(query, PASSAGES)
    findings = list(dict.fromkeys(found + campaign.state["findings"]))[:PASSAGES]
    result = f"SEARCH found: {' | '.join(found)}" if found else f"SEARCH found nothing: {query}"
    session.report(campaign, shorten(result, MAX_LINE), upcoming=True)
    return {"findings": findings, **_done(campaign, result)}


def hypothesize(campaign: Campaign, session: Session) -> Update:
    decision = campaign.decision
    hypothesis = Hypothesis(
        text=decision["hypothesis"],
        by=decision["by"],
        after_trial=len(campaign.state["trials"]),
        params=decision["params"],
    )
    session.report(campaign, shorten(f"Hypothesis: {hypothesis['text']}", MAX_LINE), upcoming=True)
    return {"hypotheses": [hypothesis], **_done(campaign, f"recorded: {hypothesis['text']}")}


def analyze(campaign: Campaign, session: Session) -> Update:
    result = " | ".join(analysis_text(campaign.spec, each) for each in campaign.analysis)
    sentence = effects_sentence(campaign.spec, campaign.analysis[0])
    session.report(campaign, shorten(sentence, MAX_LINE), upcoming=True)
    return {"analysis": campaign.analysis, **_done(campaign, result)}


def design(campaign: Campaign, session: Session) -> Update:
    """Turn the decision into a pending trial, once the spec and any approver allow it."""
    decision, number = campaign.decision, len(campaign.state["trials"]) + 1
    trial = Trial(
        trial=number,
        status="pending",
        params=campaign.spec.space.clean(decision["params"]),
        metrics={},
        observations={},
        source=decision["source"],
        chosen_by=decision["by"],
        reason=decision["reason"],
        seed=trial_seed(campaign.state["seed"], number),
    )
    if "note" in decision:
        trial["note"] = decision["note"]
    if "replicate_of" in decision:
        trial["replicate_of"] = decision["replicate_of"]
    approved = _review(campaign, session, session.approve, trial) if session.approve else trial
    if approved is None:
        weary = (guards.rejections_in_a_row(campaign) + 1) % guards.MAX_REJECTIONS == 0
        ending = {"stop_reason": "rejected"} if weary or "replicate_of" in trial else {}
        return ending | _done(campaign, "rejected", note="a person rejected those settings")
    return {"trials": [approved], **_done(campaign, f"trial {number}", trial=number)}


def submit(campaign: Campaign, session: Session) -> Update:
    """Start the pending trials. A person's batch counts as handed out once it is complete."""
    session.lab.submit(campaign)
    complete = must_wait(campaign, session) and not session.model_error
    return {"handed_out": len(campaign.state["trials"])} if complete else {}


def collect(campaign: Campaign, session: Session) -> Update:
    """Take the results that have come, and wait for one if there is nothing else to do."""
    arrived = session.lab.collect(campaign, wait=must_wait(campaign, session))
    session.expects_results = False
    if not arrived:
        return {}
    statuses = {trial["trial"]: trial["status"] for trial in arrived}
    latest = [number for number in campaign.state["latest"] if number not in statuses]
    latest += [number for number, status in statuses.items() if status != "withdrawn"]
    update: Update = {"trials": arrived, "latest": latest[-RECENT:]}
    known = len(campaign.state["trials"])
    corrected = any(n <= known and campaign.trial(n)["status"] != "pending" for n in statuses)
    if corrected:
        update |= {"summary": Summary(text="", covers=0), "analysis": []}
    after = _after(campaign, update)
    for trial in arrived[:MAX_ANNOUNCED]:
        if trial["status"] in ("ok", "stopped"):
            session.report(after, _announcement(trial))
    return update | {"failures": [n for n, status in statuses.items() if status == "failed"]}


def recover(campaign: Campaign, session: Session) -> Update:
    """Show why trials failed, and put their causes and whereabouts in the summary at once."""
    for trial in map(campaign.trial, campaign.state["failures"][:MAX_ANNOUNCED]):
        file = trial["log"]["file"] if "log" in trial else None
        where = f" (see {session.folder / file})" if session.folder and file else ""
        session.report(campaign, _announcement(trial) + where)
    return {"failures": [], "summary": write_summary(campaign)}


def summarize(campaign: Campaign, session: Session) -> Update:
    return {"summary": write_summary(campaign)}


def finish(campaign: Campaign, session: Session) -> Update:
    """End the search. The conclusion waits for running trials and for any replicates."""
    reason = campaign.decision.get("stop_reason", "finished")
    return {"stop_reason": reason, **_done(campaign, guards.STOP_REASONS[reason])}


def conclude(campaign: Campaign, session: Session) -> Update:
    conclusion = write_conclusion(campaign)
    if campaign.best and not session.model_error:
        source = str(session.folder.resolve() if session.folder else campaign.spec.source)
        session.notes.remember(f"{campaign.spec.objective}: {conclusion}", source)
    return {"analysis": campaign.analysis, "conclusion": conclusion, "decision": None}


def must_wait(campaign: Campaign, session: Session) -> bool:
    return not (guards.wants_trials(campaign) and session.lab.room(campaign))


def _review(campaign: Campaign, session: Session, approve: Approver, trial: Trial) -> Trial | None:
    """The trial as a person accepts it, or None. An edit is checked like any other proposal."""
    while isinstance(answer := approve({**trial, "params": dict(trial["params"])}), Mapping):
        try:
            edited = {**trial["params"], **answer}
            if edited == trial["params"]:
                return trial
            params = check_proposal(campaign, edited)
        except InputError as error:
            if trial.get("note") == (problem := f"the edit was refused: {error}"):
                raise InputError(f"Trial {trial['trial']}: {problem}.") from None
            trial = {**trial, "note": problem}
            continue
        trial.pop("replicate_of", None)
        note = f"edited from {assignments(trial['params'])}"
        return {**trial, "params": params, "source": "person", "chosen_by": "person", "note": note}
    return trial if answer else None


def _done(campaign: Campaign, result: str, **details: Any) -> Update:
    """Move the decision to the record of steps."""
    step = cast(Step, {**campaign.decision, "result": result, **details})
    return {"decision": None, "steps": [step]}


def _stop(reason: str) -> Decision:
    text = guards.STOP_REASONS[reason]
    return Decision(action="FINISH", reason=text, by="guard", stop_reason=reason)


def _after(campaign: Campaign, update: Update) -> Campaign:
    """The campaign as it will be once the update is applied."""
    trials = by_number(campaign.state["trials"], update.get("trials", []))
    return Campaign(campaign.spec, cast(Any, {**campaign.state, **update, "trials": trials}))


def _announcement(trial: Trial) -> str:
    return f"trial {trial['trial']}: {assignments(trial['params'])} → {outcome(trial)}"

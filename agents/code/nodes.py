"""The nodes of a code experiment. Each reads the campaign and returns the keys that it changes."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from ...engine.llm import ChatModel, ModelError, ReplyError
from ...engine.llm.reply import was_cut
from ...tools.errors import InputError
from ..campaign.budget import add_calls, call_of, check_budget
from ..campaign.labs.pool import JobResult
from ..campaign.phrases import shorten
from ..campaign.session import BaseSession
from ..campaign.state import Update
from .briefing import Briefing
from .conclusion import progress_lines, write_conclusion
from .judging import after_run, dismissed_while_waiting, next_run
from .lab import EXCERPT_PART, CodeLab
from .lineage import MAX_REPAIRS, starting_point
from .patch import own_patch
from .proposals import from_reply, from_values, next_values
from .reading import reading_so_far
from .reply import Reply, read_reply
from .state import CodeTrial
from .view import CodeCampaign

MAX_WASTED_REPLIES = 10  # in a row: unusable, already tried, or rejected by a person
MAX_NOTE = 600  # characters
MAX_PROBLEM = 4000

logger = logging.getLogger("steploop.campaign")


@dataclass(kw_only=True)
class CodeSession(BaseSession):
    """What one run of a code experiment works with, beyond what any run has."""

    lab: CodeLab
    model: ChatModel | None


def guard(campaign: CodeCampaign, session: CodeSession) -> Update:
    """Every path passes through here, so no decision escapes the stop rules."""
    rules = {
        "model_error": session.model_error,
        "baseline": campaign.baseline_problem,
        "target": campaign.at_best_possible,
        "stuck": campaign.state["wasted_replies"] >= MAX_WASTED_REPLIES,
    }
    update = check_budget(campaign, session, next((name for name in rules if rules[name]), None))
    return update if session.model else update | {"stop_reason": None}  # a `try` has no budget


def propose(campaign: CodeCampaign, session: CodeSession) -> Update:
    """Ask the model for one idea. If nothing comes of the reply, the next call is told why."""
    assert session.model
    start = starting_point(campaign)
    briefing = Briefing(campaign, start, session.lab.project, session.model.context_size)
    messages = briefing.messages()
    update: Update = {}
    reply = Reply()
    try:
        with session.waiting_for("the model"):
            answer = session.model.invoke(messages)
        session.outage.answered()
        update = _spent(campaign, answer.usage_metadata or {})
        if was_cut(answer):
            raise InputError("it was cut off. Make a smaller edit")
        reply = read_reply(answer.text, list(campaign.digests_of(start.trial)), briefing.may_add)
        if reply.note is not None:
            update["memo"] = shorten(reply.note, MAX_NOTE)
        update |= from_reply(campaign, reply, briefing)
    except InputError as error:
        if start.purpose == "repair" and campaign.state["wasted_replies"] + 1 >= MAX_REPAIRS:
            update["trials"] = [{**start.trial, "abandoned": True}]
        if reply.edits and (reading := reading_so_far(campaign))["calls"]:
            update["reading"] = {**reading, "calls": reading["calls"] - 1}  # it may need a look
        # The model has no memory of its reply, so it is reminded of the idea.
        reminder = f"({shorten(reply.idea, 80)}) " if reply.idea else ""
        return update | _wasted(campaign, session, f"{reminder}{error}")
    except ReplyError as error:
        return _spent(campaign, error.usage) | _wasted(campaign, session, error.cause)
    except ModelError as error:
        session.model_failed(error)
        return _spent(campaign, error.usage) if error.usage["total_tokens"] else {}
    asked = shorten("; ".join(reply.lookups), 200)
    is_reading = update["reading"]["calls"] > 0
    session.report(campaign.after(update), asked if is_reading else f"Idea: {reply.idea}")
    return update


def tune(campaign: CodeCampaign, session: CodeSession) -> Update:
    """Spend one trial of a TUNE."""
    tuning = campaign.state["tuning"]
    assert tuning
    if campaign.version(tuning["parent"])["status"] in ("failed", "withdrawn"):
        return {"tuning": None}
    if (values := next_values(campaign, tuning)) is None:
        problem = "every value in the ranges of that TUNE has been tried"
        return {"tuning": None} | _wasted(campaign, session, problem)
    left = tuning["trials_left"] - 1
    rest = {**tuning, "trials_left": left} if left else None
    return from_values(campaign, tuning, values) | {"tuning": rest}


def review(campaign: CodeCampaign, session: CodeSession) -> Update:
    """Let a person see an edit before it runs. It is saved by now, so waiting loses nothing."""
    trial = next(each for each in campaign.unfinished if not each["approved"])
    shown = trial.copy()
    shown["diff"] = own_patch(campaign, trial)
    answer = session.approve(shown) if session.approve else True  # nobody is asked if unattended
    if isinstance(answer, Mapping):
        raise InputError("For a code experiment, approve must return True or False.")
    if answer:
        return {"trials": [{**trial, "approved": True}]}
    rejected = {**trial, "status": "withdrawn", "note": "a person rejected this edit"}
    wasted = _wasted(campaign, session, f"the user rejected #{trial['trial']}")
    return {"trials": [rejected], "tuning": None} | wasted


def measure(campaign: CodeCampaign, session: CodeSession) -> Update:
    """Start the runs that are due, and judge the results that have come."""
    update: Update = {"trials": [], "outputs": {}, "profiles": {}}
    for result in session.lab.advance(campaign, wait=not has_room(campaign, session)):
        now = campaign.after(update)  # a result is judged against all that came before it
        before = now.version(result["trial"])
        trial, kind = after_run(now, before, result), next_run(now, before)
        # The holdout's output is kept only if the baseline fails, and so no model will be asked.
        has_failed = trial["status"] == "failed" and not (kind == "holdout" and trial["parent"])
        if has_failed or (kind == "measure" and not before["runs"]):
            update["outputs"][str(trial["trial"])] = result.get("excerpt", "")
        if kind == "profile":
            update["profiles"][str(trial["trial"])] = _profile_in(result, session)
        _record(campaign, session, trial, update)
    for trial in dismissed_while_waiting(campaign.after(update)):
        if trial["trial"] not in session.lab.pool:
            _record(campaign, session, trial, update)
    return {key: value for key, value in update.items() if value != {}}


def _record(campaign: CodeCampaign, session: CodeSession, trial: CodeTrial, update: Update) -> None:
    """Add a trial that has changed to the update, and tell the user."""
    now = campaign.after(update)
    before = now.version(trial["trial"])
    update["trials"].append(trial)
    if trial["verdict"] != before["verdict"]:
        others = [each for each in now.state["kept"] if each != trial["trial"]]
        update["kept"] = others + [trial["trial"]] * (trial["verdict"] != "discarded")
    if trial["status"] != "pending":
        update |= {"latest": [trial["trial"]], "wasted_replies": 0}
    now = campaign.after(update)
    for line in progress_lines(now, before, trial, session.folder):
        session.report(now, line, whole=True)


def _profile_in(result: JobResult, session: CodeSession) -> str:
    """The start of a profile. One that fails costs the model a hint, and the version nothing."""
    excerpt: str = result.get("excerpt", "")
    if result["status"] == "ok":
        return excerpt[:EXCERPT_PART]
    allow = session.lab.sandbox and session.lab.sandbox.allow_line_for(excerpt)
    logger.warning("The profile failed: %s%s", result["error"], f". Try {allow}" if allow else "")
    return ""


def conclude(campaign: CodeCampaign, session: CodeSession) -> Update:
    return {"conclusion": write_conclusion(campaign)}


def has_room(campaign: CodeCampaign, session: CodeSession) -> bool:
    """Whether to add a trial before waiting for results. The baseline runs alone."""
    if campaign.state["stop_reason"] or not session.model or campaign.baseline["status"] != "ok":
        return False
    return session.lab.pool.room(len(campaign.pending)) > 0


def _spent(campaign: CodeCampaign, usage: Mapping[str, object]) -> Update:
    return {"usage": add_calls(campaign.state["usage"], [call_of(usage)])}


def _wasted(campaign: CodeCampaign, session: CodeSession, problem: str) -> Update:
    """Count a reply that led to no run, and keep the reason for the next call."""
    session.report(campaign, f"Not run: {problem.splitlines()[0]}")
    return {
        "problem": problem[:MAX_PROBLEM],
        "wasted_replies": campaign.state["wasted_replies"] + 1,
    }

"""How a campaign takes in what people say to it: steering, results, and a saved spec.

`tell` matches its rows to trials, and posts those trials to the inbox. From that moment they count:
the node `receive` moves them into the journal, and until then every reader adds them to what it
reads there.
"""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...tools.errors import InputError
from ...tools.experiments import Row
from .inbox import STEER, TELL, Message, post, unread
from .kind import C
from .phrases import assignments, outcome, plural
from .session import BaseSession
from .spec_changes import completed, current_spec, opening_state
from .state import Steering, Summary, Trial, Update
from .told_rows import Matcher
from .view import BaseCampaign

LATEST = 3  # results that count as the latest
MAX_ANNOUNCED = 64  # results at once; a long file of earlier data is not echoed

logger = logging.getLogger("steploop.campaign")


def has_news(campaign: BaseCampaign, session: BaseSession) -> bool:
    if session.model_error:  # a run that must end should not be reopened
        return False
    return session.watcher.changed() or any(unread(session.folder, campaign.state["messages_read"]))


def receive(campaign: BaseCampaign, session: BaseSession) -> Update:
    """Take one piece of news. The spec comes first, as a message may rely on its change."""
    if session.watcher.changed():
        return _take_spec(campaign, session)
    for message in unread(session.folder, campaign.state["messages_read"]):
        take = _take_steering if message.kind == STEER else _take_results
        return {"messages_read": [message.id], **take(campaign, session, message)}
    return {}


def _take_spec(campaign: BaseCampaign, session: BaseSession) -> Update:
    try:
        declared, waiting = session.watcher.reload(session.spec)
        spec = current_spec(session.kind, declared, campaign)
    except InputError as error:
        logger.warning("The change to the spec is ignored. %s", error)
        return {}
    if waiting:
        logger.warning("The change to %s takes effect at the next run.", " and ".join(waiting))
    update = opening_state(declared, spec, campaign, None, session.model_name)
    session.spec = spec
    session.report(campaign, "The spec has changed, and the campaign goes on with the new one")
    return update


def _take_steering(campaign: BaseCampaign, session: BaseSession, message: Message) -> Update:
    text, params = message.body["text"], message.body["params"]
    params = params and campaign.spec.space.backfill(params)  # a parameter may have joined since
    if params and not campaign.spec.space.contains(params):
        logger.warning("The spec does not allow %s, so that is not tried.", assignments(params))
        params = None
    if text and not session.model_name:
        logger.warning("Only a model can read steering, and this run has none: %s", text)
    parts = [text, f"try {assignments(params)}" if params else ""]
    session.report(campaign, f"Steering: {'; '.join(filter(None, parts))}")
    steering = Steering(text=text, params=params, after_trial=len(campaign.state["trials"]))
    update: Update = {"steering": [steering], "asked": None}
    if campaign.state["stop_reason"] == "finished":  # the model did not know this when it asked
        update["stop_reason"] = None
    return update


def _take_results(campaign: BaseCampaign, session: BaseSession, message: Message) -> Update:
    trials = _trials_in(campaign, message)
    session.report(campaign, f"Told {plural(len(trials), 'trial')} from {message.body['source']}")
    return record_results(campaign, session, trials)


def record_results(campaign: BaseCampaign, session: BaseSession, arrived: list[Trial]) -> Update:
    """The update for results, each of which gets a line of progress."""
    update = _results_update(campaign, arrived)
    after = campaign.after(update)
    for trial in update.get("trials", [])[:MAX_ANNOUNCED]:
        if trial["status"] in ("ok", "stopped"):
            announce(after, session, trial)
    return update


def announce(campaign: BaseCampaign, session: BaseSession, trial: Trial) -> None:
    """A finished trial's line: its result, which is never cut short, and then its settings."""
    text = f"trial {trial['trial']}: {outcome(trial)}"
    settings = f" at {assignments(trial['params'])}"
    if broken := campaign.spec.broken_limits(trial["metrics"]):
        text += f" (beyond the limit on {' and '.join(broken)})"
    if trial["status"] == "failed":
        file = trial["log"]["file"] if "log" in trial else None
        log = f"; see {session.folder / file}" if session.folder and file else ""
        text, settings = f"{text} ({settings.lstrip()}{log})", ""
    session.report(campaign, text, whole=True, details=settings)


def post_trials(folder: Path, campaign: BaseCampaign, source: str, trials: Sequence[Trial]) -> None:
    """Post the trials that `tell` adds or changes.

    A run may take the next numbers meanwhile, so earlier data goes by its place among the imports.
    """
    imports = _imports(campaign.after({"trials": trials}))
    places = {number: place for place, number in enumerate(imports)}
    entries = [{"trial": trial, "import": places.get(trial["trial"])} for trial in trials]
    post(folder, TELL, {"source": source, "trials": entries})


def _trials_in(campaign: BaseCampaign, message: Message) -> list[Trial]:
    """The trials of a message, under the numbers that they have in this campaign."""
    if "rows" in message.body:
        return _matched_now(campaign, message.body)
    imports, last = _imports(campaign), len(campaign.state["trials"])
    trials = []
    for entry in message.body["trials"]:
        trial, place = entry["trial"], entry["import"]
        if place is None:
            number = trial["trial"]
        elif place < len(imports):
            number = imports[place]
        else:
            number = last = last + 1
        trials.append(trial | {"trial": number})
    return trials


def with_told(campaign: C, messages: Iterable[Message]) -> C:
    """The campaign as it will be once a run has taken the results among these messages."""
    for message in messages:
        if message.kind == TELL and message.id not in campaign.state["messages_read"]:
            campaign = campaign.after(_results_update(campaign, _trials_in(campaign, message)))
    return campaign


def _results_update(campaign: BaseCampaign, arrived: list[Trial]) -> Update:
    """The update for trials that have finished, or that a person has corrected or withdrawn."""
    if not arrived:
        return {}
    statuses = {trial["trial"]: trial["status"] for trial in arrived}
    latest = [number for number in campaign.state["latest"] if number not in statuses]
    latest += [n for n, status in statuses.items() if status not in ("withdrawn", "pending")]
    arrived = [completed(campaign.spec, trial) for trial in arrived]
    update: Update = {"trials": arrived, "latest": latest[-LATEST:]}
    known = len(campaign.state["trials"])
    if any(n <= known and campaign.trial(n)["status"] != "pending" for n in statuses):
        update |= {"summary": Summary(text="", covers=0), "analysis": [], "asked": None}
    return update | {"failures": [n for n, status in statuses.items() if status == "failed"]}


def _imports(campaign: BaseCampaign) -> list[int]:
    return [trial["trial"] for trial in campaign.state["trials"] if trial["source"] == "imported"]


def _matched_now(campaign: BaseCampaign, body: dict[str, Any]) -> list[Trial]:
    """The trials of a message of version 1, which holds the rows themselves."""
    matcher = Matcher(campaign, body["source"])
    try:
        matcher.match([Row(**row) for row in body["rows"]])
    except InputError as error:
        logger.warning("The results that were told are ignored. %s", error)
        return []
    return [trial for _, trial in sorted(matcher.changed.items())]

"""The node that takes in what people say to a running campaign: steering, results, a new spec."""

import logging

from ...tools.errors import InputError
from .campaign import Campaign
from .inbox import STEER, Letter, unread
from .nodes import record_results
from .opening import backfilled, current_spec, opening_state
from .session import Session
from .state import Steering, Update
from .telling import trials_in
from .wording.phrases import assignments, plural

logger = logging.getLogger("steploop.campaign")


def has_news(campaign: Campaign, session: Session) -> bool:
    if session.model_error:  # a run that must end should not be reopened
        return False
    return spec_has_changed(session) or any(unread(session.folder, campaign.state["letters"]))


def spec_has_changed(session: Session) -> bool:
    return session.watcher is not None and session.watcher.changed()


def receive(campaign: Campaign, session: Session) -> Update:
    """Take one piece of news. The spec comes first, as a letter may rely on its change."""
    if spec_has_changed(session):
        return _take_spec(campaign, session)
    for letter in unread(session.folder, campaign.state["letters"]):
        take = _take_steering if letter.kind == STEER else _take_results
        return {"letters": [letter.id], **take(campaign, session, letter)}
    return {}


def _take_spec(campaign: Campaign, session: Session) -> Update:
    assert session.watcher
    try:
        declared, waiting = session.watcher.reload(session.spec)
        spec = current_spec(declared, campaign, {"trials": None, "confirm": None})
    except InputError as error:
        logger.warning("The change to the spec is ignored. %s", error)
        return {}
    if waiting:
        logger.warning("The change to %s takes effect at the next run.", " and ".join(waiting))
    update = opening_state(declared, spec, campaign, None, session.model)
    # None is withdrawn: a trial that is already running may end, whatever is banned.
    update["trials"] = backfilled(spec, campaign)
    session.use_spec(spec)
    session.report(campaign, "The spec has changed, and the campaign goes on with the new one")
    return update


def _take_steering(campaign: Campaign, session: Session, letter: Letter) -> Update:
    text, params = letter.body["text"], letter.body["params"]
    params = params and campaign.spec.space.backfill(params)  # a parameter may have joined since
    if params and not campaign.spec.space.contains(params):
        logger.warning("The spec does not allow %s, so that is not tried.", assignments(params))
        params = None
    if text and not session.model:
        logger.warning("Only a model can read steering, and this run has none: %s", text)
    parts = [text, f"try {assignments(params)}" if params else ""]
    session.report(campaign, f"Steering: {'; '.join(filter(None, parts))}")
    steering = Steering(text=text, params=params, after_trial=len(campaign.state["trials"]))
    update: Update = {"steering": [steering], "asked": None}
    if campaign.state["stop_reason"] == "finished":  # the model did not know this when it asked
        update["stop_reason"] = None
    return update


def _take_results(campaign: Campaign, session: Session, letter: Letter) -> Update:
    trials = trials_in(campaign, letter)
    session.report(campaign, f"Told {plural(len(trials), 'trial')} from {letter.body['source']}")
    return record_results(campaign, session, trials)

"""How told results become part of a campaign: in the order told, and at once.

`tell` matches its rows to trials, and posts those trials to the inbox. From that moment they count:
a run moves them into the journal, and until it has, every reader adds them to what it reads there.
"""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...tools.errors import InputError
from ...tools.experiments import Row
from .campaign import Campaign
from .inbox import TELL, Letter, post
from .labs.matching import Matcher
from .opening import with_was
from .state import Summary, Trial, Update

LATEST = 3  # results that count as the latest

logger = logging.getLogger("steploop.campaign")


def post_trials(folder: Path, campaign: Campaign, source: str, trials: Sequence[Trial]) -> None:
    """Post the trials that `tell` adds or changes.

    A run may take the next numbers meanwhile, so earlier data goes by its place among the imports.
    """
    imports = _imports(campaign.after({"trials": trials}))
    places = {number: place for place, number in enumerate(imports)}
    entries = [{"trial": trial, "import": places.get(trial["trial"])} for trial in trials]
    post(folder, TELL, {"source": source, "trials": entries})


def trials_in(campaign: Campaign, letter: Letter) -> list[Trial]:
    """The trials of a message, under the numbers that they have in this campaign."""
    if "rows" in letter.body:
        return _matched_now(campaign, letter.body)
    imports, last = _imports(campaign), len(campaign.state["trials"])
    trials = []
    for entry in letter.body["trials"]:
        trial, place = entry["trial"], entry["import"]
        if place == len(imports):
            imports.append(last := last + 1)
        number = trial["trial"] if place is None else imports[place]
        trials.append(with_was(campaign.spec, {**trial, "trial": number}))
    return trials


def with_told(campaign: Campaign, letters: Iterable[Letter]) -> Campaign:
    """The campaign as it will be once a run has taken the results among these messages."""
    for letter in letters:
        if letter.kind == TELL and letter.id not in campaign.state["letters"]:
            campaign = campaign.after(results_update(campaign, trials_in(campaign, letter)))
    return campaign


def results_update(campaign: Campaign, arrived: list[Trial]) -> Update:
    """The update for trials that have finished, or that a person has corrected or withdrawn."""
    if not arrived:
        return {}
    statuses = {trial["trial"]: trial["status"] for trial in arrived}
    latest = [number for number in campaign.state["latest"] if number not in statuses]
    latest += [n for n, status in statuses.items() if status not in ("withdrawn", "pending")]
    update: Update = {"trials": arrived, "latest": latest[-LATEST:]}
    known = len(campaign.state["trials"])
    if any(n <= known and campaign.trial(n)["status"] != "pending" for n in statuses):
        update |= {"summary": Summary(text="", covers=0), "analysis": [], "asked": None}
    return update | {"failures": [n for n, status in statuses.items() if status == "failed"]}


def _imports(campaign: Campaign) -> list[int]:
    return [trial["trial"] for trial in campaign.state["trials"] if trial["source"] == "imported"]


def _matched_now(campaign: Campaign, body: dict[str, Any]) -> list[Trial]:
    """A message of version 1 holds the rows themselves."""
    matcher = Matcher(campaign, body["source"])
    try:
        matcher.match([Row(**row) for row in body["rows"]])
    except InputError as error:
        logger.warning("The results that were told are ignored. %s", error)
        return []
    return [trial for _, trial in sorted(matcher.changed.items())]

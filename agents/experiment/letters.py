"""Write to a campaign from outside its run: `steer`, and `tell` while it is running.

Each checks what it can at once, so that a mistake is refused here and not in a log somewhere else.
It then posts a letter to the inbox, and steering.py takes it from there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...tools.errors import InputError
from ...tools.experiments import Row, Spec, load_spec
from ...tools.search import Params
from .campaign import Campaign
from .folder import PathLike, as_folder, load_campaign
from .inbox import post
from .labs.matching import Matcher, Told
from .steering import STEER, TELL
from .watching import spec_file
from .wording.phrases import one_line

MAX_STEERING = 2000  # characters


def steer(dir: PathLike, text: str = "", params: Mapping[str, Any] | None = None) -> None:
    """Say something to a campaign's model, or give settings to try next, or both.

    A running campaign takes it at its next decision, and a stopped one at its next run. Parameters
    that `params` leaves out keep their values from the best trial so far.
    """
    if not isinstance(text, str | None) or not isinstance(params, Mapping | None):
        raise InputError("steer takes a sentence as text, and settings as a dict in params.")
    text = one_line(text or "")
    if not text and not params:
        raise InputError("There is nothing to steer with. Give a sentence, settings or both.")
    if len(text) > MAX_STEERING:
        raise InputError(
            f"Steering holds at most {MAX_STEERING:,} characters, and this has {len(text):,}. "
            "Shorten it, or put it in the spec's notes."
        )
    campaign = load_campaign(dir)
    settings = whole_settings(campaign, params) if params else None
    post(as_folder(dir), STEER, {"text": text, "params": settings})


def tell_running(
    campaign: Campaign, folder: Path, spec: Spec, rows: Sequence[Row], source: str
) -> Told:
    """Hand rows of results to the run that holds the folder."""
    if spec.parameters.keys() != campaign.spec.parameters.keys() or (
        spec.metrics.keys() != campaign.spec.metrics.keys()
    ):
        raise InputError(
            f"{spec.source}: the campaign in {folder} is running with other parameters or "
            "metrics. Check the folder, or stop the run first."
        )
    matcher = Matcher(campaign, source)
    matcher.match(rows)
    for trial in campaign.pending if not spec.manual else ():
        if trial["trial"] in matcher.changed:
            raise InputError(
                f"{source}: trial {trial['trial']} is running now. Wait for it to end, or stop "
                "the run first."
            )
    if matcher.changed:
        post(folder, TELL, {"source": source, "rows": [asdict(row) for row in rows]})
        matcher.told.notes.append(
            "The campaign is running, and takes these rows at its next decision. Earlier data "
            "gets its trial numbers then."
        )
    return matcher.told


def whole_settings(campaign: Campaign, params: Mapping[str, Any]) -> Params:
    """Settings that the spec allows, with those left out taken from the best trial."""
    space = _latest_spec(campaign).space
    if not space.parameters:
        raise InputError("This campaign has no parameters to set. Steer it with a sentence.")
    best = space.backfill(campaign.winner["params"]) if campaign.winner else {}
    try:
        return space.clean({**best, **params})
    except InputError as error:
        raise InputError(f"Those settings cannot be tried: {error}.") from None


def _latest_spec(campaign: Campaign) -> Spec:
    """The spec as its file has it now, since a person may just have widened a bound."""
    if path := spec_file(campaign.spec):
        with suppress(InputError):
            return load_spec(path)
    return campaign.spec

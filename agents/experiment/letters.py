"""Write to a campaign from outside its run: `steer`, and `tell` while it is running.

Each checks what it can at once, so that a mistake is refused here and not in a log somewhere else.
It then posts a letter to the inbox, and steering.py takes it from there.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ...engine import ThreadBusyError
from ...tools.errors import InputError
from ...tools.experiments import Row, Spec, load_spec
from ...tools.search import Params
from .campaign import Campaign
from .driver import CampaignRun
from .folder import PathLike, as_folder, find_campaign, held, load_campaign
from .inbox import STEER, TELL, peek, post
from .labs.bench import Bench
from .labs.liveness import liveness_of
from .labs.matching import Matcher, Told
from .state import Trial
from .telling import post_trials, with_told
from .watching import spec_file
from .wording.phrases import one_line

MAX_STEERING = 2000  # characters
TELL_PATIENCE = 600  # seconds that one `tell` waits for others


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


def tell_rows(
    spec: Spec, folder: Path, seed: int | None, rows: Sequence[Row], file: Path | None
) -> Told:
    """Record rows of results, or hand them to the run that holds the folder."""
    # Each `tell` must match its rows against all that those before it have accepted.
    with held(folder, "teller", TELL_PATIENCE), ExitStack() as stack:
        try:
            run = stack.enter_context(CampaignRun(spec, folder, seed))
        except ThreadBusyError:
            if (running := find_campaign(folder)) is None:  # it has only just begun
                raise
            return _tell_running(running, spec, folder, rows, file)
        run.opening()  # it refuses a wrong seed, before anything is posted
        told = _match_and_post(with_told(run.campaign, peek(folder)), folder, rows, file)
        if any(letter.kind == TELL for letter in peek(folder)):
            run.advance(Bench())
        return told


def _tell_running(
    campaign: Campaign, spec: Spec, folder: Path, rows: Sequence[Row], file: Path | None
) -> Told:
    if spec.parameters.keys() != campaign.spec.parameters.keys() or (
        spec.metrics.keys() != campaign.spec.metrics.keys()
    ):
        raise InputError(
            f"{spec.source}: the campaign in {folder} is running with other parameters or "
            "metrics. Check the folder, or stop the run first."
        )
    runs_trials = liveness_of(folder).alive or (spec.experiment and not spec.manual)
    told = _match_and_post(campaign, folder, rows, file, campaign.pending if runs_trials else [])
    if told.imported:
        told.notes.append("The campaign is running, so earlier data may yet get other numbers.")
    return told


def _match_and_post(
    campaign: Campaign,
    folder: Path,
    rows: Sequence[Row],
    file: Path | None,
    running: Sequence[Trial] = (),
) -> Told:
    source = file.name if file else "results"
    matcher = Matcher(campaign, source, file and _file_id(file, folder))
    matcher.match(rows)
    if busy := [trial["trial"] for trial in running if trial["trial"] in matcher.changed]:
        raise InputError(
            f"{source}: trial {busy[0]} is running now. Wait for it to end, or stop the run first."
        )
    if matcher.changed:
        post_trials(folder, campaign, source, [t for _, t in sorted(matcher.changed.items())])
    return matcher.told


def _file_id(file: Path, folder: Path) -> str:
    """A digest of the way from the campaign to a file, which holds if the two move together."""
    path = file.resolve()
    with suppress(ValueError):  # on Windows, there is no way to another drive
        path = Path(os.path.relpath(path, folder.resolve()))
    return hashlib.sha256(os.fsencode(path.as_posix())).hexdigest()[:16]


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

"""`ask` and `tell`: the runs of a campaign whose trials a person carries out."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ...engine import ThreadBusyError
from ...tools.errors import InputError
from ...tools.experiments import Row, Spec
from ..campaign.folder import held, stored_state
from ..campaign.inbox import TELL, peek
from ..campaign.labs.run_files import liveness_of
from ..campaign.news import post_trials, with_told
from ..campaign.run import CampaignRun, opened
from ..campaign.state import Trial
from ..campaign.told_rows import Matcher, Told
from .planning.notes import Notes
from .run import PARAMETERS, advance
from .session import Bench, Session
from .view import Campaign

TELL_PATIENCE = 600  # seconds that one `tell` waits for others


def hand_out(run: CampaignRun[Campaign], session: Session, wanted: int) -> list[Trial]:
    """Plan a batch, which stays pending until it is told."""
    session.lab = bench = Bench(wanted, run.campaign.state["handed_out"])
    batch = [trial.copy() for trial in bench.batch(advance(run, session))]
    if again := [trial for trial in batch if trial.pop("ask_again", False)]:
        session.lab = Bench()
        run.invoke({"trials": again}, session)  # so that the next `ask` leaves them
    return batch


def settle(run: CampaignRun[Campaign]) -> None:
    """Take in the spec and the inbox, and plan nothing."""
    model_name = run.campaign.state["model"]  # so that the caps on its tokens go on holding
    advance(run, Session(**run.session_fields(), notes=Notes(run.spec), model_name=model_name))


def tell_rows(
    spec: Spec, folder: Path, seed: int | None, rows: Sequence[Row], file: Path | None
) -> Told:
    """Record rows of results, or hand them to the run that holds the folder."""
    # Each `tell` must match its rows against all that those before it have accepted.
    with held(folder, "teller", TELL_PATIENCE), ExitStack() as stack:
        waiting = peek(folder)  # first, since a message is deleted only once the journal has it
        try:
            run = stack.enter_context(CampaignRun(PARAMETERS, spec, folder, seed))
        except ThreadBusyError:
            if (state := stored_state(folder)) is None:  # it has only just begun
                raise
            running = with_told(opened(lambda spec: PARAMETERS, state, str(folder)), waiting)
            return _tell_running(running, spec, folder, rows, file)
        run.opening(None)  # it refuses a wrong seed, before anything is posted
        told = _match_and_post(with_told(run.campaign, waiting), folder, rows, file)
        if any(message.kind == TELL for message in peek(folder)):
            settle(run)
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
    matcher = Matcher(campaign, source, _file_id(file, folder) if file else None)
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

"""`steploop ask`, `tell` and `steer`: what a person takes from a campaign, and gives to it."""

import os
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ....tools.errors import InputError
from ....tools.experiments import Spec, load_spec
from ....tools.tables import format_csv
from ....tools.tables.workbook import format_workbook, import_openpyxl
from ... import api
from ...campaign.budget import STOP_REASONS
from ...campaign.folder import write_whole
from ...campaign.phrases import assignments
from ...campaign.state import Trial
from ...campaign.view import BaseCampaign
from .campaigns import explained, folder_for, print_outcome, read_assignments
from .models import model_from
from .terminal import print_csv, print_json, say

MAX_NOTES = 20


def ask(args: Namespace) -> None:
    folder, spec = folder_for(args), load_spec(args.spec)
    if args.output:
        _check_output(args.output)
    say(f"Campaign folder: {folder}")
    if args.pending:
        stored = api.under_saved_spec(folder)  # an edit that it refuses must not head the columns
        spec, batch = stored.spec, stored.pending
    else:
        options = {"trials": args.trials, "confirm": args.confirm, "progress": say}
        with explained(folder):
            batch = api.ask(spec, folder, args.n, model_from(args), args.seed, **options)
    columns, rows = ["trial", *spec.headings.values()], [_row(spec, trial) for trial in batch]
    if args.output:
        _write_batch(args.output, columns, rows)
    if args.json:
        print_json(batch)
    elif not args.output:
        print_csv(format_csv(columns, rows))
    campaign = api.load_campaign(folder)
    if not args.pending and len(batch) < args.n:
        say(f"Planned {len(batch)} of {args.n}, as {_why_no_more(campaign)}.")
    if not args.pending and (again := [trial for trial in batch if "accident" in trial]):
        for name in (name for name, each in spec.space.parameters.items() if each.per_batch):
            say(f"This batch keeps the {name} of trial {again[0]['trial']}, which is run again.")
    if earlier := len(campaign.pending) - len(batch):
        say(f"Earlier trials that still wait for results: {earlier}. --pending lists them.")


def _row(spec: Spec, trial: Trial) -> dict[str, Any]:
    """A trial's number and what is known of it beforehand, by heading."""
    formulas = {name: each.formula for name, each in spec.metrics.items() if each.formula}
    known = {name: spec.space.formula(text)(trial["params"]) for name, text in formulas.items()}
    cells = {spec.headings[name]: value for name, value in (trial["params"] | known).items()}
    return {"trial": trial["trial"], **cells}


def _check_output(path: Path) -> None:
    """Find out before any trial is planned whether the batch can be written."""
    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise InputError(f"{path}: its name must end in .xlsx or .csv.")
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and may hold results. Name another file.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}. Create it, or name another.")
    if path.suffix.lower() == ".xlsx":
        import_openpyxl()


def _write_batch(path: Path, columns: list[str], rows: list[dict[str, Any]]) -> None:
    if path.suffix.lower() == ".xlsx":
        data = format_workbook(columns, rows)
    else:
        text = format_csv(columns, rows)
        data = text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark
    try:
        write_whole(path, data)
    except OSError:
        say("The trials are planned and saved: --pending writes them again.")
        raise
    say(f"Wrote {path}.")


def _why_no_more(campaign: BaseCampaign) -> str:
    if not (reason := campaign.state["stop_reason"]):
        return "no other untried settings share this batch's `per_batch` values"
    return STOP_REASONS[reason] + (". A larger --trials extends it" if reason == "trials" else "")


def tell(args: Namespace) -> None:
    folder = folder_for(args)
    say(f"Campaign folder: {folder}")
    told = api.tell(args.spec, args.file, folder, args.seed, encoding=args.encoding)
    for note in told.notes[:MAX_NOTES]:
        say(note)
    if args.json:
        print_json(asdict(told))
        return
    counts = {
        "answered": len(told.answered),
        "imported as earlier data": len(told.imported),
        "corrected": len(told.corrected),
        "withdrawn": len(told.withdrawn),
        "to be run again": len(told.retried),
        "already known": told.known,
        "skipped as pending": told.skipped,
    }
    print(f"Rows: {', '.join(f'{n} {what}' for what, n in counts.items() if n) or 'none'}.")
    if campaign := api.find_campaign(folder):
        print(f"Trials that wait for results: {len(campaign.pending)}.\n")
        print_outcome(campaign)


def steer(args: Namespace) -> None:
    campaign = api.load_campaign(args.dir)
    typed = ";".join(args.settings)
    params = api.whole_settings(campaign, read_assignments(typed)) if typed else None
    api.steer(args.dir, " ".join(args.text), params)
    if params:  # they have been rounded to their steps, and filled in from the best trial
        say(f"To be tried: {assignments(params)}.")
    state = campaign.state
    say("The campaign takes this at its next decision or, if it is not running, its next run.")
    if args.text and not state["model"]:
        say("Only a model reads a sentence, and this campaign has had none.")
        say("To run settings, give them with --try. To ban some, edit the spec.")
    if state["stop_reason"] == "trials":
        say("Its trial budget is spent, so that run needs a larger --trials.")

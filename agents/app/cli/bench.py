"""`steploop ask` and `steploop tell`."""

import argparse
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....tools.errors import InputError
from .campaigns import (
    add_campaign_flags,
    add_folder_flags,
    explained,
    folder_for,
    print_csv,
    print_outcome,
)
from .common import (
    Commands,
    add_command,
    add_json_flag,
    model_from,
    positive_int,
    print_json,
    say,
    user_path,
)

if TYPE_CHECKING:
    from ....tools.experiments import Spec
    from ...campaign.state import Trial
    from ...campaign.view import BaseCampaign

MAX_NOTES = 20


def register(commands: Commands) -> None:
    summary = "Write the next trials as CSV or .xlsx, for a person to run."
    parser = add_command(commands, "ask", ask, summary, "steploop ask spec.toml -n 8 > batch.csv")
    parser.add_argument("spec", metavar="SPEC", help="the experiment's TOML file")
    parser.add_argument("-n", type=positive_int, default=1, help="how many; default: 1")
    parser.add_argument(
        "--pending", action="store_true", help="plan nothing, and write the waiting trials again"
    )
    where = "write a new .xlsx or .csv file; default: CSV on stdout"
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help=where)
    add_campaign_flags(parser)

    summary = "Record results, corrections or earlier data from CSV or .xlsx."
    parser = add_command(commands, "tell", tell, summary, "steploop tell spec.toml batch.csv")
    parser.add_argument("spec", metavar="SPEC", help="the experiment's TOML file")
    parser.add_argument("file", metavar="FILE", help="the results")
    add_folder_flags(parser)
    add_json_flag(parser)


def ask(args: argparse.Namespace) -> None:
    from ....tools.experiments import load_spec
    from ... import api

    folder, spec = folder_for(args), load_spec(args.spec)
    if args.output:
        _check_output(args.output)
    say(f"Campaign folder: {folder}")
    if args.pending:
        batch = api.load_campaign(folder).pending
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
        print_csv(columns, rows)
    campaign = api.load_campaign(folder)
    if not args.pending and len(batch) < args.n:
        say(f"Planned {len(batch)} of {args.n}, as {_why_no_more(campaign)}.")
    if not args.pending and (again := [trial for trial in batch if "accident" in trial]):
        for name in (name for name, each in spec.space.parameters.items() if each.per_batch):
            say(f"This batch keeps the {name} of trial {again[0]['trial']}, which is run again.")
    if earlier := len(campaign.pending) - len(batch):
        say(f"Earlier trials that still wait for results: {earlier}. --pending lists them.")


def tell(args: argparse.Namespace) -> None:
    from ... import api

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


def _row(spec: "Spec", trial: "Trial") -> dict[str, Any]:
    """A trial's number and what is known of it beforehand, by heading."""
    formulas = {name: each.formula for name, each in spec.metrics.items() if each.formula}
    known = {name: spec.space.formula(text)(trial["params"]) for name, text in formulas.items()}
    cells = {spec.headings[name]: value for name, value in (trial["params"] | known).items()}
    return {"trial": trial["trial"], **cells}


def _check_output(path: Path) -> None:
    """Find out before any trial is planned whether the batch can be written."""
    from ....tools.tables.workbook import import_openpyxl

    if path.suffix.lower() not in (".xlsx", ".csv"):
        raise InputError(f"{path}: its name must end in .xlsx or .csv.")
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and may hold results. Name another file.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no folder {path.parent}. Create it, or name another.")
    if path.suffix.lower() == ".xlsx":
        import_openpyxl()


def _write_batch(path: Path, columns: list[str], rows: list[dict[str, Any]]) -> None:
    from ....tools.tables import format_csv
    from ....tools.tables.workbook import format_workbook
    from ...campaign.folder import write_whole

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


def _why_no_more(campaign: "BaseCampaign") -> str:
    from ...campaign.budget import STOP_REASONS

    if not (reason := campaign.state["stop_reason"]):
        return "no other untried settings share this batch's `per_batch` values"
    return STOP_REASONS[reason] + (". A larger --trials extends it" if reason == "trials" else "")

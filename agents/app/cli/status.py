"""`steploop status` and `steploop trials`. They only read, so a running campaign is safe."""

import argparse
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ...layout import columns
from .campaigns import add_folder_argument, print_csv, print_outcome
from .common import Commands, add_command, add_json_flag, print_json, printable

if TYPE_CHECKING:
    from ...campaign.view import BaseCampaign


def register(commands: Commands) -> None:
    summary = "Show how a campaign stands."
    parser = add_command(commands, "status", status, summary, "steploop status steploop-demo")
    add_folder_argument(parser)
    add_json_flag(parser)

    summary = "List a campaign's trials, with who proposed each and why."
    example = "steploop trials steploop-demo --csv > trials.csv"
    parser = add_command(commands, "trials", trials, summary, example)
    add_folder_argument(parser)
    formats = parser.add_mutually_exclusive_group()
    add_json_flag(formats)
    formats.add_argument("--csv", action="store_true", help="print CSV")


def status(args: argparse.Namespace) -> None:
    from ...api import result_of, under_saved_spec
    from ...campaign.labs.run_files import describe_run, liveness_of

    campaign = under_saved_spec(args.dir)
    ended = bool(campaign.state["conclusion"])
    if args.json:
        run = liveness_of(args.dir)
        is_over = ended and not run.alive and not run.resume
        print_json(result_of(campaign).to_dict() | ({} if is_over else {"run": asdict(run)}))
        return
    counts = Counter(trial["status"] for trial in campaign.trials)
    tally = ", ".join(f"{count} {word}" for word, count in counts.items()) or "no trials yet"
    spent = f"{len(campaign.budgeted)} of {campaign.spec.budget.trials}"
    standing = "Ended" if ended else "Not ended"
    print(printable(f"{campaign.spec.objective}\n{standing}: {tally}; budget used: {spent}."))
    print(printable("\n".join(describe_run(args.dir, ended, campaign.spec.manual))), end="\n\n")
    print_outcome(campaign)


def trials(args: argparse.Namespace) -> None:
    from ...api import kind_of, load_campaign
    from ...campaign.table import trial_table

    campaign = load_campaign(args.dir)
    if args.json:
        print_json(campaign.trials)
        return
    names, rows = trial_table(campaign, kind_of(campaign.spec).trial_fields, whole=args.csv)
    headings = {name: campaign.spec.headings.get(name, name) for name in names}
    rows = [{headings[name]: row[name] for name in names if name in row} for row in rows]
    if args.csv:
        print_csv(list(headings.values()), rows)
    else:
        _print_table(campaign, list(headings.values()), rows)


def _print_table(campaign: "BaseCampaign", names: list[str], rows: list[dict[str, Any]]) -> None:
    from ...campaign.phrases import shorten

    table = [[*names, "why"]]
    for trial, row in zip(campaign.trials, rows, strict=True):
        cells = [f"{v:.8g}" if isinstance(v := row.get(n, ""), float) else str(v) for n in names]
        why = trial.get("error") or trial.get("note") or trial["reason"]
        table.append([shorten(cell, 70) for cell in (*cells, why)])
    print(printable("\n".join(columns(table))))

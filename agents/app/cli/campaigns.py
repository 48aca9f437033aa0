"""What the campaign commands share: their flags, the default folder, and the printed outcome."""

import argparse
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....tools.errors import InputError
from .common import positive_int, printable, say, user_path
from .layout import columns

if TYPE_CHECKING:
    from ...experiment import Campaign
    from ...experiment.code.campaign import CodeCampaign

MAX_FRONT_LINES = 20


def add_folder_flags(parser: argparse.ArgumentParser) -> None:
    where = "the campaign's folder; default: steploop-NAME"
    parser.add_argument("--dir", type=user_path, metavar="D", help=where)
    parser.add_argument("--seed", type=int, metavar="N", help="a new campaign's seed; default: 0")


def add_campaign_flags(parser: argparse.ArgumentParser) -> None:
    add_folder_flags(parser)
    parser.add_argument(
        "--trials", type=positive_int, metavar="N", help="the budget; a larger one extends"
    )
    parser.add_argument(
        "--confirm", type=int, metavar="N", help="end with N replicates of the best trial"
    )


def folder_for(args: argparse.Namespace) -> Path:
    """The folder of a command that takes a spec. A folder or a table in its place is refused."""
    spec = Path(args.spec)
    if os.path.isdir(spec):
        raise InputError(f"{spec} is a folder. Give the spec's file, and the folder with --dir.")
    if spec.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise InputError(
            f"{spec} is a table. Give the spec first, or draft one with `steploop init --from`."
        )
    return args.dir or _default_folder(spec)


def campaign_path(text: str) -> Path:
    """What a reading command is given. A spec stands for its default folder."""
    path = user_path(text)
    return _default_folder(path) if path.suffix.lower() == ".toml" and path.is_file() else path


def _default_folder(spec: Path) -> Path:
    """It lies beside the spec, so that it is the same from any working directory."""
    return spec.with_name(f"steploop-{spec.stem}")


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """When a campaign is cut short, say what it has found and how to go on."""
    from ....engine.llm import ModelError
    from ...experiment.folder import find_campaign
    from ...experiment.wording.conclusion import describe
    from ...experiment.wording.phrases import plural

    try:
        yield
    except (KeyboardInterrupt, ModelError):
        if campaign := find_campaign(folder):
            best = f" Best so far: {describe(campaign.best)}." if campaign.best else ""
            say(f"Stopped with {plural(len(campaign.finished), 'trial')} saved in {folder}.{best}")
            say("Run the same command again to resume.")
        raise


def print_csv(names: list[str], rows: list[dict[str, Any]]) -> None:
    """UTF-8 whatever the locale. A file gets the mark that Excel needs to show more than ASCII."""
    from ....tools.tables import format_csv

    text = format_csv(names, rows)
    if sys.stdout.isatty() or not isinstance(sys.stdout, io.TextIOWrapper):
        print(printable(text), end="")
        return
    marked = not text.isascii() and _stdout_is_empty_file()
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stdout.write("\ufeff" * marked + text)


def _stdout_is_empty_file() -> bool:
    try:
        status = os.fstat(sys.stdout.fileno())
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == 0


def print_outcome(campaign: "Campaign") -> None:
    from ...experiment.code.campaign import CodeCampaign
    from ...experiment.wording.conclusion import describe, verdict

    if isinstance(campaign, CodeCampaign):
        _print_code_outcome(campaign)
        return
    lines = campaign.state["conclusion"].splitlines() or verdict(campaign)
    front = sorted(campaign.front, key=campaign.score, reverse=True)
    if front:
        lines += ["", "Pareto front:", *(f"  {describe(t)}" for t in front[:MAX_FRONT_LINES])]
    if len(front) > MAX_FRONT_LINES:
        lines.append(f"  and {len(front) - MAX_FRONT_LINES} more, which --json lists")
    lines += ["", *_sources(campaign), *_planner(campaign)]
    experiment = campaign.spec.experiment
    unconfirmed = campaign.state["conclusion"] and campaign.best and not campaign.replicates
    advised = "--confirm" in campaign.state["conclusion"]
    if unconfirmed and not advised and not (experiment and experiment.kind == "table"):
        again = "ask with -n 3" if campaign.spec.manual else "run again with"
        lines.append(f"If results are noisy, {again} --confirm 3 to repeat the best trial.")
    print(printable("\n".join(lines)))


def _print_code_outcome(campaign: "CodeCampaign") -> None:
    from ...experiment.code.conclusion import standing

    lines = campaign.state["conclusion"].splitlines() or standing(campaign)
    lines += ["", *_planner(campaign)]
    if len(campaign.kept) > 1:
        lines.append("`steploop diff` shows the best version, and `steploop apply` takes it.")
    print(printable("\n".join(lines)))


def _sources(campaign: "Campaign") -> list[str]:
    from ...experiment.result import sources
    from ...experiment.wording.phrases import number

    rows = [["proposed by", "trials", "failed", "best", "median"]]
    for source, record in sources(campaign).items():
        values = (record["best"], record["median"])
        shown = ["" if value is None else number(value, campaign.spread) for value in values]
        rows.append([source, str(record["trials"]), str(record["failed"]), *shown])
    return [*columns(rows), ""] if len(rows) > 1 else []


def _planner(campaign: "Campaign") -> list[str]:
    state, usage = campaign.state, campaign.state["usage"]
    lines = [f"Planner: the model {state['model']}" if state["model"] else "Planner: built-in"]
    if usage["calls"]:
        notes = [step.get("note", "").partition(":")[0] for step in state["steps"]]
        estimated = " (estimated)" if usage["estimated"] else ""
        cost = "" if campaign.cost is None else f", costing {campaign.cost:.4g}"
        lines.append(
            f"Model calls: {usage['calls']:,}, with {campaign.tokens:,} tokens{estimated}{cost}."
        )
        if not campaign.spec.code:
            reasked, replaced = notes.count("re-asked"), notes.count("replaced")
            lines[-1] += f" Replies re-asked: {reasked}; replaced: {replaced}."
    return lines

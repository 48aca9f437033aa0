"""What the campaign commands share: their flags, the default folder, and the printed outcome."""

import argparse
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import TextWrapper
from typing import TYPE_CHECKING, Any

from ....tools.errors import InputError
from .common import (
    add_json_flag,
    add_model_flags,
    positive_int,
    printable,
    say,
    user_path,
    width_of,
)

if TYPE_CHECKING:
    from ...campaign.view import BaseCampaign


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    """For a command that only needs a campaign, and no spec."""
    where = "the campaign's folder, or its spec if the folder is the default one"
    parser.add_argument("dir", type=campaign_path, metavar="D", help=where)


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
    add_json_flag(parser)
    add_model_flags(parser)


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
    from ...api import find_campaign
    from ...campaign.phrases import describe, plural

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


def print_outcome(campaign: "BaseCampaign") -> None:
    from ...api import kind_of

    kind, state, usage = kind_of(campaign.spec), campaign.state, campaign.state["usage"]
    lines = state["conclusion"].splitlines() or kind.standing(campaign)
    if sys.stdout.isatty():  # which would break a line in the middle of a word or a number
        wrapper = TextWrapper(width_of(sys.stdout), subsequent_indent="  ", break_on_hyphens=False)
        wrapper.break_long_words = False
        lines = list(map(wrapper.fill, lines))
    lines += kind.details(campaign)
    lines.append(f"Planner: the model {state['model']}" if state["model"] else "Planner: built-in")
    if usage["calls"]:
        estimated = " (estimated)" if usage["estimated"] else ""
        cost = "" if campaign.cost is None else f", costing {campaign.cost:.4g}"
        lines.append(
            f"Model calls: {usage['calls']:,}, with {campaign.tokens:,} tokens{estimated}{cost}."
        )
    print(printable("\n".join(lines)))

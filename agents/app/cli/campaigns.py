"""What the campaign commands share: their folder, the printed outcome, and typed settings."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from textwrap import TextWrapper
from typing import Any

from ....engine.llm import ModelError
from ....tools.errors import InputError
from ...api import find_campaign, kind_of
from ...campaign.phrases import describe, plural
from ...campaign.view import BaseCampaign
from .arguments import TABLE_SUFFIXES, default_folder
from .terminal import say, show, width_of


def folder_for(args: Namespace) -> Path:
    """The folder of a command that takes a spec. A folder or a table in its place is refused."""
    spec = Path(args.spec)
    if os.path.isdir(spec):
        raise InputError(f"{spec} is a folder. Give the spec's file, and the folder with --dir.")
    if spec.suffix.lower() in TABLE_SUFFIXES:
        raise InputError(
            f"{spec} is a table. Give the spec first, or draft one with `steploop init --from`."
        )
    return args.dir or default_folder(spec)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """When a campaign is cut short, say what it has found and how to go on."""
    try:
        yield
    except (KeyboardInterrupt, ModelError):
        if campaign := find_campaign(folder):
            best = f" Best so far: {describe(campaign.best)}." if campaign.best else ""
            say(f"Stopped with {plural(len(campaign.finished), 'trial')} saved in {folder}.{best}")
            say("Run the same command again to resume.")
        raise


def print_outcome(campaign: BaseCampaign) -> None:
    kind, state, usage = kind_of(campaign.spec), campaign.state, campaign.state["usage"]
    lines = kind.findings(campaign)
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
    show("\n".join(lines))


def read_assignments(line: str) -> dict[str, Any]:
    """Settings as a person types them: "a=1; b=2"."""
    settings = {}
    # A comma may also belong to a level, as in "1,4-dioxane", so it parts only before NAME=.
    for pair in re.split(r"[;,](?=[^;,=]+=)", line.strip(" ;\r\n")):
        name, _, value = map(str.strip, pair.partition("="))
        if name in settings:
            raise InputError(f"{name} is given twice. Give one trial's settings at a time.")
        settings[name] = value
    return settings

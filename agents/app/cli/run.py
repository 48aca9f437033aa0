"""`steploop demo` and `steploop run`."""

import argparse
import errno
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....tools.errors import InputError
from .campaigns import add_campaign_flags, explained, folder_for, print_outcome
from .common import Commands, add_command, discard, model_from, positive_int, print_json, say
from .report import write_report

if TYPE_CHECKING:
    from ...campaign.state import Trial

DEMO_SPEC = Path(__file__).parents[2] / "experiment" / "demo" / "spec.toml"


def register(commands: Commands) -> None:
    demo_parser = add_command(
        commands, "demo", demo, "Optimise a simulated synthesis.", "steploop demo --trials 30"
    )
    run_parser = add_command(
        commands, "run", run, "Run a campaign, or resume it.", "steploop run spec.toml --parallel 4"
    )
    run_parser.add_argument("spec", metavar="SPEC", help="the experiment's TOML file")
    for parser in (demo_parser, run_parser):
        add_campaign_flags(parser)
        parser.add_argument(
            "--parallel", type=positive_int, metavar="N", help="keep N trials running"
        )
        parser.add_argument(
            "--approve", action="store_true", help="accept, edit or reject each trial first"
        )
    run_parser.add_argument("--dask", metavar="ADDRESS", help="run trials on this Dask scheduler")
    demo_parser.set_defaults(spec=DEMO_SPEC, dask=None)


def demo(args: argparse.Namespace) -> int:
    args.dir = args.dir or _demo_folder(args.seed or 0)
    status = run(args)
    say(f"Report: {write_report(args.dir)}")
    return status


def run(args: argparse.Namespace) -> int:
    from ....tools.experiments import dask_executor, load_spec, make_runner
    from ....tools.experiments.programs import without_placeholder
    from ...api import load_campaign, optimize
    from ...campaign.labs.signals import orderly_shutdown
    from .progress_bar import progress_bar

    folder, spec, model = folder_for(args), load_spec(args.spec), model_from(args)
    make_runner(spec)  # so that a manual spec is refused before anything is announced
    say(f"Campaign folder: {folder}")
    if forgotten := ", ".join(without_placeholder(spec)):
        say(f"The command has no placeholder for {forgotten}. Add one, unless it reads stdin.")
    needs_approval = args.approve or (spec.code and not spec.code.unattended)
    cluster = dask_executor(args.dask) if args.dask else nullcontext()
    with orderly_shutdown(), explained(folder), cluster as executor, progress_bar() as progress:
        result = optimize(
            spec,
            model=model,
            dir=folder,
            seed=args.seed,
            trials=args.trials,
            confirm=args.confirm,
            parallel=args.parallel,
            executor=executor,
            approve=approve_in_terminal if needs_approval else None,
            progress=progress,
        )
    campaign = load_campaign(folder)
    with terminal_may_be_closed():
        if args.json:
            print_json(result.to_dict())
        else:
            print_outcome(campaign)
    if result.stop_reason == "failures" or (campaign.failed and not campaign.ok):
        say("steploop: every trial failed. Fix the experiment, then run again.")
        return 1
    return 0


@contextmanager
def terminal_may_be_closed() -> Iterator[None]:
    """A run that outlived its terminal has still succeeded, and `status` shows what it found."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        discard(sys.stdout)


def approve_in_terminal(trial: "Trial") -> bool | dict[str, Any]:
    from ...campaign.phrases import assignments

    if diff := trial.get("diff"):
        say(f"Trial {trial['trial']}: {trial['reason']}\n{diff}")
        question = "Run this code? [y]es or [n]o"
        unanswered = (
            "Nobody approved the edit. Answer on stdin, or set unattended = true in [code]."
        )
    else:
        note = f" ({trial['note']})" if "note" in trial else ""
        say(f"Trial {trial['trial']}: {assignments(trial['params'])}{note}")
        question = "Run it? [y]es, [n]o, or edit with NAME=VALUE; NAME=VALUE"
        unanswered = "--approve found no answer on stdin."
    while True:
        say(question)
        if not (line := sys.stdin.readline()):
            raise InputError(f"{unanswered} Run again to resume.")
        answer = line.strip().lower()
        if answer in ("y", "yes", "a", "accept"):
            return True
        if answer in ("n", "no", "r", "reject"):
            return False
        if "=" in line and not diff:
            return read_assignments(line)


def read_assignments(line: str) -> dict[str, Any]:
    """Settings as a person types them: "a=1; b=2"."""
    # A comma may also belong to a level, as in "1,4-dioxane", so it parts only before NAME=.
    pairs = (pair.partition("=") for pair in re.split(r"[;,](?=[^;,=]+=)", line.strip(" ;\r\n")))
    return {name.strip(): value.strip() for name, _, value in pairs}


def _demo_folder(seed: int) -> Path:
    """The folder of a demo that was cut short, or else a new one."""
    from ...api import find_campaign

    folders = (Path("steploop-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    while (folder := next(folders)).exists():
        campaign = find_campaign(folder)
        if campaign is None and folder.is_dir():
            break
        over = campaign and campaign.state["conclusion"] and campaign.state["stop_reason"]
        if campaign and campaign.state["seed"] == seed and over in ("", "model_error"):
            break
    return folder

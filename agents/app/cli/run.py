"""`steploop demo` and `steploop run`."""

import errno
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, suppress
from itertools import count
from pathlib import Path
from typing import Any, TextIO, cast

from ....tools.errors import InputError
from ....tools.experiments import dask_executor, load_spec, make_runner
from ....tools.experiments.programs import without_placeholder
from ...api import find_campaign, load_campaign, optimize
from ...campaign.labs.signals import orderly_shutdown
from ...campaign.phrases import assignments, duration
from ...campaign.progress import Progress, ProgressLine
from ...campaign.state import Trial
from ...layout import cut
from .campaigns import explained, folder_for, print_outcome, read_assignments
from .models import model_from
from .terminal import discard, print_json, printable, say, width_of

BAR_CELLS = 20


def demo(args: Namespace) -> int:
    from ..report.page import write_report  # which `run` need not load

    args.dir = args.dir or _demo_folder(args.seed or 0)
    status = run(args)
    say(f"Report: {write_report(args.dir)}")
    return status


def _demo_folder(seed: int) -> Path:
    """The folder of a demo that was cut short, or else a new one."""
    folders = (Path("steploop-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    while (folder := next(folders)).exists():
        campaign = find_campaign(folder)
        if campaign is None and folder.is_dir():
            break
        over = campaign and campaign.state["conclusion"] and campaign.state["stop_reason"]
        if campaign and campaign.state["seed"] == seed and over in ("", "model_error"):
            break
    return folder


def run(args: Namespace) -> int:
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


def approve_in_terminal(trial: Trial) -> bool | dict[str, Any]:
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


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A function for `optimize` to report to. A file or a pipe gets whole lines, and no bar."""
    if not sys.stderr.isatty():
        yield say
        return
    bar = ProgressBar(sys.stderr)
    with redirect_stderr(cast(TextIO, bar)):
        try:
            yield bar.report
        finally:
            bar.draw("")


class ProgressBar:
    """A bar with the time left, kept below the lines of progress.

    It stands in for stderr, so that a warning or a question first wipes the bar off its line.
    """

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._bar, self._shown = "", ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)

    def write(self, text: str) -> int:
        self.draw("")
        return self._terminal.write(text)

    def report(self, line: str) -> None:
        if isinstance(line, ProgressLine):
            self._bar, shown = self._bar_for(line), cut(line.news, width_of(self._terminal))
            line = shown if len(shown) > line.essential else line.news
        say(line)
        self.draw(cut(printable(self._bar), width_of(self._terminal)))

    def draw(self, text: str) -> None:
        """Put this text in the place of the bar."""
        if text or self._shown:
            with suppress(OSError):
                blank = " " * len(self._shown)
                print(f"\r{blank}\r{text}", end="", file=self._terminal, flush=True)
        self._shown = text

    def _bar_for(self, line: ProgressLine) -> str:
        full, empty = "█░" if self._terminal.encoding.lower() == "utf-8" else "#-"
        bar = (full * (BAR_CELLS * line.done // line.total)).ljust(BAR_CELLS, empty)[:BAR_CELLS]
        left = [f"about {duration(max(line.seconds_left, 1))} left"] if line.seconds_left else []
        return " | ".join([f"{bar} {line.done}/{line.total}", *left, *line.standing])

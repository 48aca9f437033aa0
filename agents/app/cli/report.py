"""`steploop report` and `steploop history`. They only read, so a running thread is safe."""

import argparse
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ....tools.errors import InputError
from ...layout import columns, cut
from .campaigns import campaign_path
from .common import Commands, add_command, add_json_flag, print_json, printable, say, user_path

if TYPE_CHECKING:
    from ....engine import JournalReader

_PAGE_START = b"<!doctype html>"


def register(commands: Commands) -> None:
    summary = "Write a campaign or any thread as one HTML page."
    parser = add_command(commands, "report", report, summary, "steploop report steploop-demo")
    _add_thread_arguments(parser)
    where = "default: report.html in a campaign's folder, or else report-THREAD.html"
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help=where)
    add_json_flag(parser)

    summary = "List a thread's steps, or show its state after one."
    example = "steploop history steploop-demo --step 12"
    parser = add_command(commands, "history", history, summary, example)
    _add_thread_arguments(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--step", type=int, metavar="N", help="show the state after step N")
    anywhich = "show the state at a checkpoint, even in a subgraph or on an old branch"
    which.add_argument("--checkpoint", type=int, metavar="ID", help=anywhich)
    add_json_flag(parser)


def _add_thread_arguments(parser: argparse.ArgumentParser) -> None:
    what = (
        "a campaign's folder or spec, a JsonFileSaver's folder or journal, a SqliteSaver's file, "
        "or a postgresql:// address"
    )
    parser.add_argument("source", type=_source, metavar="D", help=what)
    parser.add_argument("--thread", metavar="ID", help="which thread, where there are several")


def _source(text: str) -> Path | str:
    """A path, or else a connection string. That stays text, and is never printed."""
    is_address = re.search(r"://|\b(host|dbname|password|service)\s*=", text)
    return text if is_address and not os.path.exists(text) else campaign_path(text)


def report(args: argparse.Namespace) -> None:
    path = write_report(args.source, args.thread, args.output)
    if args.json:
        print_json({"path": str(path), "bytes": path.stat().st_size})
    else:
        print(printable(str(path)))


def write_report(
    source: Path | str, thread_id: str | None = None, path: Path | None = None
) -> Path:
    from ...campaign.folder import THREAD, write_whole
    from ..report.page import render
    from ..report.threads import holds_threads, open_thread

    thread = open_thread(source, thread_id)
    folder = None
    if isinstance(source, Path):
        folder = source if source.is_dir() else source.parent
    if path is None:
        name = "report" if thread.id == THREAD else f"report-{thread.file_name}"
        path = (folder or Path()) / f"{name}.html"
    if holds_threads(path) or _is_a_users_file(path):
        raise InputError(f"{path}: the report would replace saved data. Give -o another file.")
    page = render(thread, folder)
    try:
        write_whole(path, page.encode("utf-8"))
    except OSError as error:
        raise InputError(f"{error}. Give -o another file.") from None
    return path


def _is_a_users_file(path: Path) -> bool:
    """Whether the path holds something, such as a spec, that is no page by its name or content."""
    if path.suffix.lower() in (".html", ".htm") or not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return file.read(len(_PAGE_START)) not in (b"", _PAGE_START)


def history(args: argparse.Namespace) -> None:
    from ..report.threads import open_thread

    thread = open_thread(args.source, args.thread)
    if args.step is None and args.checkpoint is None:
        _list_steps(thread, args.json)
        return
    state = thread.state(_find_checkpoint(thread, args.step, args.checkpoint))
    if args.json:
        print_json(state)
        return
    for key, value in state.items():
        print(printable(f"{key}: {json.dumps(value, indent=2, ensure_ascii=False)}"))


def _list_steps(thread: "JournalReader", as_json: bool) -> None:
    from ...campaign.phrases import duration, one_line
    from ..report.threads import gist_of, remarks_on, standing

    steps = thread.steps()
    if as_json:
        print_json([vars(s) | {"changes": [c._asdict() for c in s.changes]} for s in steps])
        return
    rows = [["step", "checkpoint", "node", "time", "what changed"]]
    for step in steps:
        what = " ".join([*(f"[{remark}]" for remark in remarks_on(step)), gist_of(step)])
        time = duration(step.seconds) if step.node else ""
        cells = (str(step.step), str(step.checkpoint or ""), step.name, time, what)
        rows.append([one_line(cell) for cell in cells])
    lines = columns(rows)
    if sys.stdout.isatty():  # a pipe gets whole lines, for grep
        width = shutil.get_terminal_size().columns
        lines = [cut(line, width) for line in lines]
    print(printable("\n".join(lines)), flush=True)
    say(". ".join(standing(thread, steps)))


def _find_checkpoint(thread: "JournalReader", step: int | None, checkpoint: int | None) -> int:
    found = checkpoint if step is None else thread.checkpoint_after(step)
    if found is None or not thread.has_checkpoint(found):
        wanted = f"checkpoint {checkpoint}" if step is None else f"finished step {step}"
        raise InputError(f"Thread {thread.id!r} has no {wanted}. Leave the flag out to list them.")
    return found

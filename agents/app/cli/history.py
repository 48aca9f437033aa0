"""`steploop history`. It only reads, so a running thread is safe."""

import argparse
import json
import shutil
import sys
from typing import TYPE_CHECKING

from ....tools.errors import InputError
from ...layout import columns, cut
from .common import Commands, add_command, add_json_flag, print_json, printable, say
from .report import add_thread_arguments

if TYPE_CHECKING:
    from ....engine import JournalReader


def register(commands: Commands) -> None:
    summary = "List a thread's steps, or show its state after one."
    example = "steploop history steploop-demo --step 12"
    parser = add_command(commands, "history", history, summary, example)
    add_thread_arguments(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--step", type=int, metavar="N", help="show the state after step N")
    anywhere = "show the state at a checkpoint, even in a subgraph or on an old branch"
    where.add_argument("--checkpoint", type=int, metavar="ID", help=anywhere)
    add_json_flag(parser)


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

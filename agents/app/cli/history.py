"""`steploop report` and `steploop history`. They only read, so a running thread is safe."""

import json
import shutil
import sys
from argparse import Namespace

from ....engine import JournalReader
from ....tools.errors import InputError
from ...campaign.phrases import duration, one_line
from ...layout import columns, cut
from ..report.threads import gist_of, open_thread, remarks_on, standing
from .terminal import print_json, say, show


def report(args: Namespace) -> None:
    from ..report.page import write_report  # which `history` need not load

    path = write_report(args.source, args.thread, args.output)
    if args.json:
        print_json({"path": str(path), "bytes": path.stat().st_size})
    else:
        show(str(path))


def history(args: Namespace) -> None:
    thread = open_thread(args.source, args.thread)
    if args.step is None and args.checkpoint is None:
        _list_steps(thread, args.json)
        return
    state = thread.state(_find_checkpoint(thread, args.step, args.checkpoint))
    if args.json:
        print_json(state)
        return
    for key, value in state.items():
        show(f"{key}: {json.dumps(value, indent=2, ensure_ascii=False)}")


def _list_steps(thread: JournalReader, as_json: bool) -> None:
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
    show("\n".join(lines))
    say(". ".join(standing(thread, steps)))


def _find_checkpoint(thread: JournalReader, step: int | None, checkpoint: int | None) -> int:
    found = checkpoint if step is None else thread.checkpoint_after(step)
    if found is None or not thread.has_checkpoint(found):
        wanted = f"checkpoint {checkpoint}" if step is None else f"finished step {step}"
        raise InputError(f"Thread {thread.id!r} has no {wanted}. Leave the flag out to list them.")
    return found

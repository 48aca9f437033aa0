"""`steploop report`."""

import argparse
import os
import re
from pathlib import Path

from ....tools.errors import InputError
from .campaigns import campaign_path
from .common import Commands, add_command, add_json_flag, print_json, printable, user_path

_PAGE_START = b"<!doctype html>"


def register(commands: Commands) -> None:
    summary = "Write a campaign or any thread as one HTML page."
    parser = add_command(commands, "report", report, summary, "steploop report steploop-demo")
    add_thread_arguments(parser)
    where = "default: report.html in a campaign's folder, or else report-THREAD.html"
    parser.add_argument("-o", "--output", type=user_path, metavar="FILE", help=where)
    add_json_flag(parser)


def add_thread_arguments(parser: argparse.ArgumentParser) -> None:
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

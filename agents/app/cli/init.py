"""`steploop init`: write a first spec."""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from ....tools.errors import InputError
from ....tools.experiments.draft import draft_spec, split_names
from .arguments import TABLE_SUFFIXES
from .starters import CODE_FILES, SEARCH_FILES
from .terminal import printable, say, show


def init(args: Namespace) -> None:
    folder, table = args.folder, args.table
    if not table and folder.suffix.lower() in TABLE_SUFFIXES:  # init results.csv
        folder, table = Path(), args.folder
    goals = dict.fromkeys(args.maximize, "maximize") | dict.fromkeys(args.minimize, "minimize")
    parameters = [name for names in args.parameters for name in split_names(names)]
    if (goals or parameters) and not table:
        raise InputError("--maximize, --minimize and --parameters name columns. Add --from FILE.")
    named = [*args.maximize, *args.minimize, *parameters]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(f"{twice[0]!r} is named twice. Give each column one role.")
    if args.code and table:
        raise InputError("--code writes an example of its own, and reads no table. Drop one.")
    files = CODE_FILES if args.code else SEARCH_FILES
    if table:
        ask = _ask if sys.stdin.isatty() and sys.stderr.isatty() else None
        files = {"spec.toml": draft_spec(table, folder, goals, parameters, args.encoding, ask)}
    _write_new(folder, files)

    verb = "ask" if "\nmanual = true" in files["spec.toml"] else "run"
    model = " --model NAME --base-url URL" if args.code else ""
    say(f"Next: steploop {verb} {shlex.quote((folder / 'spec.toml').as_posix())}{model}")


def _ask(question: str) -> str:
    print(printable(question), end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise InputError("No answer was given, so nothing was written.")
    return answer


def _write_new(folder: Path, files: Mapping[str, str]) -> None:
    for name in files:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} already exists. Move it, or name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
            show(str(folder / name))
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Name another folder."
        ) from None

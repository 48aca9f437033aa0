"""`steploop init`: write a first spec."""

import argparse
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from ....tools.errors import InputError
from . import starter_code
from .common import Commands, add_command, printable, say

SPEC = """\
# What to look for. Paths start from this file's folder.
objective = "Find the conditions with the highest yield"
# hypothesis = "The peak lies near 200 °C"
# notes = "notes/"                                   # .md and .txt files that a model may search
# constraints = ["temperature + 10 * pressure <= 330"]

[parameters]
temperature = { low = 100, high = 300, unit = "°C" }            # continuous
pressure = { low = 0.5, high = 10, step = 0.5, unit = "atm" }   # on a grid
solvent = ["water", "ethanol", "toluene"]                       # categories
# rate = { low = 1e-5, high = 0.1, log = true }                 # on a log scale
# concentration = [0.05, 0.1, 0.2]                              # ordered levels

[metrics]
yield = "maximize"   # or "minimize"; several metrics give a Pareto front

[experiment]         # exactly one of function, command, table and manual
function = "experiment.py:run"
# command = ["python", "run.py", "--temperature", "{temperature}", "--seed", "{seed}"]
# table = "measured.csv"   # replay measured results
# manual = true            # a person runs it: see `steploop ask` and `steploop tell`
timeout = 600        # seconds for one trial

[budget]
trials = 20
# target = 95        # stop at this result
# patience = 10      # stop after this many trials with no improvement
"""

EXPERIMENT = '''\
"""One trial. Replace the made-up formula with your own measurement."""

import random


def run(params, seed):
    """Return the metrics. Other keys are kept as observations; an exception fails the trial."""
    distance = ((params["temperature"] - 210) / 120) ** 2 + ((params["pressure"] - 4) / 10) ** 2
    solvent = {"water": 0.7, "ethanol": 1.0, "toluene": 0.85}[params["solvent"]]
    noise = random.Random(seed).gauss(0, 0.5)
    return {
        "yield": round(90 * solvent / (1 + 3 * distance) + noise, 2),
        "colour": "brown" if params["temperature"] > 260 else "clear",
    }
'''


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "init",
        init,
        "Write a spec and a stub experiment, or draft one from a table.",
        "steploop init my-study\n  steploop init --from results.csv --maximize yield",
    )
    parser.add_argument("folder", nargs="?", default=".", help="default: the current folder")
    parser.add_argument(
        "--from", dest="table", metavar="FILE", help="draft the spec from this table"
    )
    parser.add_argument("--code", action="store_true", help="write a small code experiment")
    for direction in ("maximize", "minimize"):
        parser.add_argument(
            f"--{direction}",
            metavar="COLUMN",
            action="append",
            default=[],
            help=f"a column of the table to {direction}; may be repeated",
        )
    parser.add_argument(
        "--parameters",
        metavar="A,B",
        action="append",
        default=[],
        help="the columns of the table that were set; default: those whose values all repeat",
    )


def init(args: argparse.Namespace) -> None:
    from ....tools.experiments.draft import draft_spec, split_names

    folder, table = Path(args.folder), args.table
    if not table and folder.suffix.lower() in (".csv", ".tsv", ".xlsx"):  # init results.csv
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
    if args.code:
        files = starter_code.FILES
    elif table:
        ask = _ask if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None
        files = {
            "spec.toml": draft_spec(Path(table), folder, goals, parameters, args.encoding, ask)
        }
    else:
        files = {"spec.toml": SPEC, "experiment.py": EXPERIMENT}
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
            print(printable(str(folder / name)))
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write there ({error.strerror}). Name another folder."
        ) from None

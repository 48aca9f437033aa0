"""`steploop compare`."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....tools.errors import InputError
from .common import (
    Commands,
    add_command,
    add_json_flag,
    add_model_flags,
    model_from,
    positive_int,
    print_json,
    printable,
    say,
    user_path,
)
from .run import DEMO_SPEC

if TYPE_CHECKING:
    from ....tools.experiments import Spec

DEMO_TRIALS = 40
WINDOW = 10


def register(commands: Commands) -> None:
    summary = "Count the briefing's tokens against a resent history's."
    parser = add_command(commands, "compare", compare, summary, "steploop compare --trials 100")
    add = parser.add_argument
    add("spec", metavar="SPEC", nargs="?", help="the experiment's TOML file; default: the demo")
    add(
        "--trials",
        type=positive_int,
        metavar="N",
        help=f"default: the spec's budget, or {DEMO_TRIALS} for the demo",
    )
    add("--seed", type=int, metavar="N", help="default: 0")
    add(
        "--window",
        type=positive_int,
        action="append",
        metavar="N",
        help=f"the turns that the sliding window keeps; may be repeated; default: {WINDOW}",
    )
    add(
        "--run-experiment",
        action="store_true",
        help="run the spec's command or function, not a stand-in; with a model, for every side",
    )
    keep = "with a model: keep the campaigns here, and resume"
    add("--dir", type=user_path, metavar="D", help=keep)
    add("--plot", type=user_path, metavar="FILE", help="also write an SVG plot")
    add_json_flag(parser)
    add_model_flags(parser)


def compare(args: argparse.Namespace) -> int:
    from tempfile import TemporaryDirectory

    from ....tools.experiments import load_spec
    from ..compare import measure
    from ..compare.comparison import Comparison

    spec, model = load_spec(DEMO_SPEC if args.spec is None else args.spec), model_from(args)
    if args.dir and not model:
        raise InputError("--dir keeps the campaigns of a model. Add --model, or leave --dir out.")
    if args.plot and (args.plot.is_dir() or not args.plot.parent.is_dir()):
        raise InputError(f"--plot: cannot write {args.plot}. Name a file in a folder that exists.")
    experiment = _experiment(spec, args)
    stand_in = bool(args.spec and experiment)
    trials = args.trials or (None if args.spec else DEMO_TRIALS)
    with TemporaryDirectory(prefix="steploop-compare-") as scratch:
        folder = args.dir or Path(scratch)
        if stand_in:
            folder /= "stand-in"  # so that a later run cannot take its results for real ones
        setup = measure.Setup(spec, experiment, folder, args.seed, trials, say)
        sides = measure.run_sides(setup, args.window or [WINDOW], model)
    comparison = Comparison(spec, model.model if model else None, stand_in, sides)
    if args.json:
        print_json(comparison.to_dict())
    else:
        print(printable("\n".join([*comparison.table(), "", *comparison.notes()])))
    if args.plot:
        args.plot.write_text(comparison.svg(), encoding="utf-8")
        say(f"Plot: {args.plot}")
    return 0 if any(side.best for side in sides) else 1


def _experiment(spec: "Spec", args: argparse.Namespace) -> Callable[..., Any] | None:
    """What takes the place of the spec's experiment. Only a table is sure to cost nothing."""
    from ...experiment.demo.material_x import synthesize
    from ..compare.measure import stand_in

    if args.spec is None:
        return synthesize  # the same function, without a process for each trial
    if args.run_experiment or (spec.experiment and spec.experiment.kind == "table"):
        return None
    say("A stand-in gives the results, so the spec's experiment is not run.")
    return partial(stand_in, spec)

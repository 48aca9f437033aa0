"""`steploop compare`."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ....tools.errors import InputError
from ....tools.experiments import Spec, load_spec
from ...experiment.demo.material_x import synthesize
from ..compare import measure
from ..compare.comparison import Comparison
from .arguments import COMPARED_TRIALS, COMPARED_WINDOW, DEMO_SPEC
from .models import model_from
from .terminal import print_json, say, show


def compare(args: Namespace) -> int:
    spec, model = load_spec(DEMO_SPEC if args.spec is None else args.spec), model_from(args)
    if args.dir and not model:
        raise InputError("--dir keeps the campaigns of a model. Add --model, or leave --dir out.")
    if args.plot and (args.plot.is_dir() or not args.plot.parent.is_dir()):
        raise InputError(f"--plot: cannot write {args.plot}. Name a file in a folder that exists.")
    experiment = _experiment(spec, args)
    stand_in = bool(args.spec and experiment)
    trials = args.trials or (None if args.spec else COMPARED_TRIALS)
    with TemporaryDirectory(prefix="steploop-compare-") as scratch:
        folder = args.dir or Path(scratch)
        if stand_in:
            folder /= "stand-in"  # so that a later run cannot take its results for real ones
            spec = replace(spec, early_stop=False)  # it has no curve to follow
        setup = measure.Setup(spec, experiment, folder, args.seed, trials, say)
        sides = measure.run_sides(setup, args.window or [COMPARED_WINDOW], model)
    comparison = Comparison(spec, model.model if model else None, stand_in, sides)
    if args.json:
        print_json(comparison.to_dict())
    else:
        show("\n".join([*comparison.table(), "", *comparison.notes()]))
    if args.plot:
        args.plot.write_text(comparison.svg(), encoding="utf-8")
        say(f"Plot: {args.plot}")
    return 0 if any(side.best for side in sides) else 1


def _experiment(spec: Spec, args: Namespace) -> Callable[..., Any] | None:
    """What takes the place of the spec's experiment. Only a table is sure to cost nothing."""
    if args.spec is None:
        return synthesize  # the same function, without a process for each trial
    if args.run_experiment or (spec.experiment and spec.experiment.kind == "table"):
        return None
    say("A stand-in gives the results, so the spec's experiment is not run.")
    return partial(measure.stand_in, spec)

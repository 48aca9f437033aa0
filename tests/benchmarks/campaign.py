"""The experiment agent's figures. Every model here is a script; none shows how a real one plans.

python tests/benchmarks/campaign.py tokens [--trials 200]   needs the o200k vocabulary
python tests/benchmarks/campaign.py trust [--seeds 100]
python tests/benchmarks/campaign.py models [--seeds 100]
python tests/benchmarks/campaign.py scale [--trials 1000]

`tokens` and `trust` need STEPLOOP_TEST_DATA, a folder that holds direct_arylation.csv.
"""

import argparse
import logging
import math
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

sys.path.insert(0, str(Path(__file__).parents[1]))

from steploop.agents import optimize
from steploop.agents.experiment import load_campaign, result_of
from steploop.engine.llm import counts_are_estimates
from support.campaigns import (
    DEMO_SPEC,
    arylation_spec,
    bad_models,
    counting,
    journal_bytes,
    picks_by_belief,
    propose,
    proposing,
    scripted,
    synthesize,
    true_yield,
)

NO_DATA = "Set STEPLOOP_TEST_DATA to a folder that holds direct_arylation.csv."


def tokens(args):
    """Messages, schema and reply together, in o200k tokens."""
    if counts_are_estimates():
        sys.exit("The o200k vocabulary is not on disk. Run `steploop vocabulary` first.")
    model = counting(scripted())
    trials = len(optimize(DEMO_SPEC, synthesize, model, trials=args.trials or 200).trials)
    sizes = model.sizes
    print(f"Always candidate 1, {trials} demo trials: {len(sizes)} calls")
    print(f"  {sum(sizes) / trials:.0f} a trial, {fmean(sizes):.0f} a call, most {max(sizes)}")
    print(f"  calls 16-20: {fmean(sizes[15:20]):.0f}; the last five: {fmean(sizes[-5:]):.0f}")

    spec = replace(arylation_spec(40) or sys.exit(NO_DATA), consult="always")
    sizes = []
    for seed in range(3):
        model = counting(proposing(picks_by_belief(spec, 20, seed)))
        optimize(spec, model=model, seed=seed)
        sizes += model.sizes
    print("Its own settings, direct arylation, 40 trials, asked for each, 3 seeds:")
    print(f"  {fmean(sizes):.0f} a call, most {max(sizes)}")


def trust(args):
    """Scripts that rank the direct arylation table by its true yields plus noise."""
    spec = arylation_spec(20) or sys.exit(NO_DATA)
    seeds = range(args.seeds)
    print("the best yield by trial 8    in a campaign  its own 8 picks  own trials")
    for noise in (10, 20, 40):
        bests, ideals, own = [], [], []
        for seed in seeds:
            picks = picks_by_belief(spec, noise, seed)
            result = optimize(spec, model=proposing(picks), seed=seed, trials=8)
            bests.append(result.best["metrics"]["yield"])
            measured = (spec.experiment.measured[spec.space.key(each)] for each in picks[:8])
            ideals.append(max(row["yield"] for row in measured))
            own.append(result.sources["model"]["trials"])
        name = f"knows it, noise {noise}"
        print(f"{name:28} {mean_and_error(bests):14} {mean_and_error(ideals):16} {fmean(own):.1f}")
    print("the best yield by trial 20   in a campaign  own trials")
    for name, noise, sign in (("no model", 0, 0), ("knows it backwards", 20, -1)):
        bests, own = [], []
        for seed in seeds:
            model = proposing(picks_by_belief(spec, noise, seed, sign)) if sign else None
            result = optimize(spec, model=model, seed=seed)
            bests.append(result.best["metrics"]["yield"])
            own.append(result.sources.get("model", {"trials": 0})["trials"])
        print(f"{name:28} {mean_and_error(bests):14} {fmean(own):.1f}", flush=True)


def mean_and_error(values):
    return f"{fmean(values):.1f} ± {stdev(values) / math.sqrt(len(values)):.1f}"


def models(args):
    """The true yield at the best of 20 trials on Material X, whose peak is 85."""
    logging.disable()  # every prose model would announce that it ignores the schema
    results = {}
    for seed in range(args.seeds):
        knowing = scripted(propose(temperature=220, pressure=5))
        planners = {"built-in planner": None, **bad_models(seed), "knows the optimum": knowing}
        for name, model in planners.items():
            results.setdefault(name, []).append(optimize(DEMO_SPEC, synthesize, model, seed=seed))
    print(f"{'planner':28} true yield   worst  own trials  calls")
    for name, runs in results.items():
        scores = [true_yield(run.best["params"]) for run in runs]
        own = fmean(run.sources.get("model", {"trials": 0})["trials"] for run in runs)
        calls = fmean(run.usage["calls"] for run in runs)
        figures = f"{mean_and_error(scores)} {min(scores):7.1f} {own:11.1f} {calls:6.1f}"
        print(f"{name:28} {figures}", flush=True)


def scale(args):
    """A long campaign with the built-in planner, measured at every quarter."""
    total = args.trials or 1000
    with tempfile.TemporaryDirectory() as folder:
        for quarter in range(1, 5):
            started = time.process_time()
            optimize(DEMO_SPEC, synthesize, dir=folder, trials=total * quarter // 4)
            ran = time.process_time()
            result = result_of(load_campaign(folder))
            print(
                f"{len(result.trials):5} trials: {(ran - started) * 4000 / total:.0f} ms CPU a "
                f"trial, journal {journal_bytes(Path(folder)) / 1e6:.2f} MB, "
                f"opened in {(time.process_time() - ran) * 1000:.0f} ms CPU",
                flush=True,
            )


if __name__ == "__main__":
    figures = {each.__name__: each for each in (tokens, trust, models, scale)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figure", choices=figures)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--seeds", type=int, default=100)
    args = parser.parse_args()
    figures[args.figure](args)

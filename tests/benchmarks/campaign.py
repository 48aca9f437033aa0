"""The experiment agent's figures. Every model here is a script; none shows how a real one plans.

python tests/benchmarks/campaign.py tokens [--trials 200]   needs the o200k vocabulary
python tests/benchmarks/campaign.py models [--seeds 100]
python tests/benchmarks/campaign.py scale [--trials 1000]
"""

import argparse
import logging
import math
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev

sys.path.insert(0, str(Path(__file__).parents[1]))

from steploop.agents import optimize
from steploop.agents.experiment import load_campaign, result_of
from steploop.engine.llm import ChatModel, count_tokens, counts_are_estimates
from support.campaigns import (
    DEMO_SPEC,
    bad_models,
    diligent_script,
    journal_bytes,
    propose,
    scripted,
    synthesize,
    true_yield,
)
from support.endpoint import Endpoint


def tokens(args):
    """Message text per call, against an endpoint whose script fills every part of the briefing."""
    if counts_are_estimates():
        sys.exit("The o200k vocabulary is not on disk. Run `steploop vocabulary` first.")
    with Endpoint(diligent_script()) as endpoint:
        model = ChatModel("scripted", base_url=endpoint.url)
        result = optimize(DEMO_SPEC, synthesize, model, trials=args.trials or 200)
    sizes = [sum(count_tokens(m["content"]) for m in r["messages"]) for r in endpoint.requests]
    early, late = fmean(sizes[20:30]), fmean(sizes[-10:])
    print(f"{len(result.trials)} trials, {len(sizes)} calls")
    print(f"o200k tokens of message text per call: mean {fmean(sizes):.0f}, most {max(sizes)}")
    print(f"calls 21-30: {early:.0f}; last ten: {late:.0f}; ratio {late / early:.3f}")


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
        error = stdev(scores) / math.sqrt(len(scores))
        own = fmean(run.sources.get("model", {"trials": 0})["trials"] for run in runs)
        calls = fmean(run.usage["calls"] for run in runs)
        figures = f"{fmean(scores):.1f} ± {error:.1f} {min(scores):7.1f} {own:11.1f} {calls:6.1f}"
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
    figures = {each.__name__: each for each in (tokens, models, scale)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figure", choices=figures)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--seeds", type=int, default=100)
    args = parser.parse_args()
    figures[args.figure](args)

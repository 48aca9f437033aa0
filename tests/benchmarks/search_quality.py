"""Search quality and CPU per suggestion, beside Optuna's random, TPE and GP samplers.

    python tests/benchmarks/search_quality.py DATA_FOLDER
    python tests/benchmarks/search_quality.py DATA_FOLDER --problems branin suzuki --samplers ours

Every CSV file in the folder is a problem: its last column is maximised over the others. Optuna's
samplers run with their defaults (pip install '.[bench]'). They see numeric columns as ordered
levels, and a repeated, unmeasured or failed proposal uses up budget.
"""

import argparse
import importlib.util
import math
import os
import sys
import time
import warnings
from pathlib import Path
from statistics import fmean, stdev

sys.path.insert(0, str(Path(__file__).parents[1]))

from steploop.tools.search import Categorical, Ordered, suggest
from support import problems

FUNCTIONS = {  # name: (builder, the trial counts at which it is scored)
    "material_x": (problems.material_x, [20]),
    "material_x_moved": (problems.material_x_moved, [20]),
    "branin": (problems.branin, [30]),
    "hartmann6": (problems.hartmann6, [60]),
    "rosenbrock4": (problems.rosenbrock4, [40]),
    "ackley5": (problems.ackley5, [50]),
    "training": (problems.training, [30]),
    "mixture": (problems.mixture, [25]),
}
SAMPLERS = ["ours", "random", "tpe", "gp"]


class Ours:
    def __init__(self, problem, seed):
        self.problem, self.seed, self.observations = problem, seed, []

    def ask(self):
        goals = {"y": self.problem.goal}
        batch = suggest(self.problem.space, self.observations, seed=self.seed, goals=goals)
        return batch[0].params if batch else self.observations[-1].params

    def tell(self, observation):
        self.observations.append(observation)


class Optuna:
    def __init__(self, problem, seed, name):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        samplers = optuna.samplers
        sampler = {"random": samplers.RandomSampler, "tpe": samplers.TPESampler}.get(name)
        self.study = optuna.create_study(
            direction=problem.goal, sampler=(sampler or samplers.GPSampler)(seed=seed)
        )
        self.problem, self.failed = problem, optuna.trial.TrialState.FAIL

    def ask(self):
        self.trial = self.study.ask()
        params = {name: self.value(p) for name, p in self.problem.space.parameters.items()}
        if self.problem.constraints:  # the one such problem is a mixture: scale it to sum to 1
            total = sum(params.values())
            return {name: x / total if total else 1 / len(params) for name, x in params.items()}
        return params

    def value(self, p):
        if isinstance(p, Categorical):
            return self.trial.suggest_categorical(p.name, p.levels)
        if isinstance(p, Ordered):
            return p.levels[self.trial.suggest_int(p.name, 0, p.size - 1)]
        return self.trial.suggest_float(p.name, p.low, p.high, step=p.step, log=p.log)

    def tell(self, observation):
        if observation.metrics:
            self.study.tell(self.trial, observation.metrics["y"])
        else:
            self.study.tell(self.trial, state=self.failed)


def run(problem, sampler, trials, seed):
    """The observations of one campaign, and the CPU seconds of each suggestion."""
    search = Ours(problem, seed) if sampler == "ours" else Optuna(problem, seed, sampler)
    observations, seconds = [], []
    for _ in range(trials):
        start = time.process_time()
        params = search.ask()
        seconds.append(time.process_time() - start)
        observations.append(problem.run(params))
        search.tell(observations[-1])
    return observations, seconds


def measure(name, build, counts, sampler, seeds):
    run(build(-1), sampler, 12, 2**31)  # so that no import is timed
    scores, seconds, late = {count: [] for count in counts}, [], []
    for seed in seeds:
        problem = build(seed)
        observations, spent = run(problem, sampler, counts[-1], seed)
        seconds += spent
        late += spent[-10:]
        for count in counts:
            scores[count].append(problem.score(observations[:count]))
    kind = "best" if problem.goal == "maximize" else "regret"
    for count, values in scores.items():
        error = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan
        print(
            f"| {name} ({count}), {kind} | {sampler} | {len(values)} "
            f"| {fmean(values):.4g} ± {error:.2g} "
            f"| {fmean(seconds) * 1e3:.1f} | {fmean(late) * 1e3:.1f} |",
            flush=True,
        )


def long_campaign(trials, seed):
    _, seconds = run(problems.hartmann6(seed), "ours", trials, seed)
    print("\n| Ours on hartmann6, trials | CPU ms, mean | CPU ms, worst |\n|---|---|---|")
    for end in sorted({min(end, trials) for end in (60, 200, 500, trials)}):
        window = seconds[max(end - 100, 0) : end]  # long enough to take in a refit
        mean, worst = fmean(window) * 1e3, max(window) * 1e3
        print(f"| {end - len(window) + 1}-{end} | {mean:.0f} | {worst:.0f} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", help="a folder of CSV tables")
    parser.add_argument("--problems", nargs="*", help=f"table names, {', '.join(FUNCTIONS)}")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--gp-seeds", type=int, default=10, help="Optuna's GP is slow")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--long", type=int, default=1000, help="trials of the long run; 0 skips it")
    args = parser.parse_args()

    known = dict(FUNCTIONS)
    if args.data and not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    for path in sorted(args.data.glob("*.csv")) if args.data else []:
        known[path.stem] = (lambda seed, path=path: problems.table(path), [20, 40])
    if unknown := set(args.problems or []) - set(known):
        parser.error(f"no problem is named {', '.join(unknown)}; there are {', '.join(known)}")
    if args.samplers != ["ours"] and not importlib.util.find_spec("optuna"):
        parser.error("Optuna is missing: pip install '.[bench]', or pass --samplers ours")
    os.environ["OMP_NUM_THREADS"] = "1"  # idle threads of PyTorch would count as its CPU time
    warnings.simplefilter("ignore")

    print("| Problem (trials) | Sampler | Seeds | Mean ± SE | CPU ms | CPU ms, last 10 trials |")
    print("|---|---|---|---|---|---|")
    for name in known if args.problems is None else args.problems:
        for sampler in args.samplers:
            count = args.gp_seeds if sampler == "gp" else args.seeds
            measure(name, *known[name], sampler, range(args.first_seed, args.first_seed + count))
    if args.long and "ours" in args.samplers:
        long_campaign(args.long, args.first_seed)


if __name__ == "__main__":
    main()

"""Search quality and CPU per suggestion, beside Optuna's random, TPE, GP and CMA-ES samplers.

    python tests/benchmarks/search_quality.py DATA_FOLDER
    python tests/benchmarks/search_quality.py DATA_FOLDER --problems branin suzuki --samplers ours
    python tests/benchmarks/search_quality.py --parts honesty speed
    python tests/benchmarks/search_quality.py DATA_FOLDER --parts related fronts long

Every CSV file in the folder is a problem: its last column is maximised over the others. Optuna's
samplers run with their defaults (pip install '.[bench]'), and `tpe-group` is TPE with the option
made for conditional spaces. They are told of limits, and see numeric columns as ordered levels.
A repeated, unmeasured or failed proposal uses up budget. A related source's rows are added to
Optuna's study as finished trials.
"""

import argparse
import importlib.util
import math
import os
import sys
import time
import warnings
from dataclasses import replace
from functools import partial
from itertools import chain, product
from pathlib import Path
from random import Random
from statistics import fmean, median, stdev

sys.path.insert(0, str(Path(__file__).parents[1]))

from steploop.tools.search import Categorical, Ordered, Space, analyze, objectives, suggest
from support import problems

FUNCTIONS = {  # name: the trials after which it is scored
    "material_x": 20,
    "material_x_moved": 20,
    "branin": 30,
    "hartmann6": 60,
    "rosenbrock4": 40,
    "ackley5": 50,
    "training": 30,
    "mixture": 25,
    "levy10": 60,
    "bowl20": 60,
    "hartmann6_in_20": 60,
    "latency": 30,
    "gramacy": 30,
    "ball": 30,
    "acidity": 20,
    "families": 40,
    "cliff": 40,
}
SAMPLERS = ["ours", "random", "tpe", "tpe-group", "gp", "cma-es"]
PARTS = ["quality", "batches", "related", "fronts", "long", "honesty", "speed"]
SOURCES = ["no", "true", "shuffled", "reversed", "renamed"]
FRONTS = ["branin_currin", "dtlz2", "dtlz2_of_three"]
LONG = ["rosenbrock5", "rastrigin5"]
LATE = 25  # the last trials, among which failures are counted
PLATES = ["branin", "hartmann6", "training", "latency", "direct_arylation"]
NOISE_SDS = {"material_x_moved": 5, "branin": 5, "training": 0.05, "hartmann6": 0.15}


class Ours:
    def __init__(self, problem, seed):
        self.problem, self.seed, self.observations = problem, seed, []

    def ask(self, count):
        problem, seen = self.problem, self.observations
        batch = suggest(
            problem.space, seen, (), count, self.seed, goals=problem.goals, related=problem.related
        )
        return [candidate.params for candidate in batch] or [self.observations[-1].params]

    def tell(self, observation):
        self.observations.append(observation)


class Optuna:
    def __init__(self, problem, seed, name):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        samplers = optuna.samplers
        kinds = {"random": samplers.RandomSampler, "gp": samplers.GPSampler}
        kinds["cma-es"] = samplers.CmaEsSampler
        options = {"multivariate": True, "group": True} if name == "tpe-group" else {}
        sampler = kinds.get(name, samplers.TPESampler)(seed=seed, **options)
        self.metrics = list(objectives(problem.goals))
        directions = [problem.goal] * len(self.metrics)
        self.study = optuna.create_study(directions=directions, sampler=sampler)
        self.problem, self.failed, self.running = problem, optuna.trial.TrialState.FAIL, []
        for row in chain(*problem.related):
            self.study.enqueue_trial(self.as_optuna_sees(row.params))
            self.ask_one()
            self.tell(row)

    def as_optuna_sees(self, params):
        return {
            name: p.levels.index(params[name]) if isinstance(p, Ordered) else params[name]
            for name, p in self.problem.space.parameters.items()
            if p.size != 1
        }

    def ask(self, count):
        return [self.ask_one() for _ in range(count)]

    def ask_one(self):
        self.running.append(trial := self.study.ask())
        params = {}
        for name, parameter in self.problem.space.parameters.items():
            if self.problem.space.is_active(name, params):
                params[name] = self.value(trial, parameter)
        if self.problem.constraints:  # the one such problem is a mixture: scale it to sum to 1
            total = sum(params.values())
            return {name: x / total if total else 1 / len(params) for name, x in params.items()}
        return params

    def value(self, trial, p):
        if isinstance(p, Categorical):
            return trial.suggest_categorical(p.name, p.levels)
        if isinstance(p, Ordered):
            return p.levels[trial.suggest_int(p.name, 0, p.size - 1)]
        if p.step and p.log:
            return trial.suggest_int(p.name, p.low, p.high, log=True)
        return trial.suggest_float(p.name, p.low, p.high, step=p.step, log=p.log)

    def tell(self, observation):
        trial, metrics, target = self.running.pop(0), observation.metrics, self.problem.target
        if not metrics:
            self.study.tell(trial, state=self.failed)
            return
        for name, (_, most) in self.problem.limits.items():
            trial.set_constraint(name, metrics[name] - most)
        values = [metrics[name] for name in self.metrics]
        self.study.tell(trial, values if target is None else abs(values[0] - target))


def run(problem, sampler, trials, seed, batch=1):
    """The observations of one campaign, and the CPU seconds that each took to suggest."""
    search = Ours(problem, seed) if sampler == "ours" else Optuna(problem, seed, sampler)
    observations, seconds = [], []
    while len(observations) < trials:
        start = time.process_time()
        asked = search.ask(batch)
        seconds += [(time.process_time() - start) / len(asked)] * len(asked)
        for params in asked:
            observations.append(problem.run(params))
            search.tell(observations[-1])
    return observations, seconds


def mean_and_error(values):
    error = stdev(values) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return f"{fmean(values):.4g} ± {error:.2g}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def measure(name, build, counts, sampler, seeds, batch=1):
    run(build(-1), sampler, 12, 2**31)  # so that no import is timed
    scores, seconds, failures = {count: [] for count in counts}, [], []
    for seed in seeds:
        problem = build(seed)
        observations, spent = run(problem, sampler, counts[-1], seed, batch)
        seconds += spent
        failures.append(sum(each.metrics is None for each in observations[-LATE:]))
        for count in counts:
            scores[count].append(problem.score(observations[:count]))
    kind = "best" if problem.goal == "maximize" else "regret"
    kind = "% of the best hypervolume" if len(objectives(problem.goals)) > 1 else kind
    kind += f", batches of {batch}" if batch > 1 else ""
    failed = f"{fmean(failures):.1f}, at most {max(failures)}" if any(failures) else ""
    for count, values in scores.items():
        figures = mean_and_error(values), f"{median(values):.4g}", f"{fmean(seconds) * 1e3:.1f}"
        row(f"{name} ({count}), {kind}", sampler, len(values), *figures, failed)


def honesty(name, noise, seeds):
    """How often the best trial's true value is within two stated sd of its estimate."""
    covered, widths = {8: [], 16: [], 32: []}, []
    for seed in seeds:
        rng = Random(f"honesty {seed}")
        problem = getattr(problems, name)(seed)
        problem = replace(problem, noisy=lambda y, rng=rng: y + rng.gauss(0, noise))
        observations = problems.campaign(problem, max(covered), seed)
        for count, hits in covered.items():
            best = analyze(problem.space, observations[:count], "y", problem.goal)["best"]
            hits.append(abs(best["mean"] - problem.truth(best["params"])) <= 2 * best["sd"])
        values = [each.metrics["y"] for each in observations if each.metrics]
        widths.append(best["sd"] / (noise or max(values) - min(values)))
    shares = [f"{fmean(hits):.0%}" for hits in covered.values()]
    unit, limit = ("noise", 1) if noise else ("range", 0.015)
    narrow = f"{fmean(width < limit for width in widths):.0%}"
    row(name, noise, len(widths), *shares, f"{median(widths):.2%} of the {unit}", narrow)


def cpu_ms(work):
    start = time.process_time()
    work()
    return (time.process_time() - start) * 1e3


def plate(name, build, seeds):
    """One suggestion and 96, after 100 results. The kernel's fit is in neither, but apart."""
    times = []
    for seed in seeds:
        problem = build(seed)
        seen = [problem.run(params) for params in problem.space.sample(Random(seed), 100)]
        ask = partial(suggest, problem.space, seen, goals=problem.goals)
        times.append([cpu_ms(partial(ask, n=n)) for n in (1, 1, 96)])
    first, one, many = map(median, zip(*times, strict=True))
    row(name, f"{first:.0f}", f"{one:.0f}", f"{many:.0f}", f"{many / one:.1f}")


def refuse_conflict():
    rng, parameters = Random(0), problems.box(20, 0, 1)
    sums = [" + ".join(rng.sample(list(parameters), 5)) for _ in range(50)]
    try:
        Space(parameters, [f"{total} {limit}" for total in sums for limit in ("<= 2", ">= 3")])
    except ValueError:
        return
    raise AssertionError("the constraints should conflict")


def long_campaign(trials, seed):
    _, seconds = run(problems.hartmann6(seed), "ours", trials, seed)
    heading("Ours on hartmann6, trials", "CPU ms, mean", "CPU ms, worst")
    for end in sorted({min(end, trials) for end in (60, 200, 500, trials)}):
        window = seconds[max(end - 100, 0) : end]  # long enough to take in a refit
        mean, worst = fmean(window) * 1e3, max(window) * 1e3
        row(f"{end - len(window) + 1}-{end}", f"{mean:.0f}", f"{worst:.0f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", help="a folder of CSV tables")
    parser.add_argument("--problems", nargs="*", help=f"table names, {', '.join(FUNCTIONS)}")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--gp-seeds", type=int, default=10, help="Optuna's GP is slow")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--long", type=int, default=1000, help="trials of the long run; 0 skips it")
    args = parser.parse_args()

    known = {name: (getattr(problems, name), [trials]) for name, trials in FUNCTIONS.items()}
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

    report({name: known[name] for name in args.problems or known}, args)


def report(chosen, args):
    def seeds(sampler="ours"):
        count = args.gp_seeds if sampler == "gp" else args.seeds
        return range(args.first_seed, args.first_seed + count)

    if set(args.parts) - {"honesty", "speed"}:
        figures = "Mean ± SE", "Median", "CPU ms", f"Failed of {LATE}"
        heading("Problem (trials)", "Sampler", "Seeds", *figures)
    general = [sampler for sampler in args.samplers if sampler != "cma-es"]
    for (name, (build, counts)), sampler in product(chosen.items(), general):
        if sampler == "tpe-group" and not build(0).space.rules.whens:
            continue
        if "quality" in args.parts:
            measure(name, build, counts, sampler, seeds(sampler))
        if "batches" in args.parts and name == "direct_arylation":
            for batch in (1, 6):
                measure(name, build, [24], sampler, seeds(sampler), batch)
        if "related" in args.parts and name == "direct_arylation":
            for source in SOURCES:
                warmer = partial(problems.warmer, args.data / f"{name}.csv", source=source)
                measure(f"105 °C, {source} source", warmer, [10, 20], sampler, seeds(sampler))
    for name, sampler in product(FRONTS if "fronts" in args.parts else [], general):
        if sampler != "tpe-group":
            measure(name, getattr(problems, name), [30, 40], sampler, seeds(sampler))
    for name, sampler in product(LONG if "long" in args.parts else [], args.samplers):
        if sampler in ("ours", "tpe", "cma-es"):  # Optuna's GP takes minutes for each of these
            measure(name, getattr(problems, name), [100, 300], sampler, seeds(sampler))
    if "honesty" in args.parts:
        heading(
            "Problem", "Noise", "Seeds", "Covered at 8", "16", "32", "Median sd at 32", "Narrow"
        )
        for name in filter(chosen.__contains__, NOISE_SDS):
            for noise in (0, NOISE_SDS[name]):
                honesty(name, noise, seeds())
    if "speed" in args.parts:
        heading("After 100 results", "CPU ms, with the fit", "One trial", "96 trials", "Ratio")
        for name in filter(chosen.__contains__, PLATES):
            plate(name, chosen[name][0], seeds()[:5])
        print(f"\n100 constraints that conflict are refused in {cpu_ms(refuse_conflict):.0f} ms.")
        if args.long:
            long_campaign(args.long, args.first_seed)


if __name__ == "__main__":
    main()

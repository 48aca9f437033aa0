"""Problems with known answers, for the search's tests and its benchmark.

Each builder takes a seed and returns a Problem. Functions are scored by the true value, or the
regret, at the trial that looked best; tables by the best value found.
"""

import csv
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise
from random import Random
from statistics import fmean

from steploop.tools import search
from steploop.tools.search import Observation, Space, suggest


@dataclass
class Problem:
    parameters: dict
    truth: Callable  # params -> the noise-free value, or None for a failed trial
    goal: str = "minimize"
    noisy: Callable = lambda value: value
    optimum: float = 0.0  # subtracted from the score, which makes it a regret
    constraints: list = field(default_factory=list)
    rows: list | None = None
    limits: dict = field(default_factory=dict)  # metric: (its function of the params, its max)
    target: float | None = None  # if given, the score is the distance from it
    nothing: float = math.nan  # the score of a campaign in which no trial counts
    related: list = field(default_factory=list)  # the observations of each similar problem

    @cached_property
    def space(self):
        return Space(self.parameters, self.constraints, self.rows)

    @property
    def goals(self):
        main = self.goal if self.target is None else search.Goal(target=self.target)
        return {"y": main} | {
            name: search.Goal(max=most) for name, (_, most) in self.limits.items()
        }

    def run(self, params):
        value = self.truth(params)
        if value is None:
            return Observation(params, None)
        others = {name: measure(params) for name, (measure, _) in self.limits.items()}
        return Observation(params, {"y": self.noisy(value), **others})

    def score(self, observations):
        def judge(value):
            return value - self.optimum if self.target is None else abs(value - self.target)

        def counts(metrics):
            return metrics and all(metrics[name] <= most for name, (_, most) in self.limits.items())

        pick = max if self.goal == "maximize" else min
        eligible = [o for o in observations if counts(o.metrics)]
        best = pick(eligible, key=lambda o: judge(o.metrics["y"]), default=None)
        return judge(self.truth(best.params)) if best else self.nothing


def campaign(problem, trials, seed=0, batch=1, start=(), **options):
    observations, options = list(start), {"related": problem.related, **options}
    while len(observations) < trials:
        candidates = suggest(
            problem.space, observations, (), batch, seed, goals=problem.goals, **options
        )
        if not candidates:
            break
        observations += [problem.run(candidate.params) for candidate in candidates]
    return observations


def box(count, low, high):
    return {f"x{i}": {"low": low, "high": high} for i in range(count)}


def material_x(seed, peak=(220, 5)):
    rng = Random(f"noise {seed}")

    def truth(p):
        distance = ((p["temperature"] - peak[0]) / 50) ** 2 + ((p["pressure"] - peak[1]) / 5) ** 2
        return 85 * (1 - min(distance, 1))

    parameters = {"temperature": {"low": 100, "high": 350}, "pressure": {"low": 0.5, "high": 15}}
    return Problem(parameters, truth, "maximize", lambda y: max(y + rng.uniform(-2, 2), 0))


def material_x_moved(seed):
    """The peak is anywhere in the middle 80% of each range, in a new place for every seed."""
    rng = Random(f"peak {seed}")
    return material_x(seed, (rng.uniform(125, 325), rng.uniform(1.95, 13.55)))


def branin(seed):
    def truth(p):
        x, y = p["x"], p["y"]
        valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
        return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10

    parameters = {"x": {"low": -5, "high": 10}, "y": {"low": 0, "high": 15}}
    return Problem(parameters, truth, optimum=0.397887)


def hartmann6(seed):
    wells = [
        (1.0, (10, 3, 17, 3.5, 1.7, 8), (1312, 1696, 5569, 124, 8283, 5886)),
        (1.2, (0.05, 10, 17, 0.1, 8, 14), (2329, 4135, 8307, 3736, 1004, 9991)),
        (3.0, (3, 3.5, 1.7, 10, 17, 8), (2348, 1451, 3522, 2883, 3047, 6650)),
        (3.2, (17, 8, 0.05, 10, 0.1, 14), (4047, 8828, 8732, 5743, 1091, 381)),
    ]

    def truth(p):
        return -sum(
            depth * math.exp(-sum(a[i] * (p[f"x{i}"] - centre[i] / 1e4) ** 2 for i in range(6)))
            for depth, a, centre in wells
        )

    return Problem(box(6, 0, 1), truth, optimum=-3.32237)


def rosenbrock4(seed):
    def truth(p):
        x = [p[f"x{i}"] for i in range(4)]
        return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(3))

    return Problem(box(4, -2, 2), truth)


def ackley5(seed):
    rng = Random(f"centre {seed}")
    centre = [rng.uniform(-4, 4) for _ in range(5)]

    def truth(p):
        x = [p[f"x{i}"] - centre[i] for i in range(5)]
        funnel = 20 * math.exp(-0.2 * math.sqrt(fmean(v * v for v in x)))
        return 20 + math.e - funnel - math.exp(fmean(math.cos(2 * math.pi * v) for v in x))

    return Problem(box(5, -5, 5), truth)


def training(seed):
    """Like tuning a network: log, stepped and categorical parameters, noise, runs that diverge."""
    rng = Random(f"noise {seed}")
    optimisers = {"sgd": (-1.5, 0.1), "adam": (-3.0, 0.0), "rmsprop": (-3.5, 0.15)}

    def truth(p):
        best_rate, handicap = optimisers[p["optimiser"]]
        excess = math.log10(p["rate"]) - best_rate
        if excess > 1.5:
            return None
        shape = 0.02 * (p["layers"] - 5) ** 2 + 2 * (p["dropout"] - 0.2) ** 2
        return handicap + 0.2 * excess**2 + shape + 0.03 * abs(math.log2(p["batch"] / 64))

    parameters = {
        "rate": {"low": 1e-5, "high": 1, "log": True},
        "layers": {"low": 1, "high": 8, "step": 1},
        "dropout": {"low": 0, "high": 0.7},
        "batch": [16, 32, 64, 128, 256],
        "optimiser": list(optimisers),
    }
    return Problem(parameters, truth, noisy=lambda y: y + rng.gauss(0, 0.01))


def mixture(seed):
    """Four fractions that sum to 1, with the best blend in a new place for every seed."""
    rng = Random(f"blend {seed}")
    shares = [rng.expovariate(1) for _ in range(4)]

    def truth(p):
        squares = sum((p[f"x{i}"] - shares[i] / sum(shares)) ** 2 for i in range(4))
        return 1 - math.exp(-8 * squares)

    return Problem(box(4, 0, 1), truth, constraints=["x0 + x1 + x2 + x3 == 1"])


def levy10(seed):
    rng = Random(f"centre {seed}")
    centre = [rng.uniform(-3, 3) for _ in range(10)]

    def truth(p):
        w = [1 + (p[f"x{i}"] - centre[i]) / 4 for i in range(10)]
        inner = sum((v - 1) ** 2 * (1 + 10 * math.sin(math.pi * v + 1) ** 2) for v in w[:-1])
        last = (w[-1] - 1) ** 2 * (1 + math.sin(2 * math.pi * w[-1]) ** 2)
        return math.sin(math.pi * w[0]) ** 2 + inner + last

    return Problem(box(10, -5, 5), truth)


def bowl20(seed):
    """Twenty parameters, of which each matters a quarter less than the one before."""
    rng = Random(f"centre {seed}")
    centre = [rng.uniform(0.1, 0.9) for _ in range(20)]
    return Problem(
        box(20, 0, 1), lambda p: sum(0.75**i * (p[f"x{i}"] - centre[i]) ** 2 for i in range(20))
    )


def hartmann6_in_20(seed):
    """Fourteen of the twenty parameters do nothing."""
    return replace(hartmann6(seed), parameters=box(20, 0, 1))


def latency(seed):
    """Bigger networks are more accurate, and the best one allowed is right at the limit of 20."""
    rng = Random(f"network {seed}")
    best_rate, cost = rng.uniform(-4, -2), rng.uniform(0.01, 0.04)

    def accuracy(p):
        size = p["width"] ** 0.5 * p["layers"] ** 0.7 * (1 - p["pruned"]) ** 0.3
        return 98 - 120 / (size + 2) - 2 * (math.log10(p["rate"]) - best_rate) ** 2

    def milliseconds(p):
        return 2 + cost * p["width"] ** 1.2 * p["layers"] * (1 - 0.8 * p["pruned"])

    parameters = {
        "width": {"low": 16, "high": 1024, "step": 1, "log": True},
        "layers": {"low": 1, "high": 12, "step": 1},
        "pruned": {"low": 0, "high": 0.9},
        "rate": {"low": 1e-5, "high": 0.1, "log": True},
    }
    limits = {"latency": (milliseconds, 20)}
    return Problem(
        parameters, accuracy, "maximize", lambda y: y + rng.gauss(0, 0.1), limits=limits, nothing=0
    )


def gramacy(seed):
    """Two limits, one of them wavy (Gramacy et al., Technometrics 58, 2016)."""

    def wave(p):
        x, y = p["x0"], p["x1"]
        return 1.5 - x - 2 * y - 0.5 * math.sin(2 * math.pi * (x * x - 2 * y))

    limits = {"wave": (wave, 0), "disc": (lambda p: p["x0"] ** 2 + p["x1"] ** 2, 1.5)}
    return Problem(
        box(2, 0, 1), lambda p: p["x0"] + p["x1"], optimum=0.59979, limits=limits, nothing=1.4
    )


def ball(seed):
    """A curved limit in four parameters, along which the result changes very little."""
    limits = {"radius": (lambda p: sum(x * x for x in p.values()), 1)}
    return Problem(box(4, 0, 1), lambda p: -sum(p.values()), optimum=-2, limits=limits, nothing=2)


def acidity(seed):
    """A titration curve, on which pH 7.4 is the target."""
    neutral = Random(f"buffer {seed}").uniform(-0.4, 0.4)

    def ph(p):
        excess = p["base"] - p["acid"] - neutral
        return 7 + 5 * math.tanh(excess / (0.15 + p["buffer"]))

    return Problem(dict.fromkeys(["acid", "base", "buffer"], box(1, 0, 1)["x0"]), ph, target=7.4)


def families(seed):
    """Three kinds of model with parameters of their own. The seed decides which can be best."""
    rng = Random(f"families {seed}")
    handicaps = dict(zip(["svm", "forest", "knn"], rng.sample([0, 0.02, 0.04], 3), strict=True))
    c, gamma, depth, share = (rng.uniform(*r) for r in [(0, 2), (-3, -1), (6, 16), (0.2, 0.8)])
    neighbours = rng.uniform(1, 3)

    def loss(p):
        if p["family"] == "knn":
            return 0.02 * (math.log(p["k"]) - neighbours) ** 2 + 0.015 * (p["weights"] == "uniform")
        if p["family"] == "forest":
            return 0.0008 * (p["depth"] - depth) ** 2 + 0.15 * (p["features"] - share) ** 2
        miss = 0.1 * (math.log10(p["C"]) - c) ** 2
        miss += 0.25 if p["kernel"] == "linear" else 0.5 * (math.log10(p["gamma"]) - gamma) ** 2
        return 0.3 * (1 - math.exp(-miss))

    parameters = {
        "family": list(handicaps),
        "C": {"low": 0.01, "high": 1000, "log": True, "when": "family == 'svm'"},
        "kernel": {"levels": ["linear", "rbf"], "when": "family == 'svm'"},
        "gamma": {"low": 1e-5, "high": 1, "log": True, "when": "kernel == 'rbf'"},
        "depth": {"low": 1, "high": 20, "step": 1, "when": "family == 'forest'"},
        "features": {"low": 0.05, "high": 1, "when": "family == 'forest'"},
        "k": {"low": 1, "high": 50, "step": 1, "log": True, "when": "family == 'knn'"},
        "weights": {"levels": ["uniform", "distance"], "when": "family == 'knn'"},
    }
    return Problem(
        parameters,
        lambda p: handicaps[p["family"]] + loss(p),
        noisy=lambda y: y + rng.gauss(0, 0.002),
    )


def cliff(seed):
    """Yield rises with heat, up to an edge past which every trial fails. The best there is 100."""
    rng = Random(f"cliff {seed}")
    edge, best_time = rng.uniform(0.5, 0.8), rng.uniform(0.2, 0.8)

    def truth(p):
        return (
            None if p["heat"] > edge else 100 * p["heat"] / edge - 60 * (p["time"] - best_time) ** 2
        )

    return Problem(
        dict.fromkeys(["heat", "time"], box(1, 0, 1)["x0"]), truth, "maximize", nothing=0
    )


def shifted(function, count, reach, seed):
    """A function that is least at 0, moved to anywhere in the middle 40% of each range."""
    rng = Random(f"centre {seed}")
    centre = [0.4 * rng.uniform(-reach, reach) for _ in range(count)]

    def truth(p):
        return function([p[f"x{i}"] - centre[i] for i in range(count)])

    return Problem(box(count, -reach, reach), truth)


def rosenbrock5(seed):
    def valley(x):
        return sum(100 * (b + 1 - (a + 1) ** 2) ** 2 + a * a for a, b in pairwise(x))

    return shifted(valley, 5, 2.5, seed)


def rastrigin5(seed):
    def ripples(x):
        return sum(10 + v * v - 10 * math.cos(2 * math.pi * v) for v in x)

    return shifted(ripples, 5, 5.12, seed)


@dataclass
class TradeOff(Problem):
    """Several metrics to minimise, scored by the share of the best hypervolume that is reached."""

    reference: tuple = ()  # the worst values that count

    @property
    def goals(self):
        return {f"y{i}": "minimize" for i in range(len(self.reference))}

    def run(self, params):
        return Observation(params, dict(zip(self.goals, self.truth(params), strict=True)))

    def score(self, observations):
        points = [self.truth(each.params) for each in observations]
        return 100 * hypervolume(points, self.reference) / self.optimum


def hypervolume(points, reference):
    """The volume between the points and the reference, added up in slices along the first axis."""
    points = sorted(p for p in points if all(map(operator.lt, p, reference)))
    if len(reference) == 1:
        return reference[0] - points[0][0] if points else 0.0
    edges = pairwise([*(p[0] for p in points), reference[0]])
    return sum(
        (high - low) * hypervolume([p[1:] for p in points[: i + 1]], reference[1:])
        for i, (low, high) in enumerate(edges)
    )


def branin_currin(seed):
    """With the reference point and best volume that BoTorch gives for it."""
    first = branin(seed).truth

    def truth(p):
        x, y = p["x0"], p["x1"]
        ratio = (2300 * x**3 + 1900 * x**2 + 2092 * x + 60) / (100 * x**3 + 500 * x**2 + 4 * x + 20)
        return first({"x": 15 * x - 5, "y": 15 * y}), ratio * (1 - math.exp(-0.5 / y) if y else 1)

    return TradeOff(box(2, 0, 1), truth, reference=(18, 6), optimum=59.3601)


def dtlz2(seed, metrics=2):
    """Six parameters. The front is part of the unit sphere (Deb et al., CEC 2002)."""

    def truth(p):
        x = [p[f"x{i}"] for i in range(6)]
        radius, values = 1 + sum((v - 0.5) ** 2 for v in x[metrics - 1 :]), []
        for turn in x[: metrics - 1]:
            values.append(radius * math.sin(turn * math.pi / 2))
            radius *= math.cos(turn * math.pi / 2)
        return (*values, radius)

    sphere = math.pi ** (metrics / 2) / math.gamma(metrics / 2 + 1) / 2**metrics
    return TradeOff(box(6, 0, 1), truth, reference=(1.1,) * metrics, optimum=1.1**metrics - sphere)


def dtlz2_of_three(seed):
    return dtlz2(seed, 3)


def warmer(path, seed, source="true"):
    """Direct arylation at 105 °C, with 50 random rows from 90 °C as a related source.

    Their yields are "true", "shuffled" or "reversed", or true but of "renamed" ligands, bases and
    solvents, so that they show a clear pattern that is of no use. With "no", there is no source.
    """
    rng, whole = Random(f"source {seed}"), table(path)
    rows = rng.sample([row for row in whole.rows if row["temperature_c"] == 90], 50)
    yields = list(map(whole.truth, rows))
    if source == "shuffled":
        rng.shuffle(yields)
    if source == "reversed":
        yields = [100 - y for y in yields]
    for name in ("ligand", "base", "solvent") if source == "renamed" else ():
        levels = whole.parameters[name]
        renamed = dict(zip(levels, rng.sample(levels, len(levels)), strict=True))
        rows = [row | {name: renamed[row[name]]} for row in rows]
    earlier = [Observation(row, {"y": y}) for row, y in zip(rows, yields, strict=True)]
    return Problem(
        whole.parameters | {"temperature_c": [105]},
        whole.truth,
        "maximize",
        related=[] if source == "no" else [earlier],
    )


@cache
def table(path):
    """A published table whose last column is to be maximised. Replicate rows are averaged."""
    with open(path, encoding="utf-8", newline="") as file:
        (*names, _), *lines = csv.reader(file)
    results = {}
    for *cells, value in lines:
        key = tuple(float(c) if c.replace(".", "", 1).isdigit() else c for c in cells)
        results.setdefault(key, []).append(float(value))

    def truth(p):
        values = results.get(tuple(p[name] for name in names))
        return fmean(values) if values else None

    # As in a campaign: numbers in order, and names as they first appear.
    columns = [list(dict.fromkeys(column)) for column in zip(*results, strict=True)]
    levels = [sorted(c) if all(type(level) is float for level in c) else c for c in columns]
    parameters = dict(zip(names, levels, strict=True))
    rows = [dict(zip(names, key, strict=True)) for key in results]
    return Problem(parameters, truth, "maximize", rows=rows)

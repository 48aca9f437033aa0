"""The examples that `steploop init` writes: a search for settings, and a code experiment."""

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

CODE_SPEC = """\
# A model edits tour.py, and an edit is kept only if judge.py measures a real gain.
# Your files stay as they are until you run `steploop apply`.
objective = "Find shorter round trips through the cities. Use the standard library only."

[code]
files = ["tour.py"]                            # all that the model may change
context = ["judge.py"]                         # shown, and never changed
holdout = ["python", "judge.py", "--holdout"]  # other cities; the model never sees this score
# check = ["python", "-m", "pytest", "-q"]     # must pass before a version is measured
# unattended = true                            # run the edits unread, in the sandbox

[metrics]
length = "minimize"

[experiment]
command = ["python", "judge.py"]
timeout = 20   # seconds for one run

[budget]
trials = 20    # versions to try
"""

PROGRAM = '''\
import math

CENTRE_X = 0.3
CENTRE_Y = 0.3


def tour(cities):
    """The order in which to visit the cities, which are points (x, y) in the unit square."""

    def angle(index):
        x, y = cities[index]
        return math.atan2(y - CENTRE_Y, x - CENTRE_X)

    return sorted(range(len(cities)), key=angle)
'''

JUDGE = '''\
"""Print the mean length of the round trips that tour.py finds on a few maps."""

import math
import random
import sys

from tour import tour

MAPS, CITIES = 3, 80
rng = random.Random(2 if "--holdout" in sys.argv else 1)
total = 0.0
for _ in range(MAPS):
    cities = [(rng.random(), rng.random()) for _ in range(CITIES)]
    order = list(tour(list(cities)))
    if sorted(order) != list(range(CITIES)):
        sys.exit("a tour must visit each city once")
    total += sum(math.dist(cities[order[i - 1]], cities[order[i]]) for i in range(CITIES))
print(f"length: {total / MAPS:.4f}")
'''

SEARCH_FILES = {"spec.toml": SPEC, "experiment.py": EXPERIMENT}
CODE_FILES = {"spec.toml": CODE_SPEC, "tour.py": PROGRAM, "judge.py": JUDGE}

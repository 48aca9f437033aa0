"""The small code experiment that `steploop init --code` writes."""

SPEC = """\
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

FILES = {"spec.toml": SPEC, "tour.py": PROGRAM, "judge.py": JUDGE}

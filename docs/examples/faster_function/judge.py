"""Time close_pairs on points in the plane, and fail if its answer is wrong."""

import itertools
import math
import random
import sys
import time

from pairs import close_pairs

COUNT, RADIUS = 500, 0.03
rng = random.Random(2 if "--holdout" in sys.argv else 1)
points = [(rng.random(), rng.random()) for _ in range(COUNT)]
pairs = itertools.combinations(range(COUNT), 2)
expected = [(i, j) for i, j in pairs if math.dist(points[i], points[j]) <= RADIUS]

started = time.process_time()
found = close_pairs(points, RADIUS)
seconds = time.process_time() - started

if found != expected:
    sys.exit("close_pairs gave a wrong answer")
print(f"milliseconds: {1000 * seconds:.4f}")

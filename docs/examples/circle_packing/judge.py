"""Check a packing, and print the sum of its radii."""

import itertools
import math
import sys

from pack import pack

COUNT, TOLERANCE = 26, 1e-9
circles = [tuple(map(float, circle)) for circle in pack(COUNT)]

if len(circles) != COUNT:
    sys.exit(f"there are {len(circles)} circles, not {COUNT}")
for i, (x, y, r) in enumerate(circles):
    if not all(0 <= r <= gap + TOLERANCE for gap in (x, y, 1 - x, 1 - y)):
        sys.exit(f"circle {i} is not inside the square")
for (i, a), (j, b) in itertools.combinations(enumerate(circles), 2):
    if (overlap := a[2] + b[2] - math.dist(a[:2], b[:2])) > TOLERANCE:
        sys.exit(f"circles {i} and {j} overlap by {overlap:.2g}")
print(f"radii: {sum(r for _, _, r in circles):.6f}")

"""The little linear algebra that the search needs, on lists, and the standard normal distribution.

A symmetric or lower-triangular matrix is stored as its lower rows, so row i has i + 1 entries.
Inner loops are `sum(map(mul, ...))`, which runs in C and stops at the shorter list.
Chances are in forms that stay accurate far into the tails.
"""

import math
from collections.abc import Iterable, Sequence
from operator import mul

Triangle = list[list[float]]
FAR_TAIL = -20.0  # beyond it `erfc` nears underflow, and the tail's own formula is exact enough
NARROW = 1e-3  # an interval this short has the same density all over
LOG_ROOT_TAU = math.log(math.tau) / 2


def dot(a: Iterable[float], b: Iterable[float]) -> float:
    total: float = sum(map(mul, a, b))
    return total


def gram(vectors: Sequence[Sequence[float]]) -> Triangle:
    """The dot product of every two vectors."""
    return [[sum(map(mul, a, b)) for b in vectors[: i + 1]] for i, a in enumerate(vectors)]


def forward(
    factor: Triangle, vector: Sequence[float], solved: list[float] | None = None
) -> list[float]:
    """Solve L x = vector. Given the part of x that is `solved`, and the later rows, extend it."""
    solution = [] if solved is None else solved
    for row, value in zip(factor, vector, strict=False):
        solution.append((value - sum(map(mul, row, solution))) / row[-1])
    return solution


def backward(factor: Triangle, vector: Sequence[float]) -> list[float]:
    """Solve Lᵀ x = vector."""
    rest = list(vector)
    solution = []
    for row in reversed(factor):
        last = rest.pop() / row[-1]
        solution.append(last)
        rest = [value - last * entry for value, entry in zip(rest, row, strict=False)]
    return solution[::-1]


def solve(factor: Triangle, vector: Sequence[float]) -> list[float]:
    """Solve L Lᵀ x = vector."""
    return backward(factor, forward(factor, vector))


def extend(factor: Triangle, row: Sequence[float]) -> None:
    """Grow a Cholesky factor by the next lower row of its matrix."""
    solved = forward(factor, row)
    # The floor absorbs rounding when two rows are nearly the same.
    solved.append(math.sqrt(max(row[-1] - dot(solved, solved), 1e-12 * row[-1])))
    factor.append(solved)


def cholesky(matrix: Iterable[Sequence[float]]) -> Triangle:
    """The L for which L Lᵀ is the matrix."""
    factor: Triangle = []
    for row in matrix:
        extend(factor, row)
    return factor


def inverse(factor: Triangle) -> Triangle:
    """The inverse of L Lᵀ."""
    columns: Triangle = []  # of the inverse of L, each from the diagonal down
    for j, diagonal in enumerate(factor):
        column = [1 / diagonal[-1]]
        for row in factor[j + 1 :]:
            column.append(-sum(map(mul, row[j:], column)) / row[-1])
        columns.append(column[::-1])  # reversed, so that all columns line up at the start
    return gram(columns)


def chance_below(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


def log_density(z: float) -> float:
    return -z * z / 2 - LOG_ROOT_TAU


def log_chance_below(z: float) -> float:
    if z < FAR_TAIL:
        return log_density(z) - math.log(-z)
    return math.log(math.erfc(-z / math.sqrt(2)) / 2)


def log_chance_between(low: float, high: float) -> float:
    """Either end may be infinite."""
    if low + high > 0:  # mirror it into the lower tail, where small chances keep their digits
        low, high = -high, -low
    width = high - low
    if not width > NARROW:
        return log_density(high) + math.log(max(width, 1e-300))
    upper = log_chance_below(high)
    lower = log_chance_below(low) if math.isfinite(low) else -math.inf
    return upper + math.log(max(-math.expm1(lower - upper), 1e-300))


def mean_excess(z: float) -> float:
    """The mean of a normal variable with mean z and unit variance, given that it is above zero."""
    if z < FAR_TAIL:
        return -1 / z
    return z + math.exp(log_density(z) - log_chance_below(z))

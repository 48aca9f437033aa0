"""The little linear algebra that the search needs, on lists.

A symmetric or lower-triangular matrix is stored as its lower rows, so row i has i + 1 entries.
Inner loops are `sum(map(mul, ...))`, which runs in C and stops at the shorter list.
"""

import math
from collections.abc import Iterable, Sequence
from operator import mul

Triangle = list[list[float]]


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

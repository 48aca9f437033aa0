"""Space-filling trials, for the opening and for whenever the results give no lead."""

import math
from collections.abc import Sequence
from itertools import repeat

from .gp import T, Embedding
from .parameters import Params
from .space import Point, Space

T.update(pool=100, reach=1.0, herd=1.0)


def most_needed(space: Space, pool: Sequence[Params], tried: Sequence[Point]) -> Params:
    """The member of a random pool where trials are thinnest, compared with the pool itself."""
    if not tried:
        return pool[0]
    points = [space.encode(params) for params in pool]
    embed = Embedding(space.categorical, [1.0] * len(space.categorical), points)
    vectors, occupied = list(map(embed, points)), list(map(embed, tried))
    gaps = sorted(min(map(math.dist, repeat(vector), occupied)) for vector in vectors)
    reach = T["reach"] * gaps[len(gaps) * 3 // 4] or 1.0

    def crowding(vector: tuple[float, ...], others: Sequence[tuple[float, ...]]) -> float:
        return sum([math.exp(-((d / reach) ** 2)) for d in map(math.dist, repeat(vector), others)])

    def need(index: int) -> float:
        wanted = crowding(vectors[index], vectors) / len(vectors)
        return T["herd"] * wanted - crowding(vectors[index], occupied) / (len(occupied) + 1)

    return pool[max(range(len(pool)), key=need)]

import math

INNER_RING = 0.2
OUTER_RING = 0.4


def pack(count):
    """A list of `count` circles (x, y, radius) in the unit square, of which no two overlap."""
    inner = count // 3
    centres = [(0.5, 0.5), *ring(inner, INNER_RING), *ring(count - inner - 1, OUTER_RING)]
    return [(x, y, room(x, y, centres)) for x, y in centres]


def ring(count, radius):
    angles = [2 * math.pi * i / count for i in range(count)]
    return [(0.5 + radius * math.cos(a), 0.5 + radius * math.sin(a)) for a in angles]


def room(x, y, centres):
    """The distance to the nearest wall, or half that to the nearest other centre."""
    nearest = sorted(math.dist((x, y), centre) for centre in centres)[1]
    return min(x, y, 1 - x, 1 - y, nearest / 2)

import math


def close_pairs(points, radius):
    """The sorted pairs (i, j), with i < j, of the points that are at most `radius` apart."""
    pairs = []
    for i in range(len(points)):
        for j in range(len(points)):
            distance = math.sqrt(
                sum((a - b) ** 2 for a, b in zip(points[i], points[j], strict=True))
            )
            if i < j and distance <= radius:
                pairs.append((i, j))
    return sorted(pairs)

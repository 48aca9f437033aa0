"""The standard normal distribution, in forms that stay accurate far into its tails."""

import math

FAR_TAIL = -20.0  # beyond it `erfc` nears underflow, and the tail's own formula is exact enough
NARROW = 1e-3  # an interval this short has the same density all over
LOG_ROOT_TAU = math.log(math.tau) / 2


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

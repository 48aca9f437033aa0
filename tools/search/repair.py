"""Move a point onto its constraints, for regions that random draws never hit, such as a mixture."""

import math
from collections.abc import Sequence

from .constraints import Condition
from .linalg import cholesky, dot, gram, solve
from .parameters import Ordered, Params, Range

Numeric = Range | Ordered

NEWTON_STEPS = 20
MAX_STALLS = (
    4  # steps that fail to halve the gaps, after which the conditions are taken to conflict
)
DAMPING = 1e-11  # makes a step toward limits that contradict each other a compromise between them
NUDGE = 1e-6  # in positions, for measuring a slope


def repair(
    params: Params, free: Sequence[Numeric], conditions: Sequence[Condition]
) -> Params | None:
    """A nearby point with allowed values that meets every condition, if one is found.

    Rounding breaks an equality. Usually the last parameter alone can make up for all the others.
    If not, they are rounded one at a time, in the order given, and those still free make up for it.
    """
    point = dict(params)
    if not _project(point, free, conditions):
        return None
    rounded = {**point, **{p.name: p.nearest(float(point[p.name])) for p in free[:-1]}}
    return _round(rounded, free[-1:], conditions) or _round(point, free, conditions)


def _round(
    point: Params, free: Sequence[Numeric], conditions: Sequence[Condition]
) -> Params | None:
    if not _project(point, free, conditions):
        return None
    for index, parameter in enumerate(free):
        exact, rest = float(point[parameter.name]), free[index + 1 :]
        point[parameter.name] = parameter.nearest(exact)
        if not _project(point, rest, conditions):
            point[parameter.name] = _second_choice(parameter, exact, conditions)
            if not _project(point, rest, conditions):
                return None
    return point


def _second_choice(parameter: Numeric, exact: float, conditions: Sequence[Condition]) -> float:
    """When the nearest value will not do: more digits for an equality, else round the other way."""
    if parameter.size is None and any(condition.equality for condition in conditions):
        return min(max(float(f"{exact:.12g}"), parameter.low), parameter.high)
    nearest = parameter.nearest(exact)
    reach = exact - nearest
    while reach and abs(reach) < 2 * (parameter.high - parameter.low):
        reach *= 2
        if (other := parameter.nearest(nearest + reach)) != nearest:
            return other
    return nearest


def _project(point: Params, free: Sequence[Numeric], conditions: Sequence[Condition]) -> bool:
    """Take the shortest Newton steps that close the gaps. `point` changes only on success."""
    moved = dict(point)
    crossed: set[int] = set()  # limits that stay in play, so that no later step undoes them
    stalls, earlier_size = 0, math.inf
    for _ in range(NEWTON_STEPS):
        broken = {index for index, each in enumerate(conditions) if not each.holds(moved)}
        if not broken:
            point.update(moved)
            return True
        if not free or any(conditions[index].gap is None for index in broken):
            return False
        try:
            size = math.hypot(*(_gap(conditions[index], moved) for index in sorted(broken)))
            if crossed == broken and math.isclose(size, earlier_size, rel_tol=1e-6):
                return False  # this is the best compromise, and it is not enough
            if size > earlier_size / 2:
                # Holding every crossed limit at its very edge may be what is impossible.
                stalls, crossed = stalls + 1, set()
                if stalls > MAX_STALLS:
                    return False
            crossed |= broken
            in_play = [c for index, c in enumerate(conditions) if c.equality or index in crossed]
            free, earlier_size = _newton_step(moved, free, in_play), size
        except (ArithmeticError, ValueError):
            return False
    return False


def _newton_step(
    point: Params, free: Sequence[Numeric], conditions: Sequence[Condition]
) -> list[Numeric]:
    """Move `point`, and return the parameters that have not run into a bound."""
    slopes, gaps = [], []
    for condition in conditions:
        gap = _gap(condition, point)
        row = [_slope(condition, gap, point, parameter) for parameter in free]
        # A gap that no free parameter moves, such as that of a finished mixture, is left alone.
        if steepness := math.hypot(*row):
            slopes.append([slope / steepness for slope in row])
            gaps.append(gap / steepness)
    matrix = gram(slopes)
    for row in matrix:
        row[-1] += DAMPING
    pulls = solve(cholesky(matrix), gaps)
    unblocked = []
    for parameter, column in zip(free, zip(*slopes, strict=True), strict=True):
        value, change = float(point[parameter.name]), dot(pulls, column) * _scale(parameter, point)
        if not math.isfinite(change):
            raise OverflowError
        target = 0.0 if math.isclose(value, change, rel_tol=1e-8) else value - change
        point[parameter.name] = min(max(target, parameter.low), parameter.high)
        if parameter.low <= target <= parameter.high:
            unblocked.append(parameter)
    return unblocked


def _gap(condition: Condition, point: Params) -> float:
    return float(condition.gap(point)) if condition.gap else 0.0


def _slope(condition: Condition, gap: float, point: Params, parameter: Numeric) -> float:
    if parameter.name not in condition.names:
        return 0.0
    nudged = float(point[parameter.name]) + NUDGE * _scale(parameter, point)
    return (_gap(condition, {**point, parameter.name: nudged}) - gap) / NUDGE


def _scale(parameter: Numeric, point: Params) -> float:
    """How much the value changes per unit of position."""
    if isinstance(parameter, Range) and parameter.log:
        return float(point[parameter.name]) * math.log(parameter.high / parameter.low)
    return parameter.high - parameter.low

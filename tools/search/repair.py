"""Move a point onto its constraints, for regions that random draws never hit, such as a mixture."""

import math
from collections.abc import Sequence

from .constraints import Condition, Formula
from .linalg import cholesky, dot, gram, solve
from .parameters import Ordered, Params, Range

Numeric = Range | Ordered

NEWTON_STEPS = 20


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
    active: list[Formula] = []
    for _ in range(NEWTON_STEPS):
        broken = [c for c in conditions if not c.holds(moved)]
        if not broken:
            point.update(moved)
            return True
        if not free or any(c.gap is None for c in broken):
            return False
        # Equalities, and limits once crossed, stay in play so that no later step undoes them.
        active += [
            c.gap
            for c in conditions
            if c.gap and c.gap not in active and (c.equality or c in broken)
        ]
        try:
            free = _newton_step(moved, free, active)
        except (ArithmeticError, ValueError):
            return False
    return False


def _newton_step(point: Params, free: Sequence[Numeric], gaps: Sequence[Formula]) -> list[Numeric]:
    """Move `point`, and return the parameters that have not run into a bound."""
    rows = [([_slope(gap, point, parameter) for parameter in free], gap(point)) for gap in gaps]
    # A gap that no free parameter moves, such as that of a finished mixture, is left alone.
    slopes, sizes = zip(*(row for row in rows if any(row[0])), strict=True)
    pulls = solve(cholesky(gram(slopes)), sizes)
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


def _slope(gap: Formula, point: Params, parameter: Numeric) -> float:
    nudged = float(point[parameter.name]) + 1e-6 * _scale(parameter, point)
    return float(gap({**point, parameter.name: nudged}) - gap(point)) / 1e-6


def _scale(parameter: Numeric, point: Params) -> float:
    """How much the value changes per unit of position."""
    if isinstance(parameter, Range) and parameter.log:
        return float(point[parameter.name]) * math.log(parameter.high / parameter.low)
    return parameter.high - parameter.low

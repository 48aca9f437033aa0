"""Sampling allowed settings: from bounds and constraints, or from the rows of a table.

Random draws never hit a thin region, such as a blend. There a draw is *repaired*, which moves it
onto the constraints, and then *stirred*, which spreads the repaired draws evenly.
"""

import math
from collections.abc import Sequence, Set
from functools import cached_property
from itertools import product
from random import Random

from .constraints import TOLERANCE, Condition, choose_options
from .geometry import Axis, Embedding, Vector, distances
from .numerics import cholesky, dot, gram, solve
from .parameters import DIGITS, Categorical, Ordered, Params, Range
from .rules import Key, Rules

REDRAWS = 10  # plain draws that may break a constraint before one is repaired instead
FEW_LEVELS = 8  # a step on a grid with fewer values is as big a jump as a change of category
RADIUS_SPREAD = 0.7  # of the log of a step's size, so that some steps are long and some short
SHORTEST_STRIDE, LONGEST_STRIDE = 0.3, 1.2  # as shares of the way between two settings
STIRS = 3  # moves of each constrained parameter, after which a repaired draw has left the edges
STIR_TRIES = 8  # ever shorter, for one move
ROWS_COMPARED = 400  # when looking for a nearby row
Numeric = Range | Ordered

NEWTON_STEPS = 20
MAX_STALLS = 4  # steps that fail to halve the gaps, before the conditions are taken to conflict
DAMPING = 1e-11  # makes a step toward limits that contradict each other a compromise between them
NUDGE = 1e-6  # in positions, for measuring a slope


class Domain:
    """Where allowed settings come from: everything within the bounds that meets the constraints."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._numeric = {n: p for n, p in rules.parameters.items() if isinstance(p, Numeric)}

    def draw(self, rng: Random) -> Params | None:
        """Random allowed settings, or None if this attempt found none."""
        kept: Params = {}
        for _ in range(REDRAWS):
            params = self.rules.complete(kept, rng)
            conditions = choose_options(self.rules.conditions, params, rng)
            broken = [condition for condition in conditions if not condition.holds(params)]
            if not broken:
                return params
            mendable = all(condition.gap for condition in broken)
            if mendable and any(condition.equality for condition in broken):
                break  # no draw would ever hit an equality
            # Levels stay if numbers can mend it, or one that allows few numbers would be rare.
            kept = {n: v for n, v in params.items() if mendable and n not in self._numeric}
        edge = self.settle(params, rng)
        return edge and self._stir(edge, rng)

    def settle(self, params: Params, rng: Random) -> Params | None:
        """These settings if they are allowed, else nearby ones that are, or None."""
        return self.mend(params, params.keys(), rng)

    def mend(self, params: Params, movable: Set[str], rng: Random) -> Params | None:
        """Make these settings meet the constraints, if moving the `movable` numbers can do that."""
        if self.rules.allow(params):
            return params
        free = [parameter for name, parameter in self._numeric.items() if name in movable]
        free = rng.sample(free, len(free))
        # The last one has to absorb the rounding: let it be fine, and not stuck at a bound.
        free.sort(key=lambda p: (p.size or math.inf, p.low < float(params[p.name]) < p.high))
        conditions = choose_options(self.rules.conditions, params, rng)
        mended = _repair(params, free, [c for c in conditions if c.names <= params.keys()])
        if mended and self.rules.whens:  # moving a number may have switched parameters on or off
            mended = self.rules.complete(mended, rng)
        return mended if mended and self.rules.allow(mended) else None

    def neighbour(self, params: Params, radius: float, rng: Random) -> Params | None:
        """Move one parameter for certain and about half of the others, then mend what broke."""
        moved = dict(params)
        chosen = rng.choice(list(params))
        radius *= rng.lognormvariate(0, RADIUS_SPREAD)
        for name, value in params.items():
            parameter = self.rules.parameters[name]
            # A change of level is a big jump, so two at once should be rare.
            jumps = isinstance(parameter, Categorical) or (parameter.size or math.inf) < FEW_LEVELS
            if name == chosen or rng.random() < (0.5 / len(moved) if jumps else 0.5):
                moved[name] = parameter.move(value, radius, rng)
        return self.settle(self.rules.complete(moved, rng) if self.rules.whens else moved, rng)

    def stride(self, params: Params, behind: Params, ahead: Params, rng: Random) -> Params | None:
        """Move the numbers by a random share of the way that leads from `behind` to `ahead`."""
        moved, share = dict(params), rng.uniform(SHORTEST_STRIDE, LONGEST_STRIDE)
        for name in params.keys() & behind.keys() & ahead.keys():
            parameter = self.rules.parameters[name]
            if not isinstance(parameter, Categorical):
                way = parameter.position(ahead[name]) - parameter.position(behind[name])
                moved[name] = parameter.at(parameter.position(params[name]) + share * way)
        return self.settle(self.rules.complete(moved, rng) if self.rules.whens else moved, rng)

    def _stir(self, params: Params, rng: Random) -> Params:
        """Walk at random through the allowed settings. Repairs alone would pile up on the limits.

        A parameter moves alone, or trades with another so that a sum of both stays as it is.
        """
        names = self._numeric.keys() - self.rules.switches
        movable = [self._numeric[name] for name in params if name in names]
        for parameter in movable * STIRS:
            ties = [c for c in self.rules.conditions if parameter.name in c.names]
            if ties and parameter.size != 1:
                tie = rng.choice([each for each in ties if each.equality] or ties)
                pair = [p for p in movable if p.name in tie.names and p is not parameter]
                pair = [rng.choice(pair)] if pair and (tie.equality or rng.random() < 0.5) else []
                params = self._slide(params, sorted([parameter, *pair], key=_fineness), tie, rng)
        return params

    def _slide(self, params: Params, pair: list[Numeric], tie: Condition, rng: Random) -> Params:
        """Move the first parameter to any allowed value with equal chance, by slice sampling."""
        lead, follower = pair[0], pair[-1]
        rate = _exchange_rate(tie, params, lead, follower) if len(pair) > 1 else 0.0
        margin = 0.5 / max((lead.size or math.inf) - 1, 1)  # the end values get a whole step too
        low, here, high = -margin, lead.position(params[lead.name]), 1 + margin
        for _ in range(STIR_TRIES):
            position = rng.uniform(low, high)
            value = lead.at(position)
            exact = params[follower.name] + rate * (value - params[lead.name])
            if -TOLERANCE <= follower.position(exact) <= 1 + TOLERANCE:
                moved = params | {follower.name: follower.nearest(exact), lead.name: value}
                if rate and tie.equality and not tie.holds(moved):
                    moved[follower.name] = _second_choice(follower, exact, [tie])
                if self.rules.allow(moved):
                    return moved
            low, high = (position, high) if position < here else (low, position)
        return params

    @cached_property
    def listed(self) -> list[Params]:
        """All allowed settings, where there are few enough."""
        rules = self.rules
        grid = product(*(parameter.values() for parameter in rules.parameters.values()))
        cells = map(rules.params_of, grid)
        if rules.whens:  # cells that differ only in inactive parameters are the same settings
            active = map(self._active, cells)
            cells = map(rules.params_of, dict.fromkeys(map(rules.key, active)))
        allowed, conditions = [], list(rules.conditions)
        for cell in cells:
            broken = next((i for i, each in enumerate(conditions) if not each.holds(cell)), None)
            if broken is None:
                allowed.append(cell)
            else:  # what rules out one cell is likely to rule out others, so it is asked first
                conditions.insert(0, conditions.pop(broken))
        return allowed

    def _active(self, cell: Params) -> Params:
        return self.rules.build(lambda parameter: cell[parameter.name])


def _fineness(parameter: Numeric) -> float:
    """Of two that trade, the coarser leads, since the finer can match any of its steps."""
    steps = (parameter.size or 10**DIGITS + 1) - 1
    return steps / (parameter.high - parameter.low or 1)


def _exchange_rate(tie: Condition, params: Params, lead: Numeric, follower: Numeric) -> float:
    """How far the follower must move for each unit of the lead, if the condition is linear."""
    try:
        gap = tie.gap or tie.test
        a, b = (gap(params | {p.name: params[p.name] + 1}) - gap(params) for p in (lead, follower))
        return float(-a / b) if math.isfinite(a / b) else 0.0
    except (ArithmeticError, ValueError, KeyError):
        return 0.0


class Rows(Domain):
    """A domain that has only the rows of a table of measurements."""

    def __init__(self, rules: Rules, axes: Sequence[Axis], rows: dict[Key, Params]) -> None:
        super().__init__(rules)
        self._axes, self._rows = axes, rows
        self.listed = list(rows.values())

    def draw(self, rng: Random) -> Params | None:
        return rng.choice(self.listed) if self.listed else None

    def settle(self, params: Params, rng: Random) -> Params:
        """This row, or the nearest of a few hundred, taken at even intervals through the table."""
        if row := self._rows.get(self.rules.key(params)):
            return row
        embed, vectors = self._embedded
        interval = len(vectors) // ROWS_COMPARED + 1
        start = rng.randrange(interval)
        gaps = distances(embed(self.rules.encode(params)), vectors[start::interval])
        return self.listed[start + interval * gaps.index(min(gaps))]

    @cached_property
    def _embedded(self) -> tuple[Embedding, list[Vector]]:
        points = list(map(self.rules.encode, self.listed))
        embed = Embedding(self._axes, points[:: 2 * len(points) // ROWS_COMPARED + 1])
        return embed, list(map(embed, points))


def _repair(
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
        short, long = float(f"{exact:.8g}"), float(f"{exact:.12g}")
        digits = short if math.isclose(short, long, rel_tol=TOLERANCE) else long
        return min(max(digits, parameter.low), parameter.high)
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

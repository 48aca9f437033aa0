"""Drawing random allowed settings: from bounds and constraints, or from the rows of a table."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from random import Random

from .constraints import choose_options
from .geometry import Axis, Embedding, Vector, distances
from .parameters import Categorical, Ordered, Params, Range
from .repair import repair
from .rules import Key, Rules

REDRAWS = 10  # plain draws that may break a constraint before one is repaired instead
FEW_LEVELS = 8  # a step on a grid with fewer values is as big a jump as a change of category
RADIUS_SPREAD = 0.7  # of the log of a step's size, so that some steps are long and some short
LONGEST_WANDER, SHORTEST_WANDER = 0.2, 0.004  # as shares of a range
SHORTEST_STRIDE, LONGEST_STRIDE = 0.3, 1.2  # as shares of the way between two settings
ROWS_COMPARED = 400  # when looking for a nearby row


class Source(ABC):
    """Where allowed settings come from."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    @abstractmethod
    def draw(self, rng: Random) -> Params | None:
        """Random allowed settings, or None if this attempt found none."""

    @abstractmethod
    def settle(self, params: Params, rng: Random) -> Params | None:
        """These settings if they are allowed, else nearby ones that are, or None."""

    @property
    @abstractmethod
    def listed(self) -> list[Params]:
        """All allowed settings, where there are few enough."""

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
        return self.settle(self.complete(moved, rng) if self.rules.whens else moved, rng)

    def stride(self, params: Params, behind: Params, ahead: Params, rng: Random) -> Params | None:
        """Move the numbers by a random share of the way that leads from `behind` to `ahead`."""
        moved, share = dict(params), rng.uniform(SHORTEST_STRIDE, LONGEST_STRIDE)
        for name in params.keys() & behind.keys() & ahead.keys():
            parameter = self.rules.parameters[name]
            if not isinstance(parameter, Categorical):
                way = parameter.position(ahead[name]) - parameter.position(behind[name])
                moved[name] = parameter.at(parameter.position(params[name]) + share * way)
        return self.settle(self.complete(moved, rng) if self.rules.whens else moved, rng)

    def wander(self, params: Params, rng: Random) -> Params:
        """Take a step of any size from allowed settings, or stay if it leads nowhere."""
        radius = LONGEST_WANDER * (SHORTEST_WANDER / LONGEST_WANDER) ** rng.random()
        return self.neighbour(params, radius, rng) or params

    def complete(self, params: Params, rng: Random) -> Params:
        """Draw the active parameters that have no value, and drop the inactive ones."""
        return self.rules.build(lambda p: params[p.name] if p.name in params else p.sample(rng))


class Region(Source):
    """Everything within the bounds that meets the constraints."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules)
        self._numeric = {
            n: p for n, p in rules.parameters.items() if isinstance(p, Range | Ordered)
        }

    def draw(self, rng: Random) -> Params | None:
        kept: Params = {}
        for _ in range(REDRAWS):
            params = self.complete(kept, rng)
            conditions = choose_options(self.rules.conditions, params, rng)
            broken = [condition for condition in conditions if not condition.holds(params)]
            if not broken:
                return params
            mendable = all(condition.gap for condition in broken)
            if mendable and any(condition.equality for condition in broken):
                return self.settle(params, rng)  # no draw would ever hit an equality
            # Levels stay if numbers can mend it, or one that allows few numbers would be rare.
            kept = {n: v for n, v in params.items() if mendable and n not in self._numeric}
        edge = self.settle(params, rng)
        return edge and self.wander(edge, rng)  # which may lead inside the region

    def settle(self, params: Params, rng: Random) -> Params | None:
        if self.rules.allow(params):
            return params
        free = [parameter for name, parameter in self._numeric.items() if name in params]
        free = rng.sample(free, len(free))
        # The last one has to absorb the rounding: let it be fine, and not stuck at a bound.
        free.sort(key=lambda p: (p.size or math.inf, p.low < float(params[p.name]) < p.high))
        conditions = choose_options(self.rules.conditions, params, rng)
        mended = repair(params, free, [c for c in conditions if c.names <= params.keys()])
        if mended and self.rules.whens:  # moving a number may have switched parameters on or off
            mended = self.complete(mended, rng)
            return mended if self.rules.allow(mended) else None
        return mended

    @cached_property
    def listed(self) -> list[Params]:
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


class Rows(Source):
    """The rows of a table of measurements."""

    def __init__(self, rules: Rules, axes: Sequence[Axis], rows: dict[Key, Params]) -> None:
        super().__init__(rules)
        self._axes, self._rows = axes, rows

    def draw(self, rng: Random) -> Params:
        return rng.choice(self.listed)

    def settle(self, params: Params, rng: Random) -> Params:
        return self._rows.get(self.rules.key(params)) or self._nearby_row(params, rng)

    @cached_property
    def listed(self) -> list[Params]:
        return list(self._rows.values())

    def _nearby_row(self, params: Params, rng: Random) -> Params:
        """The nearest of a few hundred rows, taken at even intervals through the table."""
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

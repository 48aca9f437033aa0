"""A search space: which settings are allowed, and how to draw them without listing them all."""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from itertools import product
from random import Random

from ..errors import InputError
from .constraints import Constraint, one_way
from .geometry import Axis, Embedding, Point, Vector, distances
from .parameters import Categorical, Ordered, Parameter, Params, Range, Value, parse_parameter
from .repair import repair

Key = tuple[Value, ...]

MAX_PARAMETERS = 100
MAX_CONSTRAINTS = 100
MAX_LISTED = 100_000  # a larger grid is only ever sampled
FEW_VALUES = 12  # a space is coarse if no number in it has more
PATIENCE = 300  # draws in a row that bring nothing new before sampling gives up


class Space:
    """Built from a spec's [parameters], its constraints and, for a table, the measured rows."""

    def __init__(
        self,
        parameters: Mapping[str, object],
        constraints: Sequence[str] = (),
        rows: Iterable[Mapping[str, object]] | None = None,
    ) -> None:
        self.parameters = _parse_parameters(parameters)
        self.constraints = _parse_constraints(constraints, self.parameters)
        self.axes = tuple(
            Axis(isinstance(p, Categorical), p.size) for p in self.parameters.values()
        )
        self.coarse = all(a.categorical or (a.size or math.inf) <= FEW_VALUES for a in self.axes)
        self._conditions = [part for each in self.constraints for part in each.conditions]
        self._numeric = [p for p in self.parameters.values() if isinstance(p, Range | Ordered)]
        self._rows = None if rows is None else self._allowed_rows(rows)
        self._examples: list[Params] = []
        self._examples += self.sample(Random(0), 1)
        if not self._examples:
            texts = " and ".join(repr(constraint.text) for constraint in self.constraints)
            raise InputError(
                f"constraints: no settings within the bounds and steps were found to meet {texts}; "
                "loosen a constraint or change the bounds"
            )

    @property
    def size(self) -> int | None:
        """The number of rows, or of grid cells before constraints; None for a continuum."""
        if self._rows is not None:
            return len(self._rows)
        return math.prod(parameter.size or 0 for parameter in self.parameters.values()) or None

    def read(self, params: Mapping[str, object]) -> Params:
        """Give earlier data its types. It may lie outside today's bounds and constraints."""
        return self._convert(params, lambda parameter, value: parameter.read(value))

    def clean(self, proposal: Mapping[str, object]) -> Params:
        """Round a proposal to the grid and check it. The InputError says why it is refused."""
        for name in proposal:
            if name not in self.parameters:
                names = ", ".join(self.parameters)
                raise InputError(f"{reprlib.repr(name)} is not a parameter; give only {names}")
        params = self._convert(proposal, lambda parameter, value: parameter.clean(value))
        for constraint in self.constraints:
            if not constraint.holds(params):
                raise InputError(f"{_show(params)} breaks the constraint {constraint.text}")
        if self._rows is not None and self.key(params) not in self._rows:
            raise InputError(f"{_show(params)} is not in the table; choose a measured row")
        return params

    def contains(self, params: Mapping[str, object]) -> bool:
        """Whether these very settings could be proposed today."""
        try:
            typed = self.read(params)
            return self.clean(typed) == typed
        except InputError:
            return False

    def meets_constraints(self, params: Mapping[str, Value]) -> bool:
        return all(condition.holds(params) for condition in self._conditions)

    def key(self, params: Mapping[str, Value]) -> Key:
        """Equal for repeats of the same settings, and hashable."""
        return tuple([parameter.read(params[name]) for name, parameter in self.parameters.items()])

    def params_of(self, key: Key) -> Params:
        return dict(zip(self.parameters, key, strict=True))

    def encode(self, params: Mapping[str, Value]) -> Point:
        return tuple([each.position(params[name]) for name, each in self.parameters.items()])

    def exhausted(self, tried: Iterable[Mapping[str, Value]]) -> bool:
        return not self.sample(Random(0), 1, set(map(self.key, tried)))

    def check_continues(self, old: "Space") -> None:
        """Refuse a change of spec after which the trials made in `old` would mean nothing."""
        for name in {**old.parameters, **self.parameters}:
            before, now = old.parameters.get(name), self.parameters.get(name)
            if before is None:
                change = "it is new, so earlier trials have no value for it"
            elif now is None:
                change = "it is gone, but earlier trials depend on it (to fix it, list one level)"
            elif before.unit and now.unit and before.unit != now.unit:
                change = f"its unit changed from {before.unit} to {now.unit}"
            elif not _comparable(before, now):
                change = f"it changed from {before.kind} to {now.kind}"
            else:
                continue
            raise InputError(f"parameters.{name}: {change}; undo that, or start a new campaign")

    def sample(self, rng: Random, count: int, taken: Set[Key] = frozenset()) -> list[Params]:
        """Up to `count` different allowed settings that are not taken; [] if none is left."""
        found = _distinct(lambda: self._draw(rng), count, taken)
        listable = MAX_LISTED // 20 if found else MAX_LISTED  # listing is slow, so only in need
        if len(found) < count and (self._rows or (self.size or math.inf) <= listable):
            left = [params for params in self._listed if tuple(params.values()) not in taken]
            return rng.sample(left, min(count, len(left)))
        if found:
            return found
        # What draws no longer find may still be reached from settings that are known to be allowed.
        tried = map(self.params_of, sorted(taken, key=repr))
        known = [*self._examples, *filter(self.contains, tried)]
        return known and _distinct(lambda: self._wander(rng.choice(known), rng), count, taken)

    def clip(self, params: Mapping[str, Value]) -> Params:
        """The nearest values within the bounds. Levels that are gone become the first level."""
        clipped = self.read(params)
        for name, parameter in self.parameters.items():
            if isinstance(parameter, Range | Ordered):
                clipped[name] = parameter.nearest(float(clipped[name]))
            elif parameter.position(clipped[name]) < 0:
                clipped[name] = parameter.at(0)
        return clipped

    def neighbour(self, params: Params, radius: float, rng: Random) -> Params | None:
        """Random allowed settings near these, if any are found."""
        moved = dict(params)
        chosen = rng.choice(list(self.parameters))
        radius *= rng.lognormvariate(0, 0.7)
        for name, parameter in self.parameters.items():
            # A change of level is a big jump, so two at once should be rare.
            jumps = isinstance(parameter, Categorical) or (parameter.size or math.inf) < 8
            if name == chosen or rng.random() < (0.5 / len(moved) if jumps else 0.5):
                moved[name] = parameter.move(params[name], radius, rng)
        return self._settle(moved, rng)

    def _settle(self, params: Params, rng: Random) -> Params | None:
        """These settings if the constraints and the table allow them, else nearby ones or None."""
        if self._rows is not None:
            return self._rows.get(tuple(params.values())) or self._nearby_row(params, rng)
        if self.meets_constraints(params):
            return params
        numeric = rng.sample(self._numeric, len(self._numeric))
        # The last one has to absorb the rounding: let it be fine, and not stuck at a bound.
        numeric.sort(key=lambda p: (p.size or math.inf, p.low < float(params[p.name]) < p.high))
        return repair(params, numeric, list(one_way(self._conditions, params, rng)))

    def _wander(self, params: Params, rng: Random) -> Params:
        """Take a step of any size from allowed settings, or stay if it leads nowhere."""
        return self.neighbour(params, 0.2 * 0.02 ** rng.random(), rng) or params

    def _nearby_row(self, params: Params, rng: Random) -> Params:
        """The nearest of a few hundred rows, taken at even intervals through the table."""
        embed, vectors = self._embedded_rows
        stride = len(vectors) // 400 + 1
        start = rng.randrange(stride)
        gaps = distances(embed(self.encode(params)), vectors[start::stride])
        return self._listed[start + stride * gaps.index(min(gaps))]

    @cached_property
    def _embedded_rows(self) -> tuple[Embedding, list[Vector]]:
        points = list(map(self.encode, self._listed))
        embed = Embedding(self.axes, points[:: len(points) // 200 + 1])
        return embed, list(map(embed, points))

    def _draw(self, rng: Random) -> Params | None:
        if self._rows is not None:
            return rng.choice(self._listed)
        params: Params = {}
        redrawn: Iterable[Parameter] = self.parameters.values()
        for _ in range(10):
            params |= {parameter.name: parameter.sample(rng) for parameter in redrawn}
            broken = [c for c in one_way(self._conditions, params, rng) if not c.holds(params)]
            if not broken:
                return params
            # Levels stay if numbers can mend it, or one that allows few numbers would be rare.
            mendable = all(condition.gap for condition in broken)
            redrawn = self._numeric if mendable else self.parameters.values()
            if mendable and any(condition.equality for condition in broken):
                return self._settle(params, rng)
        edge = self._settle(params, rng)
        return edge and self._wander(edge, rng)  # which may lead inside the region

    @cached_property
    def _listed(self) -> list[Params]:
        if self._rows is not None:
            return list(self._rows.values())
        grid = product(*(parameter.values() for parameter in self.parameters.values()))
        return list(filter(self.meets_constraints, map(self.params_of, grid)))

    def _allowed_rows(self, rows: Iterable[Mapping[str, object]]) -> dict[Key, Params]:
        self._rows = None  # while they are checked against the bounds and constraints alone
        allowed = {self.key(row): row for row in map(self.read, rows) if self.contains(row)}
        if not allowed:
            raise InputError(
                "parameters: no row of the table is within the bounds, levels and constraints; "
                "widen them, or leave [parameters] out"
            )
        return allowed

    def _convert(
        self, params: Mapping[str, object], convert: Callable[[Parameter, object], Value]
    ) -> Params:
        converted = {}
        for name, parameter in self.parameters.items():
            if name not in params:
                raise InputError(f"{name}: it is missing; give {parameter.describe()}")
            try:
                converted[name] = convert(parameter, params[name])
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        return converted


def _distinct(draw: Callable[[], Params | None], count: int, taken: Set[Key]) -> list[Params]:
    found: dict[Key, Params] = {}
    misses = 0
    while len(found) < count and misses < (10 if found else PATIENCE):
        params = draw()
        misses += 1
        if params and (key := tuple(params.values())) not in taken and key not in found:
            found[key], misses = params, 0
    return list(found.values())


def _parse_parameters(specs: Mapping[str, object]) -> dict[str, Parameter]:
    if not isinstance(specs, Mapping) or not specs:
        raise InputError("parameters: add at least one, such as x = { low = 0, high = 1 }")
    if len(specs) > MAX_PARAMETERS:
        raise InputError(f"parameters: there are {len(specs)}; keep at most {MAX_PARAMETERS}")
    parameters = {}
    for name, spec in specs.items():
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"parameters: {name!r} cannot be a name; use some text")
        try:
            parameters[name] = parse_parameter(name, spec)
        except InputError as error:
            raise InputError(f"parameters.{name}: {error}") from None
    return parameters


def _parse_constraints(texts: Sequence[str], known: Mapping[str, Parameter]) -> list[Constraint]:
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise InputError('constraints: write a list of texts, such as ["a + b <= 1"]')
    if len(texts) > MAX_CONSTRAINTS:
        raise InputError(f"constraints: there are {len(texts)}; keep at most {MAX_CONSTRAINTS}")
    constraints = []
    for text in texts:
        try:
            constraints.append(Constraint(text, known))
        except InputError as error:
            raise InputError(f"constraints: in {text[:80]!r}, {error}") from None
    return constraints


def _comparable(before: Parameter, now: Parameter) -> bool:
    if isinstance(before, Ordered) and isinstance(now, Categorical):  # [1, 2] became [1, 2, "none"]
        return any(level in now.levels for level in before.levels)
    return isinstance(before, Categorical) == isinstance(now, Categorical)


def _show(params: Params) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())

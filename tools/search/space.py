"""A search space: checking settings against a spec's parameters, and finding new ones."""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass, field
from random import Random

from ..errors import InputError
from .constraints import Constraint, Formula
from .geometry import Axis, Point, in_bounds
from .goals import Goal, Observation
from .parameters import LARGEST, Categorical, Ordered, Parameter, Params, Range, Value
from .parsing import parse_parameters
from .rules import ABSENT, Key, Rules
from .sampling import Domain, Rows

MAX_LISTED = 100_000  # a larger grid is only ever sampled
QUICKLY_LISTED = 5_000  # a grid this small is listed as soon as draws fall short
FEW_VALUES = 12  # a space is coarse if no number in it has more
PATIENCE = 300  # draws in a row that bring nothing before sampling gives up
PATIENCE_FOR_MORE = 10  # the same, once something has been found
SMALL_SYSTEM = 100  # the entries in a repair's matrices, up to which patience is full
LEAST_PATIENCE = 4
WALK = (0.2, 0.05, 0.015, 0.004)  # steps from allowed settings, as shares of a range
MAX_QUOTED = 5  # constraints in one message
SURVEY = 200  # draws that show how often each parameter is active


@dataclass(frozen=True)
class Placed(Observation):
    """A trial under today's spec, with the point at which the surrogate sees it."""

    point: Point = field(kw_only=True)


class Space:
    """The allowed settings: a spec's [parameters], its constraints and, for a table, its rows.

    A parameter whose `when` does not hold is inactive, and is absent from all settings given out.
    """

    def __init__(
        self,
        parameters: Mapping[str, object],
        constraints: Sequence[str] = (),
        rows: Iterable[Mapping[str, object]] | None = None,
    ) -> None:
        self.parameters = parse_parameters(parameters)
        self.rules = Rules(self.parameters, constraints)
        self.constraints = self.rules.constraints
        self.domain = Domain(self.rules)
        self.axes = self._axes()
        self.coarse = all(a.categorical or (a.size or math.inf) <= FEW_VALUES for a in self.axes)
        self._rows: dict[Key, Params] | None = None
        if rows is not None:
            self._rows = self._allowed_rows(rows)
            self.domain = Rows(self.rules, self.axes, self._rows)
        self._formulas: dict[str, Formula] = {}
        self._examples: list[Params] = []
        self._examples += self.sample(Random(0), 1)
        if not self._examples:
            texts = " and ".join(repr(constraint.text) for constraint in self.constraints)
            if len(self.constraints) > MAX_QUOTED:
                texts = f"all {len(self.constraints)} of them at once"
            raise InputError(
                f"constraints: no settings within the bounds and steps were found to meet {texts}; "
                "loosen a constraint or change the bounds"
            )

    @property
    def size(self) -> int | None:
        """The number of rows, or of grid cells before any rule applies; None for a continuum."""
        if self._rows is not None:
            return len(self._rows)
        return math.prod(parameter.size or 0 for parameter in self.parameters.values()) or None

    def read(self, params: Mapping[str, object]) -> Params:
        """Give earlier data its types, and drop inactive parameters. It may lie out of bounds."""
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
        if self._rows is not None and self.rules.key(params) not in self._rows:
            raise InputError(f"{_show(params)} is not in the table; choose a measured row")
        return params

    def contains(self, params: Mapping[str, object]) -> bool:
        """Whether these very settings could be proposed today."""
        try:
            typed = self.read(params)
            return self.clean(typed) == typed
        except InputError:
            return False

    def allows(self, name: str, value: Value) -> bool:
        """Whether a value is within bounds, and no constraint on that parameter alone bans it."""
        try:
            alone = {name: self.parameters[name].clean(value)}
        except InputError:
            return False
        return all(each.holds(alone) for each in self.rules.conditions if each.names == {name})

    def vary(self, params: Params, changes: Params) -> Params | None:
        """These settings with some changed, or None if the constraints forbid that.

        In a blend, the other components make up the difference. Parameters that the change
        switches on get values that depend on `params` alone.
        """
        rng = Random(repr(params))
        changed = self.rules.complete(params | changes, rng)
        if any(each.indicators and not each.holds(changed) for each in self.rules.conditions):
            return None  # to drop another component would put a jump in the curve
        others = changed.keys() & self.rules.blended_with(changes.keys())
        return self.domain.mend(changed, others, rng)

    def narrowed(
        self, ends: Mapping[str, tuple[Value, Value]], constraints: Sequence[Constraint] = ()
    ) -> "Space":
        """The part in which some parameters lie between two values, and more constraints hold."""
        if not ends and not constraints:
            return self
        part = copy(self)
        part.rules = rules = self.rules.narrowed(ends, constraints)
        part.parameters, part.constraints = rules.parameters, rules.constraints
        part.domain = Domain(rules)
        if self._rows is not None:
            part._rows = {
                key: row
                for key, row in self._rows.items()
                if all(part.allows(n, row[n]) for n in ends if n in row) and rules.allow(row)
            }
            part.domain = Rows(rules, self.axes, part._rows)
        return part

    def formula(self, text: str) -> Formula:
        """A function of the settings, in the language of constraints."""
        if text not in self._formulas:
            self._formulas[text] = Formula(text, self.parameters)
        return self._formulas[text]

    def place(self, trials: Iterable[Observation], goals: Mapping[str, Goal]) -> list[Placed]:
        """The trials under today's spec, each with the value of every formula unless it failed."""
        formulas = {name: self.formula(g.formula) for name, g in goals.items() if g.formula}
        placed = []
        for each in trials:
            params = self.backfill(each.params)
            known = {name: formula(params) for name, formula in formulas.items()}
            metrics = None if each.metrics is None else {**each.metrics, **known}
            point = self.rules.encode(params)
            placed.append(Placed(params, metrics, each.stopped, each.errors, point=point))
        return placed

    def within_limits(self, goals: Mapping[str, Goal]) -> "Space":
        """The part in which every formula is defined, and within its metric's limits."""
        limits = []
        for goal in (goal for goal in goals.values() if goal.formula):
            low, high = (min(max(limit, -LARGEST), LARGEST) for limit in goal.limits)
            limits.append(f"{low!r} <= ({goal.formula}) <= {high!r}")
        return self.narrowed({}, [Constraint(text, self.parameters, None) for text in limits])

    def is_active(self, name: str, params: Mapping[str, Value]) -> bool:
        """Whether a parameter applies, given the values of those that its `when` reads."""
        return name not in self.rules.whens or self.rules.whens[name].holds(self.backfill(params))

    def backfill(self, params: Mapping[str, Value]) -> Params:
        """A trial's settings under today's spec: with each `was` value, and nothing inactive."""

        def value_of(parameter: Parameter) -> Value:
            if parameter.name in params:
                return parameter.read(params[parameter.name])
            return parameter.was if parameter.has_was else ABSENT

        return self.rules.build(value_of)

    def may_lead(self, trial: Placed) -> bool:
        """Whether a trial may be the one to beat: whole, and within today's bounds and rules."""
        is_inside = in_bounds(self.axes, trial.point)
        return is_inside and not trial.stopped and self.rules.allow(trial.params)

    def meets_constraints(self, params: Mapping[str, Value]) -> bool:
        return self.rules.allow(params)

    def key(self, params: Mapping[str, Value]) -> Key:
        """Equal for repeats of the same settings, and hashable."""
        return self.rules.key(self.backfill(params))

    def params_of(self, key: Key) -> Params:
        return self.rules.params_of(key)

    def encode(self, params: Mapping[str, Value]) -> Point:
        """The position of each parameter, as the surrogate sees these settings."""
        return self.rules.encode(self.backfill(params))

    def exhausted(self, tried: Iterable[Mapping[str, Value]]) -> bool:
        return not self.sample(Random(0), 1, set(map(self.key, tried)))

    def check_continues(self, old: "Space") -> None:
        """Refuse a change of spec after which the trials made in `old` would mean nothing."""
        for name in {**old.parameters, **self.parameters}:
            before, now = old.parameters.get(name), self.parameters.get(name)
            if now is None:
                change = "it is gone, but earlier trials depend on it (to fix it, list one level)"
            elif before and before.unit and now.unit and before.unit != now.unit:
                change = f"its unit changed from {before.unit} to {now.unit}"
            elif before and not _comparable(before, now):
                change = f"it changed from {before.kind} to {now.kind}"
            else:
                continue
            raise InputError(f"parameters.{name}: {change}; undo that, or start a new campaign")
        for name, now in self.parameters.items():
            if not now.has_was and self._lacks_values(name, old):
                change = "it applies more widely" if name in old.parameters else "it is new"
                raise InputError(
                    f"parameters.{name}: {change}, so earlier trials have no value for it; "
                    "add the value that they ran at as `was`, or start a new campaign"
                )

    def sample(self, rng: Random, count: int, taken: Set[Key] = frozenset()) -> list[Params]:
        """Up to `count` different allowed settings that are not taken; [] if none is left."""
        found = self._distinct(lambda: self.domain.draw(rng), count, taken)
        listable = QUICKLY_LISTED if found else MAX_LISTED  # listing is slow, so only in need
        if len(found) < count and (self._rows or (self.size or math.inf) <= listable):
            left = [params for params in self.domain.listed if self.rules.key(params) not in taken]
            return rng.sample(left, min(count, len(left)))
        if found:
            return found
        # What draws no longer find may still be reached from settings that are known to be allowed.
        tried = map(self.params_of, sorted(taken, key=repr))
        known = list(filter(self.contains, [*self._examples, *tried]))
        if not known:
            return []
        near = self.domain.neighbour
        return self._distinct(lambda: near(rng.choice(known), rng.choice(WALK), rng), count, taken)

    def clip(self, params: Mapping[str, Value]) -> Params:
        """The nearest values within the bounds. Levels that are gone become the first level."""
        known = self.backfill(params)

        def nearest(parameter: Parameter) -> Value:
            value: Value = known.get(parameter.name, parameter.at(0.5))
            if isinstance(parameter, Range | Ordered):
                return parameter.nearest(value)
            return parameter.at(0) if parameter.position(value) < 0 else value

        return self.rules.build(nearest)

    def _axes(self) -> tuple[Axis, ...]:
        whens, rng = self.rules.whens, Random(0)
        survey = [self.rules.complete({}, rng) for _ in range(SURVEY if whens else 1)]
        return tuple(
            Axis(
                categorical=isinstance(parameter, Categorical),
                size=parameter.size,
                switch=name in self.rules.switches,
                share=sum(name in params for params in survey) / len(survey),
            )
            for name, parameter in self.parameters.items()
        )

    def _lacks_values(self, name: str, old: "Space") -> bool:
        """Whether trials made in `old` may be without a parameter that now applies to them."""
        if name in old.parameters and old.parameters[name].when is None:
            return False
        earlier = old.sample(Random(0), SURVEY)
        return any(name not in params and self.is_active(name, params) for params in earlier)

    def _distinct(
        self, draw: Callable[[], Params | None], count: int, taken: Set[Key]
    ) -> list[Params]:
        found: dict[Key, Params] = {}
        misses = 0
        while len(found) < count and misses < (PATIENCE_FOR_MORE if found else self._patience()):
            params = draw()
            misses += 1
            if params and (key := self.rules.key(params)) not in taken and key not in found:
                found[key], misses = params, 0
        return list(found.values())

    def _patience(self) -> float:
        """A large system is slow to repair, so it must show in few draws that it can be met."""
        if self._examples:
            return PATIENCE
        count = len(self.constraints)
        involved = {name for constraint in self.constraints for name in constraint.names}
        size = max(count * (count + len(involved)), SMALL_SYSTEM)
        return max(PATIENCE * SMALL_SYSTEM / size, LEAST_PATIENCE)

    def _allowed_rows(self, rows: Iterable[Mapping[str, object]]) -> dict[Key, Params]:
        allowed = {self.rules.key(row): row for row in map(self.read, rows) if self.contains(row)}
        if not allowed:
            raise InputError(
                "parameters: no row of the table is within the bounds, levels and constraints; "
                "widen them, or leave [parameters] out"
            )
        return allowed

    def _convert(
        self, params: Mapping[str, object], convert: Callable[[Parameter, object], Value]
    ) -> Params:
        def value_of(parameter: Parameter) -> Value:
            name = parameter.name
            if name not in params:
                reason = f", and applies when {parameter.when}" if parameter.when else ""
                raise InputError(f"{name}: it is missing{reason}; give {parameter.describe()}")
            try:
                return convert(parameter, params[name])
            except InputError as error:
                raise InputError(f"{name}: {error}") from None

        return self.rules.build(value_of)


def _comparable(before: Parameter, now: Parameter) -> bool:
    if isinstance(before, Ordered) and isinstance(now, Categorical):  # [1, 2] became [1, 2, "none"]
        return any(level in now.levels for level in before.levels)
    return isinstance(before, Categorical) == isinstance(now, Categorical)


def _show(params: Params) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())

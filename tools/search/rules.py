"""The rules of a search space: which parameters are active, and which settings are allowed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from copy import copy
from graphlib import CycleError, TopologicalSorter
from random import Random
from typing import Any

from ..errors import InputError
from .constraints import Constraint
from .geometry import INACTIVE, Point
from .parameters import Parameter, Params, Value, nested

Key = tuple[Any, ...]  # one value for each parameter

ABSENT = ...  # stands for the value of an inactive parameter, since None can be a level
MAX_CONSTRAINTS = 100


class Rules:
    """Parameters with their `when` conditions and constraints. Values must have their types."""

    def __init__(self, parameters: dict[str, Parameter], constraints: Sequence[str]) -> None:
        self.parameters = parameters
        self.whens = _parse_whens(parameters)
        self.constraints = _parse_constraints(constraints, parameters)
        self.conditions = [part for each in self.constraints for part in each.conditions]
        self.switches = {name for when in self.whens.values() for name in when.names}
        self._switches_first = _switches_first(parameters, self.whens)

    def narrowed(
        self, ends: Mapping[str, tuple[Value, Value]], constraints: Sequence[Constraint]
    ) -> "Rules":
        """These rules, with some parameters kept between two values, and further constraints."""
        rules = copy(self)
        narrower = {name: self.parameters[name].between(*pair) for name, pair in ends.items()}
        rules.parameters = {**self.parameters, **narrower}
        rules.constraints = [*self.constraints, *constraints]
        rules.conditions = [part for each in rules.constraints for part in each.conditions]
        return rules

    def blended_with(self, names: Set[str]) -> set[str]:
        """The parameters that must move when these do: an equality or two limits tie them."""
        ties: Counter[frozenset[str]] = Counter()
        for condition in self.conditions:
            ties[condition.names] += bool(condition.gap) + condition.equality
        return {name for tied in ties if ties[tied] > 1 and tied & names for name in tied} - names

    def build(self, value_of: Callable[[Parameter], Value]) -> Params:
        """Settings for the active parameters only, less any for which `value_of` is ABSENT."""
        params: Params = {}
        for name in self._switches_first:
            is_active = name not in self.whens or self.whens[name].holds(params)
            if is_active and (value := value_of(self.parameters[name])) is not ABSENT:
                params[name] = value
        if not self.whens:
            return params
        return {name: params[name] for name in self.parameters if name in params}  # in spec order

    def complete(self, params: Mapping[str, Value], rng: Random) -> Params:
        """Draw the active parameters that have no value, and drop the inactive ones."""
        return self.build(lambda p: params[p.name] if p.name in params else p.sample(rng))

    def allow(self, params: Mapping[str, Value]) -> bool:
        return all(condition.holds(params) for condition in self.conditions)

    def key(self, params: Mapping[str, Value]) -> Key:
        values = [params.get(name, ABSENT) for name in self.parameters]
        return tuple([nested(x, tuple) if type(x) is list else x for x in values])

    def params_of(self, key: Key) -> Params:
        pairs = zip(self.parameters, key, strict=True)
        return {name: nested(value, list) for name, value in pairs if value is not ABSENT}

    def encode(self, params: Mapping[str, Value]) -> Point:
        return tuple(
            [
                parameter.position(params[name]) if name in params else INACTIVE
                for name, parameter in self.parameters.items()
            ]
        )


def _parse_whens(parameters: Mapping[str, Parameter]) -> dict[str, Constraint]:
    whens = {}
    for name, parameter in parameters.items():
        if parameter.when is not None:
            try:
                whens[name] = Constraint(parameter.when, parameters, if_inactive=False)
                if not whens[name].names:
                    raise InputError("it names no parameter; write one like family == 'svm'")
            except InputError as error:
                place = f"parameters.{name}: in when = {parameter.when[:80]!r}"
                raise InputError(f"{place}, {error}") from None
    return whens


def _switches_first(
    parameters: Mapping[str, Parameter], whens: Mapping[str, Constraint]
) -> list[str]:
    """The names in an order in which each comes after those that its `when` reads."""
    needs = {name: sorted(whens[name].names) if name in whens else [] for name in parameters}
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = error.args[1][::-1]
        raise InputError(
            f"parameters.{circle[0]}: its `when` depends on itself ({' → '.join(circle)}); "
            "make it depend on other parameters"
        ) from None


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

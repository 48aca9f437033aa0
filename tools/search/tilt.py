"""Leaning toward the settings that a hypothesis names, for as long as the results agree.

As in πBO (Hvarfner et al., arXiv 2204.11051), the expected improvement is multiplied by a prior
that peaks at those settings. Here the prior fades with the results near them, not with time.
"""

import math
from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean

from .goals import Goals, Observation, merit_of
from .parameters import Categorical, Params, Value
from .space import Space

FULL_BONUS = 3.0  # in the log of the expected improvement, so a factor of 20
REACH = 0.15  # a number within this share of its range counts as near the favoured one
NEAR = math.exp(-1 / 2)  # the closeness at that distance
FADE = 0.5  # what is left of the tilt after each result that disagrees
HALF_LIFE = 10  # results near it after which even a sound tilt is halved: the model knows by then


class Tilt:
    """Some favoured settings, and a `strength` from 1, when new, toward 0."""

    def __init__(
        self,
        space: Space,
        favoured: Mapping[str, Value],
        observations: Sequence[Observation],
        goals: Goals,
    ) -> None:
        self._space = space
        parameters = space.parameters
        self._favoured = {n: parameters[n].read(v) for n, v in favoured.items() if n in parameters}
        merits = [(each.params, merit_of(each, goals)) for each in observations]
        near = [merit for params, merit in merits if self.is_near(params)]
        elsewhere = sorted(merit for params, merit in merits if not self.is_near(params))
        elsewhere = elsewhere or [-math.inf]
        # A result disagrees if it is in the worse half of those elsewhere, and one in their best
        # quarter makes up for that.
        middling, good = elsewhere[(len(elsewhere) - 1) // 2], elsewhere[len(elsewhere) * 3 // 4]
        against = sum((merit <= middling) - (merit > good) for merit in near)
        self.strength = FADE ** max(against, 0) / (1 + len(near) / HALF_LIFE)

    def is_near(self, params: Mapping[str, Value]) -> bool:
        return min(self._closeness(params)) >= NEAR

    def log_bonus(self, params: Mapping[str, Value]) -> float:
        return FULL_BONUS * self.strength * fmean(self._closeness(params))

    def pull(self, pool: Sequence[Params], allowed: Space, rng: Random) -> list[Params]:
        """The allowed settings that come of putting the favoured ones in, give or take a little."""
        return list(filter(None, (self._pull_one(params, allowed, rng) for params in pool)))

    def _pull_one(self, params: Params, allowed: Space, rng: Random) -> Params | None:
        pulled = dict(params)
        for name, value in self._favoured.items():
            parameter = self._space.parameters[name]
            if not isinstance(parameter, Categorical):
                pulled[name] = parameter.at(parameter.position(value) + rng.gauss(0, REACH / 2))
            elif value in parameter.levels:
                pulled[name] = value
        return allowed.domain.settle(allowed.clip(allowed.rules.complete(pulled, rng)), rng)

    def _closeness(self, params: Mapping[str, Value]) -> list[float]:
        """For each favoured setting, 1 if `params` has that very value, falling to 0."""
        closeness = []
        for name, favoured in self._favoured.items():
            parameter = self._space.parameters[name]
            position = parameter.position(params[name]) if name in params else math.inf
            gap = position - parameter.position(favoured)
            is_level = isinstance(parameter, Categorical)
            closeness.append(float(gap == 0) if is_level else math.exp(-((gap / REACH) ** 2) / 2))
        return closeness or [0.0]

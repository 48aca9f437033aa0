"""Finding the settings that are worth most: a random pool, then ever closer neighbours of the best.

What one member of a batch has looked at is kept for the next. A pending trial seldom makes other
settings worth more, so an old worth serves as an upper bound, and only the settings that still
lead by it are brought up to date.
"""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from heapq import nlargest
from operator import attrgetter
from random import Random

from .acquisition import Acquisition, Forecasts
from .geometry import Embedding, Point, Vector, distances
from .parameters import Params
from .risk import Risk
from .rules import Key
from .space import Space
from .tilt import Tilt

CLIMBERS = 3  # settings whose neighbours are tried in each round
NEIGHBOURS = 10  # of each, for a single trial
RADII = (0.2, 0.1, 0.05, 0.02, 0.008)  # one round each, as a share of a parameter's range
EDGE_RADII = (0.03, 0.01, 0.003, 0.001) * 5  # where the crowd that follows a limit begins
STRIDES = 160  # that the crowd takes
BATCH_RADII = (0.2, 0.05)  # later members of a batch keep their distance, so need no fine rounds
KEPT = 60  # options that are carried from one member of a batch to the next
MIN_SPACING = 0.05  # between trials that run together
LAST_RESORT = 1e9  # a penalty that outweighs any log of a gain


@dataclass
class Option:
    """Untried settings that a climb has looked at."""

    params: Params
    point: Point
    forecasts: Forecasts
    bonus: float  # added to the log of its gain: for tilts, and less for risk and crowding
    worth: float = 0.0
    pending_seen: int = 0  # how many pending trials its worth allows for


class Climb:
    """The search for the best untried settings, through the members of one batch."""

    def __init__(
        self,
        space: Space,
        allowed: Space,
        acquisition: Acquisition,
        risk: Risk,
        tilts: Sequence[Tilt],
        taken: Set[Key],
    ) -> None:
        self._rules, self._domain, self._taken = space.rules, allowed.domain, taken
        self.acquisition, self._risk, self._tilts = acquisition, risk, tilts
        levels = max(axis.size or 0 if axis.categorical else 0 for axis in space.axes)
        every_level = [(float(level),) * len(space.axes) for level in range(levels)]
        self._embed = Embedding(space.axes, every_level, [axis.width for axis in space.axes])
        self._pending: list[Vector] = []
        self._options: dict[Key, Option] = {}

    def add_pending(self, params: Params, point: Point) -> None:
        self.acquisition.add_pending(params, point)
        self._pending.append(self._embed(point))

    def best(
        self, pool: Sequence[Params], starts: Sequence[Params], effort: float, rng: Random
    ) -> Option:
        """Look at the pool and around the starts. `effort` is the share of neighbours to try."""
        is_first = not self._options
        radii = RADII if is_first else BATCH_RADII
        self._carry_over()
        self._look_at(pool)
        tries = math.ceil(NEIGHBOURS * CLIMBERS * effort)
        climbers = list(starts[:CLIMBERS])
        for turn, radius in enumerate(radii):
            if turn:
                climbers = [option.params for option in self._leading(min(CLIMBERS, tries))]
            moves = [
                self._domain.neighbour(p, radius, rng) for p in (climbers * NEIGHBOURS)[:tries]
            ]
            self._look_at(filter(None, moves))
        if is_first and self.acquisition.has_limits:
            self._follow_the_limit(starts[0], rng)
        return self._leading(1)[0]

    def _follow_the_limit(self, best: Params, rng: Random) -> None:
        """Search closely around the best trial, by differential evolution.

        What is left to gain under a limit lies in a thin sliver along it, and random steps fall
        off. A crowd of the best options lines up in the sliver, so the way from one member to
        another points along it.
        """
        scattered = [self._domain.neighbour(best, radius, rng) for radius in EDGE_RADII]
        crowd = self._look_at(filter(None, scattered))
        for _ in range(STRIDES if len(crowd) > 1 else 0):
            crowd = nlargest(len(EDGE_RADII), crowd, key=attrgetter("worth"))
            leader = rng.choice(crowd[:CLIMBERS])
            behind, ahead = rng.sample(crowd, 2)
            if moved := self._domain.stride(leader.params, behind.params, ahead.params, rng):
                crowd += self._look_at([moved])

    def _carry_over(self) -> None:
        """Keep the best options of the last climb, and weigh them against the new bar."""
        options = self._options
        kept = nlargest(KEPT, options, key=lambda key: options[key].worth)
        self._options = {key: options[key] for key in kept if key not in self._taken}
        for option in self._options.values():
            self._weigh(option)

    def _look_at(self, settings: Iterable[Params]) -> list[Option]:
        """Weigh the settings that are new, and return them as options."""
        rules, new = self._rules, []
        for params in settings:
            key = rules.key(params)
            if key not in self._taken and key not in self._options:
                point = rules.encode(params)
                log_success, too_risky = self._risk.assess(point)
                bonus = log_success - LAST_RESORT * too_risky
                bonus += sum(tilt.log_bonus(params) for tilt in self._tilts)
                option = Option(params, point, self.acquisition.forecast(params, point), bonus)
                self._options[key] = option
                self._weigh(option)
                new.append(option)
        return new

    def _leading(self, count: int) -> list[Option]:
        while True:
            leading = nlargest(count, self._options.values(), key=attrgetter("worth"))
            stale = [option for option in leading if option.pending_seen < len(self._pending)]
            if not stale:
                return leading
            for option in stale:
                self._catch_up(option)

    def _catch_up(self, option: Option) -> None:
        unseen = self._pending[option.pending_seen :]
        if min(distances(self._embed(option.point), unseen)) < MIN_SPACING:
            option.bonus -= LAST_RESORT
        else:  # the costly part, which a last resort can do without
            for forecast in option.forecasts.values():
                forecast.catch_up()
        option.pending_seen = len(self._pending)
        self._weigh(option)

    def _weigh(self, option: Option) -> None:
        option.worth = self.acquisition.log_gain(option.forecasts) + option.bonus

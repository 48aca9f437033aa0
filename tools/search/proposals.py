"""Choosing the next trials: a space-filling opening, then the highest expected improvement.

Nothing is remembered between calls. Random numbers come from the seed and the number of trials,
so a campaign that is stopped and resumed makes the same trials as one that is not.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from random import Random
from typing import Literal

from .acquisition import Acquisition, Risk
from .geometry import Embedding, Point, distances, least_covered
from .parameters import Params, Value
from .space import Key, Space
from .surrogate import Estimate, Observation

POOL = 70  # random settings that each choice starts from
CLIMBERS = 3  # settings whose neighbours are tried in each round
NEIGHBOURS = 10
RADII = (0.2, 0.1, 0.05, 0.02, 0.008)  # one round each, as a share of a parameter's range
MAX_PENDING = 100  # beyond this many unknown results, further trials only fill the space
MAX_COVERED = 200  # the latest trials that space filling keeps away from
MIN_SPACING = 0.05  # between trials that run together
LAST_RESORT = 1e9  # a penalty that outweighs any log of a gain
WORTHWHILE = 0.001  # expected improvement, as a share of the range of results


@dataclass(frozen=True)
class Candidate:
    params: Params
    source: Literal["initial", "surrogate"]
    predicted: dict[str, Estimate] = field(default_factory=dict)  # empty during the opening
    exploring: bool = False  # chosen to fill a gap, not for its expected improvement


def suggest(
    space: Space,
    observations: Sequence[Observation],
    pending: Sequence[Mapping[str, Value]] = (),
    n: int = 1,
    seed: int = 0,
    *,
    goals: Mapping[str, str],
) -> list[Candidate]:
    """The next `n` trials, or as many as the space has left. Equal arguments give equal trials."""
    search = _Search(space, observations, goals, seed)
    for params in pending:
        search.add_pending(params)
    batch: list[Candidate] = []
    while len(batch) < n:
        if batch:
            search.add_pending(batch[-1].params)
        candidate = search.choose()
        if candidate is None:
            break
        batch.append(candidate)
    return batch


def expected_gain(
    space: Space, observations: Sequence[Observation], seed: int = 0, *, goals: Mapping[str, str]
) -> float:
    """The next trial's expected improvement, as a share of the range of results so far.

    It is infinite while too little is known to say, and zero when the space is used up.
    """
    search = _Search(space, observations, goals, seed)
    return search.gain() if search.choose() else 0.0


def more_to_gain(
    space: Space, observations: Sequence[Observation], seed: int = 0, *, goals: Mapping[str, str]
) -> bool:
    """Whether it is too early to stop. One fit can be sure and wrong, so the last four vote."""
    if space.exhausted(observation.params for observation in observations):
        return False
    counts = range(len(observations), len(observations) - 4, -1)
    return any(
        expected_gain(space, observations[: max(count, 0)], seed, goals=goals) > WORTHWHILE
        for count in counts
    )


class _Search:
    """What is known during one call of `suggest`."""

    def __init__(
        self, space: Space, observations: Sequence[Observation], goals: Mapping[str, str], seed: int
    ) -> None:
        self.space, self.seed = space, seed
        self.taken = {space.key(observation.params) for observation in observations}
        points = [space.encode(observation.params) for observation in observations]
        self.finished = points
        self.pending: list[Point] = []
        self.params_at = {p: o.params for p, o in zip(points, observations, strict=True)}
        self.worth: dict[Key, float] = {}  # of the settings that the latest climb looked at

        rows = [tuple(map(observation.value, goals)) for observation in observations]
        complete = [row for row in rows if None not in row]
        opening = min(4 + 0.8 * len(space.axes), 12)
        self.risk = Risk(space, points, [any(x is not None for x in row) for row in rows])
        self.acquisition = None
        if len(self.taken) >= opening and len(complete) >= 3 and len(set(complete)) > 1:
            self.acquisition = Acquisition(space, observations, points, goals)

    def add_pending(self, params: Mapping[str, Value]) -> None:
        self.taken.add(self.space.key(params))
        self.pending.append(self.space.encode(params))
        if self.acquisition and len(self.pending) < MAX_PENDING:
            self.acquisition.add_pending(self.pending[-1])

    def choose(self) -> Candidate | None:
        count = len(self.finished) + len(self.pending)
        rng = Random(f"{self.seed} {count}")
        pool = self.space.sample(rng, POOL, self.taken)
        if not pool:
            return None
        acquisition = self.acquisition
        if acquisition is None:
            return Candidate(self._fill_gap(pool), "initial", exploring=True)
        exploring = len(self.pending) >= MAX_PENDING or self._should_explore(acquisition, count)
        params = self._fill_gap(pool) if exploring else self._climb(acquisition, pool, rng)
        predicted = acquisition.predict(self.space.encode(params))
        return Candidate(params, "surrogate", predicted, exploring)

    def gain(self) -> float:
        if self.acquisition is None or not (self.space.coarse or self.acquisition.convinced()):
            return math.inf
        return math.exp(max(self.worth.values())) / self.acquisition.score_range()

    def _should_explore(self, acquisition: Acquisition, count: int) -> bool:
        """While the results could be mere noise, a narrow peak may lie between the trials.

        Climbing noise would never find it, and a weak effect may never convince, so the two kinds
        of trial take turns. A coarse grid has nowhere for a peak to hide.
        """
        if self.space.coarse or acquisition.convinced():
            return False
        return count % 2 == 0 if acquisition.has_hint() else count % 4 < 3

    def _fill_gap(self, pool: Sequence[Params]) -> Params:
        points = {self.space.encode(params): params for params in pool}
        likely = [point for point in points if self.risk.log_success(point) > math.log(0.5)]
        safe = likely or nlargest(len(points) // 4 + 1, points, key=self.risk.log_success)
        tried = (self.finished + self.pending)[-MAX_COVERED:]
        return dict(points[safe[least_covered(self.space.axes, safe, tried)]])

    def _climb(self, acquisition: Acquisition, pool: Sequence[Params], rng: Random) -> Params:
        """Look at the pool and around the best trials, then ever closer around the best found."""
        space = self.space
        radii: Sequence[float] = RADII
        leaders = [self.params_at[point] for point in acquisition.aim(rng)]
        climbers = [space.clip(params) for params in leaders[:CLIMBERS]]
        if self.worth:  # later members of a batch start from what the one before found
            pool, radii = [*pool[: POOL // 3], *self._best(POOL // 4)], (RADII[0], RADII[2])
        self.worth = {}
        self._look_at(acquisition, pool)
        for radius in radii:
            moves = [space.neighbour(params, radius, rng) for params in climbers * NEIGHBOURS]
            self._look_at(acquisition, filter(None, moves))
            climbers = self._best(CLIMBERS)
        return climbers[0]

    def _look_at(self, acquisition: Acquisition, settings: Iterable[Params]) -> None:
        embed = Embedding(self.space.axes, self.pending)
        running = list(map(embed, self.pending))
        for params in settings:
            key = tuple(params.values())
            if key not in self.taken and key not in self.worth:
                point = self.space.encode(params)
                log_success = self.risk.log_success(point)
                worth = acquisition.log_gain(point) + log_success
                crowded = running and min(distances(embed(point), running)) < MIN_SPACING
                risky = log_success < self.risk.log_tolerated
                self.worth[key] = worth - LAST_RESORT if crowded or risky else worth

    def _best(self, count: int) -> list[Params]:
        keys = nlargest(count, self.worth, key=self.worth.__getitem__)
        return list(map(self.space.params_of, keys))

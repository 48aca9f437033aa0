"""Choosing the next trials: a space-filling opening, then the highest expected improvement.

Nothing is remembered between calls. Random numbers come from the seed and the number of trials,
so a campaign that is stopped and resumed makes the same trials as one that is not.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from random import Random
from typing import Literal

from .acquisition import Acquisition
from .climbing import Climb
from .geometry import Point, dimensions, least_covered
from .goals import Goals, Observation, read_goals
from .parameters import Params, Value
from .risk import Risk
from .space import Space
from .tilt import Tilt
from .uncertainty import Estimate

OPENING, OPENING_PER_PARAMETER, MAX_OPENING = 4, 0.8, 12  # trials that only fill the space
TRIALS_TO_FIT, RESULTS_TO_FIT = 5, 3  # the least that a model is fitted to
OPENING_PER_BATCH = 2  # a round of trials is dear, so once there is a model the rest of it climbs
TILTED_GAPS = 2 / 3  # of the trials that fill gaps, the share that a new tilt keeps near it
LEAST_POOL_FOR_GAPS = 30
POOL = 70  # random settings that each choice starts from
LEAST_EFFORT = 0.04  # the share of a full climb that a late member of a large batch gets
MAX_PENDING = 100  # beyond this many unknown results, further trials only fill the space
MAX_COVERED = 200  # the latest trials that space filling keeps away from
WORTHWHILE = 0.001  # expected improvement, as a share of the range of results
VOTERS = 4  # the latest fits that must all agree that nothing is left to gain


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
    goals: Goals,
    favoured: Sequence[Mapping[str, Value]] = (),
) -> list[Candidate]:
    """The next `n` trials, or as many as the space has left. Equal arguments give equal trials.

    Each of `favoured` holds some settings that a hypothesis names. Trials lean toward them until
    the results disagree. Ask for a whole batch at once: that is far cheaper than one at a time.
    """
    search = _Search(space, observations, goals, seed, favoured)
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
    space: Space, observations: Sequence[Observation], seed: int = 0, *, goals: Goals
) -> float:
    """The next trial's expected improvement, as a share of the range of results so far.

    It is infinite while too little is known to say, and zero when the space is used up.
    """
    search = _Search(space, observations, goals, seed)
    return search.gain() if search.choose() else 0.0


def more_to_gain(
    space: Space, observations: Sequence[Observation], seed: int = 0, *, goals: Goals
) -> bool:
    """Whether it is too early to stop. One fit can be sure and wrong, so the last four vote."""
    if space.exhausted(observation.params for observation in observations):
        return False
    counts = range(len(observations), len(observations) - VOTERS, -1)
    return any(
        expected_gain(space, observations[: max(count, 0)], seed, goals=goals) > WORTHWHILE
        for count in counts
    )


class _Search:
    """What is known during one call of `suggest`."""

    def __init__(
        self,
        space: Space,
        observations: Sequence[Observation],
        goals: Goals,
        seed: int,
        favoured: Sequence[Mapping[str, Value]] = (),
    ) -> None:
        self.space, self.seed = space, seed
        settings = [space.backfill(observation.params) for observation in observations]
        self.taken = set(map(space.rules.key, settings))
        self.finished = list(map(space.rules.encode, settings))
        self.pending: list[Point] = []
        self.params_at = dict(zip(self.finished, settings, strict=True))
        self.tilts = [Tilt(space, each, observations, goals) for each in favoured]
        self.opening = min(OPENING + OPENING_PER_PARAMETER * dimensions(space.axes), MAX_OPENING)
        self.climbs = 0
        self.log_worth = math.inf  # of the latest climb's choice

        rows = [tuple(map(observation.value, goals)) for observation in observations]
        succeeded = [any(value is not None for value in row) for row in rows]
        self.risk = Risk(space.axes, self.finished, succeeded)
        complete = [row for row in rows if None not in row]
        informative = len(complete) >= RESULTS_TO_FIT and len(set(complete)) > 1
        self.climb = None
        if informative and len(self.taken) >= TRIALS_TO_FIT:
            acquisition = Acquisition(space, observations, self.finished, read_goals(goals))
            self.climb = Climb(space, acquisition, self.risk, self.tilts, self.taken)

    def add_pending(self, params: Mapping[str, Value]) -> None:
        self.taken.add(self.space.key(params))
        self.pending.append(self.space.encode(params))
        if self.climb and len(self.pending) < MAX_PENDING:
            self.climb.add_pending(self.pending[-1])

    def choose(self) -> Candidate | None:
        count = len(self.finished) + len(self.pending)
        rng = Random(f"{self.seed} {count}")
        climb = self.climb
        exploring = climb is None or self._should_explore(climb.acquisition, count)
        # The members of a batch share what they look at, so each can look at less.
        effort = max(1 / (1 + self.climbs), LEAST_EFFORT)
        size = max(POOL * effort, LEAST_POOL_FOR_GAPS if exploring else 1)
        pool = self.space.sample(rng, round(size), self.taken)
        if not pool:
            return None
        if climb is None:
            return Candidate(self._fill_gap(pool, rng), "initial", exploring=True)
        params = self._fill_gap(pool, rng) if exploring else self._climb(climb, pool, effort, rng)
        predicted = climb.acquisition.predict(self.space.encode(params))
        return Candidate(params, "surrogate", predicted, exploring)

    def gain(self) -> float:
        if self.climb is None or not (self.space.coarse or self.climb.acquisition.convinced):
            return math.inf
        return math.exp(self.log_worth) / self.climb.acquisition.score_range()

    def _should_explore(self, acquisition: Acquisition, count: int) -> bool:
        """Whether to fill a gap even though there is a model.

        While the results could be mere noise, a narrow peak may lie between the trials. Climbing
        noise would never find it, and a weak effect may never convince, so the two kinds of trial
        take turns. A coarse grid has nowhere for a peak to hide.
        """
        if len(self.pending) >= MAX_PENDING:
            return True
        if len(self.taken) < self.opening and len(self.pending) < OPENING_PER_BATCH:
            return True
        if self.space.coarse or acquisition.convinced:
            return False
        return count % 2 == 0 if acquisition.has_hint() else count % 4 < 3

    def _climb(self, climb: Climb, pool: list[Params], effort: float, rng: Random) -> Params:
        starts = [self.space.clip(self.params_at[p]) for p in climb.acquisition.aim(rng)]
        some = [*starts, *pool[: len(pool) // 4]]
        pulled = [params for tilt in self.tilts for params in tilt.pull(some, rng)]
        option = climb.best(pool + pulled, starts, effort, rng)
        self.climbs, self.log_worth = self.climbs + 1, option.worth
        return dict(option.params)

    def _fill_gap(self, pool: Sequence[Params], rng: Random) -> Params:
        """The settings in the pool that best cover the space, among those likely to succeed."""
        rules = self.space.rules
        for tilt in self.tilts:
            if rng.random() < TILTED_GAPS * tilt.strength:
                pool = [p for p in tilt.pull(pool, rng) if rules.key(p) not in self.taken] or pool
        points = {rules.encode(params): params for params in pool}
        likely = [point for point in points if self.risk.log_success(point) > math.log(0.5)]
        safe = likely or nlargest(len(points) // 4 + 1, points, key=self.risk.log_success)
        tried = (self.finished + self.pending)[-MAX_COVERED:]
        return dict(points[safe[least_covered(self.space.axes, safe, tried)]])

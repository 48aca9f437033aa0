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
from .geometry import Point, least_covered
from .goals import Goals, Observation, meets_limits, objectives, read_goals
from .parameters import Params, Value
from .risk import Risk
from .space import Space
from .surrogate import Estimate
from .tilt import Tilt

POOL = 70  # random settings that each choice starts from
LEAST_EFFORT = 0.1  # the share of a full climb that a late member of a large batch gets
MAX_PENDING = 100  # beyond this many unknown results, further trials only fill the space
MAX_COVERED = 200  # the latest trials that space filling keeps away from
WORTHWHILE = 0.001  # expected improvement, as a share of the range of results
VOTERS = 4  # the latest fits that must all agree that nothing is left to gain
ENOUGH_RESULTS = 5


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
        self.climbs = 0
        self.worth = math.inf

        merits = [_merit(observation, goals) for observation in observations] if favoured else []
        self.tilts = [
            Tilt(space, each, list(zip(settings, merits, strict=True))) for each in favoured
        ]
        rows = [tuple(map(observation.value, goals)) for observation in observations]
        complete = [row for row in rows if None not in row]
        self.opening = min(4 + 0.8 * sum(axis.share for axis in space.axes), 12)
        self.risk = Risk(
            space.axes, self.finished, [any(x is not None for x in row) for row in rows]
        )
        self.acquisition = None
        if (
            len(self.taken) >= min(self.opening, ENOUGH_RESULTS)
            and len(complete) >= 3
            and len(set(complete)) > 1
        ):
            self.acquisition = Acquisition(space, observations, self.finished, read_goals(goals))
            self.climb = Climb(space, self.acquisition, self.risk, self.tilts, self.taken)

    def add_pending(self, params: Mapping[str, Value]) -> None:
        self.taken.add(self.space.key(params))
        self.pending.append(self.space.encode(params))
        if self.acquisition and len(self.pending) < MAX_PENDING:
            self.climb.add_pending(self.pending[-1])

    def choose(self) -> Candidate | None:
        count = len(self.finished) + len(self.pending)
        rng = Random(f"{self.seed} {count}")
        acquisition = self.acquisition
        exploring = acquisition is None or self._should_explore(acquisition, count)
        effort = 1.0 if exploring else max(1 / (1 + self.climbs), LEAST_EFFORT)
        pool = self.space.sample(rng, round(POOL * effort), self.taken)
        if not pool:
            return None
        if acquisition is None:
            return Candidate(self._fill_gap(pool, rng), "initial", exploring=True)
        if exploring:
            params = self._fill_gap(pool, rng)
        else:
            self.climbs += 1
            starts = [self.params_at[point] for point in acquisition.aim(rng)]
            for tilt in self.tilts:
                pool += self._pulled(tilt, [*starts, *pool[::4]], rng)
            option = self.climb.best(pool, starts, effort, rng)
            params, self.worth = dict(option.params), option.worth
        predicted = acquisition.predict(self.space.encode(params))
        return Candidate(params, "surrogate", predicted, exploring)

    def gain(self) -> float:
        if self.acquisition is None:
            return math.inf
        if not (self.space.coarse or self.acquisition.convinced()):
            return math.inf
        return math.exp(self.worth) / self.acquisition.score_range()

    def _should_explore(self, acquisition: Acquisition, count: int) -> bool:
        """While the results could be mere noise, a narrow peak may lie between the trials.

        Climbing noise would never find it, and a weak effect may never convince, so the two kinds
        of trial take turns. A coarse grid has nowhere for a peak to hide.
        """
        if len(self.pending) >= MAX_PENDING or len(self.taken) < self.opening:
            return True
        if self.space.coarse or acquisition.convinced():
            return False
        return count % 2 == 0 if acquisition.has_hint() else count % 4 < 3

    def _fill_gap(self, pool: Sequence[Params], rng: Random) -> Params:
        for tilt in self.tilts:
            if rng.random() < tilt.strength * 2 / 3:
                pool = self._pulled(tilt, pool, rng) or pool
        points = {self.space.rules.encode(params): params for params in pool}
        likely = [point for point in points if self.risk.log_success(point) > math.log(0.5)]
        safe = likely or nlargest(len(points) // 4 + 1, points, key=self.risk.log_success)
        tried = (self.finished + self.pending)[-MAX_COVERED:]
        return dict(points[safe[least_covered(self.space.axes, safe, tried)]])

    def _pulled(self, tilt: Tilt, pool: Sequence[Params], rng: Random) -> list[Params]:
        pulled = filter(None, (tilt.pull(self.space.clip(params), rng) for params in pool))
        return [params for params in pulled if self.space.rules.key(params) not in self.taken]


def _merit(observation: Observation, goals: Goals) -> float:
    """How good a trial was in the first objective; -inf if it failed or broke a limit."""
    metric, goal = next(iter(objectives(goals).items()))
    value = observation.value(metric)
    return (
        goal.merit(value) if value is not None and meets_limits(observation, goals) else -math.inf
    )

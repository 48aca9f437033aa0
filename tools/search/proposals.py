"""Choosing the next trials: a space-filling opening, then the highest expected improvement.

Nothing is remembered between calls. Random numbers come from the seed and the number of trials,
so a campaign that is stopped and resumed makes the same trials as one that is not.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from heapq import nlargest
from random import Random
from typing import Literal

from .acquisition import Acquisition
from .climbing import Climb
from .estimates import Estimate
from .geometry import Point, dimensions, least_covered
from .goals import Goal, Goals, Observation, objectives, read_goals
from .parameters import Params, Value
from .related import TRUSTED, Related
from .risk import Risk
from .space import Space
from .tilt import Tilt
from .trust_region import TrustRegion, View

OPENING, OPENING_PER_PARAMETER, MAX_OPENING = 4, 0.8, 12  # trials that only fill the space
TRIALS_TO_FIT, RESULTS_TO_FIT = 5, 3  # the least that a model is fitted to
OPENING_PER_BATCH = 2  # a round of trials is dear, so once there is a model the rest of it climbs
TILTED_GAPS = 2 / 3  # of the trials that fill gaps, the share that a new tilt keeps near it
RIVALS = 4  # values of the `per_batch` parameters for which a whole batch is planned
LEAST_MOVE = 0.25  # of its range, by which such a parameter leaves its first value
LEAST_POOL_FOR_GAPS = 30
POOL = 70  # random settings that each choice starts from
LEAST_EFFORT = 0.04  # the share of a full climb that a late member of a large batch gets
MAX_PENDING = 100  # beyond this many unknown results, further trials only fill the space
MAX_LOCAL = 16  # members of a batch in the trust region: more would only crowd its small boxes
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
    related: Sequence[Sequence[Observation]] = (),
    held: Mapping[str, Value] | None = None,
) -> list[Candidate]:
    """The next `n` trials, or as many as the space has left. Equal arguments give equal trials.

    Each of `favoured` holds some settings that a hypothesis names. Trials lean toward them until
    the results disagree. Each of `related` holds the results of a similar problem. All the trials
    share one value of each `per_batch` parameter: that in `held`, or else the most promising.
    Ask for a whole batch at once: that is far cheaper than one at a time.
    """
    history = _History(space, observations, goals, seed, favoured, related)
    shared = [name for name, parameter in space.parameters.items() if parameter.per_batch]
    fixed = {n: space.parameters[n].clean(v) for n, v in (held or {}).items() if n in shared}
    if n <= 1 or len(fixed) == len(shared):
        return history.plan(pending, n, fixed)[0]
    plans = (history.plan(pending, n, rival) for rival in history.rivals(pending, shared, fixed))
    return max(plans, key=lambda plan: (len(plan[0]), plan[1]), default=([], 0.0))[0]


def agreement(
    space: Space,
    observations: Sequence[Observation],
    related: Sequence[Sequence[Observation]],
    *,
    goals: Goals,
) -> list[dict[str, float]]:
    """Each source's weight for each metric: near 0 if it is of no use, below 0 if reversed."""
    history = _History(space, observations, goals, 0, related=related)
    climb = _Search(history, history.region.whole, {}).climb
    weights = climb.acquisition.weights if climb else {}
    return [{m: each[i] for m, each in weights.items() if i in each} for i in range(len(related))]


def expected_gain(
    space: Space, observations: Sequence[Observation], seed: int = 0, *, goals: Goals
) -> float:
    """The next trial's expected improvement, as a share of the range of results so far.

    It is infinite while too little is known to say, and zero when the space is used up.
    """
    history = _History(space, observations, goals, seed)
    search = _Search(history, history.region.whole, {})
    return search.gain() if search.choose(()) else 0.0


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


class _History:
    """What is known during one call of `suggest`."""

    def __init__(
        self,
        space: Space,
        observations: Sequence[Observation],
        goals: Goals,
        seed: int,
        favoured: Sequence[Mapping[str, Value]] = (),
        related: Sequence[Sequence[Observation]] = (),
    ) -> None:
        self.space, self.goals, self.seed = space, read_goals(goals), seed
        self.allowed = space.within_limits(self.goals)
        self.trials = space.place(observations, self.goals)
        self.taken = {space.rules.key(each.params) for each in self.trials}
        self.tilts = [Tilt(space, each, self.trials, goals) for each in favoured]
        self.related = [Related(space, rows, self.goals) for rows in related]
        self.region = TrustRegion(space, self.trials, self.goals)

    def rivals(
        self, pending: Sequence[Mapping[str, Value]], shared: Sequence[str], fixed: Params
    ) -> list[Params]:
        """Values for the shared parameters: those of the trials that would be chosen freely.

        One that has had a single value so far must move, since nothing is known of its effect.
        """
        parameters, rng = self.space.parameters, Random(self.seed)
        wanted = [candidate.params for candidate in self.plan(pending, RIVALS, fixed)[0]]
        for name in (name for name in shared if name not in fixed):
            position = parameters[name].position
            tried = {position(each.params[name]) for each in self.trials if name in each.params}
            if len(tried) == 1:
                options = [p for p in wanted + self.allowed.sample(rng, POOL) if name in p]
                moved = [p for p in options if abs(position(p[name]) - min(tried)) >= LEAST_MOVE]
                wanted = moved[:RIVALS] or wanted
        anywhere = {name: parameters[name].sample(rng) for name in shared}
        rivals = [{n: params.get(n, anywhere[n]) for n in shared} | fixed for params in wanted]
        return [rival for index, rival in enumerate(rivals) if rival not in rivals[:index]]

    def plan(
        self, pending: Sequence[Mapping[str, Value]], n: int, held: Params
    ) -> tuple[list[Candidate], float]:
        """A batch with some parameters held, and the sum of its trials' expected gains."""
        running = list(map(self.space.backfill, pending))
        batch: list[Candidate] = []
        searches: dict[str, _Search] = {}  # members of a batch that share a view share its work
        for _ in range(n):
            is_local = len(batch) < MAX_LOCAL
            for view in self.region.views(len(running)) if is_local else [self.region.whole]:
                key = repr(view)
                searches[key] = searches.get(key) or _Search(self, view, held)
                if candidate := searches[key].choose(running):
                    break
            else:
                break
            batch.append(candidate)
            running.append(candidate.params)
        return batch, sum(sum(search.gains) for search in searches.values())


class _Search:
    """The choice of trials within one view: at first, that of the whole space."""

    def __init__(self, history: _History, view: View, held: Params) -> None:
        self.seed, self.tilts, self.taken = history.seed, history.tilts, set(history.taken)
        related = history.related if view == history.region.whole else []
        self.related = [source for source in related if source.hints]
        ends = {**view.ends, **{name: (value, value) for name, value in held.items()}}
        self.allowed = history.allowed.narrowed(ends)
        self.space = space = copy(history.space)
        space.axes = view.axes
        trials = [history.trials[index] for index in view.trials]
        self.finished = [trial.point for trial in trials]
        self.params_at = {trial.point: trial.params for trial in trials}
        self.count = len(history.trials)
        self.pending: list[Point] = []
        self.gains: list[float] = []  # that the climbs so far expect
        self.opening = min(OPENING + OPENING_PER_PARAMETER * dimensions(space.axes), MAX_OPENING)
        self.promising = [source for source in self.related if source.keeps_promise(trials)]

        self.risk = Risk(space.axes, trials, history.goals)
        goals, self.climb = _modelled(trials, history.goals), None
        if goals and len(self.params_at) >= (RESULTS_TO_FIT if self.related else TRIALS_TO_FIT):
            acquisition = Acquisition(space, trials, goals, related)
            self.climb = Climb(space, self.allowed, acquisition, self.risk, self.tilts, self.taken)

    def choose(self, running: Sequence[Params]) -> Candidate | None:
        """The next trial. `running` holds all that are pending, and may only grow between calls."""
        climb, rules = self.climb, self.space.rules
        for params in running[len(self.pending) :]:
            self.taken.add(rules.key(params))
            self.pending.append(rules.encode(params))
            if climb and len(self.pending) < MAX_PENDING:
                climb.add_pending(params, self.pending[-1])
        count = self.count + len(self.pending)
        rng = Random(f"{self.seed} {count}")
        exploring = climb is None or self._should_explore(climb.acquisition, count)
        # The members of a batch share what they look at, so each can look at less.
        effort = max(1 / (1 + len(self.gains)), LEAST_EFFORT)
        size = max(POOL * effort, LEAST_POOL_FOR_GAPS if exploring else 1)
        pool = self.allowed.sample(rng, round(size), self.taken)
        if not pool:
            return None
        if climb is None:
            borrowed = self._borrow(pool, count, rng)
            params = borrowed or self._fill_gap(pool, rng)
            return Candidate(deepcopy(params), "initial", exploring=not borrowed)
        params = self._fill_gap(pool, rng) if exploring else self._climb(climb, pool, effort, rng)
        predicted = climb.acquisition.predict(params, rules.encode(params))
        return Candidate(deepcopy(params), "surrogate", predicted, exploring)

    def gain(self) -> float:
        if self.climb is None or not (self.space.coarse or self.climb.acquisition.convinced):
            return math.inf
        return sum(self.gains or [math.inf]) / self.climb.acquisition.score_range()

    def _should_explore(self, acquisition: Acquisition, count: int) -> bool:
        """Whether to fill a gap even though there is a model.

        While the results could be mere noise, a narrow peak may lie between the trials. Climbing
        noise would never find it, and a weak effect may never convince, so the two kinds of trial
        take turns. A coarse grid has nowhere for a peak to hide.
        """
        if len(self.pending) >= MAX_PENDING:
            return True
        trusted = any(abs(x) > TRUSTED for w in acquisition.weights.values() for x in w.values())
        if self.promising or (trusted and count % 2 == 0):
            return False
        distinct = len({*self.finished, *self.pending})
        if distinct < self.opening and len(self.pending) < OPENING_PER_BATCH:
            return True
        if self.space.coarse or acquisition.convinced:
            return False
        stands_out = any(objective.best_stands_out() for objective in acquisition.objectives)
        return count % 2 == 0 if stands_out else count % 4 < 3

    def _climb(self, climb: Climb, pool: list[Params], effort: float, rng: Random) -> Params:
        starts = [self.allowed.clip(self.params_at[p]) for p in climb.acquisition.leaders(rng)]
        some = [*starts, *pool[: len(pool) // 4]]
        pulled = [params for tilt in self.tilts for params in tilt.pull(some, self.allowed, rng)]
        option = climb.best(pool + pulled, starts, effort, rng)
        self.gains.append(math.exp(option.worth))
        return option.params

    def _borrow(self, pool: Sequence[Params], count: int, rng: Random) -> Params | None:
        """Before there is a model, related sources take turns to name the first few trials, and
        every other one after those. One that does not keep its promise has a single turn.
        """
        if not self.related or len(self.finished) >= TRIALS_TO_FIT:
            return None
        turn, index = divmod(count, len(self.related))
        source = self.related[index]
        if turn and (source not in self.promising or (turn >= RESULTS_TO_FIT and turn % 2)):
            return None
        return source.favourite(self.allowed, pool, self.finished + self.pending, rng)

    def _fill_gap(self, pool: Sequence[Params], rng: Random) -> Params:
        """The settings in the pool that best cover the space, among those likely to succeed."""
        rules = self.space.rules
        for tilt in self.tilts:
            if rng.random() < TILTED_GAPS * tilt.strength:
                pulled = tilt.pull(pool, self.allowed, rng)
                pool = [params for params in pulled if rules.key(params) not in self.taken] or pool
        points = {rules.encode(params): params for params in pool}
        likely = [point for point in points if self.risk.log_success(point) > math.log(0.5)]
        safe = likely or nlargest(len(points) // 4 + 1, points, key=self.risk.log_success)
        tried = (self.finished + self.pending)[-MAX_COVERED:]
        return points[safe[least_covered(self.space.axes, safe, tried)]]


def _modelled(trials: Sequence[Observation], goals: Mapping[str, Goal]) -> dict[str, Goal]:
    """The metrics that have results enough to steer by; none, if no objective is among them.

    A metric that has just joined, or that most trials lack, need not hold up the others.
    """
    values = {m: [v for each in trials if (v := each.value(m)) is not None] for m in goals}
    known = {m: goal for m, goal in goals.items() if len(values[m]) >= RESULTS_TO_FIT}
    varied = any(len(set(values[metric])) > 1 for metric in known)
    complete = any(None not in map(each.value, known) for each in trials)
    return known if varied and complete and known.keys() & objectives(goals) else {}

"""Choosing the next trials: a space-filling opening, then the highest expected improvement."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from .design import most_needed
from .gp import T
from .parameters import Categorical, Params, Value
from .space import Key, Point, Space
from .surrogate import Estimate, Model, Observation, Surrogate, sign_of

T.update(open=5, opend=0, rand=60, starts=3, moves=10, rounds=5, xi=0.0)


@dataclass(frozen=True)
class Candidate:
    params: Params
    source: Literal["initial", "surrogate"]
    predicted: dict[str, Estimate] = field(default_factory=dict)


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
    search.pending += pending
    batch: list[Candidate] = []
    while len(batch) < n and (candidate := search.next()):
        batch.append(candidate)
        search.pending.append(candidate.params)
    return batch


def expected_gain(
    space: Space, observations: Sequence[Observation], seed: int = 0, *, goals: Mapping[str, str]
) -> float:
    search = _Search(space, observations, goals, seed)
    return search.gain if search.next() else 0.0


def more_to_gain(
    space: Space, observations: Sequence[Observation], seed: int = 0, *, goals: Mapping[str, str]
) -> bool:
    return expected_gain(space, observations, seed, goals=goals) > 0.002


class _Search:
    def __init__(
        self, space: Space, observations: Sequence[Observation], goals: Mapping[str, str], seed: int
    ) -> None:
        self.space, self.observations, self.goals, self.seed = space, observations, goals, seed
        self.pending: list[Mapping[str, Value]] = []
        self.gain = math.inf
        self.good = [o for o in observations if all(o.value(m) is not None for m in goals)]

    def next(self) -> Candidate | None:
        space = self.space
        tried = [o.params for o in self.observations] + self.pending
        taken = set(map(space.key, tried))
        rng = Random(f"{self.seed} {len(tried)}")
        informative = any(len({o.value(m) for o in self.good}) > 1 for m in self.goals)
        opening = (
            len(taken) < T["open"] + T["opend"] * len(space.parameters)
            or len(self.good) < 3
            or not informative
        )
        pool = space.sample(rng, T["pool"] if opening else T["rand"], taken)
        if not pool:
            return None
        if opening:
            return Candidate(
                dict(most_needed(space, pool, list(map(space.encode, tried)))), "initial"
            )
        surrogates = {m: Surrogate(space, self.good, m, g, T["cap"]) for m, g in self.goals.items()}
        first = next(iter(surrogates.values()))
        gp = first.model.process
        for params in (
            self.pending + [o.params for o in self.observations if o.metrics is None][-30:]
        ):
            point = space.encode(params)
            m, s = gp.predict(point)
            gp.suppose(point, m - s)
        ranked = sorted(first.model.data.points, key=gp.mean, reverse=True)
        best = gp.mean(ranked[0]) + T["xi"]
        scores: dict[Key, tuple[float, Params]] = {}

        def look(params: Params | None) -> None:
            if params and (key := tuple(params.values())) not in taken and key not in scores:
                m, s = gp.predict(space.encode(params))
                z = (m - best) / s
                ei = s * (
                    z * math.erfc(-z / math.sqrt(2)) / 2
                    + math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
                )
                scores[key] = (ei, params)

        for params in pool:
            look(params)
        starts = [
            {name: first._tried[p][name] for name in space.parameters}
            for p in ranked[: T["starts"]]
        ]
        starts = [s for s in starts if space.contains(s)]
        for r in range(T["rounds"]):
            for start in starts:
                for _ in range(T["moves"]):
                    look(space.settle(self._move(start, 0.2 * 0.6**r, rng), rng))
            starts = [p for _, p in sorted(scores.values(), key=lambda x: -x[0])[: T["starts"]]]
        ei, params = max(scores.values(), key=lambda x: x[0])
        self.gain = ei / 4
        return Candidate(
            dict(params), "surrogate", {m: s.predict(params) for m, s in surrogates.items()}
        )

    def _move(self, params: Params, radius: float, rng: Random) -> Params:
        moved = dict(params)
        parameters = list(self.space.parameters.values())
        chosen = rng.choice(parameters)
        radius *= math.exp(rng.gauss(0, 0.7))
        for p in parameters:
            if isinstance(p, Categorical) or (p.size or 99) < 8:
                if p is chosen or rng.random() < 0.1:
                    moved[p.name] = p.sample(rng)
            elif p is chosen or rng.random() < 0.5:
                moved[p.name] = p.at(p.position(params[p.name]) + rng.gauss(0, radius))
        return moved

"""The chance that a trial succeeds, learned from where trials have failed."""

import math
from collections.abc import Sequence

from .geometry import Axis, Point
from .goals import Goal
from .model import Model, Result
from .normal import log_chance_below

MAX_POINTS = 40
BOLD, CAREFUL = 0.3, 0.9  # the least chance worth a trial, after a success and after a failure


class Risk:
    def __init__(
        self, axes: tuple[Axis, ...], points: Sequence[Point], succeeded: Sequence[bool]
    ) -> None:
        outcomes = list(map(Result, points, map(float, succeeded)))
        mixed = len(set(succeeded)) > 1
        self._model = Model(axes, outcomes, Goal("maximize"), MAX_POINTS) if mixed else None
        # The best results often lie at the edge of failure. Backing off after each failure
        # keeps the search from spending its whole budget just over that edge.
        self.log_tolerated = math.log(BOLD if all(succeeded[-1:]) else CAREFUL)

    def log_success(self, point: Point) -> float:
        if self._model is None:
            return 0.0
        mean, sd = self._model.process.predict(point)
        return log_chance_below((mean - self._model.score(0.5)) / math.hypot(sd, self._model.noise))

"""Where a long campaign looks: in a box around its best trial, and now and then afresh.

One model of the whole space cannot hold both its outline and the fine detail near the best trial,
so it stalls. As in TuRBO (Eriksson et al., arXiv 1910.01739), the search then keeps to a box, with
a model of only the nearest trials. The box shrinks while trials gain nothing, and grows while they
do. A *pass* takes it from the whole space down to its least width. When passes around the best
trial stop gaining, every other one starts afresh, as if no trial had been made.

The box is never stored: it is found by replaying the results in order.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from heapq import nsmallest
from typing import NamedTuple

from .geometry import Axis, Embedding, distances
from .goals import Goal, merit_of, objectives
from .parameters import Params, Value
from .space import Placed, Space

START, FRESH_START = 60, 30  # trials before the first pass, and before one that starts afresh
WIDTHS = (1.0, 0.4, 0.2, 0.1, 0.05, 0.025, 0.0125, 0.006)  # of the box, as a share of each range
WIDE = 0.1  # in a box this wide, every other trial moves one parameter alone
MISSES_TO_SHRINK, GAINS_TO_GROW = 5, 2  # in a row
LEAST_GAIN = 0.01  # as a share of what the pass has gained so far
IDLE_PASSES = 2  # that gain nothing, before a fresh start
NEAREST, NEAREST_PER_PARAMETER = 50, 3  # trials that the model of a box is fitted to, at the least


class View(NamedTuple):
    """What the search sees when it chooses a trial."""

    trials: tuple[int, ...]  # by index
    axes: tuple[Axis, ...]  # with the widths of the box
    ends: Mapping[str, tuple[Value, Value]]  # of each parameter that the box narrows


class TrustRegion:
    """The box that the trials so far have led to. Several objectives or a coarse grid get none."""

    def __init__(self, space: Space, trials: Sequence[Placed], goals: Mapping[str, Goal]) -> None:
        self._space, self._trials = space, trials
        self._points = [trial.point for trial in trials]
        self._applies = len(trials) >= START and not space.coarse and len(objectives(goals)) == 1
        self._merits = [merit_of(t, goals) if space.may_lead(t) else -math.inf for t in trials]
        self.whole = View(tuple(range(len(trials))), space.axes, {})
        self._box = cache(self._box_around_best)

    def views(self, pending: int) -> list[View]:
        """Where to look for the next trial, each place for when the one before it is used up.

        Pending trials count as misses, so a large batch looks at several widths.
        """
        if not self._applies:
            return [self.whole]
        since, width = _replay([*self._merits, *[-math.inf] * pending], self._is_in_box)
        box, centre = self._box(since, width)
        # Many problems are nearly a sum of one effect for each parameter. A move along one alone
        # can then cross a ridge and lose nothing in the others.
        count = len(self._merits) + pending
        alone = [name for name in centre if not self._space.rules.blended_with({name})]
        if width < WIDE or count % 2 == 0 or not alone:
            return [box, self.whole]
        still = {n: (x, x) for n, x in centre.items() if n != alone[count // 2 % len(alone)]}
        return [box._replace(ends={**box.ends, **still}), box, self.whole]

    def _is_in_box(self, index: int, centre: int, width: float) -> bool:
        """Whether a trial lies in the box around another, give or take rounding to a step."""
        if index >= len(self._points) or width == 1:
            return True
        places = zip(self._space.axes, self._points[index], self._points[centre], strict=True)
        return all(
            axis.categorical or abs(x - middle) <= 0.6 * width + 2 / (axis.size or math.inf)
            for axis, x, middle in places
        )

    def _box_around_best(self, since: int, width: float) -> tuple[View, Params]:
        """The box, and the settings at its centre: none, if it takes in the whole space."""
        space, counted = self._space, self.whole.trials[since:]
        best = max(counted, key=self._merits.__getitem__, default=0)
        if width == 1 or not counted or self._merits[best] == -math.inf:
            return self.whole._replace(trials=counted), {}
        centre, ends, axes = space.clip(self._trials[best].params), {}, []
        for (name, parameter), axis in zip(space.parameters.items(), space.axes, strict=True):
            if name in centre and not axis.categorical:
                # On a grid, the box always takes in the next step to either side.
                axis = axis._replace(width=min(max(width, 2.5 / (axis.size or math.inf)), 1.0))
                middle, half = parameter.position(centre[name]), axis.width / 2
                ends[name] = parameter.at(middle - half), parameter.at(middle + half)
            elif name in centre and axis.switch:  # other levels bring parameters of their own
                ends[name] = centre[name], centre[name]
            axes.append(axis)
        embed = Embedding(axes, self._points, [axis.width for axis in axes])
        gaps = distances(embed(self._points[best]), map(embed, self._points))
        count = max(NEAREST, NEAREST_PER_PARAMETER * len(centre))
        nearest = nsmallest(count, counted, gaps.__getitem__)
        return View(tuple(sorted(nearest)), tuple(axes), ends), centre


def _replay(
    merits: Sequence[float], is_in_box: Callable[[int, int, float], bool]
) -> tuple[int, float]:
    """The first trial that counts, which is 0 except after a fresh start, and the box's width.

    A miss outside the box, such as an imported row, says nothing about the box.
    """
    since, start, idle, centre = 0, START, 0, 0
    step = streak = 0  # a streak counts gains above 0, and misses below
    best = before = -math.inf  # of the trials that count: now, and when the pass began
    for index, merit in enumerate(merits):
        is_gain = merit > best and merit - best >= LEAST_GAIN * (merit - before)
        if merit > best:
            best, centre = merit, index
        if index < start or before == -math.inf:
            before = best
        elif is_gain or is_in_box(index, centre, WIDTHS[step]):
            streak = max(streak, 0) + 1 if is_gain else min(streak, 0) - 1
        if streak in (GAINS_TO_GROW, -MISSES_TO_SHRINK):
            step, streak = max(step - 1, 0) if is_gain else step + 1, 0
        if step == len(WIDTHS):
            idle = 0 if best > max(merits[: since or start]) else idle + 1
            since = index + 1 if idle >= IDLE_PASSES and not since else 0
            step, start = 0, index + 1 + (FRESH_START if since else 0)
            best = before = max(merits[since : index + 1], default=-math.inf)
            centre = index if since else merits.index(best)
    return since, WIDTHS[step]

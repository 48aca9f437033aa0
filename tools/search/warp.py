"""Scaling results of any size and skew into scores that suit a Gaussian process, and back."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

DISASTER = 100  # times as far from the best result as an ordinary one
HUGE = 8e307  # two of these still add up to a finite number
DEEPEST = 5.85  # `_unflatten` overflows beyond twice this


class Warp:
    """Maps results, of which higher is better, to scores of zero mean and unit spread.

    Past a knee the scale flattens out, so that disasters cannot hide the differences between good
    results. The knee leaves the worst quarter beyond it, unless even that is a disaster when set
    against the `earliest` results, which are spread over the space and so show what is ordinary.
    With a `target`, the worst are those farthest from it, and there is a knee on either side.
    """

    def __init__(
        self, results: Sequence[float], earliest: Sequence[float], target: float | None = None
    ) -> None:
        top = max(results) if target is None else target
        self._unit = max(*map(abs, results), abs(top)) or 1.0  # dividing by it rules out overflow
        self._top, self._two_sided = top / self._unit, target is not None
        gaps = self._gaps(results) or [1.0]
        early = self._gaps(earliest)
        quartile = gaps[max(len(gaps) - 1 - len(results) // 4, 0)]
        ordinary = early[len(early) // 3] if len(early) > 3 else quartile
        self._knee = max(ordinary if quartile > DISASTER * ordinary else quartile, 1e-300)
        bent = list(map(self._bend, results))
        self._centre = fmean(bent)
        # Equal results show no scale. Their own size stands in, so that nothing seems certain.
        spread = math.sqrt(fmean((x - self._centre) ** 2 for x in bent))
        self._spread = spread if spread and len(set(bent)) > 1 else 1.0
        self._lowest, self._highest = min(*bent, -1.0), max(*bent, 1.0)

    @property
    def slope(self) -> float:
        """The change of result for one unit of score, short of the knee."""
        return min(self._spread * self._knee * self._unit, HUGE)

    def score(self, result: float) -> float:
        return (self._bend(result) - self._centre) / self._spread

    def result(self, score: float) -> float:
        """The result for a score. Beyond the worst one seen, it no longer grows explosively."""
        bent = score * self._spread + self._centre
        seen = min(max(bent, self._lowest), self._highest)
        height = self._past_knees(seen, _unflatten) * (bent / seen if seen else 1.0)
        return min(max((self._top + height * self._knee) * self._unit, -HUGE), HUGE)

    def _gaps(self, results: Sequence[float]) -> list[float]:
        """How far the results are from the top, smallest first, without those right at it."""
        return sorted(filter(None, (abs(self._top - result / self._unit) for result in results)))

    def _bend(self, result: float) -> float:
        """A result's height above the top, in knees, and flattened past the first knee."""
        height = min(max((result / self._unit - self._top) / self._knee, -HUGE), HUGE)
        return self._past_knees(height, _flatten)

    def _past_knees(self, height: float, reshape: Callable[[float], float]) -> float:
        if height < -1 or (height > 1 and self._two_sided):
            return math.copysign(1 + reshape(abs(height) - 1), height)
        return height


def _flatten(excess: float) -> float:
    """Starts with a slope of 1, and grows like the log of a log: 1e30 becomes 7."""
    return 2 * math.log1p(math.log1p(excess) / 2)


def _unflatten(flattened: float) -> float:
    return math.expm1(2 * math.expm1(min(flattened / 2, DEEPEST)))

"""An axis of a plot: where each value lies along it, and which values get a tick."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

MOST_TICKS = 6
MAX_EXPONENT = 307  # of ten, within which floats neither overflow nor lose digits


@dataclass(frozen=True)
class PlotAxis:
    """How an axis is to be drawn, before its data is known."""

    label: str
    log: bool = False  # ignored unless every value is above 0
    levels: Sequence[Any] = ()  # categories, evenly spaced
    struck_out: Sequence[str] = ()  # levels that are no longer allowed
    include: Sequence[float] = ()  # values to show whatever the data, such as 0
    whole: bool = False  # no ticks between whole numbers
    margin: float = 0.05  # of the range, left free at each end
    missing: float = 0.0  # where a value of None lies, from 0 at the start to 1 at the end


class Scale:
    """An axis fitted to its data."""

    def __init__(self, axis: PlotAxis, values: Iterable[Any]) -> None:
        self.axis = axis
        shown = [*axis.include, *(value for value in values if value is not None)]
        names = dict.fromkeys(map(str, [*axis.levels, *shown])) if axis.levels else {}
        self.levels = {name: index for index, name in enumerate(names)}
        self.log = axis.log and not self.levels and min(shown, default=0) > 0
        self.low, self.high = -0.5, len(self.levels) - 0.5
        if not self.levels:
            low, high = self._place(min(shown, default=0)), self._place(max(shown, default=1))
            if math.isclose(low, high, rel_tol=1e-12, abs_tol=1e-300):
                low, high = low - (abs(low) / 10 + 1), high + (abs(high) / 10 + 1)
            margin = (high / 2 - low / 2) * axis.margin * 2  # halves cannot overflow
            self.low = max(low - margin, -sys.float_info.max)
            self.high = min(high + margin, sys.float_info.max)

    def share(self, value: Any) -> float:
        """0 at the start of the axis and 1 at its end."""
        if value is None:
            return self.axis.missing
        return (self._place(value) / 2 - self.low / 2) / (self.high / 2 - self.low / 2)

    def clamp(self, value: float) -> float:
        """The nearest number that lies on the axis."""
        low, high = self.low, self.high
        if self.log:
            low, high = 10 ** max(low, -MAX_EXPONENT), 10 ** min(high, MAX_EXPONENT)
        return min(max(value, low), high)

    def style_of(self, value: Any) -> str | None:
        """The CSS class of a tick's text."""
        return "struck" if value in self.axis.struck_out else None

    def ticks(self) -> list[tuple[Any, str]]:
        """Round values, each with its text."""
        if self.levels:
            return [(name, name) for name in self.levels]
        values = self._log_ticks() if self.log else self._even_ticks(self.low, self.high)
        return [(value, _short(value)) for value in values]

    def _place(self, value: Any) -> float:
        if self.levels:
            return self.levels[str(value)]
        return math.log10(value) if self.log else float(value)

    def _log_ticks(self) -> list[float]:
        low, high = max(self.low, -MAX_EXPONENT), min(self.high, MAX_EXPONENT)
        if high - low < 1:
            return self._even_ticks(10**low, 10**high)
        powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / MOST_TICKS))
        digits = (1, 2, 5) if high - low < 2.2 else (1,)
        values = (digit * 10.0**power for power in powers for digit in digits)
        return [value for value in values if low <= math.log10(value) <= high]

    def _even_ticks(self, low: float, high: float) -> list[float]:
        least = max(high / MOST_TICKS - low / MOST_TICKS, 1 if self.axis.whole else 1e-305)
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * digit for digit in (1, 2, 5, 10) if unit * digit >= least)
        return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _short(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < size * 1000:
            return f"{value / size:.14g}{suffix}"
    return f"{value:.14g}".replace("e-0", "e-").replace("e+", "e")

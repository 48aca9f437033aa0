"""Tell when printed lines repeat a number, and so leave no doubt about the result."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ..tables.units import is_unit
from .mentions import Mention


def agree(first: Mention, second: Mention) -> bool:
    """Whether two lines give one value, which one of them may round to three digits or more."""
    one, other = first.candidates[0].measurement, second.candidates[0].measurement
    if not one or not other or one.unit != other.unit:
        return False
    if not math.isfinite(one.value - other.value):
        return repr(one.value) == repr(other.value)
    digits = max(min(_digits(first), _digits(second)), 3)
    return f"{one.value:.{digits}g}" == f"{other.value:.{digits}g}"


def remarks(
    sentences: Mapping[str, Sequence[Mention]], series: Sequence[Sequence[Mention]], goes_on: bool
) -> set[str]:
    """The shapes of the sentences that only comment on a series. Each comes with its recent lines.

    "Epoch 3: loss improved from 0.9 to 0.8" recurs, and quotes the series. "Best loss was 0.8" is
    said once, so it may be the result. `goes_on` is whether a series has the last line.
    """
    shown = [span for lines in series for line in lines if (span := _before_rounding(line))]
    last = [span for lines in series if (span := _before_rounding(lines[-1]))]
    openings = Counter(_opening(line) for lines in sentences.values() for line in lines)
    is_outlasted = goes_on and len(series[-1]) > 1 and bool(_values(series[-1][-1]))

    def is_remark(line: Mention) -> bool:
        values = _values(line)
        if not values:  # only counts, as in "until loss has not improved in 10 rounds"
            return is_outlasted and not line.is_clear
        if openings[_opening(line)] > 1:
            return any(low <= value <= high for value in values for low, high in shown)
        is_last = [any(low <= value <= high for low, high in last) for value in values]
        return all(is_last) or (goes_on and is_last[-1])

    return {shape for shape, lines in sentences.items() if all(map(is_remark, lines[-3:]))}


def _opening(line: Mention) -> str:
    return " ".join(line.shape.split()[:2])


def _values(line: Mention) -> list[float]:
    """The finite numbers of a line that have decimals or a unit."""
    found = (each.measurement for each in line.candidates if each.measurement)
    values = (value for value, unit in found if isinstance(value, float) or is_unit(unit))
    return list(filter(math.isfinite, values))


def _before_rounding(line: Mention) -> tuple[float, float] | None:
    """The least and the most that a line's value may have been."""
    value = next(iter(_values(line)), 0)
    if not value:
        return None
    margin = 0.51 * 10.0 ** (math.floor(math.log10(abs(value))) - max(_digits(line), 2) + 1)
    return value - margin, value + margin


def _digits(line: Mention) -> int:
    """How many significant digits were printed."""
    number = re.search(r"[\d,]*\.?\d+", line.line[line.candidates[0].start :])
    return len(re.sub(r"\D", "", number[0]).lstrip("0")) if number else 0

"""Tell rows of totals, means and spreads from the experiments that they sum up."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from statistics import fmean, median

from .delimited import Line
from .headings import fold
from .numbers import NumberStyle, is_number, parse_number, suffix_of

_KNOWN_LABEL = re.compile(
    r"(totals?|sum|mean|average|avg|median|sd|std|stdd?ev|sem|min|max|best|合计|总计|平均值?)"
    r"([(±].*)?"  # as in "Mean (n=3)"
)
_DIGITS = re.compile(r"\d+")
_LAST_ROWS = 10  # checking a row's numbers takes a pass over the table, so not every row is


def find_summaries(
    lines: Sequence[Line], delimiter: str, levels: Collection[str]
) -> Iterator[tuple[Line, int, bool]]:
    """Each row that may be a summary, the column of its label, and whether it certainly is one.

    A label stands out if the rows above start with a numbered name or a level, and this one with
    other words. "Mean" then settles it. Otherwise the row's numbers must sum up those above,
    which works in any language.
    """
    last = lines[-1000:]
    first = min((next(i for i, cell in enumerate(x.cells) if cell) for x in last), default=0)
    kinds = Counter(_DIGITS.sub("0", line.cells[first]) for line in last)  # V1 is of V2's kind
    starts = (line.cells[first] for line in lines if not is_summary_label(line.cells[first]))
    is_orderly, follows_summary = _is_regular(next(starts, ""), levels), False
    data: list[Line] = []
    for position, line in enumerate(lines):
        label, is_late = line.cells[first], len(lines) - position <= _LAST_ROWS
        stands_out = is_orderly and bool(label) and not _is_regular(label, levels)
        known = _known_label(line, lines, levels) if is_late else None
        if stands_out and is_summary_label(label) and fold(label) not in ("min", "max"):
            is_summary = True  # but "max" may be a setting among numbers
        elif stands_out or known is not None:
            below = lines[position + 1 : position + 2]
            is_alone = all(each.cells[first] != label for each in below)  # else it starts a group
            is_summary = is_alone and follows_summary
            is_summary = is_summary or _sums_up(line, data, delimiter, known, is_likely=is_alone)
        elif is_late and kinds[_DIGITS.sub("0", label)] == 1:
            is_named = not is_number(label) and fold(label) not in levels
            is_summary = is_named and _sums_up(line, data, delimiter, None, is_likely=False)
        else:
            is_summary = False
        follows_summary = is_summary
        if is_summary:
            yield line, known or first, is_summary_label(label)
        else:
            data.append(line)
            is_orderly = is_orderly and not stands_out


def _is_regular(cell: str, levels: Collection[str]) -> bool:
    """Whether the cell is a number, a numbered name or a level."""
    is_numbered = cell[:1].isdigit() or (_DIGITS.search(cell) and not is_summary_label(cell))
    return bool(is_numbered) or fold(cell) in levels


def is_summary_label(label: str) -> bool:
    return bool(_KNOWN_LABEL.fullmatch(re.sub("[.:]", "", fold(label))))


def _known_label(line: Line, lines: Sequence[Line], levels: Collection[str]) -> int | None:
    """The column in which this row alone has a word such as "Mean"."""
    for index, cell in enumerate(line.cells):
        is_label = is_summary_label(cell) and fold(cell) not in levels
        if is_label and sum(other.cells[index] == cell for other in lines) == 1:
            return index
    return None


def _sums_up(
    line: Line, above: Sequence[Line], delimiter: str, label: int | None, is_likely: bool
) -> bool:
    """Whether one statistic of the rows above fits every number of the line.

    Ordinary rows can fit by chance, so it takes two means. Where a summary `is_likely`, one number
    of any statistic is enough, and the others may be copies of a setting above.
    """
    style = NumberStyle.of(cell for each in (line, *above[:1], *above[-1:]) for cell in each.cells)
    fits, new_fits = [], []
    for index in range(1 if label else 0, len(line.cells)):  # before a label may be a row number
        for value in _numbers([line.cells[index]], style, delimiter):
            column = _numbers([each.cells[index] for each in above], style, delimiter)
            if len(set(column)) > 1:
                fits.append(_statistics_near(value, column))
                new_fits += [] if value in column else fits[-1:]
    if is_likely:
        return bool(fits and set.intersection(*(new_fits or fits)))
    return len(fits) > 1 and all("mean" in each for each in fits)


def _numbers(cells: Sequence[str], style: NumberStyle, delimiter: str) -> list[float]:
    numbers = []
    for cell in cells:
        with suppress(ValueError):
            numbers.append(parse_number(cell, style, delimiter, suffix_of(cell)))
    return [number for number in numbers if abs(number) < 1e100]


def _statistics_near(value: float, numbers: Sequence[float]) -> set[str]:
    """The names of the statistics that round to the value."""
    mean, count = fmean(numbers), len(numbers)
    spread = math.dist(numbers, [mean] * count) / math.sqrt(count - 1)
    statistics = {"mean": mean, "sum": sum(numbers), "sd": spread, "sem": spread / count**0.5}
    statistics |= {"median": median(numbers), "min": min(numbers), "max": max(numbers)}
    rounding = 0.501 * 10.0 ** int(Decimal(str(value)).as_tuple().exponent)
    slack = max(min(rounding, abs(value) / 20), abs(value) * 1e-9)
    return {name for name, each in statistics.items() if abs(each - value) <= slack}

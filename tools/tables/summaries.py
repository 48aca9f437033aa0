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
from .numbers import NumberStyle, parse_number, suffix_of

_KNOWN_LABEL = re.compile(
    r"totals?|sum|mean|average|avg|median|sd|std|stdd?ev|sem|min|max|合计|总计|平均值?"
)
_DIGIT = re.compile(r"\d")
_LAST_ROWS = 10  # only these are checked by their numbers, which takes a pass over the table


def find_summaries(
    lines: Sequence[Line], delimiter: str, levels: Collection[str]
) -> Iterator[tuple[Line, int, bool]]:
    """Each row that may be a summary, the column of its label, and whether it certainly is one.

    A label is a cell that has no digit and is no level. It stands out if it starts its row, under
    rows that are numbered. A word such as "Mean" that stands out settles it. Otherwise the row's
    numbers, or a summary just above it, must agree, and that works in any language.
    """
    data: list[Line] = []
    worded: set[int] = set()  # the columns in which a row of data starts with a word
    follows_summary = False
    for position, line in enumerate(lines):
        is_late = len(lines) - position <= _LAST_ROWS
        first = next(index for index, cell in enumerate(line.cells) if cell)
        known = [i for i, cell in enumerate(line.cells if is_late else ()) if _is_known(cell)]
        index = known[0] if known else first
        label = line.cells[index]
        stands_out = index == first and first not in worded
        is_likely = stands_out or bool(known)
        if not data or _DIGIT.search(label) or fold(label) in levels:
            is_summary = False
        elif stands_out and _is_known(label) and fold(label) not in ("min", "max"):
            is_summary = True  # but "max" may be a setting among numbers
        elif is_late and [each.cells[index] for each in lines].count(label) == 1:
            cells = line.cells if index == first else ["", *line.cells[1:]]  # without a row number
            is_summary = (follows_summary and is_likely) or _is_statistic(
                cells, data, delimiter, is_likely
            )
        else:
            is_summary = False
        follows_summary = is_summary
        if is_summary:
            yield line, index, index == first and _is_known(label)
            continue
        data.append(line)
        if not _DIGIT.search(line.cells[first]):
            worded.add(first)


def _is_known(label: str) -> bool:
    return bool(_KNOWN_LABEL.fullmatch(re.sub("[.:]", "", fold(label))))


def _is_statistic(cells: list[str], above: Sequence[Line], delimiter: str, is_likely: bool) -> bool:
    """Whether each number of the row is one statistic of those above it, or a copy of one.

    Ordinary rows can match by chance. So unless a summary `is_likely`, it takes two means.
    """
    style = NumberStyle.of(cells + above[0].cells + above[-1].cells)
    possible = {"mean", "sum", "sd", "sem", "median", "min", "max"} if is_likely else {"mean"}
    matches: Counter[str] = Counter()
    for index, cell in enumerate(cells):
        for value in _numbers([cell], style, delimiter):
            column = _numbers([each.cells[index] for each in above], style, delimiter)
            if len(set(column)) < 2:
                continue
            rounding = 0.501 * 10.0 ** int(Decimal(str(value)).as_tuple().exponent)
            slack = max(min(rounding, abs(value) / 20), abs(value) * 1e-9)
            fitting = {k for k, v in _statistics(column).items() if abs(v - value) <= slack}
            matches.update(fitting)
            possible &= possible if value in column else fitting
    return any(matches[name] >= (1 if is_likely else 2) for name in possible)


def _numbers(cells: Sequence[str], style: NumberStyle, delimiter: str) -> list[float]:
    numbers = []
    for cell in cells:
        with suppress(ValueError):
            numbers.append(parse_number(cell, style, delimiter, suffix_of(cell)))
    return [number for number in numbers if abs(number) < 1e100]


def _statistics(numbers: Sequence[float]) -> dict[str, float]:
    mean, count = fmean(numbers), len(numbers)
    spread = math.dist(numbers, [mean] * count) / math.sqrt(count - 1)
    order = {"median": median(numbers), "min": min(numbers), "max": max(numbers)}
    return {"mean": mean, "sum": sum(numbers), "sd": spread, "sem": spread / count**0.5, **order}

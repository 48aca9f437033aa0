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
    r"(totals?|sum|mean|average|avg|median|sd|std|stdev|stddev|sem|min|max|合计|总计|平均值?)[.:]?"
)
_LAST_ROWS = 10  # only these are checked by their numbers, which takes a pass over the table


def find_summaries(
    lines: Sequence[Line], delimiter: str, levels: Collection[str]
) -> Iterator[tuple[Line, int, bool]]:
    """Each row that may be a summary, the column of its label, and whether it certainly is one.

    A label is a row's first cell, if that has no digit and is no level. A label that we know is
    certain with one more sign: the rows above are numbered there, or the row follows a summary,
    or its numbers are a statistic of theirs. In any other language, the numbers raise the doubt.
    """
    data: list[Line] = []
    worded: Counter[int] = Counter()  # how many rows of data start with a word, by its column
    first_cells = Counter(next(filter(None, line.cells)) for line in lines)
    follows_summary = False
    for position, line in enumerate(lines):
        index, label = next((i, cell) for i, cell in enumerate(line.cells) if cell)
        is_word = not re.search(r"\d", label)
        if data and is_word and fold(label) not in levels:
            stands_out, is_known = not worded[index], bool(_KNOWN_LABEL.fullmatch(fold(label)))
            is_candidate = first_cells[label] == 1 and len(lines) - position <= _LAST_ROWS
            if (stands_out and is_known) or (
                is_candidate
                and (
                    (follows_summary and (stands_out or is_known))
                    or _is_statistic(line, data, delimiter, stands_out or is_known)
                )
            ):
                follows_summary = True
                yield line, index, is_known
                continue
        follows_summary = False
        worded[index] += is_word
        data.append(line)


def _is_statistic(line: Line, above: Sequence[Line], delimiter: str, is_likely: bool) -> bool:
    """Whether each number of the row is one statistic of those above it, or a copy of one.

    Ordinary rows can match by chance. So unless a summary `is_likely`, it takes two means.
    """
    style = NumberStyle.of(line.cells + above[0].cells + above[-1].cells)
    possible = {"mean", "sum", "sd", "sem", "median", "min", "max"} if is_likely else {"mean"}
    matches: Counter[str] = Counter()
    for index, cell in enumerate(line.cells):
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

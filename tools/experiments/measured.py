"""A table of measured results as an experiment: its parameters, and the mean of each setting."""

import math
import statistics
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..errors import InputError
from ..search import Space, Value
from ..tables.headings import fold, tidy
from ..tables.numbers import NumberStyle, is_number, shared_unit
from ..tables.reader import Line, Table
from ..tables.writer import cell_text
from .results import NumberColumn, Row, RowReader, open_table, require_columns, state_of

Measured = dict[tuple[Value, ...], dict[str, Any]]


def read_measured(
    path: str,
    parameters: dict[str, Any],
    space: Space | None,
    metrics: Collection[str],
    ignore: Collection[str],
) -> tuple[dict[str, Any], Measured]:
    """The parameters, taken from the columns if the spec has none, and each setting's result."""
    table = open_table(path, space, metrics)
    found = table.find_columns(dict.fromkeys([*parameters, *metrics, *ignore, "trial"]))
    require_columns(table, [*parameters, *metrics, *ignore], found)
    if "trial" in found:  # these number the trials of another campaign
        table.headings[found["trial"]] = ""
    table.lines = [
        line
        for line in table.lines
        if not any(state_of(line.cells[found[metric]]) for metric in metrics)
    ]
    if not table.lines:
        raise InputError(f"{path}: no row has a result. Fill in {', '.join(metrics)}.")
    if space is None:
        parameters = levels_by_column(table, skip=found.values())
        try:
            space = Space(parameters)
        except InputError as error:
            raise InputError(f"{path}: {error}. Its columns are the parameters.") from None

    replicates: dict[tuple[Value, ...], list[Row]] = {}
    for row in RowReader(table, space, metrics, ignore).read().rows:
        if row.status == "result":
            replicates.setdefault(space.key(row.params), []).append(row)
    return parameters, {key: _merge(rows) for key, rows in replicates.items()}


def levels_by_column(table: Table, skip: Collection[int]) -> dict[str, list[Any]]:
    """The values found in each named column: numbers if they all are, otherwise text."""
    style = NumberStyle.of(cell for line in table.lines for cell in line.cells)
    levels: dict[str, list[Any]] = {}
    for index, heading in enumerate(table.headings):
        if not heading or index in skip:
            continue
        if heading in levels:
            raise InputError(f"{table.source}: two columns are named {heading!r}. Rename one.")
        lines = {line.cells[index]: line for line in reversed(table.lines)}  # the first of each
        if "" in lines:
            fix = "Fill it in, or list the column in `ignore`"
            raise table.error(lines[""], index, f"it is empty. {fix}")
        if _holds_numbers(lines):
            column = NumberColumn(table, index, style)
            numbers = {_without_dust(column.read(line)) for line in lines.values()}
            levels[heading] = sorted(numbers)
        else:
            _refuse_damaged_numbers(table, index, lines)
            # Full-width letters make no new level. Another case does: Co is not CO.
            spellings: dict[str, str] = {}
            for text in map(cell_text, table.column(index)):
                spellings.setdefault(unicodedata.normalize("NFKC", text), tidy(text))
            levels[heading] = list(spellings.values())
    return levels


def _holds_numbers(cells: Collection[str]) -> bool:
    if any(cell.startswith("'") for cell in cells):
        return False
    # Without the space they may be labels: compounds 1c and 2c, or models 7M and 70M.
    return all(map(is_number, cells)) or bool(shared_unit(cells) and " " in min(cells))


def _refuse_damaged_numbers(table: Table, index: int, lines: Mapping[str, Line]) -> None:
    """One "n/a" must not turn numbers into categories. A word such as "auto" may."""
    texts = [cell for cell in lines if not is_number(cell)]
    if 3 * len(texts) > len(lines):
        return
    for cell in texts:
        if not cell.isalnum() or fold(cell) in ("nan", "na", "inf"):
            fix = "Correct it, or list the column's levels under [parameters]"
            raise table.error(lines[cell], index, f"{cell[:60]!r} is among numbers. {fix}")


def _without_dust(number: float) -> float:
    """0.30000000000000004 becomes 0.3, and 2.0 becomes 2. Digits that were really measured stay."""
    if number % 1 == 0 and abs(number) < 1e15:
        return int(number)
    short = float(f"{number:.12g}")
    return short if math.isclose(short, number, rel_tol=1e-15) else number


def _merge(replicates: Sequence[Row]) -> dict[str, Any]:
    """Their mean results, and the observations on which they agree."""
    first = replicates[0]
    if len(replicates) == 1:
        return first.observations | first.metrics
    shared = {
        name: value
        for name, value in first.observations.items()
        if all(row.observations.get(name) == value for row in replicates)
    }
    return shared | {name: _mean(name, replicates) for name in first.metrics}


def _mean(metric: str, rows: Sequence[Row]) -> float:
    return _without_dust(statistics.mean(row.metrics[metric] for row in rows))

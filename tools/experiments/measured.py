"""A table of measured results as an experiment: its parameters, and the mean of each setting."""

import statistics
from collections.abc import Collection, Sequence
from typing import Any

from ..errors import InputError
from ..search import Space, Value
from ..tables.numbers import NumberStyle, is_number
from ..tables.reader import Table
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
        lines = {line.cells[index]: line for line in reversed(table.lines)}  # the first of each
        if "" in lines:
            fix = "Fill it in, or list the column in `ignore`"
            raise table.error(lines[""], index, f"it is empty. {fix}")
        if _holds_numbers(lines):
            column = NumberColumn(table, index, style)
            # Twelve digits, so that 0.30000000000000004 and 0.3 are one level.
            numbers = {_rounded(column.read(line)) for line in lines.values()}
            levels[heading] = sorted(numbers)
        else:
            levels[heading] = list(dict.fromkeys(map(cell_text, table.column(index))))
    return levels


def _holds_numbers(cells: Collection[str]) -> bool:
    return all(is_number(cell) and not cell.startswith("'") for cell in cells)


def _rounded(number: float) -> float:
    return float(f"{number:.12g}") if isinstance(number, float) else number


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
    return _rounded(statistics.mean(row.metrics[metric] for row in rows))

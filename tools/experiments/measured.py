"""A table of measured results as an experiment: its parameters, and the mean of each setting."""

import logging
import math
import statistics
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..errors import InputError
from ..search import Space, Value
from ..tables.delimited import Line, cell_text
from ..tables.headings import fold, tidy
from ..tables.numbers import NumberStyle, is_number, suffix_of
from ..tables.reader import Table
from ..tables.units import is_unit
from .columns import NumberColumn, refuse_ditto, require_columns
from .exports import adapt_export
from .metric import Metric, first_reported, reported
from .results import open_table
from .rows import Row, RowReader
from .statuses import NO_VALUE, StatusColumns, status_of

Measured = dict[tuple[Value, ...], dict[str, Any]]


def read_measured(
    path: str,
    parameters: dict[str, Any],
    space: Space | None,
    metrics: Mapping[str, Metric],
    ignore: Collection[str],
) -> tuple[dict[str, Any], Measured]:
    """The parameters, taken from the columns if the spec has none, and each setting's result."""
    table = open_table(path, space, metrics)
    names = [*parameters, *reported(metrics), *ignore]
    objectives = [name for name, metric in reported(metrics).items() if metric.is_objective]
    adapt_export(table, [*parameters, *ignore], metrics, objectives)
    for note in table.notes:
        logging.getLogger("steploop").warning(note)
    units = {name: each.unit for name, each in space.parameters.items()} if space else {}
    units |= {name: metric.unit for name, metric in metrics.items()}
    found = table.find_columns([*names, *metrics, "trial"], units)
    require_columns(table, names, found)
    if "trial" in found:  # these number the trials of another campaign
        for line in table.lines:
            line.cells[found["trial"]] = ""
    statuses = StatusColumns(table, found.values())
    main, others = found[first_reported(metrics)], [found[name] for name in reported(metrics)]
    table.lines = [line for line in table.lines if _has_result(line, main, others, statuses)]
    if not table.lines:
        raise InputError(f"{path}: no row has a result. Fill in {', '.join(metrics)}.")
    if space is None:
        taken = {*found.values(), *statuses.indexes, *table.bookkeeping}
        columns = table.settings or range(len(table.headings))
        parameters = levels_by_column(table, [index for index in columns if index not in taken])
        try:
            space = Space(parameters)
        except InputError as error:
            raise InputError(f"{path}: {error}. Its columns are the parameters.") from None

    replicates: dict[tuple[Value, ...], list[Row]] = {}
    for row in RowReader(table, space, metrics, ignore).read():
        if row.status == "result":
            replicates.setdefault(space.key(row.params), []).append(row)
    return parameters, {key: _merge(rows, reported(metrics)) for key, rows in replicates.items()}


def _has_result(line: Line, main: int, others: Collection[int], statuses: StatusColumns) -> bool:
    """False where a word or a flag says that it has none. What is no number is refused later."""
    cells = [line.cells[i] for i in others if i == main or fold(line.cells[i]) not in NO_VALUE]
    if any(status_of(cell) not in (None, "result") for cell in cells):
        return False
    return statuses.stated(line)[0] in (None, "result") and not statuses.flagged(line)[0]


def levels_by_column(table: Table, columns: Iterable[int]) -> dict[str, list[Any]]:
    """The values found in each of the columns: numbers if they all are, otherwise text."""
    style = NumberStyle.of(cell for line in table.lines for cell in line.cells)
    levels: dict[str, list[Any]] = {}
    for index in columns:
        if not (heading := table.headings[index]):
            continue
        if heading in levels:
            raise InputError(f"{table.source}: two columns are named {heading!r}. Rename one.")
        lines = {line.cells[index]: line for line in reversed(table.lines)}  # the first of each
        if "" in lines:
            fix = "Fill it in, or list the column in `ignore`"
            raise table.error(lines[""], index, f"it is empty. {fix}")
        for line in lines.values():
            refuse_ditto(table, line, index)
        if _holds_numbers(lines):
            column = NumberColumn(table, index, style)
            numbers = {_without_float_noise(column.read(line)) for line in lines.values()}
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
    """Whether the cells are all numbers, bare or with one unit."""
    if any(cell.startswith("'") for cell in cells):
        return False
    suffixes = set(map(suffix_of, cells))
    # Without the space they may be labels: compounds 1c and 2c, or models 7M and 70M.
    has_one_unit = len(suffixes) == 1 and is_unit(suffixes.pop()) and " " in min(cells)
    return has_one_unit or all(map(is_number, cells))


def _refuse_damaged_numbers(table: Table, index: int, lines: Mapping[str, Line]) -> None:
    """Refuse an "n/a" that would turn numbers into categories. A word such as "auto" may do so."""
    texts = [cell for cell in lines if not is_number(cell)]
    if 3 * len(texts) > len(lines):
        return
    for cell in texts:
        if not cell.isalnum() or fold(cell) in ("nan", "na", "inf"):
            fix = "Correct it, or list the column's levels under [parameters]"
            raise table.error(lines[cell], index, f"{cell[:60]!r} is among numbers. {fix}")


def _without_float_noise(number: float) -> float:
    """0.30000000000000004 becomes 0.3, and 2.0 becomes 2. Digits that were really measured stay."""
    if number % 1 == 0 and abs(number) < 1e15:
        return int(number)
    short = float(f"{number:.12g}")
    return short if math.isclose(short, number, rel_tol=1e-15) else number


def _merge(replicates: Sequence[Row], metrics: Collection[str]) -> dict[str, Any]:
    """The replicates' mean results, and the observations on which they agree."""
    first = replicates[0]
    if len(replicates) == 1:
        return first.observations | dict.fromkeys(metrics) | first.metrics
    shared = {
        name: value
        for name, value in first.observations.items()
        if all(row.observations.get(name) == value for row in replicates)
    }
    return shared | {name: _mean(name, replicates) for name in metrics}


def _mean(metric: str, rows: Sequence[Row]) -> float | None:
    values = [row.metrics[metric] for row in rows if metric in row.metrics]
    return _without_float_noise(statistics.mean(values)) if values else None

"""Read results from a file, or from dicts by the same rules."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..search import Categorical, Space
from ..tables.delimited import format_cell
from ..tables.reader import MAX_ROWS, Line, Table, read_table
from .child import plain
from .exports import adapt_export
from .rows import Row, RowReader
from .spec import Spec
from .statuses import DASHES, STATUS_WORDS

_MAX_REMARKS = 10


@dataclass(frozen=True)
class Results:
    """The rows of a table of results."""

    rows: list[Row]
    notes: list[str]  # what the user should know about how the file was read


def read_results(path: str | os.PathLike[str], spec: Spec, encoding: str | None = None) -> Results:
    """Read a CSV file or an Excel workbook."""
    return _results(open_table(path, spec.space, spec.metrics, encoding), spec)


def read_related(path: str | os.PathLike[str], spec: Spec) -> Results:
    """Read the table of a similar problem, which need not have every parameter and metric."""
    return _results(open_table(path, spec.space, spec.metrics), spec, related=True)


def parse_results(rows: Iterable[Mapping[str, Any]], spec: Spec) -> Results:
    """Read dicts, flat or nested as a campaign's trials are, or a pandas DataFrame."""
    if hasattr(rows, "columns") and hasattr(rows, "to_dict"):
        frame: Any = rows  # set_index() and groupby() move columns into its index
        moved = [name for name in frame.index.names if name and name not in frame.columns]
        rows = frame.reset_index(moved).to_dict("records")
    records: list[dict[str, str]] = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"results, row {number}: it is {type(row).__name__}. Give a dict.")
        if number > MAX_ROWS:
            raise InputError(f"results: there are over {MAX_ROWS:,} rows. Give fewer at a time.")
        records.append(_flatten(plain(row), spec.space))
    if not records:
        return Results([], [])
    headings = list(dict.fromkeys(name for record in records for name in record))
    lines = [
        Line(number, [record.get(heading, "") for heading in headings])
        for number, record in enumerate(records, 1)
    ]
    return _results(Table("results", headings, lines), spec)


def open_table(
    path: str | os.PathLike[str],
    space: Space | None,
    metrics: Collection[str],
    encoding: str | None = None,
) -> Table:
    """Find the table in a file, with the spec's names and levels to go by."""
    parameters = space.parameters if space else {}
    levels = [str(v) for p in parameters.values() if isinstance(p, Categorical) for v in p.levels]
    statuses = [word for word in STATUS_WORDS if word not in DASHES]  # a row of units has dashes
    return read_table(path, [*parameters, *metrics], levels, statuses, encoding)


def _results(table: Table, spec: Spec, related: bool = False) -> Results:
    objectives = [name for name in spec.objectives if name in spec.reported]
    adapt_export(table, [*spec.space.parameters, *spec.ignore], spec.metrics, objectives)
    reader = RowReader(table, spec.space, spec.metrics, spec.ignore, related)
    rows = reader.read()
    remarks = [f"{table.source}, row {row}: {remark}." for remark, row in reader.remarks.items()]
    if (hidden := len(remarks) - _MAX_REMARKS) > 0:
        remarks[_MAX_REMARKS:] = [f"Further notes that are not shown: {hidden}."]
    return Results(rows, table.notes + remarks)


def _flatten(row: Mapping[str, Any], space: Space) -> dict[str, str]:
    flat = dict(row)
    if any(str(name).startswith("param_") for name in row) and "params" in row:
        flat["params"] = repr(row["params"])  # scikit-learn's, which has each in a column too
    for group in ("observations", "params", "metrics"):
        if isinstance(flat.get(group), dict):
            members = flat.pop(group)
            flat = members | flat if group == "observations" else flat | members
    for name, parameter in space.parameters.items():
        if flat.get(name, "") is None and None in getattr(parameter, "levels", ()):
            flat[name] = "None"  # a level, and not an empty cell
    return {name: format_cell(value).strip() for name, value in flat.items()}

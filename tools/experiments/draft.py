"""Draft a spec from a table of earlier or planned experiments."""

import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..tables.headings import split_unit, undecorated
from ..tables.numbers import is_number, suffix_of
from ..tables.reader import Table
from ..tables.units import is_unit
from .columns import require_columns
from .conditions import infer_conditions
from .measured import levels_by_column
from .optuna_export import optuna_bookkeeping, rename_optuna_columns
from .results import open_table
from .rows import find_status_column
from .statuses import status_of

_MAX_LISTED_NUMBERS = 12
_UNDONE = ("pending", "failed")
_LABEL_HEADING = re.compile(
    r"(sample|trial|run|exp|experiment)?[ _]?(id|number|no\.?|index|#)|entry|date|notes?"
    r"|comments?|remarks?|status|source|编号|序号|日期|备注",
    re.IGNORECASE,
)
_RESULT_HEADING = re.compile(
    r"((val|test|isolated|gc|nmr)[ _])?(yield|conversion|selectivity|purity|accuracy|score|loss|ee)"
    r"|产率|收率|objective.*|values?(_\w+)?",
    re.IGNORECASE,
)
_UNWANTED = re.compile(r"loss|error|cost|latency|rmse|impurit|instabilit", re.IGNORECASE)

_TEMPLATE = """\
# Drafted from a table. Check that every result is under [metrics], with the right direction.
objective = {objective}
ignore = {ignore}  # columns that are neither a parameter nor a metric

[parameters]
{parameters}

[metrics]  # "maximize" or "minimize"
{metrics}

[experiment]
{experiment}

[budget]
trials = 20
"""
_REPLAY = """\
table = {path}  # replays the measured rows
# To go on at the bench, use the next line instead, and give the file to `steploop tell`.
# manual = true"""


def draft_spec(
    path: Path, folder: Path, goals: Mapping[str, str], encoding: str | None = None
) -> str:
    """The text of a spec to be saved in `folder`. With no `goals`, the metrics are guessed."""
    table = open_table(path, None, goals, encoding)
    rename_optuna_columns(table, goals, list(goals))
    for note in table.notes:
        logging.getLogger("steploop").warning(note)
    if optuna_bookkeeping(table):  # a trial that crashed or still runs may lack some settings
        state = table.headings.index("state")
        table.lines = [line for line in table.lines if status_of(line.cells[state]) not in _UNDONE]
    if not table.lines:
        raise InputError(f"{path}: has no rows under its header. Add a few trials.")
    named = [index for index, heading in enumerate(table.headings) if heading]
    found = table.find_columns(["trial", *goals])
    require_columns(table, goals, found)
    # These two have a meaning of their own, which listing them in `ignore` would take away.
    special = (found.get("trial"), find_status_column(table, found.values()))
    labels = [*optuna_bookkeeping(table), *(index for index in named if _is_label(table, index))]
    usable = [index for index in named if index not in (*special, *labels)]
    directions = {found[name]: direction for name, direction in goals.items()}
    for index in () if goals else _guess_metrics(table, usable):
        directions[index] = "minimize" if _UNWANTED.search(table.headings[index]) else "maximize"

    others = [index for index in usable if index not in directions]
    results = [i for i in _of_numbers(table, others) if _is_named_like_a_result(table.headings[i])]
    others = [index for index in others if index not in results]
    inputs = [index for index in others if _is_filled(table, index)]
    if not inputs:
        raise InputError(f"{path}: no column is left as a parameter. Add one with no empty cell.")
    levels = levels_by_column(table, skip=[index for index in named if index not in inputs])
    domains = {name: _domain(each, len(table.lines)) for name, each in levels.items()}
    with_gaps = [index for index in others if index not in inputs and any(table.column(index))]
    conditions = infer_conditions(table, inputs, with_gaps)
    for index, (when, rows) in conditions.items():
        name = table.headings[index]
        own = levels_by_column(rows, skip=[other for other in named if other != index])[name]
        domains[name] = _domain(own, len(rows.lines), when)
        _note(table, index, f"is filled in only when {when}, so it got that `when`. Check it")
    for index in with_gaps:
        if index not in conditions:
            fix = "If it is a setting that applies only sometimes, move it to [parameters]"
            _note(table, index, f"has gaps, and is ignored. {fix} with a `when`")
    for index in results:
        _note(table, index, "looks like a result, and is ignored. Move it if it is to be used")
    metrics = {table.headings[index]: direction for index, direction in directions.items()}
    ignored = [i for i in named if i not in (*inputs, *conditions, *directions, *special)]
    measured = any(all(_is_value(line.cells[i]) for i in directions) for line in table.lines)
    replay = _REPLAY.format(path=_toml(_path_from(folder, path)))
    return _TEMPLATE.format(
        objective=_toml(f"Find the settings with the best {' and '.join(metrics)}"),
        ignore=_toml([table.headings[index] for index in ignored]),
        parameters="\n".join(f"{_key(name)} = {domain}" for name, domain in domains.items()),
        metrics="\n".join(f"{_key(name)} = {_toml(goal)}" for name, goal in metrics.items()),
        experiment=replay if measured else "manual = true  # use `steploop ask` and `tell`",
    )


def _note(table: Table, index: int, remark: str) -> None:
    column = f"{table.source}: column {table.headings[index]!r}"
    logging.getLogger("steploop").warning(f"{column} {remark}.")


def _is_label(table: Table, index: int) -> bool:
    """Whether the column names or counts the rows, or remarks on them."""
    cells = table.column(index)
    counts = (list(map(str, range(start, start + len(cells)))) for start in (0, 1))
    counts_rows = index == 0 and len(table.headings) > 2 and len(cells) > 3 and cells in counts
    return counts_rows or bool(_LABEL_HEADING.fullmatch(table.headings[index]))


def _is_filled(table: Table, index: int) -> bool:
    """Whether every row has a value. Among numbers, a dash or "n/a" is as good as an empty cell."""
    cells = table.column(index)
    entries = [cell for cell in cells if status_of(cell) != "pending" and cell.lower() != "nan"]
    return all(cells) and (len(entries) == len(cells) or not all(map(_is_value, entries)))


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_unit(suffix_of(cell))


def _is_named_like_a_result(heading: str) -> bool:
    names = [undecorated(heading), *(name for name, _ in split_unit(heading))]
    return any(_RESULT_HEADING.fullmatch(name) for name in names)


def _of_numbers(table: Table, columns: Sequence[int]) -> list[int]:
    """The columns that hold only numbers, and words such as "failed"."""
    return [
        index
        for index in columns
        if all(
            _is_value(cell) or status_of(cell) not in (None, "result")
            for cell in table.column(index)
        )
    ]


def _guess_metrics(table: Table, columns: Sequence[int]) -> list[int]:
    """The columns that say PENDING, or are named like results, or else the last of numbers."""
    numeric = _of_numbers(table, columns)
    if not numeric:
        raise InputError(
            f"{table.source}: no column holds only results. Name it with --maximize or --minimize."
        )
    awaited = [index for index in numeric if "PENDING" in map(str.upper, table.column(index))]
    named = [index for index in numeric if _is_named_like_a_result(table.headings[index])]
    return awaited or named or numeric[-1:]


def _domain(levels: list[Any], row_count: int, when: str = "") -> str:
    """A parameter as TOML: levels for a few numbers that keep coming back, or else a range."""
    condition = f", when = {_toml(when)}" if when else ""
    if len(levels) <= min(_MAX_LISTED_NUMBERS, (row_count + 1) // 2) or isinstance(levels[0], str):
        return f"{{ levels = {_toml(levels)}{condition} }}" if when else _toml(levels)
    low, high = levels[0], levels[-1]
    scale = ", log = true" if low > 0 and high / low >= 1000 else ""
    step = ", step = 1" if all(level % 1 == 0 for level in levels) else ""
    return f"{{ low = {low}, high = {high}{step}{scale}{condition} }}"


def _path_from(folder: Path, path: Path) -> str:
    """The path to write: relative for a file nearby, so that the two can be moved together."""
    folder, path = folder.resolve(), path.resolve()
    if path.is_relative_to(folder.parent):
        return Path(os.path.relpath(path, folder)).as_posix()
    return path.as_posix()


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: object) -> str:
    """The value as TOML, which writes text, numbers and lists as JSON does, but for DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

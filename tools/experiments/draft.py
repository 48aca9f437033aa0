"""Draft a spec from a table of earlier or planned experiments.

Where the table does not show what a column is, the user says.
"""

import csv
import json
import logging
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import InputError
from ..tables.delimited import cell_text, format_csv
from ..tables.headings import fold, means, name_key, tidy
from ..tables.numbers import is_number, suffix_of
from ..tables.reader import Table
from ..tables.units import is_unit
from .columns import require_columns
from .exports import SETTING_PREFIX, adapt_export
from .measured import levels_by_column
from .results import open_table
from .rows import NUMBERING_HEADING
from .statuses import NO_VALUE, StatusColumns

Ask: TypeAlias = Callable[[str], str]  # puts a question to a person, and returns the answer

_MAX_LISTED_NUMBERS = 12
# PENDING marks a metric, but gives no direction. For any name but these, we ask for it.
_MORE_IS_BETTER = ("yield", "ee", "conversion", "selectivity", "purity", "accuracy")

_TEMPLATE = """\
# Drafted from a table. Check the parameters, and the direction of each metric.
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
    path: Path,
    folder: Path,
    goals: Mapping[str, str],
    parameters: Sequence[str] = (),
    encoding: str | None = None,
    ask: Ask | None = None,
) -> str:
    """The text of a spec to be saved in `folder`. With nobody to `ask`, a doubt is refused."""
    table = open_table(path, None, [*goals, *parameters], encoding)
    adapt_export(table, parameters, goals, list(goals))
    for note in table.notes:
        logging.getLogger("steploop").warning(note)
    awaited = _awaited_columns(table)
    goals = goals or _known_or_asked_goals(table, awaited, ask)
    found = table.find_columns([*goals, *parameters, "trial"])
    require_columns(table, [*goals, *parameters], found)
    metrics = {found[name]: direction for name, direction in goals.items()}
    statuses = StatusColumns(table, found.values())
    if table.settings or table.bookkeeping:  # a trial that crashed or still runs may lack settings
        undone = ("pending", "failed")
        table.lines = [line for line in table.lines if statuses.stated(line)[0] not in undone]
    if not table.lines:
        raise InputError(f"{path}: has no rows under its header. Add a few trials.")

    # These have a meaning of their own, which listing them in `ignore` would take away.
    special = {found.get("trial"), *statuses.indexes, *metrics}
    others = [i for i, heading in enumerate(table.headings) if heading and i not in special]
    settings = [found[name] for name in parameters] or [i for i in table.settings if i in others]
    candidates = [index for index in others if index not in awaited]
    domains = _domains(table, settings or _repeating_or_asked(table, candidates, ask))
    ignored = [table.headings[index] for index in others if table.headings[index] not in domains]
    directions = {table.headings[index]: direction for index, direction in metrics.items()}
    measured = any(all(_is_value(line.cells[i]) for i in metrics) for line in table.lines)
    replay = _REPLAY.format(path=_toml(_path_from(folder, path)))
    return _TEMPLATE.format(
        objective=_toml(f"Find the settings with the best {' and '.join(directions)}"),
        ignore=_toml(ignored),
        parameters="\n".join(f"{_key(name)} = {domain}" for name, domain in domains.items()),
        metrics="\n".join(f"{_key(name)} = {_toml(goal)}" for name, goal in directions.items()),
        experiment=replay if measured else "manual = true  # use `steploop ask` and `tell`",
    )


def split_names(text: str) -> list[str]:
    """The names in "A, B". One that has a comma of its own is in double quotes."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [name.strip() for name in cells if name.strip()]


def _awaited_columns(table: Table) -> list[int]:
    """The columns that say PENDING in place of a number, as a plan for EDBO+ does."""
    statuses = StatusColumns(table, ()).worded
    columns = [i for i, heading in enumerate(table.headings) if heading and i not in statuses]
    return [index for index in columns if "PENDING" in map(str.upper, table.column(index))]


def _known_or_asked_goals(table: Table, awaited: Sequence[int], ask: Ask | None) -> dict[str, str]:
    """The direction of each metric, where no flag has named one."""
    names = [table.headings[index] for index in awaited]
    if names and all(any(means(n, known, "", ()) for known in _MORE_IS_BETTER) for n in names):
        return dict.fromkeys(names, "maximize")
    headings = _listed(table, awaited or range(len(table.headings)))
    problem = f"{table.source}: it does not say what to maximize or minimize, of {headings}"
    goals: dict[str, str] = {}
    if ask:
        goals |= dict.fromkeys(split_names(ask(f"{problem}.\nWhich to maximize? ")), "maximize")
        goals |= dict.fromkeys(split_names(ask("Which to minimize? ")), "minimize")
    if not goals:
        fix = "Give --maximize NAME or --minimize NAME for each"
        raise InputError(f"{problem}. {fix}. {table.encoding_note}".rstrip())
    return goals


def _repeating_or_asked(table: Table, columns: Sequence[int], ask: Ask | None) -> list[int]:
    """The columns that are settings, or that may be if their gaps can be explained.

    Settings come back, and names and results do not. But neither do freely chosen numbers.
    """
    columns = [i for i in columns if i not in table.bookkeeping and not _is_record(table, i)]
    filled = [index for index in columns if _is_filled(table, index)]
    once = [index for index in filled if 1 in Counter(table.column(index)).values()]
    unclear = [index for index in once if not SETTING_PREFIX.match(table.headings[index])]
    if not unclear:
        return list(columns)
    clear = [index for index in filled if index not in unclear]
    problem = (
        f"{table.source}: it does not say whether these columns were set, or are names or "
        f"results: {_listed(table, unclear)}"
    )
    if not ask:
        flag = shlex.quote(format_csv([table.headings[i] for i in clear], []).strip())
        advice = (
            f"{flag} and add any of those that was set" if clear else "A,B for all that were set"
        )
        raise InputError(f"{problem}. Give --parameters {advice}.")
    names = split_names(ask(f"{problem}.\nWhich were set? (Enter for none) "))
    found = table.find_columns(names)
    require_columns(table, names, found)
    return [index for index in columns if index not in unclear or index in found.values()]


def _is_record(table: Table, index: int) -> bool:
    """Whether the column is a status in words that we do not know, or numbers the rows."""
    key, cells = name_key(table.headings[index]), table.column(index)
    counts = [list(map(str, range(start, start + len(cells)))) for start in (0, 1)]
    return key == "status" or (cells in counts and bool(NUMBERING_HEADING.fullmatch(key)))


def _domains(table: Table, settings: Sequence[int]) -> dict[str, str]:
    """Each parameter as TOML. A column with gaps is one only if they are explained."""
    filled = [index for index in settings if _is_filled(table, index)]
    if not filled:
        problem = "no column is left as a parameter. Name one with no empty cell in --parameters"
        raise InputError(f"{table.source}: {problem}.")
    levels = levels_by_column(table, filled)
    domains = {name: _domain(each, len(table.lines)) for name, each in levels.items()}
    using = {
        index: replace(
            table, lines=[x for x in table.lines if fold(x.cells[index]) not in NO_VALUE]
        )
        for index in settings
        if index not in filled and any(table.column(index))
    }
    switches = dict.fromkeys(filled, table)
    # The fullest first, since a conditional column may itself switch an emptier one.
    for index, rows in sorted(using.items(), key=lambda item: -len(item[1].lines)):
        whens = [_condition(scope, switch, rows) for switch, scope in switches.items()]
        # Where two columns would explain the gaps, there is no telling which is meant.
        if len(whens := list(filter(None, whens))) != 1:
            fix = "If it is a setting that applies only sometimes, move it to [parameters]"
            _note(table, table.headings[index], f"has gaps, and is ignored. {fix} with a `when`")
            continue
        [(name, own_levels)] = levels_by_column(rows, [index]).items()
        domains[name], switches[index] = _domain(own_levels, len(rows.lines), whens[0]), rows
        _note(table, name, f"is filled in only when {whens[0]}, so it got that `when`. Check it")
    return domains


def _condition(rows: Table, switch: int, using: Table) -> str:
    """The levels of the column `switch` that pick out just the rows in `using`, as a `when`."""
    level_of = {line.number: tidy(cell_text(line.cells[switch])) for line in rows.lines}
    numbers = {line.number for line in using.lines}
    on = sorted({level for number, level in level_of.items() if number in numbers})
    off = {level for number, level in level_of.items() if number not in numbers}
    if not (on and off and off.isdisjoint(on) and numbers <= level_of.keys()):
        return ""
    # Levels that hardly repeat would fit any gaps by chance.
    if 2 * (len(on) + len(off)) > len(level_of) or all(map(is_number, level_of.values())):
        return ""
    name = rows.headings[switch]
    return f"{name} in {on!r}" if on[1:] else f"{name} == {on[0]!r}"


def _is_filled(table: Table, index: int) -> bool:
    """Whether every row has a value. Among numbers, a dash or "n/a" is as good as an empty cell."""
    cells = set(table.column(index))
    entries = {cell for cell in cells if fold(cell) not in NO_VALUE}
    return all(cells) and (entries == cells or not all(map(_is_value, entries)))


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_unit(suffix_of(cell))


def _listed(table: Table, columns: Sequence[int]) -> str:
    return ", ".join(repr(table.headings[index]) for index in columns if table.headings[index])


def _note(table: Table, heading: str, remark: str) -> None:
    logging.getLogger("steploop").warning(f"{table.source}: column {heading!r} {remark}.")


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

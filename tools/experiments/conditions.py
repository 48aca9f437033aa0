"""Find the settings of a table that apply only sometimes, from where their cells are empty."""

from collections.abc import Sequence
from dataclasses import replace

from ..tables.headings import fold, tidy
from ..tables.numbers import is_number
from ..tables.reader import Table
from ..tables.writer import cell_text
from .rows import NO_VALUE


def infer_conditions(
    table: Table, filled: Sequence[int], with_gaps: Sequence[int]
) -> dict[int, tuple[str, Table]]:
    """For each column whose gaps one other column explains: its `when`, and the rows that use it.

    Where two columns would explain them, there is no telling which is meant, and none is given.
    """
    rows_of = {
        index: replace(
            table, lines=[x for x in table.lines if fold(x.cells[index]) not in NO_VALUE]
        )
        for index in with_gaps
    }
    switches = dict.fromkeys(filled, table)
    found = {}
    # The fullest first, since a conditional column may itself switch an emptier one.
    for index in sorted(with_gaps, key=lambda index: -len(rows_of[index].lines)):
        whens = [_condition(rows, switch, rows_of[index]) for switch, rows in switches.items()]
        if len(fitting := list(filter(None, whens))) == 1:
            found[index] = (fitting[0], rows_of[index])
            switches[index] = rows_of[index]
    return found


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

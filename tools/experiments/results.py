"""Turn a table of results into typed rows. It is all read, or refused with a row and column."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ..errors import InputError
from ..search import Categorical, Ordered, Params, Range, Space, Value
from ..tables.headings import fold, split_unit, tidy, units_clash
from ..tables.numbers import (
    NumberStyle,
    both_readings,
    is_number,
    may_be_thousands,
    parse_number,
    shared_unit,
)
from ..tables.reader import MAX_ROWS, Line, Table, read_table
from ..tables.writer import cell_text, format_cell
from .child import plain
from .fields import suggestion
from .outcome import MAX_OBSERVATION_CHARS, MAX_OBSERVATIONS
from .spec import Spec

Status: TypeAlias = Literal["result", "pending", "failed", "withdrawn"]

_DASHES = ("-", "--", "–", "—")

# What a result's cell, or a `status` column, may say in place of a number.
_STATES: dict[str, Status] = {
    **dict.fromkeys(("", "pending", "running", "tbd", "待定"), "pending"),
    **dict.fromkeys(("na", "n/a", "#n/a", "null", *_DASHES), "pending"),
    **dict.fromkeys(("failed", "fail", "failure", "error", "nan", "失败"), "failed"),
    **dict.fromkeys(("withdrawn", "withdraw", "cancelled", "canceled", "撤回"), "withdrawn"),
}
_SUCCESS_WORDS = ("ok", "result", "done", "complete", "completed", "success")
_PLAINLY_A_NUMBER = re.compile(r"-?(0|[1-9]\d*)([.,]\d+)?([eE][+-]?\d+)?")
_MAX_NOTES = 10


@dataclass(frozen=True)
class Row:
    number: int  # in the file
    trial: int | None
    status: Status
    params: Params  # complete, unless the row has a trial number or is pending
    metrics: dict[str, float]  # complete for a result, otherwise empty
    observations: dict[str, Any]
    error: str = ""  # the words in which a failure was reported


@dataclass(frozen=True)
class Results:
    rows: list[Row]
    notes: list[str]  # what the user should know about how the file was read


def read_results(path: str | os.PathLike[str], spec: Spec) -> Results:
    table = open_table(path, spec.space, spec.metrics)
    return RowReader(table, spec.space, spec.metrics, spec.ignore).read()


def parse_results(rows: Iterable[Mapping[str, Any]], spec: Spec) -> Results:
    """Read dicts by the rules for a file. They are flat, or nested as a campaign's trials are."""
    records: list[dict[str, str]] = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"results, row {number}: it is {type(row).__name__}. Give a dict.")
        if number > MAX_ROWS:
            raise InputError(f"results: there are over {MAX_ROWS:,} rows. Give fewer at a time.")
        records.append(_flatten(plain(row)))
    if not records:
        return Results([], [])
    headings = list(dict.fromkeys(name for record in records for name in record))
    lines = [
        Line(number, [record.get(heading, "") for heading in headings])
        for number, record in enumerate(records, 1)
    ]
    table = Table("results", headings, lines)
    return RowReader(table, spec.space, spec.metrics, spec.ignore).read()


def _flatten(row: Mapping[str, Any]) -> dict[str, str]:
    flat = dict(row)
    for group in ("observations", "params", "metrics"):
        if isinstance(flat.get(group), dict):
            members = flat.pop(group)
            flat = members | flat if group == "observations" else flat | members
    return {name: format_cell(value).strip() for name, value in flat.items()}


def open_table(path: str | os.PathLike[str], space: Space | None, metrics: Iterable[str]) -> Table:
    parameters = space.parameters if space else {}
    levels = [str(v) for p in parameters.values() if isinstance(p, Categorical) for v in p.levels]
    states = [word for word in _STATES if word not in _DASHES]  # a row of units has dashes too
    return read_table(path, [*parameters, *metrics], [*levels, *states])


def state_of(cell: str) -> Status | None:
    """What the cell says in place of a result: "PENDING", or "failed: the vial cracked"."""
    if not cell or cell[0].isdigit():
        return _STATES.get(cell)
    return _STATES.get(fold(re.split(r"[:(：（]", cell_text(cell))[0] or cell))


def require_columns(table: Table, names: Iterable[str], found: Mapping[str, int]) -> None:
    for name in names:
        if name not in found:
            spare = [h for i, h in enumerate(table.headings) if h and i not in found.values()]
            fix = suggestion(name, spare, "Add it, or rename a column.")
            header = ", ".join(heading[:40] for heading in table.headings[:30])
            raise InputError(f"{table.source}: no column is named {name!r}. {fix} Found: {header}")


class NumberColumn:
    """The numbers of one column. Its cells decide together how an unclear one is read."""

    def __init__(self, table: Table, index: int, file_style: NumberStyle, unit: str = "") -> None:
        self.table, self.index = table, index
        cells = set(table.column(index))
        marks = NumberStyle.of(cells).decimal_marks or file_style.decimal_marks
        self.style = NumberStyle(marks, file_style.groups_thousands)
        self.has_percent = any(cell.endswith("%") and is_number(cell) for cell in cells)
        stated = [unit for _, unit in split_unit(table.headings[index])]
        stated += [cell.strip("()[]") for cell in table.subheadings[index : index + 1]]
        stated += filter(None, [shared_unit(cell for cell in cells if not state_of(cell))])
        for other in stated:
            if units_clash(unit, other):
                raise InputError(
                    f"{table.source}, column {table.headings[index]!r}: it is in {other}, and "
                    f"the spec says {unit}. Convert the column to {unit}."
                )
        self.unit = unit or next(iter(stated), "")

    def read(self, line: Line, hint: str = "") -> float:
        cell = line.cells[self.index]
        try:
            number = parse_number(cell, self.style, self.table.delimiter, self.unit)
        except ValueError as error:
            hint = "" if is_number(cell) else hint
            raise self.table.error(line, self.index, f"{cell[:60]!r} {error}{hint}") from None
        if self.has_percent and not cell.endswith("%") and 0 < abs(number) < 1:
            problem = f"{cell} is among percentages. Write {number:g}% or {number * 100:g}%"
            raise self.table.error(line, self.index, problem)
        return number


class LevelColumn:
    """The categories of one column, however each is spelled."""

    def __init__(self, parameter: Categorical) -> None:
        self.parameter = parameter
        self.known = set(parameter.levels)
        self.by_spelling: dict[str, list[Value]] = {}
        for level in parameter.levels:
            self.by_spelling.setdefault(fold(str(level)), []).append(level)

    def read(self, cell: str) -> Value:
        """The level that the cell means, or else its text."""
        level = self.parameter.read(tidy(cell_text(cell)))
        if level in self.known:
            return level
        spelling = fold(str(level))
        alike = self.by_spelling.get(spelling) or self.by_spelling.get(spelling.replace(",", "."))
        return alike[0] if alike and len(alike) == 1 else level


class RowReader:
    """Finds the columns once, then reads each line."""

    def __init__(
        self, table: Table, space: Space, metrics: Collection[str], ignore: Collection[str]
    ) -> None:
        self.table, self.parameters, self.metrics = table, space.parameters, metrics
        names = [*self.parameters, *metrics]
        self.columns = table.find_columns(dict.fromkeys([*names, "trial", "status", *ignore]))
        self.trial = self.columns.get("trial")
        self.status = None if "status" in (*names, *ignore) else self.columns.get("status")
        if self.status is None:
            require_columns(table, metrics, self.columns)
        if self.trial is None:
            require_columns(table, self.parameters, self.columns)
        self.extra = [i for i in range(len(table.headings)) if i not in self.columns.values()]

        present = {name: self.columns[name] for name in names if name in self.columns}
        self.levels = {
            name: LevelColumn(parameter)
            for name, parameter in self.parameters.items()
            if name in present and isinstance(parameter, Categorical)
        }
        numeric = {name: index for name, index in present.items() if name not in self.levels}
        self.style = NumberStyle.of(cell for i in numeric.values() for cell in table.column(i))
        units = {name: parameter.unit for name, parameter in self.parameters.items()}
        self.numbers = {
            name: NumberColumn(table, index, self.style, units.get(name, ""))
            for name, index in numeric.items()
        }
        self.values: dict[tuple[str, str], Value] = {}  # by name and cell, which repeat in a grid
        self.remarks: dict[str, int] = {}  # each with the first row that it applies to

    def read(self) -> Results:
        rows = [self._row(line) for line in self.table.lines]
        notes = [f"{self.table.source}, row {n}: {remark}." for remark, n in self.remarks.items()]
        return Results(rows, self.table.notes + notes[:_MAX_NOTES])

    def _row(self, line: Line) -> Row:
        trial = self._trial(line)
        observations = self._observations(line)
        said = "" if self.status is None else line.cells[self.status]
        if state_of(said) is None and fold(said) not in _SUCCESS_WORDS:
            observations["status"] = cell_text(said)[:MAX_OBSERVATION_CHARS]
        status, metrics, words = self._result(line, said)
        params = self._params(line, required=trial is None and status != "pending")
        return Row(line.number, trial, status, params, metrics, observations, words)

    def _params(self, line: Line, required: bool) -> Params:
        params = {}
        for name, parameter in self.parameters.items():
            cell = line.cells[self.columns[name]] if name in self.columns else ""
            if (name, cell) in self.values:
                params[name] = self.values[name, cell]
            elif name in self.levels and (cell or "" in self.levels[name].known):
                params[name] = self.values[name, cell] = self._level(line, name)
            elif cell and isinstance(parameter, Range | Ordered):
                params[name] = self.values[name, cell] = self._number(line, parameter)
            elif required:
                require_columns(self.table, [name], self.columns)
                raise self.table.error(line, self.columns[name], "it is empty. Fill it in")
        return params

    def _trial(self, line: Line) -> int | None:
        if self.trial is None or not (cell := line.cells[self.trial]):
            return None
        if not (match := re.fullmatch(r"'?0*([1-9]\d{0,8})(?:[.,]0{1,2})?", cell)):
            raise self.table.error(
                line,
                self.trial,
                f"{cell[:60]!r} is not a trial's number. Keep the number that `ask` wrote; "
                "for earlier data, leave it empty or rename the column",
            )
        return int(match[1])

    def _result(self, line: Line, said: str) -> tuple[Status, dict[str, float], str]:
        """The row's status, its metrics, and the words that reported a failure."""
        cells = {
            name: line.cells[self.columns[name]] for name in self.metrics if name in self.columns
        }
        words = {state_of(cell): cell for cell in (*reversed(cells.values()), said)}
        if "withdrawn" in words:
            return "withdrawn", {}, ""
        if "failed" in words:
            return "failed", {}, words["failed"][:MAX_OBSERVATION_CHARS]
        require_columns(self.table, self.metrics, self.columns)
        hint = ", or failed, withdrawn or pending"
        metrics = {
            name: self.numbers[name].read(line, hint)
            for name, cell in cells.items()
            if state_of(cell) is None
        }
        if len(metrics) == len(cells):
            return "result", metrics, ""
        if metrics:
            self.remarks.setdefault("a row with only some of its metrics is pending", line.number)
        return "pending", {}, ""

    def _number(self, line: Line, parameter: Range | Ordered) -> Value:
        column = self.numbers[parameter.name]
        index, cell, number = column.index, line.cells[column.index], column.read(line)
        is_percent = cell.endswith("%") or column.unit == "%"
        if is_percent and "%" not in parameter.unit and parameter.high <= 1 < number:
            problem = f"{cell} is a percentage, and the spec has {parameter.describe()}"
            raise self.table.error(line, index, f"{problem}. Write {number / 100:g}")
        fits_as_thousands = number < parameter.low <= number * 1000 <= parameter.high
        if fits_as_thousands and may_be_thousands(cell, column.style, self.table.delimiter):
            raise self.table.error(line, index, f"{cell!r} {both_readings(cell)}")
        try:
            return parameter.read(number)
        except InputError as error:
            raise self.table.error(line, index, f"{error} within ±1e100. Rescale it") from None

    def _level(self, line: Line, name: str) -> Value:
        level = self.levels[name].read(line.cells[self.columns[name]])
        if level not in self.levels[name].known:
            self.remarks.setdefault(f"{name} {level!r} is not a level in the spec", line.number)
        return level

    def _observations(self, line: Line) -> dict[str, Any]:
        observations: dict[str, Any] = {}
        for index in self.extra:
            heading, cell = self.table.headings[index], line.cells[index]
            if heading and cell and len(observations) < MAX_OBSERVATIONS:
                observations[heading[:100]] = self._observation(cell)
        return observations

    def _observation(self, cell: str) -> Value:
        """A number where it plainly is one. A label such as 007 stays text."""
        if _PLAINLY_A_NUMBER.fullmatch(cell):
            with suppress(ValueError):
                return parse_number(cell, self.style, self.table.delimiter)
        return cell_text(cell)[:MAX_OBSERVATION_CHARS]

"""Turn the lines of a table into typed rows. It is all read, or refused with a row and column."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..errors import InputError
from ..search import Categorical, Ordered, Params, Range, Space, Value
from ..tables.delimited import Line, cell_text
from ..tables.headings import fold, name_key
from ..tables.numbers import NumberStyle, both_readings, is_number, may_be_thousands, parse_number
from ..tables.reader import Table
from .columns import LevelColumn, NumberColumn, require_columns
from .metric import Metric, first_reported, reported
from .outcome import MAX_OBSERVATION_CHARS, MAX_OBSERVATIONS
from .statuses import NO_VALUE, Status, StatusColumns, status_of

_PLAINLY_A_NUMBER = re.compile(r"-?(0|[1-9]\d*)([.,]\d+)?([eE][+-]?\d+)?")
_TRIAL_NUMBER = re.compile(r"'?#?0*([1-9]\d{0,8})(?:[.,]0{1,2})?")
# As `name_key` gives them: "Trial No.", "Run #", "ID".
NUMBERING_HEADING = re.compile(
    r"(trial|run|entry|exp|experiment)?\.?(no|nr|num|number|id|index|#|№)?\.?|(试验|实验)?(编号|序号)"
)


@dataclass(frozen=True)
class Row:
    """What one line of a table says about a trial."""

    number: int  # in the file
    trial: int | None
    status: Status
    params: Params  # complete, unless the row has a trial number or is pending
    metrics: dict[str, float]  # a result may lack some; a stopped trial's last values
    observations: dict[str, Any]
    error: str = ""  # the words in which a failure or an accident was reported
    units: dict[str, str] = field(default_factory=dict)  # as the file states them, by name
    # Whole numbers under headings such as "Trial No.", which may or may not be our trial numbers.
    numbering: dict[str, int] = field(default_factory=dict)
    # Each filled cell that is no setting, metric, status or trial number, even if ignored.
    cells: dict[str, str] = field(default_factory=dict)
    unsaid: Collection[str] = ()  # the metrics for which it has neither a value nor an n/a


class RowReader:
    """Finds the columns once, then reads each line. A `related` table may lack any of them."""

    def __init__(
        self,
        table: Table,
        space: Space,
        metrics: Mapping[str, Metric],
        ignore: Collection[str],
        related: bool = False,
    ) -> None:
        self.table, self.space, self.metrics = table, space, reported(metrics)
        self._related = related
        self.remarks: dict[str, int] = {}  # for the user, each with the first row that it is about
        units = {name: each.unit for name, each in space.parameters.items()}
        units |= {name: metric.unit for name, metric in metrics.items()}
        self._columns = table.find_columns([*units, "trial", *ignore], units)
        spec_columns = set(self._columns.values())
        self._statuses = StatusColumns(table, spec_columns)
        if not self._statuses.worded:  # a `status` with no word that we know is read, and refused
            headed = table.find_columns([*self._columns, "status"], units).get("status")
            self._statuses.worded = [] if headed is None or headed in spec_columns else [headed]
        worded = self._statuses.worded
        used = {*spec_columns, *worded, *table.bookkeeping}
        self._extra = [i for i, heading in enumerate(table.headings) if heading and i not in used]
        self._numbering = [
            i for i in self._extra if NUMBERING_HEADING.fullmatch(name_key(table.headings[i]))
        ]
        self._trial = self._find_trial_column()
        read: set[int | None] = {i for name, i in self._columns.items() if name not in ignore}
        read |= {self._trial, *worded}
        self._others = [i for i, heading in enumerate(table.headings) if heading and i not in read]
        if not worded:
            self._require_metrics()
        self._always_given = {
            name
            for name, each in space.parameters.items()
            if each.when is None and not each.has_was
        }
        if self._trial is None and not related:
            needed = (name for name in space.parameters if name in self._always_given)
            require_columns(table, needed, self._columns)

        self._levels = {
            name: LevelColumn(table, self._columns[name], parameter)
            for name, parameter in space.parameters.items()
            if name in self._columns and isinstance(parameter, Categorical)
        }
        numbers = {*space.parameters, *self.metrics} - self._levels.keys()
        numeric = {name: index for name, index in self._columns.items() if name in numbers}
        self._style = NumberStyle.of(cell for i in numeric.values() for cell in table.column(i))
        self._numbers = {
            name: NumberColumn(table, index, self._style, name, units[name])
            for name, index in numeric.items()
        }
        self._units = {n: each.stated_unit for n, each in self._numbers.items() if each.stated_unit}
        self._values: dict[tuple[str, str], Value] = {}  # by name and cell, which repeat in a grid

    def read(self) -> list[Row]:
        return [self._row(line) for line in self.table.lines]

    def _require_metrics(self) -> None:
        """Some metrics may have no column, unless another column of numbers may be meant."""
        missing = [name for name in self.metrics if name not in self._columns]
        if len(missing) == len(self.metrics):
            require_columns(self.table, missing, self._columns)
        elif missing and not self._related and self._has_spare_numbers:
            fix = "If it was not measured, add an empty column with its name."
            try:
                require_columns(self.table, missing, self._columns)
            except InputError as error:
                raise InputError(f"{error}\n{fix}") from None

    @cached_property
    def _has_spare_numbers(self) -> bool:
        spare = (self.table.column(i) for i in self._extra if i not in self._numbering)
        return any(cell[:1].isdigit() or is_number(cell) for cells in spare for cell in cells)

    def _find_trial_column(self) -> int | None:
        """In a file with no settings, "Trial No." can only be our numbers."""
        if "trial" in self._columns or self._columns.keys() & self.space.parameters.keys():
            return self._columns.get("trial")
        for index in self._numbering:
            if name_key(self.table.headings[index]).startswith("trial"):
                self._extra.remove(index)
                return index
        return None

    def _row(self, line: Line) -> Row:
        trial = self._trial_number(line)
        status, metrics, words = self._result(line, trial)
        params = self._params(line)
        is_plain = len(params) == len(self._always_given) == len(self.space.parameters)
        if trial is None and status != "pending" and not (is_plain or self._related):
            params = self._with_earlier_values(params, line)
            if not self._is_complete(params, line, status):
                status, metrics = "pending", {}
        numbers = {self.table.headings[i]: line.cells[i] for i in self._numbering}
        numbering = {k: int(m[1]) for k, v in numbers.items() if (m := _TRIAL_NUMBER.fullmatch(v))}
        observations = self._observations(line)
        cells = {self.table.headings[i]: line.cells[i] for i in self._others if line.cells[i]}
        return Row(
            line.number,
            trial,
            status,
            params,
            metrics,
            observations,
            words,
            self._units,
            numbering,
            cells,
            [name for name in self.metrics if fold(self._cell(line, name)) in ("", "nan")],
        )

    def _cell(self, line: Line, name: str) -> str:
        return line.cells[self._columns[name]] if name in self._columns else ""

    def _trial_number(self, line: Line) -> int | None:
        if self._trial is None or not (cell := line.cells[self._trial]):
            return None
        if not (match := _TRIAL_NUMBER.fullmatch(cell)):
            raise self.table.error(
                line,
                self._trial,
                f"{cell[:60]!r} is not a trial's number. Keep the number that `ask` wrote; "
                "for earlier data, leave it empty or rename the column",
            )
        return int(match[1])

    def _result(self, line: Line, trial: int | None) -> tuple[Status, dict[str, float], str]:
        """The row's status, its metrics, and the words that reported a failure or an accident."""
        cells, main = {n: self._cell(line, n) for n in self.metrics}, first_reported(self.metrics)
        stated, stated_words = self._statuses.stated(line)
        if status_of(cells[main]) is None or stated == "result":  # so the others may have no value
            absent = [
                n for n, c in cells.items() if fold(c) in NO_VALUE and (n, fold(c)) != (main, "nan")
            ]
            cells = {name: cell for name, cell in cells.items() if name not in absent} or cells
        words = {status_of(cell): cell for cell in reversed(cells.values())}
        if stated in ("pending", "stopped") and fold(words.get("failed", "")) == "nan":
            del words["failed"]  # how pandas writes a value that is not there yet
        words[stated] = stated_words
        flagged, entry = self._statuses.flagged(line)
        has_number = None in map(status_of, cells.values())
        if flagged and flagged not in words and (has_number or stated in (None, "result")):
            words[flagged] = entry
            self._remark(line, f"a row with `{entry[:60]}` is {flagged}")
        for ending in ("withdrawn", "retry", "failed"):
            if ending in words:
                return ending, {}, words[ending][:MAX_OBSERVATION_CHARS]

        self._require_metrics()
        metrics = {
            name: self._metric(line, name)
            for name, cell in cells.items()
            if status_of(cell) in (None, "result")
        }
        if "stopped" in words:
            if main in metrics:
                return "stopped", metrics, ""
            self._remark(line, "a stopped trial with no last value is skipped. Or write withdrawn")
        elif metrics and stated == "pending":
            # `steploop trials` itself writes "pending", which people leave when they fill a row in.
            is_filled_in = trial and stated_words == "pending" and any(metrics.values())
            if is_filled_in and len(metrics) == len(self.metrics):
                return "result", metrics, ""
            self._remark(
                line, f"a row that is {stated_words[:60]} is skipped, though it has a value"
            )
        elif len(metrics) == len(cells):
            return "result", metrics, ""
        else:  # it waits for the rest, but what it has may complete a finished trial
            return "pending", metrics, ""
        return "pending", {}, ""

    def _metric(self, line: Line, name: str) -> float:
        value = self._numbers[name].read(line, ". With no result, write failed, retry or n/a")
        metric = self.metrics[name]
        ideal = metric.best_possible
        if ideal is not None and (
            value > ideal if metric.direction == "maximize" else value < ideal
        ):
            self._remark(line, f"{name} {value:g} is beyond the best possible, {ideal:g}. Check it")
        return value

    def _params(self, line: Line) -> Params:
        """The settings that the row gives."""
        params: Params = {}
        for name, parameter in self.space.parameters.items():
            if name not in self._columns:
                continue
            cell = line.cells[self._columns[name]]
            if (name, cell) not in self._values:
                may_be_absent = name not in self._always_given
                is_blank = cell in ("", "nan") or (may_be_absent and fold(cell) in NO_VALUE)
                levels = self._levels[name].known if name in self._levels else ()
                if is_blank and cell not in map(str, levels):
                    continue
                self._values[name, cell] = (
                    self._setting(line, parameter)
                    if isinstance(parameter, Range | Ordered)
                    else self._level(line, name)
                )
            params[name] = self._values[name, cell]
        return params

    def _with_earlier_values(self, given: Params, line: Line) -> Params:
        """Earlier data under today's spec: with each `was` value, and nothing inactive."""
        # An empty cell is how pandas writes the level None.
        nullable = (name for name, column in self._levels.items() if None in column.known)
        empty = {name: None for name in nullable if not self.space.parameters[name].has_was}
        params = self.space.backfill(empty | given)
        for name in params.keys() - given.keys() - empty.keys():
            self._remark(
                line, f"{name} is not given, so it is taken to be {params[name]!r} (`was`)"
            )
        for name in given.keys() - params.keys():
            when = self.space.parameters[name].when
            self._remark(line, f"{name} is left out, since it applies only when {when}")
        return params

    def _is_complete(self, params: Params, line: Line, status: Status) -> bool:
        """A result with a setting missing is refused. A crash may have come before all were set."""
        for name in self.space.parameters:
            if name in params or not self.space.is_active(name, params):
                continue
            require_columns(self.table, [name], self._columns)
            if status in ("failed", "stopped"):
                self._remark(line, f"a {status} trial with no value for {name} is skipped")
                return False
            raise self.table.error(
                line,
                self._columns[name],
                "it is empty. Fill it in, or delete the row if it is no experiment",
            )
        return True

    def _setting(self, line: Line, parameter: Range | Ordered) -> Value:
        column = self._numbers[parameter.name]
        index, cell, number = column.index, line.cells[column.index], column.read(line)
        if column.unit == "%" and not parameter.unit and parameter.high <= 1 < number:
            problem = f"{cell} is a percentage, and the spec has {parameter.describe()}"
            raise self.table.error(line, index, f"{problem}. Write {number / 100:g}")
        fits_as_thousands = number < parameter.low <= number * 1000 <= parameter.high
        if fits_as_thousands and may_be_thousands(cell, column.style, self.table.delimiter):
            raise self.table.error(line, index, f"{cell!r} {both_readings(cell)}")
        try:
            value = parameter.read(number)
        except InputError as error:
            raise self.table.error(line, index, f"{error} within ±1e100. Rescale it") from None
        if _is_far_outside(number, parameter):
            bounds = f"{parameter.low:g} to {parameter.high:g}"
            problem = f"{parameter.name} {number:g} is far outside its bounds, {bounds}"
            self._remark(line, f"{problem}. Check the number and its unit")
        return value

    def _level(self, line: Line, name: str) -> Value:
        level = self._levels[name].read(line)
        if level not in self._levels[name].known:
            self._remark(line, f"{name} {level!r} is not a level in the spec")
        return level

    def _observations(self, line: Line) -> dict[str, Any]:
        filled = [index for index in self._extra if line.cells[index]][:MAX_OBSERVATIONS]
        return {self.table.headings[i][:100]: self._observation(line.cells[i]) for i in filled}

    def _observation(self, cell: str) -> Value:
        """A number where it plainly is one. A label such as 007 stays text."""
        if _PLAINLY_A_NUMBER.fullmatch(cell):
            with suppress(ValueError):
                return parse_number(cell, self._style, self.table.delimiter)
        return cell_text(cell)[:MAX_OBSERVATION_CHARS]

    def _remark(self, line: Line, remark: str) -> None:
        self.remarks.setdefault(remark, line.number)


def _is_far_outside(number: float, parameter: Range | Ordered) -> bool:
    """Further out than the range is wide, or ten times a bound: a typing slip, or another unit."""
    low, high = parameter.low, parameter.high
    if low > 0 and not low / 10 < number < high * 10:
        return True
    return max(low - number, number - high) > (high - low or math.inf)

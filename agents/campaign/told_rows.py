"""Match the rows that a person tells to the trials that they answer, correct or add."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal, cast

from ...tools.errors import InputError
from ...tools.experiments import Row
from ...tools.search import Params
from ...tools.tables.headings import name_key
from ...tools.tables.units import same_unit
from .labs.units import units_so_far
from .phrases import assignments, outcome, plural
from .spec_changes import completed
from .state import Trial
from .table import BEYOND_LIMIT, rounded
from .view import BaseCampaign

_TRIAL_STATUS: dict[str, Literal["ok", "pending", "stopped", "failed", "withdrawn"]] = {
    "result": "ok",
    "retry": "pending",
    "stopped": "stopped",
    "failed": "failed",
    "withdrawn": "withdrawn",
}
_CORRECTABLE = ("status", "params", "from_was", "metrics", "observations")


@dataclass
class Told:
    """What `tell` did with the rows. The lists hold trial numbers."""

    answered: list[int] = field(default_factory=list)
    imported: list[int] = field(default_factory=list)
    corrected: list[int] = field(default_factory=list)
    withdrawn: list[int] = field(default_factory=list)
    known: int = 0  # rows that were told before
    skipped: int = 0  # rows with no result yet
    notes: list[str] = field(default_factory=list)
    retried: list[int] = field(default_factory=list)  # accidents, which `ask` will offer again


class Matcher:
    """Works out which trials some rows add or change. It raises before anything is recorded."""

    def __init__(self, campaign: BaseCampaign, source: str, file: str | None = None) -> None:
        """`source` names the rows in messages. `file` tells their file from any other, if known."""
        self._campaign, self._source, self._file = campaign, source, file
        spec = campaign.spec
        self._formulas = spec.metrics.keys() - spec.reported.keys()
        self._spec_columns = {name_key(each) for pair in spec.headings.items() for each in pair}
        self._trials = [self._as_measured(trial) for trial in campaign.state["trials"]]
        self.told = Told()
        self.changed: dict[int, Trial] = {}

    def match(self, rows: Sequence[Row]) -> None:
        # A row with only some metrics is a result too, if it adds them to a finished trial.
        done = {trial["trial"] for trial in self._campaign.having()}
        rows = [
            replace(row, status="result")
            if row.status == "pending" and row.metrics and row.trial in done
            else row
            for row in rows
        ]
        reported = [self._numbered(row) for row in rows if row.status != "pending"]
        reported = [row for row in reported if row.trial or row.status != "retry"]
        self.told.skipped = len(rows) - len(reported)
        self._check_units(reported)
        answers: dict[int, Row] = {}
        for row in reported:
            if row.trial is None:
                continue
            first = answers.setdefault(row.trial, row)
            if first is row:
                self._answer(row, row.trial)
            elif (first.status, first.metrics) == (row.status, row.metrics):
                self.told.known += 1
            else:
                problem = f"row {first.number} gives trial {row.trial} another result"
                raise self._error(row, f"{problem}. For a replicate, leave the trial empty")
        self._import([row for row in reported if row.trial is None])
        self._note_gaps(rows)

    def _as_measured(self, trial: Trial) -> Trial:
        """Rows are compared with what was measured. A formula's value is added again afterwards."""
        metrics = {k: v for k, v in trial["metrics"].items() if k not in self._formulas}
        return {**trial, "metrics": metrics}

    def _before_corrections(self, trial: Trial) -> list[Trial]:
        """What an import was before each correction, with all that has joined the spec since."""
        earlier = (cast(Trial, {**trial, **each}) for each in trial.get("told_before", []))
        return [self._as_measured(completed(self._campaign.spec, each)) for each in earlier]

    def _note_gaps(self, rows: Sequence[Row]) -> None:
        """Say which rows wait for a metric, and which results are recorded without one."""
        for row in [each for each in rows if each.status == "pending" and each.metrics][:1]:
            self.told.notes.append(
                f"{self._source}, row {row.number}: a row with only some of its metrics is "
                "pending. If it is finished, write done in a column `status`."
            )
        results = [trial for trial in self.changed.values() if trial["status"] == "ok"]
        for name in self._campaign.spec.reported:
            if lacking := sum(name not in trial["metrics"] for trial in results):
                self.told.notes.append(f"Results with no {name}: {lacking}. You can tell it later.")

    def _numbered(self, row: Row) -> Row:
        """Take a number under a heading such as "Trial No." for ours if the settings agree."""
        trials = self._trials
        for heading, number in row.numbering.items() if row.trial is None else ():
            if number > len(trials) or trials[number - 1]["source"] == "imported":
                continue
            if trials[number - 1]["params"] == row.params:
                others = {name: each for name, each in row.observations.items() if name != heading}
                return replace(row, trial=number, observations=others)
            if heading.lower().startswith("trial") and trials[number - 1]["status"] == "pending":
                raise self._error(
                    row,
                    f"trial {number} waits for a result, but has other settings. If these are its "
                    "results, head the column `trial`; for earlier data, list it in `ignore`",
                    heading,
                )
        return row

    def _check_units(self, rows: Sequence[Row]) -> None:
        """Refuse a column in g after one in mg. Trials that the rows tell anew do not count."""
        told_anew = {row.trial for row in rows}
        others = [trial for trial in self._campaign.trials if trial["trial"] not in told_anew]
        earlier = units_so_far(self._campaign.spec, others)
        for name, unit in rows[0].units.items() if rows else ():  # all rows have the same
            if (wanted := earlier.get(name)) and not same_unit(unit, wanted):
                problem = f"it is in {unit}, and the earlier results are in {wanted}"
                fix = f"Convert the column to {wanted}, and head it so"
                raise self._error(rows[0], f"{problem}. {fix}", name)

    def _answer(self, row: Row, number: int) -> None:
        if number > len(self._trials):
            problem = f"this campaign has no trial {number}. Check the number and the folder"
            raise self._error(row, f"{problem}; for earlier data, leave it empty or rename it")
        old = self._trials[number - 1]
        new = _filled(old, row, self._settings_run(row, old["params"]))
        is_other_result = (new["status"], new["metrics"]) != (old["status"], old["metrics"])
        is_elsewhere = rounded(new["params"]) != rounded(old["params"])
        if old["status"] != "pending" and is_other_result and is_elsewhere:
            raise self._error(
                row,
                f"trial {number} is {outcome(old)} at {assignments(old['params'])}, and this row "
                "has other settings and another result. If it is from another campaign, remove the "
                "column, and it counts as earlier data. To correct both, tell one at a time",
            )
        if row.status == "retry":
            self._retry(row, old)
            return
        if {**new, "units": None} == {**old, "units": None}:
            self.told.known += 1
            return
        if new["params"] != old["params"]:
            self.told.notes.append(f"Trial {number} is recorded at {assignments(new['params'])}.")
            new["note"] = f"run at other settings than {assignments(old['params'])}"
            if assumed := old.get("from_was"):  # a value that was told is no longer assumed
                now, then = new["params"], old["params"]
                new["from_was"] = [name for name in assumed if now.get(name) == then.get(name)]
        if old["source"] == "imported":
            was = {key: value for key, value in old.items() if key in _CORRECTABLE}
            new["told_before"] = [*old.get("told_before", []), was]
        self.changed[number] = new
        if row.status == "withdrawn":
            self.told.withdrawn.append(number)
        elif old["status"] == "pending" or _adds_metrics(new, old):
            self.told.answered.append(number)
        else:
            self.told.corrected.append(number)
            if is_other_result:
                self.told.notes.append(f"Trial {number} was {outcome(old)}, and is {outcome(new)}.")

    def _settings_run(self, row: Row, planned: Params) -> Params:
        """The planned settings with the row's changes, which may switch others on or off."""
        if row.params.items() <= planned.items():
            return planned
        space = self._campaign.spec.space
        params = space.backfill(planned | row.params)
        for name in space.parameters:
            if name not in params and space.is_active(name, params):
                raise self._error(row, "it applies at the settings that were run. Fill it in", name)
        return params

    def _retry(self, row: Row, old: Trial) -> None:
        """Make a trial pending again, since an accident says nothing of its settings."""
        if old["source"] == "imported":
            raise self._error(row, "earlier data cannot be run again. Write withdrawn")
        # The same words are the old news again, unless the trial is out for its next attempt.
        is_out = old["status"] == "pending" and not old.get("ask_again")
        if old.get("accident") == row.error and not is_out:
            self.told.known += 1
            return
        trial = _filled(old, row, old["params"])
        trial["observations"] = {}  # they were of the spoiled attempt
        trial["accident"], trial["ask_again"] = row.error, True
        self.changed[trial["trial"]] = trial
        self.told.retried.append(trial["trial"])
        if old["status"] != "pending":
            self.told.notes.append(f"Trial {old['trial']} was {outcome(old)}, and waits again.")

    def _import(self, rows: list[Row]) -> None:
        """Add the rows that no imported trial accounts for. A trial accounts for one row at most.

        A row is known if a trial has its settings, its result and its other columns. In a file
        that is told again notes get edited, so there the settings and the result are enough.
        """
        trials = [self.changed.get(t["trial"], t) for t in self._trials]
        unclaimed = {trial["trial"]: trial for trial in trials if trial["source"] == "imported"}
        new = [self._as_earlier_data(row) for row in rows if row.status != "withdrawn"]
        before = [each for each in unclaimed.values() if self._is_from_this_file(each)]
        unlike = self._unknown(new, unclaimed, self._other_columns)
        shares_a_row = any(each["trial"] not in unclaimed for each in before)
        new = self._unknown(unlike, unclaimed, self._is_from_this_file) if self._file else unlike
        edited = len(unlike) - len(new)
        new = [trial for trial in new if not self._completes(trial, unclaimed)]
        if edited and not shares_a_row:
            self._refuse_if_overwritten(rows, before, unclaimed)
        if edited:
            self.told.notes.append(
                f"Known from {self._source} by settings and result, though other columns differ: "
                f"{plural(edited, 'row')}. Tell any new measurement among them in a new file."
            )
        for number, trial in enumerate(new, len(trials) + 1):
            self.changed[number] = {**trial, "trial": number}
            self.told.imported.append(number)
        for row in rows:
            if row.status == "withdrawn":
                self._withdraw(row, unclaimed)

    def _refuse_if_overwritten(
        self, rows: list[Row], before: list[Trial], unclaimed: Collection[int]
    ) -> None:
        """A file that grows keeps its rows, and their dates and serial numbers."""
        taken_back = [row.params for row in rows if row.status == "withdrawn"]
        lost = [t for t in before if t["trial"] in unclaimed and t["status"] != "withdrawn"]
        old, new = [t["observations"] for t in before], [row.observations for row in rows]
        if any(each["params"] not in taken_back for each in lost) or _is_renumbered(old, new):
            raise InputError(
                f"{self._source}: it seems to have been overwritten since it was told, yet some "
                "rows have the settings and result of its earlier ones. If they are new "
                "measurements, give the file a new name. If not, leave them out."
            )

    def _completes(self, row: Trial, unclaimed: dict[int, Trial]) -> bool:
        """Whether a row of a file that is told again has gained a metric, which is recorded."""
        for number, old in unclaimed.items() if len(row["metrics"]) > 1 else ():
            earlier = self._before_corrections(old) if "told_before" in old else []
            is_grown = _adds_metrics(row, old) or any(_adds_metrics(row, each) for each in earlier)
            if not (is_grown and self._is_from_this_file(old)):
                continue
            had = {name for each in (old, *earlier) for name in each["metrics"]}
            gained = {name: value for name, value in row["metrics"].items() if name not in had}
            if gained and old["status"] == "ok":  # what was corrected by number stands
                new: Trial = {**old, **row, "trial": number, "params": old["params"]}
                self.changed[number] = {**new, "metrics": old["metrics"] | gained}
                self.told.answered.append(number)
            else:
                self.told.known += 1
            del unclaimed[number]
            return True
        return False

    def _as_earlier_data(self, row: Row) -> Trial:
        """A row as a trial that has no number yet."""
        blank = Trial(
            trial=0,
            status="pending",
            params={},
            metrics={},
            observations={},
            source="imported",
            chosen_by="person",
            reason=f"earlier data from {self._source}",
            told_in=[self._file] if self._file else [],
        )
        trial = _filled(blank, row, row.params)
        cells, kept = row.cells | row.observations, trial["observations"]
        trial["other_columns"] = _digest({k: v for k, v in cells.items() if k not in kept})
        return trial

    def _other_columns(self, trial: Trial) -> str:
        """A text that is equal for rows whose other columns are, less any that joined the spec."""
        seen = trial["observations"]
        others = {k: v for k, v in seen.items() if name_key(k) not in self._spec_columns}
        return (trial.get("other_columns") or _digest({})) + rounded(others)

    def _unknown(
        self, rows: list[Trial], unclaimed: dict[int, Trial], mark: Callable[[Trial], object]
    ) -> list[Trial]:
        """The rows left once each has claimed any trial with its settings, result and `mark`."""
        alike: defaultdict[object, list[int]] = defaultdict(list)
        for number, trial in unclaimed.items():
            alike[_identity(trial), mark(trial)].append(number)
        for number, trial in unclaimed.items():  # a file may still have what was corrected
            if earlier := self._before_corrections(trial):
                for result, columns in product([trial, *earlier], repeat=2):
                    alike[_identity(result), mark(columns)].append(number)
        queues = {key: iter(numbers) for key, numbers in alike.items()}
        left = []
        for row in rows:
            twins = queues.get((_identity(row), mark(row)), ())
            if not (twin := next((unclaimed.pop(n) for n in twins if n in unclaimed), None)):
                left.append(row)
                continue
            self.told.known += 1
            if self._file and not self._is_from_this_file(twin):  # a copy, which may grow too
                files = [*twin.get("told_in", []), self._file]
                self.changed[twin["trial"]] = {**twin, "told_in": files}
        return left

    def _is_from_this_file(self, trial: Trial) -> bool:
        # Where a campaign has not recorded the file, only its name is known.
        by_name = "other_columns" not in trial and trial["reason"].endswith(f" from {self._source}")
        return by_name or self._file in trial.get("told_in", [])

    def _withdraw(self, row: Row, unclaimed: dict[int, Trial]) -> None:
        """Withdraw earlier data by its settings. A row that says more must be that trial's own."""
        same = [trial for trial in unclaimed.values() if trial["params"] == row.params]
        if row.cells:
            columns = self._other_columns(self._as_earlier_data(row))
            same = [
                trial
                for trial in same
                if self._is_from_this_file(trial)
                or columns in map(self._other_columns, [trial, *self._before_corrections(trial)])
            ]
        gone = [trial for trial in same if trial["status"] == "withdrawn"]
        if not gone and len(same) > 1:
            numbers = ", ".join(str(trial["trial"]) for trial in same[:10])
            raise self._error(row, f"it could withdraw any of trials {numbers}. Give the number")
        if same:
            self._answer(row, unclaimed.pop((gone or same)[0]["trial"])["trial"])
        else:
            self.told.skipped += 1

    def _error(self, row: Row, problem: str, column: str = "trial") -> InputError:
        return InputError(f"{self._source}, row {row.number}, column {column!r}: {problem}.")


def _is_renumbered(old: Sequence[Mapping[str, Any]], new: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a column has other numbers throughout, in the same words, as a date has."""
    # A column of fractions may be worked out anew from all the rows.
    for name in {name for row in old for name in row if not isinstance(row[name], float)}:
        was, now = ({str(row[name]) for row in rows if name in row} for rows in (old, new))
        words = [{re.sub(r"\d+", "0", cell) for cell in cells} for cells in (was, now)]
        if was.isdisjoint(now) and not words[0].isdisjoint(words[1]):
            return True
    return False


def _adds_metrics(new: Trial, old: Trial) -> bool:
    """Whether two results differ only in that the new one has more metrics."""
    is_alike = new["status"] == old["status"] == "ok" and new["params"] == old["params"]
    return is_alike and old["metrics"].items() < new["metrics"].items()


def _identity(trial: Trial) -> str:
    """A text that is equal for trials with the same status, settings and results."""
    return rounded([trial["status"], trial["params"], trial["metrics"]])


def _digest(cells: Mapping[str, Any]) -> str:
    return hashlib.sha256(rounded(cells).encode()).hexdigest()[:16]


def _echoes(own: Mapping[str, Any], heading: str, value: Any) -> bool:
    if heading in own:
        return bool(own[heading] == value or str(own[heading]) == str(value))
    return heading == BEYOND_LIMIT


def _filled(old: Trial, row: Row, params: Params) -> Trial:
    """The trial with the row's result. Columns that only echo `steploop trials` are left out."""
    own = {**old, **{f"trial_{key}": value for key, value in old.items()}, **old["observations"]}
    news = {k: v for k, v in row.observations.items() if not _echoes(own, k, v)}
    trial = old.copy()
    trial["status"] = _TRIAL_STATUS[row.status]
    is_kept = row.status == "result" and old["status"] == "ok"
    kept = {name: value for name, value in old["metrics"].items() if is_kept and name in row.unsaid}
    trial["params"], trial["metrics"] = params, kept | row.metrics
    trial["observations"] = old["observations"] | news
    trial.pop("ask_again", None)
    if row.units and row.metrics:
        trial["units"] = old.get("units", {}) | row.units if kept else row.units
    if trial["metrics"] != old["metrics"]:
        trial.pop("lines", None)  # they gave the old result
    if row.status != "failed":
        trial.pop("cause", None)
        trial.pop("error", None)
    elif old["status"] != "failed":
        trial["cause"], trial["error"] = "reported", row.error
    return trial

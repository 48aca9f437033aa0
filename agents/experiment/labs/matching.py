"""Match the rows that a person tells to the trials that they answer, correct or add."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ....tools.errors import InputError
from ....tools.experiments import Row
from ..campaign import Campaign
from ..state import Trial
from ..wording.phrases import assignments, outcome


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


class Matcher:
    """Works out which trials some rows add or change. It raises before anything is recorded."""

    def __init__(self, campaign: Campaign, source: str) -> None:
        self._campaign, self._source = campaign, source
        self.told = Told()
        self.changed: dict[int, Trial] = {}

    def match(self, rows: Sequence[Row]) -> None:
        reported = [row for row in rows if row.status != "pending"]
        self.told.skipped = len(rows) - len(reported)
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

    def _answer(self, row: Row, number: int) -> None:
        if number > len(self._campaign.state["trials"]):
            problem = f"this campaign has no trial {number}. Check the number and the folder"
            raise self._error(row, f"{problem}; for earlier data, leave it empty or rename it")
        old = self._campaign.trial(number)
        new = _filled(old, row)
        if new == old:
            self.told.known += 1
            return
        if new["params"] != old["params"]:
            self.told.notes.append(f"Trial {number} is recorded at {assignments(new['params'])}.")
            new["note"] = f"run at other settings than {assignments(old['params'])}"
        if old["source"] == "imported":
            new.setdefault("first_told", self._fingerprint(old))
        self.changed[number] = new
        if row.status == "withdrawn":
            self.told.withdrawn.append(number)
        elif old["status"] == "pending":
            self.told.answered.append(number)
        else:
            self.told.corrected.append(number)
            self.told.notes.append(f"Trial {number} was {outcome(old)}, and is {outcome(new)}.")

    def _import(self, rows: list[Row]) -> None:
        """Each imported trial accounts for one equal row. Any further equal rows are replicates."""
        trials = [self.changed.get(t["trial"], t) for t in self._campaign.state["trials"]]
        unclaimed = {trial["trial"]: trial for trial in trials if trial["source"] == "imported"}
        alike: defaultdict[str, list[int]] = defaultdict(list)
        for number, trial in reversed(unclaimed.items()):
            for fingerprint in {self._fingerprint(trial), trial.get("first_told", "")}:
                alike[fingerprint].append(number)
        for row in rows:
            if row.status == "withdrawn":
                continue
            trial = _filled(_blank(len(trials) + len(self.told.imported) + 1, self._source), row)
            twins = alike[self._fingerprint(trial)]
            while twins and twins[-1] not in unclaimed:
                twins.pop()
            if twins:
                del unclaimed[twins.pop()]
                self.told.known += 1
            else:
                self.changed[trial["trial"]] = trial
                self.told.imported.append(trial["trial"])
        for row in rows:
            if row.status == "withdrawn":
                self._withdraw(row, unclaimed)

    def _withdraw(self, row: Row, unclaimed: dict[int, Trial]) -> None:
        """Withdraw earlier data by its settings."""
        same = [trial for trial in unclaimed.values() if trial["params"] == row.params]
        gone = [trial for trial in same if trial["status"] == "withdrawn"]
        if not gone and len(same) > 1:
            numbers = ", ".join(str(trial["trial"]) for trial in same[:10])
            raise self._error(row, f"it could withdraw any of trials {numbers}. Give the number")
        if same:
            self._answer(row, unclaimed.pop((gone or same)[0]["trial"])["trial"])
        else:
            self.told.skipped += 1

    def _fingerprint(self, trial: Trial) -> str:
        values = sorted({**trial["params"], **trial["metrics"]}.items())
        plain = [value + 0.0 if isinstance(value, int) else value for _, value in values]
        return json.dumps([trial["status"], *plain])

    def _error(self, row: Row, problem: str) -> InputError:
        return InputError(f"{self._source}, row {row.number}, column 'trial': {problem}.")


def _blank(number: int, source: str) -> Trial:
    return Trial(
        trial=number,
        status="pending",
        params={},
        metrics={},
        observations={},
        source="imported",
        chosen_by="person",
        reason=f"earlier data from {source}",
    )


def _filled(old: Trial, row: Row) -> Trial:
    """The trial with the row's result. Columns that only echo `steploop trials` are left out."""
    own = {**old, **{f"trial_{key}": value for key, value in old.items()}, **old["observations"]}
    said = {k: v for k, v in row.observations.items() if k not in own or str(own[k]) != str(v)}
    trial = old.copy()
    trial["status"] = "ok" if row.status == "result" else row.status
    trial["params"] = old["params"] | row.params
    trial["metrics"] = row.metrics
    trial["observations"] = old["observations"] | said
    if row.status != "failed":
        trial.pop("cause", None)
        trial.pop("error", None)
    elif old["status"] != "failed":
        trial["cause"], trial["error"] = "reported", row.error
    return trial

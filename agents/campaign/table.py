"""A campaign's trials as flat rows: for a terminal, a CSV file or pandas, or to be told again."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from ...engine.plain import is_plain_number
from ...tools.experiments import Spec
from ...tools.experiments.child import plain
from ...tools.experiments.statuses import status_of
from ...tools.tables.reader import MAX_ROWS
from .state import Trial
from .view import BaseCampaign

MAX_OBSERVATION_COLUMNS = 100
BEYOND_LIMIT = "beyond_limit"  # the column that names the limits which a trial broke
DETAILS = ("seconds", "seed", "reason", "note", "error")


def trial_table(
    campaign: BaseCampaign, origin: Sequence[str], whole: bool = True
) -> tuple[list[str], list[dict[str, Any]]]:
    """Column names and rows. Unless `whole`, it has no observations and no details.

    `origin` has the fields that say where a trial came from. A field gives way to a user's column
    of its name, such as `source`, and becomes `trial_source`.
    """
    spec = campaign.spec
    seen = Counter(name for trial in campaign.trials for name in trial["observations"])
    observed = [name for name, _ in seen.most_common(MAX_OBSERVATION_COLUMNS if whole else 0)]
    own = ["trial", *spec.space.parameters, *spec.metrics, "status", *observed]
    limits = [BEYOND_LIMIT] if any(goal.has_limit for goal in spec.metrics.values()) else []
    fields = [*limits, *origin, *(DETAILS if whole else ())]
    names = {field: f"trial_{field}" if field in own else field for field in fields}
    rows = []
    for trial in campaign.trials:
        facts = {**trial, BEYOND_LIMIT: ", ".join(spec.broken_limits(trial["metrics"]))}
        rows.append(
            trial["observations"]
            | {name: facts[field] for field, name in names.items() if facts.get(field) is not None}
            | {"trial": trial["trial"], "status": trial["status"]}
            | trial["params"]
            | trial["metrics"]
        )
    return list(dict.fromkeys([*own, *names.values()])), rows


def as_rows(records: Iterable[Any], campaign: BaseCampaign | None, spec: Spec) -> list[Any]:
    """Dicts to tell, of which any that is a whole trial, as a result has them, becomes a row.

    Trials keep their numbers if they are all this campaign's. Otherwise they are earlier data.
    """

    def is_trial(record: Any) -> bool:
        return isinstance(record, Mapping) and record.keys() >= Trial.__required_keys__

    def identity(trial: Mapping[str, Any]) -> str:
        return rounded(plain([trial["trial"], trial["params"], trial.get("seconds")]))

    records = list(islice(records, MAX_ROWS + 1))
    finished = [each for each in records if is_trial(each) and each["status"] != "pending"]
    own = set(map(identity, campaign.state["trials"] if campaign else []))
    are_ours = own.issuperset(map(identity, finished))
    return [_as_row(each, spec, are_ours) if is_trial(each) else each for each in records]


def _as_row(trial: Mapping[str, Any], spec: Spec, is_ours: bool) -> dict[str, Any]:
    """A trial's settings, results and observations, and any keys that a person has added."""
    added = {key: value for key, value in trial.items() if key not in Trial.__annotations__}
    seen = trial["observations"]
    # What a whole trial observed may be a metric here.
    numbers = {k: v for k, v in seen.items() if trial["status"] == "ok" and is_plain_number(v)}
    cells: dict[str, Any] = seen | dict.fromkeys(spec.reported) | numbers | added
    cells |= trial["params"] | trial["metrics"]
    for name, unit in trial.get("units", {}).items():
        if spec.units.get(name) and name in trial["metrics"]:  # so that another unit is refused
            cells[name] = f"{cells[name]} {unit}"
    status, error = trial["status"], trial.get("error", "")
    if status == "failed" and error:
        status = error if status_of(error) == "failed" else f"failed: {error}"
    return cells | {"trial": trial["trial"] if is_ours else None, "status": status}


def rounded(values: object) -> str:
    """Values as text, with fewer digits than a workbook keeps, so that it matches a CSV file."""

    def read(number: str) -> float:
        value = float(f"{float(number):.12g}")
        return int(value) if value.is_integer() else value

    return json.dumps(json.loads(json.dumps(values), parse_float=read), sort_keys=True)

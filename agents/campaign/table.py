"""A campaign's trials as one flat table, for a terminal, a CSV file or pandas."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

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

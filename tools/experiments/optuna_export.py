"""Give the columns of Optuna's `study.trials_dataframe()` the names that the spec uses."""

import re
from collections.abc import Collection, Sequence

from ..tables.headings import name_key
from ..tables.reader import Table

_BOOKKEEPING = re.compile(r"number|datetime_(start|complete)|duration|(user|system)_attrs_.*")


def optuna_bookkeeping(table: Table) -> list[int]:
    """The columns of an Optuna export that are neither parameter nor result."""
    is_export = {"number", "state"} <= set(table.headings)
    return [
        i for i, each in enumerate(table.headings) if is_export and _BOOKKEEPING.fullmatch(each)
    ]


def rename_optuna_columns(table: Table, names: Collection[str], objectives: Sequence[str]) -> None:
    """`params_lr` becomes `lr`, and `value` or `values_0` the first metric with a goal.

    A heading that is among the spec's `names` stays, and so does any other table.
    """
    has_values = any(heading.partition("_")[0] in ("value", "values") for heading in table.headings)
    if not has_values or not any(heading.startswith("params_") for heading in table.headings):
        return
    wanted = set(map(name_key, names))
    renamed = list(table.headings)
    by_position = {f"values_{position}": name for position, name in enumerate(objectives)}
    if len(objectives) == 1:
        by_position["value"] = objectives[0]
    for index, heading in enumerate(table.headings):
        prefix, _, rest = heading.replace("user_attrs_", "attrs_").partition("_")
        is_named = prefix in ("value", "values", "attrs") and name_key(rest) in wanted
        if name_key(heading) not in wanted and (prefix == "params" or is_named):
            renamed[index] = rest
    taken = set(map(name_key, renamed))
    for index, heading in enumerate(renamed):
        name = by_position.get(heading)
        if name and name_key(heading) not in wanted and name_key(name) not in taken:
            table.notes.append(f"{table.source}: column {heading!r} was read as {name!r}.")
            renamed[index] = name
    table.headings = renamed

"""Make the export of another tuning tool look like any table of results."""

import re
from collections.abc import Collection, Sequence

from ..tables.headings import name_key
from ..tables.reader import Table

# Before a setting's name: Optuna's, scikit-learn's and Ray Tune's.
SETTING_PREFIX = re.compile(r"params_|param_|config[/.]")

_OPTUNA_VALUE = re.compile(r"(?:values?|user_attrs)(?:_(?P<name>.+))?")
_HAS_PREFIXES = re.compile(r"values?(_.+)?|mean_test_.+|config[/.].+")  # one heading of each tool
# A tool's own records, which are neither setting nor result, by the headings that give it away.
_BOOKKEEPING = {
    ("number", "state"): r"number|datetime_(start|complete)|duration|system_attrs_.*",  # Optuna
    ("trial_index", "arm_name"): r"trial_index|arm_name|generation_(method|node)",  # Ax
    ("trial_id", "training_iteration"): r"trial_id|logdir|pid|hostname|node_ip",  # Ray Tune
}


def adapt_export(
    table: Table, inputs: Collection[str], metrics: Collection[str], objectives: Sequence[str]
) -> None:
    """Give the columns the spec's names. `inputs` are its parameters and the names it ignores."""
    for signs, pattern in _BOOKKEEPING.items():
        if set(signs) <= set(table.headings):
            table.bookkeeping = [
                i for i, h in enumerate(table.headings) if re.fullmatch(pattern, h)
            ]
    _translate_cells(table)
    is_optuna = any(heading.startswith("params_") for heading in table.headings)
    _drop_prefixes(table, set(map(name_key, inputs)), set(map(name_key, metrics)))
    if is_optuna:
        _name_values(table, set(map(name_key, [*inputs, *metrics])), objectives)


def _translate_cells(table: Table) -> None:
    """Spell out what a tool leaves unsaid, or says with a word that means something else to us."""
    # Ray Tune's TERMINATED ran to its end. What autoresearch discards was measured, and is worse.
    finished = ("TERMINATED", "discard") if "commit" in table.headings else ("TERMINATED",)
    for index, heading in enumerate(table.headings):
        if heading == "status":
            for line in table.lines:
                if line.cells[index] in finished:
                    line.cells[index] = "done"
        elif heading.startswith("param_") and "params" in table.headings:
            # scikit-learn leaves a None empty, as it does a setting that does not apply.
            was_none = f"{heading.removeprefix('param_')!r}: None"
            for line in table.lines:
                if was_none in line.cells[table.headings.index("params")]:
                    line.cells[index] = "None"


def _drop_prefixes(table: Table, inputs: Collection[str], metrics: Collection[str]) -> None:
    """`param_lr` and `config/lr` become `lr`. So does `config/model/lr`, if the spec has `lr`."""
    is_export = any(map(_HAS_PREFIXES.fullmatch, table.headings))
    keys = [name_key(heading) for heading in table.headings]
    for index, heading in enumerate(list(table.headings)):
        prefix = SETTING_PREFIX.match(heading)
        if not prefix or keys[index] in inputs or keys[index] in metrics:
            continue
        whole = heading[prefix.end() :]
        names = [
            name for name in (whole, re.split(r"[/.]|__", whole)[-1]) if name_key(name) in inputs
        ]
        if is_export:
            table.settings.append(index)
        if names and name_key(names[0]) not in keys:
            table.headings[index] = names[0]
        elif names and is_export:  # the trial also reported a number by that name
            table.headings[keys.index(name_key(names[0]))] += " (reported)"
            table.headings[index] = names[0]
        elif is_export and name_key(whole) not in (*keys, *metrics):
            table.headings[index] = whole


def _name_values(table: Table, wanted: Collection[str], objectives: Sequence[str]) -> None:
    """Optuna's `value` or `values_0` becomes the first metric with a goal, unless it has a name."""
    by_position = {f"values_{position}": name for position, name in enumerate(objectives)}
    if len(objectives) == 1:
        by_position["value"] = objectives[0]
    taken = {name_key(_OPTUNA_VALUE.sub(r"\g<name>", heading)) for heading in table.headings}
    for index, heading in enumerate(table.headings):
        match = _OPTUNA_VALUE.fullmatch(heading)
        if not match or index in table.settings or name_key(heading) in wanted:
            continue
        if name_key(match["name"] or "") in wanted:
            table.headings[index] = match["name"]
        elif (name := by_position.get(heading)) and name_key(name) not in taken:
            table.notes.append(f"{table.source}: column {heading!r} was read as {name!r}.")
            table.headings[index] = name

"""Read the earlier campaigns and tables that a spec names as `related`.

A campaign keeps their rows in its stored spec. So it goes on in the same way after it has moved,
and whatever becomes of them.
"""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...tools.errors import InputError
from ...tools.experiments import Spec
from ...tools.experiments.results import read_related
from ...tools.experiments.spec import RelatedRow
from ...tools.search import Params
from ...tools.tables.units import same_unit
from .folder import stored_state
from .labs.units import units_so_far

MAX_ROWS = 10_000  # of one source

logger = logging.getLogger("steploop.campaign")


def with_related_rows(spec: Spec, old: Spec | None) -> Spec:
    """The spec with each source's rows: those that the `old` spec kept, or else read now."""
    related = {}
    for name in spec.related:
        if old is None or name not in old.related:
            related[name] = _read(spec, name)
            found = {key for row in related[name] for key in row["params"] | row["metrics"]}
            if lacking := [key for key in [*spec.parameters, *spec.reported] if key not in found]:
                logger.warning("%s has nothing on %s.", name, ", ".join(lacking))
            continue
        related[name] = old.related[name]
        with suppress(InputError):  # a source that was read once need not be there any more
            if spec.units.keys() != old.units.keys():  # it may have the column that has joined
                related[name] = _read(spec, name)
            elif _read(spec, name) != related[name]:
                fix = "To take it anew, write its path in another way, such as with ./ before it"
                logger.warning("%s has changed. The campaign keeps what it read. %s.", name, fix)
    return replace(spec, related=related)


def _read(spec: Spec, name: str) -> list[RelatedRow]:
    path = spec.folder / Path(name).expanduser()
    if path.suffix.lower() == ".toml":  # as in a command, a spec stands for its default folder
        path = path.with_name(f"steploop-{path.stem}")
    try:
        if path.is_dir():
            rows = _of_campaign(path, spec)
        else:
            results = (row for row in read_related(path, spec).rows if row.status == "result")
            rows = [RelatedRow(params=row.params, metrics=row.metrics) for row in results]
        if len(rows) > MAX_ROWS:
            raise InputError(f"{path} has over {MAX_ROWS:,} results. Give a table with fewer.")
        if not any(row["params"] and row["metrics"] for row in rows):
            wanted = f"{' or '.join(spec.reported)} beside a parameter of this spec"
            raise InputError(f"{path} has no result for {wanted}. Use the same names in both.")
    except InputError as error:
        raise InputError(f"{spec.source}: related: {error}") from None
    return rows


def _of_campaign(folder: Path, spec: Spec) -> list[RelatedRow]:
    if (state := stored_state(folder)) is None:
        fix = "Give a campaign's folder, such as steploop-spec, or a table"
        raise InputError(f"{folder}: there is no campaign here. {fix}.")
    for name, unit in units_so_far(Spec.from_json(state["spec"]), state["trials"]).items():
        if unit and (wanted := spec.units.get(name)) and not same_unit(unit, wanted):
            fix = "Export it with `steploop trials --csv`, convert that, and give the table"
            raise InputError(f"{folder} has {name} in {unit}, and this spec in {wanted}. {fix}.")
    return [
        RelatedRow(
            params=_settings(trial["params"], folder, spec),
            metrics={k: v for k, v in trial["metrics"].items() if k in spec.reported},
        )
        for trial in state["trials"]
        if trial["status"] == "ok"
    ]


def _settings(params: Params, folder: Path, spec: Spec) -> Params:
    """Another campaign's settings of this spec's parameters, as this spec would read them."""
    settings: Params = {}
    for name, parameter in spec.space.parameters.items():
        try:
            settings |= {name: parameter.read(params[name])} if name in params else {}
        except InputError as error:
            fix = "Give the parameter another name here"
            raise InputError(f"{folder} has another kind of {name}: {error}. {fix}.") from None
    return settings

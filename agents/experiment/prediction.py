"""Answer "what if?" from a campaign's results, without running anything."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from ...tools.errors import InputError, suggestion
from ...tools.experiments.spec import with_earlier_values
from ...tools.search import Categorical, Ordered, Params, Range, Space
from ..campaign.phrases import plural
from .view import Campaign


def predict_from(campaign: Campaign, params: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Each metric's expected true value at these settings, and the doubt about it."""
    settings = check_settings(campaign.spec.space, params)
    if campaign.estimates is None:
        results = plural(len(campaign.ok), "result")
        raise InputError(f"With {results}, it is too early to predict. Run more trials.")
    known = {each["metric"] for each in campaign.analysis if each["noise"] is not None}
    metrics = [name for name in campaign.spec.metrics if name in known]
    return {name: campaign.surrogate(name).predict(settings)._asdict() for name in metrics}


def predict_frame(campaign: Campaign, frame: Any) -> Any:
    """The same for each row of a pandas DataFrame. Columns that are no parameters play no part."""
    given = frame[[name for name in campaign.spec.space.parameters if name in frame.columns]]
    if given.columns.empty:
        raise InputError(f"Name the DataFrame's columns {', '.join(campaign.spec.parameters)}.")
    rows = []
    for params in given.astype(object).where(given.notna(), None).to_dict("records"):
        predicted = predict_from(campaign, params).items()
        rows.append({f"{name}_{key}": each[key] for name, each in predicted for key in each})
    return import_module("pandas").DataFrame(rows, index=frame.index)


def check_settings(space: Space, params: Mapping[str, Any]) -> Params:
    """The settings in their own types. They may lie between steps, or break a constraint."""
    if not isinstance(params, Mapping):
        raise InputError(f"params must be a dict of settings, not {type(params).__name__}.")
    for name in params:
        if name not in space.parameters:
            fix = suggestion(name, space.parameters, f"Give {', '.join(space.parameters)}.")
            raise InputError(f"{name!r} is not a parameter. {fix}")
    for name, value in params.items():  # first, as a misspelt level changes which others apply
        if isinstance(parameter := space.parameters[name], Categorical) and value is not None:
            _check_level(parameter, value)
    try:
        settings = space.read(with_earlier_values(space, params))
    except InputError as error:
        raise InputError(f"{error}.") from None
    for name, value in settings.items():
        parameter = space.parameters[name]
        if (
            isinstance(parameter, Range | Ordered)
            and not parameter.low <= float(value) <= parameter.high
        ):
            raise InputError(
                f"{name}: {value} is outside {parameter.describe()}. "
                "The results say nothing of that: give a value within the bounds."
            )
    return settings


def _check_level(parameter: Categorical, value: object) -> None:
    try:
        parameter.clean(value)
    except InputError:
        fix = suggestion(value, map(str, parameter.levels), f"Give {parameter.describe()}.")
        raise InputError(f"{parameter.name}: {value!r} is not one of its levels. {fix}") from None

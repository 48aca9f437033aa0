"""What the surrogate estimates: a line along one parameter, or a shaded map over two.

Each is a slice through a good trial. It is drawn once there are enough results, and never at
settings that are ruled out.
"""

import math
from collections.abc import Sequence
from itertools import groupby, product
from typing import Any

from ...tools.search import Categorical, Parameter, Params, Value
from ..campaign.labs.units import units_so_far
from ..campaign.phrases import number
from ..experiment.view import Campaign
from ..experiment.wording.certainty import SURE
from .plot import Heat, Point, Series

COLUMNS, ROWS = 56, 40  # of the map; a curve has as many points as there are columns
RESULTS_FOR_A_CURVE = 5  # in which the parameter was active
BAND_POINTS = 15  # fewer, as an uncertainty costs far more than an estimate


def line_along(campaign: Campaign, name: str, log: bool) -> list[Series]:
    """The main metric's estimate along a parameter, in its band of doubt, if there is one."""
    results = sum(name in trial["params"] for trial in campaign.ok)
    if results < RESULTS_FOR_A_CURVE or all(each["name"] != name for each in campaign.effects):
        return []
    centre, surrogate = _centre(campaign, name), campaign.surrogate(campaign.metric)
    places = campaign.spec.space.parameters[name].spread(COLUMNS)
    along = [(x, _moved(campaign, centre, {name: x})) for x in places]
    # The line is broken wherever settings are ruled out.
    runs = groupby(along, key=lambda point: point[1] is None)
    stretches = [[(x, p) for x, p in run if p] for is_gap, run in runs if not is_gap]
    low, high = _bounds(campaign)

    def point(x: Value, y: float) -> Point:
        return Point(x, min(max(campaign.goal.within_reason(y), low), high))

    bands, lines = [], []
    for stretch in stretches:
        line = [point(x, surrogate.mean(params)) for x, params in stretch]
        lines.append(Series("estimate", [p for p in line if p.y > 0 or not log], color="ink"))
        sparse = [*stretch[: -1 : math.ceil(len(along) / BAND_POINTS)], stretch[-1]]
        doubt = {x: surrogate.predict(params) for x, params in sparse}
        upper = [point(x, mean + SURE * sd) for x, (mean, sd) in doubt.items()]
        lower = [point(x, mean - SURE * sd) for x, (mean, sd) in doubt.items()]
        bands.append(Series("±2 sd", upper + lower[::-1], "band", "grey"))
    return bands + lines


def most_important(campaign: Campaign) -> list[Parameter]:
    """Up to two of the centre's parameters, for a map. None may switch others on."""
    space, centre = campaign.spec.space, _centre(campaign)
    axes = dict(zip(space.parameters, space.axes, strict=True))
    ranked = (effect["name"] for effect in campaign.effects)
    usable = [space.parameters[n] for n in ranked if n in centre and not axes[n].switch]
    # The one with more levels goes upright, where their names have room.
    return sorted(usable[:2], key=lambda parameter: len(levels_of(parameter)))


def map_over(campaign: Campaign, x: Parameter, y: Parameter) -> Heat | None:
    """The main metric's estimate over two parameters, or None if all of it would be blank."""
    spec, centre = campaign.spec, _centre(campaign)
    categories = [each.name for each in (x, y) if levels_of(each)]
    tried = {n: [t["params"][n] for t in campaign.ok if n in t["params"]] for n in categories}
    limited = {n: goal for n, goal in spec.metrics.items() if goal.has_limit and campaign.having(n)}
    low, high = _bounds(campaign)

    def estimate(changes: Params) -> float | None:
        params = _moved(campaign, centre, changes)
        if not params or any(changes[name] not in tried[name] for name in categories):
            return None
        within = (goal.allows(campaign.surrogate(n).mean(params)) for n, goal in limited.items())
        if not (spec.space.contains(params) and all(within)):
            return None
        return min(max(campaign.surrogate(campaign.metric).mean(params), low), high)

    # Every level has a cell of its own, as it is nothing like its neighbours.
    cells = product(levels_of(x) or x.spread(COLUMNS), levels_of(y) or y.spread(ROWS))
    grid = {(place(a), place(b)): estimate({x.name: a, y.name: b}) for a, b in cells}
    return _shaded(campaign, grid)


def levels_of(parameter: Parameter) -> Sequence[Value]:
    """A category's levels. A number has none."""
    return parameter.levels if isinstance(parameter, Categorical) else ()


def place(setting: Value) -> Value:
    """A setting as an axis takes it. A level that is None or a list goes by its text."""
    return str(setting) if setting is None or isinstance(setting, list) else setting


def _bounds(campaign: Campaign) -> tuple[float, float]:
    """Where the main metric ends: at 0 and 100 for a percentage, unless a result lies beyond."""
    is_percentage = units_so_far(campaign.spec, campaign.ok).get(campaign.metric) == "%"
    if is_percentage and all(0 <= value <= 100 for value in campaign.values(campaign.metric)):
        return 0, 100
    return -math.inf, math.inf


def _centre(campaign: Campaign, *names: str) -> Params:
    """The settings to slice through: the best that are allowed, and have these parameters."""
    ranked = (campaign.spec.space.backfill(trial["params"]) for trial in campaign.ranked)
    having = [params for params in ranked if params.keys() >= {*names}]
    return next(filter(campaign.spec.space.contains, having), having[0] if having else {})


def _moved(campaign: Campaign, centre: Params, changes: Params) -> Params | None:
    """The centre with a change, or None if that is ruled out or switches a parameter on."""
    params = campaign.allowed.vary(centre, changes)
    return params if params and params.keys() <= centre.keys() else None


def _shaded(campaign: Campaign, grid: dict[Any, float | None]) -> Heat | None:
    """Estimates as shades, the best deepest. A cell with no estimate is blank."""
    if not (values := {cell: value for cell, value in grid.items() if value is not None}):
        return None
    merit = campaign.goal.merit
    lowest, best = min(values.values(), key=merit), max(values.values(), key=merit)
    # The scale ends at the worst result. Past it an estimate may be impossible, as a yield below 0.
    worst_result = min((trial["metrics"][campaign.metric] for trial in campaign.ok), key=merit)
    worst = worst_result if merit(lowest) < merit(worst_result) < merit(best) else lowest
    span = merit(best) / 2 - merit(worst) / 2 or 1.0  # halves cannot overflow
    shades = {cell: max(merit(v) / 2 - merit(worst) / 2, 0) / span for cell, v in values.items()}
    palest, deepest = (number(value, abs(best - worst), digits=3) for value in (worst, best))
    if campaign.goal.target is not None:  # one shade stands for a value on either side of it
        palest, deepest = (f"{number(-merit(value), digits=2)} off" for value in (worst, best))
    return Heat(grid | shades, palest if worst == lowest else f"{palest} or worse", deepest)

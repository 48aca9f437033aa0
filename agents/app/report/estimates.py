"""What the surrogate adds to the plots: curves and a map, as slices through a good trial.

Nothing is drawn before there are enough results to speak of effects, nor where today's spec rules
the settings out.
"""

from itertools import product
from typing import Any

from ....tools.search import Categorical, Parameter, Params, Value
from ...campaign.phrases import number
from ...experiment.view import Campaign
from ...experiment.wording.certainty import SURE
from .plot import Heat, Point

COLUMNS, ROWS = 56, 40  # of the map; a curve has as many points as there are columns
RESULTS_FOR_A_CURVE = 5  # in which the parameter was active
BAND_POINTS = 15  # fewer, as an uncertainty costs far more than an estimate


def curve(
    campaign: Campaign, parameter: Parameter, positive: bool
) -> tuple[list[Point], list[Point]]:
    """The estimate along one parameter, and the outline of the band of doubt around it.

    A log scale has room only for `positive` estimates.
    """
    centre = _centre(campaign, parameter.name)
    results = sum(parameter.name in trial["params"] for trial in campaign.ok)
    if not (campaign.effects and centre) or results < RESULTS_FOR_A_CURVE:
        return [], []
    surrogate = campaign.surrogate(campaign.metric)

    def slice_at(count: int) -> dict[Value, Params]:
        moved = {x: _moved(campaign, centre, {parameter.name: x}) for x in parameter.spread(count)}
        return {x: params for x, params in moved.items() if params}

    def point(x: Value, y: float) -> Point:
        return Point(x, campaign.goal.within_reason(y))

    line = [point(x, surrogate.mean(params)) for x, params in slice_at(COLUMNS).items()]
    doubt = {x: surrogate.predict(params) for x, params in slice_at(BAND_POINTS).items()}
    upper = [point(x, mean + SURE * sd) for x, (mean, sd) in doubt.items()]
    lower = [point(x, mean - SURE * sd) for x, (mean, sd) in doubt.items()]
    return [each for each in line if each.y > 0 or not positive], upper + lower[::-1]


def parameters_to_map(campaign: Campaign) -> tuple[Parameter, Parameter] | None:
    """The two most important that the best trial has. One that switches others on cannot be."""
    space, centre = campaign.spec.space, _centre(campaign) or {}
    switches = {
        name for name, axis in zip(space.parameters, space.axes, strict=True) if axis.switch
    }
    names = [e["name"] for e in campaign.effects if e["name"] in centre.keys() - switches]
    if len(names) < 2:
        return None
    # The one with more levels goes upright, where their names have room.
    x, y = sorted((space.parameters[name] for name in names[:2]), key=_count_levels)
    return x, y


def heat(campaign: Campaign, x: Parameter, y: Parameter) -> Heat | None:
    """The main metric's estimate over two parameters, or None if all of it would be blank."""
    centre, surrogate = _centre(campaign) or {}, campaign.surrogate(campaign.metric)
    grid = list(product(_grid_values(x, COLUMNS), _grid_values(y, ROWS)))
    tried = [_tried_levels(campaign, each) for each in (x, y)]
    values = {}
    for place in grid:
        params = centre | {x.name: place[0], y.name: place[1]}
        known = all(not levels or v in levels for v, levels in zip(place, tried, strict=True))
        if known and campaign.spec.space.contains(params) and _within_limits(campaign, params):
            values[place] = surrogate.mean(params)
    if not values:
        return None
    merit = campaign.goal.merit
    lowest, best = min(values.values(), key=merit), max(values.values(), key=merit)
    # The scale ends at the worst result. Past it an estimate may be impossible, as a yield below 0.
    worst_result = min((trial["metrics"][campaign.metric] for trial in campaign.ok), key=merit)
    worst = worst_result if merit(lowest) < merit(worst_result) < merit(best) else lowest
    span = merit(best) / 2 - merit(worst) / 2 or 1.0  # halves cannot overflow
    shades: dict[Any, float | None] = dict.fromkeys(grid)
    for place, value in values.items():
        shades[place] = max(merit(value) / 2 - merit(worst) / 2, 0) / span
    palest, deepest = (number(value, abs(best - worst), digits=3) for value in (worst, best))
    if campaign.goal.target is not None:  # one shade stands for a value on either side of it
        palest, deepest = (f"{number(-merit(value), digits=2)} off" for value in (worst, best))
    return Heat(shades, palest if worst == lowest else f"{palest} or worse", deepest)


def _centre(campaign: Campaign, active: str | None = None) -> Params | None:
    """The settings to slice through: the best that are allowed, and have this parameter."""
    space = campaign.spec.space
    ranked = (space.backfill(trial["params"]) for trial in campaign.ranked)
    having = [params for params in ranked if active is None or active in params]
    return next(filter(space.contains, having), having[0] if having else None)


def _moved(campaign: Campaign, centre: Params, change: Params) -> Params | None:
    """The centre with this change, unless it is banned or would switch other parameters on."""
    space = campaign.spec.space
    params = centre | change
    complete = all(name in params or not space.is_active(name, params) for name in space.parameters)
    return params if complete and all(space.allows(*each) for each in change.items()) else None


def _within_limits(campaign: Campaign, params: Params) -> bool:
    goals = campaign.spec.metrics.items()
    return all(g.allows(campaign.surrogate(name).mean(params)) for name, g in goals if g.has_limit)


def _tried_levels(campaign: Campaign, parameter: Parameter) -> set[Value | None]:
    """Empty for a number, whose untried values can be estimated from their neighbours."""
    trials = campaign.ok if isinstance(parameter, Categorical) else []
    return {trial["params"].get(parameter.name) for trial in trials}


def _grid_values(parameter: Parameter, count: int) -> list[Value]:
    """Every level has a cell of its own, as it is nothing like its neighbours."""
    return list(parameter.levels) if isinstance(parameter, Categorical) else parameter.spread(count)


def _count_levels(parameter: Parameter) -> int:
    return len(parameter.levels) if isinstance(parameter, Categorical) else 0

"""A campaign's plots, and the plot of tokens that any thread can have.

Each is a <figure> that needs only plot.css. What the surrogate estimates is a slice through a good
trial. It is drawn once there are enough results, and never at settings that are ruled out.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, groupby, pairwise, product
from typing import Any

from ...tools.search import Categorical, Goal, Parameter, Params, Range, Surrogate, Value
from ..campaign.phrases import describe, number, shorten
from ..campaign.state import Trial
from ..campaign.view import BaseCampaign
from ..experiment.view import BALANCED, Campaign
from ..experiment.wording.certainty import SURE
from ..experiment.wording.conclusion import recommended
from .markup import Markup, card, labelled
from .plot import Color, Heat, Mark, PlotAxis, Point, Series, plot

TRIAL_AXIS = PlotAxis("trial", whole=True)
SOURCE_COLORS: dict[str, Color] = {
    "imported": "green",
    "initial": "grey",
    "surrogate": "blue",
    "model": "purple",
    "person": "orange",
}
# How trials that cannot be the best are drawn, whoever proposed them.
NOT_BEST: dict[str, tuple[Mark, Color]] = {
    "beyond a limit": ("hollow", "red"),
    "stopped early": ("hollow", "grey"),
    "failed": ("cross", "red"),
}
MOST_METRICS = 4  # that are plotted against each other
MOST_CURVES = 40
WIDE_RESULTS = 1000  # a ratio of largest to smallest that calls for a log scale
WIDE_LEVELS = 100  # the same, for a parameter's ordered levels
MANY_CALLS = 50  # are drawn as a line, and fewer as dots
COLUMNS, ROWS = 56, 40  # of the map; a curve has as many points as there are columns
RESULTS_FOR_A_CURVE = 5  # in which the parameter was active
BAND_POINTS = 15  # fewer, as an uncertainty costs far more than an estimate


class Charts:
    """The plots of one campaign. Each public method but `all` and `effects` draws one."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign, self.space, self.metric = campaign, campaign.spec.space, campaign.metric
        self.best = recommended(campaign)

    def all(self) -> Iterator[Markup]:
        """Every plot that has something to show."""
        campaign, spec = self.campaign, self.campaign.spec
        if not campaign.finished:
            return
        yield self.progress()
        if any("curve" in trial for trial in campaign.finished):
            yield self.curves()
        if campaign.front:
            pairs = combinations(spec.objectives[:MOST_METRICS], 2)
            yield from (self.pareto(*pair) for pair in pairs)
        limited = [name for name, goal in spec.metrics.items() if goal.has_limit]
        yield from (
            self.limit(name)
            for name in limited
            if campaign.having(self.metric, name) and name != self.metric
        )
        for name in spec.objectives[:MOST_METRICS]:
            if campaign.having(name) or name == self.metric:
                yield from Charts(campaign.led_by(name)).effects()

    def effects(self) -> Iterator[Markup]:
        """The plots that show what moves the main metric."""
        effects = self.campaign.effects
        # Where the results are no more than noise, every importance is 0 and a map would mislead.
        if len(effects) > 1 and any(each["importance"] for each in effects):
            if len(names := self._most_important()) == 2:
                yield self.surrogate_map(*names)
            yield self.importance()
        yield from (self.against(name) for name in self.space.parameters if self._using(name))

    def progress(self) -> Markup:
        """Each result by its trial's number, and the best so far."""
        campaign = self.campaign
        leaders: list[Trial] = []
        for trial in filter(campaign.meets_limits, campaign.ok):
            if not leaders or campaign.score(trial) > campaign.score(leaders[-1]):
                leaders.append(trial)
        lines = []
        if campaign.baseline and campaign.has_score(campaign.baseline):
            baseline = Point(None, campaign.baseline["metrics"][self.metric])
            lines.append(Series("baseline", [baseline], "rule", "grey"))
        stairs = staircase(_points(leaders, None, self.metric), campaign.finished[-1]["trial"])
        lines.append(Series("best so far", stairs, color="ink"))
        caption = "Every result, coloured by who proposed it."
        return self._scatter("Best so far", caption, None, self.metric, campaign.finished, lines)

    def curves(self) -> Markup:
        """What each trial reported as it ran, where trials may be stopped early."""
        kinds: list[tuple[str, list[Trial], Color]] = [
            ("stopped early", self.campaign.stopped, "grey"),
            ("ran to the end", self.campaign.ok, "blue"),
            ("best", [self.best] if self.best else [], "orange"),
        ]
        series = []
        for label, trials, color in kinds:
            for trial in trials[-MOST_CURVES:]:
                points = [Point(report, value) for report, value in trial.get("curve", [])]
                series.append(Series(label, points, "line" if points[1:] else "dot", color))
        many = max(len(trials) for _, trials, _ in kinds) > MOST_CURVES
        caption = f"The latest {MOST_CURVES} of each kind." if many else "A line for each trial."
        x, y = PlotAxis("report", whole=True), self._axis(self.metric)
        return _chart("As the trials ran", caption, x, y, series)

    def against(self, name: str) -> Markup:
        """The main metric against one parameter."""
        parameter, trials = self.space.parameters[name], self._using(name)
        title = f"{self.metric} against {name}"
        caption = f"Only where {parameter.when}." if parameter.when else ""
        if isinstance(parameter, Categorical):  # names need the room of the upright axis
            return self._scatter(title, caption, self.metric, name, trials)
        estimate = self._estimate_along(parameter)
        if estimate and len(self.space.parameters) > 1:
            best = "best such" if parameter.when else "best"
            caption += f" The line holds the other settings at the {best} trial's."
            if self.space.rules.blended_with({name}):
                caption += " The rest of the blend makes up the difference."
        return self._scatter(title, caption.lstrip(), name, self.metric, trials, estimate)

    def limit(self, name: str) -> Markup:
        """The main metric against one that has a limit, to show what the limit costs."""
        limits = self.campaign.spec.metrics[name].limits_in_words()
        caption = f"The best trial must have {name} {limits}."
        return self._scatter(f"The limit on {name}", caption, name, self.metric, self.campaign.ok)

    def pareto(self, x: str, y: str) -> Markup:
        """One objective against another, with the trials that no other beats."""
        campaign = self.campaign
        within = filter(campaign.meets_limits, campaign.having(x, y))
        beyond = (t for t in campaign.having(x, y) if campaign.spec.broken_limits(t["metrics"]))
        balanced = [trial for label, trial in campaign.choices.items() if label == BALANCED]
        front = _points(campaign.front, x, y)
        series = [
            Series("", sorted(front) if len(campaign.spec.objectives) == 2 else []),
            Series("other trials", _points(within, x, y), "dot", "grey"),
            Series("beyond a limit", _points(beyond, x, y), *NOT_BEST["beyond a limit"]),
            Series("on the front", front, "dot"),
            Series("balanced", _points(balanced, x, y), "ring", "orange"),
        ]
        caption = "No other trial beats these in every metric."
        return _chart("Pareto front", caption, self._axis(x), self._axis(y), series)

    def importance(self) -> Markup:
        """A bar for each parameter's share of the variation."""
        shares = {effect["name"]: effect["importance"] for effect in self.campaign.effects}
        bars = [Point(100 * share, name, f"{share:.0%}") for name, share in shares.items()]
        x = PlotAxis("share of the variation (%)", include=[0, 100], margin=0)
        y = PlotAxis("parameter", levels=[bar.y for bar in reversed(bars)])
        caption = f"How much each parameter moves {self.metric}, as the surrogate estimates."
        return _chart(self._title("Importance"), caption, x, y, [Series("", bars, "bar")])

    def surrogate_map(self, x: str, y: str) -> Markup:
        """The main metric's estimate over two parameters, beneath the trials."""
        heat = self._estimate_over(x, y)
        held = ", with the rest at the best trial's" if len(self.space.parameters) > 2 else ""
        caption = f"Estimated {self.metric}{held}."
        for name, trend in ((each["name"], each["trend"]) for each in self.campaign.effects):
            if name in (x, y) and trend == "flat":
                caption += f" No clear effect of {name}: any change along it may be noise."
        if heat is None or None in heat.cells.values():
            caption += " Blank is ruled out, an untried level, or likely to be beyond a limit."
        trials = [t for t in self._using(x, y) if self._on_map(t, x) and self._on_map(t, y)]
        axes = self._axis(x, margin=0), self._axis(y, margin=0)
        marks = self._marks(trials, x, y, by_source=False)
        return _chart(self._title("The surrogate's map"), caption, *axes, marks, heat)

    # Axes and trials. An axis is named by its metric or parameter, and None is the trial's number.

    def _title(self, text: str) -> str:
        return f"{text}: {self.metric}" if len(self.campaign.spec.objectives) > 1 else text

    def _scatter(
        self,
        title: str,
        caption: str,
        x: str | None,
        y: str,
        trials: list[Trial],
        lines: Sequence[Series] = (),
    ) -> Markup:
        """Trials over some lines, with rules at the target and limits of each axis's metric."""
        targets, limits = [], []
        for name, goal in self.campaign.spec.metrics.items():
            if name in (x, y):
                targets += _rules([goal.target], upright=name == x)
                limits += _rules([goal.min, goal.max], upright=name == x)
        rules = [Series("target", targets, "rule", "green"), Series("limit", limits, "rule", "red")]
        # A result that lacks a metric has no place on its axis. A failure lies at the edge.
        metrics = {x, y} & self.campaign.spec.metrics.keys()
        placed = [t for t in trials if t["status"] != "ok" or metrics <= t["metrics"].keys()]
        series = [*rules, *lines, *self._marks(placed, x, y)]
        return _chart(title, caption, self._axis(x), self._axis(y), series)

    def _marks(
        self, trials: list[Trial], x: str | None, y: str, by_source: bool = True
    ) -> list[Series]:
        """A mark for each trial, and a ring around the best."""
        groups: dict[str, list[Point]] = {}
        for trial, point in zip(trials, _points(trials, x, y), strict=True):
            label = self.campaign.why_not_best(trial)
            if label not in NOT_BEST:
                label = trial["source"] if by_source else "trials"
            groups.setdefault(label, []).append(point)
        others = [Series(label, groups.pop(label, []), *NOT_BEST[label]) for label in NOT_BEST]
        dots = [Series(k, each, "dot", SOURCE_COLORS.get(k, "ink")) for k, each in groups.items()]
        best = _points((trial for trial in trials if trial is self.best), x, y)
        return [*dots, *others, Series("best", best, "ring", "orange")]

    def _using(self, *names: str) -> list[Trial]:
        """The finished trials in which these parameters are all active."""
        having = (t for t in self.campaign.finished if t["params"].keys() >= {*names})
        return [t for t in having if all(self.space.is_active(n, t["params"]) for n in names)]

    def _on_map(self, trial: Trial, name: str) -> bool:
        """Whether a setting is within today's bounds or levels, as earlier data may not be."""
        parameter = self.space.parameters[name]
        last = len(self._levels(name)) - 1 if self._levels(name) else 1 + 1e-9
        return 0 <= parameter.position(trial["params"][name]) <= last

    def _levels(self, name: str) -> Sequence[Value]:
        """A category's levels. A number has none."""
        parameter = self.space.parameters[name]
        return parameter.levels if isinstance(parameter, Categorical) else ()

    def _axis(self, name: str | None, margin: float = 0.05) -> PlotAxis:
        if name is None:
            return TRIAL_AXIS
        if name not in self.space.parameters:
            return metric_axis(self.campaign, name)
        parameter = self.space.parameters[name]
        label = labelled(name, parameter.unit)
        if levels := self._levels(name):
            tried = [trial["params"][name] for trial in self._using(name)]
            banned = [str(each) for each in [*levels, *tried] if not self.space.allows(name, each)]
            return PlotAxis(label, levels=levels, struck_out=banned)
        low, high = float(parameter.at(0)), float(parameter.at(1))
        log = parameter.log if isinstance(parameter, Range) else 0 < WIDE_LEVELS * low <= high
        if parameter.size:  # half a cell, so that those at the ends are as wide as the rest
            margin = max(margin, 0.5 / max(parameter.size - 1, 1))
        whole = isinstance(parameter.at(0), int) and isinstance(parameter.at(1), int)
        return PlotAxis(label, log=log, include=[low, high], whole=whole, margin=margin)

    # The surrogate's estimates.

    def _centre(self, *names: str) -> Params:
        """The settings to slice through: the best that are allowed, and have these parameters."""
        ranked = (self.space.backfill(trial["params"]) for trial in self.campaign.ranked)
        having = [params for params in ranked if params.keys() >= {*names}]
        return next(filter(self.space.contains, having), having[0] if having else {})

    def _most_important(self) -> list[str]:
        """Up to two of the centre's parameters, for a map. None may switch others on."""
        axes = dict(zip(self.space.parameters, self.space.axes, strict=True))
        centre, ranked = self._centre(), (effect["name"] for effect in self.campaign.effects)
        names = [name for name in ranked if name in centre and not axes[name].switch]
        # The one with more levels goes upright, where their names have room.
        return sorted(names[:2], key=lambda name: len(self._levels(name)))

    def _estimate_along(self, parameter: Parameter) -> list[Series]:
        """The line of estimates along one parameter, in its band of doubt, if there is one."""
        campaign, name = self.campaign, parameter.name
        results = sum(name in trial["params"] for trial in campaign.ok)
        if results < RESULTS_FOR_A_CURVE or all(e["name"] != name for e in campaign.effects):
            return []
        centre, surrogate = self._centre(name), campaign.surrogate(self.metric)
        along = [(x, self._moved(centre, {name: x})) for x in parameter.spread(COLUMNS)]
        # The line is broken wherever settings are ruled out.
        runs = groupby(along, key=lambda point: point[1] is None)
        stretches = [[(x, p) for x, p in run if p] for is_gap, run in runs if not is_gap]

        def point(x: Value, y: float) -> Point:
            return Point(x, campaign.goal.within_reason(y))

        bands, lines, log = [], [], self._axis(self.metric).log
        for stretch in stretches:
            line = [point(x, surrogate.mean(params)) for x, params in stretch]
            lines.append(Series("estimate", [p for p in line if p.y > 0 or not log], color="ink"))
            sparse = [*stretch[: -1 : math.ceil(len(along) / BAND_POINTS)], stretch[-1]]
            doubt = {x: surrogate.predict(params) for x, params in sparse}
            upper = [point(x, mean + SURE * sd) for x, (mean, sd) in doubt.items()]
            lower = [point(x, mean - SURE * sd) for x, (mean, sd) in doubt.items()]
            bands.append(Series("±2 sd", upper + lower[::-1], "band", "grey"))
        return bands + lines

    def _moved(self, centre: Params, changes: Params) -> Params | None:
        """The centre with a change, or None if that is ruled out or switches a parameter on."""
        params = self.campaign.allowed.vary(centre, changes)
        return params if params and params.keys() <= centre.keys() else None

    def _estimate_over(self, x: str, y: str) -> Heat | None:
        """The map's shades, or None if all of it would be blank."""
        campaign, centre = self.campaign, self._centre()
        # Every level has a cell of its own, as it is nothing like its neighbours.
        columns = self._levels(x) or self.space.parameters[x].spread(COLUMNS)
        rows = self._levels(y) or self.space.parameters[y].spread(ROWS)
        tried = {n: [t["params"][n] for t in campaign.ok if n in t["params"]] for n in (x, y)}
        values: dict[Any, float | None] = {}
        for across, up in product(columns, rows):
            place, changes = (_place(across), _place(up)), {x: across, y: up}
            known = all(value in tried[n] for n, value in changes.items() if self._levels(n))
            params = self._moved(centre, changes) if known else None
            values[place] = None
            if params and self.space.contains(params) and self._likely_within_limits(params):
                values[place] = campaign.surrogate(self.metric).mean(params)
        shown = {place: value for place, value in values.items() if value is not None}
        return _shaded(campaign, shown, values) if shown else None

    def _likely_within_limits(self, params: Params) -> bool:
        return all(goal.allows(model.mean(params)) for goal, model in self._limited)

    @cached_property
    def _limited(self) -> list[tuple[Goal, Surrogate]]:
        """Each metric that has a limit and some results, with its model."""
        campaign, goals = self.campaign, self.campaign.spec.metrics.items()
        return [(g, campaign.surrogate(n)) for n, g in goals if g.has_limit and campaign.having(n)]


def _shaded(campaign: Campaign, values: dict[Any, float], grid: Iterable[Any]) -> Heat:
    """Estimates as shades, the best deepest. The rest of the grid is blank."""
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


def tokens_chart(usages: list[dict[str, Any]]) -> Markup:
    """The tokens of each model call."""
    calls = [(call, usage) for call, usage in enumerate(usages, 1) if usage["input_tokens"]]
    mark: Mark = "line" if len(calls) > MANY_CALLS else "dot"
    series = [
        Series("prompt", [Point(n, usage["input_tokens"]) for n, usage in calls], mark, "purple"),
        Series("reply", [Point(n, usage["output_tokens"]) for n, usage in calls], mark, "green"),
    ]
    estimated = any(usage["estimated"] for usage in usages)
    caption = "Estimated where the server gave no count." if estimated else "As the server counted."
    axes = PlotAxis("model call", whole=True), PlotAxis("tokens", include=[0], whole=True)
    return _chart("Tokens per call", caption, *axes, series)


def metric_axis(campaign: BaseCampaign, metric: str) -> PlotAxis:
    """An axis that says which end is better, and is logarithmic for a loss of a wide range."""
    goal = campaign.spec.metrics[metric]
    values = campaign.values(metric) or [0]
    lower = goal.sign < 0
    log = lower and 0 < WIDE_RESULTS * min(values) < max(values)
    better = f"{'lower' if lower else 'higher'} is better" if goal.direction else ""
    label = labelled(metric, ", ".join(filter(None, (goal.unit, better))))
    return PlotAxis(label, log=log, missing=1 if lower else 0)  # a failure lies at the bad end


def staircase(gains: list[Point], last_trial: int) -> list[Point]:
    """A line that holds each gain's height until the next gain, and then to the last trial."""
    steps = pairwise([*gains, Point(last_trial, None)])
    return [Point(x, gain.y) for gain, following in steps for x in (gain.x, following.x)]


def _points(trials: Iterable[Trial], x: str | None, y: str) -> list[Point]:
    """Where trials lie, with their settings to show under the pointer."""
    points = []
    for trial in trials:
        values = {k: _place(v) for k, v in trial["params"].items()} | trial["metrics"]
        across = trial["trial"] if x is None else values.get(x)
        points.append(Point(across, values.get(y), shorten(describe(trial), 160)))
    return points


def _place(setting: Value) -> Value:
    """A level that is None or a list goes by its text."""
    return str(setting) if setting is None or isinstance(setting, list) else setting


def _rules(values: list[float | None], upright: bool) -> list[Point]:
    return [Point(v, None) if upright else Point(None, v) for v in values if v is not None]


def _chart(
    title: str,
    caption: str,
    x: PlotAxis,
    y: PlotAxis,
    series: list[Series],
    heat: Heat | None = None,
) -> Markup:
    return card(title, plot(title, x, y, series, heat), caption)

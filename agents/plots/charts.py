"""A campaign's plots, and the plot of tokens that any thread can have.

Each is a <figure> that needs only plot.css. What the surrogate estimates is a slice through a good
trial. It is drawn once there are enough results, and never at settings that are ruled out.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, product
from typing import Any

from ...tools.search import Categorical, Parameter, Params, Range, Value
from ..campaign.phrases import describe, number, shorten
from ..campaign.state import Trial
from ..campaign.view import BaseCampaign
from ..experiment.view import Campaign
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
    """The plots of one campaign. Each public method but `all` draws one."""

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
        yield from (self.limit(name) for name in limited if campaign.ok and name != self.metric)
        # Where the results are no more than noise, every importance is 0 and a map would mislead.
        if len(campaign.effects) > 1 and any(each["importance"] for each in campaign.effects):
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
        if campaign.baseline and campaign.baseline["status"] == "ok":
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
        return self._scatter(title, caption.lstrip(), name, self.metric, trials, estimate)

    def limit(self, name: str) -> Markup:
        """The main metric against one that has a limit, to show what the limit costs."""
        limits = self.campaign.spec.metrics[name].limits_in_words()
        caption = f"The best trial must have {name} {limits}."
        return self._scatter(f"The limit on {name}", caption, name, self.metric, self.campaign.ok)

    def pareto(self, x: str, y: str) -> Markup:
        """One objective against another, with the trials that no other beats."""
        campaign = self.campaign
        within = filter(campaign.meets_limits, campaign.ok)
        beyond = (trial for trial in campaign.ok if not campaign.meets_limits(trial))
        front = _points(campaign.front, x, y)
        series = [
            Series("", sorted(front) if len(campaign.spec.objectives) == 2 else []),
            Series("other trials", _points(within, x, y), "dot", "grey"),
            Series("beyond a limit", _points(beyond, x, y), *NOT_BEST["beyond a limit"]),
            Series("on the front", front, "dot"),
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
        return _chart("Importance", caption, x, y, [Series("", bars, "bar")])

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
        return _chart("The surrogate's map", caption, *axes, marks, heat)

    # Axes and trials. An axis is named by its metric or parameter, and None is the trial's number.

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
        series = [*rules, *lines, *self._marks(trials, x, y)]
        return _chart(title, caption, self._axis(x), self._axis(y), series)

    def _marks(
        self, trials: list[Trial], x: str | None, y: str, by_source: bool = True
    ) -> list[Series]:
        """A mark for each trial, and a ring around the best."""
        groups: dict[str, list[Point]] = {}
        for trial, point in zip(trials, _points(trials, x, y), strict=True):
            label = self._why_not_best(trial) or (trial["source"] if by_source else "trials")
            groups.setdefault(label, []).append(point)
        others = [Series(label, groups.pop(label, []), *NOT_BEST[label]) for label in NOT_BEST]
        dots = [Series(k, each, "dot", SOURCE_COLORS.get(k, "ink")) for k, each in groups.items()]
        best = _points((trial for trial in trials if trial is self.best), x, y)
        return [*dots, *others, Series("best", best, "ring", "orange")]

    def _why_not_best(self, trial: Trial) -> str:
        if trial["status"] == "ok":
            return "" if self.campaign.meets_limits(trial) else "beyond a limit"
        return "failed" if trial["status"] == "failed" else "stopped early"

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
            banned = [str(each) for each in {*levels, *tried} if not self.space.allows(name, each)]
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
        campaign, space, name = self.campaign, self.space, parameter.name
        results = sum(name in trial["params"] for trial in campaign.ok)
        if not campaign.effects or results < RESULTS_FOR_A_CURVE:
            return []
        centre, surrogate = self._centre(name), campaign.surrogate(self.metric)
        inactive = space.parameters.keys() - centre.keys()

        def slice_at(count: int) -> Iterator[tuple[Value, Params]]:
            """Values that are allowed and switch no other parameter on, with their settings."""
            for x in parameter.spread(count):
                params = centre | {name: x}
                if space.allows(name, x) and not any(space.is_active(n, params) for n in inactive):
                    yield x, params

        def point(x: Value, y: float) -> Point:
            return Point(x, campaign.goal.within_reason(y))

        line = [point(x, surrogate.mean(params)) for x, params in slice_at(COLUMNS)]
        if self._axis(self.metric).log:
            line = [each for each in line if each.y > 0]
        doubt = {x: surrogate.predict(params) for x, params in slice_at(BAND_POINTS)}
        upper = [point(x, mean + SURE * sd) for x, (mean, sd) in doubt.items()]
        lower = [point(x, mean - SURE * sd) for x, (mean, sd) in doubt.items()]
        band = Series("±2 sd", upper + lower[::-1], "band", "grey")
        return [band, Series("estimate", line, color="ink")] if line else []

    def _estimate_over(self, x: str, y: str) -> Heat | None:
        """The map's shades, or None if all of it would be blank."""
        campaign, centre = self.campaign, self._centre()
        # Every level has a cell of its own, as it is nothing like its neighbours.
        columns = self._levels(x) or self.space.parameters[x].spread(COLUMNS)
        rows = self._levels(y) or self.space.parameters[y].spread(ROWS)
        tried = {n: {t["params"].get(n) for t in campaign.ok} for n in (x, y) if self._levels(n)}
        values = {}
        for place in product(columns, rows):
            params = centre | {x: place[0], y: place[1]}
            known = all(params[name] in levels for name, levels in tried.items())
            if known and self.space.contains(params) and self._likely_within_limits(params):
                values[place] = campaign.surrogate(self.metric).mean(params)
        return _shaded(campaign, values, product(columns, rows)) if values else None

    def _likely_within_limits(self, params: Params) -> bool:
        goals, surrogate = self.campaign.spec.metrics.items(), self.campaign.surrogate
        return all(g.allows(surrogate(name).mean(params)) for name, g in goals if g.has_limit)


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
    values = [trial["metrics"][metric] for trial in campaign.ok] or [0]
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
        values = trial["params"] | trial["metrics"]
        across = trial["trial"] if x is None else values.get(x)
        points.append(Point(across, values.get(y), shorten(describe(trial), 160)))
    return points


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

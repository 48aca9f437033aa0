"""A campaign's plots, and the plot of tokens that any thread can have."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations, pairwise
from typing import Any

from ....tools.search import Categorical, Parameter, Range
from ...campaign.phrases import describe, shorten
from ...campaign.state import Trial
from ...experiment.view import Campaign
from ...experiment.wording.conclusion import recommended
from . import estimates
from .markup import Markup
from .plot import Color, Heat, Mark, Point, Series, plot
from .scale import PlotAxis
from .widgets import card, heading_with_unit

SOURCE_COLORS: dict[str, Color] = {
    "imported": "green",
    "initial": "grey",
    "surrogate": "blue",
    "model": "purple",
    "person": "orange",
}
# How trials that cannot be the best are drawn, whoever proposed them.
ALSO_RAN: dict[str, tuple[Mark, Color]] = {
    "beyond a limit": ("hollow", "red"),
    "stopped early": ("hollow", "grey"),
    "failed": ("cross", "red"),
}
MOST_METRICS = 4  # that are plotted against each other
MOST_CURVES = 40
WIDE_RESULTS = 1000  # a ratio of largest to smallest that calls for a log scale
WIDE_LEVELS = 100  # the same, for a parameter's ordered levels
MANY_CALLS = 50  # are drawn as a line, and fewer as dots

Place = Callable[[Trial], tuple[Any, Any]]  # where a trial lies in a plot


class Charts:
    """The plots of one campaign. Each method but `all` draws one."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign, self.space, self.metric = campaign, campaign.spec.space, campaign.metric
        self.best = recommended(campaign)
        self.result_axis = self._metric_axis(self.metric)

    def all(self) -> Iterator[Markup]:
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
            if pair := estimates.parameters_to_map(campaign):
                yield self.surrogate_map(*pair)
            yield self.importance()
        for parameter in self.space.parameters.values():
            if trials := self._using(parameter):
                yield self.against(parameter, trials)

    def progress(self) -> Markup:
        campaign = self.campaign
        leaders: list[Trial] = []
        for trial in filter(campaign.meets_limits, campaign.ok):
            if not leaders or campaign.score(trial) > campaign.score(leaders[-1]):
                leaders.append(trial)
        stairs: list[Point] = []
        for leader, successor in pairwise([*leaders, campaign.finished[-1]]):
            stairs += [Point(each["trial"], self._result(leader)) for each in (leader, successor)]
        series = self._levels(self.metric)
        if campaign.baseline and campaign.baseline["status"] == "ok":
            baseline = Point(None, self._result(campaign.baseline))
            series.append(Series("baseline", [baseline], "rule", "grey"))
        series.append(Series("best so far", stairs, color="ink"))
        series += self._trials(campaign.finished, lambda t: (t["trial"], self._result(t)))
        caption = "Every result, coloured by who proposed it."
        return _chart(
            "Best so far", caption, PlotAxis("trial", whole=True), self.result_axis, series
        )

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
        axis = PlotAxis("report", whole=True)
        return _chart("As the trials ran", caption, axis, self.result_axis, series)

    def against(self, parameter: Parameter, trials: list[Trial]) -> Markup:
        """The main metric against one parameter."""
        name = parameter.name
        title = f"{self.metric} against {name}"
        captions = [f"Only where {parameter.when}."] if parameter.when else []
        series = self._levels(self.metric)
        dots = self._trials(trials, lambda trial: (trial["params"][name], self._result(trial)))
        if isinstance(parameter, Categorical):  # names need the room of the upright axis
            turned = [_turned(each) for each in series + dots]
            return _chart(
                title, " ".join(captions), self.result_axis, self._axis(parameter), turned
            )
        line, band = estimates.curve(self.campaign, parameter, positive=self.result_axis.log)
        if line and len(self.space.parameters) > 1:
            best = "best such" if parameter.when else "best"
            captions.append(f"The line holds the other settings at the {best} trial's.")
        series += [Series("±2 sd", band, "band", "grey"), Series("estimate", line, color="ink")]
        axis = self._axis(parameter)
        return _chart(title, " ".join(captions), axis, self.result_axis, series + dots)

    def importance(self) -> Markup:
        shares = {effect["name"]: effect["importance"] for effect in self.campaign.effects}
        bars = [Point(100 * share, name, f"{share:.0%}") for name, share in shares.items()]
        x = PlotAxis("share of the variation (%)", include=[0, 100], margin=0)
        y = PlotAxis("parameter", levels=[bar.y for bar in reversed(bars)])
        caption = f"How much each parameter moves {self.metric}, as the surrogate estimates."
        return _chart("Importance", caption, x, y, [Series("", bars, "bar")])

    def surrogate_map(self, x: Parameter, y: Parameter) -> Markup:
        heat = estimates.heat(self.campaign, x, y)
        trials = [trial for trial in self._using(x, y) if _on_map(trial, x) and _on_map(trial, y)]
        series = self._trials(
            trials, lambda t: (t["params"][x.name], t["params"][y.name]), by_source=False
        )
        held = ", with the rest at the best trial's" if len(self.space.parameters) > 2 else ""
        caption = f"Estimated {self.metric}{held}."
        for effect in self.campaign.effects:
            if effect["name"] in (x.name, y.name) and effect["trend"] == "flat":
                caption += (
                    f" No clear effect of {effect['name']}: any change along it may be noise."
                )
        if heat is None or None in heat.cells.values():
            caption += " Blank is ruled out, an untried level, or likely to be beyond a limit."
        axes = self._axis(x, margin=0), self._axis(y, margin=0)
        return _chart("The surrogate's map", caption, *axes, series, heat)

    def pareto(self, x: str, y: str) -> Markup:
        def points(trials: Iterable[Trial]) -> list[Point]:
            return [Point(t["metrics"][x], t["metrics"][y], _note(t)) for t in trials]

        campaign = self.campaign
        front = points(campaign.front)
        beyond = points(trial for trial in campaign.ok if not campaign.meets_limits(trial))
        series = [
            Series(
                "other trials", points(filter(campaign.meets_limits, campaign.ok)), "dot", "grey"
            ),
            Series("beyond a limit", beyond, *ALSO_RAN["beyond a limit"]),
            Series("on the front", front, "dot"),
        ]
        if len(campaign.spec.objectives) == 2:
            series.insert(0, Series("", sorted(front)))
        caption = "No other trial beats these in every metric."
        return _chart("Pareto front", caption, self._metric_axis(x), self._metric_axis(y), series)

    def limit(self, name: str) -> Markup:
        """The main metric against one that has a limit, to show what the limit costs."""
        series = [_turned(each) for each in self._levels(name)]
        series += self._trials(self.campaign.ok, lambda t: (t["metrics"][name], self._result(t)))
        limits = self.campaign.spec.metrics[name].limits_in_words()
        caption = f"The best trial must have {name} {limits}."
        title = f"The limit on {name}"
        return _chart(title, caption, self._metric_axis(name), self.result_axis, series)

    def _trials(self, trials: list[Trial], place: Place, by_source: bool = True) -> list[Series]:
        """A mark for each trial, and a ring around the best."""
        groups: dict[str, list[Point]] = {}
        best = []
        for trial in trials:
            point = Point(*place(trial), _note(trial))
            label = self._why_not_best(trial) or (trial["source"] if by_source else "trials")
            groups.setdefault(label, []).append(point)
            if trial is self.best:
                best.append(point)
        others = [Series(label, groups.pop(label, []), *ALSO_RAN[label]) for label in ALSO_RAN]
        dots = [Series(k, each, "dot", SOURCE_COLORS.get(k, "ink")) for k, each in groups.items()]
        return [*dots, *others, Series("best", best, "ring", "orange")]

    def _why_not_best(self, trial: Trial) -> str:
        if trial["status"] == "ok":
            return "" if self.campaign.meets_limits(trial) else "beyond a limit"
        return "failed" if trial["status"] == "failed" else "stopped early"

    def _levels(self, metric: str) -> list[Series]:
        """Horizontal lines at a metric's target and limits."""
        goal = self.campaign.spec.metrics[metric]
        target = [] if goal.target is None else [Point(None, goal.target)]
        limits = [Point(None, limit) for limit in (goal.min, goal.max) if limit is not None]
        return [Series("target", target, "rule", "green"), Series("limit", limits, "rule", "red")]

    def _using(self, *parameters: Parameter) -> list[Trial]:
        """The finished trials in which these parameters are all active."""
        return [
            trial
            for trial in self.campaign.finished
            if all(
                each.name in trial["params"] and self.space.is_active(each.name, trial["params"])
                for each in parameters
            )
        ]

    def _result(self, trial: Trial) -> float | None:
        return trial["metrics"].get(self.metric)

    def _metric_axis(self, metric: str) -> PlotAxis:
        goal = self.campaign.spec.metrics[metric]
        values = [trial["metrics"][metric] for trial in self.campaign.ok] or [0]
        lower = goal.sign < 0
        log = lower and 0 < WIDE_RESULTS * min(values) < max(values)
        better = f"{'lower' if lower else 'higher'} is better" if goal.direction else ""
        label = heading_with_unit(metric, ", ".join(filter(None, (goal.unit, better))))
        return PlotAxis(label, log=log, missing=1 if lower else 0)  # a failure lies at the bad end

    def _axis(self, parameter: Parameter, margin: float = 0.05) -> PlotAxis:
        label = heading_with_unit(parameter.name, parameter.unit)
        if isinstance(parameter, Categorical):
            name, trials = parameter.name, self.campaign.finished
            levels = {
                *parameter.levels,
                *(t["params"][name] for t in trials if name in t["params"]),
            }
            banned = [each for each in levels if not self.space.allows(name, each)]
            return PlotAxis(label, levels=parameter.levels, struck_out=list(map(str, banned)))
        low, high = float(parameter.at(0)), float(parameter.at(1))
        log = parameter.log if isinstance(parameter, Range) else 0 < WIDE_LEVELS * low <= high
        if parameter.size:  # half a cell, so that those at the ends are as wide as the rest
            margin = max(margin, 0.5 / max(parameter.size - 1, 1))
        whole = isinstance(parameter.at(0), int) and isinstance(parameter.at(1), int)
        return PlotAxis(label, log=log, include=[low, high], whole=whole, margin=margin)


def tokens_chart(usages: list[dict[str, Any]]) -> Markup:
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


def _chart(
    title: str,
    caption: str,
    x: PlotAxis,
    y: PlotAxis,
    series: list[Series],
    heat: Heat | None = None,
) -> Markup:
    height = min(max(250, 60 + 16 * len(y.levels)), 700)  # a line of text for each level
    return card(title, plot(title, x, y, series, heat, height=height), caption=caption)


def _turned(series: Series) -> Series:
    """With x and y swapped."""
    return replace(series, points=[Point(y, x, note) for x, y, note in series.points])


def _on_map(trial: Trial, parameter: Parameter) -> bool:
    """Earlier data may lie beyond today's bounds or levels."""
    last = len(parameter.levels) - 1 if isinstance(parameter, Categorical) else 1 + 1e-9
    return 0 <= parameter.position(trial["params"][parameter.name]) <= last


def _note(trial: Trial) -> str:
    return shorten(describe(trial), 160)

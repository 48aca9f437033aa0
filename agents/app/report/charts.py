"""A campaign's plots, and the plot of tokens that any thread can have."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, pairwise, product
from typing import Any

from ....tools.search import Categorical, Params, Range, Surrogate
from ....tools.search.parameters import Parameter
from ...experiment import Campaign
from ...experiment.state import Trial
from ...experiment.wording.conclusion import describe
from ...experiment.wording.phrases import number, shorten
from .markup import Markup
from .plot import Color, Heat, Mark, Point, Series, plot
from .scale import Axis
from .widgets import card

SOURCE_COLORS: dict[str, Color] = {
    "imported": "green",
    "initial": "grey",
    "surrogate": "blue",
    "model": "purple",
    "person": "orange",
}
GRID = (56, 40)
MOST_METRICS = 4  # that are plotted against each other
WIDE = 1000  # a ratio of largest to smallest that calls for a log scale

Place = Callable[[Trial], tuple[Any, Any]]


class Charts:
    def __init__(self, campaign: Campaign) -> None:
        self.campaign, self.space, self.metric = campaign, campaign.spec.space, campaign.metric
        self.result_axis = self._metric_axis(self.metric)
        self.best = campaign.winner or campaign.best
        self.surrogate = None
        if campaign.estimates:
            goal = campaign.spec.metrics[self.metric]
            self.surrogate = Surrogate(self.space, campaign.observations, self.metric, goal)

    def all(self) -> Iterator[Markup]:
        if not self.campaign.finished:
            return
        yield self.progress()
        if self.campaign.front:
            metrics = list(self.campaign.spec.metrics)[:MOST_METRICS]
            yield from (self.pareto(*pair) for pair in combinations(metrics, 2))
        effects = self.campaign.estimates["parameters"] if self.campaign.estimates else []
        if len(effects) > 1:
            main = [self.space.parameters[effect["name"]] for effect in effects[:2]]
            main.sort(key=lambda each: len(_axis(each).levels))  # names need the upright axis
            yield self.surrogate_map(*main)
            yield self.importance(effects)
        yield from map(self.against, self.space.parameters.values())

    def progress(self) -> Markup:
        leaders: list[Trial] = []
        for trial in self.campaign.ok:
            if not leaders or self.campaign.score(trial) > self.campaign.score(leaders[-1]):
                leaders.append(trial)
        stairs: list[Point] = []
        for leader, successor in pairwise([*leaders, self.campaign.finished[-1]]):
            stairs += [Point(each["trial"], self._result(leader)) for each in (leader, successor)]
        series = [Series("best so far", stairs, color="ink")]
        series += self._trials(lambda trial: (trial["trial"], self._result(trial)))
        caption = "Every result, coloured by who proposed it."
        return _chart("Best so far", caption, Axis("trial", whole=True), self.result_axis, series)

    def against(self, parameter: Parameter) -> Markup:
        name, curve = parameter.name, []
        if self.surrogate and not isinstance(parameter, Categorical):
            curve = [Point(x, self._estimate({name: x})[1]) for x in parameter.spread(GRID[0])]
            curve = [point for point in curve if point.y > 0 or not self.result_axis.log]
        series = [Series("estimate", curve, color="ink")]
        series += self._trials(lambda trial: (trial["params"][name], self._result(trial)))
        held = curve and len(self.space.parameters) > 1
        caption = "The line holds the other settings at the best trial's." if held else ""
        title = f"{self.metric} against {name}"
        if isinstance(parameter, Categorical):  # names need the room of the upright axis
            turned = [replace(s, points=[Point(y, x, n) for x, y, n in s.points]) for s in series]
            return _chart(title, caption, self.result_axis, _axis(parameter), turned)
        return _chart(title, caption, _axis(parameter), self.result_axis, series)

    def importance(self, effects: list[dict[str, Any]]) -> Markup:
        bars = [Point(100 * e["importance"], e["name"], f"{e['importance']:.0%}") for e in effects]
        x = Axis("share of the variation (%)", include=[0, 100], margin=0)
        y = Axis("parameter", levels=[bar.y for bar in reversed(bars)])
        caption = f"How much each parameter moves {self.metric}."
        return _chart("Importance", caption, x, y, [Series("", bars, "bar")])

    def surrogate_map(self, x: Parameter, y: Parameter) -> Markup:
        assert self.best
        estimates = {}
        for place in product(x.spread(GRID[0]), y.spread(GRID[1])):
            params = dict(zip((x.name, y.name), place, strict=True))
            if self.space.contains(self.best["params"] | params):
                estimates[place] = self._estimate(params)
        heat = _heat(estimates) if estimates else None

        def place_of(trial: Trial) -> tuple[Any, Any]:
            return trial["params"][x.name], trial["params"][y.name]

        series = self._trials(place_of, self._within(x, y), on_map=True)
        held = ", with the rest at the best trial's" if len(self.space.parameters) > 2 else ""
        caption = f"Estimated {self.metric}{held}."
        return _chart("The surrogate's map", caption, _axis(x, 0), _axis(y, 0), series, heat)

    def pareto(self, x: str, y: str) -> Markup:
        def points(trials: list[Trial]) -> list[Point]:
            return [Point(t["metrics"][x], t["metrics"][y], _note(t)) for t in trials]

        series = [
            Series("all trials", points(self.campaign.ok), "dot", "grey"),
            Series("on the front", points(self.campaign.front), "dot"),
        ]
        if len(self.campaign.spec.metrics) == 2:
            series.insert(0, Series("", sorted(series[1].points)))
        caption = "No other trial beats these in every metric."
        return _chart("Pareto front", caption, self._metric_axis(x), self._metric_axis(y), series)

    def _trials(
        self, place: Place, trials: list[Trial] | None = None, on_map: bool = False
    ) -> list[Series]:
        groups: dict[str, list[Point]] = {}
        for trial in self.campaign.finished if trials is None else trials:
            point = Point(*place(trial), _note(trial))
            kind = "trials" if on_map else trial["source"]
            groups.setdefault(kind if trial["status"] == "ok" else "failed", []).append(point)
            if trial is self.campaign.best:
                groups["best"] = [point]
        failed, best = groups.pop("failed", []), groups.pop("best", [])
        dots = [Series(k, each, "dot", SOURCE_COLORS.get(k, "ink")) for k, each in groups.items()]
        marks = [Series("failed", failed, "cross", "red"), Series("best", best, "ring", "orange")]
        return dots + marks

    def _within(self, *parameters: Parameter) -> list[Trial]:
        """Earlier data may lie beyond today's bounds, and so off the map."""
        trials = self.campaign.finished
        for each in parameters:
            last = len(each.levels) - 1 if isinstance(each, Categorical) else 1 + 1e-9
            trials = [t for t in trials if 0 <= each.position(t["params"][each.name]) <= last]
        return trials

    def _estimate(self, params: Params) -> tuple[float, float]:
        """The surrogate's score and value near the best trial, without the costly uncertainty."""
        assert self.surrogate and self.best
        model = self.surrogate.model
        score = model.process.mean(self.space.encode(self.best["params"] | params))
        return score, self.campaign.sign * model.warp.result(score)

    def _result(self, trial: Trial) -> float | None:
        return trial["metrics"].get(self.metric)

    def _metric_axis(self, metric: str) -> Axis:
        values = [trial["metrics"][metric] for trial in self.campaign.ok] or [0]
        lower = self.campaign.spec.metrics[metric] == "minimize"
        log = lower and 0 < WIDE * min(values) < max(values)
        label = f"{metric} ({'lower' if lower else 'higher'} is better)"
        return Axis(label, log=log, missing=1 if lower else 0)  # a failure lies at the bad end


def tokens_chart(usages: list[dict[str, Any]]) -> Markup:
    calls = [(call, usage) for call, usage in enumerate(usages, 1) if usage["input_tokens"]]
    mark: Mark = "line" if len(calls) > 50 else "dot"
    series = [
        Series("prompt", [Point(n, usage["input_tokens"]) for n, usage in calls], mark, "purple"),
        Series("reply", [Point(n, usage["output_tokens"]) for n, usage in calls], mark, "green"),
    ]
    estimated = any(usage["estimated"] for usage in usages)
    caption = "Estimated where the server gave no count." if estimated else "As the server counted."
    axes = Axis("model call", whole=True), Axis("tokens", include=[0], whole=True)
    return _chart("Tokens per call", caption, *axes, series)


def _chart(
    title: str, caption: str, x: Axis, y: Axis, series: list[Series], heat: Heat | None = None
) -> Markup:
    height = min(max(250, 60 + 16 * len(y.levels)), 700)
    return card(title, plot(title, x, y, series, heat, height=height), caption=caption)


def _axis(parameter: Parameter, margin: float = 0.05) -> Axis:
    label = f"{parameter.name} ({parameter.unit})" if parameter.unit else parameter.name
    if isinstance(parameter, Categorical):
        return Axis(label, levels=parameter.levels)
    low, high = float(parameter.at(0)), float(parameter.at(1))
    log = parameter.log if isinstance(parameter, Range) else 0 < 100 * low <= high
    if parameter.size:  # half a cell, so that those at the ends are as wide as the rest
        margin = max(margin, 0.5 / max(parameter.size - 1, 1))
    whole = isinstance(parameter.at(0), int) and isinstance(parameter.at(1), int)
    return Axis(label, log=log, include=[low, high], whole=whole, margin=margin)


def _heat(estimates: dict[Any, tuple[float, float]]) -> Heat:
    (lowest, worst), (highest, best) = min(estimates.values()), max(estimates.values())
    span = highest - lowest or 1.0
    cells = {place: (score - lowest) / span for place, (score, _) in estimates.items()}
    return Heat(cells, *(number(value, abs(best - worst), digits=3) for value in (worst, best)))


def _note(trial: Trial) -> str:
    return shorten(describe(trial), 160)

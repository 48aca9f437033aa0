"""The plots of a campaign's trials. Each is a <figure> that needs only plot.css."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

from ...tools.search import Parameter, Range
from ..campaign.phrases import describe, shorten
from ..campaign.state import Trial
from ..campaign.view import BaseCampaign
from ..code.state import CodeTrial
from ..code.view import CodeCampaign
from ..experiment.view import BALANCED, Campaign
from ..experiment.wording.conclusion import recommended
from .markup import Markup, labelled
from .plot import Color, Mark, PlotAxis, Point, Series, chart
from .slices import levels_of, line_along, map_over, most_important, place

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
WIDE_GAINS = 30  # a ratio of kept scores that would hide the later gains on a linear scale


def plots_of(campaign: BaseCampaign) -> list[Markup]:
    """Every plot that has something to show, for either kind of campaign."""
    if isinstance(campaign, CodeCampaign):
        return [score_chart(campaign)] if campaign.kept else []
    assert isinstance(campaign, Campaign)
    return list(Charts(campaign).all()) if campaign.finished else []


class Charts:
    """The plots of a search. Each public method but `all` and `effects` draws one."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign, self.space, self.metric = campaign, campaign.spec.space, campaign.metric
        self.best = recommended(campaign)

    def all(self) -> Iterator[Markup]:
        campaign, spec = self.campaign, self.campaign.spec
        yield self.progress()
        if any("curve" in trial for trial in campaign.finished):
            yield self.curves()
        if campaign.front:
            pairs = combinations(spec.objectives[:MOST_METRICS], 2)
            yield from (self.pareto(*pair) for pair in pairs)
        for name, goal in spec.metrics.items():
            if goal.has_limit and name != self.metric and campaign.having(self.metric, name):
                yield self.limit(name)
        for name in spec.objectives[:MOST_METRICS]:
            if campaign.having(name) or name == self.metric:
                yield from Charts(campaign.led_by(name)).effects()

    def effects(self) -> Iterator[Markup]:
        """The plots that show what moves the main metric."""
        effects = self.campaign.effects
        # Where the results are no more than noise, every importance is 0 and a map would mislead.
        if len(effects) > 1 and any(each["importance"] for each in effects):
            if len(pair := most_important(self.campaign)) == 2:
                yield self.surrogate_map(*pair)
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
        return chart("As the trials ran", caption, x, y, series)

    def against(self, name: str) -> Markup:
        """The main metric against one parameter."""
        parameter, trials = self.space.parameters[name], self._using(name)
        title = f"{self.metric} against {name}"
        caption = f"Only where {parameter.when}." if parameter.when else ""
        if levels_of(parameter):  # names need the room of the upright axis
            return self._scatter(title, caption, self.metric, name, trials)
        estimate = line_along(self.campaign, name, self._axis(self.metric).log)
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
        return chart("Pareto front", caption, self._axis(x), self._axis(y), series)

    def importance(self) -> Markup:
        """A bar for each parameter's share of the variation."""
        shares = {effect["name"]: effect["importance"] for effect in self.campaign.effects}
        bars = [Point(100 * share, name, f"{share:.0%}") for name, share in shares.items()]
        x = PlotAxis("share of the variation (%)", include=[0, 100], margin=0)
        y = PlotAxis("parameter", levels=[bar.y for bar in reversed(bars)])
        caption = f"How much each parameter moves {self.metric}, as the surrogate estimates."
        return chart(self._title("Importance"), caption, x, y, [Series("", bars, "bar")])

    def surrogate_map(self, across: Parameter, up: Parameter) -> Markup:
        """The main metric's estimate over two parameters, beneath the trials."""
        x, y, heat = across.name, up.name, map_over(self.campaign, across, up)
        held = ", with the rest at the best trial's" if len(self.space.parameters) > 2 else ""
        caption = f"Estimated {self.metric}{held}."
        for name in (each["name"] for each in self.campaign.effects if each["trend"] == "flat"):
            if name in (x, y):
                caption += f" No clear effect of {name}: any change along it may be noise."
        if heat is None or None in heat.cells.values():
            caption += " Blank is ruled out, an untried level, or likely to be beyond a limit."
        trials = [t for t in self._using(x, y) if _on_map(t, across) and _on_map(t, up)]
        axes = self._axis(x, margin=0), self._axis(y, margin=0)
        marks = self._marks(trials, x, y, by_source=False)
        return chart(self._title("The surrogate's map"), caption, *axes, marks, heat)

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
        return chart(title, caption, self._axis(x), self._axis(y), series)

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

    def _axis(self, name: str | None, margin: float = 0.05) -> PlotAxis:
        if name is None:
            return TRIAL_AXIS
        if name not in self.space.parameters:
            return metric_axis(self.campaign, name)
        parameter = self.space.parameters[name]
        label = labelled(name, parameter.unit)
        if levels := levels_of(parameter):
            tried = [trial["params"][name] for trial in self._using(name)]
            banned = [str(each) for each in [*levels, *tried] if not self.space.allows(name, each)]
            return PlotAxis(label, levels=levels, struck_out=banned)
        low, high = float(parameter.at(0)), float(parameter.at(1))
        log = parameter.log if isinstance(parameter, Range) else 0 < WIDE_LEVELS * low <= high
        if parameter.size:  # half a cell, so that those at the ends are as wide as the rest
            margin = max(margin, 0.5 / max(parameter.size - 1, 1))
        whole = isinstance(parameter.at(0), int) and isinstance(parameter.at(1), int)
        return PlotAxis(label, log=log, include=[low, high], whole=whole, margin=margin)


def score_chart(campaign: CodeCampaign) -> Markup:
    """Each version's score, and the kept score from one gain to the next."""
    name, kept = campaign.metric, campaign.kept

    def point(trial: CodeTrial, value: float | None) -> Point:
        return Point(trial["trial"], value, f"trial {trial['trial']}: {trial['idea']}")

    def kept_line(sds: int) -> list[Point]:
        """The kept score, or so many standard deviations beside it."""
        gains = [Point(t["trial"], t["metrics"][name] + sds * campaign.noise_of(t)) for t in kept]
        return staircase(gains, len(campaign.versions))

    series = [Series("best so far", kept_line(0))]
    if campaign.is_noisy:
        series += [Series("± noise", kept_line(side), color="grey") for side in (1, -1)]
    discarded = [t for t in campaign.versions if t["verdict"] == "discarded" and t["metrics"]]
    holdouts = [point(t, t["holdout"][name]) for t in kept if t.get("holdout")]
    failed = [t for t in campaign.versions if t["status"] == "failed"]
    series += [
        Series("discarded", [point(t, t["metrics"][name]) for t in discarded], "dot", "grey"),
        Series("kept", [point(t, t["metrics"][name]) for t in kept], "dot", "green"),
        Series("holdout", holdouts, "ring", "purple"),
        Series("failed", [point(t, None) for t in failed], "cross", "red"),
    ]
    scores = [trial["metrics"][name] for trial in kept]
    axis = replace(metric_axis(campaign, name), log=max(scores) > WIDE_GAINS * min(scores))
    noise = "Noise is one standard deviation of a single run."
    caption = noise if campaign.is_noisy else "No noise was seen."
    return chart(f"{name} by trial", caption, TRIAL_AXIS, axis, series)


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
        values = {k: place(v) for k, v in trial["params"].items()} | trial["metrics"]
        across = trial["trial"] if x is None else values.get(x)
        points.append(Point(across, values.get(y), shorten(describe(trial), 160)))
    return points


def _on_map(trial: Trial, parameter: Parameter) -> bool:
    """Whether a setting is within today's bounds or levels, as earlier data may not be."""
    last = len(levels) - 1 if (levels := levels_of(parameter)) else 1 + 1e-9
    return 0 <= parameter.position(trial["params"][parameter.name]) <= last


def _rules(values: list[float | None], upright: bool) -> list[Point]:
    return [Point(v, None) if upright else Point(None, v) for v in values if v is not None]

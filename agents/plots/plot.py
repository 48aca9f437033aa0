"""Small SVG plots, for a page or as a file of their own."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple
from unicodedata import east_asian_width

from .markup import Markup, asset, card, tag

LETTER = 6.6  # about how wide a character is
LINE = 14  # how high a line of text is
SHADES = 12
DOT, SMALL_DOT = 3.8, 2.2  # radii
CROWD = 200  # dots are drawn smaller from this many on
MOST_TICKS = 6
MAX_EXPONENT = 307  # of ten, within which floats neither overflow nor lose digits

# A bar runs from the left edge. A rule runs right across the plot, along the axis on which
# its point is None. A band fills an outline, and is cut off at the axes, which it does not stretch.
Mark = Literal["line", "dot", "hollow", "ring", "cross", "bar", "rule", "band"]
Color = Literal["blue", "orange", "green", "purple", "red", "grey", "ink"]


class Point(NamedTuple):
    """A place in a plot, in the units or levels of its axes."""

    x: Any
    y: Any  # either may be None, which puts the point on the edge
    note: str = ""  # shown under the pointer, or beside a bar


@dataclass(frozen=True)
class Series:
    """Points that are drawn alike, and share a key in the legend."""

    label: str  # for the legend; an empty one is left out
    points: Sequence[Point]
    mark: Mark = "line"
    color: Color = "blue"


@dataclass(frozen=True)
class Heat:
    """A shaded grid beneath the series. A cell's shade runs from 0 to 1; None leaves it blank."""

    cells: dict[tuple[Any, Any], float | None]
    palest: str  # the legend's text at each end of the shades
    deepest: str


@dataclass(frozen=True)
class PlotAxis:
    """How an axis is to be drawn, before its data is known."""

    label: str
    log: bool = False  # ignored unless every value is above 0
    levels: Sequence[Any] = ()  # categories, evenly spaced
    struck_out: Sequence[str] = ()  # levels that are no longer allowed
    include: Sequence[float] = ()  # values to show whatever the data, such as 0
    whole: bool = False  # no ticks between whole numbers
    margin: float = 0.05  # of the range, left free at each end
    missing: float = 0.0  # where a value of None lies, from 0 at the start to 1 at the end


def chart(
    title: str,
    caption: str,
    x: PlotAxis,
    y: PlotAxis,
    series: list[Series],
    heat: Heat | None = None,
) -> Markup:
    """A plot on a card, under its title and caption."""
    return card(title, plot(title, x, y, series, heat), caption)


def plot(
    title: str,
    x: PlotAxis,
    y: PlotAxis,
    series: Sequence[Series],
    heat: Heat | None = None,
    *,
    width: int = 400,
    height: int = 250,  # at least: each level of `y` gets a line of its own
    standalone: bool = False,
) -> Markup:
    """An <svg>. A standalone one carries its own style; a page must include plot.css."""
    points = [point[:2] for each in series if each.mark != "band" for point in each.points]
    points += heat.cells if heat else ()
    across, up = Scale(x, (p[0] for p in points)), Scale(y, (p[1] for p in points))
    height = min(max(height, 60 + 16 * len(y.levels)), 700)
    frame = _Frame(across, up, width, height)
    legend, bottom = _legend(series, heat, width, height + 10)
    return tag(
        "svg",
        [tag("title", title), tag("style", asset("plot.css"))] if standalone else None,
        frame.axes(),
        frame.shading(heat) if heat else None,
        (tag("g", frame.marks(s), class_=f"{s.mark} {s.color}") for s in series if s.points),
        legend,
        xmlns="http://www.w3.org/2000/svg" if standalone else None,
        width=width if standalone else None,
        viewBox=f"0 0 {width} {bottom}",
        class_="plot",
        role="img",
        aria_label=title,
    )


def text_width(text: str) -> float:
    widths = (1.9 if east_asian_width(c) in "WF" else 1.6 if c in "mwMW" else 1 for c in text)
    return LETTER * sum(widths)


def fitted(text: str, room: float, **attributes: str | float | None) -> Markup:
    """A <text> that is cut to fit, with the whole of it under the pointer.

    The middle goes, because names often differ only at the end, and a unit stands there.
    """
    most = int(room / LETTER)
    if len(text) <= most and text_width(text) <= room:
        return tag("text", text, **attributes)
    sizes = range(min(most, len(text)), 1, -1)
    cuts = (f"{text[: size - size // 2]}…{text[-(size // 2) :]}" for size in sizes)
    shown = next((cut for cut in cuts if text_width(cut) <= room), "…")
    return tag("text", shown, tag("title", text), **attributes)


class Scale:
    """An axis fitted to its data."""

    def __init__(self, axis: PlotAxis, values: Iterable[Any]) -> None:
        self.axis = axis
        shown = [*axis.include, *(value for value in values if value is not None)]
        names = dict.fromkeys(map(str, [*axis.levels, *shown])) if axis.levels else {}
        self.levels = {name: index for index, name in enumerate(names)}
        self.log = axis.log and not self.levels and min(shown, default=0) > 0
        self.low, self.high = -0.5, len(self.levels) - 0.5
        if not self.levels:
            low, high = self._place(min(shown, default=0)), self._place(max(shown, default=1))
            if math.isclose(low, high, rel_tol=1e-12, abs_tol=1e-300):
                low, high = low - (abs(low) / 10 + 1), high + (abs(high) / 10 + 1)
            margin = (high / 2 - low / 2) * axis.margin * 2  # halves cannot overflow
            self.low = max(low - margin, -sys.float_info.max)
            self.high = min(high + margin, sys.float_info.max)

    def share(self, value: Any) -> float:
        """0 at the start of the axis and 1 at its end."""
        if value is None:
            return self.axis.missing
        return (self._place(value) / 2 - self.low / 2) / (self.high / 2 - self.low / 2)

    def ticks(self) -> list[tuple[Any, str]]:
        """Round values, each with its text."""
        if self.levels:
            return [(name, name) for name in self.levels]
        values = self._log_ticks() if self.log else self._even_ticks(self.low, self.high)
        return [(value, _short(value)) for value in values]

    def _place(self, value: Any) -> float:
        if self.levels:
            return self.levels[str(value)]
        if self.log:
            return math.log10(value) if value > 0 else -math.inf
        return float(value)

    def _log_ticks(self) -> list[float]:
        low, high = max(self.low, -MAX_EXPONENT), min(self.high, MAX_EXPONENT)
        if high - low < 1:
            return self._even_ticks(10**low, 10**high)
        powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / MOST_TICKS))
        digits = (1, 2, 5) if high - low < 2.2 else (1,)
        values = (digit * 10.0**power for power in powers for digit in digits)
        return [value for value in values if low <= math.log10(value) <= high]

    def _even_ticks(self, low: float, high: float) -> list[float]:
        least = max(high / MOST_TICKS - low / MOST_TICKS, 1 if self.axis.whole else 1e-305)
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * digit for digit in (1, 2, 5, 10) if unit * digit >= least)
        return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _short(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < size * 1000:
            return f"{value / size:.14g}{suffix}"
    return f"{value:.14g}".replace("e-0", "e-").replace("e+", "e")


class _Frame:
    """The rectangle that the data is drawn in."""

    def __init__(self, across: Scale, up: Scale, width: int, height: int) -> None:
        self.across, self.up = across, up
        widest = max((text_width(text) for _, text in up.ticks()), default=0)
        self.left, self.right = 30 + min(widest, width / 3), width - 14.0
        self.top, self.bottom = 10.0, height - 42.0

    def x(self, value: Any) -> float:
        return self.left + self.across.share(value) * (self.right - self.left)

    def y(self, value: Any) -> float:
        share = min(max(self.up.share(value), 0), 1)  # a band may reach beyond the axis
        return self.bottom - share * (self.bottom - self.top)

    def axes(self) -> Iterator[Markup]:
        left, right, top, bottom = self.left, self.right, self.top, self.bottom
        ticks = self.up.ticks()  # where their texts would overlap, only every nth is drawn
        for value, text in ticks[:: math.ceil(len(ticks) * LINE / (bottom - top)) or 1]:
            y = self.y(value)
            yield tag("path", d=f"M{left:.1f} {y:.1f}H{right}", class_="grid")
            style = "struck" if value in self.up.axis.struck_out else None
            yield fitted(text, left - 29, x=left - 7, y=y + 4, text_anchor="end", class_=style)
        ticks, longest = self.across.ticks(), 44 if self.across.levels else 120
        needed = min(max((text_width(text) + 8 for _, text in ticks), default=0), longest)
        ticks = ticks[:: math.ceil(len(ticks) * needed / (right - left)) or 1]
        for value, text in ticks:
            x, room = self.x(value), (right - left) / len(ticks) - 4
            yield tag("path", d=f"M{x:.1f} {bottom}v4", class_="axis")
            style = "struck" if value in self.across.axis.struck_out else None
            yield fitted(text, room, x=x, y=bottom + 18, text_anchor="middle", class_=style)
        yield tag("path", d=f"M{left:.1f} {bottom}H{right}", class_="axis")
        under = f"translate({(left + right) / 2:.1f} {bottom + 36})"
        beside = f"translate(13 {(top + bottom) / 2:.1f}) rotate(-90)"
        yield fitted(self.across.axis.label, right - left, transform=under, class_="label")
        yield fitted(self.up.axis.label, bottom, transform=beside, class_="label")

    def marks(self, series: Series) -> Iterator[Markup]:
        places = [(self.x(x), self.y(y), note) for x, y, note in series.points]
        if series.mark in ("line", "band"):
            shape = "polyline" if series.mark == "line" else "polygon"
            yield tag(shape, points=_path((x, y) for x, y, _ in places))
        elif series.mark == "rule":
            yield from map(self._rule, series.points)
        elif series.mark == "bar":
            thickness = min(0.6 * (self.bottom - self.top) / max(len(places), 1), 28.0)
            yield from (self._bar(x, y, thickness, note) for x, y, note in places)
        else:
            size = DOT if len(places) < CROWD else SMALL_DOT
            yield from (_symbol(series.mark, x, y, size, note) for x, y, note in places)

    def _rule(self, point: Point) -> Markup:
        if point.x is None:
            ends = [(x, self.y(point.y)) for x in (self.left, self.right)]
        else:
            ends = [(self.x(point.x), y) for y in (self.top, self.bottom)]
        return tag("polyline", points=_path(ends))

    def _bar(self, x: float, y: float, thickness: float, note: str) -> Markup:
        top, length = y - thickness / 2, x - self.left
        bar = tag("rect", x=self.left, y=top, width=length, height=thickness, rx=3)
        if x + 5 + text_width(note) <= self.right:
            return tag("g", bar, tag("text", note, x=x + 5, y=y + 4))
        return tag("g", bar, tag("text", note, x=x - 5, y=y + 4, class_="inside"))

    def shading(self, heat: Heat) -> Iterator[Markup]:
        """The shaded grid: one path for each shade, far smaller than one for each cell."""
        columns = _spans({self.x(x) for x, _ in heat.cells}, self.left, self.right)
        rows = _spans({self.y(y) for _, y in heat.cells}, self.top, self.bottom)
        outlines = [""] * SHADES
        for (x, y), shade in heat.cells.items():
            if shade is not None:
                (left, right), (top, bottom) = columns[self.x(x)], rows[self.y(y)]
                outlines[round(shade * (SHADES - 1))] += f"M{left} {top}H{right}V{bottom}H{left}z"
        yield from map(_shaded, outlines, range(SHADES))


def _path(places: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in places)


def _spans(centres: set[float], start: float, end: float) -> dict[float, tuple[int, int]]:
    """Where each cell starts and ends, by its centre. It reaches halfway to its neighbours."""
    ordered = sorted(centres)
    edges = [start, *((a + b) / 2 for a, b in pairwise(ordered)), end]
    return dict(zip(ordered, pairwise(map(round, edges)), strict=False))


def _shaded(outline: str, shade: int) -> Markup:
    return tag("path", d=outline, class_="heat", opacity=f"{0.06 + 0.8 * shade / SHADES:.2f}")


def _symbol(mark: str, x: float, y: float, size: float, note: str = "") -> Markup:
    hint = tag("title", note) if note else None
    if mark == "cross":
        return tag("path", hint, d=f"M{x - 3.5:.1f} {y - 3.5:.1f}l7 7m0 -7l-7 7")
    return tag("circle", hint, cx=x, cy=y, r=7 if mark == "ring" else size)


def _sample(mark: Mark) -> Markup:
    """A mark as the legend shows it."""
    if mark == "band":
        return tag("rect", y=-5, width=14, height=10)
    if mark in ("line", "rule"):
        return tag("polyline", points="0,0 14,0")
    return _symbol(mark, 7, 0, DOT)


def _legend(
    series: Sequence[Series], heat: Heat | None, width: int, top: int
) -> tuple[list[Markup], int]:
    """The keys, in as many rows as they need, and where the last row ends."""
    keys: list[tuple[list[Markup], float]] = []
    by_label = {each.label: each for each in series if each.label and each.points}
    for each in by_label.values():
        group = tag("g", _sample(each.mark), class_=f"{each.mark} {each.color}")
        label = fitted(each.label, width - 40, x=19, y=4)
        keys.append(([group, label], 19 + text_width(each.label)))
    if heat:
        start = round(text_width(heat.palest)) + 4
        ramp = [_shaded(f"M{start + 5 * n} -5h5v10h-5z", n) for n in range(SHADES)]
        end = start + 5 * SHADES + 4
        ends = [tag("text", heat.palest, y=4), tag("text", heat.deepest, x=end, y=4)]
        keys.append((ramp + ends, end + text_width(heat.deepest)))
    placed: list[Markup] = []
    x, y = 8.0, top
    for parts, needed in keys:
        if placed and x + needed > width:
            x, y = 8.0, y + 19
        placed.append(tag("g", parts, transform=f"translate({x:.0f} {y})"))
        x += needed + 12
    return placed, y + 12

"""A finished comparison, as JSON, a table and a plot."""

from dataclasses import asdict, dataclass
from itertools import cycle
from typing import Any

from ....tools.experiments import Spec
from ...campaign.budget import STOP_REASONS
from ...campaign.phrases import measurements
from ...plots.plot import PlotAxis, Point, Series, plot
from .measure import OVERFLOW, Side, schema_tokens

MILESTONES = (15, 40, 100, 1000)
POINTS = 100  # on a line of the plot, at most
ENDINGS = {**STOP_REASONS, OVERFLOW: "its next request overflowed the model's context"}


@dataclass(frozen=True)
class Comparison:
    """What each side cost on one spec."""

    spec: Spec
    model: str | None  # None if the decisions were scripted
    stand_in: bool
    sides: list[Side]  # the briefing first, and the full history last

    @property
    def milestones(self) -> list[int]:
        """The usual numbers of trials, and the last that each side reached."""
        ends = {len(side.cumulative) for side in self.sides} - {0}
        return sorted(ends | {n for n in MILESTONES if n < max(ends, default=0)})

    @property
    def counted_by(self) -> str:
        if any(side.estimated for side in self.sides):
            return "estimate"
        return "endpoint" if self.model else "tiktoken"

    def to_dict(self) -> dict[str, Any]:
        return {
            "objective": self.spec.objective,
            "decisions": "model" if self.model else "scripted",
            "model": self.model,
            "results": "stand-in" if self.stand_in else "experiment",
            "counted_by": self.counted_by,
            "schema_tokens": schema_tokens(self.spec),
            "totals": [
                {"trials": n, **{side.name: side.total(n) for side in self.sides}}
                for n in self.milestones
            ],
            "sides": [asdict(side) for side in self.sides],
            "notes": self.notes(),
        }

    def table(self) -> list[str]:
        """Markdown, padded so that it also reads well in a terminal."""
        rows = [["prompt tokens", *(side.name for side in self.sides)]]
        for n in self.milestones:
            ours, *theirs = (side.total(n) for side in self.sides)
            cells = [_count(ours), *(_count(each) + _ratio(ours, each) for each in theirs)]
            rows.append([f"to trial {n:,}", *cells])
        details = [self._details(side) for side in self.sides]
        rows += [[name, *(each[name] for each in details)] for name in details[0]]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]

    def svg(self) -> str:
        lines = []
        colors: Any = cycle(("blue", "green", "purple", "orange", "red", "grey"))
        for side, color in zip(self.sides, colors, strict=False):
            last = len(side.cumulative)
            trials = sorted({round(last ** (i / POINTS)) for i in range(1, POINTS + 1)} - {0})
            lines.append(Series(side.name, [Point(n, side.total(n)) for n in trials], color=color))
        decider = self.model or "scripted decisions"
        x = PlotAxis(f"trials ({decider})", log=True, whole=True)
        y = PlotAxis("prompt tokens so far", log=True)
        return plot("Prompt tokens", x, y, lines, width=640, height=360, standalone=True)

    def notes(self) -> list[str]:
        schema = f"reply schema (about {schema_tokens(self.spec):,} tokens a call)"
        if self.model:
            method = [
                f"Each side ran its own campaign with {self.model}. One run each cannot rank them.",
                "The endpoint left out some usage, so those counts are estimates."
                if self.counted_by == "estimate"
                else "The counts are those that the endpoint reported.",
                f"Every side sends the {schema}, which may be missing from those counts.",
            ]
        else:
            method = [
                "The decisions are scripted and the same on every side: no model was asked.",
                "The counts are estimates. `steploop vocabulary` lets tiktoken make exact ones."
                if self.counted_by == "estimate"
                else "The counts are tiktoken's (o200k).",
                f"They include the {schema} on every side.",
            ]
        if self.stand_in:
            remedy = "" if self.spec.manual else " --run-experiment runs the real one."
            method.append(f"A stand-in gave the results, not the experiment.{remedy}")
        endings = [
            f"{side.name}: stopped after {len(side.cumulative):,} trials, as {why}."
            for side in self.sides
            if side.stop_reason != "trials" and (why := ENDINGS[side.stop_reason or ""])
        ]
        caching = "Provider prompt caching narrows the gap in money."
        return [*self._savings(), *endings, *method, caching]

    def _savings(self) -> list[str]:
        pairs = {n: (self.sides[0].total(n), self.sides[-1].total(n)) for n in self.milestones}
        shares = [
            f"{1 - ours / full:.0%} to trial {n:,}"
            for n, (ours, full) in pairs.items()
            if ours and full
        ]
        return [f"Saved against the full history: {', '.join(shares)}."] if shares else []

    def _details(self, side: Side) -> dict[str, str]:
        totals = [0, *side.cumulative]
        rows = {
            "last trial alone": _count(totals[-1] - totals[-2] if side.cumulative else None),
            "calls": _count(side.calls),
            "calls without the best trial": _count(side.calls_without_best),
        }
        if self.model:
            rows["completion tokens"] = _count(side.completion_tokens)
            rows["replies replaced by a guard"] = _count(side.replies_replaced)
            best = measurements(side.best["metrics"]) if side.best else "-"
            rows["best stand-in result" if self.stand_in else "best result"] = best
        return rows


def _count(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def _ratio(ours: int | None, theirs: int | None) -> str:
    return f" ({theirs / ours:.2f}×)" if ours and theirs else ""

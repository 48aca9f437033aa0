"""The lines that a run prints as it goes: one for each trial, and one for each piece of news."""

from collections.abc import Callable
from contextlib import suppress

from .phrases import number
from .view import BaseCampaign

Progress = Callable[[str], None]


class ProgressLine(str):
    """Text for a log. A terminal takes the parts, and shows how the campaign stands in a bar."""

    news: str  # the text, without the standing
    essential: int  # how many characters of that must be shown, however narrow the terminal is
    standing: list[str]  # the best result and the tokens
    done: int
    total: int
    seconds_left: float | None


def progress_line(
    campaign: BaseCampaign, text: str, seconds: float, essential: int = 0, numbered: bool = True
) -> ProgressLine:
    """Such as "[3/20] text | best 0.93 | 1,200 tokens". `seconds` is the time spent so far."""
    budget, standing = campaign.spec.budget, _best_so_far(campaign)
    running = sum(trial["status"] == "pending" for trial in campaign.budgeted)
    done = len(campaign.budgeted) - running
    if campaign.tokens:
        estimated = " (estimated)" if campaign.state["usage"]["estimated"] else ""
        standing.append(f"{campaign.tokens:,} tokens{estimated}")
    count = f"[{done}/{budget.trials}] " if numbered else ""
    line = ProgressLine(" | ".join([count + text, *standing]) if numbered else text)
    line.news, line.essential, line.standing = count + text, len(count) + essential, standing
    line.done, line.total, line.seconds_left = done, budget.trials, None
    if 0 < done < budget.trials:
        share = (done + running / 2) / budget.trials  # a running trial is half done, on average
        line.seconds_left = min(seconds / share, budget.seconds or float("inf")) - seconds
    return line


def _best_so_far(campaign: BaseCampaign) -> list[str]:
    """With several objectives no one trial is the best, so each has its own."""
    if not campaign.best:
        return []
    if len(campaign.spec.objectives) == 1 or campaign.spec.code:
        return [f"best {number(campaign.best['metrics'][campaign.metric], campaign.spread)}"]
    bests = []
    for name in campaign.spec.objectives:
        values = [t["metrics"][name] for t in campaign.having(name) if campaign.meets_limits(t)]
        if values:
            best = max(values, key=campaign.spec.metrics[name].merit)
            bests.append(f"best {name} {number(best)}")
    return bests


def unfailing(progress: Progress) -> Progress:
    """`progress`, made safe from a terminal that has closed: the run does not need a reader."""

    def report(line: str) -> None:
        with suppress(OSError):
            progress(line)

    return report

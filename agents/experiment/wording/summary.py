"""The summarizer. It is code, not a model call, and folds any number of trials into one line."""

from collections import Counter, defaultdict
from pathlib import PureWindowsPath

from ....tools.search import Categorical
from ....tools.search.related import TRUSTED
from ...campaign.phrases import number, plural, setting, shorten
from ...campaign.state import Summary, Trial
from ..view import Campaign

MAX_VALUES = 4  # of one observation


def summary_is_stale(campaign: Campaign) -> bool:
    return campaign.state["summary"]["covers"] != len(campaign.finished)


def write_summary(campaign: Campaign) -> Summary:
    parts = [_results(campaign), *side_findings(campaign)]
    return Summary(text="; ".join(parts), covers=len(campaign.finished))


def side_findings(campaign: Campaign) -> list[str]:
    """How often trials failed, and what they reported besides their metrics."""
    return [*_failures(campaign), *_observations(campaign)]


def agreement_in_words(campaign: Campaign, index: int) -> str:
    """Such as "old.csv (50 results) agrees on yield", of one of the related problems."""
    name, rows = list(campaign.spec.related.items())[index]
    verdicts: defaultdict[str, list[str]] = defaultdict(list)
    for metric, weight in campaign.agreement[index].items():
        clear = "agrees on" if weight > 0 else "has the opposite trend in"
        verdicts[clear if abs(weight) > TRUSTED else "says little of"].append(metric)
    said = (f"{words} {', '.join(metrics)}" for words, metrics in verdicts.items())
    verdict = " and ".join(said) or "cannot be compared yet"
    path = PureWindowsPath(name)  # a conclusion gets shared, so it names no one's folders
    label = shorten(path.name if path.root else name, 100)
    return f"{label} ({plural(len(rows), 'result')}) {verdict}"


def _results(campaign: Campaign) -> str:
    parts = [plural(len(campaign.ok), "result")]
    for name in campaign.spec.metrics:
        if values := campaign.values(name):
            parts.append(f"{name} {_span(values)}")
    return ", ".join(parts)


def _failures(campaign: Campaign) -> list[str]:
    causes = Counter(trial["cause"] for trial in campaign.failed)
    # Where they failed is left out: from a few failures, that would be a guess at the cause.
    return [f"failed ({cause}) ×{count}" for cause, count in causes.items()]


def _observations(campaign: Campaign) -> list[str]:
    """Each remark with how often and where it was seen, then the range of each number."""
    remarks: defaultdict[str, dict[str, list[Trial]]] = defaultdict(dict)
    numbers: defaultdict[str, list[float]] = defaultdict(list)
    for trial in campaign.finished:
        for name, value in trial["observations"].items():
            if name in campaign.spec.metrics:  # what a failed trial did manage to report
                continue
            if name in campaign.spec.space.parameters:  # the script printed its own settings
                continue
            if type(value) in (int, float) and abs(value) < 1e300:
                numbers[name].append(value)
            elif value not in (None, ""):
                remarks[name].setdefault(str(value), []).append(trial)
    parts = []
    # A remark that differs every time, such as a path, says least, so it comes last.
    for name in sorted(remarks, key=lambda name: len(remarks[name]))[:MAX_VALUES]:
        groups = sorted(remarks[name].items(), key=lambda group: -len(group[1]))
        del groups[MAX_VALUES - 1 : -1]  # the rarest stays, for it may be the surprise
        seen = (f"{shorten(value, 60)} {_tally(campaign, trials)}" for value, trials in groups)
        parts.append(f"{name}: {', '.join(seen)}")
    return parts + [f"{name} {_span(values)}" for name, values in numbers.items()][:MAX_VALUES]


def _tally(campaign: Campaign, group: list[Trial]) -> str:
    """How many trials a group has and, if it is a minority, the setting that best marks it out."""
    if 2 * len(group) > len(campaign.finished):
        return f"×{len(group)}"
    regions = [_region(campaign, name, group) for name in campaign.spec.space.parameters]
    inside, where = min(regions, key=lambda region: region[0])
    return f"×{len(group)}" + (f" ({where})" if inside < len(campaign.finished) else "")


def _region(campaign: Campaign, name: str, group: list[Trial]) -> tuple[int, str]:
    """The values that a group has for one parameter, and how many of all trials share them."""
    space = campaign.spec.space
    if any(name not in trial["params"] for trial in group):  # inactive there, so it marks nothing
        return len(campaign.finished), ""
    seen = [trial["params"][name] for trial in group]
    everywhere = [trial["params"][name] for trial in campaign.finished if name in trial["params"]]
    if isinstance(space.parameters[name], Categorical):
        levels = dict.fromkeys(map(str, seen))
        return sum(str(x) in levels for x in everywhere), f"{name} {shorten('/'.join(levels), 60)}"
    low, high = min(seen, key=float), max(seen, key=float)
    ends = "..".join(dict.fromkeys(setting(space, name, end) for end in (low, high)))
    return sum(float(low) <= float(x) <= float(high) for x in everywhere), f"{name} {ends}"


def _span(values: list[float]) -> str:
    low, high = min(values), max(values)
    return "..".join(dict.fromkeys(number(end, high - low, digits=3) for end in (low, high)))

"""The trials as the model sees them: all of them at first, and later a digest of a fixed size."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from heapq import nlargest
from operator import itemgetter
from typing import TypeVar

from ....tools.search import Categorical, Ordered, Params, Value
from ....tools.search.goals import merit_of
from ....tools.search.parameters import nested
from ...campaign.phrases import clip, number, setting, shorten
from ...campaign.state import ANALYZE, Trial
from ..view import Campaign
from ..wording.summary import agreement_in_words

MAX_ROWS = 20  # finished trials that are all shown
BEST = 3  # rows of the digest
FRONT = 6
MAX_RELATED = 4  # similar problems whose best rows are shown
MAX_PENDING = 200
MAX_LEVELS = 24  # of one parameter, tried or untried, that are named
MAX_ERRORS = 8  # distinct ones
EXAMPLES = 3  # settings for each error, in the digest
REMARK_TOKENS = 60
ERROR_TOKENS = 120

T = TypeVar("T")


def is_digest(campaign: Campaign) -> bool:
    """Whether there are too many trials to show them all."""
    return len(campaign.finished) > MAX_ROWS


def asked_for_analysis(campaign: Campaign) -> bool:
    return any(s["action"] == ANALYZE and s["by"] == "model" for s in campaign.state["steps"])


def shows_analysis(campaign: Campaign) -> bool:
    """Whether the briefing has the analysis: once asked for, or once trials are left out."""
    return campaign.analysis_is_current or is_digest(campaign) or asked_for_analysis(campaign)


def evidence(campaign: Campaign) -> list[str]:
    tables = _digest(campaign) if is_digest(campaign) else _all_trials(campaign)
    pending = _first(campaign.pending, MAX_PENDING, lambda trial: row(campaign, trial["params"]))
    tables |= {"Untried:": _untried(campaign), "Pending:": pending}
    return [line for title, lines in tables.items() if lines for line in (title, *lines)]


def related_rows(campaign: Campaign) -> list[str]:
    """The best rows of each similar problem, and how well it agrees with this one."""
    spec = campaign.spec

    def describe(index: int) -> str:
        rows = campaign.related[index]
        lines = [f"{agreement_in_words(campaign, index)}; its best:"]
        shared = [
            name for name in spec.reported if any(each.value(name) is not None for each in rows)
        ]
        goals = {name: spec.metrics[name] for name in shared}
        for each in nlargest(BEST, rows, key=lambda each: merit_of(each, goals)):
            values = (
                "?" if (v := each.value(name)) is None else number(v) for name in spec.metrics
            )
            lines.append(f"{row(campaign, dict(each.params))}→{'|'.join(values)}")
        return "\n".join(lines)

    sources = _first(range(len(spec.related)), MAX_RELATED, describe)
    return ["Similar problems (not our results):", *sources] if sources else []


def _all_trials(campaign: Campaign) -> dict[str, list[str]]:
    """Every finished trial in order. A failed one points to its error, which is given once."""
    # The oldest comes first, so that an error keeps its number from one call to the next.
    groups = sorted(_grouped(campaign.failed, str), key=lambda trials: trials[-1]["trial"])
    error_of = {trial["trial"]: n for n, trials in enumerate(groups, 1) for trial in trials}
    rows = [
        trial_row(campaign, trial)
        + (f" (error {error_of[trial['trial']]})" if trial["status"] == "failed" else "")
        for trial in campaign.finished
    ]
    errors = [f"{n}) {_error_text(trials)}" for n, trials in enumerate(groups, 1)]
    return {"Results (* your params):": rows, "Errors:": errors}


def _digest(campaign: Campaign) -> dict[str, list[str]]:
    latest = map(campaign.trial, campaign.state["latest"])
    return {
        "Best (* your params):": [
            trial_row(campaign, t, remarks=False) for t in _leaders(campaign)
        ],
        "Latest:": [trial_row(campaign, trial) for trial in latest],
        "Levels (×trials, best):": _levels(campaign),
        "Errors:": _errors_with_settings(campaign),
    }


def row(campaign: Campaign, params: Params) -> str:
    """Settings in the order of the spec. An inactive parameter is a dash."""
    space = campaign.spec.space
    cells = (setting(space, n, params[n]) if n in params else "-" for n in space.parameters)
    return "|".join(shorten(cell, 200) for cell in cells)


def trial_row(campaign: Campaign, trial: Trial, remarks: bool = True) -> str:
    """Such as `220|5.3→86.5* trace impurity A`."""
    metrics = trial["metrics"]
    values = "|".join(_value(campaign, trial, name) for name in campaign.spec.metrics)
    own = "*" if trial["source"] == "model" else ""
    # A person who steers may speak of trials by number. Until then, numbers only cost tokens.
    parts = [f"#{trial['trial']}"] if campaign.steered else []
    parts.append(f"{row(campaign, trial['params'])}→{values if metrics else trial['status']}{own}")
    if trial["status"] == "stopped":
        when = f", at report {trial['curve'][-1][0]}" if "curve" in trial else ""
        parts.append(f"(stopped early{when})")
    elif broken := campaign.spec.broken_limits(metrics):
        parts.append(f"({', '.join(broken)} beyond limit)")
    if remarks and (seen := _remarks(trial)):
        parts.append(seen)
    return " ".join(parts)


def _value(campaign: Campaign, trial: Trial, name: str) -> str:
    if name not in trial["metrics"]:
        return "?"
    if name == campaign.metric:
        return number(trial["metrics"][name], campaign.spread, digits=3)
    return number(trial["metrics"][name], digits=5)


def _remarks(trial: Trial) -> str:
    """What a trial reported besides its metrics."""
    seen = (
        f"{name}: {number(value) if type(value) is float else value}"
        for name, value in trial["observations"].items()
    )
    return clip("; ".join(seen), REMARK_TOKENS)


def _leaders(campaign: Campaign) -> list[Trial]:
    """The best trials or, with several goals, trials spread along the Pareto front."""
    front = sorted(campaign.front, key=campaign.score, reverse=True)
    if len(front) > FRONT:
        return [front[i * (len(front) - 1) // (FRONT - 1)] for i in range(FRONT)]
    return front or campaign.ranked[:BEST]


def _by_level(campaign: Campaign, trials: list[Trial]) -> dict[str, dict[str, list[Trial]]]:
    """For each parameter that is given as a list, the trials at each level that is not banned."""
    space, groups = campaign.spec.space, {}
    for name, parameter in space.parameters.items():
        if isinstance(parameter, Categorical | Ordered):
            at: defaultdict[Value, list[Trial]] = defaultdict(list)
            for trial in (each for each in trials if name in each["params"]):
                at[nested(trial["params"][name], tuple)].append(trial)
            levels = (level for level in parameter.levels if space.allows(name, level))
            groups[name] = {shorten(str(x), 200): at[nested(x, tuple)] for x in levels}
    return groups


def _levels(campaign: Campaign) -> list[str]:
    """How often each level was tried and the best that it gave, best first."""
    lines = []
    for name, groups in _by_level(campaign, campaign.finished).items():
        cells = []
        for level, trials in groups.items():
            best = campaign.best_of(trials)
            rank = (-campaign.score(best), best["trial"]) if best else (math.inf, 0)
            value = _value(campaign, best, campaign.metric) if best else "none"
            cells += [(rank, f"{level} ×{len(trials)} {value}")] if trials else []
        if cells and len(groups) > 1:
            shown = _first(sorted(cells, key=itemgetter(0)), MAX_LEVELS, itemgetter(1))
            lines.append(f"{name}: {', '.join(shown)}")
    return lines


def _untried(campaign: Campaign) -> list[str]:
    lines = []
    for name, groups in _by_level(campaign, campaign.tried).items():
        untried = [level for level, trials in groups.items() if not trials]
        if untried and campaign.trials:
            lines.append(f"{name}: {', '.join(_first(untried, MAX_LEVELS, str))}")
    return lines


def _errors_with_settings(campaign: Campaign) -> list[str]:
    """Each distinct error, the latest first, with the settings at which it happened."""
    groups = _grouped(campaign.failed, str)
    if len(groups) > MAX_ERRORS:  # then those that differ only in their numbers count as one
        groups = _grouped(campaign.failed, lambda error: re.sub(r"\d+", "", error))

    def describe(trials: list[Trial]) -> str:
        settings = _first(trials, EXAMPLES, lambda trial: row(campaign, trial["params"]))
        return f"{_error_text(trials)}\n  at {'; '.join(settings)}"

    return _first(groups, MAX_ERRORS, describe)


def _grouped(failed: list[Trial], key: Callable[[str], str]) -> list[list[Trial]]:
    """The failed trials whose errors have the same key, the latest first."""
    groups: dict[str, list[Trial]] = {}
    for trial in reversed(failed):
        groups.setdefault(key(trial["error"]), []).append(trial)
    return list(groups.values())


def _error_text(trials: list[Trial]) -> str:
    """The error that some trials share, with the log's most telling line if that adds to it."""
    latest = trials[0]
    text = latest["error"]
    if "log" in latest and latest["log"]["digest"].removesuffix("…") not in text:
        text += f"; log: {latest['log']['digest']}"
    return f"failed ({latest['cause']}) ×{len(trials)}: {clip(text, ERROR_TOKENS)}"


def _first(items: Sequence[T], most: int, text: Callable[[T], str]) -> list[str]:
    """The first few items as text, and then how many were left out."""
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return [*map(text, items[:most]), *rest]

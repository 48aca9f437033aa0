"""TUNE: the surrogate chooses the numbers of named constants, and no model is called."""

import math
import re
from typing import Any

from ....tools.errors import InputError
from ....tools.search import Observation, Params, Space, suggest
from .campaign import CodeCampaign
from .edits import editable_path
from .state import CodeTrial, Files, Tuning

MIN_TRIALS = 8
TRIALS_PER_CONSTANT = 4
MAX_CONSTANTS = 8

_NUMBER = r"[+-]?(?:\d[\d_]*\.?[\d_]*|\.\d+)(?:[eE][+-]?\d+)?"
_REQUEST = re.compile(
    rf"(?P<path>.+?)\s+(?P<name>[^\W\d]\w*)\s+(?P<low>{_NUMBER}),?\s+(?P<high>{_NUMBER})"
    r"(?:\s+\[?(?P<log>log)\]?)?(?:\s*#.*)?"
)


def start_tuning(requests: list[str], files: Files, idea: str, parent: int) -> Tuning:
    """Check what follows each TUNE. Raises InputError, with words for the model."""
    ranges = dict(_read_request(request, files) for request in requests)
    if len(ranges) > MAX_CONSTANTS:
        raise InputError(f"TUNE takes at most {MAX_CONSTANTS} constants at a time")
    Space(ranges)  # it refuses bounds that make no sense
    trials = max(MIN_TRIALS, TRIALS_PER_CONSTANT * len(ranges))
    return Tuning(idea=idea, parent=parent, ranges=ranges, trials_left=trials)


def next_values(campaign: CodeCampaign, tuning: Tuning) -> Params | None:
    """The constants' values to try next, or None if there are no untried ones."""
    space, base = Space(tuning["ranges"]), campaign.files_of(campaign.version(tuning["parent"]))
    observations, pending = [], []
    for trial in campaign.versions:  # the parent and an earlier TUNE's trials count too
        values = _values_in(campaign, trial, base, tuning)
        if values is not None and trial["status"] == "pending":
            pending.append(values)
        elif values is not None:
            observations.append(Observation(values, trial["metrics"] or None))
    seed, goals = campaign.state["seed"], campaign.spec.metric_details
    candidates = suggest(space, observations, pending=pending, n=1, seed=seed, goals=goals)
    return candidates[0].params if candidates else None


def with_values(files: Files, values: Params) -> Files:
    """The files with each constant's number replaced. `values` are by "FILE:NAME"."""
    changed = dict(files)
    for key, value in values.items():
        path, _, name = key.rpartition(":")
        start, end = _assignments(changed[path], name)[0].span("number")
        changed[path] = f"{changed[path][:start]}{value}{changed[path][end:]}"
    return changed


def _read_request(request: str, files: Files) -> tuple[str, dict[str, Any]]:
    """One TUNE line as "FILE:NAME" and its bounds."""
    if not (parts := _REQUEST.fullmatch(request)):
        raise InputError(f"TUNE {request[:60]} is not in the form TUNE FILE NAME LOW HIGH [log]")
    path, name = editable_path(parts["path"].removeprefix("./"), files), parts["name"]
    lines = _assignments(files[path], name)
    if len(lines) != 1:
        raise InputError(
            f"TUNE needs one line `{name} = number` in {path}, and it has {len(lines)}. "
            "Edit the file first, which the same reply may do"
        )
    low, high, current = map(_read_number, (parts["low"], parts["high"], lines[0]["number"]))
    bounds = {"low": low, "high": high, "log": bool(parts["log"])}
    whole = all(isinstance(each, int) for each in (low, high, current))
    return f"{path}:{name}", bounds | {"step": 1} if whole else bounds


def _assignments(text: str, name: str) -> list[re.Match[str]]:
    """Lines such as `NAME = 3`, `NAME: float = 0.5  # why` or `const int NAME = 3;`."""
    before = rf"^\ufeff?[ \t]*(?:\w+[ \t]+)*{re.escape(name)}(?:[ \t]*:[^=\n]+)?[ \t]*=[ \t]*"
    after = r"[ \t]*[;,]?[ \t]*(?:(?:#|//).*)?\r?$"
    lines = list(re.finditer(rf"{before}(?P<number>{_NUMBER}){after}", text, re.MULTILINE))
    return [line for line in lines if not line[0][0].isspace()] or lines  # the top level first


def _read_number(number: str) -> float:
    number = number.replace("_", "")
    if not math.isfinite(float(number)):
        raise InputError(f"TUNE cannot work with a number as large as {number[:20]}")
    return int(number) if number.lstrip("+-").isdigit() else float(number)


def _values_in(
    campaign: CodeCampaign, trial: CodeTrial, base: Files, tuning: Tuning
) -> Params | None:
    """A version's values of the tuned constants, if nothing else sets it apart from the base."""
    files = campaign.files_of(trial)
    values: Params = {}
    for key, bounds in tuning["ranges"].items():
        path, _, name = key.rpartition(":")
        if len(lines := _assignments(files[path], name)) != 1:
            return None
        values[key] = value = _read_number(lines[0]["number"])
        if bounds["log"] and value <= 0:
            return None
    return values if with_values(files, values) == with_values(base, values) else None

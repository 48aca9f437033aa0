"""Turn a reply into a new trial, a TUNE, or passages to show.

In a TUNE the surrogate chooses the numbers of named constants, and no model is called.
"""

import math
import re
from typing import Any

from ...tools.errors import InputError
from ...tools.experiments import trial_seed
from ...tools.search import Observation, Params, Space, suggest
from ..campaign.phrases import assignments, shorten
from ..campaign.state import Decider, Source, Update
from .briefing import Briefing, outcome
from .edits import apply_edits, editable_path
from .reading import MAX_READING_CALLS, reading_so_far
from .reply import Reply
from .state import CodeTrial, Files, Lookups, Tuning, digests
from .view import CodeCampaign

MAX_IDEA = 300  # characters

MIN_TRIALS = 8
TRIALS_PER_CONSTANT = 4
MAX_CONSTANTS = 8

_CHOSEN_BY: dict[Source, Decider] = {"model": "model", "person": "person", "surrogate": "builtin"}
_NUMBER = r"[+-]?(?:\d[\d_]*\.?[\d_]*|\.\d+)(?:[eE][+-]?\d+)?"
_REQUEST = re.compile(
    rf"(?P<path>.+?)\s+(?P<name>[^\W\d]\w*)\s+(?P<low>{_NUMBER}),?\s+(?P<high>{_NUMBER})"
    r"(?:\s+\[?(?P<log>log)\]?)?(?:\s*#.*)?"
)


def from_reply(campaign: CodeCampaign, reply: Reply, briefing: Briefing) -> Update:
    """What a reply asks to read, its edit and its TUNE. Raises InputError, for the model."""
    passages, problems = briefing.reader.remember(reply.lookups)
    reading = reading_so_far(campaign)
    if reply.edits or reply.tunes:
        idea = reply.idea or reading["idea"] or "(no idea was given)"
        update = _from_changes(campaign, reply, shorten(idea, MAX_IDEA), briefing)
        return update | {"reading": Lookups(passages=passages, calls=0, idea=""), "problem": ""}
    if not reply.lookups:
        raise InputError("it has no SEARCH/REPLACE block, no whole file and no TUNE line")
    if reading["calls"] >= MAX_READING_CALLS:
        raise InputError("the reading for this idea is used up. Give an edit")
    idea = shorten(reply.idea, MAX_IDEA) or reading["idea"]
    reading = Lookups(passages=passages, calls=reading["calls"] + 1, idea=idea)
    problem = "\n".join(["these lines of it, at least:", *problems]) if problems else ""
    return {"reading": reading, "problem": problem}


def _from_changes(campaign: CodeCampaign, reply: Reply, idea: str, briefing: Briefing) -> Update:
    parent = briefing.start.trial
    files = apply_edits(campaign.files_of(parent), reply.edits, briefing.may_add)
    update: Update = {}
    version = campaign.trial_with(files)
    if version is None or campaign.may_check_again(version):
        update = new_trial(campaign, files, idea, parent["trial"], "model")
        version = update["trials"][0]
    elif not reply.tunes or version["status"] in ("failed", "withdrawn"):
        raise InputError(
            f"it leaves the files of #{version['trial']}, which were already tried: "
            f"{outcome(campaign, version)}. Try another edit"
        )
    if reply.tunes:
        update["tuning"] = start_tuning(reply.tunes, files, idea, version["trial"])
    return update


def from_values(campaign: CodeCampaign, tuning: Tuning, values: Params) -> Update:
    """A trial of the tuned version, with these values for its constants."""
    files = with_values(campaign.files_of(campaign.version(tuning["parent"])), values)
    by_name = {key.rpartition(":")[2]: value for key, value in values.items()}
    params = by_name if len(by_name) == len(values) else values  # two files may share a name
    idea = f"{tuning['idea']} ({assignments(params)})"
    update = new_trial(campaign, files, idea, tuning["parent"], "surrogate")
    update["trials"][0]["params"] = params
    return update


def new_trial(
    campaign: CodeCampaign, files: Files, idea: str, parent: int | None, source: Source
) -> Update:
    """A pending trial, and the texts that the state does not hold yet."""
    number = 1 if parent is None else len(campaign.versions) + 1
    baseline = {} if parent is None else campaign.baseline["files"]
    changed = {path: key for path, key in digests(files).items() if baseline.get(path) != key}
    trial = CodeTrial(
        trial=number,
        status="pending",
        params={},
        metrics={},
        observations={},
        source=source,
        chosen_by=_CHOSEN_BY[source],
        reason=idea,
        seed=trial_seed(campaign.state["seed"], number),
        idea=idea,
        parent=parent,
        verdict=None,
        files=changed,
        approved=source == "person",
        runs=[],
        jobs_done=0,
    )
    texts = {key: files[path] for path, key in changed.items()}
    unseen = {key: text for key, text in texts.items() if key not in campaign.state["texts"]}
    return {"trials": [trial], "texts": unseen}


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
    seed, goals = campaign.state["seed"], campaign.spec.metrics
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
        if len(lines := _assignments(files.get(path, ""), name)) != 1:
            return None
        values[key] = value = _read_number(lines[0]["number"])
        if bounds["log"] and value <= 0:
            return None
    return values if with_values(files, values) == with_values(base, values) else None

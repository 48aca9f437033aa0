"""What today's spec changes in a campaign: when a run begins, when it is saved during one, and
for a command that only reads.
"""

import logging
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...engine.plain import is_plain_number
from ...tools.errors import InputError
from ...tools.experiments import Spec, load_spec
from ...tools.tables.headings import name_key
from .kind import C, Kind
from .related import with_related_rows
from .state import Hypothesis, Summary, Trial, new_state, upgrade
from .view import BaseCampaign

# A run has built its runner, notes and tools from these, so a change to one waits for the next.
FIXED_FOR_A_RUN = ("experiment", "code", "notes", "memory", "tools", "mcp")
CHANGES_THE_FINDINGS = ("parameters", "constraints", "metrics", "start", "budget", "related")

logger = logging.getLogger("steploop.campaign")


def current_spec(
    kind: Kind[Any], spec: Spec, stored: BaseCampaign | None, **overrides: int | None
) -> Spec:
    """The spec to work with. An override such as --trials lasts until the spec's own changes."""
    budget: dict[str, Any] = {}
    for name in ("trials", "confirm"):
        if overrides.get(name) is not None:
            budget[name] = overrides[name]
        elif stored and stored.state["spec_budget"][name] == getattr(spec.budget, name):
            budget[name] = getattr(stored.spec.budget, name)
    binding = stored if stored and _depends_on_spec(stored) else None
    if binding:
        # With no result yet, renaming a metric may be the very fix that failed trials need.
        has_results, old = binding.having() or binding.stopped, binding.spec
        spec.check_continues(old if has_results else replace(old, metrics=spec.metrics))
        if kind.check_spec:
            kind.check_spec(binding, spec)
        spec = replace(spec, objective=old.objective)
    spec.check_start(binding.spec if binding else None)
    spec = with_related_rows(spec, stored.spec if stored else None)
    return replace(spec, budget=replace(spec.budget, **budget))


def warn_of_changes(declared: Spec, stored: BaseCampaign) -> None:
    """Warn of changes that are allowed, but that the user may not have meant."""
    if _depends_on_spec(stored) and declared.objective != stored.spec.objective:
        logger.warning("A campaign keeps its first objective: %s", stored.spec.objective)
    old, new = _program(stored.spec), _program(declared)
    if stored.ok and old and new and old != new:
        logger.warning("[experiment] has changed. The earlier results are taken to hold still.")


def _program(spec: Spec) -> list[str]:
    """What is run, leaving aside where the project lies."""
    if not (experiment := spec.experiment):
        return []
    parts = (*experiment.command, experiment.function or experiment.table)
    return [part.removeprefix(f"{experiment.folder}{os.sep}") for part in parts]


def _depends_on_spec(stored: BaseCampaign) -> bool:
    """Whether anything has been recorded that another spec could make meaningless."""
    return bool(stored.state["trials"]) or any("params" in step for step in stored.state["steps"])


def opening_state(
    declared: Spec, spec: Spec, stored: BaseCampaign | None, seed: int | None, model: str | None
) -> dict[str, Any]:
    """The graph's input: all of a new state, or the keys to change in a stored one."""
    update: dict[str, Any] = {
        "spec": spec.to_json(),
        "spec_budget": {"trials": declared.budget.trials, "confirm": declared.budget.confirm},
    }
    if spec.hypothesis and (stored is None or stored.spec.hypothesis != spec.hypothesis):
        after = len(stored.state["trials"]) if stored else 0
        stated = Hypothesis(text=spec.hypothesis, by="person", after_trial=after, params={})
        update["hypotheses"] = [stated]
    if stored is None:
        return {**new_state(), **update, "seed": seed or 0, "model": model}
    if seed is not None and not stored.planned:
        update["seed"] = seed
    elif seed not in (None, stored.state["seed"]):
        raise InputError(
            f"This campaign has the seed {stored.state['seed']}, not {seed}. "
            "Leave the seed out to continue it, or use another folder for a new one."
        )
    old: Mapping[str, Any] = stored.state
    changes = {key: value for key, value in update.items() if old[key] != value}
    migrated = upgrade(old)
    trials = [new for trial in old["trials"] if (new := completed(spec, trial)) != trial]
    trials[:0] = migrated.get("trials", [])
    return migrated | changes | _reopen(spec, stored) | {"trials": trials}


def _reopen(spec: Spec, stored: BaseCampaign) -> dict[str, Any]:
    """Let the guards judge afresh whether the campaign is over."""
    state = stored.state
    update: dict[str, Any] = {"conclusion": ""}
    edited = _edited(stored.spec, spec)
    moved = edited & {"parameters", "constraints", "metrics"}
    resized = stored.spec.budget.trials != spec.budget.trials
    if moved or resized or state["stop_reason"] != "finished":  # a granted FINISH stands
        update["stop_reason"] = None
    # If nothing has worked yet, a new start or a mended spec suggests that the fault is fixed.
    all_failed = stored.failed and not any(trial["status"] == "ok" for trial in stored.budgeted)
    has_ended = state["conclusion"] and state["stop_reason"] in ("failures", "trials")
    is_mended = edited & {"experiment", "parameters", "metrics"}
    if all_failed and not spec.manual and (has_ended or is_mended):
        update["failures_excused"] = sum(trial["status"] == "failed" for trial in stored.planned)
    if state["decision"] and (moved or "stop_reason" in state["decision"]):
        update["decision"] = None
    if edited:
        update["asked"] = None
    if moved:
        update |= {"analysis": [], "summary": Summary(text="", covers=0)}
    return update


def _edited(old: Spec, new: Spec) -> set[str]:
    """The keys in which two specs differ, as they are stored."""
    before = old.to_json()
    return {key for key, value in new.to_json().items() if before.get(key) != value}


def under_spec(spec: Spec, stored: C) -> C:
    """A stored campaign as today's spec sees it."""
    trials = [completed(spec, trial) for trial in stored.state["trials"]]
    return replace(stored, spec=spec).after({"trials": trials})


def completed(spec: Spec, trial: Trial) -> Trial:
    """A trial with what the spec adds to it: `was` values, formulas, and metrics that joined."""
    trial = _with_was(spec, trial)
    if trial["status"] not in ("ok", "stopped") or spec.code:
        return trial
    metrics: dict[str, float] = {}
    seen = dict(trial["observations"])
    for name, metric in spec.metrics.items():
        value = trial["metrics"].get(name, math.nan)
        if metric.formula:
            value = spec.space.formula(metric.formula)(trial["params"])
        elif name not in trial["metrics"]:  # it may have been observed before it became a metric
            names = name_key(name), name_key(spec.headings[name])
            alike = [key for key in seen if name_key(key) in names and is_plain_number(seen[key])]
            value = seen.pop(alike[0]) if len(alike) == 1 else value
        metrics |= {name: value} if math.isfinite(value) else {}
    return {**trial, "metrics": metrics, "observations": seen}


def _with_was(spec: Spec, trial: Trial) -> Trial:
    """A trial with each `was` value filled in. It notes which, so that a typo can be put right."""
    joined = {name for name, each in spec.space.parameters.items() if each.has_was}
    if not joined:
        return trial
    assumed = trial.get("from_was", [])
    kept = {k: v for k, v in trial["params"].items() if not (k in assumed and k in joined)}
    added = {k: v for k, v in spec.space.backfill(kept).items() if k not in kept}
    if not added:
        return trial
    return {**trial, "params": kept | added, "from_was": sorted({*assumed, *added})}


def spec_file(spec: Spec) -> Path | None:
    """The file that a spec was read from, if it was."""
    path = spec.folder / Path(spec.source).name
    from_a_file = spec.source != "spec" and spec.folder.is_absolute()
    return path if from_a_file and path.is_file() else None


def where_it_lies(stored: C, folder: Path) -> C:
    """The campaign with its spec's present folder: the two may have been moved or copied."""
    spec, was = stored.spec, stored.state.get("folder")
    if was is None:  # an earlier release did not record it, but a default folder is beside its spec
        if folder.resolve().name != f"steploop-{Path(spec.source).stem}":
            return stored
        was = str(spec.folder.resolve() / folder.resolve().name)
    with suppress(ValueError):  # on Windows, there is no way to another drive
        way = os.path.relpath(spec.folder.resolve(), was)
        here = (folder.resolve() / way).resolve()
        moved = replace(spec, folder=here, code=spec.code and replace(spec.code, folder=here))
        if spec_file(moved):
            return replace(stored, spec=moved)
    return stored


class SpecWatcher:
    """Compares the file's bytes, which is cheap, and does not depend on any clock."""

    def __init__(self, spec: Spec) -> None:
        self._path, self._source = spec_file(spec), spec.source
        self._seen = self._contents()

    def changed(self) -> bool:
        return self._contents() not in (self._seen, None)

    def reload(self, running: Spec) -> tuple[Spec, list[str]]:
        """The saved spec as this run can use it, and the keys whose changes have to wait."""
        assert self._path
        self._seen = self._contents()
        saved = replace(load_spec(self._path), source=self._source)
        if not _same_experiment_serves(running, saved):
            raise InputError(
                f"{self._source}: parameters, metrics and a table's rows cannot be added or "
                "removed during a run. Stop it, and run it again."
            )
        kept = {key: getattr(running, key) for key in FIXED_FOR_A_RUN}
        waiting = [key for key, value in kept.items() if getattr(saved, key) != value]
        return replace(saved, **kept), waiting

    def _contents(self) -> bytes | None:
        try:
            return self._path.read_bytes() if self._path else None
        except OSError:  # some editors remove a file for a moment as they save it
            return None


def _same_experiment_serves(running: Spec, saved: Spec) -> bool:
    def rows(spec: Spec) -> set[object]:
        return set(spec.experiment.measured) if spec.experiment else set()

    same_parameters = list(saved.parameters) == list(running.parameters)
    same_metrics = saved.metrics.keys() == running.metrics.keys()
    return same_parameters and same_metrics and rows(saved) <= rows(running)


def with_saved_spec(kind: Kind[C], stored: C) -> C:
    """The campaign as its next run will see it, if its spec's file has been edited since."""
    if (path := spec_file(stored.spec)) is None:
        return stored
    try:
        spec = current_spec(kind, load_spec(path), stored)
    except InputError as error:
        logger.warning("This shows the spec of the last run. %s", error)
        return stored
    if _edited(stored.spec, spec).isdisjoint(CHANGES_THE_FINDINGS):
        return stored
    logger.warning("%s has been edited. This shows the results under the edited spec.", path.name)
    campaign = under_spec(spec, stored).after({"analysis": [], "conclusion": ""})
    if stored.state["conclusion"] and spec.budget.trials <= stored.spec.budget.trials:
        return campaign.after({"conclusion": kind.conclusion(campaign)})
    return campaign

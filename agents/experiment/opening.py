"""How a run begins: what today's spec and options change in a new or a stored campaign."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...engine.plain import check_whole, is_whole
from ...tools.errors import InputError
from ...tools.experiments import Experiment, Spec
from .campaign import Campaign
from .migration import upgrade
from .state import Hypothesis, Summary, Trial, new_state


def current_spec(spec: Spec, stored: Campaign | None, overrides: Mapping[str, int | None]) -> Spec:
    """The spec to work with. An override such as --trials lasts until the spec's own changes."""
    budget: dict[str, Any] = {}
    for name, value in overrides.items():
        if value is not None:
            budget[name] = check_count(name, value, least=0 if name == "confirm" else 1)
        elif stored and stored.state["spec_budget"][name] == getattr(spec.budget, name):
            budget[name] = getattr(stored.spec.budget, name)
    if stored and _depends_on_spec(stored):
        # With no result yet, renaming a metric may be the very fix that failed trials need.
        old = stored.spec if stored.ok else replace(stored.spec, metrics=spec.metrics)
        spec.check_continues(old)
        spec = replace(spec, objective=stored.spec.objective)
    spec.check_start(stored.spec if stored and _depends_on_spec(stored) else None)
    return replace(spec, budget=replace(spec.budget, **budget))


def cautions(declared: Spec, stored: Campaign) -> list[str]:
    """Changes that are allowed, but that the user may not have meant."""
    found = []
    if _depends_on_spec(stored) and declared.objective != stored.spec.objective:
        found.append(f"A campaign keeps its first objective: {stored.spec.objective}")
    old, new = stored.spec.experiment, declared.experiment
    if stored.ok and old and new and _program(old) != _program(new):
        found.append("[experiment] has changed. The earlier results are taken to hold still.")
    return found


def _program(experiment: Experiment) -> tuple[str, ...]:
    """What is run, leaving aside where the project lies."""
    return (*experiment.command, Path(experiment.function or experiment.table).name)


def _depends_on_spec(stored: Campaign) -> bool:
    """Whether anything has been recorded that another spec could make meaningless."""
    return bool(stored.state["trials"]) or any("params" in step for step in stored.state["steps"])


def check_count(name: str, value: object, least: int = 1) -> int:
    try:
        return check_whole(name, value, least)
    except ValueError as error:
        raise InputError(str(error)) from None


def check_seed(seed: int | None) -> int | None:
    if seed is not None and not is_whole(seed):
        raise InputError(f"The seed must be a whole number, not {seed!r}.")
    return None if seed is None else int(seed)


def opening_state(
    declared: Spec, spec: Spec, stored: Campaign | None, seed: int | None, model: str | None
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
    if seed is not None and not stored.budgeted:
        update["seed"] = seed
    elif seed not in (None, stored.state["seed"]):
        raise InputError(
            f"This campaign has the seed {stored.state['seed']}, not {seed}. "
            "Leave the seed out to continue it, or use another folder for a new one."
        )
    old: Mapping[str, Any] = stored.state
    changes = {key: value for key, value in update.items() if old[key] != value}
    return upgrade(old) | changes | _reopen(spec, stored)


def _reopen(spec: Spec, stored: Campaign) -> dict[str, Any]:
    """Let the guards judge afresh whether the campaign is over."""
    state = stored.state
    update: dict[str, Any] = {"conclusion": ""}
    old, new = stored.spec.to_json(), spec.to_json()
    moved = any(old[key] != new[key] for key in ("parameters", "constraints", "metric_details"))
    resized = stored.spec.budget.trials != spec.budget.trials
    if moved or resized or state["stop_reason"] != "finished":  # a granted FINISH stands
        update["stop_reason"] = None
    if _may_have_been_fixed(spec, stored):
        update["failures_excused"] = sum(trial["status"] == "failed" for trial in stored.budgeted)
    if state["decision"] and (moved or "stop_reason" in state["decision"]):
        update["decision"] = None
    if old != new:
        update["asked"] = None
    if moved:
        update |= {"analysis": [], "summary": Summary(text="", covers=0)}
    changed = {trial["trial"]: trial for trial in backfilled(spec, stored)}
    if not spec.manual:  # at the bench, a trial that was handed out may be under way
        outside = (
            t for t in under_spec(spec, stored).pending if not spec.space.contains(t["params"])
        )
        changed |= {trial["trial"]: _withdrawn(trial) for trial in outside}
    return update | {"trials": list(changed.values())}


def _may_have_been_fixed(spec: Spec, stored: Campaign) -> bool:
    """Whether nothing has worked yet, and that run has ended or the spec's experiment is new."""
    if spec.manual or any(trial["status"] == "ok" for trial in stored.budgeted):
        return False
    old, new = stored.spec.to_json(), spec.to_json()
    is_edited = any(old[key] != new[key] for key in ("experiment", "metric_details"))
    has_ended = stored.state["conclusion"] and stored.state["stop_reason"] in ("failures", "trials")
    return bool(stored.failed and (is_edited or has_ended))


def under_spec(spec: Spec, stored: Campaign) -> Campaign:
    """A stored campaign as today's spec sees it: a parameter that joined has its `was` value."""
    trials = [with_was(spec, trial) for trial in stored.state["trials"]]
    return Campaign(spec, {**stored.state, "trials": trials})


def backfilled(spec: Spec, stored: Campaign) -> list[Trial]:
    """The trials that `under_spec` changes."""
    return [new for old in stored.state["trials"] if (new := with_was(spec, old)) != old]


def with_was(spec: Spec, trial: Trial) -> Trial:
    """The trial remembers which values came from `was`, so that a mistyped one can be put right."""
    joined = {name for name, each in spec.space.parameters.items() if each.was is not None}
    if not joined:
        return trial
    assumed = trial.get("from_was", [])
    kept = {k: v for k, v in trial["params"].items() if not (k in assumed and k in joined)}
    added = {k: v for k, v in spec.space.backfill(kept).items() if k not in kept}
    if not added:
        return trial
    return {**trial, "params": kept | added, "from_was": sorted({*assumed, *added})}


def _withdrawn(trial: Trial) -> Trial:
    return {**trial, "status": "withdrawn", "note": "the spec no longer allows these settings"}

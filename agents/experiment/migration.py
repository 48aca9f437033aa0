"""Bring the state of a campaign that an earlier release stored up to today's format."""

from collections.abc import Mapping
from typing import Any

from .state import DESIGN_RUN, FORMAT, new_state

ADDED_IN_FORMAT_2 = ("steering", "letters", "memo", "asked")


def upgrade(state: Mapping[str, Any]) -> dict[str, Any]:
    """The update that makes a stored state current. It is empty if the state already is."""
    if state["format"] == FORMAT:
        return {}
    blank: Mapping[str, Any] = new_state()
    update = {"format": FORMAT, **{key: blank[key] for key in ADDED_IN_FORMAT_2}}
    update["analysis"] = []  # format 1 stated its uncertainties too narrowly
    return {**update, "decision": state["decision"] and _with_runs(state["decision"])}


def _with_runs(decision: Mapping[str, Any]) -> Mapping[str, Any]:
    """In format 1 a decision held the keys of its one run. Now it holds a list of runs."""
    if decision["action"] != DESIGN_RUN or "runs" in decision:
        return decision
    rest = dict(decision)
    run = {key: rest.pop(key) for key in ("params", "source", "replicate_of") if key in rest}
    return {**rest, "runs": [run]}


def readable(state: Mapping[str, Any]) -> dict[str, Any]:
    """A stored state in today's form. Its `format` stays until a run writes to it."""
    return {**state, **upgrade(state), "format": state["format"]}

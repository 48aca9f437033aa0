"""Bring the state of a campaign that an earlier release stored up to today's format."""

from collections.abc import Mapping
from typing import Any

from .state import FORMAT, new_state

ADDED_IN_FORMAT_2 = ("steering", "letters")


def upgrade(state: Mapping[str, Any]) -> dict[str, Any]:
    """The update that makes a stored state current. It is empty if the state already is."""
    if state["format"] == FORMAT:
        return {}
    blank: Mapping[str, Any] = new_state()
    return {"format": FORMAT, **{key: blank[key] for key in ADDED_IN_FORMAT_2}}


def readable(state: Mapping[str, Any]) -> dict[str, Any]:
    """A stored state with every key of today's. Its `format` stays until a run writes to it."""
    return {**upgrade(state), **state}

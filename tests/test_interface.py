"""A program that follows the manual of a release keeps working: what that shows is pinned."""

import json
from pathlib import Path

import pytest

from support import interface

RECORDS = sorted((Path(__file__).parent / "fixtures").glob("interface-*.json"))

# Breaks that were made on purpose, as the test words them. Each has an upgrade step in the manual.
ON_PURPOSE = {
    "steploop.tools.memory_tools: user is now None",
    "steploop.agents.create_code_agent: user is now None",
    "steploop.tools.experiments.Outcome: warning is gone",  # shown only as a field of a trial
}


@pytest.fixture(params=RECORDS, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def breaks(function, order=(), defaults=None):
    """The ways in which a call that the manual showed could go wrong with today's `function`."""
    if defaults is None:
        return
    today = {each.name: each for each in interface.parameters(function)}
    kinds = {each.kind.name for each in today.values()}
    positions = interface.by_position(function)[: len(order)]
    if positions != list(order[: len(positions) if "VAR_POSITIONAL" in kinds else None]):
        yield "the order of the arguments has changed"
    for name, default in defaults.items():
        if name not in today:
            if "VAR_KEYWORD" not in kinds:
                yield f"{name} is gone"
        elif default not in ("required", interface.default_of(today[name])):
            yield f"{name} is now {interface.default_of(today[name])}"
    for name, each in today.items():
        gathers = each.kind.name.startswith("VAR_")
        if name not in defaults and not gathers and each.default is each.empty:
            yield f"{name} is required"


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda a, b=1, d=2, *, c=None: 0, False),
        (lambda a=0, b=1, c=None: 0, False),
        (lambda a, b=1, **options: 0, False),
        (lambda b=1, a=0, *, c=None: 0, True),
        (lambda a, *, b=1, c=None: 0, True),
        (lambda a, b=2, *, c=None: 0, True),
        (lambda a, b=1: 0, True),
        (lambda a, b=1, *, c=None, d: 0, True),
    ],
)
def test_what_counts_as_a_break(function, broken):
    defaults = {"a": "required", "b": "1", "c": "None"}
    assert any(breaks(function, ["a", "b"], defaults)) == broken


def test_every_name_in_the_manual_takes_the_same_arguments(released):
    problems = set()
    for path, call in released.items():
        if path.startswith("steploop."):
            try:
                problems |= {f"{path}: {why}" for why in breaks(interface.find(path), **call)}
            except (AttributeError, ImportError):
                problems.add(f"{path} is gone")
    assert sorted(problems - ON_PURPOSE) == []


def test_every_command_in_the_manual_takes_the_same_flags(released):
    today = interface.commands()
    for command, old in released.items():
        if not command.startswith("steploop."):
            assert set(old["flags"]) <= set(today[command]["flags"]), command
            assert today[command]["positionals"] >= old["positionals"], command

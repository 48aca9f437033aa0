"""A program written against a release keeps working: its names, arguments and flags are pinned."""

import json
from itertools import takewhile
from pathlib import Path

import pytest

from support import interface

RECORDS = sorted((Path(__file__).parent / "fixtures").glob("interface-*.json"))


@pytest.fixture(params=RECORDS, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def name_of(argument):
    return argument.partition("=")[0]


def positional(arguments):
    return [name_of(each) for each in takewhile(lambda each: each[0] != "*", arguments)]


def breaks(old, new):
    """The ways in which a call that suited the `old` arguments could fail with the `new`."""
    now = {name_of(argument): argument for argument in new}
    if positional(new)[: len(positional(old))] != positional(old):
        yield "the order of the arguments has changed"
    for argument in old:
        current = now.pop(name_of(argument), None)
        if current is None and argument != "*":
            yield f"{argument} is gone"
        elif "=" in argument and current != argument:
            yield f"{argument} is now {current}"
    yield from (f"{each} is required" for each in now.values() if each.isidentifier())


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (["a", "b=1", "d=2", "*", "c=None"], False),
        (["a=0", "b=1", "c=None"], False),
        (["b=1", "a=0", "*", "c=None"], True),
        (["a", "*", "b=1", "c=None"], True),
        (["a", "b=2", "*", "c=None"], True),
        (["a", "b=1"], True),
        (["a", "b=1", "*", "c=None", "d"], True),
    ],
)
def test_what_counts_as_a_break(new, broken):
    assert any(breaks(["a", "b=1", "*", "c=None"], new)) == broken


def test_every_released_name_takes_the_same_arguments(released):
    today = interface.names()
    names = {name: old for name, old in released.items() if name.startswith("steploop.")}
    assert names.keys() - today.keys() == set()
    problems = [f"{name}: {why}" for name, old in names.items() for why in breaks(old, today[name])]
    assert problems == []


def test_every_released_command_takes_the_same_flags(released):
    today = interface.commands()
    for command, old in released.items():
        if not command.startswith("steploop."):
            assert set(old["flags"]) <= set(today[command]["flags"]), command
            assert today[command]["positionals"][: len(old["positionals"])] == old["positionals"]

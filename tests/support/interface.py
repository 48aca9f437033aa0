"""Describe the public interface as plain data: exported names, their arguments, and the flags.

After a release, record it with `python tests/support/interface.py > tests/fixtures/NAME.json`.
"""

import argparse
import inspect
import json
from functools import cached_property
from importlib import import_module
from pathlib import Path

import steploop
from steploop.agents.app.cli.main import build_parser

GATHERING = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
PLAIN_VALUES = (bool, int, float, str, type(None))

# Only `compile` can make a compiled graph. Its constructor and these members deal in types that are
# not exported, and the manual names none of them.
COMPILED = "steploop.engine.CompiledStateGraph"
MACHINERY = (
    *("joins", "state", "input", "output", "types", "shape", "deferred", "codec"),
    *("subgraph_of", "at", "breakpoints", "read_context"),
)


def packages():
    root = Path(steploop.__file__).parent
    for top in ("engine", "tools", "agents"):
        for file in sorted((root / top).rglob("__init__.py")):
            yield import_module(".".join(file.parent.relative_to(root.parent).parts))


def arguments(function):
    """As they would be typed, such as ["spec", "n=1", "*", "seed=None"]. "…" is any other value."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    written = []
    for parameter in parameters:
        if parameter.kind in GATHERING:
            written.append(GATHERING[parameter.kind])
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        if parameter.default is parameter.empty:
            written.append(parameter.name)
        else:
            plain = isinstance(parameter.default, PLAIN_VALUES)
            written.append(f"{parameter.name}={repr(parameter.default) if plain else '…'}")
    return written


def members(cls):
    """The public methods, properties and fields that our own classes give to `cls`."""
    for owner in reversed(cls.__mro__):
        if not owner.__module__.startswith("steploop"):
            continue
        yield from ((name, []) for name in inspect.get_annotations(owner) if name[0] != "_")
        for name, member in vars(owner).items():
            if name[0] == "_" and name != "__call__":
                continue
            if isinstance(member, property | cached_property):
                yield name, []
            elif inspect.isroutine(member):
                yield name, arguments(getattr(cls, name))


def names():
    found = {}
    for package in packages():
        for name in getattr(package, "__all__", ()):
            path, value = f"{package.__name__}.{name}", getattr(package, name)
            ours = getattr(value, "__module__", "").startswith("steploop")
            found[path] = arguments(value) if ours and callable(value) else []
            if ours and inspect.isclass(value):
                found |= {f"{path}.{member}": taken for member, taken in members(value)}
    for member in MACHINERY:
        found.pop(f"{COMPILED}.{member}", None)
    return found | {COMPILED: []}


def commands(parser=None, command="steploop"):
    """Each command's flags, and its positional arguments in order."""
    found = {command: {"flags": [], "positionals": []}}
    for action in (parser or build_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                found |= commands(subparser, f"{command} {name}")
        elif action.option_strings:
            found[command]["flags"] += action.option_strings
        else:
            found[command]["positionals"].append(action.dest)
    return found


if __name__ == "__main__":
    entries = (names() | commands()).items()
    lines = [f'"{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in entries]
    print("{\n" + ",\n".join(lines) + "\n}")

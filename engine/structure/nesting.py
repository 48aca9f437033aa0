"""Finding the graphs that a node may call, so that their checkpoints can be read without it."""

import inspect
from collections.abc import Iterator
from typing import Any

from .blueprint import Blueprint


def graphs_called_by(blueprint: Blueprint, name: str) -> dict[str, Blueprint]:
    """The graphs that a node refers to, by labels such as `paid`, `self.app` or `APPS['paid']`.

    A node that is itself a graph has the one label "".
    """
    if name in blueprint.subgraphs:
        return {"": blueprint.subgraphs[name]}
    if name not in blueprint.nodes:
        return {}
    found = {}
    for label, value in _variables_of(blueprint.nodes[name].function.code):
        if inner := _blueprint_of(value):
            found[label] = inner
        elif type(value) in (dict, list, tuple):
            found |= {f"{label}[{key!r}]": inner for key, inner in _graphs_in(value)}
    return found


def _variables_of(code: Any) -> Iterator[tuple[str, Any]]:
    """The closure's variables, the globals that it uses, and the attributes of its `self`."""
    code = inspect.unwrap(code)
    if inspect.isfunction(code) or inspect.ismethod(code):
        function: Any = getattr(code, "__func__", code)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            try:
                yield name, cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        yield from ((name, function.__globals__.get(name)) for name in _names_in(function.__code__))
        attributes = getattr(getattr(code, "__self__", None), "__dict__", {})
        yield from ((f"self.{name}", value) for name, value in list(attributes.items()))


def _names_in(code: Any) -> list[str]:
    """The global names in compiled code, and in the comprehensions and lambdas inside it."""
    inner = (name for each in code.co_consts if inspect.iscode(each) for name in _names_in(each))
    return [*code.co_names, *inner]


def _graphs_in(container: Any) -> Iterator[tuple[Any, Blueprint]]:
    """The graphs that it begins with. Stopping at the first other item spares a walk over data."""
    for key, item in container.items() if type(container) is dict else enumerate(container):
        if (inner := _blueprint_of(item)) is None:
            return
        yield key, inner


def _blueprint_of(value: Any) -> Blueprint | None:
    # Statically, because the variable may be anything, such as a proxy that connects when touched.
    found = inspect.getattr_static(value, "blueprint", None)
    return found if type(found) is Blueprint else None

"""Exports that are imported on first use, so that a program loads only what it names.

A package lists each name twice: under `if TYPE_CHECKING:` for type checkers and editors, and in the
`else` for `lazy_exports`. A type checker then sees no `__getattr__`, and catches a misspelt name.
"""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_exports(
    package: str, names_by_module: Mapping[str, str]
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__all__`, `__getattr__` and `__dir__`. Spaces separate a module's names."""
    homes = {name: module for module, names in names_by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return sorted(homes), find, lambda: sorted(homes)

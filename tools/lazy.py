"""Exports that are imported on first use, so that `steploop --help` loads almost nothing."""

import sys
from importlib import import_module
from typing import Any


def find_export(package: str, name: str, modules: list[str]) -> Any:
    """A name in the package's `__all__`, from the first of its `modules` that has it."""
    if name in sys.modules[package].__all__:
        for module in modules:
            names = vars(import_module(f".{module}", package))
            if name in names:
                return names[name]
    raise AttributeError(f"module {package!r} has no attribute {name!r}")

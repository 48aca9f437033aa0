"""Agents: graphs built from the runtime and the tools."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .experiment import ask, optimize, tell

# Each name is imported on first use, so that `steploop --help` loads none of them.
_MODULES = {
    "ask": "experiment",
    "optimize": "experiment",
    "tell": "experiment",
}

__all__ = [
    "ask",
    "optimize",
    "tell",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)

"""A fixture that runs a test twice: on steploop, and on LangGraph where that is installed."""

from importlib import import_module
from types import SimpleNamespace

import pytest

from steploop import engine

_LANGGRAPH = "config errors func graph runtime types checkpoint.memory store.base store.memory"


@pytest.fixture(params=["steploop", "langgraph"])
def api(request):
    """The runtime's names in one place, as `steploop.engine` has them."""
    if request.param == "steploop":
        return engine
    pytest.importorskip("langgraph")
    names = dict(vars(import_module("langchain_core.messages")))
    for module in _LANGGRAPH.split():
        names |= vars(import_module(f"langgraph.{module}"))
    return SimpleNamespace(**names)

"""Tool parameters that the program fills. The model neither sees nor sets them.

A parameter is marked by its annotation. Marks are recognised by the names of their classes, so
LangChain's count as ours, and so does one that was imported only for type checking.
"""

from dataclasses import dataclass
from typing import Any, get_args, get_origin

from .context import StreamWriter
from .hints import hints_of, missing_name


class InjectedToolArg:
    """`Annotated[str, InjectedToolArg]` gets its value from the code that invokes the tool."""


@dataclass(frozen=True)
class InjectedState(InjectedToolArg):
    """`Annotated[dict, InjectedState]` gets the graph's state, or one `field` of it."""

    field: str | None = None


class InjectedToolCallId(InjectedToolArg):
    """`Annotated[str, InjectedToolCallId]` gets the id of the call."""


class InjectedStore(InjectedToolArg):
    """`Annotated[BaseStore, InjectedStore]` gets what the graph was given as `compile(store=…)`."""


@dataclass(frozen=True)
class ToolRuntime:
    """A parameter of this type gets all that the other marks give, together."""

    state: Any
    tool_call_id: str | None
    config: dict[str, Any]
    context: Any
    store: Any
    stream_writer: StreamWriter

    def __class_getitem__(cls, _types: Any) -> Any:
        return cls  # LangGraph's takes one type or two


@dataclass(frozen=True)
class Injection:
    """What a marked parameter is filled with."""

    source: str  # one of the values of _SOURCES
    state_key: str | None = None


_SOURCES = {
    "InjectedToolArg": "caller",
    "InjectedState": "state",
    "InjectedToolCallId": "call_id",
    "InjectedStore": "store",
    "InjectedConfig": "config",
    "RunnableConfig": "config",
    "Runtime": "runtime",
    "ToolRuntime": "tool_runtime",
}
# A class of the user's own that happens to be called Runtime is no mark.
_PACKAGES = (__name__.rpartition(".")[0], "langchain", "langgraph")


def injections_of(owner: Any) -> dict[str, Injection]:
    """The marked parameters of a function, or the marked fields of a class."""
    found = {name: _injection_in(hint) for name, hint in hints_of(owner).items()}
    return {name: injection for name, injection in found.items() if injection and name != "return"}


def _injection_in(hint: Any) -> Injection | None:
    for name in _class_names(get_origin(hint) or hint):
        if name in _SOURCES:
            key = getattr(hint, "field", None)
            return Injection(_SOURCES[name], key if isinstance(key, str) else None)
        if "InjectedState(" in name:  # showing it to the model instead would let the model set it
            raise ValueError(f"Cannot read {name}. Import InjectedState outside TYPE_CHECKING.")
    # In `Annotated[T, mark]` the mark comes last, and says more than the type does.
    found = list(filter(None, map(_injection_in, reversed(get_args(hint)))))
    # But a bare InjectedToolArg says less than a type that the run can fill, such as a config.
    return min(found, key=lambda injection: injection.source == "caller", default=None)


def _class_names(hint: Any) -> list[str]:
    """The names under which a class, or an instance of one, could be a mark."""
    if name := missing_name(hint):
        return [name]
    kind = hint if isinstance(hint, type) else type(hint)
    return [base.__name__ for base in kind.__mro__ if base.__module__.startswith(_PACKAGES)]

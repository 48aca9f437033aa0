"""The user's code as the runtime holds it: nodes, and the routers on their conditional edges."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, get_args, get_origin

from .config import RunnableConfig
from .context import StreamWriter
from .control import Command, RetryPolicy, Send, Target
from .hints import Unresolved, hints_of, signature_of
from .state import Schema, has_fields

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph

# A parameter with one of these names is filled from the task's attribute.
INJECTED = {"config": "config", "runtime": "runtime", "writer": "write_custom", "store": "store"}


class Function:
    """A callable, or an object with `invoke` or `ainvoke`, and the extra arguments it asks for."""

    def __init__(self, source: Any) -> None:
        self.blocking: Callable[..., Any] | None = getattr(source, "invoke", None)
        self.awaitable: Callable[..., Any] | None = getattr(source, "ainvoke", None)
        if not (self.blocking or self.awaitable):
            if not callable(source):
                raise TypeError(f"Expected a function or a compiled graph, not {source!r}.")
            if is_async(source):
                self.awaitable = source
            else:
                self.blocking = source
        self.name = name_of(source)
        self.code: Callable[..., Any] = self.blocking or self.awaitable or source
        try:
            parameters = list(signature_of(self.code).parameters.values())
        except ValueError:  # a built-in
            parameters = []
        self.parameters = [each.name for each in parameters]
        bound = getattr(self.code, "keywords", ())  # what functools.partial gives it already
        self.wants = [
            p.name for p in parameters[1:] if self._is_injected(p) and p.name not in bound
        ]

    def _is_injected(self, parameter: inspect.Parameter) -> bool:
        """One with a type and a default of its own, as in `store: Index = INDEX`, is the user's."""
        if parameter.name not in INJECTED:
            return False
        default = parameter.default
        if parameter.annotation is parameter.empty or default is parameter.empty or default is None:
            return True
        hint = hints_of(self.code)[parameter.name]
        if isinstance(hint, Unresolved):
            return hint.__name__ in ("RunnableConfig", "StreamWriter")
        return hint in (RunnableConfig, StreamWriter)

    def hint(self, name: str) -> Any:
        """An annotation of the function, or None."""
        hint = hints_of(self.code).get(name)
        return get_args(hint)[0] if get_origin(hint) is Annotated else hint

    def input_class(self) -> Any:
        """The state class that the first parameter is annotated with, if any."""
        hint = self.hint(self.parameters[0]) if self.parameters else None
        return hint if has_fields(hint) else None

    def named_targets(self) -> list[str]:
        """The nodes that a return annotation of `Literal[…]` or `Command[Literal[…]]` lists."""
        return _literals(self.hint("return"))


class Branch(NamedTuple):
    """A conditional edge. `paths` maps what the router returns to node names."""

    router: Function
    schema: Schema
    paths: Mapping[Hashable, str] | None

    def targets(self, choice: Any) -> list[Target]:
        choices = choice if isinstance(choice, list | tuple) else [choice]
        if self.paths is None:
            return list(choices)
        try:
            return [c if isinstance(c, Send) else self.paths[c] for c in choices]
        except KeyError as error:
            raise KeyError(
                f"The router {self.router.name!r} returned {error}, "
                f"which is not among its paths: {list(self.paths)}."
            ) from None


@dataclass(eq=False, repr=False)
class Node:
    """A named function with its outgoing edges."""

    name: str
    function: Function
    schema: Schema
    retry_policies: Sequence[RetryPolicy] = ()
    defer: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)
    destinations: Mapping[str, str | None] = field(default_factory=dict)  # for drawings: to, label
    subgraph: "CompiledStateGraph | None" = None
    edges: list[str] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)


def is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def name_of(source: Any) -> str:
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else getattr(source, "__name__", type(source).__name__)


def _literals(hint: Any) -> list[str]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    parts = get_args(hint)
    if get_origin(hint) is Command or any(get_origin(part) is Command for part in parts):
        return [name for part in parts for name in _literals(part)]
    return []

"""The user's code as the runtime holds it: nodes, and the routers on conditional edges."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NoReturn, get_args, get_origin

from ..config import RunnableConfig
from ..context import StreamWriter, get_config, get_runtime, get_store, get_stream_writer
from ..control import Command, Send, Target
from ..hints import hints_of, missing_name, signature_of
from .schemas import has_fields
from .state import Schema

# A parameter with one of these names is filled in when the function is called.
INJECTED: dict[str, Callable[[], Any]] = {
    "config": get_config,
    "runtime": get_runtime,
    "writer": get_stream_writer,
    "store": get_store,
}

# One attempt at a task calls its node and its routers. A wrapper is given the task and the attempt,
# and may repeat it or cut it short. So retries (running/retries.py) need no code in the loop.
Attempt = Callable[[], Awaitable[None]]
Wrapper = Callable[[Any, Attempt], Awaitable[None]]


class Function:
    """The user's callable, or object with `invoke` or `ainvoke`, made to take only the state.

    `call` blocks. `acall` is its async form, where there is one.
    """

    def __init__(self, source: Any) -> None:
        blocking, awaitable = getattr(source, "invoke", None), getattr(source, "ainvoke", None)
        if not (blocking or awaitable):
            if not callable(source):
                raise TypeError(f"Expected a function or a compiled graph, not {source!r}.")
            blocking, awaitable = (None, source) if is_async(source) else (source, None)
        self.name = name_of(source)
        self.code: Callable[..., Any] = blocking or awaitable or source
        try:
            parameters = list(signature_of(self.code).parameters.values())
        except ValueError:  # a built-in
            parameters = []
        self.parameters = [each.name for each in parameters]
        injected = [each.name for each in parameters[1:] if self._is_injected(each)]
        self.call = _injecting(blocking, injected) if blocking else self._refuse_to_block
        self.acall = _injecting(awaitable, injected) if awaitable else None

    def hint(self, name: str) -> Any:
        """The type that a parameter, or "return", is annotated with, or None."""
        hint = hints_of(self.code).get(name)
        return get_args(hint)[0] if get_origin(hint) is Annotated else hint

    def input_class(self) -> Any:
        """The state class that the first parameter is annotated with, if any."""
        hint = self.hint(self.parameters[0]) if self.parameters else None
        return hint if has_fields(hint) else None

    def named_targets(self) -> list[str]:
        """The nodes that a return annotation of `Literal[…]` or `Command[Literal[…]]` lists."""
        return _literals(self.hint("return"))

    def _is_injected(self, parameter: inspect.Parameter) -> bool:
        """Whether we fill it in. We leave alone one that functools.partial has filled, and one
        with a type and a default of its own, as in `store: Index = INDEX`."""
        name, default = parameter.name, parameter.default
        if name not in INJECTED or name in getattr(self.code, "keywords", ()):
            return False
        if parameter.annotation is parameter.empty or default is parameter.empty or default is None:
            return True
        hint = hints_of(self.code)[name]
        ours = (RunnableConfig, StreamWriter, "RunnableConfig", "StreamWriter")
        return (missing_name(hint) or hint) in ours

    def _refuse_to_block(self, state: Any) -> NoReturn:
        raise TypeError(f"{self.name!r} is async. Run the graph with ainvoke or astream.")


class Node(NamedTuple):
    """A function of the graph. `schema` says which keys of the state it sees."""

    function: Function
    schema: Schema
    wrappers: Sequence[Wrapper]  # innermost first
    defer: bool  # it waits until no other node is due
    metadata: Mapping[str, Any]
    destinations: Mapping[str, str | None]  # for drawings: where its Commands may go, with labels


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


def is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def name_of(source: Any) -> str:
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else getattr(source, "__name__", type(source).__name__)


def _injecting(code: Callable[..., Any], names: list[str]) -> Callable[[Any], Any]:
    if not names:
        return code
    return lambda state: code(state, **{name: INJECTED[name]() for name in names})


def _literals(hint: Any) -> list[str]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    parts = get_args(hint)
    if get_origin(hint) is Command or any(get_origin(part) is Command for part in parts):
        return [name for part in parts for name in _literals(part)]
    return []

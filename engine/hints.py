"""What the user's annotations say: of a node's parameters, and of the state's keys.

An annotation may be text (`from __future__ import annotations`) or lazy (Python 3.14), and it may
use a name that does not exist at run time, such as one imported under `if TYPE_CHECKING:`. Such a
name becomes an `Unresolved` class, and the rest of the annotation keeps its meaning.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    NoReturn,
    get_args,
    get_origin,
    get_type_hints,
)

from .context import (
    RunnableConfig,
    StreamWriter,
    get_config,
    get_runtime,
    get_store,
    get_stream_writer,
)
from .extras.values import is_storable_class
from .kernel.control import Command
from .kernel.graph import name_of
from .kernel.routing import Function
from .kernel.state import Schema, Scratch, StateKey, read_key, read_schema

# No annotation can make these two fail, since they resolve none. `hints_of` does that.
if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    _annotations = functools.partial(get_annotations, format=Format.FORWARDREF)
    signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _annotations, signature_of = inspect.get_annotations, inspect.signature


class Unresolved(type):
    """The type of every stand-in for a missing name: test with `isinstance(hint, Unresolved)`.

    A stand-in's `__name__` is the name. It allows what annotations do to names: `np.ndarray`,
    `Frame[int]` and `Frame | None`. Pydantic accepts any value for it.
    """

    def __getattr__(cls, name: str) -> "Unresolved":
        if name.startswith(("_", "model_")):  # typing and pydantic probe classes for these
            raise AttributeError(name)
        return Unresolved(name, (), {})

    def __getitem__(cls, _arguments: Any) -> "Unresolved":
        return cls

    def __get_pydantic_core_schema__(cls, _source: Any, handler: Any) -> Any:
        return handler(Any)


def hints_of(owner: Any) -> dict[str, Any]:
    """The resolved annotations of a class's fields, or of a callable's parameters and "return".

    `Annotated` is kept. A callable may be a partial, a decorated function, a method or an object.
    """
    if isinstance(owner, type):
        return _class_hints(owner)
    try:
        signature = signature_of(owner)
    except ValueError:  # a built-in
        return {}
    written = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    written["return"] = signature.return_annotation
    scope = scope_of(owner)
    return {
        name: _resolve(annotation, scope)
        for name, annotation in written.items()
        if annotation is not signature.empty
    }


def missing_name(hint: Any) -> str | None:
    """The name that a hint, or a mark inside `Annotated`, stands in for, if it is a stand-in."""
    if isinstance(hint, ForwardRef):  # how Python 3.14 leaves a mark that it cannot find
        return hint.__forward_arg__
    return hint.__name__ if isinstance(hint, Unresolved) else None


def has_fields(kind: Any) -> bool:
    """Whether it is a class that annotates any field, or inherits from one that does."""
    kind = get_origin(kind) or kind
    return isinstance(kind, type) and any(_annotations(base) for base in kind.__mro__)


def is_pydantic(kind: Any) -> bool:
    """Whether it is a pydantic model class, told without importing pydantic."""
    return isinstance(kind, type) and hasattr(kind, "model_fields")


def _class_hints(kind: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if written := _annotations(base):
            # The module comes last, so that in `date: date = None` the type is not the default.
            scope = {base.__name__: base, **vars(base), **_module_names(base)}
            hints |= {name: _resolve(annotation, scope) for name, annotation in written.items()}
    return hints


def scope_of(function: Any) -> dict[str, Any]:
    """The global names of the code that was annotated, under any wrappers around it."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return scope_of(function.func)
    if not (inspect.isroutine(function) or isinstance(function, type)):
        function = inspect.unwrap(type(function).__call__)
    return getattr(function, "__globals__", None) or _module_names(function)


def _module_names(owner: Any) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})


def _resolve(annotation: Any, scope: dict[str, Any]) -> Any:
    """Evaluate one annotation, with a stand-in for each name that turns out to be missing."""
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    stand_ins: dict[str, Any] = {}
    while True:
        try:
            return get_type_hints(holder, scope, stand_ins, include_extras=True)["hint"]
        except Exception as error:
            missing = error.name if isinstance(error, NameError) else None
            if missing is None or missing in stand_ins:  # it is no type at all, such as prose
                return Unresolved(repr(annotation), (), {})
            stand_ins[missing] = Unresolved(missing, (), {})


# Nodes and routers

# A parameter with one of these names is filled in when the function is called.
INJECTED: dict[str, Callable[[], Any]] = {
    "config": get_config,
    "runtime": get_runtime,
    "writer": get_stream_writer,
    "store": get_store,
}


class FullFunction(Function):
    """The user's callable, or object with `invoke` or `ainvoke`, made to take only the state.

    `call` blocks. `acall` is its async form, where there is one.
    """

    def __init__(self, source: Any) -> None:
        blocking, awaitable = getattr(source, "invoke", None), getattr(source, "ainvoke", None)
        if not (blocking or awaitable):
            if not callable(source):
                raise TypeError(f"Expected a function or a compiled graph, not {source!r}.")
            blocking, awaitable = (None, source) if is_async(source) else (source, None)
        self.code: Callable[..., Any] = blocking or awaitable or source
        try:
            parameters = list(signature_of(self.code).parameters.values())
        except ValueError:  # a built-in
            parameters = []
        self.parameters = [each.name for each in parameters]
        injected = [each.name for each in parameters[1:] if self._is_injected(each)]
        call = _injecting(blocking, injected) if blocking else self._refuse_to_block
        acall = _injecting(awaitable, injected) if awaitable else None
        super().__init__(name_of(source), call, acall)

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


def is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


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


# The state

# The run sets keys of these types before each step, so that a node can stop short of the limit.
COUNTDOWN = object()
RemainingSteps = Annotated[int, Scratch, COUNTDOWN]
IsLastStep = Annotated[bool, Scratch, COUNTDOWN]

# Marks keys of a graph's output that, as a node, it shares only with a state that has them all.
OWN_KEY = "steploop: own key"


def read_any_schema(kind: Any) -> Schema:
    """As the kernel's `read_schema`, and also of a pydantic model or of unresolved annotations."""
    if is_pydantic(kind) and kind.model_fields:
        kind.model_rebuild(raise_errors=False)
        keys = {name: _pydantic_key(info) for name, info in kind.model_fields.items()}
        schema = Schema(kind, keys, is_root=False, is_object=True)
    else:
        schema = read_schema(kind, hints_of)
    return schema._replace(keys={name: _checked(name, key) for name, key in schema.keys.items()})


def _pydantic_key(info: Any) -> StateKey:
    default = functools.partial(info.get_default, call_default_factory=True)
    return read_key(info.rebuild_annotation(), None if info.is_required() else default)


def _checked(name: str, key: StateKey) -> StateKey:
    for unknown in filter(None, map(missing_name, key.marks or [key.annotation])):
        raise ValueError(  # it may be a reducer, or an alias that holds one
            f"Cannot read the annotation of {name!r}: {unknown!r} is not defined. "
            "Define or import that name at the top level of its module."
        )
    if key.reducer:
        try:
            signature_of(key.reducer).bind("old", "new")
        except TypeError:
            raise ValueError(f"The reducer of {name!r} must take two values: old, new.") from None
        except ValueError:
            pass  # a built-in such as max does not tell its signature
    return key._replace(empty=None) if missing_name(key.annotation) else key


def classes_in(hints: Iterable[Any]) -> list[type]:
    """The storable classes that annotations lead to, through their fields and subclasses."""
    from .messages import BaseMessage  # ours are stored in their own way

    found: list[type] = []
    queue, seen = list(hints), set()
    for hint in queue:
        if id(hint) in seen:
            continue
        seen.add(id(hint))
        if get_origin(hint) is Annotated:  # its marks are no types
            queue.append(get_args(hint)[0])
            continue
        queue += [*get_args(hint), get_origin(hint), getattr(hint, "__value__", None)]
        if not isinstance(hint, type) or hint.__module__ == BaseMessage.__module__:
            continue
        if is_pydantic(hint):
            queue += [field.annotation for field in hint.model_fields.values()]  # type: ignore[attr-defined]
        else:
            queue += hints_of(hint).values()
        if is_storable_class(hint):
            found.append(hint)
            queue += hint.__subclasses__()
    return found

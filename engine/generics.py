"""What a type checker knows of a graph: its type parameters, and what may be a node.

They are LangGraph's, in its order: `StateGraph[State, Context, Input, Output]`. One that is left
out has a default. Python 3.11 has no such defaults, so only the type checker is told of them.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Protocol, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import TypeVar  # type checkers bring their own copy
else:
    import typing

    def TypeVar(name, default=None, **options):
        return typing.TypeVar(name, **options)


StateT = TypeVar("StateT", default=Any)
ContextT = TypeVar("ContextT", default=Any)
InputT = TypeVar("InputT", default=StateT)
OutputT = TypeVar("OutputT", default=StateT)

if TYPE_CHECKING:
    from .context import Runtime

    Seen = TypeVar("Seen", contravariant=True)  # the type of a node's first parameter

    class _Dataclass(Protocol):
        __dataclass_fields__: ClassVar[dict[str, Any]]

    class _PydanticModel(Protocol):
        __pydantic_fields_set__: set[str]

    # In place of the graph's state, a node may take any class with keys.
    OwnState = TypeVar("OwnState", bound=_Dataclass | _PydanticModel | Mapping[str, Any])

    # A type cannot say "any of these parameters", so each usual choice of them is spelt out.

    class _ConfigFirst(Protocol[Seen]):
        def __call__(self, state: Seen, /, config: Any, *args: Any, **more: Any) -> Any: ...

    class _Config(Protocol[Seen]):
        def __call__(self, state: Seen, /, *, config: Any) -> Any: ...

    class _Store(Protocol[Seen]):
        def __call__(self, state: Seen, /, *, store: Any) -> Any: ...

    class _Writer(Protocol[Seen]):
        def __call__(self, state: Seen, /, *, writer: Any) -> Any: ...

    class _Runtime(Protocol[Seen, ContextT]):
        def __call__(self, state: Seen, /, *, runtime: Runtime[ContextT]) -> Any: ...

    class _ConfigStore(Protocol[Seen]):
        def __call__(self, state: Seen, /, *, config: Any, store: Any) -> Any: ...

    class _ConfigWriter(Protocol[Seen]):
        def __call__(self, state: Seen, /, *, config: Any, writer: Any) -> Any: ...

    class _StoreWriter(Protocol[Seen]):
        def __call__(self, state: Seen, /, *, store: Any, writer: Any) -> Any: ...

    class _ConfigStoreWriter(Protocol[Seen]):
        def __call__(self, state: Seen, /, *, config: Any, store: Any, writer: Any) -> Any: ...

    class _Invoked(Protocol):
        def invoke(self, input: Any, /, *args: Any, **more: Any) -> Any: ...

    class _Awaited(Protocol):
        def ainvoke(self, input: Any, /, *args: Any, **more: Any) -> Any: ...

    _One: TypeAlias = _ConfigFirst[Seen] | _Config[Seen] | _Store[Seen] | _Writer[Seen]
    _Two: TypeAlias = _ConfigStore[Seen] | _ConfigWriter[Seen] | _StoreWriter[Seen]
    _Injected: TypeAlias = (
        _One[Seen] | _Two[Seen] | _ConfigStoreWriter[Seen] | _Runtime[Seen, ContextT]
    )
    _Plain: TypeAlias = (
        Callable[[Seen], Any] | Callable[Concatenate[Seen, Runtime[ContextT], ...], Any]
    )

    # A node or a router: a function of `Seen` and what we inject, or an object such as a graph.
    NodeOf: TypeAlias = _Plain[Seen, ContextT] | _Injected[Seen, ContextT] | _Invoked | _Awaited
    # One that takes a class of its own. mypy infers that class only if no protocol mentions it.
    NodeOfOwn: TypeAlias = _Plain[OwnState, ContextT] | _Injected[Any, ContextT]

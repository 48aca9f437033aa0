"""What a call is known by (matching.py): the digests of its arguments and of its closure."""

import dis
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import lru_cache, partial
from hashlib import sha256
from inspect import getattr_static, isroutine
from numbers import Number
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any

from ..hints import scope_of

_VALUE_MODULES = {"datetime", "decimal", "fractions", "pathlib", "uuid"}  # text tells their value
_MESSAGE_FIELDS = ("type", "content", "tool_calls", "tool_call_id")  # not `id`, which is random
_MORE_MESSAGE_FIELDS = ("name", "additional_kwargs", "artifact", "status")
_DEEPEST = 30
_CONSTANTS = (str, bytes, Number, Enum, tuple, frozenset, NoneType)  # shared only by chance


class Digest:
    """A short `text` that is the same for the same data, in any process.

    Data is plain values, collections, dataclasses, pydantic models, messages without their ids, and
    any object whose class defines `==`, such as an array or a DataFrame. Any other, such as a
    client, is *opaque*: only its class counts, and then the digest is not exact.

    Older journals have digests that do not look `into_objects`.
    """

    def __init__(self, values: Sequence[Any], into_objects: bool = True) -> None:
        self.is_exact, self._into_objects = True, into_objects
        # The digest of each container so far, by id. It is kept too, so its id is not used again.
        self._seen: dict[int, tuple[str, Any]] = {}
        self.text = self._digest(values, 0)[:16]

    def _digest(self, value: Any, depth: int) -> str:
        """A simple value as text, and any other as a hash of its items. Each is read once."""
        if isinstance(value, Digest):
            self.is_exact &= value.is_exact
            return repr(value.text)
        if type(value).__module__.partition(".")[0] in _VALUE_MODULES:
            return str(value)
        if isinstance(value, int) and not isinstance(value, Enum):
            return hex(value)  # `repr` refuses a very long one
        if value is None or isinstance(value, str | bytes | bytearray | range | Number | Enum):
            return repr(value)
        if depth > _DEEPEST:
            self.is_exact = False
            return "..."
        if id(value) not in self._seen:
            self._seen[id(value)] = "...", value  # for a value that contains itself
            kind, items = self._take_apart(value)
            digests = [self._digest(item, depth + 1) for item in items]
            text = ascii((kind, sorted(digests) if kind == "unordered" else digests))
            self._seen[id(value)] = sha256(text.encode()).hexdigest(), value
        return self._seen[id(value)][0]

    def _take_apart(self, value: Any) -> tuple[str, list[Any]]:
        """A value's kind, and the data in it."""
        kind: Any = type(value)
        if isinstance(value, list | tuple | deque):
            return "ordered", list(value)
        if isinstance(value, Mapping | Set):
            return "unordered", list(value.items() if isinstance(value, Mapping) else value)
        if self._into_objects and isinstance(value, type | FunctionType | BuiltinFunctionType):
            has_namesakes = "<" in value.__qualname__ or getattr(value, "__closure__", None)
            self.is_exact &= not has_namesakes
            return kind.__name__, [value.__qualname__]
        names: Iterable[str] = getattr(kind, "model_fields", ())
        if self._into_objects and hasattr(kind, "model_extra"):
            names = [*names, "model_extra"]
        if is_dataclass(value):
            names = [field.name for field in fields(value)]
        if any(base.__name__ == "BaseMessage" for base in kind.__mro__):  # ours or LangChain's
            names = _MESSAGE_FIELDS + (_MORE_MESSAGE_FIELDS if self._into_objects else ())
        if names:
            return kind.__name__, [getattr(value, name, None) for name in names]
        if self._into_objects and hasattr(kind, "axes") and hasattr(kind, "to_numpy"):  # pandas
            columns = [each for _, each in value.items()] if value.ndim > 1 else [value.to_numpy()]
            return kind.__name__, [*columns, *(axis.to_numpy() for axis in value.axes)]
        if self._into_objects and kind.__eq__ is not object.__eq__:
            with suppress(Exception):  # what `copy` would rebuild it from, if it can be copied
                return kind.__name__, list(value.__reduce_ex__(4)[1:3])
        self.is_exact = False
        return kind.__name__, []


# Two closures of one function differ in their variables, so those count as arguments do. But what
# a running node has from outside, such as a key, a client or a log, is no call's data. It counts
# only by its name.

Outside = dict[int, tuple[str, Any]]  # by id, each name. The object is kept so that its id holds


def held_outside(node: Any, context: Any) -> Outside:
    """The run's context, and all that a node's function holds or names in its own module."""
    outside: Outside = {}
    module, waiting = scope_of(node), [("context", context), ("node", node)]
    for path, value in waiting:
        if id(value) in outside or isinstance(value, _CONSTANTS):
            continue
        outside[id(value)] = path, value
        for name, cell, held in _held_by(value := _unwrapped(value)):
            waiting += [(f"{path}.{name}", cell), (f"{path}.{name}", held)]
        if isinstance(value, MethodType):
            waiting.append((f"{path}.method", value.__func__))
        elif isinstance(value, FunctionType) and value.__globals__ is module:
            waiting += [(name, module.get(name)) for name in _names(value.__code__, "LOAD_GLOBAL")]
    return outside


def closure_digest(
    function: Any,
    outside: Outside,
    seen: dict[Hashable, Any],
    data_in: Callable[[Any], Any] = lambda value: value,
) -> Digest | None:
    """The digest of what a function holds, if anything.

    Calls may add to an object, so it counts with the data that it had when it was first `seen`.
    """
    parts = []
    for path, value in _variables(function, outside, set()):
        key = getattr(function, "__code__", None), path, id(value)
        if key not in seen:
            try:
                seen[key] = value, Digest([data_in(value)])
            except Exception:  # it is no argument, so it need not be fit to be read
                seen[key] = value, Digest([object()])
        parts.append(seen[key][1])
    return Digest(parts) if parts else None


def _variables(
    function: Any, outside: Outside, visited: set[int], within: str = ""
) -> Iterator[tuple[str, Any]]:
    """The path and value of each variable, and of those of any function among them.

    What is `outside` has its name there for a value.
    """
    visited.add(id(function))
    for name, cell, value in _held_by(function):
        path = f"{within}.{name}"
        known = outside.get(id(cell)) or outside.get(id(value))
        value = known[0] if known else _unwrapped(value)
        if not isinstance(value, FunctionType | MethodType | type | ModuleType):
            yield path, value
        else:
            yield path, value.__name__
            if id(value) not in visited:
                yield from _variables(value, outside, visited, path)


def _unwrapped(value: Any) -> Any:
    """The function inside a `@task` or a cache, or else the value itself."""
    return value if isinstance(value, FunctionType) else getattr_static(value, "__wrapped__", value)


def _held_by(function: Any) -> Iterator[tuple[str | int, CellType | None, Any]]:
    """A method's object, a partial's parts, or the closure and defaults of an inner function."""
    if isinstance(function, partial):
        parts = dict(enumerate([function.func, *function.args])) | function.keywords
        yield from ((key, None, value) for key, value in parts.items())
    elif isinstance(function, MethodType | BuiltinFunctionType):
        if not isinstance(function.__self__, ModuleType | None):
            yield "self", None, function.__self__
    elif isinstance(function, FunctionType):
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                if name not in _names(code, "STORE_DEREF"):  # it assigns a counter
                    yield name, cell, cell.cell_contents
        if "<" in code.co_qualname:  # as in `lambda customer=customer: …`
            defaults = dict(enumerate(function.__defaults__ or ())), function.__kwdefaults__ or {}
            yield from ((key, None, value) for each in defaults for key, value in each.items())
    elif not (isroutine(function) or isinstance(function, type | ModuleType | None)):
        yield "self", None, function  # an object that can be called


@lru_cache(maxsize=1024)
def _names(code: CodeType, operation: str) -> list[str]:
    """The variables to which the code, or any that is nested in it, does this."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname == operation]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names += [name for name in _names(inner, operation) if name not in inner.co_cellvars]
    return names

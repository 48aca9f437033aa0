"""Reading the user's state classes: their keys, reducers and defaults, and the classes inside."""

import dataclasses
from collections import abc
from collections.abc import Callable, Iterable
from copy import deepcopy
from enum import Enum
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

from ..hints import has_annotations, hints_of, is_pydantic, missing_name, signature_of
from ..messages import MESSAGE_TYPES, BaseMessage
from .state import ROOT, Schema, StateKey

_CONCRETE: dict[Any, type] = {
    **dict.fromkeys([abc.Sequence, abc.MutableSequence], list),
    **dict.fromkeys([abc.Set, abc.MutableSet], set),
    **dict.fromkeys([abc.Mapping, abc.MutableMapping], dict),
}


class Scratch:
    """Marks a key that is never saved: `Annotated[Connection, Scratch]`."""


# The run sets keys of these types before each step, so that a node can stop short of the limit.
_COUNTDOWN = object()
RemainingSteps = Annotated[int, Scratch, _COUNTDOWN]
IsLastStep = Annotated[bool, Scratch, _COUNTDOWN]


def read_schema(kind: Any) -> Schema:
    if not has_fields(kind):
        return Schema(kind, {ROOT: _read_key(ROOT, kind)}, is_root=True, is_object=False)
    is_object = not issubclass(get_origin(kind) or kind, dict)
    return Schema(kind, _read_keys(kind), is_root=False, is_object=is_object)


def has_fields(kind: Any) -> bool:
    kind = get_origin(kind) or kind
    return isinstance(kind, type) and has_annotations(kind)


def _read_keys(kind: Any) -> dict[str, StateKey]:
    if is_pydantic(kind):
        kind.model_rebuild(raise_errors=False)
        return {
            name: _read_key(name, info.rebuild_annotation(), _pydantic_default(info))
            for name, info in kind.model_fields.items()
        }
    kind = get_origin(kind) or kind
    hints = hints_of(kind)
    if not dataclasses.is_dataclass(kind):
        return {name: _read_key(name, hint) for name, hint in hints.items()}
    fields = [field for field in dataclasses.fields(kind) if field.init]
    return {f.name: _read_key(f.name, hints[f.name], _dataclass_default(f)) for f in fields}


def _read_key(name: str, hint: Any, default: Callable[[], Any] | None = None) -> StateKey:
    marks: list[Any] = []
    while get_origin(hint) in (Annotated, Required, NotRequired):
        hint, *more = get_args(hint)
        marks += more
    for unknown in filter(None, map(missing_name, marks or [hint])):
        raise ValueError(  # it may be a reducer, or an alias that holds one
            f"Cannot read the annotation of {name!r}: {unknown!r} is not defined. "
            "Define or import that name at the top level of its module."
        )
    reducer = next((m for m in reversed(marks) if callable(m) and m is not Scratch), None)
    if reducer:
        try:
            signature_of(reducer).bind("old", "new")
        except TypeError:
            raise ValueError(f"The reducer of {name!r} must take two values: old, new.") from None
        except ValueError:
            pass  # a built-in such as max does not tell its signature
    empty = _maker_of_empty(hint) if reducer else None
    return StateKey(hint, reducer, default, empty, Scratch in marks, _COUNTDOWN in marks)


def _maker_of_empty(hint: Any) -> Callable[[], Any] | None:
    """The class of `hint`, if it can be called with no arguments."""
    kind: Any = get_origin(hint) or hint
    try:
        make: Callable[[], Any] = _CONCRETE.get(kind, kind)
        make()
    except Exception:
        return None
    return None if missing_name(hint) else make


def _pydantic_default(info: Any) -> Callable[[], Any] | None:
    return None if info.is_required() else lambda: info.get_default(call_default_factory=True)


def _dataclass_default(field: dataclasses.Field[Any]) -> Callable[[], Any] | None:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else lambda: deepcopy(field.default)


def classes_in(hints: Iterable[Any]) -> list[type]:
    """The storable classes that annotations lead to, through their fields and subclasses."""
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
        if not isinstance(hint, type) or hint in MESSAGE_TYPES.values() or hint is BaseMessage:
            continue
        if is_pydantic(hint):
            queue += [field.annotation for field in hint.model_fields.values()]  # type: ignore[attr-defined]
        else:
            queue += hints_of(hint).values()
        if is_storable_class(hint):
            found.append(hint)
            queue += hint.__subclasses__()
    return found


def is_storable_class(kind: type) -> bool:
    """Whether it is one of the user's dataclasses, pydantic models, named tuples or enums."""
    if kind.__module__ in ("enum", "pydantic.main"):
        return False
    is_record = dataclasses.is_dataclass(kind) or is_pydantic(kind) or hasattr(kind, "_asdict")
    return is_record or issubclass(kind, Enum)

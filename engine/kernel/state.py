"""The state: which keys it has, what a node sees of it, and how writes fold into it.

A run's state is one plain dict, `values`, and folding makes a new one. Nodes, routers, reducers
and callers get their own copy of each key's list, dict or set. What lies deeper is shared, so a
node must return a new value, and not change the old one in place.
"""

import dataclasses
import operator
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Mapping
from copy import deepcopy
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Required,
    get_args,
    get_origin,
    get_type_hints,
)

from .control import InvalidUpdateError, Overwrite, Write, warn

Values = dict[str, Any]
Maker = Callable[[], Any]

ROOT = "__root__"  # the one key of a state with no fields, such as `dict`. It is written whole
_OVERWRITE_AS_JSON = {"__overwrite__"}
_CONTAINERS = frozenset({list, dict, set, deque, defaultdict, OrderedDict, Counter})


class Scratch:
    """Marks a key that is never saved: `Annotated[Connection, Scratch]`."""


class StateKey(NamedTuple):
    """One key of the state. Without a reducer, a write replaces its value.

    The reducer of a list may have an attribute `prepare`, which each write goes through once,
    before it is folded or saved. That is how a chat's new messages get their ids.
    """

    annotation: Any
    marks: list[Any]  # all that `Annotated` adds to it
    reducer: Callable[[Any, Any], Any] | None
    prepare: Callable[[Any], Any] | None
    is_pure: bool  # its reducer is known to change neither of its arguments
    default: Maker | None  # makes the default that the schema declares
    empty: Maker | None  # makes its type's empty value, such as [] or 0


class Schema(NamedTuple):
    """A state class, such as a TypedDict or a dataclass, seen as a set of keys."""

    kind: Any
    keys: dict[str, StateKey]
    is_root: bool  # it has no named fields, so its only key is ROOT
    is_object: bool  # nodes get an instance of `kind`, and not a dict

    def view(self, values: Values) -> Any:
        """The state as a node or router of this schema gets it."""
        if self.is_root:
            return shallow_copy(values.get(ROOT))
        picked = pick(values, self.keys)
        return self.kind(**picked) if self.is_object else picked


class StateRules:
    """Every key of a graph, and the rules by which writes change them. It holds no values.

    The keys are those of the state's schema, which comes first, and of all the graph's others.
    """

    def __init__(self, schemas: list[Schema]) -> None:
        self.schema, self.is_root = schemas[0], schemas[0].is_root
        self.keys: dict[str, StateKey] = {}
        for schema in schemas:
            self.keys |= {name: key for name, key in schema.keys.items() if name not in self.keys}
        self.scratch = {name for name, key in self.keys.items() if Scratch in key.marks}
        self.preparers = {name: key.prepare for name, key in self.keys.items() if key.prepare}
        self.visible = list(self.keys)  # to callers
        self.validate: Callable[[Values], None] | None = None  # may refuse a folded state

    def start(self, no_default: Container[str] = ()) -> Values:
        """The state before any write: each reducer's key has its default, or else is empty."""
        values = {}
        for name, key in self.keys.items():
            has_default = key.reducer and name not in no_default
            if has_default and key.default and (default := key.default()) is not None:
                values[name] = default
            elif key.empty:  # only a reducer's key has one
                values[name] = key.empty()
        return values

    def writes(self, update: Any, writer: str) -> list[Write]:
        """Read what `writer` gave. A key that the state lacks is dropped with a warning."""
        if update is None:
            return []
        if self.is_root:
            return [(ROOT, update)]
        writes = []
        for name, value in update.items() if type(update) is dict else pairs(update, writer):
            key = self.keys.get(name)
            if key is None:
                warn(
                    f"{writer!r} wrote {name!r}, which the state does not declare. "
                    "It is dropped: add it to the schema."
                )
            elif type(value) is dict and value.keys() == _OVERWRITE_AS_JSON and key.reducer:
                writes.append((name, Overwrite(*value.values())))
            else:
                writes.append((name, value))
        return writes

    def prepared(self, writes: Iterable[Write]) -> list[Write]:
        """The writes, each as its key's `prepare` leaves it."""
        prepared = []
        for name, value in writes:
            if prepare := self.preparers.get(name):
                is_overwrite = type(value) is Overwrite
                value = Overwrite(prepare(value.value)) if is_overwrite else prepare(value)
            prepared.append((name, value))
        return prepared

    def fold(self, values: Values, writes: Iterable[Write]) -> Values:
        """The state after one step's writes."""
        folded = values.copy()
        replaced = set()
        for name, value in writes:
            key = self.keys[name]
            if key.reducer is None or type(value) is Overwrite:
                if name in replaced:
                    raise InvalidUpdateError(
                        f"The key {name!r} was replaced twice in one step. Let one node write it, "
                        "or give it a reducer, such as Annotated[list, operator.add]."
                    )
                replaced.add(name)
                folded[name] = value.value if type(value) is Overwrite else value
            elif name not in folded:  # its type has no empty value to fold into
                folded[name] = key.reducer([], value) if key.prepare else value
            elif name not in replaced:  # an Overwrite wins over the other writes of its step
                both = folded[name], value
                try:
                    folded[name] = key.reducer(*(both if key.is_pure else map(shallow_copy, both)))
                except Exception as error:
                    error.add_note(f"It was raised by the reducer of the key {name!r}.")
                    raise
        if self.validate:
            self.validate(folded)
        return folded

    def visible_part(self, values: Values) -> Any:
        """The whole state as callers get it."""
        return shallow_copy(values.get(ROOT)) if self.is_root else pick(values, self.visible)


def shallow_copy(value: Any) -> Any:
    """A copy of a list, dict or set. Any other value is shared."""
    return value.copy() if type(value) in _CONTAINERS else value


def pick(values: Values, names: Iterable[str]) -> Values:
    """Those of `names` that have a value, each with a shallow copy of it."""
    picked = {}
    for name in names:
        if name in values:
            value = values[name]  # shallow_copy is spelled out: this runs for every key and step
            picked[name] = value.copy() if type(value) in _CONTAINERS else value
    return picked


def pairs(update: Any, writer: str) -> list[Write]:
    """The keys and values of a mapping, a state object or a list of pairs."""
    if isinstance(update, Mapping):
        return list(update.items())
    if hasattr(update, "model_fields_set"):  # a pydantic model
        return [(k, v) for k, v in update if v is not None or k in update.model_fields_set]
    if dataclasses.is_dataclass(update):
        return [(field.name, getattr(update, field.name)) for field in dataclasses.fields(update)]
    if isinstance(update, list | tuple) and all(type(p) is tuple and len(p) == 2 for p in update):
        return list(update)
    if writer == "The input":
        raise InvalidUpdateError(
            f"The input is of type {type(update).__name__}. Give a dict of the state's keys, "
            "as in {'messages': 'Hello'} for a chat."
        )
    raise InvalidUpdateError(
        f"{writer!r} gave a value of type {type(update).__name__}. "
        "Give a dict of the keys to change, a Command or None."
    )


# Reading the user's state class

_PURE_REDUCERS = (None, operator.add, operator.concat, operator.or_)
_CONCRETE: dict[Any, type] = {
    **dict.fromkeys([abc.Sequence, abc.MutableSequence], list),
    **dict.fromkeys([abc.Set, abc.MutableSet], set),
    **dict.fromkeys([abc.Mapping, abc.MutableMapping], dict),
}


def annotations_of(kind: type) -> dict[str, Any]:
    """A class's fields, each with its annotation."""
    if hasattr(kind, "model_fields"):
        raise TypeError(f"{kind.__name__} is a pydantic model, which needs the full engine.")
    return get_type_hints(kind, include_extras=True)


def read_schema(kind: Any, hints_of: Callable[[type], dict[str, Any]] = annotations_of) -> Schema:
    """The schema of a class with annotated fields, or of any other type as one value."""
    cls = get_origin(kind) or kind
    hints = hints_of(cls) if isinstance(cls, type) else {}
    if not hints:
        return Schema(kind, {ROOT: read_key(kind)}, is_root=True, is_object=False)
    if dataclasses.is_dataclass(cls):
        fields = [field for field in dataclasses.fields(cls) if field.init]
        keys = {field.name: read_key(hints[field.name], _default_of(field)) for field in fields}
    else:
        keys = {name: read_key(hint) for name, hint in hints.items()}
    return Schema(kind, keys, is_root=False, is_object=not issubclass(cls, dict))


def read_key(hint: Any, default: Maker | None = None) -> StateKey:
    """The key that an annotation declares. Its reducer is the last function in `Annotated`."""
    marks: list[Any] = []
    while get_origin(hint) in (Annotated, Required, NotRequired):
        hint, *more = get_args(hint)
        marks += more
    reducer = next((m for m in reversed(marks) if callable(m) and m is not Scratch), None)
    prepare = getattr(reducer, "prepare", None)
    is_pure = reducer in _PURE_REDUCERS or getattr(reducer, "is_pure", False)
    empty = _maker_of_empty(hint) if reducer else None
    return StateKey(hint, marks, reducer, prepare, is_pure, default, empty)


def _maker_of_empty(hint: Any) -> Maker | None:
    """The class of `hint`, if it can be called with no arguments."""
    kind: Any = get_origin(hint) or hint
    try:
        make: Maker = _CONCRETE.get(kind, kind)
        make()
    except Exception:
        return None
    return make


def _default_of(field: dataclasses.Field[Any]) -> Maker | None:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else lambda: deepcopy(field.default)

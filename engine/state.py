"""The state: which keys it has, what a node sees of it, and how writes fold into it.

A run's state is one plain dict, `values`, and folding makes a new one. Nodes, routers, reducers
and callers get their own copy of each top-level container, so none of them can change `values`.
"""

import dataclasses
import operator
import warnings
from collections import Counter, OrderedDict, abc, defaultdict, deque
from collections.abc import Callable, Container, Iterable
from copy import deepcopy
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Required,
    get_args,
    get_origin,
)

from .control import MISSING, Overwrite, Write
from .errors import InvalidUpdateError
from .hints import has_annotations, hints_of, missing_name, signature_of
from .messages import add_messages, as_streamed, with_ids

Values = dict[str, Any]

ROOT = "__root__"  # the one key of a state with no named fields, such as `dict` or a list
PURE_REDUCERS = (operator.add, operator.concat, operator.or_, add_messages)
_OVERWRITE = {"__overwrite__"}  # the keys of an Overwrite that is spelled as JSON
_CONTAINERS = frozenset({list, dict, set, deque, defaultdict, OrderedDict, Counter})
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


class Field(NamedTuple):
    """One key of the state. Without a reducer, a write replaces its value."""

    annotation: Any
    reducer: Callable[[Any, Any], Any] | None
    scratch: bool
    countdown: bool
    default: Callable[[], Any] | None

    def start(self) -> Any:
        """What the reducer folds the first write into, or MISSING to take that write as it is."""
        default = self.default() if self.default else None
        return self.empty() if default is None else default

    def empty(self) -> Any:
        kind = get_origin(self.annotation) or self.annotation
        try:
            return _CONCRETE.get(kind, kind)()
        except Exception:
            return MISSING


class Schema:
    """A TypedDict, dataclass or pydantic class, seen as a set of keys."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind
        self.fields = _read_fields(kind)
        self.is_root = ROOT in self.fields
        self.is_object = not self.is_root and not issubclass(get_origin(kind) or kind, dict)

    def pick(self, values: Values) -> Any:
        """Our keys of `values`, as callers get them."""
        return own(values.get(ROOT)) if self.is_root else pick(values, self.fields)

    def view(self, values: Values) -> Any:
        """Our keys of `values`, as nodes get them."""
        return self.kind(**self.pick(values)) if self.is_object else self.pick(values)


class State:
    """Every key of a graph: those of its state, input and output, and of its nodes' inputs."""

    def __init__(self, schemas: list[Schema]) -> None:
        self.fields: dict[str, Field] = {}
        for schema in schemas:
            self.fields |= {k: f for k, f in schema.fields.items() if k not in self.fields}
        self.main = schemas[0]
        self.validates = is_pydantic(self.main.kind)
        self.scratch = {key for key, field in self.fields.items() if field.scratch}
        self.chats = {key for key, field in self.fields.items() if field.reducer is add_messages}
        self.countdowns = {key for key, field in self.fields.items() if field.countdown}
        self.keys = [key for key in self.fields if key not in self.countdowns]  # what callers see

    def start(self, no_default: Container[str] = ()) -> Values:
        starts = {
            key: field.empty() if key in no_default else field.start()
            for key, field in self.fields.items()
            if field.reducer
        }
        return {key: value for key, value in starts.items() if value is not MISSING}

    def pick(self, values: Values) -> Any:
        return self.main.pick(values) if self.main.is_root else pick(values, self.keys)

    def count_down(self, steps_left: int) -> Values:
        return {
            key: steps_left <= 1 if self.fields[key].annotation is bool else steps_left
            for key in self.countdowns
        }

    def writes(self, update: Any, writer: str) -> list[Write]:
        """Read what `writer` returned. A key that the state lacks is dropped with a warning."""
        if update is None:
            return []
        if self.main.is_root:
            return [(ROOT, update)]
        writes = []
        for key, value in update.items() if type(update) is dict else pairs(update, writer):
            if key not in self.fields:
                message = f"{writer!r} wrote {key!r}, which the state does not declare. "
                warnings.warn(message + "It is dropped: add it to the schema.", stacklevel=2)
            elif type(value) is dict and value.keys() == _OVERWRITE and self.fields[key].reducer:
                writes.append((key, Overwrite(*value.values())))
            else:
                writes.append((key, value))
        return writes

    def with_message_ids(self, writes: Iterable[Write], streamed: bool = False) -> list[Write]:
        """Give new messages their ids now, so that they are the same wherever they are folded."""
        convert = as_streamed if streamed else with_ids
        return [(k, _within(convert, value) if k in self.chats else value) for k, value in writes]

    def fold(self, values: Values, writes: Iterable[Write]) -> Values:
        """The state after one step's writes."""
        folded = values.copy()
        replaced = set()
        for key, value in writes:
            reducer = self.fields[key].reducer
            if reducer is None or type(value) is Overwrite:
                if key in replaced:
                    raise InvalidUpdateError(
                        f"The key {key!r} was replaced twice in one step. Let one node write it, "
                        "or give it a reducer, such as Annotated[list, operator.add]."
                    )
                replaced.add(key)
                folded[key] = value.value if type(value) is Overwrite else value
            elif key not in folded:
                folded[key] = add_messages([], value) if reducer is add_messages else value
            elif key not in replaced:
                old = folded[key]
                folded[key] = reducer(old if reducer in PURE_REDUCERS else own(old), value)
        if self.validates:
            self._validate(folded)
        return folded

    def _validate(self, values: Values) -> None:
        from pydantic import ValidationError

        try:
            self.main.view(values)
        except ValidationError as error:
            # A later node may still supply a required key.
            if any(e["type"] != "missing" or len(e["loc"]) > 1 for e in error.errors()):
                raise


def _within(convert: Callable[[Any], Any], value: Any) -> Any:
    return Overwrite(convert(value.value)) if type(value) is Overwrite else convert(value)


def own(value: Any) -> Any:
    return value.copy() if type(value) in _CONTAINERS else value


def pick(values: Values, keys: Iterable[str]) -> Values:
    """`own` is spelled out here, because this runs for every key at every step."""
    picked = {}
    for key in keys:
        if key in values:
            value = values[key]
            picked[key] = value.copy() if type(value) in _CONTAINERS else value
    return picked


def pairs(update: Any, writer: str) -> list[Write]:
    """The keys and values of a mapping, a state object or a list of pairs."""
    if isinstance(update, abc.Mapping):
        return list(update.items())
    if is_pydantic(type(update)):
        return [(k, v) for k, v in update if v is not None or k in update.model_fields_set]
    if dataclasses.is_dataclass(update):
        return [(field.name, getattr(update, field.name)) for field in dataclasses.fields(update)]
    if isinstance(update, list | tuple) and all(type(p) is tuple and len(p) == 2 for p in update):
        return list(update)
    raise InvalidUpdateError(
        f"{writer!r} gave a value of type {type(update).__name__}. "
        "Give a dict of the keys to change, a Command or None."
    )


def is_pydantic(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_fields")


def has_fields(kind: Any) -> bool:
    kind = get_origin(kind) or kind
    return isinstance(kind, type) and has_annotations(kind)


def _read_fields(kind: Any) -> dict[str, Field]:
    if not has_fields(kind):
        return {ROOT: _read_field(ROOT, kind)}
    if is_pydantic(kind):
        kind.model_rebuild(raise_errors=False)
        return {
            key: _read_field(key, info.rebuild_annotation(), _pydantic_default(info))
            for key, info in kind.model_fields.items()
        }
    kind = get_origin(kind) or kind
    hints = hints_of(kind)
    if not dataclasses.is_dataclass(kind):
        return {key: _read_field(key, hint) for key, hint in hints.items()}
    fields = [field for field in dataclasses.fields(kind) if field.init]
    return {f.name: _read_field(f.name, hints[f.name], _dataclass_default(f)) for f in fields}


def _read_field(key: str, hint: Any, default: Callable[[], Any] | None = None) -> Field:
    marks: list[Any] = []
    while get_origin(hint) in (Annotated, Required, NotRequired):
        hint, *more = get_args(hint)
        marks += more
    for name in filter(None, map(missing_name, marks or [hint])):
        raise ValueError(  # it may be a reducer, or an alias that holds one
            f"Cannot read the annotation of {key!r}: {name!r} is not defined. "
            "Define or import that name at the top level of its module."
        )
    reducer = next((m for m in reversed(marks) if callable(m) and m is not Scratch), None)
    if reducer:
        try:
            signature_of(reducer).bind("old", "new")
        except TypeError:
            raise ValueError(f"The reducer of {key!r} must take two values: old, new.") from None
        except ValueError:
            pass  # a built-in such as max does not tell its signature
    return Field(hint, reducer, Scratch in marks, _COUNTDOWN in marks, default)


def _pydantic_default(info: Any) -> Callable[[], Any] | None:
    return None if info.is_required() else lambda: info.get_default(call_default_factory=True)


def _dataclass_default(field: dataclasses.Field[Any]) -> Callable[[], Any] | None:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else lambda: deepcopy(field.default)

"""The state: which keys it has, what a node sees of it, and how writes fold into it.

A run's state is one plain dict, `values`, and folding makes a new one. Nodes, routers, reducers
and callers get their own copy of each top-level container, so none of them can change `values`.
"""

import dataclasses
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple

from ..control import Overwrite, Write
from ..errors import InvalidUpdateError, warn
from ..hints import is_pydantic
from ..messages import add_messages, with_ids

Values = dict[str, Any]

ROOT = "__root__"  # the one key of a state with no named fields, such as `dict` or a list
PURE_REDUCERS = (operator.add, operator.concat, operator.or_, add_messages)  # change no argument
_OVERWRITE_AS_JSON = {"__overwrite__"}
_CONTAINERS = frozenset({list, dict, set, deque, defaultdict, OrderedDict, Counter})


class StateKey(NamedTuple):
    """One key of the state. Without a reducer, a write replaces its value."""

    annotation: Any
    reducer: Callable[[Any, Any], Any] | None
    default: Callable[[], Any] | None  # makes the default that the schema declares
    empty: Callable[[], Any] | None  # makes its type's empty value, such as [] or 0
    scratch: bool  # it is never saved
    countdown: bool  # it is a RemainingSteps or an IsLastStep


class Schema(NamedTuple):
    """A TypedDict, dataclass or pydantic class, seen as a set of keys. schemas.py makes it."""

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

    The keys are those of the state's schema, which comes first, of the input's and the output's,
    and of any that a node or router asks for.
    """

    def __init__(self, schemas: list[Schema]) -> None:
        self.schema = schemas[0]
        self.keys: dict[str, StateKey] = {}
        for schema in schemas:
            self.keys |= {name: key for name, key in schema.keys.items() if name not in self.keys}
        self.is_root = self.schema.is_root
        self.validates = is_pydantic(self.schema.kind)
        self.scratch = {name for name, key in self.keys.items() if key.scratch}
        # The keys that hold a list of messages.
        self.chats = {name for name, key in self.keys.items() if key.reducer is add_messages}
        self.countdowns = {name for name, key in self.keys.items() if key.countdown}
        self.visible = [name for name in self.keys if name not in self.countdowns]  # to callers

    def start(self, no_default: Container[str] = ()) -> Values:
        """The state before any write: each reducer's key has its default, or else is empty."""
        values = {}
        for name, key in self.keys.items():
            if key.reducer:
                default = key.default() if key.default and name not in no_default else None
                if default is not None:
                    values[name] = default
                elif key.empty:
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

    def fold(self, values: Values, writes: Iterable[Write]) -> Values:
        """The state after one step's writes."""
        folded = values.copy()
        replaced = set()
        for name, value in writes:
            reducer = self.keys[name].reducer
            if reducer is None or type(value) is Overwrite:
                if name in replaced:
                    raise InvalidUpdateError(
                        f"The key {name!r} was replaced twice in one step. Let one node write it, "
                        "or give it a reducer, such as Annotated[list, operator.add]."
                    )
                replaced.add(name)
                folded[name] = value.value if type(value) is Overwrite else value
            elif name not in folded:  # its type has no empty value to fold into
                folded[name] = add_messages([], value) if reducer is add_messages else value
            elif name not in replaced:  # an Overwrite wins over the other writes of its step
                old = folded[name] if reducer in PURE_REDUCERS else shallow_copy(folded[name])
                folded[name] = reducer(old, value)
        if self.validates:
            self._validate(folded)
        return folded

    def visible_part(self, values: Values) -> Any:
        """The whole state as callers get it."""
        return shallow_copy(values.get(ROOT)) if self.is_root else pick(values, self.visible)

    def with_countdowns(self, values: Values, steps_left: int) -> Values:
        """The state with its RemainingSteps and IsLastStep keys set."""
        return values | {
            name: steps_left <= 1 if self.keys[name].annotation is bool else steps_left
            for name in self.countdowns
        }

    def with_message_ids(self, writes: Iterable[Write]) -> list[Write]:
        """Give new messages their ids now, so that they are the same wherever they are folded."""

        def convert(value: Any) -> Any:
            return Overwrite(with_ids(value.value)) if type(value) is Overwrite else with_ids(value)

        return [(name, convert(value) if name in self.chats else value) for name, value in writes]

    def _validate(self, values: Values) -> None:
        from pydantic import ValidationError

        try:
            self.schema.view(values)
        except ValidationError as error:
            # A later node may still supply a required key.
            if any(e["type"] != "missing" or len(e["loc"]) > 1 for e in error.errors()):
                raise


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
    if is_pydantic(type(update)):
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

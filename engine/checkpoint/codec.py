"""Python values to JSON and back, exactly.

Plain data stays plain. Anything else becomes an object whose "$" key names its kind. A kind is
only ever looked up among the built-in ones and the graph's own classes: loading imports nothing
that a file names.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import chain, repeat
from math import isfinite
from operator import is_
from typing import Any

from ..errors import UnstorableValueError
from ..messages import MESSAGE_TYPES, AIMessage, to_message
from ..structure.schemas import is_storable_class
from .changes import fingerprint
from .chat import decode_message, encode_message
from .classes import ClassTable
from .records import Json

# The kinds that bring their own functions: encoders by type, and decoders by tag.
_ENCODERS = dict.fromkeys(MESSAGE_TYPES.values(), encode_message)
_DECODERS = dict.fromkeys(MESSAGE_TYPES, decode_message)
_TAG = fingerprint("$") or b""
_LONGEST_INT = 10**300


class Codec:
    """Encodes and decodes the values of a graph, whose own `classes` it is given."""

    def __init__(self, classes: Sequence[type] = ()) -> None:
        self._classes = classes
        self._table = ClassTable(classes)

    def including(self, classes: Sequence[type]) -> "Codec":
        """The codec for a subgraph, which may be handed its parent's objects."""
        return Codec([*classes, *self._classes]) if classes else self

    def encode_for(self, owner: str, value: Any, old: Json = None) -> Json:
        """As `encode`, and a refusal says whose value it was."""
        try:
            return self.encode(value, old)
        except UnstorableValueError as error:
            raise UnstorableValueError(f"{owner} is refused: {error}") from None
        except RecursionError:
            raise UnstorableValueError(
                f"{owner} is refused: its {type(value).__name__} contains itself, or is nested "
                "too deeply to be saved. Store ids in place of the links."
            ) from None

    def encode(self, value: Any, old: Json = None) -> Json:
        """The value as JSON. `old`, an earlier encoding, only saves time: what holds is reused."""
        kind = type(value)
        if kind in _ENCODERS:
            return _ENCODERS[kind](self, value, old)
        if kind is str or kind is bool or value is None:
            return value
        if kind is int:
            return value if abs(value) < _LONGEST_INT else {"$": "int", "value": hex(value)}
        if kind is float:
            return value if isfinite(value) else {"$": "float", "value": repr(value)}
        if kind is list:
            return self._encode_list(value, old if type(old) is list else [])
        if kind is dict:
            return self._encode_dict(value, old if type(old) is dict else {})
        if kind in self._table.labels:
            return self._encode_object(value)
        if isinstance(value, AIMessage):  # a sum of chunks
            return self.encode(to_message(value))
        from .standard import take_apart

        if parts := take_apart(value):
            return {"$": parts[0], "value": self.encode(parts[1])}
        raise _refusal(kind)

    def _encode_list(self, value: list[Any], old: list[Json]) -> Json:
        if old and _is_plain_copy(value[: len(old)], old):
            items = old + [self.encode(item) for item in value[len(old) :]]
        else:
            items = list(map(self.encode, value, chain(old, repeat(None))))
        return old if len(items) == len(old) and all(map(is_, items, old)) else items

    def _encode_dict(self, value: dict[Any, Any], old: dict[str, Json]) -> Json:
        if old and len(value) == len(old) and _is_plain_copy(value, old):
            return old
        value = value.copy()  # a parallel task may be changing it
        return self.pack_dict(value, [self.encode(v, old.get(key)) for key, v in value.items()])

    def pack_dict(self, keys: Iterable[Any], items: list[Json]) -> Json:
        """A dict, from its keys and its already encoded items."""
        plain = dict(zip(keys, items, strict=True))
        if "$" not in plain and set(map(type, plain)) <= {str}:
            return plain
        return {"$": "dict", "keys": [self.encode(key) for key in plain], "values": items}

    def _encode_object(self, value: Any) -> Json:
        data = self._table.labels[type(value)].copy()
        if isinstance(value, Enum):
            return data | {"value": self.encode(value.value)}
        if isinstance(value, tuple):
            return data | {"fields": self.encode(value._asdict())}  # type: ignore[attr-defined]
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return data | {"fields": self.encode(fields | getattr(value, "__dict__", {}))}
        try:
            data["fields"] = self.encode(dict(value))
        except UnstorableValueError:
            if not _survives_json(value):
                raise
            return data | {"json": value.model_dump_json(by_alias=True)}  # URLs and the like
        if unset := [key for key, _ in value if key not in value.model_fields_set]:
            data["unset"] = unset
        if value.__pydantic_private__:
            data["private"] = self.encode(value.__pydantic_private__)
        return data

    def decode(self, data: Json) -> Any:
        if type(data) is list:
            return list(map(self.decode, data))
        if type(data) is not dict:
            return data
        if (tag := data.get("$")) in _DECODERS:
            return _DECODERS[tag](self, data)
        fields = data.copy()
        for key, item in data.items():
            if type(item) is dict or type(item) is list:
                fields[key] = self.decode(item)
        if tag is None:
            return fields
        del fields["$"]
        if tag == "dict":
            return dict(zip(fields["keys"], fields["values"], strict=True))
        if tag == "object":
            return self._decode_object(fields)
        from .standard import put_together

        return put_together(tag, fields["value"])

    def _decode_object(self, data: dict[str, Any]) -> Any:
        kind = self._table.find(data)
        if issubclass(kind, Enum):
            return kind(data["value"])
        if issubclass(kind, tuple):
            return kind(**data["fields"])
        if dataclasses.is_dataclass(kind):
            return _restore_dataclass(kind, data["fields"])
        if "json" in data:
            return kind.model_validate_json(data["json"])
        return _restore_model(kind, data)


def _is_plain_copy(value: Any, encoded: Json) -> bool:
    """Whether the value is plain data, and so its own encoding, and is the same as `encoded`."""
    data = fingerprint(value)
    return data is not None and _TAG not in data and data == fingerprint(encoded)


def _restore_dataclass(kind: Any, stored: dict[str, Any]) -> Any:
    """Rebuild it without __init__, which ran already. A field added since takes its default."""
    value = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name not in stored and field.default_factory is not dataclasses.MISSING:
            stored[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            stored.setdefault(field.name, field.default)
    for key, item in stored.items():
        object.__setattr__(value, key, item)
    return value


def _restore_model(kind: Any, data: dict[str, Any]) -> Any:
    """Rebuild it without its validators, which ran already: a second pass could change it."""
    stored = data["fields"]
    was_set = stored.keys() - data.get("unset", ())
    model = kind.model_construct(_fields_set=was_set, **stored)
    # model_construct reads aliases first, and one may be the name of another field.
    vars(model).update({key: item for key, item in stored.items() if key in kind.model_fields})
    for key, item in data.get("private", {}).items():
        setattr(model, key, item)
    return model


def _survives_json(model: Any) -> bool:
    try:
        return bool(model.model_validate_json(model.model_dump_json(by_alias=True)) == model)
    except ValueError:
        return False


def _refusal(kind: type) -> UnstorableValueError:
    fix = (
        "Mention the class in the state's annotations, or pass compile(types=[…])."
        if is_storable_class(kind)
        else "Convert it to plain data, or mark the key as Annotated[…, Scratch]."
    )
    return UnstorableValueError(f"a {kind.__name__} cannot be saved. {fix}")

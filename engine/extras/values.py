"""What the full engine stores beyond plain data: the user's classes, messages, dates and the like.

A stored object's class is only ever looked up among the graph's own, so loading imports nothing
that a file names.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cached_property
from typing import Any

from ..kernel.codec import Codec, Json
from ..kernel.control import (
    MISSING,
    Command,
    Interrupt,
    JournalError,
    Overwrite,
    Send,
    UnstorableValueError,
)
from ..kernel.journal import Record


@dataclasses.dataclass(eq=False)
class FullCodec(Codec):
    """The kernel's codec, which learns the other kinds when it first meets one of them.

    `find_classes` gives the user's classes that may be stored.
    """

    find_classes: Callable[[], Sequence[type]] = tuple

    def including(self, classes: Sequence[type]) -> "FullCodec":
        """The codec for a subgraph, which may be handed its parent's objects."""
        return FullCodec(lambda: [*classes, *self.classes]) if classes else self

    def __getstate__(self) -> dict[str, Any]:
        """Its tables hold lambdas, which `pickle` refuses. A copy learns all but added kinds."""
        has_added = any(tag.startswith("added ") for tag in self.decoders)
        return vars(self) if has_added else {"find_classes": self.find_classes}

    @cached_property
    def classes(self) -> Sequence[type]:
        return self.find_classes()

    @cached_property
    def _table(self) -> "ClassTable":
        return ClassTable(self.classes)

    def encode_long(self, value: list[Any], old: list[Json]) -> list[Json] | None:
        if not _is_chat(old):
            return None
        from .stored_messages import encode_chat

        return encode_chat(self, value, old)

    def decode_long(self, data: list[Json]) -> list[Any] | None:
        if not _is_chat(data):
            return None
        from .stored_messages import decode_chat

        return decode_chat(self, data)

    def encode_unknown(self, value: Any) -> Json:
        from . import stored_messages

        if type(value) in self._table.labels:
            return self._encode_object(value)
        if message := stored_messages.storable(value):  # from now on, the table finds these
            self.encoders = {**self.encoders, **stored_messages.ENCODERS}
            return self.encode(message)
        from .standard_types import take_apart

        if parts := take_apart(value):
            return {"$": parts[0], "value": self.encode(parts[1])}
        raise _refusal(type(value))

    def decode_unknown(self, data: dict[str, Json]) -> Any:
        from . import stored_messages

        if data["$"] in stored_messages.DECODERS:
            self.decoders = {**self.decoders, **stored_messages.DECODERS}
            return self.decode(data)
        fields = {key: self.decode(item) for key, item in data.items()}
        if data["$"] == "object":
            return self._decode_object(fields)
        from .standard_types import put_together

        return put_together(data["$"], fields.get("value"))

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


def _is_chat(items: list[Json]) -> bool:
    """Whether a list begins with a message. Only the speed depends on it."""
    return type(items[0]) is dict and items[0].keys() >= {"$", "content"}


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


_OURS = (Send, Command, Interrupt, Overwrite, type(MISSING))


class ClassTable:
    """The classes that a graph may store.

    An object is stored with its class's name, and the module that it is `from`. The name alone
    finds a class, so that it may move to another module. The module decides between namesakes.
    """

    def __init__(self, classes: Iterable[type]) -> None:
        self.labels: dict[type, Record] = {}  # what each class's objects are stored with
        self._by_name: dict[str, dict[str | None, type]] = {}
        for kind in dict.fromkeys([*classes, *_OURS]):
            namesakes = self._by_name.setdefault(kind.__name__, {})
            self.labels[kind] = {"$": "object", "class": kind.__name__}
            if kind in _OURS:
                namesakes[None] = kind
                continue
            origin = f"{kind.__module__}.{kind.__qualname__}".removesuffix(f".{kind.__name__}")
            if origin in namesakes:  # made twice by the same code
                origin += f"#{len(namesakes)}"
            namesakes[origin] = kind
            self.labels[kind]["from"] = origin

    def find(self, stored: Record) -> Any:
        """The class of a stored object."""
        name, origin = stored["class"], stored.get("from")
        if name not in self._by_name:  # version 0.1 wrote a namesake as module.Name
            origin, _, name = name.rpartition(".")
        namesakes = self._by_name.get(name, {})
        if origin and origin in namesakes:
            return namesakes[origin]
        users = [kind for kind in namesakes.values() if kind not in _OURS]
        if origin and len(users) == 1:
            return users[0]
        if not origin and namesakes:  # one of ours, or written by version 0.1
            if len(namesakes) == 1:
                return next(iter(namesakes.values()))
            fields = set(stored.get("fields", ()))
            return min(namesakes.values(), key=lambda kind: len(fields ^ _field_names(kind)))
        if users:
            raise JournalError(
                f"The thread holds a {name!r} from {origin!r}, and the graph's classes of that "
                f"name are from {list(filter(None, namesakes))}. Move it back there."
            )
        raise JournalError(
            f"The thread holds a {stored['class']!r}, and the graph has no class of that name. "
            "Mention it in the state's annotations, or pass compile(types=[…])."
        )


def _field_names(kind: Any) -> set[str]:
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind)}
    return set(getattr(kind, "model_fields", None) or getattr(kind, "_fields", ()))


def is_storable_class(kind: type) -> bool:
    """Whether it is one of the user's dataclasses, pydantic models, named tuples or enums."""
    if kind.__module__ in ("enum", "pydantic.main"):
        return False
    is_record = hasattr(kind, "model_fields") or hasattr(kind, "_asdict")
    return is_record or dataclasses.is_dataclass(kind) or issubclass(kind, Enum)

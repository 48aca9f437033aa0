"""LateFields: a dataclass whose empty lists and dicts can be made when they are first used.

Every call on a thread gets messages of its own, and a message has up to four such fields, which
are nearly always empty. Making them, and collecting them again, would be most of a long chat's
turn. So the codec skips `__init__` and sets only what was saved. Nobody else can tell.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


class _HasAttributes:
    """Owns the real `__dict__`, so that a subclass can stand in front of it."""


class LateFields(_HasAttributes):
    """The base of a dataclass that is decorated with `late_fields`."""

    @property
    def __dict__(self: Any) -> dict[str, Any]:  # type: ignore[override]
        """Every field, as `vars` gives them for an object that `__init__` has made."""
        attributes = super().__dict__
        for name, field in self.__dataclass_fields__.items():
            if name not in attributes and field.init and hasattr(self, name):
                attributes[name] = getattr(self, name)
        return attributes


def late_fields(cls: Class) -> Class:
    """Give each field that has a `default_factory` a stand-in on the class."""
    for field in fields(cls):
        if field.default_factory is not MISSING:
            setattr(cls, field.name, _StandIn(field.name, field.default_factory))
    return cls


class _StandIn:
    """Python asks this only while the object has no attribute of that name itself."""

    def __init__(self, name: str, make: Callable[[], Any]) -> None:
        self._name, self._make = name, make

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        setattr(instance, self._name, value := self._make())
        return value

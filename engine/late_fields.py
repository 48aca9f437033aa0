"""LateFields: a dataclass whose empty lists and dicts can be made when they are first used.

Every call on a thread gets messages of its own, and a message has up to four such fields, which
are nearly always empty. Making them, and collecting them again, would be most of a long chat's
turn. So the codec skips `__init__` and sets only what was saved. Reading a field makes it, and
whatever looks at the whole object, such as `vars`, `copy` or `pickle`, makes them all.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


class _HasAttributes:
    """Owns the real `__dict__`, so that a subclass can stand in front of it."""


_REAL_DICT = vars(_HasAttributes)["__dict__"]


class LateFields(_HasAttributes):
    """The base of a dataclass that is decorated with `late_fields`."""

    def _all_fields(self: Any) -> dict[str, Any]:
        """What `vars` gives for an object that `__init__` has made."""
        attributes: dict[str, Any] = _REAL_DICT.__get__(self)
        for name, field in self.__dataclass_fields__.items():
            if name not in attributes and field.init and hasattr(self, name):
                attributes.setdefault(name, getattr(self, name))
        return attributes

    __dict__ = property(_all_fields, _REAL_DICT.__set__)

    def __getstate__(self) -> object:
        self._all_fields()  # `copy` and `pickle` go straight to the real `__dict__`
        return super().__getstate__()


def late_fields(cls: Class) -> Class:
    """Give each field that has a `default_factory` a stand-in on the class."""
    for field in fields(cls):
        if field.default_factory is not MISSING:
            setattr(cls, field.name, _StandIn(field.name, field.default_factory))
    return cls


class _StandIn:
    """Makes a field. Python asks it only while the object has no attribute of that name itself."""

    def __init__(self, name: str, make: Callable[[], Any]) -> None:
        self._name, self._make = name, make

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:  # "no default", for a dataclass that declares the field again
            return MISSING
        # Two threads may get here at once, and `setdefault` gives both the same one.
        return _REAL_DICT.__get__(instance).setdefault(self._name, self._make())

"""Objects that get their fields only when one that could be changed in place is first read.

Each call of a graph gets messages of its own, and must find out which of them it has changed. Most
of a long chat is never read beyond its text. What nobody has read need not be made, and cannot have
been changed. None of this shows: `vars`, `copy` and `pickle` see every field.
"""

from collections.abc import Callable
from dataclasses import MISSING
from typing import Any


class _Ordinary:
    """A class whose `__dict__` is the usual one."""


_ORDINARY_DICT = vars(_Ordinary)["__dict__"]
attributes_so_far = _ORDINARY_DICT.__get__  # as `vars`, but it makes none


class LazyFields(_Ordinary):
    """While an object has `_stored`, a dict of JSON, the fields that it lacks come from there."""

    _stored: Any = None  # it leaves out the fields that are at their defaults
    _decode: Callable[[Any], dict[str, Any]] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Objects are small and quick only with attributes that their class's first ones had too.
        first = object.__new__(cls)
        first._stored = first._decode = None

    def __getstate__(self) -> dict[str, Any]:
        """Every attribute, now that all are made. Parallel tasks may do this at once."""
        attributes: dict[str, Any] = attributes_so_far(self)
        if (stored := self._stored) and (decode := self._decode):
            for name, value in decode(stored).items():
                attributes.setdefault(name, value)  # it may have been set without being read
            attributes.pop("_stored", None)
            attributes.pop("_decode", None)
        return attributes

    __dict__ = property(__getstate__, _ORDINARY_DICT.__set__)


def make_lazy(kind: type[LazyFields], *names: str) -> None:
    """Let these fields of a dataclass wait until they are read."""
    for name in names:
        setattr(kind, name, _LazyField(name, getattr(kind, name, MISSING)))


class _LazyField:
    """Python asks this for a field only while the object itself does not have it."""

    def __init__(self, name: str, default: Any) -> None:
        self._name, self._default = name, default

    def __get__(self, instance: LazyFields | None, kind: type) -> Any:
        if instance is not None and (stored := instance._stored):
            value = stored.get(self._name, self._default)
            if type(value) is str or value is None:  # nobody can change these, so they are shared
                return value
        attributes = {} if instance is None else instance.__getstate__()
        if (value := attributes.get(self._name, self._default)) is MISSING:
            raise AttributeError(f"{kind.__name__} has no {self._name!r}.")
        return value

"""Objects that get their fields only when one that could be changed in place is first read.

Each call of a graph gets messages of its own, and must find out which of them it has changed. Most
of a long chat is never read beyond its text. What nobody has read need not be made, and cannot have
been changed. `vars`, `copy` and `pickle` see every field. Only `del` misses one that waits.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any


class _Ordinary:
    """A class whose `__dict__` is the usual one."""


_ORDINARY_DICT = vars(_Ordinary)["__dict__"]
attributes_so_far = _ORDINARY_DICT.__get__  # as `vars`, but it makes none


class LazyFields(_Ordinary):
    """While an object has `_stored`, a dict of JSON, the fields that it lacks come from there."""

    _stored: Any = None  # it leaves out the fields that are at their defaults
    _decode: Callable[[Any], dict[str, Any]] | None = None

    def _attributes(self) -> dict[str, Any]:
        """Every attribute, now that all are made. Parallel tasks may do this at once."""
        attributes: dict[str, Any] = attributes_so_far(self)
        if decode := self._decode:  # it goes last, so whoever finds it gone finds the work done
            for name, value in (decode(stored) if (stored := self._stored) else {}).items():
                attributes.setdefault(name, value)  # it may have been set without being read
            attributes.pop("_stored", None)
            attributes.pop("_decode", None)
        return attributes

    __dict__ = property(_attributes, _ORDINARY_DICT.__set__)

    def __getstate__(self) -> object:
        self._attributes()
        return super().__getstate__()  # which knows a subclass's slots too

    if not TYPE_CHECKING:
        # This only fails again, as usual. But without it, C code such as msgspec's takes the class
        # for a plain one, looks past `__dict__`, and silently leaves out the fields that wait.
        __getattr__ = object.__getattribute__


def make_lazy(kinds: Iterable[Any], but: Container[str]) -> None:
    """Let the fields of these dataclasses wait until they are read, all `but` some."""
    for kind in kinds:
        for field in fields(kind):
            if field.name not in but:
                setattr(kind, field.name, _LazyField(field.name, field.default))
        # Objects are small and quick only with attributes that their class's first ones had too.
        first = object.__new__(kind)
        first._stored = first._decode = None


class _LazyField:
    """Python asks this for a field only while the object itself does not have it."""

    def __init__(self, name: str, default: Any) -> None:
        self._name, self._default = name, default

    def __get__(self, instance: LazyFields | None, kind: type) -> Any:
        if instance is not None and (stored := instance._stored):
            value = stored.get(self._name, self._default)
            if type(value) is str or value is None:  # nobody can change these, so they are shared
                return value
        attributes = {} if instance is None else instance._attributes()
        if (value := attributes.get(self._name, self._default)) is MISSING:
            raise AttributeError(f"{kind.__name__} has no {self._name!r}.")
        return value

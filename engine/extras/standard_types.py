"""The standard library's value types, as simpler values. Loaded when the codec first meets one."""

from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from ..kernel.control import JournalError, UnstorableValueError

_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}


def _clock(value: datetime | time) -> Any:
    if isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        return [value.replace(tzinfo=None).isoformat(), value.tzinfo.key, value.fold]
    if not isinstance(value.tzinfo, timezone | None) and value.utcoffset() is None:
        raise UnstorableValueError("a time with no fixed offset cannot be saved. Use ZoneInfo.")
    return value.isoformat()


def _from_clock(kind: Any) -> Callable[[Any], Any]:
    def read(data: Any) -> Any:
        if isinstance(data, str):
            return kind.fromisoformat(data)
        return kind.fromisoformat(data[0]).replace(tzinfo=ZoneInfo(data[1]), fold=data[2])

    return read


def _default_dict(value: defaultdict[Any, Any]) -> Any:
    if value.default_factory not in _FACTORIES.values():
        raise UnstorableValueError(f"a defaultdict is saved only with one of {list(_FACTORIES)}.")
    return [value.default_factory.__name__, dict(value)]  # type: ignore[union-attr]


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


# tag: the type, how to simplify a value, how to rebuild it
_KINDS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "complex": (complex, repr, complex),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
    "bytes": (bytes, _base64, b64decode),
    "bytearray": (bytearray, _base64, lambda text: bytearray(b64decode(text))),
    "range": (range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    "deque": (deque, lambda d: {"iterable": list(d), "maxlen": d.maxlen}, lambda p: deque(**p)),
    "ordereddict": (OrderedDict, dict, OrderedDict),
    "counter": (Counter, dict, Counter),
    "defaultdict": (defaultdict, _default_dict, lambda p: defaultdict(_FACTORIES[p[0]], p[1])),
    "datetime": (datetime, _clock, _from_clock(datetime)),
    "time": (time, _clock, _from_clock(time)),
    "date": (date, date.isoformat, date.fromisoformat),
    "timedelta": (
        timedelta,
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda p: timedelta(*p),
    ),
    "uuid": (UUID, str, UUID),
    "path": (type(Path()), Path.as_posix, Path),
    "posixpath": (PurePosixPath, str, PurePosixPath),
    "windowspath": (PureWindowsPath, str, PureWindowsPath),
}
_TAGS = {kind: tag for tag, (kind, _, _) in _KINDS.items()}


def take_apart(value: Any) -> tuple[str, Any] | None:
    tag = _TAGS.get(type(value))
    return (tag, _KINDS[tag][1](value)) if tag else None


def put_together(tag: str, data: Any) -> Any:
    if tag not in _KINDS:
        raise JournalError(
            f"The thread holds a value of kind {tag!r}. Upgrade steploop to read it."
        )
    return _KINDS[tag][2](data)

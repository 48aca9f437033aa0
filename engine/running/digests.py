"""A digest of a call's arguments: a short text that is the same for the same data, in any process.

Data is plain values, collections, dataclasses, pydantic models, messages without their ids, and
any object whose class defines `==`, such as an array. Any other object, such as a client, is
*opaque*: its attributes may change while it stays the same thing, so only its class counts.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from hashlib import sha256
from numbers import Number
from types import BuiltinFunctionType, FunctionType
from typing import Any

_VALUE_MODULES = {"datetime", "decimal", "fractions", "pathlib", "uuid"}  # text tells their value
_MESSAGE_FIELDS = ("type", "content", "tool_calls", "tool_call_id")  # not `id`, which is random
_DEEPEST = 30


class Digest:
    """The digest of some values, as `text`. It `is_exact` unless they hold something opaque.

    Older journals have digests that do not look `into_objects`.
    """

    def __init__(self, values: Sequence[Any], into_objects: bool = True) -> None:
        self.is_exact, self._into_objects = True, into_objects
        # The digest of each container so far, by id. It is kept too, so its id is not used again.
        self._seen: dict[int, tuple[str, Any]] = {}
        self.text = self._digest(values, 0)[:16]

    def _digest(self, value: Any, depth: int) -> str:
        """A simple value as text, and any other as a hash of its items. Each is read once."""
        if type(value).__module__.partition(".")[0] in _VALUE_MODULES:
            return str(value)
        if isinstance(value, int) and not isinstance(value, Enum):
            return hex(value)  # `repr` refuses a very long one
        if value is None or isinstance(value, str | bytes | bytearray | range | Number | Enum):
            return repr(value)
        if depth > _DEEPEST:
            self.is_exact = False
            return "..."
        if id(value) not in self._seen:
            self._seen[id(value)] = "...", value  # for a value that contains itself
            kind, items = self._take_apart(value)
            digests = [self._digest(item, depth + 1) for item in items]
            text = ascii((kind, sorted(digests) if kind == "unordered" else digests))
            self._seen[id(value)] = sha256(text.encode()).hexdigest(), value
        return self._seen[id(value)][0]

    def _take_apart(self, value: Any) -> tuple[str, list[Any]]:
        """A value's kind, and the data in it."""
        kind: Any = type(value)
        if isinstance(value, list | tuple | deque):
            return "ordered", list(value)
        if isinstance(value, Mapping | Set):
            return "unordered", list(value.items() if isinstance(value, Mapping) else value)
        if self._into_objects and isinstance(value, type | FunctionType | BuiltinFunctionType):
            self.is_exact &= not getattr(value, "__closure__", None)
            return kind.__name__, [value.__qualname__]
        names: Iterable[str] = getattr(kind, "model_fields", ())
        if is_dataclass(value):
            names = [field.name for field in fields(value)]
        if any(base.__name__ == "BaseMessage" for base in kind.__mro__):  # ours or LangChain's
            names = _MESSAGE_FIELDS
        if names:
            return kind.__name__, [getattr(value, name, None) for name in names]
        if self._into_objects and kind.__eq__ is not object.__eq__:
            with suppress(Exception):  # what `copy` would rebuild it from, if it can be copied
                return kind.__name__, list(value.__reduce_ex__(4)[1:3])
        self.is_exact = False
        return kind.__name__, []

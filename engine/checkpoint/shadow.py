"""The state as last saved, kept beside its encoding, so that a step encodes only what is new.

What a node returned is always encoded again, because it may have been changed in place. The other
items of a top-level list or dict are recognised by identity.
"""

from collections.abc import Iterable
from contextlib import suppress
from operator import is_
from typing import Any

from ..control import Overwrite, Write
from ..errors import UnstorableValueError
from ..messages import BaseMessage, to_message
from ..state import PURE_REDUCERS, State, Values
from .changes import SHORT_TEXT, Change, diff, in_parts, same
from .codec import Codec
from .records import Json


class Saved:
    """One key's value. For a list or dict, `items` and `parts` are its items, raw and encoded."""

    __slots__ = ("encoded", "items", "parts", "value")

    def __init__(self, value: Any, encoded: Json) -> None:
        self.value, self.encoded = value, encoded
        self.items = _items(value)
        self.parts: list[Json] = encoded
        if type(value) is dict:
            self.parts = encoded["values"] if "$" in encoded else list(encoded.values())

    def took(self, write: Any, change: Change) -> bool:
        """Whether `change`, which led to this value, sets or adds exactly `write`."""
        if "add" in change and type(write) is type(self.value) is list:
            added = self.items[-len(change["add"]) :]
            return len(write) == len(added) and all(map(is_, write, added))
        return "set" in change and write is self.value


class Shadow:
    def __init__(
        self, state: State, codec: Codec, values: Values, encoded: dict[str, Json]
    ) -> None:
        self._state = state
        self._codec = codec
        self._saved = {key: Saved(values[key], encoded[key]) for key in values if key in encoded}

    def advance(self, values: Values, writes: Iterable[Write]) -> dict[str, Change]:
        """Take `values`, which `writes` led to, as the saved state, and return what changed."""
        written: dict[str, list[Any]] = {key: [] for key in values if key not in self._saved}
        for key, value in writes:
            written.setdefault(key, []).append(value.value if type(value) is Overwrite else value)
        changes = {}
        for key, returned in written.items():
            if key not in self._state.scratch:
                old, new = self._saved.get(key), self._encode_key(key, values[key], returned)
                if change := diff(old.encoded, new.encoded) if old else {"set": new.encoded}:
                    changes[key] = change
                self._saved[key] = new
        return changes

    def describe(self, writes: Iterable[Write], changes: dict[str, Change] | None) -> list[Json]:
        """Encode writes as `[key, value]`, pointing into the saved state where they can.

        With `changes`, the writes are folded in already. One that is just what its key's change
        sets or adds is then the bare key.
        """
        described: list[Json] = []
        for key, value in writes:
            if changes and key in changes and self._saved[key].took(value, changes[key]):
                described.append(key)
            elif key not in self._state.scratch:
                described.append([key, self._refer(key, value, settled=changes is not None)])
        return described

    def _refer(self, key: str, value: Any, settled: bool) -> Json:
        old = self._saved.get(key)
        if old is None or _is_small(value):
            return self.encode(value, f"The key {key!r}")
        if settled and value is old.value:
            return _reference(key, None)
        encoded = self._encode_key(key, value, [] if settled else [value]).encoded
        change = diff(old.encoded, encoded)
        return encoded if change and "set" in change else _reference(key, change)

    def quote(self, value: Any, owner: str) -> Json:
        """Encode part of an event. A message that the state holds is pointed to, not repeated."""
        messages = value if type(value) is list else [value]
        if messages and all(isinstance(message, BaseMessage) for message in messages):
            for key, saved in self._saved.items():
                found = _find(messages, saved.items if type(saved.value) is list else [])
                if messages is not value and found[0] is not None:
                    return {"$": "state", "key": key, "index": found[0]}
                if any(index is not None for index in found):
                    pairs = zip(found, messages, strict=True)
                    parts = ((i, self.encode(m, owner) if i is None else None) for i, m in pairs)
                    return _reference(key, in_parts(parts))
        return self.encode(value, owner)

    def encode(self, value: Any, owner: str) -> Json:
        try:
            return self._codec.encode(value)
        except UnstorableValueError as error:
            raise UnstorableValueError(f"{owner} is refused: {error}") from None
        except RecursionError:
            raise UnstorableValueError(
                f"{owner} is refused: its {type(value).__name__} contains itself, or is nested "
                "too deeply to be saved. Store ids in place of the links."
            ) from None

    def _encode_key(self, key: str, value: Any, returned: list[Any]) -> Saved:
        old, owner = self._saved.get(key), f"The key {key!r}"
        if type(value) not in (list, dict) or old is None or type(value) is not type(old.value):
            return Saved(value, self.encode(value, owner))
        items, kept = _items(value), len(old.items)
        suspects = [item for write in returned for item in _items(write) or [write]]
        grew = len(items) >= kept and all(map(is_, old.items, items))
        pure = not returned or self._state.fields[key].reducer in PURE_REDUCERS

        def is_trusted(item: Any, part: Json) -> bool:
            # The user's own reducer may have changed an item in place.
            return pure or (grew and type(item) not in (list, dict)) or item == part

        if grew and len(suspects) <= len(items) - kept and (pure or old.items == old.parts):
            parts = old.parts + self.encode(items[kept:], owner)
        else:
            known, suspect_ids = (
                dict(zip(map(id, old.items), old.parts, strict=True)),
                {*map(id, suspects)},
            )
            parts = []
            for item in items:
                part = known.get(id(item), known)
                if part is known or id(item) in suspect_ids or not is_trusted(item, part):
                    fresh = self.encode(item, owner)
                    part = part if part is not known and same(part, fresh) else fresh
                parts.append(part)
        if type(value) is list:
            return Saved(value, parts)
        try:
            return Saved(value, self._codec.pack_dict(value, parts))
        except UnstorableValueError:
            return Saved(value, self.encode(value, owner))  # raises, and names the key


def _items(value: Any) -> list[Any]:
    if type(value) is dict:
        return list(value.values())
    return value.copy() if type(value) is list else []


def _is_small(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= SHORT_TEXT
    return type(value) in (int, float, bool, type(None)) or (type(value) is list and not value)


def _reference(key: str, change: Change | None) -> Json:
    return {"$": "state", "key": key, "change": change} if change else {"$": "state", "key": key}


def _find(messages: list[BaseMessage], items: list[Any]) -> list[int | None]:
    """Where each message stands in `items`, as itself or as the dict or pair it was made from."""
    places = {id(item): index for index, item in enumerate(items)}
    sources = {id(_content(item)): index for index, item in enumerate(items)}

    def find(message: BaseMessage) -> int | None:
        if id(message) in places:
            return places[id(message)]
        index = sources.get(id(message.content))
        with suppress(ValueError):
            if index is not None and to_message(items[index]) == message:
                return index
        return None

    return [find(message) for message in messages]


def _content(item: Any) -> Any:
    if type(item) is dict:
        return item.get("content")
    return item[-1] if type(item) is tuple and item else item

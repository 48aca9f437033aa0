"""The state as last saved, kept beside its encoding, so that a step encodes only what is new.

What a node returned is always encoded again, because it may have been changed in place. The other
items of a top-level list or dict are recognised by identity, and keep their encoding.
"""

from collections.abc import Iterable
from contextlib import suppress
from operator import is_
from typing import Any

from ..control import Overwrite, Write
from ..errors import UnstorableValueError
from ..messages import BaseMessage, to_message
from ..structure.state import PURE_REDUCERS, StateRules, Values
from .changes import SHORT_TEXT, Change, diff, in_parts, same
from .codec import Codec
from .records import Json

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


class SavedValue:
    """One key's value. For a list or dict, `items` and `parts` are its items, raw and encoded."""

    __slots__ = ("encoded", "items", "parts", "value")

    def __init__(self, value: Any, encoded: Json) -> None:
        self.value, self.encoded = value, encoded
        self.items = [] if type(value) in _IMMUTABLE else _items(value)
        self.parts: list[Json] = encoded
        if type(value) is dict:
            self.parts = encoded["values"] if "$" in encoded else list(encoded.values())

    def came_from(self, write: Any, change: Change) -> bool:
        """Whether `change`, which led to this value, sets or adds exactly `write`."""
        if "add" in change and type(write) is type(self.value) is list:
            added = self.items[-len(change["add"]) :]
            return len(write) == len(added) and all(map(is_, write, added))
        return "set" in change and write is self.value


class Shadow:
    """The state as last saved. `advance` moves it on, and the other methods encode against it."""

    def __init__(
        self, state: StateRules, codec: Codec, values: Values, encoded: dict[str, Json]
    ) -> None:
        self._state = state
        self._codec = codec
        self._saved = {
            key: SavedValue(values[key], encoded[key]) for key in values if key in encoded
        }

    def advance(self, values: Values, writes: Iterable[Write]) -> dict[str, Change]:
        """Take `values`, which `writes` led to, as the saved state, and return what changed."""
        written: dict[str, list[Any]] = {}
        if not values.keys() <= self._saved.keys():
            written = {key: [] for key in values if key not in self._saved}
        for key, value in writes:
            written.setdefault(key, []).append(value.value if type(value) is Overwrite else value)
        changes = {}
        for key, returned in written.items():
            if key in self._state.scratch:
                continue
            old, value = self._saved.get(key), values[key]
            encoded = self._encode(key, value, returned)
            if change := diff(old.encoded, encoded) if old else {"set": encoded}:
                changes[key] = change
            self._saved[key] = SavedValue(value, encoded)
        return changes

    def describe(self, writes: Iterable[Write], changes: dict[str, Change] | None) -> list[Json]:
        """Encode writes as `[key, value]`, pointing into the saved state where they can.

        With `changes`, the writes are folded in already. One that is just what its key's change
        sets or adds is then the bare key.
        """
        described: list[Json] = []
        for key, value in writes:
            if changes and key in changes and self._saved[key].came_from(value, changes[key]):
                described.append(key)
            elif key not in self._state.scratch:
                described.append([key, self._refer(key, value, just_saved=changes is not None)])
        return described

    def quote(self, value: Any, owner: str) -> Json:
        """Encode part of an event. A message that the state holds is pointed to, not repeated."""
        messages = value if type(value) is list else [value]
        if not all(isinstance(message, BaseMessage) for message in messages):
            return self._codec.encode_for(owner, value)
        for key, saved in self._saved.items():
            places = _find(messages, saved.items if type(saved.value) is list else [])
            if all(place is None for place in places):
                continue
            if type(value) is not list:
                return {"$": "state", "key": key, "index": places[0]}
            parts = (
                (place, self._codec.encode_for(owner, message) if place is None else None)
                for place, message in zip(places, messages, strict=True)
            )
            return _reference(key, in_parts(parts))
        return self._codec.encode_for(owner, value)

    def _refer(self, key: str, value: Any, just_saved: bool) -> Json:
        """Encode `value` as a change to the saved key. If `just_saved`, no node has run since."""
        old = self._saved.get(key)
        if old is None or _is_small(value):
            return self._codec.encode_for(f"The key {key!r}", value)
        if just_saved and value is old.value:
            return _reference(key, None)
        encoded = self._encode(key, value, [] if just_saved else [value])
        change = diff(old.encoded, encoded)
        return encoded if change and "set" in change else _reference(key, change)

    def _encode(self, key: str, value: Any, returned: list[Any]) -> Json:
        """Encode a key's new value, given what nodes `returned` for it."""
        old, owner = self._saved.get(key), f"The key {key!r}"
        if type(value) not in (list, dict) or old is None or type(value) is not type(old.value):
            return self._codec.encode_for(owner, value)
        items = _items(value)
        written = (item for write in returned for item in (write, *_items(write)))
        # The ids of the items that may have been changed in place since they were saved:
        doubtful = {id(item) for item in written if type(item) not in _IMMUTABLE}
        if returned and self._state.keys[key].reducer not in (None, *PURE_REDUCERS):
            doubtful.update(map(id, _touched_by_reducer(old, items, returned)))
        parts = self._encode_items(old, items, doubtful, owner)
        if type(value) is list:
            return parts
        try:
            return self._codec.pack_dict(value, parts)
        except UnstorableValueError:  # one of the dict's keys
            return self._codec.encode_for(owner, value)  # raises again, and names the owner

    def _encode_items(
        self, old: SavedValue, items: list[Any], doubtful: set[int], owner: str
    ) -> list[Json]:
        """Encode the items. One that was saved keeps its encoding, unless its id is `doubtful`."""
        only_grew = len(items) >= len(old.items) and all(map(is_, old.items, items))
        if only_grew and doubtful.isdisjoint(map(id, old.items)):
            added: list[Json] = self._codec.encode_for(owner, items[len(old.items) :])
            return old.parts + added
        if set(map(id, items)).isdisjoint(map(id, old.items)):  # such as a chat's new input
            return [self._codec.encode_for(owner, item) for item in items]
        known = dict(zip(map(id, old.items), old.parts, strict=True))
        parts = []
        for item in items:
            if id(item) not in known:
                part = self._codec.encode_for(owner, item)
            else:
                part = known[id(item)]
                if id(item) in doubtful:
                    fresh = self._codec.encode_for(owner, item)
                    part = part if same(part, fresh) else fresh  # `diff` finds it by identity
            parts.append(part)
        return parts


def _touched_by_reducer(old: SavedValue, items: list[Any], returned: list[Any]) -> list[Any]:
    """The saved items that the user's own reducer may have changed in place.

    Plain data is cheap to compare with its encoding. Other objects would have to be encoded, so
    they are trusted if the reducer stored each write as it came, as appending or merging does.
    """
    if old.items == old.parts:
        return []
    unlike = [item for item, part in zip(old.items, old.parts, strict=True) if item != part]
    held = set(map(id, items))
    if all(id(write) in held or _is_held(write, held) for write in returned):
        return [item for item in unlike if type(item) in (list, dict, set)]
    return unlike


def _is_held(write: Any, held: set[int]) -> bool:
    return type(write) in (list, dict) and held.issuperset(map(id, _items(write)))


def _items(value: Any) -> list[Any]:
    if type(value) is dict:
        return list(value.values())
    return value.copy() if type(value) is list else []


def _is_small(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= SHORT_TEXT
    return type(value) in _IMMUTABLE or (type(value) is list and not value)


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

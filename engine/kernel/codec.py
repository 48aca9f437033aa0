"""How a value is written in a journal: as JSON, exactly, and then as a change to its last value.

Plain data stays plain. Anything else becomes an object whose "$" key names its kind, as in
{"$": "tuple", "value": [1, 2]}. A kind is only looked up in a table: loading imports nothing.
"""

import marshal
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, repeat
from math import isfinite
from operator import is_
from typing import Any

from .control import MISSING, Command, JournalError, Missing, Overwrite, Send, UnstorableValueError

Json = Any
Change = dict[str, Any]

LONG_LIST = 16
_LONGEST_INT = 10**300  # JSON's parser refuses much longer ones
_TAG = marshal.dumps("$", 2)  # as it shows in a `fingerprint`
_OWN_CLASSES = {kind.__name__: kind for kind in (Send, Command, Overwrite)}
_MISSING = {"$": "object", "class": "Missing", "value": MISSING.value}


def _encode_collection(codec: "Codec", value: Any, old: Json) -> Json:
    # A steady order keeps the changes to a growing set small.
    items = list(value) if type(value) is tuple else sorted(value, key=repr)
    return {"$": type(value).__name__, "value": codec.encode(items)}


def _encode_own(codec: "Codec", value: Any, old: Json) -> Json:
    return {"$": "object", "class": type(value).__name__, "fields": codec.encode(vars(value))}


def _decode_own(codec: "Codec", data: dict[str, Json]) -> Any:
    kind: Any = None if "from" in data else _OWN_CLASSES.get(data["class"])
    if kind and set(data.get("fields", ())) == set(kind.__dataclass_fields__) - {"PARENT"}:
        return kind(**codec.decode(data["fields"]))
    return MISSING if data == _MISSING else codec.decode_unknown(data)  # a class of the user's


class Codec:
    """Encodes and decodes values. All codecs share the tables below, so extend one with `add`."""

    encoders: Mapping[type, Callable[["Codec", Any, Json], Json]] = {  # given the value and `old`
        **dict.fromkeys((tuple, set, frozenset), _encode_collection),
        **dict.fromkeys(_OWN_CLASSES.values(), _encode_own),
        Missing: lambda codec, value, old: _MISSING,
    }
    decoders: Mapping[str, Callable[["Codec", dict[str, Json]], Any]] = {  # by what "$" says
        "int": lambda codec, data: int(data["value"], 16),
        "float": lambda codec, data: float(data["value"]),
        "tuple": lambda codec, data: tuple(codec.decode(data["value"])),
        "set": lambda codec, data: set(codec.decode(data["value"])),
        "frozenset": lambda codec, data: frozenset(codec.decode(data["value"])),
        "dict": lambda codec, data: dict(
            zip(codec.decode(data["keys"]), codec.decode(data["values"]), strict=True)
        ),
        "object": _decode_own,
    }

    def add(self, kind: type, to_plain: Callable[..., Any], from_plain: Callable[..., Any]) -> None:
        """Store one more type, as in `add(date, date.isoformat, date.fromisoformat)`."""
        tag = f"added {kind.__qualname__}"
        if tag in self.decoders:
            raise ValueError(f"A type named {kind.__qualname__} has been added already.")

        def encode(codec: Codec, value: Any, old: Json) -> Json:
            return {"$": tag, "value": codec.encode(to_plain(value))}

        def decode(codec: Codec, data: dict[str, Json]) -> Any:
            return from_plain(codec.decode(data["value"]))

        self.encoders = {**self.encoders, kind: encode}
        self.decoders = {**self.decoders, tag: decode}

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
        if kind in self.encoders:
            return self.encoders[kind](self, value, old)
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
        return self.encode_unknown(value)

    def _encode_list(self, value: list[Any], old: list[Json]) -> Json:
        if old and is_plain_copy(value[: len(old)], old):
            items = old + [self.encode(item) for item in value[len(old) :]]
        elif not (len(old) >= LONG_LIST and (items := self.encode_long(value, old))):
            items = list(map(self.encode, value, chain(old, repeat(None))))
        return old if len(items) == len(old) and all(map(is_, items, old)) else items

    def _encode_dict(self, value: dict[Any, Any], old: dict[str, Json]) -> Json:
        if old and len(value) == len(old) and is_plain_copy(value, old):
            return old
        value = value.copy()  # a parallel task may be changing it
        return self.pack_dict(value, [self.encode(v, old.get(key)) for key, v in value.items()])

    def pack_dict(self, keys: Iterable[Any], items: list[Json]) -> Json:
        """A dict, from its keys and its already encoded items."""
        plain = dict(zip(keys, items, strict=True))
        if "$" not in plain and set(map(type, plain)) <= {str}:
            return plain
        return {"$": "dict", "keys": [self.encode(key) for key in plain], "values": items}

    def decode(self, data: Json) -> Any:
        if type(data) is list:
            return (len(data) >= LONG_LIST and self.decode_long(data)) or [*map(self.decode, data)]
        if type(data) is not dict:
            return data
        if (tag := data.get("$")) is None:
            return {k: self.decode(v) if type(v) in (dict, list) else v for k, v in data.items()}
        return self.decoders[tag](self, data) if tag in self.decoders else self.decode_unknown(data)

    def encode_long(self, value: list[Any], old: list[Json]) -> Any:
        """A subclass may have a quicker way with some long lists. For others it returns None."""

    def decode_long(self, data: list[Json]) -> Any:
        """The same, for decoding."""

    def encode_unknown(self, value: Any) -> Json:
        raise UnstorableValueError(
            f"a {type(value).__name__} cannot be saved. Use plain data, or app.codec.add(…)."
        )

    def decode_unknown(self, data: dict[str, Json]) -> Any:
        kind = data.get("class", data["$"])
        raise JournalError(f"The thread holds {kind!r}, which needs the full engine or codec.add.")


def fingerprint(value: Any) -> bytes | None:
    """Bytes that only the same plain data gives. None if the value holds other objects.

    Unlike `==`, this tells 1 from 1.0 and True, and minds the order of keys.
    """
    try:
        return marshal.dumps(value, 2)  # later versions also note which parts are shared
    except ValueError:
        return None


def is_plain_copy(value: Any, encoded: Json) -> bool:
    """Whether the value is plain data, and so its own encoding, and is the same as `encoded`."""
    data = fingerprint(value)
    return data is not None and _TAG not in data and data == fingerprint(encoded)


def same(a: Json, b: Json) -> bool:
    """Whether two JSON values would be written alike."""
    if a is b or (type(a) is type(b) is list and len(a) == len(b) and all(map(is_, a, b))):
        return True
    return bool(a == b and fingerprint(a) == fingerprint(b))


# The difference between two JSON values, so that a record holds only what is new:
#
#   {"set": value}                          replace it
#   {"add": [items] or "text"}              append to a list or a string
#   {"parts": [[from, to], {"add": […]}]}   a list, from slices of the old one and new items
#   {"edit": {key: change}, "drop": […]}    change a dict; "keys" may stand for "drop" and list,
#                                           in order, the keys that it ends up with

SHORT_TEXT = 40  # no shorter than a reference to it
_MUCH_SHORTER = 8  # such a list is cheaper to write again than to look for in the old one


def diff(old: Json, new: Json) -> Change | None:
    """The change that turns `old` into `new`, or None if they are the same."""
    if same(old, new):
        return None
    change = None
    if type(old) is type(new) and old:
        if type(new) is list:
            change = _diff_lists(old, new)
        elif type(new) is dict:
            change = _diff_dicts(old, new)
        elif type(new) is str and len(old) > SHORT_TEXT and new.startswith(old):
            change = {"add": new[len(old) :]}
    return change or {"set": new}


def _diff_lists(old: list[Json], new: list[Json]) -> Change | None:
    if len(new) > len(old) and same(old, new[: len(old)]):
        return {"add": new[len(old) :]}
    if len(new) * _MUCH_SHORTER < len(old):
        return None
    places = {fingerprint(item): index for index, item in enumerate(old)}
    found, following = [], 0
    for item in new:
        is_in_step = following < len(old) and same(old[following], item)
        index = following if is_in_step else places.get(fingerprint(item))
        following = following if index is None else index + 1
        found.append((index, item))
    return in_parts(found)


def in_parts(found: Iterable[tuple[int | None, Json]]) -> Change | None:
    """The "parts" change for a list. Each item comes with its index in the old list, or None."""
    parts: list[Any] = []
    for index, item in found:
        last = parts[-1] if parts else None
        if index is None and type(last) is dict:
            last["add"].append(item)
        elif index is None:
            parts.append({"add": [item]})
        elif type(last) is list and last[1] == index:
            last[1] += 1
        else:
            parts.append([index, index + 1])
    return {"parts": parts} if any(type(part) is list for part in parts) else None


def _diff_dicts(old: dict[str, Json], new: dict[str, Json]) -> Change | None:
    edits = {}
    for key, item in new.items():
        if key not in old:
            edits[key] = {"set": item}
        elif old[key] is not item and (edit := diff(old[key], item)):
            edits[key] = edit
    if len(edits) == len(new) and all("set" in edit for edit in edits.values()):
        return None
    dropped = [key for key in old if key not in new]
    if len(dropped) > len(new) or list(new) != [key for key in old | new if key in new]:
        return {"edit": edits, "keys": list(new)}
    return {"edit": edits, "drop": dropped} if dropped else {"edit": edits}


def patch(old: Json, change: Change, copied: set[int]) -> Json:
    """Apply a change. A container is copied once, its id noted, and changed in place after.

    So replaying a long thread takes linear time, and never alters the records.
    """
    if "set" in change:
        return change["set"]
    if type(old) is str:
        return old + change["add"]
    if "parts" in change:
        new = []
        for part in change["parts"]:
            new += part["add"] if type(part) is dict else old[part[0] : part[1]]
        return new
    if id(old) not in copied:
        old = old.copy()
        copied.add(id(old))
    if "add" in change:
        old += change["add"]
        return old
    for key, edit in change["edit"].items():
        old[key] = patch(old.get(key), edit, copied)
    for key in change.get("drop", ()):
        del old[key]
    return {key: old[key] for key in change["keys"]} if "keys" in change else old

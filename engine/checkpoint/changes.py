"""The difference between two JSON values, so that a record holds only what is new.

{"set": value}                        replace it
{"add": [items] or "text"}            append to a list or a string
{"parts": [[from, to], {"add": […]}]} a list, from slices of the old one and new items
{"edit": {key: change}, "drop": […]}  change a dict; "keys" may stand for "drop" and list, in
                                      order, the keys that it ends up with
"""

import marshal
from collections.abc import Iterable
from operator import is_
from typing import Any

from .records import Json

Change = dict[str, Any]

SHORT_TEXT = 40  # no shorter than a reference to it
_MUCH_SHORTER = 8  # such a list is cheaper to write again than to look for in the old one


def fingerprint(value: Any) -> bytes | None:
    """Bytes that only the same plain data gives. None if the value holds other objects.

    Unlike `==`, this tells 1 from 1.0 and True, and minds the order of keys.
    """
    try:
        return marshal.dumps(value, 2)  # later versions also note which parts are shared
    except ValueError:
        return None


def same(a: Json, b: Json) -> bool:
    """Whether two JSON values would be written alike."""
    if a is b or a != b:
        return a is b
    return (type(a) is list and all(map(is_, a, b))) or fingerprint(a) == fingerprint(b)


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

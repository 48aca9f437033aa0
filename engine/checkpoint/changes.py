"""The difference between two JSON values, so that a record holds only what is new.

{"set": value}                        replace it
{"add": [items] or "text"}            append to a list or a string
{"parts": [[from, to], {"add": […]}]} a list, from slices of the old one and new items
{"edit": {key: change}, "drop": […]}  change a dict; "keys" may stand for "drop" and list, in
                                      order, the keys that it ends up with
"""

from collections.abc import Iterable
from operator import is_
from typing import Any

from .records import Json

Change = dict[str, Any]

SHORT_TEXT = 40  # no shorter than a reference to it


def same(a: Json, b: Json) -> bool:
    """Whether two values are equal, telling 1 from 1.0 and True, and minding the order of keys."""
    if a is b:
        return True
    if type(a) is not type(b) or a != b:
        return False
    if type(a) is dict:
        return list(a) == list(b) and all(map(same, a.values(), b.values()))
    if type(a) is list:
        return all(map(same, a, b))
    return type(a) is not float or repr(a) == repr(b)


def diff(old: Json, new: Json) -> Change | None:
    """The change that turns `old` into `new`, or None if they are the same."""
    if type(new) is int:  # the commonest of changes, such as a counter's
        return None if type(old) is int and old == new else {"set": new}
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
    if len(new) > len(old) and (all(map(is_, old, new)) or all(map(same, old, new))):
        return {"add": new[len(old) :]}
    places = _places_of(new, old)
    found, expected = [], 0
    for item in new:
        guesses = (expected, expected + 1)  # in step, or after one removed or replaced item
        index = next((i for i in guesses if i < len(old) and same(old[i], item)), None)
        index = places.get(id(item)) if index is None else index
        expected = expected if index is None else index + 1
        found.append((index, item))
    return in_parts(found)


def _places_of(items: list[Json], old: list[Json]) -> dict[int, int]:
    """Where the items of `old` stand, by their identity. Empty if none of `items` is among them."""
    if set(map(id, items)).isdisjoint(map(id, old)):
        return {}
    return {id(item): index for index, item in enumerate(old)}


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

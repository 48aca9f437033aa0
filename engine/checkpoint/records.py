"""A record as a line: one JSON object, whose `id` is its line number, closed by a checksum."""

import json
from typing import Any
from zlib import crc32

from ..errors import JournalError

Json = Any
Record = dict[str, Any]

VERSION = 1
KEYFRAME_VERSION = 1
HEADER_START = b'{"id":1,"type":"thread"'
_SEAL = b',"crc":"%08x"}'
_SEAL_SIZE = len(_SEAL % 0)
_BATCH = 100  # lines parsed in one call: quicker than one by one, and leaner than all at once
# Some readers of text break lines at these.
_LINE_BREAKS = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def header(thread_id: str) -> Record:
    return {"type": "thread", "version": VERSION, "thread_id": thread_id}


def is_keyframe(record: Record) -> bool:
    """Whether it is a keyframe (keyframes.py) that we can read. Any other is passed over."""
    return bool(record["type"] == "keyframe" and record["version"] == KEYFRAME_VERSION)


def node_names(targets: list[Json]) -> list[str]:
    """The nodes that stored targets lead to. Each is a name or a Send."""
    return [each if type(each) is str else each["fields"]["node"] for each in targets]


def to_line(record: Record) -> bytes:
    text = _to_json(record)
    if not text.isascii():
        for character, escape in _LINE_BREAKS.items():
            text = text.replace(character, escape)
    body = text[:-1].encode("utf-8", "backslashreplace")  # a lone surrogate becomes a JSON escape
    return body + _SEAL % crc32(body)


def from_lines(lines: list[bytes], place: str, first: int = 1) -> list[Record]:
    """Read whole lines, from line `first` on. Any that was changed, lost or moved is an error."""
    if lines and first == 1:
        _check_version(lines[0], place)
    for number, line in enumerate(lines, first):
        body, seal = line[:-_SEAL_SIZE], line[-_SEAL_SIZE:]
        if seal != _SEAL % crc32(body):
            raise damaged(place, number, "it does not match its checksum")
        if not line.startswith(b'{"id":%d,' % number):
            raise damaged(place, number, "a record is missing or out of order")
    records: list[Record] = []
    try:
        for start in range(0, len(lines), _BATCH):
            records += json.loads(b"[%s]" % b",".join(lines[start : start + _BATCH]))
    except ValueError as error:
        raise JournalError(f"{place} is not a steploop journal: {error}.") from None
    return records


def damaged(place: str, line: int, reason: str) -> JournalError:
    return JournalError(
        f"{place} is damaged at line {line}: {reason}. Nothing was changed. Restore it from a "
        f"backup, or keep only the lines before line {line} to resume from there."
    )


def _check_version(first_line: bytes, place: str) -> None:
    try:
        version = json.loads(first_line)["version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged(place, 1, "it is not the header of a steploop journal") from None
    if type(version) is not int or version > VERSION:
        raise JournalError(
            f"{place} has format version {version!r}, and this steploop reads up to version "
            f"{VERSION}. Upgrade steploop to open it."
        )

"""The inbox: how a message reaches a campaign that another process may be running.

Only one run at a time may write a campaign's journal. Anyone else leaves a small JSON file in the
folder `inbox`, and the run looks there before each decision. It records the id of each message in
its state, together with the message's effect, and deletes the file only when it finds that id in
the state. So after a crash at any moment, a message is neither lost nor applied twice.
"""

import json
import logging
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...tools.errors import InputError
from .folder import write_whole

INBOX = "inbox"
STEER, TELL = "steer", "tell"  # the kinds of message
VERSION = 2

logger = logging.getLogger("steploop.campaign")


class Message(NamedTuple):
    """One message to a campaign."""

    id: str
    kind: str
    body: dict[str, Any]


def post(folder: Path, kind: str, body: dict[str, Any]) -> None:
    """Leave a message for the campaign in a folder."""
    # Names give the order, so a new one must come last even if this machine's clock is behind.
    stamps = (path.name.partition("-")[0] for path in _paths(folder))
    stamp = max([time.time_ns(), *(int(each) + 1 for each in stamps if each.isdecimal())])
    text = json.dumps({"version": VERSION, "kind": kind, "body": body})
    try:
        write_whole(folder / INBOX / f"{stamp}-{uuid.uuid4().hex[:8]}.json", text.encode())
    except OSError as error:
        raise InputError(f"{error}.") from None


def unread(folder: Path | None, recorded: Collection[str]) -> Iterator[Message]:
    """For the run: the waiting messages, oldest first. Those that are `recorded` are deleted."""
    for path in _paths(folder) if folder else ():
        if path.stem in recorded:
            path.unlink(missing_ok=True)
            continue
        try:
            yield _read(path)
        except ValueError as error:  # set it aside, since it must not end a night's run
            aside = path.replace(path.with_suffix(".unreadable"))
            logger.warning("%s is ignored, as it is not a readable message: %s", aside, error)


def peek(folder: Path) -> list[Message]:
    """For anyone else: the messages that are there, oldest first. No file is changed."""
    messages = []
    for path in _paths(folder):
        with suppress(FileNotFoundError, ValueError):  # the run has just taken it, or never will
            messages.append(_read(path))
    return messages


def _paths(folder: Path) -> list[Path]:
    return sorted((folder / INBOX).glob("*.json"))


def _read(path: Path) -> Message:
    match json.loads(path.read_bytes()):
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"it has format version {version}, so upgrade steploop")
        case {"version": int(), "kind": str(kind), "body": dict(body)}:
            return Message(path.stem, kind, body)
    raise ValueError("it lacks a version, a kind or a body")

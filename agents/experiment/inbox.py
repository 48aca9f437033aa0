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
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from ...tools.errors import InputError

INBOX = "inbox"
VERSION = 1

logger = logging.getLogger("steploop.campaign")


class Letter(NamedTuple):
    """One message to a campaign."""

    id: str
    kind: str  # such as "steer" or "tell"
    body: dict[str, Any]


def post(folder: Path, kind: str, body: dict[str, Any]) -> None:
    """Leave a message for the campaign in a folder."""
    path = folder / INBOX / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.json"
    draft = path.with_suffix(".part")  # renamed when whole, so that no reader sees half of it
    try:
        path.parent.mkdir(exist_ok=True)
        draft.write_text(json.dumps({"version": VERSION, "kind": kind, "body": body}), "utf-8")
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path.parent}: cannot write here ({error.strerror}).") from None


def unread(folder: Path | None, recorded: Collection[str]) -> list[Letter]:
    """The waiting messages, oldest first. Those whose ids are `recorded` are deleted."""
    letters = []
    for path in sorted((folder / INBOX).glob("*.json")) if folder else ():
        if path.stem in recorded:
            path.unlink(missing_ok=True)
        elif letter := _read(path):
            letters.append(letter)
    return letters


def _read(path: Path) -> Letter | None:
    """A file that is no message is set aside, since it must not end a night's run."""
    try:
        data = json.loads(path.read_bytes())
        if data["version"] > VERSION:
            raise ValueError(f"it has format version {data['version']}, so upgrade steploop")
        return Letter(path.stem, data["kind"], dict(data["body"]))
    except (ValueError, LookupError, TypeError) as error:
        aside = path.replace(path.with_suffix(".unreadable"))
        logger.warning("%s is ignored, as it is not a readable message: %s", aside, error)
        return None

"""A campaign's folder: its locks, its journal, and how any other file in it is written."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ...engine import JsonFileSaver, ThreadBusyError
from ...engine.processes import replace_file
from ...tools.errors import InputError

THREAD = "campaign"
CONFIG = {"configurable": {"thread_id": THREAD}}

PathLike = str | os.PathLike[str]


def as_folder(dir: PathLike) -> Path:
    if not isinstance(dir, str | os.PathLike):
        raise InputError(f"dir must be the path of the campaign's folder, not {dir!r:.60}.")
    return Path(os.path.expanduser(dir))


@contextmanager
def held(folder: Path, lock: str = "owner", patience: float = 0) -> Iterator[None]:
    """Hold one of the folder's locks, after waiting for it up to `patience` seconds.

    A run holds "owner" from reading the campaign to its last change.
    """
    deadline = time.monotonic() + patience
    with ExitStack() as stack:
        if not os.path.exists(folder):
            stack.callback(_remove_if_empty, folder)
        while not _try_to_lock(folder, lock, stack):
            if time.monotonic() >= deadline:
                raise ThreadBusyError(
                    f"The campaign in {folder} is in use by another run. Wait for that to end, or "
                    "stop it. Meanwhile `steploop status` still works."
                )
            time.sleep(0.02)
        yield


def _try_to_lock(folder: Path, lock: str, stack: ExitStack) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(saver_for(folder).claim(lock))
    except OSError as error:
        problem = f"cannot be the campaign's folder ({error.strerror})"
        raise InputError(f"{folder}: {problem}. Give another.") from None
    except ThreadBusyError:
        return False
    return True


def saver_for(folder: Path) -> JsonFileSaver:
    """The journal's saver. Its files follow the umask, because labs share a campaign."""
    return JsonFileSaver(folder, private=False)


def _remove_if_empty(folder: Path) -> None:
    """Remove a new folder, so that a refused command leaves nothing behind."""
    with suppress(OSError):
        folder.rmdir()


def stored_state(folder: Path) -> dict[str, Any] | None:
    """The state in a folder's journal, even while a run writes to it. It is plain JSON."""
    if not folder.is_dir():
        return None
    stored = saver_for(folder).get(CONFIG)  # it reads only the journal's end
    state: dict[str, Any] = stored["channel_values"] if stored else {}
    return state if "format" in state else None


@contextmanager
def errors_naming(path: Path) -> Iterator[Path]:
    """Around writing a file: have any failure name it, as that of a full disk does not."""
    try:
        yield path
    except OSError as error:
        problem = OSError(f"{path}: cannot be written ({error.strerror or error})")
        problem.errno = error.errno
        raise problem from error


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that, if that fails, the old one stays whole."""
    with errors_naming(path):
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            path.write_bytes(data)
            return
        target = path.resolve()  # nor must a link
        target.parent.mkdir(parents=True, exist_ok=True)
        replace_file(str(target), data, str(target.with_name(f".{uuid.uuid4().hex}.new")))

"""JsonFileSaver: one JSON Lines file for each thread."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from ..records import HEADER_START
from .base import Append, BaseCheckpointSaver
from .locks import file_lock

_SUFFIX = ".jsonl"
_sync = getattr(os, "fdatasync", os.fsync)


class JsonFileSaver(BaseCheckpointSaver):
    """Keeps each thread in `folder`, which is made when a run first needs it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = os.path.abspath(folder)

    def place(self, name: str) -> str:
        return os.path.join(self.folder, name + _SUFFIX)

    def read(self, name: str) -> list[bytes]:
        try:
            with open(self.place(name), "rb") as file:
                # One read, so that a tail being replaced cannot be joined to its replacement.
                *lines, torn = file.read(os.fstat(file.fileno()).st_size).split(b"\n")
        except FileNotFoundError:
            return []
        if not lines and not HEADER_START.startswith(torn.strip(b"\0")[: len(HEADER_START)]):
            return [torn]  # not a torn header, so it is someone's file and is reported
        return [line.removesuffix(b"\r") for line in lines]

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        os.makedirs(self.folder, exist_ok=True)
        with file_lock(os.path.join(self.folder, name + ".lock")):
            writer = _Writer(self.place(name))
            try:
                yield writer.append
            finally:
                writer.close()

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.place(name))

    def first_lines(self) -> Iterator[bytes]:
        for entry in os.listdir(self.folder) if os.path.isdir(self.folder) else ():
            path = os.path.join(self.folder, entry)
            if entry.endswith(_SUFFIX) and os.path.isfile(path):
                with suppress(FileNotFoundError), open(path, "rb") as file:
                    yield file.readline()


class _Writer:
    """Touches the file only at the first append, so a journal that fails to load stays as it is."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file: FileIO | None = None

    def append(self, lines: list[bytes], sync: bool) -> None:
        file = self._file or self._open()
        data = b"\n".join([*lines, b""])
        while data:
            data = data[file.write(data) :]
        if sync:
            _sync(file.fileno())

    def _open(self) -> FileIO:
        self._file = file = FileIO(self._path, "a+")
        size = file.seek(0, os.SEEK_END)
        if size == 0:
            _sync_folder(os.path.dirname(self._path))
            return file
        file.seek(size - 1)
        if file.read(1) != b"\n":  # the last writer died, or the disk filled, in mid-line
            file.seek(0)
            file.truncate(file.readall().rfind(b"\n") + 1)
        return file

    def close(self) -> None:
        if self._file:
            self._file.close()


def _sync_folder(folder: str) -> None:
    """Make a new file's name durable, where the system allows it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

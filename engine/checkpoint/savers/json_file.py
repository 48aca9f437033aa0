"""JsonFileSaver: one JSON Lines file for each thread."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedReader, FileIO
from threading import Semaphore

from ...per_process import PerProcess
from ..records import HEADER_START
from .base import Append, BaseCheckpointSaver
from .locks import file_lock

_SUFFIX = ".jsonl"
_USUAL_LINE = 512  # bytes: a first guess at how much to read
_MOST_OPEN_FILES = 32  # further runs open their journal for each write
_open_files: set[FileIO] = set()
_turns_to_open = PerProcess(lambda: Semaphore(_MOST_OPEN_FILES))  # however many OS threads call


class JsonFileSaver(BaseCheckpointSaver):
    """Keeps each thread in `folder`, which is made when a run first needs it.

    New files are for their owner alone. With `private=False` the umask decides, as it usually does.
    """

    def __init__(self, folder: str | os.PathLike[str], *, private: bool = True) -> None:
        self.folder = os.path.abspath(folder)
        self._private = private

    def place(self, name: str) -> str:
        return os.path.join(self.folder, name + _SUFFIX)

    def read(self, name: str) -> list[bytes]:
        return JsonFileSaver.read_ends(self, name, sys.maxsize)  # a subclass's may call `read`

    def read_ends(self, name: str, count: int) -> list[bytes]:
        try:
            with _turns_to_open.get(), open(self.place(name), "rb") as file:
                return [line.removesuffix(b"\r") for line in _read_ends(file, count)]
        except FileNotFoundError:
            return []

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        os.makedirs(self.folder, 0o700 if self._private else 0o777, exist_ok=True)
        with file_lock(os.path.join(self.folder, name + ".lock")):
            writer = _Writer(self.place(name), 0o600 if self._private else 0o666)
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


def _read_ends(file: BufferedReader, count: int) -> list[bytes]:
    size, wanted = os.fstat(file.fileno()).st_size, (count + 1) * _USUAL_LINE
    while True:
        start = file.seek(max(0, size - wanted))
        # One read, so that a tail being replaced cannot be joined to its replacement.
        *lines, torn = file.read(size - start).split(b"\n")
        if start == 0:
            if not lines and not HEADER_START.startswith(torn.strip(b"\0")[: len(HEADER_START)]):
                return [torn]  # not a torn header, so it is someone's file and is reported
            return lines
        if len(lines) > count:  # the first of them is only the end of a line
            file.seek(0)
            return [file.readline().removesuffix(b"\n"), *lines[1:][-count:]]
        wanted *= 4


class _Writer:
    """Touches the file only at the first append, so a journal that fails to load stays as it is."""

    def __init__(self, path: str, mode: int) -> None:
        self._path, self._opener = path, partial(os.open, mode=mode)
        self._file: FileIO | None = None
        self._size: int | None = None  # what the file has, once we have written to it

    def append(self, lines: list[bytes], sync: bool) -> None:
        if self._file:
            self._write(self._file, lines, sync)
            return
        with _turns_to_open.get():
            self._write(file := self._open(), lines, sync)
            if len(_open_files) > _MOST_OPEN_FILES:
                self._size = file.tell()
                self.close()

    def _write(self, file: FileIO, lines: list[bytes], sync: bool) -> None:
        data = b"\n".join([*lines, b""])
        while data:
            data = data[file.write(data) :]
        if sync:
            _sync(file.fileno())

    def _open(self) -> FileIO:
        self._file = file = FileIO(self._path, "a+", opener=self._opener)
        _open_files.add(file)
        size = file.seek(0, os.SEEK_END)
        if self._size not in (None, size):
            raise OSError("another program has changed it")
        if size == 0:
            _sync_folder(os.path.dirname(self._path))
            return file
        file.seek(size - 1)
        if file.read(1) != b"\n":  # the last writer died, or the disk filled, in mid-line
            file.seek(0)
            file.seek(file.truncate(file.readall().rfind(b"\n") + 1))
        return file

    def close(self) -> None:
        if file := self._file:
            self._file = None
            _open_files.discard(file)
            file.close()


def _sync(descriptor: int) -> None:
    """Wait until what was written is on the disk."""
    if sys.platform == "darwin":  # there, fsync stops at the drive's own cache
        import fcntl

        with suppress(OSError):  # some network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(descriptor)


def _sync_folder(folder: str) -> None:
    """Make a new file's name durable, where the system allows it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

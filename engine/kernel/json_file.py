"""JsonFileSaver: each thread is a JSON Lines file, with a lock file beside it while a run holds it.

Lines are only added at the end, so a crash can tear only the last. Readers pass over a torn line,
and the next writer cuts it off. The lock is the operating system's, so it dies with its process.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from io import FileIO

from .control import ThreadBusyError
from .journal import HEADER_START, Append, Saver

SUFFIX = ".jsonl"


class JsonFileSaver(Saver):
    """Keeps each thread in `folder`, which is made when a run first needs it.

    New files are for their owner alone. With `private=False` the umask decides, as it usually does.
    """

    def __init__(self, folder: str | os.PathLike[str], *, private: bool = True) -> None:
        self.folder = os.path.abspath(folder)
        self._folder_mode, self._file_mode = (0o700, 0o600) if private else (0o777, 0o666)

    def place(self, name: str) -> str:
        return os.path.join(self.folder, name + SUFFIX)

    def read(self, name: str) -> list[bytes]:
        try:
            with open(self.place(name), "rb") as file:
                return whole_lines(file.read())
        except FileNotFoundError:
            return []

    @contextmanager
    def lock(self, name: str) -> Iterator[Append]:
        file = JournalFile(self.place(name), self._file_mode)
        with file_lock(self._lock_path(name)), closing(file):
            yield file.append

    def _lock_path(self, name: str) -> str:
        os.makedirs(self.folder, self._folder_mode, exist_ok=True)
        return os.path.join(self.folder, name + ".lock")


def whole_lines(data: bytes) -> list[bytes]:
    """The lines of a journal, without a last one that is torn."""
    *lines, torn = data.split(b"\n")
    if not lines and not HEADER_START.startswith(torn.strip(b"\0")[: len(HEADER_START)]):
        return [torn]  # not a torn header, so it is someone's file and is reported
    return [line.removesuffix(b"\r") for line in lines]


class JournalFile:
    """Appends to a journal. It is opened only then, so one that fails to load stays as it is."""

    def __init__(self, path: str, mode: int) -> None:
        self.path, self._opener = path, partial(os.open, mode=mode)
        self.file: FileIO | None = None

    def append(self, lines: list[bytes], sync: bool) -> None:
        file, data = self.file or self._open(), b"\n".join([*lines, b""])
        while data:
            data = data[file.write(data) :]
        if sync:
            _sync(file.fileno())

    def _open(self) -> FileIO:
        self.file = file = FileIO(self.path, "a+", opener=self._opener)
        if (size := file.seek(0, os.SEEK_END)) == 0:
            sync_folder(os.path.dirname(self.path))
            return file
        file.seek(size - 1)
        if file.read(1) != b"\n":  # the last writer died, or the disk filled, in mid-line
            file.seek(0)
            file.seek(file.truncate(file.readall().rfind(b"\n") + 1))
        return file

    def close(self) -> None:
        if file := self.file:
            self.file = None
            file.close()


def _sync(descriptor: int) -> None:
    """Wait until what was written is on the disk."""
    if sys.platform == "darwin":  # there, fsync stops at the drive's own cache
        with suppress(OSError):  # some network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_folder(folder: str) -> None:
    """Make a new file's name durable, where the system allows it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


# A lock across processes is a locked file


@contextmanager
def file_lock(path: str) -> Iterator[None]:
    """Hold the lock, or raise ThreadBusyError. A file that a killed process left locks nothing."""
    while not (file := try_lock(path)):
        pass
    owner = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == owner:  # and not a child that a node has forked
            remove_lock_file(path, file)
            with file:
                unlock_file(file.fileno())


def try_lock(path: str) -> FileIO | None:
    """Lock the file at `path`. None means that the name has just come free: try again."""
    with ExitStack() as cleanup:
        file = cleanup.enter_context(FileIO(path, "a+"))
        try:
            lock_file(file.fileno())
        except (BlockingIOError, PermissionError):
            raise ThreadBusyError(path) from None
        cleanup.callback(unlock_file, file.fileno())
        if not is_at(path, file):
            return None  # its last holder removed the file while we were opening it
        if os.fstat(file.fileno()).st_nlink > 1:  # the full engine gives one lock many names
            os.unlink(path)  # a dead process left it. To hold it would lock its other names too
            return None
        cleanup.pop_all()
        return file


def remove_lock_file(path: str, file: FileIO) -> None:
    """On Windows the file stays: while it is being removed, the next run could not open it."""
    with suppress(OSError):
        if sys.platform != "win32" and is_at(path, file):
            os.unlink(path)


def is_at(path: str, file: FileIO) -> bool:
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False


if sys.platform == "win32":
    import msvcrt

    def lock_file(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def unlock_file(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def lock_file(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def unlock_file(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing may not do: a new child shares the file

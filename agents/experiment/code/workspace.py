"""A worker's copy of the project, in which one run at a time takes place.

Before each run the copy is made equal to the project again, with the version's files in it. Only
what differs is copied, so a large data folder is copied once for each worker, not for each trial.
Links would be cheaper still, but a trial could write through them to the user's own files.
"""

import os
import shutil
import stat
from pathlib import Path

from .project import Project
from .state import Files

# Unlike the time of modification, the time of change cannot be set back by the program that runs.
Stamp = tuple[int, int, int, int]  # a file's inode, size, time of modification and time of change


class Workspace:
    def __init__(self, project: Project, folder: Path) -> None:
        self.folder = folder
        self._project = project
        self._stamps: dict[str, Stamp | None] = {}  # of each file, as it was given

    def prepare(self, version: Files) -> None:
        """Leave nothing of the last run, and put a version in place."""
        intact = set(self._stamps) - set(self.changed()) - set(version)
        self._clear(self.folder, intact, set(self._project.folders))
        for path in self._project.folders:
            (self.folder / path).mkdir(exist_ok=True)
        for path in self._project.paths:
            if path in intact:
                continue
            original, copy = self._project.root / path, self.folder / path
            if path in version:
                copy.write_bytes(version[path].encode("utf-8"))
                copy.chmod(self._project.modes[path])
            elif original.exists():  # the user may have deleted a stray file since
                shutil.copy2(original, copy)
            self._stamps[path] = _stamp(copy)

    def changed(self) -> list[str]:
        """The given files that have been written to, replaced or removed since `prepare`."""
        return [path for path, was in self._stamps.items() if _stamp(self.folder / path) != was]

    def remove(self) -> None:
        if self.folder.exists():
            self._clear(self.folder, set(), set())
            self.folder.rmdir()

    def _clear(self, folder: Path, files: set[str], folders: set[str]) -> None:
        """Empty a folder of all but these files and folders. A link is removed, never followed."""
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(stat.S_IRWXU)  # a run may have locked it
        for entry in list(os.scandir(folder)):
            path = Path(entry)
            name = path.relative_to(self.folder).as_posix()
            if entry.is_dir(follow_symlinks=False):
                self._clear(path, files, folders)
                if name not in folders:
                    path.rmdir()
            elif name not in files:
                path.unlink()


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

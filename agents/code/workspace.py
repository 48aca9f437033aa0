"""A copy of the project, in which versions run, and which is checked after each run.

Before each run the copy is made equal to the project again, with the version's files in it and what
its build made. Only what differs is copied, so a large data folder is copied once for each worker,
not for each trial. Links would be cheaper still, but a trial could write through them to the user's
own files.
"""

import os
import shutil
import stat
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...tools.experiments import Experiment
from .project import Project
from .state import Files

# Unlike the time of modification, the time of change cannot be set back by the program that runs.
Stamp = tuple[int, int, int, int]  # a file's inode, size, time of modification and time of change


class Workspace:
    """One copy. `withheld` are the project's files that it goes without."""

    def __init__(self, project: Project, folder: Path, withheld: Collection[str] = ()) -> None:
        self.folder = folder
        self.built_for: int | None = None  # the version whose build it holds
        self._project, self._folders = project, set(project.folders)
        self._given = [p for p in project.paths if p not in project.editable and p not in withheld]
        self._stamps: dict[str, Stamp | None] = {}  # of each file, as it was given
        self._built: set[str] = set()  # the files and folders that the build made or changed

    def prepare(self, version: Files, trial: int | None) -> None:
        """Leave nothing of the last run, and put a version in place. Its own build stays."""
        changed = set(self.changed())
        if trial is None or trial != self.built_for:
            changed |= self._built | self._stamps.keys() - set(self._given)
            self.built_for, self._built = None, set()
        self._stamps = {path: was for path, was in self._stamps.items() if path not in changed}
        self._clear(self.folder, {*self._stamps, *self._built, *self._folders})
        for path in self._project.folders:
            (self.folder / path).mkdir(exist_ok=True)
        # The version's files come last, so that `make` finds them newer than any old output.
        for path in (*self._given, *version):
            if path in self._stamps:
                continue
            original, copy = self._project.root / path, self.folder / path
            if path in version:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(version[path].encode("utf-8"))
                copy.chmod(self._project.modes.get(path, 0o644))
            elif original.exists():  # the user may have deleted a stray file since
                shutil.copy2(original, copy)
            self._stamps[path] = _stamp(copy)

    def keep_build(self, trial: int) -> None:
        """Let all that has just been made or changed stay, for as long as this version does."""
        self.built_for, self._built = trial, self.made() | set(self.changed())

    def made(self) -> set[str]:
        """The files and folders that it was not given."""
        present = {path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*")}
        return present - self._stamps.keys() - self._folders

    def changed(self) -> list[str]:
        """The given files that have been written to, replaced or removed since `prepare`."""
        given = (path for path in self._stamps if path not in self._built)
        return [path for path in given if _stamp(self.folder / path) != self._stamps[path]]

    def watch(self, paths: Collection[str]) -> None:
        """Set these files' times of access back, so that `unread` can tell who opens them."""
        for path in paths:
            if (file := self.folder / path).exists():
                _forget_reads(file)
                self._stamps[path] = _stamp(file)

    def unread(self, paths: Collection[str]) -> list[str]:
        """Those of the watched files that nothing has read since."""
        files = {path: self.folder / path for path in paths}
        return [path for path, file in files.items() if file.exists() and not file.stat().st_atime]

    def remove(self) -> None:
        if self.folder.exists():
            self._clear(self.folder, set())
            self.folder.rmdir()

    def moved(self, experiment: Experiment) -> Experiment:
        """The experiment as it runs in this copy."""
        location, colon, name = experiment.function.rpartition(":")
        # So that git, run by a trial, does not find the user's repository above the copy.
        env = {"GIT_CEILING_DIRECTORIES": str(self.folder.parent), **experiment.env}
        given = env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        entries = [self._in_copy(each) for each in given.split(os.pathsep)] if given else []
        # After `pip install -e .`, Python would otherwise import the user's files, not the copy's.
        entries += [str(self.folder / root) for root in self._project.import_roots()]
        if entries:
            env["PYTHONPATH"] = os.pathsep.join(entries)
        return replace(
            experiment,
            folder=self.folder,
            command=tuple(map(self._in_copy, experiment.command)),
            function=f"{self._in_copy(location)}{colon}{name}",
            env=env,
        )

    def _in_copy(self, argument: str) -> str:
        """An argument, with a path into the project turned into one into the copy.

        Otherwise every version would score alike. What the copy leaves out, such as
        .venv/bin/python or ../data, is found where it is.
        """
        root, copy = self._project.root, self.folder
        if not argument or not os.path.exists(original := os.path.abspath(root / argument)):
            return argument
        # The last part may be a link, which the copy has under the link's own name.
        real = Path(original).parent.resolve() / Path(original).name
        if real.is_relative_to(root):
            inside = real.relative_to(root)
            if (copy / inside).exists() or inside.as_posix() in self._project.paths:
                return str(copy / inside) if os.path.isabs(argument) else argument
        is_copied = not os.path.isabs(argument) and (copy / argument).exists()
        return original if "/" in argument and not is_copied else argument

    def _clear(self, folder: Path, keep: set[str]) -> None:
        """Empty a folder of all but these files and folders. A link is removed, never followed."""
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(stat.S_IRWXU)  # a run may have locked it
        for entry in list(os.scandir(folder)):
            path = Path(entry)
            name = path.relative_to(self.folder).as_posix()
            if entry.is_dir(follow_symlinks=False):
                self._clear(path, keep)
                if name not in keep and not os.listdir(path):
                    path.rmdir()
            elif name not in keep or name in self._folders:  # as a link in a folder's place
                path.unlink()


def records_reads(folder: Path) -> bool:
    """Whether reading a file there sets its time of access. A mount with `noatime` does not."""
    with TemporaryDirectory(dir=folder) as temporary:
        (file := Path(temporary, "sample")).write_bytes(b"x")
        _forget_reads(file)
        is_forgotten = not file.stat().st_atime
        file.read_bytes()
        return is_forgotten and file.stat().st_atime > 0


def _forget_reads(file: Path) -> None:
    os.utime(file, ns=(0, file.stat().st_mtime_ns))


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

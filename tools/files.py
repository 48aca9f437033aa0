"""Tools that read and search the files of one folder, and nothing outside it."""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from .errors import InputError
from .function_tool import Tool, tool
from .gitignore import IgnoreRules
from .text import read_text

MAX_FILE_BYTES = 10_000_000
MAX_LINES = 200  # in one read
MAX_LINE_CHARS = 2000
MAX_MATCHES = 50
MAX_LISTED = 200
_SKIPPED = {"node_modules", "__pycache__", "venv"}


class Folder:
    """Read access to one folder. No path leads out of it, by `..` or by a symlink.

    It reads each .gitignore once, so make a new one for each use.
    """

    def __init__(self, root: str | os.PathLike[str], *, hidden: bool = False) -> None:
        self.root = Path(os.path.realpath(os.path.expanduser(root)))
        self.hidden = hidden
        if not self.root.is_dir():
            raise InputError(f"{root} is not a folder. Name the folder to read.")
        self.ignored = IgnoreRules(self.root)

    def locate(self, path: str | Path) -> Path:
        """The real path, or an InputError if it is outside the folder, hidden or ignored."""
        # Checked before resolving too, since on Windows resolving \\host\share connects to it.
        joined = self.root / path
        real = Path(os.path.realpath(joined)) if joined.drive == self.root.drive else joined
        # At a symlink loop realpath gives up, and the rest of its answer may still hold links.
        if not real.is_relative_to(self.root) or real != Path(os.path.realpath(real)):
            raise InputError(f"{path} is outside the folder. Give a path inside it.")
        if self.hidden:
            return real
        if any(part.startswith(".") for part in real.relative_to(self.root).parts):
            raise InputError(f"{path} is hidden, and hidden files are not read.")
        if real in self.ignored or Path(os.path.normpath(joined)) in self.ignored:
            raise InputError(f"{path} is listed in a .gitignore, and such files are not read.")
        return real

    def lines(self, path: str) -> list[str]:
        real = self.locate(path)
        if not real.is_file():  # a pipe or a device would block
            raise InputError(f"{path} is not a file. List the files with search_files.")
        # Not splitlines(), which also breaks at form feeds and so disagrees with editors.
        return read_text(real, MAX_FILE_BYTES).removesuffix("\n").split("\n")

    def walk(self, glob: str) -> Iterator[str]:
        """The relative paths of the files whose path or name matches `glob`."""
        patterns = {glob, glob.replace("**/", "")}
        for folder, folders, files in os.walk(self.root):  # does not enter linked folders
            folders[:] = sorted(f for f in folders if f not in _SKIPPED and self._allows(folder, f))
            for name in sorted(files):
                path = Path(folder, name).relative_to(self.root).as_posix()
                wanted = any(fnmatch(path, p) or fnmatch(name, p) for p in patterns)
                if wanted and self._allows(folder, name):
                    yield path

    def matches(self, text: str, glob: str) -> Iterator[str]:
        """Each line that holds `text`, as `path:number: excerpt`, then what was too large."""
        needle, too_large = text.lower(), []
        for path in self.walk(glob):
            try:
                lines = self.lines(path)
            except InputError:  # binary, huge or unreadable
                file = self.root / path
                if file.is_file() and file.stat().st_size > MAX_FILE_BYTES:
                    too_large.append(path)
                continue
            for number, line in enumerate(lines, start=1):
                if (at := line.lower().find(needle)) >= 0:
                    yield f"{path}:{number}: {line[max(at - 100, 0) : at + 200].strip()}"
        if too_large:
            yield f"[Too large, and not searched: {', '.join(too_large)[:MAX_LINE_CHARS]}]"

    def _allows(self, folder: str, name: str) -> bool:
        try:
            self.locate(Path(folder, name))
        except InputError:
            return False
        return True


def file_tools(root: str | os.PathLike[str], *, hidden: bool = False) -> list[Tool]:
    """`read_file` and `search_files` for one folder.

    They skip hidden files such as .env, and what a .gitignore lists, unless `hidden` is set.
    """
    root = Folder(root).root

    @tool
    def read_file(path: str, start: int = 1, count: int = MAX_LINES) -> str:
        """Read `count` numbered lines of a file, from line `start`."""
        lines = Folder(root, hidden=hidden).lines(path)
        if not 1 <= start <= len(lines) or count < 1:
            raise InputError(f"{path} has lines 1 to {len(lines)}. Ask for some of those.")
        end = min(start + min(count, MAX_LINES) - 1, len(lines))
        shown = [f"{n}: {_clipped(lines[n - 1])}" for n in range(start, end + 1)]
        return "\n".join([f"{path}, lines {start}-{end} of {len(lines)}", *shown])

    @tool
    def search_files(text: str = "", glob: str = "*") -> str:
        """Find plain text, in any case, in files that match `glob`. With no text, list them."""
        folder = Folder(root, hidden=hidden)
        found = folder.matches(text, glob) if text else folder.walk(glob)
        shown = list(islice(found, MAX_MATCHES if text else MAX_LISTED))
        if next(found, None):
            shown.append("[There are more. Narrow the text or the glob.]")
        if text and not shown and not any(folder.walk(glob)):  # the text may well be there
            return "No file fits the glob, so none was searched. Write one like *.py or src/*."
        return "\n".join(shown) or "Nothing matches."

    return [read_file, search_files]


def _clipped(line: str) -> str:
    return line if len(line) <= MAX_LINE_CHARS else f"{line[:MAX_LINE_CHARS]} [line cut]"

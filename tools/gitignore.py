"""Which paths the .gitignore files list, by git's rules. It needs neither git nor a repository."""

import fnmatch
import re
from functools import cache
from pathlib import Path

from .text import read_text

_MAX_BYTES = 1_000_000
_CLASSES = {"digit": "0-9", "lower": "a-z", "upper": "A-Z", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9"}


class IgnoreRules:
    """`path in rules` says whether a path under `root` is ignored.

    If `root` lies in a repository, the .gitignore files above it count too, unless they list
    `root` itself: whoever names such a folder means it to be read.
    """

    def __init__(self, root: Path) -> None:
        self._patterns_in = cache(_read_patterns)
        self.top = next((each for each in [root, *root.parents] if (each / ".git").exists()), root)
        if root in self:
            self.top = root

    def __contains__(self, path: Path) -> bool:
        """Whether the path is listed, or a folder that it lies in."""
        names = path.relative_to(self.top).parts if path.is_relative_to(self.top) else ()
        return any(self._is_listed(names[:depth]) for depth in range(1, len(names) + 1))

    def _is_listed(self, names: tuple[str, ...]) -> bool:
        """The nearest .gitignore that has a matching line decides, by the last such line."""
        for depth in reversed(range(len(names))):
            for pattern in reversed(self._patterns_in(self.top, names[:depth])):
                fits = pattern.matches(names[depth:])
                if fits and (not pattern.only_folders or self.top.joinpath(*names).is_dir()):
                    return not pattern.is_exception
        return False


class Pattern:
    """One line of a .gitignore."""

    def __init__(self, line: str, flags: int = 0) -> None:
        self.is_exception, self.only_folders = line.startswith("!"), line.endswith("/")
        line = line.removeprefix("!").removesuffix("/")
        # With no slash it matches at any depth. A final ** matches what is inside a folder.
        globs = line.removeprefix("/").split("/") if "/" in line else ["**", line]
        globs += ["*"] * (globs[-1] == "**")
        self.levels = [None if glob == "**" else _compile(glob, flags) for glob in globs]

    def matches(self, names: tuple[str, ...]) -> bool:
        if (last := self.levels[-1]) and not last.match(names[-1]):  # settles most lines quickly
            return False
        used = {0}  # how many of the names the levels so far can have matched
        for level in self.levels:
            if level is None:
                used = set(range(min(used), len(names) + 1)) if used else used
            else:
                used = {n + 1 for n in used if n < len(names) and level.match(names[n])}
        return len(names) in used


def _compile(glob: str, flags: int) -> re.Pattern[str]:
    """A glob for one name, with what fnmatch lacks reworded: `\\*`, `[^a]` and `[[:digit:]]`."""
    glob = re.sub(r"\[:(\w+):]", lambda found: _CLASSES.get(found[1], found[0]), glob)
    glob = re.sub(
        r"\\([*?[])|\\(.)", lambda found: found[2] or f"[{found[1]}]", glob.replace("[^", "[!")
    )
    return re.compile(fnmatch.translate(glob), flags)


def _read_patterns(top: Path, names: tuple[str, ...]) -> list[Pattern]:
    file = top.joinpath(*names, ".gitignore")
    if not file.is_file():
        return []
    # Where the file system ignores case, PROD.ENV would open prod.env.
    flags = re.IGNORECASE if file.with_name(".GITIGNORE").exists() else 0
    lines = [re.sub(r"(?<![\\ ]) +$", "", line) for line in read_text(file, _MAX_BYTES).split("\n")]
    return [Pattern(line, flags) for line in lines if line and not line.startswith("#")]

"""The user's project: which files belong to it, and which of them the model sees or edits."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from pathlib import Path, PurePosixPath

from ...tools.errors import InputError
from ...tools.experiments import Spec
from ...tools.experiments.spec import Code
from ...tools.gitignore import Pattern
from .state import Files

MAX_FILE_BYTES = 10_000_000  # of a file that the model may read

_VERSION_CONTROL = {".git", ".hg", ".svn", ".jj", ".bzr"}
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
# A folder that holds one of these is a campaign or a virtual environment.
_MARKERS = {"campaign.jsonl", "pyvenv.cfg", "conda-meta"}
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,60}")  # of a new file or folder: not hidden, and not ..


@dataclass(frozen=True)
class Project:
    """The spec's folder, less campaign folders, version control and virtual environments."""

    root: Path
    folders: list[str]  # relative paths with /, each after its parent
    paths: list[str]  # of the files
    editable: Files
    context: Files
    modes: dict[str, int]  # the editable files' permissions, as a script must stay executable

    def may_add(self, code: Code, path: str) -> bool:
        """Whether an edit may make this file: `files` allows it, and it would replace no other."""
        if path in self.editable:  # an earlier version added it, and the user has applied that
            return True
        parts = path.split("/")
        if not all(map(_PLAIN_NAME.fullmatch, parts)) or _CACHES.union(_MARKERS) & set(parts):
            return False
        if not _matches_any(path, code.files) or path in self.folders:
            return False
        # Where `context` matches too, as among the tests, it must stand beside an editable file.
        is_beside = posixpath.dirname(path) in map(posixpath.dirname, self.editable)
        if _matches_any(path, code.context) and not is_beside:
            return False
        new = {path, *map(str, PurePosixPath(path).parents[:-1])} - set(self.folders)
        is_free = not any(os.path.lexists(self.root / each) for each in new)
        return is_free and (self.root / path).resolve().is_relative_to(self.root)

    def import_roots(self) -> list[str]:
        """The folders that hold the editable files' Python packages, such as src."""
        roots, is_src_a_package = [], "src/__init__.py" in self.paths
        for path in self.editable:
            folders = PurePosixPath(path).parents[:-1]  # from the innermost, without the project
            if packages := [each for each in folders if f"{each}/__init__.py" in self.paths]:
                roots.append(str(packages[-1].parent))
            if path.startswith("src/") and path.endswith(".py") and not is_src_a_package:
                roots.append("src")  # a single module, or a namespace package
        return list(dict.fromkeys(roots))


def read_project(spec: Spec, campaign_folder: Path | None) -> Project:
    """List the project, and read the files that the model will see."""
    assert spec.code
    root = spec.code.folder.resolve()
    if campaign_folder and campaign_folder.resolve() == root:
        raise InputError(
            f"{campaign_folder}: the campaign's folder cannot be the project itself. Give another."
        )
    entries = list(_walk(root, {root, (campaign_folder or root).resolve()}))
    folders = [path.relative_to(root).as_posix() for path in entries if path.is_dir()]
    paths = [path.relative_to(root).as_posix() for path in entries if path.is_file()]
    as_file = _matching(spec, "files", spec.code.files, set(paths))
    as_context = _matching(spec, "context", spec.code.context, set(paths))
    editable: Files = {}
    context: Files = {}
    for path in as_file | as_context:
        # Where both lists match a file, the narrower pattern says what it is.
        is_editable = as_file.get(path, inf) <= as_context.get(path, inf)
        (editable if is_editable else context)[path] = _read_source(root, path)
    if not editable:
        raise InputError("code.context claims every file of code.files. Leave one to edit.")
    for path in editable:
        if not (root / path).resolve().is_relative_to(root):
            raise InputError(f"code.files: {path} is a link out of the project. Copy the file in.")
    modes = {path: (root / path).stat().st_mode for path in editable}
    return Project(root, folders, paths, editable, context, modes)


def _walk(folder: Path, closed: set[Path]) -> Iterator[Path]:
    """Each file and folder outside `closed`. Links are followed, so that a copy has none."""
    for name in sorted(set(os.listdir(folder)) - _VERSION_CONTROL - _CACHES):
        path = folder / name
        # What the user may not read, such as a container's data, no run of theirs can need.
        if not os.access(path, os.R_OK | (os.X_OK if os.path.isdir(path) else 0)):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any((path / marker).exists() for marker in _MARKERS):
            real = path.resolve()
            if real not in closed:
                yield path
                yield from _walk(path, closed | {real})


def _matching(spec: Spec, key: str, patterns: tuple[str, ...], paths: set[str]) -> dict[str, int]:
    """The files that the patterns match, each with how many its narrowest pattern does."""
    assert spec.code
    root = spec.code.folder
    files: dict[str, int] = {}
    for pattern in patterns:
        matches = {each.relative_to(root).as_posix() for each in root.glob(pattern)}
        matches.discard(Path(spec.source).name)  # it gives away the holdout
        if not _is_hidden(pattern):  # as in a shell, so that * does not send .env to the model
            matches = {path for path in matches if not _is_hidden(path)}
        found = [pattern] if pattern in paths else sorted(matches & paths)
        if not found:
            raise InputError(
                f"code.{key}: {pattern} matches no file of the project, which leaves out campaign "
                "folders, version control, virtual environments and what you may not read. A * "
                "also skips hidden files and the spec. Name a file of your own."
            )
        files |= {path: min(len(found), files.get(path, len(found))) for path in found}
    return files


def _matches_any(path: str, patterns: tuple[str, ...]) -> bool:
    """Whether a glob would match a file that does not exist yet."""
    names = PurePosixPath(path).parts
    return any(Pattern(f"/{PurePosixPath(each)}").matches(names) for each in patterns)


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") for part in path.split("/"))


def _read_source(root: Path, path: str) -> str:
    """A file's text with nothing translated, so that writing it back gives the same bytes."""
    if (root / path).stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over 10 MB, too large for source. Leave it out of [code].")
    try:
        return (root / path).read_bytes().decode("utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or leave it out.") from None

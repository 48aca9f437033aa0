"""The user's project: which files belong to it, and which of them the model sees or edits."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from pathlib import Path

from ....tools.errors import InputError
from ....tools.experiments.spec import Code
from .state import Files

MAX_FILE_BYTES = 1_000_000  # of a file that is shown to the model

_VERSION_CONTROL = {".git", ".hg", ".svn", ".jj", ".bzr"}
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
# A folder that holds one of these is a campaign or a virtual environment.
_MARKERS = {"campaign.jsonl", "pyvenv.cfg", "conda-meta"}


@dataclass(frozen=True)
class Project:
    """The spec's folder, less campaign folders, version control and virtual environments."""

    root: Path
    folders: list[str]  # relative paths with /, each after its parent
    paths: list[str]  # of the files
    editable: Files
    context: Files

    def size(self) -> int:
        return sum((self.root / path).stat().st_size for path in self.paths)


def read_project(code: Code, campaign_folder: Path | None) -> Project:
    """List the project, and read the files that the model will see."""
    root = code.folder.resolve()
    if campaign_folder and campaign_folder.resolve() == root:
        raise InputError(
            f"{campaign_folder}: the campaign's folder cannot be the project itself. Give another."
        )
    entries = list(_walk(root, {root, (campaign_folder or root).resolve()}))
    folders = [path.relative_to(root).as_posix() for path in entries if path.is_dir()]
    paths = [path.relative_to(root).as_posix() for path in entries if path.is_file()]
    as_file = _matching(root, code.files, set(paths), "files")
    as_context = _matching(root, code.context, set(paths), "context")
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
    return Project(root, folders, paths, editable, context)


def _walk(folder: Path, closed: set[Path]) -> Iterator[Path]:
    """Links are followed, so that a copy has none to write through. `closed` stops a loop."""
    for name in sorted(set(os.listdir(folder)) - _VERSION_CONTROL - _CACHES):
        path = folder / name
        if path.is_file():
            yield path
        elif path.is_dir() and not any((path / marker).exists() for marker in _MARKERS):
            real = path.resolve()
            if real not in closed:
                yield path
                yield from _walk(path, closed | {real})


def _matching(root: Path, patterns: tuple[str, ...], paths: set[str], key: str) -> dict[str, int]:
    """The files that the patterns match, each with how many its narrowest pattern does."""
    files: dict[str, int] = {}
    for pattern in patterns:
        matches = {each.relative_to(root).as_posix() for each in root.glob(pattern)}
        found = [pattern] if pattern in paths else sorted(matches & paths)
        if not found:
            raise InputError(
                f"code.{key}: {pattern} matches no file of the project, which leaves out campaign "
                "folders, version control and virtual environments. Name a file of your own."
            )
        files |= {path: min(len(found), files.get(path, len(found))) for path in found}
    return files


def _read_source(root: Path, path: str) -> str:
    """A file's text with nothing translated, so that writing it back gives the same bytes."""
    if (root / path).stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is too large for a model's context. Name smaller files.")
    try:
        return (root / path).read_bytes().decode("utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or leave it out.") from None

"""Apply a reply's edits to the files: all of them or, if one does not fit, none.

A SEARCH text is looked for as whole lines, then as a text that may begin or end within a line, and
with its indentation and blank lines ignored. The first way that finds it must find it once. A file
keeps its line endings. omissions.py refuses an edit that would remove more than it shows.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import pairwise

from ...tools.errors import InputError
from .omissions import PROSE, TAB_WIDTH, check_replacement, check_whole_file, depth_of
from .reply import Edit, paths_meant, split_lines
from .state import Files

NEAREST_LINES = 8  # at most, in the message for a SEARCH text that is not there
BYTE_ORDER_MARK = "\ufeff"

_DIVIDER = re.compile(r"\s*={5,9}\s*")
_TITLE = re.compile(r"\w[\w ]*")

Span = tuple[int, int]  # of lines: the first, and the one after the last


class NotFound(InputError):
    """A SEARCH text that the file does not hold."""


def apply_edits(
    files: Files, edits: Sequence[Edit], may_add: Callable[[str], bool] = lambda path: False
) -> Files:
    """The edited files. Raises InputError, with words for the model, if an edit does not fit."""
    edited = dict(files)
    for edit in edits:
        if edit.path and not paths_meant(edit.path, edited) and may_add(edit.path):
            _check_is_free(edit.path, edited)
            edited[edit.path] = ""
        path = editable_path(edit.path, edited) if edit.path else _unnamed_path(edit, edited)
        edited[path] = _apply(edit, path, edited[path])
    return edited


def editable_path(name: str, files: Files) -> str:
    """The file that a name stands for. Its folders may be left out where that is clear."""
    meant = paths_meant(name, files)
    if len(meant) > 1:
        raise InputError(f"{name} could be {' or '.join(meant)}. Give the whole path")
    if not meant:
        raise InputError(f"{name} cannot be edited or added. See which files are editable")
    return meant[0]


def _check_is_free(path: str, files: Files) -> None:
    """Refuse a new file that a disk could not hold beside the others, even one blind to case."""
    for other in files:
        shorter, longer = sorted((f"{path}/".lower(), f"{other}/".lower()), key=len)
        if longer.startswith(shorter):
            raise InputError(f"{path} cannot be added beside {other}. Give it another name")


def _unnamed_path(edit: Edit, files: Files) -> str:
    """The only file, or else the only one that a SEARCH text fits."""
    if len(files) == 1:
        return next(iter(files))
    fitting, first = [], "".join(_filled(edit.lines)[:1]).strip()
    for path, text in files.items():
        if first in text and not edit.is_whole_file:
            with suppress(InputError):
                _apply(edit, path, text)
                fitting.append(path)
    if len(fitting) != 1:
        raise InputError("an edit names no file. Put the file's name on the line before it")
    return fitting[0]


def _apply(edit: Edit, path: str, text: str) -> str:
    """One file's new text, with its byte order mark, line endings and last newline as they were."""
    mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
    lines = split_lines(text.removeprefix(mark))
    newline = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    bare = [line.rstrip("\r\n") for line in lines]
    if edit.is_whole_file:
        (start, end), new = (0, len(lines)), edit.lines
        check_whole_file(path, bare, new)
    else:
        (start, end), new = _locate_block(edit.lines, path, bare)
        _check_dividers(path, bare[start:end], new)
        check_replacement(path, bare[start:end], new)
    inserted = "".join(line + newline for line in new).removeprefix(mark)
    if end == len(lines) and lines and not text.endswith(("\n", "\r")):
        inserted = inserted.removesuffix(newline)
    return "".join([mark, *lines[:start], inserted, *lines[end:]])


def _check_dividers(path: str, old: list[str], new: list[str]) -> None:
    """Refuse a second ======= line, unless the old lines had one or it underlines a title."""
    if any(map(_DIVIDER.fullmatch, old)):
        return
    new = _trimmed(new)
    for at, (above, line) in enumerate(pairwise(["", *new])):
        is_title = _TITLE.fullmatch(above.strip()) and len(above.strip()) <= len(line.strip())
        is_underline = is_title and (path.endswith(PROSE) or at + 1 < len(new))
        if _DIVIDER.fullmatch(line) and not is_underline:
            raise InputError("a SEARCH block has a second ======= line. Give it only one")


def _locate_block(block: list[str], path: str, lines: list[str]) -> tuple[Span, list[str]]:
    """Which lines a SEARCH/REPLACE block replaces, and with what."""
    dividers = [at for at, line in enumerate(block) if _DIVIDER.fullmatch(line)]
    if not dividers:
        raise InputError("a SEARCH block has no ======= line before its new lines")
    # The old text may itself have a line of equals signs, so the longest that matches is meant.
    for at in reversed(dividers[1:]):
        try:
            return _locate(block[:at], block[at + 1 :], path, lines)
        except NotFound:
            continue
    return _locate(block[: dividers[0]], block[dividers[0] + 1 :], path, lines)


def _locate(old: list[str], new: list[str], path: str, lines: list[str]) -> tuple[Span, list[str]]:
    """Where the old lines are, by the strictest way that finds them, and what goes there."""
    if not _filled(old):
        if _filled(lines):
            raise InputError(f"a SEARCH block for {path} is empty. Quote the lines to replace")
        return (0, len(lines)), new
    if spans := _occurrences(old, lines, str.rstrip):
        return _only(spans, path, lines), new
    # One line is first tried with other indentation, or "x = 1" would also be found in "y = x = 1".
    if len(_filled(old)) > 1 and (found := _within_lines(old, new, path, lines)):
        return found
    numbers = [at for at, line in enumerate(lines) if line.strip()]
    if spans := _occurrences(_filled(old), _filled(lines), str.strip):
        start, end = _only([(numbers[a], numbers[b - 1] + 1) for a, b in spans], path, lines)
        if (moved := _reindented(_trimmed(new), old, lines[start:end])) is not None:
            return (start, end), moved
    elif found := _within_lines(old, new, path, lines):
        return found
    nearest = "\n".join(_nearest(old, lines))
    raise NotFound(f"a SEARCH text is not in {path}.\nThe nearest lines are:\n{nearest}")


def _within_lines(
    old: list[str], new: list[str], path: str, lines: list[str]
) -> tuple[Span, list[str]] | None:
    """Like `_locate`, for a text that begins or ends within a line, though not within a word."""
    quoted, text = "\n".join(old).strip(), "\n".join(lines)
    part = re.compile(rf"(?<![\w.]){re.escape(quoted)}(?![\w.])")
    starts = [text.count("\n", 0, match.start()) for match in part.finditer(text)]
    if not starts:
        return None
    start, end = _only([(at, at + quoted.count("\n") + 1) for at in starts], path, lines)
    changed = part.sub(lambda _: "\n".join(new).strip(), "\n".join(lines[start:end]))
    return (start, end), changed.split("\n")


def _occurrences(old: list[str], lines: list[str], key: Callable[[str], str]) -> list[Span]:
    wanted, present = [key(line) for line in old], [key(line) for line in lines]
    spans = ((at, at + len(old)) for at, line in enumerate(present) if line == wanted[0])
    return [(start, end) for start, end in spans if present[start:end] == wanted]


def _only(spans: list[Span], path: str, lines: list[str]) -> Span:
    """The one match. Raises InputError if there are more."""
    if len(spans) > 1:
        places = ("\n".join(lines[max(start - 1, 0) : start + 2]) for start, _ in spans[:2])
        raise InputError(
            f"a SEARCH text is in {path} {len(spans)} times. Quote more lines, so that it matches "
            "once.\nIt matches here:\n" + "\nand here:\n".join(places)
        )
    return spans[0]


def _reindented(new: list[str], old: list[str], found: list[str]) -> list[str] | None:
    """The new lines, moved as the old ones must be to match. None if they fit no one pattern."""
    depths: dict[int, int] = {}  # from the reply's indentation to the file's
    for quoted, real in zip(_filled(old), _filled(found), strict=True):
        if depths.setdefault(depth_of(quoted), depth_of(real)) != depth_of(real):
            return None
    # A level may be two spaces in the reply and four in the file.
    scale = _level_width(found) / _level_width(old) if len(depths) > 1 else 1
    steps = pairwise(sorted(depths))
    if any(depths[deeper] - depths[each] != scale * (deeper - each) for each, deeper in steps):
        scale = 1
    with_tabs = any(line.startswith("\t") for line in found)

    def moved(line: str) -> str:
        depth = depth_of(line)
        known = max((each for each in depths if each <= depth), default=min(depths))
        spaces = " " * (depths[known] + round(scale * (depth - known)))
        return (spaces.replace(" " * TAB_WIDTH, "\t") if with_tabs else spaces) + line.lstrip()

    return [moved(line) if line.strip() else "" for line in new]


def _level_width(lines: list[str]) -> int:
    """How many spaces one level of indentation has in these lines."""
    depths = sorted({depth_of(line) for line in _filled(lines)})
    return min((deeper - depth for depth, deeper in pairwise(depths)), default=TAB_WIDTH)


def _filled(lines: list[str]) -> list[str]:
    """The lines that are not blank."""
    return [line for line in lines if line.strip()]


def _trimmed(lines: list[str]) -> list[str]:
    """Without blank lines at either end."""
    filled = [at for at, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _nearest(old: list[str], lines: list[str]) -> list[str]:
    """The stretch of the file that is most like the old lines, from where they begin to differ."""
    old = _trimmed(old)
    likeness: Counter[int] = Counter()  # by the line at which the stretch would start
    for offset, wanted in enumerate(old[:NEAREST_LINES]):
        matcher = SequenceMatcher(b=wanted.strip()[:200])
        for at, line in enumerate(lines[offset:]):
            matcher.set_seq1(line.strip()[:200])
            if matcher.quick_ratio() > 0.5:
                likeness[at] += round(100 * matcher.ratio())
    start = max(likeness, key=likeness.__getitem__, default=0)
    pairs = enumerate(zip(old, lines[start:], strict=False))
    differs = next((at for at, (quoted, real) in pairs if quoted.strip() != real.strip()), 0)
    start = max(start + differs - NEAREST_LINES // 2, start - 1, 0)
    return lines[start : start + min(len(old) + 2, NEAREST_LINES)]

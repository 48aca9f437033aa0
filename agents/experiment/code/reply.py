"""Read the model's plain-text reply: an idea, a note, and the changes that it asks for.

Models wrap the same content in many ways, so markdown around a label or a file's name is ignored.
This file only reads. Whether a change fits the files is for edits.py and tuning.py to say.
"""

import re
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from ....tools.errors import InputError

_LABEL = re.compile(r"[\s#>*_`-]*(IDEA|NOTE)[*_`]*\s*:[*_]*\s*(.*)", re.IGNORECASE)
_IDEA = re.compile(r"[*_]*(IDEA|Idea)[*_]*:")  # stricter, as it must tell a reply from code
_TUNE = re.compile(r"[\s>*`-]*TUNE:?\s+(.*?)[\s*`]*")
_BULLET = re.compile(r"\s*(?:[-*•]|\d+\.) (?!.*(?:TUNE|IDEA)\b)")  # a note may go on as a list
_SEARCH = re.compile(r"\s*<{4,}\s*SEARCH\b.*", re.IGNORECASE)
_REPLACE = re.compile(r"\s*>{4,}\s*REPLACE\b.*", re.IGNORECASE)
_FENCE = re.compile(r"(?P<indent>\s*)(?P<marks>`{3,}|~{3,})(?P<info>[^`]*)")
_FILE_LABEL = re.compile(r"^(?:file(?: ?name)?|path)\s*:", re.IGNORECASE)
_PATH = re.compile(r"[\w./\\:~-]*\w\.[A-Za-z]\w*")
_DECORATION = " \t#*`'\"<>[]():"


@dataclass(frozen=True)
class Replacement:
    """A SEARCH/REPLACE block. `lines` is all that stands between its two markers."""

    path: str | None  # None if the reply does not say
    lines: list[str]


@dataclass(frozen=True)
class WholeFile:
    """A fenced block that holds a file's new text."""

    path: str | None
    lines: list[str]
    has_heading: bool  # whether the name stood alone, and was not just a word in a sentence


@dataclass
class Reply:
    idea: str = ""
    note: str | None = None  # None keeps the earlier note
    edits: list[Replacement | WholeFile] = field(default_factory=list)
    tunes: list[str] = field(default_factory=list)  # what follows each TUNE


def split_lines(text: str) -> list[str]:
    """Lines with their endings. Unlike `splitlines`, it leaves form feeds and the like alone."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def read_reply(text: str, paths: list[str]) -> Reply:
    """`paths` are the files that may be edited. Raises InputError if a block never ends."""
    lines = [line.rstrip("\r\n") for line in split_lines(text)]
    reply, prose = Reply(), []
    path: str | None = None  # the file that was named last
    unused: Literal["heading", "mention", None] = None  # how, if no block has used the name yet
    replaces = any(map(_SEARCH.fullmatch, lines))
    wrappers: list[str] = []  # the open fences that only wrap the reply's own forms
    at = 0
    while at < len(lines):
        line = lines[at]
        if _SEARCH.fullmatch(line):
            end = _end_of_replacement(lines, at)
            reply.edits.append(Replacement(path, lines[at + 1 : end]))
            unused, at = None, end
        elif fence := _FENCE.fullmatch(line):
            if named := _path_in(re.split(r"[=:\s]", fence["info"].strip())[-1], paths):
                path, unused = named, "heading"
            if wrappers[-1:] == [line.strip()] and unused != "heading":
                wrappers.pop()
            elif _opens_a_wrapper(lines, at):
                wrappers.append(fence["marks"])
            else:
                end = _end_of_file(lines, at)
                body = [each.removeprefix(fence["indent"]) for each in lines[at + 1 : end]]
                if body and (named := _path_in(body[0].lstrip("/"), paths)) in paths:
                    path, unused = named, "heading"  # the name is the first line, or a comment
                    body = body[1:] if body[0].strip() == named else body
                # A name that an earlier block has used does not make a snippet the whole file.
                reply.edits.append(WholeFile(path if unused else None, body, unused == "heading"))
                unused, at = None, end
        elif label := _LABEL.fullmatch(line):
            if label[1].upper() == "NOTE":
                more = list(takewhile(_BULLET.match, lines[at + 1 :]))
                reply.note, at = " ".join([label[2], *more]).strip(), at + len(more)
            else:
                reply.idea = reply.idea or label[2].strip(" *")
        elif tune := _TUNE.fullmatch(line):
            reply.tunes.append(tune[1])
        elif named := _path_in(line, paths):
            path, unused = named, "heading"
        elif line.strip():
            prose.append(line.strip())
            words = {word.strip(f"{_DECORATION}.,") for word in line.split()}
            if len(mentioned := words & set(paths)) == 1:  # such as "And now in `b.py`:"
                path, unused = mentioned.pop(), None if replaces else "mention"
        at += 1
    reply.idea = reply.idea or next(iter(prose), "(no idea was given)")
    if len(reply.edits) > 1:  # then a block without a name only illustrates
        reply.edits = [each for each in reply.edits if each.path or isinstance(each, Replacement)]
    return reply


def _path_in(line: str, paths: list[str]) -> str | None:
    """The file that a line names, if it says nothing else. It need not be an editable one."""
    name = _FILE_LABEL.sub("", line.strip(_DECORATION)).strip(_DECORATION)
    name = name.replace("\\", "/").removeprefix("./")
    return name if name in paths or (len(name) < 300 and _PATH.fullmatch(name)) else None


def _end_of_replacement(lines: list[str], start: int) -> int:
    for at in range(start + 1, len(lines)):
        if _REPLACE.fullmatch(lines[at]):
            return at
        if _SEARCH.fullmatch(lines[at]):
            break
    raise InputError("a <<<<<<< SEARCH block has no >>>>>>> REPLACE line")


def _opens_a_wrapper(lines: list[str], start: int) -> bool:
    """Whether a fence only wraps the reply's own forms, and is no file's text."""
    for line in lines[start + 1 :]:
        if _SEARCH.fullmatch(line) or _TUNE.fullmatch(line) or _IDEA.match(line):
            return True
        if _FENCE.fullmatch(line):
            return False
    return not "".join(lines[start + 1 :]).strip()  # a stray fence at the very end


def _end_of_file(lines: list[str], start: int) -> int:
    """The line of the closing fence. The file may hold fenced blocks, say in a docstring."""
    opening = _FENCE.fullmatch(lines[start])
    assert opening
    depth = 1
    for at in range(start + 1, len(lines)):
        fence = _FENCE.fullmatch(lines[at])
        if not fence or not fence["marks"].startswith(opening["marks"]):
            continue
        if len(fence["indent"]) <= len(opening["indent"]):
            depth += 1 if fence["info"].strip() else -1
        if depth == 0:
            return at
    raise InputError("a fenced block is never closed, so the file may be cut short")

"""Read the model's plain-text reply: an idea, a note, its changes, and what it asks to see.

Models wrap the same content in many ways, so markdown around a label or a file's name is ignored.
This file only reads. Whether a change fits the files is for edits.py and proposals.py to say.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import takewhile

from ...tools.errors import InputError

_MARKDOWN = r"[\s#>*_`-]*(?:\d+\.\s[\s*_`]*)?"  # what may stand before a label, such as "1. **"
# "IDEA: text" or "IDEA - text". A heading such as "## Idea" has its text on the next line.
_LABEL = re.compile(rf"{_MARKDOWN}(IDEA|NOTE)[*_`]*\s*(?::|[-–—]\s|$)[*_]*\s*(.*)", re.IGNORECASE)
_TUNE = re.compile(r"[\s>*`-]*(?:\d+\.\s[\s*`]*)?TUNE:?\s+(?![\s=])(.*?)[\s*`]*")
_LOOKUP = re.compile(r"[\s>*`-]*(?:\d+\.\s[\s*`]*)?(FIND|READ)[:*]*\s+(?![\s=])(.*\S)\s*")
_BULLET = re.compile(r"\s*(?:[-*•]|\d+\.) (?!.*(?:TUNE|IDEA|FIND|READ)\b)")  # in a note
_SEARCH = re.compile(r"\s*<{4,}\s*SEARCH\b.*", re.IGNORECASE)
_REPLACE = re.compile(r"\s*>{4,}\s*REPLACE\b.*", re.IGNORECASE)
_FENCE = re.compile(r"(?P<indent>\s*)(?P<marks>`{3,}|~{3,})(?P<info>[^`]*)")
_FILE_LABEL = re.compile(r"^(?i:(?:new )?file(?: ?name)?|path)\s*:|^FILE ")
_PATH = re.compile(r"[\w./\\:~-]*\w\.[A-Za-z]\w*")
_DECORATION = " \t#*`'\"<>[]():"
_SHELL = {"sh", "bash", "shell", "console"}  # such a block usually shows how to run the program


@dataclass(frozen=True)
class Edit:
    """A SEARCH/REPLACE block, or a fenced block that holds a file's new text."""

    path: str | None  # None if the reply does not say
    lines: list[str]  # all that stands between its two markers or fences
    is_whole_file: bool = False


@dataclass
class Reply:
    idea: str = ""
    note: str | None = None  # None keeps the earlier note
    edits: list[Edit] = field(default_factory=list)
    tunes: list[str] = field(default_factory=list)  # what follows each TUNE
    lookups: list[str] = field(default_factory=list)  # each FIND or READ, with that word


def split_lines(text: str) -> list[str]:
    """Lines with their endings. Unlike `splitlines`, it leaves form feeds and the like alone."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def read_reply(
    text: str, paths: list[str], may_add: Callable[[str], bool] = lambda path: False
) -> Reply:
    """`paths` are the files that may be edited. Raises InputError if a block never ends."""
    return _Reader([line.rstrip("\r\n") for line in split_lines(text)], paths, may_add).read()


def paths_meant(name: str, paths: Collection[str]) -> list[str]:
    """The files that a name may stand for, since a model often leaves out the folders."""
    return [name] if name in paths else [path for path in paths if path.endswith(f"/{name}")]


class _Reader:
    """Goes through a reply from top to bottom, and remembers which file was named last.

    A method that takes a line's index `at` returns that of the last line which it has used.
    """

    def __init__(self, lines: list[str], paths: list[str], may_add: Callable[[str], bool]) -> None:
        self.lines, self.paths, self.may_add = lines, paths, may_add
        self.reply = Reply()
        self.prose: list[str] = []
        self.path: str | None = None  # the file that was named last
        self.path_is_free = False  # no block has used that name, so a whole file may
        self.after_heading = False  # that name stood alone, and nothing has come since
        self.wrappers: list[str] = []  # the open fences that only wrap the reply's own forms
        self.last_fence = ""  # the marks around the last whole file
        self.has_replacements = any(map(_SEARCH.fullmatch, lines))

    def read(self) -> Reply:
        at = 0
        while at < len(self.lines):
            at = self._read_from(at) + 1
        reply = self.reply
        reply.idea = reply.idea or next(iter(self.prose), "")
        if len(reply.edits) > 1 or reply.lookups:  # then a block without a name only illustrates
            reply.edits = [e for e in reply.edits if e.path or not e.is_whole_file]
        return reply

    def _read_from(self, at: int) -> int:
        line = self.lines[at]
        if _SEARCH.fullmatch(line):
            end = _end_of_replacement(self.lines, at)
            self._add(Edit(self.path, self.lines[at + 1 : end]))
            return end
        if fence := _FENCE.fullmatch(line):
            return self._read_fence(at, fence)
        if label := _LABEL.fullmatch(line):
            return self._read_label(at, label[1].upper(), label[2])
        if tune := _TUNE.fullmatch(line):
            self.reply.tunes.append(tune[1].replace("`", ""))
        elif lookup := _LOOKUP.fullmatch(line):
            subject = lookup[2].strip("`") if lookup[1] == "FIND" else re.sub("[`*]", "", lookup[2])
            self.reply.lookups.append(f"{lookup[1]} {subject}")
        elif named := _path_in(line, self.paths):
            self._take_heading(named)
        elif line.strip():
            self._read_prose(line.strip())
        return at

    def _read_fence(self, at: int, fence: re.Match[str]) -> int:
        info = re.split(r"[=:\s]", fence["info"].strip())  # such as python:main.py
        if named := _path_in(info[-1], self.paths):
            self._take_heading(named)
        if self.wrappers[-1:] == [fence[0].strip()] and not self.after_heading:
            self.wrappers.pop()
            return at
        if self._opens_a_wrapper(at):
            self.wrappers.append(fence["marks"])
            return at
        end = _end_of_file(self.lines, at, fence)
        body = [line.removeprefix(fence["indent"]) for line in self.lines[at + 1 : end]]
        if body and (named := _path_in(body[0].lstrip("/"), self.paths)) and named in self.paths:
            self._take_heading(named)  # the name is the first line, or a comment there
            body = body[1:] if body[0].strip() == named else body
        path, language = self.path if self.path_is_free else None, info[0].lower()
        # The fence that seemed to end the last file may have opened an example within it.
        if fence[0].strip() == self.last_fence and path in (None, self.reply.edits[-1].path):
            raise InputError(
                "it is unclear which fence ends the file. Put a longer fence, such as `````, "
                "around the file, and add no other fenced block"
            )
        if language in ("diff", "patch") and (self.after_heading or not self.has_replacements):
            raise InputError("a diff cannot be applied. Use SEARCH/REPLACE")
        is_script = self.after_heading or (self.path or self.paths[0]).endswith("sh")
        if is_script or language not in _SHELL:
            self._add(Edit(path, body, is_whole_file=True))
            self.last_fence = fence["marks"] if path or not self.has_replacements else ""
        return end

    def _opens_a_wrapper(self, at: int) -> bool:
        """Whether a fence only wraps the reply's own forms, and is no file's text."""
        rest = self.lines[at + 1 :]
        for line in takewhile(lambda line: not _FENCE.fullmatch(line), rest):
            # Once the idea or a file's name is given, "Idea:" is a line of a docstring.
            label = None if self.reply.idea or self.after_heading else _LABEL.fullmatch(line)
            is_idea = label and label[1].upper() == "IDEA"
            is_request = _TUNE.fullmatch(line) or (not self.last_fence and _LOOKUP.fullmatch(line))
            if is_idea or _SEARCH.fullmatch(line) or (is_request and not self.after_heading):
                return True
        return not self.last_fence and not "".join(rest).strip()  # a stray fence at the very end

    def _read_label(self, at: int, label: str, text: str) -> int:
        if label == "NOTE":
            more = list(takewhile(_BULLET.match, self.lines[at + 1 :]))
            if not text and not more:  # it is a heading
                more = list(takewhile(self._is_prose, self.lines[at + 1 : at + 2]))
            self.reply.note = " ".join([text, *more]).strip()
            return at + len(more)
        self.reply.idea = self.reply.idea or text.strip(" *")
        self.prose.clear()  # if the label has no text, the next sentence is the idea
        return at

    def _read_prose(self, sentence: str) -> None:
        """Such as "And now in `b.py`:", which names the file of the next block."""
        self.prose.append(sentence)
        self.after_heading = False
        words = {word.strip(f"{_DECORATION}.,") for word in sentence.split()}
        mentioned = {path for word in words for path in paths_meant(word, self.paths)}
        # A bare word, such as "run", is not taken for the file bin/run.
        mentioned = {path for path in mentioned if path in words or _PATH.fullmatch(path)}
        new = {word for word in words if _PATH.fullmatch(word) and self.may_add(word)}
        if len(meant := mentioned or new) == 1:
            # Beside SEARCH blocks, a fenced block under an old file's mention only illustrates.
            self.path, self.path_is_free = min(meant), not (mentioned and self.has_replacements)

    def _is_prose(self, line: str) -> bool:
        forms = (_SEARCH, _FENCE, _LABEL, _TUNE, _LOOKUP)
        return not _path_in(line, self.paths) and not any(form.fullmatch(line) for form in forms)

    def _take_heading(self, path: str) -> None:
        self.path, self.path_is_free, self.after_heading = path, True, True

    def _add(self, edit: Edit) -> None:
        self.reply.edits.append(edit)
        self.path_is_free = self.after_heading = False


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


def _end_of_file(lines: list[str], start: int, opening: re.Match[str]) -> int:
    """The line of the closing fence. The file may hold fenced blocks, say in a docstring."""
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

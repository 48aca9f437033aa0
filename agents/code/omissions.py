"""An edit removes only what it shows: refuse new text that may leave out what was meant to stay.

Two rules go by structure, and so hold in any language:

1. In an edit that loses code, a new comment must describe code. It may end a new line, or stand
   between two lines where nothing went. It may stand right above a new line if the new code is not
   far shorter than the lost, and no function, class or check of an input goes.
2. A whole file quotes nothing that it removes. So it must keep every name that the file defined,
   and what else stood outside its functions may only be replaced, in the same place.

In the places that rule 1 allows, nothing but its wording tells a comment that describes new code
from one that stands for old code. So dots refuse an edit that loses code, and so do the usual words
for a gap, except at the end of a line amid new code. No wording ever lets a comment through.

A refusal costs one call. It gives the way past both rules, so that a second need not follow.
"""

import ast
import re
from collections import Counter
from difflib import SequenceMatcher, get_close_matches
from itertools import chain, pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from ...tools.errors import InputError
from .outline import definitions, is_python, syntax_tree

ALIKE = 0.75  # from this ratio on, a new line is an old one that was changed
MAX_SHRINKING = 3  # new code takes the place of old code that is at most this many times as long
TAB_WIDTH = 4
PROSE = (".md", ".rst", ".txt")

# How a comment begins, by the file's suffix. In prose, it is a line in brackets.
_COMMENT_MARKS = {
    ".py .pyi .pyx .sh .rb .r .jl .toml .yaml .yml": "#",
    ".c .h .cc .cpp .cxx .hpp .cu .cuh .rs .go .java .kt .cs .swift .js .ts": r"//|/\*",
    " ".join(PROSE): r"<!--|^[(\[].*[)\]]$",
}
_ANY_MARK = r"#(?!include|define|pragma|ifn?def|endif)|//|/\*|--|<!--|^(?:[%;!*]|\(\*|\{-)"
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
# A gap in place of code: "...", "x = 1  # ... more", "f() { /* same */ }" or "pass  # as it was".
_GAP = re.compile(
    r'(?:^|^"""|(?<!\S)(?:#|//|/\*|--))\s*(?:\.\.\.|…)(?![\w(\[{])|\bpass\s*#'
    r"|[:={\[]\s*/\*.*\*/[\s}\];]*$"
)
# Dots in place of a value, as in "f(...)" or "[1, ...]". A string or a subscript is passed over.
_DOTS = re.compile(rf"{_STRING}|\w\[.*\]|[:=,(\[{{]\s*(\.\.\.|…)(?![\w(\[{{])")
_ELISION = re.compile(r"\.\.\.|…|^\W*[(\[]")  # how a quotation marks a gap: dots, or brackets
_POINTS_BACK = re.compile(
    r"(?i)\b(?:unchanged|existing|omitted|original|previous|as before|as above|rest of|the rest"
    r"|stays?|remains?|goes here)\b"
)
_DEFINITION = re.compile(r"\b(?:def|class|fn|func|function) \w")
_CHECK = re.compile(r"\b(?:raise|throw|assert|panic)\b")  # a benchmark rarely misses one
_DIFF_MARKER = re.compile(r"@@( .*)?|\*\*\* Begin Patch|[<>]{7}( \w+)?|[-+]{7} (SEARCH|REPLACE)")
_IMPORT = re.compile(r"(?:import|from|use|using|#include)\s")
_FUNCTION = re.compile(r"(\w+)(?:<.*?>)?\s*\(")
_SETTING = re.compile(r"""^["']?([\w.-]+)["']?\s*[:=](?![:=])""")

_HOW_TO_COMMENT = (
    "no `...` and no new comment. A later SEARCH/REPLACE block that removes nothing may add one"
)


class SourceLine(NamedTuple):
    text: str  # stripped, as are its two parts
    code: str
    comment: str
    depth: int
    ends_paragraph: bool  # a blank line follows


def check_replacement(path: str, old: list[str], new: list[str]) -> None:
    """Refuse new lines in which a comment or dots may stand for old code."""
    before, after = _parsed(path, old), _parsed(path, new)
    added = Counter(line.text for line in after) - Counter(line.text for line in before)
    old_code = [line.code for line in before if line.code]
    remarks = [
        at
        for at, line in enumerate(after)
        if line.text in added and (line.comment or _marks_gap(line))
        if _uncommented(line) not in old_code
    ]
    if not remarks:
        return
    # "f(...)" is much like "f(x)", and yet no change of it.
    brought = [line for line in _missing(after, before) if not _marks_gap(line)]
    lost, fresh, changed = _paired(_missing(before, after), brought)
    is_far_shorter = MAX_SHRINKING * len("".join(fresh)) < len("".join(lost))
    loses_check = any(map(_CHECK.search, lost)) and not any(map(_CHECK.search, fresh))
    is_replaced = not (is_far_shorter or loses_check or any(map(_DEFINITION.search, lost)))
    neighbours = set(pairwise(["", *old_code]))

    def were_neighbours(first: str, second: str) -> bool:
        return (changed.get(first, first), changed.get(second, second)) in neighbours

    def is_harmless(at: int) -> bool:
        remark = after[at]
        above, following = _first_code(after[:at][::-1]), _first_code(after[at + 1 :])
        if _marks_gap(remark) and not remark.code:  # what follows may only look like the old lines
            return not lost and (above, following) in neighbours
        ends_new_line = remark.code not in ("", *old_code) and not _marks_gap(remark)
        may_hide_code = bool(lost) or (not remark.code and following in changed)
        if not may_hide_code or (ends_new_line and following in fresh):
            return True  # no place is left for old code
        if _marks_gap(remark) or _POINTS_BACK.search(remark.comment):
            return False
        if remark.code:
            return ends_new_line or were_neighbours(remark.code, following)
        below = _code_headed_by(after[at:])
        return not lost or were_neighbours(above, below) or (is_replaced and below in fresh)

    at_stake = [*lost, *changed.values()]
    for at in remarks if at_stake else ():
        if not is_harmless(at):
            raise InputError(
                f"`{after[at].text[:80]}` may stand for code that {path} would lose, such as "
                f"`{at_stake[0][:80]}`. Write out all that stays. If that code is meant to go, "
                f"send the whole reply again with {_HOW_TO_COMMENT}"
            )


def check_whole_file(path: str, old: list[str], new: list[str]) -> None:
    """Refuse a block that is only a part of the file, or a diff: it would wipe out the rest."""
    if reason := _what_is_lacking(path, old, new):
        raise InputError(
            f"a fenced block seems not to be all of {path}: {reason}. Give the whole text with "
            f"nothing left out. To remove code, quote it in SEARCH/REPLACE, with {_HOW_TO_COMMENT}"
        )
    check_replacement(path, old, new)


def depth_of(line: str) -> int:
    """A line's indentation, in spaces."""
    spaced = line.expandtabs(TAB_WIDTH)
    return len(spaced) - len(spaced.lstrip())


def _paired(
    gone: list[SourceLine], brought: list[SourceLine]
) -> tuple[list[str], list[str], dict[str, str]]:
    """The code that is lost, the code that is new, and what each line that only changed was."""
    lost, fresh, changed = [], [line.code for line in brought], {}
    for line in gone:
        if alike := get_close_matches(line.code, fresh, 1, ALIKE):
            fresh.remove(alike[0])
            changed[alike[0]] = line.code
        else:
            lost.append(line.code)
    return lost, fresh, changed


def _marks_gap(line: SourceLine) -> bool:
    """Whether a line has dots, or the like, where code or the start of a comment would be."""
    return any(_DOTS.findall(line.code)) or bool(_GAP.search(line.text))


def _first_code(lines: list[SourceLine]) -> str:
    return next((line.code for line in lines if line.code), "")


def _code_headed_by(lines: list[SourceLine]) -> str:
    """The code that the first line, a comment with no mark of a gap, leads straight into, or ""."""
    line = next((each for each in lines if each.code or each.ends_paragraph), lines[0])
    return "" if line.depth != lines[0].depth or _ELISION.search(lines[0].text) else line.code


def _what_is_lacking(path: str, old: list[str], new: list[str]) -> str:
    """Why new lines cannot be all of a file, or "" if they can."""
    if any(map(_DIFF_MARKER.fullmatch, set(new) - set(old))):
        return "it is a diff"
    before, after = _parsed(path, old), _parsed(path, new)
    lost, brought = _missing(before, after), _missing(after, before)
    # Python's imports are missed by name. Others may go unless all do, as from an excerpt.
    if is_python(path) or any(_IMPORT.match(line.code) for line in after):
        lost = [line for line in lost if not _IMPORT.match(line.code)]
    outer, dropped = _outside_functions(path, before), []
    if is_python(path) and (old_tree := syntax_tree("\n".join(old))):
        if (tree := syntax_tree("\n".join(new))) is None:
            return "it is not valid Python"
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        needed = [
            each.name
            for each in definitions(path, "\n".join(old))
            if each.kind != "import" or each.name in used or path.endswith("__init__.py")
        ]
        kept = {each.name for each in definitions(path, "\n".join(new))}
        names = [name for name in needed if name not in kept]
        emptied = _stubs(tree) - _stubs(old_tree)
        names += (f"the body of {name}" for name in needed if name.split(".")[-1] in emptied)
    else:
        kept = {*chain(*_outside_functions(path, after).values())}
        names = sorted({*chain(*outer.values())} - kept)
        dropped = _not_made_up_for(lost, brought)
    if names:
        return f"it lacks {', '.join(names[:8])}"
    # New code elsewhere does not make up for a table, a type or a call of `main`.
    codes = [line.code for line in before], [line.code for line in after]
    at_stake = outer.keys() & lost
    for _, start, end, new_start, new_end in SequenceMatcher(None, *codes).get_opcodes():
        gone = [line for line in before[start:end] if line in at_stake]
        dropped += _not_made_up_for(gone, after[new_start:new_end])
    return f"it lacks `{dropped[0].code[:80]}`" if dropped else ""


def _not_made_up_for(lost: list[SourceLine], brought: list[SourceLine]) -> list[SourceLine]:
    """The lost lines, unless new code of half their size, at least, has come."""
    is_cut = sum(len(line.code) for line in lost) > 2 * sum(len(line.code) for line in brought)
    return lost if is_cut else []


def _stubs(tree: ast.Module) -> Counter[str]:
    """The functions that have nothing but a docstring, dots or `pass`."""

    def is_idle(node: ast.stmt) -> bool:
        return isinstance(
            node.value if isinstance(node, ast.Expr) else node, ast.Constant | ast.Pass
        )

    functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    return Counter(each.name for each in functions if all(map(is_idle, each.body)))


def _outside_functions(path: str, lines: list[SourceLine]) -> dict[SourceLine, list[str]]:
    """In any language, the lines that no function holds, each with the names that it defines."""
    lines = [line for line in lines if line.code not in ("", "{") and not path.endswith(PROSE)]
    outer = {}
    inside: int | None = None  # the depth of the function that is being passed over
    for line, below in pairwise([*lines, *lines[-1:]]):
        # ") -> int:" and "#pragma" may stand as far left as their function's name.
        if inside is None or (line.depth <= inside and not line.code.startswith((")", "#"))):
            functions = _FUNCTION.findall(line.code) if below.depth > line.depth else []
            inside = line.depth if functions else None
            outer[line] = functions or _SETTING.findall(line.code)
    return outer


def _parsed(path: str, lines: list[str]) -> list[SourceLine]:
    """The lines that are not blank, each split into its code and its comment."""
    suffix = PurePosixPath(path).suffix.lower()
    mark = next((m for kinds, m in _COMMENT_MARKS.items() if suffix in kinds.split()), _ANY_MARK)
    parts = re.compile(rf"((?:{_STRING}|.)*?)((?:{mark}).*|$)", re.DOTALL)
    parsed: list[SourceLine] = []
    in_block = False  # of a comment that began a line with /*
    filled = [(at, line) for at, line in enumerate(lines) if line.strip()]
    for (at, line), (next_at, below) in pairwise([*filled, (len(lines), "")]):
        text, ends_paragraph = line.strip(), next_at > at + 1
        if in_block:
            parsed.append(SourceLine(text, "", text, parsed[-1].depth, ends_paragraph))
            in_block = "*/" not in text
            continue
        code, comment = parts.findall(text)[0]
        in_block = not code and comment.startswith("/*") and "*/" not in comment
        if text.startswith('"""') and text[3:].endswith('"""') and depth_of(below) < depth_of(line):
            code, comment = "", text  # a docstring that is all of a body
        parsed.append(SourceLine(text, code.strip(), comment, depth_of(line), ends_paragraph))
    return parsed


def _missing(lines: list[SourceLine], others: list[SourceLine]) -> list[SourceLine]:
    """The lines whose code the others lack. One that has moved, or is commented out, is there."""
    spare = Counter(line.code or _uncommented(line) for line in others)
    missing = []
    for line in lines:
        spare[line.code] -= 1
        if spare[line.code] < 0 and re.search(r"\w", line.code):
            missing.append(line)
    return missing


def _uncommented(line: SourceLine) -> str:
    return "" if line.code else line.comment.strip("#/*-%;! ")

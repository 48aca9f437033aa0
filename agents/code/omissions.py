"""An edit removes only what it shows: refuse new text that leaves out what was meant to stay.

The tests pair each old line of code with its new form, and look at what stands where old lines have
none. They go by structure, so they hold in any language. Only a comment right above new code must
be read, since it may as well describe that code. A refusal costs one call, and says how to remove
the lines if that was meant.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise

from ...tools.errors import InputError
from .outline import definitions, is_python, syntax_tree

ALIKE = 0.75  # from this ratio on, a new line is an old one that was changed
MAX_AHEAD = 60  # lines among which the old form of a line is looked for
PROSE = (".md", ".rst", ".txt")

_COMMENT = re.compile(r"(?:pass\s*)?(?:#(?![\w\[!])|//|/\*|\*(?:\s|/|$)|--\s|<!--|\"\"\".+\"\"\"$)")
_ASIDE = re.compile(r"<!--|[(\[].*[)\]]$")  # what a comment is in prose
# A comment with dots at either end, or all in brackets, is written as a gap in a quotation is.
_GAP = re.compile(r"^\W*(?:\.\.\.|…)|(?:\.\.\.|…)\W*$|^\W*[(\[][^()]*[)\]]\W*$")
_POINTS_BACK = re.compile(
    r"(?i)\b(?:unchanged|existing|omitted|original|previous|as before|as above|rest of|the rest"
    r"|stays?|remains?|goes here)\b"
)
# A line that holds a gap in place of code: "...", "f() { ... }" or "x = 1  # ... more".
_HOLLOW = re.compile(
    r"(?:^|\s(?:#|//)\s*)(?:\.\.\.|…)(?!\w)|[:={\[]\s*(?:\.\.\.|…|/\*.*\*/)[\s}\];]*(?:#.*)?$"
)
_DIFF_MARKER = re.compile(r"@@( .*)?|\*\*\* Begin Patch|[<>]{7}( \w+)?|[-+]{7} (SEARCH|REPLACE)")
_IMPORT = re.compile(r"(?:import|from|use|using|#include)\s")
_PYTHON_NAME = re.compile(r"(?:async|def|class|import|from)\b|@|[\w, ]+[:=]")


def check_replacement(path: str, old: list[str], new: list[str]) -> None:
    """Refuse new lines in which a comment or dots stand for old code."""
    for lost, brought, remarks in _changes(path, old, new):
        for at in remarks if lost else ():
            remark = new[at].strip()
            is_gap = any(sign.search(remark) for sign in (_GAP, _HOLLOW, _POINTS_BACK))
            is_alone = not (brought and _has_code_below(path, new, at))
            if is_gap or (is_alone and _less_imports(path, lost, new)):
                raise InputError(
                    f"`{remark[:80]}` stands where code of {path} was, from `{_quoted(lost)}` on. "
                    "Write out all that stays. To remove code, put no comment in its place"
                )


def check_whole_file(path: str, old: list[str], new: list[str]) -> None:
    """Refuse a block that is only a part of the file, or a diff: it would wipe out the rest."""
    if reason := _lost_names(path, old, new) or _lost_lines(path, old, new):
        raise InputError(
            f"a fenced block seems not to be all of {path}: {reason}. Give the whole text with "
            "nothing left out, or use SEARCH/REPLACE, which alone can remove things"
        )
    check_replacement(path, old, new)


def _has_code_below(path: str, lines: list[str], at: int) -> bool:
    """Whether a comment leads straight into code of its own block, as a description does."""
    below = next((each for each in lines[at:] if not each.strip() or _code(path, [each])), "")
    return bool(below.strip()) and below.startswith(lines[at].removesuffix(lines[at].lstrip()))


def _less_imports(path: str, lost: list[str], new: list[str]) -> list[str]:
    """An import may go if others stay, as an excerpt has none. Python's are checked by name."""
    may_go = is_python(path) or any(map(_IMPORT.match, new))
    return [line for line in lost if not (may_go and _IMPORT.match(line))]


def _lost_names(path: str, old: list[str], new: list[str]) -> str:
    if not is_python(path) or (before := definitions("\n".join(old))) is None:
        return ""
    if (tree := syntax_tree(text := "\n".join(new))) is None:
        return "it is not valid Python"
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    needed = [each.name for each in before if each.kind != "import" or each.name in used]
    kept = {each.name for each in definitions(text) or ()}
    lost = [name for name in needed if name not in kept]
    return f"it lacks {', '.join(lost[:8])}" if lost else ""


def _lost_lines(path: str, old: list[str], new: list[str]) -> str:
    if any(map(_DIFF_MARKER.fullmatch, set(new) - set(old))):
        return "it is a diff"

    def outermost(lines: list[str]) -> int:
        """The characters of lines with no indentation, less those that `_lost_names` covers."""
        lines = [line for line in lines if not (is_python(path) and _PYTHON_NAME.match(line))]
        return sum(len(line) for line in lines if re.match(r"(?!\s).*\w", line))

    for gone, brought, _ in _changes(path, old, new):
        lost = _less_imports(path, gone, new)
        is_emptied = [line.strip() for line in brought] == ["pass"] and len(lost) > 1
        is_block_gone = len(lost) > 2 and not brought and not is_python(path)
        if lost and (is_emptied or is_block_gone or outermost(lost) > 2 * outermost(brought)):
            return f"it lacks `{_quoted(lost)}`"
    return ""


def _changes(
    path: str, old: list[str], new: list[str]
) -> Iterator[tuple[list[str], list[str], list[int]]]:
    """Between each two pairs of lines: the code that went and came, and where new comments are."""
    before, after = _code(path, old), _code(path, new)
    known = {"", *(line.strip() for line in old)}
    # A line that has moved, or has been made a comment, is still shown.
    shown = Counter(text for line in new for text in {line.strip(), line.strip().lstrip("#/- ")})
    gone = Counter(before.values()) - shown
    edges = [(-1, -1), *_pairs(before, after), (len(old), len(new))]
    for (a, b), (a_end, b_end) in pairwise(edges):
        lost = [old[at] for at in range(a + 1, a_end) if before.get(at) in gone]
        brought = [new[at] for at in range(b + 1, b_end) if at in after]
        others = (at for at in range(b + 1, b_end) if at not in after)
        yield lost, brought, [at for at in others if new[at].strip() not in known]


def _code(path: str, lines: list[str]) -> dict[int, str]:
    """The lines that are neither blank nor only a remark, stripped, by their numbers."""
    remark = _ASIDE if path.endswith(PROSE) else _COMMENT
    stripped = enumerate(line.strip() for line in lines)
    return {at: s for at, s in stripped if s and not remark.match(s) and not _HOLLOW.search(s)}


def _pairs(before: dict[int, str], after: dict[int, str]) -> Iterator[tuple[int, int]]:
    """The numbers of each old line that is still there, perhaps changed, and of its new form.

    Lines that occur once are paired first, since a line such as `}` would pair with any other.
    """
    olds, news = _unique(before), _unique(after)
    blocks = SequenceMatcher(None, [*olds], [*news]).get_matching_blocks()
    texts = [*olds]
    anchors = [(olds[text], news[text]) for a, _, size in blocks for text in texts[a : a + size]]
    end = (max(before, default=0) + 1, max(after, default=0) + 1)
    for (a, b), (a_end, b_end) in pairwise([(-1, -1), *anchors, end]):
        for new in filter(after.__contains__, range(b + 1, b_end)):
            nearby = filter(before.__contains__, range(a + 1, min(a_end, a + MAX_AHEAD)))
            alike = (old for old in nearby if _are_alike(before[old], after[new]))
            if (old := next(alike, None)) is not None:
                yield old, new
                a = old
        if (a_end, b_end) != end:
            yield a_end, b_end


def _unique(code: dict[int, str]) -> dict[str, int]:
    counts = Counter(code.values())
    return {text: at for at, text in code.items() if counts[text] == 1}


def _are_alike(old: str, new: str) -> bool:
    matcher = SequenceMatcher(None, old[:200], new[:200])
    return old == new or (matcher.quick_ratio() >= ALIKE and matcher.ratio() >= ALIKE)


def _quoted(lines: list[str]) -> str:
    return lines[0].strip()[:80]

"""A map of source files: their folders, their names and, for Python, what they define."""

import ast
import posixpath
import warnings
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from ...engine.llm import count_tokens
from .state import Files


class Definition(NamedTuple):
    name: str  # such as Parser.block
    kind: str  # "code" for a function or class, "value" for an assignment, or "import"
    start: int  # its first line, counted from 0
    end: int  # the line after its last


def is_python(path: str) -> bool:
    return path.endswith((".py", ".pyi"))


def syntax_tree(text: str) -> ast.Module | None:
    """A Python module's tree, or None if it does not parse."""
    try:
        with warnings.catch_warnings(action="ignore"):  # such as of an odd escape in a string
            return ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@lru_cache(maxsize=2048)  # an edit changes few files, so the rest are parsed once in a run
def definitions(path: str, text: str) -> tuple[Definition, ...]:
    """The names that a Python module and its classes define. Other files have none."""
    tree = syntax_tree(text) if is_python(path) else None
    return tuple(_defined_in(tree, "")) if tree else ()


def _defined_in(scope: ast.AST, prefix: str) -> Iterator[Definition]:
    for node in ast.iter_child_nodes(scope):
        if not isinstance(node, ast.stmt | ast.ExceptHandler):
            continue
        start, end = node.lineno - 1, node.end_lineno or node.lineno
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            start = min([start, *(each.lineno - 1 for each in node.decorator_list)])
            yield Definition(prefix + node.name, "code", start, end)
            if isinstance(node, ast.ClassDef):
                yield from _defined_in(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for each in chain.from_iterable(map(ast.walk, targets)):
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                    yield Definition(prefix + each.id, "value", start, end)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                yield Definition(prefix + name, "import", start, end)
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from _defined_in(node, prefix)


def outline(files: Files, room: int) -> list[str]:
    """The largest files, and then their largest definitions: as many as fit in `room` tokens."""
    paths = sorted(files, key=lambda path: -len(files[path]))

    def size(lines: list[str]) -> int:
        return count_tokens("\n".join(lines))

    if size(_listing(files, paths, [])) > room:
        counts = range(1, len(paths))
        fitting = bisect_right(counts, room, key=lambda n: size(_listing(files, paths[:n], [])))
        return _listing(files, paths[:fitting], [])
    named = [(path, each) for path in paths for each in definitions(path, files[path])]
    named = [(path, each) for path, each in named if each.kind != "import"]
    named.sort(key=lambda pair: (pair[1].kind != "code", pair[1].start - pair[1].end))
    counts = range(1, min(len(named), room) + 1)
    fitting = bisect_right(counts, room, key=lambda n: size(_listing(files, paths, named[:n])))
    return _listing(files, paths, named[:fitting])


def _listing(files: Files, paths: list[str], named: list[tuple[str, Definition]]) -> list[str]:
    """These files under their folders, each with its names or else with its length."""
    names = defaultdict(list)
    for path, each in sorted(named, key=lambda pair: pair[1].start):
        _, dot, member = each.name.rpartition(".")
        names[path].append(dot + member)  # a member follows its class, as in "Parser .block"
    lines, last_folder = [], ""
    for folder, name in sorted(map(posixpath.split, paths)):
        path = posixpath.join(folder, name)
        if folder != last_folder:
            lines.append(f"{folder}/")
        last_folder = folder
        length = [] if is_python(path) else [f"({len(files[path].splitlines())} lines)"]
        lines.append(" ".join([f" {name}" if folder else name, *length, *names[path]]))
    if len(paths) < len(files):
        lines.append(f"... and {len(files) - len(paths)} smaller files")
    return lines

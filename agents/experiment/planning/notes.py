"""The user's notes, and what earlier campaigns concluded: shown whole if short, else searched."""

import re
from collections.abc import Iterator

from ....engine.llm import estimate_tokens
from ....tools.errors import InputError
from ....tools.experiments import Spec
from ....tools.memory import Memory
from ....tools.retrieval import Index, chunk
from ....tools.text import read_text
from ...campaign.phrases import one_line, shorten
from ...campaign.state import SEARCH

SHORT_NOTES_TOKENS = 800
PASSAGE_BYTES = 300
MAX_HEADING = 100  # characters
MAX_NOTES_BYTES = 20_000_000
USER, KIND = "default", "conclusion"  # under which the memory file keeps conclusions
NOTHING_FOUND = f"{SEARCH} found nothing"

_HEADING = re.compile(r"(#{1,6})[ \t]+(\S.*)")
_UNDERLINED = re.compile(r"^(\w.*)\n(?:(={3,})|-{3,})[ \t]*$", re.MULTILINE)


class Notes:
    """Everything is read at the start, so that a bad file stops a run before any trial does."""

    def __init__(self, spec: Spec) -> None:
        self._memory = Memory(spec.memory) if spec.memory else None
        texts = _read_notes(spec)
        self._passages = [passage for text in texts for passage in _passages(text)]
        self._index: Index | None = None
        whole = "\n".join(text.strip() for text in texts)
        # The length alone rules out most long notes, which would be slow to count.
        is_short = len(whole) < 10 * SHORT_NOTES_TOKENS
        self.whole = whole if is_short and estimate_tokens(whole) <= SHORT_NOTES_TOKENS else ""

    def search(self, query: str, count: int) -> list[str]:
        """The best passages, with a place kept for an earlier conclusion."""
        self._index = self._index or Index(self._passages)
        found = [self._passages[position] for position, _ in self._index.search(query, count)]
        if self._memory:
            hits = self._memory.search(query, user=USER, type=KIND, k=max(count - len(found), 1))
            found[1:1] = [one_line(hit.text) for hit in hits]
        return list(dict.fromkeys(found))[:count]

    def remember(self, conclusion: str, source: str) -> None:
        if self._memory:
            self._memory.add(conclusion, user=USER, type=KIND, source=source)


def _passages(text: str) -> Iterator[str]:
    """Short pieces of a text, each after its headings: alone, "avoid it" would mean nothing."""
    for headings, body in _sections(text):
        label = f"[{' > '.join(headings)}] " if headings else ""
        yield from (label + one_line(part) for part in chunk(body, PASSAGE_BYTES))


def _sections(text: str) -> Iterator[tuple[list[str], str]]:
    """The text under each Markdown heading, with the headings that it lies under."""
    headings: dict[int, str] = {}  # by depth
    lines: list[str] = []
    in_code = False
    text = _UNDERLINED.sub(lambda title: f"{'#' if title[2] else '##'} {title[1]}", text)
    for line in text.splitlines():
        in_code ^= line.startswith("```")
        if in_code or not (heading := _HEADING.fullmatch(line)):
            lines.append(line)
            continue
        yield list(headings.values()), "\n".join(lines)
        depth, lines = len(heading[1]), []
        headings = {above: title for above, title in headings.items() if above < depth}
        headings[depth] = shorten(heading[2], MAX_HEADING)
    yield list(headings.values()), "\n".join(lines)


def _read_notes(spec: Spec) -> list[str]:
    if spec.notes is None:
        return []
    found = (p for p in spec.notes.rglob("*") if p.suffix.lower() in (".md", ".txt"))
    paths = [spec.notes] if spec.notes.is_file() else sorted(p for p in found if p.is_file())
    if sum(path.stat().st_size for path in paths) > MAX_NOTES_BYTES:
        raise InputError(
            f"{spec.source}: notes: {spec.notes} holds over {MAX_NOTES_BYTES:,} bytes of text. "
            "Point it at a smaller folder."
        )
    return [read_text(path) for path in paths]

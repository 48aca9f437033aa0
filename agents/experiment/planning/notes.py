"""What SEARCH looks through: the user's notes, and what earlier campaigns concluded."""

from ....tools.errors import InputError
from ....tools.experiments import Spec
from ....tools.memory import Memory
from ....tools.retrieval import Index, chunk
from ....tools.text import read_text
from ..wording.phrases import one_line

PASSAGE_BYTES = 240  # so that the best passage fits the briefing whole
MAX_NOTES_BYTES = 20_000_000
USER, KIND = "default", "conclusion"


class Notes:
    """Everything is read at the start, so that a bad file stops a run before any trial does."""

    def __init__(self, spec: Spec) -> None:
        self._memory = Memory(spec.memory) if spec.memory else None
        texts = _read_notes(spec)
        self._passages = [one_line(part) for text in texts for part in chunk(text, PASSAGE_BYTES)]
        self._index: Index | None = None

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

"""Search by meaning: which texts of a document are embedded, and how near they are to a query."""

import asyncio
import inspect
import json
import math
import operator
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Required, TypedDict

from .items import Document

Vector = Sequence[float]
Fields = Sequence[str] | Literal[False] | None

WHOLE_DOCUMENT = "$"
# Local servers answer to any model name, so a model is also known by how it embeds this text.
PROBE = "The yield rose with temperature. 产率随温度上升。"
_SAME_MODEL = 0.2  # the distance at a cosine of 0.98: room for rounding, not for another model
_SKETCH = 32  # the dimensions to which the probe's vector is folded, to be kept with each item
_PATH_STEP = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^.\[{]+")


class IndexConfig(TypedDict, total=False):
    """A store's `index`. `embed` is a model, its name, or a function from texts to vectors."""

    embed: Required[Any]
    fields: Sequence[str] | None  # paths such as "title" or "parts[*].text"; by default, all of it
    text_fields: Sequence[str] | None  # the same, as LangGraph's SQLite store calls it
    dims: int  # accepted, and not needed: a vector's own length counts


class ModelMark(NamedTuple):
    """What an embedding model is known by: its name, and its packed vector for the probe."""

    name: str
    probe: bytes

    def matches(self, other: "ModelMark") -> bool:
        is_alike = self.name == other.name and len(self.probe) == len(other.probe)
        return is_alike and math.dist(unpack(self.probe), unpack(other.probe)) < _SAME_MODEL


def pack(vector: Vector) -> bytes:
    """A vector as bytes, at length 1, so that the nearest by distance is the nearest by cosine."""
    length = math.hypot(*vector) or 1.0
    return struct.pack(f"<{len(vector)}f", *(value / length for value in vector))


def unpack(blob: bytes) -> Vector:
    return struct.unpack(f"<{len(blob) // 4}f", blob)


class DocumentEmbedder:
    """Turns documents and queries into vectors, as an IndexConfig says.

    If the vectors will `outlast` the process, its first use also finds the model's `mark`.
    """

    def __init__(self, config: IndexConfig, outlast: bool) -> None:
        self.mark: ModelMark | None = None
        self._needs_mark = outlast
        self._fields = config.get("fields") or config.get("text_fields") or [WHOLE_DOCUMENT]
        self._model = config.get("embed")
        if isinstance(self._model, str):
            from ..llm.langchain import embeddings_named  # only a name needs the client

            self._model = embeddings_named(self._model)
        if config.get("distance_type", "cosine") != "cosine":
            raise ValueError("A store ranks by cosine similarity. Leave out `distance_type`.")
        if not (callable(self._model) or hasattr(self._model, "embed_documents")):
            raise ValueError(
                "index['embed'] must be a model, a name such as 'openai:MODEL', "
                "or a function from a list of texts to their vectors."
            )

    def texts(self, document: Document, fields: Fields) -> list[str]:
        """The texts to embed. `fields` takes the place of the config's, and False means none."""
        paths = self._fields if fields is None else fields or []
        paths = [paths] if isinstance(paths, str) else paths
        found = (value for path in paths for value in _values_at(document, _steps(path)))
        return list(dict.fromkeys(_as_text(value) for value in found if value is not None))

    def embed(self, texts: list[str], is_query: bool = False) -> list[Vector]:
        if self._needs_mark:
            self._keep_mark(*self._call([PROBE], False))
        return self._call(texts, is_query)

    async def aembed(self, texts: list[str], is_query: bool = False) -> list[Vector]:
        if self._needs_mark:
            self._keep_mark(*await self._acall([PROBE], False))
        return await self._acall(texts, is_query)

    def _keep_mark(self, probe: Vector) -> None:
        sketch = [sum(probe[start::_SKETCH]) for start in range(_SKETCH)]
        name = getattr(self._model, "model", "")  # some keep the network itself there
        self.mark = ModelMark(name if isinstance(name, str) else "", pack(sketch))
        self._needs_mark = False

    def _call(self, texts: list[str], is_query: bool) -> list[Vector]:
        model: Any = self._model
        if is_query and hasattr(model, "embed_query"):  # some models embed a query differently
            return _checked([model.embed_query(texts[0])], texts)
        function = getattr(model, "embed_documents", model)
        if inspect.iscoroutinefunction(function):
            raise TypeError("This store's `embed` is async. Use aput and asearch.")
        return _checked(function(texts), texts)

    async def _acall(self, texts: list[str], is_query: bool) -> list[Vector]:
        model: Any = self._model
        if is_query and hasattr(model, "aembed_query"):
            return _checked([await model.aembed_query(texts[0])], texts)
        function = getattr(model, "aembed_documents", model)
        if inspect.iscoroutinefunction(function):
            return _checked(await function(texts), texts)
        return await asyncio.to_thread(self._call, texts, is_query)


def similarity(query: Vector, vector: Vector) -> float:
    """The cosine of the angle between two vectors: 1 for the same direction, 0 for unrelated."""
    if len(query) != len(vector):
        raise ValueError(
            f"The query has {len(query)} dimensions, and a stored item has {len(vector)}. "
            "After a change of embedding model, put the items again."
        )
    lengths = math.hypot(*query) * math.hypot(*vector)
    return float(sum(map(operator.mul, query, vector))) / lengths if lengths else 0.0


def _checked(given: Any, texts: list[str]) -> list[Vector]:
    vectors: list[Vector] = [list(map(float, vector)) for vector in given]
    if len(vectors) != len(texts) or len(set(map(len, vectors))) != 1:
        raise ValueError("`embed` must return one vector for each text, all of one length.")
    if not all(vector and math.isfinite(sum(vector)) for vector in vectors):
        raise ValueError("`embed` returned a vector that is empty, or holds NaN or infinity.")
    return vectors


def _steps(path: str) -> list[str]:
    return [] if path == WHOLE_DOCUMENT else _PATH_STEP.findall(path)


def _values_at(value: Any, steps: list[str]) -> Iterator[Any]:
    """What a path leads to. A step is `name`, `[2]`, `*` or `[*]` for all, or `{one,another}`."""
    if not steps:
        yield value
        return
    step, rest = steps[0], steps[1:]
    if step.startswith("{"):
        for choice in step[1:-1].split(","):
            yield from _values_at(value, _steps(choice.strip()) + rest)
        return
    inner: Sequence[Any] = ()
    if isinstance(value, Mapping):
        inner = list(value.values()) if step == "*" else [value.get(step)]
    elif isinstance(value, list | tuple):
        if step in ("*", "[*]"):
            inner = value
        elif re.fullmatch(r"\[-?\d+\]", step) and -len(value) <= int(step[1:-1]) < len(value):
            inner = [value[int(step[1:-1])]]
    for each in inner:
        yield from _values_at(each, rest)


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    return str(value)

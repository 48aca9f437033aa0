"""Find the passages that answer a query, with no model: split, tokenise, rank by BM25."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

K1 = 1.2  # how soon repeats of a term stop counting
B = 0.75  # how much a long passage is held back
MAX_QUERY_TERMS = 200

# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U000323af"
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # their vowel signs are not \w
_TERM = re.compile(rf"([{_UNSPACED}]+)|(\d+(?:\.\d+)+|(?:[^\W_{_UNSPACED}]|[{_INDIC}])+)")
_ACCENT = re.compile("[\u0300-\u036f]")
_ENDING = re.compile(r"(?<=[a-z]{2})(?:(?<!e)ed|ing)$")
_FILLER = (
    "a about an and are as at be by can do does for from how i in is it me my of on or should "
    "that the this to was we what when where which who why with you 的 了 是 在 和 吗 呢 我 什么"
)
# Where a text may be cut, best first: paragraphs, lines, sentences, words.
_BREAKS = [re.compile(p) for p in (r"\n[ \t\r]*\n", r"\n", r"[.!?;]\s|[。！？；]", r"[\s，、]")]


def tokenize(text: str) -> list[str]:
    """The terms of a text: stemmed words, or characters and their pairs in unspaced scripts."""
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    terms: list[str] = []
    for run, word in _TERM.findall(unicodedata.normalize("NFC", bare)):
        if word:
            terms.append(_stem(word[:64]))
        else:
            terms += [*run, *(run[at : at + 2] for at in range(len(run) - 1))]
    return terms


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    """Strip common English endings, so that "decomposes" finds "decomposing"."""
    if len(word) <= 3 or not word.isalpha():
        return word
    if word.endswith(("ies", "ied")) and len(word) > 4:
        return word[:-3] + "y"
    if word.endswith("s") and not word.endswith(("ss", "us", "is")):
        word = word[:-1]
    stem = _ENDING.sub("", word)
    if stem == word or not re.search("[aeiouy]", stem):  # "string" is no form of "str"
        return word.removesuffix("e") if len(word) > 4 or word.endswith("xe") else word
    if len(stem) > 3 and stem[-1] == stem[-2] and stem[-1] not in "lsfz":  # running
        return stem[:-1]
    return stem + "e" if re.fullmatch("[^aeiou]?[aeiou][^aeiouwxy]", stem) else stem  # making


def query_terms(query: str) -> list[str]:
    """The distinct terms of a query, less filler words unless it has no others."""
    terms = list(dict.fromkeys(tokenize(query[:20_000])))
    filler = set(tokenize(_FILLER))
    return ([term for term in terms if term not in filler] or terms)[:MAX_QUERY_TERMS]


def chunk(text: str, size: int = 800) -> list[str]:
    """Split a text at its natural breaks into passages of at most `size` UTF-8 bytes.

    Bytes, because they give passages of about as many tokens in Chinese as in English.
    """
    if size < 4:
        raise ValueError(f"A passage of {size} bytes cannot hold every character. Use 4 or more.")
    passages, room = [""], size
    for piece in _pieces(text, size, _BREAKS):
        if _bytes(piece) > room:
            passages.append("")
            room = size
        passages[-1] += piece
        room -= _bytes(piece)
    return [passage.strip() for passage in passages if passage.strip()]


def _pieces(text: str, size: int, breaks: list[re.Pattern[str]]) -> Iterator[str]:
    if _bytes(text) <= size:
        yield text
    elif not breaks:
        yield from (text[at : at + size // 4] for at in range(0, len(text), size // 4))
    else:
        ends = [found.end() for found in breaks[0].finditer(text)]
        for start, end in zip([0, *ends], [*ends, len(text)], strict=True):
            yield from _pieces(text[start:end], size, breaks[1:])


def _bytes(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))


def term_weight(matching: int, total: int) -> float:
    """BM25's weight for a term that occurs in `matching` of `total` passages."""
    return math.log(1 + (total - matching + 0.5) / (matching + 0.5))


class Index:
    """BM25 over passages held in memory. Build it once and search it many times."""

    def __init__(self, passages: Sequence[str]) -> None:
        self._lengths: list[int] = []
        self._postings: dict[str, dict[int, int]] = {}
        for position, passage in enumerate(passages):
            terms = tokenize(passage)
            self._lengths.append(len(terms))
            for term, count in Counter(terms).items():
                self._postings.setdefault(term, {})[position] = count

    def search(self, query: str, k: int = 5) -> list[tuple[int, float]]:
        """The position and score of the best `k` passages that share a term with the query."""
        average = sum(self._lengths) / max(len(self._lengths), 1)
        scores: dict[int, float] = {}
        for term in query_terms(query):
            counts = self._postings.get(term, {})
            weight = term_weight(len(counts), len(self._lengths))
            for position, count in counts.items():
                damping = K1 * (1 - B + B * self._lengths[position] / average)
                gain = weight * count * (K1 + 1) / (count + damping)
                scores[position] = scores.get(position, 0) + gain
        return sorted(scores.items(), key=lambda item: (-item[1], item[0]))[:k]


def fuse(*rankings: Sequence[int]) -> list[tuple[int, float]]:
    """Merge rankings whose scores cannot be compared, by reciprocal rank."""
    scores: dict[int, float] = {}
    for ranking in rankings:
        for rank, item in enumerate(ranking, start=1):
            scores[item] = scores.get(item, 0) + 1 / (60 + rank)
    return sorted(scores.items(), key=lambda item: -item[1])

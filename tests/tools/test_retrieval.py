import math
import random

import pytest

from steploop.tools.retrieval import Index, chunk, fuse, tokenize

PASSAGES = [
    "The product decomposes above 250 °C.",
    "Catalyst Y lowers the best temperature.",
    "合成压力通常在一到十个大气压之间。",
    "使用catalyst催化剂可以降低最佳温度。",
    "Café opening hours",
    "อุณหภูมิสูงเกินไป",
    "तापमान बहुत अधिक है",
]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("when is it DECOMPOSING?", 0),
        ("２５０", 0),
        ("temperatures", 1),
        ("压力是多少", 2),
        ("温度", 3),
        ("剂", 3),
        ("cafe", 4),
        ("อุณหภูมิ", 5),
        ("तापमान", 6),
    ],
)
def test_the_best_passage_comes_first(query, best):
    assert Index(PASSAGES).search(query)[0][0] == best


def test_forms_of_a_word_share_a_term():
    for forms in ["use uses used using", "run runs running", "study studies studied", "box boxes"]:
        assert len(set(tokenize(forms))) == 1, forms
    assert len(set(tokenize("string str note not 0.5 5"))) == 6


def test_filler_words_count_only_when_they_are_the_whole_query():
    index = Index(["what is the time", "yield", "IT"])
    assert [position for position, _ in index.search("what is the yield")] == [1]
    assert index.search("it")[0][0] == 2


def test_nothing_matches_nothing():
    assert Index([]).search("a") == Index([""]).search("a") == Index(["b"]).search("?!") == []


def test_the_score_is_bm25():
    [(_, score)] = Index(["cat cat dog", "dog"]).search("cat")
    assert score == pytest.approx(math.log(2) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2)))


def test_chunks_end_at_natural_breaks():
    assert chunk("One two.\n\nThree four. Five six.", 22) == ["One two.", "Three four. Five six."]
    assert chunk("温度很高。压力很低。", 18) == ["温度很高。", "压力很低。"]


def test_chunks_fit_and_lose_nothing():
    rng = random.Random(0)
    pieces = ["word", " ", "\n", "\n\n", ". ", "。", "温度", "😀", "x" * 90, "\r\n", "\ud800"]
    for _ in range(300):
        text, size = "".join(rng.choices(pieces, k=rng.randrange(60))), rng.randrange(4, 120)
        passages = chunk(text, size)
        assert all(0 < len(p.encode("utf-8", "surrogatepass")) <= size for p in passages)
        assert "".join("".join(passages).split()) == "".join(text.split())
        assert all(tokenize(text))


def test_fusion_favours_what_both_rankings_hold():
    assert fuse([1, 2], [3, 2])[0][0] == 2

"""Embeddings: batches, order and dimensions."""

import asyncio

import pytest

from steploop.engine import llm
from support.endpoint import Endpoint, Error, Raw, word_vector

TEXTS = [f"text {n}" for n in range(25)]


def sizes(server):
    return [len(body["input"]) for body in server.embedding_requests]


def answering(*items):
    return Endpoint(embeddings=Raw({"data": [{"index": i, "embedding": v} for i, v in items]}))


def test_texts_go_in_batches_and_come_back_in_order():
    with Endpoint() as server, llm.Embeddings("e", server.url) as model:
        assert model.embed_documents(TEXTS) == [word_vector(text) for text in TEXTS]
        assert model.embed_documents([]) == []
        assert len(asyncio.run(model.aembed_query(""))) == 64
    assert sizes(server) == [10, 10, 5, 1]
    assert server.embedding_requests[-1] == {
        "model": "e",
        "input": [" "],
        "encoding_format": "float",
    }
    assert model.usage["estimated"] and model.usage["requests"] == 4


def test_a_refused_batch_is_halved_and_the_size_remembered():
    def script(body):
        if "encoding_format" in body:
            return Error(400, "encoding_format is not supported")
        return Error(400, "batch size is invalid") if len(body["input"]) > 6 else None

    with Endpoint(embeddings=script) as server:
        model = llm.Embeddings("e", server.url, batch_size=20)
        assert model.embed_documents(TEXTS) == [word_vector(text) for text in TEXTS]
        model.embed_documents(TEXTS[:7])
    assert sizes(server) == [20, 20, 10, 5, 5, 5, 5, 5, 5, 2]


def test_one_text_that_is_too_long_is_an_error():
    with Endpoint(embeddings=Error(500, "input (601 tokens) is too large to process")) as server:
        model = llm.Embeddings("e", server.url)
        with pytest.raises(llm.ContextOverflowError):
            model.embed_documents(TEXTS[:4])
    assert (sizes(server), model.batch_size) == ([4, 2, 1], 10)


@pytest.mark.parametrize(
    "items", [[(1, [2]), (0, [1])], [(None, [1]), (None, [2])], [(1, [2]), (None, [1])]]
)
def test_vectors_are_ordered_by_index_if_there_is_one(items):
    with answering(*items) as server:
        assert llm.Embeddings("e", server.url).embed_documents(["a", "b"]) == [[1.0], [2.0]]


@pytest.mark.parametrize(
    "items",
    [
        [(0, [1])],
        [(0, [1]), (1, [1, 2])],
        [(1, [1]), (1, [1])],
        [(0, [1]), (1, [float("nan")])],
        [(0, [1]), (1, "AAAA")],
        [(0, [[1]]), (1, [[1]])],
    ],
)
def test_wrong_vectors_are_refused(items):
    with answering(*items) as server, pytest.raises(llm.ReplyError):
        llm.Embeddings("e", server.url).embed_documents(["a", "b"])

"""A model that was used before a fork shares no connection with the child."""

import asyncio
import multiprocessing
import os

import httpx
import pytest

from steploop.engine import llm
from support.endpoint import word_vector

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def exit_codes(work, children):
    processes = [
        multiprocessing.get_context("fork").Process(target=work, args=[number])
        for number in range(children)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        process.kill()
    return [process.exitcode for process in processes]


def test_each_process_gets_its_own_answers_on_its_own_connections(serve):
    model, server = serve(lambda body: body["messages"][-1]["content"], timeout=30)
    embeddings = llm.Embeddings("e", server.url, timeout=30)

    def work(number):
        for text in (f"child{number} call{n}" for n in range(10)):
            assert model.bind(seed=1).invoke(text).content == text
            assert embeddings.embed_query(text) == word_vector(text)
        assert asyncio.run(model.ainvoke(text)).content == text
        model.close()

    model.invoke("Hi")
    embeddings.embed_query("Hi")
    assert exit_codes(work, 3) == [0, 0, 0]
    assert model.invoke("Still mine").content == "Still mine"
    assert len(server.connections) == 2 + 3 * 3  # and the parent kept its own


def test_a_callers_own_client_is_refused_in_a_child_once_it_has_been_used(serve):
    def refused(number):
        with pytest.raises(llm.SetupError, match="before a fork"):
            model.invoke("Hi")

    with httpx.Client() as client:
        model, _ = serve(http_client=client)
        assert exit_codes(lambda number: model.invoke("Hi"), 1) == [0]
        model.invoke("Hi")
        assert exit_codes(refused, 1) == [0]

"""Against a real llama.cpp server. Its tiny model proves the wire, not the quality of answers."""

import asyncio
import os
from typing import Literal

import pytest
from pydantic import BaseModel

from steploop.engine import llm

URL = os.environ.get("STEPLOOP_TEST_LIVE_URL")
pytestmark = pytest.mark.skipif(not URL, reason="needs a server at STEPLOOP_TEST_LIVE_URL")


@pytest.fixture
def model():
    return llm.ChatModel("smollm2", URL, temperature=0, max_tokens=24)


def test_chat(model):
    reply = asyncio.run(model.ainvoke("What is the capital of France?"))
    assert "Paris" in reply.content and not reply.usage_metadata["estimated"]


def test_streaming(model):
    chunks = list(model.stream("What is the capital of France?"))
    assert len(chunks) > 2 and "Paris" in sum(chunks).content
    assert not sum(chunks).usage_metadata["estimated"]


def test_structured_output(model):
    class Pick(BaseModel):
        colour: Literal["red", "blue"]
        sure: bool = True

    picker = model.with_structured_output(Pick, reasks=0)
    assert isinstance(picker.invoke("Pick one.", max_tokens=80), Pick)
    assert not model.adaptations


def test_embeddings():
    first, second = llm.Embeddings("smollm2", URL).embed_documents(["a cat", "a furnace"])
    assert len(first) == len(second) == 576 and first != second


def test_context_overflow(model):
    with pytest.raises(llm.ContextOverflowError):
        model.invoke("word " * 6000)
    with pytest.raises(llm.ContextOverflowError):
        list(model.stream("word " * 6000))
    with pytest.raises(llm.ContextOverflowError):
        llm.Embeddings("smollm2", URL).embed_query("word " * 6000)

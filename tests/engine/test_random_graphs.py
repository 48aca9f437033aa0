"""Seeded random graphs: beside LangGraph, and against themselves when stopped and resumed."""

import random
from types import SimpleNamespace

import pytest

from steploop import engine
from support import nested_graphs
from support.graphs import THREAD
from support.random_graphs import build, play

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def peer():
    pytest.importorskip("langgraph")
    from langchain_core.messages import AIMessage
    from langgraph import config, errors, graph, types
    from langgraph.checkpoint.memory import InMemorySaver

    names = vars(graph) | vars(types) | vars(errors) | vars(config)
    return SimpleNamespace(**names | {"AIMessage": AIMessage, "InMemorySaver": InMemorySaver})


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_results_streams_and_history_equal_langgraphs(peer, first):
    for seed in range(first, first + 40):
        ours = play(engine, seed, engine.InMemorySaver())
        assert ours == play(peer, seed, peer.InMemorySaver()), seed


def test_subgraphs_failures_and_the_order_of_chunks_equal_langgraphs(peer):
    for seed in range(50):
        assert nested_graphs.play(engine, seed) == nested_graphs.play(peer, seed), seed


def test_async_calls_equal_sync_ones():
    for seed in range(40):
        blocking = play(engine, seed, engine.InMemorySaver())
        assert play(engine, seed, engine.InMemorySaver(), use_async=True) == blocking, seed


def test_a_run_cut_after_any_record_ends_as_one_never_stopped():
    config, compared = THREAD | {"recursion_limit": 200}, 0
    for seed in range(80):
        app = build(engine, seed, pauses=False)[0].compile(checkpointer=engine.InMemorySaver())
        try:
            whole = app.invoke({"log": ["in"]}, config)
        except (engine.InvalidUpdateError, engine.GraphRecursionError):
            continue
        lines = app.checkpointer.read("t")
        for keep in random.Random(seed).choices(range(3, len(lines)), k=4):
            app.checkpointer.delete_thread("t")
            with app.checkpointer.lock("t") as append:
                append(lines[:keep], True)
            assert app.invoke(None, config) == app.get_state(config).values == whole, seed
            compared += 1
    assert compared > 200

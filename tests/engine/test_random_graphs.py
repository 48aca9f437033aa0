"""Seeded random graphs: beside LangGraph, and against themselves when stopped and resumed."""

import random
from types import SimpleNamespace

import pytest

from steploop import engine
from support.graphs import THREAD
from support.random_graphs import build, play

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("first", range(0, 160, 40))
def test_results_streams_and_history_equal_langgraphs(first):
    pytest.importorskip("langgraph")
    from langgraph import errors, graph, types
    from langgraph.checkpoint.memory import InMemorySaver

    peer = SimpleNamespace(**vars(graph) | vars(types) | vars(errors))
    for seed in range(first, first + 40):
        assert play(engine, seed, engine.InMemorySaver()) == play(peer, seed, InMemorySaver()), seed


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

"""Seeded random graphs: beside LangGraph, and against themselves when stopped and resumed."""

import random
from importlib.util import find_spec

import pytest

from steploop import engine
from support import recorded
from support.graphs import THREAD
from support.random_graphs import build, play

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("family", recorded.FAMILIES)
def test_results_streams_and_history_equal_what_langgraph_gave(family):
    play, seeds = recorded.FAMILIES[family]
    ours = [recorded.digest(play(engine, seed)) for seed in range(seeds)]
    theirs = recorded.digests(family)
    differing = [seed for seed in range(seeds) if ours[seed] != theirs[seed]]
    if differing and find_spec("langgraph"):  # a digest cannot show what differs
        assert play(engine, differing[0]) == play(recorded.langgraph(), differing[0])
    assert differing == []


@pytest.mark.parametrize("family", recorded.FAMILIES)
def test_the_recording_is_langgraphs(family):
    pytest.importorskip("langgraph")
    (play, seeds), peer = recorded.FAMILIES[family], recorded.langgraph()
    sample = [recorded.digest(play(peer, seed)) for seed in range(0, seeds, 10)]
    assert sample == recorded.digests(family)[::10]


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

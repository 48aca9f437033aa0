"""Replays, edits and second answers at every level of nested graphs, against a simple model."""

import os
import random

import pytest

from steploop import engine
from steploop.engine import Command
from support.graphs import THREAD
from support.time_travel import Model, build, random_chain, standing

SEEDS = int(os.environ.get("STEPLOOP_TEST_SEEDS", 40))
MOVES = ["go on"] * 5 + ["input", "replay", "fork", "answer again", "edit", "leave an edit"]


def any_snapshot(app, rng):
    """A checkpoint of any graph, from any time, at which a node is due."""
    records = app.checkpointer.records("t")
    ids = [r["id"] for r in records if r.get("next") and type(r["next"][0]) is str]
    return app.get_state({"configurable": {"thread_id": "t", "checkpoint_id": rng.choice(ids)}})


def address(snapshot, part):
    return snapshot.config["configurable"][f"checkpoint_{part}"]


def make_a_move(app, model, rng, mark):
    """Return what the graph gave and what the model gave, or None if nothing ran."""
    move, answer = rng.choice(MOVES) if model.moments else "input", Command(resume=f"!{mark}")
    if move == "input" or (move in ("go on", "edit") and not model.present):
        return app.invoke({"trail": f"t{mark}"}, THREAD), model.start(f"t{mark}")
    if move == "go on":
        return app.invoke(answer, THREAD), model.go(model.present, answer.resume)

    present = standing(app)
    snapshot = rng.choice(present) if move == "edit" else any_snapshot(app, rng)
    stack, _, memories = moment = model.moment_of(snapshot)
    asks = stack[-1][0].nodes[stack[-1][1]] == "ask"
    if move == "replay":
        if address(snapshot, "id") in [address(each, "id") for each in present]:
            moment = model.present  # the newest snapshot keeps what its step has done
        return app.invoke(None, snapshot.config), model.go(moment)
    if move == "answer again":
        return (
            (app.invoke(answer, snapshot.config), model.go(moment, answer.resume)) if asks else None
        )
    if move == "leave an edit" and address(snapshot, "ns") in [address(s, "ns") for s in present]:
        return None

    config, edited = app.update_state(snapshot.config, {"trail": f"e{mark}"}), f"e{mark}"
    model.moments[stack[-1][0].name, stack[-1][1], edited] = moment = stack, edited, memories
    if move == "leave an edit":  # in a call that is over, it changes nothing until it is run
        return None
    where = THREAD if move == "edit" else config
    if rng.random() < 0.5 and (asks or move == "edit"):
        return app.invoke(answer, where), model.go(moment, answer.resume)
    return app.invoke(None, where), model.go(moment)


@pytest.mark.parametrize("seed", [*range(SEEDS), 318])  # 318 edits a call that input cut short
def test_any_journey_ends_as_one_that_made_no_detour(seed):
    rng = random.Random(seed)
    root = random_chain(rng, most_choices=2)
    # With a key, an answer holds although an edit has changed the question.
    app, model = build(engine, root, engine.InMemorySaver(), key="trail"), Model(root)
    for mark in range(16):
        if outcome := make_a_move(app, model, rng, mark):
            result, expected = outcome
            asked = [question.value for question in result.get("__interrupt__", ())]
            assert (asked or [result["trail"]]) == [expected], mark
            assert bool(asked) == bool(model.present), mark

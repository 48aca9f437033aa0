"""Pruning keeps a thread's present, and removes its past from the disk."""

import asyncio
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
import warnings
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from steploop import engine
from steploop.engine import (
    START,
    Command,
    InMemorySaver,
    JournalReader,
    JsonFileSaver,
    MessagesState,
    RemoveMessage,
    ThreadBusyError,
    interrupt,
    kernel,
)
from support import nested_graphs
from support.graphs import THREAD, State, graph, questions, saved, thread

FIXTURE = Path(__file__).parents[2] / "fixtures" / "journal-v2"


def trimmed_chat(saver):
    """It keeps three messages. A subgraph sees them all before they are trimmed."""
    echo = graph("^>e", MessagesState, e=lambda state: {"messages": ("ai", "ok")}).compile()

    def trim(state):
        return {"messages": [RemoveMessage(id=each.id) for each in state["messages"][:-3]]}

    return saved(graph("^>echo echo>trim", MessagesState, echo=echo, trim=trim), saver)


def asking(saver, side=engine):
    builder = side.StateGraph(State).add_edge(START, "ask").add_edge(START, "note")
    builder.add_node("ask", lambda state: {"n": interrupt(state["value"])})
    return builder.add_node("note", lambda state: {"log": [state["value"]]}).compile(saver)


def test_a_trimmed_chat_forgets_what_it_removed(reopen, tmp_path):
    app, other = trimmed_chat(reopen()), trimmed_chat(reopen())
    for turn in range(30):
        app.invoke({"messages": f"secret-{turn}-"}, THREAD)
    before, history = other.get_state(THREAD), list(other.get_state_history(THREAD))
    app.checkpointer.prune(["t", "unknown"])

    for reader in (app, other, trimmed_chat(reopen())):  # `other` has the past in its cache
        assert next(reader.get_state_history(THREAD))[:5] == before[:5]
        assert [each.parent_config for each in reader.get_state_history(THREAD)] == [None]
        for use in (reader.get_state, lambda config, app=reader: app.invoke(None, config)):
            for old in (history[1], history[-1]):
                with pytest.raises(ValueError, match="has been pruned"):
                    use(old.config)
    stored = b"".join(app.checkpointer.read("t"))
    stored += b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert [turn for turn in range(30) if b"secret-%d-" % turn in stored] == [29]

    assert other.invoke({"messages": "more"}, THREAD)["messages"][-2].content == "more"
    ids = [each.config["configurable"]["checkpoint_id"] for each in app.get_state_history(THREAD)]
    assert min(ids) == before.config["configurable"]["checkpoint_id"] and len(ids) == 5
    assert [step.node for step in JournalReader(reopen(), "t").steps()][-1] == "trim"
    assert app.checkpointer.list_threads() == ["t"]


def test_a_pause_is_kept_with_its_finished_siblings(reopen):
    app = asking(reopen())
    app.invoke({"value": "first?"}, THREAD)
    (question,) = app.invoke({"value": "second?"}, THREAD)["__interrupt__"]
    asyncio.run(app.checkpointer.aprune(["t"]))
    app.checkpointer.prune(["t"])
    result = asking(reopen()).invoke(Command(resume={question.id: 2}), THREAD)
    assert result == {"value": "second?", "n": 2, "log": ["second?"]}


def test_a_busy_thread_is_left_alone_and_the_others_are_pruned(reopen):
    app = asking(reopen())
    for name in "ab":
        app.invoke({"value": "?"}, thread(name))
    saver, lines = reopen(), app.checkpointer.read("a")
    with app.checkpointer.claim("a"), pytest.raises(ThreadBusyError):
        saver.prune(["a", "b"])
    assert saver.read("a") == lines and saver.records("b")[0]["version"] == 2
    saver.prune(["a"], strategy="delete")
    assert saver.list_threads() == ["b"]
    with pytest.raises(ValueError, match="keep_latest or delete"):
        saver.prune(["b"], strategy="all")


def test_idle_threads_are_found_and_pruning_does_not_wake_them(reopen, monkeypatch):
    app = asking(reopen())
    with monkeypatch.context() as patch:
        patch.setattr(kernel.journal, "time_ns", lambda: time.time_ns() - 40 * 86_400 * 10**9)
        app.invoke({"value": "?"}, thread("Old one"))
        app.invoke({"value": "?"}, thread("answered"))
    app.invoke(Command(resume=1), thread("answered"))
    app.checkpointer.prune(["Old one"])
    assert reopen().list_threads(idle_for=timedelta(days=30)) == ["Old one"]
    assert asyncio.run(reopen().alist_threads(idle_for=timedelta(days=50))) == []


@pytest.mark.parametrize("by_pruning", [False, True])
def test_sqlite_keeps_no_copy_of_a_row_that_it_once_moved(tmp_path, by_pruning):
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")  # as most builds have it
        app = saved(graph("^>a"), engine.SqliteSaver(connection))
        if by_pruning:  # which also clears up after writers that had it off
            connection.execute("PRAGMA secure_delete = OFF")
        app.invoke({"value": "secret " * 50}, THREAD)
        for other in range(20):
            app.invoke({}, thread(other))
        if by_pruning:
            app.checkpointer.prune(["t"], strategy="delete")
        else:
            app.checkpointer.delete_thread("t")
    assert b"secret" not in (tmp_path / "db").read_bytes()


def test_forgetting_refuses_what_it_would_silently_misread():
    app = saved(graph("^>a"))
    app.invoke({}, thread(7))
    saver = app.checkpointer
    for forget in (saver.prune, saver.delete_thread, lambda config: saver.prune([config])):
        with pytest.raises(TypeError, match="not a config"):
            forget(thread(7))
    with pytest.raises(TypeError, match="is a timedelta"):
        saver.list_threads(idle_for=30)
    saver.prune(7, strategy="delete")
    assert saver.list_threads() == []


def test_a_kill_at_any_moment_leaves_the_thread_whole(reopen):
    if "InMemory" in reopen.source:
        pytest.skip("it ends with its process")
    app = asking(reopen())
    program = f"from steploop import engine\nsaver = {reopen.source}\nprint(flush=True)\n"
    program += "while True: saver.prune(['t'])"
    for turn, wait in enumerate([0.0, 0.003, 0.02]):
        app.invoke({"value": turn}, THREAD)
        with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            time.sleep(wait)
            child.kill()
        assert app.invoke(Command(resume=turn), THREAD)["log"] == list(range(turn + 1))


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such permissions")
def test_the_file_stays_private_and_a_failed_write_changes_nothing(tmp_path, monkeypatch):
    app, file = asking(JsonFileSaver(tmp_path)), tmp_path / "t.jsonl"
    app.invoke({"value": "?"}, THREAD)
    before = file.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(engine.JournalError, match="Cannot prune"):
        patch.setattr(os, "fsync", lambda _: os.stat(tmp_path / "no such disk"))
        app.checkpointer.prune(["t"])
    assert file.read_bytes() == before
    app.checkpointer.prune(["t"])
    assert (file.stat().st_mode & 0o777, os.listdir(tmp_path)) == (0o600, ["t.jsonl"])


@pytest.mark.parametrize("side", [engine, kernel])
def test_the_stored_sample_opens_on_either_side(side, tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "threads")
    app = asking(side.JsonFileSaver(tmp_path / "threads"), side)
    assert [each.value for each in app.get_state(THREAD).interrupts] == ["second?"]
    result = app.invoke(Command(resume=2), THREAD)
    assert result == {"value": "second?", "n": 2, "log": ["first?", "second?"]}


# Whatever a thread has been through, pruning it changes nothing that follows.


def remembering(saver):
    """Parallel tasks, questions, and subgraphs that remember, one within one that does not."""

    def count(state):
        return {"n": state.get("n", 0) + 1, "log": [interrupt("in?") if state["value"] < 3 else 0]}

    memory = graph("^>x x>count", count=count).compile(checkpointer=True)

    def call(state):
        return {
            "log": [memory.invoke({"value": state["value"]})["n"]] if state["value"] % 3 else []
        }

    def ask(state):
        return {"log": [interrupt("out?") if state["value"] % 4 == 0 else None]}

    inner = graph("^>y y>call", call=call).compile()
    return saved(graph("^>a ^>call call>inner inner>ask", call=call, inner=inner, ask=ask), saver)


def journey(seed, prunes):
    rng, dice, app, seen = (
        random.Random(seed),
        random.Random(seed),
        remembering(InMemorySaver()),
        [],
    )
    app.invoke({"value": 5}, THREAD)
    for _ in range(14):
        move, state = rng.randrange(7), app.get_state(THREAD, subgraphs=True)
        inner = next((task.state for task in state.tasks if task.state and task.state.next), None)
        if move == 0:
            app.update_state(THREAD, {"n": 9}, as_node="inner")
        elif move == 1:
            app.update_state({"thread_id": "t", "checkpoint_ns": "call"}, {"n": 50}, "count")
        elif move == 2:  # a replay from the present, which forks it
            seen.append(questions(app.invoke(None, (inner or state).config)))
        elif state.next and move < 6:
            seen.append(questions(app.invoke(Command(resume=move), THREAD)))
        else:
            seen.append(questions(app.invoke({"value": rng.randrange(9)}, THREAD)))
        if prunes and dice.random() < 0.6:
            app.checkpointer.prune(["t"])
        state = app.get_state(THREAD)
        seen.append((state.values, state.next, len(state.interrupts)))
    return seen


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(int(os.environ.get("STEPLOOP_TEST_SEEDS", 25))))
def test_subgraphs_remember_and_resume_as_if_nothing_had_been_pruned(seed):
    assert journey(seed, prunes=True) == journey(seed, prunes=False)


def test_random_nested_chats_go_as_if_nothing_had_been_pruned(monkeypatch):
    get_state = engine.CompiledStateGraph.get_state

    def pruning_first(app, config, **options):
        app.checkpointer.prune(["t"])
        return get_state(app, config, **options)

    with warnings.catch_warnings(action="ignore"):
        expected = [nested_graphs.play(engine, seed) for seed in range(40)]
        monkeypatch.setattr(engine.CompiledStateGraph, "get_state", pruning_first)
        assert [nested_graphs.play(engine, seed) for seed in range(40)] == expected

"""A thread is read from its end, through a cache and keyframes, and equals a full replay."""

import copy
import gc
import pickle
import random
import shutil
import threading
import tracemalloc
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from steploop import engine
from steploop.engine import END, AIMessage, Command, JournalError, MessagesState, interrupt
from steploop.engine.extras import index, long_threads
from steploop.engine.extras.index import HistoryIndex
from steploop.engine.extras.values import FullCodec
from steploop.engine.kernel.journal import to_line
from support import recorded
from support.graphs import THREAD, graph, saved, thread

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def tiny_limits(monkeypatch):
    """Keyframes all the time, and next to nothing kept, so that short threads take every path."""
    monkeypatch.setattr(long_threads, "MIN_BACKLOG", 600)
    monkeypatch.setattr(long_threads, "_GAIN", 0)
    monkeypatch.setattr(index, "_RECORDS_KEPT", 2)
    monkeypatch.setattr(long_threads, "_BOOKMARK_BYTES", 1)
    monkeypatch.setattr(long_threads, "_MOST_RECORDS_HELD", 3)
    monkeypatch.setattr(long_threads, "_FIRST_READ", 2)


class Replaying(engine.InMemorySaver):
    """The reference: it reads another saver's whole journal, and uses no keyframe or cache."""

    def __init__(self, other):
        self.other = other

    def load(self, thread_id):
        return HistoryIndex(self.other.records(thread_id))


def ticker(saver):
    """A small state. A call with {"value": k} takes k steps."""
    builder = graph("^>tick", tick=lambda s: {"n": s.get("n", 0) + 1, "value": s["value"] - 1})
    builder.add_conditional_edges("tick", lambda s: "tick" if s["value"] > 0 else END)
    return saved(builder, saver).with_config(THREAD, recursion_limit=10**6)


def chat(saver):
    def reply(state):
        return {
            "messages": AIMessage("ok", tool_calls=[{"name": "f", "args": {"a": [1]}, "id": "1"}])
        }

    return saved(graph("^>reply", MessagesState, reply=reply), saver).with_config(THREAD)


@contextmanager
def lines_read(saver):
    counts, read_ends = [], saver.read_ends
    saver.read_ends = lambda *args: (counts.append(len(lines := read_ends(*args))), lines)[1]
    yield counts
    del saver.read_ends


@pytest.mark.parametrize("family", recorded.FAMILIES)
@pytest.mark.parametrize("threads_cached", [0, 9])
def test_random_graphs_still_equal_langgraph(tiny_limits, monkeypatch, family, threads_cached):
    monkeypatch.setattr(long_threads, "MOST_THREADS", threads_cached)
    play, seeds = recorded.FAMILIES[family]
    ours = [recorded.digest(play(engine, seed)) for seed in range(threads_cached, seeds, 10)]
    assert ours == recorded.digests(family)[threads_cached::10]


def tangled(saver):
    """Parallel tasks, a question, and a subgraph that remembers and asks."""

    def count(state):
        return {
            "n": state.get("n", 0) + 1,
            "log": [interrupt("in?") if state["value"] % 4 == 0 else 0],
        }

    memory = graph("^>count count>x", count=count).compile(checkpointer=True)

    def call(state):
        return {"n": memory.invoke({"value": state["value"]})["n"]} if state["value"] % 5 else {}

    def ask(state):
        return {"log": [{"answer": [interrupt("out?") if state["value"] % 3 == 0 else None]}]}

    return saved(graph("^>a ^>call call>ask", call=call, ask=ask), saver)


def outline(snapshot):
    """What two threads with the same history share, though their ids and times differ."""
    return snapshot.values, snapshot.next, snapshot.metadata, [q.value for q in snapshot.interrupts]


@pytest.mark.parametrize("seed", range(3))
def test_any_use_by_several_savers_reads_as_a_full_replay(reopen, tiny_limits, monkeypatch, seed):
    rng, apps = random.Random(seed), [tangled(reopen()), tangled(reopen())]
    replay = tangled(Replaying(reopen()))
    twin = tangled(engine.InMemorySaver())  # it does the same, and always holds the whole thread
    load = twin.checkpointer.load
    twin.checkpointer.load = lambda id: (index := load(id), index.reach(1))[0]

    def act(app, move, value, back, durability):
        history = list((twin if app is twin else replay).get_state_history(THREAD))
        past = history[back % len(history)].config if history else THREAD
        with suppress(engine.EmptyInputError, engine.InvalidUpdateError, KeyError):
            if move == "delete":
                return app.checkpointer.delete_thread("t")
            if move == "edit":
                return bool(app.update_state(past, {"value": value}, as_node="a"))
            input = {"turn": {"value": value}, "answer": Command(resume=value)}.get(move)
            result = app.invoke(input, THREAD if input else past, durability=durability)
            return result and {key: result.get(key) for key in ("n", "log")}

    for _ in range(25):
        if rng.random() < 0.3:
            apps[0] = tangled(reopen())
        move = rng.choices(["turn", "answer", "edit", "fork", "delete"], [10, 5, 2, 3, 1])[0]
        how = move, rng.randrange(1, 60), rng.randrange(60), rng.choice(["async", "exit"])
        assert act(rng.choice(apps), *how) == act(twin, *how)

        reader, history = rng.choice(apps), list(replay.get_state_history(THREAD))
        latest = reader.get_state(THREAD, subgraphs=True)
        assert latest == replay.get_state(THREAD, subgraphs=True)
        assert outline(latest) == outline(twin.get_state(THREAD))
        limit = rng.randrange(1, 9)
        assert list(reader.get_state_history(THREAD, limit=limit)) == history[:limit]
        if history:
            place = rng.randrange(len(history))
            old = history[place]
            assert reader.get_state(old.config) == replay.get_state(old.config)
            page = reader.get_state_history(THREAD, before=old.config, limit=2)
            assert list(page) == history[place + 1 : place + 3]
        inner = {"configurable": {"thread_id": "t", "checkpoint_ns": "call"}}
        assert list(reader.get_state_history(inner)) == list(replay.get_state_history(inner))


def test_a_turn_reads_only_what_is_new_whoever_wrote_it(reopen):
    app, other = chat(reopen()), chat(reopen())
    for turn in range(150):
        app.invoke({"messages": f"{turn:400}"}, durability="exit")
    other.invoke({"messages": "from elsewhere"})
    with lines_read(app.checkpointer) as counts:
        assert len(app.invoke({"messages": "more"})["messages"]) == 304
        assert app.get_state(None).values["messages"][-4].text == "from elsewhere"
        assert len(list(app.get_state_history(None, limit=5))) == 5
    assert sum(counts) < 100  # of more than 450


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_new_process_and_a_short_history_read_little_of_an_old_thread(reopen, durability):
    ticker(reopen()).invoke({"value": 1500}, durability=durability)
    app = ticker(reopen())
    app.checkpointer.thread_cache.forget("t")
    with lines_read(app.checkpointer) as counts:
        assert app.invoke({"value": 1})["n"] == 1501
        assert [each.values["n"] for each in app.get_state_history(None, limit=2)] == [1501, 1500]
    assert max(counts) < 400
    assert len(list(app.get_state_history(None))) == 1505


def test_a_subgraph_that_remembers_does_not_make_a_turn_read_the_past():
    memory = graph("^>count", count=lambda s: {"n": s.get("n", 0) + 1}).compile(checkpointer=True)
    app = saved(graph("^>call", call=lambda s: {"value": memory.invoke({})["n"]}))
    for _ in range(300):
        app.invoke({}, THREAD)
    app.checkpointer.thread_cache.forget("t")
    with lines_read(app.checkpointer) as counts:
        assert [app.invoke({}, THREAD)["value"] for _ in range(2)] == [301, 302]
    assert max(counts) < 400


def test_a_thread_that_is_deleted_and_made_again_is_not_mistaken_for_the_old_one(reopen):
    app, other = chat(reopen()), chat(reopen())
    for text in ("old", "new", "end"):  # journals of the very same size
        other.checkpointer.delete_thread("t")
        for _ in range(10):
            other.invoke({"messages": text * 200}, durability="exit")
        assert app.get_state(None).values["messages"][0].text == text * 200
    other.checkpointer.delete_thread("t")
    assert len(app.invoke({"messages": "first"})["messages"]) == 2


def test_a_reader_beside_deletions_sees_one_thread_or_the_other(reopen, tiny_limits):
    app, reader = ticker(reopen()), ticker(reopen())

    def churn():
        for start in range(0, 20_000, 1000):
            app.checkpointer.delete_thread("t")
            app.invoke({"n": start, "value": 30}, durability="exit")

    (writing := threading.Thread(target=churn)).start()
    while writing.is_alive():
        counts = [each.values["n"] for each in reader.get_state_history(None, limit=20)]
        assert counts == [counts[0] - back for back in range(len(counts))]


def test_changing_what_a_call_gave_changes_nothing_else():
    app = chat(engine.InMemorySaver())
    given = [app.invoke({"messages": "hello"}) for _ in range(3)]
    given += [app.get_state(None).values, *(s.values for s in app.get_state_history(None, limit=2))]
    expected = copy.deepcopy(given[2])
    for values in given:
        values["messages"][0].content = "changed"
        values["messages"][0].additional_kwargs["changed"] = True
        values["messages"][1].tool_calls[0]["args"]["a"].append("changed")
        values["messages"].pop()
    assert app.get_state(None).values == expected
    assert app.invoke({"messages": "more"})["messages"][:6] == expected["messages"]


@pytest.mark.parametrize("kind", [engine.HumanMessage, AIMessage])
@pytest.mark.parametrize(
    "fields",
    [{}, {"content": "a", "id": "1"}, {"name": "n", "id": "1"}, {"content": [{}], "id": "1"}],
)
def test_a_message_is_restored_with_every_field_that_its_class_gives_it(kind, fields):
    message, stored = kind(**fields), FullCodec().encode(kind(**fields))
    restored = FullCodec().decode(stored)
    assert vars(restored) == vars(message)


def test_memory_is_bounded_over_many_threads_and_over_a_long_run(tmp_path, monkeypatch):
    monkeypatch.setattr(long_threads, "MOST_BYTES", 500_000)
    app = chat(engine.JsonFileSaver(tmp_path))
    tracemalloc.start()
    try:
        for number in range(50):
            app.invoke({"messages": "x" * 100_000}, thread(number), durability="exit")
            app.get_state(thread(number))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1_500_000
    finally:
        tracemalloc.stop()

    held, add = [], index.RecentIndex.add
    monkeypatch.setattr(
        index.RecentIndex, "add", lambda i, *r: held.append(len(i.records)) or add(i, *r)
    )
    ticker(engine.InMemorySaver()).invoke({"value": 2000})
    assert max(held) < 300


@pytest.mark.parametrize("size", [0, 3000, 40_000])
def test_keyframes_add_at_most_a_third(size):
    app = ticker(engine.InMemorySaver())
    app.invoke({"value": 2000, "log": ["x" * size]})
    lines = app.checkpointer.read("t")
    extra = sum(len(line) for line in lines if b'"type":"keyframe"' in line)
    assert 0 < extra <= (sum(map(len, lines)) - extra) / 3


def test_a_thread_with_no_keyframes_gets_one_at_its_next_turn(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(long_threads, "MIN_BACKLOG", 10**9)
        ticker(engine.JsonFileSaver(tmp_path)).invoke({"value": 1000}, durability="exit")
    ticker(engine.JsonFileSaver(tmp_path)).invoke({"value": 1})
    with lines_read(saver := engine.JsonFileSaver(tmp_path)) as counts:
        assert ticker(saver).get_state(None).values["n"] == 1001
    assert sum(counts) < 40


@pytest.fixture
def old_thread(tmp_path):
    """A stored journal of 150 steps, with keyframes of version 1."""
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "keyframes-v1", tmp_path / "threads")
    return ticker(engine.JsonFileSaver(tmp_path / "threads")), tmp_path / "threads" / "t.jsonl"


def test_stored_keyframes_open_and_any_cut_of_their_journal_resumes(old_thread):
    app, path = old_thread
    data = path.read_bytes()
    assert app.checkpointer.load("t").records[0]["id"] > 100
    assert app.get_state(None).values == {"n": 150, "value": 0, "log": []}
    last = data.rindex(b'"type":"keyframe"')
    for size in range(last - 300, last + 600, 37):
        path.write_bytes(data[:size])
        assert app.invoke(None, durability="exit")["n"] == 150


def test_a_keyframe_of_a_later_version_is_passed_over(old_thread):
    app, path = old_thread
    later = {"id": len(app.checkpointer.read("t")) + 1, "type": "keyframe", "version": 2, "head": 3}
    path.write_bytes(path.read_bytes() + to_line(later) + b"\n")
    assert app.invoke({"value": 1})["n"] == 151


def test_damage_and_a_newer_version_are_named_in_a_long_journal(old_thread):
    app, path = old_thread
    lines = path.read_bytes().splitlines(keepends=True)
    for number in (5, 70, len(lines) - 17, len(lines) - 1):
        for replacement in ([], [lines[number - 1].replace(b'{"id":', b'{"id":9')]):
            path.write_bytes(b"".join(lines[: number - 1] + replacement + lines[number:]))
            with pytest.raises(JournalError, match=f"damaged at line {number}:"):
                list(app.get_state_history(None))
    path.write_bytes(b"".join(lines).replace(b'"version":1', b'"version":7', 1))
    with pytest.raises(JournalError, match="format version 7"):
        app.get_state(None)


class DictSaver(engine.BaseCheckpointSaver):
    """A back end as the first release asked for one."""

    def __init__(self):
        self.lines = {}

    def read(self, name):
        return list(self.lines.get(name, ()))

    @contextmanager
    def lock(self, name):
        yield lambda lines, sync: self.lines.setdefault(name, []).extend(lines)

    def remove(self, name):
        self.lines.pop(name, None)

    def first_lines(self):
        return [lines[0] for lines in self.lines.values()]


class Scrambled(engine.JsonFileSaver):
    read_ends = engine.BaseCheckpointSaver.read_ends

    def read(self, name):
        return [bytes.fromhex(line.decode()) for line in super().read(name)]

    @contextmanager
    def lock(self, name):
        with super().lock(name) as append:
            yield lambda lines, sync: append([line.hex().encode() for line in lines], sync)


@pytest.mark.parametrize("make", [lambda folder: DictSaver(), Scrambled])
def test_a_users_own_saver_works_and_can_be_pickled(tmp_path, make):
    saver = make(tmp_path)
    assert [ticker(saver).invoke({"value": 200}, durability="exit")["n"] for _ in "ab"] == [
        200,
        400,
    ]
    assert len(list(ticker(pickle.loads(pickle.dumps(saver))).get_state_history(None))) == 404
    saver.delete_thread("t")
    assert ticker(saver).get_state(None).values == {}

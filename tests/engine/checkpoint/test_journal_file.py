"""What happens to a journal on disk: cuts, damage, a full disk, kills, and growth."""

import json
import operator
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

import steploop.engine
from steploop.engine import (
    END,
    START,
    AIMessage,
    Command,
    JournalError,
    JsonFileSaver,
    MessagesState,
    Send,
    SqliteSaver,
    add_messages,
    record_event,
)
from steploop.engine.extras.values import FullCodec
from steploop.engine.messages import to_message, to_messages
from support import fixture_thread
from support.graphs import THREAD, counter, graph, saved

FIXTURES = Path(__file__).parents[2] / "fixtures"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


@pytest.fixture
def finished(tmp_path):
    app = saved(counter(2), JsonFileSaver(tmp_path))
    app.invoke({"n": 0, "value": "产率"}, THREAD)
    return app, tmp_path / "t.jsonl"


def test_a_journal_cut_at_any_byte_resumes_from_its_last_whole_record(finished):
    app, path = finished
    data, whole = path.read_bytes(), app.get_state(THREAD).values
    for size in range(len(data)):
        path.write_bytes(data[:size])
        checkpoints = max(data[:size].count(b"\n") - 2, 0)
        assert len(list(app.get_state_history(THREAD))) == checkpoints
        input = None if checkpoints else {"n": 0, "value": "产率"}
        assert (
            app.invoke(input, THREAD, durability="async") == whole == app.get_state(THREAD).values
        )


def test_damage_is_named_by_file_and_line_and_left_untouched(finished):
    app, path = finished
    data, rng = path.read_bytes(), random.Random(0)
    lines = data.splitlines(keepends=True)
    cases = [(b"".join(lines[:3] + lines[4:]), 4), (b"".join(lines[:3] + lines[2:]), 4), (b"hi", 1)]
    for place in rng.sample(range(len(lines[0]), len(data) - 1), 200):
        flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        cases.append((flipped, data[:place].count(b"\n") + 1))
    for damaged, line in cases:
        path.write_bytes(damaged)
        with pytest.raises(JournalError, match=rf"t\.jsonl is damaged at line {line}:"):
            app.invoke({"n": 0}, THREAD)
        assert path.read_bytes() == damaged


def test_a_version_that_never_existed_is_damage(finished):
    app, path = finished
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":0'))
    with pytest.raises(JournalError, match="damaged at line 1"):
        app.get_state(THREAD)


def test_a_database_that_cannot_be_opened_is_named(tmp_path):
    with pytest.raises(JournalError, match=r"x\.db.*a folder that exists"):
        SqliteSaver(tmp_path / "absent" / "x.db")


def test_a_newer_version_is_refused_by_name(finished):
    app, path = finished
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":99'))
    with pytest.raises(JournalError, match=r"format version 99.*Upgrade"):
        app.get_state(THREAD)


@pytest.mark.parametrize(
    ("name", "open_saver"), [("journal-v1", JsonFileSaver), ("journal-v1.sqlite", SqliteSaver)]
)
def test_a_version_1_thread_opens_whole_and_goes_on(tmp_path, name, open_saver):
    copy = shutil.copytree if (FIXTURES / name).is_dir() else shutil.copy
    with open_saver(copy(FIXTURES / name, tmp_path / name)) as saver:
        app = saved(fixture_thread.build(), saver)
        state = app.get_state(THREAD)
        assert state.values["kinds"] == fixture_thread.KINDS
        assert [each.value for each in state.interrupts] == ["Sure?"]
        sources = {each.metadata["source"] for each in app.get_state_history(THREAD)}
        assert sources == {"input", "loop", "update", "fork"}
        done = app.invoke(Command(resume="yes"), THREAD)
    assert done["log"] == ["edit", 1, 2, "inner", "first", "yes"]
    assert [message.text for message in done["messages"]] == ["Hello", "Hi"]


def test_a_step_is_synced_before_the_next_unless_durability_says_otherwise(tmp_path, monkeypatch):
    from steploop.engine.kernel import json_file

    events, sync = [], json_file._sync
    monkeypatch.setattr(json_file, "_sync", lambda file: (sync(file), events.append("sync")))
    builder = graph("^>a a>b", a=lambda s: events.append("a"), b=lambda s: events.append("b"))
    app = saved(builder, JsonFileSaver(tmp_path))
    app.invoke({"n": 0}, THREAD)
    assert events[1:] == ["sync", "a", "sync", "b", "sync"]
    for durability in ("async", "exit"):
        events.clear()
        app.invoke({"n": 0}, THREAD, durability=durability)
        assert events == ["a", "b", "sync"]


FULL_DISK = """
import resource, sys
from steploop.engine import JournalError, JsonFileSaver
from support.graphs import THREAD, counter, saved

resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
try:
    saved(counter(20), JsonFileSaver(sys.argv[1])).invoke({"n": 0}, THREAD)
except JournalError as error:
    print(error)
"""


@posix_only
def test_a_full_disk_is_a_clear_error_and_the_thread_resumes(tmp_path):
    command = [sys.executable, "-B", "-c", FULL_DISK, tmp_path]
    said = subprocess.check_output(command, cwd=FIXTURES.parent, text=True)
    assert "Cannot write to" in said
    assert "t.jsonl" in said
    app = saved(counter(20), JsonFileSaver(tmp_path))
    assert 0 < app.get_state(THREAD).values["n"] < 20
    assert app.invoke(None, THREAD)["log"] == list(range(20))


def rounds_of_work(folder, rounds):
    """A lone step, then three parallel ones, over and over. Each notes its start in a file."""

    def note(name):
        with open(folder / "started", "a") as file:
            file.write(f"{name}\n")
        time.sleep(random.random() / 500)
        return {"log": [name]}

    builder = graph(
        "^>lone part>lone", lone=lambda s: note(f"{s['n']}") | {"n": s["n"] + 1}, part=note
    )
    builder.add_conditional_edges(
        "lone",
        lambda s: [Send("part", f"{s['n']}.{i}") for i in range(3)] if s["n"] < rounds else END,
    )
    return saved(builder, JsonFileSaver(folder)).with_config(THREAD, recursion_limit=10**6)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("seed", range(10))
def test_two_hundred_kills_lose_and_repeat_nothing(tmp_path, seed):
    rng, started = random.Random(seed), tmp_path / "started"
    app = rounds_of_work(tmp_path, rounds=10**6)
    app.update_state(None, {"n": 0})
    recorded = set()
    for _ in range(20):
        started.write_text("")
        if (child := os.fork()) == 0:
            try:
                app.invoke(None)
            finally:
                os._exit(1)
        deadline = time.monotonic() + 30
        while rng.random() < 0.99 and not started.stat().st_size and time.monotonic() < deadline:
            time.sleep(0.001)  # now and then it dies while still opening the thread
        time.sleep(rng.random() / 50)
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL

        ran, now = started.read_text().split(), set(app.get_state(None).values["log"])
        assert recorded.isdisjoint(ran), "a recorded task ran again"
        assert recorded <= now, "a recorded task was lost"
        assert len(set(ran) - now) <= 3, "a step began before the last one was saved"
        recorded = now
    rounds = app.get_state(None).values["n"] + 2
    expected = [
        name for n in range(rounds) for name in (f"{n}", *(f"{n + 1}.{i}" for i in range(3)))
    ]
    assert rounds > 2
    assert rounds_of_work(tmp_path, rounds).invoke(None)["log"] == expected[:-3]


def grown(tmp_path, annotation, start, write, steps=200):
    """Run `write` for each step, check what comes back from disk, and give the journal's size."""
    schema = TypedDict("Growing", {"n": int, "data": annotation})
    builder = graph(
        "^>a", schema, a=lambda s: {"n": s["n"] + 1, "data": write(s["data"], f"{s['n']:500}")}
    )
    builder.add_conditional_edges("a", lambda s: "a" if s["n"] < steps else END)
    app = saved(builder, JsonFileSaver(tmp_path)).with_config(THREAD, recursion_limit=steps)
    result = app.invoke({"n": 0, "data": start}, durability="exit")
    assert app.get_state(None).values == result
    return (tmp_path / "t.jsonl").stat().st_size / steps


@pytest.mark.parametrize(
    ("annotation", "start", "write"),
    [
        (Annotated[list, add_messages], [], lambda old, text: AIMessage(text)),
        (Annotated[list, add_messages], [], lambda old, text: [*old, AIMessage(text)]),
        (Annotated[list, lambda a, b: a + b], [], lambda old, text: [{"text": text}]),
        (Annotated[dict, operator.or_], {}, lambda old, text: {str(len(old)): text}),
        (Annotated[str, operator.add], "", lambda old, text: text),
        (list, [], lambda old, text: [*old[-50:], {"text": text}]),
        (dict, {}, lambda old, text: old | {len(old): text}),
        (dict, {"deep": {"log": []}}, lambda old, text: old["deep"]["log"].append(text) or old),
        (set, set(), lambda old, text: old | {text}),
    ],
)
def test_disk_follows_the_data_however_a_node_adds_to_it(tmp_path, annotation, start, write):
    assert grown(tmp_path, annotation, start, write) < 1400


@pytest.mark.parametrize("reducer", [add_messages, operator.add])
def test_an_event_points_to_stored_messages_and_reads_back_whole(tmp_path, reducer):
    def chat(old, text):
        record_event("model", prompt=to_messages([("system", "Be brief."), *old]))
        return [{"role": "assistant", "content": text}]

    assert grown(tmp_path, Annotated[list, reducer], [], chat) < 1400
    thread = JsonFileSaver(tmp_path).load("t")
    [event] = thread.tasks_of(thread.heads[""])[0]["events"]
    prompt = [to_message(item).text for item in FullCodec().decode(event["prompt"])]
    assert prompt == ["Be brief.", *(f"{n:500}" for n in range(199))]


def test_each_line_is_plain_json(tmp_path):
    app = saved(graph("^>a", MessagesState, a=lambda s: None), JsonFileSaver(tmp_path))
    app.invoke({"messages": "产率\u2028\n"}, THREAD)
    text = (tmp_path / "t.jsonl").read_text(encoding="utf-8")
    records = [json.loads(line) for line in text.splitlines()]
    assert records[3]["changes"]["messages"]["set"][0]["content"] == "产率\u2028\n"
    assert "产率" in text


def test_the_engine_runs_alone_with_no_packages(tmp_path):
    shutil.copytree(Path(steploop.engine.__file__).parent, tmp_path / "copied")
    program = f"""
import sys, copied
graph = copied.StateGraph(copied.MessagesState).add_node("a", lambda s: {{"messages": "b"}})
app = graph.add_edge({START!r}, "a").compile(copied.JsonFileSaver("threads"))
print(len(app.invoke({{"messages": "a"}}, {THREAD!r})["messages"]))
print([name for name in ("asyncio", "sqlite3", "copied.llm") if name in sys.modules])
"""
    said = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=tmp_path, text=True)
    assert said.split() == ["2", "[]"]

"""One contract for all four savers. PostgreSQL's turn needs STEPLOOP_TEST_POSTGRES."""

import asyncio
import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from types import SimpleNamespace

import pytest

from steploop import engine
from steploop.engine import Command, JournalError, ThreadBusyError, interrupt
from support.graphs import THREAD, counter, graph, saved, thread
from support.processes import wait_until

SHARED = ["JsonFileSaver", "SqliteSaver", "PostgresSaver"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_paused_thread_resumes_through_another_saver(reopen, durability):
    builder = graph("^>a ^>b b>c", b=lambda s: {"value": interrupt("?")})
    saved(builder, reopen()).invoke({"log": ["产率\0\ud800"]}, THREAD, durability=durability)
    answer = saved(builder, reopen()).ainvoke(Command(resume=(1,)), THREAD, durability=durability)
    expected = {"value": (1,), "log": ["产率\0\ud800", "a", "c"]}
    assert asyncio.run(answer) == saved(builder, reopen()).get_state(THREAD).values == expected


def test_any_string_names_its_own_thread(reopen, tmp_path):
    names = [
        "",
        ".",
        "../x",
        "/x",
        "a",
        "A",
        "con",
        "a\0\n'",
        "x" * 9000,
        "é",
        "e\u0301",
        "\ud800",
        "7",
    ]
    app = saved(graph("^>a"), reopen())
    for name in names:
        app.invoke({"value": name}, thread(name))
    assert [app.get_state(thread(name)).values["value"] for name in names] == names
    assert app.get_state(thread(7)).values["value"] == "7"
    assert reopen().list_threads() == sorted(names)
    assert all(path.name.startswith("store") for path in tmp_path.iterdir())
    reopen().delete_thread("a")
    reopen().delete_thread("never used")
    assert reopen().list_threads() == sorted(set(names) - {"a"})
    assert app.get_state(thread("a")).values == {}


def test_a_busy_thread_can_be_read_but_not_run_edited_or_deleted(reopen):
    def meddle(state):
        other = saved(graph("^>a"), reopen())
        for call in (
            lambda: other.invoke({"n": 1}, THREAD),
            lambda: other.update_state(THREAD, {"n": 1}),
            lambda: other.checkpointer.delete_thread("t"),
        ):
            with pytest.raises(ThreadBusyError, match="'t' is busy"):
                call()
        return {
            "value": [other.get_state(THREAD).next, other.invoke({"n": 1}, thread("free"))["n"]]
        }

    app = saved(graph("^>a", a=meddle), reopen())
    assert [app.invoke({"n": 0}, THREAD)["value"] for _ in range(2)] == [[("a",), 1]] * 2


def test_readers_see_only_whole_steps_while_threads_run(reopen):
    app = saved(counter(60), reopen()).with_config(recursion_limit=60)
    runs = [threading.Thread(target=app.invoke, args=({"n": 0}, thread(i))) for i in range(3)]
    reader = saved(counter(60), reopen())
    for run in runs:
        run.start()
    while any(run.is_alive() for run in runs):
        values = reader.get_state(thread(0)).values
        assert values.get("log", []) == list(range(values.get("n", 0)))
    assert [reader.get_state(thread(i)).values["n"] for i in range(3)] == [60] * 3


HOLDER = """
import os, sys, time
from steploop import engine

def hold(state):
    if hasattr(os, "fork") and os.fork() == 0:
        sys.stdin.read()  # a child that outlives us must not keep the lock
        os._exit(0)
    print("holding", flush=True)
    time.sleep(60)

graph = engine.StateGraph(dict).add_node("a", hold).set_entry_point("a")
graph.compile({saver}).invoke({{}}, {{"thread_id": "t"}})
"""


@pytest.mark.parametrize("reopen", SHARED, indirect=True)
def test_the_lock_holds_across_processes_and_dies_with_its_own(reopen):
    program = HOLDER.format(saver=reopen.source)
    app = saved(graph("^>a", dict, a=lambda s: {"done": True}), reopen())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as holder:
        try:
            assert holder.stdout.readline().strip() == b"holding"
            with pytest.raises(ThreadBusyError):
                app.invoke(None, THREAD)
        finally:
            holder.kill()
            holder.wait()
        for _ in range(100):  # a database takes a moment to see its client go
            try:
                app.invoke(None, THREAD)
                break
            except ThreadBusyError:
                time.sleep(0.05)
        assert app.get_state(THREAD).values == {"done": True}


def test_sqlite_takes_a_connection_and_names_a_bad_file(tmp_path):
    conn = sqlite3.connect(":memory:", check_same_thread=False)
    conn.row_factory = sqlite3.Row
    assert saved(graph("^>a ^>b"), engine.SqliteSaver(conn)).invoke({"n": 0}, THREAD)["log"] == [
        "a",
        "b",
    ]
    assert engine.SqliteSaver(conn).list_threads() == ["t"]
    conn.close()
    (tmp_path / "notes").write_text("not a database" * 100)
    with pytest.raises(JournalError, match="notes"):
        engine.SqliteSaver.from_conn_string(str(tmp_path / "notes"))


def test_a_run_that_loses_its_postgres_connections_goes_on(database):
    import psycopg

    cuts = iter([True, False])

    def cut(state):
        if next(cuts):
            admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE pid <> "
                "pg_backend_pid() AND application_name = current_setting('application_name')"
            )
        return {"log": ["cut"]}

    with psycopg.connect(database, autocommit=True) as admin, engine.PostgresSaver(admin) as saver:
        app = saved(graph("^>a a>cut", cut=cut), saver)
        assert app.invoke({"n": 0}, THREAD)["log"] == ["a", "cut"]


def test_a_malformed_connection_string_is_not_repeated():
    pytest.importorskip("psycopg")
    with pytest.raises(ValueError, match="malformed") as caught:
        engine.PostgresSaver("hunter2 nonsense")
    assert "hunter2" not in str(caught.value)


def test_postgres_takes_the_settings_that_a_pool_keeps_beside_its_address(database):
    import psycopg

    settings = psycopg.conninfo.conninfo_to_dict(database)
    extra = {"options": settings.pop("options"), "autocommit": True, "prepare_threshold": 0}
    pool = SimpleNamespace(conninfo=psycopg.conninfo.make_conninfo(**settings), kwargs=extra)
    with engine.PostgresSaver(pool) as pooled, engine.PostgresSaver(database) as direct:
        saved(counter(1), pooled).invoke({"n": 0}, THREAD)
        assert direct.list_threads() == ["t"]


def test_sqlite_has_every_step_in_its_file_when_a_relaxed_run_ends(tmp_path):
    with engine.SqliteSaver(tmp_path / "db") as saver:
        saved(counter(3), saver).invoke({"n": 0}, THREAD, durability="async")
        (tmp_path / "copy").write_bytes((tmp_path / "db").read_bytes())  # without the unsynced log
    with engine.SqliteSaver(tmp_path / "copy") as copy:
        assert saved(counter(3), copy).get_state(THREAD).values["n"] == 3


def test_an_async_saver_opens_as_in_langgraph(tmp_path):
    async def main():
        async with engine.AsyncSqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:
            await saver.setup()
            return await saved(counter(2), saver).ainvoke({"n": 0}, THREAD)

    assert asyncio.run(main())["n"] == 2


def test_a_run_cancelled_at_any_moment_ends_as_one_never_stopped(reopen):
    async def slow(state):
        await asyncio.sleep(0.002)
        return {"log": ["slow"]}

    def build():
        inner = graph("^>x ^>y x>z", y=slow).compile()
        return saved(graph("^>a ^>b ^>sub sub>c", b=slow, sub=inner), reopen())

    async def main():
        first, second, chance = build(), build(), random.Random(0)
        started = time.perf_counter()
        whole = await first.ainvoke({"n": 0}, THREAD)
        duration = time.perf_counter() - started
        for number in range(25):
            config = thread(f"cut{number}")
            run = asyncio.create_task(first.ainvoke({"n": 0}, config))
            await asyncio.sleep(chance.random() * duration)
            run.cancel()
            await asyncio.wait([run])
            begun = second.get_state(config).metadata is not None
            assert await second.ainvoke(None if begun else {"n": 0}, config) == whole
            assert second.get_state(config).values == whole

    asyncio.run(main())


CROWD = """
import asyncio, resource, sys, threading
from steploop import engine

resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
everyone = asyncio.Barrier(300)

async def wait(state):
    if await everyone.wait() == 0:
        print(threading.active_count(), flush=True)
        sys.stdin.readline()
    return state

graph = engine.StateGraph(dict).add_node("a", wait).set_entry_point("a").compile({saver})

async def main():
    calls = [graph.ainvoke({{"n": n}}, {{"thread_id": n}}, durability="async") for n in range(300)]
    print(sum(result["n"] for result in await asyncio.gather(*calls)))

asyncio.run(main())
"""


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
@pytest.mark.parametrize("reopen", SHARED, indirect=True)
@pytest.mark.parametrize("killed", [False, True])
def test_more_runs_than_descriptors_hold_their_threads_and_free_them(reopen, tmp_path, killed):
    def is_free(name, saver):
        with suppress(ThreadBusyError), saver.claim(str(name)):
            return True
        return False

    command, savers = (
        [sys.executable, "-c", CROWD.format(saver=reopen.source)],
        [reopen(), reopen()],
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as crowd:
        try:
            assert int(crowd.stdout.readline()) < 30
            assert not any(is_free(name, savers[0]) for name in range(0, 300, 10))
            assert is_free("another", savers[0])
            if not killed:
                assert int(crowd.communicate(b"\n")[0]) == sum(range(300))
        finally:
            crowd.kill()
    wait_until(lambda: is_free(0, savers[0]))
    with savers[0].claim("1"), ThreadPoolExecutor(4) as pool:  # to hold one locks no other
        assert all(pool.map(is_free, range(2, 300), cycle(savers)))
    assert list(tmp_path.rglob("*.lock")) == []


THREADED_CROWD = """
import resource, sys, threading
from steploop import engine

resource.setrlimit(resource.RLIMIT_NOFILE, (160, 160))
everyone = threading.Barrier(300, timeout=60)
graph = engine.StateGraph(dict).add_node("a", lambda state: {"place": everyone.wait()})
app = graph.set_entry_point("a").compile(engine.JsonFileSaver(sys.argv[1]))
configs = [{"thread_id": n, "max_concurrency": 300} for n in range(300)]
print(len({result["place"] for result in app.batch([{}] * 300, configs)}))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_more_os_threads_than_descriptors_can_each_run(tmp_path):
    assert int(subprocess.check_output([sys.executable, "-c", THREADED_CROWD, tmp_path])) == 300


def test_sync_nodes_of_many_async_runs_share_their_threads():
    counts = []
    app = saved(
        graph("^>a", a=lambda s: counts.append(threading.active_count()) or time.sleep(0.1))
    )

    async def main():
        await asyncio.gather(*(app.ainvoke({}, thread(name)) for name in range(400)))

    before = threading.active_count()
    asyncio.run(main())
    assert max(counts) - before <= 128 + 16
    wait_until(lambda: threading.active_count() <= before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("reopen", SHARED, indirect=True)
def test_forked_workers_share_no_connection_and_outlive_their_parents(reopen):
    app, children = saved(counter(5), reopen()), []
    app.invoke({"n": 0}, thread("parent"))
    closed, announce = os.pipe()
    for name in range(3):
        if (child := os.fork()) == 0:
            try:
                assert app.invoke({"n": name}, thread(name))["log"] == list(range(name, 5))
                os.read(closed, 1)
                app.invoke({"n": 9}, thread(name))
                os._exit(0)
            finally:
                os._exit(1)
        children.append(child)
    try:
        assert app.invoke({"n": 0}, thread("parent"))["log"] == list(range(5)) * 2
        wait_until(lambda: len(app.checkpointer.list_threads()) == 4)
        app.checkpointer.close()
    finally:
        os.write(announce, b"...")
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 3
    reader = saved(counter(5), reopen())
    assert [reader.get_state(thread(name)).values["n"] for name in range(3)] == [10] * 3


@pytest.mark.skipif(os.name != "posix", reason="needs fcntl")
def test_on_macos_a_sync_goes_past_the_drives_cache(tmp_path, monkeypatch):
    import fcntl

    calls, app = [], saved(graph("^>a"), engine.JsonFileSaver(tmp_path))
    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        macos.setattr(fcntl, "fcntl", lambda file, command: calls.append(command))
        app.invoke({}, THREAD)
    assert calls == [51] * 3
    with engine.SqliteSaver(tmp_path / "db") as saver:
        assert saver.conn.execute("PRAGMA fullfsync").fetchone() == (1,)

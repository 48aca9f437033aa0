"""What SQLite and PostgreSQL keep, refuse and erase, for savers and stores alike."""

import glob
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from steploop import engine
from steploop.engine import JournalError, SqliteSaver, SqliteStore, StoreError, ThreadBusyError
from steploop.engine.sql import sqlite
from support import fixture_thread
from support.graphs import THREAD, graph, saved, thread

FIXTURES = Path(__file__).parents[1] / "fixtures"
SECRET = "zebracrossword"
# How an instance that knows no leases appends: after whatever line is last.
STALE_LINE = """INSERT INTO steploop_records SELECT 't', max(line) + 1, '{"id":3,"type":"task"}'
    FROM steploop_records WHERE thread = 't'"""

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs modes and fork")


def journal_mode(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


@posix_only
@pytest.mark.parametrize("kind", [SqliteSaver, SqliteStore])
def test_a_new_file_is_its_owners_alone_and_an_old_one_keeps_its_mode(tmp_path, kind):
    (tmp_path / "shared").touch()
    (tmp_path / "shared").chmod(0o664)
    with kind(tmp_path / "new") as new, kind(tmp_path / "shared") as shared:
        new.setup(), shared.setup()
        assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("new*")} == {0o600}
    assert (tmp_path / "shared").stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize("is_given", [False, True])
def test_deleted_text_leaves_the_file_and_its_log(tmp_path, is_given):
    def is_on_disk():
        return any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())

    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF")
        source = connection if is_given else tmp_path / "db"
        with SqliteSaver(source) as saver, SqliteStore(source) as store:
            saved(graph("^>a"), saver).invoke({"value": SECRET * 999}, THREAD)
            assert is_on_disk()
            saver.delete_thread("t")
            assert not is_on_disk()
            store.put(("ada",), "k", {"text": SECRET})
            assert is_on_disk()
            store.delete(("ada",), "k")
            assert not is_on_disk()
        assert connection.execute("PRAGMA busy_timeout").fetchone() == (5000,)


@posix_only
def test_only_a_new_file_on_a_local_disk_gets_a_log(tmp_path, monkeypatch):
    (share := tmp_path.resolve() / "lab share").mkdir()
    monkeypatch.setattr(sqlite, "_MOUNTS", mounts := tmp_path / "mounts")
    mounts.write_text("disk / ext4 rw 0 0\n", encoding="utf-8")
    SqliteSaver(share / "old").close()
    assert journal_mode(share / "old") == "wal"
    with closing(sqlite3.connect(tmp_path / "theirs")) as connection:
        connection.execute("CREATE TABLE theirs (n)")

    mounted = str(share).replace(" ", r"\040")
    mounts.write_text(f"disk / ext4 rw 0 0\nhost:/ {mounted} nfs4 rw 0 0\n", encoding="utf-8")
    for path in (share / "old", share / "new", tmp_path / "theirs"):
        with SqliteSaver(path) as saver:
            assert saved(graph("^>a"), saver).invoke({}, THREAD)["log"] == ["a"]
        assert journal_mode(path) == "delete"


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_refuses_a_connection_whose_locks_it_only_seems_to_hold(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        app = saved(graph("^>a"), SqliteSaver(connection))
        if (child := os.fork()) == 0:
            try:
                with pytest.raises(JournalError, match="Give a path"):
                    app.invoke({}, THREAD)
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert app.invoke({}, THREAD)["log"] == ["a"]


def test_a_program_may_delete_while_it_reads_from_the_connection_that_it_gave(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        saver, store = SqliteSaver(connection), engine.SqliteStore(connection)
        for name in "abc":
            saved(graph("^>a"), saver).invoke({}, thread(name))
            store.put(("users",), name, {})
        connection.executescript("CREATE TABLE gone (name); INSERT INTO gone VALUES ('a'), ('b')")
        for (name,) in connection.execute("SELECT name FROM gone"):
            saver.delete_thread(name)
            store.delete(("users",), name)
        assert saver.list_threads() == [item.key for item in store.search(())] == ["c"]


def test_sqlite_of_the_release_opens_at_its_keyframe_and_then_refuses_a_second_writer(tmp_path):
    path = shutil.copy(FIXTURES / "keyframes-v1.sqlite", tmp_path)
    with SqliteSaver(path) as saver:
        app = saved(graph("^>tick"), saver)
        assert app.invoke({}, thread("long")) == {"n": 120, "log": ["tick"]}
        app.invoke({}, THREAD)
        with pytest.raises(sqlite3.IntegrityError, match="another run"):
            saver.conn.execute(STALE_LINE)


@pytest.fixture
def released(database):
    """A connection to the tables that the release made."""
    with pytest.importorskip("psycopg").connect(database, autocommit=True) as connection:
        connection.execute((FIXTURES / "postgres-v1.sql").read_text(encoding="utf-8"))
        yield connection


def test_postgres_of_the_release_opens_whole_and_then_refuses_a_second_writer(database, released):
    with engine.PostgresSaver(database) as saver:
        assert saved(graph("^>tick"), saver).get_state(thread("long")).values["n"] == 120
        app = saved(fixture_thread.build(), saver)
        done = app.invoke(engine.Command(resume="yes"), THREAD)
        assert done["log"] == ["edit", 1, 2, "inner", "first", "yes"]
        assert done["kinds"] == fixture_thread.KINDS
        with pytest.raises(Exception, match="one_writer"):
            released.execute(STALE_LINE)
    index = {"embed": lambda texts: [["tea" in text, "cat" in text, 0] for text in texts]}
    with engine.PostgresStore(database, index=index) as store:
        store.put(("users", "bo"), "new", {"text": "tea"})
        best, *others = store.search(("users",), query="cat")
    assert (best.value, len(others)) == ({"text": "cat", "seen": (datetime(2020, 1, 2),)}, 2)


def test_a_role_that_may_not_alter_the_tables_saves_threads_and_is_told_of_setup(
    database, released
):
    [(name,)] = released.execute("SELECT current_schema()")
    released.execute(
        f"CREATE ROLE {name}; GRANT USAGE ON SCHEMA {name} TO {name};"
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name};"
        f"SET ROLE {name}"
    )
    try:
        with engine.PostgresSaver(released) as saver, engine.PostgresStore(released) as store:
            assert saved(graph("^>a"), saver).invoke({}, thread("new"))["log"] == ["a"]
            with pytest.raises(StoreError, match=r"setup\(\)"):
                store.get(("users", "ada"), "drink")
            with engine.PostgresStore(database) as owners:
                owners.setup()
            assert store.get(("users", "ada"), "drink").value == {"text": "tea"}
    finally:
        released.execute(f"RESET ROLE; DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.fixture
def own_server():
    """The address of a PostgreSQL that the test may restart, and a function that runs pg_ctl."""
    pytest.importorskip("psycopg_pool")
    [programs, *_] = glob.glob("/usr/lib/postgresql/*/bin") or pytest.skip("no PostgreSQL")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user = "postgres" if os.getuid() == 0 else None  # it refuses to run as root

    def run(program, *words):
        command = [f"{programs}/{program}", "-D", data, *words]
        subprocess.run(command, check=True, cwd="/", user=user, stdout=subprocess.DEVNULL)

    def control(*words):
        run("pg_ctl", "-w", "-l", f"{data}/log", "-o", f"-p {port} -k {data} -h 127.0.0.1", *words)

    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        run("initdb", "-A", "trust", "-U", "postgres", "--no-sync")
        control("-o", "-F", "start")
        yield f"host=127.0.0.1 port={port} user=postgres", control
        control("stop", "-m", "immediate")


def test_a_live_run_keeps_its_thread_through_a_restart_and_lost_sessions(own_server):
    address, control = own_server

    def end_sessions():
        with pytest.importorskip("psycopg").connect(address) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
            )

    def node(state):
        for upset in (end_sessions, lambda: control("restart", "-m", "fast")):
            upset()
            with engine.PostgresSaver(address) as rival, pytest.raises(ThreadBusyError):
                rival.delete_thread("t")
        return {"n": 1}

    with engine.PostgresSaver(address) as saver:
        assert saved(graph("^>a", a=node), saver).invoke({}, THREAD)["n"] == 1

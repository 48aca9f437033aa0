"""PostgreSQL as people run it. These need STEPLOOP_TEST_POSTGRES, and one needs PgBouncer."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from steploop.agents.app.cli.main import main
from steploop.engine import AsyncPostgresSaver, JournalError, PostgresSaver, ThreadBusyError
from steploop.engine.sql import leases
from support.graphs import THREAD, counter, graph, saved, thread
from support.processes import wait_until

psycopg = pytest.importorskip("psycopg")
psycopg_pool = pytest.importorskip("psycopg_pool")


@pytest.fixture
def admin(database):
    with psycopg.connect(database, autocommit=True, application_name="admin") as connection:
        yield connection


def one(connection, query, *values):
    return connection.execute(query, values or None).fetchone()[0]


def with_setting(database, setting):
    options = psycopg.conninfo.conninfo_to_dict(database)["options"]
    return psycopg.conninfo.make_conninfo(database, options=f"{options} -c {setting}")


def sessions(admin):
    """How many connections the savers have. The fixture names them after the schema."""
    query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = current_schema()"
    return one(admin, query)


@pytest.fixture
def pgbouncer(database, admin, tmp_path):
    """The address of a PgBouncer in transaction mode, with two connections to the schema."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    program = program or pytest.skip("no pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    info, schema = admin.info, one(admin, "SELECT current_schema()")
    password = f"password={info.password}" if info.password else ""
    (tmp_path / "pgbouncer.ini").write_text(f"""
[databases]
pooled = host={info.host} port={info.port} dbname={info.dbname} user={info.user} {password} \
connect_query='SET search_path = {schema}'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
""")
    user = ["-u", "nobody"] if os.getuid() == 0 else []  # it refuses to run as root
    address = f"postgresql://anyone@127.0.0.1:{port}/pooled"

    def is_up():
        assert server.poll() is None
        with suppress(psycopg.OperationalError), psycopg.connect(address):
            return True

    with subprocess.Popen([program, "-q", *user, tmp_path / "pgbouncer.ini"]) as server:
        try:
            wait_until(is_up)
            yield address
        finally:
            server.kill()


@pytest.fixture(params=["database", "pgbouncer"])
def address(request):
    return request.getfixturevalue(request.param)


def test_racing_runs_take_turns_and_lose_nothing(address):
    def keep_trying(app):
        for _ in range(4):
            while True:
                with suppress(ThreadBusyError):
                    app.invoke({}, THREAD)
                    break

    builder = graph("^>a a>b", a=lambda state: {"n": state.get("n", 0) + 1})
    with PostgresSaver(address) as first, PostgresSaver(address) as second:
        apps = [saved(builder, saver) for saver in (first, second)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(keep_trying, apps * 2))
        assert apps[0].get_state(THREAD).values == {"n": 16, "log": ["b"] * 16}
        assert len(first.records("t")) == 2 + 16 * 4


@pytest.mark.parametrize("meanwhile", ["ran", "is running", "made it again"])
def test_a_run_that_has_lost_its_lease_writes_nothing(address, admin, meanwhile):
    started, may_end = threading.Event(), threading.Event()

    def rival(state):
        started.set()
        assert meanwhile != "is running" or may_end.wait(60)
        return {"log": ["rival"]}

    def overtaken(state):
        with pytest.raises(ThreadBusyError):
            other.invoke({}, THREAD)
        admin.execute("UPDATE steploop_leases SET expires = now()")
        if meanwhile == "made it again":
            second.delete_thread("t")
        runs.append(pool.submit(other.invoke, {}, THREAD))
        assert started.wait(60)
        if meanwhile != "is running":
            runs[0].result()
        return {"log": ["overtaken"]}

    with PostgresSaver(address) as first, PostgresSaver(address) as second:
        other, runs = saved(graph("^>a", a=rival), second), []
        with ThreadPoolExecutor(1) as pool:
            try:
                with pytest.raises(JournalError, match="lost its hold on thread 't'"):
                    saved(graph("^>a", a=overtaken), first).invoke({}, THREAD)
            finally:
                may_end.set()
        assert runs[0].result() == other.get_state(THREAD).values == {"log": ["rival"]}
        assert first.records("t")


FROZEN = """
import os, signal, sys
from steploop import engine
from steploop.engine.sql import leases

leases.LEASE_SECONDS = 1
graph = engine.StateGraph(dict).add_node("a", lambda s: os.kill(os.getpid(), signal.SIGSTOP))
graph.set_entry_point("a").compile(engine.PostgresSaver(sys.argv[1])).invoke({}, {"thread_id": "t"})
"""


def test_a_host_that_falls_silent_frees_its_thread_and_cannot_write_when_it_wakes(address):
    def resumed():
        with suppress(ThreadBusyError):
            return app.invoke(None, THREAD)

    assert leases.LEASE_SECONDS <= 60
    command = [sys.executable, "-c", FROZEN, address]
    with PostgresSaver(address) as saver, subprocess.Popen(command, stderr=subprocess.PIPE) as host:
        app = saved(graph("^>a", dict, a=lambda s: {"by": "us"}), saver)
        try:
            os.waitpid(host.pid, os.WUNTRACED)  # its connections stay open, as a crashed host's do
            wait_until(resumed)
        finally:
            host.send_signal(signal.SIGCONT)
        assert b"lost its hold" in host.communicate()[1]
        assert app.get_state(THREAD).values == {"by": "us"}


def test_a_long_node_outlasts_its_lease_and_the_idle_timeout(database, admin, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 3)

    def long(state):
        first_expiry = one(admin, "SELECT expires FROM steploop_leases")
        wait_until(lambda: sessions(admin) == 1)  # the pool's are gone
        renewed = "SELECT now() > %s AND expires > now() + '2 s' FROM steploop_leases"
        wait_until(lambda: one(admin, renewed, first_expiry))
        with PostgresSaver(database) as other, pytest.raises(ThreadBusyError):
            other.delete_thread("t")
        return {"n": 1}

    with PostgresSaver(with_setting(database, "idle_session_timeout=200")) as saver:
        assert saved(graph("^>long long>b", long=long), saver).invoke({}, THREAD)["log"] == ["b"]


def test_a_connection_that_the_server_has_closed_is_refused(database, admin):
    with psycopg.connect(database) as connection:
        one(admin, "SELECT pg_terminate_backend(%s, 10000)", connection.info.backend_pid)
        with pytest.raises(ValueError, match="closed the connection"):
            PostgresSaver(connection)


def test_a_serializable_default_fails_no_run(database):
    strict = with_setting(database, "default_transaction_isolation=serializable")
    with PostgresSaver(strict) as saver, ThreadPoolExecutor(12) as pool:
        app = saved(counter(5), saver)
        results = pool.map(lambda name: app.invoke({"n": 0}, thread(name))["n"], range(36))
        assert list(results) == [5] * 36


def test_many_runs_share_few_connections(database, admin):
    everyone, counts = asyncio.Barrier(150), []

    async def wait(state):
        if await everyone.wait() == 0:
            counts.append(sessions(admin))

    with PostgresSaver(database) as saver:
        app = saved(graph("^>a", a=wait), saver)
        configs = [thread(name) | {"max_concurrency": 150} for name in range(150)]
        asyncio.run(app.abatch([{}] * 150, configs))
    assert 2 <= counts[0] <= 11
    wait_until(lambda: sessions(admin) == 0)


@pytest.fixture
def elsewhere(admin):
    """A statement that leads a connection to the test's schema, and an address that does not."""
    schema = one(admin, "SELECT current_schema()")
    return f"SET search_path = {schema}", os.environ["STEPLOOP_TEST_POSTGRES"]


def test_a_users_pool_is_used_and_left_as_it_was(admin, elsewhere):
    def configure(connection):
        connection.execute(elsewhere[0])
        connection.commit()

    options = {"min_size": 1, "kwargs": {"row_factory": psycopg.rows.dict_row}, "open": True}
    with psycopg_pool.ConnectionPool(elsewhere[1], configure=configure, **options) as pool:

        def borrow(state):
            with pool.connection(timeout=30) as connection:  # its only one
                row = connection.execute("SHOW synchronous_commit").fetchone()
                return {"value": [connection.autocommit, row]}

        with PostgresSaver(pool) as saver:
            result = saved(graph("^>a", a=borrow), saver).invoke({}, THREAD, durability="async")
        assert result["value"] == [False, {"synchronous_commit": "on"}]
        assert pool.get_stats()["requests_num"] > 3
        assert not pool.closed
    assert one(admin, "SELECT count(*) FROM steploop_records") == 5


def test_after_one_vain_wait_calls_fail_quickly_until_a_connection_is_had(database):
    pool = psycopg_pool.ConnectionPool(database, min_size=1, open=True)
    with pool, PostgresSaver(pool) as saver:
        with pool.connection():
            for pool.timeout in (0.1, 3600):
                with pytest.raises(JournalError, match="couldn't get a connection after 0"):
                    saver.list_threads()
        assert saved(graph("^>a"), saver).invoke({}, THREAD)["log"] == ["a"]


def test_a_users_connection_gives_its_search_path_and_keeps_its_transaction(admin, elsewhere):
    with psycopg.connect(elsewhere[1]) as connection, connection.transaction(force_rollback=True):
        connection.execute(elsewhere[0])
        with PostgresSaver(connection) as saver:
            saved(graph("^>a"), saver).invoke({}, THREAD)
    assert one(admin, "SELECT count(*) FROM steploop_records") == 5


def test_an_async_pool_or_connection_gives_its_search_path(admin, elsewhere):
    async def configure(connection):
        await connection.execute(elsewhere[0])
        await connection.commit()

    async def turn(source):
        async with AsyncPostgresSaver(source) as saver:
            await saver.setup()
            return await saved(graph("^>a"), saver).ainvoke({}, THREAD)

    async def both():
        pool = psycopg_pool.AsyncConnectionPool(elsewhere[1], configure=configure, open=False)
        async with pool, pool.connection() as connection:
            return [(await turn(source))["log"] for source in (pool, connection)]

    assert asyncio.run(both()) == [["a"], ["a", "a"]]
    assert one(admin, "SELECT count(*) FROM steploop_records") == 8


def test_report_and_history_read_it_and_print_no_password(database, admin, tmp_path, capsys):
    def run(*words, status=0):
        assert main([*map(str, words)]) == status
        said = "".join(capsys.readouterr())
        assert "hunter2" not in said
        return said

    secret = psycopg.conninfo.make_conninfo(database, password=admin.info.password or "hunter2")
    secret = with_setting(secret, "default_transaction_read_only=on")
    assert "there is no thread here" in run("history", secret, status=2)
    with PostgresSaver(database) as saver:
        saved(counter(3), saver).invoke({"n": 0}, THREAD)
    assert "tick" in run("history", secret)
    assert "one of 't'" in run("history", secret, "--thread", "other", status=2)
    run("report", secret, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "tick" in page
    assert "hunter2" not in page

    server = f"{admin.info.host}:{admin.info.port}"
    assert "absent" in run("history", f"postgresql://absent:hunter2@{server}/absent", status=1)
    for password in ("a@hunter2", "hunter2/a", "hunter2%zz"):
        assert "malformed" in run("history", f"postgresql://me:{password}@{server}/db", status=2)

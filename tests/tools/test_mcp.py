"""The MCP client, against the real mcp-server-time and a server of our own."""

import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from steploop.agents import create_agent, create_react_agent
from steploop.engine import AIMessage
from steploop.engine.llm import ChatModel, ScriptedModel
from steploop.tools import InputError, ToolException, ToolNode, mcp_tools
from support.endpoint import Endpoint, Raw
from support.mcp_by_hand import serving
from support.processes import is_running, started_pids, wait_until

pytest.importorskip("mcp")

OURS = [sys.executable, "-P", str(Path(__file__).parents[1] / "support" / "mcp_server.py")]
TIME = [sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"]
NOON = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
TOKEN = "s3cret-t0ken"
LIVE_URL = os.environ.get("STEPLOOP_TEST_TOOL_MODEL_URL")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")


def by_name(tools):
    return {tool.name: tool for tool in tools}


def calls(*pairs):
    return [{"name": name, "args": args, "id": f"c{n}"} for n, (name, args) in enumerate(pairs)]


@pytest.fixture(scope="module")
def tools():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "ours")
        patch.setenv("TOKEN", TOKEN)
        with mcp_tools(OURS, env=["TOKEN"]) as listed:
            yield by_name(listed)


def test_an_agent_uses_the_time_server_in_sync_and_async_runs():
    pytest.importorskip("mcp_server_time")

    def script(messages):
        if messages[-1].type != "human":
            return "Done."
        return AIMessage(tool_calls=calls(("convert_time", NOON), ("get_current_time", {})))

    async def both():
        async with mcp_tools(command=TIME) as listed:
            agent = create_react_agent(model, listed)
            return [agent.invoke(question), await agent.ainvoke(question)]

    model, question = ScriptedModel(script), {"messages": "Noon in Tokyo?"}
    for state in asyncio.run(both()):
        converted, refused = state["messages"][2:4]
        assert "T21:00" in json.loads(converted.text)["target"]["datetime"]
        assert refused.status == "error" and "timezone" in refused.text
    assert "source_timezone" in json.dumps(model.requests[0]["tools"])


def test_a_server_gets_only_the_variables_that_are_passed(tools):
    values = [tools["variable"](name=name) for name in ("OPENAI_API_KEY", "TOKEN", "PATH")]
    assert values == ["unset", "<TOKEN>", os.environ["PATH"]]


@pytest.mark.parametrize("more", [[], [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]])
def test_a_key_is_hidden_in_a_result_but_other_settings_are_data(more):
    echo = f"401 for ?appid={TOKEN} in /srv/data/2026 of PLATFORM"
    result = {"content": [{"type": "text", "text": echo}, *more], "structuredContent": {"a": TOKEN}}
    headers = {"X-Folder": "/srv/data/2026", "X-Project-Key": "PLATFORM"}
    with (
        serving(result) as site,
        mcp_tools(url=f"{site.url}?password={TOKEN}", headers=headers) as t,
    ):
        shown = str(t[0]())
    assert TOKEN not in shown and echo.replace(TOKEN, "<password>") in shown


def test_results_and_errors_become_observations_with_no_key(tools):
    asked = calls(("math.add", {"numbers": "[3, 4]"}), ("refuse", {}), ("mixed", {}))
    total, refusal, mixed = ToolNode(list(tools.values())).invoke(asked)["messages"]
    assert total.content == "7"
    assert refusal.status == "error" and refusal.text.endswith("Bad token <TOKEN>")
    assert [block.get("text") or block["image_url"]["url"] for block in mixed.content] == [
        "a note",
        "data:image/png;base64,AAAA",
        "[Data of type audio/wav, which is not shown.]",
        "[b](file:///b.txt)",
    ]


def test_calls_overlap_in_sync_and_async_runs(tools, tmp_path):
    def meeting(*names):
        a, b = (str(tmp_path / name) for name in names)
        return calls(("wait_for", {"mine": a, "other": b}), ("wait_for", {"mine": b, "other": a}))

    node = ToolNode([tools["wait_for"]])
    for update in (node.invoke(meeting("a", "b")), asyncio.run(node.ainvoke(meeting("c", "d")))):
        assert [message.text for message in update["messages"]] == ["met", "met"]


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_connection_does_not_cross_a_fork(tools):
    def in_child():
        with pytest.raises(ToolException, match="after the fork"):
            tools["math.add"](numbers=[1])

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    assert (child.exitcode, tools["math.add"](numbers=[2])) == (0, "2")


def test_a_slow_call_a_dead_server_and_a_closed_one_are_explained(tmp_path, capfd):
    connection = mcp_tools(OURS, env={"TOKEN": TOKEN}, cwd=tmp_path, timeout=0.2, prefix="my_")
    with connection as listed:
        tools = by_name(listed)
        with pytest.raises(ToolException, match=r"no answer to wait_for in 0\.2 seconds"):
            tools["my_wait_for"](mine="a", other="never")
        connection.timeout = 60  # the rest must not depend on how busy the machine is
        assert tools["my_math.add"](numbers=[1]) == "1"
        for name in ("my_die", "my_mixed"):
            with pytest.raises(ToolException, match=r"(?s)has stopped.*memory with <TOKEN>"):
                tools[name]()
    with pytest.raises(ToolException, match="inside the `with` block"):
        tools["my_mixed"]()
    assert capfd.readouterr() == ("", "")


@posix_only
@pytest.mark.parametrize("ending", ["kill -9", "Ctrl-C"])
def test_no_server_outlives_us(ending, tmp_path):
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from steploop.tools import mcp_tools\n"
        f"with mcp_tools({OURS}) as tools: next(t for t in tools if t.name == 'hang')()"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as us:
        try:
            pids = started_pids(tmp_path)
            assert all(map(is_running, pids))
        finally:
            us.send_signal(9 if ending == "kill -9" else 2)
        wait_until(lambda: not any(map(is_running, pids)), 30)


@posix_only
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_server_that_never_answers_is_given_up_and_ended(cancelled, tmp_path):
    silent = ["sh", "-c", "echo $$ > new; mv new pids; exec sleep 120"]

    async def connect():
        async with mcp_tools(silent, cwd=tmp_path, start_timeout=60 if cancelled else 2):
            pass

    async def give_up():
        task = asyncio.create_task(connect())
        await asyncio.to_thread(started_pids, tmp_path)
        if cancelled:
            task.cancel()
        return (await asyncio.gather(task, return_exceptions=True))[0]

    error = asyncio.run(give_up())
    assert isinstance(error, asyncio.CancelledError) or "no answer in 2 seconds" in str(error)
    wait_until(lambda: not is_running(started_pids(tmp_path)[0]), 10)


@contextmanager
def http_server():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]

    def is_listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*OURS, str(port)]) as process:
        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}/mcp", process
        finally:
            process.kill()


def test_a_server_over_http_gets_the_headers_and_may_die():
    with http_server() as (url, process), mcp_tools(url=url, headers={"X-Key": TOKEN}) as listed:
        header = by_name(listed)["header"]
        assert header(name="x-key") == asyncio.run(header.ainvoke("x-key")) == "<X-Key>"
        process.kill()
        process.wait()
        with pytest.raises(ToolException, match="has stopped"):
            header(name="x-key")


def says(*texts, **more):
    return {"content": [{"type": "text", "text": text} for text in texts], **more}


def test_an_expired_session_is_renewed_once_and_each_call_runs_once():
    with serving(says("pong")) as site, mcp_tools(url=site.url) as (tool,):
        for expiries in (1, 2):
            site.live.clear()
            assert tool.batch([{}] * 4) == ["pong"] * 4
            assert (site.opened, site.calls) == (1 + expiries, 4 * expiries)
        site.forgets_at_once = True
        with pytest.raises(ToolException, match="404"):
            tool()
        site.forgets_at_once = False
        assert asyncio.run(tool.ainvoke({})) == "pong"


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ({None: ("a", ""), "": ("b", "2"), "2": ("c", None)}, "abc"),
        ({None: ("a", "2"), "2": ("b", ""), "": ("a", "2")}, "ab"),
        ({None: ("a", "")}, "a"),
    ],
    ids=["goes on", "starts again", "is refused"],
)
def test_an_empty_cursor_is_followed(pages, names):
    with serving(pages=pages) as site, mcp_tools(url=site.url) as listed:
        assert "".join(tool.name for tool in listed) == names


@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize(
    ("texts", "data", "shown"),
    [
        ([], {"paid": 0}, '{"paid": 0}'),
        (["One order."], {"paid": 0}, 'One order.\n{"paid": 0}'),
        (['{"paid":0}'], {"paid": 0}, '{"paid":0}'),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
    ],
)
def test_structured_content_is_shown_once_and_an_error_stays_one(texts, data, shown, failed):
    result = says(*texts, structuredContent=data, isError=failed)
    with serving(result) as site, mcp_tools(url=site.url) as listed:
        model = ScriptedModel([AIMessage(tool_calls=calls(("only", {}))), "Done."])
        message = create_agent(model, listed).invoke({"messages": "Pay."})["messages"][2]
    assert (message.text, message.status == "error") == ("Error: " * failed + shown, failed)


def test_a_refusal_over_http_gives_its_status_and_no_key():
    with Endpoint(lambda body: Raw({"error": f"Bad {TOKEN}"}, 401)) as site:
        refused = mcp_tools(url=f"{site.origin}/mcp?key={TOKEN}", headers={"A": f"Bearer {TOKEN}"})
        with pytest.raises(InputError, match="HTTP status 401") as caught, refused:
            pass
    assert TOKEN not in str(caught.value) + repr(refused)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either a command or a url"),
        ({"command": " "}, "empty"),
        ({"command": "no-such-server --flag"}, "Cannot find .*'no-such-server'"),
        ({"command": "python 'open"}, "quotation"),
        ({"command": OURS, "cwd": "no-such-folder"}, "no folder"),
        ({"command": OURS, "env": ["NO_SUCH_KEY"]}, "NO_SUCH_KEY .* not set"),
        ({"command": OURS, "timeout": 0}, "more than 0"),
        ({"command": OURS, "headers": {"a": "b"}}, "headers with a url"),
        ({"url": "example/mcp"}, "must look like"),
        ({"command": [sys.executable, "-c", "import nothing_here"]}, "(?s)connect.*No module"),
    ],
)
def test_a_wrong_setting_is_explained(options, words):
    with pytest.raises(InputError, match=words), mcp_tools(**options):
        pass


def test_leaving_the_block_ends_the_calls_under_way(tmp_path):
    async def leave():
        async with mcp_tools(OURS, cwd=tmp_path) as listed:
            wait_for = by_name(listed)["wait_for"]
            running = [
                asyncio.create_task(wait_for.ainvoke({"mine": "a", "other": "never"})),
                asyncio.create_task(asyncio.to_thread(wait_for, mine="b", other="never")),
            ]
            await asyncio.to_thread(wait_until, lambda: {"a", "b"} <= set(os.listdir(tmp_path)))
        return await asyncio.gather(*running, return_exceptions=True)

    assert [isinstance(error, ToolException) for error in asyncio.run(leave())] == [True] * 2


def test_a_forgotten_with_is_explained():
    with pytest.raises(TypeError, match="with mcp_tools"):
        create_react_agent(ScriptedModel([]), mcp_tools(OURS))


def test_without_the_sdk_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "steploop.tools.mcp.connection", raising=False)
    with pytest.raises(InputError, match=r"pip install '\.\[mcp\]'"), mcp_tools(OURS):
        pass


@pytest.mark.skipif(not LIVE_URL, reason="needs STEPLOOP_TEST_TOOL_MODEL_URL")
def test_a_real_model_calls_an_mcp_tool_and_answers_from_its_result():
    model = ChatModel("smollm2", LIVE_URL, "none", temperature=0, max_tokens=120, timeout=900)
    with mcp_tools(TIME) as listed:
        agent = create_react_agent(model, [by_name(listed)["get_current_time"]], max_turns=1)
        state = agent.invoke({"messages": "What is the current time in the timezone Asia/Tokyo?"})
    result, answer = state["messages"][-2:]
    assert (result.name, result.status) == ("get_current_time", "success")
    minutes = json.loads(result.text)["datetime"][13:16]  # the hour may be given as AM or PM
    assert minutes in answer.text


def test_a_server_on_loopback_is_not_reached_through_a_proxy(monkeypatch):
    with Endpoint() as proxy, serving(says("Hi")) as site:
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "fd00::/8")
        with mcp_tools(url=site.url, headers={"Authorization": f"Bearer {TOKEN}"}) as listed:
            assert listed[0].invoke({}) == "Hi"
    assert not proxy.paths
